"""Two runs side by side."""

import json
from decimal import Decimal
from typing import Any, NamedTuple

from starlette.responses import Response

from ledger.web.context import PageContext
from ledger.web.query_fields import QueryFields
from ledger.web.routing import Router
lazy from ledger.documents.record import Record
lazy from ledger.documents.run_comparison import RunComparison
lazy from ledger.render.block_formatter import EMPTY_CELL, BlockFormatter
lazy from ledger.render.blocks import Cell, Chart, Series, Text
lazy from ledger.render.result_tables import build_comparison_columns
lazy from ledger.render.sections.governance_sections import format_approval
lazy from ledger.render.sections.summary_sections import build_stop_cell

PARAMETER_PREFIX = "param "
MAX_LISTED_WEIGHTS = 6
MAX_VALUE_LENGTH = 200
# For a property whose value is a code, the table of messages that words it.
_MESSAGE_TABLES = frozendict(
    initial_weights_origin="web.runs.compare.origin", row_order="web.runs.compare.row_order", test_source="rows_from"
)

router = Router("runs")


class ComparedProperty(NamedTuple):
    label: str
    cells: list[Cell]
    is_same: bool


@router.get("/compare")
def show_comparison(page: PageContext) -> Response:
    if selected_runs := page.query.getlist("run"):  # The check boxes of the run list.
        names = ("first", "second") if len(selected_runs) <= 2 else ()
        return page.redirect("/compare", **dict(zip(names, reversed(selected_runs), strict=False)))
    fields = QueryFields(page)
    first, second = numbers = fields.parse_int("first"), fields.parse_int("second")
    for name, number in zip(("first", "second"), numbers, strict=True):
        if number and number not in page.view.state.runs:
            fields.add_error(name)
    comparison = page.ledger.compare(first, second) if first and second and not fields.errors else None
    return page.render(
        "run_comparison.html",
        fields.status_code,
        errors=fields.errors,
        comparison=comparison,
        properties=_list_properties(comparison, page.formatter) if comparison else [],
        chart=_build_roc_chart(comparison, page.formatter) if comparison else None,
        format_approval=format_approval,
    )


def _list_properties(comparison: RunComparison, formatter: BlockFormatter) -> list[ComparedProperty]:
    properties = []
    for name, *values, is_same in zip(*build_comparison_columns(comparison).values(), strict=True):
        if name.startswith(PARAMETER_PREFIX):
            label = formatter.format_message("web.runs.compare.parameter", name=name.removeprefix(PARAMETER_PREFIX))
        else:
            label = formatter.format_message(f"web.runs.compare.name.{name}")
        cells = [
            EMPTY_CELL if value is None else _format_property(name, value, record, formatter)
            for value, record in zip(values, comparison.runs, strict=True)
        ]
        properties.append(ComparedProperty(label, cells, is_same))
    return properties


def _format_property(name: str, value: Any, record: Record, formatter: BlockFormatter) -> Cell:
    """Return the JSON `value` of the property `name` of `record`. A parameter is shown as it was passed."""
    format_text = formatter.copy_with_max_length(MAX_VALUE_LENGTH).format_text
    if name.startswith(PARAMETER_PREFIX) or name == "best_params":
        return Text(format_text(json.dumps(value, ensure_ascii=False)), is_monospace=True)
    if name in _MESSAGE_TABLES:
        return formatter.format_message(f"{_MESSAGE_TABLES[name]}.{value}")
    match name, value:
        case "algorithm", _:
            return formatter.format_algorithm(value)
        case "stop_reason", _:
            return build_stop_cell(record, formatter)
        case "started_on", _:
            return formatter.format_date(value)
        case "table_sha256", _:
            return Text(value, is_monospace=True)
        case "holdout", _ if record.data and not record.data.holdout:
            return formatter.format_message("web.runs.compare.cutoff", record.data)
        case "model" | "trained_by" | "file_name" | "seed", _:
            return format_text(value)
        case "initial_weights" | "final_weights", _:
            return formatter.format_weight_list(list(map(Decimal, value)), MAX_LISTED_WEIGHTS)
        case "test_accuracy", _:
            return formatter.format_percent(value)
        case _, bool():
            return formatter.format_message(f"web.runs.compare.{'yes' if value else 'no'}")
        case _, int():
            return formatter.format_count(value)
        case _, float():
            return formatter.format_float(value)
    return formatter.format_decimal(value)


def _build_roc_chart(comparison: RunComparison, formatter: BlockFormatter) -> Chart | None:
    """Return the ROC curve of each run's latest evaluation, or None if neither has one."""
    series = []
    for record in comparison.runs:
        evaluation = record.evaluations[-1] if record.evaluations else None
        if evaluation and evaluation.task == "binary" and evaluation.roc:
            label = formatter.format_message("web.base.run", number=record.run)
            series.append(Series(label, [point[0] for point in evaluation.roc], [point[1] for point in evaluation.roc]))
    if not series:
        return None
    title, x_label = formatter.format_message("web.runs.compare.roc"), formatter.format_label("fpr")
    diagonal = Series("", [0, 1], [0, 1], "dashed")
    return Chart(title, x_label, formatter.format_label("recall"), [*series, diagonal], is_square=True)
