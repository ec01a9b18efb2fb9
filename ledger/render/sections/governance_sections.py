"""Registrations, reviews, deployments, scored batches and findings."""

from collections.abc import Mapping

from ledger.documents.model_inventory import DeploymentPeriod, FindingSummary, ModelStatus
from ledger.documents.run_summary import Approval, Review
from ledger.render.block_formatter import EMPTY_CELL, BlockFormatter, Blocks, format_cell, join_sentences
from ledger.render.blocks import Cell, Paragraph, Text, Tone
from ledger.render.sections.batch_sections import render_run_batches
from ledger.render.sections.monitoring_charts import format_limit
lazy from ledger.documents.record import Record
lazy from ledger.documents.report_content import DeploymentChange

_APPROVAL_TONES: Mapping[str, Tone] = frozendict(approved="good", stale="high", rejected="critical", none="plain")


def format_approval(approval: Approval, formatter: BlockFormatter, *, is_in_use: bool = False) -> Text:
    """Return the status of `approval` as a cell. It is green only if it is independent and covers the threshold."""
    if approval.is_independent is False:
        return Text(formatter.format_message("approval.not_independent"), "high")
    if approval.covers_threshold is False:
        return Text(formatter.format_message("approval.other_threshold", approval.review), "medium")
    tone = "critical" if is_in_use and approval.status == "none" else _APPROVAL_TONES[approval.status]
    return Text(formatter.format_message(f"approval.{approval.status}"), tone)


def describe_approval(approval: Approval, formatter: BlockFormatter) -> str:
    review = approval.review
    return join_sentences(
        formatter.format_message(f"review.{approval.status}", review),
        formatter.format_message("review.not_independent") if approval.is_independent is False else "",
        formatter.format_message("review.other_threshold", review) if approval.covers_threshold is False else "",
        describe_scheduled_shifts(review, formatter) if review else "",
        _describe_conditions(review, 2, formatter) if review else "",
    )


def describe_scheduled_shifts(review: Review, formatter: BlockFormatter) -> str:
    shifts = [formatter.format_message("review.scheduled_shift", shift) for shift in review.scheduled_shifts or ()]
    return formatter.format_message("review.scheduled", count=len(shifts) or None, shifts="; ".join(shifts))


def describe_deployment(record: Record, formatter: BlockFormatter) -> str:
    if record.in_use:
        return formatter.format_message(
            "use.since", [period for period in record.use if period.effective_on <= record.today][-1]
        )
    return formatter.format_message("use.not_now" if record.use else "use.never")


def format_deployment_basis(deployment: DeploymentPeriod | DeploymentChange, formatter: BlockFormatter) -> Cell:
    backdating_note = formatter.format_message("use.backdated", days=deployment.days_backdated or None)
    if deployment.approval is None:
        return Text(join_sentences(formatter.format_message("use.unapproved", deployment), backdating_note), "high")
    return join_sentences(formatter.format_message("use.approved", deployment), backdating_note)


def build_review_row(review: Review, formatter: BlockFormatter) -> list[Cell]:
    comment = formatter.format_message("quoted", text=review.comment) + "."
    return [
        formatter.format_local_date(review.recorded_at),
        formatter.format_text(review.by),
        Text(formatter.format_message("approval.approved"), "good")
        if review.approved
        else Text(formatter.format_message("approval.rejected"), "high"),
        format_cell(review.threshold, formatter.format_decimal),
        join_sentences(
            comment,
            describe_scheduled_shifts(review, formatter),
            _describe_conditions(review, formatter.max_rows, formatter),
        ),
    ]


def render_deployment_periods(document: Record | ModelStatus, formatter: BlockFormatter) -> Blocks:
    def build_row(period: DeploymentPeriod) -> list[Cell]:
        return [
            str(period.run),
            formatter.format_date(period.effective_on),
            formatter.format_message(f"use.ended.{period.ended_by}", period) if period.ended_by else EMPTY_CELL,
            formatter.format_text(period.by),
            format_deployment_basis(period, formatter),
        ]

    yield from formatter.render_table("run from until by basis", document.use, build_row, keep_last=True)


