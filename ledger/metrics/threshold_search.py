"""Error counts for each candidate threshold, and the best threshold for error costs or a review capacity."""

import math
from bisect import insort
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from itertools import count
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.core.decimals import EXACT, count_decimal_places, format_decimal, from_scaled_int, to_scaled_int
from ledger.core.vectors import Vector
from ledger.errors import InputError, Parameter
from ledger.metrics.performance import ScoreSplits


@dataclass(frozen=True)
class ThresholdCandidate:
    """The counts at `threshold`. `cost` is the total cost of the errors, or None if no costs were passed."""

    threshold: Decimal
    predicted_positives: int
    fp: int
    fn: int
    cost: Decimal | None


@dataclass(frozen=True)
class ThresholdTable:
    """`candidates` ascend by threshold and include `current` and `best`. The search covered `split_count` splits."""

    candidates: list[ThresholdCandidate]
    current: ThresholdCandidate
    best: ThresholdCandidate | None
    split_count: int


def build_threshold_table(
    y_true: NDArray[Any],
    scores: Vector,
    *,
    current: Decimal,
    cost_fp: Decimal | None,
    cost_fn: Decimal | None,
    capacity: int | None,
    is_probability: bool = False,
    sample_size: int = 20,
    selected: Decimal | None = None,
) -> ThresholdTable:
    """Search every distinct split of `scores`, and list a sample of them.

    Args:
        y_true: The label of each row, 0 or 1.
        scores: The score of each row.
        current: The effective threshold. It wins a tie for the best; otherwise the highest threshold does.
        cost_fp: The cost of one false positive. Pass both costs or neither.
        cost_fn: The cost of one false negative.
        capacity: The maximum number of predicted positives of the best threshold.
        is_probability: Whether `scores` are probabilities, for which no threshold is negative.
        sample_size: The maximum number of candidates listed besides the current and the best.
        selected: One more threshold to list, even if it splits the rows as another candidate does.

    Returns:
        The table. Its `best` is None unless the costs or `capacity` are passed.

    Raises:
        InputError: Only one cost is passed, or a cost or `capacity` is negative.
    """
    costs = _validate_costs(cost_fp, cost_fn)
    if capacity is not None and capacity < 0:
        raise InputError(t"{Parameter('capacity')} is a number of cases and must be 0 or greater, got {capacity}.")
    sort_keys = scores.get_sort_keys()
    splits = ScoreSplits.from_sort_keys(y_true, sort_keys)
    predicted_positives, fn = splits.tp + splits.fp, splits.tp[0] - splits.tp
    split_count = len(predicted_positives)

    def find_first_split(max_predicted_positives: Any) -> Any:
        return np.searchsorted(-predicted_positives, -max_predicted_positives)

    def get_distinct_score(index: int) -> Fraction | None:
        if not 0 <= index < len(splits.sort_keys):
            return None
        return Fraction(scores.get_decimal(int(np.argmax(sort_keys == splits.sort_keys[index]))))

    def find_split(threshold: Decimal) -> int:
        return int(find_first_split(np.count_nonzero(scores.is_above(threshold))))

    def build_candidate(split: int, threshold: Decimal | None = None) -> ThresholdCandidate:
        fp_count, fn_count = int(splits.fp[split]), int(fn[split])
        if threshold is None:
            threshold = _find_shortest_decimal(get_distinct_score(split - 1), get_distinct_score(split))
        return ThresholdCandidate(
            threshold=threshold,
            predicted_positives=int(predicted_positives[split]),
            fp=fp_count,
            fn=fn_count,
            cost=EXACT.fma(costs[0], fp_count, EXACT.multiply(costs[1], fn_count)) if costs else None,
        )

    current_split = find_split(current)
    # No threshold from 0 to 1 predicts positive for a probability of 0.
    lowest_split = find_split(Decimal(0)) if is_probability else 0
    best_split = None
    if costs or capacity is not None:
        first_split = 0 if capacity is None else int(find_first_split(min(capacity, len(y_true))))
        first_split = max(first_split, lowest_split)
        # Without costs, one false negative outweighs all possible false positives.
        effective_costs = costs or (Decimal(1), Decimal(len(y_true) + 1))
        losses = _compute_losses(splits.fp[first_split:], fn[first_split:], effective_costs)
        optimal_splits = first_split + np.flatnonzero(losses == losses.min())
        best_split = current_split if current_split in optimal_splits else int(optimal_splits[-1])

    sampled_splits = np.arange(split_count)
    if split_count > sample_size:
        sampled_splits = find_first_split(np.linspace(0, len(y_true), max(sample_size, 2)).round().astype(np.int64))
    listed_splits = {
        *sampled_splits.clip(min=lowest_split).tolist(),
        current_split,
        current_split if best_split is None else best_split,
    }
    candidates = {
        split: build_candidate(split, current if split == current_split else None) for split in sorted(listed_splits)
    }
    best = None if best_split is None else candidates[best_split]
    sorted_candidates = list(candidates.values())
    if selected is not None and all(candidate.threshold != selected for candidate in sorted_candidates):
        insort(sorted_candidates, build_candidate(find_split(selected), selected), key=attrgetter("threshold"))
    return ThresholdTable(sorted_candidates, candidates[current_split], best, split_count - lowest_split)


def _validate_costs(cost_fp: Decimal | None, cost_fn: Decimal | None) -> tuple[Decimal, Decimal] | None:
    if cost_fp is None and cost_fn is None:
        return None
    if cost_fp is None or cost_fn is None:
        missing, passed = ("cost_fp", "cost_fn") if cost_fp is None else ("cost_fn", "cost_fp")
        raise InputError(t"{Parameter(missing)} is required with {Parameter(passed)}. Pass both costs, or neither.")
    for name, cost in (("cost_fp", cost_fp), ("cost_fn", cost_fn)):
        if cost < 0:
            raise InputError(t"{Parameter(name)} must be 0 or greater, got {format_decimal(cost)}.")
    return cost_fp, cost_fn


def _compute_losses(fp: NDArray[Any], fn: NDArray[Any], costs: tuple[Decimal, Decimal]) -> NDArray[Any]:
    """Return integers proportional to each split's cost. `fp` descends and `fn` ascends."""
    decimal_places = max(map(count_decimal_places, costs))
    fp_weight, fn_weight = (to_scaled_int(cost, decimal_places) for cost in costs)
    if fp_weight * (int(fp[0]) + 1) + fn_weight * (int(fn[-1]) + 1) >= 2**63:
        fp, fn = fp.astype(object), fn.astype(object)
    return np.asarray(fp * fp_weight + fn * fn_weight)


def _find_shortest_decimal(lower: Fraction | None, upper: Fraction | None) -> Decimal:
    """Return the most central of the decimals in [`lower`, `upper`) with the fewest digits. None is unbounded."""
    if upper is None:
        return Decimal(math.ceil(lower or 0))
    if lower is None:
        return Decimal(math.ceil(upper) - 1)
    decimal_places = next(exponent for exponent in count() if math.ceil(lower * 10**exponent) < upper * 10**exponent)
    first, last = math.ceil(lower * 10**decimal_places), math.ceil(upper * 10**decimal_places) - 1
    return from_scaled_int((first + last + 1) // 2, decimal_places)
