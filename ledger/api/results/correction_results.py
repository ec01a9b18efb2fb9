"""The results of the commands on voids and attachments."""

from ledger.api.results.result import Listing, Result
from ledger.documents.attachment_summaries import AttachmentList, AttachmentSummary, SavedAttachment
from ledger.documents.void_summaries import Void
lazy from ledger.render import correction_receipts, result_tables
lazy from ledger.render.block_formatter import Blocks
lazy from ledger.render.result_tables import Columns


class VoidResult(Result, Void, frozen=True, tag_field="kind", tag="voided"):
    """The result of `Ledger.void`."""

    def _render_blocks(self) -> Blocks:
        return correction_receipts.render_void(self)


class AttachmentResult(Result, AttachmentSummary, frozen=True):
    """The result of `Ledger.attach`."""

    def _render_blocks(self) -> Blocks:
        return correction_receipts.render_attachment(self)


class AttachmentListResult(Listing, AttachmentList, frozen=True):
    """The result of `Ledger.list_attachments`."""

    def _render_blocks(self) -> Blocks:
        return correction_receipts.render_attachment_list(self)

    def _build_columns(self) -> Columns:
        return result_tables.build_attachment_columns(self)


class SavedAttachmentResult(Result, SavedAttachment, frozen=True):
    """The result of `Ledger.save_attachment`."""

    def _render_blocks(self) -> Blocks:
        return correction_receipts.render_saved_attachment(self)


class AttachmentErasurePlanResult(Result, AttachmentList, frozen=True):
    """The attachments that `Ledger.erase_attachment` is about to erase."""

    def _render_blocks(self) -> Blocks:
        return correction_receipts.render_attachment_erasure_plan(self)


class AttachmentErasureResult(Result, AttachmentList, frozen=True):
    """The result of `Ledger.erase_attachment`."""

    def _render_blocks(self) -> Blocks:
        return correction_receipts.render_attachment_erasure(self)