def render_registration(document: Record | ModelStatus, formatter: BlockFormatter) -> Blocks:
    if registration := document.description:
        yield formatter.build_key_values(
            ("purpose", formatter.format_text(registration.purpose)),
            ("owner", formatter.format_text(registration.owner)),
            ("tier", formatter.format_text(registration.tier or "")),
            ("uses", formatter.format_list(registration.uses, formatter.max_rows, "; ")),
            ("limitations", formatter.format_list(registration.limitations, formatter.max_rows, "; ")),
            ("consequence", formatter.format_text(registration.consequence or "")),
            ("contact", formatter.format_text(registration.contact or "")),
            ("monitor_limits", "; ".join(format_limit(limit, formatter) for limit in registration.limits or ())),
            ("review_interval", formatter.format_message("review.interval", registration)),
        )


def render_reviews_and_deployments(record: Record, formatter: BlockFormatter) -> Blocks:
    yield Paragraph(
        join_sentences(describe_approval(record.approval, formatter), describe_deployment(record, formatter))
    )
    yield from render_registration(record, formatter)
    yield from formatter.render_table(
        "date reviewer decision >threshold comment",
        record.reviews,
        lambda review: build_review_row(review, formatter),
        keep_last=True,
    )
    if record.use:
        yield formatter.build_heading("use")
        yield from render_deployment_periods(record, formatter)
    yield from render_run_batches(record, formatter)
    if record.findings:
        yield formatter.build_heading("findings")
        yield from render_findings(record.findings, formatter)


def render_findings(findings: list[FindingSummary], formatter: BlockFormatter) -> Blocks:
    """Yield the table of `findings`, the open ones first."""

    def build_row(finding: FindingSummary) -> list[Cell]:
        return [
            str(finding.finding),
            formatter.format_severity(finding.severity),
            formatter.format_message("finding.title", finding),
            formatter.format_text(finding.owner),
            Text(formatter.format_message("finding.due", finding), "high" if finding.overdue else "plain"),
            describe_finding_status(finding, formatter),
        ]

    sorted_findings = sorted(findings, key=lambda finding: finding.closed is not None)
    yield from formatter.render_table("number severity finding owner due status", sorted_findings, build_row)


def describe_finding_status(finding: FindingSummary, formatter: BlockFormatter) -> str:
    """Return whether `finding` is open or closed, followed by its invalid closure and its amendments."""
    format_message = formatter.format_message
    parts = [
        format_message("finding.closed", finding.closed) if finding.closed else format_message("finding.open", finding)
    ]
    if finding.invalid_closure:
        parts.append(format_message("finding.invalid_closure", finding.invalid_closure))
    for amendment in finding.amendments or ():
        values = (format_message(f"finding.previous_{name}", amendment) for name in ("severity", "owner", "due_on"))
        parts.append(format_message("finding.amended", amendment, previous=", ".join(filter(None, values))))
    return "; ".join(parts)


def render_deployed_run(model: ModelStatus, formatter: BlockFormatter) -> Blocks:
    if model.deployment is None or model.approval is None:
        yield Paragraph(formatter.format_message("model.idle", model))
    else:
        deployment_text = formatter.format_message("model.in_use", model, since=model.deployment.effective_on)
        yield Paragraph(join_sentences(deployment_text, describe_approval(model.approval, formatter)))


def _describe_conditions(review: Review, max_items: int, formatter: BlockFormatter) -> str:
    conditions = [formatter.format_message("quoted", text=condition) for condition in review.conditions]
    text = formatter.append_omitted_count("; ".join(conditions[:max_items]), len(conditions) - max_items)
    return formatter.format_message("review.conditions", count=len(conditions) or None, conditions=text)
