"""Conversion of a column from two tables to machine numbers that can be compared across them."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ledger.core.vectors import ExactVector
from ledger.errors import TableError
from ledger.tables.arrays import to_numpy
from ledger.tables.table import Column, TextColumn


def to_comparable_arrays(first: Column, second: Column) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return `first` and `second` as machine numbers that are equal where the cells are. Numbers keep their order.

    Raises:
        TableError: One column is numeric and the other is text.
    """
    if isinstance(first, TextColumn) and isinstance(second, TextColumn):
        keys = pa.concat_arrays([first.keys.cast(pa.large_string()), second.keys.cast(pa.large_string())])
        shared_codes = to_numpy(keys.dictionary_encode().indices)
        return shared_codes[first.codes], shared_codes[len(first.keys) :][second.codes]
    if isinstance(first, TextColumn) or isinstance(second, TextColumn):
        raise TableError(f'Column "{second.name}" is numeric in one table and text in the other. Use one type in both.')
    left, right = first.values, second.values
    if not (isinstance(left, ExactVector) and isinstance(right, ExactVector)):
        return left.to_floats() + 0.0, right.to_floats() + 0.0  # -0.0 becomes 0.0
    decimal_places = max(left.decimal_places, right.decimal_places)
    left_values, right_values = _scale_vector(left, decimal_places), _scale_vector(right, decimal_places)
    if object in (left_values.dtype, right_values.dtype):
        all_values = np.concatenate([left_values.astype(object), right_values.astype(object)])
        ranks = ExactVector(all_values, 0).get_sort_keys()
        return ranks[: len(left)], ranks[len(left) :]
    return left_values, right_values


def _scale_vector(vector: ExactVector, decimal_places: int) -> NDArray[Any]:
    """Return the values of `vector` times 10**`decimal_places`, as Python ints if they exceed 64 bits."""
    scale: int = 10 ** (decimal_places - vector.decimal_places)
    if scale == 1:
        return vector.scaled_values
    fits_int64 = max(vector.compute_max_magnitude(), 1) * scale < 2**63
    return np.asarray(vector.scaled_values.astype(np.int64 if fits_int64 else object) * scale)
