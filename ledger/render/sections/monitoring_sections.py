"""The sections of the monitoring document, and the receipt of `outcomes`."""

from functools import partial

from ledger.documents.main_metric import get_limit_status, select_main_metric
from ledger.documents.messages import PERCENT_METRICS
from ledger.documents.metric_summaries import GroupSummary
from ledger.documents.monitoring import RANKING_METRICS, Monitoring, OutcomeBatch, PeriodMetrics
from ledger.render.block_formatter import (
    EMPTY_CELL,
    BlockFormatter,
    Blocks,
    format_cell,
    join_sentences,
    round_metric,
)
from ledger.render.blocks import Cell, Page, Paragraph, Text
from ledger.render.layouts import Section, render_layout
from ledger.render.sections.monitoring_charts import build_monitoring_chart, format_limit
from ledger.schema.governance_entries import LIMIT_METRICS

_TASK_METRICS = frozendict(
    binary=("recall", "precision", "auc"), multiclass=("accuracy",), regression=("actual_to_expected", "mae", "rmse")
)
_TOTALS = ("actual", "expected")
_FRAME_COLUMNS = ("period", "decision_count", "positive_share", "outcome_count", "outcome_share", "score_psi")


def render_monitoring_page(monitoring: Monitoring, lang: str = "en") -> Page:
    sections: dict[str, Section[Monitoring]] = {
        "summary": render_summary,
        "volume": render_volume,
        "errors": render_errors,
        "groups": render_groups,
        "outcomes": render_outcome_batches,
    }
    return render_layout("monitoring", monitoring, sections, lang, monitoring.ledger)


def list_metrics(monitoring: Monitoring) -> list[str]:
    """Return the metrics to show: those that have a limit, then the task's usual ones."""
    measured = [name for name in LIMIT_METRICS if any(getattr(item, name) is not None for item in monitoring.periods)]
    usual = _TASK_METRICS.get(monitoring.task or "", ())
    names = [limit.metric for limit in monitoring.limits if limit.metric in (*usual, *measured)]
    return list(dict.fromkeys([*names, *usual]))


def build_period_columns(monitoring: Monitoring) -> dict[str, list[object]]:
    names = (*_FRAME_COLUMNS, *list_metrics(monitoring))
    return {name: [getattr(period, name) for period in monitoring.periods] for name in names}


def _get_largest_drift(period: PeriodMetrics) -> tuple[str, float] | None:
    return max(period.feature_psi.iter_items(), key=lambda item: item[1], default=None)


def _list_rows(monitoring: Monitoring, formatter: BlockFormatter) -> list[tuple[str, PeriodMetrics]]:
    """Return each period with its name, followed by its runs if it has several."""
    rows: list[tuple[str, PeriodMetrics]] = []
    for period in monitoring.periods:
        rows.append((period.period, period))
        rows += ((formatter.format_message("monitor.run_row", run=part.runs[0]), part) for part in period.by_run or ())
    return rows


def render_summary(monitoring: Monitoring, formatter: BlockFormatter) -> Blocks:
    periods = monitoring.periods
    limits = "; ".join(format_limit(limit, formatter) for limit in monitoring.limits) or None
    yield Paragraph(
        join_sentences(
            formatter.format_message(
                "monitor.totals",
                decision_count=sum(period.decision_count for period in periods) or None,
                outcome_count=sum(period.outcome_count for period in periods),
            ),
            formatter.format_message("monitor.limits", limits=limits),
            "" if monitoring.is_recorded else formatter.format_message("monitor.not_recorded"),
        )
    )
    for index, limit in enumerate(monitoring.limits):
        text = format_limit(limit, formatter)
        if names := [period.period for period in periods if period.limits[index].status == "breached"]:
            yield Paragraph(formatter.format_message("monitor.breached", limit=text, periods=names), "high")
        elif periods and all(period.limits[index].status != "met" for period in periods):
            yield Paragraph(formatter.format_message("monitor.not_checked", limit=text), "medium")
    if names := [period.period for period in periods if period.is_selective]:
        yield Paragraph(formatter.format_message("monitor.selective", periods=names), "medium")
    if periods:
        metric = select_main_metric(monitoring.task, monitoring.limits, periods)
        yield build_monitoring_chart(
            periods, metric, monitoring.limits, monitoring.drift_limit, monitoring.events, formatter
        )


def render_volume(monitoring: Monitoring, formatter: BlockFormatter) -> Blocks:
    def format_psi(psi: float, prefix: str = "") -> Cell:
        return Text(
            prefix + formatter.format_float(round(psi, 3)), "medium" if psi > monitoring.drift_limit else "plain"
        )

    def build_row(row: tuple[str, PeriodMetrics]) -> list[Cell]:
        name, period = row
        largest = _get_largest_drift(period)
        return [
            name,
            formatter.format_count(period.decision_count),
            *([format_cell(period.positive_share, formatter.format_percent)] if is_binary else []),
            formatter.format_percent(period.outcome_share),
            EMPTY_CELL if period.score_psi is None else format_psi(period.score_psi),
            format_psi(largest[1], f"{formatter.format_text(largest[0])}: ") if largest else EMPTY_CELL,
        ]

    periods, is_binary = monitoring.periods, monitoring.task == "binary"
    columns = f"monitor_period >monitor_decisions {'>monitor_positive ' * is_binary}>monitor_known >monitor_score_psi"
    yield from formatter.render_table(
        f"{columns} >monitor_feature_psi", _list_rows(monitoring, formatter), build_row, keep_last=True
    )
    notes = {
        "no_reference": [item.period for item in periods if not item.drift_count],
        "holdout": [item.period for item in periods if item.score_reference == "holdout"],
        "evaluation": [item.period for item in periods if item.score_reference == "evaluation"],
        "partial_drift": [item.period for item in periods if 0 < item.drift_count < item.decision_count],
        "erased": [item.period for item in periods if item.erased_count],
        "several_runs": [item.period for item in periods if item.by_run],
    }
    for key, names in notes.items():
        if names:
            yield Paragraph(formatter.format_message(f"monitor.note.{key}", periods=names), "muted")


