"""Size limits, checked before a table can exhaust memory."""

from string.templatelib import Template

from ledger.errors import TableError

MAX_ROWS = 50_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 500_000_000
MAX_FILE_BYTES = 8 * 2**30
MAX_WORKBOOK_BYTES = 2 * 2**30
MAX_WORKBOOK_CELLS = 50_000_000
MAX_CLASSES = 1_000
MAX_CATEGORIES = 5_000
MAX_FEATURES = 20_000
MAX_FEATURE_CELLS = 2_000_000_000

# Every allowed number has a finite nearest float, and every float below 1e300 is allowed.
MAX_INTEGER_DIGITS = 300
MAX_DECIMAL_PLACES = 350


def check_limit(
    location: str, count: int, limit: int, unit: str, remedy: str | Template = "Use a subset of the table."
) -> None:
    """Raise `TableError` if `count` exceeds `limit`. The message names `location`, `unit` (a plural) and `remedy`."""
    if count > limit:
        raise TableError(t"{location} has {count:,} {unit}, and the limit is {limit:,}. {remedy}")


def check_shape(source_name: str, row_count: int, column_count: int) -> None:
    """Raise `TableError` if `row_count`, `column_count` or their product exceeds its limit."""
    check_limit(source_name, row_count, MAX_ROWS, "rows")
    check_limit(source_name, column_count, MAX_COLUMNS, "columns")
    check_limit(source_name, row_count * column_count, MAX_CELLS, "cells")
