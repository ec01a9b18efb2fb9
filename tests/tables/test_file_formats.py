"""A table has the same digest and features in every file format, encoding and number format."""

import csv
import hashlib
import io
import random
import subprocess
import sys
import unicodedata
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

from tests.tables.loaders import (
    get_exclusion_reasons,
    list_cells,
    list_feature_values,
    load_inference,
    load_training,
    write_file,
)

NAMES = ["claim_id", "opened", "amount", "change", "şehir", "y"]
CITIES = ["İzmir", "Iğdır", "Muş, merkez", "None", "NA", "Çanakkale", ""]


def generate_claims(rng):
    return [
        [
            f"{row:03d}",
            date(2026, rng.randint(1, 12), rng.randint(1, 28)),
            Decimal("1234.5") if row == 1 else Decimal(rng.randint(0, 10**6 - 1)).scaleb(-rng.randint(0, 2)),
            None if row > 2 and rng.random() < 0.2 else Decimal(rng.randint(-50, 50)),
            CITIES[row % len(CITIES)],
            "evet" if row % 3 else "hayır",
        ]
        for row in range(1, rng.randint(16, 40))
    ]


def format_random_cell(value, rng, decimal_separator):
    if value is None:
        return rng.choice(["", " ", "?", "NA", "n/a", "NaN"])
    if isinstance(value, date):
        return value.strftime(rng.choice(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y", "%d-%b-%Y", "%Y-%m-%dT10:00:00Z"]))
    if isinstance(value, str):
        return rng.choice([value, value.upper(), value.lower()])
    magnitude = abs(value)
    text = rng.choice(
        [
            f"{magnitude:f}",
            f"{magnitude:.2f}",
            f"{magnitude:,.2f}",
            f"{magnitude:.6E}",
            f"{magnitude:,f}".replace(",", " "),
        ]
    )
    if value < 0:
        text = rng.choice(["-{}", "−{}", "({})", "{}-"]).format(text)
    return text.translate(str.maketrans(".,", ",.")) if decimal_separator == "," else text


def render_text_file(rows, rng):
    separator, decimal_separator = rng.choice(",;\t|"), rng.choice(".,")
    padding, empty_columns = rng.choice(["", " "]), [""] * rng.choice([0, 2])
    body = [[rng.choice([name, name.upper()]) for name in NAMES]]
    body += [[format_random_cell(value, rng, decimal_separator) for value in row] for row in rows]
    body = [[f"{padding}{cell}{padding}" for cell in row] + empty_columns for row in body]
    for _ in range(rng.randint(0, 3)):
        body.insert(rng.randint(1, len(body)), rng.choice([[], [""] * len(body[0]), ["", ""]]))
    titles = [["Claims, first quarter"], [], ["Exported", "2027-01-02"]][: rng.randint(0, 3)]
    if rng.random() < 0.5:
        titles = [title + [""] * (len(body[0]) - len(title)) for title in titles]
    line_terminator, stream = rng.choice(["\n", "\r\n", "\r"]), io.StringIO()
    stream.write(rng.choice(["", f"sep={separator}{line_terminator}"]))
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(stream, delimiter=separator, lineterminator=line_terminator, quoting=quoting).writerows(titles + body)
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1254"])
    if encoding == "cp1254":
        return unicodedata.normalize("NFC", stream.getvalue()).replace("i̇", "i").replace("−", "-").encode(encoding)
    return unicodedata.normalize(rng.choice(["NFC", "NFD"]), stream.getvalue()).encode(encoding)


def build_frame(rows, float_dtype="float64"):
    return pd.DataFrame(rows, columns=NAMES).astype({"amount": float_dtype, "change": float_dtype})


def write_workbook(rows, path):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd.mm.yyyy"}) as workbook:
        workbook.add_worksheet("Empty")
        workbook.add_worksheet("Read me").write_column(0, 0, ["Synthetic claims", "One row a claim"])
        sheet = workbook.add_worksheet("Claims")
        sheet.write(0, 1, "Claims")
        for row_index, row in enumerate([NAMES, *rows], 2):
            sheet.write_row(row_index, 1, ["n/a" if value is None and row_index % 2 else value for value in row])
    return path


def assert_same_table(source, expected):
    actual = load_training(source, id="claim_id", holdout="0.25", standardize=True)
    assert actual.metadata.table_sha256 == expected.metadata.table_sha256
    assert list_feature_values(actual.table, actual.encoding) == list_feature_values(expected.table, expected.encoding)
    inference_table, metadata = load_inference(source, expected, is_labelled=True, id="claim_id")
    assert metadata.table_sha256 == expected.metadata.table_sha256
    assert list_feature_values(inference_table, expected.encoding) == list_feature_values(
        expected.table, expected.encoding
    )
    assert inference_table.row_numbers.tolist() == expected.table.row_numbers.tolist()
    return actual


@pytest.mark.parametrize("seed", range(30))
def test_text_file_digest_is_independent_of_formatting(tmp_path, seed):
    rng = random.Random(seed)
    rows = generate_claims(rng)
    expected = load_training(build_frame(rows), id="claim_id", holdout="0.25", standardize=True)
    assert [Decimal(text) for text in list_cells(expected.table.inputs[0])] == [row[2] for row in rows]
    assert list_cells(expected.table.ids)[6] == "007"
    assert get_exclusion_reasons(expected) == {"claim_id": "identifier", "opened": "date"}
    data = render_text_file(rows, rng)
    source_metadata = assert_same_table(write_file(tmp_path, data, "CLAIMS.CSV"), expected).metadata.reading
    assert (source_metadata.file_name, source_metadata.file_sha256) == ("CLAIMS.CSV", hashlib.sha256(data).hexdigest())


@pytest.mark.parametrize("seed", range(2))
def test_workbook_parquet_and_frames_load_as_same_table(tmp_path, seed):
    rows = generate_claims(random.Random(seed))
    expected = load_training(build_frame(rows), id="claim_id", holdout="0.25", standardize=True)
    decimals = pd.DataFrame(rows, columns=NAMES)
    decimals.to_parquet(tmp_path / "decimal.parquet")
    build_frame(rows, "float32").set_axis(np.arange(len(rows)) ** 2).to_parquet(tmp_path / "float.parquet")
    source_metadata = assert_same_table(write_workbook(rows, tmp_path / "T.XLSX"), expected).metadata.reading
    assert (source_metadata.format, source_metadata.sheet, source_metadata.header_row) == ("xlsx", "Claims", 3)
    categories = build_frame(rows).astype({"şehir": "category", "y": "category", "opened": "datetime64[s]"})
    for source in (*tmp_path.glob("*.parquet"), decimals, build_frame(rows, "float32"), categories):
        assert_same_table(source, expected)
    assert_same_table(build_frame(rows).convert_dtypes(), expected)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be"])
def test_encoding_is_detected_when_first_accent_is_late(tmp_path, encoding):
    text = "city;y\n" + "Bonn;1\n" * 40_000 + "Köln;0\nGießen;0\nMünchen;0\n"
    prepared = load_training(write_file(tmp_path, text.encode(encoding)))
    assert prepared.encoding.columns[0].categories == ("Bonn", "Gießen", "Köln", "München")


def test_short_turkish_file_is_not_detected_as_cp1252(tmp_path):
    prepared = load_training(write_file(tmp_path, "city;amount;y\nİzmir;5;0\nŞile;7;1\nİzmir;8;0\n".encode("cp1254")))
    assert prepared.encoding.columns[0].categories == ("İzmir", "Şile")


def test_source_metadata_records_detected_settings(tmp_path):
    source_metadata = load_training(
        write_file(tmp_path, "Başlık\n\nağırlık;y\n1,5;hayır\n2;evet\n".encode("cp1254"))
    ).metadata.reading
    assert (
        source_metadata.encoding,
        source_metadata.separator,
        source_metadata.decimal,
        source_metadata.header_row,
    ) == ("cp1254", ";", ",", 3)


def test_quoted_cells_keep_line_breaks_and_separators(tmp_path):
    prepared = load_training(write_file(tmp_path, 'a, "b", y\n1, "p, q" , 0\n2, "r\ns", 1\n3, 5" pipe, 1\n'))
    assert list_cells(prepared.table.inputs[1]) == ["p, q", "r\ns", '5" pipe']


def test_digest_changes_with_any_single_cell():
    rng = np.random.default_rng(1)
    row_count = 30_000
    frame = pd.DataFrame(
        {
            "typed": rng.integers(0, 10**6, row_count) / 100,
            "export": rng.random(row_count),
            "kind": rng.choice(["a", "b", "c"], row_count),
            "id": np.arange(row_count),
            "y": rng.integers(0, 2, row_count),
        }
    )
    changes = {
        "typed": lambda value: np.nan if value > 5000 else value + 0.01,
        "export": lambda value: np.nextafter(value, 2),
        "kind": lambda value: "b" if value == "a" else "a",
        "id": lambda value: value + row_count,
        "y": lambda value: 1 - value,
    }
    digests = {load_training(frame, id="id").metadata.table_sha256}
    for name, change in changes.items():
        for row in (0, int(rng.integers(1, row_count - 1)), row_count - 1):
            changed = frame.copy()
            changed.loc[row, name] = change(frame.loc[row, name])
            digests.add(load_training(changed, id="id").metadata.table_sha256)
    assert len(digests) == 16


def test_digest_matches_documented_format(tmp_path):
    def hash_parts(*parts):
        return hashlib.sha256(b"".join(len(part).to_bytes(8, "little") + part for part in parts)).digest()

    def pack_offsets(*ends):
        return np.array([0, *ends], "<i8").tobytes()

    prepared = load_training(write_file(tmp_path, "A,Kind,y\n1.5,Red,no\n,blue,yes\n-0.2,RED,no\n"))
    number = hash_parts(b"number", b"a", bytes([0b010]), b"1", bytes([15, 0, 254]))
    text = hash_parts(b"text", b"kind", pack_offsets(4, 7), b"bluered", bytes([1, 0, 1]))
    label = hash_parts(b"label", b"y", pack_offsets(), b"", bytes([0, 1, 0]))
    assert prepared.metadata.table_sha256 == hash_parts(b"trainledger table 1", b"3", number, text, label).hex()


def test_loading_csv_imports_no_heavy_library(tmp_path):
    lines = [
        f'{n:03d};1.2.2026;"1.{n:03d},5";0,{n}2345678901234567;Köln {n % 2};{n % 2 or "?"};{n % 2}' for n in range(30)
    ]
    path = write_file(tmp_path, "Title\nid;day;a;b;c;d;y\n" + "\n".join(lines) + "\n;;\n9;;1;1;x;1;\n")
    script = """
import sys
from ledger.tables import snapshot
from ledger.tables.preprocessing.encoding import encode_features, find_unseen_categories
from ledger.tables.table import format_cell
from tests.tables.loaders import load_inference, load_training
prepared = load_training(sys.argv[1], id="id", holdout="0.2", standardize=True)
table, _ = load_inference(sys.argv[1], prepared, id="id", group="c")
encode_features(table, prepared.encoding), find_unseen_categories(table, prepared.encoding)
data = b"".join(snapshot.dump_table(table))
print(len(snapshot.load_table(data)), format_cell(snapshot.load_rows_by_id(data, "007").inputs[0], 0))
print([name for name in ("pandas", "numba", "chardet", "python_calamine", "pyarrow.parquet") if name in sys.modules])
"""
    root = __file__.rpartition("tests")[0]
    process = subprocess.run(
        [sys.executable, "-c", script, path], capture_output=True, text=True, cwd=root, check=False
    )
    assert process.stdout.splitlines() == ["31 1007.5", "[]"], process.stderr
