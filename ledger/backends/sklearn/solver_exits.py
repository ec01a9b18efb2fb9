"""Observes how scikit-learn's solvers terminate. Most estimators discard that status, or report it only as a warning.

`sys.monitoring` reports each return from a function in `_READERS`, without replacing or slowing any other code. These
functions are private: if a release renames one, or a variable that its reader needs, the stop reason is "unknown".
"""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from operator import attrgetter
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from ledger.backends.sklearn.introspection import get_traits
from ledger.core.locks import create_fork_safe_lock
from ledger.schema.training_metadata import StopReason

_UNRESERVED_TOOL_IDS = (3, 4)
_CALLBACK_STATUS = 99  # The status of `scipy.optimize.minimize` after its callback raised StopIteration.


class SolverExit(NamedTuple):
    """How one call of a solver ended. `inertia` identifies one among the initializations of K-Means.

    `row_arrays` has an array for the training rows and one for the validation rows: their indices after a split, and
    their raw predictions after histogram boosting.
    """

    reason: StopReason
    epoch: int | None
    detail: str
    best_epoch: int | None = None
    inertia: float | None = None
    row_arrays: tuple[Any, Any] | None = None


# The exits during the `fit` of each estimator, oldest first. The keys are weak because a search discards its clones.
SolverLog: TypeAlias = WeakKeyDictionary[Any, list[SolverExit]]
# Takes the local variables of the returning function, and its return value.
_Reader: TypeAlias = Callable[[Mapping[str, Any], Any], SolverExit]

_lock = create_fork_safe_lock()
_active_logs: dict[int, SolverLog] = {}
_readers_by_code: dict[CodeType, _Reader] = {}


@contextmanager
def observe_solvers() -> Iterator[SolverLog]:
    """Log the solver exits of every estimator that is fitted in this process until the context exits."""
    with _lock:
        for module_name, function_name in _READERS:
            if module_name in sys.modules:  # An estimator's module imports its solvers.
                _monitor_function(module_name, function_name)
    log: SolverLog = WeakKeyDictionary()
    _active_logs[id(log)] = log
    try:
        yield log
    finally:
        del _active_logs[id(log)]


@cache
def _acquire_tool_id() -> int | None:
    for tool_id in _UNRESERVED_TOOL_IDS:
        with suppress(ValueError):  # Another tool has this identifier.
            sys.monitoring.use_tool_id(tool_id, "trainledger")
            sys.monitoring.register_callback(tool_id, sys.monitoring.events.PY_RETURN, _handle_return)
            return tool_id
    return None


@cache
def _monitor_function(module_name: str, function_name: str) -> None:
    if (tool_id := _acquire_tool_id()) is not None:
        with suppress(AttributeError):
            code = inspect.unwrap(attrgetter(function_name)(sys.modules[module_name])).__code__
            _readers_by_code[code] = _READERS[module_name, function_name]
            sys.monitoring.set_local_events(tool_id, code, sys.monitoring.events.PY_RETURN)


def _handle_return(code: CodeType, instruction_offset: int, return_value: object) -> None:
    if not (logs := list(_active_logs.values())):
        return
    frame = sys._getframe(1)
    try:
        solver_exit = _readers_by_code[code](frame.f_locals, return_value)
    except (LookupError, AttributeError, TypeError, ValueError):
        solver_exit = SolverExit("unknown", None, f"the status of {code.co_name} could not be read")
    for estimator in _find_fitting_estimators(frame):
        for log in logs:
            log.setdefault(estimator, []).append(solver_exit)


def _find_fitting_estimators(frame: FrameType | None) -> set[Any]:
    """Return the estimators with traits whose `fit` is running in `frame` or in one of its callers."""
    estimators = set()
    while frame is not None:
        if frame.f_code.co_name == "fit" and get_traits(estimator := frame.f_locals.get("self")) is not None:
            estimators.add(estimator)
        frame = frame.f_back
    return estimators


