"""Detection of rows that describe a table instead of belonging to it: totals, and units below the header."""

import copy
from collections.abc import Collection, Sequence
from itertools import batched

import numpy as np

from ledger.core.normalization import normalize_text
from ledger.core.vectors import Floats
from ledger.errors import TableError
from ledger.tables.arrays import match_regex, to_string_array
from ledger.tables.cell_patterns import NUMBER, NUMERIC_MISSING_MARKERS
from ledger.tables.parsing.numbers import parse_floats
from ledger.tables.readers.raw_table import RawColumn, RawTable

TOTAL_WORD = (
    r"^(?:(?:grand|genel|sub|ara) ?-?)?(?:totals?|toplam|toplamlar|sum|summe|gesamt|gesamtsumme|gesamtergebnis"
    r"|insgesamt|ergebnis|zwischensumme|average|mean|ortalama|mittelwert|durchschnitt)(?: ?[:(].*)?$"
)
_SUBTOTAL = r"(?i)^\s*(?:sub ?-?total|ara toplam|zwischensumme|grand total|genel toplam)\b"
_TAIL_ROWS = 3
_WINDOW_ROWS = 50
_BATCH_COLUMNS = 100
_MIN_ADDENDS = 3
# No data row is by chance both the sum of all others and this many times the largest of them.
_CONCLUSIVE_SUM_RATIO = 10
# A spreadsheet sums unrounded values, but exports rounded ones.
_RELATIVE_TOLERANCE = 1e-4
# For each decimal separator, the translation that makes a number acceptable to float().
_FLOAT_TRANSLATIONS = frozendict(
    {decimal: str.maketrans(decimal, ".", f"{thousands}()−'’ \u00a0\u202f") for decimal, thousands in (".,", ",.")}
)


def reject_summary_rows(
    raw_table: RawTable, used_columns: Sequence[RawColumn], categorical_columns: Collection[RawColumn] = ()
) -> None:
    """Raise `TableError` if `raw_table` has a row of units, subtotals or totals.

    Args:
        raw_table: The table to check.
        used_columns: The input and label columns.
        categorical_columns: Those of `used_columns` in which a word above numbers is known not to be a unit.
    """
    if len(raw_table) < 2:
        return
    _reject_units_row([column for column in used_columns if column not in categorical_columns])
    first_column = raw_table.columns[0]
    if first_column.cells.is_text and not _is_all_numeric([first_column.get_cell_text(row) for row in (0, 1)]):
        subtotal_mask = first_column.cells.match_non_numbers(lambda texts: match_regex(texts, _SUBTOTAL))
        if subtotal_mask.any():
            raise _build_totals_error(first_column, int(subtotal_mask.argmax()))
    for row in sorted({0, *range(max(0, len(raw_table) - _TAIL_ROWS), len(raw_table))}):
        _reject_named_total(raw_table, used_columns, row)
    last_row = len(raw_table) - 1
    if sum_ratios := {column: ratio for column in used_columns if (ratio := _compute_sum_ratio(column, last_row)) > 1}:
        has_only_sums = len(used_columns) > 1 and all(
            column in sum_ratios or not column.get_cell_text(last_row) for column in used_columns
        )
        if has_only_sums or max(sum_ratios.values()) >= _CONCLUSIVE_SUM_RATIO:
            raise _build_totals_error(next(iter(sum_ratios)), last_row)


def _build_totals_error(column: RawColumn, row: int) -> TableError:
    return column.build_cell_error(row, "indicates a totals row, not a row of data. Delete the row.")


def _is_all_numeric(texts: Sequence[str]) -> bool:
    """Return whether `texts` has at least one number, and otherwise only missing values."""
    present_texts = [text for text in texts if text.lower() not in NUMERIC_MISSING_MARKERS]
    return bool(present_texts) and bool(match_regex(to_string_array(present_texts), NUMBER).all())


def _get_cell_texts(column: RawColumn, start: int, count: int) -> list[str]:
    return [text.strip() for text in column.cells.slice(start, count).to_text().to_pylist()]


