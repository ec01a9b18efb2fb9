"""A source as named columns of unparsed cells."""

import copy
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from string.templatelib import Template

import numpy as np
from numpy.typing import NDArray

from ledger.core.normalization import normalize_text
from ledger.core.vectors import Mask
from ledger.errors import Parameter, TableError
from ledger.schema.table_metadata import WORKBOOK_FORMATS, SourceMetadata
from ledger.tables import limits
from ledger.tables.arrays import to_arrow
from ledger.tables.quoting import format_quoted
from ledger.tables.readers.cells import Cells

_MAX_LISTED_NAMES = 30


@dataclass(frozen=True, eq=False)
class RawColumn:
    """One unparsed column, with what an error message needs to locate a cell.

    Attributes:
        source_name: The name of the file or DataFrame in messages.
        position: The 1-based position in the table.
        header: The header cell, verbatim.
        cells: The data cells.
        row_numbers: The 1-based data row number of each cell.
    """

    source_name: str
    position: int
    header: str
    cells: Cells
    row_numbers: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.row_numbers)

    @cached_property
    def name(self) -> str:
        """The header in NFC with collapsed whitespace, or the position if the header is blank."""
        valid_header = self.header.encode(errors="replace").decode()
        return " ".join(unicodedata.normalize("NFC", valid_header).split()) or str(self.position)

    @property
    def location(self) -> str:
        """The source and the column, as a message names them."""
        return f"{self.source_name}, column {format_quoted(self.name)}"

    def get_cell_text(self, row: int) -> str:
        """Return the trimmed text at index `row`."""
        return str(self.cells.slice(row, 1).to_text()[0].as_py()).strip()

    def build_error(self, message: str | Template) -> TableError:
        """Return an error about the column, with `message` after its location."""
        return TableError(t"{self.location}: {message}")

    def build_cell_error(self, row: int, message: str | Template) -> TableError:
        """Return an error about the cell at index `row`. The quoted cell is the subject of `message`."""
        location = f"{self.source_name}, row {self.row_numbers[row]}, column {format_quoted(self.name)}"
        return TableError(t"{location}: {format_quoted(self.get_cell_text(row))} {message}")


