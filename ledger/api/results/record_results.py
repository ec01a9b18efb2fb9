"""The results that hold a run's record."""

from ledger.api.results.result import Document, Listing, Result
from ledger.documents.record import Record
from ledger.documents.run_comparison import RunComparison
from ledger.documents.run_summary import Stop
lazy from ledger.render import listings, pages, result_tables
lazy from ledger.render.block_formatter import Blocks
lazy from ledger.render.blocks import Page
lazy from ledger.render.result_tables import Columns


def _has_failure_message(record: Record) -> bool:
    """Return whether `record` holds the full message of an exception, which may quote a cell."""
    return any(blob.role == "error" for blob in record.stored)


class RunBrief(Result, Record, frozen=True):
    """A record that is rendered in the short form that follows training."""

    @property
    def _has_row_values(self) -> bool:
        return _has_failure_message(self)

    def _render_page(self) -> Page:
        return pages.render_trained_page(self, self._settings.lang)


class Run(Document, Record, frozen=True):
    """A run's accountability record, as of the call that returned it. It can be passed in place of a run number."""

    @property
    def _has_row_values(self) -> bool:
        return _has_failure_message(self)

    def _render_page(self) -> Page:
        return pages.render_record_page(self, self._settings.lang)

    @property
    def number(self) -> int:
        """The run's number."""
        return self.run

    def __index__(self) -> int:
        return self.run

    def to_brief(self) -> RunBrief:
        """Return the same record in the short form that `trainledger train` prints."""
        return RunBrief.from_document(self, self._settings.lang)

    def __repr__(self) -> str:
        outcome = f"{self.stop.reason}, epoch {self.stop.epoch}" if self.stop else "no stop"
        return f"<Run {self.run} of {self.model!r}: {outcome}>"


class StoppedRun(Run, frozen=True, kw_only=True):
    """The record that `train`, `fit` and `declare` return, whose `stop` is never None."""

    stop: Stop


class ComparisonResult(Listing, RunComparison, frozen=True):
    """The result of `Ledger.compare`."""

    @property
    def _has_row_values(self) -> bool:
        return any(map(_has_failure_message, self.runs))

    def _render_blocks(self) -> Blocks:
        return listings.render_comparison(self)

    def _build_columns(self) -> Columns:
        return result_tables.build_comparison_columns(self)
