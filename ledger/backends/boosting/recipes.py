"""The recipe of a booster: scikit-learn's recipe, plus validation sets and callbacks.

The booster classes are not on scikit-learn's allowlist, because their parameters can name files and hosts. Only this
module constructs them, and it checks those parameters.
"""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline

from ledger.backends.array_codec import pack_arrays, unpack_arrays
from ledger.backends.boosting.library import BoosterLibrary, CallbackSpec
from ledger.backends.inputs.input_codec import dump_inputs, load_inputs
from ledger.backends.sklearn import recipes
from ledger.backends.sklearn.introspection import count_rows, get_final_step
from ledger.backends.typed_json import get_qualified_name
from ledger.backends.typed_json_decoder import set_metadata_requests
from ledger.errors import InputError, Parameter, UnavailableError

# Fit parameters that hold one item with rows for each validation set.
_ROW_LIST_PARAMETERS = (
    "eval_sample_weight",
    "eval_init_score",
    "sample_weight_eval_set",
    "base_margin_eval_set",
)
# Fit parameters whose lists hold settings. scikit-learn's recipe would store them as arrays, which count as rows.
_SETTING_LIST_PARAMETERS = ("eval_metric", "eval_names", "feature_name", "categorical_feature", "eval_class_weight")
_WARM_START_PARAMETERS = ("xgb_model", "init_model")
_BOOSTER_KEY = " booster"  # Carries the booster's parameters through `recipes.load_recipe`.


class LoadedRecipe(NamedTuple):
    estimator: Any
    fit_params: dict[str, Any]
    omitted_callbacks: list[CallbackSpec]


def replace_final_step(estimator: Any, step: Any) -> Any:
    """Return `step`, or a shallow copy of the Pipeline `estimator` that ends with it."""
    if type(estimator) is not Pipeline:
        return step
    pipeline, (name, last_step) = copy.copy(estimator), estimator.steps[-1]
    pipeline.steps = [*estimator.steps[:-1], (name, replace_final_step(last_step, step))]
    return pipeline


def dump_recipe(
    library: BoosterLibrary, estimator: Any, X: Any, y: Any, fit_params: Mapping[str, Any]
) -> recipes.Recipe:
    """Serialize the unfitted `estimator` and `fit_params`. A validation set that is `X` or `y` is only referred to.

    Raises:
        InputError: A validation set has an unsupported type.
    """
    booster, described = library.describe_fit(get_final_step(estimator), fit_params)
    if (requests := vars(get_final_step(estimator)).get("_metadata_request")) is not None:
        booster._metadata_request = requests
    is_warm_start = False
    for key, value in described.items():
        name = key.rpartition("__")[2]
        if name in _SETTING_LIST_PARAMETERS and isinstance(value, list | tuple):
            described[key] = {"values": list(value)}
        elif name in _WARM_START_PARAMETERS and value is not None:
            described[key], is_warm_start = "an earlier model", True
        else:
            try:
                described[key] = _map_row_sets(name, value, lambda rows: _pack_rows(rows, X, y))
            except (InputError, TypeError) as error:
                raise InputError(
                    t"{Parameter(key)} cannot be stored. Pass arrays, DataFrames or Series, and for eval_set a list of "
                    t"(X, y) pairs."
                ) from error
    return recipes.dump_recipe(replace_final_step(estimator, booster), described, is_warm_start=is_warm_start)


def load_recipe(
    library: BoosterLibrary, packed: bytes, X: Any = None, y: Any = None, learning_rates: list[float] | None = None
) -> LoadedRecipe:
    """Return the arguments of the fit on `X` and `y` that `packed` describes, with the recorded `learning_rates`.

    Raises:
        UnavailableError: The fit was a warm start, or the recipe has a secret, an untrusted type or a file name.
    """
    arrays, metadata = unpack_arrays(packed)
    classes = {get_qualified_name(definition): definition for definition in (library.classifier, library.regressor)}
    metadata["estimator"], typed_booster = _extract_final_step(metadata["estimator"])
    if typed_booster["class"] not in classes:
        raise UnavailableError(f"{typed_booster['class']!s:.200} is not on the fixed list of trusted types")
    metadata["fit"][_BOOSTER_KEY] = {"type": "dict", "items": list(typed_booster["params"].items())}
    estimator, fit_params, _ = recipes.load_recipe(pack_arrays(arrays, metadata))
    booster = set_metadata_requests(classes[typed_booster["class"]](**fit_params.pop(_BOOSTER_KEY)), typed_booster)
    for requests in typed_booster.get("requests", {}).values():
        if any(isinstance(alias, str) for alias in requests.values()):
            raise UnavailableError("its metadata routing has aliases, which hide what a fit parameter is")
    for key, value in fit_params.items():
        name = key.rpartition("__")[2]
        if name in _WARM_START_PARAMETERS and value is not None:
            raise UnavailableError("it continued an earlier model, which is not in the record")
        if name in _SETTING_LIST_PARAMETERS and isinstance(value, dict):
            fit_params[key] = value["values"]
        else:
            fit_params[key] = _map_row_sets(name, value, lambda rows: _unpack_rows(rows, X, y))
    omitted_callbacks = library.restore_fit(booster, fit_params, learning_rates)
    return LoadedRecipe(replace_final_step(estimator, booster), fit_params, omitted_callbacks)


def _extract_final_step(typed: Any) -> tuple[Any, Any]:
    """Return the typed estimator `typed` with "passthrough" as its last step, and the step that was there."""
    if typed["class"] != "sklearn.pipeline.Pipeline":
        return "passthrough", typed
    steps = typed["params"]["steps"]
    last_pair = (steps["items"] if isinstance(steps, dict) else steps)[-1]
    items = last_pair["items"] if isinstance(last_pair, dict) else last_pair
    items[1], typed_step = _extract_final_step(items[1])
    return typed, typed_step


def _map_row_sets(name: str, value: Any, convert: Callable[[Any], Any]) -> Any:
    """Return `value`, the fit parameter `name`, with `convert` applied to each container of validation rows in it."""
    if value is None:
        return None
    if name == "eval_set":
        is_single_pair = isinstance(value, tuple) and not isinstance(value[0], tuple)
        return [tuple(map(convert, pair)) for pair in ([value] if is_single_pair else value)]
    if name in ("eval_X", "eval_y"):
        return tuple(map(convert, value)) if isinstance(value, tuple) else convert(value)
    if name in _ROW_LIST_PARAMETERS:
        return (
            {index: convert(rows) for index, rows in value.items()}
            if isinstance(value, dict)
            else list(map(convert, value))
        )
    return value


def _pack_rows(rows: Any, X: Any, y: Any) -> dict[str, Any] | None:
    """Both libraries treat a validation set differently if it is the training set, which they detect by identity."""
    if rows is X or rows is y:
        return {"training": "X" if rows is X else "y"}
    if rows is None:
        return None
    return {"stored": np.frombuffer(dump_inputs(rows, None), np.uint8), "rows": count_rows(rows)}


def _unpack_rows(packed: dict[str, Any] | None, X: Any, y: Any) -> Any:
    if packed is None:
        return None
    if "training" in packed:
        return X if packed["training"] == "X" else y
    return load_inputs(packed["stored"].tobytes())[0]
