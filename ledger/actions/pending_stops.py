"""Records the stop of a run exactly once, even if the database is unavailable when the run ends."""

import copy
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from ledger.core.logger import logger
from ledger.errors import LedgerError, RuleError, StorageError
from ledger.schema.entry import Entry
from ledger.schema.lifecycle_entries import RunStarted
from ledger.state.run_state import RunState
from ledger.store import heartbeats
from ledger.store.blobs import Blob
from ledger.store.stop_files import PendingStop, get_stop_path, iter_stop_paths, load_stop, save_stop
from ledger.store.store import Store
from ledger.store.writer import LogWriter
lazy from ledger.actions.scoped_reads import read_scoped_state
lazy from ledger.actions.session import Session

RETRY_TIMEOUT_SECONDS = 30.0
RETRY_INTERVAL_SECONDS = 0.5
SAVE_DELAY_SECONDS = 2.0  # A write that blocks for longer is saved to a file while it waits.


class StopDeferredError(StorageError):
    """The stop is not in the ledger, but is saved in a file from which the next command records it."""


class StopRecorder:
    """Appends `stop` to the run that `started` began, and keeps it in a file for as long as that fails."""

    def __init__(self, session: Session, started: Entry[RunStarted], stop: PendingStop) -> None:
        self._session, self._started, self._stop = session, started, stop
        self._delayed_stop = copy.replace(stop, body=copy.replace(stop.body, stopped_at=datetime.now(UTC)))
        self._path = get_stop_path(session.store.home, started)
        self._is_saved = False
        self._save_error: LedgerError = StorageError("This user has no home directory. Set TRAINLEDGER_HOME.")
        self._created_at = time.monotonic()
        self._is_recorded, self._file_lock = False, threading.Lock()

    def record_stop(self, is_interrupted: Callable[[], bool]) -> None:
        """Append the stop. Retry for RETRY_TIMEOUT_SECONDS after the run ended, or until `is_interrupted` is true.

        Raises:
            StopDeferredError: The database is still unavailable, and the stop is saved.
            StorageError: The stop could not be saved either.
            RuleError: The ledger was replaced during the run.
        """
        while True:
            try:
                return self._append_stop()
            except StorageError as error:
                if self._stop is not self._delayed_stop:
                    logger.warning("The stop of run %d is not recorded yet. %s Retrying.", self._started.run, error)
                self._stop = self._delayed_stop
                self._save_stop()
                if time.monotonic() - self._created_at >= RETRY_TIMEOUT_SECONDS or is_interrupted():
                    raise self._build_error(error) from None
            time.sleep(RETRY_INTERVAL_SECONDS)

    def save_if_delayed(self) -> None:
        """Save the stop if it is not recorded after SAVE_DELAY_SECONDS. Another thread calls this periodically."""
        if time.monotonic() - self._created_at >= SAVE_DELAY_SECONDS:
            self._save_stop()

    def _append_stop(self) -> None:
        with self._session.open_writer(own_run=self._started.run) as writer:
            _append_once(writer, self._started, self._delayed_stop if self._is_saved else self._stop)
        with self._file_lock:
            self._is_recorded = True
            if self._path and self._is_saved:
                _delete_file(self._path)

    def _save_stop(self) -> None:
        with self._file_lock:
            if self._path and not (self._is_saved or self._is_recorded):
                try:
                    save_stop(self._path, self._delayed_stop)
                    self._is_saved = True
                except LedgerError as error:
                    self._save_error = error

    def _build_error(self, cause: StorageError) -> StorageError:
        problem = t"The stop of run {self._started.run} is not recorded. {cause}"
        if not self._is_saved:
            return StorageError(t"{problem} Its result could not be saved either. {self._save_error}")
        return StopDeferredError(
            t"{problem} Its result is saved in {self._path}. Once the ledger is available, any command that this "
            t"user runs on this machine records it, such as `trainledger runs`."
        )


def has_pending_stop(home_directory: Path | None, started: Entry[RunStarted]) -> bool:
    """Return whether `home_directory` has the unrecorded stop of the run that `started` began."""
    path = get_stop_path(home_directory, started)
    return path is not None and os.path.exists(path)  # noqa: PTH110  False if access is denied.


def record_pending_stops(store: Store) -> None:
    """Append every saved stop that belongs to the ledger of `store`, and delete its file. A failure only warns."""
    for run_number, path in iter_stop_paths(store.home):
        started = None
        with suppress(LedgerError), store.open_reader() as log:  # The caller's own read reports the error.
            started = RunState(entries).started if (entries := log.read_run_entries(run_number)) else None
        if started and isinstance(started.body, RunStarted) and get_stop_path(store.home, started) == path:
            try:
                _record_saved_stop(store, started, path)
            except FileNotFoundError:
                continue  # Another process has recorded it.
            except (LedgerError, OSError) as error:
                logger.warning("The stop of run %d stays in %s, and is not recorded. %s", run_number, path, error)


def _record_saved_stop(store: Store, started: Entry[RunStarted], path: Path) -> None:
    try:
        stop = load_stop(path)
    except ValueError as error:
        damaged_path = path.replace(path.with_suffix(".damaged"))
        logger.warning("The saved stop of run %d is unreadable: %s. Delete %s.", started.run, error, damaged_path)
        return
    with store.open_writer(stop.author) as writer:
        is_appended = _append_once(writer, started, stop)
    if is_appended:
        logger.warning("Recorded the stop of run %d, which was saved while the ledger was unavailable.", started.run)
    # A copy of the ledger's file must not take the result away from the original.
    original_path = stop.ledger_path and Path(os.fsdecode(stop.ledger_path))
    if not original_path or original_path == store.database.path or not original_path.exists():
        _delete_file(path)


def _append_once(writer: LogWriter, started: Entry[RunStarted], stop: PendingStop) -> bool:
    """Append `stop` and return True, unless another process has, or an earlier commit whose reply was lost."""
    run = RunState(writer.log.read_run_entries(started.run))
    if not run.entries or (run.started.number, run.started.timestamp) != (started.number, started.timestamp):
        raise RuleError(
            f"{writer.log.database.name} was replaced during run {started.run}, and does not contain its start "
            "entry. The stop is not recorded. Train it again."
        )
    if run.stop and run.stop.result.reason != "abandoned":
        return False
    writer.append(stop.body, started.run, _select_late_blobs(writer, run.number, stop) if run.stop else stop.blobs)
    if stop.evaluation:
        today = read_scoped_state(writer.log).to_local_date(writer.now)
        writer.append(copy.replace(stop.evaluation, as_of=today), started.run)
    heartbeats.remove_run(writer.connection, started.run)
    return True


def _select_late_blobs(writer: LogWriter, run_number: int, stop: PendingStop) -> dict[str, Blob]:
    """Return the blobs of `stop` that may be stored for a run that was recorded as abandoned.

    Its rows may have been erased since. That erasure could not cover these blobs, which were computed from them.
    """
    if not read_scoped_state(writer.log, run_number).get_run(run_number).has_erased_training_rows():
        return stop.blobs
    logger.warning("Rows of run %d were erased before its stop was recorded, so its model is not stored.", run_number)
    return {role: blob for role, blob in stop.blobs.items() if blob.ref.content == "figures"}


def _delete_file(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        logger.warning("Cannot delete %s: %s. It is recorded, and may contain rows. Delete it.", path, error.strerror)
