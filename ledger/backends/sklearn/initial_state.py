"""Determines the learning rate and the initial weights of an estimator before it is fitted."""

from __future__ import annotations

__lazy_modules__ = ["sklearn.cluster"]

import copy
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import clone
from sklearn.cluster import kmeans_plusplus
from sklearn.utils import _safe_indexing, check_array
from sklearn.utils.metadata_routing import process_routing

from ledger.backends.array_codec import MAX_LISTED_WEIGHTS, Array, pack_weights, to_decimal_vector
from ledger.backends.sklearn.allowlist import CLASSES
from ledger.backends.sklearn.determinism import normalize_memory_layout, use_single_thread
from ledger.backends.sklearn.families import StartRule
from ledger.backends.sklearn.fit_warnings import ignore_warnings
from ledger.backends.sklearn.glm import has_log_link
from ledger.backends.sklearn.introspection import (
    get_class_name,
    get_estimator_type,
    get_traits,
    get_weight_arrays,
    iter_components,
    list_steps,
    to_dense,
)
from ledger.backends.typed_json import get_constructor_params
from ledger.schema.training_metadata import Basis, InitialState, WeightsOrigin

UNKNOWN_INITIAL_STATE = InitialState(learning_rate_basis="unknown", weights_basis="unknown")
# The usual names of a learning rate parameter, for classes without traits.
_RATE_PARAMETERS = ("learning_rate", "learning_rate_init", "eta0", "eta", "lr")


@dataclass(frozen=True)
class _InitialWeights:
    basis: Basis
    origin: WeightsOrigin | None = None
    arrays: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class FitInputs:
    """The arguments of a fit. `output_count` is the number of rows that a linear model's `coef_` will have."""

    estimator: Any
    X: Any
    y: Any
    fit_params: Mapping[str, Any]
    output_count: int

    @property
    def steps(self) -> list[tuple[str, Any]]:
        """The estimator's (fit parameter prefix, step) pairs."""
        return list_steps(self.estimator)

    def get_step_params(self, prefix: str) -> dict[str, Any]:
        """Return the fit parameters that the step at `prefix` receives, under the names that it receives them by."""
        if prefix and get_config()["enable_metadata_routing"]:
            step, method, params = self.estimator, "fit", dict(self.fit_params)
            for name in prefix.split("__")[:-1]:
                routed = process_routing(step, method, **params)[name] if params else {}
                method = method if name == step.steps[-1][0] else "fit_transform"
                step, params = step.named_steps[name], dict(routed.get(method) or routed.get("fit") or {})
            return params
        return {key.removeprefix(prefix): value for key, value in self.fit_params.items() if key.startswith(prefix)}

    def copy_initial_weights(self) -> FitInputs:
        """Return these inputs with copies of the initial weights, which estimators update in place."""
        weight_ids = set()
        with suppress(Exception):  # The fit will raise the same error, and be recorded as failed.
            step_params = self.get_step_params(self.steps[-1][0])  # Metadata routing may use an alias.
            weight_ids = {id(value) for key, value in step_params.items() if key.endswith("_init")}
        fit_params = {
            key: copy.deepcopy(value) if key.endswith("_init") or id(value) in weight_ids else value
            for key, value in self.fit_params.items()
        }
        return copy.replace(self, fit_params=fit_params)

    def compute_final_step_inputs(self) -> Any:
        """Return the X that the final step will receive, by fitting clones of the transformers before it.

        Returns None if a transformer is outside the allowlist, because it may not be deterministic.
        """
        transformers = self.steps[:-1]
        components = (component for _, transformer in transformers for component in iter_components(transformer))
        if any(get_class_name(component) not in CLASSES for component in components):
            return None
        X = normalize_memory_layout(self.X, self.estimator)
        for prefix, transformer in transformers:
            X = clone(transformer).fit_transform(X, self.y, **self.get_step_params(prefix))
        return X


def is_warm_start(step: Any) -> bool:
    """Return whether fitting `step` will continue from an earlier fit."""
    is_fitted = any(name.endswith("_") and not name.startswith("_") for name in getattr(step, "__dict__", ()))
    return is_fitted and bool(getattr(step, "warm_start", False))


