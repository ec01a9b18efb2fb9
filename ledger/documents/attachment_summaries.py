"""The attachments of runs and models."""

from collections.abc import Iterable
from typing import Literal

from msgspec.structs import asdict

from ledger.documents.common import Stamp, get_stamp_fields
from ledger.documents.json_struct import JsonStruct
from ledger.schema.correction_entries import EntryVoided
from ledger.schema.entry import Entry
from ledger.schema.run_entries import DataErased, RunReviewed
from ledger.state.attachments import Attachment, list_run_attachments
from ledger.state.ledger_state import LedgerState
from ledger.state.run_state import RunState


class ReasonedStamp(Stamp, frozen=True, kw_only=True):
    reason: str


class AttachmentSummary(Stamp, frozen=True, kw_only=True):
    """The attachment numbered `attachment`, of `size` bytes. `run` is None for an attachment of the model."""

    attachment: int
    run: int | None
    model: str
    file_name: str
    title: str | None
    sha256: str
    size: int
    status: Literal["stored", "voided", "erased"]
    void: ReasonedStamp | None
    erasure: ReasonedStamp | None


class RecordAttachment(AttachmentSummary, frozen=True, kw_only=True):
    """`reviews` are the entry numbers of the run's reviews that bind it. `after_review` refers to the latest review."""

    reviews: list[int]
    after_review: bool


class AttachmentList(JsonStruct, frozen=True, kw_only=True):
    attachments: list[AttachmentSummary]


class SavedAttachment(AttachmentSummary, frozen=True, kw_only=True):
    file: str


def _build_stamp(entry: Entry[EntryVoided | DataErased] | None) -> ReasonedStamp | None:
    return ReasonedStamp(**get_stamp_fields(entry), reason=entry.body.reason) if entry else None


def build_attachment_summary(attachment: Attachment) -> AttachmentSummary:
    entry = attachment.entry
    return AttachmentSummary(
        **get_stamp_fields(entry),
        attachment=entry.body.attachment,
        run=entry.run or None,
        model=attachment.model,
        file_name=entry.body.file_name,
        title=entry.body.title,
        sha256=attachment.blob.sha256,
        size=attachment.blob.size,
        status="erased" if attachment.erasure else "voided" if attachment.void else "stored",
        void=_build_stamp(attachment.void),
        erasure=_build_stamp(attachment.erasure),
    )


def build_attachment_list(attachments: Iterable[Attachment]) -> AttachmentList:
    return AttachmentList(attachments=list(map(build_attachment_summary, attachments)))


def build_saved_attachment(attachment: Attachment, file: str) -> SavedAttachment:
    return SavedAttachment(**asdict(build_attachment_summary(attachment)), file=file)


def build_record_attachments(state: LedgerState, run: RunState) -> list[RecordAttachment]:
    reviews = run.list_entries(RunReviewed)
    return [
        RecordAttachment(
            **asdict(build_attachment_summary(attachment)),
            reviews=[review.number for review in reviews if attachment.entry.number in review.body.attachments],
            after_review=bool(reviews) and reviews[-1].number < attachment.entry.number,
        )
        for attachment in list_run_attachments(state, run)
    ]
