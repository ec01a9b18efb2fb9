"""Serialization of a table. Loading validates everything, because a snapshot may come from an untrusted bundle."""

from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Meta, Struct, field
from numpy.typing import NDArray

from ledger.core.vectors import ExactVector, FloatVector, Mask, RowIndices
from ledger.errors import TableError
from ledger.tables import limits
from ledger.tables.arrays import (
    compute_max_magnitude,
    downcast_integers,
    find_used_codes,
    from_string_buffers,
    to_arrow,
    to_numpy,
    to_string_array,
    to_string_buffers,
)
from ledger.tables.parsing.text_columns import to_id_key
from ledger.tables.table import Column, NumberColumn, Table, TextColumn

MAGIC = b"TLTABLE1"
_ALIGNMENT = 8
_MACHINE_WIDTHS = (1, 2, 4, 8)
_MAX_WIDTH = (10 ** (limits.MAX_INTEGER_DIGITS + limits.MAX_DECIMAL_PLACES)).bit_length() // 8 + 1
_MAX_HEADER_BYTES = 2**26

type _Buffer = bytes | bytearray | memoryview
# A width is the number of bytes in each integer of an array.
type _MachineWidth = Literal[1, 2, 4, 8]
type _Count = Annotated[int, Meta(ge=0, le=limits.MAX_ROWS)]


