"""Inference of a column's type from its name and its training rows."""

import re
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ledger.core.normalization import normalize_text
from ledger.core.vectors import Mask
from ledger.tables import cell_patterns
from ledger.tables.arrays import combine_chunks, encode_dictionary, get_byte_lengths, match_regex, to_arrow, to_numpy
from ledger.tables.cell_patterns import MISSING_MARKERS
from ledger.tables.parsing.packed_texts import PackedTexts
from ledger.tables.parsing.text_columns import clean_texts, normalize_texts
from ledger.tables.readers.cells import Cells
from ledger.tables.readers.raw_table import RawColumn

type ColumnType = Literal["number", "category", "identifier", "date", "empty"]

_HEAD_ROWS = 256
_SAMPLE_VALUES = 20_000
_MIN_DISTINCT_SHARE = 0.9
# A column with more distinct values than this holds measurements, not the labels of bands.
_MAX_BAND_COUNT = 20
_MIN_IDENTIFIERS = 4
_MIN_IDENTIFIERS_AMONG_BLANKS = 20

_ID_SUFFIX = "(?:id|no|nr|num|number|nummer|numara|numarasi|nosu)"
_ID_ENTITY = (
    "(?:customer|cust|client|policy|claim|user|account|member|order|invoice|case|file|record|row|patient|employee"
    "|transaction|loan|contract|product|item|passenger|müşteri|musteri|poliçe|police|dosya|hasar|kayit|sira|kunden"
    "|vertrags|schaden|policen)"
)
_ID_NAME = re.compile(rf"^id\b|\b{_ID_ENTITY}?{_ID_SUFFIX}$|^unnamed \d+$")
_DATE_NAME = re.compile(r"\b(?:date|dt|dob|tarih|tarihi|\w+ed (?:on|at))$|datum$|^date of\b")
_COMPACT_DATE = r"^(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:[.,]0)?$"
_SERIAL_DATE = r"^[2-5]\d{4}(?:[.,]\d+)?$"
_INTEGER = r"^(?:\d+(?:[.,]0+)?|[1-9]\d{0,2}(?:[., \x{a0}\x{202f}]\d{3})+(?:[.,]0+)?|\d[.,]?\d*[eE]\+\d+)$"


def _matches_name(pattern: re.Pattern[str], name: str) -> bool:
    """Return whether `pattern` matches the words of the column `name`, with or without splitting camel case."""
    split_name = re.sub(r"(?<=[a-zçğıöşü])(?=[A-Z])", " ", name.replace("#", " no "))
    return any(pattern.search(" ".join(re.findall(r"[^\W_]+", normalize_text(form)))) for form in (name, split_name))


