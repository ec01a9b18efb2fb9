from xml.etree import ElementTree

import matplotlib
import pytest

from ledger.render.blocks import Chart, Series
from ledger.render.charts import to_svg
from ledger.render.escaping import escape_invisible
from tests.render.sample_page import SPECIAL_STRINGS


def render_labels(x, y, lang="en", text=""):
    svg = to_svg(Chart(text, text, "", [Series(text, x, y), Series(text, x, y)]), lang)
    return [element.text for element in ElementTree.fromstring(svg).findall(".//{*}text")]


def test_svg_ignores_user_matplotlib_settings():
    chart = Chart("t", "x", "y", [Series("a", [1, 2, 3], [3, None, 1])], vertical_lines=[(3, "stop")])
    expected_svg = to_svg(chart, "en")
    with matplotlib.rc_context({"axes.facecolor": "black", "text.usetex": True}):
        assert to_svg(chart, "en") == expected_svg
        assert matplotlib.rcParams["text.usetex"]


def test_integer_series_get_integer_ticks():
    assert render_labels([1, 2, 3], [2, 1, 0]) == ["1", "2", "3", "0", "1", "2"]
    assert render_labels([1], [0]) == ["1", "0"]


def test_ticks_are_localized():
    assert {"0,2", "20.000"} <= set(render_labels([0, 100_000], [0, 0.7], "tr"))
    assert render_labels(["2027-02-01", "2027-08-31"], [0, 1], "tr")[:2] == ["1 Şub 2027", "31 Ağu 2027"]
    assert render_labels(["2027-02-01"], [0])[0] == "1 Feb 2027"


@pytest.mark.parametrize("y_values", [[1e-30, 3e-30], [0, 1e300], [-1.0000001, -1.0000002], [None, float("inf")]])
def test_ticks_are_short_and_distinct_at_any_scale(y_values):
    ticks = render_labels(["2027-01-01", "2027-01-02"], y_values)[2:]
    assert len(set(ticks)) == len(ticks)
    assert max(map(len, ticks)) < 14


@pytest.mark.parametrize("text", [SPECIAL_STRINGS[0], "_$x$ \x1b 中文 🦊"])
def test_labels_are_rendered_literally(text):
    assert render_labels([1], [1], text=text).count(escape_invisible(text)) == 3