@dataclass(frozen=True, eq=False)
class RawTable:
    """The unparsed `columns` of one source. `metadata` records how it was read."""

    source_name: str
    columns: tuple[RawColumn, ...]
    metadata: SourceMetadata

    def __len__(self) -> int:
        return len(self.columns[0])

    def filter_rows(self, mask: Mask) -> RawTable:
        """Return the rows that `mask` selects. They keep their row numbers."""
        if mask.all():
            return self
        arrow_mask, row_numbers = to_arrow(mask), self.columns[0].row_numbers[mask]
        columns = tuple(
            copy.replace(column, cells=column.cells.filter(arrow_mask), row_numbers=row_numbers)
            for column in self.columns
        )
        return copy.replace(self, columns=columns)

    @cached_property
    def _columns_by_name(self) -> dict[str, list[RawColumn]]:
        columns_by_name: dict[str, list[RawColumn]] = {}
        for column in self.columns:
            columns_by_name.setdefault(normalize_text(column.name), []).append(column)
        return columns_by_name

    def find_columns_by_name(self, name: str) -> list[RawColumn]:
        """Return the columns whose normalized name equals that of `name`."""
        return self._columns_by_name.get(normalize_text(name), [])

    def find_columns(self, selector: str | int) -> list[RawColumn]:
        """Return the columns named `selector`, or else the column at that 1-based position, or else none."""
        text = str(selector).strip()
        is_position = text.isascii() and text.isdigit() and len(text) < 10 and 1 <= int(text) <= len(self.columns)
        return self.find_columns_by_name(text) or ([self.columns[int(text) - 1]] if is_position else [])

    def get_column(self, selector: str | int, parameter: str | None = None) -> RawColumn:
        """Return the column with the name or position `selector`, which is the value of the API's `parameter`.

        Raises:
            TableError: No column matches, or several do.
        """
        return self._require_single_match(self.find_columns(selector), selector, parameter)

    def get_column_by_name(self, name: str, *, prefer_exact: bool = False) -> RawColumn:
        """Return the column called `name`. With `prefer_exact`, a verbatim header decides between x and X."""
        matches = self.find_columns_by_name(name)
        if len(matches) != 1 and prefer_exact:
            matches = [column for column in self.columns if column.header == name] or matches
            # LightGBM knows a feature only by its name with underscores in place of spaces.
            matches = matches or [column for column in self.columns if column.name.replace(" ", "_") == name]
        return self._require_single_match(matches, name)

    def _require_single_match(
        self, matches: Sequence[RawColumn], selector: str | int, parameter: str | None = None
    ) -> RawColumn:
        """Return the only one of `matches`, the result of a search for `selector`, or raise `TableError`."""
        if not matches:
            raise self._build_missing_column_error(selector, parameter)
        if len(matches) > 1:
            raise TableError(
                f"{self.source_name}: columns {matches[0].position} and {matches[1].position} have the same name, "
                f"{format_quoted(matches[0].name)}. Rename one of them."
            )
        return matches[0]

    def _build_missing_column_error(self, selector: str | int, parameter: str | None) -> TableError:
        names = ", ".join(format_quoted(column.name) for column in self.columns[:_MAX_LISTED_NAMES])
        if len(self.columns) > _MAX_LISTED_NAMES:
            names += f" and {len(self.columns) - _MAX_LISTED_NAMES} more"
        hint = t""
        if self.metadata.format in ("csv", *WORKBOOK_FORMATS):
            header_row = self.metadata.header_row
            header = "no header" if header_row is None else f"its header on line {header_row}"
            format_option = Parameter("separator" if self.metadata.format == "csv" else "sheet")
            hint = t" It was read with {header}; if that is wrong, pass {Parameter('header_row')} or {format_option}."
        return TableError(
            t"{self.source_name} has no column {format_quoted(str(selector))}. Its columns are {names}.{hint}",
            parameter=parameter,
        )


def build_raw_table(
    source_name: str,
    headers: Sequence[str] | None,
    column_cells: Iterable[Cells],
    metadata: SourceMetadata,
    *,
    keep_blanks: bool = False,
) -> RawTable:
    """Build a table from the output of a reader, and number its rows and columns from 1.

    Args:
        source_name: The name of the source in messages.
        headers: The header cells, or None to name each column by its position.
        column_cells: The data cells of each column.
        metadata: How the source was read.
        keep_blanks: Keep blank rows, and blank unnamed columns at the left and right edges. By default they are
            dropped before numbering.

    Raises:
        TableError: The table has no data rows or exceeds a size limit.
    """
    columns = list(column_cells)
    names = [*(headers or ()), *[""] * len(columns)][: len(columns)]
    for edge in (-1, 0):
        while columns and not keep_blanks and not names[edge].strip() and columns[edge].find_blanks().all():
            del columns[edge], names[edge]
    limits.check_shape(source_name, len(columns[0].storage) if columns else 0, len(columns))
    if columns and not keep_blanks and (blank_mask := _find_blank_rows(columns)).any():
        nonblank_mask = to_arrow(~blank_mask)
        columns = [cells.filter(nonblank_mask) for cells in columns]
    if not columns or not len(columns[0].storage):
        raise TableError(f"{source_name} has no rows of data. Pass a table with at least one row below its header.")
    if headers is None:
        names = [str(position) for position in range(1, len(columns) + 1)]
    row_numbers = np.arange(1, len(columns[0].storage) + 1, dtype=np.int64)
    raw_columns = tuple(
        RawColumn(source_name, index + 1, names[index], cells, row_numbers) for index, cells in enumerate(columns)
    )
    return RawTable(source_name, raw_columns, metadata)


def _find_blank_rows(columns: Sequence[Cells]) -> Mask:
    blank_mask = columns[0].find_blanks().copy()
    for cells in columns[1:]:
        if not blank_mask.any():
            break
        blank_mask[blank_mask] = cells.filter(to_arrow(blank_mask)).find_blanks()
    return blank_mask
