"""A ledger in one SQLite file. It uses the rollback journal, so that a copy of the file is a copy of the ledger."""

import glob
import os
import re
import sqlite3
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import override

from sqlalchemy import Connection, Engine, QueuePool, create_engine
from sqlalchemy.exc import DBAPIError, OperationalError

from ledger.core.paths import expand_path, to_sqlite_uri
from ledger.core.polling import poll_until
from ledger.errors import LedgerError, Parameter, ReadOnlyError, StorageError
from ledger.store.corruption import CorruptionError
from ledger.store.database import Database, execute_statement
lazy from ledger.store import migrate
lazy from ledger.store.temporary_files import write_registered_file

LOCK_TIMEOUT_SECONDS = 120
OWNER_ONLY_MODE = 0o600

type _Schema = dict[tuple[str, str], str]  # The DDL of each object, by (type, name).


def _build_bytes_sql(storage_class: str) -> str:
    """Return a format string for the bytes of a column whose values must have `storage_class`.

    The same bytes in another storage class count as a change: a view does not match a `kind` stored as a BLOB.
    """
    return f"CASE typeof({{0}}) WHEN '{storage_class}' THEN CAST({{0}} AS BLOB) WHEN 'null' THEN NULL ELSE x'ff' END"


def _read_inode_tag(path: Path) -> int:
    """Return the inode number of `path`, reduced to a positive 32-bit integer for `PRAGMA user_version`."""
    return path.stat().st_ino % (2**31 - 1) + 1


