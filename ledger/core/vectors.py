"""Fixed-point and floating-point columns with a common interface."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ledger.core.decimals import from_scaled_int, to_scaled_int

RowIndices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float64]

# A float64 represents integers and powers of ten exactly up to these limits.
_MAX_EXACT_FLOAT_INTEGER = 2**53
_MAX_EXACT_FLOAT_EXPONENT = 22


@dataclass(frozen=True, eq=False)
class ExactVector:
    """A fixed-point column: value i is `scaled_values[i] / 10**decimal_places`.

    `scaled_values` has a signed integer dtype of any width, or contains Python ints if 64 bits are not enough.
    """

    scaled_values: NDArray[Any]
    decimal_places: int

    def __len__(self) -> int:
        return len(self.scaled_values)

    def take(self, rows: RowIndices) -> ExactVector:
        return ExactVector(self.scaled_values[rows], self.decimal_places)

    def get_decimal(self, row: int) -> Decimal:
        return from_scaled_int(int(self.scaled_values[row]), self.decimal_places)

    def compute_max_magnitude(self) -> int:
        """Return the largest absolute scaled value, or 0 for an empty vector."""
        return max(int(self.scaled_values.max()), -int(self.scaled_values.min())) if len(self) else 0

    def is_above(self, threshold: Decimal) -> Mask:
        """Return the mask of values strictly greater than `threshold`."""
        return np.asarray(self.scaled_values > to_scaled_int(threshold, self.decimal_places), dtype=np.bool_)

    def get_sort_keys(self) -> NDArray[Any]:
        """Return fixed-width numbers with the same order and the same ties as the values."""
        if self.scaled_values.dtype == object:
            return np.unique(self.scaled_values, return_inverse=True)[1]
        return self.scaled_values

    def to_floats(self) -> Floats:
        """Return the nearest float64 to each value."""
        scale = 10**self.decimal_places
        if (
            self.decimal_places <= _MAX_EXACT_FLOAT_EXPONENT
            and self.compute_max_magnitude() <= _MAX_EXACT_FLOAT_INTEGER
        ):
            return self.scaled_values.astype(np.float64) / float(scale)
        return np.array([scaled_value / scale for scaled_value in self.scaled_values.tolist()], dtype=np.float64)


@dataclass(frozen=True, eq=False)
class FloatVector:
    """A floating-point column: value i is the shortest decimal that round-trips to `values[i]`, as it is printed."""

    values: Floats

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: RowIndices) -> FloatVector:
        return FloatVector(self.values[rows])

    def get_decimal(self, row: int) -> Decimal:
        return Decimal(repr(float(self.values[row])))

    def is_above(self, threshold: Decimal) -> Mask:
        """Return the mask of values whose shortest decimal is strictly greater than `threshold`."""
        nearest = float(threshold)
        return self.values >= nearest if Decimal(repr(nearest)) > threshold else self.values > nearest

    def get_sort_keys(self) -> NDArray[Any]:
        return self.values

    def to_floats(self) -> Floats:
        return self.values


Vector: TypeAlias = ExactVector | FloatVector
