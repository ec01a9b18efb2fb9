"""Arranges the sections of a document on a page, as a file in reports/layouts specifies."""

import copy
from collections.abc import Callable, Mapping
from functools import cache
from typing import TypedDict

import msgspec
from msgspec import Struct

from ledger.documents.common import LedgerInfo
from ledger.documents.messages import read_toml
from ledger.render.block_formatter import BlockFormatter, Blocks
from ledger.render.blocks import Contents, Heading, Page, PageBreak

type Section[D] = Callable[[D, BlockFormatter], Blocks]

_MAX_TITLE_VALUE_LENGTH = 40


class Limits(TypedDict, total=False):
    """Overrides of the fields of a `BlockFormatter`."""

    max_rows: int
    max_length: int
    max_name_length: int
    overflow_key: str


class LayoutPart(Struct, frozen=True, forbid_unknown_fields=True):
    """`sections` under an optional `heading`."""

    heading: str | None = None
    level: int = 1
    sections: tuple[str, ...] = ()
    limits: Limits = msgspec.field(default_factory=Limits)
    page_break: bool = False
    contents: bool = False
    ends_summary: bool = False


class Layout(Struct, frozen=True, forbid_unknown_fields=True):
    """`title`, `subtitle` and `footer` are message keys."""

    parts: tuple[LayoutPart, ...]
    title: str | None = None
    subtitle: str | None = None
    footer: str | None = None
    limits: Limits = msgspec.field(default_factory=Limits)


@cache
def load_layout(name: str) -> Layout:
    return msgspec.convert(read_toml(f"layouts/{name}.toml"), Layout)


def render_layout[D](
    name: str, document: D, sections: Mapping[str, Section[D]], lang: str, ledger: LedgerInfo | None = None
) -> Page:
    """Return the page of `document` in the language `lang`.

    Args:
        name: The layout's file name in reports/layouts, without its suffix.
        document: What the sections render, and the source of the placeholders in the titles.
        sections: The function of each section that the layout may name.
        lang: The language of the messages.
        ledger: The source of the time zone and of the ledger's name, for a page that shows timestamps.
    """
    layout = load_layout(name)
    formatter = copy.replace(BlockFormatter(lang, ledger.timezone if ledger else "UTC"), **layout.limits)
    title_formatter = formatter.copy_with_max_length(_MAX_TITLE_VALUE_LENGTH)
    title, subtitle, footer = (
        title_formatter.format_message(key, document, name=ledger and ledger.name, timezone=formatter.timezone)
        if key
        else ""
        for key in (layout.title, layout.subtitle, layout.footer)
    )
    blocks = [block for part in layout.parts for block in _render_part(part, document, sections, formatter)]
    return Page(title, blocks, subtitle, footer, lang)


def _render_part[D](
    part: LayoutPart, document: D, sections: Mapping[str, Section[D]], formatter: BlockFormatter
) -> Blocks:
    """Yield the blocks of `part`. Its heading is left out if its sections are empty."""
    if part.page_break:
        yield PageBreak()
    if part.contents:
        yield Contents(formatter.format_message("heading.contents"), part.ends_summary)
    formatter = copy.replace(formatter, **part.limits)
    blocks = [block for name in part.sections for block in sections[name](document, formatter)]
    if blocks and part.heading:
        yield Heading(formatter.format_message(f"heading.{part.heading}"), part.level)
    yield from blocks
