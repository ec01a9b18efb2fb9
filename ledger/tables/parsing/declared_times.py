"""Parsing of the column that holds the time at which another system made each decision."""

from datetime import UTC, datetime, time, timedelta, tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ledger.tables.arrays import to_numpy
from ledger.tables.parsing.dates import parse_distinct_datetimes
from ledger.tables.readers.raw_table import RawColumn

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# The tolerated difference between the clocks of the deciding system and of the ledger.
_MAX_CLOCK_SKEW = timedelta(minutes=5)


def to_microseconds(timestamp: datetime) -> int:
    """Return the aware `timestamp` as microseconds since the Unix epoch."""
    return (timestamp - _EPOCH) // _MICROSECOND


def from_microseconds(microseconds: int) -> datetime:
    """Return the UTC time that `to_microseconds` gives as `microseconds`."""
    return _EPOCH + microseconds * _MICROSECOND


def to_declared_time(microseconds: int, timezone: tzinfo) -> datetime | None:
    """Return the time `microseconds` in `timezone`, or None if it stands for a date that was declared without one."""
    timestamp = from_microseconds(microseconds).astimezone(timezone)
    return None if timestamp.time() == time.max else timestamp


def parse_declared_times(column: RawColumn, timezone: tzinfo, now: datetime) -> NDArray[np.int64]:
    """Return each cell of `column` as microseconds since the Unix epoch.

    A time without an offset is in `timezone`. A date without a time stands for the last microsecond of that day.

    Raises:
        TableError: A cell is not an unambiguous date, is before 1970, or is after `now`.
    """
    values, today = column.cells.values, now.astimezone(timezone).date()
    end_of_today = to_microseconds(datetime.combine(today, time.max, timezone))
    if pa.types.is_timestamp(values.type) and values.type.tz and not values.null_count:
        times = to_numpy(values.cast(pa.timestamp("us", "UTC"), safe=False).cast(pa.int64()))
    else:
        codes, datetimes = parse_distinct_datetimes(column, time.min if _has_time_of_day(values) else time.max)
        distinct_times = [to_microseconds(value.replace(tzinfo=value.tzinfo or timezone)) for value in datetimes]
        times = np.array(distinct_times, np.int64)[codes]
    latest_time = min(to_microseconds(now + _MAX_CLOCK_SKEW), end_of_today)
    if (invalid_mask := (times < 0) | ((times > latest_time) & (times != end_of_today))).any():
        raise column.build_cell_error(
            int(invalid_mask.argmax()),
            f"is in the future, or before 1970. A time without an offset is read in the ledger's time zone, "
            f"{timezone}. Correct the cell.",
        )
    return times


def _has_time_of_day(values: pa.ChunkedArray) -> bool:
    """Return whether `values` are timestamps that are not all at midnight. The text of a midnight is a date alone."""
    return bool(pa.types.is_timestamp(values.type)) and not values.equals(pc.floor_temporal(values, unit="day"))
