"""The quarterly report's tables of models, runs, replays, approvals, findings, performance and restatements."""

from ledger.documents.report_content import (
    Change,
    CoverageCounts,
    FullReport,
    InventoryItem,
    OutcomeRestatement,
    TaskHeadline,
)
from ledger.documents.run_summary import RunSummary
from ledger.documents.void_summaries import Void
from ledger.render.block_formatter import EMPTY_CELL, BlockFormatter, Blocks, format_cell, join_sentences
from ledger.render.blocks import Cell, Paragraph, Text
from ledger.render.sections.correction_sections import render_void_restatements
from ledger.render.sections.governance_sections import (
    build_review_row,
    format_approval,
    format_deployment_basis,
    render_findings,
)
from ledger.render.sections.import_sections import render_imported_runs
from ledger.render.sections.integrity_sections import build_replay_row
from ledger.render.sections.metric_sentences import describe_threshold_caveat, format_data_name, format_headline
from ledger.render.sections.overview_sections import format_trend_point
from ledger.render.sections.training_sections import get_stop_reason

_STOP_REASONS_BY_SEVERITY = ("failed", "abandoned", "no_stop", "manual_stop", "epoch_limit", "not_converged", "unknown")


def render_inventory(report: FullReport, formatter: BlockFormatter) -> Blocks:
    inventory = report.inventory
    if not inventory.models:
        yield Paragraph(formatter.format_message("inventory.empty", report))
        return
    yield Paragraph(formatter.format_message("inventory.meaning", inventory))
    yield from formatter.render_table(
        "model purpose status >threshold approval",
        sorted(inventory.models, key=lambda item: not item.closing),
        lambda item: _build_inventory_row(item, formatter),
    )


def _build_inventory_row(item: InventoryItem, formatter: BlockFormatter) -> list[Cell]:
    approval = format_approval(item.approval, formatter, is_in_use=True) if item.approval else EMPTY_CELL
    return [
        formatter.format_text(item.model),
        formatter.format_message("inventory.about", item.description)
        if item.description
        else Text(formatter.format_message("inventory.unregistered"), "muted"),
        formatter.format_message(f"inventory.{_get_inventory_status(item)}", item),
        format_cell(item.threshold, formatter.format_decimal),
        approval,
    ]


def _get_inventory_status(item: InventoryItem) -> str:
    if item.closing:
        return "added" if item.added else "kept"
    return "retired" if item.retired else "idle"


def render_runs(report: FullReport, formatter: BlockFormatter) -> Blocks:
    yield from _render_started_runs(report, formatter)
    yield from render_imported_runs(report.imported_runs or [], formatter)


def _render_started_runs(report: FullReport, formatter: BlockFormatter) -> Blocks:
    if not report.runs:
        yield Paragraph(formatter.format_message("imported.no_other_runs" if report.imported_runs else "runs.none"))
        return
    all_counts = dict.fromkeys(_STOP_REASONS_BY_SEVERITY, 0) | dict(report.runs_by_stop_reason.iter_items())
    counts = {reason: count for reason, count in all_counts.items() if count}
    yield Paragraph(formatter.format_message("runs.meaning", count=len(report.runs)))
    rows: list[list[Cell]] = [
        [
            formatter.format_message(f"stop_reason.{reason}"),
            formatter.format_count(count),
            Text(formatter.format_message(f"runs.{reason}"), "muted"),
        ]
        for reason, count in counts.items()
    ]
    yield formatter.build_grid("stop >runs meaning", rows)
    if unreliable_runs := [run.run for run in report.runs if run.stop and run.stop.is_reason_unreliable]:
        yield Paragraph(
            formatter.format_message("runs.unreliable", count=len(unreliable_runs), runs=unreliable_runs), "medium"
        )
    runs = [run for reason in counts for run in report.runs if get_stop_reason(run) == reason]
    yield from formatter.render_table(
        "run model algorithm by date >rows stop >epoch", runs, lambda run: _build_run_row(run, formatter)
    )


def _build_run_row(run: RunSummary, formatter: BlockFormatter) -> list[Cell]:
    is_declared = run.source == "declare" or bool(run.stop and run.stop.basis == "declared")
    return [
        str(run.run),
        formatter.format_text(run.model),
        formatter.format_message("runs.algorithm", run, declared=is_declared),
        formatter.format_text(run.trained_by),
        formatter.format_date(run.started_on),
        format_cell(run.rows, formatter.format_count),
        formatter.format_message(f"stop_reason.{get_stop_reason(run)}"),
        (
            formatter.format_message("runs.epoch", run.stop, is_abandoned=run.stop.reason == "abandoned")
            if run.stop
            else ""
        )
        or EMPTY_CELL,
    ]


def render_replay_coverage(report: FullReport, formatter: BlockFormatter) -> Blocks:
    def build_row(name: str, counts: CoverageCounts) -> list[Cell]:
        verdict_counts = (counts.identical, counts.within_tolerance, counts.differs, counts.not_replayed)
        return [
            formatter.format_message(f"replay.of.{name}"),
            *map(formatter.format_count, (counts.runs, counts.replayable, *verdict_counts)),
        ]

    coverage = report.replay_coverage
    if coverage.quarter.runs or coverage.in_use.runs:
        yield Paragraph(
            join_sentences(
                formatter.format_message("replay.meaning"), formatter.format_message("replay.coverage", report)
            )
        )
        yield formatter.build_grid(
            "item >runs >replayable >identical >within_tolerance >differs >not_replayed",
            [build_row("in_use", coverage.in_use), build_row("quarter", coverage.quarter)],
        )
    replays = sorted(report.replays, key=lambda replay: (replay.verdict != "differs", replay.verdict == "identical"))
    yield Paragraph(formatter.format_message("replay.in_quarter", count=len(replays) or None))
    yield from formatter.render_table(
        "run date by verdict detail", replays, lambda replay: [str(replay.run), *build_replay_row(replay, formatter)]
    )


