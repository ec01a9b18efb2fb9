"""The CSV and TSV reader: bytes to columns of text."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import batched, chain

import numpy as np
import pyarrow as pa

from ledger.errors import Parameter, TableError
from ledger.schema.table_metadata import ReadOptions, SourceMetadata
from ledger.tables import cell_patterns, limits
from ledger.tables.arrays import (
    BATCH_ROWS,
    ByteArray,
    count_occurrences,
    match_regex,
    to_string_array,
)
from ledger.tables.parsing.packed_texts import PackedTexts
from ledger.tables.readers import arrow_csv
from ledger.tables.readers.cells import Cells
from ledger.tables.readers.file_buffer import HEAD_BYTES, TAIL_BYTES, FileBuffer
from ledger.tables.readers.footer import MAX_FOOTER_LINES, count_footer_rows, format_footer
from ledger.tables.readers.header_detection import SAMPLE_ROWS, HeaderHint, count_nonblank, detect_header
from ledger.tables.readers.raw_table import RawTable, build_raw_table
from ledger.tables.readers.text_encoding import ENCODING_REMEDY, convert_to_utf8

# On a tie the earlier separator wins. The comma and the space are last because they also occur inside cells.
_SEPARATORS = ("\t", ";", "|", ",", " ")
# A control character that text does not contain, so that each line parses as one cell.
_NO_SEPARATOR = "\x1f"
_SEPARATOR_DECLARATION = re.compile(rb'"?sep=([ -~\t])"?[,;\t|]*(?=[\r\n])', re.IGNORECASE)
_END_MARKER = "\x00end"

csv.field_size_limit(max(csv.field_size_limit(), HEAD_BYTES))


def read_delimited(
    source_name: str,
    data: ByteArray,
    options: ReadOptions,
    header_hint: HeaderHint,
    file_buffer: FileBuffer,
    *,
    is_format_1: bool,
    pack_numbers: bool,
) -> RawTable:
    """Read the text file `data`, detecting the encoding, separator and header that `options` leaves unset.

    With `is_format_1`, no line is taken for a footer. A large `data` is streamed through `file_buffer`, and
    with `pack_numbers` its numeric columns are packed.
    """
    data, encoding = convert_to_utf8(source_name, data, options.encoding, file_buffer)
    head_bytes = data[:HEAD_BYTES].tobytes()
    start = len(codecs.BOM_UTF8) if head_bytes.startswith(codecs.BOM_UTF8) else 0
    declaration = _SEPARATOR_DECLARATION.match(head_bytes, start)
    start = declaration.end() if declaration else start
    head = head_bytes[start:].decode(errors="ignore")
    if "\x00" in head:
        raise TableError(t"{source_name} is not a text file. {ENCODING_REMEDY}")
    separator = options.separator or (
        declaration[1].decode() if declaration else _detect_separator(source_name, head, header_hint)
    )
    rows, row_offsets = _parse_head(head, separator, SAMPLE_ROWS + (options.header_row or 0))
    limits.check_shape(source_name, 0, max(map(len, rows), default=0))
    layout = detect_header(source_name, rows, options, header_hint)
    headers = None if layout.header_index is None else rows[layout.header_index]
    body = data[start + len(head[: row_offsets[layout.data_index]].encode()) :]
    footer: tuple[str, ...] = ()
    if not is_format_1 and len(rows) > layout.data_index:
        body, footer = _split_footer(body, separator, len(headers or rows[layout.data_index]))
    body_head = head[row_offsets[layout.data_index] : row_offsets[-1]].encode()[: len(body)].decode()
    sample_rows = _parse_head(body_head, separator, SAMPLE_ROWS)[0] if footer else rows[layout.data_index :]
    if headers and _has_row_names(headers, sample_rows, body_head):
        headers = ["", *headers]

    widths = _compute_allowed_widths(headers, sample_rows)
    # A smaller file cannot exhaust memory, so its shape is checked after parsing.
    if len(body) > limits.MAX_CELLS // 2:
        line_break, chunks = "\n" if "\n" in head else "\r", file_buffer.iter_chunks(body)
        line_count = sum(count_occurrences(np.frombuffer(chunk, np.uint8), line_break) for chunk in chunks)
        limits.check_shape(source_name, line_count - 1, widths[-1])
    has_padded_quotes = f'{separator} "' in head or head.startswith(' "')
    columns = None
    if not has_padded_quotes:
        columns = _parse_with_arrow(body, separator, widths, sample_rows, file_buffer, pack_numbers=pack_numbers)
    if columns is None:
        file_buffer.load_all()
        valid_rows = _iter_valid_rows(source_name, body, separator, widths, strict=not has_padded_quotes)
        columns = _convert_rows_to_columns(valid_rows, widths[-1])
    metadata = SourceMetadata(
        format="csv",
        encoding=encoding,
        separator=None if separator == _NO_SEPARATOR else separator,
        header_row=layout.header_row,
        footer=footer,
    )
    return build_raw_table(source_name, headers, map(Cells, columns), metadata)


def _parse_head(head: str, separator: str, max_rows: int) -> tuple[list[list[str]], list[int]]:
    """Return the first rows of `head` and their offsets: row i is `head[offsets[i] : offsets[i + 1]]`.

    Blank rows are returned, but do not count toward `max_rows`.
    """
    stream = io.StringIO(head, newline="")
    rows: list[list[str]] = []
    offsets, nonblank_count = [0], 0
    for row in csv.reader(stream, delimiter=separator, skipinitialspace=True):
        rows.append(row)
        offsets.append(stream.tell())
        nonblank_count += any(row)
        if nonblank_count == max_rows:
            break
    return rows, offsets


def _detect_separator(source_name: str, head: str, header_hint: HeaderHint) -> str:
    """Return the separator that yields the names in `header_hint`, and then the most consistent column count."""
    head = head[: max(2**16, 20 * head.find("\n"))]
    rows_by_separator = {
        separator: [row for row in _parse_head(head, separator, SAMPLE_ROWS)[0] if any(row)]
        for separator in (*_SEPARATORS, _NO_SEPARATOR)
        if separator in head or separator == _NO_SEPARATOR
    }

    def score_separator(separator: str) -> tuple[bool, float]:
        rows = rows_by_separator[separator]
        if separator == _NO_SEPARATOR:
            return any(map(header_hint.matches_row, rows[:1])), 0.2
        split_rows = [row for row in rows if (count_nonblank(row) if separator == " " else len(row)) > 1]
        consistency = max(Counter(map(len, split_rows)).values(), default=0) / max(len(rows), 1)
        has_names = any(map(header_hint.matches_row, split_rows[:50]))
        if separator != " ":
            return has_names, consistency
        # Words and thousands are separated by spaces too, so the width must be steady and no line a number.
        is_table = consistency > 0.5 and len(split_rows) > 0.9 * len(rows) - 2
        is_table = is_table and not match_regex(to_string_array(lines[1:]), cell_patterns.NUMBER).all()
        return is_table and has_names, is_table * consistency / 2

    lines = [row[0].strip() for row in rows_by_separator[_NO_SEPARATOR]]
    separator = max(rows_by_separator, key=score_separator)
    if separator == "," and "," not in lines[0] and all(re.fullmatch(r"-?[\d.]+(,\d+)?", line) for line in lines[1:]):
        raise TableError(
            t"{source_name} may be one column with decimal commas, or two columns below a title. "
            t"Pass {Parameter('separator', ';')} for the first, or {Parameter('separator', ',')} for the second."
        )
    return separator


def _split_footer(body: ByteArray, separator: str, width: int) -> tuple[ByteArray, tuple[str, ...]]:
    """Return `body` without the notes below its last row, and the text of those notes."""
    lines = body[-TAIL_BYTES:].tobytes().splitlines(keepends=True)[1:][-MAX_FOOTER_LINES:]
    # A line with an unpaired quote belongs to a cell that has line breaks.
    lines = lines[max((index + 1 for index, line in enumerate(lines) if line.count(b'"') % 2), default=0) :]
    rows = [next(csv.reader([line.decode()], delimiter=separator), []) for line in lines]
    start = len(lines) - count_footer_rows(rows, width)
    footer = format_footer(rows[start:], separator)
    return body[: len(body) - sum(map(len, lines[start:]))] if footer else body, footer


def _has_row_names(headers: Sequence[str], rows: Sequence[Sequence[str]], text: str) -> bool:
    """Return whether each of `rows`, parsed from `text`, starts with a row name that has no header, as R writes it.

    A row with an unquoted decimal comma has an extra cell too, so the names must be quoted or count from 1.
    """
    rows = [row for row in rows if count_nonblank(row)]
    if any(len(row) != len(headers) + 1 for row in rows) or not any(row[-1].strip() for row in rows):
        return False
    names = [row[0] for row in rows]
    is_numbered = len(rows) > 2 and names == [str(number) for number in range(1, len(rows) + 1)]
    return is_numbered or (text.startswith('"') and len(set(names)) == len(names) > 1)


def _compute_allowed_widths(headers: Sequence[str] | None, rows: Sequence[Sequence[str]]) -> range:
    """Return the valid cell counts. `rows` may differ from `headers` only by trailing empty columns."""
    nonblank_rows = [row for row in rows if count_nonblank(row)]
    modal_width = Counter(map(len, nonblank_rows)).most_common(1)[0][0] if nonblank_rows else 1
    if headers is None:
        return range(modal_width, modal_width + 1)
    named_width = max(position for position, header in enumerate(headers, 1) if header.strip())
    is_padded = all(len(row) > len(headers) and not count_nonblank(row[len(headers) :]) for row in nonblank_rows)
    return range(named_width, max(len(headers), modal_width if is_padded else 0) + 1)


def _parse_with_arrow(
    data: ByteArray,
    separator: str,
    widths: range,
    sample_rows: Sequence[Sequence[str]],
    file_buffer: FileBuffer,
    *,
    pack_numbers: bool,
) -> Sequence[pa.ChunkedArray | PackedTexts] | None:
    """Return the columns of `data`, or None if row widths differ or a quote may be unclosed."""
    width = next((len(row) for row in sample_rows if count_nonblank(row)), 0)
    if width not in widths:
        return None
    if len(data) >= arrow_csv.MIN_BLOCKWISE_BYTES:
        packing = arrow_csv.choose_packing(sample_rows if pack_numbers else [], width)
        if columns := arrow_csv.parse_blockwise(data, separator, packing, file_buffer):
            return columns
    file_buffer.load_all()
    return arrow_csv.parse_whole(data, separator, width)


def _convert_rows_to_columns(rows: Iterator[list[str]], width: int) -> list[pa.ChunkedArray]:
    column_chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    for batch in batched(rows, BATCH_ROWS, strict=False):
        for chunks, cells in zip(column_chunks, zip(*batch, strict=True), strict=True):
            chunks.append(to_string_array(cells))
    return [pa.chunked_array(chunks, pa.string()) for chunks in column_chunks]


def _iter_valid_rows(
    source_name: str, data: ByteArray, separator: str, widths: range, *, strict: bool
) -> Iterator[list[str]]:
    """Parse `data` with the `csv` module, and yield each nonblank row padded to the largest of `widths`.

    Raises:
        TableError: The cell count of a row is not in `widths`, or a quote is not closed.
    """
    # An unclosed quote makes the end marker part of a cell instead of a row of its own.
    lines = chain(io.TextIOWrapper(io.BytesIO(data.data), "utf-8", newline=""), ["\n", _END_MARKER])
    row_number = 1
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict):
            if row == [_END_MARKER]:
                return
            if not any(map(str.strip, row)):
                continue
            if row[-1].endswith(_END_MARKER):
                break
            if len(row) not in widths:
                raise TableError(
                    t"{source_name}, row {row_number}: it has {len(row)} cell{'s' * (len(row) != 1)} where the table "
                    t"has {widths[0]} columns, so column {min(len(row), widths[0]) + 1} is "
                    t"{'missing' if len(row) < widths[0] else 'extra'}. Correct the row, quote any cell that contains "
                    t"the separator, or pass {Parameter('separator')} or {Parameter('header_row')}."
                )
            yield row + [""] * (widths[-1] - len(row))
            row_number += 1
    except csv.Error:
        pass
    raise TableError(
        f'{source_name}, row {row_number}: a quote (") opens a cell and is not closed at its end. Close or remove it.'
    )
