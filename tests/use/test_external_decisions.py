"""`score` with `decision` and `decided_at`: decisions that another system made."""

from decimal import Decimal

import pandas as pd
import pytest

from ledger import InputError, RuleError
from ledger.actions.decisions.stored_decisions import load_model_decisions
from tests.support.data import build_separable_claims

COLUMNS = {"id": "id", "scores": "p", "decision": "made", "decided_at": "at"}


def build_frame(*rows):
    return pd.DataFrame([(f"C-{index}", *row) for index, row in enumerate(rows)], columns=["id", "p", "made", "at"])


@pytest.fixture
def shifted_scenario(scenario):
    """Run 1 is approved at 0.5 on 4 January at 09:00, and shifted to 0.7 without approval on 1 February at 12:00."""
    scenario.add_deployed_run()
    scenario.move_to("2027-02-01T12:00Z")
    scenario.shift("0.7", without_approval=True)
    scenario.move_to("2027-04-10")
    return scenario


def test_each_decision_is_judged_at_its_declared_time(shifted_scenario):
    ledger = shifted_scenario.trainer
    frame = build_frame(
        (0.6, "yes", "2027-01-04T08:59"),
        (0.6, "yes", "04.01.2027"),
        (0.6, "yes", "2027-02-01T14:59:00+03:00"),
        (0.6, "yes", "2027-02-01 12:01"),
        (0.9, "no", "2027-04-10"),
    )
    result = ledger.score("claims", frame, **COLUMNS)
    assert result["threshold"].tolist() == [0.5, 0.5, 0.5, 0.7, 0.7]
    assert result["decision"].tolist() == [1, 1, 1, 1, 0]
    assert result["disagrees"].tolist() == [0, 0, 0, 1, 1]
    assert [
        (batch.status, batch.rows, batch.day, batch.last_day, batch.disagreement_count)
        for batch in ledger.record(1).scored_batches
    ] == [
        ("not_reviewed", 1, "2027-01-04", "2027-01-04", 0),
        ("approved", 2, "2027-01-04", "2027-02-01", 0),
        ("threshold_not_approved", 2, "2027-02-01", "2027-04-10", 2),
    ]
    [flag] = shifted_scenario.list_flags("scored_unapproved")
    assert flag.message.startswith("3 cases were decided without approval since 2027-01-04")
    assert ledger.verify().ok

    [decisions] = load_model_decisions(ledger._session.read_full_view(), "claims").sets
    assert decisions.decisions.tolist() == [True, True, True, True, False]
    assert decisions.days.astype(str).tolist() == ["2027-01-04"] * 2 + ["2027-02-01"] * 2 + ["2027-04-10"]
    totals = ledger.report("2027Q2").scored
    assert [(total.source, total.case_count, total.disagreement_count) for total in totals] == [("external", 1, 1)]


def test_notice_gives_decision_as_made_and_both_times(shifted_scenario):
    ledger = shifted_scenario.trainer
    frame = build_frame((0.6, 1, pd.Timestamp("2027-02-02T01:30", tz="Europe/Istanbul")))
    summary = ledger.score_to_file(1, frame, "decisions.csv", **COLUMNS)
    assert summary.disagreement_count == 1
    assert pd.read_csv("decisions.csv").iloc[0].tolist() == ["C-0", 0.6, 0.7, 1, 1]
    notice = ledger.explain("C-0")
    [decision] = notice.decisions
    assert (decision.decision, decision.threshold, decision.decided_on) == (1, Decimal("0.7"), "2027-02-01")
    assert decision.declared.disagrees
    assert decision.declared.time.startswith("2027-02-01T22:30")
    assert decision.recorded_at.startswith("2027-04-10")
    assert "although its score" in notice.to_markdown()
    assert "olmadığı hâlde" in ledger.explain("C-0", lang="tr").to_markdown()
    [decision] = ledger.show_subject("C-0").decisions
    assert (decision.predicted_positive, decision.threshold, decision.day) == (True, Decimal("0.7"), "2027-02-01")


def test_rejection_counts_only_from_its_recording(scenario):
    scenario.add_deployed_run()
    scenario.move_to("2027-02-01")
    scenario.reject()
    scenario.move_to("2027-03-01")
    scenario.trainer.score(1, build_frame((0.6, 1, "2027-01-20")), **COLUMNS)
    late_frame = build_frame((0.6, 1, "2027-02-20"))
    with pytest.raises(RuleError, match="stood rejected"):
        scenario.trainer.score(1, late_frame, **COLUMNS)
    scenario.trainer.score(1, late_frame, without_approval=True, reason="no fallback", **COLUMNS)
    assert scenario.list_statuses() == ["approved", "rejected"]


def test_contributions_are_given_only_if_model_reproduces_declared_score(scenario):
    ledger, run = scenario.trainer, scenario.add_deployed_run("train")
    claims = build_separable_claims(1, rows=2)
    expected = ledger.score(run, claims, trial=True)
    frame = claims.assign(p=expected["score"] + [0, 1], made=expected["decision"], at="2027-01-04")
    ledger.score(run, frame, **COLUMNS)
    reproduced, other = (ledger.explain(identifier).decisions[0] for identifier in claims["id"])
    assert {term.column for term in reproduced.contributions} >= {"risk", "amount", "bias"}
    assert other.contributions is None
    without_scores = ledger.score(run, frame, decision="made", decided_at="at")
    assert without_scores["score"].tolist() == expected["score"].tolist()


@pytest.mark.parametrize("address", ["sqlite"], indirect=True)
def test_invalid_input_records_nothing(scenario):
    scenario.add_deployed_run()
    for row, changes, message in [
        ((0.6, 1, "2027-01-05"), {}, 'row 1, column "at".*in the future'),
        ((0.6, 1, "2027-01-04T09:06"), {}, "in the future"),
        ((0.6, 1, "01/02/2027"), {}, "the day or the month first"),
        ((0.6, 1, None), {}, "is not a date"),
        ((0.6, "maybe", "2027-01-04"), {}, "is not a decision"),
        ((0.6, None, "2027-01-04"), {}, "is not a decision"),
        ((None, 1, "2027-01-04"), {}, "not a finite number"),
        ((0.6, 1, "2027-01-04"), {"decided_at": None}, "together"),
        ((0.6, 1, "2027-01-04"), {"decision": "absent"}, 'no column "absent"'),
    ]:
        with pytest.raises(InputError, match=message):
            scenario.trainer.score(1, build_frame(row), **COLUMNS | changes)
    assert scenario.list_statuses() == []
