"""A4 PDF output. Text is passed to Typst as JSON data, never as source, so it cannot be interpreted as markup."""

import json
import math
import re
import unicodedata
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import typst
lazy from matplotlib.ft2font import FT2Font

from ledger.render import blocks
from ledger.render.blocks import Block, Cell, Grid, Page, Text, get_alignments, pad_rows, to_styled_text
from ledger.render.escaping import escape_invisible, escape_lines, format_code_point
from ledger.render.formats.column_widths import allocate_column_widths
lazy from ledger.render.charts import to_svg

# In points. The line width and the cell padding must match page.typ.
_LINE_WIDTH = 493
_CELL_PADDING = 9
_GRID_FONT_SIZES = (9.5, 8.5, 7.5)
_COMPACT_CELL_PADDING = 5
_COMPACT_FONT_SIZES = (8.5, 8, 7.5, 7)
# The parts of a word between which a compact table may wrap. An ISO date is one part.
_SEGMENT_PATTERN = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}|[^ _/-]{1,14}[_/-]?|[_/-]")
# A longer word may wrap at any character.
_MAX_WORD_LENGTH = 28
# Accessibility tags make a long table twenty times larger.
_MAX_TAGGED_ROWS = 500
_LAST_LATIN_CHARACTER = "\u017f"


def to_pdf(page: Page) -> bytes:
    """Render `page` as a PDF. The output is deterministic and uses no system fonts."""
    template_input = {
        "title": _escape_text(page.title),
        "subtitle": _escape_text(page.subtitle),
        "footer": _escape_text(page.footer),
        "lang": page.lang,
        "max_word_length": _MAX_WORD_LENGTH,
        "segment_pattern": _SEGMENT_PATTERN.pattern,
        "blocks": [{"kind": block.kind, **_serialize_block(block, page.lang)} for block in page.blocks],
    }
    pdf: bytes = typst.compile(
        (files("ledger.reports") / "templates" / "page.typ").read_bytes(),
        font_paths=typst.Fonts(include_system_fonts=False, font_paths=[_find_fallback_font().parent]),
        ignore_system_fonts=True,
        sys_inputs={"page": json.dumps(template_input)},
        pdf_tags=sum(len(block.rows) for block in page.blocks if isinstance(block, Grid)) <= _MAX_TAGGED_ROWS,
    )
    return pdf


def _find_fallback_font() -> Path:
    """Return the path of matplotlib's DejaVu Sans, without the cost of importing matplotlib."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf"


@cache
def _load_supported_characters() -> frozenset[str]:
    """Return the characters that the fallback font can render.

    Combining marks and joiners are excluded: one that falls back to a different font than its base letter can be
    dropped, or crash Typst.
    """
    characters = map(chr, FT2Font(str(_find_fallback_font())).get_charmap())
    return frozenset(character for character in characters if unicodedata.category(character)[0] not in "CM")


def _escape_text(text: str) -> str:
    """Replace each character of `text` that has no glyph by its code point, because Typst would silently drop it."""
    text = unicodedata.normalize("NFC", escape_invisible(text))
    if text.isascii():
        return text
    return "".join(
        character
        if character <= _LAST_LATIN_CHARACTER or character in _load_supported_characters()
        else format_code_point(character)
        for character in text
    )


def _serialize_cell(cell: Cell) -> tuple[str, str, bool]:
    value = to_styled_text(cell)
    return _escape_text(value.text), value.tone, value.is_monospace


def _serialize_block(block: Block, lang: str) -> dict[str, Any]:
    match block:
        case blocks.Heading(text, level):
            return {"text": _escape_text(text), "level": level}
        case blocks.Paragraph(text, tone):
            return {"text": _escape_text(text), "tone": tone}
        case blocks.Bullets(items):
            return {"items": [_serialize_cell(item) for item in items]}
        case blocks.KeyValueList(pairs) | blocks.Tiles(pairs):
            return {"pairs": [(_escape_text(label), _serialize_cell(value)) for label, value in pairs]}
        case Grid():
            return _serialize_grid(block)
        case blocks.Code(text):
            return {"lines": [_escape_text(line) for line in escape_lines(text)]}
        case blocks.Chart() | blocks.TimeChart():
            svg = to_svg(block, lang, _escape_text).replace("font-family: ", "font-family: 'Libertinus Serif', ")
            return {"title": _escape_text(block.title), "svg": svg, "is_square": block.is_square}
        case blocks.Contents(title, ends_summary):
            return {"title": _escape_text(title), "ends_summary": ends_summary}
    return {}


def _serialize_grid(grid: Grid) -> dict[str, Any]:
    """Lay out `grid` at the largest font size at which no word overflows.

    If it overflows at the smallest size, the remaining columns continue in further tables that repeat the first column.
    """
    rows, alignments = pad_rows(grid), get_alignments(grid)
    width_ranges = [_measure_column(column, is_compact=grid.is_compact) for column in zip(*rows, strict=True)]
    padding, font_sizes = (
        (_COMPACT_CELL_PADDING, _COMPACT_FONT_SIZES) if grid.is_compact else (_CELL_PADDING, _GRID_FONT_SIZES)
    )

    def fit_columns(columns: list[int], font_size: float) -> list[int] | None:
        min_widths, max_widths = (
            [math.ceil(width_ranges[index][bound] * font_size) + padding for index in columns] for bound in (0, 1)
        )
        return allocate_column_widths(min_widths, max_widths, _LINE_WIDTH)

    all_columns = list(range(len(alignments)))
    font_size = next((size for size in font_sizes if fit_columns(all_columns, size)), font_sizes[-1])
    column_groups = [all_columns[:2]] if all_columns else []
    for column in all_columns[2:]:
        if fit_columns([*column_groups[-1], column], font_size):
            column_groups[-1].append(column)
        else:
            column_groups.append([0, column])
    return {
        "font_size": font_size,
        "is_compact": grid.is_compact,
        "has_header": any(grid.headers),
        "tables": [
            {
                "widths": fit_columns(columns, font_size) or [1] * len(columns),
                "alignments": [alignments[index] for index in columns],
                "rows": [[_serialize_cell(row[index]) for index in columns] for row in rows],
            }
            for columns in column_groups
        ],
    }


def _measure_column(cells: tuple[Text, ...], *, is_compact: bool) -> tuple[float, float]:
    """Return the minimum and maximum useful width of the column `cells`, in ems."""
    min_width = max_width = 1.0
    for cell in set(cells):
        text = _escape_text(cell.text)
        words = _SEGMENT_PATTERN.findall(text) if is_compact else text.split(" ")
        word_widths = (
            _estimate_width(word, cell.is_monospace) if len(word) <= _MAX_WORD_LENGTH else 0 for word in words
        )
        text_width = _estimate_width(text, cell.is_monospace)
        min_width = max(min_width, 0 if is_compact else min(text_width, 8), *word_widths)
        # The header of a compact table wraps, so that its cells get the width.
        max_width = max(max_width, min_width if is_compact and cell is cells[0] else text_width)
    return min_width, max_width


def _estimate_width(text: str, is_monospace: bool) -> float:
    """Return an upper estimate of the width of `text` in bold type, in ems."""
    if is_monospace:
        return 0.5 * len(text)
    return sum(
        0.33
        if character in " .,:;-/()[]'iıljtfr"
        else 1.05
        if character in "mwMW%@" or character > _LAST_LATIN_CHARACTER
        else 0.52 + 0.23 * character.isupper()
        for character in text
    )
