"""Deterministic SVG rendering of a `Chart`. The output format renders the chart's title, as a caption."""

import io
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from decimal import Decimal
from html import escape
from itertools import cycle
from typing import Any

from babel.dates import format_date
from babel.numbers import format_decimal, format_scientific
from matplotlib import rc_context, rcdefaults, rcParams
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from ledger.core.locks import create_fork_safe_lock
from ledger.render.blocks import Chart, Series, TimeChart
from ledger.render.escaping import escape_invisible
from ledger.render.time_charts import draw_time_chart

_GREY, _GRID_COLOR, _VERTICAL_LINE_COLOR = "#5b6875", "#d8dee5", "#a11a2b"
_SERIES_COLORS = ("#17395c", "#c8702a", "#2f8a83", "#8a5a9e", "#7d8a2e", "#5b9bd1", "#b5506e", "#5b6875")
_MARKERS = "o^sDv"
_MAX_LABEL_LENGTH = 44
_MAX_TIME_CHART_LABEL_LENGTH = 100
_MAX_SPARSE_POINTS = 30
_RC_PARAMS: frozendict[Any, Any] = frozendict(
    {
        "svg.hashsalt": "trainledger",
        "svg.fonttype": "none",
        "text.parse_math": False,
        "font.family": "DejaVu Sans",
        "font.size": 8,
        "text.color": "#1b2733",
        "axes.edgecolor": "#a9b6c4",
        "axes.labelcolor": _GREY,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "axes.xmargin": 0.03,
        "axes.ymargin": 0.08,
        "xtick.color": _GREY,
        "ytick.color": _GREY,
        "xtick.major.size": 0,
        "ytick.major.size": 0,
        "grid.color": _GRID_COLOR,
        "grid.linewidth": 0.5,
        "lines.linewidth": 1.4,
    }
)
# matplotlib's rcParams are global to the process.
_RC_PARAMS_LOCK = create_fork_safe_lock()


