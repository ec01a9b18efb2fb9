"""Single cases as canonical cell texts, and tables made of them.

The table reader costs about a millisecond for each column, however few its rows. A plain Python value that the reader
would leave unchanged, or only round, therefore bypasses it.
"""

from collections.abc import Mapping, Sequence
from datetime import date
from decimal import MAX_PREC, ROUND_HALF_EVEN, Context, Decimal
from functools import partial
from numbers import Number
from typing import Any, Final

import numpy as np
lazy import pandas as pd

from ledger.core.decimals import EXACT, format_decimal
from ledger.core.normalization import normalize_text
from ledger.core.vectors import ExactVector, FloatVector
from ledger.errors import InputError, Parameter
from ledger.schema.table_metadata import ColumnSpec, ReadOptions, SourceMetadata
from ledger.tables.arrays import choose_integer_dtype, to_string_array
from ledger.tables.inference_table import load_inference_table
from ledger.tables.parsing.replacements import is_possible_marker
from ledger.tables.parsing.text_columns import is_canonical_category
from ledger.tables.quoting import format_quoted
from ledger.tables.readers.cells import build_object_cells, format_value
from ledger.tables.readers.raw_table import RawTable, build_raw_table
from ledger.tables.table import Column, NumberColumn, TextColumn, format_cell

type Cell = str | None  # None is a missing number.

_SOURCE_NAME = "The case"
_MAX_PLAIN_MAGNITUDE, _MIN_PLAIN_MAGNITUDE = 1e15, 1e-30
_ROUNDING = Context(prec=MAX_PREC, rounding=ROUND_HALF_EVEN)
_PLAIN_TYPES = frozenset({int, float, bool, str, type(None)})
_NEEDS_READER: Final[Any] = object()


def parse_case(values: Mapping[Any, object], specs: Sequence[ColumnSpec], options: ReadOptions) -> list[Cell]:
    """Return the cell for each of `specs`, as `load_inference_table` reads it from a row with `values`.

    Raises:
        InputError: `values` lacks a column, or has a value that does not suit it.
    """
    cells = [_convert_plain_value(values.get(spec.name, _NEEDS_READER), spec, options) for spec in specs]
    if indices := [index for index, cell in enumerate(cells) if cell is _NEEDS_READER]:
        other_specs = [specs[index] for index in indices]
        table, _ = load_inference_table(_build_row(values, other_specs, options), other_specs, options)
        for index, column in zip(indices, table.inputs, strict=True):
            cells[index] = format_cell(column, 0)
    return cells


def parse_exposure(values: Mapping[Any, object], name: str, options: ReadOptions) -> float | None:
    """Return the exposure in the column `name` of `values`, or None if there is no such column."""
    if isinstance(value := values.get(name), int | float) and _MIN_PLAIN_MAGNITUDE < value < _MAX_PLAIN_MAGNITUDE:
        return float(value)
    row = _build_row(values, [ColumnSpec(name=name, kind="float")], options)
    table, _ = load_inference_table(row, (), options, exposure=name, optional_roles=["exposure"])
    return None if table.exposures is None else float(table.exposures[0])


def _to_python_value(value: Any) -> Any:
    if isinstance(value, np.floating):
        return float(str(value))  # A float32 widens through its shortest decimal.
    return value.item() if isinstance(value, np.integer | np.bool_ | np.str_) else value


def _convert_plain_value(value: Any, spec: ColumnSpec, options: ReadOptions) -> Any:
    """Return the cell for `value`, or `_NEEDS_READER` if a rule of the reader other than rounding may change it."""
    value = _to_python_value(value)
    if type(value) not in _PLAIN_TYPES:
        return _NEEDS_READER
    is_numeric_column, is_text = spec.kind in ("number", "float"), type(value) is str
    text = format_value(int(value) if is_numeric_column and type(value) is bool else value)
    if is_possible_marker(text, options.missing):
        return _NEEDS_READER
    if not is_numeric_column:
        is_unchanged = is_canonical_category(text) or (spec.kind == "text" and text.isprintable())
        return text if is_unchanged and not (text and type(value) is float) else _NEEDS_READER
    if is_text or (text and value and not _MIN_PLAIN_MAGNITUDE < abs(value) < _MAX_PLAIN_MAGNITUDE):
        return _NEEDS_READER
    if not text or spec.rounded_to is None:
        return text or None
    return format_decimal(Decimal(text).quantize(Decimal(1).scaleb(-spec.rounded_to), context=_ROUNDING))


def _build_row(values: Mapping[Any, object], specs: Sequence[ColumnSpec], options: ReadOptions) -> RawTable:
    """Return `values` as a table of one row, in which only the columns of `specs` have their cells."""
    kinds = {normalize_text(spec.name): spec.kind for spec in specs}
    columns = []
    for name, raw_value in values.items():
        kind = kinds.get(normalize_text(str(name))) or kinds.get(normalize_text(str(name).replace(" ", "_")))
        value: Any = _to_python_value(raw_value) if kind else None
        if not isinstance(value, str | Number | date | None):
            if value is not pd.NA:
                raise InputError(
                    t"{Parameter('values')} must have one number or text for the column {format_quoted(str(name))}, "
                    t"got a {type(value).__name__}."
                )
            value = None
        columns.append(
            build_object_cells([int(value) if isinstance(value, bool) and kind in ("number", "float") else value])
        )
    metadata = SourceMetadata(format="frame", options=options)
    return build_raw_table(_SOURCE_NAME, list(map(str, values)), columns, metadata, keep_blanks=True)


def build_column(spec: ColumnSpec, cells: Sequence[Cell]) -> Column:
    """Return the column of `spec` that has `cells`, as `parse_case` or `format_cell` wrote them."""
    codes_by_cell: dict[Cell, int] = {}
    codes = np.array([codes_by_cell.setdefault(cell, len(codes_by_cell)) for cell in cells], np.int32)
    if spec.kind in ("category", "text"):
        texts = [cell or "" for cell in codes_by_cell]
        text_array = to_string_array(texts)
        keys = to_string_array(map(normalize_text, texts)) if spec.kind == "category" else text_array
        return TextColumn(spec.name, codes, text_array, keys)
    missing_mask = codes == codes_by_cell[None] if None in codes_by_cell else None
    if spec.kind == "float":
        floats = np.array([float(cell or 0) for cell in codes_by_cell], np.float64)
        return NumberColumn(spec.name, FloatVector(floats[codes]), missing_mask)
    decimal_places = max((len(cell.partition(".")[2]) for cell in codes_by_cell if cell), default=0)
    scale = partial(Decimal.scaleb, other=decimal_places, context=EXACT)
    integers = [int(scale(Decimal(cell or 0))) for cell in codes_by_cell]
    scaled_values = np.array(integers, choose_integer_dtype(max(map(abs, integers), default=0)))
    return NumberColumn(spec.name, ExactVector(scaled_values[codes], decimal_places), missing_mask)
