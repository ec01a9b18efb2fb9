from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from ledger.backends.inputs.input_codec import dump_inputs, load_inputs
from ledger.backends.inputs.input_layout import apply_layout, dump_layout, to_data_frame
from ledger.errors import EvidenceError, InputError


def build_mixed_frame():
    days = pd.to_datetime(["2027-01-02 09:30", None, "2027-06-01 00:00"])
    return pd.DataFrame(
        {
            "float": np.float32([0.1, np.nan, -0.0]),
            "int": np.int8([1, 2, 3]),
            "flag": [True, False, True],
            "text": ["007", None, "https://a:b@c"],
            "object": pd.Series(["Ayşe", None, "None"], dtype=object),
            "grade": pd.Categorical(["lo", None, "hi"], ["lo", "hi", "unused"], ordered=True),
            "code": pd.Categorical([10, 20, 10]),
            "count": pd.array([1, None, 3], dtype="Int64"),
            "nullable": pd.array([True, None, False], dtype="boolean"),
            "day": days,
            "timestamp": days.tz_localize("Europe/Istanbul"),
            "born": [date(2000, 1, 2)] * 3,
            7: pd.to_timedelta([1, 2, 3], unit="D"),
        }
    )


def test_frame_round_trips_exactly_with_deterministic_bytes():
    def build_frame():
        extra_columns = {
            "mixed": pd.Series([1, 1.0, True], dtype=object),
            "special": pd.Series([pd.NA, "a\0\ud800", Decimal("1.10")], dtype=object),
            "arrow": pd.array([1, None, 2**62], dtype="int64[pyarrow]"),
            "string": pd.array(["a", None, ""], dtype="string[pyarrow]"),
            "month": pd.period_range("2027-01", periods=3, freq="M"),
            "band": pd.cut([1, 5, 9], [0, 3, 10]),
        }
        return build_mixed_frame().assign(**extra_columns).set_axis(pd.Index([5, 5, 2], name="claim"))

    labels = pd.Series(["y", "n", "y"], name="fraud")
    X, y = load_inputs(dump_inputs(build_frame(), labels))
    pd.testing.assert_frame_equal(X, build_frame(), check_exact=True)
    pd.testing.assert_series_equal(y, labels)
    assert list(map(type, X["mixed"])) == [int, float, bool]
    assert dump_inputs(build_frame(), labels) == dump_inputs(X, y)


@pytest.mark.parametrize(
    "X",
    [
        np.asfortranarray(np.float32([[1, 2], [3, 4]])),
        np.array([["a", 1], [None, np.nan]], dtype=object),
        np.array(["ab", "c"]),
        [[1, 2.5], [3, 4]],
        [[1.5], [2.5]],
        [2**70, 1],
        ["one text", "another"],
        [{"a": 1}, {"password": "b"}],
    ],
    ids=repr,
)
def test_arrays_and_lists_round_trip(X):
    assert repr(load_inputs(dump_inputs(X, None))) == repr((X, None))


def test_sparse_matrix_stays_sparse():
    X, _ = load_inputs(dump_inputs(sparse.csc_matrix(np.eye(3)), None))
    assert (X.nnz, X.toarray().tolist()) == (3, np.eye(3).tolist())
    assert to_data_frame(X).to_numpy().tolist() == np.eye(3).tolist()
    assert to_data_frame(sparse.eye(3000)) is None
    assert (apply_layout(dump_layout(X), list(np.eye(3))) != X).nnz == 0


@pytest.mark.parametrize("X", [iter([1]), "claims.csv", [object()], pd.DataFrame({"a": [object()]})])
def test_unsupported_x_is_rejected(X):
    with pytest.raises(InputError, match="cannot be stored") as raised:
        dump_inputs(X, None)
    assert raised.value.parameter == "X"


def test_unsupported_y_is_rejected():
    with pytest.raises(InputError) as raised:
        dump_inputs([1], [object()])
    assert raised.value.parameter == "y"


def test_corrupt_inputs_are_rejected():
    with pytest.raises(EvidenceError):
        load_inputs(dump_inputs(build_mixed_frame(), None).replace(b'"plain"', b'"plane"'))


def to_file_columns(X):
    """Return the columns of `X` as they are read from a file: floats, or strings with "" for a missing cell."""
    return [
        column.to_numpy(float, na_value=np.nan)
        if column.dtype.kind in "iuf"
        else np.array(["" if pd.isna(cell) else str(cell) for cell in column], dtype=object)
        for _, column in to_data_frame(X).items()
    ]


def test_apply_layout_restores_training_frame_dtypes():
    layout = dump_layout(build_mixed_frame())
    pd.testing.assert_frame_equal(
        apply_layout(layout, to_file_columns(build_mixed_frame())), build_mixed_frame(), check_categorical=False
    )
    assert b"unused" not in layout
    assert b"007" not in layout


@pytest.mark.parametrize(
    "X",
    [np.float32([[1, 2]]), np.array([["a", 1.5], ["b", 2.5]], dtype=object), [[1, 2]], ["text", ""], pd.Series(["a"])],
    ids=repr,
)
def test_apply_layout_restores_other_containers(X):
    assert repr(apply_layout(dump_layout(X), to_file_columns(X))) == repr(X)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [2.5, 300.0, np.nan, 1e30])
def test_apply_layout_never_truncates_number_to_training_dtype(value):
    np.testing.assert_array_equal(apply_layout(dump_layout(np.int8([[1]])), [np.array([value])]), [[value]])


def test_apply_layout_reads_blank_column_as_missing():
    layout = dump_layout(build_mixed_frame()[["day", "count", "nullable"]])
    assert apply_layout(layout, [np.array([""], dtype=object)] * 3).isna().all(axis=None)


def test_apply_layout_names_column_of_invalid_cell():
    with pytest.raises(InputError, match='Column "day"'):
        apply_layout(dump_layout(build_mixed_frame()[["day"]]), [np.array(["02/01/2027"], dtype=object)])
