"""A malformed or ambiguous table raises an error that names the location, the cause and the remedy."""

import random
import zipfile

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

from ledger.errors import InputError, TableError
from ledger.tables import limits
from tests.tables.loaders import list_cells, load_training, write_file

ROWS = "10,p,0\n20,q,1\n30,p,0\n45,q,1\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"a,b,y\n{ROWS}12.5O0,p,1", r't.csv, row 5, column "a": "12.5O0" is not a number.*ignore=\'a\''),
        (f"a,b,y\n{ROWS * 100}x,p,1", r'row 401, column "a": "x" is not a number'),
        ("a,b,y\n" + "unknown,p,0\n" * 300 + ROWS, r'row 1, column "a": "unknown"'),
        (f"a,b,y\n{ROWS}-inf,p,1", r'row 5, column "a": "-inf" is infinite'),
        (f"a,b,y\n{ROWS}0x10,p,1", r'row 5, column "a": "0x10" is not a number'),
        ("a,y\n5 kg,0\n7 kg,1\n9 kg,0\n", r'row 1, column "a": "5 kg".*unit.*categorical=\'a\''),
        ("a;y\n₺5,5;0\n₺7;1\n%9;0\n12%;1\n", r'row 3, column "a": "%9".*another unit'),
        ("a;y\n1.5;0\n2.5;1\n3,5;0\n", r'row 3, column "a": "3,5".*decimal separator is a point'),
        (f"a,b,y\nkg,,\n{ROWS}", r'row 1, column "a": "kg".*row of units'),
        (f"a,b,y\n{ROWS}105,,", r'row 5, column "a": "105".*totals row'),
        ("n,a,y\nk,10,0\nl,20,0\nm,30,1\nTOPLAM,60,1", r'row 4, column "n": "TOPLAM".*totals row'),
        ("n,a,y\nk,10,0\nSubtotal,10,0\nm,30,1\nk,1,1\nk,2,1\nk,3,1", r'row 2, column "n": "Subtotal".*totals row'),
        (f"a,A,y\n{ROWS}", r'columns 1 and 2 have the same name, "a". Rename'),
        (f"a,b,y\n{ROWS}\n1,0", r"row 5: it has 2 cells where the table has 3 columns"),
        (f"a,b,y\n{ROWS}1,5,p,", r"row 5: it has 4 cells"),
        (f"a,y\n{ROWS}", r"row 1: it has 3 cells where the table has 2 columns"),
        ('a,y,b\n1,0,p\n2,1,"q\n3,0,p\n', r"row 2: a quote .* not closed"),
        ('a,y,b\n1,0,p\n2,1,"q\n3,0,p\n4,1,"r\n5,0,p\n', r"row 2: a quote .* not closed"),
        (f"a,b,y\n{ROWS}1,p,2", r'row 5, column "y": "2" is a third label value, beside "0" and "1"'),
        ("a,y\n1,1\n2,1\n", r'column "y": it has only one class'),
        ("a,y\n1,ok\n2,fraud\n", r'"fraud" and "ok".*with positive'),
        ("a,y\n1,\n2,?\n", r"no row has a label"),
        ("a,b\n1,0\n2,1\n", r'has no column "y". Its columns are "a", "b"'),
        ("day,y\n1.1.2026,0\n2.1.2026,1\n", r'no input column. Excluded: "day" \(date\)'),
        ("a,y\n", r"no rows of data"),
        ("", r"is empty"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", r"corrupt workbook, or has a password"),
        (b"PK\x03\x04 truncated", r"corrupt or incomplete workbook"),
        (b"PAR1\x00\x00 truncated", r"not a Parquet file"),
        (b"\x1f\x8b\x08\x00\x00\x00\x81\x8d", r"corrupt or incomplete"),
        (b"\x01\x00\x00\x81\x8d\x00", r"Save it as CSV"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_invalid_file_error_names_location_and_cause(tmp_path, content, message):
    with pytest.raises(TableError, match=message):
        load_training(write_file(tmp_path, content))


def test_unnamed_totals_row_is_rejected_in_regression(tmp_path):
    with pytest.raises(TableError, match=r"row 5.*totals row"):
        load_training(write_file(tmp_path, "a;y\n1,5;10\n2;20\n3;5\n4;7\n10,5;42"), task="regression")


def test_category_named_total_is_not_a_totals_row(tmp_path):
    assert (
        load_training(write_file(tmp_path, "loss,a,y\npartial,1,0\npartial,2,0\nnone,1,0\ntotal,9,1")).metadata.rows
        == 4
    )


def test_unused_columns_and_rows_are_not_validated(tmp_path):
    path = write_file(tmp_path, "a,b,b,c,y\n1,inf,1e999999999,5 kg,0\n2,1,1,6 kg,1\n3,1,1,7 kg,0\noops,1,1,1,\n")
    assert list_cells(load_training(path, features=["a"]).table.inputs[0]) == ["1", "2", "3"]
    assert load_training(path, ignore=["b", "c"]).metadata.unlabelled_rows == 1
    frame = pd.DataFrame({"a": [1, 2], "b": [[1], {"k": 2}], "c": [np.inf, 1], "d": [1j, 2], "y": [0, 1]})
    assert load_training(frame, features=["a"]).metadata.rows == 2


@pytest.mark.parametrize(
    "content",
    ["0,1,2\n5.5,3.5,0\n4.5,3.5,1\n4,1,0\n", "name,2025,2026\n1,5,0\n2,6,1\n", "red,small,ok\nblue,large,no\n"],
)
def test_ambiguous_first_row_requires_header_option(tmp_path, content):
    path, options = write_file(tmp_path, content), {"task": "clustering", "label": None, "categorical": ("1",)}
    with pytest.raises(TableError, match=r"line 1.*header_row=1 or no_header=True"):
        load_training(path, **options)
    assert (
        load_training(path, header_row=1, **options).metadata.rows + 1
        == load_training(path, no_header=True, **options).metadata.rows
    )


def test_headerless_first_row_with_blanks_is_data(tmp_path):
    prepared = load_training(write_file(tmp_path, "Title\n1.5,,,0\n2,3,4,1\n5,6,8,0\n"), label=4)
    assert [list_cells(column) for column in prepared.table.inputs] == [
        ["1.5", "2", "5"],
        [None, "3", "6"],
        [None, "4", "8"],
    ]
    assert [column.name for column in prepared.table.inputs] == ["1", "2", "3"]


def test_corrupt_text_loads_or_raises_table_error(tmp_path):
    rng = random.Random(1)
    fragments = [*',;\t|"\r\n .-e(', "\x00", "İ", "\ufeff", "sep=", "1", "y", "NA", "1e400", "Total", "1.2.2026", "²"]
    outcomes = set()
    for _ in range(250):
        text = list(rng.choice([f"a,b,y\n{ROWS}", ROWS, "y\n1\n0\n", "T\n\na;y\n1,5;0\n2;1\n"]))
        for _ in range(rng.randint(1, 5)):
            index = rng.randrange(len(text))
            text[index : index + rng.randint(0, 2)] = [rng.choice(fragments)]
        path = write_file(tmp_path, "".join(text).encode(rng.choice(["utf-8"] * 9 + ["cp1254"]), "ignore"))
        try:
            load_training(path, label=rng.choice(["y", 3]), task=rng.choice(["binary", "regression"]), standardize=True)
            outcomes.add("loaded")
        except TableError:
            outcomes.add("rejected")
    assert outcomes == {"loaded", "rejected"}


def write_workbook(path, edit_sheet):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet("Claims")
        for row_index, row in enumerate([["a", "y"], [1.234, 0], [2, 1], [3, 0], [5, 1]]):
            sheet.write_row(row_index, 0, row)
        edit_sheet(sheet)
        workbook.add_worksheet("Other").write_column(0, 0, ["z", 1, 2])
    return path


@pytest.mark.parametrize(
    ("edit_sheet", "message"),
    [
        (lambda sheet: sheet.write_formula(2, 0, "=1/0", None, "#DIV/0!"), r'"Claims", row 2, column "a": "#DIV/0!"'),
        (lambda sheet: sheet.write_formula(2, 0, "=1+1", None, ""), r'"a".*without their results.*=1.1 in A3'),
        (lambda sheet: sheet.write_string(2, 0, "1.234"), r'row 2, column "a".*decimal='),
        (lambda sheet: sheet.write(1_000_000, 16_000, "stray"), r"limit.*stray cells"),
    ],
)
def test_invalid_workbook_cell_is_rejected(tmp_path, edit_sheet, message):
    with pytest.raises(TableError, match=message):
        load_training(write_workbook(tmp_path / "t.xlsx", edit_sheet))


def test_number_stored_as_text_does_not_change_typed_numbers(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", lambda sheet: sheet.write_string(2, 0, "2,5"))
    assert list_cells(load_training(path).table.inputs[0]) == ["1.234", "2.5", "3", "5"]
    assert load_training(path, sheet="other", task="clustering", label=None).metadata.reading.sheet == "Other"
    with pytest.raises(TableError, match='sheet must be one of "Claims", "Other"'):
        load_training(path, sheet="third")


def test_workbook_size_is_checked_before_decompression(tmp_path, monkeypatch):
    path = write_workbook(tmp_path / "t.xlsx", lambda sheet: None)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", bytes(10**6))
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 10**6)
    with pytest.raises(TableError, match="uncompressed bytes"):
        load_training(path)


@pytest.mark.parametrize(
    "limit",
    [
        "MAX_ROWS",
        "MAX_COLUMNS",
        "MAX_CELLS",
        "MAX_FILE_BYTES",
        "MAX_FEATURES",
    ],
)
def test_table_beyond_limit_is_rejected(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(TableError, match="the limit is 2"):
        load_training(write_file(tmp_path, f"a,b,y\n{ROWS}"))


def test_category_limit_error_names_column():
    frame = pd.DataFrame({"street": [f"s{row // 2}" for row in range(12_000)], "y": np.arange(12_000) % 2})
    with pytest.raises(TableError, match=r"6,000 categories.*ignore='street'"):
        load_training(frame)


@pytest.mark.parametrize(
    ("options", "parameter"),
    [
        ({"separator": ";;"}, "separator"),
        ({"decimal": "x"}, "decimal"),
        ({"encoding": "nonesuch"}, "encoding"),
        ({"encoding": "hex"}, "encoding"),
        ({"header_row": 0}, "header_row"),
        ({"header_row": 99}, "header_row"),
        ({"header_row": 1, "no_header": True}, "header_row"),
        ({"sheet": "Claims"}, "sheet"),
        ({"features": ["a", "A"]}, "features"),
        ({"features": ["y"]}, "features"),
        ({"features": ["a"], "ignore": ["b"]}, "features"),
        ({"ignore": [4]}, "ignore"),
        ({"ignore": ["y"]}, "ignore"),
        ({"id": "y"}, "id"),
        ({"id": "z"}, "id"),
        ({"categorical": ("z",)}, "categorical"),
        ({"positive": "7"}, "positive"),
        ({"label": None}, "label"),
        ({"label": "z"}, "label"),
    ],
    ids=str,
)
def test_invalid_option_is_rejected(tmp_path, options, parameter):
    with pytest.raises(InputError) as raised:
        load_training(write_file(tmp_path, f"a,b,y\n{ROWS}"), **options)
    assert raised.value.parameter == parameter
    assert "--" not in str(raised.value)


def test_source_that_is_not_a_file_is_rejected(tmp_path):
    for source in (tmp_path, tmp_path / "absent.csv", [[1, 0]]):
        with pytest.raises(InputError, match="path"):
            load_training(source)