def infer_initial_state(inputs: FitInputs) -> tuple[InitialState, bytes | None, bool]:
    """Determine the initial state of the final step of `inputs.estimator`, without modifying it.

    Returns:
        The initial state, the packed weights if an entry cannot list them, and whether those weights are data rows.
    """
    prefix, step = inputs.steps[-1]
    learning_rate_basis, learning_rate, schedule = get_learning_rate(step)
    state = InitialState(
        learning_rate_basis=learning_rate_basis, learning_rate=learning_rate, schedule=schedule, weights_basis="unknown"
    )
    if (traits := get_traits(step)) is None:
        return state, None, False
    with ignore_warnings(), use_single_thread():
        try:
            initial = _RULES[traits.start](step, inputs.get_step_params(prefix), inputs)
            weights, bias = _to_linear_weights(initial.arrays)
            summary, packed = pack_weights(initial.arrays) if initial.arrays and weights is None else (None, None)
        except Exception:  # The fit will raise the same error, and be recorded as failed.
            initial, weights, bias, summary, packed = _InitialWeights("unknown"), None, None, None, None
    state = copy.replace(
        state, weights_basis=initial.basis, weights=weights, bias=bias, arrays=summary, origin=initial.origin
    )
    return state, packed, packed is not None and traits.holds_rows


def get_learning_rate(step: Any) -> tuple[Basis, Decimal | None, str | None]:
    """Return the basis, the value and the schedule of the learning rate of `step`.

    The basis is "declared" for a class without traits: its parameter is read, but its use of it is not known.
    """
    params, traits = get_constructor_params(step) or {}, get_traits(step)
    solver, schedule = (
        value if isinstance(value := getattr(step, name, None), str) else None for name in ("solver", "learning_rate")
    )
    parameter = (
        traits.rate if traits else next((name for name in _RATE_PARAMETERS if _is_number(params.get(name))), None)
    )
    if parameter is None or solver == "lbfgs":
        return "not_applicable" if traits else "unknown", None, None
    schedule = "adam" if solver == "adam" else schedule
    rate = params[parameter]
    # These schedules compute every step size themselves, and do not start from `parameter`.
    ignores_rate = schedule in ("optimal", "pa1", "pa2")
    if ignores_rate or not _is_number(rate):
        return "unknown", None, schedule
    return "observed" if traits else "declared", Decimal(repr(float(rate))), schedule


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and math.isfinite(value)


def _to_linear_weights(arrays: Mapping[str, Array]) -> tuple[tuple[Decimal, ...] | None, Decimal | None]:
    """Return the weights and bias in `arrays` if an entry can list them, else (None, None)."""
    if "coef" not in arrays or len(np.atleast_2d(arrays["coef"])) != 1:
        return None, None
    weights, biases = to_decimal_vector(arrays["coef"].ravel()), to_decimal_vector(np.ravel(arrays["intercept"]))
    return (weights, biases[0]) if weights and biases else (None, None)


def _get_warm_start_weights(step: Any) -> _InitialWeights:
    return _InitialWeights("observed", "warm_start", get_weight_arrays(step))


def _infer_no_weights(step: Any, fit_params: Mapping[str, Any], inputs: FitInputs) -> _InitialWeights:
    return _InitialWeights("unknown", "warm_start") if is_warm_start(step) else _InitialWeights("not_applicable")


def _infer_linear_weights(step: Any, fit_params: Mapping[str, Any], inputs: FitInputs) -> _InitialWeights:
    is_liblinear = getattr(step, "solver", None) == "liblinear"
    if is_liblinear and getattr(step, "dual", False) not in (False, "deprecated"):
        return _InitialWeights("unknown")
    is_continued = is_warm_start(step) and not is_liblinear  # liblinear ignores `warm_start`.
    arrays = get_weight_arrays(step) if is_continued else {}
    explicit_arrays = {
        name: np.asarray(value, dtype=np.float64)
        for name in ("coef", "intercept")
        if (value := fit_params.get(f"{name}_init")) is not None
    }
    arrays |= explicit_arrays
    origin: WeightsOrigin = "given" if explicit_arrays else "warm_start" if is_continued else "zeros"
    if "coef" not in arrays:
        if len(inputs.steps) == 1:
            feature_count = np.shape(inputs.X)[1]
        elif explicit_arrays:
            feature_count = inputs.compute_final_step_inputs().shape[1]
        else:
            return _InitialWeights("observed", origin)  # Counting the zeros would mean fitting the transformers twice.
        if not explicit_arrays and (inputs.output_count != 1 or feature_count > MAX_LISTED_WEIGHTS):
            return _InitialWeights("observed", origin)
        arrays["coef"] = np.zeros((inputs.output_count, feature_count))
    return _InitialWeights("observed", origin, {"intercept": np.zeros(inputs.output_count)} | arrays)


