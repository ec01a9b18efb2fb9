"""Error metrics for each value of a group column, and the largest statistically significant disparity among them."""

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ledger.core.vectors import Floats
from ledger.errors import InputError, Parameter
from ledger.metrics.performance import (
    Z_95,
    compute_absolute_errors,
    compute_confusion_matrix,
    compute_mean_and_rms,
    compute_rate,
)
from ledger.schema.metrics import ConfusionMatrix, Disparity, GroupMetrics, Metric

MAX_GROUPS = 1_000
MIN_SAMPLE_SIZE = 30

type _MetricName = Literal["error_rate", "fpr", "fnr", "mae"]
_METRIC_NAMES: tuple[_MetricName, ...] = ("error_rate", "fpr", "fnr", "mae")


def compute_group_metrics(
    names: Sequence[str], codes: NDArray[Any], y_true: NDArray[Any], predictions: NDArray[Any], task: str
) -> tuple[GroupMetrics, ...]:
    """Return the metrics of each non-empty group, in the order of `names`. Row i is in group `names[codes[i]]`.

    Raises:
        InputError: `task` has no labels, or there are more than `MAX_GROUPS` groups.
    """
    if task not in ("binary", "multiclass", "regression"):
        raise InputError(t"A {task} model has no labels, so it has no errors by group. Omit {Parameter('group')}.")
    group_sizes = np.bincount(codes.astype(np.intp))
    used_codes = np.flatnonzero(group_sizes)
    if len(used_codes) > MAX_GROUPS:
        raise InputError(
            t"{Parameter('group')} must name a column with at most {MAX_GROUPS:,} distinct values, "
            t"got {len(used_codes):,}. Choose another column, or bin its values."
        )
    # A stable sort of 16-bit integers is a radix sort.
    row_order = np.argsort(np.cumsum(group_sizes > 0, dtype=np.int16)[codes], kind="stable")
    rows_by_group = np.split(row_order, np.cumsum(group_sizes[used_codes]))[:-1]
    return tuple(
        _measure_group(names[code], y_true[row_indices], predictions[row_indices], task)
        for code, row_indices in zip(used_codes.tolist(), rows_by_group, strict=True)
    )


def _measure_group(name: str, y_true: NDArray[Any], predictions: NDArray[Any], task: str) -> GroupMetrics:
    row_count = len(y_true)
    if task == "regression":
        return GroupMetrics(name=name, rows=row_count, mae=compute_mae(compute_absolute_errors(y_true, predictions)))
    error_rate = compute_rate(int(np.count_nonzero(y_true != predictions)), row_count, "no_rows")
    if task == "multiclass":
        return GroupMetrics(name=name, rows=row_count, error_rate=error_rate)
    confusion = compute_confusion_matrix(y_true, predictions == 1)
    return GroupMetrics(
        name=name,
        rows=row_count,
        error_rate=error_rate,
        fpr=compute_rate(confusion.fp, confusion.fp + confusion.tn, "no_negatives"),
        fnr=compute_rate(confusion.fn, confusion.fn + confusion.tp, "no_positives"),
        confusion=confusion,
    )


def compute_mae(absolute_errors: Floats) -> Metric:
    """Return the mean of `absolute_errors`, with a normal 95% interval from `MIN_SAMPLE_SIZE` rows up."""
    mean, _ = compute_mean_and_rms(absolute_errors)
    if len(absolute_errors) < MIN_SAMPLE_SIZE:
        return Metric(mean)
    _, standard_deviation = compute_mean_and_rms(np.abs(absolute_errors - mean))
    half_width = Z_95 * standard_deviation / math.sqrt(len(absolute_errors) - 1)
    return Metric(mean, max(0.0, mean - half_width), mean + half_width)


def find_disparity(groups: Sequence[GroupMetrics]) -> Disparity | None:
    """Return the significant difference between two of `groups` that has the largest ratio, if there is one.

    A metric is compared only where its denominator is at least `MIN_SAMPLE_SIZE`.
    """
    disparities = [disparity for name in _METRIC_NAMES for disparity in _iter_significant_disparities(name, groups)]
    return max(disparities, key=_rank_disparity, default=None)


def _rank_disparity(disparity: Disparity) -> tuple[float, float]:
    return disparity.highest / disparity.lowest if disparity.lowest else math.inf, disparity.highest


def _iter_significant_disparities(name: _MetricName, groups: Sequence[GroupMetrics]) -> Iterator[Disparity]:
    """Pair each group's value of the metric `name` with the lowest value that is significantly below it."""
    metrics = [getattr(group, name) for group in groups if _get_sample_size(name, group) >= MIN_SAMPLE_SIZE]
    intervals = [(metric.value, metric.low, metric.high) for metric in metrics if metric and metric.low is not None]
    if len(intervals) < 2:
        return
    values, lower_bounds, upper_bounds = np.array(intervals).T
    # Bonferroni correction: the 5% significance level is divided among all pairs of groups.
    interval_scale = NormalDist().inv_cdf(1 - 0.025 / math.comb(len(values), 2)) / Z_95
    for value, lower_bound in zip(values, lower_bounds, strict=True):
        lower_values = values[value - values > interval_scale * np.hypot(value - lower_bound, upper_bounds - values)]
        if len(lower_values):
            yield Disparity(name, float(value), float(lower_values.min()))


def _get_sample_size(name: _MetricName, group: GroupMetrics) -> int:
    """Return the denominator of the metric `name` in `group`."""
    confusion = group.confusion or ConfusionMatrix(0, 0, 0, 0)
    return {"fpr": confusion.fp + confusion.tn, "fnr": confusion.fn + confusion.tp}.get(name, group.rows)
