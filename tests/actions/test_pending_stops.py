"""A run's result survives a database outage at its stop, and is recorded once."""

import shutil
import sqlite3
import stat
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from sklearn.linear_model import LogisticRegression

from ledger import Ledger, StorageError
from ledger.actions import pending_stops
from ledger.actions.run_lifecycle import ActiveRun
from ledger.schema.lifecycle_entries import RunStopped
from ledger.store import sqlite
from ledger.store.store import Store
from tests.store.conftest import server  # noqa: F401
from tests.store.postgres_server import execute_on_server
from tests.support.data import build_claims
from tests.support.forks import run_in_fork, start_fork
from tests.support.helpers import wait_until
from tests.support.tampering import read_entries


def list_saved_files(home_directory):
    return sorted(home_directory.glob("pending/*"))


@pytest.fixture
def short_timeouts(monkeypatch):
    monkeypatch.setattr(pending_stops, "RETRY_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(sqlite, "LOCK_TIMEOUT_SECONDS", 0)


@contextmanager
def lock_ledger():
    with closing(sqlite3.connect("ledger.db", isolation_level=None)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        yield


def run_track(ledger):
    with ledger.track("custom") as live:
        live.stop("converged", weights=[1.5, 2])


def run_train(ledger):
    ledger.train(build_claims(60), "fraud", id="claim_id", holdout=0.3, max_epochs=2)


def run_fit(ledger):
    ledger.fit(LogisticRegression(), [[0], [1], [2], [3]], [0, 0, 1, 1])


def stop_run_while_locked(start_run, lock_timeout=0):
    """In a child process, call `start_run` with a ledger that is locked when the run ends."""
    pending_stops.RETRY_TIMEOUT_SECONDS, pending_stops.SAVE_DELAY_SECONDS = 0, 0.05
    sqlite.LOCK_TIMEOUT_SECONDS, record_stop = lock_timeout, ActiveRun.record_stop

    def record_while_locked(*arguments):
        with lock_ledger():
            record_stop(*arguments)

    ActiveRun.record_stop = record_while_locked
    with pytest.raises(StorageError, match="is saved in"):
        start_run(Ledger(actor="trainer"))


@pytest.mark.parametrize(
    ("start_run", "reason"), [(run_track, "converged"), (run_train, "epoch_limit"), (run_fit, "converged")]
)
def test_next_command_records_saved_stop_once(analyst_ledger, home_directory, start_run, reason):
    run_in_fork(stop_run_while_locked, start_run)
    (path,) = list_saved_files(home_directory)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    content = path.read_bytes()
    analyst_ledger.register("other", owner="unit", purpose="the next command")
    assert list_saved_files(home_directory) == []
    path.write_bytes(content)  # As after a crash between the commit and the deletion.
    record = analyst_ledger.record(1)
    assert (record["stop"]["reason"], bool(record["final_weights"])) == (reason, True)
    (entry,) = analyst_ledger._session.read_view(1).state.get_run(1).list_entries(RunStopped)
    assert (entry.actor, entry.body.stopped_at < entry.timestamp) == ("trainer", True)
    assert len(read_entries("evaluated")) == (start_run is run_train)
    assert (list_saved_files(home_directory), analyst_ledger.verify()["problems"]) == ([], [])
    if start_run is not run_track:
        assert analyst_ledger.reproduce(1)["verdict"] == "identical"


def test_result_survives_kill_while_waiting_for_lock(analyst_ledger, home_directory):
    with start_fork(stop_run_while_locked, run_track, 100):
        wait_until(lambda: list(home_directory.glob("pending/*.stop")))
    assert analyst_ledger.record(1)["stop"]["reason"] == "converged"


def test_other_ledger_and_copy_leave_saved_stop_for_original(analyst_ledger, home_directory):
    run_in_fork(stop_run_while_locked, run_track)
    shutil.copy("ledger.db", "copy.db")
    with Ledger("other.db") as other, Ledger("copy.db") as copied:
        run_fit(other)
        assert copied.record(1)["stop"]["reason"] == "converged"
    assert len(list_saved_files(home_directory)) == 1
    assert analyst_ledger.record(1)["stop"]["reason"] == "converged"
    assert list_saved_files(home_directory) == []


def test_damaged_file_is_not_recorded(analyst_ledger, home_directory):
    run_in_fork(stop_run_while_locked, run_track)
    (path,) = list_saved_files(home_directory)
    path.write_bytes(path.read_bytes().replace(b"1.5", b"2.5"))
    assert analyst_ledger.record(1)["stop"]["reason"] == "abandoned"
    assert list_saved_files(home_directory) == [path.with_suffix(".damaged")]


def test_full_database_keeps_result(analyst_ledger, short_timeouts):
    weights = [index / 7 for index in range(20_000)]
    with analyst_ledger.track("custom") as live, pytest.MonkeyPatch.context() as patch:
        acquire_write_lock = sqlite.SQLiteDatabase.acquire_write_lock

        def set_page_limit(database, connection):
            connection.exec_driver_sql("PRAGMA max_page_count = 1")
            acquire_write_lock(database, connection)

        patch.setattr(sqlite.SQLiteDatabase, "acquire_write_lock", set_page_limit)
        with pytest.raises(StorageError, match="is full"):
            live.stop("converged", weights=weights)
    analyst_ledger.close()
    assert analyst_ledger.record(1)["stop"]["reason"] == "converged"
    assert "final_weights" in [blob["role"] for blob in analyst_ledger.record(1)["stored"]]


def test_stop_that_cannot_be_saved_is_not_replaced_by_failure(short_timeouts, analyst_ledger, home_directory):
    Path(home_directory, "pending").touch()
    with pytest.raises(StorageError, match="could not be saved"), analyst_ledger.track("custom") as live, lock_ledger():
        live.stop("converged", weights=[1])
    assert analyst_ledger.record(1)["stop"]["reason"] == "converged"


def test_exception_reaches_caller_during_outage(short_timeouts, analyst_ledger):
    connection = sqlite3.connect("ledger.db", isolation_level=None)
    with closing(connection), pytest.raises(ZeroDivisionError), analyst_ledger.track("custom"):
        connection.execute("BEGIN EXCLUSIVE")
        raise ZeroDivisionError
    assert analyst_ledger.record(1)["stop"]["error"] == "ZeroDivisionError"


def test_commit_with_lost_reply_is_not_repeated(analyst_ledger, home_directory, monkeypatch):
    cache_tree_head = Store.cache_tree_head

    def fail_once(*_):
        monkeypatch.setattr(Store, "cache_tree_head", cache_tree_head)
        raise StorageError("The connection was lost.")

    with analyst_ledger.track("custom") as live:
        monkeypatch.setattr(Store, "cache_tree_head", fail_once)
        live.stop("converged")
    assert (len(read_entries("run_stopped")), list_saved_files(home_directory)) == (1, [])


@pytest.mark.parametrize("is_outage_long", [False, True])
def test_postgres_outage_keeps_weights(server, home_directory, monkeypatch, is_outage_long):  # noqa: F811
    def set_connections_allowed(is_allowed):
        execute_on_server(admin_url, f"ALTER DATABASE {name} ALLOW_CONNECTIONS {is_allowed}")
        if not is_allowed:
            query = f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"
            execute_on_server(admin_url, query)

    def stop_outage_after_first_failure():
        wait_until(lambda: list_saved_files(home_directory))
        set_connections_allowed(True)

    admin_url = server.build_url("postgres")
    with server.create_database() as name, Ledger(server.build_url(name)) as ledger:
        with ledger.track("custom") as live:
            set_connections_allowed(False)
            if is_outage_long:
                monkeypatch.setattr(pending_stops, "RETRY_TIMEOUT_SECONDS", 0)
                with pytest.raises(StorageError, match="is saved in"):
                    live.stop("converged", weights=[1.5, 2])
            else:
                threading.Thread(target=stop_outage_after_first_failure).start()
                live.stop("converged", weights=[1.5, 2])
        set_connections_allowed(True)
        assert list(ledger.weights(1, final=True)["weights"]) == [1.5, 2]
        assert execute_on_server(server.build_url(name), "SELECT count(*) FROM entries WHERE kind = 'run_stopped'") == [
            (1,)
        ]
        assert (list_saved_files(home_directory), ledger.verify()["problems"]) == ([], [])
