"""What the record says about a booster, compared with what the library itself reports."""

import json
import math
import signal
import sqlite3
from contextlib import closing

import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    AdaBoostClassifier,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
)
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ledger import InputError, Ledger
from ledger.backends.boosting import fitting
from ledger.backends.boosting.backend import BoosterBackend
from ledger.cli.framework import cli
from tests.support.boosters import LIBRARIES, build_rows

X, Y = build_rows()
CASES = X.assign(case=range(len(X)))
VALIDATION = build_rows(100, seed=1)
XGBOOST, LIGHTGBM = LIBRARIES["xgboost"], LIBRARIES["lightgbm"]


def get_stop(record):
    return record.stop.reason, record.stop.epoch, record.stop.best_epoch


def get_curves(record):
    return {curve.name: curve.values for curve in record.curves}


def test_defaults_are_observed(analyst_ledger, library):
    weights = np.linspace(1, 3, len(Y))
    record = analyst_ledger.fit(estimator := library.classifier(), X, Y, sample_weight=weights, seed=7)
    share = np.average(Y, weights=weights)
    expected = {"xgboost": ("0.3", share), "lightgbm": ("0.1", math.log(share / (1 - share)))}[library.name]
    assert (str(record.learning_rate), float(*record.initial_weights)) == (expected[0], pytest.approx(expected[1]))
    assert (record.learning_rate_basis, record.initial_weights_basis, record.stop.basis) == ("observed",) * 3
    assert (record.algorithm, record.seed, get_stop(record)) == (library.name, 7, ("epoch_limit", 8, None))
    assert record.stop.errors == (estimator.predict(X) != Y).sum()
    probabilities = estimator.predict_proba(X)[np.arange(len(Y)), Y]
    (curve,) = get_curves(record).values()
    assert (len(curve), curve[-1]) == (8, pytest.approx(np.average(-np.log(probabilities), weights=weights), 1e-5))
    with closing(sqlite3.connect("ledger.db")) as connection:
        row = connection.execute("SELECT learning_rate, seed, stop_epoch, initial_weights FROM runs").fetchone()
    assert (*row[:3], json.loads(row[3])) == (expected[0], 7, 8, [str(*record.initial_weights)])


def test_lightgbm_initial_scores_are_those_that_it_logs(analyst_ledger, capsys):
    y = np.digitize(X["amount"], [-1, 0.2])
    record = analyst_ledger.fit(LIGHTGBM.classifier(verbose=1, class_weight={0: 3, 1: 1, 2: 1}), X, y)
    logged = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines() if "from score" in line]
    assert list(map(float, record.initial_weights)) == pytest.approx(logged, abs=1e-6)


@pytest.mark.parametrize(
    ("estimator", "learning_rate", "seed", "initial"),
    [
        (XGBOOST.classifier(eta=0.2, seed=3, base_score=0.25), "0.2", 3, 0.25),
        (XGBOOST.classifier(eta=0.2, learning_rate=0.05, seed=3, random_state=4, base_score=0.5), "0.05", 3, 0.5),
        # The default of the argument `learning_rate` overrides its aliases.
        (LIGHTGBM.classifier(eta=0.3, seed=5, random_state=6, boost_from_average=False), "0.1", 5, 0),
        (LIGHTGBM.classifier(learning_rate=0.123456789, random_seed=8, boost_from_average=False), "0.123456789", 8, 0),
    ],
)
def test_aliases_resolve_as_in_library(analyst_ledger, estimator, learning_rate, seed, initial):
    record = analyst_ledger.fit(estimator, X, Y)
    assert (str(record.learning_rate), record.seed, record.initial_weights) == (learning_rate, seed, [initial])
    assert analyst_ledger.reproduce(1).verdict == "identical"


def test_generator_is_replaced_by_recorded_seed(analyst_ledger, library):
    params = {"colsample_bytree": 0.5}
    record = analyst_ledger.fit(estimator := library.classifier(random_state=np.random.RandomState(9), **params), X, Y)
    expected = library.classifier(random_state=record.seed, **params).fit(X, Y).predict_proba(X)
    assert estimator.predict_proba(X).tolist() == expected.tolist()


