"""Joining outcomes to decisions, for each kind of model, and what voids and erasures do to the results."""

import re
from pathlib import Path
from unittest.mock import patch
from zipfile import ZipFile

import pandas as pd
import pytest
import xgboost
from sklearn.metrics import confusion_matrix, mean_absolute_error, roc_auc_score, root_mean_squared_error

from ledger import InputError, ReadOnlyError, RuleError, TableError, verify_bundle
from ledger.actions.monitoring import recording
from ledger.actions.session import Session
from ledger.backends.stored_run import StoredRun
from ledger.schema.monitoring_entries import OutcomesRecorded
from tests.monitoring.monitoring_support import build_cases, compute_expected_psi, get_period, play_month, train_model
from tests.support.helpers import execute_sql


def build_outcomes(*rows):
    return pd.DataFrame(rows, columns=["id", "fraud"])


def test_unmatched_repeated_superseded_and_blank_rows_are_counted(scenario):
    scenario.analyst.score("claims", build_cases(1, 10))
    rows = [("case-1-0", 0), ("case-1-1", 0), ("case-1-0", 1), ("CASE-1-2", 1), ("case-1-3", None)]
    first = scenario.analyst.outcomes("claims", build_outcomes(*rows))
    assert (first.matched_count, first.unmatched_count, first.repeated_count, first.unlabelled_count) == (2, 1, 1, 1)
    second = scenario.analyst.outcomes("CLAIMS", build_outcomes(("case-1-0", 1), ("case-1-1", 1)))
    assert (second.superseded_count, second.changed_count) == (2, 1)
    period = get_period(scenario)
    assert (period.outcome_count, period.revised_count, period.confusion.tp + period.confusion.fn) == (2, 1, 2)


@pytest.mark.parametrize(
    ("model", "table", "error"),
    [
        ("unknown", build_outcomes(("a", 1)), InputError),
        ("claims", build_outcomes(("a", 1), ("", 0)), TableError),
        ("claims", build_outcomes(("a", "maybe")), TableError),
        ("claims", pd.DataFrame({"claim": ["a"], "fraud": [1]}), InputError),
    ],
)
def test_invalid_outcomes_record_nothing(scenario, model, table, error):
    size = len(scenario.analyst.log())
    with pytest.raises(error):
        scenario.analyst.outcomes(model, table)
    assert len(scenario.analyst.log()) == size


def test_outcome_before_its_decision_is_joined_by_score(scenario):
    cases = build_cases(1, shift=2)
    assert scenario.analyst.outcomes("claims", cases).unmatched_count == 300
    scenario.move_to("2027-06-01").analyst.score("claims", cases)
    assert scenario.list_flags("performance_breach")[0]["evidence"]["period"] == "2027-06"


def test_score_joins_old_outcomes_of_a_replaced_run(scenario):
    cases = play_month(scenario, 2)
    for _ in range(2):
        scenario.approve_and_deploy(train_model(scenario, algorithm="perceptron", max_epochs=2))
    scenario.move_to("2027-08-01").analyst.score("claims", cases[:40])
    result = scenario.analyst.monitor("claims", record=False)
    assert (result.periods[-1].outcome_count, result.is_recorded) == (40, True)


def test_case_decided_twice_counts_in_both_periods_and_trial_in_none(scenario):
    cases = play_month(scenario, 2)
    scenario.move_to("2027-03-01").analyst.score("claims", cases[:40])
    scenario.move_to("2027-04-01").analyst.score("claims", cases, trial=True)
    result = scenario.analyst.monitor("claims", record=False)
    assert [(period.decision_count, period.outcome_count) for period in result.periods] == [(300, 300), (40, 40)]
    assert result.is_recorded


def test_change_of_run_within_period_gives_totals_and_each_run(scenario):
    cases = build_cases(1)
    first = scenario.analyst.score("claims", cases[:100])
    scenario.approve_and_deploy(train_model(scenario, positive=1))
    second = scenario.analyst.score("claims", cases[100:])
    assert scenario.analyst.outcomes("claims", cases).run == 2
    period = get_period(scenario)
    counts = confusion_matrix(cases["fraud"], [*first["decision"], *second["decision"]]).ravel().tolist()
    assert period["confusion"] == dict(zip(("tn", "fp", "fn", "tp"), counts, strict=True))
    aucs = [roc_auc_score(cases["fraud"][:100], first["score"]), roc_auc_score(cases["fraud"][100:], second["score"])]
    assert [part.auc for part in period.by_run] == pytest.approx(aucs)
    assert period.auc == pytest.approx((aucs[0] + 2 * aucs[1]) / 3)
    assert [item.is_ranking_averaged for item in (period, *period.by_run)] == [True, False, False]
    assert "(mean of runs)" in scenario.analyst.monitor("claims").to_text(width=1000)


