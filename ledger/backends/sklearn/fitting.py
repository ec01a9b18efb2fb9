"""Fits an estimator in two phases, so that its initial state can be recorded before it learns anything."""

import copy
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from ledger.backends.array_codec import Array, pack_weights, to_decimal_vector
from ledger.backends.sklearn.determinism import normalize_memory_layout, use_single_thread
from ledger.backends.sklearn.families import FAMILIES
from ledger.backends.sklearn.fingerprint import compute_fingerprint, compute_reference_outputs
from ledger.backends.sklearn.fit_warnings import capture_convergence_warnings
from ledger.backends.sklearn.format_1_rules import has_format_1_traits, infer_format_1_result
from ledger.backends.sklearn.histogram_boosting import can_use_all_cores, reuse_raw_predictions
from ledger.backends.sklearn.initial_state import UNKNOWN_INITIAL_STATE, FitInputs, infer_initial_state, is_warm_start
from ledger.backends.sklearn.introspection import (
    DEFAULT_THRESHOLDS,
    get_class_name,
    get_estimator_type,
    get_final_step,
    get_linear_weights,
    get_traits,
    get_weight_arrays,
    has_fitted_threshold,
    infer_score_scale,
    is_outlier_detector,
)
from ledger.backends.sklearn.predictor import Predictor, encode_class_indices, sort_classes
from ledger.backends.sklearn.recipes import dump_recipe
from ledger.backends.sklearn.seeding import set_seeds
from ledger.backends.sklearn.solver_exits import SolverLog, observe_solvers
from ledger.backends.sklearn.stop_reasons import infer_training_result
from ledger.backends.typed_json import get_constructor_params
from ledger.errors import InputError, Parameter
from ledger.schema.training_metadata import InitialState, ScoreScale, TrainingResult, TypedValue
from ledger.version import FORMAT_VERSION

Task: TypeAlias = Literal["binary", "multiclass", "regression", "clustering", "projection", "other"]

_PROJECTION_CLASSES = ("PCA", "IncrementalPCA", "TruncatedSVD")
_ALGORITHM_BY_CLASS = frozendict({family.estimator_class: algorithm for algorithm, family in FAMILIES.items()})


@dataclass(frozen=True, eq=False, kw_only=True)
class FitPlan:
    """What is known about a fit before it starts.

    Attributes:
        seed: None if the estimator takes no seed.
        version: The format version whose rules apply to the fit.
        params: The estimator's parameters, and the fit parameters as "fit.NAME".
        start_weights: The packed initial weights. None unless `start.arrays` is set.
    """

    algorithm: str
    estimator_class: str
    task: Task
    classes: tuple[str, ...]
    positive_index: int | None
    scale: ScoreScale | None
    threshold: Decimal | None
    seed: int | None
    version: int
    start: InitialState
    params: dict[str, TypedValue]
    recipe: bytes = field(repr=False)
    recipe_contains_rows: bool
    start_weights: bytes | None = field(repr=False)
    start_weights_contain_rows: bool
    inputs: FitInputs = field(repr=False)


class FitOutcome(NamedTuple):
    """The results of `execute_fit`. `outputs` are the arrays that a replay compares."""

    result: TrainingResult
    predictor: Predictor
    outputs: dict[str, Array]
    packed_weights: bytes | None


def plan_fit(
    estimator: Any,
    X: Any,
    y: Any,
    fit_params: Mapping[str, object],
    seed: int,
    *,
    positive_index: int | None = None,
    version: int = FORMAT_VERSION,
    sample_weight: Array | None = None,
) -> FitPlan:
    """Validate the arguments of a fit, seed `estimator` in place, and capture its recipe and initial state.

    Args:
        estimator: Any object with `fit` and `get_params`.
        X: The training rows.
        y: The labels, or None.
        fit_params: Keyword arguments for `estimator.fit`.
        seed: The run's seed, unless `estimator` has a seed of its own.
        positive_index: The index of the positive class among the sorted labels, if the caller named it.
        version: The format version whose rules apply. Only a replay passes an earlier one.
        sample_weight: Weights that are stored with the rows. Unlike `fit_params`, they stay out of the recipe.

    Raises:
        InputError: `estimator`, `X` or `y` has the wrong type, or `y` does not suit the estimator.
    """
    if not hasattr(estimator, "fit") or get_constructor_params(estimator) is None:
        actual = f"the class {estimator.__name__}" if isinstance(estimator, type) else f"a {type(estimator).__name__}"
        raise InputError(
            (
                Parameter("estimator"),
                f" must be an instance with fit and get_params, such as LogisticRegression(), got {actual}. Record ",
                "any other learner with Ledger.track.",
            )
        )
    if not hasattr(X, "shape") and not hasattr(X, "__len__"):
        raise InputError((Parameter("X"), f" must be an array, a list or a DataFrame, got a {type(X).__name__}."))
    final_step = get_final_step(estimator)
    task, classes = infer_task(estimator, y, positive_index)
    if version > 1 and is_outlier_detector(estimator):
        task = "binary"  # The outliers are the positive class, and there is no label.
    scale = infer_score_scale(estimator) if task == "binary" else None
    used_seed = None if version == 1 else set_seeds(estimator, y, seed)  # A recipe has every seed that its fit had.
    output_count = len(classes) if task == "multiclass" else 0 if task == "other" else 1
    all_params = fit_params if sample_weight is None else {**fit_params, "sample_weight": sample_weight}
    inputs = FitInputs(estimator, X, y, all_params, output_count).copy_initial_weights()
    recipe = dump_recipe(estimator, fit_params, is_warm_start=any(is_warm_start(step) for _, step in inputs.steps))
    initial_state, initial_weights, initial_weights_contain_rows = infer_initial_state(inputs)
    if version == 1 and not has_format_1_traits(final_step):
        initial_state = UNKNOWN_INITIAL_STATE
    return FitPlan(
        algorithm=_ALGORITHM_BY_CLASS.get(get_class_name(final_step), type(final_step).__name__),
        estimator_class=get_class_name(estimator),
        task=task,
        classes=classes,
        positive_index=positive_index,
        scale=scale,
        threshold=None if has_fitted_threshold(estimator) else DEFAULT_THRESHOLDS.get(scale),
        seed=used_seed,
        version=version,
        start=initial_state,
        params=recipe.params,
        recipe=recipe.packed,
        recipe_contains_rows=recipe.contains_rows,
        start_weights=initial_weights,
        start_weights_contain_rows=initial_weights_contain_rows,
        inputs=inputs,
    )


