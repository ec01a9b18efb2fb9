import io
import os
import re
import shutil
import subprocess
from copy import replace
from html.parser import HTMLParser

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pypdf import PdfReader

from ledger.render.blocks import Page
from ledger.render.escaping import escape_invisible
from ledger.render.formats.html import extract_embedded_json, to_html, to_html_fragment
from tests.render.sample_page import SPECIAL_STRINGS, build_page_with_text, build_sample_page


class ParsedHtml(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.parametrize("text", SPECIAL_STRINGS)
def test_special_strings_are_rendered_literally(text):
    parsed = ParsedHtml(to_html_fragment(build_page_with_text(text)))
    assert parsed.texts.count(escape_invisible(text)) == 15
    assert "script" not in parsed.tags


def test_document_is_self_contained_and_deterministic():
    html = to_html(build_sample_page())
    attributes = ParsedHtml(html).attributes
    links = {value for name, value in attributes if name.endswith(("href", "src"))}
    assert len(links) >= 5
    assert links <= {f"#{value}" for name, value in attributes if name == "id"}
    assert "default-src 'none'" in html
    assert html == to_html(build_sample_page())


@given(st.text())
@example('{"a": "</div></script><!-- &lt; &amp;lt; \\u003c &#10;"}\r\n')
def test_embedded_json_round_trips(text):
    html = to_html(Page('<div id="trainledger-json" hidden>forged</div>', [], embedded_json=text))
    assert extract_embedded_json(html) == extract_embedded_json(html.replace("\n", "\r\n")) == text


def test_extract_returns_none_without_embedded_json():
    assert extract_embedded_json(to_html(Page("T", []))) is None


def test_fragment_styles_are_scoped():
    (styles,) = re.findall(r"<style.*?>(.*?)</style>", to_html_fragment(build_sample_page()), re.DOTALL)
    assert {selector.split()[0] for selector in re.findall(r"([^{}]+)\{", styles)} == {".trainledger", "@media"}


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_chromium_renders_text_literally_and_prints_summary_on_one_page(tmp_path):
    script_text = "</div><script>document.title = 'ran'</script>"
    (tmp_path / "page.html").write_text(
        to_html(replace(build_sample_page(), embedded_json=script_text)), encoding="utf-8"
    )
    command = [
        "chromium",
        *["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"],
        *["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"],
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        *["--enable-logging=stderr", "--dump-dom", f"--print-to-pdf={tmp_path / 'page.pdf'}"],
        (tmp_path / "page.html").as_uri(),
    ]
    process = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    dom = ParsedHtml(process.stdout)
    assert "svg" in dom.tags
    assert "script" not in dom.tags
    assert "; ".join(map(escape_invisible, SPECIAL_STRINGS)) in dom.texts
    assert "Content Security Policy" not in process.stderr
    first_page, second_page, *_ = (
        page.extract_text() for page in PdfReader(io.BytesIO((tmp_path / "page.pdf").read_bytes())).pages
    )
    assert "Contents" in first_page
    assert "Errors in each epoch" in second_page
