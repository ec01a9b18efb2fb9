"""Lets histogram boosting train on all cores, and spares it a second pass over its training rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ledger.backends.array_codec import Array
from ledger.backends.sklearn.allowlist import AGGREGATING_CLASSES
from ledger.backends.sklearn.fingerprint import MIN_CACHED_ROWS, matches_sampled_outputs
from ledger.backends.sklearn.introspection import count_rows, get_class_name, iter_components
from ledger.backends.sklearn.solver_exits import SolverExit

_CLASSES = frozenset(f"sklearn.ensemble.HistGradientBoosting{kind}" for kind in ("Classifier", "Regressor"))


def can_use_all_cores(estimator: Any) -> bool:
    """Return whether histogram boosting is the only part of `estimator` that uses OpenMP.

    Each of its sums is computed by one thread, so the fitted model does not depend on the thread count.
    """
    names = set(map(get_class_name, iter_components(estimator)))
    return bool(names & _CLASSES) and names <= _CLASSES | AGGREGATING_CLASSES


@contextmanager
def reuse_raw_predictions(estimator: Any, X: Any, exits: Sequence[SolverExit]) -> Iterator[None]:
    """Make `estimator` answer for all of its training rows `X` with the raw predictions that its fit ended with.

    `exits` are its solver exits. Any other estimator is left as it is.
    """
    is_worthwhile = get_class_name(estimator) in _CLASSES and count_rows(X) >= MIN_CACHED_ROWS
    cached = _order_raw_predictions(exits, count_rows(X)) if is_worthwhile else None
    if cached is None or not matches_sampled_outputs(cached, X, estimator._raw_predict):
        yield
        return
    compute = estimator._raw_predict
    estimator._raw_predict = lambda rows: cached.copy() if count_rows(rows) == len(cached) else compute(rows)
    try:
        yield
    finally:
        del estimator._raw_predict


def _order_raw_predictions(exits: Sequence[SolverExit], row_count: int) -> Array | None:
    """Return the raw predictions in the order of the rows. Early stopping shuffles them as it splits them."""
    training, validation = (exits and exits[-1].row_arrays) or (None, None)
    if training is None or len(training) == row_count:
        return training
    if validation is None or len(exits) != 2 or (indices := exits[0].row_arrays) is None:
        return None
    ordered = np.empty((row_count, training.shape[1]), order="F")
    ordered[indices[0]], ordered[indices[1]] = training, validation
    return ordered
