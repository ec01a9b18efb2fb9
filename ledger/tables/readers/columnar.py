"""The readers for sources whose columns are already typed: Parquet, SAS, Stata, DataFrames and Arrow tables."""

import io
import json
import warnings
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd
lazy import pyarrow.parquet as pq

from ledger.errors import Parameter, TableError
from ledger.schema.table_metadata import SourceMetadata
from ledger.tables import limits
from ledger.tables.arrays import ByteArray, decode_dictionary, to_arrow, to_numpy, to_string_array
from ledger.tables.readers.cells import Cells, build_float_cells, build_object_cells, cast_to_text
from ledger.tables.readers.file_formats import FileContent
from ledger.tables.readers.raw_table import RawTable, build_raw_table

DATAFRAME_SOURCE_NAME = "The DataFrame"


def read_parquet(source_name: str, data: ByteArray, *, is_format_1: bool) -> RawTable:
    """Read the Parquet file `data`. With `is_format_1`, a pandas period is the integer that the file stores."""
    try:
        file_metadata = pq.read_metadata(pa.BufferReader(data.data))
        limits.check_shape(source_name, file_metadata.num_rows, file_metadata.num_columns)
        row_groups = list(map(file_metadata.row_group, range(file_metadata.num_row_groups)))
        _check_uncompressed_size(source_name, sum(row_group.total_byte_size for row_group in row_groups))
        # Text is read dictionary-encoded, so that its decoded size can be checked before it is allocated.
        # Arrow cannot do that for a delta encoding.
        text_paths = [
            column.path
            for index, column in enumerate(file_metadata.schema)
            if column.physical_type == "BYTE_ARRAY"
            and not any("DELTA" in "".join(row_group.column(index).encodings) for row_group in row_groups)
        ]
        table = pq.ParquetFile(pa.BufferReader(data.data), read_dictionary=text_paths).read()
        table.validate(full=True)
        _check_uncompressed_size(source_name, sum(map(_count_text_bytes, table.columns)))
        headers, columns = _convert_arrow_table(table, convert_periods=not is_format_1)
    except pa.ArrowException, OSError, ValueError, LookupError:
        raise TableError(f"{source_name} is not a Parquet file, or is corrupt. Export it again.") from None
    return build_raw_table(source_name, headers, columns, SourceMetadata(format="parquet"))


def read_statistical_file(source_name: str, content: FileContent, encoding: str | None) -> RawTable:
    """Read the SAS or Stata file `content`. `encoding` overrides the one that a SAS file declares."""
    file, is_sas = io.BytesIO(content.data.data), content.format == "sas7bdat"
    try:
        # pandas prints a warning about a corrupt SAS header, which would precede the output of --json.
        with warnings.catch_warnings(action="ignore", category=UnicodeWarning), redirect_stdout(None):
            frame = (
                pd.read_sas(file, format="sas7bdat", encoding=encoding or "infer") if is_sas else pd.read_stata(file)
            )
    except Exception as error:  # pandas has no exception class for a malformed file.
        remedy = t"Pass {Parameter('encoding')}, or export it as CSV." if is_sas else "Export it as CSV."
        cause = " ".join(str(error).split())[:200]
        raise TableError(
            t"{source_name} cannot be read as a {'SAS' if is_sas else 'Stata'} file: {cause!r}. {remedy}"
        ) from None
    if not all(frame.columns):
        raise TableError(f"{source_name} has column names that pandas cannot read. Export it as CSV.")
    metadata = SourceMetadata(format=content.format)
    return _convert_dataframe(source_name, frame, metadata, keep_blanks=False)


def read_arrow_stream(source: Any, *, keep_blanks: bool) -> RawTable:
    """Read `source`, such as a polars DataFrame, through the Arrow interface, like `read_dataframe`."""
    try:
        table = pa.table(source)
        limits.check_shape(DATAFRAME_SOURCE_NAME, *table.shape)
        headers, columns = _convert_arrow_table(table, convert_periods=True)
    except pa.ArrowException as error:
        raise TableError(f"{DATAFRAME_SOURCE_NAME} cannot be read: {error}. Convert or drop that column.") from None
    metadata = SourceMetadata(format="frame")
    return build_raw_table(DATAFRAME_SOURCE_NAME, headers, columns, metadata, keep_blanks=keep_blanks)


def _convert_arrow_table(table: pa.Table, *, convert_periods: bool) -> tuple[list[str], list[Cells]]:
    """Return the names and the cells of the columns of `table`, without the unnamed index that pandas writes."""
    headers, columns = [], []
    for field, column in zip(table.schema, table.columns, strict=True):
        if not field.name.startswith("__index_level_"):
            frequency = _get_period_frequency(field) if convert_periods else None
            headers.append(field.name)
            columns.append(_convert_periods(column, frequency) if frequency else _convert_arrow_column(column))
    return headers, columns


