"""The results of `Ledger.outcomes` and `Ledger.monitor`."""

from ledger.api.results.result import Listing, Result
from ledger.documents.monitoring import Monitoring, OutcomeBatch
lazy from ledger.render.block_formatter import BlockFormatter, Blocks
lazy from ledger.render.blocks import Page
lazy from ledger.render.result_tables import Columns
lazy from ledger.render.sections import monitoring_sections


class OutcomesResult(Result, OutcomeBatch, frozen=True):
    """One recorded table of outcomes."""

    def _render_blocks(self) -> Blocks:
        return monitoring_sections.render_outcome_receipt(self, BlockFormatter())


class MonitoringResult(Listing, Monitoring, frozen=True):
    """The decisions of a model and their errors, by period."""

    def _render_page(self) -> Page:
        return monitoring_sections.render_monitoring_page(self, self._settings.lang)

    def _build_columns(self) -> Columns:
        return monitoring_sections.build_period_columns(self)
