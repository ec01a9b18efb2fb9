"""Forces each way of stopping on every trusted estimator and solver, and checks the record against unrecorded fits."""

import inspect
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.callback import FitCallback
from sklearn.cluster import KMeans
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    BaggingClassifier,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info, threadpool_limits

from ledger.backends.sklearn.allowlist import CLASSES
from ledger.backends.sklearn.determinism import use_single_thread
from ledger.backends.sklearn.families import TRAITS, import_object
from ledger.backends.sklearn.fit_warnings import ignore_warnings
from ledger.backends.sklearn.model_codec import load_predictor
from tests.backends.sklearn.fit_harness import RecordedFit, make_binary_data

pytestmark = pytest.mark.filterwarnings("ignore")

X, y = make_binary_data(80)
X[:, 1] += X[:, 0]
TARGETS = np.exp(0.5 * X[:, 0] + 0.3 * np.random.RandomState(1).randn(80))

NEWTON_SOLVERS = "auto lbfgs newton-cd newton-cd-gram newton-cg newton-cholesky"
RIDGE_SOLVERS = "auto cholesky lbfgs lsqr sag saga sparse_cg svd"
# The solvers whose stops were checked against scikit-learn's source. Check a new one before adding it.
REVIEWED_SOLVERS = {
    **dict.fromkeys(("LogisticRegression", "LogisticRegressionCV"), f"{NEWTON_SOLVERS} liblinear sag saga"),
    **dict.fromkeys(("PoissonRegressor", "GammaRegressor", "TweedieRegressor"), NEWTON_SOLVERS),
    **dict.fromkeys(("Ridge", "RidgeClassifier"), RIDGE_SOLVERS),
    **dict.fromkeys(("MLPClassifier", "MLPRegressor"), "adam lbfgs sgd"),
    **dict.fromkeys(("Lasso", "LassoCV", "ElasticNet", "ElasticNetCV"), "cyclic random"),
    **dict.fromkeys(("DBSCAN", "KNeighborsClassifier", "KNeighborsRegressor"), "auto ball_tree brute kd_tree"),
    "KMeans": "elkan lloyd",
    "LinearDiscriminantAnalysis": "eigen lsqr svd",
    "PCA": "arpack auto covariance_eigh full randomized",
    "TruncatedSVD": "arpack randomized",
}
FAST_PARAMS = {"hidden_layer_sizes": (3,), "learning_rate_init": 0.1, "cv": 2, "alphas": 2, "n_clusters": 4}
FAST_PARAMS |= {"n_components": 2, "min_samples_leaf": 5, "n_estimators": 4, "random_state": 0}


def list_solvers(estimator_class):
    """Return the (parameter, value) pairs that select a solver of `estimator_class` in the installed scikit-learn."""
    return [
        (name, option)
        for name, constraints in getattr(estimator_class, "_parameter_constraints", {}).items()
        if "solver" in name or name in ("algorithm", "selection", "optimizer")
        for constraint in constraints
        for option in sorted(getattr(constraint, "options", ()))
    ]


def iter_estimators():
    for path in sorted(TRAITS):
        estimator_class = import_object(path)
        for solver in list_solvers(estimator_class) or [None]:
            estimator = estimator_class(**dict([solver] if solver else []))
            name, defaults = estimator_class.__name__, estimator.get_params()
            params = {key: value for key, value in FAST_PARAMS.items() if key in defaults}
            if name == "RidgeCV":
                params = {}
            elif name == "LogisticRegressionCV":
                params |= {"alphas": [0.5, 1.0]}
            elif name in ("Lasso", "ElasticNet"):
                params |= {"alpha": 0.01}
            elif name.startswith("Ridge") and estimator.solver == "lbfgs":
                params |= {"positive": True}
            elif name == "LinearDiscriminantAnalysis":
                params = {}
            yield pytest.param(estimator.set_params(**params), id=f"{name}-{solver[1]}" if solver else name)


def get_limit_name(estimator):
    """Return the parameter that limits the iterations of `estimator`, if it has one."""
    if "Boost" in type(estimator).__name__ and hasattr(estimator, "n_estimators"):
        return "n_estimators"
    is_direct = getattr(estimator, "solver", None) in ("auto", "cholesky", "svd") and "Ridge" in repr(estimator)
    return "max_iter" if hasattr(estimator, "max_iter") and not is_direct else None


def select_estimators(predicate):
    return [case for case in iter_estimators() if predicate(case.values[0])]


