"""Parsing of raw columns as categories, identifiers and verbatim text."""

import re
import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ledger.core.normalization import normalize_text
from ledger.tables import cell_patterns
from ledger.tables.arrays import (
    choose_integer_dtype,
    combine_chunks,
    encode_dictionary,
    match_regex,
    to_arrow,
    to_numpy,
    to_string_buffers,
    transform_where,
)
from ledger.tables.quoting import sanitize_text
from ledger.tables.readers.raw_table import RawColumn
from ledger.tables.table import TextColumn

# An export writes the integers of a column that has blanks as floats: 12.0.
_INTEGER_AS_FLOAT = r"^(-?\d+)[.,]0$"
_DECIMAL_COMMA = r"^(-?\d+),(\d+)$"
_REWRITTEN_NUMBER = re.compile(f"{_INTEGER_AS_FLOAT}|{_DECIMAL_COMMA}")


def _clean_text(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def clean_texts(texts: pa.Array) -> pa.Array:
    """Return `texts` trimmed and in Unicode NFC."""
    data = to_string_buffers(texts)[1]
    is_ascii = data.max(initial=0) < 0x80
    if not is_ascii or data.min(initial=0xFF) <= ord(" "):
        texts = cell_patterns.trim_whitespace(texts)
    if is_ascii:
        return texts
    return transform_where(texts, match_regex(texts, r"[^\x00-\x{2ff}]"), _clean_text)


def normalize_texts(texts: pa.Array) -> pa.Array:
    """Return `normalize_text` of each of `texts`, calling Python only where ASCII lowercasing is not enough."""
    return transform_where(pc.ascii_lower(texts), match_regex(texts, r"[^ -~]|  |^ | $"), normalize_text)


def reject_uncalculated(column: RawColumn) -> None:
    """Raise `TableError` if `column` has a worksheet formula that was saved without its result."""
    if not column.cells.has_placeholders:
        return
    if (mask := to_numpy(pc.starts_with(column.cells.values, cell_patterns.UNCALCULATED))).any():
        example = sanitize_text(column.get_cell_text(int(mask.argmax())).removeprefix(cell_patterns.UNCALCULATED))
        raise column.build_error(
            f"it has formulas that were saved without their results ({np.count_nonzero(mask):,}, such as {example}). "
            "Open the workbook in Excel or LibreOffice, recalculate it and save it again."
        )


def _merge_equal_keys(name: str, codes: NDArray[Any], texts: pa.Array, keys: pa.Array) -> TextColumn:
    """Build a column with one code for each of the distinct `keys`, in sorted order, with the first of its `texts`."""
    key_codes, distinct_keys = encode_dictionary(keys)
    order = to_numpy(pc.sort_indices(distinct_keys)).astype(np.intp)
    ranks = np.empty(len(order), choose_integer_dtype(len(order)))
    ranks[order] = np.arange(len(order))
    first_indices = np.empty(len(order), np.intp)
    first_indices[key_codes[::-1]] = np.arange(len(key_codes))[::-1]
    sorted_indices = to_arrow(first_indices[order])
    return TextColumn(name, ranks[key_codes].take(codes), texts.take(sorted_indices), keys.take(sorted_indices))


def parse_categories(column: RawColumn, decimal_separator: str | None = None) -> TextColumn:
    """Parse `column` as case-insensitive categories. 12.0 is 12, and 1,5 is 1.5 if `decimal_separator` is a comma."""
    reject_uncalculated(column)
    codes, texts = column.cells.dictionary_encoding
    texts = clean_texts(texts)
    texts = pc.replace_substring_regex(texts, _INTEGER_AS_FLOAT, r"\1")
    if decimal_separator == ",":
        texts = pc.replace_substring_regex(texts, _DECIMAL_COMMA, r"\1.\2")
    return _merge_equal_keys(column.name, codes, texts, normalize_texts(texts))


def is_canonical_category(text: str) -> bool:
    """Return whether `parse_categories` certainly leaves a cell with `text` unchanged."""
    return text.isprintable() and text == _clean_text(text) and not _REWRITTEN_NUMBER.match(text)


def parse_verbatim(column: RawColumn) -> TextColumn:
    """Parse `column` as text with no normalization."""
    reject_uncalculated(column)
    codes, texts = column.cells.dictionary_encoding
    return _merge_equal_keys(column.name, codes, texts, texts)


def parse_ids(column: RawColumn) -> TextColumn:
    """Parse `column` as identifiers, in which case and leading zeros are significant. Each row has its own code."""
    reject_uncalculated(column)
    texts = clean_texts(combine_chunks(column.cells.to_text()))
    float_mask = to_numpy(pc.ends_with(texts, ".0")) | to_numpy(pc.ends_with(texts, ",0"))
    keys = pc.replace_substring_regex(texts, _INTEGER_AS_FLOAT, r"\1") if float_mask.any() else texts
    return TextColumn(column.name, np.arange(len(column), dtype=choose_integer_dtype(len(column))), texts, keys)


def to_id_key(identifier: str) -> str:
    """Return the key that `parse_ids` gives to a cell containing `identifier`."""
    return re.sub(_INTEGER_AS_FLOAT, r"\1", _clean_text(identifier), flags=re.ASCII)
