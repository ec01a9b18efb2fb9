"""Threshold shifts and their impact on decisions."""

from ledger.documents.threshold_shifts import ImpactSummary, Shift
from ledger.render.block_formatter import BlockFormatter, Blocks, join_sentences
from ledger.render.blocks import Cell, Chart, Paragraph, Series, Text
lazy from ledger.documents.record import Record
lazy from ledger.documents.report_content import FullReport


def render_shift(shift: Shift, formatter: BlockFormatter) -> Blocks:
    yield Paragraph(
        join_sentences(
            formatter.format_message("shift.proposed" if shift.status == "proposed" else "shift.made", shift),
            formatter.format_message("shift.as_bias", shift),
        )
    )
    if shift.status == "scheduled":
        yield Paragraph(formatter.format_message("shift.scheduled", shift), "medium")
    if shift.without_approval:
        yield Paragraph(formatter.format_message("shift.without_approval"), "critical")
    if shift.backdated:
        yield Paragraph(formatter.format_message("shift.backdated", shift), "high")
    yield from render_impacts(shift, formatter)


def render_impacts(shift: Shift, formatter: BlockFormatter) -> Blocks:
    if any(impact.partial for impact in shift.impacts):
        yield Paragraph(formatter.format_message("shift.partial"), "muted")
    if not shift.impacts:
        yield Paragraph(formatter.format_message("shift.no_impact"), "muted")
    yield from formatter.render_table(
        "data >rows >flipped >false_positives >false_negatives",
        shift.impacts,
        lambda impact: [
            formatter.format_message(f"rows_from.{impact.rows_from}"),
            formatter.format_count(impact.rows),
            formatter.format_count(impact.flipped),
            f"{formatter.format_count(impact.before.fp)} → {formatter.format_count(impact.after.fp)}",
            f"{formatter.format_count(impact.before.fn)} → {formatter.format_count(impact.after.fn)}",
        ],
    )


def render_shift_timeline(record: Record, formatter: BlockFormatter) -> Blocks:
    yield from _render_recorded_shifts(record, formatter)
    for proposal in record.proposed_shifts:
        yield Paragraph(_describe_proposal(proposal, formatter), "medium")


def _describe_proposal(proposal: Shift, formatter: BlockFormatter) -> str:
    return join_sentences(
        formatter.format_message("shift.pending", proposal), _describe_impact(proposal.impact, formatter)
    )


def _render_recorded_shifts(record: Record, formatter: BlockFormatter) -> Blocks:
    if not (shifts := record.threshold_shifts):
        return
    yield Paragraph(formatter.format_message("shift.timeline", record))
    yield from formatter.render_table(
        "effective threshold recorded impact", shifts, lambda shift: _build_shift_row(shift, formatter), keep_last=True
    )
    thresholds = {} if record.initial_threshold is None else {record.started_on: record.initial_threshold}
    thresholds |= {shift.effective_on: shift.threshold for shift in shifts}
    thresholds.setdefault(max(record.today, *thresholds), thresholds[max(thresholds)])
    if len(days := sorted(thresholds)) > 1:
        series = Series(formatter.format_label("threshold"), days, [float(thresholds[day]) for day in days], "steps")
        yield Chart(
            formatter.format_message("shift.chart"),
            formatter.format_label("date"),
            formatter.format_label("threshold"),
            [series],
        )


def render_shift_register(report: FullReport, formatter: BlockFormatter) -> Blocks:
    """Yield the quarter's shifts, the backdated ones first, after the pending proposals."""
    proposals = report.proposed_shifts or []
    for proposal in proposals[: formatter.max_rows]:
        yield Paragraph(
            f"{formatter.format_message('run.named', proposal)}. {_describe_proposal(proposal, formatter)}", "medium"
        )
    if len(proposals) > formatter.max_rows:
        yield Paragraph(
            formatter.format_message(formatter.overflow_key, shown=formatter.max_rows, total=len(proposals)), "muted"
        )
    shifts = sorted(report.threshold_shifts, key=lambda shift: not shift.backdated)
    if not shifts:
        yield Paragraph(formatter.format_message("shift.none_in_quarter"))
        return
    yield Paragraph(
        formatter.format_message(
            "shift.register", count=len(shifts), backdated=sum(shift.backdated for shift in shifts) or None
        )
    )
    yield from formatter.render_table(
        "run effective threshold recorded impact",
        shifts,
        lambda shift: [formatter.format_message("run.named", shift), *_build_shift_row(shift, formatter)],
    )


def _build_shift_row(shift: Shift, formatter: BlockFormatter) -> list[Cell]:
    return [
        Text(
            formatter.format_message("shift.effective", shift, late=shift.backdated),
            "high" if shift.backdated else "plain",
        ),
        f"{formatter.format_decimal(shift.previous)} → {formatter.format_decimal(shift.threshold)}",
        formatter.format_message("shift.who_and_why", shift),
        _describe_impact(shift.impact, formatter),
    ]


def _describe_impact(impact: ImpactSummary | None, formatter: BlockFormatter) -> str:
    if impact is None:
        return formatter.format_message("shift.no_impact")
    before, after = impact.before, impact.after
    text = formatter.format_message(
        "shift.impact", impact, fp_before=before.fp, fn_before=before.fn, fp_after=after.fp, fn_after=after.fn
    )
    return f"{text} {formatter.format_message('shift.partial')}" if impact.partial else text