def infer_column_type(column: RawColumn, training_mask: Mask | None, *, is_explicit: bool) -> ColumnType:
    """Infer the type of `column`. A mostly numeric column is "number", so that parsing rejects its other cells.

    Args:
        column: The column to classify.
        training_mask: The rows to inspect, or None for all.
        is_explicit: Whether the user selected the column. Its name is then ignored, and it is never an identifier.
    """
    cells = column.cells
    if pa.types.is_temporal(cells.storage.type) and not pa.types.is_duration(cells.storage.type):
        return "date"
    is_exported_index = column.position == 1 and not column.header.strip()
    has_id_name = not is_explicit and (is_exported_index or _matches_name(_ID_NAME, column.name))
    has_date_name = not is_explicit and _matches_name(_DATE_NAME, column.name)
    is_plain = isinstance(cells.storage, PackedTexts) and not cells.storage.has_other_texts()
    if is_plain and not (has_id_name or has_date_name):
        return "number"
    head = _select_training_cells(cells.slice(0, _HEAD_ROWS), training_mask)
    if not (has_id_name or has_date_name) and _is_numeric_head(head):
        return _classify_numbers(cells)
    if len(column) > _SAMPLE_VALUES and head.is_text and _is_date_head(head):
        return "date"

    if cells.is_numeric and not (has_id_name or has_date_name):
        return "empty" if _select_training_cells(cells, training_mask).find_blanks().all() else "number"
    codes, values = cells.dictionary_encoding
    codes = codes if training_mask is None else codes[training_mask]
    values = clean_texts(values)
    counts = np.bincount(codes, minlength=len(values)) * ~cell_patterns.is_missing(values, MISSING_MARKERS)
    present_count = int(counts.sum())
    if not present_count:
        return "empty"
    used_codes = np.flatnonzero(counts)
    distinct_count, stride = len(used_codes), max(1, len(used_codes) // _SAMPLE_VALUES)
    values, counts = values.take(to_arrow(used_codes[::stride])), counts[used_codes[::stride]]
    if stride == 1:
        distinct_count = len(encode_dictionary(normalize_texts(values))[1])
    is_nearly_unique = distinct_count >= _MIN_DISTINCT_SHARE * present_count

    if 2 * counts[cell_patterns.is_date(values)].sum() > counts.sum():
        return "date"
    if has_date_name and (match_regex(values, _COMPACT_DATE).all() or match_regex(values, _SERIAL_DATE).all()):
        return "date"
    number_mask = match_regex(values, cell_patterns.NUMBER)
    if has_id_name and is_nearly_unique and (match_regex(values, _INTEGER) | ~number_mask).all():
        return "identifier"
    numeric_mask = match_regex(cell_patterns.strip_symbols(values), f"{cell_patterns.NUMBER}|{cell_patterns.INFINITY}")
    if is_nearly_unique or distinct_count > _MAX_BAND_COUNT:
        numeric_mask |= match_regex(values, cell_patterns.NUMBER_WITH_UNIT) & ~match_regex(values, cell_patterns.CODE)
    elif _has_only_bands(values, counts, ~numeric_mask & ~cell_patterns.is_missing(values)):
        return "category"
    if 2 * counts[numeric_mask].sum() >= counts.sum() or 2 * np.count_nonzero(numeric_mask) > len(values):
        return _classify_numbers(cells)
    min_identifiers = max(_MIN_IDENTIFIERS, min(len(codes), _MIN_IDENTIFIERS_AMONG_BLANKS))
    is_identifier = is_nearly_unique and (has_id_name or present_count >= min_identifiers) and not is_explicit
    return "identifier" if is_identifier else "category"


def _has_only_bands(values: pa.Array, counts: NDArray[Any], word_mask: Mask) -> bool:
    """Return whether the `values` in `word_mask` are labels such as 3+, and occur too often to be one mistake."""
    return bool(counts[word_mask].sum() > 1 and match_regex(values, cell_patterns.BAND)[word_mask].all())


def _classify_numbers(cells: Cells) -> ColumnType:
    """Return "category" if two of the numeric `cells` differ only in leading zeros, as the codes 007 and 7 do."""
    if not cells.is_text or match_regex(cells.storage.slice(0, _HEAD_ROWS), r"\d[.,]\d").any():
        return "number"
    if not cells.match_non_numbers(_find_zero_padded_integers).any():
        return "number"
    texts = cell_patterns.trim_whitespace(cells.values)
    integers = pc.unique(texts.filter(pc.ascii_is_decimal(texts)))
    return "category" if len(pc.unique(pc.ascii_ltrim(integers, "0"))) < len(integers) else "number"


def _find_zero_padded_integers(texts: pa.ChunkedArray) -> Mask:
    texts = cell_patterns.trim_whitespace(texts)
    mask: Mask = to_numpy(pc.starts_with(texts, "0")) & (get_byte_lengths(texts) > 1)
    return mask & to_numpy(pc.ascii_is_decimal(texts)) if mask.any() else mask


def _select_training_cells(cells: Cells, training_mask: Mask | None) -> Cells:
    return cells if training_mask is None else cells.filter(to_arrow(training_mask[: len(cells.storage)]))


def _is_date_head(head: Cells) -> bool:
    return len(head.values) > _HEAD_ROWS // 2 and bool(cell_patterns.is_date(combine_chunks(head.values)).all())


def _is_numeric_head(head: Cells) -> bool:
    """Return whether `head` is clearly numeric, which saves counting the distinct values of a long column."""
    if not head.is_text:
        return head.is_numeric and not head.find_blanks().all()
    texts = cell_patterns.trim_whitespace(combine_chunks(head.values))
    present_texts = texts.filter(to_arrow(~cell_patterns.is_missing(texts, MISSING_MARKERS)))
    if 4 * len(present_texts) <= len(texts):
        return False
    try:
        present_texts.cast(pa.float64())
    except pa.ArrowInvalid:
        return bool(match_regex(present_texts, cell_patterns.NUMBER).all())
    return True
