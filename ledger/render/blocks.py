"""The format-independent page model.

Every string in it is literal text: no output format may interpret it as markup. Each block's `kind` is the name by
which the HTML and Typst templates dispatch on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

type Tone = Literal["plain", "muted", "good", "medium", "high", "critical"]


@dataclass(frozen=True)
class Text:
    """A styled cell. `is_monospace` is for digests and commands, which may wrap at any character."""

    text: str
    tone: Tone = "plain"
    is_monospace: bool = False


type Cell = str | Text


@dataclass(frozen=True)
class Heading:
    kind: ClassVar[str] = "heading"
    text: str
    level: int = 1


@dataclass(frozen=True)
class Paragraph:
    """A paragraph, rendered as a callout unless `tone` is "plain" or "muted"."""

    kind: ClassVar[str] = "paragraph"
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Bullets:
    kind: ClassVar[str] = "bullets"
    items: Sequence[Cell]


@dataclass(frozen=True)
class KeyValueList:
    kind: ClassVar[str] = "key-value-list"
    rows: Sequence[tuple[str, Cell]]


@dataclass(frozen=True)
class Tiles:
    """A row of headline values, each a label and a short cell."""

    kind: ClassVar[str] = "tiles"
    tiles: Sequence[tuple[str, Cell]]


@dataclass(frozen=True)
class Grid:
    """A table. `align` has one letter per column: "l" for left or "r" for right. `is_compact` selects small type."""

    kind: ClassVar[str] = "grid"
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    align: str = ""
    is_compact: bool = False


@dataclass(frozen=True)
class Code:
    kind: ClassVar[str] = "code"
    text: str


@dataclass(frozen=True)
class Series:
    """One data series of a `Chart`. `x` holds numbers or ISO dates."""

    label: str
    x: Sequence[float] | Sequence[str]
    y: Sequence[float | None]
    style: Literal["line", "steps", "dashed", "points"] = "line"


@dataclass(frozen=True)
class Chart:
    """A plot. Text-only formats omit it, so it must never be the only source of a value.

    `vertical_lines` holds (x, label) pairs. `shaded_polygon` holds the vertices of a region, such as the positive side
    of a decision boundary.
    """

    kind: ClassVar[str] = "chart"
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    vertical_lines: Sequence[tuple[float, str]] = ()
    shaded_polygon: Sequence[tuple[float, float]] = ()
    is_square: bool = False


@dataclass(frozen=True)
class TimePeriod:
    """A period of a `TimeChart`, between two inclusive ISO dates. Without a `label`, it is labelled with its month."""

    starts_on: str
    ends_on: str
    label: str = ""


@dataclass(frozen=True)
class TimePanel:
    """One quantity of a `TimeChart`. `values`, and `parts` and `intervals` if given, have one item per period.

    Attributes:
        parts: For bars, the share of each value that is drawn dark.
        intervals: For a line, the confidence interval of each value.
        limits: The values at which a dashed horizontal line is drawn.
        breach_indices: The indices of the values that are highlighted as beyond a limit.
    """

    title: str
    values: Sequence[float | None]
    style: Literal["line", "bars"] = "line"
    parts: Sequence[float] = ()
    intervals: Sequence[tuple[float, float] | None] = ()
    limits: Sequence[float] = ()
    breach_indices: Sequence[int] = ()
    is_percent: bool = False


@dataclass(frozen=True)
class TimeChart:
    """Panels that share a time axis of at least one period, in order. `markers` holds (ISO date, label) pairs.

    Like a `Chart`, it must never be the only source of a value.
    """

    kind: ClassVar[str] = "chart"
    is_square: ClassVar[bool] = False
    title: str
    periods: Sequence[TimePeriod]
    panels: Sequence[TimePanel]
    markers: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True)
class Contents:
    """A table of contents of the level 1 headings, in the formats that support links.

    With `ends_summary`, a PDF has the preceding blocks on its first page, reduced if necessary.
    """

    kind: ClassVar[str] = "contents"
    title: str
    ends_summary: bool = False


@dataclass(frozen=True)
class PageBreak:
    kind: ClassVar[str] = "page-break"


type Block = (
    Heading | Paragraph | Bullets | KeyValueList | Tiles | Grid | Code | Chart | TimeChart | Contents | PageBreak
)


@dataclass(frozen=True)
class Page:
    """A whole document. The HTML format includes `embedded_json` in a hidden element, for verification."""

    title: str
    blocks: Sequence[Block]
    subtitle: str = ""
    footer: str = ""
    lang: str = "en"
    embedded_json: str | None = None


def to_styled_text(cell: Cell) -> Text:
    """Return `cell` as a `Text`, with the default style if it is a string."""
    return Text(cell) if isinstance(cell, str) else cell


def is_callout(paragraph: Paragraph) -> bool:
    return paragraph.tone not in ("plain", "muted")


def get_alignments(grid: Grid) -> str:
    """Return one alignment letter per column of `grid`; columns that `grid.align` omits are "l"."""
    column_count = max(len(grid.headers), *map(len, grid.rows), 0)
    return grid.align.ljust(column_count, "l")[:column_count]


def pad_rows(grid: Grid) -> list[list[Text]]:
    """Return the header row and the data rows of `grid`, padded with empty cells to equal length."""
    column_count = len(get_alignments(grid))
    return [[*map(to_styled_text, row), *[Text("")] * (column_count - len(row))] for row in (grid.headers, *grid.rows)]