def get_data(estimator):
    return np.abs(X) if type(estimator).__name__.endswith("NB") else X, TARGETS if is_regressor(estimator) else y


def copy_with(estimator, **params):
    return clone(estimator).set_params(**params)


def record_fit(estimator, **params):
    return RecordedFit(copy_with(estimator, **params), *get_data(estimator))


def fit_directly(estimator, data=None, **params):
    """Fit a copy of `estimator` without trainledger. Return its outputs, and the messages of its solver's warnings."""
    features, labels = data or get_data(estimator)
    with use_single_thread(), warnings.catch_warnings(record=True, action="always") as caught:
        model = copy_with(estimator, **params).fit(features, labels)
    methods = ("decision_function", "predict_proba", "transform", "predict")
    outputs = getattr(model, next(name for name in methods if hasattr(model, name)))(features)
    categories = (ConvergenceWarning, UserWarning)
    return outputs.tobytes(), [str(warning.message) for warning in caught if warning.category in categories]


def test_every_solver_of_installed_scikit_learn_was_reviewed():
    solvers = {path.rpartition(".")[2]: {value for _, value in list_solvers(import_object(path))} for path in TRAITS}
    expected = {name: set(values.split()) for name, values in REVIEWED_SOLVERS.items()}
    assert {name: values for name, values in solvers.items() if values} == expected


@pytest.mark.parametrize("name", ["HuberRegressor", "BayesianRidge", "FastICA", "MiniBatchKMeans"])
def test_trusted_class_without_traits_has_unknown_stop(name):
    [path] = [path for path in CLASSES - TRAITS.keys() if path.endswith(f".{name}")]
    with ignore_warnings():
        result = RecordedFit(import_object(path)(max_iter=1), *make_binary_data(40, 3)).fitted.result
    assert (result.reason, result.basis) == ("unknown", "unknown")


def test_every_class_with_traits_and_iteration_limit_has_stop_rule():
    for path in TRAITS:
        if "max_iter" in inspect.signature(import_object(path)).parameters:
            assert TRAITS[path].stop != "none", path


@pytest.mark.parametrize("estimator", select_estimators(lambda estimator: not get_limit_name(estimator)))
def test_estimator_without_iteration_limit_is_not_iterative(estimator):
    result = record_fit(estimator).result
    assert (result.reason, result.epoch) == ("not_iterative", None)


@pytest.mark.parametrize("estimator", select_estimators(get_limit_name))
def test_binding_limit_is_epoch_limit(estimator):
    limit_name = get_limit_name(estimator)
    estimator = copy_with(estimator, tol=1e-7) if hasattr(estimator, "tol") else estimator
    assert fit_directly(estimator, **{limit_name: 1})[0] != fit_directly(estimator, **{limit_name: 3})[0]
    run = record_fit(estimator, **{limit_name: 1})
    assert (run.result.reason, run.result.basis, run.result.epoch) == ("epoch_limit", "observed", 1)
    assert run.replay().verdict == "identical"


@pytest.mark.parametrize(
    "estimator", select_estimators(lambda estimator: get_limit_name(estimator) and "Boost" not in repr(estimator))
)
def test_met_criterion_is_converged_at_the_recorded_epoch(estimator):
    estimator = copy_with(estimator, max_iter=5000, tol=1e-3)
    outputs, messages = fit_directly(estimator)
    result = record_fit(estimator).result
    assert (result.reason, result.best_epoch, messages) == ("converged", None, [])
    if type(estimator).__name__.endswith("CV"):
        return  # A lower limit also changes the cross-validation.
    assert fit_directly(estimator, max_iter=result.epoch + 1) == (outputs, [])
    # With no spare iteration, some solvers do not test their criterion, and then warn. sparse_cg never warns.
    exact_outputs, exact_messages = fit_directly(estimator, max_iter=result.epoch)
    is_untested = exact_messages or getattr(estimator, "solver", None) == "sparse_cg"
    assert exact_outputs == outputs
    exact_reason = record_fit(estimator, max_iter=result.epoch).result.reason
    assert exact_reason == ("epoch_limit" if is_untested else "converged")


@pytest.mark.parametrize("estimator", select_estimators(lambda estimator: "newton-cg" in repr(estimator)))
def test_unreachable_tolerance_is_never_converged_after_failed_line_search(estimator):
    estimator = copy_with(estimator, tol=1e-300)
    messages, result = fit_directly(estimator)[1], record_fit(estimator).result
    if not type(estimator).__name__.endswith("CV"):
        assert result.reason == ("not_converged" if "Line Search failed" in messages else "epoch_limit")
    assert result.reason != "converged"


