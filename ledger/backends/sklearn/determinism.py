"""Fixes what a seeded fit needs to be reproducible: the thread count and the memory layout of arrays."""

import copy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from threadpoolctl import OpenBLASController, ThreadpoolController

from ledger.backends.sklearn.introspection import iter_components
from ledger.backends.sklearn.shared_context import SharedContext


@contextmanager
def use_single_thread(*, keep_openmp: bool = False) -> Iterator[None]:
    """Limit every BLAS thread pool to one thread, and those of OpenMP too unless `keep_openmp`."""
    user_api = "blas" if keep_openmp else None
    # OpenBLAS has one limit per process, while OpenMP and some other BLAS libraries have one per thread.
    with _shared_limit, _get_threadpool_controller(len(sys.modules)).limit(limits=1, user_api=user_api):
        yield


def use_single_openmp_thread() -> Any:
    """Return a context that limits only the calling thread's OpenMP pools, for a library that calls no BLAS."""
    return _select_thread_pools(len(sys.modules), "openmp").limit(limits=1)


@contextmanager
def _limit_process_threads() -> Iterator[None]:
    """threadpoolctl lets one thread at a time set the limit of OpenBLAS, and silently ignores the others."""
    OpenBLASController.clear_controlling_thread(force=True)
    limiter = _select_thread_pools(len(sys.modules), "openblas").limit(limits=1)
    try:
        yield
    finally:
        OpenBLASController.clear_controlling_thread(force=True)
        limiter.restore_original_limits()
        OpenBLASController.clear_controlling_thread()


_shared_limit = SharedContext(_limit_process_threads)


@lru_cache(maxsize=1)
def _get_threadpool_controller(module_count: int) -> Any:
    """`module_count` is the cache key: discovering thread pools takes milliseconds, and only an import adds one."""
    return ThreadpoolController()


@lru_cache(maxsize=2)
def _select_thread_pools(module_count: int, internal_api: str) -> Any:
    return _get_threadpool_controller(module_count).select(internal_api=internal_api)


def normalize_memory_layout(X: Any, estimator: Any = None) -> Any:
    """Return `X` in a canonical memory layout. The result is a copy if `estimator` may overwrite its input."""
    if isinstance(X, pd.DataFrame):
        frame = pd.DataFrame({index: X.iloc[:, index] for index in range(X.shape[1])}, index=X.index, copy=True)
        return frame.set_axis(X.columns, axis=1)
    if isinstance(X, np.ndarray):
        X = np.asarray(X, order="C")
    elif sparse.issparse(X):
        return X.tocsr(copy=True)  # Estimators sort its indices in place.
    return copy.deepcopy(X) if estimator is not None and overwrites_input(estimator) else X


def overwrites_input(estimator: Any) -> bool:
    """Return whether a component of `estimator` is configured to modify its input in place."""
    return any(
        getattr(component, name, True) is False
        for component in iter_components(estimator)
        for name in ("copy", "copy_X", "copy_x")
    )
