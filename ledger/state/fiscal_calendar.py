"""Date parsing and fiscal quarters."""

import re
from calendar import monthrange
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Self

from ledger.errors import InputError, Parameter
from ledger.options import Day

SUPPORTED_YEARS = range(1900, 3000)


def parse_date(value: Day, parameter: str) -> date:
    """Convert `value`, a date, a datetime or an ISO 8601 string, to a date.

    Raises:
        InputError: `value` is not a date in `SUPPORTED_YEARS`. The error names `parameter`.
    """
    try:
        day = value.date() if isinstance(value, datetime) else date.fromisoformat(str(value).strip())
    except ValueError:
        raise InputError(
            t'{Parameter(parameter)} must be a date such as 2027-03-31, got "{str(value)[:40]}".', code="not_a_date"
        ) from None
    if day.year not in SUPPORTED_YEARS:
        raise InputError(
            t"{Parameter(parameter)} must be in the years {SUPPORTED_YEARS[0]} to {SUPPORTED_YEARS[-1]}, got {day}.",
            code="year_out_of_range",
            details={"first": SUPPORTED_YEARS[0], "last": SUPPORTED_YEARS[-1]},
        )
    return day


def add_months(day: date, months: int) -> date:
    """Add `months` to `day`, clamping the result to the last day of its month."""
    year, month_index = divmod(day.year * 12 + day.month - 1 + months, 12)
    return date(year, month_index + 1, min(day.day, monthrange(year, month_index + 1)[1]))


@dataclass(frozen=True)
class Quarter:
    """A fiscal quarter. `year` is the calendar year in which the fiscal year starts, in month `fiscal_year_start`."""

    year: int
    number: int
    fiscal_year_start: int

    @classmethod
    def parse(cls, text: str, fiscal_year_start: int) -> Self:
        """Parse `text`, such as "2027Q1", or raise InputError."""
        match = re.fullmatch(r"([0-9]{4})[- ]?Q([1-4])", str(text).strip(), re.IGNORECASE)
        if match is None or int(match[1]) not in SUPPORTED_YEARS:
            raise InputError(
                t"{Parameter('quarter')} must be a year and a quarter such as 2027Q1, got {str(text)[:40]!r}.",
                code="not_a_quarter",
            )
        return cls(int(match[1]), int(match[2]), fiscal_year_start)

    @classmethod
    def from_date(cls, day: date, fiscal_year_start: int) -> Self:
        """Return the quarter that contains `day`."""
        year, month_index = divmod(day.year * 12 + day.month - fiscal_year_start, 12)
        return cls(year, month_index // 3 + 1, fiscal_year_start)

    @property
    def starts_on(self) -> date:
        return add_months(date(self.year, self.fiscal_year_start, 1), 3 * (self.number - 1))

    @property
    def ends_on(self) -> date:
        return add_months(self.starts_on, 3) - timedelta(days=1)

    def get_previous(self) -> Self:
        return self.from_date(self.starts_on - timedelta(days=1), self.fiscal_year_start)

    def __str__(self) -> str:
        return f"{self.year}Q{self.number}"
