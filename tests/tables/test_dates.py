"""`split_by` and `decided_at` read the same dates."""

from datetime import UTC, datetime, timedelta, timezone

import pandas as pd
import pytest

from ledger.errors import TableError
from ledger.tables.parsing.dates import parse_dates
from ledger.tables.parsing.declared_times import from_microseconds, parse_declared_times
from ledger.tables.readers.columnar import read_dataframe

LEDGER_TIMEZONE = timezone(timedelta(hours=3))
END_OF_DAY = "23:59:59.999999"


def build_column(*cells):
    return read_dataframe(pd.DataFrame({"at": cells}), keep_blanks=True).columns[0]


def parse_times(column):
    times = parse_declared_times(column, LEDGER_TIMEZONE, datetime(2027, 1, 1, tzinfo=UTC))
    return [from_microseconds(time).astimezone(LEDGER_TIMEZONE).replace(tzinfo=None) for time in times.tolist()]


@pytest.mark.parametrize(
    ("cell", "time_text"),
    [
        *(
            (cell, END_OF_DAY)
            for cell in ("2026-03-15", "2026/03/15", "15/03/2026", "3/15/2026", "15.3.2026", 20260315)
        ),
        ("2026-03-15T14:05:00+01:00", "16:05"),
        (" 15.03.2026 14:05:07,5 ", "14:05:07.5"),
        ("15/03/2026, 9:05", "09:05"),
        ("3/15/2026 2:05 PM", "14:05"),
        ("3/15/2026 12:05:09 am", "00:05:09"),
    ],
)
def test_both_parsers_read_each_format(cell, time_text):
    assert parse_dates(build_column(cell)).astype(str).tolist() == ["2026-03-15"]
    assert parse_times(build_column(cell)) == [datetime.fromisoformat(f"2026-03-15T{time_text}")]


@pytest.mark.parametrize("parse", [parse_dates, parse_times])
@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["03/03/2026", "01/02/2026"], "row 2.*the day or the month first"),
        (["15/03/2026", "03/15/2026", "16/03/2026"], "row 2.*another order"),
        (["01/02/2026", "2026-02-30"], "row 2.*not a date"),
        (["2026-03-15", None], "row 2.*not a date"),
        (["2026-03-15+03:00"], "row 1.*not a date"),
    ],
)
def test_invalid_or_ambiguous_date_is_located(parse, cells, message):
    with pytest.raises(TableError, match=message):
        parse(build_column(*cells))


def test_one_cell_sets_the_order_of_its_column():
    assert parse_times(build_column("01/02/2026", "15/03/2026"))[0].date().isoformat() == "2026-02-01"


def test_midnight_is_a_time_only_among_timestamps_with_times():
    midnight, afternoon = map(datetime.fromisoformat, ("2026-03-15T00:00", "2026-03-15T14:05"))
    assert parse_times(build_column(midnight, afternoon)) == [midnight, afternoon]
    assert parse_times(build_column(midnight)) == [datetime.fromisoformat(f"2026-03-15T{END_OF_DAY}")]


@pytest.mark.parametrize("time_text", ["25:00", "13:05 PM", "9 sharp"])
def test_invalid_time_is_located(time_text):
    with pytest.raises(TableError, match=r"row 3.*not a date with a time"):
        parse_times(build_column("2026-03-15", "2026-03-15", f"2026-03-15 {time_text}"))
