"""The reader of xlsx, xlsb, xls and ods workbooks: one worksheet to columns."""

import copy
import io
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from ledger.core.normalization import normalize_text
from ledger.errors import Parameter, TableError
from ledger.schema.table_metadata import ReadOptions, SourceMetadata
from ledger.tables import limits
from ledger.tables.cell_patterns import UNCALCULATED
from ledger.tables.quoting import format_quoted
from ledger.tables.readers import worksheet_xml
from ledger.tables.readers.cells import Cells, build_object_cells, format_value
from ledger.tables.readers.file_formats import FileContent
from ledger.tables.readers.footer import MAX_FOOTER_LINES, count_footer_rows, format_footer
from ledger.tables.readers.header_detection import SAMPLE_ROWS, HeaderHint, build_empty_source_error, detect_header
from ledger.tables.readers.raw_table import RawTable, build_raw_table
from ledger.tables.readers.worksheet_xml import CellRange

_CORRUPT_FILE_ERRORS = (
    CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    ElementTree.ParseError,
    LookupError,
    ValueError,
    EOFError,
    OSError,
    RuntimeError,
    OverflowError,
)
# A sheet with more rows than this is no list of column descriptions, so the sheets after it are not read.
_MAX_DICTIONARY_ROWS = 2_000


@dataclass(frozen=True, eq=False)
class _Sheet:
    """The `rows` of a worksheet from A1. `head` has the first of them as text."""

    name: str
    rows: list[list[Any]]
    head: list[list[str]]
    merged_ranges: Sequence[CellRange]

    def find_header(self, options: ReadOptions, header_hint: HeaderHint) -> list[str] | None:
        """Return the header cells, or None if the sheet has no header or an ambiguous one."""
        with suppress(TableError):
            if (index := detect_header(self.name, self.head, options, header_hint).header_index) is not None:
                return self.head[index]
        return None

    def is_dictionary_of(self, header: Sequence[str]) -> bool:
        """Return whether one column lists most of the names in `header`, as that of a data dictionary does."""
        names = {normalize_text(name) for name in header if name.strip()}
        return len(names) > 1 and any(
            2 * len(names.intersection(normalize_text(cell) for cell in cells if type(cell) is str)) > len(names)
            for cells in zip(*self.rows, strict=True)
        )


class _Workbook:
    """The sheets of the workbook `content`. With `is_format_1`, as the reader of format 1 saw them."""

    def __init__(self, source_name: str, content: FileContent, *, is_format_1: bool) -> None:
        self._source_name, self._format, self._is_format_1 = source_name, content.format, is_format_1
        data = content.data.tobytes()
        if self._format != "xls":
            self._archive = zipfile.ZipFile(io.BytesIO(data))
            size = sum(member.file_size for member in self._archive.infolist())
            limits.check_limit(source_name, size, limits.MAX_WORKBOOK_BYTES, "uncompressed bytes", "Save it as CSV.")
        if self._format == "xlsb":
            self._check_cell_count(worksheet_xml.count_xlsb_cells(self._archive))
        self._workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        self.sheets = [sheet for sheet in self._workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]

    def list_candidates(self, selector: str | None, preferred_sheet: str | None) -> list[str]:
        """Return the sheet with the name or 1-based position `selector`, or all visible sheets if it is None."""
        if selector is None:
            visible_names = [sheet.name for sheet in self.sheets if sheet.visible == SheetVisibleEnum.Visible]
            return sorted(visible_names, key=lambda name: name != preferred_sheet)
        names = [sheet.name for sheet in self.sheets]
        matches = [name for name in names if normalize_text(name) == normalize_text(selector)]
        matches = matches or [name for position, name in enumerate(names, 1) if str(position) == selector]
        if not matches:
            raise TableError(
                t"{self._source_name} has no sheet {format_quoted(selector)}. "
                t"{Parameter('sheet')} must be one of {', '.join(map(format_quoted, names))}."
            )
        return matches[:1]

    def read_sheet(self, name: str, head_row_count: int) -> _Sheet:
        xml = worksheet_xml.read_sheet_xml(self._archive, name) if self._format == "xlsx" else b""
        # Calamine allocates the full bounding rectangle, so two distant cells could exhaust memory.
        self._check_cell_count(worksheet_xml.count_xlsx_cells(xml))
        sheet = self._workbook.get_sheet_by_name(name, load_merged_cells=self._format != "ods")
        last_row, last_column = sheet.end or (0, 0)
        self._check_cell_count((last_row + 1) * (last_column + 1))
        rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        if xml:
            has_placeholders = not self._is_format_1 and worksheet_xml.has_recalculation_request(self._archive)
            _mark_uncalculated(rows, worksheet_xml.iter_uncalculated_cells(xml, has_placeholders=has_placeholders))
        is_ods = self._format == "ods"
        ranges = worksheet_xml.iter_ods_merged_ranges(self._archive, name) if is_ods else sheet.merged_cell_ranges
        first_nonblank = next((index for index, row in enumerate(rows) if any(cell != "" for cell in row)), 0)
        head = _format_rows(rows[: first_nonblank + head_row_count])
        return _Sheet(name, rows, head, [] if self._is_format_1 else list(ranges))

    def _check_cell_count(self, cell_count: int) -> None:
        remedy = "Delete the stray cells far from the table, or save it as CSV."
        limits.check_limit(self._source_name, cell_count, limits.MAX_WORKBOOK_CELLS, "cells in its sheet", remedy)


