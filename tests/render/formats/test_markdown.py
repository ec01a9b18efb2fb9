import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from ledger.render.blocks import Code, Contents, Heading, Page, Paragraph
from ledger.render.escaping import escape_invisible
from ledger.render.formats.markdown import to_markdown
from tests.render.sample_page import SPECIAL_STRINGS, build_page_with_text

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def render_and_parse(text):
    tokens = PARSER.parse(to_markdown(build_page_with_text(text)))
    return ["".join(part.content for part in token.children).strip() for token in tokens if token.children]


@pytest.mark.parametrize("text", SPECIAL_STRINGS)
def test_special_strings_are_rendered_literally(text):
    assert render_and_parse(text) == [escape_invisible(text)] * 15


@given(st.text("a1 .)-+=_*`|\\#>[]!~:&;\n", min_size=1, max_size=8).filter(str.strip))
def test_punctuation_is_never_parsed_as_markup(text):
    assert render_and_parse(text) == [escape_invisible(text).strip()] * 15


def test_ordinary_text_is_not_escaped():
    text = "-0.5 (in_use_unapproved): 12.5%, 2027-01-02."
    assert to_markdown(Page("", [Paragraph(text)])) == text + "\n"


def test_code_fence_is_longer_than_backticks_in_code():
    (fence,) = PARSER.parse(to_markdown(Page("", [Code("```\n# x")])))
    assert fence.content == "```\n# x\n"


def test_duplicate_headings_get_distinct_anchors():
    page = Page("T", [Contents("In"), Heading("Açık bulgular"), Heading("Açık bulgular")])
    assert "(#açık-bulgular)\n- [Açık bulgular](#açık-bulgular-1)" in to_markdown(page)