def _get_period_frequency(field: pa.Field) -> str | None:
    """Return the frequency of a pandas period `field`. Arrow knows the type only once pandas has registered it."""
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == b"pandas.period":
        return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    return getattr(field.type, "freq", None)


def _convert_periods(column: pa.ChunkedArray, frequency: str) -> Cells:
    ordinals = np.where(to_numpy(column.is_null()), np.iinfo(np.int64).min, to_numpy(column.cast(pa.int64())))
    return _convert_series(pd.Series(pd.arrays.PeriodArray(ordinals, dtype=pd.PeriodDtype(frequency))))


def _check_uncompressed_size(source_name: str, byte_count: int) -> None:
    limits.check_limit(source_name, byte_count, limits.MAX_FILE_BYTES, "uncompressed bytes")


def _count_text_bytes(column: pa.ChunkedArray) -> int:
    """Return the decoded size of a dictionary-encoded `column`, or 0 for any other."""
    if not pa.types.is_dictionary(column.type):
        return 0
    return sum(pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0 for chunk in column.chunks)


def read_dataframe(frame: pd.DataFrame, *, keep_blanks: bool) -> RawTable:
    """Read the columns of `frame`, ignoring its index. `keep_blanks` is passed to `build_raw_table`."""
    return _convert_dataframe(DATAFRAME_SOURCE_NAME, frame, SourceMetadata(format="frame"), keep_blanks=keep_blanks)


def _convert_dataframe(
    source_name: str, frame: pd.DataFrame, metadata: SourceMetadata, *, keep_blanks: bool
) -> RawTable:
    limits.check_shape(source_name, *frame.shape)
    headers = [str(name) for name in frame.columns]
    columns = (_convert_series(series) for _, series in frame.items())
    return build_raw_table(source_name, headers, columns, metadata, keep_blanks=keep_blanks)


def _convert_series(series: pd.Series[Any]) -> Cells:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        # The code of a missing value is -1, which selects the trailing "".
        category_chunks = _convert_series(dtype.categories.to_series()).to_text().chunks
        categories = pa.chunked_array([*category_chunks, to_string_array([""])])
        codes = series.cat.codes.to_numpy().astype(np.int64) % len(categories)
        return Cells(categories.take(to_arrow(codes)), is_categorical=pd.api.types.is_numeric_dtype(dtype.categories))
    if isinstance(dtype, pd.SparseDtype):
        return _convert_series(pd.Series(np.asarray(series)))
    is_mixed = pd.api.types.is_object_dtype(dtype) and pd.api.types.infer_dtype(series) != "string"
    if not (is_mixed or isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype)):
        try:
            array = pa.array(series, from_pandas=True)
            return _convert_arrow_column(array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array]))
        except pa.ArrowException, ValueError:
            pass  # A dtype that Arrow does not support is converted value by value.
    values_and_flags = zip(series.tolist(), series.isna().tolist(), strict=True)
    return build_object_cells([None if is_missing else value for value, is_missing in values_and_flags])


def _convert_decimal_column(column: pa.ChunkedArray) -> Cells:
    integer_type = pa.decimal256(column.type.precision, 0)
    coefficients = pa.chunked_array([chunk.view(integer_type) for chunk in column.chunks], integer_type)
    exponent, exponent_marker = to_string_array([str(-column.type.scale), "e"])
    number_texts = pc.binary_join_element_wise(coefficients.cast(pa.string()), exponent, exponent_marker)
    texts = pc.replace_substring_regex(cast_to_text(column), r"\.0+$|(\.\d*[1-9])0+$", r"\1")
    return Cells(texts, cast_to_text(number_texts))


def _convert_arrow_column(column: pa.ChunkedArray) -> Cells:
    arrow_type = column.type
    if pa.types.is_dictionary(arrow_type):
        return _convert_arrow_column(decode_dictionary(column))
    if pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type) or pa.types.is_string_view(arrow_type):
        return Cells(cast_to_text(column))
    if pa.types.is_decimal(arrow_type):
        return _convert_decimal_column(column.cast(pa.decimal256(arrow_type.precision, arrow_type.scale)))
    if pa.types.is_float16(arrow_type):
        numbers = np.where(to_numpy(column.is_null()), np.float16("nan"), to_numpy(column))
        return build_float_cells(numbers.astype(str).astype(np.float64))
    if pa.types.is_floating(arrow_type) and pc.any(pc.is_nan(column)).as_py():
        return build_float_cells(np.where(to_numpy(column.is_null()), np.nan, to_numpy(column)))
    return Cells(column)
