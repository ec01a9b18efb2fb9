import io

import pytest
import typst
from pypdf import PdfReader

from ledger.render.blocks import (
    Bullets,
    Chart,
    Code,
    Contents,
    Grid,
    KeyValueList,
    Page,
    Paragraph,
    Series,
    Text,
    Tiles,
)
from ledger.render.escaping import escape_invisible
from ledger.render.formats.pdf import to_pdf
from tests.render.sample_page import DIGEST, SPECIAL_STRINGS, build_page_with_text, build_sample_page


def render_pages(page):
    return PdfReader(io.BytesIO(to_pdf(page))).pages


def extract_compact_text(*pdf_pages):
    return "".join("".join(pdf_page.extract_text().split()) for pdf_page in pdf_pages)


def test_pdf_is_deterministic_and_has_no_creation_date():
    pdf = to_pdf(build_sample_page("tr"))
    assert pdf == to_pdf(build_sample_page("tr"))
    assert b"CreationDate" not in pdf


def test_summary_fits_one_a4_page_with_linked_contents():
    first_page, *other_pages = render_pages(build_sample_page())
    assert (round(first_page.mediabox.width), round(first_page.mediabox.height)) == (595, 842)
    assert "Contents" in extract_compact_text(first_page)
    assert extract_compact_text(first_page).endswith(f"1/{len(other_pages) + 1}")
    assert len(first_page["/Annots"]) >= 5


@pytest.mark.parametrize("text", SPECIAL_STRINGS[:-1])
def test_special_strings_are_rendered_literally(text):
    assert (
        extract_compact_text(*render_pages(build_page_with_text(text))).count(escape_invisible(text).replace(" ", ""))
        == 15
    )


def test_character_without_glyph_becomes_code_point():
    chart = Chart("", "中🦊İğış", "", [Series("", [1], [1])])
    assert extract_compact_text(*render_pages(Page("中🦊İğış", [chart]))).count("[U+4E2D][U+1F98A]İğış") == 2


def test_no_character_is_rendered_with_missing_glyph(monkeypatch):
    original_compile = typst.compile

    def compile_pdf_a(source, **options):
        """Compile as PDF/A, which rejects a missing glyph and requires a date."""
        return original_compile(
            source.replace(b"date: none", b"date: auto"), pdf_standards="a-2b", timestamp=0, **options
        )

    monkeypatch.setattr(typst, "compile", compile_pdf_a)
    text = " ".join(map(chr, [*range(0x800), *range(0x2000, 0x2800, 3), *range(0x1F600, 0x1F650)]))
    pdf_pages = render_pages(Page("T", [Bullets([text])]))
    assert "😀" in extract_compact_text(*pdf_pages)
    fonts = {
        font["/BaseFont"]
        for pdf_page in pdf_pages
        for font in (reference.get_object() for reference in pdf_page["/Resources"]["/Font"].values())
    }
    assert not any("LastResort" in font for font in fonts)


def test_long_grid_repeats_header_on_every_page():
    pdf_pages = render_pages(Page("", [Grid(["Header"], [[str(n)] for n in range(150)])]))
    assert len(pdf_pages) > 2
    assert all(extract_compact_text(pdf_page).startswith("Header") for pdf_page in pdf_pages)


def test_wide_grid_is_split_and_repeats_first_column():
    grid = Grid(
        ["Key", *(f"c{n}" for n in range(40))], [["row", *["123,456.789"] * 39, Text(DIGEST, is_monospace=True)]]
    )
    text = extract_compact_text(*render_pages(Page("", [grid])))
    assert (text.count("123,456.789"), text.count(DIGEST)) == (39, 1)
    assert text.count("Key") > 3


def test_value_taller_than_page_is_not_truncated():
    long_text = "word " * 2500
    pdf_pages = render_pages(
        Page(
            "",
            [
                KeyValueList([("a", long_text)]),
                Grid(["h"], [[long_text]]),
                Paragraph(long_text, "high"),
                Code(long_text),
            ],
        )
    )
    assert extract_compact_text(*pdf_pages).count("word") == 10_000
    assert len(pdf_pages) >= 8


def test_empty_blocks_render_without_error():
    empty_blocks = [
        Grid([], []),
        Grid(["a"], []),
        KeyValueList([]),
        Tiles([]),
        Bullets([]),
        Code(""),
        Contents("C"),
        Paragraph(""),
    ]
    assert extract_compact_text(*render_pages(Page("T", empty_blocks))) == "Ta1/1"


def test_last_grid_row_is_never_alone_on_page():
    for row_count in range(49, 54):
        grid = Grid(["name"], [[f"row {number}"] for number in range(row_count)])
        last_page = render_pages(Page("", [grid]))[-1]
        assert last_page.extract_text().count("row") >= 2
