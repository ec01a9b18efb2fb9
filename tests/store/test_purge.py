"""`erase` removes every copy of the erased rows, or fails until it can."""

import os
import shutil
import signal
import sqlite3
import subprocess
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
lazy import psycopg

from ledger import Ledger, StorageError
from tests.frozen.test_format_1 import FIXTURE_DIRECTORY
from tests.store.postgres_server import execute_on_server
from tests.store.test_postgres import create_role_url, owner_ledger  # noqa: F401
from tests.support.data import write_claims_csv
from tests.support.forks import start_fork, wait_for_exit_code
from tests.support.helpers import execute_sql, wait_until

SELECT_TABLE_CHUNK = (
    "SELECT data FROM blobs, entries WHERE kind = 'run_started' AND entry LIKE '%' || sha256 || '%' "
    "ORDER BY length(data) DESC LIMIT 1"
)
SELECT_STATISTICS = "SELECT 1 FROM pg_stats WHERE tablename = 'blobs' AND attname = 'data'"


@pytest.fixture(autouse=True)
def short_timeouts(monkeypatch):
    monkeypatch.setattr("ledger.store.purge.PURGE_TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr("ledger.store.temporary_files.WRITER_TIMEOUT_SECONDS", 0.3)


def train_claims(ledger):
    ledger.train(write_claims_csv(Path(), rows=40), "fraud", id="claim_id", max_epochs=2)
    return ledger


def write_until_signal(address, command, signal_number):
    """Run `command`, and send `signal_number` to this process when its temporary file is complete."""
    os.fsync = lambda _: os.kill(os.getpid(), signal_number)
    ledger = Ledger(address, actor="analyst")
    arguments = {"export": (1, "elsewhere/run.zip"), "upgrade": ()}.get(command, ("elsewhere/copy.db",))
    getattr(ledger, command)(*arguments)


def list_temporary_files():
    return [path for path in Path().rglob(".*") if path.stat().st_size]


@pytest.mark.parametrize("command", ["backup", "copy", "export"])
def test_erase_removes_temporary_file_of_killed_command(connect, address, command):
    ledger = train_claims(connect(address))
    ledger.checkpoint()
    Path("elsewhere").mkdir()
    with start_fork(write_until_signal, address, command, signal.SIGKILL) as child:
        assert wait_for_exit_code(child) == -signal.SIGKILL
    assert [path.parent.name for path in list_temporary_files()] == ["elsewhere"]
    ledger.erase(1, reason="retention")
    assert [*Path("elsewhere").iterdir(), *Path().glob("*-output-*")] == []


def test_erase_fails_while_backup_is_suspended_and_succeeds_after_it_is_killed(analyst_ledger):
    train_claims(analyst_ledger)
    Path("elsewhere").mkdir()
    with start_fork(write_until_signal, "ledger.db", "backup", signal.SIGSTOP):
        wait_until(list_temporary_files)
        with pytest.raises(StorageError, match="still writing"):
            analyst_ledger.erase(1, reason="retention")
    analyst_ledger.erase(1, reason="retention")
    assert list_temporary_files() == []


def test_erase_of_format_1_ledger_leaves_no_temporary_file_and_no_new_backup(connect):
    shutil.copyfile(FIXTURE_DIRECTORY / "ledger.db", "ledger.db")
    with start_fork(write_until_signal, "ledger.db", "upgrade", signal.SIGKILL) as child:
        assert wait_for_exit_code(child) == -signal.SIGKILL
    assert list_temporary_files()
    shutil.copyfile("ledger.db", f".{'a' * 16}.draft")
    shutil.copyfile(FIXTURE_DIRECTORY / "run-2.zip", f".{'b' * 16}.draft")
    with zipfile.ZipFile(f".{'c' * 16}.draft", "w") as workbook:
        workbook.writestr("sheet.xml", "")
    connect("ledger.db").erase(2, reason="retention")
    assert sorted(path.name for path in Path().iterdir()) == [f".{'c' * 16}.draft", "ledger.db"]


def test_erase_names_backup_of_earlier_upgrade(connect, caplog):
    ledger = connect(shutil.copyfile(FIXTURE_DIRECTORY / "ledger.db", "ledger.db"))
    backup = ledger.upgrade().backup
    caplog.clear()
    assert ledger.erase(2, reason="retention").backups == [backup]
    assert backup in caplog.text


@pytest.mark.parametrize("has_open_transaction", [False, True])
def test_erase_removes_rows_from_ledger_in_wal_mode(analyst_ledger, has_open_transaction):
    train_claims(analyst_ledger)
    fragment = execute_sql("ledger.db", SELECT_TABLE_CHUNK)[0][0][-40:]

    def is_on_disk():  # In a subprocess, because closing the file here would release this process's SQLite locks.
        return fragment in subprocess.check_output(["cat", *Path().glob("ledger.db*")])

    with closing(sqlite3.connect("ledger.db", isolation_level=None)) as client:
        client.executescript("PRAGMA journal_mode = WAL; BEGIN; SELECT count(*) FROM blobs")
        if has_open_transaction:
            with pytest.raises(StorageError, match=r"ledger\.db-wal"):
                analyst_ledger.erase(1, reason="retention")
            assert is_on_disk()
        client.execute("COMMIT")
        analyst_ledger.erase(1, reason="retention")
        assert not is_on_disk()
    assert analyst_ledger.verify().ok


def is_in_server_files(url, fragment):
    """Return whether `fragment` is in a file of the database's tables or catalogs."""
    execute_on_server(url, "CHECKPOINT")
    query = (
        "SELECT bool_or(position('\\x{}' IN pg_read_binary_file(pg_relation_filepath(oid))) > 0) "
        "FROM pg_class WHERE relkind IN ('r', 't')"
    )
    return execute_on_server(url, query.format(fragment.hex()))[0][0]


def test_erase_removes_rows_from_planner_statistics(connect, url):
    ledger = train_claims(connect(url))
    execute_on_server(url, "ANALYZE blobs")
    assert execute_on_server(url, SELECT_STATISTICS) == []
    fragment = execute_on_server(url, SELECT_TABLE_CHUNK)[0][0][-24:]
    execute_on_server(url, "ALTER TABLE blobs ALTER COLUMN data SET STATISTICS 100; ANALYZE blobs")
    assert fragment.hex() in str(execute_on_server(url, "SELECT histogram_bounds::text FROM pg_stats"))
    ledger.erase(1, reason="retention")
    execute_on_server(url, "ANALYZE blobs")
    assert execute_on_server(url, SELECT_STATISTICS) == []
    assert not is_in_server_files(url, fragment)
    assert ledger.verify().ok


@pytest.mark.parametrize("role", ["owner", "ledger_writer"])
@pytest.mark.parametrize(
    "statement", ["BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1", "BEGIN; SELECT count(*) FROM blobs"]
)
def test_erase_names_open_transaction_and_completes_after_it(connect, url, create_role_url, role, statement):  # noqa: F811
    ledger = train_claims(connect(url if role == "owner" else create_role_url(role)))
    fragment = execute_on_server(url, SELECT_TABLE_CHUNK)[0][0][-24:]
    with psycopg.connect(url, autocommit=True) as client:
        client.execute(statement)
        with pytest.raises(StorageError, match=f"session {client.info.backend_pid} of admin"):
            ledger.erase(2, reason="retention")
        assert is_in_server_files(url, fragment)
        assert ledger.verify().ok
        client.execute("COMMIT")
        ledger.erase(2, reason="retention")
    assert not is_in_server_files(url, fragment)
    assert execute_on_server(url, "SELECT count(*) FROM erasures") == [(1,)]


def test_rewrite_that_keeps_deleted_rows_is_detected(connect, url, monkeypatch):
    monkeypatch.setattr("ledger.store.postgres_purge._SNAPSHOT_HOLDERS", "SELECT '' WHERE false")
    ledger = train_claims(connect(url))
    with psycopg.connect(url, autocommit=True) as client:
        client.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        with pytest.raises(StorageError, match="another session"):
            ledger.erase(1, reason="retention")


def erase_first_run(address):
    Ledger(address, actor="officer").erase(1, reason="retention")


def test_erase_that_waits_for_idle_reader_does_not_block_other_commands(connect, url):
    ledger = train_claims(connect(url))
    with psycopg.connect(url, autocommit=True) as client:
        client.execute("BEGIN; SELECT count(*) FROM blobs")
        with start_fork(erase_first_run, url) as child:
            wait_until(lambda: execute_on_server(url, "SELECT 1 FROM pg_locks WHERE NOT granted"))
            assert ledger.verify().ok
            client.execute("COMMIT")
            assert wait_for_exit_code(child) == 0
