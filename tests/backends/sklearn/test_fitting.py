import json
import signal
import warnings
from decimal import Decimal

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.cluster import KMeans
from sklearn.decomposition import FastICA
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression, Perceptron, SGDClassifier
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.svm import SVC

from ledger.backends.array_codec import unpack_weights
from ledger.backends.sklearn.fitted_estimator import fit_estimator
from ledger.backends.sklearn.fitting import plan_fit
from ledger.errors import InputError
from tests.backends.sklearn.fit_harness import RecordedFit, load_sonar, make_binary_data

X, y = make_binary_data()


def to_floats(decimals):
    return list(map(float, decimals))


def test_perceptron_records_initial_weights_and_final_error_count():
    X, y = load_sonar()
    weights = np.linspace(-1, 1, 60)
    model = Perceptron()
    run = RecordedFit(model, X, y, coef_init=weights)
    assert to_floats(run.start.weights) == weights.tolist() == np.linspace(-1, 1, 60).tolist()
    assert (run.start.origin, run.start.learning_rate, run.start.bias) == ("given", 1, 0)
    assert (run.result.reason, run.result.epoch) == ("converged", model.n_iter_)
    assert "plateau" in run.result.evidence
    assert run.result.errors == (model.predict(X) != y).sum() > 0
    assert to_floats(run.result.weights) == Perceptron().fit(X, y, coef_init=weights.copy()).coef_[0].tolist()
    assert (run.replay().verdict, run.plan.recipe_contains_rows) == ("identical", False)


@pytest.mark.parametrize("solver", ["lbfgs", "liblinear", "newton-cg", "sag"])
@pytest.mark.filterwarnings("ignore")
def test_logistic_regression_starts_at_zero(solver):
    start = plan_fit(LogisticRegression(solver=solver), X, y, {}, 1).start
    assert (start.origin, start.weights, start.learning_rate_basis) == ("zeros", (0,) * 4, "not_applicable")
    # With no gradient at zero, a solver that starts at zero stays there.
    mirrored = LogisticRegression(solver=solver, max_iter=0 if solver == "sag" else 1)
    assert np.abs(mirrored.fit(np.vstack([X, X]), np.r_[y, 1 - y]).coef_).max() < 1e-12


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("params", [{}, {"solver": "lbfgs"}, {"early_stopping": True, "activation": "logistic"}])
def test_recorded_mlp_initial_weights_match_actual(monkeypatch, params, dtype):
    network = MLPClassifier((5, 3), max_iter=3, **params)
    plan = plan_fit(make_pipeline(PolynomialFeatures(), network), X.astype(dtype), y + (X[:, 1] > 0), {}, 3)
    actual_arrays, init_coef = [], MLPClassifier._init_coef

    def record_call(*arguments):
        layer = init_coef(*arguments)
        actual_arrays.extend(array.copy() for array in layer)
        return layer

    monkeypatch.setattr(MLPClassifier, "_init_coef", record_call)
    fit_estimator(plan)
    assert plan.start.arrays.shapes == ((15, 5), (5,), (5, 3), (3,), (3, 3), (3,))
    for recorded, actual in zip(unpack_weights(plan.start_weights).values(), actual_arrays, strict=True):
        np.testing.assert_array_equal(recorded, actual, strict=True)


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("fit_params", [{}, {"sample_weight": np.arange(120.0)}])
def test_recorded_k_means_initial_centroids_match_actual(monkeypatch, init, fit_params):
    plan = plan_fit(KMeans(5, init=init, n_init=1), X + 100, None, fit_params, 11)
    actual_centroids, init_centroids = [], KMeans._init_centroids

    def record_call(*arguments, **options):
        actual_centroids.append(init_centroids(*arguments, **options))
        return actual_centroids[0].copy()

    monkeypatch.setattr(KMeans, "_init_centroids", record_call)
    fit_estimator(plan)
    recorded = unpack_weights(plan.start_weights)["cluster_centers"]
    np.testing.assert_array_equal(recorded - (X + 100).mean(axis=0), actual_centroids[0])
    assert plan.start.weights is None
    assert plan.start_weights_contain_rows


def test_centroids_are_unknown_with_multiple_initializations():
    plan = plan_fit(KMeans(3, n_init=4), X, None, {}, 1)
    assert (plan.start.weights_basis, plan.start_weights) == ("unknown", None)


@pytest.mark.parametrize("to_container", [np.array, np.ndarray.tolist])
def test_row_data_in_parameters_is_excluded_from_entry(to_container):
    run = RecordedFit(KMeans(2, init=to_container(X[:2])), X, sample_weight=to_container(np.abs(X[:, 0])))
    assert repr(float(abs(X[0, 0])))[:10] not in json.dumps(run.plan.params) + repr(run.start)
    assert run.plan.recipe_contains_rows
    assert run.replay().verdict == "identical"


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(max_iter=2),
        MLPClassifier(max_iter=2),
        MLPClassifier(max_iter=2, solver="lbfgs"),
        SVC(max_iter=2),
        KMeans(max_iter=2),
        GaussianMixture(4, max_iter=2, tol=1e-9),
        AdaBoostClassifier(n_estimators=2),
        Perceptron(max_iter=2, tol=None),
        make_pipeline(StandardScaler(), SGDClassifier(max_iter=2)),
    ],
    ids=repr,
)
@pytest.mark.parametrize("warning_filter", ["ignore", "error"])
def test_exhausted_iteration_limit_is_epoch_limit_without_warning(estimator, warning_filter):
    with warnings.catch_warnings(action=warning_filter, category=ConvergenceWarning):
        result = RecordedFit(clone(estimator), X, y).result
    assert (result.reason, result.basis, result.epoch) == ("epoch_limit", "observed", 2)


