"""Parsing of delimited text: whole, or in blocks that are loaded, packed and released one by one."""

import re
from codecs import BOM_UTF8
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ledger.core.threads import count_threads
from ledger.tables.arrays import (
    ByteArray,
    allocate_array,
    combine_chunks,
    count_occurrences,
    from_string_buffers,
    match_regex,
    to_arrow,
    to_string_array,
    to_string_buffers,
)
from ledger.tables.kernels import call_kernel
from ledger.tables.parsing.packed_texts import PackedChunk, PackedTexts, pack_chunk, pack_columns
from ledger.tables.readers.file_buffer import HEAD_BYTES, FileBuffer

# From this size on, packing saves more time than loading its kernel takes.
MIN_BLOCKWISE_BYTES = 2**24
BLOCK_BYTES = 2**22
_MIN_BLOCK_BYTES_PER_COLUMN = 2**14  # Each column of a block has a fixed cost.
_MAX_BLOCK_BYTES = 2**28
_ARROW_BLOCK_BYTES = 2**21
_SAMPLE_BYTES = 2**16
_MAX_QUOTED_LINES = 10_000
_NEWLINE = re.compile(rb"\n")

type _Block = list[pa.Array | PackedChunk]


def parse_whole(
    data: ByteArray, separator: str, width: int, *, use_threads: bool = True
) -> list[pa.ChunkedArray] | None:
    """Return the `width` columns of `data`, or None if a row has another width or a quote may be unclosed."""
    has_quotes, names = count_occurrences(data, '"') > 0, [str(index) for index in range(width)]
    block_size = max(_ARROW_BLOCK_BYTES, width * 2**13)
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=block_size, use_threads=use_threads),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char=has_quotes and '"',
                newlines_in_values=has_quotes,
                invalid_row_handler=lambda row: "error" if row.text.replace(separator, "").strip() else "skip",
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    if has_quotes and any(_has_embedded_rows(column, separator, width) for column in table.columns):
        return None
    return list(table.columns)


def _has_embedded_rows(column: pa.ChunkedArray, separator: str, width: int) -> bool:
    """Return whether a cell of `column` contains a line of `width` cells, which suggests an unclosed quote."""
    if all(to_string_buffers(chunk)[1].min(initial=0xFF) > ord("\r") for chunk in column.chunks):
        return False
    return bool(match_regex(column, rf"[\r\n]([^\r\n]*\x{ord(separator):02x}){{{min(width - 1, 100)}}}").any())


def choose_packing(sample_rows: Sequence[Sequence[str]], width: int) -> list[str | None]:
    """Return the decimal separator with which to pack each column, or None if most of its sample is not numbers.

    A wrong choice costs only time.
    """
    rows = [row for row in sample_rows if len(row) == width]
    texts = to_string_array(cell for row in rows for cell in row)
    point_counts, comma_counts = (
        match_regex(texts, rf"^(-?\d+([{point}]\d+)?([eE][-+]\d+)?|NA|)$").reshape(-1, width).sum(axis=0)
        for point in ".,"
    )
    counts = np.maximum(point_counts, comma_counts)
    decimal_separator = "." if point_counts.sum() >= comma_counts.sum() else ","
    return [decimal_separator if 2 * count > len(rows) else None for count in counts]


def parse_blockwise(
    data: ByteArray, separator: str, packing: Sequence[str | None], file_buffer: FileBuffer
) -> list[pa.ChunkedArray | PackedTexts] | None:
    """Return what `parse_whole` does, packed as `packing` states, or None if a block cannot be parsed alone.

    Each block of `data` is loaded in `file_buffer` before it is parsed, and released afterwards.
    """
    blocks: list[_Block | None] = []
    pending: deque[tuple[ByteArray, Future[_Block | None]]] = deque()
    block_size = min(max(BLOCK_BYTES, len(packing) * _MIN_BLOCK_BYTES_PER_COLUMN), _MAX_BLOCK_BYTES)
    with ThreadPoolExecutor(count_threads()) as pool:
        views = _split_blocks(data, block_size, file_buffer)
        while not blocks or blocks[-1] is not None:
            for view in islice(views, count_threads() + 1 - len(pending)):
                file_buffer.load_through(view)
                pending.append((view, pool.submit(_parse_block, view, separator, packing)))
            if not pending:
                break
            file_buffer.release_before(pending[0][0])
            blocks.append(pending.popleft()[1].result())
    if blocks[-1] is None:
        return None
    chunks_by_column = ([block[index] for block in blocks if block] for index in range(len(packing)))
    return [
        PackedTexts(tuple(chunks), decimal_separator) if decimal_separator else pa.chunked_array(chunks, pa.string())
        for chunks, decimal_separator in zip(chunks_by_column, packing, strict=True)
    ]


