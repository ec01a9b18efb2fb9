"""The bins of `drift`, fixed once on a reference column, so that the counts of later batches can be added up."""

from typing import Any

import numpy as np
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray

from ledger.metrics.drift import MIN_CATEGORY_ROWS, count_number_bins, list_bin_edges
from ledger.tables.arrays import to_numpy, to_string_array
from ledger.tables.table import Column, NumberColumn, TextColumn


class ColumnBins(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The bins of one column, and the reference's `counts` in them. They contain cell values.

    A number has `edges`, as `list_bin_edges` returns them. A text has `categories`, and a last bin for all others.
    """

    name: str
    counts: tuple[int, ...] = ()
    edges: tuple[tuple[float, bool], ...] = ()
    categories: tuple[str, ...] | None = None

    def count_rows(self, column: Column) -> NDArray[Any] | None:
        """Return the number of rows of `column` in each bin, or None if it is of the other type."""
        if isinstance(column, NumberColumn):
            is_numeric = self.categories is None
            return (
                count_number_bins(_get_present_values(column), self.edges, len(column.values)) if is_numeric else None
            )
        if self.categories is None:
            return None
        indices = pc.index_in(column.keys, to_string_array(self.categories).cast(column.keys.type))
        bin_indices = np.where(to_numpy(pc.is_valid(indices)), to_numpy(indices), len(self.categories))
        return np.bincount(bin_indices.take(column.codes), minlength=len(self.categories) + 1)


def fit_bins(column: Column) -> ColumnBins:
    """Return the bins of the reference `column`."""
    if isinstance(column, TextColumn):
        counts = np.bincount(column.codes, minlength=len(column.keys))
        common_codes = np.flatnonzero(counts >= MIN_CATEGORY_ROWS)
        return ColumnBins(
            name=column.name,
            counts=(*counts[common_codes].tolist(), int(counts[counts < MIN_CATEGORY_ROWS].sum())),
            categories=tuple(column.keys[code].as_py() for code in common_codes.tolist()),
        )
    values = _get_present_values(column)
    edges = tuple((float(edge), is_inclusive) for edge, is_inclusive in list_bin_edges(values))
    counts = count_number_bins(values, edges, len(column.values))
    return ColumnBins(name=column.name, counts=tuple(counts.tolist()), edges=edges)


def _get_present_values(column: NumberColumn) -> NDArray[Any]:
    values = column.values.to_floats()
    return values if column.missing_mask is None else values[~column.missing_mask]
