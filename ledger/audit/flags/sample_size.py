"""Whether an evaluation is large enough to clear a flag that an earlier one raised. docs/flags.md states the rules."""

from collections.abc import Callable, Iterable

from ledger.audit.flags.baseline import CountMatrix, has_rare_class_signal
from ledger.schema.entry import Entry
from ledger.schema.metrics import BinaryMetrics, Disparity
from ledger.schema.run_entries import RunEvaluated

MIN_ROW_COUNT = 30
_Z_95_SQUARED = 1.96**2
_Z_POWER_SQUARED = (1.96 + 0.8416) ** 2  # A two-sided test at 5%, with a power of 80%.
_CHI_SQUARED_9999 = 33.72  # The 99.99% quantile at 9 degrees of freedom, which is that of 10 bins.

type Evaluation = Entry[RunEvaluated]


def find_uncleared_evaluation(
    evaluations: Iterable[Evaluation],
    raises_flag: Callable[[Evaluation], object],
    has_power: Callable[[Evaluation, Evaluation], bool],
    is_comparable: Callable[[Evaluation, Evaluation], bool],
) -> Evaluation | None:
    """Return the latest of `evaluations` that raised the flag and that no later one cleared.

    An evaluation that does not raise the flag clears an earlier one if it has `MIN_ROW_COUNT` rows, `is_comparable`
    to it, and either `has_power` or has at least as many rows. Both functions take the later evaluation first.
    """
    uncleared: list[Evaluation] = []
    for later in evaluations:
        if raises_flag(later):
            uncleared.append(later)
        elif later.body.rows >= MIN_ROW_COUNT:
            uncleared = [
                earlier
                for earlier in uncleared
                if not is_comparable(later, earlier)
                or (later.body.rows < earlier.body.rows and not has_power(later, earlier))
            ]
    return uncleared[-1] if uncleared else None


def can_rule_out_drift(row_count: int, psi_limit: float) -> bool:
    """Return whether the PSI of `row_count` rows without drift stays within `psi_limit` at the 99.99% level."""
    return row_count * psi_limit >= _CHI_SQUARED_9999


def can_rule_out_overlap(later: Evaluation, earlier: Evaluation) -> bool:
    """Return whether the overlap share of `later` is significantly below that of `earlier`."""
    share, earlier_share = (
        entry.body.overlap.rows / entry.body.rows if entry.body.overlap else 0 for entry in (later, earlier)
    )
    return _is_significantly_above(earlier_share, share, later.body.rows, null_rate=earlier_share)


def is_above_baseline(matrix: CountMatrix, *, significantly: bool) -> bool:
    """Return whether `matrix` detects a rare class, or has a higher accuracy than its majority class."""
    supports = list(map(sum, matrix))
    row_count = sum(supports)
    accuracy, baseline = sum(row[index] for index, row in enumerate(matrix)) / row_count, max(supports) / row_count
    if significantly:
        return _is_significantly_above(accuracy, baseline, row_count, baseline) or has_rare_class_signal(matrix)
    return accuracy > baseline or has_rare_class_signal(matrix)


def is_rse_significant(rse: float, row_count: int) -> bool:
    """Return whether the relative squared error `rse` is significantly below 1, by the large-sample F-test."""
    return (row_count - 2) * (1 - rse) >= _Z_95_SQUARED * rse


def has_same_groups(later: Evaluation, earlier: Evaluation) -> bool:
    """Return whether `later` compared as many groups as `earlier`, and at least two. Format 1 stored no count."""
    group_count = later.body.compared_group_count
    return group_count is None or group_count >= max(2, earlier.body.compared_group_count or 0)


def can_detect_disparity(later: Evaluation, disparity: Disparity | None) -> bool:
    """Return whether equal groups of `later` would detect `disparity` with a power of 80%.

    The variance of a mean absolute error is not stored, so its power is unknown.
    """
    if disparity is None or disparity.rate == "mae":
        return False
    sample_size, highest, lowest = later.body.rows, disparity.highest, disparity.lowest
    if isinstance(metrics := later.body.metrics, BinaryMetrics):
        counts = metrics.confusion
        sample_size = {"fpr": counts.fp + counts.tn, "fnr": counts.fn + counts.tp}.get(disparity.rate, sample_size)
    required_size = _Z_POWER_SQUARED * (highest * (1 - highest) + lowest * (1 - lowest)) / (highest - lowest) ** 2
    return sample_size / (later.body.compared_group_count or 2) >= max(required_size, MIN_ROW_COUNT)


def _is_significantly_above(rate: float, other_rate: float, row_count: int, null_rate: float) -> bool:
    """Return whether `rate` exceeds `other_rate` in the two-sided score test of `null_rate` at 5%."""
    return rate > other_rate and row_count * (rate - other_rate) ** 2 >= _Z_95_SQUARED * null_rate * (1 - null_rate)
