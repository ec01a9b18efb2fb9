"""The in-memory ledger follows other writers, and notices an edit that is made after the start."""

import copy
import shutil
from datetime import date
from pathlib import Path
from threading import Event

import pytest

from ledger.actions.live_view import LiveView
from ledger.documents.flag_summaries import build_check
from ledger.documents.ledger_overview import build_ledger_overview
from ledger.errors import InputError
from ledger.state.condensed_state import StateCondenser
from ledger.state.ledger_state import LedgerState
from ledger.web import served_ledger
from ledger.web.jobs import JobRunner
from tests.support.bodies import build_evaluation
from tests.support.data import build_claims
from tests.support.histories import build_all_flags_scenario
from tests.support.scenario import LedgerScenario
from tests.support.tampering import append_forged_entry, execute_without_triggers, read_entries, recompute_hashes
from tests.support.web import Site, assert_accessible, create_server, serve

FAILURE_TEXT = "This ledger fails verification"
PATHS = ("/", "/models", "/model?name=claims", "/reviews", "/runs", "/runs/1", "/flags", "/log", "/missing")


def edit_entry():
    execute_without_triggers("UPDATE entries SET entry = replace(entry, 'vendor', 'nobody') WHERE number = 2")


def rebuild_log():
    edit_entry()
    recompute_hashes()


TAMPERINGS = {
    "edited_entry": edit_entry,
    "rebuilt_log": rebuild_log,
    "truncated_log": lambda: execute_without_triggers("DELETE FROM entries WHERE number > 3"),
    "deleted_blob": lambda: execute_without_triggers("DELETE FROM blobs"),
    "forged_entry": lambda: append_forged_entry(read_entries("run_stopped")[0]),
    "deleted_file": lambda: Path("ledger.db").unlink(),
}


@pytest.fixture
def ledger(analyst_ledger):
    analyst_ledger.declare("claims", supplier="vendor", threshold=1)
    analyst_ledger.attach(1, __file__)
    return analyst_ledger


@pytest.mark.parametrize("tampering", TAMPERINGS)
def test_next_page_after_tampering_shows_no_figure(ledger, home_directory, tampering):
    with serve(ledger) as site:
        assert "claims" in site.get("/models").text
        TAMPERINGS[tampering]()
        shutil.rmtree(home_directory / "checkpoints")
        for path in PATHS:
            html = site.get(path).text
            assert FAILURE_TEXT in html
            assert ">claims<" not in html
        assert site.post("/findings/new").status in (403, 409)


def test_long_log_is_verified_again_in_background(ledger, monkeypatch):
    monkeypatch.setattr(served_ledger, "SMALL_LOG_SIZE", 0)
    monkeypatch.setattr(served_ledger.gc, "freeze", lambda: None)
    with serve(ledger) as site:
        ledger.declare("appended", supplier="vendor", threshold=1)
        assert "appended" in site.get("/models").text
        assert site.server.served.verification_job.wait(60)
        edit_entry()
        site.get("/")
        assert site.server.served.verification_job.wait(60)
        assert FAILURE_TEXT in site.get("/").text


def test_ledger_that_fails_at_start_is_served_once_repaired(ledger, browser):
    original_content = Path("ledger.db").read_bytes()
    edit_entry()
    with serve(ledger) as site, site.open_page(browser) as page:
        assert FAILURE_TEXT in page.get_by_role("alert").inner_text()
        assert "entry_changed" in page.content()
        for path in ("/", "/verification"):
            assert "Bir girdi değiştirilmiş" in site.get(path, **{"Accept-Language": "tr"}).text
        assert_accessible(page)
        Path("ledger.db").write_bytes(original_content)
        assert "claims" in site.get("/models").text