def _build_exit(has_converged: object, epoch: int, solver: str) -> SolverExit:
    """Return the exit of a `solver` that ends only at its tolerance or at its iteration limit."""
    if has_converged:
        return SolverExit("converged", int(epoch), f"{solver} met its tolerance")
    return SolverExit("epoch_limit", int(epoch), f"{solver} reached its iteration limit")


def _read_minimize(variables: Mapping[str, Any], result: Any) -> SolverExit:
    if result.status == _CALLBACK_STATUS:
        return SolverExit("manual_stop", int(result.nit), "a callback requested the stop")
    message = str(result.message).strip(": ")
    if "EVALUATIONS EXCEEDS LIMIT" in message:
        return SolverExit("epoch_limit", int(result.nit), "lbfgs reached its limit of function evaluations")
    if result.status in (0, 1):
        return _build_exit(result.status == 0, result.nit, "lbfgs")
    detail = "the line search of lbfgs failed" if message == "ABNORMAL" else f"lbfgs: {message}"
    return SolverExit("not_converged", int(result.nit), detail)


def _read_newton_cg(variables: Mapping[str, Any], result: Any) -> SolverExit:
    epoch = result[1]
    if epoch < variables["maxiter"] and not variables["check"]:
        return SolverExit("not_converged", epoch, "the line search of newton-cg failed")
    return _build_exit(epoch < variables["maxiter"], epoch, "newton-cg")


def _read_newton(variables: Mapping[str, Any], result: Any) -> SolverExit:
    solver = variables["self"]
    if not solver.use_fallback_lbfgs_solve:
        return _build_exit(solver.converged, solver.iteration, "the Newton solver")
    # The failed Newton step counts towards `max_iter`, but not towards `iteration`.
    if solver.converged or solver.iteration + 1 >= solver.max_iter:
        return _build_exit(solver.converged, solver.iteration, "a Newton step failed, and the fallback lbfgs")
    return SolverExit("not_converged", solver.iteration, "a Newton step failed, and so did the fallback lbfgs")


def _read_conjugate_gradient(variables: Mapping[str, Any], result: Any) -> SolverExit:
    status = result[1]  # 0, or the number of iterations at the limit.
    return _build_exit(status == 0, status or variables.get("iteration", 0), "sparse_cg")


def _read_lsqr(variables: Mapping[str, Any], result: Any) -> SolverExit:
    _, status, epoch, *_ = result
    if status in (3, 6):
        return SolverExit("not_converged", epoch, f"lsqr found the problem too ill-conditioned (istop = {status})")
    return _build_exit(status != 7, epoch, "lsqr")


def _read_sag(variables: Mapping[str, Any], result: Any) -> SolverExit:
    return _build_exit(result[1] < variables["max_iter"], result[1], "saga" if variables["is_saga"] else "sag")


def _read_liblinear(variables: Mapping[str, Any], result: Any) -> SolverExit:
    epoch = max(result[2])
    return _build_exit(epoch < variables["max_iter"], epoch, "liblinear")


def _read_coordinate_descent(variables: Mapping[str, Any], result: Any) -> SolverExit:
    return _build_exit(variables["dual_gap_"] <= variables["eps_"], variables["n_iter_"], "coordinate descent")


def _read_k_means(variables: Mapping[str, Any], result: Any) -> SolverExit:
    _, inertia, _, epoch = result
    has_converged = variables["strict_convergence"] or variables["center_shift_tot"] <= variables["tol"]
    return _build_exit(has_converged, epoch, "K-Means")._replace(inertia=inertia)


def describe_plateau(estimator: Any, metric: str) -> str:
    """Return the evidence for a stop of `estimator` because `metric` no longer improved."""
    return f"a plateau of the {metric}: no gain of tol = {estimator.tol} in {estimator.n_iter_no_change} epochs"


