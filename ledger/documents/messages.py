"""The message catalogs, and the formatting of their placeholders for one language."""

import copy
import pkgutil
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Context, Decimal
from functools import cache
from string import Formatter
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

lazy from babel import dates as babel_dates
lazy from babel import numbers as babel_numbers

from ledger.core import decimals
from ledger.documents.json_struct import IsoDate, IsoTimestamp
from ledger.errors import InputError, Parameter

LANGUAGES = ("en", "tr")
PERCENT_METRICS = frozenset({"accuracy", "precision", "recall", "fpr", "fnr", "error_rate", "baseline"})

_OPERATOR_SYMBOLS = frozendict({">=": "≥", "<=": "≤"})
_MAX_QUOTED_CHARACTERS = 200
_TINY_NUMBER_PREFIX = "0." + "0" * 20  # A number that begins so is shown with an exponent.
_WEIGHT_CONTEXT = Context(prec=6)
# The placeholders to which `max_name_length` applies.
_NAME_PLACEHOLDERS = frozenset({"by", "trained_by", "owner", "supplier", "file_name"})


class TemplatePart(NamedTuple):
    """Literal `text`, followed by the placeholder `name` with its format `spec` unless `name` is None."""

    text: str
    name: str | None
    spec: str | None


def round_weight(weight: Decimal) -> Decimal:
    """Return `weight` to the six significant digits that a page shows."""
    return _WEIGHT_CONTEXT.plus(weight)


def read_toml(path: str) -> dict[str, object]:
    """Return the TOML file at `path`, relative to the `reports` directory."""
    return tomllib.loads((pkgutil.get_data("ledger.reports", path) or b"").decode())


