import subprocess
import sys
from decimal import Decimal

import msgspec
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.stats import binomtest, norm
from sklearn import metrics as sklearn_metrics
from sklearn.calibration import calibration_curve

from ledger.core.vectors import ExactVector, FloatVector
from ledger.errors import InputError
from ledger.metrics.performance import (
    compute_binary_metrics,
    compute_clustering_metrics,
    compute_multiclass_metrics,
    compute_rate,
    compute_regression_metrics,
)
from ledger.schema.metrics import ConfusionMatrix, Metric, TaskMetrics
from tests.support.public_data import require_public_file


def measure_scores(y_true, scores, threshold="0", is_probability=False):
    vector = scores if isinstance(scores, ExactVector) else FloatVector(np.array(scores, dtype=float))
    labels = np.array(y_true, np.int8)
    return check_round_trip(compute_binary_metrics(labels, vector, Decimal(threshold), is_probability=is_probability))


def check_round_trip(metrics):
    """Return `metrics` after asserting that JSON preserves them, which fails for a NumPy scalar or a NaN."""
    assert msgspec.json.decode(msgspec.json.encode(metrics), type=TaskMetrics) == metrics
    return metrics


@pytest.mark.parametrize(
    ("file_name", "read_options", "label_column", "positive", "score_column", "threshold"),
    [
        ("bank.csv", {"sep": ";"}, "y", "yes", "duration", "300"),
        ("insurance_claims.csv", {}, "fraud_reported", "Y", "witnesses", "1"),
        ("Telco-Customer-Churn.csv", {}, "Churn", "Yes", "MonthlyCharges", "70.35"),
        ("sonar.csv", {"header": None}, 60, "M", 10, "0.2"),
    ],
)
def test_binary_metrics_match_scikit_learn(file_name, read_options, label_column, positive, score_column, threshold):
    frame = pd.read_csv(require_public_file(f"data/{file_name}"), **read_options)
    y_true, scores = frame[label_column] == positive, frame[score_column]
    predictions = scores > float(threshold)
    metrics = measure_scores(y_true, ExactVector((scores * 10**4).round().to_numpy(np.int64), 4), threshold)
    tn, fp, fn, tp = sklearn_metrics.confusion_matrix(y_true, predictions).ravel()
    assert metrics.confusion == ConfusionMatrix(tp, fp, tn, fn)
    for name in ("accuracy", "precision", "recall", "f1"):
        assert getattr(metrics, name).value == approx(getattr(sklearn_metrics, f"{name}_score")(y_true, predictions))
    assert metrics.auc.value == approx(sklearn_metrics.roc_auc_score(y_true, scores), abs=1e-12)
    assert metrics.baseline.value == approx(max(y_true.mean(), 1 - y_true.mean()))
    fpr, tpr, _ = sklearn_metrics.roc_curve(y_true, scores, drop_intermediate=False)
    assert set(metrics.roc) <= set(zip(fpr, tpr, strict=True))
    assert (metrics.roc[0], metrics.roc[-1]) == ((0, 0), (1, 1))
    assert len(metrics.roc) <= 250
    assert sklearn_metrics.auc(*zip(*metrics.roc, strict=True)) == approx(metrics.auc.value, abs=0.002)


def test_nearly_equal_scores_are_not_tied():
    assert measure_scores([1, 0, 0], [1e-10, 0, 0]).auc.value == 1
    assert measure_scores([1, 0], ExactVector(np.array([10**30 + 1, 10**30], object), 5)).auc.value == 1


def test_constant_scores_have_auc_of_one_half():
    assert measure_scores([1, 0, 0], [0.1, 0.1, 0.1]).auc.value == 0.5


def test_score_equal_to_threshold_predicts_negative():
    assert measure_scores([1, 0, 0], [0.1, 0.1, 0.1], "0.1").precision == Metric(None, undefined="nothing_flagged")


def test_undefined_metric_has_reason():
    metrics = measure_scores([0, 0], [-1, -2])
    assert (metrics.auc.undefined, metrics.recall.undefined, metrics.roc) == ("one_class", "no_positives", ())
    assert measure_scores([1], [1]).fpr.undefined == "no_negatives"
    assert measure_scores([], [], is_probability=True).accuracy.undefined == "no_rows"


@pytest.mark.parametrize(("count", "total"), [(0, 1), (0, 20), (7, 20), (20, 20), (81, 263)])
def test_rate_has_wilson_interval(count, total):
    rate = compute_rate(count, total, "no_rows")
    assert (rate.low, rate.high) == approx(tuple(binomtest(count, total).proportion_ci(method="wilson")))


