"""The threshold explorer. Every value is counted and formatted here; static/runs.js only selects among them."""

import copy
from decimal import Decimal
from typing import Any, TypedDict

from starlette.responses import Response

from ledger.core.decimals import EXACT, format_decimal
from ledger.errors import InputError, RuleError, UnavailableError
from ledger.web.context import PageContext
from ledger.web.query_fields import QueryFields
from ledger.web.routing import Router
lazy from ledger.documents.threshold_choice import CandidateSummary
lazy from ledger.documents.threshold_curve import ThresholdCurve, build_threshold_curve, list_row_sets
lazy from ledger.render.block_formatter import BlockFormatter
lazy from ledger.render.blocks import Chart, Series
lazy from ledger.web.charts import layout_chart
lazy from ledger.web.run_header import build_run_header

# The label of each count of a candidate.
LABEL_KEYS = frozendict(
    fp="label.false_positives", fn="label.false_negatives", flagged="label.flagged", cost="web.runs.explorer.cost"
)

router = Router("runs")


class SliderStep(TypedDict):
    """One candidate. `texts` are by the `data-text` of their element, and `position` is a percentage of a chart."""

    threshold: str
    position: float
    description: str
    texts: dict[str, str]


@router.get("/runs/{run:int}/thresholds")
def show_explorer(page: PageContext) -> Response:
    fields, header, formatter = QueryFields(page), build_run_header(page), page.formatter
    curve = reason = None
    options: dict[str, Any] = {name: fields.get_text(name) for name in ("threshold", "cost_fp", "cost_fn")}
    options |= {"entry": fields.parse_int("entry"), "capacity": fields.parse_int("capacity", 0)}
    try:
        curve = None if fields.errors else build_threshold_curve(page.view, header.run, **options)
    except InputError as error:
        if error.parameter not in options:
            raise
        fields.add_error(str(error.parameter))
    except (RuleError, UnavailableError) as error:
        reason = str(error)
    charts = _build_charts(curve, formatter) if curve else []
    return page.render(
        "run_thresholds.html",
        fields.status_code,
        errors=fields.errors,
        header=header,
        curve=curve,
        reason=reason,
        row_sets=list_row_sets(page.view, header.run) if header.summary.threshold is not None else [],
        charts=charts,
        steps=_build_steps(curve, charts[0], formatter) if curve else [],
        label_keys=LABEL_KEYS,
        format_plain=format_decimal,
    )


def _format_number(number: int | Decimal, formatter: BlockFormatter) -> str:
    return formatter.format_count(int(number)) if number == int(number) else formatter.format_decimal(number)


def _format_texts(candidate: CandidateSummary, current: CandidateSummary, formatter: BlockFormatter) -> dict[str, str]:
    """Return each value of `candidate`, and under "NAME-change" its difference from that of `current`."""
    texts = {
        "threshold": formatter.format_decimal(candidate.threshold),
        "threshold-change": formatter.format_message(
            "web.runs.explorer.threshold_change", current, is_current=candidate == current
        ),
    }
    for name in LABEL_KEYS:
        if (value := getattr(candidate, name)) is not None:
            change = EXACT.subtract(value, current_value := getattr(current, name))
            texts[name] = _format_number(value, formatter)
            texts[f"{name}-change"] = formatter.format_message(
                "web.runs.explorer.change",
                change=f"{'+' if change > 0 else '−'}{_format_number(change.copy_abs(), formatter)}"
                if change
                else None,
                value=_format_number(current_value, formatter),
            )
    return texts


def _build_steps(curve: ThresholdCurve, chart: Chart, formatter: BlockFormatter) -> list[SliderStep]:
    lines = [(float(candidate.threshold), "") for candidate in curve.candidates]
    markers = layout_chart(copy.replace(chart, vertical_lines=lines), formatter)[0].markers
    return [
        SliderStep(
            threshold=format_decimal(candidate.threshold),
            position=marker.position,
            description=formatter.format_message("web.runs.explorer.value_text", candidate),
            texts=_format_texts(candidate, curve.current, formatter),
        )
        for candidate, marker in zip(curve.candidates, markers, strict=True)
    ]


def _build_charts(curve: ThresholdCurve, formatter: BlockFormatter) -> list[Chart]:
    """Return the charts of `curve`. They share their x values, and their last vertical line is the selection."""
    format_message, thresholds = formatter.format_message, [float(item.threshold) for item in curve.candidates]
    marked_candidates = {"in_force": curve.current, "best": curve.best, "selected": curve.selected}
    lines = [
        (float(candidate.threshold), format_message(f"web.runs.explorer.{name}"))
        for name, candidate in marked_candidates.items()
        if candidate
    ]

    def build_chart(title: str, y_label_key: str, *names: str) -> Chart:
        series = [
            Series(
                format_message(LABEL_KEYS[name]), thresholds, [float(getattr(item, name)) for item in curve.candidates]
            )
            for name in names
        ]
        title = format_message(f"web.runs.explorer.{title}")
        return Chart(title, formatter.format_label("threshold"), format_message(y_label_key), series, lines)

    charts = [
        build_chart("errors_chart", "label.files", "fp", "fn"),
        build_chart("volume_chart", "label.flagged", "flagged"),
    ]
    return charts if curve.current.cost is None else [*charts, build_chart("cost_chart", LABEL_KEYS["cost"], "cost")]
