"""The callbacks for `xgboost.train` and `lightgbm.train` inside `track`, checked against the libraries' own results."""

import signal
from decimal import Decimal

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

from ledger import InputError, RuleError, verify_bundle
from ledger.store import heartbeats


def build_frame(row_count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "amount": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(size=row_count).round(3)),
            "region": pd.Categorical(rng.choice(["north", "south", "east"], row_count)),
            "grade": pd.Categorical(rng.choice([3, 7, 9], row_count)),
            "is_new": rng.random(row_count) < 0.5,
        }
    )
    margin = frame["amount"].fillna(0) + (frame["region"] == "east") + frame["is_new"] + rng.normal(size=row_count)
    return frame, (margin > 1).astype(int)


(X, Y), (TEST_X, TEST_Y) = build_frame(300, 0), build_frame(100, 1)
TEST_TABLE = TEST_X.assign(id=range(100), y=TEST_Y)
OBJECTIVES = {
    "xgboost": {"binary": "binary:logistic", "multiclass": "multi:softprob", "regression": "count:poisson"},
    "lightgbm": {"binary": "binary", "multiclass": "multiclass", "regression": "poisson"},
}


@pytest.fixture(params=OBJECTIVES)
def library(request):
    return request.param


def build_matrix(features, labels=None):
    return xgboost.DMatrix(features, labels, enable_categorical=True, nthread=1)


def train_booster(live, library, task="binary", *, rounds=5, features=X, on_round=None, early_stopping_rounds=None):
    """Train with the callback of `live`. `on_round` receives the number of each completed round before it does."""
    params = {"objective": OBJECTIVES[library][task], "eta": 0.4, "seed": 11, "nthread": 1}
    params |= {"num_class": 3} if task == "multiclass" else {}
    labels = Y + X["is_new"] if task == "multiclass" else Y
    if library == "xgboost":
        callbacks = [xgboost.callback.EarlyStopping(rounds=3, save_best=True)] if early_stopping_rounds else []
        evals = [(build_matrix(TEST_X, TEST_Y), "valid")] if features is X else []
        metric = on_round and (lambda *_: (on_round(), ("zero", 0))[1])
        return xgboost.train(
            params,
            build_matrix(features, labels),
            rounds,
            evals=evals,
            custom_metric=metric,
            verbose_eval=False,
            callbacks=[*callbacks, live.xgboost_callback()],
        )
    dataset = lightgbm.Dataset(features, labels)
    return lightgbm.train(
        params | {"verbose": -1, "early_stopping_rounds": early_stopping_rounds, "min_data_per_group": 5},
        dataset,
        rounds,
        valid_sets=[dataset.create_valid(TEST_X, TEST_Y)] if features is X else [],
        feval=on_round and (lambda *_: (on_round(), ("zero", 0, False))[1]),
        callbacks=[live.lightgbm_callback()],
    )


def predict_natively(booster, features=TEST_X):
    return booster.predict(build_matrix(features) if isinstance(booster, xgboost.Booster) else features)


def call_in_round(round_number, function):
    rounds = iter(range(1, 1000))
    return lambda: next(rounds) == round_number and function()


def test_observed_metadata_replaces_the_declared(analyst_ledger, library):
    with analyst_ledger.track("claims", learning_rate=9, seed=1) as live:
        booster = train_booster(live, library, rounds=200, early_stopping_rounds=3)
        live.stop("converged", metrics={"auc": 0.8})
    record = analyst_ledger.record(live.number)
    best_round = booster.best_iteration + (library == "xgboost")
    assert (record.algorithm, record.rows, record.seed, record.declared_metrics) == (library, 300, 11, {"auc": 0.8})
    assert (record.learning_rate, record.learning_rate_basis) == (Decimal("0.4"), "observed")
    expected_start = Y.mean() if library == "xgboost" else np.log(Y.mean() / (1 - Y.mean()))
    assert float(record.initial_weights[0]) == pytest.approx(expected_start, abs=1e-6)
    assert analyst_ledger.weights(1)["weights"][0] == float(record.initial_weights[0])
    stop = record.stop
    assert (stop.reason, stop.basis) == ("early_stopping", "observed")
    assert (stop.epoch, stop.best_epoch, len(record.curves[0].values)) == (best_round + 3, best_round, best_round + 3)
    assert (record.replayable, record.data, record.observed_library) == (False, None, library)
    assert np.array_equal(analyst_ledger.score(1, TEST_TABLE, id="id")["score"], predict_natively(booster))


