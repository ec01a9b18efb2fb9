"""Overlap with a table whose columns may be renamed, missing or additional, such as one with supplied scores."""

from collections.abc import Sequence

import numpy as np

from ledger.core.normalization import normalize_text
from ledger.core.vectors import FloatVector
from ledger.metrics.comparable_columns import to_comparable_arrays
from ledger.metrics.fingerprints import SAMPLE_ROWS, is_irregular, to_float32
from ledger.metrics.overlap import build_table_overlap, compute_overlap
from ledger.schema.table_metadata import Overlap
from ledger.tables.table import Column, NumberColumn, Table

type _ColumnPairs = dict[int, int]  # The index of a test column, by the index of a training column.


def infer_overlap(training: Table, test: Table, *, has_column_names: bool) -> Overlap | None:
    """Return the overlap of `test` with `training`, or None if the inputs of `test` cannot determine it.

    Columns are paired by name if `training` `has_column_names`, and the remaining ones by their values. A pairing by
    values is a guess, so it can prove overlap but not its absence.
    """
    training_columns, test_columns = (list(map(_round_column, table.inputs)) for table in (training, test))
    named_pairs = _match_by_name(training_columns, test_columns) if has_column_names else {}
    all_pairs = _match_by_values(training_columns, test_columns, named_pairs)
    has_same_labels = training.y_true is not None and np.array_equal(training.y_true, np.asarray(test.y_true))

    def measure_overlap(pairs: _ColumnPairs) -> Overlap | None:
        if not pairs:
            return None
        left = tuple(training_columns[index] for index in pairs)
        right = tuple(test_columns[index] for index in pairs.values())
        if has_same_labels and len(left) == len(training_columns) and all(map(_is_equal, left, right, strict=True)):
            return build_table_overlap(len(test))
        return compute_overlap(Table(left, training.row_numbers), Table(right, test.row_numbers))

    named_overlap = measure_overlap(named_pairs)
    # A row that differs in some columns is not a training row, but one that equals it in some may still differ.
    if named_overlap and (len(named_pairs) == len(training_columns) or not named_overlap.matches):
        return named_overlap
    for overlap in (None if all_pairs == named_pairs else measure_overlap(all_pairs), named_overlap):
        if overlap and overlap.rows:
            return overlap
    return build_table_overlap(len(test)) if has_same_labels and is_irregular(to_float32(test.y_true)) else None


def _round_column(column: Column) -> Column:
    if not isinstance(column, NumberColumn):
        return column
    values = to_float32(column.values.to_floats()).astype(np.float64)
    return NumberColumn(column.name, FloatVector(values), column.missing_mask)


def _is_equal(first: Column, second: Column) -> bool:
    return np.array_equal(*to_comparable_arrays(first, second))


def _match_by_name(training: Sequence[Column], test: Sequence[Column]) -> _ColumnPairs:
    """An exact name decides between x and X."""
    exact_indices = {(column.name, type(column)): index for index, column in enumerate(test)}
    indices = {(normalize_text(name), kind): index for (name, kind), index in exact_indices.items()} | exact_indices
    return {
        index: indices[key]
        for index, column in enumerate(training)
        for key in ((normalize_text(column.name), type(column)), (column.name, type(column)))
        if key in indices
    }


def _match_by_values(training: Sequence[Column], test: Sequence[Column], known_pairs: _ColumnPairs) -> _ColumnPairs:
    """Extend `known_pairs`: a training column gets the first unpaired test column with the most values in common."""
    pairs = dict(known_pairs)
    unpaired_columns = {index: column for index, column in enumerate(training) if index not in pairs}
    used_indices = set(pairs.values())
    candidates = {
        index: _list_distinct_values(column, SAMPLE_ROWS)
        for index, column in enumerate(test)
        if unpaired_columns and index not in used_indices
    }
    for training_index, column in unpaired_columns.items():
        values = _list_distinct_values(column, None)
        # The second term prefers a column that has no other values.
        ranks = {index: (len(sample & values), -len(sample)) for index, sample in candidates.items()}
        if ranks and ranks[best_index := max(ranks, key=ranks.__getitem__)][0]:
            pairs[training_index] = best_index
            del candidates[best_index]
    return pairs


def _list_distinct_values(column: Column, max_count: int | None) -> set[object]:
    """Return the distinct values of `column`, or about `max_count` of them."""
    if not isinstance(column, NumberColumn):
        return set(column.keys.to_pylist()[:max_count])
    values = column.values.to_floats()
    return set(np.unique(values[:: max(1, len(values) // max_count)] if max_count else values).tolist())
