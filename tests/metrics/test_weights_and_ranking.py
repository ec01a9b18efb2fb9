"""Weighted metrics and ranking metrics, against scikit-learn and SciPy."""

from decimal import Decimal

import numpy as np
import pytest
from pytest import approx
from scipy.stats import ks_2samp
from sklearn import metrics as sklearn_metrics

from ledger.core.vectors import FloatVector
from ledger.metrics import performance
from ledger.schema.metrics import Metric


def compute_metrics(y_true, scores, *, is_probability=True):
    vector = FloatVector(np.array(scores, dtype=float))
    return performance.compute_binary_metrics(np.array(y_true), vector, Decimal("0.5"), is_probability=is_probability)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def weights(rng):
    return rng.exponential(size=500) * (rng.random(500) > 0.1)


@pytest.mark.parametrize("decimal_places", [0, 1, 12])
@pytest.mark.parametrize("signal", [-0.2, 0, 0.2])
def test_ranking_metrics_match_references_with_ties(rng, decimal_places, signal):
    y_true = (rng.random(2000) < 0.05).astype(np.int8)
    scores = (rng.uniform(0.2, 0.8, 2000) + signal * y_true).round(decimal_places)
    metrics = compute_metrics(y_true, scores)
    assert metrics.average_precision.value == approx(sklearn_metrics.average_precision_score(y_true, scores))
    assert metrics.ks.value == approx(ks_2samp(scores[y_true == 1], scores[y_true == 0], method="asymp").statistic)
    assert metrics.brier.value == approx(sklearn_metrics.brier_score_loss(y_true, scores))


@pytest.mark.parametrize(("scores", "is_probability"), [([0.1, 0.9], False), ([0.1, 1.5], True), ([-0.1, 1], True)])
def test_brier_score_requires_probabilities(scores, is_probability):
    metrics = compute_metrics([0, 1], scores, is_probability=is_probability)
    assert (metrics.brier, metrics.calibration) == (Metric(None, undefined="not_probability"), None)


def test_ranking_metrics_require_both_classes():
    metrics = compute_metrics([0, 0], [0.5, 0.5])
    assert metrics.average_precision == metrics.ks == Metric(None, undefined="one_class")
    assert metrics.brier == Metric(0.25)


def test_weighted_confusion_keeps_row_counts(rng, weights):
    y_true, predictions = rng.integers(2, size=500), rng.random(500) < 0.3
    matrix = performance.compute_confusion_matrix(y_true, predictions, weights)
    for cells, sample_weight in ((matrix, None), (matrix.weighted, weights)):
        expected = sklearn_metrics.confusion_matrix(y_true, predictions, sample_weight=sample_weight)
        assert [cells.tn, cells.fp, cells.fn, cells.tp] == approx(expected.ravel())


def test_weighted_multiclass_metrics_match_scikit_learn(rng, weights):
    y_true, predictions = rng.integers(3, size=(2, 500))
    metrics = performance.compute_multiclass_metrics(y_true, predictions, "abc", weights)
    precision, recall, _, supports = sklearn_metrics.precision_recall_fscore_support(
        y_true, predictions, average=None, sample_weight=weights
    )
    assert metrics.weighted
    assert metrics.accuracy.value == approx(sklearn_metrics.accuracy_score(y_true, predictions, sample_weight=weights))
    assert metrics.baseline.value == approx(supports.max() / supports.sum())
    assert [summary.precision.value for summary in metrics.classes] == approx(precision)
    assert [summary.recall.value for summary in metrics.classes] == approx(recall)
    assert metrics.classes[0].fpr.value == approx(np.average(predictions == 0, weights=weights * (y_true != 0)))
    assert [summary.rows for summary in metrics.classes] == np.bincount(y_true).tolist()


def test_weighted_regression_metrics_match_scikit_learn(rng, weights):
    y_true, predictions = rng.normal(size=(2, 500))
    metrics, options = performance.compute_regression_metrics(y_true, predictions, weights), {"sample_weight": weights}
    mean_labels = np.full(500, np.average(y_true, weights=weights))
    assert metrics.weighted
    assert metrics.rmse.value == approx(sklearn_metrics.root_mean_squared_error(y_true, predictions, **options))
    assert metrics.mae.value == approx(sklearn_metrics.mean_absolute_error(y_true, predictions, **options))
    assert metrics.rse.value == approx(1 - sklearn_metrics.r2_score(y_true, predictions, **options))
    assert metrics.rae.value == approx(
        metrics.mae.value / sklearn_metrics.mean_absolute_error(y_true, mean_labels, **options)
    )


def test_rows_with_zero_weight_do_not_count():
    metrics = performance.compute_regression_metrics(np.array([1.0, 1, 9]), np.zeros(3), np.array([1.0, 2, 0]))
    assert (metrics.mae.value, metrics.rse.undefined) == (1, "constant_truth")