@pytest.mark.parametrize("is_callback", [False, True])
def test_early_stopping_gives_last_and_kept_round(analyst_ledger, library, is_callback):
    params, fit_params = {"early_stopping_rounds": 3}, library.validate_on(*VALIDATION)
    if is_callback and library is XGBOOST:
        params = {"callbacks": [xgboost.callback.EarlyStopping(rounds=3, save_best=True)]}
    elif is_callback:
        params, fit_params = {}, fit_params | {"callbacks": [lightgbm.early_stopping(3, verbose=False)]}
    estimator = library.classifier(n_estimators=200, learning_rate=0.3, **params)
    record = analyst_ledger.fit(estimator, X, Y, **fit_params)
    ((losses,),) = (series.values() for series in estimator.evals_result_.values())
    assert get_stop(record) == ("early_stopping", len(losses), np.argmin(losses) + 1)
    assert list(get_curves(record).values()) == [losses]
    assert analyst_ledger.score(1, CASES, id="case")["score"].tolist() == estimator.predict_proba(X)[:, 1].tolist()
    assert analyst_ledger.reproduce(1).verdict == "identical"


def test_limit_before_early_stopping_keeps_best_round(analyst_ledger, library):
    estimator = library.classifier(n_estimators=20, learning_rate=0.5, early_stopping_rounds=50)
    record = analyst_ledger.fit(estimator, X, Y, **library.validate_on(*VALIDATION))
    (losses,) = get_curves(record).values()
    assert get_stop(record) == ("epoch_limit", 20, np.argmin(losses) + 1)


def list_flag_codes_in_use(ledger, run):
    ledger.deploy(run, without_approval=True, reason="trial")
    return [flag.code for flag in ledger.check().flags]


@pytest.mark.parametrize("has_early_stopping", [False, True])
def test_limit_is_unconverged_only_with_early_stopping(analyst_ledger, library, has_early_stopping):
    estimator = library.classifier(n_estimators=2, early_stopping_rounds=5 if has_early_stopping else None)
    record = analyst_ledger.fit(estimator, X, Y, model="claims", **library.validate_on(*VALIDATION))
    assert record.stop.reason == "epoch_limit"
    assert ("in_use_not_converged" in list_flag_codes_in_use(analyst_ledger, record)) is has_early_stopping


@pytest.mark.parametrize("round_count", [29, 30])
@pytest.mark.parametrize("early_stopping_rounds", [None, 20])
def test_rounds_without_a_split_do_not_hide_early_stopping(analyst_ledger, early_stopping_rounds, round_count):
    # A split needs 50 rows, which only some of the bagged samples of 100 rows have.
    bagging = {"subsample": 0.5, "subsample_freq": 1, "min_child_samples": 25, "learning_rate": 0.01}
    estimator = LIGHTGBM.classifier(n_estimators=round_count, early_stopping_rounds=early_stopping_rounds, **bagging)
    fit_params = LIGHTGBM.validate_on(*VALIDATION)
    record = analyst_ledger.fit(estimator, *VALIDATION, model="claims", seed=1, **fit_params)
    assert record.stop.reason == "epoch_limit"
    assert 1 < estimator.booster_.num_trees() < round_count
    assert ("in_use_not_converged" in list_flag_codes_in_use(analyst_ledger, record)) is bool(early_stopping_rounds)


