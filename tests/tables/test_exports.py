"""The files that banks and insurers export are read as their authors meant them, or rejected with the cause."""

import bz2
import gzip
import hashlib
import io
import lzma
import random
import shutil
import zipfile
from compression import zstd
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from ledger.errors import InputError, TableError
from ledger.tables import limits
from tests.tables.loaders import get_exclusion_reasons, list_cells, load_inference, load_training, write_file

# Synthetic. The files in samples/ hold this table, as LibreOffice, pyxlsbwriter and ReadStat wrote it.
CLAIMS = "region,amount,y\nnorth,10.5,1\nnorth,25,0\nnorth,17,1\nsouth,31,0\nsouth,,1\nİzmir,44,0\n"
SAMPLES = Path(__file__).parent / "samples"


def get_digest(source, **options):
    return load_training(source, **options).metadata.table_sha256


def list_inputs(source, **options):
    return [list_cells(column) for column in load_training(source, **options).table.inputs]


def write_column(directory, cells, separator=","):
    lines = (f"{cell}{separator}{index % 2}\n" for index, cell in enumerate(cells))
    return write_file(directory, f"a{separator}y\n" + "".join(lines))


def write_workbook(path, sheets, edit_sheet=lambda sheet: None):
    with xlsxwriter.Workbook(path) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
        edit_sheet(sheet)
    return path


