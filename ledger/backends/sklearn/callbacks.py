"""Handles the callbacks of `set_callbacks`. They are the user's code, so neither a model nor a recipe stores them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.callback import FitCallback

from ledger.backends.sklearn.introspection import collect_reachable_objects, iter_components

_CALLBACKS_ATTRIBUTE = "_skl_callbacks"


class StopAtEpoch(FitCallback):  # type: ignore[misc]
    """Stops a replay after `epoch` iterations, where the user's callback stopped the recorded fit."""

    def __init__(self, epoch: int) -> None:
        self.epoch = epoch

    def on_fit_task_end(self, estimator: Any, context: Any) -> bool:
        return context.parent is not None and context.task_id + 1 >= self.epoch


def list_callbacks(estimator: Any) -> list[Any]:
    """Return the callbacks of `estimator` and of all its components."""
    return [
        callback
        for component in iter_components(estimator)
        for callback in getattr(component, _CALLBACKS_ATTRIBUTE, ())
    ]


@contextmanager
def detach_callbacks(model: Any) -> Iterator[None]:
    """Remove the callbacks from every estimator in the fitted `model` until the context exits."""
    objects = collect_reachable_objects(model) if list_callbacks(model) else []
    states = [vars(value) for value in objects if _CALLBACKS_ATTRIBUTE in getattr(value, "__dict__", ())]
    callback_lists = [state.pop(_CALLBACKS_ATTRIBUTE) for state in states]
    try:
        yield
    finally:
        for state, callbacks in zip(states, callback_lists, strict=True):
            state[_CALLBACKS_ATTRIBUTE] = callbacks