def test_outcomes_of_predicted_positives_only_give_no_recall(scenario):
    cases = build_cases(1, shift=1)
    decisions = scenario.analyst.score("claims", cases)["decision"]
    scenario.analyst.outcomes("claims", cases[(decisions == 1) | (cases.index < 10)])
    period = get_period(scenario, group="region")
    assert (period.is_selective, period.recall, period.groups[0].fnr) == (True, None, None)
    assert period.precision > 0.9 and period.limits[0].status == "not_measured"
    scenario.analyst.register("claims", limits=["recall>=0.6", "precision>=0.5"])
    assert scenario.analyst.report("2027Q1").models[0].metric == "precision"
    assert "recall cannot be measured" in scenario.analyst.monitor("claims").to_text(width=1000)
    assert "duyarlılık ölçülemez" in scenario.analyst.monitor("claims", lang="tr").to_text(width=1000)


def test_regression_gets_actual_against_expected(scenario):
    scenario.approve_and_deploy(train_model(scenario, "cost", "linear-regression"))
    scenario.analyst.register("claims", limits=["actual_to_expected>=0.95", "actual_to_expected<=1.05"])
    cases = build_cases(1, shift=1)
    predictions = scenario.analyst.score("claims", cases)["prediction"]
    scenario.analyst.outcomes("claims", cases[:4])
    assert get_period(scenario).actual is None, "The sum of so few outcomes would disclose them."
    scenario.analyst.outcomes("claims", cases)
    period, actual = get_period(scenario), cases["cost"]
    assert (period.actual, period.expected) == pytest.approx((actual.sum(), predictions.sum()))
    assert period.mae == pytest.approx(mean_absolute_error(actual, predictions))
    assert period.rmse == pytest.approx(root_mean_squared_error(actual, predictions))
    assert 1.05 < period.intervals.actual_to_expected[0] < actual.sum() / predictions.sum()
    assert [flag["evidence"]["operator"] for flag in scenario.list_flags("performance_breach")] == ["<="]


