"""The report as worksheets with every row. Codes, timestamps and decimals are as in its JSON, for filtering."""

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import msgspec
from msgspec import Struct

from ledger.documents.flag_changes import ReportFlag
from ledger.documents.flag_summaries import explain_flag
from ledger.documents.json_struct import to_json_value
from ledger.documents.messages import read_toml
from ledger.documents.model_overview import TrendPoint
from ledger.documents.monitoring import MonitoredPeriod
from ledger.documents.report_content import QuarterlyReport, ReportModel, TaskHeadline
from ledger.render.block_formatter import BlockFormatter
from ledger.render.formats.xlsx import CellValue, Worksheet
from ledger.render.sections.monitoring_charts import format_limits, get_largest_psi
from ledger.render.sections.report_status_sections import build_cover_rows


class SheetLayout(Struct, frozen=True, forbid_unknown_fields=True):
    """`name` is a key of `SHEET_ROWS`. `columns` maps a label's name to a dotted attribute path within one row."""

    name: str
    columns: dict[str, str]


class PerformanceRow(NamedTuple):
    """One quarter of a deployed model. `note` is set if there is no `evaluation`."""

    model: str
    period: str
    run: int
    evaluation: TaskHeadline | None
    note: str | None


class MonthRow(NamedTuple):
    model: str
    month: MonitoredPeriod
    largest_psi: float | None


class TrendRow(NamedTuple):
    model: ReportModel
    point: TrendPoint
    limits: str


def _list_month_rows(report: QuarterlyReport, _: BlockFormatter) -> list[MonthRow] | None:
    return [
        MonthRow(model.model, month, get_largest_psi(month)) for model in report.models or () for month in model.months
    ] or None


def _list_trend_rows(report: QuarterlyReport, formatter: BlockFormatter) -> list[TrendRow] | None:
    return [
        TrendRow(model, point, format_limits(model.limits, model.metric, formatter))
        for model in report.models or ()
        for point in model.trend
    ] or None


def _list_flag_rows(report: QuarterlyReport, formatter: BlockFormatter) -> list[ReportFlag]:
    return [
        copy.replace(flag, **explain_flag(formatter, flag.code, flag.run, flag.evidence)._asdict())
        for flag in report.flags + (report.closed_flags or [])
    ]


def _list_performance_rows(report: QuarterlyReport, formatter: BlockFormatter) -> list[PerformanceRow] | None:
    if report.withheld:
        return None
    notes = {
        (model.model, point.period): formatter.format_message("performance.monitored")
        for model in report.models or ()
        for point in model.trend
        if any(month.outcome_count for month in model.months) or point.decision_count
    }
    no_evidence = formatter.format_message("performance.no_evidence")
    return [
        PerformanceRow(
            model.model,
            period,
            (evaluation or model).run,
            evaluation,
            None if evaluation else notes.get((model.model, period), no_evidence),
        )
        for model in report.performance
        for period, evaluation in ((report.previous_period, model.previous), (report.period, model.current))
    ]


# The rows of each sheet. A sheet whose rows are None is left out.
SHEET_ROWS: Mapping[str, Callable[[QuarterlyReport, BlockFormatter], Sequence[object] | None]] = frozendict(
    models=lambda report, _: report.models or None,
    matters=lambda report, _: report.matters or None,
    trend=_list_trend_rows,
    months=_list_month_rows,
    flags=_list_flag_rows,
    problems=lambda report, _: report.verification.problems if report.verification else None,
    inventory=lambda report, _: report.inventory.models if report.inventory else None,
    shifts=lambda report, _: None if report.withheld else report.threshold_shifts + (report.proposed_shifts or []),
    runs=lambda report, _: report.runs,
    imported_runs=lambda report, _: None if report.withheld else report.imported_runs,
    replays=lambda report, _: report.replays,
    reviews=lambda report, _: report.reviews,
    deployments=lambda report, _: report.deployments,
    scored=lambda report, _: report.scored,
    findings=lambda report, _: report.findings,
    roles=lambda report, _: report.roles or None,
    role_changes=lambda report, _: report.role_changes or None,
    performance=_list_performance_rows,
    voids=lambda report, _: report.voids or None,
    restatements=lambda report, _: report.restatements,
)


@cache
def load_sheet_layouts() -> list[SheetLayout]:
    return msgspec.convert(read_toml("layouts/workbook.toml")["sheets"], list[SheetLayout])


def build_report_sheets(report: QuarterlyReport, lang: str = "en") -> list[Worksheet]:
    formatter = BlockFormatter(lang, report.ledger.timezone, max_length=sys.maxsize)
    sheets = [
        Worksheet(
            formatter.format_message("heading.summary"),
            [formatter.format_label("item"), formatter.format_label("value")],
            build_cover_rows(report, formatter),
        )
    ]
    for layout in load_sheet_layouts():
        if (items := SHEET_ROWS[layout.name](report, formatter)) is not None:
            paths = [path.split(".") for path in layout.columns.values()]
            rows = [[_build_cell(item, path, formatter) for path in paths] for item in items]
            sheets.append(
                Worksheet(
                    formatter.format_message(f"sheet.{layout.name}"),
                    list(map(formatter.format_label, layout.columns)),
                    rows,
                )
            )
    return sheets


def _build_cell(item: object, path: list[str], formatter: BlockFormatter) -> CellValue:
    """Return the value at `path` in `item`: empty if a parent is None, or if its task or kind has no such field."""
    for name in path:
        item = getattr(item, name, None)
    if isinstance(item, bool):
        return formatter.format_message("yes" if item else "no")
    value: CellValue = "; ".join(item) if isinstance(item, list) else to_json_value(item)
    return value
