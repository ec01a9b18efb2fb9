"""xlsx output in which text is never interpreted and numbers are never rounded."""

import io
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import xlsxwriter

from ledger.core.decimals import format_decimal
from ledger.errors import InputError
from ledger.render.escaping import escape_invisible

type CellValue = str | int | float | Decimal | date | bool | None

MAX_ROWS = 1_048_575
MAX_COLUMNS = 16_384
_MAX_TEXT_LENGTH = 32_767
_MAX_SHEET_NAME_LENGTH = 31
_TRUNCATION_MARKER = "[…]"
# Excel treats 1900 as a leap year, so applications disagree about earlier dates.
_MIN_DATE = date(1900, 3, 1)
_WIDTH_SAMPLE_ROWS = 1_000
_MAX_COLUMN_WIDTH = 70


@dataclass(frozen=True)
class Worksheet:
    name: str
    headers: Sequence[str]
    rows: Sequence[Sequence[CellValue]]


class _RoundTripFloat(float):
    """A float that formats as its repr. XlsxWriter writes 16 significant digits, and a float may need 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self)).removesuffix(".0")


def validate_sheet_size(name: str, row_count: int, column_count: int) -> None:
    """Raise `InputError` if `row_count` or `column_count` of the sheet `name` exceeds the limits of xlsx."""
    if row_count > MAX_ROWS or column_count > MAX_COLUMNS:
        raise InputError(
            f'Sheet "{name}" would have {row_count:,} rows and {column_count:,} columns, but an xlsx sheet is limited '
            f"to {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns. Save it in another format."
        )


def to_workbook(sheets: Sequence[Worksheet], escape_text: Callable[[str], str] = escape_invisible) -> bytes:
    """Serialize `sheets` as an xlsx file, applying `escape_text` to every header and text cell.

    Raises:
        InputError: A sheet exceeds `MAX_ROWS` or `MAX_COLUMNS`.
    """
    for sheet in sheets:
        validate_sheet_size(sheet.name, len(sheet.rows), len(sheet.headers))
    output = io.BytesIO()
    # Temporary files would leave row values on disk, and fail with a traceback on a full disk.
    with xlsxwriter.Workbook(output, {"in_memory": True, "use_zip64": True}) as workbook:
        header_format = workbook.add_format(
            {"bold": True, "font_color": "#FFFFFF", "bg_color": "#17395C", "num_format": "@"}
        )
        # The text format prevents a cell from becoming a formula or a number when it is edited.
        text_format = workbook.add_format({"num_format": "@"})
        date_format = workbook.add_format({"num_format": "yyyy-mm-dd"})
        for sheet in sheets:
            used_names = [worksheet.name for worksheet in workbook.worksheets()]
            worksheet = workbook.add_worksheet(_choose_sheet_name(sheet.name, used_names))
            _configure_worksheet(worksheet, sheet)
            for column, header in enumerate(sheet.headers):
                _write_text(worksheet, 0, column, escape_text(header), header_format)
            for row, values in enumerate(sheet.rows, 1):
                for column, value in enumerate(map(_convert_value, values)):
                    if isinstance(value, str):
                        _write_text(worksheet, row, column, escape_text(value), text_format)
                    elif isinstance(value, date):
                        worksheet.write_datetime(row, column, value, date_format)
                    elif isinstance(value, bool):
                        worksheet.write_boolean(row, column, value)
                    elif value is not None:
                        worksheet.write_number(row, column, value)
    return output.getvalue()


def _convert_value(value: CellValue) -> str | float | date | None:
    """Return `value` in a native cell type, or as text if a spreadsheet would alter it."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, date):
        return value.isoformat() if isinstance(value, datetime) or value < _MIN_DATE else value
    if isinstance(value, float):
        return _RoundTripFloat(value) if math.isfinite(value) else str(value)
    if isinstance(value, int) and abs(value) < 10**15:
        return value
    number = Decimal(value)
    # A spreadsheet displays zeros after the 15th digit of an integer.
    is_representable = number.is_finite() and number.adjusted() < 15 and Decimal(repr(float(number))) == number
    return _RoundTripFloat(number) if is_representable else format_decimal(number)


def _write_text(worksheet: Any, row: int, column: int, text: str, cell_format: Any) -> None:
    text = _truncate_text(text, _MAX_TEXT_LENGTH)
    if text.startswith("<r>") and text.endswith("</r>"):
        # write_string would mistake this for XlsxWriter's own rich-text XML and write it unescaped.
        worksheet.write_rich_string(row, column, text[0], text[1], text[2:], cell_format)
    else:
        worksheet.write_string(row, column, text, cell_format)


def _truncate_text(text: str, max_length: int) -> str:
    """Truncate `text` to `max_length` UTF-16 code units, including the marker."""
    if 2 * len(text) <= max_length or len(encoded_text := text.encode("utf-16-le")) <= 2 * max_length:
        return text
    return encoded_text[: 2 * (max_length - len(_TRUNCATION_MARKER))].decode("utf-16-le", "ignore") + _TRUNCATION_MARKER


def _choose_sheet_name(preferred_name: str, used_names: list[str]) -> str:
    """Return a valid sheet name based on `preferred_name` that differs, ignoring case, from all `used_names`."""
    base_name = re.sub(r"[\[\]:*?/\\]|^'|'$", "_", escape_invisible(preferred_name)) or "_"
    names = (base_name + (f" {number}" if number > 1 else "") for number in range(1, len(used_names) + 2))
    truncated_names = (
        name if len(name) <= _MAX_SHEET_NAME_LENGTH else f"{name[: _MAX_SHEET_NAME_LENGTH - 5]}…{name[-4:]}"
        for name in names
    )
    return next(name for name in truncated_names if name.lower() not in map(str.lower, used_names))


def _configure_worksheet(worksheet: Any, sheet: Worksheet) -> None:
    """Set the column widths, frozen header row and filter of XlsxWriter's `worksheet` for the data in `sheet`."""
    for column, header in enumerate(sheet.headers):
        lengths = (len(str(row[column])) for row in sheet.rows[:_WIDTH_SAMPLE_ROWS] if column < len(row))
        worksheet.set_column(column, column, min(_MAX_COLUMN_WIDTH, max([len(header) + 2, *lengths]) + 2))
    worksheet.freeze_panes(1, 0)
    worksheet.repeat_rows(0)
    if sheet.headers:
        worksheet.autofilter(0, 0, len(sheet.rows), len(sheet.headers) - 1)