def _format_estimate(period: PeriodMetrics, metric: str, formatter: BlockFormatter) -> Cell:
    if (value := getattr(period, metric)) is None:
        is_selective = period.undefined.get(metric) == "selective_outcomes"
        return formatter.format_message("monitor.not_measurable") if is_selective else EMPTY_CELL

    def format_value(number: float) -> str:
        if metric in PERCENT_METRICS:
            return formatter.format_percent(number)
        return formatter.format_float(number if metric in ("mae", "rmse") else round_metric(number))

    text = format_value(value)
    if interval := period.intervals.get(metric):
        text += f" ({'–'.join(map(format_value, interval))})"
    elif period.is_ranking_averaged and metric in RANKING_METRICS:
        text = formatter.format_message("monitor.mean_of_runs", text=text)
    return Text(text, "high" if get_limit_status(period, metric) == "breached" else "plain")


def render_errors(monitoring: Monitoring, formatter: BlockFormatter) -> Blocks:
    def build_row(names: list[str], row: tuple[str, PeriodMetrics]) -> list[Cell]:
        label, period = row
        cells = (
            format_cell(getattr(period, name), formatter.format_float)
            if name in _TOTALS
            else _format_estimate(period, name, formatter)
            for name in names
        )
        return [label, formatter.format_count(period.outcome_count), *cells]

    if any(period.outcome_count for period in monitoring.periods):
        tables = [list_metrics(monitoring)]
        if monitoring.task == "regression":  # One table would be too wide for a terminal.
            tables = [[*_TOTALS, "actual_to_expected"], [name for name in tables[0] if name != "actual_to_expected"]]
        for names in tables:
            labels = (f"monitor_{name}" if name in _TOTALS else name for name in names)
            columns = " >".join(["monitor_period", "monitor_outcomes", *labels])
            rows = _list_rows(monitoring, formatter)
            yield from formatter.render_table(columns, rows, partial(build_row, names), keep_last=True)
        yield Paragraph(formatter.format_message("monitor.note.errors"), "muted")
        if names := [period.period for period in monitoring.periods if period.weighted]:
            yield Paragraph(formatter.format_message("monitor.note.weighted", periods=names), "muted")
    elif monitoring.periods:
        yield Paragraph(formatter.format_message("monitor.no_outcomes", monitoring))
    revised = [
        f"{item.period} ({formatter.format_count(item.revised_count)})"
        for item in monitoring.periods
        if item.revised_count
    ]
    if revised:
        yield Paragraph(formatter.format_message("monitor.revised", periods=revised))


def render_groups(monitoring: Monitoring, formatter: BlockFormatter) -> Blocks:
    rows = [(period.period, group) for period in monitoring.periods for group in period.groups or ()]
    metrics = {"binary": ("fpr", "fnr"), "regression": ("mae",)}.get(monitoring.task or "", ("error_rate",))

    def format_estimate(group: GroupSummary, metric: str) -> str:
        value, interval = getattr(group, metric), group.intervals.get(metric)
        text = formatter.format_metric(metric, value, group.undefined)
        bounds = [formatter.format_metric(metric, bound, group.undefined) for bound in interval or ()]
        return f"{text} ({'–'.join(bounds)})" if bounds else text

    if rows:
        yield Paragraph(formatter.format_message("monitor.groups", monitoring))
        yield from formatter.render_table(
            " >".join(["monitor_period group", "monitor_outcomes", *metrics]),
            rows,
            lambda row: [
                row[0],
                formatter.format_text(row[1].name),
                formatter.format_count(row[1].rows),
                *(format_estimate(row[1], metric) for metric in metrics),
            ],
            keep_last=True,
        )


def render_outcome_batches(monitoring: Monitoring, formatter: BlockFormatter) -> Blocks:
    def build_row(batch: OutcomeBatch) -> list[Cell]:
        counts = (batch.matched_count, batch.unmatched_count, batch.repeated_count, batch.superseded_count)
        return [
            str(batch.entry),
            formatter.format_local_date(batch.recorded_at),
            formatter.format_name(batch.by),
            *map(formatter.format_count, (*counts, batch.changed_count)),
        ]

    counts = ">monitor_matched >monitor_unmatched >monitor_repeated >monitor_superseded >monitor_changed"
    yield from formatter.render_table(f">entry date by {counts}", monitoring.outcomes, build_row, keep_last=True)


def render_outcome_receipt(batch: OutcomeBatch, formatter: BlockFormatter) -> Blocks:
    yield Paragraph(formatter.format_message("monitor.receipt.recorded", batch))
    for name in ("unmatched_count", "repeated_count", "superseded_count", "unlabelled_count"):
        if getattr(batch, name):
            is_alarming = name == "unmatched_count" and not batch.matched_count
            yield Paragraph(
                formatter.format_message(f"monitor.receipt.{name}", batch), "medium" if is_alarming else "plain"
            )
    yield Paragraph(formatter.format_message("monitor.receipt.next", batch), "muted")
