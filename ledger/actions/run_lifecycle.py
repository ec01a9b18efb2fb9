"""The lifecycle of a run: its start is committed before the first epoch, and every way out records a stop."""

import copy
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

import msgspec

from ledger.actions.pending_stops import StopDeferredError, StopRecorder
from ledger.actions.session import Session
from ledger.actions.signals import RunInterrupted, RunTerminated, SignalGuard, build_signal_exception
from ledger.backends.workers import FitAborted
from ledger.core.logger import logger
from ledger.core.redaction import redact_secrets
from ledger.errors import LedgerError, StorageError
from ledger.schema.entry import Entry
from ledger.schema.lifecycle_entries import RunStarted, RunStopped
from ledger.schema.run_entries import RunEvaluated
from ledger.schema.training_metadata import TrainingCurve, TrainingResult
from ledger.store import heartbeats
from ledger.store.blobs import Blob
from ledger.store.database import LivenessLock
from ledger.store.stop_files import PendingStop
lazy from ledger.backends.run_plan import Artifact, Artifacts

POLL_SECONDS = 0.1
HEARTBEAT_SECONDS = 0.5
IDLE_HEARTBEAT_SECONDS = 15  # The interval while the epoch does not change.
MAX_ERROR_CHARACTERS = 1000


class StopRequested(BaseException):
    """Unwinds a custom training loop after `trainledger stop`."""


class ActiveRun:
    """A run whose start is recorded and whose stop is not yet.

    Attributes:
        epoch: The last completed epoch. The training code sets it, and heartbeats publish it.
        stop_request: The request from `trainledger stop`, once the polling thread has seen one.
        get_partial_artifacts: Returns the blobs to keep if the run ends with an exception.
    """

    def __init__(
        self, session: Session, started: Entry[RunStarted], signal_guard: SignalGuard, liveness_lock: LivenessLock
    ) -> None:
        self.number, self.actor, self.signal_guard = started.run, session.author.actor, signal_guard
        self.epoch: int | None = None
        self.stop_request: heartbeats.StopRequest | None = None
        self.is_stopped = False
        self.get_partial_artifacts: Callable[[], Artifacts] = dict
        self._session, self._started, self._liveness_lock = session, started, liveness_lock
        self._active_recorder: StopRecorder | None = None
        self._failed_recorder: StopRecorder | None = None
        self._polling_cancelled, self._closed = threading.Event(), threading.Event()
        self._watchdog = threading.Thread(target=self._run_watchdog, daemon=True)
        self._watchdog.start()

    def close(self) -> None:
        """End the threads of the run, and wait for them."""
        self._polling_cancelled.set()
        self._closed.set()
        self._watchdog.join()

    def build_manual_stop(self, result: TrainingResult) -> RunStopped:
        """Return the stop entry body for `result`, attributed to the stop request or else to a signal."""
        if request := self.stop_request:
            return RunStopped(result=result, trigger="request", by=request.actor, why=request.reason)
        return RunStopped(result=result, trigger="interrupt", by=self.actor)

    def record_stop(self, body: RunStopped, artifacts: Artifacts, evaluation: RunEvaluated | None = None) -> None:
        """Append `body` with `artifacts`, and the holdout `evaluation`, in one transaction. Signals are deferred.

        Raises:
            StorageError: The database stayed unavailable. If the stop was saved for the next command, the run counts
                as stopped.
            RuleError: The ledger was replaced during the run.
        """
        with self.signal_guard.raise_on_signal(False):
            stop = PendingStop(
                author=self._session.author,
                body=body,
                blobs=build_blobs(artifacts),
                evaluation=evaluation,
                ledger_path=os.fsencode(self._session.path) if self._session.path else None,
            )
            self._deliver_stop(StopRecorder(self._session, self._started, stop))

    def _deliver_stop(self, recorder: StopRecorder) -> None:
        self._polling_cancelled.set()
        self._active_recorder = recorder
        try:
            recorder.record_stop(lambda: self.signal_guard.pending_signal is not None)
        except StorageError as error:
            self.is_stopped, self._failed_recorder = isinstance(error, StopDeferredError), recorder
            raise
        finally:
            self._active_recorder = None
        self.is_stopped = True

    def record_exception(self, error: BaseException) -> None:
        """Record the stop that `error` caused: a manual stop, an exit with status 0, or a failure.

        If the run had ended and only its stop could not be written, that stop is tried once more instead.
        """
        if self._failed_recorder:
            with self.signal_guard.raise_on_signal(False):
                return self._deliver_stop(self._failed_recorder)
        result = TrainingResult(reason="failed", basis="observed", epoch=self.epoch)
        artifacts = self.get_partial_artifacts()
        if isinstance(error, KeyboardInterrupt | FitAborted | RunTerminated | StopRequested):
            body = self.build_manual_stop(copy.replace(result, reason="manual_stop"))
        elif isinstance(error, SystemExit) and not error.code:
            evidence = "the program exited with status 0 and stated no stop"
            body = RunStopped(result=copy.replace(result, reason="unknown", basis="unknown", evidence=evidence))
        else:
            body = RunStopped(result=result, error=type(error).__name__)
            artifacts["error"] = Artifact(format_exception(error).encode(), "rows")  # A message may quote a cell.
        return self.record_stop(body, artifacts)

    def _run_watchdog(self) -> None:
        """Start polling once the run has lasted POLL_SECONDS, and save a stop whose transaction is blocked.

        Polling has its own thread, because whatever blocks that transaction blocks a heartbeat too.
        """
        if self._closed.wait(POLL_SECONDS):
            return
        polling_thread = threading.Thread(target=self._poll_ledger, daemon=True)
        polling_thread.start()
        while not self._closed.wait(POLL_SECONDS):
            if recorder := self._active_recorder:
                recorder.save_if_delayed()
        polling_thread.join()

    def _poll_ledger(self) -> None:
        """Send heartbeats and read stop requests until cancelled, in a thread that a long epoch cannot delay."""
        database = self._session.store.database
        sent_epoch, sent_time = None, time.monotonic() - HEARTBEAT_SECONDS
        while not self._polling_cancelled.is_set():
            with suppress(LedgerError):  # Progress is not evidence, so a lost heartbeat must not end the run.
                epoch, elapsed_seconds = self.epoch, time.monotonic() - sent_time
                if elapsed_seconds >= (HEARTBEAT_SECONDS if epoch != sent_epoch else IDLE_HEARTBEAT_SECONDS):
                    self._liveness_lock.refresh()
                    with database.begin_write() as connection:
                        heartbeats.send_heartbeat(connection, self.number, epoch, database.get_current_time(connection))
                    sent_epoch, sent_time = epoch, time.monotonic()
                if self.stop_request is None:
                    with database.connect() as connection:
                        self.stop_request = heartbeats.get_stop_request(connection, self.number)
            self._polling_cancelled.wait(POLL_SECONDS)


