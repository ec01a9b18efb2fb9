"""The number of test rows that were also training rows. docs/measuring.md defines the rule."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ledger.core.vectors import Floats, Mask, RowIndices
from ledger.metrics.comparable_columns import to_comparable_arrays
from ledger.metrics.fingerprints import HASH_BATCH_ROWS, mix_bits
from ledger.schema.table_metadata import Overlap
from ledger.tables.arrays import get_byte_lengths, to_arrow, to_numpy, to_string_buffers
from ledger.tables.table import Column, NumberColumn, Table, TextColumn

MAX_RARE_SHARE = 0.05
FALSE_POSITIVE_RATE = 0.01
MIN_STANDARD_ERRORS = 3.5

_MISSING_BITS = np.uint64(0xD6E8FEB86659FD93)
_NO_OVERLAP = Overlap(method="values", rows=0, matches=0, expected_by_chance=0.0)


def compute_overlap(training: Table, test: Table) -> Overlap:
    """Count the rows of `test` that occur in `training`.

    If both tables have identifiers, these decide. Otherwise rows are matched by their inputs, and the matches that
    coincidence explains are not counted.
    """
    if training.ids is not None and test.ids is not None:
        return _compute_id_overlap(training.ids, test.ids)
    if not (training.inputs and len(training) and len(test)):
        return _NO_OVERLAP
    training_hashes, test_hashes = _hash_rows(training, test)
    distinct_hashes, copy_counts = np.unique(training_hashes, return_counts=True)
    test_hashes.sort()
    nearest_indices = np.searchsorted(distinct_hashes, test_hashes).clip(max=len(distinct_hashes) - 1)
    matched_indices = nearest_indices[distinct_hashes[nearest_indices] == test_hashes]
    if not len(matched_indices) and len(distinct_hashes) == len(training):
        return _NO_OVERLAP

    distinct_rows = np.argsort(training_hashes)[np.cumsum(copy_counts) - 1]
    max_probability = FALSE_POSITIVE_RATE / (len(training) * len(test))
    distinctive_mask, draw_probabilities = _measure_rarity(training, distinct_rows, max_probability)
    certain_count = int(np.count_nonzero(distinctive_mask[matched_indices]))
    # A new row matches a training row about as often as one training row matches another. A tiny table has too few
    # rows to estimate that rate, so the rate for independent columns is a lower bound.
    duplicate_rate = int(copy_counts[(copy_counts > 1) & ~distinctive_mask].sum()) / len(training)
    independent_rate = float(np.mean(1 - (1 - draw_probabilities) ** len(distinct_hashes), dtype=np.float64))
    match_probability = max(duplicate_rate, independent_rate)
    uncertain_count = len(test) - certain_count
    excess_count = _estimate_excess_matches(
        len(matched_indices) - certain_count, uncertain_count, match_probability, len(training)
    )
    return Overlap(
        method="values",
        rows=certain_count + excess_count,
        matches=len(matched_indices),
        expected_by_chance=match_probability * uncertain_count,
    )


def build_table_overlap(row_count: int) -> Overlap:
    """Return the overlap of a table that has all `row_count` training rows, so that no match is accidental."""
    return Overlap(method="table", rows=row_count, matches=row_count, expected_by_chance=0.0)


def _compute_id_overlap(training: TextColumn, test: TextColumn) -> Overlap:
    match_count = 0
    # Most test sets share no identifier, and sorted suffixes prove that in a fraction of the time of a hash lookup.
    suffixes = np.concatenate([_list_distinct_suffixes(training), _list_distinct_suffixes(test)])
    suffixes.sort(kind="stable")  # It merges two sorted runs in linear time.
    if (suffixes[1:] == suffixes[:-1]).any():
        training_ids, test_ids = (
            column.keys.take(to_arrow(column.codes)).cast(pa.large_string()) for column in (training, test)
        )
        match_mask = to_numpy(pc.is_in(test_ids, value_set=training_ids)) & (get_byte_lengths(test_ids) > 0)
        match_count = int(np.count_nonzero(match_mask))
    return Overlap(method="id", rows=match_count, matches=match_count, expected_by_chance=0.0)


def _list_distinct_suffixes(column: TextColumn) -> NDArray[np.uint64]:
    """Return the last eight bytes or fewer of each cell of `column` as one integer, ascending and without repeats."""
    offsets, data = to_string_buffers(column.keys)
    padded_data = np.concatenate([np.zeros(8, np.uint8), data])
    suffixes = np.ndarray(len(data) + 1, "<u8", padded_data, strides=(1,))[offsets[1:]]
    suffixes >>= 64 - 8 * np.minimum(np.diff(offsets), 8).astype(np.uint8)
    suffixes = suffixes.take(column.codes)
    suffixes.sort()
    return np.delete(suffixes, np.flatnonzero(suffixes[1:] == suffixes[:-1]))


def _hash_rows(training: Table, test: Table) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """Return a 64-bit hash of each row. Two tables of a million rows collide with a probability of 1 in 18 million."""
    table_hashes = np.zeros(len(training), dtype=np.uint64), np.zeros(len(test), dtype=np.uint64)
    for columns in zip(training.inputs, test.inputs, strict=True):
        for hashes, column, values in zip(table_hashes, columns, to_comparable_arrays(*columns), strict=True):
            bits = _to_bit_patterns(column, values)
            for start in range(0, len(bits), HASH_BATCH_ROWS):
                batch = hashes[start : start + HASH_BATCH_ROWS]
                batch += bits[start : start + HASH_BATCH_ROWS]
                mix_bits(batch)
    return table_hashes


def _to_bit_patterns(column: Column, values: NDArray[Any]) -> NDArray[np.uint64]:
    """Return the comparable `values` of `column` as 64-bit patterns, with `_MISSING_BITS` for a missing cell."""
    bits = (values if values.dtype == np.float64 else values.astype(np.int64, copy=False)).view(np.uint64)
    if isinstance(column, NumberColumn) and column.missing_mask is not None:
        return np.where(column.missing_mask, _MISSING_BITS, bits)
    return bits


def _measure_rarity(training: Table, distinct_rows: RowIndices, max_probability: float) -> tuple[Mask, Floats]:
    """Return which of `distinct_rows` are distinctive, and the probability of drawing each from independent columns.

    A row is distinctive if the product of the shares of its rare values is below `max_probability`. Common values are
    excluded from that product, because they are too often correlated for their shares to be multiplied.
    """
    row_count = len(distinct_rows)
    rare_share_products, draw_probabilities = np.ones(row_count), np.ones(row_count)
    for column in training.inputs:
        values = to_comparable_arrays(column, column.take(np.arange(0)))[0]
        bits = _to_bit_patterns(column, values)[distinct_rows]
        _, codes, counts = np.unique(bits, return_inverse=True, return_counts=True)
        shares = counts / row_count
        rare_share_products *= np.where(shares <= MAX_RARE_SHARE, shares, 1.0)[codes]
        draw_probabilities *= ((counts - 1) / max(row_count - 1, 1))[codes]
        if rare_share_products.max() < max_probability:
            break
    distinctive_mask = rare_share_products < max_probability
    return distinctive_mask, np.where(distinctive_mask, 0.0, draw_probabilities)


def _estimate_excess_matches(match_count: int, row_count: int, probability: float, training_row_count: int) -> int:
    """Return the L for which L + (`row_count` - L) × `probability` = `match_count`, or 0 if it is not significant."""
    excess = match_count - row_count * probability
    # `probability` is itself an estimate, from duplicates that come in pairs.
    smoothed_probability = (probability * training_row_count + 1) / (training_row_count + 2)
    variance = row_count * smoothed_probability * (1 - smoothed_probability) * (1 + 2 * row_count / training_row_count)
    return round(excess / (1 - probability)) if excess > MIN_STANDARD_ERRORS * math.sqrt(variance) else 0
