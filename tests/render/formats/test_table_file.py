import csv
import io
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from python_calamine import CalamineWorkbook

from ledger.core.decimals import format_decimal
from ledger.core.vectors import ExactVector, FloatVector
from ledger.errors import InputError
from ledger.render.formats.table_file import format_decimal_column, to_table_file

IDS = ["007", "=1+1", "-5", "-A1", " @x", 'a,"b"\n\tc', "中🦊\x1b"]
SCORES = ["-0.5", "0", "12", "0.30000000000000004", "0.10000000000000000001", "1", "2"]


def serialize_sample(suffix):
    columns = {"id": pa.array(IDS).dictionary_encode(), "score": SCORES, "=decision": np.ones(7, np.int8)}
    return to_table_file(columns, suffix, decimal_columns=["score"])


@pytest.mark.parametrize(("suffix", "separator"), [(".csv", ","), (".TSV", "\t")])
def test_only_formula_like_text_gets_apostrophe_prefix(suffix, separator):
    ids, scores, decisions = zip(
        *csv.reader(io.StringIO(serialize_sample(suffix).decode()), delimiter=separator), strict=True
    )
    assert ids[1:] == ("007", "'=1+1", "-5", "'-A1", "' @x", *IDS[5:])
    assert (list(scores[1:]), decisions[0]) == (SCORES, "'=decision")


def test_csv_without_special_characters_is_unquoted():
    assert (
        to_table_file({"id": ["007"], "score": ["-1.5"]}, ".csv", decimal_columns=["score"]) == b"id,score\n007,-1.5\n"
    )
    assert to_table_file({"id": []}, ".csv") == b"id\n"


@pytest.mark.filterwarnings("ignore:The default load_merged_cells")
def test_xlsx_keeps_identifiers_and_every_digit():
    rows = CalamineWorkbook.from_filelike(io.BytesIO(serialize_sample(".xlsx"))).get_sheet_by_index(0).to_python()[1:]
    assert [row[0] for row in rows] == IDS
    assert [row[1] for row in rows] == [-0.5, 0, 12, 0.1 + 0.2, SCORES[4], 1, 2]


def test_parquet_keeps_identifiers_and_every_digit():
    table = parquet.read_table(io.BytesIO(serialize_sample(".parquet"))).to_pydict()
    assert (table["id"], table["score"]) == (IDS, [Decimal(score) for score in SCORES])


@pytest.mark.parametrize("digit_count", [37, 38, 39, 76, 77, 200])
def test_long_decimal_does_not_overflow_in_parquet(digit_count):
    scores = ["9" * (digit_count - 1), "0.5"]
    table = parquet.read_table(io.BytesIO(to_table_file({"s": scores}, ".parquet", decimal_columns=["s"])))
    assert list(map(Decimal, table["s"].to_pylist())) == list(map(Decimal, scores))


def test_unknown_suffix_is_rejected():
    with pytest.raises(InputError, match=r"\.parquet"):
        serialize_sample(".xls")


@given(
    st.builds(
        ExactVector,
        st.lists(st.integers(-(2**63), 2**63 - 1)).map(lambda integers: np.array(integers, np.int64)),
        st.integers(0, 30),
    )
    | st.builds(
        ExactVector,
        st.lists(st.integers()).map(lambda integers: np.array(integers, object) * 10**20),
        st.integers(0, 60),
    )
    | st.lists(st.floats(allow_nan=False, allow_infinity=False)).map(
        lambda floats: FloatVector(np.array(floats, float))
    )
)
def test_format_decimal_column_matches_format_decimal(vector):
    assert format_decimal_column(vector).to_pylist() == [
        format_decimal(vector.get_decimal(row)) for row in range(len(vector))
    ]
