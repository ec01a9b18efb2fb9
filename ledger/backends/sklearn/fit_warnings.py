"""Captures the warnings of a fit. The warning filters are process-wide, so concurrent fits share one handler."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from ledger.backends.sklearn.shared_context import SharedContext

# An MLP catches KeyboardInterrupt and emits this warning instead.
_INTERRUPT_WARNING = "Training interrupted by user"


@dataclass
class CapturedWarnings:
    """The ConvergenceWarnings of a fit, by origin."""

    final_step: Any
    from_final_step: list[warnings.WarningMessage] = field(default_factory=list)
    from_other_steps: list[warnings.WarningMessage] = field(default_factory=list)

    def emit_unexplained(self, *, is_limit_recorded: bool) -> None:
        """Emit the warnings again, except those of a final step whose iteration limit the record reports."""
        registry: dict[Any, Any] = {}
        for warning in self.from_other_steps + ([] if is_limit_recorded else self.from_final_step):
            warnings.warn_explicit(
                warning.message, warning.category, warning.filename, warning.lineno, registry=registry
            )


_current_capture: ContextVar[CapturedWarnings | None] = ContextVar("current_capture", default=None)


@contextmanager
def _install_handler() -> Iterator[None]:
    show_warning = warnings.showwarning

    def handle_warning(message: Any, category: type[Warning], filename: str, lineno: int, *args: Any) -> None:
        captured = _current_capture.get()
        if captured is not None and str(message).startswith(_INTERRUPT_WARNING):
            raise KeyboardInterrupt
        if captured is not None and issubclass(category, ConvergenceWarning):
            origin = captured.from_final_step if _is_on_call_stack(captured.final_step) else captured.from_other_steps
            origin.append(warnings.WarningMessage(message, category, filename, lineno))
        else:
            show_warning(message, category, filename, lineno, *args)

    with warnings.catch_warnings():
        _enable_captured_warnings()
        warnings.showwarning = handle_warning  # type: ignore[assignment]
        yield


_shared_handler = SharedContext(_install_handler)


@contextmanager
def capture_convergence_warnings(final_step: Any) -> Iterator[CapturedWarnings]:
    """Capture ConvergenceWarnings regardless of the user's filters, and attribute them to `final_step` or to others.

    Raises:
        KeyboardInterrupt: An MLP caught one during the fit.
    """
    captured = CapturedWarnings(final_step)
    with _shared_handler, _set_capture(captured):
        yield captured


@contextmanager
def _set_capture(captured: CapturedWarnings) -> Iterator[None]:
    token = _current_capture.set(captured)
    try:
        yield
    finally:
        _current_capture.reset(token)


@contextmanager
def restore_warning_filters() -> Iterator[None]:
    """Like `warnings.catch_warnings`, but the original filters are restored in whatever order threads exit."""
    with _shared_handler, warnings.catch_warnings():
        yield


@contextmanager
def ignore_warnings() -> Iterator[None]:
    """Ignore the warnings that a fit would show, except that an MLP's report of Ctrl-C raises KeyboardInterrupt."""
    with restore_warning_filters(), _set_capture(CapturedWarnings(None)):
        warnings.simplefilter("ignore")
        _enable_captured_warnings()
        yield


def _enable_captured_warnings() -> None:
    warnings.simplefilter("always", ConvergenceWarning)
    warnings.filterwarnings("always", _INTERRUPT_WARNING)


def _is_on_call_stack(step: Any) -> bool:
    frame = inspect.currentframe()
    while frame is not None and frame.f_locals.get("self") is not step:
        frame = frame.f_back
    return frame is not None