def test_transformer_warning_is_emitted_and_not_used_as_stop_reason():
    with pytest.warns(ConvergenceWarning, match="FastICA"):
        assert RecordedFit(make_pipeline(FastICA(max_iter=1), LogisticRegression()), X, y).result.reason == "converged"


@pytest.mark.parametrize("is_search", [False, True])
@pytest.mark.filterwarnings("ignore")
def test_keyboard_interrupt_in_mlp_propagates(monkeypatch, is_search):
    network = MLPClassifier()
    plan = plan_fit(GridSearchCV(network, {"alpha": [1]}) if is_search else network, X, y, {}, 1)
    monkeypatch.setattr(MLPClassifier, "_update_no_improvement_count", lambda *_: signal.raise_signal(signal.SIGINT))
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        fit_estimator(plan)
    signal.signal(signal.SIGINT, previous_handler)


def test_mlp_loss_is_recorded_per_epoch():
    network = MLPClassifier(max_iter=4, learning_rate_init=0.01)
    run = RecordedFit(network, X, y)
    [loss] = run.fitted.curves
    assert (loss.name, loss.epochs, list(loss.values)) == ("loss", (1, 2, 3, 4), network.loss_curve_)
    assert (run.start.learning_rate, run.start.schedule) == (Decimal("0.01"), "adam")


def test_learning_rate_ignored_by_schedule_is_not_recorded():
    start = plan_fit(SGDClassifier(eta0=0.5), X, y, {}, 1).start
    assert (start.learning_rate, start.schedule) == (None, "optimal")


def test_unset_seeds_are_set_inside_search():
    forest, folds = RandomForestClassifier(3), KFold(2, shuffle=True)
    grid = {"logisticregression": [forest]}
    run = RecordedFit(GridSearchCV(make_pipeline(LogisticRegression()), grid, cv=folds), X, y, seed=5)
    assert (run.plan.seed, forest.random_state, folds.random_state) == (5, 5, 5)
    assert run.replay().verdict == "identical"


@pytest.mark.parametrize("make_random_state", [lambda: 42, lambda: np.random.RandomState(42)])
def test_explicit_random_state_gives_same_model_as_direct_fit(make_random_state):
    forest = RandomForestClassifier(3, random_state=make_random_state())
    assert RecordedFit(forest, X, y).plan.seed == 42
    expected_forest = RandomForestClassifier(3, random_state=make_random_state()).fit(X, y)
    np.testing.assert_array_equal(forest.predict_proba(X), expected_forest.predict_proba(X))


def test_used_random_state_is_replaced_by_reproducible_seed():
    rng = np.random.RandomState(42)
    rng.rand()
    forest = RandomForestClassifier(3, random_state=rng)
    run = RecordedFit(forest, X, y)
    assert run.plan.seed == forest.random_state != 42
    assert run.replay().verdict == "identical"


def test_warm_start_records_previous_weights():
    model = LogisticRegression(warm_start=True)
    first, second = RecordedFit(model, X[:50], y[:50]), RecordedFit(model, X, y)
    assert (first.start.origin, second.start.origin) == ("zeros", "warm_start")
    assert (second.start.weights, second.start.bias) == (first.result.weights, first.result.bias)
    assert (first.replay().verdict, second.replay().verdict) == ("identical", "cannot_replay")


def test_in_place_estimator_does_not_modify_input():
    X_copy = X.copy()
    run = RecordedFit(make_pipeline(StandardScaler(copy=False), LinearRegression()), X_copy, y)
    np.testing.assert_array_equal(X_copy, X)
    assert run.replay().verdict == "identical"


class InconsistentClassifier(ClassifierMixin, BaseEstimator):
    """`predict` contradicts `predict_proba`."""

    def __init__(self, api_key="hunter2"):
        self.api_key = api_key

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.tile([0.6, 0.4], (len(X), 1))

    def predict(self, X):
        return np.ones(len(X), dtype=int)


def test_custom_class_is_recorded_with_unknown_metadata():
    run = RecordedFit(InconsistentClassifier(), X, y)
    assert (run.plan.algorithm, run.plan.classes, run.fitted.model) == ("InconsistentClassifier", ("0", "1"), None)
    assert {run.start.learning_rate_basis, run.start.weights_basis, run.result.reason, run.result.basis} == {"unknown"}
    assert b"hunter2" not in run.plan.recipe
    assert not run.fitted.follows_default_threshold
    assert "InconsistentClassifier is not on the fixed list" in run.replay().detail


@pytest.mark.parametrize(
    ("estimator", "labels", "parameter", "message"),
    [
        (LogisticRegression, y, "estimator", "got the class LogisticRegression"),
        ("svm", y, "estimator", "got a str"),
        (SVC(), None, "y", "requires labels"),
        (SVC(), X[:, 0], "y", "fractions"),
        (SVC(), ["a", None] * 60, "y", "row 2"),
        (SVC(random_state=-1), y, "estimator", "random_state .* got -1"),
    ],
)
def test_plan_fit_rejects_invalid_argument(estimator, labels, parameter, message):
    with pytest.raises(InputError, match=message) as raised:
        plan_fit(estimator, X, labels, {}, 1)
    assert raised.value.parameter == parameter


def test_invalid_rows_raise_in_fit_not_in_plan():
    plan = plan_fit(MLPClassifier(), np.full_like(X, np.nan), y, {}, 1)
    with pytest.raises(ValueError, match="NaN"):
        fit_estimator(plan)