def zip_members(**members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


@pytest.fixture
def claims_digest(tmp_path):
    return get_digest(write_file(tmp_path, CLAIMS, "clean.csv"))


@pytest.mark.parametrize(
    "name", ["merged.xlsx", "merged.xls", "merged.ods", "claims.xlsb", "claims.sas7bdat", "claims.dta"]
)
def test_sample_file_has_digest_of_csv(tmp_path, claims_digest, name):
    metadata = load_training(shutil.copy(SAMPLES / name, tmp_path / "no-extension")).metadata
    assert (metadata.table_sha256, metadata.reading.format) == (claims_digest, name.partition(".")[2])


def test_merged_title_and_merged_record_add_no_row(tmp_path):
    def merge_cells(sheet):
        sheet.merge_range(0, 0, 0, 2, "Claims")
        for column, value in enumerate(["west", 5, 1]):
            sheet.merge_range(4, column, 5, column, "")
            sheet.write(4, column, value)

    path = write_workbook(
        tmp_path / "t.xlsx", {"S": [[], ["region", "a", "y"], ["west", 1, 0], ["west", 2, 1]]}, merge_cells
    )
    assert list_inputs(path)[1] == ["1", "2", "5"]


def test_formulas_with_placeholder_results_are_named(tmp_path):
    rows = [["a", "y", "doubled", "case"], *([n, n % 2, f"=A{n + 1}*2", f"=ROW()+{n}"] for n in range(1, 7))]
    path = write_workbook(tmp_path / "t.xlsx", {"S": rows})
    with pytest.raises(TableError, match=r'"doubled".*without their results \(6, such as =A2\*2 in C2\)'):
        load_training(path)
    with pytest.raises(TableError, match=r'"case".*without their results'):
        load_training(path, features=["a"], id="case")
    assert load_training(path, features=["a"]).metadata.rows == 6


def test_formulas_with_real_results_keep_zero_and_missing(tmp_path):
    def write_formulas(sheet):
        for row, value in enumerate([0, 4, "#N/A"], 1):
            sheet.write_formula(row, 0, "=B2*4", None, value)

    path = write_workbook(tmp_path / "t.xlsx", {"S": [["a", "y"], ["", 0], ["", 1], ["", 1]]}, write_formulas)
    assert list_inputs(path) == [["0", "4", None]]


@pytest.mark.parametrize("options", [{}, {"task": "projection", "label": None}])
@pytest.mark.parametrize("title_rows", [[], [["Column", "Meaning"]]])
def test_data_sheet_is_preferred_to_dictionary(tmp_path, options, title_rows):
    dictionary = [*title_rows, ["age", "In years"], ["income", "Yearly"], ["y", "Confirmed"]]
    data = [["age", "income", "y"], [25, 49, 0], [45, 34, 1], [39, 11, 0]]
    path = write_workbook(tmp_path / "t.xlsx", {"Description": dictionary, "Data": data, "Copy": data})
    assert load_training(path, **options).metadata.reading.sheet == "Data"


@pytest.mark.parametrize("marker", ["NULL", "\\N", ".", "-", "#N/A", "<NA>", "None"])
def test_marker_is_missing_among_numbers_and_labels(tmp_path, marker):
    assert list_inputs(write_column(tmp_path, ["10.5", marker, "7", "-2"])) == [["10.5", None, "7", "-2"]]
    prepared = load_training(write_file(tmp_path, f"a,y\n1,1\n2,0\n3,{marker}\n4,1\n"), task="classification")
    assert (prepared.task, prepared.metadata.rows, prepared.metadata.unlabelled_rows) == ("binary", 3, 1)


@pytest.mark.parametrize("classes", [("Major", "Minor", "None"), ("+", "-", "0"), ("-", "x")])
def test_marker_can_be_a_class_among_words(tmp_path, classes):
    path = write_file(tmp_path, "a,y\n" + "".join(f"{n},{name}\n" for n, name in enumerate(classes * 2)))
    prepared = load_training(path, task="classification", positive="x" if len(classes) == 2 else None)
    assert prepared.metadata.label.classes == classes


def test_missing_option_applies_to_every_spelling_and_to_later_tables(tmp_path):
    content = "id,a,b,y\n-999,-999.0,unknown,0\n2,5,-1,1\n3,-1,7,0\n4,-9990,8,-999\n5,-9990,9,1\n"
    prepared = load_training(write_file(tmp_path, content), id="id", missing=("-999", "UNKNOWN", "b=-1"))
    assert [list_cells(column) for column in prepared.table.inputs] == [
        [None, "5", "-1", "-9990"],
        [None, None, "7", "9"],
    ]
    assert (list_cells(prepared.table.ids)[0], prepared.metadata.unlabelled_rows) == ("-999", 1)
    table, metadata = load_inference(pd.DataFrame({"a": [-999.0, 1.0], "b": [-1, 2]}), prepared)
    assert [list_cells(column) for column in table.inputs] == [[None, "1"], [None, "2"]]
    assert metadata.reading.options.missing == ("-999", "UNKNOWN", "b=-1")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["10.65%", "7.9 %", "-21%", "0"], [0.1065, 0.079, -0.21, 0]),
        (["%10,65", "%7,9", "(%21)", "%1.000"], [0.1065, 0.079, -0.21, 10]),
        (["$1,200.50", "-$5", "($7.25)", "12"], [1200.5, -5, -7.25, 12]),
        (["1.200,50 €", "5 €", "-7 €", "12€"], [1200.5, 5, -7, 12]),
        (["EUR 5", "eur 6.5", "EUR -7", "8 EUR"], [5, 6.5, -7, 8]),
    ],
)
def test_percentages_and_amounts_have_digest_of_workbook(tmp_path, cells, expected):
    rows = [["a", "y"], *([value, index % 2] for index, value in enumerate(expected))]
    assert get_digest(write_column(tmp_path, cells, ";")) == get_digest(
        write_workbook(tmp_path / "t.xlsx", {"S": rows})
    )


@pytest.mark.parametrize("cells", [["$5", "$6", "€7", "$8"], ["5%", "6%", "7", "8%"], ["5%", "6%", "$7", "8%"]])
def test_mixed_units_are_rejected(tmp_path, cells):
    with pytest.raises(TableError, match=r'row 3, column "a".*another unit'):
        load_training(write_column(tmp_path, cells))


@pytest.mark.parametrize(
    "values",
    [
        ["36 months", "60 months"],
        ["5 years", "10+ years", "< 1 year", "2 years"],
        [f"{number:03d}xx" for number in range(40)],
        ["< 100 DM", "unknown", ">= 1000 DM", "100 <= ... < 500 DM"],
        ["0", "1", "2", "3+"],
        ["007", "07", "7"],
    ],
    ids=lambda values: values[0],
)
def test_text_with_digits_is_categories(tmp_path, values):
    assert set(load_training(write_column(tmp_path, values * 4)).encoding.columns[0].categories) == set(values)


def test_late_code_with_leading_zero_makes_categories(tmp_path):
    assert load_training(write_column(tmp_path, ["7", "8"] * 300 + ["07"])).encoding.columns[0].categories == (
        "07",
        "7",
        "8",
    )