def to_svg(chart: Chart | TimeChart, lang: str, escape_text: Callable[[str], str] = escape_invisible) -> str:
    """Render `chart` as an `<svg>` element, regardless of the user's matplotlib settings.

    Args:
        chart: The chart to render.
        lang: The locale of the numbers and dates on the axes.
        escape_text: Converts a label to text that the output format can display.
    """
    max_length = _MAX_TIME_CHART_LABEL_LENGTH if isinstance(chart, TimeChart) else _MAX_LABEL_LENGTH

    def format_label(text: str) -> str:
        return escape_text(text if len(text) <= max_length else text[: max_length - 1] + "…")

    output = io.StringIO()
    with _RC_PARAMS_LOCK, rc_context(), warnings.catch_warnings():
        # matplotlib only measures the text; the viewer's fonts render it.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        rcdefaults()
        rcParams.update(_RC_PARAMS)
        if isinstance(chart, TimeChart):
            figure = draw_time_chart(chart, lang, format_label)
        else:
            figure = Figure(figsize=(3.8, 3.3) if chart.is_square else (6.8, 2.3), layout="constrained")
            _draw_chart(figure, chart, lang, format_label)
        figure.savefig(output, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    # Inlined in HTML, matplotlib's style sheet would apply to the whole page, and its group ids would be duplicated.
    svg = re.sub(r'<style.*?</style>|(?<=<g) id="[^"]*"', "", output.getvalue().partition("<svg")[2], flags=re.DOTALL)
    return f'<svg role="img" aria-label="{escape(escape_text(chart.title))}" stroke-linejoin="round"{svg}'


def _draw_chart(figure: Figure, chart: Chart, lang: str, format_label: Callable[[str], str]) -> None:
    axes = figure.add_subplot()
    axes.grid(axis="both" if chart.is_square else "y")
    axes.set(xlabel=format_label(chart.x_label), ylabel=format_label(chart.y_label))
    legend_entries = []
    markers = cycle(_MARKERS)
    for series, color in zip(chart.series, cycle(_SERIES_COLORS)):
        style = _get_line_style(series, color, markers, chart.is_square)
        (line,) = axes.plot([_to_coordinate(x) for x in series.x], [_to_coordinate(y) for y in series.y], **style)
        if series.label:
            legend_entries.append((line, format_label(series.label)))
    if chart.shaded_polygon:
        axes.fill(*zip(*chart.shaded_polygon, strict=True), color=_SERIES_COLORS[1], alpha=0.1, linewidth=0)
        axes.margins(0)
    elif chart.is_square:
        axes.margins(0.02)
    _draw_vertical_lines(axes, [(_to_coordinate(x), format_label(label)) for x, label in chart.vertical_lines])

    x_values = [x for series in chart.series for x in series.x]
    if any(isinstance(x, str) for x in x_values):
        _set_date_ticks(axes.xaxis, x_values, lang)
    else:
        _set_number_ticks(axes.xaxis, x_values, lang, chart.is_square)
    y_values = [y for series in chart.series for y in series.y if y is not None and math.isfinite(y)]
    if not chart.is_square and y_values and min(y_values) > 0:
        # The axis starts at zero, so that a positive minimum is not mistaken for zero.
        axes.set_ylim(0, max(y_values) * 1.08)
    _set_number_ticks(axes.yaxis, y_values, lang, chart.is_square)
    if len(legend_entries) > 1:
        lines, labels = zip(*legend_entries, strict=True)
        column_count = max(1, int(figure.get_figwidth() * 15) // (max(map(len, labels)) + 7))
        figure.set_figheight(figure.get_figheight() + 0.17 * math.ceil(len(labels) / column_count))
        figure.legend(lines, labels, loc="outside lower center", ncols=column_count, frameon=False, columnspacing=1.2)


def _get_line_style(series: Series, color: str, markers: Iterator[str], is_square: bool) -> dict[str, Any]:
    """Return the `Axes.plot` keywords for `series`. A scatter series consumes the next of `markers`."""
    is_sparse = len(series.x) <= _MAX_SPARSE_POINTS
    style: dict[str, Any] = {"color": color, "marker": "o" if is_sparse and not is_square else "", "ms": 3}
    if series.style == "points":
        style |= {"linestyle": "", "marker": next(markers), "ms": 5 if is_sparse else 2.5, "clip_on": False}
        style["zorder"] = 3  # above the axis lines
    elif series.style == "dashed":
        style |= {"linestyle": "--", "marker": "", "linewidth": 1, "color": _GREY}
    elif series.style == "steps":
        style |= {"drawstyle": "steps-post"}
    return style


def _to_coordinate(value: float | str | None) -> float:
    """Convert `value` to a float: an ISO date to its ordinal, and None to NaN."""
    if isinstance(value, str):
        return date.fromisoformat(value[:10]).toordinal()
    return float("nan" if value is None else value)


def _draw_vertical_lines(axes: Axes, vertical_lines: Sequence[tuple[float, str]]) -> None:
    for x, _ in vertical_lines:
        axes.axvline(x, color=_VERTICAL_LINE_COLOR, linewidth=0.8, linestyle=":")
    x_midpoint = sum(axes.get_xlim()) / 2
    for index, (x, label) in enumerate(vertical_lines):
        axes.annotate(
            label,
            (x, 1),
            xycoords=("data", "axes fraction"),
            xytext=(0, 3 + 10 * (index % 3)),
            textcoords="offset points",
            ha="right" if x > x_midpoint else "left",
            color=_VERTICAL_LINE_COLOR,
        )


def _set_number_ticks(axis: Axis, values: Sequence[Any], lang: str, is_continuous: bool) -> None:
    """Set localized ticks on `axis`. They are integers if all `values` are, unless `is_continuous`."""
    is_integer = not is_continuous and all(float(value).is_integer() for value in values)
    axis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], integer=is_integer, min_n_ticks=1))
    ticks = axis.get_majorticklocs()
    step = Decimal(f"{ticks[1] - ticks[0]:.1g}") if len(ticks) > 1 and not is_integer else Decimal(1)

    def format_tick(value: float, _: int) -> str:
        number = round(Decimal(f"{value:.15g}") / step) * step
        if number and not -7 < number.adjusted() < 12:
            return format_scientific(number.normalize(), locale=lang).replace("-", "−")
        return format_decimal(number, locale=lang, decimal_quantization=False).replace("-", "−")

    axis.set_major_formatter(FuncFormatter(format_tick))


def _set_date_ticks(axis: Axis, dates: Sequence[Any], lang: str) -> None:
    """Set ticks at the first and last of `dates`, and at those between whose labels do not overlap."""
    first_day, *later_days = sorted({int(_to_coordinate(iso_date)) for iso_date in dates})
    tick_days = [first_day]
    for day in later_days:
        last_day = later_days[-1]
        if day == last_day or min(day - tick_days[-1], last_day - day) >= (last_day - first_day) / 7:
            tick_days.append(day)
    axis.set_ticks(tick_days, [format_date(date.fromordinal(day), "d MMM y", locale=lang) for day in tick_days])
    if not later_days:
        axis.axes.set_xlim(first_day - 1, first_day + 1)
