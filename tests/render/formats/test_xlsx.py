import io
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import pytest

from ledger.errors import InputError
from ledger.render.escaping import escape_invisible
from ledger.render.formats.xlsx import Worksheet, to_workbook
from tests.render.sample_page import SPECIAL_STRINGS


def write_and_load_workbook(*sheets):
    return openpyxl.load_workbook(io.BytesIO(to_workbook(sheets)))


def write_and_load_row(*values):
    return write_and_load_workbook(Worksheet("s", ["h"] * len(values), [values])).active[2]


def test_special_strings_are_stored_as_text():
    texts = [*SPECIAL_STRINGS, "007", "{=1}", "https://example.invalid", "<r><t>x</t> & </r>"]
    assert [(cell.value, cell.data_type) for cell in write_and_load_row(*texts)] == [
        (escape_invisible(text), "s") for text in texts
    ]


def test_values_keep_their_types():
    values = write_and_load_row(7, 0.1 + 0.2, Decimal("0.05"), True, None, date(2027, 1, 2))
    assert [cell.value for cell in values] == [7, 0.1 + 0.2, 0.05, True, None, datetime.fromisoformat("2027-01-02")]


def test_unrepresentable_number_is_stored_as_text():
    values = write_and_load_row(Decimal("0.10000000000000000001"), 2**53 + 1, Decimal("1e-400"), float("inf"))
    assert [cell.value for cell in values] == ["0.10000000000000000001", str(2**53 + 1), f"0.{1:0400}", "inf"]


def test_long_text_is_truncated_with_marker():
    for cell in write_and_load_row("a" * 40_000, "a" + "🦊" * 20_000):
        assert cell.value.endswith("[…]")
        assert 32_766 <= len(cell.value.encode("utf-16-le")) / 2 <= 32_767


def test_sheets_get_valid_names_frozen_headers_and_filters():
    workbook = write_and_load_workbook(
        *(Worksheet(name, ["a", "b"], [[1, 2]]) for name in ("a/b", "A?B", "x" * 40, "x" * 41))
    )
    assert workbook.sheetnames[:2] == ["a_b", "A_B 2"]
    assert max(map(len, workbook.sheetnames)) == 31
    assert (workbook.active.freeze_panes, workbook.active.auto_filter.ref) == ("A2", "A1:B2")


def test_sheet_over_row_limit_is_rejected():
    with pytest.raises(InputError, match="1,048,576 rows"):
        to_workbook([Worksheet("runs", ["a"], [[1]] * 2**20)])
