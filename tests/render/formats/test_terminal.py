import re

import pytest
from rich.cells import cell_len

from ledger.render.blocks import Code, Grid, KeyValueList, Page, Paragraph, Text
from ledger.render.escaping import escape_invisible
from ledger.render.formats.terminal import to_terminal
from tests.render.sample_page import DIGEST, SPECIAL_STRINGS, build_page_with_text, build_sample_page


def render_lines(*blocks, width=80):
    return to_terminal(Page("", blocks), width=width, colour=False).split("\n")


@pytest.mark.parametrize("text", SPECIAL_STRINGS)
def test_special_strings_are_rendered_literally(text):
    output = to_terminal(build_page_with_text(text), width=100, colour=False)
    assert output.count(escape_invisible(text)) == 15
    assert not {"\x1b", "\u202e"} & set(output)


@pytest.mark.parametrize("width", [20, 40, 66, 80, 200])
def test_only_code_exceeds_terminal_width(width):
    output = to_terminal(build_sample_page(), width=width, colour=False)
    assert all(cell_len(line) <= width or "trainledger" in line for line in output.split("\n"))
    assert "".join(output.split()).count(DIGEST) == 15
    assert width < 64 or output.count(DIGEST) == 15


def test_colour_adds_only_ansi_codes():
    unstyled_output, styled_output = (
        to_terminal(build_sample_page(), width=90, colour=colour) for colour in (False, True)
    )
    assert re.sub(r"\x1b\[[\d;]+m", "", styled_output) == unstyled_output != styled_output


def test_columns_align_with_double_width_characters():
    assert render_lines(Grid(["Name", "N"], [["中文中", "1"], ["a", "200"]], "lr")) == [
        "Name      N",
        "──────  ───",
        "中文中    1",
        "a       200",
    ]


def test_short_cell_is_not_wrapped_beside_long_text():
    output = render_lines(Grid(["Stop", "Why"], [["stopped manually", "word " * 100]]), width=60)
    assert output[2].startswith("stopped manually  word")
    assert " ".join(output).count("word") == 100


def test_digest_moves_to_next_line_instead_of_wrapping():
    assert (
        render_lines(KeyValueList([("Digest of the training table", Text(DIGEST, is_monospace=True))]))[1]
        == f"  {DIGEST}"
    )


def test_empty_title_is_omitted_and_code_is_not_wrapped():
    assert render_lines(Paragraph("Next:"), Code("word " * 30 + "end"), width=30) == [
        "Next:",
        "",
        "  " + "word " * 30 + "end",
    ]
