"""The results of replays and of verification."""

from ledger.api.results.result import Listing, Result
from ledger.documents.replay_summaries import ReplayList, SingleReplay
from ledger.documents.verification_summary import BundleVerification, LedgerVerification
lazy from ledger.render import listings, receipts, result_tables
lazy from ledger.render.block_formatter import Blocks
lazy from ledger.render.result_tables import Columns


class ReplayResult(Listing, SingleReplay, frozen=True):
    """The result of `Ledger.reproduce` and of `reproduce_bundle`."""

    def _render_blocks(self) -> Blocks:
        return listings.render_replay_list(self.results)

    def _build_columns(self) -> Columns:
        return result_tables.build_replay_columns(self.results)


class ReplayListResult(Listing, ReplayList, frozen=True):
    """The result of `Ledger.reproduce_all`."""

    def _render_blocks(self) -> Blocks:
        return listings.render_replay_list(self.results, self.seed)

    def _build_columns(self) -> Columns:
        return result_tables.build_replay_columns(self.results)


class VerificationResult(Result, LedgerVerification, frozen=True):
    """The result of `Ledger.verify`."""

    def _render_blocks(self) -> Blocks:
        return receipts.render_verification(self)


class BundleVerificationResult(Result, BundleVerification, frozen=True):
    """The result of `verify_bundle`."""

    def _render_blocks(self) -> Blocks:
        return receipts.render_verification(self)
