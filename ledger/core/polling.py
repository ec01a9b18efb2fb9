"""Waits for a condition that another process controls."""

import time
from collections.abc import Callable


def poll_until(is_done: Callable[[], object], timeout_seconds: float, interval_seconds: float = 0.05) -> bool:
    """Call `is_done` at least once, until its result is true. Return False if `timeout_seconds` pass first."""
    deadline = time.monotonic() + timeout_seconds
    while not is_done():
        if time.monotonic() >= deadline:
            return False
        time.sleep(interval_seconds)
    return True
