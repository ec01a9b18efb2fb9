"""The results that only a run of the built-in perceptron has."""

from ledger.api.results.result import TABLE_SUFFIXES, Listing, Result
from ledger.documents.diagnosis_summary import DiagnosisSummary
from ledger.documents.worksheet import TrainingWorksheet
lazy from ledger.render import listings, pages, result_tables
lazy from ledger.render.block_formatter import Blocks
lazy from ledger.render.blocks import Page
lazy from ledger.render.formats.table_file import to_table_file
lazy from ledger.render.result_tables import Columns


class DiagnosisResult(Result, DiagnosisSummary, frozen=True):
    """The result of `Ledger.diagnose`."""

    def _render_page(self) -> Page:
        return pages.render_diagnosis_page(self)


class WorksheetResult(Listing, TrainingWorksheet, frozen=True):
    """The result of `Ledger.worksheet`."""

    _SUFFIXES = (*Result._SUFFIXES, *TABLE_SUFFIXES)

    @property
    def _has_row_values(self) -> bool:
        return True

    def _render_blocks(self) -> Blocks:
        return listings.render_worksheet(self)

    def _build_columns(self) -> Columns:
        return result_tables.build_worksheet_columns(self)

    def _render_file(self, suffix: str) -> bytes:
        if suffix not in TABLE_SUFFIXES:
            return super()._render_file(suffix)
        columns, decimal_names = result_tables.format_worksheet_columns(self)
        return to_table_file(columns, suffix, decimal_columns=decimal_names)