def test_loading_page_shows_progress_and_then_opens(ledger, browser, monkeypatch):
    released, verify = Event(), LiveView.verify

    def verify_after_release(self, on_progress):
        on_progress("entries", 1500, 5000)
        assert released.wait(60)
        return verify(self, on_progress)

    monkeypatch.setattr(LiveView, "verify", verify_after_release)
    monkeypatch.setattr(served_ledger, "LOAD_TIMEOUT_SECONDS", 0.01)
    monkeypatch.setattr(served_ledger, "SMALL_LOG_TIMEOUT_SECONDS", 0.01)
    with create_server(ledger) as server, Site(server.url, server).open_page(browser, "/models") as page:
        page.get_by_text("1,500 / 5,000").wait_for()
        assert_accessible(page)
        released.set()
        page.get_by_role("link", name="claims").wait_for()


def test_extended_view_equals_fresh_read(analyst_ledger, home_directory):
    claims, ledger = build_claims(30), analyst_ledger
    ledger.train(claims, "fraud", id="claim_id", model="claims", max_epochs=2)
    live_view = LiveView(ledger._session)
    assert live_view.verify().ok
    steps = [
        lambda: ledger.evaluate(1, claims),
        lambda: ledger.deploy(1, without_approval=True, reason="trial"),
        *[lambda: ledger.decide("claims", claims.iloc[0].drop(["claim_id", "fraud"]), id="C-9")] * 4,
        lambda: ledger.void(ledger.shift(1, threshold=1, reason="mistake", propose=True).entry, reason="mistake"),
        lambda: ledger.erase_subject("C-00001", model="claims", reason="request"),
        lambda: ledger.declare("other", supplier="vendor", threshold=1),
    ]
    for step in steps:
        earlier_state = live_view.read_view().state
        earlier_entries = list(earlier_state.runs[1].entries)
        step()
        state, expected_state = live_view.read_view().state, ledger._session.read_full_view().state
        assert (state.entries, state.runs, state.voids) == (
            expected_state.entries,
            expected_state.runs,
            expected_state.voids,
        )
        assert earlier_state.runs[1].entries == earlier_entries


def test_extended_state_counts_runs_on_test_set():
    scenario, evaluation = LedgerScenario(), build_evaluation(date(2027, 1, 4))
    scenario.append_entry(evaluation, scenario.append_run())
    state = LedgerState(scenario.entries)
    assert state.count_runs_on_test_set(evaluation) == 1
    scenario.append_entry(evaluation, scenario.append_run())
    extended_state = state.build_extended_state(scenario.entries[len(state.entries) :])
    assert (state.count_runs_on_test_set(evaluation), extended_state.count_runs_on_test_set(evaluation)) == (1, 2)


@pytest.mark.parametrize("has_clock_step", [False, True])
def test_condensed_state_has_same_overview_after_every_entry(has_clock_step):
    scenario, condenser = build_all_flags_scenario(), StateCondenser()
    for _ in range(5):
        scenario.append_entry(build_evaluation(date(2027, 1, 4)), scenario.append_run())
    entries = scenario.entries
    if not has_clock_step:
        timestamps = sorted(entry.timestamp for entry in entries)
        entries = [copy.replace(entry, timestamp=time) for entry, time in zip(entries, timestamps, strict=True)]
    for size in range(1, len(entries) + 1):
        state = LedgerState(entries[:size])
        view = copy.replace(scenario.build_view(), state=state, count_runs_on_test_set=state.count_runs_on_test_set)
        condensed_view = copy.replace(view, state=condenser.condense(state))
        assert build_ledger_overview(condensed_view) == build_ledger_overview(view)
    assert len({flag.code for flag in build_check(condensed_view).flags}) > 15
    assert (len(condensed_view.state.runs) < len(state.runs)) is not has_clock_step


def test_job_result_is_consumed_before_newer_version_replaces_it():
    jobs = JobRunner()

    def get_result(version):
        job = jobs.start_for_version("key", version, lambda _: version)
        assert job.wait(60)
        return job.get_result()

    assert jobs.start_for_version("key", 1, lambda _: 1).wait(60)
    assert [get_result(version) for version in (2, 2, 3)] == [1, 2, 3]


def test_job_raises_its_error_for_the_reader():
    def fail(_):
        raise InputError("invalid")

    job = JobRunner().start("key", fail)
    assert job.wait(60)
    with pytest.raises(InputError):
        job.get_result()