class FileLivenessLock:
    """An exclusively locked database at `path`. SQLite's locks are portable, and child processes do not inherit them.

    The file stores its own inode tag, which distinguishes it from a copy: a copy is unlocked while the run is alive.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        path.unlink(missing_ok=True)
        self._connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        try:
            self._inode_tag = _read_inode_tag(path)
            self._connection.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA page_size = 512; "
                f"PRAGMA locking_mode = EXCLUSIVE; PRAGMA user_version = {self._inode_tag}"
            )
        except sqlite3.Error:
            self.release()
            raise

    def refresh(self) -> None:
        """Do nothing: a file lock does not expire."""

    def release(self) -> None:
        with closing(self._connection), suppress(OSError):
            # After a failed start the next run reuses the run number, and so the path.
            is_own_file = _read_inode_tag(self._path) == self._inode_tag
            self._connection.close()
            if is_own_file:
                self._path.unlink()


class SQLiteDatabase(Database):
    path: Path
    text_bytes_sql = _build_bytes_sql("text")
    binary_bytes_sql = _build_bytes_sql("blob")

    def __init__(self, path: str | os.PathLike[str]) -> None:
        unresolved_path = expand_path(path, "db").absolute()
        self.name = os.fspath(path)
        self.path = Path(os.path.realpath(unresolved_path))
        self.location = str(self.path)
        # Otherwise a ledger replaced by a symbolic link to an older copy would be a location with no cached tree head.
        self.aliases = tuple({os.path.normpath(unresolved_path)} - {self.location})
        self.engine = _create_engine(f"{to_sqlite_uri(self.path)}?mode=rw")

    @override
    def probe_identity(self, *, create: bool) -> object | None:
        try:
            if create and not self.path.exists():
                with suppress(FileExistsError):
                    self.path.touch(OWNER_ONLY_MODE, exist_ok=False)
            status = self.path.stat()
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not create:
                return None
            raise StorageError(
                t"Cannot open {self.name}: {error.strerror}. Check the directory in {Parameter('db')}."
            ) from None
        return status.st_dev, status.st_ino

    @override
    def acquire_write_lock(self, connection: Connection) -> None:
        try:
            mode = self.path.stat().st_mode
        except OSError as error:
            raise StorageError(f"Cannot open {self.name}: {error.strerror}. Restore the file to that path.") from None
        if not mode & 0o222:  # Checked here so that it also applies to the superuser.
            raise self._build_read_only_error()
        execute_statement(connection, "BEGIN IMMEDIATE")

    @override
    def is_writable(self) -> bool:
        with suppress(OSError):
            return all(
                path.stat().st_mode & 0o222 and os.access(path, os.W_OK) for path in (self.path, self.path.parent)
            )
        return False

    @override
    def read_change_token(self) -> object:
        """The change time is included because, unlike the modification time, a program cannot set it."""
        statuses = []
        for path in (self.path, Path(f"{self.path}-wal")):
            with suppress(OSError):
                statuses.append(path.stat())
        return [(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses]

    @override
    def get_current_time(self, connection: Connection) -> datetime:
        return datetime.now(UTC)

    @override
    def translate_error(self, error: DBAPIError) -> LedgerError:
        match getattr(error.orig, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF:
            case sqlite3.SQLITE_NOTADB:
                return StorageError(t"{self.name} is not a ledger. Pass another file as {Parameter('db')}.")
            case sqlite3.SQLITE_READONLY:
                return self._build_read_only_error()
            case sqlite3.SQLITE_CANTOPEN:
                return StorageError(f"Cannot open {self.name}. Check that it is a file, and check its permissions.")
            case sqlite3.SQLITE_BUSY:
                return StorageError(
                    f"Timed out after {LOCK_TIMEOUT_SECONDS} s waiting for a lock on {self.name}. "
                    "Close the program that has locked it."
                )
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                return StorageError(f"Cannot write {self.name} ({error.orig}). It is unchanged. Free some disk space.")
        return CorruptionError(f"{self.name} is damaged: {error.orig}.")

    def _build_read_only_error(self) -> ReadOnlyError:
        return ReadOnlyError(f"{self.name} or its directory is read-only. Use a writable ledger.")

    @override
    def list_table_names(self, connection: Connection) -> set[str]:
        return set(connection.exec_driver_sql("SELECT name FROM sqlite_master").scalars())

    @override
    def find_schema_changes(self, connection: Connection, revision: str) -> list[str]:
        expected, actual = _build_expected_schema(migrate.SCRIPT_LOCATION, revision), _read_schema(connection)
        changes: list[str] = []
        if ("table", "entries") in actual:
            # The views read through the indexes, so a row that is missing from an index is hidden from them.
            results = connection.exec_driver_sql("PRAGMA integrity_check(entries)").scalars()
            changes += (f"The table entries or an index of it is damaged: {text}." for text in results if text != "ok")
        changes += (f"The {kind} {name} is missing." for kind, name in expected if (kind, name) not in actual)
        changes += (
            f"The {kind} {name} was altered."
            for (kind, name), sql in expected.items()
            if actual.get((kind, name), sql) != sql
        )
        added_objects = actual.keys() - expected.keys()
        changes += (f"The trigger {name} was added." for kind, name in added_objects if kind == "trigger")
        return changes

    def _get_lock_path(self, run: int) -> Path:
        return self.path.with_name(f"{self.path.name}-run{run}")

    @override
    def acquire_liveness_lock(self, run: int) -> FileLivenessLock:
        lock_path = self._get_lock_path(run)
        try:
            return FileLivenessLock(lock_path)
        except (sqlite3.Error, OSError) as error:
            raise StorageError(f"Cannot lock {lock_path}: {error}. Check its directory and free space.") from None

    @override
    def is_liveness_lock_active(self, connection: Connection, run: int, heartbeat_age_seconds: float) -> bool | None:
        try:
            lock_path = self._get_lock_path(run)
            with closing(sqlite3.connect(f"{to_sqlite_uri(lock_path)}?mode=ro", uri=True, timeout=0)) as probe:
                is_original = probe.execute("PRAGMA user_version").fetchone()[0] == _read_inode_tag(lock_path)
                return False if is_original else None
        except (sqlite3.Error, OSError) as error:
            return True if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY else None

    @override
    def remove_liveness_lock(self, run: int) -> None:
        with suppress(OSError):
            self._get_lock_path(run).unlink()

    @override
    def rewrite_storage(self, timeout_seconds: float) -> None:
        """Another client can set WAL mode, in which old pages remain until a checkpoint truncates the log."""
        with self.connect() as connection:
            connection.exec_driver_sql("VACUUM")
            connection.exec_driver_sql("PRAGMA busy_timeout = 100")  # A checkpoint blocks writers while it waits.
            try:
                checkpoint = partial(connection.exec_driver_sql, "PRAGMA wal_checkpoint(TRUNCATE)")
                is_truncated = poll_until(lambda: not checkpoint().one().busy, timeout_seconds)
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {int(LOCK_TIMEOUT_SECONDS * 1000)}")
        if not is_truncated:
            raise StorageError(
                f"They are in {self.name} and {self.name}-wal, because another program has set WAL mode and has a "
                "transaction open. Close that program."
            )

    def copy_into(self, empty_file: Path) -> None:
        """Write a consistent snapshot of the database to `empty_file`, even while other processes write."""
        with self.connect() as connection:
            try:
                connection.exec_driver_sql("VACUUM INTO ?", (to_sqlite_uri(empty_file),))
            except OperationalError as error:
                raise StorageError(
                    f"Cannot copy {self.name} into {empty_file.parent} ({error.orig}). Check its free space."
                ) from None

    @override
    def create_backup(self, connection: Connection, revision: str, timestamp: str) -> str:
        """Copy the committed state on a second connection. The write lock keeps that state current."""
        path = f"{self.path}.{revision}.{timestamp}.backup"
        with write_registered_file(self, None, path) as temporary_path:
            self.copy_into(temporary_path)
        return path

    @override
    def list_backups(self) -> list[str]:
        return sorted(map(str, self.path.parent.glob(f"{glob.escape(self.path.name)}.*.backup")))

    @override
    def delete_backup(self, address: str) -> None:
        Path(address).unlink(missing_ok=True)


def _create_engine(uri: str) -> Engine:
    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(
            uri, uri=True, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )
        connection.text_factory = lambda data: data.decode(errors="replace")  # An edit can store invalid UTF-8.
        try:
            connection.executescript("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON")
        except BaseException:
            connection.close()
            raise
        return connection

    return create_engine(
        "sqlite://", creator=connect, poolclass=QueuePool, max_overflow=-1, isolation_level="AUTOCOMMIT"
    )


@cache
def _build_expected_schema(script_location: str, revision: str) -> _Schema:
    """Return the schema of `revision`. `script_location` is only the cache key."""
    engine = _create_engine(":memory:")
    try:
        with engine.connect() as connection:
            migrate.apply_migrations(connection, revision)
            return _read_schema(connection)
    finally:
        engine.dispose()


def _read_schema(connection: Connection) -> _Schema:
    """Return the schema with whitespace collapsed, because SQLAlchemy's DDL formatting can change between versions."""
    rows = connection.exec_driver_sql("SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL")
    return {(kind, name): re.sub(r"[ \t\n]+", " ", str(sql)) for kind, name, sql in rows}
