"""Finds and removes what a fitted estimator and its reference outputs retain of particular training rows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ledger.backends.array_codec import Array, pack_arrays, unpack_arrays
from ledger.backends.sklearn.fingerprint import MAX_SAMPLED_VALUES, list_sampled_rows
from ledger.backends.sklearn.introspection import collect_reachable_objects


def can_retain_rows(estimator: Any, indices: Sequence[int]) -> bool:
    """Return whether `estimator`, of a kind that retains rows, may have one of the training rows at `indices`."""
    if type(estimator).__module__.startswith("sklearn.ensemble._hist_gradient_boosting."):
        trees = (predictor.nodes for predictors in estimator._predictors for predictor in predictors)
        return any(nodes["count"].min() <= len(indices) for nodes in trees)  # A larger leaf is an aggregate.
    is_svm = type(estimator).__module__.startswith("sklearn.svm.") and hasattr(estimator, "support_")
    return not is_svm or bool(np.isin(indices, estimator.support_).any())


def iter_fitted_texts(estimator: Any) -> Iterator[str]:
    """Yield every string in an array of `estimator`, such as an encoder's categories."""
    for value in collect_reachable_objects(estimator):
        if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
            yield from (item for item in value.flat if isinstance(item, str))


def erase_reference_rows(reference: bytes, indices: Sequence[int], row_count: int, *, is_sampled: bool) -> bytes:
    """Return `reference` with 0 for each output of the rows at `indices`, out of `row_count` training rows.

    Its metadata lists those outputs, so that a replay does not compare them. `is_sampled` is True if "values" may
    hold the flattened outputs of `list_sampled_rows` instead of one output for each row.
    """
    outputs, metadata = unpack_arrays(reference)
    erased: dict[str, list[int]] = metadata or {}
    for name in sorted(outputs.keys() & {"decisions", "values"}):
        array, mask = outputs[name], np.zeros(outputs[name].shape, np.bool_)
        mask.flat[erased.get(name, [])] = True
        has_all_rows = len(array) == row_count
        if has_all_rows:
            mask[list(indices)] = True
        if name == "values" and (is_sampled or not has_all_rows):
            sample_mask = np.isin(list_sampled_rows(row_count), indices)
            if array.size % len(sample_mask) or array.size >= MAX_SAMPLED_VALUES:  # The width of a row is unknown.
                mask |= sample_mask.any()
            else:
                mask.reshape(len(sample_mask), -1)[sample_mask] = True
        array[mask] = 0
        erased[name] = np.flatnonzero(mask).tolist()
    return pack_arrays(outputs, erased)


def mask_erased_outputs(outputs: Mapping[str, Array], erased: Mapping[str, list[int]] | None) -> dict[str, Array]:
    """Return a replay's `outputs` with 0 at the flat indices that `erased` lists for each name."""
    masked_outputs = dict(outputs)
    for name, indices in (erased or {}).items():
        if name in outputs and max(indices, default=0) < outputs[name].size:
            masked_outputs[name] = outputs[name].copy()
            masked_outputs[name].flat[indices] = 0
    return masked_outputs
