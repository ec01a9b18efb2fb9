"""`Ledger.decide`: single decisions under the controls of `score`, and as evidence."""

import zipfile
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pandas as pd
import pytest

from ledger import InputError, RuleError, UnavailableError, verify_bundle
from ledger.actions.decisions.stored_decisions import load_model_decisions
from ledger.actions.monitoring.outcome_index import get_case_keys
from ledger.schema.monitoring_entries import RunMonitored
from tests.support.data import build_separable_claims
from tests.support.helpers import execute_sql

CASE = {"risk": 0.5, "amount": 1200}


def decide_claims(ledger, claims):
    return [ledger.decide("claims", row, id=row["id"]) for row in claims.to_dict("records")]


def test_cached_run_follows_shift_rejection_deployment_and_retirement(scenario):
    ledger, other = scenario.alias, scenario.trainer
    scenario.add_deployed_run("train")
    first = ledger.decide("claims", CASE, id="A")
    assert (first.run, first.threshold, first.decision, first.status) == (1, 0, 1, "approved")
    scenario.shift("1000000", without_approval=True)
    shifted = ledger.decide("claims", CASE, id="A")
    assert (shifted.threshold, shifted.decision, shifted.status) == (1000000, 0, "threshold_not_approved")
    scenario.shift("0", effective="2027-01-05", without_approval=True)
    assert ledger.decide("claims", CASE, id="A").threshold == 1000000
    scenario.move_to("2027-01-05")
    assert ledger.decide("claims", CASE, id="A").threshold == 0
    ledger.close()
    scenario.reject()
    with pytest.raises(RuleError, match="was rejected"):
        ledger.decide("claims", CASE, id="A")
    assert ledger.decide("claims", CASE, id="A", without_approval=True, reason="no fallback").status == "rejected"
    assert ledger.decide("claims", CASE, id="T", trial=True).status == "trial"
    scenario.add_deployed_run("fit")
    assert ledger.decide("claims", {"risk": 0.5}, id="A").run == 2
    other.retire("claims", reason="replaced")
    with pytest.raises(RuleError, match="is in use today"):
        ledger.decide("claims", CASE, id="A")

    assert [decision.threshold for decision in other.explain("A").decisions] == [0, 10**6, 10**6, 0, 0, Decimal("0.5")]
    with pytest.raises(InputError, match="No scored case"):
        other.explain("T")
    [flag] = scenario.list_flags("scored_unapproved")
    assert (flag.severity, flag.evidence["case_count"]) == ("critical", 3)
    assert other.verify().ok


def test_decisions_are_counted_explained_exported_and_copied(scenario):
    scenario.add_deployed_run("train")
    claims, ledger = build_separable_claims(1, rows=12), scenario.trainer
    decisions = decide_claims(ledger, claims[:5]) + decide_claims(scenario.alias, claims[5:8])
    scenario.move_to("2027-01-05")
    decisions += decide_claims(ledger, claims[8:])
    ledger.close()
    positive_count = sum(decision.decision for decision in decisions)
    [summary] = ledger.record(1).scored_batches
    assert (summary.source, summary.rows, summary.flagged) == ("single", 12, positive_count)
    assert (summary.day, summary.last_day, summary.actors) == ("2027-01-04", "2027-01-05", ["trainer", "alias"])
    [total] = ledger.report("2027Q1").scored
    assert (total.case_count, total.predicted_positive_count, total.status) == (12, positive_count, "approved")
    [explained] = ledger.explain(claims["id"][2]).decisions
    assert (explained.entry, explained.score) == (decisions[2].entry, decisions[2].score)
    assert sum(term.amount for term in explained.contributions) == explained.score

    view = ledger._session.read_view(1)
    assert view.state.get_run(1).get_latest(RunMonitored), "the first decision of a day records the monitoring"
    later_sets = load_model_decisions(view, "claims", after=decisions[2].entry)
    assert [key for item in later_sets.sets for key in get_case_keys(item.table).to_pylist()] == claims["id"][
        3:
    ].tolist()
    assert not later_sets.erased
    ledger.outcomes("claims", claims[["id", "fraud"]])
    assert ledger.monitor("claims").periods[0].outcome_count == 12

    ledger.export(1, "run.zip")
    assert verify_bundle("run.zip").ok
    ledger.export(1, "bare.zip", without_data=True)
    assert verify_bundle("bare.zip").ok
    with zipfile.ZipFile("run.zip") as archive:
        assert any(f'"{claims["id"][2]}"'.encode() in archive.read(name) for name in archive.namelist())
    assert ledger.copy("copy.db").entries == ledger.verify().entries
    totals = execute_sql("copy.db", "SELECT sum(row_count), sum(flagged) FROM single_decisions")
    assert totals == [(12, positive_count)]
    assert execute_sql("copy.db", "SELECT run, row_count, matched_count FROM outcomes") == [(1, 12, 12)]


def test_erasures_remove_cases_and_keep_counts(scenario):
    scenario.add_deployed_run("fit")
    ledger = scenario.trainer
    entries = [ledger.decide("claims", {"risk": index}, id=f"P-{index % 3}").entry for index in range(6)]
    assert [row.entry for row in ledger.show_subject("P-1").rows] == entries[1::3]

    def decide_during_confirmation(_):
        ledger.decide("claims", {"risk": 9}, id="P-1")

    ledger.erase_subject("P-1", model="claims", reason="request 7", confirm=decide_during_confirmation)
    with pytest.raises(InputError, match="No scored case"):
        ledger.explain("P-1")
    ledger.decide("claims", {"risk": 1}, id="P-2")
    assert len(ledger.explain("P-2").decisions) == 3
    [erased] = load_model_decisions(ledger._session.read_full_view(), "claims").erased
    assert erased.case_count == 3
    assert ledger.verify().ok

    ledger.erase(1, reason="retention", with_model=True)
    with pytest.raises(InputError, match="Erased batches"):
        ledger.explain("P-2")
    with pytest.raises(UnavailableError, match="erasure"):
        ledger.decide("claims", {"risk": 1}, id="P-3")
    assert ledger.record(1).scored_batches[0].rows == 8
    assert ledger.verify().ok


def test_threads_share_commits_and_bad_case_fails_alone(scenario):
    scenario.add_deployed_run("fit")
    ledger = scenario.trainer

    def decide(index):
        risk = {0: "many", 1: None}.get(index % 10, index / 100 - 1)
        try:
            return ledger.decide("claims", {"risk": risk}, id=index)
        except InputError:
            return None

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(decide, range(200)))
    assert [index for index, result in enumerate(results) if not result] == [i for i in range(200) if i % 10 < 2]
    decisions = list(filter(None, results))
    assert len({decision.entry for decision in decisions}) < len({(item.entry, item.row) for item in decisions}) == 160
    frame = pd.DataFrame({"id": [item.id for item in decisions]})
    expected = ledger.score(1, frame.assign(risk=frame["id"].astype(int) / 100 - 1), id="id", trial=True)
    assert [float(decision.score) for decision in decisions] == expected["score"].tolist()
    assert ledger.record(1).scored_batches[0].rows == 160
    assert ledger.verify().ok


def test_supplied_score_is_decided_for_declared_run(scenario):
    scenario.add_deployed_run()
    ledger = scenario.trainer
    assert [ledger.decide("claims", {"p": p}, id="V", scores="p").decision for p in (0.5, "0,51")] == [0, 1]
    with pytest.raises(InputError, match="a finite number"):
        ledger.decide("claims", {"p": float("inf")}, id="V", scores="p")
    assert [decision.score for decision in ledger.explain("V").decisions] == [Decimal("0.5"), Decimal("0.51")]
