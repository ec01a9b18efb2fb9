"""Reads the steps of an estimator from the typed parameters in a start entry. Imports no scikit-learn."""

from typing import Any

from ledger.schema.training_metadata import TypedValue

# Meta-estimators that fit one estimator with unchanged parameters, and the parameter that holds it.
_WRAPPED_PARAMS = frozendict(
    FixedThresholdClassifier="estimator",
    TunedThresholdClassifierCV="estimator",
    TransformedTargetRegressor="regressor",
    RFE="estimator",
    RFECV="estimator",
)


def find_trained_step(class_path: str, params: dict[str, TypedValue]) -> tuple[str, dict[str, TypedValue]]:
    """Return the result of `find_final_step`, or that of the estimator which it wraps, unless it is a search."""
    name, params = find_final_step(class_path, params)
    wrapped: Any = params.get(_WRAPPED_PARAMS[name]) if name in _WRAPPED_PARAMS else None
    return find_trained_step(wrapped["class"], wrapped["params"]) if _is_estimator(wrapped) else (name, params)


def find_final_step(class_path: str, params: dict[str, TypedValue]) -> tuple[str, dict[str, TypedValue]]:
    """Return the class name and the parameters of the last step of a pipeline, or of the estimator itself."""
    if class_path == "sklearn.pipeline.Pipeline" and (steps := _list_typed_steps(params)):
        return find_final_step(steps[-1]["class"], steps[-1]["params"])
    return class_path.rpartition(".")[2] if class_path.startswith("sklearn.") else "", params


def _list_typed_steps(params: dict[str, TypedValue]) -> list[Any]:
    steps = [_get_items(pair)[-1:] for pair in _get_items(params.get("steps"))]
    return [step for items in steps for step in items if _is_estimator(step)]


def _is_estimator(value: TypedValue) -> bool:
    return isinstance(value, dict) and value.keys() >= {"class", "params"}


def _get_items(sequence: TypedValue) -> list[TypedValue]:
    items = sequence.get("items") if isinstance(sequence, dict) else sequence
    return items if isinstance(items, list) else []
