"""The inputs of a perceptron run, and their equivalent in integers."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from math import gcd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.backends.perceptron.history import HistoryHeader
from ledger.core.decimals import EXACT, count_decimal_places, format_decimal, from_scaled_int, to_scaled_int
from ledger.core.vectors import ExactVector, RowIndices
from ledger.errors import InputError, Parameter
from ledger.schema.metrics import LinearWeights


@dataclass(frozen=True, eq=False)
class TrainingProblem:
    """Everything that determines a perceptron run.

    Attributes:
        features: One column per feature.
        y_true: The label of each row, 0 or 1.
        initial_weights: One weight per feature, and the bias.
        learning_rate: A positive number.
        row_order: The permutation in which every epoch visits the rows, or None for table order.

    Raises:
        InputError: An attribute has an invalid length or value.
    """

    features: Sequence[ExactVector]
    y_true: NDArray[Any]
    initial_weights: LinearWeights
    learning_rate: Decimal
    row_order: RowIndices | None = None

    def __post_init__(self) -> None:
        # The compiled loop has no bounds checks, so every shape is validated here.
        row_count, weight_count = len(self.y_true), len(self.initial_weights.weights)
        if weight_count != len(self.features):
            raise InputError(
                t"{Parameter('initial_weights')} must have one weight per feature, "
                t"got {weight_count} for {len(self.features)} features."
            )
        if not self.learning_rate > 0:
            raise InputError(t"{Parameter('learning_rate')} must be above zero, such as 0.1, got {self.learning_rate}.")
        for index, feature in enumerate(self.features):
            if len(feature) != row_count:
                raise InputError(
                    f"Every feature must have one value per label, but feature {index + 1} has {len(feature):,} "
                    f"values for {row_count:,} labels."
                )
        if (is_invalid := (self.y_true != 0) & (self.y_true != 1)).any():
            raise InputError(f"Every label must be 0 or 1, got {self.y_true[is_invalid][0]}.")
        if self.row_order is not None and not _is_permutation(self.row_order, row_count):
            raise InputError(f"The row order must be a permutation of the row indices 0 to {row_count - 1:,}.")


@dataclass(frozen=True, eq=False)
class EpochBatch:
    """Consecutive epochs: the error count of each, and one row of final `totals` (int64 or Python ints) for each."""

    error_counts: NDArray[np.int64]
    totals: NDArray[Any]


class IntegerProblem:
    """A `TrainingProblem` scaled to integers.

    A row's sum, times a positive constant, is Σ (initial_weights[j] + gains[j] × totals[j]) × columns[j][row]. The
    totals are the complete state of training. The last column is the bias, whose input is 1.
    """

    def __init__(self, problem: TrainingProblem) -> None:
        self.row_count, self.column_count = len(problem.y_true), len(problem.features) + 1
        self.y_true, self.row_order = problem.y_true.astype(np.int8), problem.row_order
        self.columns = [*map(_strip_trailing_zeros, problem.features), ExactVector(np.ones(self.row_count, np.int8), 0)]
        initial_values = (*problem.initial_weights.weights, problem.initial_weights.bias)
        scales = [column.decimal_places for column in self.columns]
        self.header = HistoryHeader.from_decimals(problem.learning_rate, scales, initial_values)
        coefficients = [value.scaleb(-scale, EXACT) for value, scale in zip(initial_values, scales, strict=True)]
        coefficients += [problem.learning_rate.scaleb(-2 * scale, EXACT) for scale in scales]
        self._decimal_places = max(map(count_decimal_places, coefficients))
        integers = [to_scaled_int(coefficient, self._decimal_places) for coefficient in coefficients]
        self._divisor = gcd(*integers)
        self.initial_weights = [integer // self._divisor for integer in integers[: self.column_count]]
        self.gains = [integer // self._divisor for integer in integers[self.column_count :]]

    @cached_property
    def max_inputs(self) -> list[int]:
        """The largest magnitude in each column."""
        return [column.compute_max_magnitude() for column in self.columns]

    def get_row_indices(self, start: int, stop: int) -> RowIndices:
        """Return the indices of the rows that an epoch visits from step `start` up to, but excluding, step `stop`."""
        return np.arange(start, min(stop, self.row_count)) if self.row_order is None else self.row_order[start:stop]

    def get_inputs(self, row_indices: RowIndices) -> list[tuple[int, ...]]:
        return list(zip(*(column.scaled_values[row_indices].tolist() for column in self.columns), strict=True))

    def compute_weights(self, totals: Sequence[int]) -> list[int]:
        """Return the integer weights that correspond to `totals`."""
        terms = zip(self.initial_weights, self.gains, totals, strict=True)
        return [initial + gain * total for initial, gain, total in terms]

    def to_decimal_sum(self, integer_sum: int) -> Decimal:
        """Convert `integer_sum`, a dot product of integer weights and inputs, to the scale of the original problem."""
        return Decimal(format_decimal(from_scaled_int(integer_sum * self._divisor, self._decimal_places)))


def _is_permutation(indices: RowIndices, row_count: int) -> bool:
    if len(indices) != row_count or (row_count and not 0 <= indices.min() <= indices.max() < row_count):
        return False
    is_present = np.zeros(row_count, np.bool_)
    is_present[indices] = True
    return bool(is_present.all())


def _strip_trailing_zeros(column: ExactVector) -> ExactVector:
    """Return `column` with the fewest decimal places, so that the fingerprint depends only on its values."""
    values, decimal_places = column.scaled_values, column.decimal_places
    while decimal_places and not (values[:64] % 10).any() and not (values % 10).any():
        values, decimal_places = values // 10, decimal_places - 1
    return ExactVector(values, decimal_places)
