"""The `live` table: heartbeats and stop requests of runs without a stop entry. It is mutable and not in the log."""

import platform
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote, unquote

from sqlalchemy import Connection
lazy import psutil

from ledger.schema.entry import Entry
from ledger.schema.lifecycle_entries import RunProgress, RunStarted
from ledger.store.database import Database, execute_many, fetch_rows

MAX_EPOCH = 2**53 - 1  # The largest integer that an entry can store.
CREATE_TIME_TOLERANCE_SECONDS = 1  # The precision with which the operating system reports when a process started.

_INSERT_RUN = "INSERT INTO live (run, seen_at) VALUES (:run, :seen_at) ON CONFLICT DO NOTHING"
_UPDATE_HEARTBEAT = "UPDATE live SET epoch = :epoch, seen_at = :seen_at WHERE run = :run"
_UPDATE_STOP_REQUEST = "UPDATE live SET stop_by = :actor, stop_why = :reason WHERE run = :run AND stop_by IS NULL"
_DELETE_RUN = "DELETE FROM live WHERE run = :run"
_SELECT_RUN = "SELECT epoch, seen_at, stop_by, stop_why FROM live WHERE run = :run"
_SELECT_HEARTBEATS = "SELECT run, epoch, seen_at FROM live"


class StopRequest(NamedTuple):
    actor: str
    reason: str


def register_run(connection: Connection, run: int, timestamp: datetime) -> None:
    execute_many(connection, _INSERT_RUN, {"run": run, "seen_at": timestamp.isoformat()})


def send_heartbeat(connection: Connection, run: int, epoch: int | None, timestamp: datetime) -> None:
    execute_many(connection, _UPDATE_HEARTBEAT, {"run": run, "epoch": epoch, "seen_at": timestamp.isoformat()})


def remove_run(connection: Connection, run: int) -> None:
    execute_many(connection, _DELETE_RUN, {"run": run})


def request_stop(connection: Connection, run: int, request: StopRequest) -> None:
    """Store `request` unless `run` already has one. It is percent-encoded: PostgreSQL text cannot contain NUL."""
    parameters = {"run": run, "actor": quote(request.actor), "reason": quote(request.reason)}
    execute_many(connection, _UPDATE_STOP_REQUEST, parameters)


def get_stop_request(connection: Connection, run: int) -> StopRequest | None:
    _, _, actor, reason = _fetch_run_row(connection, run)
    return StopRequest(unquote(str(actor)), unquote(str(reason))) if actor else None


def copy_heartbeats(source: Connection, target: Connection) -> None:
    for run, epoch, seen_at in fetch_rows(source, _SELECT_HEARTBEATS):
        parameters = {"run": run, "epoch": epoch, "seen_at": seen_at}
        execute_many(target, _INSERT_RUN, parameters)
        execute_many(target, _UPDATE_HEARTBEAT, parameters)


def list_unlocked_runs(database: Database, connection: Connection, now: datetime, own_run: int | None) -> list[int]:
    """Return the registered runs, except the caller's `own_run`, whose liveness lock is not known to be active."""
    return [
        run
        for run, _, seen_at in fetch_rows(connection, _SELECT_HEARTBEATS)
        if run != own_run
        and not database.is_liveness_lock_active(connection, run, _compute_age(_parse_timestamp(seen_at), now))
    ]


def list_locked_runs(database: Database, connection: Connection, now: datetime) -> list[int]:
    """Return the registered runs whose liveness lock is active."""
    registered_runs = {run for run, _, _ in fetch_rows(connection, _SELECT_HEARTBEATS)}
    return sorted(registered_runs.difference(list_unlocked_runs(database, connection, now, None)))


def get_progress(database: Database, connection: Connection, started: Entry[RunStarted], now: datetime) -> RunProgress:
    """Return the last heartbeat of the run that the entry `started` began, and whether the run is dead at `now`.

    A run is dead only if its lock is free or its process on this host has exited, and neither shows it to be alive.
    """
    stored_epoch, stored_timestamp, _, _ = _fetch_run_row(connection, started.run)
    seen_at = _parse_timestamp(stored_timestamp)
    is_alive = database.is_liveness_lock_active(connection, started.run, _compute_age(seen_at, now))
    if not is_alive and started.host == platform.node() and started.body.process:
        # A process loses a POSIX file lock when it closes any descriptor of the file, so a free lock is not conclusive.
        is_alive = _is_process_running(
            started.body.process, created_before=None if is_alive is None else started.timestamp
        )
    epoch = stored_epoch if isinstance(stored_epoch, int) and 0 <= stored_epoch <= MAX_EPOCH else None
    return RunProgress(epoch, seen_at, dead=is_alive is False)


def _fetch_run_row(connection: Connection, run: int) -> Sequence[object]:
    return next(iter(fetch_rows(connection, _SELECT_RUN, run=run)), (None,) * 4)


def _is_process_running(pid: int, created_before: datetime | None) -> bool:
    """Return whether `pid` is running. A process created after `created_before` has reused the PID, and is ignored."""
    try:
        process = psutil.Process(pid)
        is_reused = (
            created_before is not None
            and process.create_time() > created_before.timestamp() + CREATE_TIME_TOLERANCE_SECONDS
        )
        return not is_reused and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess, ValueError, OverflowError:
        return False
    except psutil.Error:
        return created_before is None


def _compute_age(timestamp: datetime | None, now: datetime) -> float:
    """Return the seconds from `timestamp` to `now`, or 0 if `timestamp` is unknown."""
    return (now - (timestamp or now)).total_seconds()


def _parse_timestamp(stored_value: object) -> datetime | None:
    """Return `stored_value` as an aware datetime, or None if it is not one."""
    try:
        timestamp = datetime.fromisoformat(str(stored_value))
    except ValueError:
        return None
    return timestamp if timestamp.tzinfo else None
