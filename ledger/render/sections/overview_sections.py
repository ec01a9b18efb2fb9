"""The first page of the quarterly report: the models in use, and the matters that need a decision."""

from collections.abc import Sequence

from ledger.documents.json_struct import JsonMap
from ledger.documents.messages import load_catalog
from ledger.documents.model_overview import ModelOverview, TrendPoint
from ledger.documents.report_content import FullReport, Matter
from ledger.render.block_formatter import (
    EMPTY_CELL,
    SEVERITY_TONES,
    BlockFormatter,
    Blocks,
    format_cell,
    join_sentences,
    round_metric,
)
from ledger.render.blocks import Cell, Grid, Paragraph, Text, Tone
from ledger.render.sections.governance_sections import format_approval
from ledger.render.sections.monitoring_charts import format_limits
from ledger.state.monitoring import LimitStatus

MAX_FIRST_PAGE_MODELS = 12
_MAX_MATTERS = 5
_MAX_NAME_LENGTH = 26
_MAX_MATTER_MODELS = 3


def shorten_name(name: str) -> str:
    """Return `name` for a narrow column. The model's own section has it in full."""
    return name if len(name) <= _MAX_NAME_LENGTH else name[: _MAX_NAME_LENGTH - 1] + "…"


def format_checked_value(
    metric: str | None, value: float | None, status: LimitStatus | None, formatter: BlockFormatter
) -> Text:
    """Return `value` with a mark for its `status`, so that the result does not depend on colour."""
    if metric is None or value is None:
        return Text(EMPTY_CELL, "muted")
    text = formatter.format_metric(metric, round_metric(value), JsonMap({}))
    styles: dict[str | None, tuple[str, Tone]] = {
        "met": ("", "good"),
        "breached": ("\N{NO-BREAK SPACE}✗", "critical"),
        "too_few": ("\N{NO-BREAK SPACE}?", "muted"),
        "not_measured": ("\N{NO-BREAK SPACE}?", "muted"),
    }
    mark, tone = styles.get(status, ("", "plain"))
    return Text(text + mark, tone)


def format_trend_point(point: TrendPoint, metric: str | None, formatter: BlockFormatter) -> Text:
    return format_checked_value(metric, point.value, point.status, formatter)


def build_overview_grid(models: Sequence[ModelOverview], formatter: BlockFormatter) -> Grid:
    """Return the table of `models`, which is not empty."""

    def build_row(model: ModelOverview) -> list[Cell]:
        limits = format_limits(model.limits, model.metric, formatter) or None
        return [
            shorten_name(model.model),
            format_cell(model.tier, shorten_name),
            format_cell(model.owner, shorten_name),
            format_approval(model.approval, formatter, is_in_use=True),
            format_cell(model.threshold, formatter.format_short_decimal),
            formatter.format_count(model.decision_count),
            formatter.format_message("overview.metric", model, bounds=limits) or EMPTY_CELL,
            *(format_trend_point(point, model.metric, formatter) for point in model.trend),
            _format_worst_flag(model, formatter),
        ]

    labels = ("model", "overview_tier", "owner", "approval", "threshold", "overview_decisions", "overview_metric")
    quarters = (point.period.replace("Q", " Q") for point in models[0].trend)
    headers = [*map(formatter.format_label, labels), *quarters, formatter.format_label("worst_flag")]
    return Grid(headers, list(map(build_row, models)), "llllrrlrrrrl", is_compact=True)


def _format_worst_flag(model: ModelOverview, formatter: BlockFormatter) -> Text:
    if (flag := model.worst_flag) is None:
        return Text(formatter.format_message("overview.no_flag"), "muted")
    title = formatter.format_message(f"flag.{flag.code}.title")
    name = formatter.format_message("flags.name", title=title, waived=flag.waiver)
    text = formatter.format_message("overview.flag", name=name, more=model.flag_count - 1 or None)
    return Text(text, "muted" if flag.waiver else SEVERITY_TONES[flag.severity])


def render_overview(report: FullReport, formatter: BlockFormatter) -> Blocks:
    """A report that was issued before models were monitored has no overview."""
    if report.models is None:
        return
    if not report.models:
        yield Paragraph(formatter.format_message("overview.none", report))
        return
    yield build_overview_grid(report.models[:MAX_FIRST_PAGE_MODELS], formatter)
    omitted_count = len(report.models[MAX_FIRST_PAGE_MODELS:])
    yield Paragraph(
        join_sentences(
            formatter.format_message("overview.omitted", shown=MAX_FIRST_PAGE_MODELS, count=omitted_count or None),
            formatter.format_message("overview.legend"),
        ),
        "muted",
    )


def render_other_models(report: FullReport, formatter: BlockFormatter) -> Blocks:
    if models := (report.models or [])[MAX_FIRST_PAGE_MODELS:]:
        yield build_overview_grid(models, formatter)


def render_matters(report: FullReport, formatter: BlockFormatter) -> Blocks:
    def build_row(matter: Matter) -> list[Cell]:
        catalog, key = load_catalog(formatter.lang), f"matter.{matter.code}"
        title_key = f"flag.{matter.code}.title"
        title = formatter.format_message(title_key if title_key in catalog else "overview.proposal")
        models = formatter.format_list(list(map(shorten_name, matter.models)), _MAX_MATTER_MODELS)
        return [
            Text(title, SEVERITY_TONES[matter.severity]),
            models or formatter.format_message("exceptions.ledger"),
            formatter.format_message("exceptions.age", matter),
            formatter.format_message(key if key in catalog else "matter.other"),
        ]

    if report.matters is None:
        return
    if not report.matters:
        yield Paragraph(formatter.format_message("overview.no_matters"), "good")
        return
    rows = list(map(build_row, report.matters[:_MAX_MATTERS]))
    headers = list(map(formatter.format_label, ("matter", "model", "open_for", "to_decide")))
    yield Grid(headers, rows, "llrl", is_compact=True)
    if omitted_count := len(report.matters[_MAX_MATTERS:]):
        yield Paragraph(formatter.format_message("overview.more_matters", count=omitted_count), "muted")
