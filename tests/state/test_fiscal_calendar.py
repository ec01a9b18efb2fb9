from datetime import date, datetime, timedelta

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ledger.errors import InputError
from ledger.state.fiscal_calendar import Quarter, add_months, parse_date

DAYS = st.dates(date(1990, 1, 1), date(2100, 1, 1))


@given(DAYS, st.integers(1, 12))
def test_quarter_matches_pandas_but_is_named_by_start_year(day, first_month):
    last_month = date(2000, (first_month - 2) % 12 + 1, 1).strftime("%b").upper()
    expected, quarter = pd.Period(day, f"Q-{last_month}"), Quarter.from_date(day, first_month)
    assert (quarter.starts_on, quarter.ends_on) == (expected.start_time.date(), expected.end_time.date())
    assert (quarter.year, quarter.number) == (expected.qyear - (first_month > 1), expected.quarter)
    assert quarter.get_previous().ends_on == quarter.starts_on - timedelta(days=1)
    assert Quarter.parse(str(quarter), first_month) == quarter


@given(DAYS, st.integers(0, 120))
def test_add_months_clamps_to_end_of_month(day, months):
    assert add_months(day, months) == (pd.Timestamp(day) + pd.DateOffset(months=months)).date()


def test_dates_and_quarters_parse_from_common_forms():
    assert {
        parse_date(value, "due") for value in (" 2027-03-31", date(2027, 3, 31), pd.Timestamp("2027-03-31 23:00"))
    } == {datetime.fromisoformat("2027-03-31").date()}
    assert {str(Quarter.parse(value, 1)) for value in ("2027q1", "2027-Q1", " 2027 Q1", pd.Period("2027Q1"))} == {
        "2027Q1"
    }


@pytest.mark.parametrize("value", ["03/04/2027", "2027-02-29", "2027-03", "0027-03-31", "", pd.NaT])
def test_invalid_date_error_names_parameter(value):
    with pytest.raises(InputError, match=r"^due must") as error:
        parse_date(value, "due")
    assert error.value.parameter == "due"


@pytest.mark.parametrize("value", ["2027Q5", "27Q1", "Q1", "0000Q1", 2027])
def test_invalid_quarter_is_rejected(value):
    with pytest.raises(InputError, match="2027Q1"):
        Quarter.parse(value, 1)
