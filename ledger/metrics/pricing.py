"""The metrics of a pricing model: deviance, Gini and actual against expected. docs/measuring.md defines them."""

import copy
import math

import numpy as np
from numpy.typing import NDArray

from ledger.core.vectors import Floats
from ledger.schema.metrics import DecileTotals, Metric, RegressionMetrics

_DECILE_COUNT = 10
# The totals of fewer rows would come close to putting cell values into an entry.
MIN_DECILE_ROWS = 5


def add_pricing_metrics(
    metrics: RegressionMetrics, y_true: Floats, predictions: Floats, weights: Floats, exposures: Floats | None
) -> RegressionMetrics:
    """Return `metrics` with the deviance at its `variance_power`, the Gini index and actual against expected.

    Args:
        metrics: The error metrics of the same rows.
        y_true: The label of each row. There is at least one row.
        predictions: The expected value of each label.
        weights: The positive weight of each row.
        exposures: The positive exposure of each row, or None if every row has one unit.
    """
    with np.errstate(all="ignore"):
        actuals, expecteds = y_true * weights, predictions * weights
        if exposures is not None:
            y_true, predictions, weights = y_true / exposures, predictions / exposures, weights * exposures
        deviance = _compute_deviance(y_true, predictions, weights, metrics.variance_power)
        expected_total = expecteds.sum()
        ratio = actuals.sum() / expected_total if 0 < expected_total < math.inf else math.nan
        ranks = _compute_ranks(predictions)
        rank_weights, rank_actuals = np.bincount(ranks, weights), np.bincount(ranks, actuals)
        # The share of the weight that lies below the middle of each group of tied predictions.
        midpoints = (np.cumsum(rank_weights) - rank_weights / 2) / rank_weights.sum()
        gini = (2 * midpoints - 1) @ rank_actuals / rank_actuals.sum() if y_true.min() >= 0 else math.nan
        deciles = _compute_deciles(
            midpoints, np.bincount(ranks), rank_weights, rank_actuals, np.bincount(ranks, expecteds)
        )
    return copy.replace(
        metrics,
        deviance=Metric(deviance) if math.isfinite(deviance) else Metric(None, undefined="outside_domain"),
        gini=Metric(float(gini)) if math.isfinite(gini) else Metric(None, undefined="not_amounts"),
        actual_to_expected=Metric(float(ratio)) if math.isfinite(ratio) else Metric(None, undefined="nothing_expected"),
        deciles=deciles,
    )


def _compute_deviance(y_true: Floats, predictions: Floats, weights: Floats, power: float) -> float:
    """Return the weighted mean Tweedie deviance at `power`, or NaN if a value is outside the distribution's domain."""
    if power == 0:
        return float(np.average(np.square(y_true - predictions), weights=weights))
    if predictions.min() <= 0 or (power >= 1 and y_true.min() < 0) or (power >= 2 and y_true.min() == 0):
        return math.nan
    if power == 1:
        halves = y_true * np.log(np.where(y_true > 0, y_true / predictions, 1)) - y_true + predictions
    elif power == 2:
        halves = np.log(predictions / y_true) + y_true / predictions - 1
    else:
        halves = (
            np.maximum(y_true, 0) ** (2 - power) / ((1 - power) * (2 - power))
            - y_true * predictions ** (1 - power) / (1 - power)
            + predictions ** (2 - power) / (2 - power)
        )
    return float(2 * np.average(halves, weights=weights))


def _compute_ranks(rates: Floats) -> NDArray[np.intp]:
    """Return the dense rank of each of `rates`, from 0.

    Rates within a relative 1e-12 are tied: equal risks differ in their last bits after a division by their exposures.
    """
    order = np.argsort(rates)
    sorted_rates, ranks = rates[order], np.zeros(len(rates), np.intp)
    ranks[order[1:]] = np.cumsum(np.diff(sorted_rates) > 1e-12 * np.abs(sorted_rates[1:]))
    return ranks


def _compute_deciles(midpoints: Floats, row_counts: NDArray[np.intp], *amounts: Floats) -> tuple[DecileTotals, ...]:
    """Sum `row_counts` and the weights, actuals and expecteds in `amounts` of each rank by the decile of its midpoint.

    A decile with fewer than `MIN_DECILE_ROWS` rows joins the next one, and the last joins the one before it.
    """
    if row_counts.sum() < _DECILE_COUNT * MIN_DECILE_ROWS or not np.isfinite(midpoints).all():
        return ()
    columns = (row_counts.astype(np.float64), *amounts)
    indices = np.minimum(midpoints * _DECILE_COUNT, _DECILE_COUNT - 1).astype(np.intp)
    totals = np.array([np.bincount(indices, values, _DECILE_COUNT) for values in columns]).T
    merged: dict[int, Floats] = {}
    pending = np.zeros(totals.shape[1])
    for decile, decile_totals in enumerate(totals, 1):
        if (pending := pending + decile_totals)[0] >= MIN_DECILE_ROWS:
            merged[decile], pending = pending, np.zeros_like(pending)
    merged[max(merged)] += pending
    if not np.isfinite(list(merged.values())).all():
        return ()
    return tuple(DecileTotals(decile, int(sums[0]), *sums[1:].tolist()) for decile, sums in merged.items())
