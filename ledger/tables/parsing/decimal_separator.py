"""Detection of the decimal separator, which is the same for every column of a table."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ledger.errors import Parameter
from ledger.tables import cell_patterns
from ledger.tables.arrays import count_occurrences, match_regex, to_string_buffers
from ledger.tables.parsing.packed_texts import PackedTexts
from ledger.tables.readers.cells import Cells
from ledger.tables.readers.raw_table import RawColumn, RawTable

_SAMPLE_CELLS = 4_000


def detect_decimal_separator(raw_table: RawTable, numeric_columns: Sequence[RawColumn]) -> str | None:
    """Return the decimal separator of `numeric_columns`, or None if none of their cells has a point or a comma.

    The `decimal` option wins. Otherwise the evidence is taken, in order, from the first cells of `numeric_columns`,
    from all of their cells, and from the other columns of `raw_table` that contain only amounts.

    Raises:
        TableError: A cell such as 1,234 is ambiguous, and no other cell resolves it.
    """
    if raw_table.metadata.options.decimal:
        return raw_table.metadata.options.decimal
    text_columns = [column for column in numeric_columns if column.cells.is_text]
    sample_rows = 1 + _SAMPLE_CELLS // max(len(text_columns), 1)
    samples = [column.cells.slice(0, sample_rows).to_number_text() for column in text_columns]
    if separator := _find_majority_separator(samples):
        return separator
    punctuated_columns = [column for column in text_columns if _is_punctuated(column.cells)]
    if not punctuated_columns:
        return None
    if separator := _find_majority_separator([column.cells.to_number_text() for column in punctuated_columns]):
        return separator
    numeric_positions = {column.position for column in numeric_columns}
    other_amounts = [
        column.cells.to_number_text()
        for column in raw_table.columns
        if column.cells.is_text and column.position not in numeric_positions and _has_only_amounts(column)
    ]
    if separator := _find_majority_separator(other_amounts):
        return separator
    # In a comma-separated file, a point is taken as the decimal separator.
    ambiguous_pattern = "[,]" if raw_table.metadata.separator == "," else "[.,]"
    for column in punctuated_columns:
        texts = cell_patterns.strip_symbols(cell_patterns.trim_whitespace(column.cells.to_number_text()))
        if (ambiguous_mask := match_regex(texts, ambiguous_pattern) & match_regex(texts, cell_patterns.NUMBER)).any():
            raise column.build_cell_error(
                int(ambiguous_mask.argmax()),
                t"may have a decimal separator or a thousands separator, and no other cell shows which. "
                t"Pass {Parameter('decimal', '.')} or {Parameter('decimal', ',')} to set the decimal separator.",
            )
    return "."


def _is_punctuated(cells: Cells) -> bool:
    if isinstance(cells.storage, PackedTexts):
        return cells.storage.has_plain_fractions() or _has_point_or_comma(cells.storage.get_other_texts())
    return _has_point_or_comma(cells.to_number_text())


def _has_point_or_comma(texts: pa.ChunkedArray) -> bool:
    return any(
        count_occurrences(to_string_buffers(chunk)[1], character) for character in ".," for chunk in texts.chunks
    )


def _has_only_amounts(column: RawColumn) -> bool:
    """Return whether `column` is numeric. Cells that all look like 123.456.789 may be reference numbers instead."""
    texts = cell_patterns.trim_whitespace(column.cells.to_number_text())
    numeric_mask = match_regex(texts, cell_patterns.NUMBER) | cell_patterns.is_missing(texts)
    return bool(numeric_mask.all()) and not match_regex(texts, r"^\d+(\.\d{3}){2,}$").all()


def _find_majority_separator(columns: Sequence[pa.ChunkedArray]) -> str | None:
    """Return the decimal separator of most unambiguous cells in `columns`, or None if there is no such cell."""
    chunks = [chunk for column in columns for chunk in column.chunks]
    texts = cell_patterns.trim_whitespace(pa.chunked_array(chunks, pa.string()))
    if not _has_point_or_comma(texts):
        return None
    texts = cell_patterns.strip_symbols(texts)
    point_mask, comma_mask = (match_regex(texts, cell_patterns.NUMBER_BY_SEPARATOR[separator]) for separator in ".,")
    point_count, comma_count = np.count_nonzero(point_mask & ~comma_mask), np.count_nonzero(comma_mask & ~point_mask)
    if not point_count + comma_count:
        return None
    return "." if point_count >= comma_count else ","
