"""Determines whether a booster retains a particular training row, or a text that only that row had."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ledger.backends.boosting.predictor import BoosterPredictor
from ledger.backends.sklearn.introspection import count_rows
from ledger.backends.sklearn.model_codec import contains_rows
from ledger.backends.sklearn.predictor import take_rows
from ledger.backends.sklearn.subject_data import iter_fitted_texts

_BATCH_ROWS = 4096


def retains_rows(predictor: BoosterPredictor, X: Any, subject_indices: Sequence[int]) -> bool:
    """Return whether a leaf is reached only by the training rows of `X` at `subject_indices`, or a step may hold one.

    The value of such a leaf is computed from their labels alone. Any other leaf is an aggregate, like a weight.
    """
    if predictor.preprocessing and contains_rows(predictor.preprocessing.estimator, count_rows(X)):
        return True

    def compute_leaves(indices: Any) -> Any:
        inputs = predictor.transform_inputs(take_rows(X, indices))
        return predictor.library.compute_leaf_indices(predictor.booster, inputs, float(predictor.settings.missing))

    subject_leaves = compute_leaves(np.asarray(subject_indices))
    unshared_mask = np.ones(subject_leaves.shape, np.bool_)
    other_indices = np.delete(np.arange(count_rows(X)), subject_indices)
    for start in range(0, len(other_indices), _BATCH_ROWS):
        if not unshared_mask.any():
            break
        other_leaves = compute_leaves(other_indices[start : start + _BATCH_ROWS])
        unshared_mask &= np.array([(other_leaves != leaves).all(axis=0) for leaves in subject_leaves])
    return bool(unshared_mask.any())


def iter_booster_texts(predictor: BoosterPredictor) -> Iterator[str]:
    """Yield every category that the booster or an earlier Pipeline step of `predictor` names."""
    yield from map(str, predictor.library.list_categories(predictor.booster))
    if predictor.preprocessing:
        yield from iter_fitted_texts(predictor.preprocessing.estimator)
