"""A command that measures outside the write lock notices what another command recorded meanwhile."""

import pytest
from sklearn.neighbors import KNeighborsClassifier

from ledger import RuleError
from ledger.actions import proposals, shift
from ledger.actions.monitoring import outcomes
from ledger.actions.run_lifecycle import ActiveRun
from ledger.state.run_state import build_abandoned_stop
from tests.support.data import build_separable_claims
from tests.support.scenario import open_scenario


@pytest.fixture
def scenario(working_directory):
    with open_scenario(working_directory) as scenario:
        yield scenario


def interleave_call(monkeypatch, owner, name, other_command):
    """Run `other_command` once, after the next call of the function `name` of `owner` has computed its result."""
    function = getattr(owner, name)

    def call_then_interleave(*arguments):
        monkeypatch.setattr(owner, name, function)
        result = function(*arguments)
        other_command()
        return result

    monkeypatch.setattr(owner, name, call_then_interleave)


@pytest.mark.parametrize("is_proposed", [False, True])
def test_shift_does_not_store_group_of_person_erased_meanwhile(scenario, monkeypatch, is_proposed):
    run, claims = scenario.train_run(), build_separable_claims(1, rows=20)
    claims.loc[7, "region"] = "remote-island"
    scenario.analyst.evaluate(run, claims, group="region")
    if is_proposed:
        scenario.shift(run, propose=True)
    interleave_call(
        monkeypatch,
        proposals if is_proposed else shift,
        "measure_shift",
        lambda: scenario.analyst.erase_subject("1-7", model="claims", reason="request 12"),
    )
    with pytest.raises(RuleError, match="were erased"):
        scenario.approve(run) if is_proposed else scenario.shift(run)
    assert "remote-island" not in scenario.analyst.record(run).to_json()


def test_outcomes_count_those_recorded_meanwhile_as_superseded(scenario, monkeypatch):
    claims = build_separable_claims(1, rows=20)
    scenario.analyst.score(scenario.train_run(), claims)
    other_labels = claims[["id", "fraud"]][:6].assign(fraud=0)
    interleave_call(
        monkeypatch, outcomes, "_count_superseded", lambda: scenario.reviewer.outcomes("claims", other_labels)
    )
    result = scenario.analyst.outcomes("claims", claims[["id", "fraud"]])
    assert (result.superseded_count, result.changed_count) == (6, 3)


def test_late_stop_of_abandoned_run_stores_no_erased_rows(scenario, monkeypatch):
    ledger, record_stop = scenario.analyst, ActiveRun.record_stop

    def erase_then_record_stop(*arguments):
        with ledger._session.open_writer() as writer:  # As another user does while the stop is saved in a file.
            writer.append(build_abandoned_stop(None), 1)
        ledger.erase(1, reason="retention", with_model=True)
        record_stop(*arguments)

    monkeypatch.setattr(ActiveRun, "record_stop", erase_then_record_stop)
    ledger.fit(KNeighborsClassifier(1), [[0], [1], [2], [3]], [0, 0, 1, 1])
    run = ledger._session.read_view(1).state.get_run(1)
    assert run.stop.result.reason == "not_iterative"
    assert {ref.content for _, _, ref in run.iter_retained_blobs()} <= {"figures"}
    assert ledger.verify()["problems"] == []
