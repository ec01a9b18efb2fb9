"""Transposes columns into packed rows. Each column takes the narrowest type that holds it: short rows sweep faster."""

from collections.abc import Sequence
from math import gcd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.backends.perceptron.jit.row_layout import (
    BLOCK_ITEM_SIZES,
    CACHE_LINE_BYTES,
    FLOAT_SOURCE,
    LANES_PER_VECTOR,
    PIPELINE_DEPTH,
    FieldSource,
    RowLayout,
)
from ledger.backends.perceptron.problem import IntegerProblem
from ledger.core.jit_cache import bind_function
from ledger.core.vectors import Floats

_MAX_INPUT_FOR_NARROW_TOTALS, _MAX_EXACT_FLOAT_INTEGER = 2**38, 2**53
# A column belongs in block k or an earlier one if its magnitude exceeds item k, the maximum of the next block.
_NEXT_BLOCK_MAXIMA = (
    *(min(2 ** (8 * item_size - 1) - 1, _MAX_INPUT_FOR_NARROW_TOTALS) for item_size in BLOCK_ITEM_SIZES[1:]),
    -1,
)
_VALUES_PER_CHUNK = 32_768  # Fits in the CPU cache.
# Not a power of two, which would map the fields of one row to the same cache set.
_ROWS_PER_CHUNK = 200


def compute_common_factor(values: NDArray[Any]) -> int:
    """Return the greatest common divisor of `values`, or 1 if the first 64 are zero or it overflows their dtype.

    A standardized column is a column of small integers times a large factor, and is packed without that factor.
    """
    factor = gcd(*values[:64].tolist()) or 1
    if values.dtype != object and factor > np.iinfo(values.dtype).max:
        return 1
    for start in range(0, len(values), _VALUES_PER_CHUNK):
        if factor == 1:
            break
        chunk = values[start : start + _VALUES_PER_CHUNK]
        factor = gcd(factor, *chunk[chunk // factor * factor != chunk].tolist())
    return factor


class PackedRows:
    """The rows of `problem` in training order, as a sweep reads them.

    Column j is divided by `factors[j]`. Lane k holds column `column_by_lane[k]`. With `force_wide_totals`, every
    column is packed as float64 and has a wide total.

    Attributes:
        fields: The field table, with the byte offset and the item size of each lane.
        rows: The rows' bytes. A sweep reads past both ends of this array, so its buffer has zeros there.
    """

    def __init__(self, problem: IntegerProblem, factors: Sequence[int], *, force_wide_totals: bool) -> None:
        self._problem, self._factors = problem, factors
        self.max_inputs = [maximum // factor for maximum, factor in zip(problem.max_inputs, factors, strict=True)]
        self.column_by_lane = sorted(range(problem.column_count), key=self.max_inputs.__getitem__, reverse=True)
        cumulative_counts = [
            sum(force_wide_totals or maximum > limit for maximum in self.max_inputs) for limit in _NEXT_BLOCK_MAXIMA
        ]
        self.layout = RowLayout(
            block_ends=tuple(-(-count // LANES_PER_VECTOR) * LANES_PER_VECTOR for count in cumulative_counts),
            column_count=problem.column_count,
            has_low_parts=max(self.max_inputs) > _MAX_EXACT_FLOAT_INTEGER,
        )
        self.fields = np.array(self.layout.list_fields(), np.int64).T.copy()
        row_bytes = self.layout.row_bytes
        margin = PIPELINE_DEPTH * row_bytes + 2 * CACHE_LINE_BYTES
        self.rows = np.zeros(problem.row_count * row_bytes + 2 * margin, np.uint8)[margin:][
            : problem.row_count * row_bytes
        ]
        self._fill_rows(row_bytes)

    def _fill_rows(self, row_bytes: int) -> None:
        problem, layout, fields = self._problem, self.layout, self.layout.list_fields()
        # (values, factor, byte offset, item size). The list keeps each array alive while the kernel reads it.
        columns, low_columns = [], []
        for column_index, (offset, item_size) in zip(self.column_by_lane, fields, strict=False):
            values, factor = problem.columns[column_index].scaled_values, self._factors[column_index]
            has_low_parts = self.max_inputs[column_index] > _MAX_EXACT_FLOAT_INTEGER
            if has_low_parts or values.dtype.kind != "i" or not values.dtype.isnative:
                values, factor = values // factor if factor > 1 else values, 1
                if has_low_parts:
                    low_parts = _compute_input_low_parts(values)
                    low_columns.append((low_parts, 1, layout.low_parts_offset + offset, item_size))
                values = values.astype(np.float64 if has_low_parts else np.int64)
            columns.append((np.ascontiguousarray(values), factor, offset, item_size))
        if layout.has_low_parts:  # The stored padding is overwritten with zeros.
            zeros = np.zeros(problem.row_count, np.int8)
            columns += [(zeros, 1, *field) for field in fields[len(columns) :]] + low_columns
        sources = np.array([_describe_source(*column) for column in columns], np.int64)
        inverse_order = np.empty(0 if problem.row_order is None else problem.row_count, np.int64)
        if problem.row_order is not None:
            inverse_order[problem.row_order] = np.arange(problem.row_count)
        bind_function(
            "ledger.backends.perceptron.jit.packing_kernel",
            "pack_rows",
            *(sources, len(sources), 2 * problem.y_true - 1, problem.row_count),
            inverse_order.ctypes.data if len(inverse_order) else 0,
            *(np.empty((len(sources), _ROWS_PER_CHUNK), np.int64), _ROWS_PER_CHUNK, self.rows.ctypes.data, row_bytes),
        )()


def _describe_source(values: NDArray[Any], factor: int, byte_offset: int, item_size: int) -> FieldSource:
    shift = (factor & -factor).bit_length() - 1
    signed_inverse = (pow(factor >> shift, -1, 2**64) + 2**63) % 2**64 - 2**63
    source_size = FLOAT_SOURCE if values.dtype.kind == "f" else values.itemsize
    return FieldSource(values.ctypes.data, source_size, shift, signed_inverse, byte_offset, item_size)


def _compute_input_low_parts(values: NDArray[Any]) -> Floats:
    """Return `compute_low_parts` of `values`, without Python ints if they are int64."""
    if values.dtype == object:
        return np.array(compute_low_parts(values.tolist()))
    # The high 32 bits are exact as a float, and so is their difference from the rounded value.
    low_bits = values & 0xFFFFFFFF
    low_parts: Floats = (values - low_bits).astype(np.float64) - values.astype(np.float64) + low_bits
    return low_parts


def compute_low_parts(values: Sequence[int]) -> list[float]:
    """Return each of `values` minus its nearest float64."""
    return [float(value - int(float(value))) for value in values]
