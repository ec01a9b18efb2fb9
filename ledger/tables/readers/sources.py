"""Dispatch to the reader of a source. The bytes of a file that are hashed are those that are parsed."""

import copy
import os
import sys
from functools import lru_cache
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
lazy import pandas as pd

from ledger.core.paths import expand_path
from ledger.errors import InputError, Parameter, TableError
from ledger.schema.table_metadata import READER_VERSION, WORKBOOK_FORMATS, ReadOptions, SourceMetadata
from ledger.tables.arrays import ByteArray
from ledger.tables.quoting import format_quoted
from ledger.tables.readers.columnar import read_arrow_stream, read_dataframe, read_parquet, read_statistical_file
from ledger.tables.readers.delimited import read_delimited
from ledger.tables.readers.file_buffer import PATH_REMEDY, FileBuffer
from ledger.tables.readers.file_formats import is_delimited_text, read_stream, unpack_file
from ledger.tables.readers.header_detection import HeaderHint
from ledger.tables.readers.raw_table import RawTable
lazy from ledger.tables.readers.workbook import read_workbook

type Source = str | os.PathLike[str] | pd.DataFrame | pa.Table

STANDARD_INPUT = "-"
STANDARD_INPUT_NAME = "(standard input)"
_SEPARATOR_ALIASES = frozendict(
    {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "bar": "|", "pipe": "|", "space": " "}
)
_DECIMAL_SEPARATOR_ALIASES = frozendict({"point": ".", "dot": ".", "comma": ",", ".": ".", ",": ","})


def read_source(
    source: Source,
    options: ReadOptions,
    header_hint: HeaderHint,
    *,
    training_source: SourceMetadata | None = None,
    keep_blanks: bool = False,
) -> RawTable:
    """Read `source` with the reader for its format, which is detected from the content.

    Args:
        source: The path of a file, "-" for standard input, a DataFrame, or a table with the Arrow stream interface.
        options: The user's overrides of the detected settings.
        header_hint: What the caller knows about the header.
        training_source: How the run's training file was read. A file with the same bytes is read the same way,
            by the rules of format 1 (`is_format_1`) if its reader version is 1.
        keep_blanks: Keep the blank rows of a DataFrame, so that it stays aligned with the caller's other arrays.
            Such a caller parses floats, not exact decimals, so the numbers of a file are not packed.

    Raises:
        InputError: `source` has another type, or an option is invalid.
        TableError: The source is unreadable, malformed or ambiguous.
    """
    options = _normalize_options(options)
    if isinstance(source, str | os.PathLike):
        path = None if source == STANDARD_INPUT else expand_path(source, "data")
        return _read_file(path, options, header_hint, training_source, pack_numbers=not keep_blanks)
    if isinstance(source, pd.DataFrame):
        raw_table = read_dataframe(source, keep_blanks=keep_blanks)
    elif hasattr(source, "__arrow_c_stream__") and hasattr(source, "schema"):
        raw_table = read_arrow_stream(source, keep_blanks=keep_blanks)
    else:
        raise InputError(
            t"{Parameter('data')} must be a file path, a pandas or polars DataFrame, or an Arrow table, "
            t"got {type(source).__module__.partition('.')[0]}.{type(source).__name__}."
        )
    metadata = copy.replace(raw_table.metadata, options=options, reader_version=READER_VERSION)
    return copy.replace(raw_table, metadata=metadata)


