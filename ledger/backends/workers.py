"""Calls a function in a worker, so that the caller can stop waiting while the function is in native code.

Python runs signal handlers only between bytecodes, so a thread that is inside a solver cannot react to a signal.
"""

import contextvars
import gc
import logging
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from io import BytesIO
from typing import Any, NoReturn
lazy import ctypes
lazy import pickle
lazy import selectors
lazy from concurrent.futures import Future

from ledger.core.logger import logger

type AbortCheck = Callable[[], bool]

# Elsewhere `fork` is missing or, with the system libraries of macOS, unsafe.
CAN_FORK = sys.platform == "linux"
POLL_SECONDS = 0.05
GRACE_SECONDS = 2.0
UNWIND_TIMEOUT_SECONDS = 1.0
_PR_SET_PDEATHSIG = 1
# Ends a message. End of file would not do: a process that another thread forks inherits the pipe.
_END_MARKER = os.urandom(16)

_awaited_threads: set[threading.Thread] = set()
_abandoned_threads: set[threading.Thread] = set()
_threads_changed = threading.Condition()


class FitAborted(BaseException):
    """Aborts a fit. It is not a KeyboardInterrupt, because some estimators catch that and return a partial model."""


class WorkerDiedError(RuntimeError):
    """A worker process ended without a result."""


class _ThreadAborted(FitAborted):
    """Raised inside a worker thread, which instantiates it as soon as it runs bytecode again.

    Unwinding restores process-wide warning filters and thread limits, so an abandoned thread waits for later fits.
    """

    def __init__(self) -> None:
        with _threads_changed:
            if (thread := threading.current_thread()) in _abandoned_threads:
                _threads_changed.wait_for(lambda: not _awaited_threads)
                _abandoned_threads.remove(thread)


def call_in_thread[T](function: Callable[[], T], should_abort: AbortCheck) -> T:
    """Return `function()`, computed in a daemon thread with the caller's context variables.

    Raises:
        FitAborted: `should_abort` returned True. A thread in native code runs on until that code returns, and then
            unwinds before its next statement.
    """
    future: Future[T] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(
        target=run_function, name="trainledger-fit", daemon=True, context=contextvars.copy_context()
    )
    try:
        with _threads_changed:
            _awaited_threads.add(thread)
        thread.start()
        while thread.is_alive():
            thread.join(POLL_SECONDS)
            if not future.done() and should_abort():
                raise FitAborted
    finally:
        if thread.is_alive() and not future.done():
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread.ident or 0), ctypes.py_object(_ThreadAborted)
            )
            thread.join(UNWIND_TIMEOUT_SECONDS)
        with _threads_changed:
            _awaited_threads.discard(thread)
            if thread.is_alive():
                _abandoned_threads.add(thread)
            _threads_changed.notify_all()
    return future.result()


def call_with_grace_period[T](function: Callable[[], T], is_stop_requested: AbortCheck) -> T | None:
    """Return `function()`, or None if it is unfinished GRACE_SECONDS after `is_stop_requested` first returns True."""
    deadline = None

    def is_overdue() -> bool:
        nonlocal deadline
        if deadline is None and is_stop_requested():
            deadline = time.monotonic() + GRACE_SECONDS
        return deadline is not None and time.monotonic() > deadline

    try:
        return call_in_thread(function, is_overdue)
    except FitAborted:
        logger.warning("The run was stopped while its finished model was being measured. Those metrics are omitted.")
        return None