def test_regression_errors_of_two_runs_use_weights_of_outcomes(scenario):
    cases, predictions = build_cases(1, shift=1), []
    cases["policies"] = cases.index % 4 * (1 + cases.index // 100)
    for rows in (cases[:100], cases[100:]):
        options = {"features": ["risk"], "id": "id", "model": "claims", "algorithm": "linear-regression"}
        scenario.approve_and_deploy(scenario.analyst.train(rows, "cost", weight="policies", **options).number)
        predictions += scenario.analyst.score("claims", rows)["prediction"].tolist()
    scenario.analyst.outcomes("claims", cases[["id", "cost"]])
    assert not get_period(scenario).weighted
    scenario.analyst.outcomes("claims", cases)
    scenario.analyst.erase_subject("case-1-0", model="claims", reason="request")  # Its weight is 0.
    scenario.analyst.outcomes("claims", cases[1:2].rename(columns={"policies": "count"}), weight="count")
    period, actual, weights = get_period(scenario), cases["cost"], cases["policies"]
    assert period.weighted
    assert period.actual_to_expected == pytest.approx(actual @ weights / (weights @ predictions))
    assert period.mae == pytest.approx(mean_absolute_error(actual, predictions, sample_weight=weights))
    assert period.rmse == pytest.approx(root_mean_squared_error(actual, predictions, sample_weight=weights))


def test_multiclass_gets_matrix_and_drift_of_predicted_classes(scenario):
    scenario.approve_and_deploy(train_model(scenario, "kind", "decision-tree", params={"max_depth": 2}))
    cases = build_cases(1, shift=1)
    predictions = scenario.analyst.score("claims", cases)["prediction"]
    scenario.analyst.outcomes("claims", cases)
    period = get_period(scenario, group="region")
    assert period.matrix == confusion_matrix(cases["kind"], predictions, labels=period.classes).tolist()
    assert period.accuracy == pytest.approx((predictions == cases["kind"]).mean())
    training_predictions = scenario.analyst.score(2, build_cases(0, 1000), trial=True)["prediction"]
    assert period.score_psi == pytest.approx(compute_expected_psi(training_predictions, predictions))


def test_declared_run_is_compared_with_its_evaluation_and_grouped_by_outcome_column(scenario):
    scenario.approve_and_deploy(run := scenario.declare_run())
    reference, cases = build_cases(1, 500), build_cases(2, 500, shift=1)
    scenario.analyst.evaluate(run, reference, label="fraud", scores="risk")
    scenario.analyst.score("claims", cases, id="id", scores="risk")
    scenario.analyst.outcomes("claims", cases, group="region")
    period = get_period(scenario)
    assert period.score_psi == pytest.approx(compute_expected_psi(reference["risk"], cases["risk"]))
    assert period.auc == pytest.approx(roc_auc_score(cases["fraud"], cases["risk"]))
    assert {group.name: group.rows for group in period.groups} == cases["region"].value_counts().to_dict()
    assert scenario.list_flags("drift")[0]["evidence"]["column"] is None


@pytest.mark.parametrize(
    ("task", "label", "metric"), [("regression", "cost", "mae"), ("multiclass", "kind", "accuracy")]
)
def test_tracked_run_without_threshold_is_monitored(scenario, task, label, metric):
    with scenario.analyst.track("claims", task=task):
        pass
    cases = build_cases(1).assign(guess=build_cases(2)[label])
    scenario.analyst.deploy(2, without_approval=True, reason="pilot")
    scenario.analyst.score(2, cases, id="id", scores="guess")
    scenario.analyst.outcomes("claims", cases, label=label)
    values = (cases[label] - cases["guess"]).abs() if task == "regression" else cases[label] == cases["guess"]
    assert get_period(scenario)[metric] == pytest.approx(values.mean())


@pytest.mark.parametrize("holdout", [None, "0.3"])
def test_overfitted_training_scores_raise_no_drift(scenario, holdout):
    options = {"features": ["risk", "cost"], "positive": "north", "holdout": holdout, "params": {"n_estimators": 20}}
    scenario.approve_and_deploy(train_model(scenario, "region", "random-forest", **options))
    scenario.analyst.score("claims", build_cases(1))
    assert get_period(scenario).score_reference == ("holdout" if holdout else "training")
    assert scenario.list_flags("drift") == []


def test_score_reads_no_earlier_decision_or_training_row(scenario):
    play_month(scenario, 2)
    with patch.object(StoredRun, "load_table", autospec=True, side_effect=StoredRun.load_table) as load_table:
        scenario.move_to("2027-03-30").analyst.score("claims", build_cases(3))
    new_batch, outcomes = (call.args[1] for call in load_table.call_args_list)
    assert (new_batch.number, type(outcomes.body)) == (len(scenario.analyst.log()) - 1, OutcomesRecorded)
    assert scenario.analyst.monitor("claims", record=False).is_recorded


def test_concurrent_score_is_not_overwritten_by_stale_results(scenario):
    append_results = recording.append_results

    def score_then_append(*arguments):
        with patch.object(recording, "append_results", append_results):
            if not scored_frames:
                scored_frames.append(scenario.reviewer.score("claims", build_cases(2)))
        return append_results(*arguments)

    scored_frames = []
    with patch.object(recording, "append_results", score_then_append):
        scenario.analyst.score("claims", build_cases(1))
    result = scenario.analyst.monitor("claims", record=False)
    assert (result.periods[0].decision_count, result.is_recorded) == (600, True)


def test_missing_results_are_computed_read_only_and_recorded_by_issued_report(scenario):
    with patch.object(recording, "append_results", return_value=True):
        play_month(scenario, 2, shift=2)
    with patch.object(Session, "open_writer", side_effect=ReadOnlyError("read-only")):
        result = scenario.analyst.monitor("claims")
    assert (result.is_recorded, result.periods[0].limits[0].status) == (False, "breached")
    assert scenario.list_flags("performance_breach") == []
    scenario.analyst.report("2027Q1", issue=True)
    assert len(scenario.list_flags("performance_breach")) == 1


def test_void_of_outcomes_needs_independent_actor_and_restores_earlier_ones(scenario):
    cases = play_month(scenario, 2)
    before = get_period(scenario)
    entry = scenario.analyst.outcomes("claims", cases.assign(fraud=1 - cases["fraud"])).entry
    assert len(scenario.list_flags("performance_breach")) == 1
    with pytest.raises(RuleError):
        scenario.analyst.void(entry, reason="labels were inverted")
    assert "300 outcomes" in scenario.reviewer.void(entry, reason="labels were inverted").to_text()
    assert scenario.list_flags("performance_breach") == []
    assert get_period(scenario) == before


def test_erase_deletes_outcomes_and_keeps_recorded_results(scenario):
    cases = play_month(scenario, 2, shift=2)
    before = get_period(scenario).to_dict()
    scenario.analyst.erase(1, reason="retention")
    assert b"case-2-" not in Path("ledger.db").read_bytes()
    assert get_period(scenario).to_dict() == before | {"erased_count": 300}
    scenario.analyst.score("claims", (later_cases := build_cases(3, 50)))
    scenario.analyst.outcomes("claims", pd.concat([cases, later_cases]))
    period = get_period(scenario)
    assert (period.decision_count, period["confusion"], period.drift_count) == (350, before["confusion"], 300)
    assert {"performance_breach", "drift"} <= {flag["code"] for flag in scenario.list_flags()}
    assert "outcomes" in scenario.analyst.record(1).to_text(width=1000) and scenario.analyst.verify().ok


def test_subject_erasure_removes_outcome_and_keeps_recorded_results(scenario):
    cases = play_month(scenario, 2)
    before = get_period(scenario).to_dict()
    assert scenario.analyst.erase_subject("case-2-299", model="claims", reason="request").row_count == 2
    assert b"case-2-299" not in Path("ledger.db").read_bytes()
    assert get_period(scenario).to_dict() == before | {"erased_count": 1}
    scenario.analyst.outcomes("claims", cases[:1].assign(fraud=1 - cases["fraud"]))
    scenario.analyst.score("claims", build_cases(3, 50))
    period = get_period(scenario)
    assert (period.decision_count, period.outcome_count, period.revised_count) == (350, 299, 1)
    assert scenario.analyst.verify().ok


def test_entries_and_bundle_without_data_hold_no_cell_value(scenario):
    cases = play_month(scenario, 2)
    scenario.analyst.outcomes("claims", cases, group="region")
    assert len(get_period(scenario).groups) == 2
    entries = str(execute_sql("ledger.db", "SELECT entry FROM entries"))
    assert "north" not in entries and "case-2" not in entries
    for without_data in (True, False):
        scenario.analyst.export(1, path := f"{without_data}.zip", without_data=without_data)
        assert verify_bundle(path).ok
    with ZipFile("True.zip") as bundle:
        assert [name for name in bundle.namelist() if re.search(b"north|case-2", bundle.read(name))] == []


def test_external_decisions_count_as_made_in_periods_of_their_dates(scenario):
    cases = build_cases(1).assign(day=["2027-01-20", "2027-03-05", "2027-02-28"] * 100, decision=[0, 1] * 150)
    scenario.approve_and_deploy(scenario.declare_run())
    columns = {"id": "id", "scores": "risk", "decision": "decision", "decided_at": "day"}
    for part in (cases[:200], cases[200:]):
        scenario.move_to("2027-04-01").analyst.score("claims", part, **columns)
    assert scenario.analyst.monitor("claims", record=False).is_recorded
    scenario.analyst.outcomes("claims", cases, label="fraud")
    assert {period.period: period.confusion.tp for period in scenario.analyst.monitor("claims").periods} == {
        day[:7]: (rows["fraud"] & rows["decision"]).sum() for day, rows in cases.groupby("day")
    }


def test_tracked_booster_is_compared_with_its_evaluation(scenario):
    training, reference, cases = build_cases(0), build_cases(1, 500), build_cases(2, 500, shift=1)
    with scenario.analyst.track("claims", task="binary") as live:
        matrix = xgboost.DMatrix(training[["risk"]], training["fraud"])
        xgboost.train({"objective": "binary:logistic", "nthread": 1}, matrix, 3, callbacks=[live.xgboost_callback()])
    scenario.analyst.evaluate(2, reference, label="fraud")
    scores = scenario.analyst.score(2, cases, id="id")["score"]
    scenario.analyst.outcomes("claims", cases)
    period = get_period(scenario)
    assert (period.score_reference, period.score_psi > 0.2) == ("evaluation", True)
    assert period.auc == pytest.approx(roc_auc_score(cases["fraud"], scores))


def test_single_decisions_are_monitored_with_batches(scenario):
    cases = build_cases(1, 60)
    decisions = [
        scenario.analyst.decide("claims", case, id=case["id"]).decision for case in cases[:10].to_dict("records")
    ]
    decisions += scenario.analyst.score("claims", cases[10:])["decision"].tolist()
    scenario.analyst.outcomes("claims", cases)
    period = get_period(scenario)
    assert (period.decision_count, period.drift_count) == (60, 60)
    assert (
        list(period["confusion"].values()) == confusion_matrix(cases["fraud"], decisions).ravel()[[3, 1, 0, 2]].tolist()
    )