def test_run_is_evaluated_shifted_scored_explained_and_exported(analyst_ledger, library):
    with analyst_ledger.track("claims", task="binary") as live:
        scores = predict_natively(train_booster(live, library))
    TEST_TABLE.to_csv("test.csv", index=False)
    evaluation = analyst_ledger.evaluate(1, "test.csv", label="y")
    assert evaluation.confusion.tp == ((scores > 0.5) & (TEST_Y == 1)).sum()
    analyst_ledger.shift(1, threshold="0.3", reason="reason")
    assert analyst_ledger.record(1).measured.confusion.tp == ((scores > 0.3) & (TEST_Y == 1)).sum()
    assert np.array_equal(analyst_ledger.score(1, "test.csv", id="id")["score"], scores)
    assert all(name in analyst_ledger.explain(7).to_text() for name in X.columns)
    assert analyst_ledger.reproduce(1).verdict == "cannot_replay"
    assert analyst_ledger.verify().ok
    analyst_ledger.export(1, "run.zip")
    assert verify_bundle("run.zip").ok
    assert analyst_ledger.record(1, lang="tr").to_text()


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_task_is_that_of_the_objective(analyst_ledger, library, task):
    with analyst_ledger.track("claims") as live:
        outputs = predict_natively(train_booster(live, library, task))
    record = analyst_ledger.record(1)
    assert (record.task, record.threshold, record.stop.reason) == (task, None, "epoch_limit")
    predictions = analyst_ledger.score(1, TEST_TABLE, id="id")["prediction"].astype(float)
    assert np.array_equal(predictions, outputs.argmax(axis=1) if task == "multiclass" else outputs)
    assert analyst_ledger.evaluate(1, TEST_TABLE, label="y").rows == 100


def test_model_of_an_array_scores_an_array(analyst_ledger, library):
    features = X[["amount", "is_new"]].to_numpy(float)
    with analyst_ledger.track("claims") as live:
        scores = predict_natively(train_booster(live, library, features=features), features)
    assert analyst_ledger.evaluate(1, (features, Y)).confusion.tp == ((scores > 0.5) & (Y == 1)).sum()


def test_signal_ends_on_a_round_and_keeps_the_model(analyst_ledger, library):
    interrupt = call_in_round(3, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt), analyst_ledger.track("claims") as live:
        booster = train_booster(live, library, rounds=50, on_round=interrupt)
    stop = analyst_ledger.record(1).stop
    assert (stop.reason, stop.trigger, stop.epoch, stop.has_model) == ("manual_stop", "interrupt", 3, True)
    assert np.array_equal(analyst_ledger.score(1, TEST_TABLE, id="id")["score"], predict_natively(booster))


def test_stop_request_ends_on_a_round_and_keeps_the_model(analyst_ledger, library):
    with analyst_ledger.track("claims") as live:

        def request_stop():
            live._run.stop_request = heartbeats.StopRequest("colleague", "enough")

        train_booster(live, library, rounds=50, on_round=call_in_round(2, request_stop))
    stop = analyst_ledger.record(1).stop
    assert (stop.reason, stop.by, stop.why, stop.epoch, stop.has_model) == (
        "manual_stop",
        "colleague",
        "enough",
        2,
        True,
    )


def test_exception_during_training_is_a_failure(analyst_ledger, library):
    with pytest.raises(ZeroDivisionError), analyst_ledger.track("claims") as live:
        train_booster(live, library, on_round=call_in_round(3, lambda: 1 / 0))
    record = analyst_ledger.record(1)
    assert (record.stop.reason, record.stop.epoch, record.stop.has_model) == ("failed", 2, False)
    assert record.curves[0].epochs == [1, 2]


def test_second_training_call_is_rejected_and_the_first_is_kept(analyst_ledger, library):
    with pytest.raises(RuleError), analyst_ledger.track("claims") as live:
        train_booster(live, library, rounds=2)
        train_booster(live, library, rounds=4)
    stop = analyst_ledger.record(1).stop
    assert (stop.reason, stop.epoch, stop.has_model) == ("epoch_limit", 2, True)


def test_objective_that_contradicts_the_declared_task_is_rejected(analyst_ledger, library):
    with pytest.raises(InputError) as raised, analyst_ledger.track("claims", task="regression") as live:
        train_booster(live, library)
    assert (raised.value.parameter, analyst_ledger.record(1).stop.reason) == ("task", "failed")
