from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from ledger.errors import TableError
from ledger.schema.table_metadata import ColumnSpec, LabelSpec, ReadOptions, UnseenCategories
from ledger.tables.case_cells import parse_case
from ledger.tables.inference_table import infer_column_specs, load_inference_table, resolve_label
from ledger.tables.preprocessing.encoding import find_unseen_categories
from tests.tables.loaders import list_cells, list_feature_values, load_inference, load_training, write_file


@pytest.fixture
def prepared(tmp_path):
    return load_training(write_file(tmp_path, "amount,kind,y\n1,A,Y\n2,7,N\n10,b,N\n4,a,Y\n5,b,N\n", "training.csv"))


def test_columns_are_matched_by_name_and_encoded_as_in_training(tmp_path, prepared):
    path = write_file(tmp_path, "extra;extra;KIND;ref;Amount\ninf;1;B;007;0,25\n2;2;new;8;\n")
    table, metadata = load_inference(path, prepared, id="ref", group="kind")
    assert list_feature_values(table, prepared.encoding) == [[Decimal("0.25"), 4], [0, 0], [0, 0], [1, 0]]
    assert find_unseen_categories(table, prepared.encoding) == (UnseenCategories("kind", 1, 1),)
    assert (list_cells(table.ids), list_cells(table.groups), metadata.id_column) == (["007", "8"], ["B", "new"], "ref")


def test_single_row_keeps_training_column_types(tmp_path, prepared):
    table, _ = load_inference(write_file(tmp_path, "kind,amount\n7,3"), prepared, id="ref", is_id_optional=True)
    assert (list_feature_values(table, prepared.encoding), table.ids) == ([[3], [1], [0], [0]], None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("amount,y\n1,Y\n", 'no column "kind"'),
        ("1,a,Y\n2,b,N\n", 'no column "amount"'),
        ("amount,Amount,kind,y\n1,2,a,Y\n", "same name"),
        ("amount,kind,y\nmany,a,Y\n", 'row 1, column "amount": "many"'),
        ("amount,kind,y\n1,a,Y\n2,a,maybe\n", 'row 2, column "y": "maybe" is not one of'),
        ("amount,kind,y\n1,a,0\n2,a,-1\n3,a,1\n", "is not one of"),
        ("amount;kind;y\n1.234;a;Y\n", r"decimal='\.' or decimal=','"),
    ],
)
def test_invalid_inference_data_is_rejected(tmp_path, prepared, content, message):
    with pytest.raises(TableError, match=message):
        load_inference(write_file(tmp_path, content), prepared, is_labelled=True)


def test_other_standard_pair_keeps_training_positive_class(tmp_path):
    prepared = load_training(write_file(tmp_path, "a,y\n1,Y\n2,N\n"), positive="n")
    table, metadata = load_inference(write_file(tmp_path, "a,y\n1,0\n2,\n3,0\n"), prepared, is_labelled=True)
    assert (table.y_true.tolist(), metadata.unlabelled_rows, metadata.label) == ([1, 1], 1, prepared.metadata.label)


def test_rounding_does_not_depend_on_other_rows(tmp_path):
    prepared = load_training(write_file(tmp_path, "a,y\n1.2345678901234567,0\n2.5,1\n"))
    single_row, two_rows = ("a\n0.12345678901234567\n" + extra_rows for extra_rows in ("", "123456789012.12345678\n"))
    values = [
        list_cells(load_inference(write_file(tmp_path, text), prepared)[0].inputs[0])[0]
        for text in (single_row, two_rows)
    ]
    assert values == ["0.12345678901235"] * 2


def test_headerless_training_accepts_headerless_inference_data(tmp_path):
    prepared = load_training(write_file(tmp_path, "5.1,3.5,0,a\n4.9,3,1,b\n5,3,1,a\n"), label=4, positive="a")
    assert list_feature_values(load_inference(write_file(tmp_path, "1,2,3\n"), prepared)[0], prepared.encoding) == [
        [1],
        [2],
        [3],
    ]
    with pytest.raises(TableError, match="either the header or"):
        load_inference(write_file(tmp_path, "1,2,3\n4.9,3,1\n"), prepared)


def test_training_overrides_apply_only_to_identical_bytes(tmp_path):
    path = write_file(tmp_path, "a;y\n1.234;0\n2;1\n")
    prepared = load_training(path, decimal=",")
    assert load_inference(path, prepared, is_labelled=True)[1].table_sha256 == prepared.metadata.table_sha256
    with pytest.raises(TableError, match=r"decimal='\.' or decimal=','"):
        load_inference(write_file(tmp_path, "a;y\n1.235;0\n"), prepared)


def test_single_column_with_decimal_commas_is_not_split(tmp_path):
    specs = [ColumnSpec(name="score", kind="float")]
    table, _ = load_inference_table(write_file(tmp_path, "score\n0,5\n0,25\n"), specs, ReadOptions())
    assert table.inputs[0].values.values.tolist() == [0.5, 0.25]


def test_resolve_label_accepts_one_class_if_other_is_known(tmp_path):
    path = write_file(tmp_path, "score,y,z\n0.5,No,ok\n0.7,no,ok\n")
    assert resolve_label(path, "Y", None, ReadOptions()) == LabelSpec(column="y", classes=("No", "yes"))
    assert resolve_label(path, "z", "fraud", ReadOptions()).classes == ("ok", "fraud")
    with pytest.raises(TableError, match="only one class"):
        resolve_label(path, "z", None, ReadOptions())


def test_estimator_frame_is_loaded_verbatim(tmp_path):
    frame = pd.DataFrame(
        {
            0: [0.1 + 0.2, np.nan, -np.inf],
            "x": pd.array([True, None, False], "boolean"),
            "X": pd.array([2**53 + 2, None, 1], "Int64"),
            "": [" Yes ", None, "yes"],
            "small": np.array([0.1, np.nan, 1e-20], np.float32),
            "day": pd.to_datetime(["2026-01-02 00:00", None, "2026-01-03 10:00"]),
            "band": pd.Categorical([1, None, 2]),
            "span": pd.to_timedelta([1, None, 2], unit="D"),
            "sparse": pd.arrays.SparseArray([1.0, np.nan, 0.0]),
        }
    )
    specs = infer_column_specs(frame)
    table, _ = load_inference_table(frame, specs, ReadOptions())
    assert [column.name for column in table.inputs] == [str(name) for name in frame.columns]
    assert [list_cells(column) for column in table.inputs[:7]] == [
        ["0.30000000000000004", None, "-Infinity"],
        ["1", None, "0"],
        [str(2**53 + 2), None, "1"],
        [" Yes ", "", "yes"],
        ["0.1", None, "0.00000000000000000001"],
        ["2026-01-02", "", "2026-01-03 10:00:00"],
        ["1", "", "2"],
    ]
    frame = frame.dropna().iloc[:, [0, 1, 4]]
    frame.to_csv(tmp_path / "t.csv", index=False)
    metadata_by_source = (
        load_inference_table(source, infer_column_specs(frame), ReadOptions())[1]
        for source in (frame, tmp_path / "t.csv")
    )
    assert len({metadata.table_sha256 for metadata in metadata_by_source}) == 1


@pytest.mark.parametrize("value", [0.125, -999, -999.0, "-999,00", 0.12])
def test_case_matches_missing_markers_before_rounding(value):
    specs, options = [ColumnSpec(name="x", kind="number", rounded_to=2)], ReadOptions(missing=("0.125", "x=-999"))
    assert parse_case({"x": value}, specs, options) == ["0.12" if value == 0.12 else None]
