"""The quarterly report's section on each model in use."""

from ledger.documents.main_metric import get_limit_status, get_period_value
from ledger.documents.monitoring import PeriodMetrics
from ledger.documents.report_content import FullReport, ReportModel
from ledger.render.block_formatter import EMPTY_CELL, BlockFormatter, Blocks, format_cell, join_sentences
from ledger.render.blocks import Cell, Grid, Heading, Paragraph, Text, Tone
from ledger.render.sections.decile_sections import render_deciles
from ledger.render.sections.governance_sections import describe_approval
from ledger.render.sections.metric_sentences import format_data_name
from ledger.render.sections.monitoring_charts import build_monitoring_chart, format_limits, get_largest_psi
from ledger.render.sections.overview_sections import format_checked_value
from ledger.render.sections.quarter_sections import describe_headline

_SECONDARY_METRICS = ("recall", "precision", "actual_to_expected", "mae", "accuracy")
_MAX_METRIC_COLUMNS = 3


def render_models(report: FullReport, formatter: BlockFormatter) -> Blocks:
    for model in report.models or ():
        yield Heading(formatter.format_message("model_section.heading", model))
        yield Paragraph(
            join_sentences(
                formatter.format_message("run.purpose" if model.owner else "run.unregistered", model),
                formatter.format_message("model_section.in_use", model),
                describe_approval(model.approval, formatter),
            )
        )
        yield from _render_verdict(model, formatter)
        if model.months:
            yield build_monitoring_chart(
                model.months, model.metric, model.limits, model.drift_limit, model.events, formatter, report.state_on
            )
            yield _build_month_grid(model, formatter)
            notes_by_key = {
                "several_runs": [month.period for month in model.months if len(month.runs) > 1],
                "weighted": [month.period for month in model.months if month.weighted],
            }
            for key, months in notes_by_key.items():
                if months:
                    yield Paragraph(formatter.format_message(f"monitor.note.{key}", periods=months), "muted")
        events = [
            f"{formatter.format_date(item.effective_on)}: {formatter.format_message(f'time_chart.{item.kind}', item)}"
            for item in model.events
        ]
        evaluation = model.evaluation
        notes = join_sentences(
            formatter.format_message("model_section.events", events=formatter.format_list(events, 8, "; ") or None),
            formatter.format_message("model_section.evaluation", evaluation) if evaluation else "",
            describe_headline(evaluation, formatter) if evaluation else "",
        )
        if notes:
            yield Paragraph(notes, "muted")
        headline = next((item.current for item in report.performance if item.run == model.run), None)
        if headline and headline.task == "regression" and headline.deciles:
            yield formatter.build_heading("model_deciles", model)
            yield from render_deciles(
                headline.deciles,
                format_data_name(headline, formatter),
                formatter,
                has_exposure=bool(headline.has_exposure),
                weighted=bool(headline.weighted),
            )


def _render_verdict(model: ReportModel, formatter: BlockFormatter) -> Blocks:
    """Yield the latest quarter in which the main metric was measured, and what limits that measurement."""
    points = [point for point in model.trend if point.value is not None]
    conclusive_points = [point for point in points if point.status in ("met", "breached", None)]
    if model.metric and points:
        point = (conclusive_points or points)[-1]
        tones: dict[str | None, Tone] = {"met": "good", "breached": "high", None: "plain"}
        value = format_checked_value(model.metric, point.value, None, formatter).text
        bounds = format_limits(model.limits, model.metric, formatter)
        status_key = "unchecked" if bounds else "no_limit"
        if point.status in ("met", "breached"):  # The pooled value of several runs may be on the limit's other side.
            status_key = f"{point.status}_by_run" if point.runs[1:] else str(point.status)
        breached_months = [
            month.period for month in model.months if get_limit_status(month, model.metric) == "breached"
        ]
        yield Paragraph(
            join_sentences(
                formatter.format_message("model_section.measured", point, metric=model.metric, text=value),
                formatter.format_message("model_section.other_runs", point, count=len(point.runs))
                if point.runs != [model.run]
                else "",
                formatter.format_message(f"model_section.{status_key}", bounds=bounds),
                formatter.format_message("model_section.breached_months", months=breached_months or None),
            ),
            "medium" if breached_months and point.status == "met" else tones.get(point.status, "medium"),
        )
    elif not model.months:
        yield Paragraph(formatter.format_message("model_section.no_decisions"), "medium")
    elif not any(month.outcome_count for month in model.months):
        yield Paragraph(formatter.format_message("model_section.no_outcomes"), "medium")
    if months := [month.period for month in model.months if month.is_selective]:
        yield Paragraph(formatter.format_message("monitor.selective", periods=months), "medium")


def _build_month_grid(model: ReportModel, formatter: BlockFormatter) -> Grid:
    names = dict.fromkeys(filter(None, (model.metric, *(limit.metric for limit in model.limits), *_SECONDARY_METRICS)))
    metrics = [name for name in names if any(get_period_value(month, name) is not None for month in model.months)]
    metrics = metrics[:_MAX_METRIC_COLUMNS]
    is_binary = any(month.positive_share is not None for month in model.months)

    def build_row(month: PeriodMetrics) -> list[Cell]:
        return [
            month.period,
            formatter.format_count(month.decision_count),
            *([format_cell(month.positive_share, formatter.format_percent)] if is_binary else []),
            formatter.format_percent(month.outcome_share),
            *(
                format_checked_value(name, get_period_value(month, name), get_limit_status(month, name), formatter)
                for name in metrics
            ),
            _format_drift(month, model.drift_limit, formatter),
        ]

    labels = ["month", "overview_decisions", *["flagged"] * is_binary, "outcome_known", *metrics, "largest_psi"]
    alignments = "l".ljust(len(labels), "r")
    return Grid(
        list(map(formatter.format_label, labels)), list(map(build_row, model.months)), alignments, is_compact=True
    )


def _format_drift(month: PeriodMetrics, limit: float, formatter: BlockFormatter) -> Cell:
    """Return the largest PSI of `month`, after the name of its column if it is over `limit`."""
    if (psi := get_largest_psi(month)) is None:
        return EMPTY_CELL
    text = formatter.format_float(round(psi, 3))
    if psi <= limit:
        return text
    columns = (column for column, value in month.feature_psi.iter_items() if value == psi)
    return Text(f"{formatter.format_name(next(columns, formatter.format_label('score')))}: {text}", "medium")
