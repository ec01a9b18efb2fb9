"""Inspects the structure, type and weights of an estimator. Structure and type are the same before and after a fit."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from types import ModuleType
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model._base import LinearClassifierMixin, LinearModel
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from ledger.backends.array_codec import Array
from ledger.backends.sklearn.families import TRAITS, Traits
from ledger.backends.typed_json import get_constructor_params, get_qualified_name
from ledger.schema.training_metadata import ScoreScale

DEFAULT_THRESHOLDS: Mapping[ScoreScale | None, Decimal] = frozendict(
    {"probability": Decimal("0.5"), "decision_value": Decimal(0)}
)
SUPPORT_VECTOR_MACHINES = ("sklearn.svm.SVC", "sklearn.svm.NuSVC", "sklearn.svm.SVR", "sklearn.svm.NuSVR")
TREE_CLASS = "sklearn.tree._tree.Tree"
_CUSTOM_THRESHOLD_CLASSIFIERS = ("FixedThresholdClassifier", "TunedThresholdClassifierCV")
_SCALAR_TYPES = (str, bytes, int, float, np.generic, type(None))


def get_class_name(instance: object) -> str:
    """Return the import path of the class of `instance`."""
    return get_qualified_name(type(instance))


def get_traits(estimator: object) -> Traits | None:
    """Return the traits of the exact class of `estimator`. A subclass has none, because it may override `fit`."""
    return TRAITS.get(get_class_name(estimator))


def list_steps(estimator: Any, prefix: str = "") -> list[tuple[str, Any]]:
    """Flatten nested pipelines in `estimator` into (fit parameter prefix, step) pairs, skipping passthrough ones."""
    if type(estimator) is not Pipeline:
        return [(prefix, estimator)]
    active_steps = [(name, step) for name, step in estimator.steps if step is not None and not isinstance(step, str)]
    flattened = [pair for name, step in active_steps for pair in list_steps(step, f"{prefix}{name}__")]
    return flattened or [(prefix, estimator)]


def get_final_step(estimator: Any) -> Any:
    """Return the last step of `estimator` if it is a pipeline, else `estimator` itself."""
    return list_steps(estimator)[-1][1]


def iter_components(value: Any) -> Iterator[Any]:
    """Yield every estimator and splitter reachable from `value` through parameters, including a search's grid."""
    if isinstance(value, Mapping):
        value = list(value.values())
    elif not isinstance(value, _SCALAR_TYPES) and (params := get_constructor_params(value)) is not None:
        yield value
        value = list(params.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from iter_components(item)


def collect_reachable_objects(model: Any) -> list[Any]:
    """Return every non-scalar object and array reachable from the fitted `model`, without duplicates.

    A module, such as the array namespace that a spline refers to, is not part of the model.
    """
    objects_by_id: dict[int, Any] = {}
    stack = [model]
    while stack:
        value = stack.pop()
        if isinstance(value, (*_SCALAR_TYPES, type, ModuleType)) or id(value) in objects_by_id:
            continue
        objects_by_id[id(value)] = value
        if isinstance(value, dict):
            stack.extend(value.values())
        elif isinstance(value, list | tuple | set):
            stack.extend(value)
        elif isinstance(value, np.ndarray):
            stack.extend(value.flat if value.dtype == object else ())
        else:
            stack.extend(getattr(value, "__dict__", {}).values())
    return list(objects_by_id.values())


def get_estimator_type(estimator: Any) -> str | None:
    """Return scikit-learn's `estimator_type` tag for `estimator`, such as "classifier"."""
    try:
        estimator_type = get_tags(estimator).estimator_type
    except (AttributeError, TypeError):
        estimator_type = None
    return estimator_type or getattr(estimator, "_estimator_type", None)


def get_search_grid(estimator: Any) -> Any:
    """Return the parameter grid or distributions of `estimator`, or None if it is not a search."""
    return getattr(estimator, "param_grid", getattr(estimator, "param_distributions", None))


def has_fitted_threshold(classifier: Any) -> bool:
    """Return whether `classifier`, or the estimator that it searches over, ends in a step with its own threshold."""
    step = get_final_step(classifier)
    if get_search_grid(step) is not None:
        return has_fitted_threshold(step.estimator)
    return get_class_name(step).removeprefix("sklearn.model_selection.") in _CUSTOM_THRESHOLD_CLASSIFIERS


def is_outlier_detector(estimator: Any) -> bool:
    """Return whether `estimator` is an outlier detector that can score new rows."""
    step = get_final_step(estimator)
    return get_estimator_type(step) == "outlier_detector" and hasattr(step, "decision_function")


def infer_score_scale(classifier: Any) -> ScoreScale | None:
    """Return the scale whose default threshold reproduces `classifier.predict`, or None if there is no such scale."""
    step = get_final_step(classifier)
    if (grid := get_search_grid(step)) is not None:
        candidates = [component for component in iter_components(grid) if get_estimator_type(component) == "classifier"]
        candidates = [step.estimator] if has_fitted_threshold(step.estimator) else [step.estimator, *candidates]
        rules = {(infer_score_scale(candidate), has_fitted_threshold(candidate)) for candidate in candidates}
        return rules.pop()[0] if len(rules) == 1 else None
    if has_fitted_threshold(step):
        if step.response_method != "decision_function" and hasattr(step, "predict_proba"):
            return "probability"
        return "decision_value"
    if type(step).__name__ in _CUSTOM_THRESHOLD_CLASSIFIERS:
        return None
    # An SVM's probabilities come from a separate calibration model, which can contradict `predict`.
    if hasattr(step, "predict_proba") and not hasattr(step, "_impl"):
        return "probability"
    return "decision_value" if hasattr(step, "decision_function") else None


def get_linear_weights(step: Any) -> tuple[Array, float] | None:
    """Return the weights and bias of the fitted `step` if it is a linear model with a single output."""
    name = get_class_name(step)
    is_linear = (
        isinstance(step, LinearClassifierMixin | LinearModel)
        or name in SUPPORT_VECTOR_MACHINES
        or name.endswith((".SGDRegressor", ".PoissonRegressor", ".GammaRegressor", ".TweedieRegressor"))
    )
    if not (name.startswith("sklearn.") and is_linear and hasattr(step, "coef_")):
        return None
    weights, bias = np.atleast_2d(to_dense(step.coef_)), np.ravel(step.intercept_)
    return (weights[0], float(bias[0])) if len(weights) == 1 else None


def get_weight_arrays(step: Any) -> dict[str, Array]:
    """Return the learned weights of the fitted `step`, under the same names as its initial weights."""
    if not get_class_name(step).startswith("sklearn."):
        return {}
    if hasattr(step, "coefs_"):
        arrays: dict[str, Array] = {}
        for layer_index, (coefs, intercepts) in enumerate(zip(step.coefs_, step.intercepts_, strict=True)):
            arrays |= {f"coefs.{layer_index}": coefs, f"intercepts.{layer_index}": intercepts}
        return arrays
    if get_class_name(step) == "sklearn.cluster.DBSCAN":
        return {}  # Its `components_` are data rows, not weights.
    names = ("coef", "intercept") if hasattr(step, "coef_") else ("cluster_centers", "means", "components")
    return {name: to_dense(getattr(step, f"{name}_")) for name in names if hasattr(step, f"{name}_")}


def to_dense(values: Any) -> Array:
    """Return `values`, which may be sparse, as a NumPy array."""
    return np.asarray(values.toarray() if sparse.issparse(values) else values)


def count_rows(X: Any) -> int:
    """Return the number of rows in the array, sparse matrix, DataFrame or list `X`."""
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)
