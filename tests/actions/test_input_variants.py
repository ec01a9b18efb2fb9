"""Labels, columns and arguments in the different forms that analysts pass."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from ledger import InputError, TableError

X = np.random.default_rng(0).normal(size=(60, 3))
Y = X[:, 0] + np.random.default_rng(1).normal(size=60) / 2 > 0.3
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


def write_csv(text, name="table.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return name


@pytest.fixture
def run(analyst_ledger):
    return analyst_ledger.train(write_csv("id,a,b,y\nA,0,0,no\nB,0,1,no\nC,1,0,no\nD,1,1,yes\n"), "y", id="id")


@pytest.mark.parametrize("estimator", [LogisticRegression(), SVC(kernel="linear")], ids=["probability", "decision"])
@pytest.mark.parametrize("pair", [("evet", "hayır"), ("Yes", "no")])
def test_known_positive_class_is_positive_even_if_it_sorts_first(analyst_ledger, estimator, pair):
    y = np.where(Y, *pair)
    run = analyst_ledger.fit(estimator, FRAME, y)
    assert (run.data.label.classes[1], run.data.positives, run.final_weights) == (pair[0], Y.sum(), None)
    scored = analyst_ledger.score(run, FRAME.assign(id=range(60)), id="id")
    assert scored["decision"].tolist() == (estimator.predict(FRAME) == pair[0]).tolist()
    evaluation = analyst_ledger.evaluate(run, (FRAME, y))
    assert evaluation.recall == pytest.approx(metrics.recall_score(Y, scored["decision"]))
    assert evaluation.auc == pytest.approx(metrics.roc_auc_score(Y, -estimator.decision_function(FRAME)))
    assert float(analyst_ledger.explain(0).decisions[0].total) == pytest.approx(-estimator.decision_function(FRAME)[0])
    assert analyst_ledger.reproduce(run).verdict == "identical"


def test_fit_warns_about_ambiguous_positive_class(analyst_ledger, caplog):
    analyst_ledger.fit(LogisticRegression(), X, np.where(Y, "fraud", "ok"))
    assert 'positive class is "ok"' in caplog.text


def test_evaluate_rejects_classes_differing_only_in_letter_case(analyst_ledger):
    y = np.where(Y, "a", "A")
    with pytest.raises(TableError, match="letter case"):
        analyst_ledger.evaluate(analyst_ledger.fit(LogisticRegression(), X, y), (X, y))


@pytest.mark.parametrize("X_train", [X, FRAME, sparse.csr_array(X)], ids=["array", "frame", "sparse"])
def test_unnamed_columns_match_by_position_only_with_equal_column_count(analyst_ledger, X_train):
    run = analyst_ledger.fit(estimator := LogisticRegression(), X_train, Y)
    for X_test in (X, X.tolist(), FRAME, sparse.csr_array(X)):
        assert analyst_ledger.evaluate(run, (X_test, Y)).accuracy == pytest.approx(estimator.score(X_train, Y))
    wider_X = np.c_[X[:, 2], X]
    with pytest.raises(InputError, match="fitted on 3 columns, and X has 4"):
        analyst_ledger.evaluate(run, (wider_X, Y))
    with pytest.raises(TableError, match=r"numbered from 1|no column"):
        analyst_ledger.evaluate(run, (pd.DataFrame(wider_X), Y))


def test_training_rows_are_recognized_despite_duplicates(analyst_ledger):
    binary_X = (X > 0).astype(int)
    run = analyst_ledger.fit(LogisticRegression(), binary_X, Y)
    assert analyst_ledger.evaluate(run, (binary_X, Y)).overlap_rows == 60
    assert analyst_ledger.choose_threshold(run, (binary_X, Y)).is_training_table
    assert not analyst_ledger.choose_threshold(run, (binary_X, ~Y)).is_training_table


def test_compare_matches_class_spellings_but_not_opposite_positive_class(analyst_ledger):
    table = FRAME.assign(y=np.where(Y, "yes", "no"))
    first, boolean_run = analyst_ledger.train(table, "y"), analyst_ledger.train(table.assign(y=Y), "y")
    assert analyst_ledger.compare(first, boolean_run).decisions.differing == 0
    assert analyst_ledger.compare(first, analyst_ledger.train(table, "y", positive="no")).decisions is None


def test_column_inserted_before_unnamed_inputs_is_rejected(analyst_ledger):
    run = analyst_ledger.train(write_csv("0.5,0.5,0\n0.5,1.5,0\n1.5,0.5,0\n1.5,1.5,1\n"), 3)
    with pytest.raises(TableError, match="input in training"):
        analyst_ledger.score(run, write_csv("7,1.5,1.5\n8,0.5,0.5\n"), id=1)
    with pytest.raises(TableError, match="not an input"):
        analyst_ledger.evaluate(run, write_csv("7,1.5,1.5,1\n8,0.5,0.5,0\n"), label=4)
    assert analyst_ledger.score(run, write_csv("1.5,1.5,7\n0.5,0.5,8\n"), id=3)["decision"].tolist() == [1, 0]


def test_label_and_scores_accept_column_positions(analyst_ledger, run):
    assert analyst_ledger.evaluate(run, write_csv("label,b,a\n1,1,1\n0,0,1\n"), label=1, positive="YES").accuracy == 1
    vendor = analyst_ledger.declare("vendor", supplier="S", threshold="0.5")
    table = write_csv("id,s,f\nA,0.9,yes\nB,0.2,no\n")
    assert analyst_ledger.evaluate(vendor, table, scores=2, label=3).scores_column == "s"
    assert analyst_ledger.evaluate(vendor, table, scores=2, positive="no").accuracy == 0
    with pytest.raises(InputError, match="fixed in training"):
        analyst_ledger.evaluate(run, table, positive="no")


def test_label_type_mismatch_suggests_suitable_algorithm(analyst_ledger):
    with pytest.raises(TableError, match=r"60 different amounts.*linear-regression"):
        analyst_ledger.train(FRAME, "a", algorithm="decision-tree")
    multiclass_table = FRAME.assign(y=["x", "y", "z"] * 20)
    for algorithm in ("perceptron", "linear-regression"):
        with pytest.raises(TableError, match="logistic-regression"):
            analyst_ledger.train(multiclass_table, "y", algorithm=algorithm)
    with pytest.raises(InputError, match="predicts numbers"):
        analyst_ledger.fit(Ridge(), X, multiclass_table["y"])


def test_space_separator_is_detected_or_named(analyst_ledger):
    assert analyst_ledger.train(table := write_csv("a b y\n0 0 0\n1 1 1\n"), "y").features == ["a", "b"]
    assert analyst_ledger.train(table, "y", separator="space").features == ["a", "b"]


def test_scalar_and_alternative_argument_types_are_accepted(analyst_ledger, run):
    options = {"ignore": None, "header_row": np.int64(1), "categorical": pd.Index([]), "algorithm": "Perceptron"}
    other = analyst_ledger.train("table.csv", "y", features=2, initial_weights=3, **options)
    assert (other.algorithm, other.features, other.initial_weights) == ("perceptron", ["a"], [3])
    assert analyst_ledger.train("table.csv", "y", algorithm="SVM").algorithm == "svm"
    assert analyst_ledger.trace(run, np.int64(2))["epoch"].tolist() == [2] * 4
    assert analyst_ledger.score("1", "table.csv")["decision"].tolist() == [0, 0, 0, 1]


def test_invalid_output_path_records_no_batch(analyst_ledger, run):
    with pytest.raises(InputError, match=r"must end in|must be the path of a file"):
        analyst_ledger.score_to_file(run, "table.csv", "")
    with pytest.raises(InputError, match="No scored case"):
        analyst_ledger.explain("A")


def test_tracked_run_accepts_numpy_scalars_and_missing_metric(analyst_ledger):
    with analyst_ledger.track("net") as tracker:
        tracker.epoch(loss=1, validation=None)
        tracker.stop("converged", weights=[np.float32(0.1), np.int64(2)])
    record = analyst_ledger.record(tracker.number)
    assert (record["final_weights"], record.stop.epoch) == (["0.1", "2"], 1)


def test_explanation_shows_raw_cells_not_transformed_values(analyst_ledger):
    frame = FRAME.assign(region=["north", "south"] * 30)
    steps = (make_pipeline(SimpleImputer(), StandardScaler()), ["a", "b"]), (OneHotEncoder(), ["region"])
    pipeline = make_pipeline(make_column_transformer(*steps, (PCA(1), ["c"])), LogisticRegression())
    run = analyst_ledger.fit(pipeline, frame, frame["a"] > 0)
    assert run.data.label.column == "y"
    analyst_ledger.score(run, write_csv("id,a,b,c,region\nF,12.5,,1,south\n"), id="id")
    values_by_column = {term.column: term.value for term in analyst_ledger.explain("F").decisions[0].contributions}
    assert values_by_column == {
        "a": "12.5",
        "b": None,
        "region_north": "south",
        "region_south": "south",
        "pca0": "–",
        "bias": None,
    }

    analyst_ledger.score(analyst_ledger.fit(LogisticRegression(), X, Y), write_csv("1,2,3,id\n0.5,7,-2,G\n"), id="id")
    assert [term.value for term in analyst_ledger.explain("G").decisions[0].contributions] == ["0.5", "7", "-2", None]


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_workbook_with_sixteen_digit_floats_has_same_digest_as_frame(analyst_ledger, engine):
    frame = pd.DataFrame({"amount": [8763.72, 0.07, 9.95, 4.35], "y": [1, 0, 1, 0]})
    frame.to_excel("amounts.xlsx", index=False, engine=engine)
    assert (
        analyst_ledger.train("amounts.xlsx", "y").data.table_sha256
        == analyst_ledger.train(frame, "y").data.table_sha256
    )


def test_default_threshold_is_noted_only_when_unset_and_failed_run_has_none(analyst_ledger):
    for options in ({}, {"threshold": 0.5}):
        with analyst_ledger.track("net", **options):
            pass
    with pytest.raises(KeyError), analyst_ledger.track("net"):
        raise KeyError
    runs = [analyst_ledger.record(number) for number in (1, 2, 3)]
    assert [run["threshold"] for run in runs] == ["0.5", "0.5", None]
    assert [run["threshold_assumed"] for run in runs[:2]] == [True, False]
    assert ["declared none" in run.to_markdown() for run in runs] == [True, False, False]
