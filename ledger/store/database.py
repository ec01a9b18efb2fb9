"""The interface that the store requires from a database, implemented for SQLite and PostgreSQL."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from sqlalchemy import Connection, Engine, text
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.exc import DBAPIError

from ledger.errors import LedgerError


@cache
def _compile_statement(sql: str, paramstyle: str) -> str:
    return str(text(sql).compile(dialect=DefaultDialect(paramstyle=paramstyle)))  # type: ignore[arg-type]


def _call_driver[T](connection: Connection, sql: str, call: Callable[[Any, str], T]) -> T:
    """Return the result of `call` for a DB-API cursor of `connection` and `sql` in the driver's parameter style.

    This bypasses SQLAlchemy's result objects, which cost several times as much as a small statement.
    """
    dialect, cursor = connection.dialect, connection.connection.cursor()
    try:
        return call(cursor, _compile_statement(sql, "named" if dialect.name == "sqlite" else dialect.paramstyle))
    except dialect.loaded_dbapi.Error as error:
        if dialect.is_disconnect(error, connection.connection, cursor):
            connection.invalidate()
        raise DBAPIError.instance(sql, None, error, dialect.loaded_dbapi.Error) from None


def fetch_rows(connection: Connection, sql: str, **parameters: object) -> list[Any]:
    """Return all rows of the query `sql`, with `parameters` bound to its `:name` placeholders."""
    return _call_driver(connection, sql, lambda cursor, query: list(cursor.execute(query, parameters).fetchall()))


def execute_statement(connection: Connection, sql: str) -> None:
    """Execute `sql`, which has no parameters and returns no rows."""
    _call_driver(connection, sql, lambda cursor, statement: cursor.execute(statement))


def execute_many(connection: Connection, sql: str, *parameter_sets: Mapping[str, object]) -> int:
    """Execute `sql` once for each of `parameter_sets`, and return the number of affected rows."""

    def execute(cursor: Any, statement: str) -> int:
        cursor.executemany(statement, parameter_sets)
        return int(cursor.rowcount)

    return _call_driver(connection, sql, execute)


class LivenessLock(Protocol):
    """A lock that a run's process holds, and that the operating system or the server releases if it dies."""

    def refresh(self) -> None: ...
    def release(self) -> None: ...


class Database(ABC):
    """One ledger's database.

    Attributes:
        name: The name used in messages. Never contains a password.
        location: The key of the ledger in the checkpoint cache. Never contains a password.
        path: The ledger's file, or None for a ledger on a server.
        aliases: Other paths by which the user reached the ledger. Each is a checkpoint cache key too.
        text_bytes_sql: A format string for the SQL expression that returns the exact bytes of a text column.
            A value of another storage type yields bytes that match no valid value.
        binary_bytes_sql: The same for a binary column.
    """

    engine: Engine
    name: str
    location: str
    path: Path | None = None
    aliases: tuple[str, ...] = ()
    text_bytes_sql: str
    binary_bytes_sql: str

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Yield an autocommit connection, so that a reader blocks a writer for at most one statement."""
        try:
            with self.engine.connect() as connection:
                yield connection
        except DBAPIError as error:
            raise self.translate_error(error) from None

    @contextmanager
    def begin_write(self) -> Iterator[Connection]:
        """Yield a connection in one transaction, under the ledger's single write lock."""
        with self.connect() as connection:
            try:
                self.acquire_write_lock(connection)
                yield connection
                execute_statement(connection, "COMMIT")
            except BaseException:
                with suppress(DBAPIError):  # After some errors the database has already rolled back.
                    if not connection.invalidated:
                        connection.exec_driver_sql("ROLLBACK")
                raise

    @abstractmethod
    def probe_identity(self, *, create: bool) -> object | None:
        """Return a value that changes when connections must be reopened, or None if the database does not exist.

        With `create`, a missing database file is created empty.
        """

    @abstractmethod
    def acquire_write_lock(self, connection: Connection) -> None:
        """Begin a transaction on `connection`, and acquire the write lock until it ends."""

    @abstractmethod
    def get_current_time(self, connection: Connection) -> datetime:
        """Return the UTC time of the clock that timestamps entries."""

    @abstractmethod
    def translate_error(self, error: DBAPIError) -> LedgerError:
        """Return the user-facing exception for the driver's `error`."""

    @abstractmethod
    def list_table_names(self, connection: Connection) -> set[str]:
        """Return the names of the tables, views and indexes in the ledger's schema."""

    @abstractmethod
    def find_schema_changes(self, connection: Connection, revision: str) -> list[str]:
        """Return a message for each table, index, view or trigger that differs from the schema of `revision`."""

    @abstractmethod
    def acquire_liveness_lock(self, run: int) -> LivenessLock:
        """Acquire the liveness lock of `run` for the current process."""

    @abstractmethod
    def is_liveness_lock_active(self, connection: Connection, run: int, heartbeat_age_seconds: float) -> bool | None:
        """Return whether the process of `run` still holds its lock, or None if the database cannot determine that."""

    @abstractmethod
    def remove_liveness_lock(self, run: int) -> None:
        """Remove what remains of the lock of `run` after its process died."""

    @abstractmethod
    def rewrite_storage(self, timeout_seconds: float) -> None:
        """Rewrite the storage so that no bytes of deleted blobs remain in it.

        Raises:
            StorageError: They remain, for example because another client still uses them after `timeout_seconds`.
        """

    def get_authenticated_role(self, connection: Connection) -> str | None:
        """Return the database role that `connection` logged in as, or None if the database has no roles."""
        return None

    @abstractmethod
    def is_writable(self) -> bool:
        """Return whether this process may append to the ledger. Nothing is written."""

    def read_change_token(self) -> object | None:
        """Return a value that differs after any write to the database, or None if the database has none."""
        return None

    @abstractmethod
    def create_backup(self, connection: Connection, revision: str, timestamp: str) -> str:
        """Back up the ledger, which has `revision`, under the write lock of `connection`. Return its address."""

    @abstractmethod
    def list_backups(self) -> list[str]:
        """Return the addresses of the backups from `create_backup`."""

    @abstractmethod
    def delete_backup(self, address: str) -> None:
        """Delete one of `list_backups`. Raises OSError or LedgerError if that fails."""
