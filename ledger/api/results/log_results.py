"""The lists of runs and of entries."""

from ledger.api.results.result import Listing
from ledger.documents.log_entries import EntryList
from ledger.documents.run_metrics import RunList
lazy from ledger.render import listings, result_tables
lazy from ledger.render.block_formatter import Blocks
lazy from ledger.render.result_tables import Columns


class RunListResult(Listing, RunList, frozen=True):
    """The result of `Ledger.list_runs`."""

    def _render_blocks(self) -> Blocks:
        return listings.render_run_list(self)

    def _build_columns(self) -> Columns:
        return result_tables.build_run_columns(self)


class EntryListResult(Listing, EntryList, frozen=True):
    """The result of `Ledger.list_entries`."""

    def _render_blocks(self) -> Blocks:
        return listings.render_entry_list(self)

    def _build_columns(self) -> Columns:
        return result_tables.build_entry_columns(self)
