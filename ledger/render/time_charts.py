"""Draws a `TimeChart`: panels above one another that share a time axis."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date

from babel.dates import format_date
from babel.numbers import format_decimal, format_percent
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from ledger.render.blocks import TimeChart, TimePanel

_VALUE_COLOR, _TOTAL_COLOR, _BREACH_COLOR, _MARKER_COLOR = "#17395c", "#b9c8d9", "#a11a2b", "#c8702a"
# In inches. The layout is fixed, because matplotlib's constrained layout triples the time of a chart.
_WIDTH, _LEFT_MARGIN, _RIGHT_MARGIN = 6.8, 0.62, 0.08
_PANEL_HEIGHT, _TITLE_HEIGHT, _AXIS_HEIGHT, _MARKER_ROW_HEIGHT = 0.68, 0.26, 0.22, 0.14
_CHARACTER_WIDTH = 0.06
_MAX_MARKER_ROWS = 3
_MAX_TICK_LABELS = 12

type _Span = tuple[int, int]  # The ordinals of a period's first day and of the day after its last.


def draw_time_chart(chart: TimeChart, lang: str, format_label: Callable[[str], str]) -> Figure:
    """Return the figure of `chart`, with the numbers and dates of the locale `lang`."""
    spans = [(_to_ordinal(period.starts_on), _to_ordinal(period.ends_on) + 1) for period in chart.periods]
    x_range = spans[0][0], spans[-1][1]
    labels_by_day = defaultdict[int, list[str]](list)
    for iso_date, label in chart.markers:
        if x_range[0] <= _to_ordinal(iso_date) < x_range[1]:
            labels_by_day[_to_ordinal(iso_date)].append(label)
    markers = [(day, format_label(", ".join(labels))) for day, labels in sorted(labels_by_day.items())]
    positions = _layout_marker_labels(markers, x_range)
    row_count = max((row + 1 for _, _, row, _ in positions), default=0)
    bottom = _AXIS_HEIGHT + row_count * _MARKER_ROW_HEIGHT
    height = bottom + len(chart.panels) * (_PANEL_HEIGHT + _TITLE_HEIGHT)
    figure = Figure(figsize=(_WIDTH, height))
    for index, panel in enumerate(reversed(chart.panels)):
        y = bottom + index * (_PANEL_HEIGHT + _TITLE_HEIGHT)
        width = _WIDTH - _LEFT_MARGIN - _RIGHT_MARGIN
        axes = figure.add_axes((_LEFT_MARGIN / _WIDTH, y / height, width / _WIDTH, _PANEL_HEIGHT / height))
        _draw_panel(axes, panel, spans, lang)
        axes.set_title(format_label(panel.title), loc="left", fontsize=8.5, color=_VALUE_COLOR, pad=4, y=1)
        axes.set(xlim=x_range, xticks=[])
        for day, _ in markers:
            axes.axvline(day, color=_MARKER_COLOR, linewidth=0.9, linestyle=":")
        if index == 0:
            _set_period_ticks(axes, chart, spans, lang)
            for day, label, row, is_left_aligned in positions:
                axes.annotate(
                    f"▲ {label}" if is_left_aligned else f"{label} ▲",
                    (day, 0),
                    xycoords=("data", "axes fraction"),
                    xytext=(-3 if is_left_aligned else 3, -72 * (_AXIS_HEIGHT + (row + 0.7) * _MARKER_ROW_HEIGHT)),
                    textcoords="offset points",
                    ha="left" if is_left_aligned else "right",
                    color=_MARKER_COLOR,
                )
    return figure


def _to_ordinal(day: str) -> int:
    return date.fromisoformat(day).toordinal()


def _layout_marker_labels(markers: Sequence[tuple[int, str]], x_range: _Span) -> list[tuple[int, str, int, bool]]:
    """Return the day, the text, the row and the alignment of each label. One that fits in no row is omitted."""
    days_per_inch = (x_range[1] - x_range[0]) / (_WIDTH - _LEFT_MARGIN - _RIGHT_MARGIN)
    row_ends = [-math.inf] * _MAX_MARKER_ROWS
    positions = []
    for day, label in markers:
        width = (len(label) + 3) * _CHARACTER_WIDTH * days_per_inch
        is_left_aligned = day + width <= x_range[1]
        start = day if is_left_aligned else day - width
        if (row := next((row for row, end in enumerate(row_ends) if end <= start), None)) is not None:
            row_ends[row] = start + width
            positions.append((day, label, row, is_left_aligned))
    return positions


def _draw_panel(axes: Axes, panel: TimePanel, spans: Sequence[_Span], lang: str) -> None:
    centers = [(start + end) / 2 for start, end in spans]
    values = [math.nan if value is None else value for value in panel.values]
    if panel.style == "bars":
        widths = [0.7 * (end - start) for start, end in spans]
        axes.bar(centers, values, widths, color=_TOTAL_COLOR if panel.parts else _VALUE_COLOR)
        if panel.parts:
            axes.bar(centers, panel.parts, widths, color=_VALUE_COLOR)
    else:
        if intervals := [(x, *interval) for x, interval in zip(centers, panel.intervals, strict=False) if interval]:
            axes.vlines(*zip(*intervals, strict=True), color=_TOTAL_COLOR, linewidth=3)
        axes.plot(centers, values, color=_VALUE_COLOR, marker="o", ms=3, clip_on=False)
        if breaches := [(centers[index], values[index]) for index in panel.breach_indices]:
            axes.plot(*zip(*breaches, strict=True), "D", color=_BREACH_COLOR, ms=4, clip_on=False)
    for limit in panel.limits:
        axes.axhline(limit, color=_BREACH_COLOR, linewidth=0.8, linestyle="--")
    bounds = [bound for interval in panel.intervals if interval for bound in interval]
    y_values = [value for value in (*values, *bounds, *panel.limits) if math.isfinite(value)]
    # The axis includes zero, so that a small change does not look large.
    axes.set_ylim(1.1 * min([0, *y_values]), 1.1 * max([0, *y_values]) or 1)
    axes.grid(axis="y")
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10], integer=panel.style == "bars"))
    format_number = format_percent if panel.is_percent else format_decimal
    axes.yaxis.set_major_formatter(
        FuncFormatter(lambda value, _: format_number(f"{value:.10g}", locale=lang, decimal_quantization=False))
    )


def _set_period_ticks(axes: Axes, chart: TimeChart, spans: Sequence[_Span], lang: str) -> None:
    """Label at most `_MAX_TICK_LABELS` periods. A month has its year if the preceding label has another."""
    indices = range(0, len(spans), math.ceil(len(spans) / _MAX_TICK_LABELS))
    labels, previous_year = [], None
    for period in (chart.periods[index] for index in indices):
        day = date.fromisoformat(period.starts_on)
        labels.append(period.label or format_date(day, "MMM" if day.year == previous_year else "MMM y", locale=lang))
        previous_year = day.year
    axes.set_xticks([sum(spans[index]) / 2 for index in indices], labels)
