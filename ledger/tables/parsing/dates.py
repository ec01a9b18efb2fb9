"""Parsing of a column of calendar dates, each of which may have a time of day after it."""

import copy
import re
from datetime import datetime, time
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ledger.tables.arrays import to_numpy
from ledger.tables.cell_patterns import trim_whitespace
from ledger.tables.readers.cells import Cells
from ledger.tables.readers.raw_table import RawColumn

_TIME = r"(?:(?:[Tt]|,? +)\d.*)?$"
_YEAR_FIRST = rf"^(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_TIME}"
_COMPACT = rf"^(?P<year>\d{{4}})(?P<month>\d\d)(?P<day>\d\d){_TIME}"
_DOTTED = rf"^(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{{4}}){_TIME}"
_DAY_FIRST = rf"^(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/](?P<year>\d{{4}}){_TIME}"
_MONTH_FIRST = rf"^(?P<month>\d\d?)[-/](?P<day>\d\d?)[-/](?P<year>\d{{4}}){_TIME}"
_DATE_PREFIX = r"^[-/.\d]+(?:[Tt]|,? +)?"
# A time that ISO 8601 lacks: the hour has one digit, or AM or PM follows.
_CLOCK_TIME = re.compile(r"(\d\d?)(:[:.,\d]+) ?(?:([ap])m)?", re.IGNORECASE | re.ASCII)
_ORDER_REMEDY = "Write the dates as 2027-03-31."


def parse_dates(column: RawColumn) -> NDArray[np.datetime64]:
    """Return the date in each cell of `column`, as it is written there, whatever its time and time zone.

    Raises:
        TableError: A cell is blank or is not a date, or the column does not show whether the day or the month is first.
    """
    if pa.types.is_timestamp(column.cells.storage.type):
        column = copy.replace(column, cells=Cells(pc.local_timestamp(column.cells.values).cast(pa.date32())))
    codes, _, dates = _parse_distinct_dates(column)
    return np.asarray(dates[codes])


def parse_distinct_datetimes(column: RawColumn, default_time: time) -> tuple[NDArray[Any], list[datetime]]:
    """Return the code of each cell of `column`, and the datetime of each code. A date alone gets `default_time`.

    Raises:
        TableError: As `parse_dates` does, or the text after a date is not a time.
    """
    codes, texts, dates = _parse_distinct_dates(column)
    time_texts = pc.replace_substring_regex(texts, _DATE_PREFIX, "", max_replacements=1).to_pylist()
    default_text, datetimes = default_time.isoformat(), []
    for code, (date_text, time_text) in enumerate(zip(np.datetime_as_string(dates).tolist(), time_texts, strict=True)):
        try:
            datetimes.append(datetime.fromisoformat(f"{date_text}T{_to_iso_time(time_text or default_text)}"))
        except ValueError:
            raise column.build_cell_error(
                int((codes == code).argmax()),
                "is not a date with a time such as 2027-03-31 14:05 or 2027-03-31T14:05:00+03:00. Correct the cell.",
            ) from None
    return codes, datetimes


def _to_iso_time(text: str) -> str:
    if not (match := _CLOCK_TIME.fullmatch(text)) or (match[3] and not 1 <= int(match[1]) <= 12):
        return text
    hour = int(match[1]) % 12 + 12 * (match[3] in "pP") if match[3] else int(match[1])
    return f"{hour:02}{match[2]}"


def _parse_distinct_dates(column: RawColumn) -> tuple[NDArray[Any], pa.Array, NDArray[Any]]:
    """Return the code of each cell of `column`, and the trimmed text and the date of each code."""
    codes, texts = column.cells.dictionary_encoding
    texts = trim_whitespace(texts)
    dates = _extract_dates(texts, _YEAR_FIRST)
    for pattern in (_COMPACT, _DOTTED):
        if np.isnat(dates).any():
            dates = np.fmax(dates, _extract_dates(texts, pattern))
    if not np.isnat(dates).any():
        return codes, texts, dates

    def reject_cells(distinct_mask: NDArray[Any], message: str) -> None:
        if distinct_mask.any():
            raise column.build_cell_error(int(distinct_mask[codes].argmax()), message)

    day_first, month_first = (np.fmax(dates, _extract_dates(texts, order)) for order in (_DAY_FIRST, _MONTH_FIRST))
    reject_cells(
        np.isnat(np.fmax(day_first, month_first)),
        "is not a date such as 2027-03-31. Correct the cell, or remove the row.",
    )
    if not np.isnat(day_first).any() and not np.isnat(month_first).any():
        reject_cells(
            day_first != month_first,
            f"may have the day or the month first, and no other cell shows which. {_ORDER_REMEDY}",
        )
    dates = min(day_first, month_first, key=lambda candidate: np.count_nonzero(np.isnat(candidate)))
    reject_cells(np.isnat(dates), f"has its day and month in another order than other cells. {_ORDER_REMEDY}")
    return codes, texts, dates


def _extract_dates(texts: pa.Array, pattern: str) -> NDArray[Any]:
    """Return the date that the groups of `pattern` capture in each of `texts`, or NaT if there is no valid one."""
    matches = pc.extract_regex(texts, pattern)
    year, month, day = (to_numpy(pc.struct_field(matches, name).cast(pa.int64())) for name in ("year", "month", "day"))
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    is_valid = to_numpy(matches.is_valid()) & (month >= 1) & (month <= 12) & (dates.astype("datetime64[M]") == months)
    return np.where(is_valid, dates, np.datetime64("NaT", "D"))