def build_blobs(artifacts: Artifacts) -> dict[str, Blob]:
    """Hash and compress a backend's `artifacts` for the store."""
    return {role: Blob.from_content(artifact.data, artifact.content) for role, artifact in artifacts.items()}


def build_curve_artifacts(curves: Sequence[TrainingCurve]) -> Artifacts:
    """Return the artifact that stores `curves`, if there are any."""
    return {"curves": Artifact(msgspec.json.encode(curves), "figures")} if curves else {}


def format_exception(error: BaseException) -> str:
    """Return the type and the message of `error`, with secrets redacted and at most MAX_ERROR_CHARACTERS of text."""
    text = str(error).partition("\nStack trace:\n")[0]  # XGBoost appends the frames of its native library.
    message = redact_secrets(text.encode(errors="backslashreplace").decode())
    truncated = message[:MAX_ERROR_CHARACTERS] + "…" * (len(message) > MAX_ERROR_CHARACTERS)
    return f"{type(error).__name__}: {truncated}".removesuffix(": ")


@contextmanager
def start_run(session: Session, started: RunStarted, blobs: Mapping[str, Blob]) -> Iterator[ActiveRun]:
    """Commit the start entry `started` with `blobs`, and yield the run.

    The block must call `record_stop`. If it raises first, the exception is recorded as the stop.

    Raises:
        RunInterrupted: SIGINT arrived. The stop is recorded.
        RunTerminated: SIGTERM arrived. The stop is recorded.
    """
    with SignalGuard() as signal_guard, ExitStack() as cleanup:
        with session.open_writer(create=True) as writer:
            number = writer.log.find_highest_run() + 1
            liveness_lock = session.store.database.acquire_liveness_lock(number)  # Before the run becomes visible.
            cleanup.callback(liveness_lock.release)
            entry = writer.append(copy.replace(started, process=os.getpid()), number, blobs)
            heartbeats.register_run(writer.connection, number, writer.now)
        run = ActiveRun(session, entry, signal_guard, liveness_lock)
        cleanup.callback(run.close)
        try:
            yield run
        except BaseException as error:
            if os.getpid() != entry.body.process:  # A forked worker is exiting; the run belongs to its parent.
                cleanup.pop_all()
                raise
            if not run.is_stopped:
                try:
                    run.record_exception(error)
                except StopDeferredError as deferral:
                    if isinstance(error, FitAborted | StopRequested):
                        raise
                    logger.warning("%s", deferral)  # The caller gets the exception that ended the run.
            if isinstance(error, RunInterrupted | RunTerminated):
                error.run = number
            if not isinstance(error, FitAborted | StopRequested):
                raise
    if signal_guard.pending_signal and not run.stop_request:
        exception = build_signal_exception(signal_guard.pending_signal)
        exception.run = number
        raise exception
