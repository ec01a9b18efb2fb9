import re
from datetime import date

import pytest

from ledger.render.blocks import TimeChart, TimePanel, TimePeriod
from ledger.render.charts import to_svg

PERIODS = [TimePeriod(f"2027-{month:02}-01", f"2027-{month:02}-28") for month in (1, 2, 3)]
PANELS = [
    TimePanel("Decisions", [1200, 1500, 0], "bars", parts=[1100, 300, 0]),
    TimePanel("Recall", [0.7, 0.4, None], intervals=[(0.6, 0.8), None, None], limits=[0.6], is_percent=True),
]


def list_labels(chart, lang="en"):
    return re.findall(r">([^<]+)</text>", to_svg(chart, lang))


@pytest.mark.parametrize(
    ("lang", "expected"), [("en", {"Jan 2027", "Feb", "1,000", "50%"}), ("tr", {"Oca 2027", "Şub", "1.000", "%50"})]
)
def test_axes_are_localized(lang, expected):
    assert expected <= set(list_labels(TimeChart("claims", PERIODS, PANELS), lang))


def test_markers_of_one_day_share_a_label_and_those_outside_the_axis_are_omitted():
    markers = [("2026-12-31", "before"), ("2027-02-10", "run 2"), ("2027-02-10", "threshold 0.4")]
    labels = list_labels(TimeChart("claims", PERIODS, PANELS, markers))
    assert [label for label in labels if "▲" in label] == ["▲ run 2, threshold 0.4"]


def test_overlapping_marker_labels_are_limited_to_three_rows():
    markers = [(date(2027, 1, day).isoformat(), f"a shift of the threshold on day {day}") for day in range(1, 10)]
    assert sum("▲" in label for label in list_labels(TimeChart("claims", PERIODS, PANELS, markers))) == 3


def test_panel_without_values_is_drawn():
    assert "Recall" in list_labels(TimeChart("claims", PERIODS[:1], [TimePanel("Recall", [None])]))