def test_amounts_padded_to_one_width_stay_numbers(tmp_path):
    assert list_inputs(write_column(tmp_path, ["007", "070", "700", "007", "000"])) == [["7", "70", "700", "7", "0"]]


def test_one_error_lists_every_column_with_a_dirty_cell(tmp_path):
    path = write_file(tmp_path, "a,b,c,y\n1,2,3,0\n1O,5,6,1\n7,8,9,0\n2,3,4 kg,1\n5,6,7,0\n")
    with pytest.raises(TableError, match=r"""row 2, column "a".*"c" \(row 4, "4 kg"\).*categorical=\['a', 'c'\]"""):
        load_training(path)


@pytest.mark.parametrize(
    ("tail", "footer"),
    [
        ("\n\nTotal amount funded: 1770\n", ("Total amount funded: 1770",)),
        ("\r\n(6 rows affected)\r\n\r\nCompletion time: 10:00\r\n", ("(6 rows affected)", "Completion time: 10:00")),
        (",,\nSynthetic data only,,\n", ("Synthetic data only",)),
        ("\nTotal funded: 1,770", ("Total funded: 1,770",)),
        ("Source: core system", ("Source: core system",)),
    ],
)
def test_footer_is_skipped_and_recorded(tmp_path, claims_digest, tail, footer):
    metadata = load_training(write_file(tmp_path, f"Claims of 2026\n{CLAIMS}{tail}")).metadata
    assert (metadata.table_sha256, metadata.reading.footer, metadata.unlabelled_rows) == (claims_digest, footer, 0)


