"""The results of retraining a run and of exporting its model."""

import copy

from ledger.api.results.record_results import StoppedRun
from ledger.api.results.result import Result
from ledger.documents.model_export import ModelExport
from ledger.documents.run_changes import RetrainingRecord, RunChanges
lazy from ledger.render import pages, reuse_receipts
lazy from ledger.render.block_formatter import Blocks
lazy from ledger.render.blocks import Page


class RetrainingBrief(Result, RetrainingRecord, frozen=True):
    """The short form of a retrained run's record, followed by its changes."""

    def _render_page(self) -> Page:
        page = pages.render_trained_page(self, self._settings.lang)
        return copy.replace(page, blocks=[*page.blocks, *reuse_receipts.render_changes(self)])


class RetrainedRun(StoppedRun, frozen=True, kw_only=True):
    """The record that `Ledger.retrain` returns, with the `changes` from its parent run."""

    changes: RunChanges

    def to_brief(self) -> RetrainingBrief:  # type: ignore[override]
        """Return the same record in the short form that `trainledger retrain` prints."""
        return RetrainingBrief.from_document(self, self._settings.lang)


class ModelExportResult(Result, ModelExport, frozen=True):
    """The result of `Ledger.export` with `model_only`."""

    def _render_blocks(self) -> Blocks:
        return reuse_receipts.render_model_export(self)
