"""Calls the asynchronous libraries of this package from synchronous code."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor


def run_coroutine[T](coroutine: Coroutine[object, object, T]) -> T:
    """Return the result of `coroutine`. It runs in another thread if this one has an event loop, as in a notebook."""
    if not _has_running_loop():
        return asyncio.run(coroutine)
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(asyncio.run, coroutine).result()


def _has_running_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
