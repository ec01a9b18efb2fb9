"""Whatever the commands append verifies, and no result depends on which entries a command reads or keeps."""

import re
from contextlib import ExitStack
from unittest.mock import patch

import pytest

from ledger import verify_bundle
from ledger.actions import scoped_reads, session
from ledger.actions.monitoring import recording
from ledger.audit.run_selection import RunSelection
from ledger.state.fiscal_calendar import Quarter
from tests.support.forks import IS_THOROUGH
from tests.support.random_history import iter_random_results
from tests.support.scenario import open_scenario

SEEDS = range(30) if IS_THOROUGH else [1]
STEP_COUNT = 120 if IS_THOROUGH else 60
# The ledger's origin, digests, and keys or roots in base64.
RANDOM_TEXT = re.compile(r"trainledger/\w+|[0-9a-f]{64}|[\w+/]{43,}")


def read_all_entries_in_every_scope(stack):
    """Make each partial read return the full state, until `stack` is closed."""
    validate_entries = session.validate_entries

    def validate_all_entries(log, _, *, is_complete_log):
        entries = log.read_entries([entry.number for entry in log.read_state_entries()])
        return validate_entries(log, entries, is_complete_log=True)

    def read_single_run_view(*arguments):
        """`record_new_decisions` counts the decisions of every run in its view."""
        with patch.object(scoped_reads, "validate_entries", validate_entries):
            return scoped_reads.read_scoped_view(*arguments)

    stack.enter_context(patch.object(recording, "read_scoped_view", read_single_run_view))
    for module in (session, scoped_reads):
        stack.enter_context(patch.object(module, "validate_entries", validate_all_entries))


def is_clock_flag(value):
    """A record has such a flag only if it reads the entries on both sides of the step."""
    return isinstance(value, dict) and value.get("code") == "clock_stepped_back"


def format_result(result):
    """Return `result` as lists, dictionaries and strings, without random text and without clock flags."""
    if hasattr(result, "to_dict"):
        result = result.to_dict()
    if isinstance(result, list):
        return [format_result(element) for element in result if not is_clock_flag(element)]
    if isinstance(result, dict):
        return {key: format_result(value) for key, value in result.items()}
    return RANDOM_TEXT.sub("", str(result))


def record_history(directory, seed):
    """Return the comparable form of the result of each random command, and of some reads after them."""
    directory.mkdir()
    with open_scenario(directory) as scenario:
        ledger, results = scenario.analyst, list(iter_random_results(scenario, seed, STEP_COUNT))
        results += ledger.list_models(), ledger.list_attachments(), ledger.list_findings(), ledger.record(1)
        return list(map(format_result, results))


@pytest.fixture(scope="module", params=SEEDS)
def history(request, tmp_path_factory):
    """The seed, the directory and the results of a random history."""
    directory = tmp_path_factory.mktemp("history") / "scoped"
    return request.param, directory, record_history(directory, request.param)


@pytest.fixture
def scenario(history):
    """The scenario of `history`, with the clock at its last entry."""
    with open_scenario(history[1]) as reopened_scenario:
        last_entry = reopened_scenario.analyst._session.read_complete_state().entries[-1]
        yield reopened_scenario.move_to(last_entry.timestamp.isoformat())


def test_ledger_and_bundle_verify(scenario, tmp_path):
    scenario.analyst.export(1, bundle_path := tmp_path / "run.zip")
    assert (scenario.analyst.verify(against=bundle_path).problems, verify_bundle(bundle_path).problems) == ([], [])


def test_results_equal_those_from_full_state(history, tmp_path):
    seed, _, results = history
    with ExitStack() as stack:
        read_all_entries_in_every_scope(stack)
        expected_results = record_history(tmp_path / "full", seed)
    for result, expected_result in zip(results, expected_results, strict=True):
        assert result == expected_result


def test_check_and_reports_equal_those_of_all_runs(scenario):
    ledger, quarter = scenario.reviewer, Quarter.from_date(scenario.now.date(), 1)

    def list_results():
        results = ledger.check(), ledger.report(str(quarter)), ledger.report(str(quarter.get_previous()))
        return [result.to_dict() for result in results]

    results = list_results()
    with patch.object(RunSelection, "contains_entry", lambda *_: True):
        assert results == list_results()


def test_issued_report_equals_that_rebuilt_at_its_size(scenario):
    quarter = str(Quarter.from_date(scenario.now.date(), 1))
    issued_report = scenario.reviewer.report(quarter, issue=True)
    with patch("ledger.api.reports.find_issued_report", return_value=None):
        rebuilt_report = scenario.reviewer.report(quarter, at=issued_report.checkpoint.size)
    volatile_values = dict.fromkeys(("issued", "as_of", "verification"))
    assert rebuilt_report.to_dict() | volatile_values == issued_report.to_dict() | volatile_values
