"""Terminal output. rich measures cell widths, but the layout is done here because `rich.Table` is slow when long."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import zip_longest

from rich.cells import cell_len, chop_cells

from ledger.render import blocks
from ledger.render.blocks import Block, Cell, Grid, Page, Text, get_alignments, is_callout, pad_rows, to_styled_text
from ledger.render.escaping import escape_invisible, escape_lines
from ledger.render.formats.column_widths import allocate_column_widths

_ANSI_STYLES = frozendict(muted="2", good="32", medium="33", high="31", critical="1;31", bold="1", heading="1;36")
_GAP = "  "
_MIN_WIDTH = 20
# The minimum width of a grid column that wraps, and the fallback if the grid does not fit with it.
_MIN_TEXT_COLUMN_WIDTH = 16
_FALLBACK_TEXT_COLUMN_WIDTH = 10
# A compact grid with this many columns that does not fit becomes two, which both begin with its first column.
_MIN_SPLIT_COLUMN_COUNT = 10


def to_terminal(page: Page, *, width: int, colour: bool) -> str:
    """Render `page` as text without a final newline, `width` cells wide, with ANSI styles if `colour` is true."""
    renderer = _TerminalRenderer(max(width, _MIN_WIDTH), colour)
    parts = [
        [*renderer.render_text(page.title, "bold"), *renderer.render_text(page.subtitle, "muted")],
        *(list(renderer.render_block(block)) for block in page.blocks),
        renderer.render_text(page.footer, "muted"),
    ]
    return "\n\n".join("\n".join(line.rstrip(" ") for line in lines) for lines in parts if lines)


def _measure_width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def _measure_longest_word(text: str) -> int:
    return max(map(_measure_width, text.split(" ")))


def _wrap_text(text: str, width: int) -> list[str]:
    """Wrap `text` at spaces, and inside a word only if the word is longer than `width`."""
    if _measure_width(text) <= width:
        return [text]
    lines: list[list[str]] = []
    line_width = width
    for word in text.split(" "):
        word_width = _measure_width(word)
        if line_width + 1 + word_width <= width:
            lines[-1].append(word)
            line_width += 1 + word_width
        else:
            lines += [[chunk] for chunk in (chop_cells(word, width) if word_width > width else [word])]
            line_width = _measure_width(lines[-1][0])
    return [" ".join(words) for words in lines]


def _select_columns(grid: Grid, indices: Sequence[int]) -> Grid:
    alignments = get_alignments(grid)
    return Grid(
        [grid.headers[index] for index in indices],
        [[row[index] for index in indices] for row in pad_rows(grid)[1:]],
        "".join(alignments[index] for index in indices),
    )


class _TerminalRenderer:
    """Renders blocks as lines. A `style` argument is "plain" or a key of `_ANSI_STYLES`."""

    def __init__(self, width: int, use_color: bool) -> None:
        self.width = width
        self.use_color = use_color

    def apply_style(self, text: str, style: str) -> str:
        return f"\x1b[{_ANSI_STYLES[style]}m{text}\x1b[0m" if self.use_color and text and style != "plain" else text

    def pad_text(self, text: str, style: str, width: int, alignment: str = "l") -> str:
        padding = " " * (width - _measure_width(text))
        return padding + self.apply_style(text, style) if alignment == "r" else self.apply_style(text, style) + padding

    def render_text(self, text: str, style: str, indent: int = 0) -> list[str]:
        """Wrap and style `text`, reserving `indent` cells of each line for the caller's prefix."""
        if not text:
            return []
        return [self.apply_style(line, style) for line in _wrap_text(escape_invisible(text), self.width - indent)]

    def render_block(self, block: Block) -> Iterator[str]:
        match block:
            case blocks.Heading(text, level):
                yield from self.render_text(text, "heading" if level == 1 else "bold")
                if level == 1:
                    yield self.apply_style("─" * min(_measure_width(escape_invisible(text)), self.width), "muted")
            case blocks.Paragraph(text, tone) if is_callout(block):
                yield from (self.apply_style("│ ", tone) + line for line in self.render_text(text, "plain", 2))
            case blocks.Paragraph(text, tone):
                yield from self.render_text(text, tone)
            case blocks.Bullets(items):
                for item in map(to_styled_text, items):
                    for index, line in enumerate(self.render_text(item.text, item.tone, 2)):
                        yield ("  " if index else "• ") + line
            case blocks.KeyValueList(rows):
                yield from self.render_key_values(rows)
            case blocks.Tiles(tiles):
                yield from self.render_tiles(tiles)
            case Grid():
                yield from self.render_grid(block)
            case blocks.Code(text):
                yield from (_GAP + line for line in escape_lines(text))

    def render_key_values(self, rows: Sequence[tuple[str, Cell]]) -> Iterator[str]:
        label_width = self.compute_label_width(escape_invisible(label) for label, _ in rows)
        for label, value in rows:
            yield from self.render_key_value(escape_invisible(label), to_styled_text(value), label_width)

    def compute_label_width(self, labels: Iterable[str]) -> int:
        """Return the width of the longest of `labels` that takes at most half a line."""
        return max((width for width in map(_measure_width, labels) if width <= self.width // 2), default=0)

    def render_key_value(self, label: str, value: Text, label_width: int) -> list[str]:
        text, indent = escape_invisible(value.text), label_width + len(_GAP)
        min_width = _measure_width(text) if value.is_monospace else _measure_longest_word(text)
        if _measure_width(label) > label_width or min_width > self.width - indent:
            # The value starts on its own line, so that a digest or a command is not split.
            margin = _GAP if min_width <= self.width - len(_GAP) else ""
            value_lines = self.render_text(text, value.tone, len(margin))
            return self.render_text(label, "muted") + [margin + line for line in value_lines]
        lines = self.render_text(text, value.tone, indent) or [""]
        return [self.pad_text("" if index else label, "muted", indent) + line for index, line in enumerate(lines)]

    def render_tiles(self, tiles: Sequence[tuple[str, Cell]]) -> Iterator[str]:
        """Yield `tiles` side by side if they fit in one line, else as a key-value list."""
        labels, values, total_width = [], [], 0
        for label, cell in tiles:
            value = to_styled_text(cell)
            label_text, value_text = escape_invisible(label), escape_invisible(value.text)
            tile_width = max(_measure_width(label_text), _measure_width(value_text))
            labels.append(self.pad_text(label_text, "muted", tile_width))
            values.append(self.pad_text(value_text, "bold" if value.tone == "plain" else value.tone, tile_width))
            total_width += tile_width
        if tiles and total_width + 4 * (len(tiles) - 1) <= self.width:
            yield from ((_GAP * 2).join(line) for line in (labels, values))
        else:
            yield from self.render_key_values(tiles)

    def render_grid(self, grid: Grid) -> Iterator[str]:
        rows, alignments = pad_rows(grid), get_alignments(grid)
        row_texts = [[escape_invisible(cell.text) for cell in row] for row in rows]
        # Most cells of a long grid are duplicates.
        render_cell, render_key_value = cache(self.render_cell), cache(self.render_key_value)
        widths = self.fit_columns(row_texts, alignments, _MIN_TEXT_COLUMN_WIDTH)
        widths = widths or self.fit_columns(row_texts, alignments, _FALLBACK_TEXT_COLUMN_WIDTH)
        if widths is None and grid.is_compact and len(alignments) >= _MIN_SPLIT_COLUMN_COUNT:
            middle = len(alignments) // 2
            yield from self.render_grid(_select_columns(grid, range(middle)))
            yield ""
            yield from self.render_grid(_select_columns(grid, [0, *range(middle, len(alignments))]))
            return
        if widths is None:
            # A table would have to split a value, so each row becomes a key-value list.
            label_width = self.compute_label_width(row_texts[0])
            for index, row in enumerate(rows[1:]):
                yield from [""] if index else []
                for label, value in zip(row_texts[0], row, strict=True):
                    yield from render_key_value(label, value, label_width)
            return
        for index, (row, texts) in enumerate(zip(rows, row_texts, strict=True)):
            is_header = index == 0
            if is_header and not any(texts):
                continue
            styles = ["bold" if is_header else cell.tone for cell in row]
            for line in zip_longest(*map(render_cell, texts, styles, widths, alignments, strict=True)):
                yield _GAP.join([part or " " * width for part, width in zip(line, widths, strict=True)])
            if is_header:
                yield self.apply_style(_GAP.join("─" * width for width in widths), "muted")

    def render_cell(self, text: str, style: str, width: int, alignment: str) -> list[str]:
        return [self.pad_text(line, style, width, alignment) for line in _wrap_text(text, width)]

    def fit_columns(self, row_texts: list[list[str]], alignments: str, min_text_width: int) -> list[int] | None:
        """Return the column widths for `row_texts`, or None if they do not fit in one line.

        A right-aligned value never wraps. A left-aligned one wraps only if it is longer than `min_text_width`.
        """
        min_widths, max_widths = [], []
        for (header, *cells), alignment in zip(zip(*row_texts, strict=True), alignments, strict=True):
            max_cell_width = max(map(_measure_width, cells), default=0)
            max_widths.append(max(max_cell_width, _measure_width(header)))
            unwrapped_width = max_cell_width if alignment == "r" else min(max_cell_width, min_text_width)
            min_widths.append(max(unwrapped_width, *map(_measure_longest_word, {header, *cells})))
        return allocate_column_widths(min_widths, max_widths, self.width - len(_GAP) * (len(alignments) - 1))
