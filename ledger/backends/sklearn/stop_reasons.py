"""Determines why an estimator stopped, from its solver's exit and its attributes. Evidence is stored in entries."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ledger.backends.sklearn.callbacks import list_callbacks
from ledger.backends.sklearn.families import StopRule
from ledger.backends.sklearn.introspection import get_class_name, get_final_step, get_traits
from ledger.backends.sklearn.solver_exits import SolverExit, SolverLog, describe_plateau
from ledger.schema.training_metadata import StopReason, TrainingCurve, TrainingResult

_CURVE_ATTRIBUTES = frozendict(
    loss="loss_curve_",
    validation_score="validation_scores_",
    weighted_error="estimator_errors_",
    lower_bound="lower_bounds_",
)
# Meta-estimators whose model is one fitted estimator, with the attribute that holds it.
WRAPPED_ESTIMATOR_ATTRIBUTES: Mapping[str, str] = frozendict(
    {
        "sklearn.model_selection.GridSearchCV": "best_estimator_",
        "sklearn.model_selection.RandomizedSearchCV": "best_estimator_",
        "sklearn.model_selection.FixedThresholdClassifier": "estimator_",
        "sklearn.model_selection.TunedThresholdClassifierCV": "estimator_",
        "sklearn.compose.TransformedTargetRegressor": "regressor_",
        "sklearn.feature_selection.RFE": "estimator_",
        "sklearn.feature_selection.RFECV": "estimator_",
    }
)
# With one solver call per target, the model's reason is the first of these that any call has.
_REASON_PRECEDENCE: tuple[StopReason, ...] = ("unknown", "not_converged", "epoch_limit", "converged")
_NOT_ITERATIVE = SolverExit("not_iterative", None, "")
_NOT_OBSERVED = SolverExit("unknown", None, "the exit of the solver was not observed")

# Takes the fitted estimator and the solver exits during its fit.
_Rule: TypeAlias = Callable[[Any, Sequence[SolverExit]], SolverExit]


def find_trained_estimator(step: Any) -> Any:
    """Return the estimator that the fitted `step` wraps, such as the winner of a search, or else `step`."""
    attribute = WRAPPED_ESTIMATOR_ATTRIBUTES.get(get_class_name(step))
    if attribute is None or not hasattr(step, attribute) or getattr(step, "cv", None) == "prefit":
        return step
    return find_trained_estimator(get_final_step(getattr(step, attribute)))


def infer_training_result(step: Any, solver_log: SolverLog, *, has_warned: bool) -> TrainingResult:
    """Return the stop reason, epochs and evidence of the fitted `step`.

    The reason is never "error_free_epoch", because no estimator exposes its errors during an epoch.

    Args:
        step: The final step of the fitted estimator.
        solver_log: The solver exits during the fit.
        has_warned: Whether `step` emitted a ConvergenceWarning, which is evidence but never decides the reason.
    """
    estimator = find_trained_estimator(step)
    if (traits := get_traits(estimator)) is None:
        return TrainingResult(reason="unknown", basis="unknown", evidence="ConvergenceWarning" if has_warned else None)
    stop = _RULES[traits.stop](estimator, solver_log.get(estimator, ()))
    evidence = [*_describe_counts(estimator, stop.epoch), stop.detail]
    if stop.reason == "manual_stop" and (callbacks := list_callbacks(step) or list_callbacks(estimator)):
        evidence.append(f"callbacks: {' '.join(type(callback).__name__ for callback in callbacks)}")
    if has_warned and estimator is step and stop.reason in ("epoch_limit", "not_converged"):
        evidence.append("ConvergenceWarning")
    return TrainingResult(
        reason=stop.reason,
        basis="unknown" if stop.reason == "unknown" else "observed",
        epoch=stop.epoch,
        best_epoch=stop.best_epoch,
        evidence=", ".join(filter(None, evidence)) or None,
    )


def extract_curves(step: Any, epoch_count: int | None) -> tuple[TrainingCurve, ...]:
    """Return the per-epoch metrics of the fitted `step` for the `epoch_count` epochs of its latest fit.

    After a warm start, an attribute begins with the values of earlier fits.
    """
    estimator, curves = find_trained_estimator(step), []
    for name, attribute in _CURVE_ATTRIBUTES.items():
        if epoch_count and (values := getattr(estimator, attribute, None)) is not None and len(values) >= epoch_count:
            # AdaBoost stores a placeholder error for a round that it rejected or did not run.
            values = values[estimator.estimator_weights_ != 0] if name == "weighted_error" else values[-epoch_count:]
            if finite_values := tuple(float(value) if math.isfinite(value) else None for value in values):
                curves.append(TrainingCurve(name, tuple(range(1, len(values) + 1)), finite_values))
    return tuple(curves)


def get_iteration_count(estimator: Any) -> int:
    """Return the largest value in the `n_iter_` of the fitted `estimator`."""
    return int(np.max(estimator.n_iter_))


def _describe_counts(estimator: Any, epoch: int | None) -> list[str]:
    if epoch is None:
        return []
    if hasattr(estimator, "n_estimators"):
        count_name = "n_estimators_" if hasattr(estimator, "n_estimators_") else "len(estimators_)"
        return [f"{count_name} = {len(estimator.estimators_)}", f"n_estimators = {estimator.n_estimators}"]
    has_count = getattr(estimator, "n_iter_", None) is not None and get_iteration_count(estimator) == epoch
    limit = getattr(estimator, "max_iter", None)
    return [
        f"{'n_iter_' if has_count else 'iterations'} = {epoch}",
        "" if limit in (None, -1) else f"max_iter = {limit}",
    ]


def _infer_from_last_exit(estimator: Any, exits: Sequence[SolverExit]) -> SolverExit:
    """Earlier exits are those of base learners or of cross-validation folds."""
    if getattr(estimator, "refit", True) is False:
        return SolverExit("unknown", None, "refit = False: the weights are the mean of several fits")
    return exits[-1] if exits else _NOT_OBSERVED


def _infer_from_target_exits(estimator: Any, exits: Sequence[SolverExit]) -> SolverExit:
    target_count = len(np.atleast_2d(estimator.coef_))
    if len(exits) < target_count:
        return _NOT_OBSERVED
    exits = exits[-target_count:]
    stop = min(exits, key=lambda stop: (_REASON_PRECEDENCE.index(stop.reason), -(stop.epoch or 0)))
    return stop if stop.epoch is None else stop._replace(epoch=max(other.epoch or 0 for other in exits))


def _infer_least_squares(estimator: Any, exits: Sequence[SolverExit]) -> SolverExit:
    """The solver depends on the parameters and on whether X is sparse."""
    if hasattr(estimator, "solver_"):
        is_direct = estimator.solver_ in ("cholesky", "svd")
    elif hasattr(estimator, "positive"):  # LinearRegression, whose sparse solver may run in another process.
        is_direct = estimator.positive or (not exits and hasattr(estimator, "rank_"))
    else:
        is_direct = not exits
    return _NOT_ITERATIVE if is_direct else _infer_from_target_exits(estimator, exits)


def _infer_from_best_initialization(estimator: Any, exits: Sequence[SolverExit]) -> SolverExit:
    key = (estimator.inertia_, estimator.n_iter_)
    return next((stop for stop in exits if (stop.inertia, stop.epoch) == key), _NOT_OBSERVED)


def _infer_from_plateau(estimator: Any, exits: Sequence[SolverExit]) -> SolverExit:
    """The loop is compiled, and returns only its epoch count. scikit-learn too treats `max_iter` as not converged."""
    epoch = get_iteration_count(estimator)
    if epoch >= estimator.max_iter:
        return SolverExit("epoch_limit", epoch, "")
    if not estimator.early_stopping:
        return SolverExit("converged", epoch, describe_plateau(estimator, "loss"))
    # With more than two classes, the weights of each class stop at their own epoch.
    best_epoch = epoch if len(np.atleast_2d(estimator.coef_)) == 1 else None
    return SolverExit("early_stopping", epoch, describe_plateau(estimator, "validation score"), best_epoch)


def _make_attribute_rule(attribute: str, converged_value: object) -> _Rule:
    """Return a rule for estimators that set `attribute` to `converged_value` when they converge."""

    def infer_from_attribute(estimator: Any, exits: Sequence[SolverExit]) -> SolverExit:
        value = getattr(estimator, attribute)
        reason: StopReason = "converged" if value == converged_value else "epoch_limit"
        return SolverExit(reason, get_iteration_count(estimator), f"{attribute} = {value}")

    return infer_from_attribute


_RULES: Mapping[StopRule, _Rule] = frozendict(
    {
        "none": lambda *_: _NOT_ITERATIVE,
        "solver": _infer_from_last_exit,
        "targets": _infer_from_target_exits,
        "least_squares": _infer_least_squares,
        "initializations": _infer_from_best_initialization,
        "plateau": _infer_from_plateau,
        "status": _make_attribute_rule("fit_status_", 0),
        "flag": _make_attribute_rule("converged_", True),
    }
)
