"""The result of `Ledger.explain`."""

from ledger.api.results.result import Document
from ledger.documents.notice import Notice
lazy from ledger.render import pages
lazy from ledger.render.blocks import Page


class NoticeDocument(Document, Notice, frozen=True):
    """The decision notice for one case."""

    @property
    def _has_row_values(self) -> bool:
        return True

    def _render_page(self) -> Page:
        return pages.render_notice_page(self, self._settings.lang)