@pytest.mark.parametrize(
    ("estimator", "is_flagged"),
    [
        (make_pipeline(StandardScaler(), AdaBoostClassifier(n_estimators=2)), False),
        (GradientBoostingClassifier(n_estimators=2), False),
        (GradientBoostingClassifier(n_estimators=2, n_iter_no_change=5), True),
        (HistGradientBoostingClassifier(max_iter=2), False),
        (HistGradientBoostingClassifier(max_iter=2, early_stopping=True), True),
        (HistGradientBoostingClassifier(max_iter=2, early_stopping=np.False_), False),
        (FixedThresholdClassifier(make_pipeline(HistGradientBoostingClassifier(max_iter=2)), threshold=0.3), False),
        (FixedThresholdClassifier(HistGradientBoostingClassifier(max_iter=2, early_stopping=True)), True),
        (TunedThresholdClassifierCV(GradientBoostingClassifier(n_estimators=2), cv=2), False),
        (TransformedTargetRegressor(GradientBoostingRegressor(n_estimators=2)), False),
        (GridSearchCV(GradientBoostingClassifier(n_estimators=2), {"n_iter_no_change": [5]}, cv=2), True),
    ],
)
def test_limit_of_scikit_learn_booster_is_unconverged_only_with_early_stopping(analyst_ledger, estimator, is_flagged):
    record = analyst_ledger.fit(estimator, X, Y, model="claims")
    assert record.stop.reason == "epoch_limit"
    assert ("in_use_not_converged" in list_flag_codes_in_use(analyst_ledger, record)) is is_flagged


@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
def test_training_rows_among_validation_sets_replay(analyst_ledger, library):
    estimator = library.classifier(n_estimators=50, early_stopping_rounds=2)
    record = analyst_ledger.fit(estimator, X, Y, eval_set=[(X, Y), VALIDATION])
    assert (len(record.curves), analyst_ledger.reproduce(1).verdict) == (2, "identical")


def test_learning_rate_schedule_is_recorded_and_replayed(analyst_ledger, library):
    rates = [0.4, 0.35, 0.3, 0.25, 0.2, 0.15, 0.1, 0.05]
    if library is XGBOOST:  # Its scheduler sets the rate after a round, for the next one.
        callback = xgboost.callback.LearningRateScheduler([*rates[1:], 0])
        record = analyst_ledger.fit(library.classifier(learning_rate=0.4, subsample=0.7, callbacks=[callback]), X, Y)
    else:
        record = analyst_ledger.fit(library.classifier(), X, Y, callbacks=[lightgbm.reset_parameter(eta=rates)])
    assert (float(record.learning_rate), record.learning_rate_schedule) == (0.4, "callback")
    assert get_curves(record)["learning_rate"] == rates
    assert analyst_ledger.reproduce(1).verdict == "identical"


def test_interrupt_ends_on_round_and_keeps_model(analyst_ledger, library):
    def interrupt(epoch, *_):
        if epoch == 3:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        analyst_ledger.train(X.assign(fraud=Y), "fraud", algorithm=library.name, on_progress=interrupt)
    record = analyst_ledger.record(1)
    assert (get_stop(record), record.stop.trigger) == (("manual_stop", 3, None), "interrupt")
    expected = library.classifier(n_estimators=3).fit(X, Y).predict_proba(X)[:, 1]
    assert analyst_ledger.score(1, CASES, id="case")["score"].tolist() == expected.tolist()
    assert analyst_ledger.reproduce(1).verdict == "identical"


def test_command_line_trains_booster(library, capsys, working_directory):
    X.assign(fraud=Y).to_csv("claims.csv", index=False)
    arguments = f"train claims.csv --label fraud --algorithm {library.name} --param n_estimators=3 --json"
    cli.main(arguments.split(), prog_name="trainledger", standalone_mode=False)
    assert json.loads(capsys.readouterr().out)["stop"]["epoch"] == 3


