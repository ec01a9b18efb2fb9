"""The geometry of the web interface's charts."""

import math

import pytest

from ledger.render.blocks import Chart, Series
from ledger.web.catalogs import WebFormatter
from ledger.web.charts import MAX_TOOLTIPS, layout_chart


def layout_series(x, y, lang="en"):
    return layout_chart(Chart("title", "x", "y", [Series("series", x, y)]), WebFormatter(lang))[0]


def test_points_lie_on_their_ticks_and_axis_includes_zero():
    plot = layout_series([1, 2, 3], [0.1, 0.2, 0.3], "tr")
    x_positions, y_positions = ({text: at for at, text in ticks} for ticks in (plot.x_ticks, plot.y_ticks))
    expected = [(x_positions[str(index)], y_positions[f"0,{index}"]) for index in (1, 2, 3)]
    assert [(point.x, point.y) for point in plot.points] == expected
    assert y_positions["0"] == 100


def test_missing_value_breaks_line():
    assert layout_series([1, 2, 3, 4], [1, None, math.nan, 2]).lines[0].path.count("M") == 2


@pytest.mark.parametrize("y", [[], [0], [5, 5], [-3, -1], [1e-300, 2e-300], [-1e300, 1e300], [math.inf]], ids=str)
def test_degenerate_series_stays_in_plot(y):
    plot = layout_series(list(range(len(y))), y)
    assert plot.y_ticks
    assert all(0 <= position <= 100 for point in plot.points for position in (point.x, point.y))


def test_long_series_has_bounded_tooltips():
    assert 0 < len(layout_series(list(range(5000)), [1] * 5000).regions) <= MAX_TOOLTIPS
