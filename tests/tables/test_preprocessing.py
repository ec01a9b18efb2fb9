import statistics
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from ledger.core.rng import RandomStream, generate_permutation
from ledger.errors import InputError, TableError
from ledger.schema.table_metadata import LabelSpec, PreprocessingStep, UnseenCategories
from ledger.tables.preprocessing.encoding import encode_features, find_unseen_categories
from ledger.tables.preprocessing.holdout import split_holdout
from tests.support.public_data import require_public_file
from tests.tables.loaders import get_exclusion_reasons, list_cells, list_feature_values, load_training, write_file


def build_frame(row_count=20, **columns):
    return pd.DataFrame({**columns, "y": np.arange(row_count) % 2})


def test_identifier_date_and_empty_columns_are_excluded():
    unique_numbers = np.arange(20) * 7 + 20260101
    numbers = dict.fromkeys(["policy_no", "CUSTOMERID", "OrderId", "amount_paid", "number_of_cars"], unique_numbers)
    frame = build_frame(
        **numbers,
        street=[f"{n} Main Street" for n in range(20)],
        branch_id=np.arange(20) % 3,
        due_date=20260101 + np.arange(20),
        seen=[f"{n + 1} Şubat 2026" for n in range(20)],
        limit=["250/500", "100/300"] * 10,
        nothing=None,
    )
    assert get_exclusion_reasons(load_training(frame)) == {
        **dict.fromkeys(["policy_no", "CUSTOMERID", "OrderId", "street"], "identifier"),
        "due_date": "date",
        "seen": "date",
        "nothing": "empty",
    }
    explicit = load_training(frame, features=["STREET", 1])
    assert [(spec.name, spec.kind) for spec in explicit.metadata.columns] == [
        ("street", "category"),
        ("policy_no", "number"),
    ]
    assert get_exclusion_reasons(explicit)["limit"] == "not_selected"


def test_exported_pandas_index_is_not_an_input(tmp_path):
    frame = build_frame(a=np.arange(20) % 3)
    frame.to_csv(tmp_path / "t.csv")
    assert load_training(tmp_path / "t.csv").metadata.table_sha256 == load_training(frame).metadata.table_sha256


def test_column_name_takes_precedence_over_position():
    frame = pd.DataFrame({"3": [0, 1], "b": [5, 6], "c": [7, 9]})
    assert load_training(frame, label=3).metadata.label.column == "3"


def test_categorical_option_gives_same_digest_for_text_and_floats(tmp_path):
    text = load_training(write_file(tmp_path, "zip,y\n10,0\n,1\n20,0\n"), categorical=("ZIP",))
    floats = load_training(build_frame(3, zip=[10.0, np.nan, 20.0]), categorical=("zip",))
    assert text.encoding.list_feature_names() == ["zip=", "zip=10", "zip=20"]
    assert text.metadata.table_sha256 == floats.metadata.table_sha256


@pytest.mark.parametrize("pair", ["0 1", "-1 1", "0.0 1.0", "NO Yes", "n Y", "False TRUE", "HAYIR Evet"])
def test_standard_pair_needs_no_positive_option(tmp_path, pair):
    negative, positive = pair.split()
    prepared = load_training(write_file(tmp_path, f"a;y\n1;{positive}\n2;\n3;{negative}\n4;NA\n"))
    assert prepared.table.y_true.tolist() == [1, 0]
    assert prepared.table.row_numbers.tolist() == [1, 3]
    assert (prepared.metadata.positives, prepared.metadata.unlabelled_rows) == (1, 2)


def test_task_follows_class_count():
    two_classes, three_classes = (
        pd.DataFrame({"a": [1, 5, 2], "y": classes}) for classes in (["EU", "NA", "eu"], [10, 2, 1])
    )
    binary = load_training(two_classes, task="classification", positive="eu")
    assert (binary.task, binary.metadata.label) == ("binary", LabelSpec(column="y", classes=("NA", "EU")))
    multiclass = load_training(three_classes, task="classification")
    assert (multiclass.task, multiclass.metadata.label.classes, multiclass.table.y_true.tolist()) == (
        "multiclass",
        ("1", "2", "10"),
        [2, 1, 0],
    )
    with pytest.raises(TableError, match="third label value"):
        load_training(three_classes, task="classification", positive="2")
    unlabelled = load_training(three_classes, task="clustering")
    assert (unlabelled.table.y_true, get_exclusion_reasons(unlabelled)) == (None, {"y": "ignored"})


def test_encoding_is_fitted_on_training_rows_only():
    base = build_frame(a=np.arange(20.0) ** 2, kind=["p", "q", "q", "p"] * 5, late=np.nan)
    training_rows, holdout_rows = split_holdout(load_training(base).table, "binary", Decimal("0.2"), 1)
    base.loc[training_rows[0], "a"] = np.nan
    changed = base.copy()
    changed.loc[holdout_rows, ["a", "kind", "late"]] = [10**6, "new", 5]
    first, second = (load_training(frame, holdout="0.2", standardize=True) for frame in (base, changed))
    assert first.encoding == second.encoding
    assert second.encoding.columns[0].median == statistics.median(base["a"][training_rows[1:]])
    assert second.metadata.steps == (
        PreprocessingStep("a", "median", 1),
        PreprocessingStep("a", "standardize", 0),
        PreprocessingStep("kind", "one_hot", 2),
    )
    assert get_exclusion_reasons(second) == {"late": "empty"}
    assert find_unseen_categories(second.table, second.encoding) == (UnseenCategories("kind", 1, 4),)
    assert (second.metadata.rows, second.metadata.holdout_rows) == (20, 4)


