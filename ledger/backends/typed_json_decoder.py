"""Reconstructs values from the JSON that `typed_json` writes. Only names on the allowlist are ever imported.

This is separate from the encoder because it needs NumPy and pandas, which displaying a record must not import.
"""

__lazy_modules__ = ["sklearn", "scipy", "ledger.backends.sklearn.allowlist"]

import inspect
from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from scipy import stats

from ledger.backends.array_codec import Array
from ledger.backends.sklearn.allowlist import CLASSES, FUNCTIONS, TYPES, import_trusted, reject_file_input
from ledger.backends.sklearn.families import import_object
from ledger.errors import UnavailableError
from ledger.schema.training_metadata import TypedValue

_TEXT_DECODERS: Mapping[str, Callable[[str], object]] = frozendict(
    {
        "float": float,
        "int": lambda text: int(Decimal(text)),
        "escaped": lambda text: text.encode().decode("unicode_escape"),
        "decimal": Decimal,
        "bytes": bytes.fromhex,
        "path": Path,
        "dtype": np.dtype,
        "date": date.fromisoformat,
        "time": time.fromisoformat,
        "datetime": datetime.fromisoformat,
        "timestamp": pd.Timestamp,
        "nattype": pd.Timestamp,
    }
)
_COLLECTION_DECODERS: Mapping[str, Callable[[list[Any]], object]] = frozendict(
    {
        "tuple": tuple,
        "set": set,
        "frozenset": frozenset,
        "dict": dict,
        "slice": lambda items: slice(*items),
        "range": lambda items: range(*items),
    }
)
# The distributions that a randomized search can sample from in a replay.
DISTRIBUTIONS = frozenset(
    f"scipy.stats.{name}"
    for name in "bernoulli beta binom expon gamma geom lognorm loguniform norm poisson randint reciprocal "  # noqa: SIM905
    "triang truncnorm uniform".split()
)
# Neither affects the model: `memory` writes a cache to disk, and `verbose` prints.
_SIDE_EFFECT_PARAMETERS = ("memory", "verbose")


def decode_typed(typed: TypedValue, arrays: Mapping[str, Array] | None = None) -> Any:
    """Return the value that `typed` encodes.

    Args:
        typed: The output of `encode_typed`.
        arrays: The arrays that placeholders in `typed` refer to, by SHA-256 digest.

    Raises:
        UnavailableError: The value was redacted, was recorded by name only, or has a type outside the allowlist.
    """
    if isinstance(typed, list):
        return [decode_typed(item, arrays) for item in typed]
    if not isinstance(typed, dict):
        return typed
    match typed:
        case {"type": "estimator"}:
            return _decode_estimator(typed, arrays)
        case {"type": "array", "sha256": digest} if arrays is not None:
            return arrays[digest].copy()
        case {"type": "array", "items": items}:
            return np.array(decode_typed(items), dtype=typed["dtype"])
        case {"type": "numpy", "value": value}:
            return np.array(decode_typed(value), dtype=typed["dtype"])[()]
        case {"type": "distribution", "name": name, "args": args, "keywords": keywords} if name in DISTRIBUTIONS:
            distribution = getattr(stats, name.rpartition(".")[2])
            return distribution(*decode_typed(args, arrays), **decode_typed(keywords, arrays))
        case {"type": "scorer", "function": function, "keywords": keywords}:
            make_scorer = import_object("sklearn.metrics.make_scorer")
            return set_metadata_requests(make_scorer(decode_typed(function), **decode_typed(keywords, arrays)), typed)
        case {"type": "callable", "name": name}:
            return import_trusted(name, FUNCTIONS | TYPES)
        case {"type": "object", "name": str(name)} if name.startswith("pandas.") and name.endswith(".NAType"):
            return pd.NA
        case {"type": tag, "value": value} if tag in _TEXT_DECODERS:
            return _TEXT_DECODERS[tag](decode_typed(value))
        case {"type": tag, "items": items} if tag in _COLLECTION_DECODERS:
            return _COLLECTION_DECODERS[tag](decode_typed(items, arrays))
        case {"type": "secret" | "redacted"}:
            raise UnavailableError("a parameter was redacted as a secret, so its value is not recorded")
    raise UnavailableError(f"{typed.get('name') or typed.get('class') or typed.get('type')} cannot be reconstructed")


def _decode_estimator(typed: TypedValue, arrays: Mapping[str, Array] | None) -> Any:
    constructor = import_trusted(typed["class"], CLASSES)
    params = {
        key: decode_typed(value, arrays) for key, value in typed["params"].items() if key not in _SIDE_EFFECT_PARAMETERS
    }
    # Newer scikit-learn releases remove parameters. `n_jobs`, or one that was unset, cannot have affected the model.
    for key in params.keys() - inspect.signature(constructor).parameters.keys():
        if key == "n_jobs" or typed["params"][key] in (None, "deprecated"):
            del params[key]
    estimator = constructor(**params)
    reject_file_input(estimator)
    if "output" in typed:
        estimator._sklearn_output_config = {"transform": typed["output"]}
    return set_metadata_requests(estimator, typed)


def set_metadata_requests(consumer: Any, typed: TypedValue) -> Any:
    """Return the estimator or scorer `consumer`, with the metadata requests that `typed` records."""
    for method, requests in typed.get("requests", {}).items():
        with sklearn.config_context(enable_metadata_routing=True):
            getattr(consumer, f"set_{method}_request")(**requests)
    return consumer
