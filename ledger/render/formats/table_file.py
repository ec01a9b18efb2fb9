"""Columns as a CSV, TSV, xlsx or Parquet file. Identifiers are preserved, so that it can be joined to its source."""

import io
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
lazy import pyarrow.csv as arrow_csv
lazy import pyarrow.parquet as parquet

from ledger.core.decimals import format_decimal
from ledger.core.formula_escaping import FORMULA_PATTERN, SIGNED_NUMBER_PATTERN
from ledger.core.vectors import ExactVector, Floats, Vector
from ledger.errors import InputError
from ledger.tables.arrays import BATCH_ROWS
lazy from ledger.render.formats.xlsx import Worksheet, to_workbook, validate_sheet_size

# A spreadsheet may split at any of these characters, regardless of the file's own separator.
_NEEDS_QUOTES_PATTERN = r'[",;\t\r\n]'
_STRING_TYPES = (pa.string(), pa.large_string())

type ColumnValues = Sequence[Any] | NDArray[Any] | pa.Array


def to_table_file(columns: Mapping[str, ColumnValues], suffix: str, *, decimal_columns: Collection[str] = ()) -> bytes:
    """Serialize `columns` in the format that `suffix` selects.

    Args:
        columns: The values of each column, by name.
        suffix: ".csv", ".tsv", ".xlsx" or ".parquet", in any letter case.
        decimal_columns: The names of the columns whose strings are exact decimals.

    Raises:
        InputError: `suffix` is not supported, or the table exceeds the size of an xlsx sheet.
    """
    table = pa.table({name: _to_array(values) for name, values in columns.items()})
    match suffix.lower():
        case ".csv":
            return _to_delimited(table, ",", decimal_columns)
        case ".tsv":
            return _to_delimited(table, "\t", decimal_columns)
        case ".xlsx":
            return _to_xlsx(table, decimal_columns)
        case ".parquet":
            return _to_parquet(table, decimal_columns)
    raise InputError(f'A table cannot be saved as "{suffix}". Use the extension .csv, .tsv, .xlsx or .parquet.')


def _to_array(values: ColumnValues) -> pa.Array:
    """Convert `values` to an Arrow array that is neither dictionary-encoded nor of the null type."""
    array = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    if pa.types.is_dictionary(array.type):
        return array.cast(array.type.value_type)
    return array.cast(pa.string()) if pa.types.is_null(array.type) else array


def _escape_formulas(texts: pa.Array) -> pa.Array:
    """Prefix an apostrophe to each of `texts` that a spreadsheet would evaluate as a formula."""
    formula_mask = pc.match_substring_regex(texts, FORMULA_PATTERN)
    if not pc.any(formula_mask).as_py():
        return texts
    formula_mask = pc.and_not(formula_mask, pc.match_substring_regex(texts, SIGNED_NUMBER_PATTERN))
    prefixed_texts = pc.binary_join_element_wise(*(pc.cast(part, pa.large_string()) for part in ("'", texts, "")))
    return pc.if_else(formula_mask, prefixed_texts, texts)


def _choose_quoting_style(*text_columns: pa.Array) -> str:
    needs_quotes = any(pc.any(pc.match_substring_regex(texts, _NEEDS_QUOTES_PATTERN)).as_py() for texts in text_columns)
    return "needed" if needs_quotes else "none"


def _to_delimited(table: pa.Table, separator: str, decimal_columns: Collection[str]) -> bytes:
    text_mask = [field.name not in decimal_columns and field.type in _STRING_TYPES for field in table.schema]
    columns = [
        _escape_formulas(column) if is_text else column
        for column, is_text in zip(table.columns, text_mask, strict=True)
    ]
    names = _escape_formulas(pa.array(table.column_names, pa.string()))
    options = arrow_csv.WriteOptions(
        delimiter=separator,
        quoting_header=_choose_quoting_style(names),
        quoting_style=_choose_quoting_style(*compress(columns, text_mask)),
    )
    output = io.BytesIO()
    arrow_csv.write_csv(pa.table(columns, names=names.to_pylist()), output, options)
    return output.getvalue()


def _to_xlsx(table: pa.Table, decimal_columns: Collection[str]) -> bytes:
    validate_sheet_size("data", *table.shape)
    columns = [
        [None if cell is None else Decimal(cell) for cell in cells] if name in decimal_columns else cells
        for name, cells in table.to_pydict().items()
    ]
    return to_workbook([Worksheet("data", table.column_names, list(zip(*columns, strict=True)))], escape_text=str)


def _to_parquet(table: pa.Table, decimal_columns: Collection[str]) -> bytes:
    columns = {
        name: _cast_to_decimal(table[name]) if name in decimal_columns else table[name] for name in table.column_names
    }
    output = io.BytesIO()
    parquet.write_table(pa.table(columns), output)
    return output.getvalue()


def _cast_to_decimal(texts: pa.Array) -> pa.Array:
    """Cast `texts` to Parquet's decimal type, or return them unchanged if they exceed its 76 digits.

    The digits are counted first because the cast overflows silently.
    """
    if texts.type not in _STRING_TYPES:
        return texts
    non_null_texts = texts.drop_null()
    lengths = np.asarray(pc.binary_length(non_null_texts))
    point_offsets = np.asarray(pc.find_substring(non_null_texts, "."))
    integer_lengths = np.where(point_offsets < 0, lengths, point_offsets)
    scale = int((lengths - integer_lengths - 1).max(initial=0))
    precision = int(integer_lengths.max(initial=1)) + scale
    if precision > 76:
        return texts
    return texts.cast(pa.decimal128(38, scale) if precision <= 38 else pa.decimal256(76, scale))


def format_decimal_column(vector: Vector) -> pa.Array:
    """Return each value of `vector` as the string that `format_decimal` gives, computed for the whole column."""
    if len(vector) > BATCH_ROWS:  # Each step below copies its strings.
        starts = range(0, len(vector), BATCH_ROWS)
        batches = (vector.take(np.arange(start, min(start + BATCH_ROWS, len(vector)))) for start in starts)
        return pa.concat_arrays(list(map(format_decimal_column, batches)))
    if not isinstance(vector, ExactVector):
        return _format_float_column(vector.values)
    decimal_places = vector.decimal_places
    if vector.scaled_values.dtype == object:
        # Unlike str(int), Decimal has no limit on the number of digits.
        scaled_texts = pa.array([str(Decimal(value)) for value in vector.scaled_values.tolist()], pa.string())
    else:
        scaled_texts = pa.array(vector.scaled_values).cast(pa.string())
    if not decimal_places:
        return scaled_texts
    digits = pc.ascii_lpad(pc.ascii_ltrim(scaled_texts, "-"), decimal_places + 1, "0")
    texts = pc.binary_replace_slice(digits, -decimal_places, -decimal_places, ".")
    texts = pc.ascii_rtrim(pc.ascii_rtrim(texts, "0"), ".")
    return pc.if_else(pc.starts_with(scaled_texts, "-"), pc.binary_replace_slice(texts, 0, 0, "-"), texts)


def _format_float_column(values: Floats) -> pa.Array:
    texts = pa.array(values + 0.0).cast(pa.string())  # adding zero turns -0.0 into 0.0
    exponent_mask = pc.match_substring(texts, "e")
    positional_texts = [format_decimal(Decimal(text)) for text in texts.filter(exponent_mask).to_pylist()]
    return pc.replace_with_mask(texts, exponent_mask, pa.array(positional_texts, pa.string()))
