"""Detection of where a table starts among the first rows of a file, and of whether it has a header."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median_high
from typing import Literal, Self

import numpy as np

from ledger.core.normalization import normalize_text
from ledger.errors import Parameter, TableError
from ledger.schema.table_metadata import ReadOptions
from ledger.tables import cell_patterns
from ledger.tables.arrays import match_regex, to_string_array

SAMPLE_ROWS = 200
_SAMPLE_COLUMNS = 64
_MAX_TITLE_ROWS = 20
# A sample of at most this many rows may not contain every category of a column.
_SMALL_SAMPLE_ROWS = 10

type RowRole = Literal["header", "data", "ambiguous"]


@dataclass(frozen=True)
class HeaderHint:
    """What the caller knows: the normalized `names` that the header must contain, or that training had no header."""

    names: frozenset[str] = frozenset()
    is_headerless: bool = False

    @classmethod
    def from_selectors(cls, selectors: Iterable[str | int | None]) -> Self:
        """Return a hint with the names among `selectors`. One that may be a position says nothing of the header."""
        names = (selector for selector in selectors if isinstance(selector, str) and not selector.strip().isdigit())
        return cls(frozenset(map(normalize_text, names)))

    def matches_row(self, row: Sequence[str]) -> bool:
        """Return whether `row` has at least half of `names`, so that a misspelled name is reported as missing."""
        if not 0 < len(self.names) <= 2 * len(row):
            return False
        return 2 * len(self.names & set(map(normalize_text, row))) >= len(self.names)


@dataclass(frozen=True)
class TableLayout:
    """The 0-based indices, among the rows of a file, of the header and of the first data row."""

    header_index: int | None
    data_index: int

    @property
    def header_row(self) -> int | None:
        """The 1-based line number of the header."""
        return None if self.header_index is None else self.header_index + 1


def count_nonblank(row: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, row)))


def build_empty_source_error(source_name: str) -> TableError:
    return TableError(f"{source_name} is empty. Pass a table with a header and at least one row.")


class _RowSample:
    """The first rows, with each cell classified as a value (a number or a date), a word, or missing."""

    def __init__(self, rows: Sequence[Sequence[str]]) -> None:
        width = min(max(map(len, rows)), _SAMPLE_COLUMNS)
        truncated_rows = (row if len(row) <= width else [*row[: width - 1], row[-1]] for row in rows)
        self.rows = [[cell.strip() for cell in row] + [""] * (width - len(row)) for row in truncated_rows]
        cells = to_string_array(cell for row in self.rows for cell in row)
        self.value_mask = (match_regex(cells, cell_patterns.NUMBER) | cell_patterns.is_date(cells)).reshape(-1, width)
        self.word_mask = ~self.value_mask & ~cell_patterns.is_missing(cells).reshape(-1, width)

    def classify_row(self, index: int) -> RowRole:
        """Classify the row at `index` by comparing its cells with those below it."""
        if index + 1 == len(self.rows):
            return "ambiguous" if self.value_mask[index].any() else "header"
        value_counts, word_counts = self.value_mask[index + 1 :].sum(axis=0), self.word_mask[index + 1 :].sum(axis=0)
        value_column_mask = (value_counts > 0) & (value_counts >= word_counts)
        values = [self.rows[index][column] for column in np.flatnonzero(self.value_mask[index] & value_column_mask)]
        if (self.word_mask[index] & value_column_mask).any():
            return "ambiguous" if values else "header"
        repeats = [self._is_repeated_below(index, column) for column in np.flatnonzero(self.word_mask[index]).tolist()]
        if values:
            may_be_names = all(map(str.isdecimal, values)) and len(set(values)) == len(values)
            return "ambiguous" if may_be_names and (False in repeats or _is_name_sequence(values)) else "data"
        is_large_sample = len(self.rows) > _SMALL_SAMPLE_ROWS
        if True in repeats:
            return "data" if all(repeats) and is_large_sample else "ambiguous"
        return "header" if False in repeats and is_large_sample else "ambiguous"

    def _is_repeated_below(self, index: int, column: int) -> bool | None:
        """Return whether the cell in row `index` recurs in `column`, or None if the other cells rarely recur either."""
        counts = Counter(normalize_text(row[column]) for row in self.rows[index + 1 :])
        if normalize_text(self.rows[index][column]) in counts:
            return True
        return False if len(counts) * 2 <= counts.total() else None


def _is_name_sequence(cells: Sequence[str]) -> bool:
    """Return whether `cells` are consecutive integers that commonly name columns, such as 0, 1, 2 or 2025, 2026."""
    if any(len(cell) > 4 for cell in cells):
        return False
    first = int(cells[0])
    is_plausible = len(cells) >= 3 if first <= 1 else len(cells) >= 2 and 1900 <= first <= 2100
    return is_plausible and [int(cell) for cell in cells] == list(range(first, first + len(cells)))


def detect_header(
    source_name: str, rows: Sequence[Sequence[str]], options: ReadOptions, header_hint: HeaderHint
) -> TableLayout:
    """Locate the header and the first data row among `rows`, the first rows of a file.

    The table starts at its first full row. That row is a header if it has words above numbers or dates.
    `options.header_row` and `options.no_header` override the detection, and `header_hint` guides it.

    Raises:
        TableError: The file is empty, `options.header_row` is blank, or the first row is ambiguous.
    """
    if options.header_row is not None:
        if options.header_row > len(rows) or not count_nonblank(rows[options.header_row - 1]):
            raise TableError(
                t"{source_name} has no column names on line {options.header_row}. Correct {Parameter('header_row')}."
            )
        return TableLayout(options.header_row - 1, options.header_row)
    line_indices = [index for index, row in enumerate(rows) if count_nonblank(row)]
    if not line_indices:
        raise build_empty_source_error(source_name)

    # From here on, an index counts nonblank rows only.
    nonblank_rows = [rows[line_index] for line_index in line_indices]
    sample, cell_counts = _RowSample(nonblank_rows), [count_nonblank(row) for row in nonblank_rows]
    typical_count = median_high(cell_counts[len(cell_counts) // 2 :])
    first_full_index = next(
        index
        for index, count in enumerate(cell_counts)
        if count + (count > 1 and not sample.rows[index][0]) >= typical_count
    )
    # Above the data, only a single text cell is certainly a title: anything more may be a row with blanks.
    start_index = next(
        index
        for index in range(first_full_index + 1)
        if index == first_full_index or cell_counts[index] > 1 or sample.value_mask[index].any()
    )

    def build_layout(index: int, *, has_header: bool) -> TableLayout:
        line_index = line_indices[index]
        return TableLayout(line_index, line_index + 1) if has_header else TableLayout(None, line_index)

    if options.no_header:
        return build_layout(start_index, has_header=False)
    candidate_indices = range(min(len(nonblank_rows), first_full_index + _MAX_TITLE_ROWS))
    for index in sorted(candidate_indices, key=lambda index: -cell_counts[index]):
        if cell_counts[index] * 2 > typical_count and header_hint.matches_row(nonblank_rows[index]):
            role = sample.classify_row(index)
            if role == "header" or (index <= first_full_index and (role == "ambiguous" or len(header_hint.names) > 2)):
                return build_layout(index, has_header=True)
    if sample.classify_row(first_full_index) == "header":
        return build_layout(first_full_index, has_header=True)
    role, start_row = sample.classify_row(start_index), sample.rows[start_index]
    is_numbered = len(nonblank_rows) > 1 and all(cell == str(position) for position, cell in enumerate(start_row, 1))
    if role == "ambiguous" and (is_numbered or not header_hint.is_headerless):
        raise _build_ambiguous_row_error(source_name, start_row, line_indices[start_index] + 1)
    return build_layout(start_index, has_header=role == "header")


def _build_ambiguous_row_error(source_name: str, row: Sequence[str], line_number: int) -> TableError:
    header_options = t"{Parameter('header_row', line_number)} or {Parameter('no_header', True)}"
    if len(row) == 1 and " " in row[0]:
        return TableError(
            t"{source_name} reads as one column. If spaces separate its cells, pass {Parameter('separator', 'space')}; "
            t"otherwise pass {header_options}."
        )
    return TableError(
        t"{source_name}, line {line_number}: this row may be either the header or the first row of data. "
        t"Pass {header_options}."
    )
