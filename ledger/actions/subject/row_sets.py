"""One interface to the two forms in which rows are stored: a table snapshot, and the X and y of a fit."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray
lazy import pandas as pd
lazy from scipy import sparse

from ledger.core.normalization import normalize_text
from ledger.core.vectors import Mask
from ledger.schema.table_metadata import DataMetadata
from ledger.store.blobs import Blob
from ledger.tables.arrays import to_numpy, to_string_array
from ledger.tables.parsing.text_columns import to_id_key
from ledger.tables.snapshot import dump_table
from ledger.tables.table import Table, TextColumn, format_cell
lazy from ledger.backends.inputs.input_codec import dump_inputs, load_identified_inputs
lazy from ledger.backends.inputs.input_layout import to_data_frame

type Cell = tuple[str, str | None]  # A column's name, and the text of a value or None if it is missing.


class RowSet(Protocol):
    """The rows of one blob. `row_numbers` has one item for each, and `y_true` is None unless they were split by it."""

    row_numbers: NDArray[np.int64]
    y_true: NDArray[Any] | None

    def match_identifier(self, identifier: str) -> Mask | None:
        """Return which rows have `identifier`, or None if the rows have no identifiers."""
        ...

    def iter_texts(self, mask: Mask) -> Iterator[str]:
        """Yield the text cells of the rows in `mask`, except identifiers that are not also inputs."""
        ...

    def list_groups(self, mask: Mask) -> set[str]:
        """Return the normalized group names of the rows in `mask`."""
        ...

    def list_cells(self, index: int, metadata: DataMetadata) -> list[Cell]:
        """Return the inputs, the group and the label of the row at `index`."""
        ...

    def build_blob(self, mask: Mask) -> Blob:
        """Return a blob of only the rows in `mask`."""
        ...


class TableRows:
    """The rows of `table`."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.row_numbers, self.y_true = table.row_numbers, table.y_true
        self._columns = [*table.inputs, *([table.groups] if table.groups else [])]

    def match_identifier(self, identifier: str) -> Mask | None:
        if (ids := self._table.ids) is None:
            return None
        if not len(self._table):
            return np.zeros(0, np.bool_)
        id_key = to_string_array([to_id_key(identifier)]).cast(ids.keys.type)[0]
        return to_numpy(pc.equal(ids.keys, id_key)).take(ids.codes)

    def iter_texts(self, mask: Mask) -> Iterator[str]:
        for column in self._columns:
            if isinstance(column, TextColumn):
                yield from _iter_used_texts(column, mask)

    def list_groups(self, mask: Mask) -> set[str]:
        groups = self._table.groups
        return set(map(normalize_text, _iter_used_texts(groups, mask))) if groups else set()

    def list_cells(self, index: int, metadata: DataMetadata) -> list[Cell]:
        cells = [(column.name, format_cell(column, index)) for column in self._columns]
        if self.y_true is not None and (label := metadata.label):
            value = self.y_true[index].item()
            cells.append((label.column, label.classes[value] if label.classes else str(value)))
        table = self._table
        for name, values in ((metadata.weight_column, table.weights), (metadata.exposure_column, table.exposures)):
            if name is not None and values is not None:
                cells.append((name, str(values[index].item())))
        return list(dict.fromkeys(cells))

    def build_blob(self, mask: Mask) -> Blob:
        return Blob.from_content(dump_table(self._table.take(np.flatnonzero(mask))), "rows")


class ArrayRows:
    """The X and y in `packed`. `id_columns` are the normalized names of the identifier columns of other tables.

    A column or an index level holds identifiers if it has one of those names, or if it is text in which most values
    are distinct. A named index level of integers does too; an unnamed one only numbers the rows.
    The `id` argument of the fit is searched in any case.
    """

    y_true: NDArray[Any] | None = None

    def __init__(self, packed: bytes, id_columns: Collection[str]) -> None:
        self._X, self._y, self._ids = X, y, ids = load_identified_inputs(packed)
        self.row_numbers: NDArray[np.int64] = np.arange(1, (X.shape[0] if sparse.issparse(X) else len(X)) + 1)
        frames = [None if sparse.issparse(part) else to_data_frame(part) for part in (X, y)]
        self._columns: list[Any] = [column for frame in frames if frame is not None for _, column in frame.items()]
        self._input_count = 0 if frames[0] is None else frames[0].shape[1]
        indexes = [part.index for part in (X, y) if isinstance(part, pd.DataFrame | pd.Series)]
        levels: list[Any] = [index.get_level_values(level) for index in indexes for level in range(index.nlevels)]
        named_levels = [level for level in levels if level.name is not None and level.dtype.kind in "iu"]
        self._id_columns = (
            ([] if ids is None else [ids])
            + named_levels
            + [
                column
                for column in (*levels, *self._columns[: self._input_count])
                if normalize_text(str(column.name)) in id_columns
                or (_is_text(column) and 2 * column.astype(str).nunique() > len(column))
            ]
        )

    def match_identifier(self, identifier: str) -> Mask | None:
        id_key = to_id_key(identifier)
        masks = [[to_id_key(str(value)) == id_key for value in column.tolist()] for column in self._id_columns]
        return np.asarray(np.any(masks, axis=0)) if masks else None

    def iter_texts(self, mask: Mask) -> Iterator[str]:
        for column in filter(_is_text, self._columns):
            yield from {value for value in column[mask].tolist() if isinstance(value, str)}

    def list_groups(self, mask: Mask) -> set[str]:
        return set()

    def list_cells(self, index: int, metadata: DataMetadata) -> list[Cell]:
        names = [str(column.name) for column in self._columns]
        if metadata.label and len(names) == self._input_count + 1:
            names[-1] = metadata.label.column
        values = (column.iloc[index] for column in self._columns)
        return [
            (name, None if pd.isna(value) is True else str(value)) for name, value in zip(names, values, strict=True)
        ]

    def build_blob(self, mask: Mask) -> Blob:
        parts = (_select_rows(part, mask) for part in (self._X, self._y, self._ids))
        return Blob.from_content(dump_inputs(*parts), "rows")


def _iter_used_texts(column: TextColumn, mask: Mask) -> Iterator[str]:
    return map(column.texts.to_pylist().__getitem__, np.unique(column.codes[mask]).tolist())


def _is_text(column: Any) -> bool:
    return bool(column.dtype.kind in "OU")


def _select_rows(container: Any, mask: Mask) -> Any:
    """Return the rows of `container` in `mask`. A categorical loses the categories that only the other rows use."""
    if container is None:
        return None
    if isinstance(container, list):
        return [row for row, is_selected in zip(container, mask, strict=True) if is_selected]
    if not isinstance(container, pd.DataFrame | pd.Series):
        return _select_values(container, mask)
    index, selected = container.index, container[mask].copy()
    levels: Sequence[Any] = [_select_values(index.get_level_values(level), mask) for level in range(index.nlevels)]
    if isinstance(container, pd.Series):
        selected = _select_values(container, mask)
    else:
        for position, (_, column) in enumerate(container.items()):
            if isinstance(column.dtype, pd.CategoricalDtype):
                selected.isetitem(position, _select_values(column, mask).array)
    return selected.set_axis(levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels))


def _select_values(values: Any, mask: Mask) -> Any:
    selected = values[mask]
    if not isinstance(values.dtype, pd.CategoricalDtype):
        return selected
    accessor = selected.cat if isinstance(selected, pd.Series) else selected
    return accessor.remove_categories(list(set(values[~mask].dropna()) - set(selected.dropna())))