def _infer_glm_weights(step: Any, fit_params: Mapping[str, Any], inputs: FitInputs) -> _InitialWeights:
    """The coefficients start at 0, and the intercept at the link of the weighted mean of y, at the precision of X."""
    if is_warm_start(step) or not step.fit_intercept:
        return _infer_linear_weights(step, fit_params, inputs)
    if (X := inputs.compute_final_step_inputs()) is None:
        return _InitialWeights("unknown")
    first_row = check_array(_safe_indexing(X, [0]), accept_sparse="csr", dtype=[np.float64, np.float32])
    y, weights = np.ravel(np.asarray(inputs.y, first_row.dtype)), fit_params.get("sample_weight")
    mean = np.average(y, weights=None if weights is None else np.full(len(y), weights, y.dtype))
    intercept = np.asarray([np.log(mean) if has_log_link(step) else mean], y.dtype)
    return _InitialWeights("observed", "label_mean", {"coef": np.zeros(first_row.shape), "intercept": intercept})


def _infer_network_weights(step: Any, fit_params: Mapping[str, Any], inputs: FitInputs) -> _InitialWeights:
    """A clone of `step` with the same seed draws the same matrices, and a step size of 1e-300 cannot change them."""
    if is_warm_start(step):
        return _get_warm_start_weights(step)
    if (X := inputs.compute_final_step_inputs()) is None:
        return _InitialWeights("unknown", "random")
    y = np.asarray(inputs.y)
    is_single_label = get_estimator_type(step) == "classifier" and y.size == len(y)
    row_indices = np.unique(y, return_index=True)[1] if is_single_label else np.arange(min(len(y), 2))
    probe = clone(step).set_params(solver="sgd", learning_rate_init=1e-300, max_iter=1, early_stopping=False, verbose=0)
    probe.fit(_safe_indexing(X, row_indices), y[row_indices])
    return _InitialWeights("observed", "random", get_weight_arrays(probe))


def _infer_centroids(step: Any, fit_params: Mapping[str, Any], inputs: FitInputs) -> _InitialWeights:
    if callable(step.init):
        return _InitialWeights("unknown")
    if not isinstance(step.init, str):
        return _InitialWeights("observed", "given", {"cluster_centers": np.asarray(step.init, dtype=np.float64)})
    is_plus_plus = step.init == "k-means++"
    origin: WeightsOrigin = "k-means++" if is_plus_plus else "data_rows"
    # With several initializations, scikit-learn does not expose which one gave the result.
    has_single_init = step.n_init == 1 or (is_plus_plus and step.n_init == "auto")
    if not has_single_init or (X := inputs.compute_final_step_inputs()) is None:
        return _InitialWeights("unknown", origin)
    X = check_array(X, accept_sparse="csr", dtype=[np.float64, np.float32], order="C")
    sample_weight = fit_params.get("sample_weight")
    row_weights = np.full(X.shape[0], 1 if sample_weight is None else sample_weight, dtype=X.dtype)
    if is_plus_plus:
        centered = X if sparse.issparse(X) else X - X.mean(axis=0)
        _, indices = kmeans_plusplus(
            centered, step.n_clusters, sample_weight=row_weights, random_state=step.random_state
        )
    else:
        rng = np.random.RandomState(step.random_state)
        indices = rng.choice(X.shape[0], size=step.n_clusters, replace=False, p=row_weights / row_weights.sum())
    return _InitialWeights("observed", origin, {"cluster_centers": to_dense(X[indices])})


def _infer_mixture_means(step: Any, fit_params: Mapping[str, Any], inputs: FitInputs) -> _InitialWeights:
    if is_warm_start(step):
        return _get_warm_start_weights(step)
    if step.means_init is None:
        return _InitialWeights("unknown")
    return _InitialWeights("observed", "given", {"means": np.asarray(step.means_init, dtype=np.float64)})


# A rule takes the final step, its own fit parameters, and the inputs of the fit.
_RULES: Mapping[StartRule, Callable[[Any, Mapping[str, Any], FitInputs], _InitialWeights]] = frozendict(
    {
        "none": _infer_no_weights,
        "unknown": lambda *_: _InitialWeights("unknown"),
        "zeros": _infer_linear_weights,
        "label_mean": _infer_glm_weights,
        "network": _infer_network_weights,
        "centroids": _infer_centroids,
        "means": _infer_mixture_means,
    }
)
