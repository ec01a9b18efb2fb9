"""The apostrophe that keeps a spreadsheet from evaluating a text cell of a CSV file as a formula."""

import re

# Leading apostrophes are part of the pattern, so that two different texts are never written alike.
FORMULA_PATTERN = r"^'*(\s*[=+\-@]|[\t\r])"
SIGNED_NUMBER_PATTERN = r"^[+-][0-9]+(\.[0-9]+)?$"


def unescape_formula(cell: str) -> str:
    """Return the text that was written as `cell`: `@ann` for `'@ann`, and `cell` itself if it is not escaped."""
    return cell[1:] if cell.startswith("'") and re.match(FORMULA_PATTERN, cell) else cell
