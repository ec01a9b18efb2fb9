"""Serializes a recipe: an unfitted estimator and its fit parameters, from which a replay repeats the fit."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import sklearn

from ledger.backends.array_codec import PACKABLE_DTYPE_KINDS, Array, pack_arrays, unpack_arrays
from ledger.backends.sklearn.callbacks import list_callbacks
from ledger.backends.typed_json import encode_typed
from ledger.backends.typed_json_decoder import decode_typed
from ledger.errors import UnavailableError
from ledger.schema.training_metadata import TypedValue

_INITIAL_WEIGHT_PARAMETERS = ("coef_init", "intercept_init")


@dataclass(frozen=True)
class Recipe:
    """A serialized recipe.

    Attributes:
        params: The parameters for the entry, where an array has only its dtype, shape and digest.
        packed: The blob, which has the array values too.
        contains_rows: Whether `packed` has any array other than initial weights, and so may contain row data.
    """

    params: dict[str, TypedValue]
    packed: bytes
    contains_rows: bool


def dump_recipe(estimator: Any, fit_params: Mapping[str, object], *, is_warm_start: bool) -> Recipe:
    """Serialize `estimator` and `fit_params`, with secrets redacted. With `is_warm_start`, it cannot be loaded."""
    arrays: dict[str, Array] = {}
    object_arrays: dict[str, TypedValue] = {}
    array_count = 0

    def extract_array(value: Any) -> TypedValue:
        nonlocal array_count
        if isinstance(value, pd.Index):  # The column names that a ColumnTransformer selects.
            return encode_typed(value.tolist())
        array = _to_array(value)
        if array.dtype.kind in PACKABLE_DTYPE_KINDS:
            digest = hashlib.sha256(pack_arrays({"": array})).hexdigest()
            arrays[digest] = array
        else:
            typed_array = encode_typed(array)
            digest = hashlib.sha256(json.dumps(typed_array).encode()).hexdigest()
            object_arrays[digest] = typed_array
        array_count += 1
        return {"type": "array", "dtype": array.dtype.str, "shape": list(array.shape), "sha256": digest}

    typed_estimator = encode_typed(estimator, encode_array=extract_array)
    fit_params = {key: _to_array(value) if _is_array_like_list(value) else value for key, value in fit_params.items()}
    typed_fit_params = dict(encode_typed(fit_params, encode_array=extract_array)["items"])
    weight_array_count = sum(
        key.endswith(_INITIAL_WEIGHT_PARAMETERS) and np.ndim(_to_array(value)) > 0 for key, value in fit_params.items()
    )
    metadata = {
        "estimator": typed_estimator,
        "fit": typed_fit_params,
        "objects": object_arrays,
        "warm": is_warm_start,
        "callbacks": bool(list_callbacks(estimator)),
        "output": sklearn.get_config()["transform_output"],
    }
    params = typed_estimator["params"] | {f"fit.{key}": value for key, value in typed_fit_params.items()}
    return Recipe(params, pack_arrays(arrays, metadata), contains_rows=array_count > weight_array_count)


def load_recipe(packed: bytes) -> tuple[Any, dict[str, Any], str]:
    """Return the estimator, the fit parameters and scikit-learn's `transform_output` setting stored in `packed`.

    Raises:
        UnavailableError: The fit was a warm start, or the recipe has a secret or a type outside the allowlist.
    """
    arrays, metadata = unpack_arrays(packed)
    if metadata["warm"]:
        raise UnavailableError("it continued an earlier fit (warm_start), whose state is not in the record")
    arrays |= {digest: decode_typed(typed_array) for digest, typed_array in metadata["objects"].items()}
    fit_params = {key: decode_typed(value, arrays) for key, value in metadata["fit"].items()}
    return decode_typed(metadata["estimator"], arrays), fit_params, metadata["output"]


def has_recorded_callbacks(packed: bytes) -> bool:
    """Return whether the estimator of the recipe `packed` had callbacks, which the recipe omits."""
    return bool(unpack_arrays(packed)[1].get("callbacks"))


def _is_array_like_list(value: object) -> bool:
    """Return whether the fit parameter `value` is a list that may have an item per row, as `sample_weight` does."""
    return isinstance(value, list | tuple) and any(isinstance(item, list) or np.isscalar(item) for item in value[:1])


def _to_array(value: Any) -> Array:
    try:
        return np.asarray(value)
    except ValueError:  # The items have unequal shapes.
        return np.fromiter(value, dtype=object)
