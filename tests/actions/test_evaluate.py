"""`evaluate`: metrics, overlap, groups and supplied scores."""

import pandas as pd
import pytest
from sklearn import metrics as sklearn_metrics

from ledger import RuleError, TableError
from tests.support.data import write_claims_csv, write_gate_csv
from tests.support.public_data import require_public_file


@pytest.mark.parametrize(
    ("name", "label", "positive"),
    [
        ("insurance_claims.csv", "fraud_reported", "Y"),
        ("Telco-Customer-Churn.csv", "Churn", "Yes"),
        ("bank.csv", "y", "yes"),
    ],
)
def test_metrics_match_scikit_learn_on_public_tables(analyst_ledger, name, label, positive):
    frame = pd.read_csv(
        require_public_file(f"data/{name}"), sep=None, engine="python", keep_default_na=False, dtype=str
    )
    train, test = frame[::2], frame[1::2].assign(case_id=lambda rows: rows.index)
    run = analyst_ledger.train(train, label, standardize=True, stop_at_epoch=5)
    evaluation, scored, y_true = (
        analyst_ledger.evaluate(run, test),
        analyst_ledger.score(run, test, id="case_id"),
        test[label] == positive,
    )
    tn, fp, fn, tp = sklearn_metrics.confusion_matrix(y_true, scored["decision"]).ravel()
    assert evaluation.confusion == {"tp": tp, "fp": fp, "tn": tn, "fn": fn}
    assert evaluation.auc == pytest.approx(sklearn_metrics.roc_auc_score(y_true, scored["score"]))
    assert evaluation.f1 == pytest.approx(sklearn_metrics.f1_score(y_true, scored["decision"]))


def test_overlap_with_training_rows_is_counted_by_id(analyst_ledger, claims_run, inference_csv):
    assert analyst_ledger.evaluate(claims_run, inference_csv).overlap_rows == 20


def test_training_table_overlaps_completely(analyst_ledger, working_directory):
    analyst_ledger.train(write_gate_csv(working_directory, "and"), "truth")
    assert analyst_ledger.evaluate(1, working_directory / "and.csv").overlap_rows == 4


def test_inference_table_may_reorder_columns_and_add_categories(analyst_ledger, claims_run, inference_csv):
    frame = pd.read_csv(inference_csv, dtype=str, keep_default_na=False)
    assert (
        analyst_ledger.evaluate(claims_run, frame[frame.columns[::-1]].rename(columns=str.upper)).auc
        == analyst_ledger.evaluate(claims_run, inference_csv).auc
    )
    frame.loc[:4, "region"] = "island"
    assert analyst_ledger.evaluate(claims_run, frame).unseen == [{"column": "region", "categories": 1, "rows": 5}]
    with pytest.raises(TableError, match="amount"):
        analyst_ledger.evaluate(claims_run, frame.drop(columns="amount"))


def test_group_errors_sum_to_total_for_non_feature_column(analyst_ledger, working_directory, inference_csv):
    analyst_ledger.train(
        write_claims_csv(working_directory), "fraud", ignore=["region"], standardize=True, stop_at_epoch=3
    )
    evaluation = analyst_ledger.evaluate(1, inference_csv, group="region")
    assert sorted(group.name for group in evaluation.groups) == ["coast", "north", "south"]
    assert sum(group.confusion.fp for group in evaluation.groups) == evaluation.confusion.fp


@pytest.mark.parametrize(
    ("scores", "labels", "auc"),
    [([1e-10, 0, 0], [1, 0, 0], 1), ([0, 0, 0], [1, 0, 0], 0.5), ([1, 2, 3], [1, 1, 1], None)],
)
def test_supplied_scores_are_evaluated_unchanged(analyst_ledger, scores, labels, auc):
    run = analyst_ledger.declare("vendor", supplier="Supplier", threshold=0, claims=["99% accurate"])
    evaluation = analyst_ledger.evaluate(run, pd.DataFrame({"s": scores, "y": labels}), scores="s", label="y")
    assert (evaluation.auc, evaluation.by) == (auc, "analyst")
    assert evaluation.confusion.tp + evaluation.confusion.fp == sum(score > 0 for score in scores)
    assert (run.stop.reason, run.learning_rate, run.learning_rate_basis) == ("unknown", None, "unknown")


def test_declared_model_requires_scores_and_supports_shift(analyst_ledger):
    analyst_ledger.declare("vendor", supplier="Supplier", threshold="0.5")
    frame = pd.DataFrame({"s": [0.2, 0.6, 0.9, None], "y": ["no", "no", "yes", "yes"]})
    with pytest.raises(RuleError, match="scores") as raised:
        analyst_ledger.evaluate(1, frame, label="y")
    assert raised.value.parameter == "scores"
    with pytest.raises(TableError, match="row 4"):
        analyst_ledger.evaluate(1, frame, scores="s", label="y")
    analyst_ledger.evaluate(1, frame[:3], scores="s", label="y")
    assert analyst_ledger.shift(1, threshold="0.6", reason="too many false alarms").impact.after.fp == 0
    assert analyst_ledger.reproduce(1).verdict == "cannot_replay"
