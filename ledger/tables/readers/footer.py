"""Detection of the notes that an export appends below its table, such as "(4 rows affected)"."""

import re
from collections.abc import Sequence

from ledger.core.redaction import redact_secrets
from ledger.tables.readers.header_detection import count_nonblank

MAX_FOOTER_LINES = 20
_MAX_NOTE_CHARACTERS = 200
_PHRASE = re.compile(r"[^\W\d_]{2}[:.]?\s|\s[^\W\d_]{2}")
# With no blank line above it, a phrase such as "New York" may be a truncated row, so a note needs a clearer form.
_ANNOTATION = re.compile(r"^[(*#]|[^\W\d_]:\s|^\d+ rows\b")


def count_footer_rows(rows: Sequence[Sequence[str]], width: int) -> int:
    """Return how many of `rows`, the last lines of a table with `width` columns, are its footer or blank."""
    footer_count, is_separator_needed = 0, False
    for count, row in enumerate(reversed(rows) if width > 1 else (), 1):
        if not count_nonblank(row):
            footer_count, is_separator_needed = count, False
            continue
        text = next(cell.strip() for cell in row if cell.strip())
        is_single_cell = count_nonblank(row) == 1 and not count_nonblank(row[1:])
        if not _PHRASE.search(text) or not (is_single_cell or len(row) < width):
            break
        is_separator_needed = is_separator_needed or not (is_single_cell and _ANNOTATION.search(text))
        footer_count = footer_count if is_separator_needed else count
    return footer_count


def format_footer(rows: Sequence[Sequence[str]], separator: str = " ") -> tuple[str, ...]:
    """Return the text of each nonblank one of the footer `rows`, as the record stores it."""
    lines = (separator.join(filter(str.strip, row)).strip() for row in rows)
    return tuple(redact_secrets(line)[:_MAX_NOTE_CHARACTERS] for line in lines if line)
