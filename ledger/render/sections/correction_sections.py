"""Voided entries and attachments."""

from collections.abc import Sequence

from ledger.documents.attachment_summaries import RecordAttachment
from ledger.documents.void_summaries import Void
from ledger.render.block_formatter import BlockFormatter, Blocks, join_sentences
from ledger.render.blocks import Cell, Paragraph, Text
lazy from ledger.documents.record import Record
lazy from ledger.documents.report_content import FullReport


def describe_void_target(void: Void, formatter: BlockFormatter) -> str:
    return formatter.format_message(f"void.target.{void.target_kind}", void)


def _build_void_row(void: Void, formatter: BlockFormatter) -> list[Cell]:
    return [
        str(void.target),
        describe_void_target(void, formatter),
        formatter.format_message("void.recorded", by=void.target_by, recorded_at=void.target_recorded_at),
        formatter.format_message("change.recorded", void),
    ]


def render_voids(document: Record | FullReport, formatter: BlockFormatter) -> Blocks:
    if voids := document.voids:
        yield Paragraph(formatter.format_message("void.introduction"))
        yield from formatter.render_table(
            ">entry subject recorded voided", voids, lambda void: _build_void_row(void, formatter)
        )


def render_void_restatements(voids: Sequence[Void], formatter: BlockFormatter) -> Blocks:
    if voids:
        yield Paragraph(formatter.format_message("void.restatements"))
        yield from formatter.render_table(
            "restates >entry subject recorded voided",
            voids,
            lambda void: [formatter.format_list(void.restates or []), *_build_void_row(void, formatter)],
        )


def render_attachments(record: Record, formatter: BlockFormatter) -> Blocks:
    def build_row(attachment: RecordAttachment) -> list[Cell]:
        return [
            str(attachment.attachment),
            join_sentences(
                formatter.format_message("attachment.file", attachment),
                formatter.format_message("attachment.of_model", is_of_model=attachment.run is None),
            ),
            Text(attachment.sha256, is_monospace=True),
            formatter.format_message("void.recorded", attachment),
            _describe_status(attachment, record, formatter),
        ]

    if record.attachments:
        is_withheld = record.bundle is not None and not record.bundle.with_data
        yield Paragraph(
            join_sentences(
                formatter.format_message("attachment.introduction"),
                formatter.format_message("attachment.withheld", is_withheld=is_withheld),
            )
        )
        yield from formatter.render_table(
            ">number attachment sha256 recorded status", record.attachments, build_row, keep_last=True
        )


def _describe_status(attachment: RecordAttachment, record: Record, formatter: BlockFormatter) -> str:
    review, review_status = record.approval.review, ""
    if review and review.entry in attachment.reviews:
        review_status = formatter.format_message("attachment.bound", review)
    elif review and attachment.after_review:
        review_status = formatter.format_message("attachment.later", review)
    elif not review:
        review_status = formatter.format_message("attachment.no_review")
    return join_sentences(
        review_status,
        formatter.format_message("attachment.voided", attachment.void) if attachment.void else "",
        formatter.format_message("attachment.erased", attachment.erasure) if attachment.erasure else "",
    )
