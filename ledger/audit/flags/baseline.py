"""Whether a classifier does better than always predicting the majority class. docs/flags.md defines the rule."""

import math
from collections.abc import Sequence
from statistics import fmean

SIGNIFICANCE_LEVEL = 0.05
MIN_LIFT = 2
MIN_INFORMEDNESS = 0.2

type CountMatrix = Sequence[Sequence[int]]  # Row counts by true class, then predicted class.


def has_rare_class_signal(matrix: CountMatrix) -> bool:
    """Return whether the predictions in `matrix` identify a rare class, whatever they cost in accuracy.

    A class is rare if the majority class has more than twice its rows.
    """
    supports = {index: sum(row) for index, row in enumerate(matrix) if any(row)}
    if fmean(matrix[index][index] / support for index, support in supports.items()) <= 1 / len(supports):
        return False
    majority_support, row_count = max(supports.values()), sum(supports.values())
    rare_classes = [index for index, support in supports.items() if 2 * support < majority_support]
    max_probability = SIGNIFICANCE_LEVEL / max(len(rare_classes), 1)
    for index in rare_classes:
        tp, support, predicted_count = matrix[index][index], supports[index], sum(row[index] for row in matrix)
        recall, predicted_share = tp / support, predicted_count / row_count
        informedness = recall - (predicted_count - tp) / (row_count - support)
        is_material = tp > 0 and (recall >= MIN_LIFT * predicted_share or informedness >= MIN_INFORMEDNESS)
        if is_material and _compute_tail_bound(recall, predicted_share, support) <= max_probability:
            return True
    return False


def _compute_tail_bound(observed_rate: float, null_rate: float, trial_count: int) -> float:
    """Return the Chernoff bound on the probability that `trial_count` draws at `null_rate` reach `observed_rate`."""
    rate_pairs = ((observed_rate, null_rate), (1 - observed_rate, 1 - null_rate))
    return math.exp(-trial_count * sum(rate * math.log(rate / expected) for rate, expected in rate_pairs if rate))
