"""The results of the commands that write files or maintain the ledger."""

from ledger.api.results.result import Result
from ledger.documents.operation_summaries import (
    CopySummary,
    ErasureSummary,
    ExportSummary,
    InitSummary,
    RestoreSummary,
    ScoreSummary,
    SignedCheckpoint,
    UpgradeSummary,
)
lazy from ledger.render import receipts
lazy from ledger.render.block_formatter import Blocks


class InitResult(Result, InitSummary, frozen=True):
    """The result of `Ledger.init`."""

    def _render_blocks(self) -> Blocks:
        return receipts.render_init(self)


class ScoreResult(Result, ScoreSummary, frozen=True):
    """The result of `Ledger.score_to_file`."""

    def _render_blocks(self) -> Blocks:
        return receipts.render_score(self)


class CheckpointResult(Result, SignedCheckpoint, frozen=True):
    """The result of `Ledger.checkpoint`."""

    def _render_blocks(self) -> Blocks:
        return receipts.render_checkpoint(self)


class ExportResult(Result, ExportSummary, frozen=True):
    """The result of `Ledger.export`."""

    def _render_blocks(self) -> Blocks:
        return receipts.render_export(self)


class ErasurePlanResult(Result, ErasureSummary, frozen=True):
    """What `Ledger.erase` passes to `confirm` before it erases anything."""

    def _render_blocks(self) -> Blocks:
        return receipts.render_erasure_plan(self)


class ErasureResult(Result, ErasureSummary, frozen=True):
    """The result of `Ledger.erase`."""

    def _render_blocks(self) -> Blocks:
        return receipts.render_erasure(self)


class CopyResult(Result, CopySummary, frozen=True):
    """The result of `Ledger.backup` and of `Ledger.copy`."""

    def _render_blocks(self) -> Blocks:
        return receipts.render_copy(self)


class RestoreResult(Result, RestoreSummary, frozen=True):
    """The result of `Ledger.restore`."""

    def _render_blocks(self) -> Blocks:
        return receipts.render_restore(self)


class UpgradeResult(Result, UpgradeSummary, frozen=True):
    """The result of `Ledger.upgrade`."""

    def _render_blocks(self) -> Blocks:
        return receipts.render_upgrade(self)
