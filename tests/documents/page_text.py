"""Renders documents to unwrapped text, for assertions."""

from dataclasses import is_dataclass

from ledger.api.results.record_results import RunBrief
from ledger.documents.flag_summaries import Check
from ledger.documents.messages import MessageFormatter
from ledger.documents.model_inventory import ModelStatus
from ledger.documents.notice import Notice
from ledger.documents.record import Record
from ledger.documents.report_content import ReportHeader
from ledger.render import pages
from ledger.render.blocks import Paragraph, Text

_PAGE_RENDERERS = frozendict(
    {
        RunBrief: pages.render_trained_page,
        Record: pages.render_record_page,
        ReportHeader: pages.render_report_page,
        Notice: pages.render_notice_page,
        Check: pages.render_check_page,
        ModelStatus: pages.render_model_page,
    }
)


def render_page(document, lang="en"):
    document_type = next(base for base in type(document).__mro__ if base in _PAGE_RENDERERS)
    return _PAGE_RENDERERS[document_type](document, lang)


def _iter_strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, Text | Paragraph):
        yield value.text
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iter_strings(item)
    elif is_dataclass(value):
        yield from _iter_strings(list(vars(value).values()))


def extract_text(page):
    """Return every string of `page`, one on each line."""
    return "\n".join(_iter_strings(page))


def render_text(document, lang="en"):
    return extract_text(render_page(document, lang))


def format_message(lang, key, /, **values):
    return MessageFormatter(lang).format_message(key, **values)
