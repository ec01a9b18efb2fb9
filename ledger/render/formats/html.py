"""HTML output: a self-contained file without scripts or external requests, or a fragment for a notebook."""

import hashlib
from functools import cache
from importlib.resources import files

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from ledger.render.blocks import Chart, Heading, Page, TimeChart, get_alignments, is_callout, pad_rows, to_styled_text
from ledger.render.escaping import escape_invisible, escape_lines
lazy from ledger.render.charts import to_svg

_EMBEDDED_JSON_START_TAG = '<div id="trainledger-json" hidden>'
# Line endings are escaped so that they survive conversion by a mail client or a git checkout.
_ENTITIES = (("&", "&amp;"), ("<", "&lt;"), ("\r", "&#13;"), ("\n", "&#10;"))


def to_html(page: Page) -> str:
    """Render `page` as a standalone HTML document."""
    return _render_page(page, is_standalone=True, anchor_prefix="section")


def to_html_fragment(page: Page) -> str:
    """Render `page` with scoped styles, and with anchors that differ from those of other pages in a notebook."""
    page_hash = hashlib.sha256(ascii((page.title, page.subtitle, page.footer)).encode()).hexdigest()[:8]
    return _render_page(page, is_standalone=False, anchor_prefix=f"section-{page_hash}")


def extract_embedded_json(html: str) -> str | None:
    """Return the `Page.embedded_json` of the document `html`, or None if it has none."""
    text, end_tag, _ = html.partition(_EMBEDDED_JSON_START_TAG)[2].partition("</div>")
    for character, entity in reversed(_ENTITIES):
        text = text.replace(entity, character)
    return text if end_tag else None


def _render_embedded_json(text: str) -> Markup:
    for character, entity in _ENTITIES:
        text = text.replace(character, entity)
    return Markup(f"{_EMBEDDED_JSON_START_TAG}{text}</div>")


def _render_chart(chart: Chart | TimeChart, lang: str) -> Markup:
    return Markup(to_svg(chart, lang))


def _render_page(page: Page, *, is_standalone: bool, anchor_prefix: str) -> str:
    sections = [
        (index, block.text)
        for index, block in enumerate(page.blocks)
        if isinstance(block, Heading) and block.level == 1
    ]
    return _load_template().render(
        page=page, is_standalone=is_standalone, anchor_prefix=anchor_prefix, sections=sections
    )


def escape_output(value: object) -> object:
    """Escape invisible characters in `value`. Jinja calls this for every expression that the template prints."""
    return escape_invisible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _load_template() -> Template:
    templates = files("ledger.reports") / "templates"
    environment = Environment(
        autoescape=True, finalize=escape_output, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template_globals = {
        "escape_lines": escape_lines,
        "get_alignments": get_alignments,
        "is_callout": is_callout,
        "pad_rows": pad_rows,
        "render_chart": _render_chart,
        "render_embedded_json": _render_embedded_json,
        "stylesheet": Markup((templates / "page.css").read_text(encoding="utf-8")),
        "to_styled_text": to_styled_text,
    }
    return environment.from_string((templates / "page.html").read_text(encoding="utf-8"), globals=template_globals)