def test_missing_cell_gets_exact_median_and_unchanged_column_is_shared():
    prepared = load_training(build_frame(3, a=[127, np.nan, 126], b=[1, 2, 4], c=["x", "Y", "y"]))
    assert list_feature_values(prepared.table, prepared.encoding) == [
        [127, Decimal("126.5"), 126],
        [1, 2, 4],
        [1, 0, 0],
        [0, 1, 1],
    ]
    vectors = encode_features(prepared.table, prepared.encoding)
    assert vectors[1].scaled_values is prepared.table.inputs[1].values.scaled_values
    assert vectors[2].scaled_values.dtype == np.int8
    assert [step.kind for step in prepared.metadata.steps] == ["median", "one_hot"]


@pytest.mark.parametrize("magnitude", [127, 30_000, 2**31 - 1, 10**15, 2**63 - 1, 10**40])
def test_standardization_is_exact_at_any_magnitude(magnitude):
    values = [magnitude, -magnitude, magnitude // 3, 1, -magnitude + 1, 0]
    prepared = load_training(build_frame(6, a=pd.Series(values, dtype=object), same=5), standardize=True)
    encoding = prepared.encoding.columns[0]
    scaled, constant = list_feature_values(prepared.table, prepared.encoding)
    assert list(map(Fraction, scaled)) == [
        (value - Fraction(encoding.centre)) * Fraction(encoding.factor) for value in values
    ]
    assert float(encoding.factor) * statistics.pstdev(values) == pytest.approx(
        1, rel=5e-3 if magnitude == 10**15 else 5e-6
    )
    assert float(sum(scaled)) == pytest.approx(0, abs=1e-4)
    assert constant == [0] * 6


def test_standardized_floats_fit_int64():
    prepared = load_training(build_frame(500, a=np.random.default_rng(1).normal(size=500) * 3), standardize=True)
    (vector,) = encode_features(prepared.table, prepared.encoding)
    assert vector.scaled_values.dtype == np.int64
    assert vector.to_floats().std() == pytest.approx(1, rel=5e-3)


def test_holdout_follows_documented_rule():
    y_true = [0] * 13 + [1] * 7
    table = load_training(pd.DataFrame({"a": np.arange(20) % 3, "y": y_true})).table
    training_rows, holdout_rows = split_holdout(table, "binary", Decimal("0.25"), 7)
    order = generate_permutation(7, RandomStream.HOLDOUT, 20).tolist()
    expected_rows = [row for row in order if not y_true[row]][:3] + [row for row in order if y_true[row]][:2]
    assert holdout_rows.tolist() == sorted(expected_rows) == [1, 3, 11, 15, 18]
    assert sorted([*training_rows, *holdout_rows]) == list(range(20))
    assert split_holdout(table, "regression", Decimal("0.25"), 7)[1].tolist() == sorted(order[:5])
    assert split_holdout(table, "binary", None, 7)[0] is None


@pytest.mark.parametrize("holdout", ["0", "1", "-0.2", "0.01", "0.9"])
def test_invalid_holdout_is_rejected(holdout):
    with pytest.raises(InputError) as raised:
        load_training(pd.DataFrame({"a": [1, 2, 3, 4], "y": [0, 0, 0, 1]}), holdout=holdout)
    assert raised.value.parameter == "holdout"


@pytest.mark.parametrize(
    ("name", "options", "counts", "excluded_columns"),
    [
        (
            "insurance_claims.csv",
            {"label": "fraud_reported"},
            (1000, 247, 34),
            ["policy_number", "policy_bind_date", "incident_date", "incident_location"],
        ),
        ("bank.csv", {}, (4521, 521, 16), []),
        ("Telco-Customer-Churn.csv", {"label": "churn"}, (7043, 1869, 19), ["customerID"]),
        ("sonar.csv", {"label": 61, "positive": "R"}, (208, 97, 60), []),
        ("iris.data", {"label": "5", "task": "classification"}, (150, None, 4), []),
        ("insurance.csv", {"label": "charges", "task": "regression"}, (1338, None, 6), []),
        ("AirQualityUCI.csv", {"label": "C6H6(GT)", "task": "regression"}, (9357, None, 12), ["Date", "Time"]),
    ],
)
def test_public_table_matches_published_counts_and_pandas(name, options, counts, excluded_columns):
    path = require_public_file(f"data/{name}")
    prepared = load_training(path, **options)
    metadata, source_metadata = prepared.metadata, prepared.metadata.reading
    assert (metadata.rows, metadata.positives, len(metadata.columns)) == counts
    assert list(get_exclusion_reasons(prepared)) == excluded_columns
    frame = pd.read_csv(
        path,
        sep=source_metadata.separator,
        decimal=source_metadata.decimal or ".",
        keep_default_na=False,
        na_values=["", " "],
        names=None if source_metadata.header_row else range(1, counts[2] + 2),
    )
    assert load_training(frame, **options).metadata.table_sha256 == metadata.table_sha256


def test_none_is_a_category_in_claims_table():
    table = load_training(require_public_file("data/insurance_claims.csv"), label="fraud_reported").table
    (column,) = (column for column in table.inputs if column.name == "authorities_contacted")
    assert list_cells(column).count("None") == 91
