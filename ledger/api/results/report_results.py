"""The result of `Ledger.report`, and the digests of its HTML."""

from hashlib import sha256
from pathlib import Path

from ledger.api.results.result import Document
from ledger.documents.messages import LANGUAGES
from ledger.documents.report_content import FullReport, QuarterlyReport, WithheldReport, decode_report
lazy from ledger.render import pages
lazy from ledger.render.blocks import Page
lazy from ledger.render.formats.xlsx import to_workbook
lazy from ledger.render.report_workbook import build_report_sheets


class ReportDocument(Document, frozen=True):
    """The methods of both kinds of report."""

    _SUFFIXES = (*Document._SUFFIXES, ".xlsx")

    @property
    def _content(self) -> QuarterlyReport:
        assert isinstance(self, FullReport | WithheldReport)
        return self

    def _render_page(self) -> Page:
        return pages.render_report_page(self._content, self._settings.lang)

    def _render_file(self, suffix: str) -> bytes:
        if suffix == ".xlsx":
            return to_workbook(build_report_sheets(self._content, self._settings.lang))
        return super()._render_file(suffix)


class FullReportDocument(ReportDocument, FullReport, frozen=True):
    """The quarterly report on a log that passed verification."""


class WithheldReportDocument(ReportDocument, WithheldReport, frozen=True):
    """The quarterly report on a log that failed verification."""


type Report = FullReportDocument | WithheldReportDocument


def to_report_document(
    report: QuarterlyReport, lang: str, protected_path: Path | None = None, issued_json: str | None = None
) -> Report:
    """Return `report` as a result with these `OutputSettings`."""
    if report.withheld:
        return WithheldReportDocument.from_document(report, lang, protected_path, issued_json)
    return FullReportDocument.from_document(report, lang, protected_path, issued_json)


def compute_page_digest(html: str) -> str:
    return sha256(html.strip().encode()).hexdigest()


def compute_page_digests(report_json: str) -> tuple[str, ...]:
    """Return the digest of the HTML that this version renders from `report_json`, for each language."""
    report = decode_report(report_json)
    return tuple(
        compute_page_digest(to_report_document(report, lang, None, report_json).to_html()) for lang in LANGUAGES
    )
