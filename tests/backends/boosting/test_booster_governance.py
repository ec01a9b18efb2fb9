"""Boosters under erasure, library upgrades, single decisions and SQL."""

import sqlite3
from contextlib import closing
from importlib import import_module

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.ensemble import HistGradientBoostingClassifier

from ledger import InputError, RuleError, UnavailableError
from ledger.backends import model_loading
from ledger.backends.boosting.library import get_library
from tests.support.boosters import build_rows


@pytest.fixture
def rows():
    X, y = build_rows()
    return X.set_axis(pd.Index([f"C-{number:04}" for number in range(len(X))], name="claim")), y


def track_booster(ledger, library_name, X, y):
    with ledger.track("claims", learning_rate=0.7, seed=9) as live:
        if library_name == "xgboost":
            matrix = xgboost.DMatrix(X, y, enable_categorical=True)
            params = {"objective": "binary:logistic", "eta": 0.25, "seed": 3, "nthread": 1}
            booster = xgboost.train(params, matrix, 8, callbacks=[live.xgboost_callback()])
            return booster.predict(matrix)
        params = {"objective": "binary", "eta": 0.25, "seed": 3, "num_threads": 1, "verbose": -1}
        return lightgbm.train(params, lightgbm.Dataset(X, y), 8, callbacks=[live.lightgbm_callback()]).predict(X)


def erase_first_subject(ledger, **options):
    return ledger.erase_subject("C-0000", model="claims", reason="request", **options)


@pytest.mark.parametrize("is_histogram_boosting", [False, True])
def test_subject_erasure_keeps_a_booster_whose_leaves_are_shared(analyst_ledger, library, rows, is_histogram_boosting):
    estimator = HistGradientBoostingClassifier(max_iter=3) if is_histogram_boosting else library.classifier()
    analyst_ledger.fit(estimator, *rows, model="claims")
    assert erase_first_subject(analyst_ledger).complete
    assert np.array_equal(analyst_ledger.load_model(1).predict_scores(rows[0]), estimator.predict_proba(rows[0])[:, 1])
    assert analyst_ledger.verify().ok


def test_leaf_of_one_person_is_erased_with_the_model(analyst_ledger, library, rows):
    X, y = rows[0].copy(), np.zeros(len(rows[0]))
    X.iloc[0, 0], y[0] = 50, 1000
    options = {"max_bin": 512} | ({"min_child_samples": 1, "min_data_in_bin": 1} if library.name == "lightgbm" else {})
    analyst_ledger.fit(library.regressor(**options), X, y, model="claims")
    with pytest.raises(RuleError, match="stored model of run 1"):
        erase_first_subject(analyst_ledger)
    erase_first_subject(analyst_ledger, with_model=True)
    assert analyst_ledger.record(1).scoring_blocker.code == "erased"


@pytest.mark.parametrize("is_tracked", [False, True])
def test_category_of_one_person_in_a_model_is_found(analyst_ledger, library, rows, is_tracked):
    X, y = rows
    X = X.assign(job=pd.Categorical(["lighthouse keeper", *["clerk"] * (len(X) - 1)]))
    if is_tracked:
        track_booster(analyst_ledger, library.name, X, y)
        analyst_ledger.score(1, X.reset_index(), id="claim", trial=True)
        erasure = erase_first_subject(analyst_ledger)  # Unseen training rows may have had the category too.
        assert (erasure.complete, {item.role for item in erasure.unsearched}) == (False, {"model", "probe"})
        return
    options = {"enable_categorical": True} if library.name == "xgboost" else {}
    analyst_ledger.fit(library.classifier(**options), X, y, model="claims")
    with pytest.raises(RuleError, match="stored model of run 1"):
        erase_first_subject(analyst_ledger)
    erase_first_subject(analyst_ledger, with_model=True)
    assert not {blob.role for blob in analyst_ledger.record(1).stored} & {"model", "probe"}


def test_validation_set_is_erased_without_the_model(analyst_ledger, library, rows):
    analyst_ledger.fit(library.classifier(), *rows, model="claims", **library.validate_on(*build_rows(50, 1)))
    with pytest.raises(RuleError, match="Every stored model is kept"):
        erase_first_subject(analyst_ledger)
    erase_first_subject(analyst_ledger, with_model=True)
    assert analyst_ledger.record(1).scoring_blocker is None


def test_tracked_booster_is_checked_by_its_probe_after_an_upgrade(analyst_ledger, library, rows, monkeypatch):
    X, y = rows
    X = X.assign(region=pd.Categorical(np.where(y, "north", "west"))).rename(columns={"amount": "claim amount"})
    X["region"] = X["region"].sample(frac=1, random_state=0).array
    expected_scores = track_booster(analyst_ledger, library.name, X, y)
    monkeypatch.setattr(import_module(library.name), "__version__", "99.0")
    model_loading._passed_checks.clear()
    assert np.array_equal(analyst_ledger.score(1, X.reset_index(), id="claim", trial=True)["score"], expected_scores)
    assert np.array_equal(analyst_ledger.load_model(1).predict_scores(X), expected_scores)
    assert float(analyst_ledger.decide(1, X.iloc[0].to_dict(), id="C-1", trial=True).score) == pytest.approx(
        expected_scores[0]
    )

    model_loading._passed_checks.clear()
    adapter = get_library(library.name)
    compute_outputs = adapter.compute_outputs
    monkeypatch.setattr(  # A release that routes a missing value differently. No training row has one.
        type(adapter),
        "compute_outputs",
        lambda _, booster, X, missing: compute_outputs(booster, X.fillna({"age": -9, "delay": 9}), missing),
    )
    with pytest.raises(UnavailableError, match="On its synthetic inputs, outputs differ"):
        analyst_ledger.load_model(1)


def test_runs_view_shows_what_a_callback_observed(analyst_ledger, library, rows):
    track_booster(analyst_ledger, library.name, *rows)
    with analyst_ledger.track("claims", learning_rate=0.7, seed=9) as live:
        live.stop("converged")
    columns = "algorithm, learning_rate, seed, row_count, source, learning_rate_basis, stop_basis"
    with closing(sqlite3.connect("ledger.db")) as connection:
        assert connection.execute(f"SELECT {columns} FROM runs ORDER BY run").fetchall() == [
            (library.name, "0.25", 3, 300, "track", "observed", "observed"),
            ("own-loop", "0.7", 9, None, "track", "declared", "declared"),
        ]


def test_identifiers_of_a_fit_find_a_row_of_an_array(analyst_ledger, library, rows):
    X, y, ids = rows[0].to_numpy(), rows[1].to_numpy(), rows[0].index.tolist()
    for invalid_ids in ("claim", ids[1:], [None, *ids[1:]], 7):
        with pytest.raises(InputError, match=r"^id "):
            analyst_ledger.fit(library.classifier(), X, y, id=invalid_ids)
    assert analyst_ledger.fit(library.classifier(), X, y, model="claims", id=ids).number == 1
    assert analyst_ledger.retrain(1, (X, y, ids)).number == 2
    for identifier in ("C-0000", "C-0007"):
        erasure = analyst_ledger.erase_subject(identifier, model="claims", reason="request")
        assert (erasure.complete, erasure.row_count) == (True, 2)
        with pytest.raises(InputError):
            analyst_ledger.erase_subject(identifier, model="claims", reason="request")
    assert analyst_ledger.reproduce(1, data=(X, y, ids)).verdict == "identical"
