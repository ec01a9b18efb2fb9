"""Locks for process-wide state in libraries that are not thread-safe."""

import os
import threading


def create_fork_safe_lock() -> threading.RLock:
    """Return a reentrant lock that `os.fork` waits for, so that no child inherits it from a thread that it lacks.

    Call it at module level only, because fork handlers cannot be unregistered.
    """
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
