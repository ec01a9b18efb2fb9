"""The metrics of decisions as they were made, against their outcomes."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.core.vectors import Floats
from ledger.metrics import performance
from ledger.metrics.group_metrics import MIN_SAMPLE_SIZE, compute_mae
from ledger.metrics.performance import Z_95, compute_rate
from ledger.schema.metrics import ConfusionMatrix, Metric


def is_selective(confusion: ConfusionMatrix, decision_count: int, positive_count: int) -> bool:
    """Return whether outcomes are known mostly for the `positive_count` decisions that were predicted positive.

    That is so if the share of the other decisions with an outcome is under half of theirs, and significantly lower.
    """
    positive_share = compute_rate(confusion.predicted_positives, positive_count, "no_rows")
    negative_share = compute_rate(confusion.tn + confusion.fn, decision_count - positive_count, "no_rows")
    if positive_share.value is None or negative_share.value is None:
        return False
    return negative_share.value < positive_share.value / 2 and (negative_share.high or 0) < (positive_share.low or 0)


def compute_decision_rates(confusion: ConfusionMatrix, *, is_selective: bool) -> dict[str, Metric]:
    """Return the rates of `confusion`. If `is_selective`, those that count predicted negatives are undefined."""
    rates = performance.compute_confusion_rates(confusion)
    if is_selective:
        return dict.fromkeys(rates, Metric(None, undefined="selective_outcomes")) | {"precision": rates["precision"]}
    return rates


def compute_ranking_metrics(y_true: NDArray[Any], scores: Floats) -> dict[str, Metric]:
    """Return the metrics of `scores` against the 0/1 labels `y_true` that do not depend on a threshold."""
    if y_true.min() == y_true.max():
        return dict.fromkeys(("auc", "average_precision", "ks"), Metric(None, undefined="one_class"))
    splits = performance.ScoreSplits.from_sort_keys(y_true, scores)
    return {
        "auc": performance.compute_auc(splits),
        "average_precision": performance.compute_average_precision(splits),
        "ks": performance.compute_ks(splits),
    }


def compute_prediction_errors(y_true: Floats, predictions: Floats, weights: Floats | None = None) -> dict[str, Metric]:
    """Return the MAE, the RMSE and the ratio of actual to expected, with normal 95% intervals for a large sample.

    With sample `weights`, only the ratio has an interval, because weights need not be frequencies.
    """
    if weights is not None:
        y_true, predictions, weights = (values[weights > 0] for values in (y_true, predictions, weights))
    errors, row_count = performance.compute_absolute_errors(y_true, predictions), len(y_true)
    mae, rmse = performance.compute_mean_and_rms(errors, weights)
    metrics = {"mae": compute_mae(errors) if weights is None else Metric(mae), "rmse": Metric(rmse)}
    has_interval = row_count >= MIN_SAMPLE_SIZE
    if weights is not None:
        y_true, predictions = y_true * weights, predictions * weights
    elif has_interval and rmse:
        half_width = Z_95 * float(np.std(np.square(errors / rmse), ddof=1)) / math.sqrt(row_count)
        metrics["rmse"] = Metric(rmse, rmse * math.sqrt(max(0.0, 1 - half_width)), rmse * math.sqrt(1 + half_width))
    if (expected := float(predictions.sum())) > 0:
        ratio = float(y_true.sum()) / expected
        metrics["actual_to_expected"] = Metric(ratio)
        if has_interval:  # The delta method for a ratio of two means.
            _, deviation = performance.compute_mean_and_rms(np.abs(y_true - ratio * predictions))
            half_width = Z_95 * deviation * row_count / math.sqrt(row_count - 1) / expected
            metrics["actual_to_expected"] = Metric(ratio, ratio - half_width, ratio + half_width)
    return metrics