class _ColumnHeader(Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind"):
    name: str


class _ExactHeader(_ColumnHeader, frozen=True, tag="exact"):
    width: Annotated[int, Meta(ge=1, le=_MAX_WIDTH)]
    decimal_places: Annotated[int, Meta(ge=0, le=limits.MAX_DECIMAL_PLACES)] = field(name="places")
    has_missing: bool = field(name="missing")


class _FloatHeader(_ColumnHeader, frozen=True, tag="float"):
    has_missing: bool = field(name="missing")


class _TextHeader(_ColumnHeader, frozen=True, tag="text"):
    width: _MachineWidth
    text_count: _Count = field(name="count")
    has_keys: bool = field(name="keys")


class _TableHeader(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """`row_number_width` is None if the rows are numbered 1, 2, 3. `y_true_type` is a width, "float" or None."""

    row_count: _Count = field(name="rows")
    row_number_width: _MachineWidth | None = field(name="row_numbers")
    y_true_type: _MachineWidth | Literal["float"] | None = field(name="truth")
    ids: _TextHeader | None = field()
    groups: _TextHeader | None = field()
    inputs: Annotated[list[_ExactHeader | _FloatHeader | _TextHeader], Meta(max_length=limits.MAX_COLUMNS)] = field()
    has_weights: bool = field(name="weights", default=False)
    has_exposures: bool = field(name="exposures", default=False)
    has_holdout_mask: bool = field(name="holdout", default=False)


def dump_table(table: Table) -> list[bytes | memoryview]:
    """Return chunks whose concatenation is the snapshot of `table`. Most are views of its arrays."""
    writer = _SnapshotWriter()
    is_consecutive = np.array_equal(table.row_numbers, np.arange(1, len(table) + 1))
    row_number_width = None if is_consecutive else writer.write_integers(table.row_numbers)
    y_true_type: _MachineWidth | Literal["float"] | None = None
    if table.y_true is not None and table.y_true.dtype.kind == "f":
        writer.write_floats(table.y_true)
        y_true_type = "float"
    elif table.y_true is not None:
        y_true_type = writer.write_integers(table.y_true)
    ids, groups = (None if column is None else writer.write_text_column(column) for column in (table.ids, table.groups))
    inputs = [writer.write_column(column) for column in table.inputs]
    for values in (table.weights, table.exposures):
        if values is not None:
            writer.write_floats(values)
    if table.holdout_mask is not None:
        writer.write_array(np.packbits(table.holdout_mask, bitorder="little"))
    has_weights, has_exposures = table.weights is not None, table.exposures is not None
    header = msgspec.json.encode(
        _TableHeader(
            len(table),
            row_number_width,
            y_true_type,
            ids,
            groups,
            inputs,
            has_weights,
            has_exposures,
            has_holdout_mask=table.holdout_mask is not None,
        )
    )
    header += b" " * (-len(header) % _ALIGNMENT)
    return [MAGIC + len(header).to_bytes(8, "little") + header, *writer.chunks]


def load_table(data: _Buffer) -> Table:
    """Return the table in the snapshot `data`, as read-only views of it. Raise `TableError` if it is corrupt."""
    return _SnapshotReader(data).read_table(None)


def load_rows_by_id(data: _Buffer, identifier: str) -> Table:
    """Return only the rows of the snapshot `data` whose id equals `identifier`. There may be none."""
    return _SnapshotReader(data).read_table(identifier)


def _drop_unused_texts(column: TextColumn) -> TextColumn:
    """Return `column` without the texts that none of its rows uses, which would disclose the data of other rows."""
    used_mask = find_used_codes(column.codes, len(column.texts))
    if used_mask.all():
        return column
    arrow_mask = to_arrow(used_mask)
    codes = np.searchsorted(np.flatnonzero(used_mask), column.codes)
    return TextColumn(column.name, codes, column.texts.filter(arrow_mask), column.keys.filter(arrow_mask))


class _SnapshotWriter:
    """Collects little-endian arrays in `chunks`, each padded to a multiple of `_ALIGNMENT` bytes."""

    def __init__(self) -> None:
        self.chunks: list[bytes | memoryview] = []

    def write_array(self, values: NDArray[Any]) -> None:
        self.chunks.append(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).view(np.uint8).data)
        if values.nbytes % _ALIGNMENT:
            self.chunks.append(bytes(-values.nbytes % _ALIGNMENT))

    def write_integers(self, values: NDArray[Any]) -> Any:
        """Write `values` at the smallest width that holds them, and return that width."""
        values = downcast_integers(values)
        if values.dtype != object:
            self.write_array(values)
            return values.itemsize
        width = compute_max_magnitude(values).bit_length() // 8 + 1
        data = b"".join(int(value).to_bytes(width, "little", signed=True) for value in values)
        self.write_array(np.frombuffer(data, "u1"))
        return width

    def write_floats(self, values: NDArray[Any]) -> None:
        self.write_array(values.astype(np.float64, copy=False))

    def write_text_column(self, column: TextColumn) -> _TextHeader:
        column = _drop_unused_texts(column)
        width, has_keys = self.write_integers(column.codes), not column.keys.equals(column.texts)
        for texts in (column.texts, column.keys) if has_keys else (column.texts,):
            offsets, data = to_string_buffers(texts)
            self.write_array(np.diff(offsets).astype(np.uint32))
            self.write_array(data)
        return _TextHeader(column.name, width, len(column.texts), has_keys)

    def write_column(self, column: Column) -> _ExactHeader | _FloatHeader | _TextHeader:
        if isinstance(column, TextColumn):
            return self.write_text_column(column)
        has_missing = False
        if column.missing_mask is not None and (has_missing := bool(column.missing_mask.any())):
            self.write_array(np.packbits(column.missing_mask, bitorder="little"))
        vector = column.values
        if isinstance(vector, FloatVector):
            self.write_floats(vector.values)
            return _FloatHeader(column.name, has_missing)
        return _ExactHeader(column.name, self.write_integers(vector.scaled_values), vector.decimal_places, has_missing)


def _build_corruption_error(cause: str) -> TableError:
    return TableError(f"The snapshot of the table is corrupt: {cause}. Get another copy of the ledger or bundle.")


def _require_valid(condition: Any, cause: str) -> None:
    if not condition:
        raise _build_corruption_error(cause)


class _SnapshotReader:
    """Reads the arrays of a snapshot in the order in which they were written."""

    def __init__(self, data: _Buffer) -> None:
        self.data = np.frombuffer(memoryview(data).toreadonly(), np.uint8)
        self.offset = 0
        self.selected_rows: RowIndices | slice = slice(None)
        magic = self.read_array(len(MAGIC), "u1").tobytes()
        _require_valid(magic == MAGIC, "it does not start as a snapshot of this version")
        header_size = int(self.read_array(1, "<u8")[0])
        _require_valid(header_size <= _MAX_HEADER_BYTES, "its header is too long")
        try:
            self.header = msgspec.json.decode(self.read_array(header_size, "u1").tobytes(), type=_TableHeader)
        except msgspec.MsgspecError, ValueError, RecursionError:
            raise _build_corruption_error("its header cannot be decoded") from None
        self.row_count = self.header.row_count
        _require_valid(self.row_count <= len(self.data), "it is shorter than its header declares")

    def read_table(self, identifier: str | None) -> Table:
        """Return the rows whose id equals `identifier`, or every row if it is None."""
        header, row_numbers, y_true = self.header, None, None
        if header.row_number_width is not None:
            row_numbers = self.read_array(self.row_count, f"<i{header.row_number_width}")
            _require_valid(row_numbers.min(initial=1) >= 1, "a row number is below 1")
        if header.y_true_type == "float":
            y_true = self.read_array(self.row_count, "<f8")
            _require_valid(np.isfinite(y_true).all(), "a label is not finite")
        elif header.y_true_type is not None:
            y_true = self.read_array(self.row_count, f"<i{header.y_true_type}")
            is_in_range = y_true.min(initial=0) >= 0 and int(y_true.max(initial=0)) < limits.MAX_ROWS
            _require_valid(is_in_range, "a class index is out of range")
        ids = None if header.ids is None else self.read_text_column(header.ids)
        if identifier is not None:
            self.selected_rows = np.zeros(0, np.intp)
            if ids is not None:
                id_key = to_string_array([to_id_key(identifier)]).cast(ids.keys.type)[0]
                self.selected_rows = np.flatnonzero(to_numpy(pc.equal(ids.keys, id_key)).take(ids.codes))
                ids = _drop_unused_texts(ids.take(self.selected_rows))
        groups = None if header.groups is None else self.read_text_column(header.groups)
        inputs = tuple(
            self.read_text_column(column) if isinstance(column, _TextHeader) else self.read_number_column(column)
            for column in header.inputs
        )
        weights = self.read_row_weights(allow_zero=True) if header.has_weights else None
        exposures = self.read_row_weights(allow_zero=False) if header.has_exposures else None
        holdout_mask = self.read_mask() if header.has_holdout_mask else None
        _require_valid(self.offset == len(self.data), "it is longer than its header declares")
        if row_numbers is None:
            row_numbers = np.arange(1, self.row_count + 1)
        y_true = None if y_true is None else y_true[self.selected_rows]
        row_numbers = row_numbers[self.selected_rows].astype(np.int64, copy=False)
        return Table(
            inputs, row_numbers, y_true, ids, groups, weights=weights, exposures=exposures, holdout_mask=holdout_mask
        )

    def read_mask(self) -> Mask:
        bitmap = self.read_array((self.row_count + 7) // 8, "u1")
        return np.unpackbits(bitmap, count=self.row_count, bitorder="little").view(np.bool_)[self.selected_rows]

    def read_row_weights(self, *, allow_zero: bool) -> NDArray[Any]:
        values = self.read_array(self.row_count, "<f8")[self.selected_rows]
        is_in_range = np.isfinite(values) & (values >= 0 if allow_zero else values > 0)
        _require_valid(is_in_range.all(), "a weight or an exposure is out of range")
        return values

    def read_array(self, count: int, dtype: str) -> NDArray[Any]:
        start, size = self.offset, count * np.dtype(dtype).itemsize
        self.offset += size + -size % _ALIGNMENT
        _require_valid(self.offset <= len(self.data), "it is shorter than its header declares")
        return self.data[start : start + size].view(dtype)

    def read_texts(self, count: int) -> pa.Array:
        offsets = np.concatenate([[0], np.cumsum(self.read_array(count, "<u4"), dtype=np.int64)])
        texts = from_string_buffers(offsets, self.read_array(int(offsets[-1]), "u1"))
        try:
            texts.validate(full=True)
        except pa.ArrowInvalid:
            raise _build_corruption_error("some text is not UTF-8") from None
        return texts

    def read_text_column(self, header: _TextHeader) -> TextColumn:
        codes = self.read_array(self.row_count, f"<i{header.width}")
        is_in_range = not self.row_count or 0 <= int(codes.min()) <= int(codes.max()) < header.text_count
        _require_valid(is_in_range, "a code has no text")
        texts = self.read_texts(header.text_count)
        column = TextColumn(header.name, codes, texts, self.read_texts(header.text_count) if header.has_keys else texts)
        return column if isinstance(self.selected_rows, slice) else _drop_unused_texts(column.take(self.selected_rows))

    def read_number_column(self, header: _ExactHeader | _FloatHeader) -> NumberColumn:
        missing_mask, rows = self.read_mask() if header.has_missing else None, self.selected_rows
        if isinstance(header, _FloatHeader):
            values = self.read_array(self.row_count, "<f8")[rows]
            _require_valid(not np.isnan(values).any(), "a number is NaN")
        elif header.width in _MACHINE_WIDTHS:
            values = self.read_array(self.row_count, f"<i{header.width}")[rows]
        else:
            _require_valid(header.width > 8, "a column has an unknown width")
            cells = self.read_array(self.row_count * header.width, "u1").view(f"V{header.width}")[rows]
            values = np.array([int.from_bytes(cell, "little", signed=True) for cell in cells.tolist()], object)
            bound = 10 ** (limits.MAX_INTEGER_DIGITS + header.decimal_places)
            _require_valid(compute_max_magnitude(values) < bound, "a number has too many digits")
        _require_valid(missing_mask is None or not values[missing_mask].any(), "a missing cell has a value")
        vector = FloatVector(values) if isinstance(header, _FloatHeader) else ExactVector(values, header.decimal_places)
        has_missing = missing_mask is not None and missing_mask.any()
        return NumberColumn(header.name, vector, missing_mask if has_missing else None)