def render_approvals(report: FullReport, formatter: BlockFormatter) -> Blocks:
    reviews = report.reviews
    approved_count = sum(review.approved for review in reviews)
    yield Paragraph(
        formatter.format_message(
            "review.in_quarter",
            count=len(reviews) or None,
            approved=approved_count,
            rejected=len(reviews) - approved_count,
        )
    )
    yield from formatter.render_table(
        "run date reviewer decision >threshold comment",
        reviews,
        lambda review: [formatter.format_message("run.named", review), *build_review_row(review, formatter)],
    )
    if changes := sorted(report.deployments, key=lambda change: (change.effective_on, change.entry)):
        yield formatter.build_heading("deployments")
        yield from formatter.render_table(
            "effective change by basis", changes, lambda change: _build_change_row(change, formatter)
        )


def _build_change_row(change: Change, formatter: BlockFormatter) -> list[Cell]:
    if change.kind == "deployed":
        basis = format_deployment_basis(change, formatter)
    else:
        basis = join_sentences(
            formatter.format_message("quoted", text=change.reason),
            formatter.format_message("use.backdated", days=change.days_backdated or None),
        )
    return [
        formatter.format_date(change.effective_on),
        formatter.format_message(f"change.{change.kind}", change),
        formatter.format_text(change.by),
        basis,
    ]


def render_finding_ages(report: FullReport, formatter: BlockFormatter) -> Blocks:
    findings, bands = report.findings, report.findings_by_age
    if not findings:
        yield Paragraph(formatter.format_message("finding.none", report))
        return
    open_count, overdue_count = sum(band.open for band in bands), sum(band.overdue for band in bands)
    yield Paragraph(
        formatter.format_message(
            "finding.meaning", report, open=open_count, overdue=overdue_count, closed=len(findings) - open_count
        )
    )
    if open_count:
        yield formatter.build_grid(
            "age >open >overdue",
            [
                [
                    formatter.format_message("finding.band", band),
                    formatter.format_count(band.open),
                    formatter.format_count(band.overdue),
                ]
                for band in bands
            ],
        )
    yield from render_findings(findings, formatter)


def render_performance(report: FullReport, formatter: BlockFormatter) -> Blocks:
    """Yield the evaluations, unless the report has a section on each model."""
    if report.models is None:
        yield from _render_headlines(report, formatter)


def _render_headlines(report: FullReport, formatter: BlockFormatter) -> Blocks:
    yield Paragraph(
        formatter.format_message("performance.meaning" if report.performance else "performance.none", report)
    )
    yield from formatter.render_table(
        "run previous_quarter this_quarter",
        report.performance,
        lambda model: [
            formatter.format_message("run.named", model),
            _format_headline_cell(model.previous, formatter),
            _format_headline_cell(model.current, formatter),
        ],
    )


def _format_headline_cell(headline: TaskHeadline | None, formatter: BlockFormatter) -> Cell:
    if headline is None:
        return Text(formatter.format_message("performance.no_evidence"), "medium")
    return describe_headline(headline, formatter)


def describe_headline(headline: TaskHeadline, formatter: BlockFormatter) -> str:
    drift, is_overlap_unknown = headline.largest_drift, headline.source == "test" and headline.overlap_rows is None
    return join_sentences(
        formatter.format_message("performance.where", headline, data=format_data_name(headline, formatter)),
        f"{format_headline(headline, formatter)}.",
        describe_threshold_caveat(headline, formatter),
        formatter.format_message("measured.overlap", headline) if headline.overlap_rows else "",
        formatter.format_message("measured.overlap_unknown") if is_overlap_unknown else "",
        formatter.format_message("performance.drift", drift) if drift else "",
    )


def render_restatements(report: FullReport, formatter: BlockFormatter) -> Blocks:
    changes = [change for change in report.restatements if not isinstance(change, Void | OutcomeRestatement)]
    yield from _render_outcome_restatements(
        [item for item in report.restatements if isinstance(item, OutcomeRestatement)], formatter
    )
    if changes or not report.restatements:
        yield Paragraph(formatter.format_message("report.restatements" if changes else "report.no_restatements"))
    yield from formatter.render_table(
        "restates effective change recorded",
        changes,
        lambda change: [
            formatter.format_list(change.restates or []),
            formatter.format_date(change.effective_on),
            formatter.format_message(f"change.{change.kind}", change),
            formatter.format_message("change.recorded", change),
        ],
    )
    yield from render_void_restatements([void for void in report.restatements if isinstance(void, Void)], formatter)


def _render_outcome_restatements(restatements: list[OutcomeRestatement], formatter: BlockFormatter) -> Blocks:
    def build_row(item: OutcomeRestatement) -> list[Cell]:
        return [
            formatter.format_list(item.restates),
            formatter.format_text(item.model),
            " → ".join(formatter.format_count(point.outcome_count) for point in (item.before, item.after)),
            format_cell(item.metric, formatter.format_label),
            *(format_trend_point(point, item.metric, formatter) for point in (item.before, item.after)),
            formatter.format_message("void.recorded", item),
        ]

    if restatements:
        yield Paragraph(formatter.format_message("report.late_outcomes"))
    yield from formatter.render_table(
        "restates model >known_outcomes figure >as_reported >as_restated recorded", restatements, build_row
    )
