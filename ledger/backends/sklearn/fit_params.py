"""Finds the step that receives each keyword argument of `fit`, with or without metadata routing."""

import difflib
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import sklearn
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object, process_routing

from ledger.backends.sklearn.introspection import (
    count_rows,
    get_class_name,
    get_search_grid,
    iter_components,
    list_steps,
)
from ledger.core.vectors import Floats
from ledger.errors import InputError, Parameter

_LEDGER_KEYWORDS = ("model", "note", "seed", "positive")


def validate_fit_params(estimator: Any, fit_params: Mapping[str, Any]) -> None:
    """Raise InputError for a key of `fit_params` that no step of `estimator` accepts.

    A class from another library whose `fit` takes `**kwargs` accepts any key.
    """
    for name, value in fit_params.items():
        if _is_routed(estimator) and name not in _get_fit_keywords(estimator)[0]:
            try:
                process_routing(estimator, "fit", **{name: value})
            except UnsetMetadataPassedError as error:
                raise InputError(t"{Parameter(name)} cannot be routed. {error}") from None
            except TypeError:
                raise _build_keyword_error(estimator, name) from None
        elif not _accepts_keyword(estimator, name):
            raise _build_keyword_error(estimator, name)


def find_sample_weight(estimator: Any, fit_params: Mapping[str, Any], X: Any) -> Floats | None:
    """Return the weight of each row of `X` that the final step of the fitted `estimator` received, or None.

    A scalar weights all rows equally, and no metric is defined for a negative or non-finite weight: both give None.
    """
    prefix, step = list_steps(estimator)[-1]
    while hasattr(step, "best_estimator_"):
        step_prefix, step = list_steps(step.best_estimator_)[-1]
        prefix += step_prefix
    name = f"{prefix}sample_weight"
    if _is_routed(estimator):
        routing = get_routing_for_object(step)
        name = next((key for key in fit_params if _is_weight_alias(routing, key)), "")
    if np.shape(weights := fit_params.get(name, ())) != (count_rows(X),):
        return None
    weights = np.asarray(weights, dtype=np.float64)
    return weights if np.isfinite(weights).all() and (weights >= 0).all() else None


def _is_weight_alias(routing: Any, key: str) -> bool:
    """Return whether the `fit` of any consumer in `routing` receives the metadata `key` as its sample_weight."""
    if isinstance(routing, MetadataRouter):
        return any(_is_weight_alias(pair.router, key) for _, pair in routing)
    request = routing.fit.requests.get("sample_weight")
    return bool(request == key or (request is True and key == "sample_weight"))


def _is_routed(estimator: Any) -> bool:
    if not sklearn.get_config()["enable_metadata_routing"] or not _get_fit_keywords(estimator)[1]:
        return False
    try:
        return isinstance(get_routing_for_object(estimator), MetadataRouter)
    except NotImplementedError:  # The class predates routing.
        return False


def _get_fit_keywords(estimator: Any) -> tuple[list[str], bool]:
    """Return the names that `estimator.fit` declares after X and y, and whether it may take others."""
    try:
        parameters = list(inspect.signature(estimator.fit).parameters.values())
    except AttributeError, TypeError, ValueError:
        return [], True
    named_kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    names = [parameter.name for parameter in parameters[1:] if parameter.kind in named_kinds and parameter.name != "y"]
    return names, any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def _accepts_keyword(estimator: Any, name: str) -> bool:
    return any(
        name == keyword or (keyword.endswith("*") and name.startswith(keyword[:-1]))
        for keyword in _iter_keywords(estimator, ())
    )


def _iter_keywords(estimator: Any, candidates: tuple[Any, ...]) -> Iterator[str]:
    """Yield the keywords that `estimator.fit` accepts without routing. A trailing * stands for any text.

    `candidates` are the estimators that an enclosing search may substitute for a step.
    """
    names, takes_others = _get_fit_keywords(estimator)
    yield from names
    if not takes_others:
        return
    if type(estimator) is Pipeline:
        for step_name, step in estimator.steps:
            for alternative in (step, *candidates):
                if hasattr(alternative, "fit"):
                    keywords = _iter_keywords(alternative, candidates if alternative is step else ())
                    yield from (f"{step_name}__{keyword}" for keyword in keywords)
    elif not get_class_name(estimator).startswith("sklearn."):
        yield "*"
    else:
        if (grid := get_search_grid(estimator)) is not None:
            yield "groups"
            candidates += tuple(iter_components(grid))
        for child in _list_wrapped_estimators(estimator):
            yield from _iter_keywords(child, candidates)


def _list_wrapped_estimators(estimator: Any) -> list[Any]:
    """Return the estimators to which the scikit-learn meta-estimator `estimator` forwards its fit parameters."""
    named_children = estimator.transformer_list if isinstance(estimator, FeatureUnion) else None
    children = [child for _, child in named_children or getattr(estimator, "estimators", ())]
    children += [getattr(estimator, name, None) for name in ("estimator", "regressor")]
    if getattr(estimator, "regressor", False) is None:  # The default of TransformedTargetRegressor.
        children.append(LinearRegression())
    return [child for child in children if hasattr(child, "fit")]


def _build_keyword_error(estimator: Any, name: str) -> InputError:
    keywords = [keyword for keyword in _iter_keywords(estimator, ()) if not keyword.endswith("*")]
    if _is_routed(estimator):
        keywords = [keyword.rpartition("__")[2] for keyword in keywords]
    keywords = [keyword for keyword in dict.fromkeys([*keywords, *_LEDGER_KEYWORDS]) if keyword != name]
    matches = [keyword for keyword in keywords if keyword.endswith(f"__{name}")][-1:]
    matches = matches or difflib.get_close_matches(name, keywords, n=1)
    remedy = f"Did you mean {matches[0]}?" if matches else f"The keywords are {', '.join(keywords)}."
    return InputError(
        t"{Parameter(name)} is not a keyword of Ledger.fit or of {type(estimator).__name__}.fit. {remedy}"
    )