@pytest.mark.parametrize("solver", ["lbfgs", "newton-cg"])
def test_failed_line_search_is_not_converged(solver):
    # At this scale, the first step of lbfgs overflows.
    features = X * 1e150 if solver == "lbfgs" else X
    estimator = LogisticRegression(solver=solver, tol=0)
    messages = fit_directly(estimator, (features, y))[1]
    assert any("Line Search failed" in message or "ABNORMAL" in message for message in messages)
    run = RecordedFit(estimator, features, y)
    assert (run.result.reason, run.result.epoch) == ("not_converged", estimator.n_iter_[0])
    assert "line search" in run.result.evidence
    assert run.replay().verdict == "identical"


def test_newton_solver_that_recovers_with_lbfgs_is_converged():
    features, estimator = np.c_[X, X], LogisticRegression(solver="newton-cholesky", alpha=0)
    result = RecordedFit(estimator, features, y).result
    assert (result.reason, "fallback" in result.evidence) == ("converged", True)
    assert np.abs(features.T @ (estimator.predict_proba(features)[:, 1] - y)).max() / len(y) <= estimator.tol


@pytest.mark.parametrize(
    ("estimator", "reason"),
    [(Ridge(max_iter=1), "epoch_limit"), (Ridge(tol=1e-9), "converged"), (LinearRegression(), "converged")],
    ids=repr,
)
def test_sparse_least_squares_is_iterative(estimator, reason):
    result = RecordedFit(estimator, sparse.csr_array(X), TARGETS).result
    is_solution = np.allclose(estimator.coef_, clone(estimator).fit(X, TARGETS).coef_, atol=1e-5)
    assert (result.reason, is_solution) == (reason, reason == "converged")


def test_one_target_at_the_limit_makes_the_model_epoch_limit():
    estimator = Lasso(alpha=0.001, max_iter=2)
    result = RecordedFit(estimator, X, np.c_[TARGETS, np.zeros(80)]).result
    assert (result.reason, result.epoch, estimator.n_iter_[1] < 2) == ("epoch_limit", 2, True)


def test_k_means_reports_the_initialization_that_it_kept():
    for seed in range(5):
        estimator = KMeans(4, n_init=4, max_iter=4, random_state=seed)
        result = RecordedFit(estimator, X).result
        assert result.epoch == estimator.n_iter_
        assert result.reason == "converged" or (result.reason, result.epoch) == ("epoch_limit", 4)


@pytest.mark.parametrize(
    "estimator",
    select_estimators(lambda estimator: hasattr(estimator, "n_iter_no_change") and "lbfgs" not in repr(estimator)),
)
def test_validation_plateau_is_early_stopping_with_the_kept_epoch(estimator):
    limit_name = get_limit_name(estimator)
    params = {limit_name: 300, "n_iter_no_change": 3, "validation_fraction": 0.3, "tol": 1e-3, "early_stopping": True}
    estimator = copy_with(estimator, **{key: value for key, value in params.items() if hasattr(estimator, key)})
    run = record_fit(estimator)
    result, outputs = run.result, fit_directly(estimator)[0]
    assert (result.reason, run.replay().verdict) == ("early_stopping", "identical")
    assert result.epoch == getattr(
        run.plan.inputs.estimator, "n_iter_" if limit_name == "max_iter" else "n_estimators_"
    )
    assert fit_directly(estimator, **{limit_name: result.best_epoch})[0] == outputs
    assert result.best_epoch == 1 or fit_directly(estimator, **{limit_name: result.best_epoch - 1})[0] != outputs
    if isinstance(estimator, MLPClassifier | MLPRegressor):
        at_limit = record_fit(estimator, max_iter=result.epoch - 1).result
        assert at_limit.reason == "epoch_limit"
        assert (
            fit_directly(estimator, max_iter=at_limit.best_epoch)[0]
            == fit_directly(estimator, max_iter=at_limit.epoch)[0]
        )
    if "Boost" in repr(estimator):
        assert record_fit(estimator, **{limit_name: result.epoch}).result.reason == "early_stopping"


class StopAfter(FitCallback):
    def __init__(self, iteration_count):
        self.iteration_count = iteration_count

    def on_fit_task_end(self, estimator, context):
        return context.task_name == "lbfgs-iter" and context.task_id + 1 == self.iteration_count