def test_own_callback_is_manual_stop_without_trigger(analyst_ledger):
    class StopAfterFour(xgboost.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            return epoch == 3

    estimator = XGBOOST.classifier(callbacks=(callbacks := [StopAfterFour()]))
    record = analyst_ledger.fit(estimator, X, Y)
    assert (get_stop(record), record.stop.trigger, estimator.callbacks) == (("manual_stop", 4, None), None, callbacks)
    assert analyst_ledger.reproduce(1).verdict == "identical"


def test_rounds_without_split_add_no_tree(analyst_ledger):
    record = analyst_ledger.fit(estimator := LIGHTGBM.classifier(n_estimators=60, min_split_gain=12), X, Y)
    assert get_stop(record) == ("epoch_limit", 60, estimator.booster_.num_trees())


def test_continued_model_cannot_replay(analyst_ledger, library):
    earlier = library.classifier().fit(X, Y)
    fit_params = {"xgb_model" if library is XGBOOST else "init_model": earlier}
    record = analyst_ledger.fit(estimator := library.classifier(), X, Y, **fit_params)
    assert (record.initial_weights_origin, record.initial_weights, record.stop.epoch) == ("warm_start", None, 8)
    assert analyst_ledger.score(1, CASES, id="case")["score"].tolist() == estimator.predict_proba(X)[:, 1].tolist()
    assert analyst_ledger.reproduce(1).verdict == "cannot_replay"


def test_row_offsets_replace_initial_prediction(analyst_ledger, library):
    fit_params = {"base_margin" if library is XGBOOST else "init_score": np.linspace(-1, 1, len(Y))}
    record = analyst_ledger.fit(library.classifier(), X, Y, **fit_params)
    assert (record.initial_weights_origin, record.initial_weights) == ("row_offsets", None)
    assert analyst_ledger.reproduce(1).verdict == "identical"


def test_cached_outputs_with_row_offsets_are_not_recorded(analyst_ledger, monkeypatch):
    monkeypatch.setattr(fitting, "MIN_CACHED_ROWS", 0)
    rows, labels = build_rows(2000)
    offsets = np.arange(2000) % 2 * 3.0  # 0 in every row of the sample that checks the cached outputs.
    record = analyst_ledger.fit(estimator := LIGHTGBM.classifier(), rows, labels, init_score=offsets)
    assert record.stop.errors == (estimator.predict(rows) != labels).sum()


def test_raw_scores_give_same_errors_for_either_positive_class(analyst_ledger):
    def compute_gradients(y_true, scores):
        probabilities = 1 / (1 + np.exp(-scores))
        return probabilities - y_true, probabilities * (1 - probabilities)

    for positive in (0, 1):
        estimator = LIGHTGBM.classifier(objective=compute_gradients)
        record = analyst_ledger.fit(estimator, X, Y, positive=positive)
        assert record.stop.errors == ((estimator.predict(X, raw_score=True) > 0) != Y).sum()


def test_booster_in_search_claims_no_observed_stop(analyst_ledger, library):
    record = analyst_ledger.fit(GridSearchCV(library.classifier(), {"learning_rate": [0.2]}, cv=2), X, Y)
    assert (record.stop.reason, record.initial_weights_basis) == ("unknown", "unknown")
    assert (record.learning_rate_basis, record.replayable) == ("declared", False)


def test_run_of_earlier_version_still_opens(analyst_ledger, library, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(BoosterBackend, "supports_estimator", lambda *_: False)
        analyst_ledger.fit(library.classifier(), X, Y)
    with Ledger("ledger.db") as ledger:
        record = ledger.record(1)
        assert (record.stop.reason, record.scoring_blocker.code) == ("unknown", "not_stored")
        assert (ledger.reproduce(1).verdict, ledger.verify().problems) == ("cannot_replay", [])


@pytest.mark.parametrize(
    "options",
    [
        {"params": {"max_dept": 3}},
        {"params": {"n_estimators": 0}},
        {"params": {"subsample": 7}},
        {"params": {"objective": "nonsense"}},
        {"params": {"eta": 0.1, "learning_rate": 0.2}},
        {"params": {"eta": 0.1}, "learning_rate": "0.2"},
        {"params": {"seed": 1}, "seed": 2},
        {"params": {"early_stopping_rounds": 3, "validation_fraction": 2}},
        {"params": {"early_stopping_rounds": 3, "validation_fraction": 0.001}},
        {"params": {"machines": "host:1"}},
        {"stop_at_epoch": 3},
    ],
)
def test_invalid_option_records_nothing(analyst_ledger, library, options, tmp_path):
    with pytest.raises(InputError):
        analyst_ledger.train(X.assign(fraud=Y), "fraud", algorithm=library.name, **options)
    assert not (tmp_path / "ledger.db").exists()
