"""The Jinja environment of the web interface."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from ledger.documents.common import build_checkpoint_info
from ledger.render.blocks import (
    Block,
    Contents,
    Heading,
    PageBreak,
    get_alignments,
    is_callout,
    pad_rows,
    to_styled_text,
)
from ledger.render.escaping import escape_lines
from ledger.render.formats.html import escape_output
from ledger.version import VERSION
from ledger.web.charts import layout_chart


class Section(NamedTuple):
    title: str
    blocks: list[Block]


def split_sections(blocks: Iterable[Block]) -> list[Section]:
    """Split `blocks` at each heading of level 1. The blocks before the first one form a section without a title."""
    sections = [Section("", [])]
    for block in blocks:
        if isinstance(block, Heading) and block.level == 1:
            sections.append(Section(block.text, []))
        elif not isinstance(block, Contents | PageBreak):
            sections[-1].blocks.append(block)
    return [section for section in sections if section.title or section.blocks]


@cache
def get_environment() -> Environment:
    """Return the environment. Every printed value is escaped, and its invisible characters are made visible."""
    environment = Environment(
        loader=PackageLoader("ledger.web"),
        autoescape=True,
        auto_reload=False,
        finalize=escape_output,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        build_checkpoint_info=build_checkpoint_info,
        escape_lines=escape_lines,
        get_alignments=get_alignments,
        is_callout=is_callout,
        layout_chart=layout_chart,
        pad_rows=pad_rows,
        split_sections=split_sections,
        to_styled_text=to_styled_text,
        version=VERSION,
    )
    return environment
