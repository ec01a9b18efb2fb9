"""Shares a context manager that changes process-wide state among threads."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

from ledger.core.locks import create_fork_safe_lock


class SharedContext:
    """The first thread to enter enters `create_context()`, and the last thread to exit restores the original state."""

    def __init__(self, create_context: Callable[[], AbstractContextManager[object]]) -> None:
        self._create_context = create_context
        self._lock = create_fork_safe_lock()
        self._exit_stack = ExitStack()
        self._user_count = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._user_count == 0:
                self._exit_stack.enter_context(self._create_context())
            self._user_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._user_count -= 1
            if self._user_count == 0:
                self._exit_stack.close()
