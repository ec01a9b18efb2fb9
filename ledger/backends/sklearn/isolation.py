"""Chooses the worker in which an estimator runs, so that it can be stopped inside native code.

A process can always be killed, but only its estimator's attributes come back. So it is for scikit-learn's own code,
and a thread is for everything with side effects that the caller may rely on, and for fits too small to be worth a fork.
Histogram boosting gets a thread too: it needs OpenMP, and returns to Python after every node.
"""

import copy
import ctypes
import importlib
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import joblib
import numpy as np
import sklearn
from sklearn.utils import _openmp_helpers

from ledger.backends.run_plan import RunMonitor
from ledger.backends.sklearn.determinism import use_single_thread
from ledger.backends.sklearn.histogram_boosting import can_use_all_cores
from ledger.backends.sklearn.introspection import collect_reachable_objects, count_rows, iter_components
from ledger.backends.sklearn.seeding import GENERATOR_TYPES
from ledger.backends.workers import CAN_FORK, FitAborted, call_in_process, call_in_thread, call_with_grace_period

MIN_FORK_ROWS = 20_000
MIN_LIBSVM_FORK_ROWS = 2_000
MIN_FORK_CELLS = 1_000_000
_OMP_PAUSE_SOFT = 1
_LIBRARY_PACKAGES = frozenset({"sklearn", "numpy", "scipy", "pandas", "builtins"})


def run_fit[T](
    function: Callable[[], T],
    X: Any,
    monitor: RunMonitor | None = None,
    estimator: Any = None,
    fit_params: Mapping[str, object] = frozendict(),
) -> T:
    """Return `function()`, which fits `estimator` in place on `X`, or else an estimator of its own from the allowlist.

    Raises:
        FitAborted: `monitor` has a stop request.
    """

    def should_abort() -> bool:
        return monitor is not None and monitor.is_stop_requested

    if should_abort():
        raise FitAborted
    if can_use_all_cores(estimator):
        _release_openmp_threads()
    elif CAN_FORK and _is_worth_forking(X, estimator) and joblib.effective_n_jobs(None) == 1:
        objects = collect_reachable_objects([estimator, dict(fit_params)])
        if all(map(_is_free_of_side_effects, objects)):
            components = [value for value in objects if isinstance(value, sklearn.base.BaseEstimator)]
            parameters = [value for component in components for value in component.get_params(deep=False).values()]
            importlib.import_module("skops.io")  # Otherwise every child would import it again.
            with use_single_thread():  # OpenMP's thread pool does not survive a fork.
                return call_in_process(function, should_abort, components, parameters)
    return call_in_thread(_bind_configuration(function), should_abort)


def run_measurement[T](function: Callable[[], T], monitor: RunMonitor) -> T | None:
    """Return `function()`, or None if it would delay a stop that `monitor` has been asked for."""
    return call_with_grace_period(_bind_configuration(function), lambda: monitor.is_stop_requested)


def _release_openmp_threads() -> None:
    """End the idle threads that scikit-learn's OpenMP runtime keeps for the calling thread, until it needs them.

    A worker gets its own. Once libgomp has more threads than cores, they sleep instead of spinning after each parallel
    region, and histogram boosting is much slower.
    """
    with suppress(AttributeError):  # Only OpenMP 5 has this function.
        ctypes.CDLL(_openmp_helpers.__file__).omp_pause_resource_all(_OMP_PAUSE_SOFT)


def _is_worth_forking(X: Any, estimator: Any) -> bool:
    """Return whether one native call could take long. libsvm has no iteration limit, so a few rows can be enough."""
    has_libsvm = any(hasattr(component, "_impl") for component in iter_components(estimator))
    min_rows = MIN_LIBSVM_FORK_ROWS if has_libsvm else MIN_FORK_ROWS
    return count_rows(X) >= min_rows or bool(np.prod(getattr(X, "shape", 0)) >= MIN_FORK_CELLS)


def _is_free_of_side_effects(value: Any) -> bool:
    """Return whether `value` is library code or data that calls no user code, starts no workers and prints nothing."""
    module = value.__module__ if callable(value) and hasattr(value, "__module__") else type(value).__module__
    if str(module).partition(".")[0] not in _LIBRARY_PACKAGES or str(module).startswith("sklearn.callback"):
        return False
    # A bound method, an iterator and a random number generator each have state that a fit changes.
    if hasattr(value, "__self__") or hasattr(value, "__next__") or isinstance(value, GENERATOR_TYPES):
        return False
    attributes = getattr(value, "__dict__", {})
    is_output_lost = attributes.get("verbose") and sys.stdout is not sys.__stdout__
    return attributes.get("n_jobs") in (None, 1) and not is_output_lost


def _bind_configuration[T](function: Callable[[], T]) -> Callable[[], T]:
    """Return `function` bound to the calling thread's scikit-learn and joblib settings, which are thread-local."""
    sklearn_settings, joblib_settings = sklearn.get_config(), copy.copy(vars(joblib.parallel._backend))

    def run_function() -> T:
        vars(joblib.parallel._backend).update(joblib_settings)
        with sklearn.config_context(**sklearn_settings):
            return function()

    return run_function