@pytest.mark.parametrize(("iteration_count", "reason"), [(2, "manual_stop"), (99, "converged")])
def test_callback_is_the_reason_only_if_it_stopped_the_solver(iteration_count, reason):
    callback = StopAfter(iteration_count)
    estimator = LogisticRegression().set_callbacks(callback)
    run = RecordedFit(make_pipeline(StandardScaler(), estimator), X, y)
    assert (run.result.reason, run.result.epoch) == (reason, estimator.n_iter_[0])
    assert ("StopAfter" in run.result.evidence) == (reason == "manual_stop")
    assert run.replay().verdict == "identical"
    assert (load_predictor(run.fitted.model).final_step.coef_ == estimator.coef_).all()
    assert list(estimator._skl_callbacks) == [callback]


def test_nested_callback_stop_cannot_be_replayed():
    run = RecordedFit(BaggingClassifier(LogisticRegression().set_callbacks(StopAfter(1)), 2), X, y)
    assert run.replay().verdict == "cannot_replay"


@pytest.mark.parametrize("estimator_class", [GradientBoostingClassifier, GradientBoostingRegressor])
@pytest.mark.parametrize(("last_round", "reason"), [(3, "manual_stop"), (5, "manual_stop"), (6, "epoch_limit")])
def test_monitor_is_the_reason_only_if_it_stopped_the_boosting(estimator_class, last_round, reason):
    result = RecordedFit(
        estimator_class(n_estimators=5), X, y, monitor=lambda index, *_: index + 1 == last_round
    ).result
    assert (result.reason, result.epoch) == (reason, min(last_round, 5))


def test_adaboost_stops():
    assert RecordedFit(AdaBoostClassifier(), X, X[:, 0] > 0).result.reason == "converged"
    overflowed = RecordedFit(AdaBoostClassifier(learning_rate=1e4), X, y).result
    assert (overflowed.reason, overflowed.epoch) == ("not_converged", 1)
    booster = AdaBoostRegressor(LinearRegression(), loss="linear", learning_rate=3)
    run = RecordedFit(booster, X, TARGETS)
    kept_count = len(booster.estimators_)
    assert (run.result.reason, run.result.epoch, run.result.best_epoch) == ("not_converged", kept_count + 1, kept_count)
    assert len(run.fitted.curves[0].values) == kept_count


@pytest.mark.parametrize(("limits", "reason"), [([1], "epoch_limit"), ([1, 100], "converged")])
def test_search_has_the_stop_of_its_winner(limits, reason):
    search = GridSearchCV(PoissonRegressor(alpha=0), {"max_iter": limits}, cv=2)
    run = RecordedFit(search, X, TARGETS)
    assert (run.result.reason, run.result.epoch) == (reason, search.best_estimator_.n_iter_)
    assert run.replay().verdict == "identical"


def test_wrapper_has_the_stop_of_its_regressor():
    assert RecordedFit(TransformedTargetRegressor(Lasso(0.01, max_iter=1)), X, TARGETS).result.reason == "epoch_limit"


def test_stop_is_unknown_if_solver_is_not_observed(monkeypatch):
    monkeypatch.setattr("sklearn.linear_model._logistic._newton_cg", lambda x0, **_: (x0, 3))
    assert RecordedFit(LogisticRegression(solver="newton-cg"), X, y).result.reason == "unknown"


def test_worker_thread_overrides_thread_limit_of_caller():
    def list_thread_counts():
        with use_single_thread():
            return {pool["num_threads"] for pool in threadpool_info()}

    with threadpool_limits(2), ThreadPoolExecutor(1) as executor:
        assert executor.submit(list_thread_counts).result() == {1}
        assert {pool["num_threads"] for pool in threadpool_info()} == {2}


def test_concurrent_fits_keep_their_own_stops_and_restore_global_state():
    def fit_and_replay(max_iter):
        run = RecordedFit(LogisticRegression(max_iter=max_iter), X, y)
        return run.result.reason, run.replay().verdict

    def get_global_state():
        return list(warnings.filters), warnings.showwarning, [pool["num_threads"] for pool in threadpool_info()]

    original_state = get_global_state()
    with ThreadPoolExecutor(4) as executor:
        outcomes = list(executor.map(fit_and_replay, [1, 100] * 6))
    assert outcomes == [("epoch_limit", "identical"), ("converged", "identical")] * 6
    assert get_global_state() == original_state
