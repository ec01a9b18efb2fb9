"""Scored batches, with their approval status."""

from collections.abc import Sequence
from copy import replace

from ledger.render.block_formatter import BlockFormatter, Blocks, format_cell, join_sentences
from ledger.render.blocks import Cell, Grid, Paragraph, Text, Tone
from ledger.state.use import UseStatus, is_unapproved
lazy from ledger.documents.record import Record
lazy from ledger.documents.report_content import FullReport
lazy from ledger.documents.scored_batches import BatchSummary, BatchTotals


def get_status_tone(status: UseStatus) -> Tone:
    if is_unapproved(status):
        return "critical" if status == "rejected" else "high"
    return "good" if status == "approved" else "muted"


def _format_status(
    group: BatchSummary | BatchTotals, reasons: list[str], formatter: BlockFormatter, recorded_at: str | None = None
) -> Text:
    status = group.status
    quoted_reasons = [formatter.format_message("quoted", text=reason) for reason in reasons[:3]]
    text = formatter.append_omitted_count("; ".join(quoted_reasons), len(reasons) - len(quoted_reasons))
    return Text(
        join_sentences(
            formatter.format_message(f"batch.status.{status}"),
            formatter.format_message("batch.reasons", reasons=text or None),
            formatter.format_message(f"batch.source.{group.source}", recorded_at=recorded_at) if group.source else "",
            formatter.format_message("batch.disagreeing", count=group.disagreement_count or None),
        ),
        "high" if status == "approved" and group.disagreement_count else get_status_tone(status),
    )


def render_run_batches(record: Record, formatter: BlockFormatter) -> Blocks:
    if not record.scored_batches:
        return
    yield formatter.build_heading("scored")
    yield from render_batch_table(record.scored_batches, formatter)


def render_batch_table(batches: Sequence[BatchSummary], formatter: BlockFormatter) -> Blocks:
    """Yield the table of `batches`, which belong to one run, and the disagreements among them."""
    yield from formatter.render_table(
        "date by >files status" if batches[0].threshold is None else "date by >files >threshold >flagged status",
        batches,
        lambda batch: [
            _format_days(batch.day, batch.last_day or batch.day, formatter),
            formatter.format_text(", ".join(batch.actors or [batch.by])),
            formatter.format_count(batch.rows),
            *([] if batch.threshold is None else [formatter.format_decimal(batch.threshold)]),
            *([] if batch.flagged is None else [formatter.format_count(batch.flagged)]),
            _format_status(batch, [batch.reason] if batch.reason else [], formatter, batch.recorded_at),
        ],
        keep_last=True,
    )
    yield from _render_disagreements(batches, formatter)


def _format_days(first_day: str, last_day: str, formatter: BlockFormatter) -> str:
    return formatter.format_message(
        "batch.days", first_day=first_day, last_day=last_day, is_range=first_day != last_day
    )


def _render_disagreements(groups: Sequence[BatchSummary | BatchTotals], formatter: BlockFormatter) -> Blocks:
    counts = [group.disagreement_count for group in groups if group.status != "trial"]
    if any(count is not None for count in counts):
        total = sum(filter(None, counts))
        yield Paragraph(
            formatter.format_message("batch.disagreements", count=total or None), "high" if total else "plain"
        )


def render_batch_totals(report: FullReport, formatter: BlockFormatter) -> Blocks:
    """Yield the quarter's batches. A report that was issued in format 1 has none, and gets no section."""
    if report.scored is None:
        return

    def build_row(total: BatchTotals) -> list[Cell]:
        return [
            formatter.format_message("run.named", total),
            _format_days(total.first_day, total.last_day, formatter),
            format_cell(total.threshold, formatter.format_decimal),
            format_cell(total.batch_count or None, formatter.format_count),
            formatter.format_count(total.case_count),
            format_cell(total.predicted_positive_count, formatter.format_count),
            _format_status(total, total.reasons, formatter),
        ]

    decision_count = sum(total.case_count for total in report.scored if total.status != "trial")
    unapproved_count = sum(total.case_count for total in report.scored if total.is_unapproved)
    yield formatter.build_heading("scored")
    yield Paragraph(
        formatter.format_message("batch.in_quarter", count=decision_count or None, unapproved=unapproved_count or None),
        "high" if unapproved_count else "plain",
    )
    columns = "run date >threshold >batches >files >flagged status"
    for block in formatter.render_table(columns, report.scored, build_row):
        yield replace(block, is_compact=True) if isinstance(block, Grid) else block
    yield from _render_disagreements(report.scored, formatter)