def _split_blocks(data: ByteArray, block_size: int, file_buffer: FileBuffer) -> Iterator[ByteArray]:
    """Yield views of `data` that probably end outside quotes. `_parse_block` checks that.

    Each starts with the line break that ends the previous one, because Arrow drops a byte order mark at a start.
    """
    start, has_quotes = 0, count_occurrences(data[:HEAD_BYTES], '"') > 0
    while True:
        file_buffer.load_through(data[: start + block_size + block_size // 4])
        if not (match := _NEWLINE.search(data.data, start + block_size)):
            break
        end = match.start()
        quote_count, line_start = count_occurrences(data[start:end], '"') if has_quotes else 0, end
        for line_end in islice(_NEWLINE.finditer(data.data, end + 1), _MAX_QUOTED_LINES if quote_count % 2 else 0):
            quote_count += count_occurrences(data[line_start : line_end.start()], '"')
            line_start = line_end.start()
            if quote_count % 2 == 0:
                end = line_start
                break
        yield data[start : end + 1]
        start = end
    yield data[start:]


def _parse_block(data: ByteArray, separator: str, packing: Sequence[str | None]) -> _Block | None:
    """Return one chunk for each column, or no chunk if `data` has no row. None is as in `parse_whole`."""
    # Arrow copies text faster than `_extract_columns` does.
    if 2 * packing.count(None) <= len(packing) and (cells := _find_cells(data, separator, len(packing))) is not None:
        return _extract_columns(cells, packing)
    if (columns := parse_whole(data, separator, len(packing), use_threads=False)) is None:
        return None
    if not len(columns[-1]):
        return []
    if columns[-1][-1].as_py().endswith("\n"):  # The block may end inside this cell.
        return None
    return [
        pack_chunk(texts, decimal_separator) if decimal_separator else texts
        for texts, decimal_separator in zip(map(combine_chunks, columns), packing, strict=True)
    ]


def _find_cells(data: ByteArray, separator: str, width: int) -> pa.Array | None:
    """Return `data` as strings, each cell followed by its delimiters, or None if it needs Arrow's parser."""
    if len(data) > 2 * _MAX_BLOCK_BYTES or data[: len(BOM_UTF8)].tobytes() == BOM_UTF8:
        return None
    # The size is a generous estimate from the first lines, which saves a pass over `data`.
    sample = data[: max(_SAMPLE_BYTES, len(data) // 16)]
    max_rows = 2 * (count_occurrences(sample, "\n") + 1) * len(data) // len(sample)
    offsets = allocate_array((2 * (min(max_rows * width, len(data)) + width),), np.int32)
    row_count = call_kernel("csv_kernel", "find_cells", len(data), ord(separator), width, len(offsets), data, offsets)
    if not row_count:
        return None
    offsets[2 * row_count * width] = len(data)
    return from_string_buffers(offsets[: 2 * row_count * width + 1], data)


def _extract_columns(cells: pa.Array, packing: Sequence[str | None]) -> _Block:
    """Return one chunk for each column of `cells`, the result of `_find_cells`."""
    stride, first_indices = 2 * len(packing), [2 * column for column, point in enumerate(packing) if point]
    packed_chunks = iter(pack_columns(cells, first_indices, stride, next(filter(None, packing), ".")))
    return [
        next(packed_chunks) if point else cells.take(to_arrow(np.arange(2 * column, len(cells), stride)))
        for column, point in enumerate(packing)
    ]