def _read_network(variables: Mapping[str, Any], result: Any) -> SolverExit:
    network = variables["self"]
    epoch, best_epoch = network.n_iter_, None
    if network.early_stopping:
        # After a warm start, the restored weights may be those of an earlier fit.
        best_index = network.validation_scores_.index(network.best_validation_score_)
        best_epoch = max(best_index + 1 - (len(network.validation_scores_) - epoch), 0) or None
    if not variables.get("is_stopping"):
        is_at_limit = epoch == network.max_iter
        return SolverExit("epoch_limit" if is_at_limit else "unknown", epoch, "", best_epoch)
    if network.early_stopping:
        return SolverExit("early_stopping", epoch, describe_plateau(network, "validation score"), best_epoch)
    return SolverExit("converged", epoch, describe_plateau(network, "loss"))


def _read_gradient_boosting(variables: Mapping[str, Any], epoch: int) -> SolverExit:
    booster = variables["self"]
    if variables["monitor"] is not None and variables.get("early_stopping"):
        return SolverExit("manual_stop", epoch, "the monitor callback requested the stop")
    if "validation_loss" in variables:
        history = variables["loss_history"]  # A round that improves writes its loss here.
        if epoch < booster.n_estimators or history[(epoch - 1) % len(history)] != variables["validation_loss"]:
            return SolverExit("early_stopping", epoch, describe_plateau(booster, "validation loss"), epoch)
    return SolverExit("epoch_limit" if epoch >= booster.n_estimators else "unknown", epoch, "")


def _read_histogram_boosting(variables: Mapping[str, Any], booster: Any) -> SolverExit:
    epoch = booster.n_iter_
    raw_predictions = variables.get("raw_predictions"), variables.get("raw_predictions_val")
    if variables.get("should_early_stop"):
        metric = "validation score" if len(booster.validation_score_) else "training score"
        return SolverExit("early_stopping", epoch, describe_plateau(booster, metric), epoch, None, raw_predictions)
    return SolverExit("epoch_limit" if epoch >= booster.max_iter else "unknown", epoch, "", None, None, raw_predictions)


def _read_split(variables: Mapping[str, Any], _: Any) -> SolverExit:
    """Not a solver, but the split precedes one, whose exit is then the last."""
    return SolverExit("unknown", None, "", row_arrays=(variables["train"], variables["test"]))


def _read_adaboost(variables: Mapping[str, Any], booster: Any) -> SolverExit:
    epoch = variables["iboost"] + 1
    if variables["sample_weight"] is None:
        detail = f"the learner of round {epoch} was no better than chance"
        return SolverExit("not_converged", epoch, detail, len(booster.estimators_))
    if variables["estimator_error"] == 0:
        return SolverExit("converged", epoch, "the last learner had a weighted error of 0")
    if not 0 < variables["sample_weight_sum"] < np.inf:
        return SolverExit("not_converged", epoch, "the sample weights overflowed or underflowed")
    return SolverExit("epoch_limit", epoch, "")


_READERS: Mapping[tuple[str, str], _Reader] = frozendict(
    {
        ("scipy.optimize", "minimize"): _read_minimize,
        ("scipy.sparse.linalg", "cg"): _read_conjugate_gradient,
        ("scipy.sparse.linalg", "lsqr"): _read_lsqr,
        ("sklearn.utils.optimize", "_newton_cg"): _read_newton_cg,
        ("sklearn.linear_model._glm._newton_solver", "NewtonSolver.solve"): _read_newton,
        ("sklearn.linear_model._sag", "sag_solver"): _read_sag,
        ("sklearn.linear_model", "enet_path"): _read_coordinate_descent,
        ("sklearn.svm._base", "_fit_liblinear"): _read_liblinear,
        ("sklearn.cluster._kmeans", "_kmeans_single_lloyd"): _read_k_means,
        ("sklearn.cluster._kmeans", "_kmeans_single_elkan"): _read_k_means,
        ("sklearn.neural_network", "MLPClassifier._fit_stochastic"): _read_network,
        ("sklearn.ensemble", "GradientBoostingClassifier._fit_stages"): _read_gradient_boosting,
        ("sklearn.ensemble", "HistGradientBoostingClassifier.fit"): _read_histogram_boosting,
        ("sklearn.model_selection", "train_test_split"): _read_split,
        ("sklearn.ensemble", "AdaBoostClassifier.fit"): _read_adaboost,
    }
)