def flatten_table(table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, list[str]]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten_table(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value if isinstance(value, list) else [str(value)]


@cache
def load_catalog(lang: str) -> dict[str, list[str]]:
    """Return the alternative templates of each dotted key in the language `lang`, the most specific first."""
    if lang not in LANGUAGES:
        raise InputError(t'{Parameter("lang")} must be {" or ".join(LANGUAGES)}, got "{lang[:40]}".')
    return dict(flatten_table(read_toml(f"messages/{lang}.toml")))


@cache
def parse_template(template: str) -> tuple[TemplatePart, ...]:
    return tuple(TemplatePart(text, name, spec) for text, name, spec, _ in Formatter().parse(template))


@cache
def _get_number_symbols(lang: str) -> dict[int, str]:
    """Return the translation table from English separators to those of `lang`. English does not import Babel."""
    if lang == "en":
        return {}
    return {ord("."): babel_numbers.get_decimal_symbol(lang), ord(","): babel_numbers.get_group_symbol(lang)}


@dataclass(frozen=True)
class MessageFormatter:
    """Formats messages and values in the language `lang`, with timestamps in `timezone`.

    A value longer than `max_length`, or a name longer than `max_name_length`, is truncated with a marker.
    """

    lang: str = "en"
    timezone: str = "UTC"
    max_length: int = 1000
    max_name_length: int | None = None

    def get_templates(self, key: str) -> list[str]:
        return load_catalog(self.lang)[key]

    def format_message(self, key: str, source: object = None, /, **values: object) -> str:
        """Return the first alternative of `key` with no placeholder that is None or False, or "" if there is none.

        A placeholder is looked up in `values`, and then among the attributes of `source`.
        """
        for template in self.get_templates(key):
            parts = parse_template(template)
            for _, name, _ in parts:
                if name is not None:
                    if name not in values:
                        values[name] = getattr(source, name)
                    if values[name] is None or values[name] is False:
                        break
            else:
                return "".join(
                    text + self._format_placeholder(name, values[name], spec) if name else text
                    for text, name, spec in parts
                )
        return ""

    def _format_placeholder(self, name: str, value: object, spec: str | None) -> str:
        if not spec:
            return self.format_name(value) if name in _NAME_PLACEHOLDERS else self.format_text(value)
        if spec.startswith("@"):
            return self.format_message(f"{spec[1:]}.{value}")
        if "|" in spec:
            return spec.split("|")[value != 1]
        return FORMAT_SPECS[spec](self, value)

    def copy_with_max_length(self, max_length: int) -> MessageFormatter:
        """Return a copy that truncates values at `max_length` characters."""
        return copy.replace(self, max_length=max_length)

    def format_text(self, value: object) -> str:
        return self._truncate(str(value), self.max_length)

    def format_name(self, value: object) -> str:
        return self._truncate(str(value), self.max_name_length or self.max_length)

    def format_quote(self, text: str) -> str:
        """Return `text` in quotation marks, truncated with a marker if it is too long for one line of the log."""
        if (omitted_count := len(text) - _MAX_QUOTED_CHARACTERS) <= 0:
            return f"“{text}”"
        return self.format_message("entry.part.truncated_quote", text=text[:_MAX_QUOTED_CHARACTERS], more=omitted_count)

    def _truncate(self, text: str, max_length: int) -> str:
        if len(text) <= max_length:
            return text
        return text[:max_length] + self.format_message("cut", more=len(text) - max_length)

    def format_algorithm(self, algorithm: str) -> str:
        """Return the catalog's name for `algorithm`, or `algorithm` itself if the catalog has none."""
        key = f"family.{algorithm}"
        return self.format_message(key) if key in load_catalog(self.lang) else self.format_name(algorithm)

    def format_count(self, count: int) -> str:
        return f"{count:,}".translate(_get_number_symbols(self.lang))

    def format_decimal(self, number: Decimal | int | str) -> str:
        """Return every digit of `number`, which is a string in a flag's evidence."""
        digits = decimals.format_decimal(number) if isinstance(number, Decimal) else str(number)
        if digits.removeprefix("-").startswith(_TINY_NUMBER_PREFIX):
            digits = f"{Decimal(digits):e}"
        return self.format_text(digits.translate(_get_number_symbols(self.lang)))

    def format_weight(self, weight: Decimal) -> str:
        """Return the result of `round_weight`, with an approximation sign if it differs from `weight`."""
        rounded_weight = round_weight(weight)
        return ("" if rounded_weight == weight else "≈") + self.format_decimal(rounded_weight)

    def format_float(self, number: float) -> str:
        """Return `number` to four significant digits, or to an integer if it is 1,000 or more."""
        digits = f"{number:,.0f}" if 1000 <= abs(number) < 1e15 else f"{number:.4g}"
        return digits.translate(_get_number_symbols(self.lang))

    def format_percent(self, rate: float) -> str:
        """Return `rate` as a percentage, which is never rounded to 0 or 100 without an approximation sign."""
        decimal_places = next(
            (count for count in range(1, 7) if rate in (0, 1) or round(rate * 100, count) not in (0, 100)), 0
        )
        digits = f"{rate * 100:.{decimal_places}f}".removesuffix(".0").translate(_get_number_symbols(self.lang))
        return ("" if decimal_places else "≈") + self.format_message("format.percent", number=digits)

    def format_bound(self, metric: str, operator: str, bound: Decimal) -> str:
        """Return a limit on `metric` without the metric's name, such as "≥ 60%"."""
        if metric in PERCENT_METRICS:
            text = self.format_message("format.percent", number=self.format_decimal(bound * 100))
        else:
            text = self.format_decimal(bound)
        return f"{_OPERATOR_SYMBOLS.get(operator, operator)}\N{NO-BREAK SPACE}{text}"

    def format_date(self, day: IsoDate | date) -> str:
        if self.lang == "en":
            return str(day)
        return babel_dates.format_date(date.fromisoformat(str(day)), "medium", locale=self.lang)

    def _to_local_time(self, timestamp: IsoTimestamp) -> datetime:
        return datetime.fromisoformat(timestamp).astimezone(ZoneInfo(self.timezone))

    def format_local_date(self, timestamp: IsoTimestamp) -> str:
        return self.format_date(self._to_local_time(timestamp).date().isoformat())

    def format_timestamp(self, timestamp: IsoTimestamp) -> str:
        return f"{self.format_local_date(timestamp)} {self._to_local_time(timestamp):%H:%M}"

    def format_list(self, items: Sequence[object], max_items: int = 12, separator: str = ", ") -> str:
        """Return the first `max_items` of `items`, and the number of omitted ones."""
        return self.append_omitted_count(
            separator.join(map(self.format_text, items[:max_items])), len(items) - max_items
        )

    def format_weight_list(self, numbers: Sequence[Decimal], max_items: int) -> str:
        """Return the first `max_items` of `numbers`, separated by semicolons where the decimal separator is a comma."""
        text = self.format_message("format.between").join(map(self.format_weight, numbers[:max_items]))
        return self.append_omitted_count(text, len(numbers) - max_items)

    def append_omitted_count(self, text: str, omitted_count: int) -> str:
        return self.format_message("and_more", shown=text, more=omitted_count) if omitted_count > 0 else text


# The named format specs that a catalog may use.
FORMAT_SPECS: Mapping[str, Callable[[MessageFormatter, Any], str]] = frozendict(
    n=MessageFormatter.format_count,
    exact=MessageFormatter.format_decimal,
    weight=MessageFormatter.format_weight,
    real=MessageFormatter.format_float,
    percent=MessageFormatter.format_percent,
    date=MessageFormatter.format_date,
    day=MessageFormatter.format_local_date,
    time=MessageFormatter.format_timestamp,
    quote=MessageFormatter.format_quote,
    series=MessageFormatter.format_list,
    family=MessageFormatter.format_algorithm,
    formatted=lambda _, text: text,  # Never truncated.
    condition=lambda _, value: "",  # Prints nothing: it only makes an alternative conditional on the value.
)