def _read_file(
    path: Path | None,
    options: ReadOptions,
    header_hint: HeaderHint,
    training_source: SourceMetadata | None,
    *,
    pack_numbers: bool,
) -> RawTable:
    """Read the file at `path`, or standard input if it is None."""
    file_name = path.name.encode(errors="replace").decode() if path else STANDARD_INPUT_NAME
    with FileBuffer() as file_buffer:
        if path:
            file_buffer.open_path(path)
        else:
            file_buffer.set_content(_read_standard_input(sys.stdin and sys.stdin.buffer))
        # `options` is recorded as the user's overrides; `effective_options` adds what was detected in training.
        effective_options, reader_version = options, READER_VERSION
        if training_source and file_buffer.has_sha256(training_source.file_sha256):
            options, reader_version = _merge_options(options, training_source.options), training_source.reader_version
            effective_options = _merge_options(options, _get_detected_options(training_source))
        if not is_delimited_text(file_buffer.data):
            file_buffer.load_all()
        content, is_format_1 = unpack_file(file_name, file_buffer.data), reader_version == 1
        if content.format in WORKBOOK_FORMATS:
            sheet = training_source.sheet if training_source else None
            raw_table = read_workbook(
                file_name, content, effective_options, header_hint, sheet, is_format_1=is_format_1
            )
        elif options.sheet is not None:
            raise TableError(t"{file_name} is not a workbook, so it has no sheets. Omit {Parameter('sheet')}.")
        elif content.format == "parquet":
            raw_table = read_parquet(file_name, content.data, is_format_1=is_format_1)
        elif content.format == "csv":
            raw_table = read_delimited(
                file_name,
                content.data,
                effective_options,
                header_hint,
                file_buffer,
                is_format_1=is_format_1,
                pack_numbers=pack_numbers,
            )
        else:
            raw_table = read_statistical_file(file_name, content, effective_options.encoding)
        file_sha256 = file_buffer.get_sha256()
    metadata = copy.replace(
        raw_table.metadata,
        file_name=file_name,
        file_sha256=file_sha256,
        compression=content.compression,
        options=options,
        reader_version=reader_version,
    )
    return copy.replace(raw_table, metadata=metadata)


@lru_cache(maxsize=1)
def _read_standard_input(stream: IO[bytes] | None) -> ByteArray:
    """Return the content of `stream`. It is cached, because a command may read its table more than once."""
    if stream is None or stream.isatty():
        raise TableError(f"Standard input is not a file or a pipe. {PATH_REMEDY}")
    return np.frombuffer(read_stream(stream, "Standard input"), np.uint8)


def _normalize_options(options: ReadOptions) -> ReadOptions:
    """Validate `options`, and replace each alias such as "tab" with its character."""
    separator, decimal = options.separator, options.decimal
    if separator is not None:
        separator = _SEPARATOR_ALIASES.get(separator.lower(), separator)
        if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\x00':
            raise InputError(
                t"{Parameter('separator')} must be one character, such as ; or the word tab, "
                t"got {format_quoted(separator)}."
            )
    if decimal is not None and decimal.lower() not in _DECIMAL_SEPARATOR_ALIASES:
        raise InputError(t"{Parameter('decimal')} must be a point or a comma, got {format_quoted(decimal)}.")
    if options.header_row is not None and options.no_header:
        raise InputError(t"Pass either {Parameter('header_row')} or {Parameter('no_header')}, not both.")
    if options.header_row is not None and options.header_row < 1:
        raise InputError(t"{Parameter('header_row')} must be a line number from 1, got {options.header_row}.")
    return copy.replace(options, separator=separator, decimal=decimal and _DECIMAL_SEPARATOR_ALIASES[decimal.lower()])


def _get_detected_options(metadata: SourceMetadata) -> ReadOptions:
    """Return the options that force the encoding, separator, header and sheet recorded in `metadata`."""
    return ReadOptions(
        encoding=metadata.encoding,
        separator=metadata.separator,
        header_row=metadata.header_row,
        no_header=metadata.header_row is None,
        sheet=metadata.sheet,
    )


def _merge_options(options: ReadOptions, defaults: ReadOptions) -> ReadOptions:
    """Fill the unset fields of `options`, except those about cell values, from `defaults`."""
    header_options = options if options.header_row or options.no_header else defaults
    return copy.replace(
        options,
        separator=options.separator or defaults.separator,
        decimal=options.decimal or defaults.decimal,
        encoding=options.encoding or defaults.encoding,
        header_row=header_options.header_row,
        no_header=header_options.no_header,
        sheet=options.sheet or defaults.sheet,
    )
