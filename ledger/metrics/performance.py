"""Performance metrics of a model on a labelled table. docs/measuring.md gives the definitions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.metrics import silhouette_score

from ledger.core.rng import RandomStream, generate_permutation
from ledger.core.vectors import Floats, Mask, Vector
from ledger.errors import InputError
from ledger.metrics.pricing import add_pricing_metrics
from ledger.schema.metrics import (
    BinaryMetrics,
    CalibrationBin,
    ClassMetrics,
    ClusteringMetrics,
    ConfusionMatrix,
    Metric,
    MulticlassMetrics,
    RegressionMetrics,
    UndefinedReason,
    WeightedConfusion,
)

Z_95 = 1.959963984540054
_ROC_SAMPLE_SIZE = 200
_CALIBRATION_BIN_COUNT = 10
_MAX_SILHOUETTE_ROWS = 5_000
_BISECTION_STEPS = 60


@dataclass(frozen=True, eq=False)
class ScoreSplits:
    """True and false positive counts for every way in which a threshold can split the rows.

    Split k predicts positive for the scores from `sort_keys[k]` up. The last split predicts no positive.
    """

    sort_keys: NDArray[Any]
    tp: NDArray[np.int64]
    fp: NDArray[np.int64]

    @classmethod
    def from_sort_keys(cls, y_true: NDArray[Any], sort_keys: NDArray[Any]) -> Self:
        """Count the splits of rows with the 0/1 labels `y_true`, whose scores are ordered as `sort_keys` are."""
        positive_count = np.count_nonzero(positive_mask := y_true == 1)
        keys = np.concatenate([sort_keys.compress(positive_mask), sort_keys.compress(~positive_mask)])
        keys[:positive_count].sort()
        keys[positive_count:].sort()
        order = keys.argsort(kind="stable")  # It merges two sorted runs in linear time.
        keys, positive_ranks = keys[order], np.zeros(len(keys) + 1, np.int64)
        np.cumsum(order < positive_count, out=positive_ranks[1:])
        boundary_mask = np.ones(len(keys) + 1, np.bool_)
        boundary_mask[1:-1] = keys[1:] != keys[:-1]
        boundaries = np.flatnonzero(boundary_mask)
        tp = positive_count - positive_ranks[boundaries]
        return cls(keys[boundaries[:-1]], tp, len(keys) - boundaries - tp)


def compute_rate(count: int, total: int, undefined_reason: UndefinedReason) -> Metric:
    """Return `count` / `total` with its 95% Wilson interval, or `undefined_reason` if `total` is 0.

    Unlike the normal approximation, the Wilson interval is valid at 0, at 1 and for a small `total`.
    """
    if not total:
        return Metric(None, undefined=undefined_reason)
    center = count + Z_95**2 / 2
    half_width = Z_95 * math.sqrt(count * (total - count) / total + Z_95**2 / 4)
    low = (center - half_width) / (total + Z_95**2) if count else 0.0
    high = (center + half_width) / (total + Z_95**2) if count < total else 1.0
    return Metric(count / total, low, high)


def compute_weighted_rate(weight: float, total_weight: float, undefined_reason: UndefinedReason) -> Metric:
    """Return `weight` / `total_weight`. It has no interval, because sample weights need not be frequencies."""
    return Metric(weight / total_weight) if total_weight else Metric(None, undefined=undefined_reason)


def compute_confusion_matrix(y_true: NDArray[Any], predictions: Mask, weights: Floats | None = None) -> ConfusionMatrix:
    """Count the boolean `predictions` against the 0/1 labels `y_true`, and sum the sample `weights` if passed."""
    is_positive = y_true == 1
    tp = int(np.count_nonzero(is_positive & predictions))
    fp, fn = int(np.count_nonzero(predictions)) - tp, int(np.count_nonzero(is_positive)) - tp
    weighted = None
    if weights is not None:
        sums = np.bincount(2 * is_positive + predictions, weights, minlength=4).tolist()
        weighted = WeightedConfusion(tn=sums[0], fp=sums[1], fn=sums[2], tp=sums[3])
    return ConfusionMatrix(tp=tp, fp=fp, tn=len(y_true) - tp - fp - fn, fn=fn, weighted=weighted)


def compute_confusion_rates(confusion: ConfusionMatrix) -> dict[str, Metric]:
    """Return the rates of the counts in `confusion`, under their names in `BinaryMetrics`."""
    return {
        "accuracy": compute_rate(confusion.tp + confusion.tn, confusion.row_count, "no_rows"),
        "recall": compute_rate(confusion.tp, confusion.tp + confusion.fn, "no_positives"),
        "fpr": compute_rate(confusion.fp, confusion.fp + confusion.tn, "no_negatives"),
        "f1": compute_f1(confusion),
        "precision": compute_rate(confusion.tp, confusion.predicted_positives, "nothing_flagged"),
    }


def compute_binary_metrics(
    y_true: NDArray[Any], scores: Vector, threshold: Decimal, *, is_probability: bool
) -> BinaryMetrics:
    """Return the metrics of a binary classifier.

    Args:
        y_true: The label of each row, 0 or 1.
        scores: The score of each row.
        threshold: A row is predicted positive if its score is strictly above this.
        is_probability: Whether the model's scores are probabilities. Only those get calibration bins and a Brier
            score, and only if all of `scores` are from 0 to 1.
    """
    confusion = compute_confusion_matrix(y_true, scores.is_above(threshold))
    positive_count, negative_count = confusion.tp + confusion.fn, confusion.fp + confusion.tn
    splits = ScoreSplits.from_sort_keys(y_true, scores.get_sort_keys()) if positive_count and negative_count else None
    unranked = Metric(None, undefined="one_class" if len(y_true) else "no_rows")
    probabilities = scores.to_floats() if is_probability else None
    if probabilities is not None and not ((probabilities >= 0) & (probabilities <= 1)).all():
        probabilities = None
    return BinaryMetrics(
        threshold=threshold,
        confusion=confusion,
        **compute_confusion_rates(confusion),
        auc=compute_auc(splits) if splits else unranked,
        baseline=compute_rate(max(positive_count, negative_count), confusion.row_count, "no_rows"),
        roc=_compute_roc_curve(splits) if splits else (),
        calibration=None if probabilities is None else _compute_calibration_bins(y_true, probabilities),
        average_precision=compute_average_precision(splits) if splits else unranked,
        ks=compute_ks(splits) if splits else unranked,
        brier=_compute_brier_score(y_true, probabilities),
    )


def compute_average_precision(splits: ScoreSplits) -> Metric:
    """Return the mean, over the positive rows, of the precision of the highest split that includes the row."""
    indices = np.flatnonzero(splits.tp[:-1] != splits.tp[1:])
    tp, fp = splits.tp[indices], splits.fp[indices]
    return Metric(float(np.sum((tp - splits.tp[indices + 1]) * (tp / (tp + fp))) / splits.tp[0]))


def compute_ks(splits: ScoreSplits) -> Metric:
    """Return the Kolmogorov-Smirnov statistic of the scores of the two classes: the maximum of |TPR - FPR|."""
    positive_count, negative_count = int(splits.tp[0]), int(splits.fp[0])
    differences = splits.tp * negative_count - splits.fp * positive_count
    return Metric(int(max(differences.max(), -differences.min())) / (positive_count * negative_count))


def _compute_brier_score(y_true: NDArray[Any], probabilities: Floats | None) -> Metric:
    if probabilities is None or not len(y_true):
        return Metric(None, undefined="not_probability" if probabilities is None else "no_rows")
    return Metric(float(np.mean(np.square(probabilities - y_true))))


def compute_f1(confusion: ConfusionMatrix) -> Metric:
    """F1 = 2J / (1 + J) increases with the Jaccard index J = tp / (tp + errors), so J's interval maps onto F1's."""
    jaccard = compute_rate(confusion.tp, confusion.tp + confusion.error_count, "no_positives")
    if jaccard.low is None or jaccard.high is None:
        return jaccard
    f1 = 2 * confusion.tp / (2 * confusion.tp + confusion.error_count)
    return Metric(f1, 2 * jaccard.low / (1 + jaccard.low), 2 * jaccard.high / (1 + jaccard.high))


def compute_auc(splits: ScoreSplits) -> Metric:
    """Return the area under the ROC curve, counted in integers: a concordant pair adds 2 and a tied pair 1."""
    positive_count, negative_count = int(splits.tp[0]), int(splits.fp[0])
    pair_count, mean_class_size = positive_count * negative_count, (positive_count + negative_count) / 2
    auc = int((splits.fp[:-1] - splits.fp[1:]) @ (splits.tp[:-1] + splits.tp[1:])) / (2 * pair_count)

    def is_in_interval(area: float) -> bool:
        shape = (1 - area) / (2 - area) + area / (1 + area)
        variance = area * (1 - area) * (1 + (mean_class_size - 1) * shape) / pair_count
        return (area - auc) ** 2 <= Z_95**2 * variance

    def find_interval_bound(outside: float) -> float:
        inside = auc
        for _ in range(_BISECTION_STEPS):
            midpoint = (inside + outside) / 2
            inside, outside = (midpoint, outside) if is_in_interval(midpoint) else (inside, midpoint)
        return inside

    return Metric(auc, find_interval_bound(0.0), find_interval_bound(1.0))


def _compute_roc_curve(splits: ScoreSplits) -> tuple[tuple[float, float], ...]:
    """Return (FPR, TPR) points from (0, 0) to (1, 1), downsampled to about `_ROC_SAMPLE_SIZE`."""
    fpr, tpr = splits.fp[::-1] / splits.fp[0], splits.tp[::-1] / splits.tp[0]
    if len(fpr) > _ROC_SAMPLE_SIZE:
        # Sample at equal L1 arc lengths, and keep both ends of a long segment, which is a run of tied scores.
        arc_lengths = fpr + tpr
        sampled_indices = np.searchsorted(arc_lengths, np.linspace(0, 2, _ROC_SAMPLE_SIZE))
        long_segment_starts = np.flatnonzero(np.diff(arc_lengths) > 2 / _ROC_SAMPLE_SIZE)
        indices = np.union1d(sampled_indices, long_segment_starts)
        fpr, tpr = fpr[indices], tpr[indices]
    return tuple(zip(fpr.tolist(), tpr.tolist(), strict=True))


def _compute_calibration_bins(y_true: NDArray[Any], probabilities: Floats) -> tuple[CalibrationBin, ...]:
    edges = [index / _CALIBRATION_BIN_COUNT for index in range(_CALIBRATION_BIN_COUNT + 1)]
    bin_indices = np.searchsorted(edges[1:-1], probabilities)
    row_counts = np.bincount(bin_indices).tolist()
    probability_sums = np.bincount(bin_indices, probabilities).tolist()
    positive_counts = np.bincount(bin_indices, y_true == 1).tolist()
    return tuple(
        CalibrationBin(
            edges[index],
            edges[index + 1],
            row_count,
            probability_sums[index] / row_count,
            positive_counts[index] / row_count,
        )
        for index, row_count in enumerate(row_counts)
        if row_count
    )


def compute_multiclass_metrics(
    y_true: NDArray[Any], predictions: NDArray[Any], classes: Sequence[str], weights: Floats | None = None
) -> MulticlassMetrics:
    """Return overall and one-vs-rest metrics, weighted by the sample `weights` if passed.

    `y_true` and `predictions` hold indices into `classes`.
    """
    class_count = len(classes)
    cell_indices = y_true.astype(np.intp) * class_count + predictions.astype(np.intp)
    matrix = np.bincount(cell_indices, minlength=class_count * class_count).reshape(class_count, class_count)
    totals: Any = matrix if weights is None else np.bincount(cell_indices, weights, matrix.size).reshape(matrix.shape)
    compute_ratio = compute_rate if weights is None else compute_weighted_rate
    tp_totals, supports = totals.diagonal().tolist(), totals.sum(axis=1).tolist()
    fp_totals, row_counts = (totals - np.diag(tp_totals)).sum(axis=0).tolist(), matrix.sum(axis=1).tolist()
    total = sum(supports)
    return MulticlassMetrics(
        matrix=tuple(map(tuple, matrix.tolist())),
        accuracy=compute_ratio(sum(tp_totals), total, "no_rows"),
        baseline=compute_ratio(max(supports), total, "no_rows"),
        classes=tuple(
            ClassMetrics(
                name=name,
                rows=row_count,
                precision=compute_ratio(tp, tp + fp, "nothing_flagged"),
                recall=compute_ratio(tp, support, "no_positives"),
                fpr=compute_ratio(fp, total - support, "no_negatives"),
            )
            for name, row_count, tp, fp, support in zip(
                classes, row_counts, tp_totals, fp_totals, supports, strict=True
            )
        ),
        weighted=weights is not None,
    )


def compute_absolute_errors(y_true: NDArray[Any], predictions: NDArray[Any]) -> Floats:
    """Return |`y_true` - `predictions`|, or raise `InputError` if any result is not finite."""
    with np.errstate(over="ignore", invalid="ignore"):
        errors: Floats = np.abs(np.subtract(y_true, predictions, dtype=np.float64))
    if not np.isfinite(errors).all():
        raise InputError(
            f"The absolute error of {np.count_nonzero(~np.isfinite(errors)):,} of {len(errors):,} predictions is "
            "not finite. Check those rows for missing or extreme values."
        )
    return errors


def compute_mean_and_rms(magnitudes: Floats, weights: Floats | None = None) -> tuple[float, float]:
    """Return the mean and the root mean square of the non-negative `magnitudes`, weighted by `weights` if passed.

    They are scaled by a power of two, which is exact, so that no square overflows or underflows.
    """
    exponent = math.frexp(magnitudes.max())[1]
    scaled = np.ldexp(magnitudes, -exponent)
    mean, mean_square = np.average(scaled, weights=weights), np.average(np.square(scaled), weights=weights)
    return math.ldexp(mean, exponent), math.ldexp(math.sqrt(mean_square), exponent)


def compute_regression_metrics(
    y_true: NDArray[Any],
    predictions: NDArray[Any],
    weights: Floats | None = None,
    *,
    exposures: Floats | None = None,
    variance_power: float = 0.0,
) -> RegressionMetrics:
    """Return the errors of `predictions`, absolute and relative to those of predicting the mean of `y_true`.

    Every mean is weighted by the non-negative sample `weights`, if passed. `predictions` are in the units of
    `y_true`, so they include any `exposures`. `variance_power` selects the deviance: 1 is Poisson and 2 is Gamma.
    """
    is_weighted = weights is not None
    if weights is not None:
        used_mask = weights > 0
        y_true, predictions, weights = y_true[used_mask], predictions[used_mask], weights[used_mask]
        exposures = None if exposures is None else exposures[used_mask]
    if not len(y_true):
        undefined = Metric(None, undefined="no_rows")
        return RegressionMetrics(rmse=undefined, mae=undefined, rae=undefined, rse=undefined, weighted=is_weighted)
    mae, rmse = compute_mean_and_rms(compute_absolute_errors(y_true, predictions), weights)
    rae = rse = Metric(None, undefined="constant_truth")
    # The mean of equal floats can differ from them by rounding, so test the labels and not their deviation.
    if y_true.min() != y_true.max():
        mean_label = np.sum(y_true / len(y_true) if weights is None else y_true * (weights / weights.sum()))
        baseline_mae, baseline_rmse = compute_mean_and_rms(compute_absolute_errors(y_true, mean_label), weights)
        squared_ratio = (rmse / baseline_rmse) * (rmse / baseline_rmse)
        if math.isfinite(squared_ratio):
            rae, rse = Metric(mae / baseline_mae), Metric(squared_ratio)
    metrics = RegressionMetrics(
        rmse=Metric(rmse),
        mae=Metric(mae),
        rae=rae,
        rse=rse,
        weighted=is_weighted,
        variance_power=variance_power,
        has_exposure=exposures is not None,
    )
    weights = np.ones(len(y_true)) if weights is None else weights
    return add_pricing_metrics(metrics, y_true, predictions, weights, exposures)


def compute_clustering_metrics(X: NDArray[Any], cluster_labels: NDArray[Any], seed: int) -> ClusteringMetrics:
    """Return the cluster sizes and the silhouette of the rows `X`, on a sample drawn from `seed` if they are many.

    Label -1 in `cluster_labels` is noise, which the silhouette excludes.
    """
    clustered_rows = np.flatnonzero(cluster_labels >= 0)
    permutation = generate_permutation(seed, RandomStream.SAMPLE, len(clustered_rows))
    sample = clustered_rows[np.sort(permutation[:_MAX_SILHOUETTE_ROWS])]
    silhouette, sample_size = Metric(None, undefined="too_few_clusters"), 0
    if 1 < len(np.unique(cluster_labels[sample])) < len(sample):
        silhouette, sample_size = Metric(float(silhouette_score(X[sample], cluster_labels[sample]))), len(sample)
    return ClusteringMetrics(
        sizes=tuple(np.bincount(cluster_labels[clustered_rows]).tolist()),
        noise=len(cluster_labels) - len(clustered_rows),
        silhouette=silhouette,
        silhouette_rows=sample_size,
    )
