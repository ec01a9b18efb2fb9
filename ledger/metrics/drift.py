"""The drift of each input from training, as a population stability index (PSI). docs/measuring.md defines the bins."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.metrics.comparable_columns import to_comparable_arrays
from ledger.schema.table_metadata import ColumnDrift
from ledger.tables.arrays import map_columns
from ledger.tables.table import Column, NumberColumn, Table

BIN_COUNT = 10
MIN_CATEGORY_ROWS = 5
MAX_NOISE_PSI = 0.2
_Z_9999 = 3.719  # The 99.99% quantile of the normal distribution: one column in 10,000 exceeds it by chance.


def compute_drift(training: Table, test: Table) -> tuple[ColumnDrift, ...]:
    """Return the PSI of each input of `test` against the input at the same index in `training`."""

    def compute_column_drift(pair: tuple[Column, Column]) -> ColumnDrift:
        return ColumnDrift(pair[0].name, compute_psi(_count_bins(*pair)) if len(training) and len(test) else 0.0)

    return tuple(map_columns(compute_column_drift, list(zip(training.inputs, test.inputs, strict=True)), len(training)))


def _count_bins(training: Column, test: Column) -> NDArray[Any]:
    """Return a matrix of row counts, with one row each for `training` and `test` and one column for each bin."""
    training_values, test_values = to_comparable_arrays(training, test)
    if not (isinstance(training, NumberColumn) and isinstance(test, NumberColumn)):
        category_count = int(max(training_values.max(), test_values.max())) + 1
        counts = np.array([np.bincount(codes, minlength=category_count) for codes in (training_values, test_values)])
        common_mask = counts[0] >= MIN_CATEGORY_ROWS
        return np.column_stack([counts[:, common_mask], counts[:, ~common_mask].sum(axis=1)])
    training_values, test_values = _drop_missing(training, training_values), _drop_missing(test, test_values)
    edges = list_bin_edges(training_values)
    sides = ((training_values, len(training.values)), (test_values, len(test.values)))
    return np.array([count_number_bins(values, edges, row_count) for values, row_count in sides])


def list_bin_edges(values: NDArray[Any]) -> list[tuple[Any, bool]]:
    """Return the upper edge of each bin of the reference `values` but the last, and whether the bin includes it."""
    # NumPy sorts 32-bit numbers much faster than narrower ones.
    sorted_values = values.astype(np.promote_types(values.dtype, np.int32))
    sorted_values.sort()
    value_count = len(sorted_values)
    deciles = np.unique(sorted_values[(np.arange(1, BIN_COUNT) * value_count - 1) // BIN_COUNT]) if value_count else ()
    edges = []
    for edge in deciles:
        # A value that fills a bin gets its own. Otherwise a column that is nearly all 1 would hide its zeros.
        tie_count = sorted_values.searchsorted(edge, "right") - sorted_values.searchsorted(edge)
        if tie_count > max(1, value_count / BIN_COUNT):
            edges.append((edge.item(), False))
        edges.append((edge.item(), True))  # A comparison with a NumPy scalar would widen a narrower array.
    return edges


def count_number_bins(values: NDArray[Any], edges: Iterable[tuple[Any, bool]], row_count: int) -> NDArray[Any]:
    """Count `values` in the bins of `edges`. Two more bins hold those above, and the rest of `row_count` as missing."""
    counts = [np.count_nonzero(values <= edge if is_inclusive else values < edge) for edge, is_inclusive in edges]
    return np.diff([0, *counts, len(values), row_count])


def _drop_missing(column: NumberColumn, values: NDArray[Any]) -> NDArray[Any]:
    return values if column.missing_mask is None else values[~column.missing_mask]


def compute_psi(counts: NDArray[Any]) -> float:
    """Return the PSI of the bin `counts`, scaled down where sampling noise alone could exceed `MAX_NOISE_PSI`."""
    counts = counts[:, counts.any(axis=0)]
    bin_count, row_counts = counts.shape[1], counts.sum(axis=1, keepdims=True)
    if bin_count < 2:
        return 0.0
    # Smoothing adds half a row per bin to each side, distributed like the mean of both sides, so that no share is 0.
    pseudocounts = bin_count / 2 * (counts / row_counts).mean(axis=0)
    training_shares, test_shares = (counts + pseudocounts) / (row_counts + bin_count / 2)
    psi = float(np.sum((test_shares - training_shares) * np.log(test_shares / training_shares)))
    # Without drift, PSI is about chi-squared × (1/n + 1/m). The quantile is the Wilson-Hilferty approximation.
    variance = 2 / (9 * (bin_count - 1))
    noise_psi = (bin_count - 1) * (1 - variance + _Z_9999 * math.sqrt(variance)) ** 3 * float(np.sum(1 / row_counts))
    return psi * min(1.0, MAX_NOISE_PSI / noise_psi)
