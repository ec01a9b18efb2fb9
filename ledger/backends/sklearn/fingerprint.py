"""The two references that a replay is compared with: a model's outputs, and a digest of its fitted state."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ledger.backends.array_codec import Array
from ledger.backends.sklearn.introspection import DEFAULT_THRESHOLDS, TREE_CLASS, count_rows, get_class_name
from ledger.backends.sklearn.predictor import Predictor, take_rows
from ledger.errors import LedgerError

# Outputs with several values per row are stored for at most this many evenly spaced rows.
MAX_SAMPLED_ROWS = 1000
MAX_SAMPLED_VALUES = 1_000_000
# From this many rows, a booster's outputs for its training rows are those that its fit cached.
MIN_CACHED_ROWS = 50_000
_TIMING_ATTRIBUTES = ("refit_time_", "mean_fit_time", "std_fit_time", "mean_score_time", "std_score_time")
# Fitted state whose name does not follow scikit-learn's trailing-underscore convention.
_EXTRA_FITTED_ATTRIBUTES = ("steps", "transformer_list", "_predictors", "nodes")
_MAX_DEPTH = 30


def list_sampled_rows(row_count: int, max_rows: int = MAX_SAMPLED_ROWS) -> Array:
    """Return the indices of at most `max_rows` evenly spaced rows out of `row_count`."""
    return np.arange(0, row_count, -(-row_count // max_rows) or 1)


def matches_sampled_outputs(outputs: Array, X: Any, compute_outputs: Callable[[Any], Array]) -> bool:
    """Return whether `outputs`, which a fit cached for the rows of `X`, equal `compute_outputs` on a sample of them.

    Predicting every training row again can take a fifth of the time of a booster's fit.
    """
    row_indices = list_sampled_rows(count_rows(X))
    return len(outputs) == count_rows(X) and np.array_equal(
        outputs[row_indices], compute_outputs(take_rows(X, row_indices))
    )


def compute_reference_outputs(predictor: Predictor, X: Any, task: str) -> dict[str, Array]:
    """Return the "decisions" and "values" of `predictor` on the training rows `X`, omitting any it cannot compute."""
    outputs: dict[str, Array] = {}
    with suppress(LedgerError):
        # Stored references have no scores for these estimators, and a replay must give the same arrays.
        is_unscored = predictor.fitted_threshold is not None or (predictor.is_outlier_detector and task == "other")
        if predictor.scale is not None and not is_unscored:
            scores = predictor.compute_scores(X)
            decisions = scores.is_above(DEFAULT_THRESHOLDS[predictor.scale])
            return {"values": scores.values, "decisions": decisions.astype(np.int8)}
    with suppress(LedgerError):
        if task == "regression":
            return {"values": predictor.predict(X)}
        if task in ("binary", "multiclass", "clustering"):
            predictions = predictor.get_training_clusters(X) if task == "clustering" else predictor.predict(X)
            outputs["decisions"] = predictions.astype(np.int32)
    with suppress(LedgerError, TypeError):
        row_indices = list_sampled_rows(count_rows(X))
        if (values := predictor.compute_raw_outputs(take_rows(X, row_indices))) is not None:
            outputs["values"] = values.ravel()[:MAX_SAMPLED_VALUES]
    return outputs


def compute_fingerprint(estimator: Any, outputs: dict[str, Array]) -> str:
    """Return the SHA-256 of the fitted attributes of `estimator` and of `outputs`.

    The skops file cannot be hashed instead, because its bytes differ on every dump.
    """
    digest = hashlib.sha256()
    for chunk in _iter_chunks([estimator, outputs], ()):
        digest.update(len(chunk).to_bytes(8, "little"))
        digest.update(chunk)
    return digest.hexdigest()


def _iter_chunks(value: Any, ancestor_ids: tuple[int, ...]) -> Iterator[bytes]:
    if isinstance(value, str | int | float | np.generic | None):
        yield ascii(value.item() if isinstance(value, np.generic) else value).encode()
        return
    if id(value) in ancestor_ids or len(ancestor_ids) > _MAX_DEPTH:
        return
    ancestor_ids = (*ancestor_ids, id(value))
    if isinstance(value, np.ndarray) and value.dtype != object and not value.dtype.names:
        yield f"{value.dtype.str}{value.shape}".encode()
        yield np.ma.filled(value, 0).tobytes()
        return
    for key, child in _list_children(value):
        yield ascii(key).encode()
        yield from _iter_chunks(child, ancestor_ids)


def _list_children(value: Any) -> list[tuple[Any, Any]]:
    """Return the (key, child) pairs of `value` that are fitted state, in a deterministic order."""
    if isinstance(value, np.ndarray):
        # A structured array is hashed by field, because the padding between fields is uninitialized memory.
        names = value.dtype.names
        return [(name, value[name]) for name in names] if names else list(enumerate(value.ravel().tolist()))
    if isinstance(value, list | tuple | pd.Index):
        return list(enumerate(value))
    if sparse.issparse(value):
        csr = value.tocsr()
        return list(enumerate((csr.data, csr.indices, csr.indptr)))
    if get_class_name(value) == TREE_CLASS:
        value = value.__getstate__()
    elif not isinstance(value, dict):
        value = {
            key: child
            for key, child in getattr(value, "__dict__", {}).items()
            if key in _EXTRA_FITTED_ATTRIBUTES or (key[-1] == "_" and key[0] != "_")
        }
    children = ((str(key), child) for key, child in value.items() if key not in _TIMING_ATTRIBUTES)
    return sorted(children, key=lambda pair: pair[0])
