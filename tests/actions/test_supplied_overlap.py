"""`evaluate` with supplied scores: the overlap with the run's stored training rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

FEATURES = ["a", "b", "is_new"]
VARIANTS = {
    "same": lambda rows: rows,
    "extra_column": lambda rows: rows.assign(extra=range(len(rows)))[["extra", *rows.columns]],
    "renamed_column": lambda rows: rows.rename(columns={"a": "first"}),
    "all_renamed": lambda rows: rows.rename(columns={"a": "p", "b": "q", "is_new": "r"}).iloc[:, ::-1],
    "missing_column": lambda rows: rows.drop(columns="b"),
    "scores_only": lambda rows: rows[["score", "y"]],
    "scaled": lambda rows: rows.assign(a=rows["a"] * 2, b=rows["b"] * 2),
}


def build_rows(seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"a": rng.normal(size=200), "b": rng.normal(size=200), "is_new": rng.integers(2, size=200)})
    return rows.assign(y=(rows["a"] + rng.normal(size=200) > 0).astype(int))


def evaluate_scores(ledger, rows):
    return ledger.evaluate(1, rows, scores="score", label="y")


@pytest.mark.parametrize("container", [pd.DataFrame, np.asarray])
def test_training_rows_overlap_under_any_columns(analyst_ledger, container):
    training, model = build_rows(0), LogisticRegression()
    analyst_ledger.fit(model, container(training[FEATURES]), training["y"])
    rows = pd.concat([training, build_rows(1)])
    rows["score"] = model.predict_proba(container(rows[FEATURES]))[:, 1]
    for name, transform in VARIANTS.items():
        for selection, expected in ((slice(200), 200), (slice(150, 0, -3), 50), (slice(160, 300), 40)):
            assert evaluate_scores(analyst_ledger, transform(rows[selection])).overlap_rows == expected, name
        assert not evaluate_scores(analyst_ledger, transform(rows[200:])).overlap_rows, name


def test_absence_of_overlap_is_reported_only_if_inputs_prove_it(analyst_ledger):
    training, test, model = build_rows(0), build_rows(1), RandomForestClassifier(10, random_state=0)
    analyst_ledger.fit(model, training[FEATURES], training["y"])
    test["score"] = model.predict_proba(test[FEATURES])[:, 1]
    assert evaluate_scores(analyst_ledger, test).overlap_rows == 0
    assert evaluate_scores(analyst_ledger, test[["score", "y"]]).overlap_rows is None
    assert evaluate_scores(analyst_ledger, test[["is_new", "score", "y"]]).overlap_rows is None
    assert evaluate_scores(analyst_ledger, training[["y"]].assign(score=training["y"])).overlap_rows == 200
    assert evaluate_scores(analyst_ledger, training[:50].rename(columns={"a": "p"}).assign(score=1)).overlap_rows == 50


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_file_with_text_and_unlabelled_rows_raises_flag(analyst_ledger, working_directory, suffix):
    training = build_rows(0).assign(region=["north", "south"] * 100)
    encoder = make_column_transformer((OneHotEncoder(), ["region"]), remainder="passthrough")
    analyst_ledger.fit(make_pipeline(encoder, LogisticRegression()), training.drop(columns="y"), training["y"])
    rows = training[:60].rename(columns={"region": "area"}).assign(score=0.7, y=training["y"][10:].astype("Int64"))
    getattr(rows, f"to_{suffix}")(path := working_directory / f"scored.{suffix}", index=False)
    assert evaluate_scores(analyst_ledger, path).overlap_rows == 50
    assert "test_overlap" in {flag["code"] for flag in analyst_ledger.record(1)["cautions"]}
    analyst_ledger.erase(1, reason="retention")
    assert evaluate_scores(analyst_ledger, path).overlap_rows is None
