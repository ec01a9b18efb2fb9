"""Rejects arguments of `fit` whose type is wrong, before anything is recorded."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from ledger.backends.sklearn.introspection import get_estimator_type
from ledger.errors import InputError, Parameter


def validate_argument_types(estimator: Any, X: Any, y: Any) -> None:
    """Raise InputError if `estimator` is a malformed pipeline, `X` is a scalar, or a label in `y` is a container."""
    _validate_steps(estimator)
    if getattr(X, "shape", None) == ():
        raise InputError(t"{Parameter('X')} must be an array, a list or a DataFrame of rows, got a single value.")
    if isinstance(estimator, type) or get_estimator_type(estimator) not in ("classifier", "regressor"):
        return
    try:
        labels = np.asarray(y)
    except ValueError:
        raise InputError(t"The rows of {Parameter('y')} have unequal lengths. Pass one label for each row.") from None
    if labels.dtype == object and labels.ndim:
        for label_type in set(map(type, labels.flat)):
            if not issubclass(label_type, Hashable):
                raise InputError(t"{Parameter('y')} must contain numbers or text, got a {label_type.__name__}.")


def _validate_steps(estimator: Any) -> None:
    if type(estimator) is not Pipeline:
        return
    steps = estimator.steps
    if not (
        isinstance(steps, list | tuple)
        and steps
        and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in steps)
    ):
        raise InputError(
            t"The steps of {Parameter('estimator')} must be a list of (name, step) pairs. Or use make_pipeline."
        )
    for _, step in steps:
        if isinstance(step, type):
            raise InputError(t"A step of {Parameter('estimator')} is a class. Pass an instance: {step.__name__}().")
        _validate_steps(step)
