"""Markdown output: CommonMark with GitHub tables."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from ledger.render import blocks
from ledger.render.blocks import Block, Cell, Grid, Page, get_alignments, is_callout, pad_rows, to_styled_text
from ledger.render.escaping import escape_invisible, escape_lines

_MARKUP_PATTERN = re.compile(
    r"""[\\`*\[\]<>&|~$\#@]
    | (?<![^\W_])_ | _(?![^\W_])   # an underscore inside a word is never emphasis
    | :(?=//|[a-z_]+:) | (?<=www)\.  # GitHub autolinks and emoji shortcodes
    | ^-(?![\d.,]) | ^[+=]""",
    re.VERBOSE | re.IGNORECASE,
)
_LIST_NUMBER_PATTERN = re.compile(r"^(\d+)(?=[.)](?: |$))")


def to_markdown(page: Page) -> str:
    """Render `page` as Markdown, without its charts."""
    parts = [
        page.title and f"# {_escape_markup(page.title)}",
        _escape_markup(page.subtitle),
        *(_render_block(block, page) for block in page.blocks),
        page.footer and f"---\n\n{_escape_markup(page.footer)}",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _escape_markup(text: str) -> str:
    return _LIST_NUMBER_PATTERN.sub(r"\1\\", _MARKUP_PATTERN.sub(r"\\\g<0>", escape_invisible(text).strip()))


def _render_cell(cell: Cell) -> str:
    value = to_styled_text(cell)
    if not value.text.strip():
        return ""
    if value.is_monospace and not {"`", "|"} & set(value.text):
        return f"`{escape_invisible(value.text)}`"
    text = _escape_markup(value.text)
    return f"**{text}**" if value.tone in ("high", "critical") else text


def _render_block(block: Block, page: Page) -> str:
    match block:
        case blocks.Heading(text, level):
            return f"{'#' * min(level + 1, 6)} {_escape_markup(text)}"
        case blocks.Paragraph(text):
            return ("> " if is_callout(block) else "") + _escape_markup(text)
        case blocks.Bullets(items):
            return "\n".join(f"- {_render_cell(item)}" for item in items)
        case blocks.KeyValueList(rows):
            return _render_grid(Grid((), rows))
        case blocks.Tiles(tiles):
            return _render_grid(Grid([label for label, _ in tiles], [[value for _, value in tiles]]))
        case Grid():
            return _render_grid(block)
        case blocks.Code(text):
            fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", text))])
            return "\n".join([fence, *escape_lines(text), fence])
        case blocks.Contents(title):
            return "\n".join([f"**{_escape_markup(title)}**\n", *_render_heading_links(page)])
    return ""


def _join_cells(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _render_grid(grid: Grid) -> str:
    if not (alignments := get_alignments(grid)):
        return ""
    header_row, *data_rows = (_join_cells(map(_render_cell, row)) for row in pad_rows(grid))
    delimiter_row = _join_cells("---:" if alignment == "r" else "---" for alignment in alignments)
    return "\n".join([header_row, delimiter_row, *data_rows])


def _render_heading_links(page: Page) -> Iterator[str]:
    """Yield a list item for each level 1 heading of `page`, linked to the anchor that GitHub derives for it."""
    slug_counts: Counter[str] = Counter()
    for block in (blocks.Heading(page.title, 0), *page.blocks):
        if isinstance(block, blocks.Heading):
            slug = re.sub(r"[^\w\u0300-\u036f -]", "", escape_invisible(block.text).strip().lower()).replace(" ", "-")
            if block.level == 1:
                anchor = f"{slug}-{slug_counts[slug]}" if slug_counts[slug] else slug
                yield f"- [{_escape_markup(block.text)}](#{anchor})"
            slug_counts[slug] += 1
