"""A table's features as the float matrix that an estimator takes."""

from typing import Any

import numpy as np
lazy from scipy import sparse

from ledger.core.memory import check_memory
from ledger.core.vectors import ExactVector
from ledger.schema.table_metadata import Encoding
from ledger.tables.preprocessing.encoding import build_width_remedy, encode_columns, list_column_widths
from ledger.tables.table import Table

_FLOAT_BYTES = 8
_SPARSE_BYTES_PER_CELL = 25  # A value and an index, before and after the zeros are dropped, and a mask.


def build_matrix(encoding: Encoding, table: Table, *, is_sparse: bool) -> Any:
    """Return the features of `table`: a CSR array if `is_sparse`, and else a C-ordered array.

    Raises:
        InputError: `table` does not match `encoding`, or the matrix exceeds the available memory.
    """
    offsets = np.cumsum([0, *list_column_widths(encoding)]).tolist()
    shape = row_count, feature_count = len(table), offsets.pop()
    row_bytes = _SPARSE_BYTES_PER_CELL * len(offsets) if is_sparse else _FLOAT_BYTES * feature_count
    subject = f"The matrix of {row_count:,} rows and {feature_count:,} features"
    check_memory(subject, row_count * row_bytes, build_width_remedy(encoding))
    columns = list(zip(offsets, encode_columns(table, encoding), strict=True))
    return _build_sparse(columns, shape) if is_sparse else _build_dense(columns, shape)


def _build_dense(columns: list[tuple[int, Any]], shape: tuple[int, int]) -> Any:
    matrix = np.zeros(shape)
    for offset, column in columns:
        if isinstance(column, ExactVector):
            matrix[:, offset] = column.to_floats()
        else:
            row_indices = np.flatnonzero(column >= 0)
            matrix[row_indices, column[row_indices].astype(np.intp) + offset] = 1
    return matrix


def _build_sparse(columns: list[tuple[int, Any]], shape: tuple[int, int]) -> Any:
    """Each column gives a row at most one nonzero feature. The indices are 32-bit, which most estimators require."""
    values = np.empty((shape[0], len(columns)))
    feature_indices = np.empty(values.shape, np.int32)
    for index, (offset, column) in enumerate(columns):
        is_number = isinstance(column, ExactVector)
        values[:, index] = column.to_floats() if is_number else column >= 0
        feature_indices[:, index] = offset if is_number else column.astype(np.int32) + offset
    nonzero_mask = values != 0
    row_offsets = np.zeros(shape[0] + 1, np.int32)
    np.cumsum(nonzero_mask.sum(axis=1), out=row_offsets[1:])
    return sparse.csr_array((values[nonzero_mask], feature_indices[nonzero_mask], row_offsets), shape=shape)