def test_workbook_footer_is_skipped_and_recorded(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", {"S": [["a", "b"], [1, 5], [2, 3], [7, 1], [], ["Amounts in euros"]]})
    metadata = load_training(path, task="projection", label=None).metadata
    assert (metadata.rows, metadata.reading.footer) == (3, ("Amounts in euros",))


@pytest.mark.parametrize("tail", ["New York", "\nsouth", "\n12"])
def test_truncated_last_row_is_not_a_footer(tmp_path, tail):
    with pytest.raises(TableError, match="row 7: it has 1 cell"):
        load_training(write_file(tmp_path, CLAIMS + tail))


def test_row_names_without_header_are_identifiers(tmp_path):
    prepared = load_training(write_file(tmp_path, '"a","y"\n"3",10,1\n"8",3,0\n"9",7,0\n"12",22,1\n'))
    assert list_cells(prepared.table.inputs[0]) == ["10", "3", "7", "22"]
    assert get_exclusion_reasons(prepared) == {"1": "identifier"}
    with pytest.raises(TableError, match="it has 3 cells"):
        load_training(write_file(tmp_path, "a,y\n10,5,1\n3,2,0\n7,25,0\n"))


@pytest.mark.parametrize(
    "content",
    [
        'a b y\n1.5 "p q" 1\n2 r 0\n3 r 1\n',
        '  a   b     y \n 1.5  "p q" 1 \n   2  r     0 \n   3  r     1 \n',
        'a b y\n1,5 "p q" 1\n2,0 r 0\n3,0 r 1\n',
    ],
)
def test_space_separated_table_is_read(tmp_path, content):
    assert list_inputs(write_file(tmp_path, content)) == [["1.5", "2", "3"], ["p q", "r", "r"]]


def test_single_column_with_spaces_is_not_split(tmp_path):
    path = write_file(tmp_path, "claim amount\n1 200\n3 400\n5 600\n")
    assert list_inputs(path, task="clustering", label=None) == [["1200", "3400", "5600"]]


@pytest.mark.parametrize("stray_line", [2, 7])
def test_stray_byte_in_utf8_is_located(tmp_path, stray_line):
    lines = CLAIMS.encode().splitlines()
    lines[stray_line - 1] = b"\xe9" + lines[stray_line - 1]
    with pytest.raises(TableError, match=f"line {stray_line}: this is not utf-8 text"):
        load_training(write_file(tmp_path, b"\n".join(lines)))


@pytest.mark.parametrize("frequency", ["M", "D"])
def test_parquet_period_is_date_as_in_dataframe(tmp_path, frequency):
    frame = pd.DataFrame(
        {"a": [3, 1, 4, 1], "booked": pd.period_range("2020-01-01", periods=4, freq=frequency), "y": [0, 1] * 2}
    )
    frame.loc[2, "booked"] = pd.NaT
    frame.to_parquet(tmp_path / "t.parquet")
    assert get_exclusion_reasons(load_training(tmp_path / "t.parquet")) == {"booked": "date"}
    assert get_digest(tmp_path / "t.parquet", categorical=("booked",)) == get_digest(frame, categorical=("booked",))


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_delta_encoded_parquet_is_read(tmp_path, claims_digest, encoding):
    table = pa.Table.from_pandas(pd.read_csv(io.StringIO(CLAIMS)))
    pq.write_table(table, tmp_path / "t.parquet", use_dictionary=False, column_encoding={"region": encoding})
    assert get_digest(tmp_path / "t.parquet") == claims_digest


def test_polars_and_arrow_tables_have_digest_of_csv(claims_digest):
    frame = pl.read_csv(CLAIMS.encode())
    for source in (frame, frame.cast({"region": pl.Categorical}), frame.to_arrow(), frame.to_arrow().to_batches()[0]):
        assert get_digest(source) == claims_digest
    with pytest.raises(InputError, match=r"polars\.LazyFrame"):
        load_training(frame.lazy())


COMPRESSORS = {
    "gzip": gzip.compress,
    "zstd": zstd.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zip": lambda data: zip_members(**{"export/t.csv": data, "__MACOSX/._t.csv": b"\0"}),
}


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_compressed_file_is_read_within_limit(tmp_path, monkeypatch, claims_digest, compression):
    data = COMPRESSORS[compression](CLAIMS.encode() + b"\n" * 5000)
    metadata = load_training(write_file(tmp_path, data)).metadata
    assert (metadata.table_sha256, metadata.reading.compression) == (claims_digest, compression)
    assert metadata.reading.file_sha256 == hashlib.sha256(data).hexdigest()
    with pytest.raises(TableError, match="corrupt or incomplete"):
        load_training(write_file(tmp_path, data[:-9]))
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    with pytest.raises(TableError, match=r"limit (is|of) 1,000"):
        load_training(write_file(tmp_path, data))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"% synthetic\n\n@RELATION claims\n@attribute a numeric\n@data\n1\n", "is an ARFF file"),
        (b"% a long licence\n" * 200 + b"@relation claims\n", "is an ARFF file"),
        (b'[{"a": 1, "y": 0}]', "is a JSON file"),
        (b"<html><table></table></html>", "is an HTML or XML file"),
        (b"%PDF-1.7\n", "is a PDF file"),
        (b"$FL2@(#) SPSS", "is an SPSS file"),
        (gzip.compress(b"X\n\0\0\0\3"), "is an R data file"),
        (b"\x80\x05\x95", "is a Python pickle"),
        (zip_members(**{"word/document.xml": ""}), "is a Word document"),
        (zip_members(a=CLAIMS, b=CLAIMS), r'contains 2 files \("a", "b"\)'),
        (gzip.compress(gzip.compress(b"a")), "an archive within an archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_format_is_named(tmp_path, content, message):
    with pytest.raises(TableError, match=message) as raised:
        load_training(write_file(tmp_path, content))
    assert "encoding" not in str(raised.value)


@pytest.mark.parametrize("name", sorted(path.name for path in SAMPLES.iterdir()) + list(COMPRESSORS))
def test_corrupt_file_loads_or_raises_table_error(tmp_path, name):
    original = COMPRESSORS[name](CLAIMS.encode()) if name in COMPRESSORS else (SAMPLES / name).read_bytes()
    rng, rejected_count = random.Random(name), 0
    for _ in range(20):
        data = bytearray(original[: rng.choice([None, None, rng.randrange(len(original))])] or b"a")
        for _ in range(rng.randint(1, 4)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            load_training(write_file(tmp_path, bytes(data)))
        except TableError:
            rejected_count += 1
    assert rejected_count


def test_corrupt_sas_header_prints_nothing(tmp_path, capsys):
    data = bytearray((SAMPLES / "claims.sas7bdat").read_bytes())
    data[data.rindex(b"\xf6\xf6\xf6\xf6") + 8] += 1  # The column count follows this signature.
    with pytest.raises(TableError, match="cannot be read as a SAS file"):
        load_training(write_file(tmp_path, bytes(data)))
    assert capsys.readouterr().out == ""
