"""The results of `Ledger.show_subject` and `Ledger.erase_subject`."""

from ledger.api.results.result import Result
from ledger.documents.subject_summaries import SubjectErasureSummary, SubjectSummary
lazy from ledger.render import subject_receipts
lazy from ledger.render.block_formatter import Blocks


class SubjectResult(Result, SubjectSummary, frozen=True):
    """The result of `Ledger.show_subject`."""

    @property
    def _has_row_values(self) -> bool:
        return True

    def _render_blocks(self) -> Blocks:
        return subject_receipts.render_subject(self)


class SubjectErasurePlanResult(Result, SubjectErasureSummary, frozen=True):
    """What `Ledger.erase_subject` passes to `confirm` before it erases anything."""

    def _render_blocks(self) -> Blocks:
        return subject_receipts.render_subject_erasure_plan(self)


class SubjectErasureResult(Result, SubjectErasureSummary, frozen=True):
    """The result of `Ledger.erase_subject`."""

    def _render_blocks(self) -> Blocks:
        return subject_receipts.render_subject_erasure(self)