def execute_fit(plan: FitPlan) -> FitOutcome:
    """Run the part of a fit that a replay repeats: fit the estimator of `plan` and compute its fingerprint."""
    estimator, X, y = plan.inputs.estimator, plan.inputs.X, plan.inputs.y
    final_step = get_final_step(estimator)
    arguments = [normalize_memory_layout(X, estimator)]
    if y is not None:
        arguments.append(normalize_memory_layout(y))
    with (
        use_single_thread(keep_openmp=can_use_all_cores(estimator)),
        capture_convergence_warnings(final_step) as captured_warnings,
        # Format 1 does not use the log, and may be replayed in a Python that has no `sys.monitoring`.
        observe_solvers() if plan.version > 1 else nullcontext(SolverLog()) as solver_log,
    ):
        estimator.fit(*arguments, **plan.inputs.fit_params)
    del arguments  # These may be copies of X and y.
    messages = [str(warning.message) for warning in captured_warnings.from_final_step]
    if plan.version == 1:
        result = infer_format_1_result(final_step, messages)
    else:
        result = infer_training_result(final_step, solver_log, has_warned=bool(messages))
    # The record of a search reports the limit of its winner only.
    captured_warnings.emit_unexplained(
        is_limit_recorded=result.reason == "epoch_limit" and get_traits(final_step) is not None
    )

    predictor = Predictor(estimator, plan.positive_index)
    if plan.version > 1:
        final_step = predictor.final_step  # The weights of a search are those of its winner.
    with reuse_raw_predictions(estimator, X, solver_log.get(estimator, ()) if get_traits(estimator) else ()):
        outputs = compute_reference_outputs(predictor, X, plan.task)
    if plan.classes and result.epoch is not None and "decisions" in outputs:
        y_true = encode_class_indices(y, final_step.classes_, plan.positive_index)
        result = copy.replace(result, errors=int(np.count_nonzero(outputs["decisions"] != y_true)))
    # Weights listed in an entry favour the positive class when positive, so reversed ones are stored as arrays.
    linear_weights = None if predictor.is_reversed else get_linear_weights(final_step)
    packed_weights = None
    if arrays := get_weight_arrays(final_step):
        outputs["weights"] = np.concatenate([array.ravel() for array in arrays.values()]).astype(np.float64)
        if (
            linear_weights
            and (weights := to_decimal_vector(linear_weights[0].astype(np.float64)))
            and np.isfinite(bias := linear_weights[1])
        ):
            result = copy.replace(result, weights=weights, bias=Decimal(repr(bias)))
        else:
            summary, packed_weights = pack_weights(arrays)
            result = copy.replace(result, arrays=summary)
    result = copy.replace(result, fingerprint=compute_fingerprint(estimator, outputs))
    return FitOutcome(result, predictor, outputs, packed_weights)


def infer_task(estimator: Any, y: Any, positive_index: int | None) -> tuple[Task, tuple[str, ...]]:
    """Return the task of fitting `estimator` to `y`, and the class labels if it is a classification."""
    estimator_type, final_step = get_estimator_type(estimator), get_final_step(estimator)
    name = type(final_step).__name__
    if estimator_type in ("clusterer", "density_estimator") and hasattr(final_step, "fit_predict"):
        return "clustering", ()
    if estimator_type not in ("classifier", "regressor"):
        return "projection" if name in _PROJECTION_CLASSES else "other", ()
    if y is None:
        raise InputError((f"{name} requires labels. Pass them as ", Parameter("y"), "."))
    labels = np.asarray(y)
    if labels.ndim == 0 or labels.size != len(labels):
        return "other", ()
    if estimator_type == "regressor":
        try:
            labels.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(
                (
                    f"{name} predicts numbers, but ",
                    Parameter("y"),
                    " is not numeric. Use a classifier for class labels.",
                )
            ) from error
        return "regression", ()
    classes = _list_classes(labels.ravel(), name, positive_index)
    return ("other", ()) if len(classes) < 2 else ("binary" if len(classes) == 2 else "multiclass", classes)


def _list_classes(labels: Array, classifier_name: str, positive_index: int | None) -> tuple[str, ...]:
    unique_labels = pd.unique(labels)
    if pd.isna(unique_labels).any():
        row_number = int(np.argmax(pd.isna(labels))) + 1
        raise InputError(
            (Parameter("y"), f" has no label in row {row_number}. Add the label, or remove the row from X and y.")
        )
    if unique_labels.dtype.kind == "f" and (unique_labels % 1).any():
        raise InputError(
            (
                f"{classifier_name} is a classifier, but ",
                Parameter("y"),
                " contains fractions. Use a regressor, or pass class labels.",
            )
        )
    try:
        return tuple(map(str, sort_classes(unique_labels, positive_index)))
    except TypeError as error:
        raise InputError((Parameter("y"), " mixes text and numbers. Use one type for all labels.")) from error
