"""The output of `void`, `attach` and `attachment`."""

from ledger.documents.attachment_summaries import AttachmentList, AttachmentSummary, SavedAttachment
from ledger.documents.void_summaries import Void
from ledger.render.block_formatter import EMPTY_CELL, BlockFormatter, Blocks
from ledger.render.blocks import Bullets, Grid, KeyValueList, Paragraph, Text
from ledger.render.english import build_hint, format_quantity
from ledger.render.sections.correction_sections import describe_void_target


def render_void(void: Void) -> Blocks:
    yield Paragraph(f"Voided entry {void.target}. {describe_void_target(void, BlockFormatter())}.")
    yield build_hint(f"It stays in the log, and entry {void.entry} records who voided it and why.")
    if void.attachment:
        yield build_hint(f"A void deletes no file. `trainledger attachment erase {void.attachment}` does.")


def _format_owner(attachment: AttachmentSummary) -> str:
    return f"run {attachment.run}" if attachment.run else f'the model "{attachment.model}"'


def _build_digest_list(attachment: AttachmentSummary) -> KeyValueList:
    digest = Text(attachment.sha256, is_monospace=True)
    return KeyValueList([("Size", format_quantity(attachment.size, "byte")), ("SHA-256", digest)])


def render_attachment(attachment: AttachmentSummary) -> Blocks:
    yield Paragraph(
        f"Attached {attachment.file_name} to {_format_owner(attachment)} as attachment {attachment.attachment} "
        f"(entry {attachment.entry})."
    )
    yield _build_digest_list(attachment)


def render_saved_attachment(attachment: SavedAttachment) -> Blocks:
    yield Paragraph(f"Wrote attachment {attachment.attachment} to {attachment.file}. It matches its recorded digest.")
    yield _build_digest_list(attachment)


def render_attachment_list(attachment_list: AttachmentList) -> Blocks:
    if not attachment_list.attachments:
        yield Paragraph("There are no attachments.")
        return
    rows = [
        [
            str(attachment.attachment),
            str(attachment.entry),
            attachment.model,
            str(attachment.run or EMPTY_CELL),
            attachment.file_name,
            attachment.title or EMPTY_CELL,
            f"{attachment.size:,}",
            attachment.by,
            attachment.status,
        ]
        for attachment in attachment_list.attachments
    ]
    yield Grid(["Attachment", "Entry", "Model", "Run", "File", "Title", "Bytes", "By", "Status"], rows, "rrlrllrll")


def _build_attachment_bullets(attachment_list: AttachmentList) -> Bullets:
    return Bullets(
        [
            f"Attachment {attachment.attachment} of {_format_owner(attachment)}: {attachment.file_name}"
            for attachment in attachment_list.attachments
        ]
    )


def render_attachment_erasure_plan(attachment_list: AttachmentList) -> Blocks:
    yield Paragraph("This permanently erases the content of:", "high")
    yield _build_attachment_bullets(attachment_list)


def render_attachment_erasure(attachment_list: AttachmentList) -> Blocks:
    yield Paragraph("Erased the content of:")
    yield _build_attachment_bullets(attachment_list)
    yield build_hint(
        "The file name, the title and the digest remain. Earlier backups and bundles may hold the content."
    )
