"""The methods of `Ledger` that void entries and manage attachments."""

from collections.abc import Callable

from ledger.api.methods.base_methods import BaseMethods
from ledger.options import FilePath, RunNumber
lazy from ledger.actions.attach import attach_file, erase_attachment, read_attachment_view, save_attachment
lazy from ledger.actions.void import void_entry
lazy from ledger.api.conversion import parse_run_or_name
lazy from ledger.api.results.correction_results import (
    AttachmentErasurePlanResult,
    AttachmentErasureResult,
    AttachmentListResult,
    AttachmentResult,
    SavedAttachmentResult,
    VoidResult,
)
lazy from ledger.core.arguments import validate_callback
lazy from ledger.documents.attachment_summaries import (
    build_attachment_list,
    build_attachment_summary,
    build_saved_attachment,
)
lazy from ledger.documents.void_summaries import build_void
lazy from ledger.state.attachments import Attachment, list_attachments


class CorrectionMethods(BaseMethods):
    def void(self, entry: int, *, reason: str) -> VoidResult:
        """Withdraw a wrong entry; it stays visible.

        Args:
            entry: The entry number of an evaluation, outcomes, a waiver or an attachment, or of a shift, deployment
                or retirement that has not taken effect.
            reason: Why the entry is withdrawn.

        Returns:
            The recorded void.

        Raises:
            RuleError: The entry cannot be voided, or it is an evaluation that needs an independent actor.
        """
        return VoidResult.from_document(build_void(*void_entry(self._session, entry, reason)))

    def attach(self, target: RunNumber | str, file: FilePath, *, title: str | None = None) -> AttachmentResult:
        """Store a file with a run or a model.

        Args:
            target: A run, or the name of a model.
            file: Any file of up to 2 GiB. Its content is not interpreted.
            title: What the file is.

        Returns:
            The attachment, with its number and its digest.
        """
        attachment = attach_file(self._session, parse_run_or_name(target, "target"), file, title)
        return AttachmentResult.from_document(build_attachment_summary(attachment))

    def list_attachments(self) -> AttachmentListResult:
        """List the attachments.

        Returns:
            Each attachment, including the voided and the erased ones.
        """
        attachments = list_attachments(read_attachment_view(self._session).state)
        return AttachmentListResult.from_document(build_attachment_list(attachments))

    def save_attachment(self, attachment: int, output: FilePath) -> SavedAttachmentResult:
        """Write an attachment to a file, after checking its digest.

        Args:
            attachment: The number of the attachment.
            output: The file to write. It is readable by its owner only.

        Returns:
            The attachment that was written.

        Raises:
            UnavailableError: The attachment was erased.
        """
        saved_attachment = save_attachment(self._session, attachment, output)
        return SavedAttachmentResult.from_document(build_saved_attachment(saved_attachment, str(output)))

    def erase_attachment(
        self, attachment: int, *, reason: str, confirm: Callable[[AttachmentErasurePlanResult], None] | None = None
    ) -> AttachmentErasureResult:
        """Delete an attachment's content permanently.

        Args:
            attachment: The number of the attachment. Every attachment with the same content is erased too.
            reason: Why it is erased.
            confirm: Called with those attachments before anything is written. It raises to cancel.

        Returns:
            The erased attachments.

        Raises:
            RuleError: An entry that is not an attachment stores the same bytes.
            StorageError: The erasure is recorded, but a copy of the content remains. Call `erase_attachment` again.
        """
        confirm = validate_callback(confirm, "confirm")

        def confirm_plan(attachments: list[Attachment]) -> None:
            if confirm:
                confirm(AttachmentErasurePlanResult.from_document(build_attachment_list(attachments)))

        attachments = erase_attachment(self._session, attachment, reason, confirm_plan)
        return AttachmentErasureResult.from_document(build_attachment_list(attachments))
