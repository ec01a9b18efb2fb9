import re
import unicodedata
from pathlib import Path

import pytest

from ledger.core.normalization import normalize_person_name, normalize_text


@pytest.mark.parametrize(
    "spelling", ["ANALYST", " ana lyst.", "analystㅤ", "аnalyst", "ánalyst", "ａnalyst", "ana\u200blyst"]
)
def test_variant_spellings_identify_the_same_person(spelling):
    assert normalize_person_name(spelling) == normalize_person_name("analyst") != normalize_person_name("reviewer")


def test_format_page_gives_person_name_algorithm():
    """The steps and the table of the page, implemented from its text, agree with the code on every BMP character."""
    page = (Path(__file__).parents[2] / "docs" / "format.md").read_text()
    rows = re.findall(r"^   \|[^|]+\| `(\w+)` \| `(\w+)` \|$", page, re.MULTILINE)
    lookalikes = str.maketrans("".join(row[0] for row in rows), "".join(row[1] for row in rows), "\u115f\u1160")

    def normalize_by_page(name):
        decomposed = unicodedata.normalize("NFKD", name)
        text = "".join(char for char in decomposed if unicodedata.category(char) not in ("Mn", "Cf"))
        text = normalize_text(normalize_text(text).upper().translate(lookalikes))
        return "".join(char for char in text if unicodedata.category(char)[0] in "LN") or normalize_text(name)

    names = [f"a{chr(code_point)}" for code_point in range(0x10000)]
    assert [name for name in names if normalize_by_page(name) != normalize_person_name(name)] == []
