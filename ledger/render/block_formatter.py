"""Builds blocks from messages, with a marker wherever a page shows less than its document holds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from ledger.core import decimals
from ledger.documents.json_struct import JsonMap
from ledger.documents.messages import PERCENT_METRICS, MessageFormatter
from ledger.render.blocks import Block, Cell, Grid, Heading, KeyValueList, Paragraph, Text, Tone

type Blocks = Iterator[Block]

EMPTY_CELL = "–"
SEVERITY_TONES: Mapping[str, Tone] = frozendict(critical="critical", high="high", medium="medium", low="plain")
_MAX_TILE_DIGITS = 12


def join_sentences(*sentences: str | None) -> str:
    """Return the non-empty `sentences`, separated by spaces."""
    return " ".join(filter(None, sentences))


def round_metric(value: float) -> float:
    """Return `value` to three decimal places, unless that would make it 0 or 1, which mean no error or only errors."""
    return value if (rounded := round(value, 3)) in (0, 1) else rounded


def to_monospace(text: str | None) -> Text | None:
    return Text(text, is_monospace=True) if text else None


def format_cell[T](value: T | None, format_value: Callable[[T], str]) -> str:
    """Return `format_value(value)`, or a dash if `value` is None."""
    return EMPTY_CELL if value is None else format_value(value)


@dataclass(frozen=True)
class BlockFormatter(MessageFormatter):
    """A table has at most `max_rows` rows. The message `overflow_key` says where the others are."""

    max_rows: int = 40
    overflow_key: str = "rest.json"

    def format_label(self, name: str) -> str:
        return self.format_message(f"label.{name}")

    def format_short_decimal(self, number: Decimal) -> str:
        """Return `number` for a tile, approximated if it is long. A sentence must give the exact value."""
        if len(decimals.format_decimal(number)) <= _MAX_TILE_DIGITS:
            return self.format_decimal(number)
        return f"≈ {self.format_float(float(number))}"

    def format_metric(self, name: str, value: float | None, undefined: JsonMap[str]) -> str:
        """Return the `value` of the metric `name`, or the reason in `undefined` why it is None."""
        if value is None:
            return self.format_message("figure.undefined", reason=undefined.get(name))
        return self.format_percent(value) if name in PERCENT_METRICS else self.format_float(value)

    def format_severity(self, severity: str) -> Text:
        return Text(self.format_message(f"severity.{severity}"), SEVERITY_TONES[severity])

    def build_heading(self, name: str, source: object = None) -> Heading:
        """Return a second-level heading with the message `heading.<name>`, whose placeholders `source` fills."""
        return Heading(self.format_message(f"heading.{name}", source), 2)

    def build_key_values(self, *rows: tuple[str, Cell | None]) -> KeyValueList:
        """Return `rows`, which are pairs of a label's name and a value, without those whose value is empty."""
        return KeyValueList([(self.format_label(label), value) for label, value in rows if value])

    def build_grid(self, columns: str, rows: Sequence[Sequence[Cell]]) -> Grid:
        """Return a table whose `columns` are space-separated label names. A leading ">" aligns a column right."""
        names = columns.split()
        alignments = "".join("r" if name.startswith(">") else "l" for name in names)
        return Grid([self.format_label(name.lstrip(">")) for name in names], rows, alignments)

    def render_table[T](
        self, columns: str, items: Sequence[T], build_row: Callable[[T], Sequence[Cell]], *, keep_last: bool = False
    ) -> Blocks:
        """Yield a table of the first `max_rows` of `items`, or with `keep_last` of the last, and any overflow note."""
        if items:
            visible_items = items[-self.max_rows :] if keep_last else items[: self.max_rows]
            yield self.build_grid(columns, [build_row(item) for item in visible_items])
        if len(items) > self.max_rows:
            yield Paragraph(self.format_message(self.overflow_key, shown=self.max_rows, total=len(items)), "muted")