def read_workbook(
    source_name: str,
    content: FileContent,
    options: ReadOptions,
    header_hint: HeaderHint,
    preferred_sheet: str | None,
    *,
    is_format_1: bool,
) -> RawTable:
    """Read one worksheet of the workbook `content`: `options.sheet`, or else the one that `_select_sheet` finds.

    `preferred_sheet` is tried before the others. `is_format_1` is as for `read_source`.
    """
    try:
        workbook = _Workbook(source_name, content, is_format_1=is_format_1)
        sheet = _select_sheet(workbook, workbook.list_candidates(options.sheet, preferred_sheet), options, header_hint)
    except BaseException as error:
        # A panic in calamine's Rust code has a class that is no Exception and cannot be imported.
        if not isinstance(error, _CORRUPT_FILE_ERRORS) and type(error).__name__ != "PanicException":
            raise
        raise TableError(
            f"{source_name} is a corrupt workbook, or has a password. Save it again as xlsx or CSV, with no password."
        ) from None
    if sheet is None:
        raise build_empty_source_error(source_name)
    if len(workbook.sheets) > 1:
        source_name = f"{source_name}, sheet {format_quoted(sheet.name)}"
    layout = detect_header(source_name, sheet.head, options, header_hint)
    headers = None if layout.header_index is None else sheet.head[layout.header_index]
    _fill_merged_rows(sheet, layout.data_index)
    rows = sheet.rows[layout.data_index :]
    margin = min(next(index for index, cell in enumerate(row) if cell) for row in sheet.head if any(row))
    tail = [] if is_format_1 else [row[margin:] for row in _format_rows(rows[1:][-MAX_FOOTER_LINES:])]
    footer_count = count_footer_rows(tail, len(sheet.head[0]) - margin)
    columns = map(_build_cells, zip(*rows[: len(rows) - footer_count], strict=True))
    footer = format_footer(tail[len(tail) - footer_count :])
    metadata = SourceMetadata(format=content.format, sheet=sheet.name, header_row=layout.header_row, footer=footer)
    return build_raw_table(source_name, headers, columns, metadata)


def _select_sheet(
    workbook: _Workbook, names: Sequence[str], options: ReadOptions, header_hint: HeaderHint
) -> _Sheet | None:
    """Return the first sheet with data among `names`.

    A sheet ranks higher if it has the names in `header_hint`, then if they are its header, then if it does not merely
    describe the columns of another sheet.
    """

    def iter_sheets() -> Iterator[_Sheet]:
        for name in names:
            sheet = workbook.read_sheet(name, SAMPLE_ROWS + (options.header_row or 0))
            if any(map(any, sheet.head)):
                yield sheet

    def rank_sheet(sheet: _Sheet) -> tuple[bool, bool]:
        if not header_hint.names:
            return True, True
        return any(map(header_hint.matches_row, sheet.head)), header_hint.matches_row(headers[sheet] or ())

    headers: dict[_Sheet, list[str] | None] = {}
    try:
        for sheet in iter_sheets():
            headers[sheet] = sheet.find_header(options, header_hint)
            if len(sheet.rows) > _MAX_DICTIONARY_ROWS and all(rank_sheet(sheet)):
                break
    except TableError:
        if not any(all(rank_sheet(sheet)) for sheet in headers):  # Otherwise the sheet beyond a limit is not needed.
            raise

    def is_dictionary(sheet: _Sheet) -> bool:
        other_headers = [header for other, header in headers.items() if header and other is not sheet]
        return len(sheet.rows) <= _MAX_DICTIONARY_ROWS and any(map(sheet.is_dictionary_of, other_headers))

    return max(headers, key=lambda sheet: (*rank_sheet(sheet), not is_dictionary(sheet)), default=None)


def _mark_uncalculated(rows: list[list[Any]], cells: Iterable[tuple[int, int, str]]) -> None:
    """Put a placeholder in each of `cells`, which calamine returns as blank or 0 and may leave outside `rows`."""
    if cells := list(cells):
        width = max(len(rows[0]) if rows else 0, *(column + 1 for _, column, _ in cells))
        rows += ([] for _ in range(max(row + 1 for row, _, _ in cells) - len(rows)))
        for cell_row in rows:
            cell_row += [""] * (width - len(cell_row))
        for row, column, example in cells:
            rows[row][column] = UNCALCULATED + example


def _fill_merged_rows(sheet: _Sheet, data_index: int) -> None:
    """Copy the value of each merged range from row `data_index` on to each of its rows."""
    for (first_row, column), (last_row, _) in sheet.merged_ranges:
        if data_index <= first_row < len(sheet.rows) and column < len(sheet.rows[0]):
            for row in sheet.rows[first_row + 1 : last_row + 1]:
                # A record that is merged over several rows in every column is still one record.
                if any(cell != "" for cell in row[:column] + row[column + 1 :]):
                    row[column] = sheet.rows[first_row][column]


def _build_cells(values: Sequence[Any]) -> Cells:
    cells = build_object_cells([*map(_restore_entered_value, values)])
    return copy.replace(cells, has_placeholders=cells.is_text)


def _restore_entered_value(cell: Any) -> Any:
    """Return the text of an error value, and undo the 16-digit formatting that stores 8763.72 as 8763.719999999999."""
    if type(cell) is float and (rounded := float(f"{cell:.15g}")) != cell and float(f"{rounded:.16g}") == cell:
        return rounded
    return cell.value if type(cell) is CellError else cell


def _format_rows(rows: Iterable[list[Any]]) -> list[list[str]]:
    return [[format_value(_restore_entered_value(cell)) for cell in row] for row in rows]
