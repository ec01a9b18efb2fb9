"""RE2 patterns for the text of numbers, dates and missing values in English, German and Turkish exports."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ledger.core.vectors import Mask
from ledger.tables.arrays import get_byte_lengths, match_regex, to_numpy, to_string_array

MISSING_MARKERS = ("", "?", "na", "n/a", "nan", "null", "\\n", "#n/a", "<na>")
# These are missing values among numbers. Elsewhere they may be real values, and they say nothing of a column's type.
NUMERIC_MISSING_MARKERS = (*MISSING_MARKERS, "none", "-", ".")
MAX_MARKER_BYTES = max(map(len, NUMERIC_MISSING_MARKERS))

# The start of the placeholder for a worksheet formula that was saved without its result. An example follows it.
UNCALCULATED = "#UNCALCULATED "

_SPACE = r"[ \x{a0}\x{202f}\x{2009}]"
_MINUS = r"[-\x{2212}\x{2013}]"
NEGATIVE = rf"^(?:{_MINUS}|\()|{_MINUS}$"


def _build_unsigned_pattern(decimal_separator: str, thousands_separator: str) -> str:
    point = f"[{decimal_separator}]"
    group_separators = (f"[{thousands_separator}]", _SPACE, r"['\x{2019}]")
    grouped = "|".join(rf"[1-9]\d{{0,2}}(?:{separator}\d{{3}})+" for separator in group_separators)
    return rf"(?:(?:(?:\d+|{grouped})(?:{point}\d*)?|{point}\d+)|(?:\d+{point}?\d*|{point}\d+)[eE][-+]?\d+)"


def _build_signed_pattern(unsigned: str) -> str:
    return (
        rf"(?:(?:(?:\+|{_MINUS}){_SPACE}?)?{unsigned}"
        rf"|\({_SPACE}?{unsigned}{_SPACE}?\)|{unsigned}{_SPACE}?{_MINUS})"
    )


# Keyed by the decimal separator.
NUMBER_BY_SEPARATOR = frozendict(
    {
        ".": f"^{_build_signed_pattern(_build_unsigned_pattern('.', ','))}$",
        ",": f"^{_build_signed_pattern(_build_unsigned_pattern(',', '.'))}$",
    }
)
NUMBER = "|".join(NUMBER_BY_SEPARATOR.values())
INFINITY = rf"^(?:\+|{_MINUS})?(?:(?i:inf|infinity)|\x{{221e}})$"

_CURRENCY = r"(?:[$%\x{a3}\x{a5}\x{20ac}\x{20ba}<>~']|(?i:tl|try|usd|eur|gbp|chf|us\$))"
_UNIT = r"(?:[A-Za-z%$/]|[^\x00-\x7f]){1,12}[23.]?"
_DIGITS = rf"[.,]?\d(?:[\d.,]|{_SPACE}\d)*"
_CURRENCY_AMOUNT = rf"{_CURRENCY}{_SPACE}*(?:{_MINUS}|\()?{_DIGITS}(?:{_SPACE}*{_UNIT})?"
NUMBER_WITH_UNIT = rf"^(?:\+|{_MINUS}|\()?(?:{_CURRENCY_AMOUNT}|{_DIGITS}{_SPACE}*{_UNIT})(?:{_MINUS}|\))?$"
# An ordinal, or a code with masked digits such as 123xx.
CODE = r"(?i)^\d+(?:st|nd|rd|th|xx+)$"
# The label of a range of numbers: 3+, <5, 10-20, 5 or more.
BAND = r"(?i)^(?:[<>\x{2264}\x{2265}]=? ?[\d.,]+|[\d.,]+ ?(?:\+|[-\x{2013}] ?[\d.,]+|(?:or )?more)|more)$"

_SYMBOL = r"(?P<symbol>[%\p{Sc}]|(?i:tl|try|usd|eur|gbp|chf|us\$))"
_LEADING_SYMBOL = rf"^(?P<before>(?:\+|{_MINUS}|\()?){_SYMBOL}{_SPACE}*(?P<after>(?:{_MINUS}|\()?[.,]?\d.*)$"
_TRAILING_SYMBOL = rf"^(?P<before>.*\d\)?){_SPACE}*{_SYMBOL}(?P<after>(?:{_MINUS}|\))?)$"

_MONTH = (
    "(?:jan(?:uary?)?|feb(?:ruary?)?|mar(?:ch|t)?|m(?:[aä]r|rz|[aä]rz)|apr(?:il)?|ma[yi]|may[ıiI]s|jun[ei]?|jul[yi]?"
    "|aug(?:ust)?|sep(?:t|tember)?|o[ck]t(?:ober)?|nov(?:ember)?|de[cz](?:ember)?|ocak?|[sş]ub(?:at)?|n[iİ]s(?:an)?"
    r"|haz(?:[iİ]ran)?|tem(?:muz)?|a[gğ]u(?:stos)?|eyl(?:[uü]l)?|ek[iİ]m?|kas(?:[ıi]m)?|ara(?:l[ıi]k)?)\.?"
)
_DAY, _YEAR = r"(?:[0-2]?\d|3[01])", r"(?:1[89]|2[01])\d\d"
_TIME = r"(?:[0-2]?\d(?::\d\d(?::\d\d(?:[.,]\d+)?)?|\.\d\d\.\d\d)(?: ?[ap]m)?(?: ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?))?)"
_DATE_FORMATS = (
    rf"\d{{4}}[-/.]{_DAY}[-/.]{_DAY}",
    rf"{_DAY}[-/.] ?{_DAY}[-/.] ?(?:\d\d|\d{{4}})",
    rf"{_DAY}(?:st|nd|rd|th|\.)?[- /]?{_MONTH},?[- /]?(?:\d\d|{_YEAR})",
    rf"{_MONTH}[- ]{_DAY}(?:st|nd|rd|th)?,?[- ](?:\d\d|{_YEAR})",
    rf"{_MONTH}[- /](?:\d\d|{_YEAR})|{_DAY}[- ]{_MONTH}|{_YEAR}[- ]{_MONTH}[- ]{_DAY}",
    rf"{_YEAR}[-/](?:0[1-9]|1[0-2])|(?:0?[1-9]|1[0-2])[-/]{_YEAR}",
)
_WEEKDAY = r"(?:[a-zçşı]{2,10}\.?)"
DATE = rf"(?i)^(?:(?:{_WEEKDAY}, )?(?:{'|'.join(_DATE_FORMATS)})(?:(?:t|,? +)(?:{_TIME}|\d\d\.\d\d))?|{_TIME})$"


def trim_whitespace(texts: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(texts)


def is_missing(texts: pa.Array, markers: tuple[str, ...] = NUMERIC_MISSING_MARKERS) -> Mask:
    """Return which of the trimmed `texts` are among the lowercase `markers` of a missing value."""
    return to_numpy(pc.is_in(pc.ascii_lower(texts), value_set=_to_value_set(markers).cast(texts.type)))


_to_value_set = cache(to_string_array)


def strip_symbols(texts: pa.Array) -> pa.Array:
    """Remove one percent sign or currency sign from before or after the number in each of the trimmed `texts`."""
    # The patterns are slow to compile, so they run only if some cell may have a symbol.
    return _replace_symbols(texts, r"\1\3") if match_regex(texts, r"[^-+0-9.,eE ()]").any() else texts


def extract_symbols(texts: pa.Array) -> pa.Array:
    """Return the symbol that `strip_symbols` removes from each of `texts`, or the whole text if it removes none."""
    return _replace_symbols(texts, r"\2")


def _replace_symbols(texts: pa.Array, replacement: str) -> pa.Array:
    return pc.if_else(
        pc.match_substring_regex(texts, _LEADING_SYMBOL),
        pc.replace_substring_regex(texts, _LEADING_SYMBOL, replacement),
        pc.replace_substring_regex(texts, _TRAILING_SYMBOL, replacement),
    )


def is_date(texts: pa.Array) -> Mask:
    """Return which of the trimmed `texts` are dates or times."""
    # DATE is slow to compile, so it runs only if a cheap filter finds a candidate.
    candidate_mask = (
        match_regex(texts, r"\d[-/.: A-Za-z]|[-/ ]\d")
        & (get_byte_lengths(texts) >= len("1:00"))
        & ~match_regex(texts, NUMBER)
    )
    if not candidate_mask.any():
        return np.zeros(len(texts), np.bool_)
    return match_regex(pc.replace_substring_regex(texts, r"[\x{300}-\x{36f}]", ""), DATE)