def _reject_units_row(columns: Sequence[RawColumn]) -> None:
    """Raise `TableError` if the first row of `columns` has no number, and has a word above numbers."""
    first_texts: list[str] = []
    for batch in batched(columns, _BATCH_COLUMNS, strict=False):
        first_texts += (texts := [column.get_cell_text(0) for column in batch])
        if match_regex(to_string_array(texts), NUMBER).any():
            return
    for column, text in zip(columns, first_texts, strict=True):
        is_word = text.lower() not in NUMERIC_MISSING_MARKERS and not text[0].isdigit() and not text.startswith("#")
        if is_word and len(column) > 2 and _is_all_numeric(_get_cell_texts(column, 1, _WINDOW_ROWS)):
            raise column.build_cell_error(
                0, "is not a number, so this looks like a row of units or a second header. Delete the row."
            )


def _reject_named_total(raw_table: RawTable, used_columns: Sequence[RawColumn], row: int) -> None:
    """Raise `TableError` if `row` starts with a word such as Total, and differs from its neighbours in another way.

    The word alone is not enough, because it may be a real category.
    """
    word_column = next((column for column in raw_table.columns if column.get_cell_text(row)), None)
    word = normalize_text(word_column.get_cell_text(row)) if word_column and word_column.cells.is_text else ""
    if word_column is None or not word[:1].isalpha() or not match_regex(to_string_array([word]), TOTAL_WORD)[0]:
        return
    start = max(0, row - _WINDOW_ROWS)
    count = min(_WINDOW_ROWS + 1, len(raw_table) - start)

    def list_neighbours(column: RawColumn) -> list[str]:
        return [text for index, text in enumerate(_get_cell_texts(column, start, count), start) if index != row]

    def is_unexpected_blank(column: RawColumn) -> bool:
        return not column.get_cell_text(row) and all(list_neighbours(column)[:-_TAIL_ROWS] or [""])

    neighbours = list_neighbours(word_column)
    if word in map(normalize_text, neighbours):
        return
    if (
        _is_all_numeric(neighbours)
        or any(map(is_unexpected_blank, raw_table.columns))
        or any(_compute_sum_ratio(column, row) > 1 for column in used_columns)
        or (len(set(neighbours)) == count - 1 > _WINDOW_ROWS // 5)
    ):
        raise _build_totals_error(word_column, row)


def _parse_rows(column: RawColumn, start: int, stop: int, decimal_separator: str) -> Floats:
    if stop - start < len(column):
        cells = column.cells.slice(start, stop - start)
        column = copy.replace(column, cells=cells, row_numbers=column.row_numbers[start:stop])
    return parse_floats(column, decimal_separator, allow_infinity=False)[0]


def _estimate_magnitude(text: str, decimal_separator: str) -> float:
    try:
        return abs(float(text.rstrip("-").translate(_FLOAT_TRANSLATIONS[decimal_separator])))
    except ValueError:
        return 0


def _compute_sum_ratio(column: RawColumn, row: int) -> float:
    """If the cell at `row` is the sum of the cells above it, return its ratio to the largest of them. Otherwise 0."""
    if row < _MIN_ADDENDS:
        return 0
    start = max(0, row - _WINDOW_ROWS)
    *preceding_texts, total_text = _get_cell_texts(column, start, row + 1 - start)
    for decimal_separator in ".," if column.cells.is_text else ".":
        # A comparison with the preceding rows rules out nearly every column without parsing it.
        magnitude = _estimate_magnitude(total_text, decimal_separator)
        if any(_estimate_magnitude(text, decimal_separator) >= magnitude for text in preceding_texts):
            continue
        try:
            if start:
                _parse_rows(column, start, row + 1, decimal_separator)  # A few rows reveal the wrong separator sooner.
            numbers = _parse_rows(column, 0, row + 1, decimal_separator)
        except TableError:
            continue
        addends, total = numbers[:-1], float(numbers[-1])
        tolerance = _RELATIVE_TOLERANCE * abs(total)
        with np.errstate(over="ignore", invalid="ignore"):
            if np.count_nonzero(addends) >= _MIN_ADDENDS and abs(addends.sum() - total) <= tolerance:
                return abs(total) / float(np.abs(addends).max())
    return 0
