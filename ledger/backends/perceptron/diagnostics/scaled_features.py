"""Features as floats in [-1, 1], for solvers whose results are then verified in exact arithmetic."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.core.decimals import EXACT, from_scaled_int
from ledger.core.vectors import ExactVector, Floats, RowIndices
from ledger.schema.metrics import LinearWeights


class ScaledFeatures:
    """Feature j is (its scaled values - origins[j]) / 10**exponents[j].

    The subtraction is exact, so a large offset costs no precision. `signs` is `y_true` as +1 and -1.
    """

    def __init__(self, features: Sequence[ExactVector], y_true: NDArray[Any]) -> None:
        self.features, self.y_true = features, y_true.astype(np.bool_)
        self.signs = np.where(self.y_true, 1.0, -1.0)
        self.origins, self.exponents, self._shifted_columns = [], [], []
        for feature in features:
            values = feature.scaled_values
            minimum, maximum = int(values.min()), int(values.max())
            origin = min(max(minimum, 0), maximum)
            max_magnitude = max(maximum - origin, origin - minimum, 2)
            self.origins.append(origin)
            self.exponents.append(Decimal(max_magnitude - 1).adjusted() + (maximum - minimum > 1))
            self._shifted_columns.append(values - origin if origin else values)

    def get_float_rows(self, row_indices: RowIndices) -> Floats:
        return np.column_stack([self._scale_column(index, row_indices) for index in range(len(self.features))])

    def get_integer_rows(self, row_indices: RowIndices) -> NDArray[Any]:
        """Return the rows at `row_indices` as Python ints, shifted but not divided."""
        return np.column_stack([values[row_indices].astype(object) for values in self._shifted_columns])

    def compute_dot_products(self, weights: Floats) -> Floats:
        """Return `weights` · row for every row."""
        sums = np.zeros(len(self.y_true))
        for index in np.flatnonzero(weights).tolist():
            sums += weights[index] * self._scale_column(index, slice(None))
        return sums

    def to_original_weights(self, weights: Sequence[Decimal], bias: Decimal) -> LinearWeights:
        """Convert `weights` and `bias` on the scaled features to exactly the same hyperplane on the original ones."""
        original_weights = []
        for weight, feature, origin, exponent in zip(weights, self.features, self.origins, self.exponents, strict=True):
            original_weights.append(weight.scaleb(feature.decimal_places - exponent, EXACT))
            bias = EXACT.fma(original_weights[-1], from_scaled_int(-origin, feature.decimal_places), bias)
        return LinearWeights(tuple(original_weights), bias)

    def _scale_column(self, column_index: int, row_indices: RowIndices | slice) -> Floats:
        values, divisor = self._shifted_columns[column_index][row_indices], 10 ** self.exponents[column_index]
        return np.asarray(values / (divisor if values.dtype == object else float(divisor)), np.float64)


def find_smallest_indices(values: Floats, count: int) -> RowIndices:
    """Return the indices of the `count` smallest `values`, in ascending order of value."""
    indices = np.argpartition(values, count)[:count] if count < len(values) else np.arange(len(values))
    return indices[np.argsort(values[indices], kind="stable")]
