"""The geometry of a chart block, for templates/charts.html.

Coordinates are percentages of the plot area, with y downward. The SVG therefore fills any width without scaling its
text, and needs neither a script nor an inline style.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from itertools import groupby, pairwise
from typing import NamedTuple, Self

lazy from babel.dates import format_date

from ledger.documents.messages import MessageFormatter
from ledger.render.blocks import Chart, Series, TimeChart, TimePanel

MAX_TOOLTIPS = 200
MAX_TICK_LABELS = 6
MAX_SPARSE_POINTS = 30
COLOR_COUNT = 6


class Label(NamedTuple):
    position: float
    text: str


class Line(NamedTuple):
    path: str
    css_class: str


class Point(NamedTuple):
    x: float
    y: float
    css_class: str
    tooltip: str = ""


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    css_class: str
    tooltip: str = ""


@dataclass
class Plot:
    """One pair of axes. `markers` are vertical lines, and `regions` the invisible boxes that have a tooltip."""

    title: str = ""
    x_label: str = ""
    x_ticks: list[Label] = field(default_factory=list)
    y_ticks: list[Label] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)
    markers: list[Label] = field(default_factory=list)
    regions: list[Box] = field(default_factory=list)
    legend: list[tuple[str, str]] = field(default_factory=list)  # A CSS class and a label.


class Scale(NamedTuple):
    """A linear map from `low`..`high` to 0..100, or to 100..0 if `is_vertical`."""

    low: float
    high: float
    is_vertical: bool = False

    @classmethod
    def from_values(cls, values: Iterable[float], margin: float, *, is_vertical: bool = False) -> Self:
        """Return a scale of `values`, with a `margin` as a share of their range. A minimum of 0 gets no margin."""
        finite_values = [value for value in values if math.isfinite(value)] or [0.0]
        low, high = min(finite_values), max(finite_values)
        padding = (high * margin - low * margin) or max(abs(high) * 0.1, 1)
        return cls(low - padding if low else 0, high + padding, is_vertical)

    def to_position(self, value: float) -> float:
        share = (value / 2 - self.low / 2) / (self.high / 2 - self.low / 2)  # Halved, so that it cannot overflow.
        return round(100 * (1 - share if self.is_vertical else share), 2)

    def list_ticks(self, format_value: Callable[[Decimal], str], count: int, *, is_integer: bool) -> list[Label]:
        """Return at most `count` + 1 labels, at the multiples of 1, 2 or 5 times a power of ten."""
        low, high = Decimal(self.low), Decimal(self.high)
        min_step = max((high - low) / count, Decimal(is_integer))
        step = next(
            step for factor in (1, 2, 5, 10) if (step := Decimal(factor).scaleb(min_step.adjusted())) >= min_step
        )
        values = (index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1))
        return [Label(self.to_position(float(value)), format_value(value)) for value in values]


def layout_chart(chart: Chart | TimeChart, formatter: MessageFormatter) -> list[Plot]:
    """Return the plots of `chart`, from top to bottom."""
    return _layout_time_chart(chart, formatter) if isinstance(chart, TimeChart) else [_layout_plot(chart, formatter)]


def _to_coordinate(value: float | str) -> float:
    return date.fromisoformat(value[:10]).toordinal() if isinstance(value, str) else float(value)


def _format_number(value: float | Decimal, formatter: MessageFormatter) -> str:
    if float(value).is_integer() and abs(float(value)) < 1e9:
        return formatter.format_count(int(value))
    if isinstance(value, Decimal) and -6 < value.adjusted() < 9:
        return formatter.format_decimal(value.normalize())
    return formatter.format_float(float(value))


def _list_points(series: Series) -> list[tuple[float, float | None]]:
    """Return the coordinates of `series`. A y that is missing or not finite is None."""
    x_values: Sequence[float | str] = series.x
    pairs = zip(map(_to_coordinate, x_values), series.y, strict=True)
    return [(x, float(y) if y is not None and math.isfinite(y) else None) for x, y in pairs if math.isfinite(x)]


def _build_path(points: Iterable[tuple[float, float | None]], x_scale: Scale, y_scale: Scale, *, steps: bool) -> str:
    """Return the SVG path through `points`, with a gap at each y that is None."""
    commands, is_connected = [], False
    for x, y in points:
        if y is not None:
            template = "M{} {}" if not is_connected else "H{}V{}" if steps else "L{} {}"
            commands.append(template.format(x_scale.to_position(x), y_scale.to_position(y)))
        is_connected = y is not None
    return "".join(commands)


def _layout_plot(chart: Chart, formatter: MessageFormatter) -> Plot:
    points_by_series = [_list_points(series) for series in chart.series]
    all_points = [*(point for points in points_by_series for point in points), *chart.shaded_polygon]
    x_values = [x for x, _ in all_points] + [_to_coordinate(x) for x, _ in chart.vertical_lines]
    y_values = [y for _, y in all_points if y is not None]
    has_dates = any(isinstance(x, str) for series in chart.series for x in series.x[:1])
    x_scale = Scale.from_values(x_values, 0.02)
    # The axis includes zero, so that a positive minimum is not mistaken for zero.
    y_scale = Scale.from_values(y_values if chart.is_square else [0, *y_values], 0.04, is_vertical=True)

    def format_x(value: float | Decimal) -> str:
        if has_dates:
            return formatter.format_date(date.fromordinal(int(value)).isoformat())
        return _format_number(value, formatter)

    def are_integers(values: list[float]) -> bool:
        return not chart.is_square and all(float(value).is_integer() for value in values)

    plot = Plot(
        chart.y_label,
        chart.x_label,
        x_scale.list_ticks(format_x, 3 if has_dates else MAX_TICK_LABELS, is_integer=are_integers(x_values)),
        y_scale.list_ticks(lambda value: _format_number(value, formatter), 6, is_integer=are_integers(y_values)),
        markers=[Label(x_scale.to_position(_to_coordinate(x)), text) for x, text in chart.vertical_lines],
    )
    if chart.shaded_polygon:
        plot.lines.append(Line(_build_path(chart.shaded_polygon, x_scale, y_scale, steps=False) + "Z", "area"))
    tooltip_lines = defaultdict[float, list[str]](list)
    for index, (series, points) in enumerate(zip(chart.series, points_by_series, strict=True)):
        css_class = "reference" if series.style == "dashed" else f"series-{index % COLOR_COUNT}"
        if series.label and len(chart.series) > 1:
            plot.legend.append((css_class + " scatter" * (series.style == "points"), series.label))
        if series.style != "points":
            plot.lines.append(Line(_build_path(points, x_scale, y_scale, steps=series.style == "steps"), css_class))
        for x, y in points:
            if y is None or series.style == "dashed":
                continue
            text = f"{series.label or chart.y_label}: {_format_number(y, formatter)}"
            position = x_scale.to_position(x), y_scale.to_position(y)
            if series.style == "points":
                lines = (
                    series.label,
                    f"{chart.x_label}: {format_x(x)}",
                    f"{chart.y_label}: {_format_number(y, formatter)}",
                )
                plot.points.append(Point(*position, f"{css_class} scatter", "\n".join(filter(None, lines))))
                continue
            tooltip_lines[x].append(text)
            if len(points) <= MAX_SPARSE_POINTS:
                plot.points.append(Point(*position, css_class))
    tooltip_x = sorted(tooltip_lines)
    tooltip_x = tooltip_x[:: math.ceil(len(tooltip_x) / MAX_TOOLTIPS) or 1]
    edges = [0, *(x_scale.to_position(left / 2 + right / 2) for left, right in pairwise(tooltip_x)), 100]
    for x, (left, right) in zip(tooltip_x, pairwise(edges), strict=False):
        lines_at_x = tooltip_lines[x] if len(tooltip_lines[x]) <= 12 else [*tooltip_lines[x][:11], "…"]
        heading = f"{chart.x_label}: {format_x(x)}" if chart.x_label else format_x(x)
        plot.regions.append(Box(left, 0, round(right - left, 2), 100, "", "\n".join([heading, *lines_at_x])))
    return plot


def _layout_time_chart(chart: TimeChart, formatter: MessageFormatter) -> list[Plot]:
    spans = [(_to_coordinate(period.starts_on), _to_coordinate(period.ends_on) + 1) for period in chart.periods]
    x_scale = Scale(spans[0][0], spans[-1][1])
    names = [
        period.label or format_date(date.fromisoformat(period.starts_on), "MMM y", locale=formatter.lang)
        for period in chart.periods
    ]
    ticks = [Label(x_scale.to_position(sum(span) / 2), name) for span, name in zip(spans, names, strict=True)]
    markers = [
        Label(
            x_scale.to_position(_to_coordinate(day)),
            f"{formatter.format_date(day)}: {', '.join(text for _, text in events)}",
        )
        for day, events in groupby(sorted(chart.markers, key=lambda marker: marker[0]), lambda marker: marker[0])
        if x_scale.low <= _to_coordinate(day) < x_scale.high
    ]
    plots = [_layout_panel(panel, spans, names, x_scale, formatter) for panel in chart.panels]
    for plot in plots:
        plot.markers, plot.x_ticks = markers, ticks[:: math.ceil(len(ticks) / MAX_TICK_LABELS)]
    return plots


def _layout_panel(
    panel: TimePanel,
    spans: Sequence[tuple[float, float]],
    names: Sequence[str],
    x_scale: Scale,
    formatter: MessageFormatter,
) -> Plot:
    def format_value(value: float | Decimal) -> str:
        return formatter.format_percent(float(value)) if panel.is_percent else _format_number(value, formatter)

    bounds = [bound for interval in panel.intervals if interval for bound in interval]
    y_values = [0, *(value for value in panel.values if value is not None), *bounds, *panel.limits]
    y_scale = Scale.from_values(y_values, 0.08, is_vertical=True)
    plot = Plot(panel.title, y_ticks=y_scale.list_ticks(format_value, 5, is_integer=panel.style == "bars"))
    centers = [sum(span) / 2 for span in spans]
    for index, (span, value) in enumerate(zip(spans, panel.values, strict=True)):
        left, right = map(x_scale.to_position, span)
        x, tooltip = x_scale.to_position(centers[index]), [names[index], "–" if value is None else format_value(value)]
        if value is not None and panel.style == "bars":
            bars = [(value, "bar-total"), (panel.parts[index], "bar")] if panel.parts else [(value, "bar")]
            width = round(min(0.6 * (right - left), 8), 2)
            for bar_value, css_class in bars:
                top = y_scale.to_position(bar_value)
                plot.boxes.append(Box(round(x - width / 2, 2), top, width, round(100 - top, 2), css_class))
            if panel.parts:
                tooltip.append(formatter.format_message("web.base.chart.part", value=format_value(panel.parts[index])))
        elif value is not None:
            if panel.intervals and (interval := panel.intervals[index]):
                low, high = map(y_scale.to_position, interval)
                plot.lines.append(Line(f"M{x} {low}V{high}", "interval"))
                low_text, high_text = map(format_value, interval)
                tooltip.append(formatter.format_message("web.base.chart.interval", low=low_text, high=high_text))
            if is_breach := index in panel.breach_indices:
                tooltip.append(formatter.format_message("web.base.chart.breach"))
            plot.points.append(Point(x, y_scale.to_position(value), "breach" if is_breach else "series-0"))
        plot.regions.append(Box(left, 0, round(right - left, 2), 100, "", "\n".join(tooltip)))
    if panel.style == "line":
        path = _build_path(zip(centers, panel.values, strict=True), x_scale, y_scale, steps=False)
        plot.lines.append(Line(path, "series-0"))
    plot.lines += (Line(f"M0 {y_scale.to_position(limit)}H100", "limit") for limit in panel.limits)
    return plot