@pytest.mark.parametrize(("positive_count", "negative_count", "shift"), [(30, 30, 1), (20, 400, 1.5), (15, 15, 3)])
def test_auc_interval_covers_population_auc(positive_count, negative_count, shift):
    rng, y_true = np.random.default_rng(1), np.repeat([1, 0], [positive_count, negative_count])
    estimates = [measure_scores(y_true, rng.normal(y_true * shift)).auc for _ in range(300)]
    assert np.mean([auc.low <= norm.cdf(shift / 2**0.5) <= auc.high for auc in estimates]) > 0.92


def test_perfect_auc_on_four_rows_has_wide_interval():
    assert measure_scores([0, 0, 1, 1], [1, 2, 3, 4]).auc.low < 0.5


def test_calibration_is_computed_only_for_probabilities():
    rng = np.random.default_rng(2)
    scores = np.append(rng.random(500), [0, 0.5, 1])
    y_true = rng.random(503) < scores
    bins = measure_scores(y_true, scores, "0.5", is_probability=True).calibration
    observed, predicted = calibration_curve(y_true, scores, n_bins=10, strategy="uniform")
    assert [calibration_bin.observed for calibration_bin in bins] == approx(observed)
    assert [calibration_bin.predicted for calibration_bin in bins] == approx(predicted)
    assert measure_scores(y_true, scores).calibration is None


def test_multiclass_metrics_match_scikit_learn_for_int8_labels():
    y_true, predictions = np.random.default_rng(3).integers(0, 20, (2, 900), dtype=np.int8)
    metrics = check_round_trip(compute_multiclass_metrics(y_true, predictions, list(map(str, range(21)))))
    assert np.array_equal(metrics.matrix, sklearn_metrics.confusion_matrix(y_true, predictions, labels=range(21)))
    precisions = [class_metrics.precision.value for class_metrics in metrics.classes[:20]]
    assert precisions == approx(sklearn_metrics.precision_score(y_true, predictions, average=None))
    assert metrics.classes[20].recall.undefined == "no_positives"


@pytest.mark.parametrize("scale", [1, 1e200, 1e-200])
def test_regression_metrics_match_scikit_learn(scale):
    frame = pd.read_csv(require_public_file("data/insurance.csv"))
    y_true, predictions = frame["charges"].to_numpy(), frame["age"].to_numpy() * 300.0
    metrics = check_round_trip(compute_regression_metrics(y_true * scale, predictions * scale))
    assert metrics.rmse.value / scale == approx(sklearn_metrics.root_mean_squared_error(y_true, predictions))
    assert metrics.mae.value / scale == approx(sklearn_metrics.mean_absolute_error(y_true, predictions))
    assert metrics.rse.value == approx(1 - sklearn_metrics.r2_score(y_true, predictions))
    assert metrics.rae.value == approx(abs(y_true - predictions).sum() / abs(y_true - y_true.mean()).sum())


def test_relative_error_is_undefined_for_constant_labels():
    assert compute_regression_metrics(np.full(3, 0.1), np.zeros(3)).rse.undefined == "constant_truth"


def test_missing_prediction_is_rejected():
    with pytest.raises(InputError, match="1 of 2 predictions"):
        compute_regression_metrics(np.ones(2), np.array([1, np.nan]))


def test_silhouette_excludes_noise():
    X = pd.read_csv(require_public_file("data/iris.data"), header=None).iloc[:, :4].to_numpy()
    cluster_labels = np.repeat([-1, 0, 1], 50)
    metrics = check_round_trip(compute_clustering_metrics(X, cluster_labels, 1))
    assert (metrics.sizes, metrics.noise, metrics.silhouette_rows) == ((50, 50), 50, 100)
    assert metrics.silhouette.value == approx(sklearn_metrics.silhouette_score(X[50:], cluster_labels[50:]))
    assert compute_clustering_metrics(X, np.full(150, -1), 1).silhouette.undefined == "too_few_clusters"


def test_silhouette_samples_large_table():
    cluster_labels = np.arange(20_000) // 10_000
    metrics = compute_clustering_metrics(cluster_labels[:, None] * 1.0, cluster_labels, 7)
    assert (metrics.silhouette_rows, metrics.silhouette.value) == (5_000, 1)


def test_metrics_modules_do_not_import_pandas_scipy_or_sklearn():
    source = (
        "import sys, ledger.metrics.group_metrics, ledger.metrics.threshold_search, ledger.metrics.drift;"
        "sys.exit(bool({'pandas', 'scipy', 'sklearn'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", source]).returncode == 0
