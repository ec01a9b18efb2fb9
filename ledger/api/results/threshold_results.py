"""The results of choosing and shifting a threshold."""

from ledger.api.results.result import Listing, Result
from ledger.documents.threshold_choice import ThresholdChoice
from ledger.documents.threshold_shifts import Shift
lazy from ledger.render import listings, pages, result_tables
lazy from ledger.render.block_formatter import Blocks
lazy from ledger.render.blocks import Page
lazy from ledger.render.result_tables import Columns


class ThresholdChoiceResult(Listing, ThresholdChoice, frozen=True):
    """The result of `Ledger.choose_threshold`."""

    def _render_blocks(self) -> Blocks:
        return listings.render_threshold_choice(self)

    def _build_columns(self) -> Columns:
        return result_tables.build_threshold_columns(self)


class ShiftResult(Result, Shift, frozen=True):
    """The result of `Ledger.shift`."""

    def _render_page(self) -> Page:
        return pages.render_shift_page(self)