def call_in_process[T](
    function: Callable[[], T], should_abort: AbortCheck, mutated: Sequence[Any] = (), shared: Sequence[Any] = ()
) -> T:
    """Return `function()`, computed in a forked child, and repeat its warnings and log records here.

    The result comes back pickled through a private pipe. If the system refuses to fork, a thread is used.

    Args:
        function: Its only side effects must be on the attributes of `mutated`.
        should_abort: Polled while the child runs.
        mutated: Objects that receive the attributes which they have in the child at the end.
        shared: Objects that `function` does not change. References to these and to `mutated` keep their identity.

    Raises:
        FitAborted: `should_abort` returned True. The child is killed, and `mutated` is unchanged.
        WorkerDiedError: The child was killed or crashed.
    """
    originals = {id(value): value for value in (*mutated, *shared)}
    parent_pid, prctl = os.getpid(), ctypes.CDLL(None).prctl
    _flush_streams()
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor, "rb", buffering=0) as reader, os.fdopen(write_descriptor, "wb") as writer:
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # The run has a polling thread.
                child_pid = os.fork()
        except OSError:
            return call_in_thread(function, should_abort)
        if not child_pid:
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            _run_child(function, mutated, originals, writer, parent_pid)
        try:
            writer.close()
            message = _read_message(reader, should_abort)
        finally:
            exit_code = _kill_child(child_pid)
    if message is None:
        cause = "was killed, probably for lack of memory" if exit_code == -signal.SIGKILL else "crashed"
        raise WorkerDiedError(f"The training process {cause} (exit code {exit_code}).")
    unpickler = pickle.Unpickler(message)
    unpickler.persistent_load = originals.__getitem__  # type: ignore[method-assign]
    result, error, states, caught_warnings, log_records = unpickler.load()
    for target, state in zip(mutated, states, strict=True):
        vars(target).clear()
        vars(target).update(state)
    for arguments in caught_warnings:
        warnings.showwarning(*arguments)
    for record in log_records:
        logger.handle(record)
    if error is not None:
        raise error
    return result  # type: ignore[no-any-return]


def _run_child(
    function: Callable[[], object], mutated: Sequence[Any], originals: dict[int, Any], writer: Any, parent_pid: int
) -> NoReturn:
    """Write the outcome of `function` to `writer`, and exit without running the parent's cleanup handlers."""
    try:
        gc.freeze()  # A finalizer must not close a connection that the parent still has.
        signal.set_wakeup_fd(-1)
        for signal_number in (signal.SIGINT, signal.SIGTERM):  # The parent receives them too, and decides.
            signal.signal(signal_number, signal.SIG_IGN)
        if os.getppid() != parent_pid:
            os._exit(1)
        result, error, log_records = None, None, list[logging.LogRecord]()
        logger.addFilter(lambda record: bool(log_records.append(record)))  # type: ignore[func-returns-value]
        with warnings.catch_warnings(record=True) as caught:
            try:
                result = function()
            except BaseException as raised:
                error = raised
                error.add_note(f"In the training process:\n{''.join(traceback.format_tb(error.__traceback__))}")
        _flush_streams()
        caught_warnings = [(item.message, item.category, item.filename, item.lineno) for item in caught]
        pickler = pickle.Pickler(writer, pickle.HIGHEST_PROTOCOL)
        pickler.persistent_id = lambda value: id(value) if id(value) in originals else None  # type: ignore[method-assign]
        pickler.dump((result, error, [vars(target) for target in mutated], caught_warnings, log_records))
        writer.write(_END_MARKER)
        writer.flush()
        os._exit(0)
    finally:
        os._exit(1)


def _read_message(reader: Any, should_abort: AbortCheck) -> BytesIO | None:
    """Return what the child writes before `_END_MARKER`, or None if the pipe closes first."""
    message, tail = BytesIO(), b""
    with selectors.DefaultSelector() as selector:
        selector.register(reader, selectors.EVENT_READ)
        while tail != _END_MARKER:
            if not selector.select(POLL_SECONDS):
                if should_abort():
                    raise FitAborted
            elif chunk := reader.read(1 << 16):
                message.write(chunk)
                tail = (tail + chunk)[-len(_END_MARKER) :]
            else:
                return None
    message.seek(0)
    return message


def _kill_child(pid: int) -> int | None:
    """Kill the child `pid` if it still runs, and return its exit code, or None if the program ignores SIGCHLD."""
    with suppress(ChildProcessError, ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return None


def _flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()
