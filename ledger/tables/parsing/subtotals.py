"""Detection of subtotal rows by arithmetic, whatever they are called.

Any row may equal the sum of the rows above it by chance, so each equality is weighed in bits: the logarithm of the
number of values that the cell could have had instead. The first group starts at the first row, and each later group
after the previous subtotal.
"""

import math
import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from ledger.core.normalization import normalize_text
from ledger.core.vectors import ExactVector, Floats, FloatVector, Vector
from ledger.errors import TableError
from ledger.tables.arrays import match_regex, to_string_array
from ledger.tables.parsing.summary_rows import TOTAL_WORD
from ledger.tables.readers.raw_table import RawTable
from ledger.tables.table import NumberColumn, Table

_SCALE = 10_000  # Sums are compared to four decimal places.
_MAX_MAGNITUDE = 1e11
_HEAD_CELLS = 50_000
_MIN_HEAD_ROWS = 50
# A subtotal below the first rows is far larger than any of them, so only such a column is searched to its end.
_MIN_OUTLIER_RATIO = 20
_MAX_OUTLIER_COLUMNS = 4
_MAX_GROUPS = 8
_MAX_CANDIDATES = 4
_MAX_LISTED_ROWS = 5
_REQUIRED_BITS = 14
_CHANCE_BITS = 1  # Subtracted from each equality, because small values are more likely than large ones.
_BLANK_CELL_BITS = 3
_WORD_BITS = 6
_MAX_TEXT_COLUMNS = 50


def reject_subtotals(raw_table: RawTable, table: Table) -> None:
    """Raise `TableError` if rows of `table`, which was parsed from `raw_table`, are sums of the rows above them."""
    vectors: list[Vector] = [column.values for column in table.inputs if isinstance(column, NumberColumn)]
    arrays = (table.y_true, table.weights, table.exposures)
    vectors += (FloatVector(array) for array in arrays if array is not None and array.dtype.kind == "f")
    if len(table) < 3 or not vectors:
        return
    head_rows = np.arange(min(len(table), max(_MIN_HEAD_ROWS, _HEAD_CELLS // len(vectors))))
    matrices = [np.column_stack([vector.take(head_rows).to_floats() for vector in vectors])]
    if len(head_rows) < len(table):
        bounds = _MIN_OUTLIER_RATIO * np.abs(matrices[0]).max(axis=0)
        outliers = [vector for vector, bound in zip(vectors, bounds, strict=True) if _has_value_above(vector, bound)]
        if outliers:
            matrices.append(np.column_stack([vector.to_floats() for vector in outliers[:_MAX_OUTLIER_COLUMNS]]))
    for matrix in matrices:
        if rows := _find_subtotals(matrix, lambda rows: _compute_text_bits(raw_table, rows)):
            numbers = ", ".join(str(table.row_numbers[row]) for row in rows[:_MAX_LISTED_ROWS])
            raise TableError(
                f"{raw_table.source_name}, row{'s' * (len(rows) > 1)} {numbers}: a subtotal or totals row, whose "
                "numbers are the sums of the rows above it, is not a row of data. Delete every such row."
            )


def _has_value_above(vector: Vector, bound: float) -> bool:
    if isinstance(vector, ExactVector):
        return bool(vector.compute_max_magnitude() / 10**vector.decimal_places > bound)
    return bool(np.abs(vector.to_floats()).max() > bound)


def _find_subtotals(matrix: Floats, compute_text_bits: Callable[[list[int]], float]) -> list[int]:
    """Return the indices of the first subtotals in `matrix`, or none if chance can explain them."""
    integers = np.rint(np.where(np.abs(matrix) < _MAX_MAGNITUDE, matrix, 0) * _SCALE).astype(np.int64)
    steps = np.maximum(np.gcd.reduce(integers[:_HEAD_CELLS], axis=0), 1)
    values, is_fractional = integers // steps, steps < _SCALE
    rows: list[int] = []
    column_bits, start, seen_totals = np.zeros(len(steps)), 0, set()
    while len(rows) < _MAX_GROUPS and start + 2 < len(values):
        if (values[start] == values[start + 1]).all():  # A group of one row, and its subtotal.
            start += 2
            continue
        bits = _compute_sum_bits(values[start:], is_fractional)
        bits *= (column_bits > 0) | (not rows)
        row_bits = bits.sum(axis=1)
        candidates = np.flatnonzero(row_bits)
        if not len(candidates):
            break
        best_candidates = candidates[np.argsort(-row_bits[candidates], kind="stable")[:_MAX_CANDIDATES]].tolist()
        # A grand total also equals a sum, but it is further down than the subtotal of the first group.
        offset = min(index for index in best_candidates if 2 * row_bits[index] >= row_bits.max())
        if (total := values[start + offset][bits[offset] > 0].tobytes()) not in seen_totals:
            seen_totals.add(total)
            column_bits += bits[offset]
        rows.append(start + offset)
        start += offset + 1
    # Each column pays for having been picked from all of them. Equal columns count once.
    evidence = np.sort(np.unique_counts(np.maximum(column_bits - math.log2(len(steps)), 0)).values)  # No numpy.ma.
    if evidence.sum() < _REQUIRED_BITS / 2:
        return []
    text_bits = compute_text_bits(rows)
    is_corroborated = len(rows) > 1 or np.count_nonzero(evidence) > 1 or text_bits > 0
    return rows if is_corroborated and evidence.sum() + text_bits >= _REQUIRED_BITS else []


def _compute_sum_bits(values: NDArray[np.int64], is_fractional: NDArray[np.bool_]) -> Floats:
    """Return the bits of evidence that each of `values` is the sum of all above it, which is 0 if it is not."""
    errors = np.abs(np.cumsum(values, axis=0) - 2 * values)
    # A spreadsheet sums unrounded values, and exports rounded ones.
    tolerances = np.outer(np.ceil(np.sqrt(np.arange(len(values)))), is_fractional)
    addend_counts = np.cumsum(values != 0, axis=0) - 1
    bits, mask = np.zeros(values.shape), (errors <= tolerances) & (addend_counts >= 2) & (values != 0)
    totals = np.abs(values[mask])
    # A running sum of both signs stays small, and meets a cell's value again and again.
    cancellations = np.cumsum(np.abs(values), axis=0)[mask] / totals - 1
    bits[mask] = np.log2(totals / (1 + 2 * errors[mask]) / np.maximum(cancellations, 1)) - _CHANCE_BITS
    return np.maximum(bits, 0)


def _compute_text_bits(raw_table: RawTable, rows: Sequence[int]) -> float:
    """Return the bits of evidence in the text of `rows`, compared with the rows just above them.

    Evidence is a word such as Total, a word that all of several `rows` have and the others lack, or a blank cell.
    """

    def get_cells(row: int) -> list[str]:
        return [normalize_text(column.get_cell_text(row)) for column in raw_table.columns[:_MAX_TEXT_COLUMNS]]

    def get_words(cells: Sequence[str]) -> set[str]:
        return set(re.findall(r"[^\W\d_]+", " ".join(cells)[:1000]))

    own_cells = [get_cells(row) for row in rows]
    other_cells = [get_cells(index) for row in rows for index in range(max(0, row - 3), row) if index not in rows]
    words = set.intersection(*map(get_words, own_cells)).difference(*map(get_words, other_cells))
    if words and (len(rows) > 1 or match_regex(to_string_array(words), TOTAL_WORD).any()):
        return _WORD_BITS
    columns = zip(zip(*own_cells, strict=True), zip(*other_cells, strict=True), strict=True)
    return _BLANK_CELL_BITS * len(rows) * any(all(others) and not any(own) for own, others in columns)
