"""Defers SIGINT and SIGTERM until the stop of a run is recorded, except in blocks that let them raise."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self


class RunInterrupted(KeyboardInterrupt):
    """SIGINT (Ctrl-C) ended the run with the number `run`, and its stop is recorded."""

    run: int | None = None
    code = 128 + signal.SIGINT


class RunTerminated(SystemExit):
    """SIGTERM ended the run with the number `run`, and its stop is recorded."""

    run: int | None = None


def build_signal_exception(signal_number: int) -> RunInterrupted | RunTerminated:
    """Return the exception by which `signal_number` reaches the caller."""
    return RunInterrupted() if signal_number == signal.SIGINT else RunTerminated(128 + signal_number)


class SignalGuard:
    """Handles SIGINT and SIGTERM while it is entered on the main thread. On any other thread it does nothing.

    Attributes:
        pending_signal: The first signal that was deferred.
        should_defer: Returns whether to defer a first signal that would raise.
    """

    def __init__(self) -> None:
        self.pending_signal: int | None = None
        self._previous_handlers: dict[int, Any] = {}
        self._is_raising = False
        self.should_defer: Callable[[], bool] = lambda: False

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous_handlers = {
                signal_number: signal.signal(signal_number, self._handle_signal)
                for signal_number in (signal.SIGINT, signal.SIGTERM)
            }
        return self

    def __exit__(self, *_: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, signal.SIG_DFL if handler is None else handler)

    @contextmanager
    def raise_on_signal(self, is_enabled: bool = True) -> Iterator[None]:
        """Make a signal raise inside the block, or defer it if `is_enabled` is False. A pending one raises on entry.

        The program's own handler is called if it has one. Otherwise `RunInterrupted` or `RunTerminated` is raised.
        """
        was_raising, self._is_raising = self._is_raising, is_enabled
        try:
            if is_enabled and self.pending_signal:
                raise build_signal_exception(self.pending_signal)
            yield
        finally:
            self._is_raising = was_raising

    def _handle_signal(self, signal_number: int, frame: object) -> None:
        if not self._is_raising or (self.pending_signal is None and self.should_defer()):
            self.pending_signal = self.pending_signal or signal_number
            return
        previous_handler = self._previous_handlers[signal_number]
        if not callable(previous_handler) or previous_handler is signal.default_int_handler:
            raise build_signal_exception(signal_number)  # Not left pending: the loop may catch it and continue.
        previous_handler(signal_number, frame)
