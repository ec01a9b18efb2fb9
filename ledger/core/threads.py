"""The size of a thread pool for tasks that release the GIL."""

import os

_MAX_THREADS = 8


def count_threads() -> int:
    """Return the number of threads that share a large task."""
    return min(os.process_cpu_count() or 1, _MAX_THREADS)
