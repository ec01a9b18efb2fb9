"""A ledger on a PostgreSQL server, in one schema of the role's search path."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, cast, override

from sqlalchemy import Connection, Engine, create_engine, text
from sqlalchemy.event import listen
from sqlalchemy.exc import DBAPIError
lazy import psycopg.conninfo

from ledger.errors import InputError, LedgerError, ReadOnlyError, StorageError
from ledger.store import heartbeats, migrate
from ledger.store.corruption import CorruptionError
from ledger.store.database import Database
lazy from ledger.store.postgres_backups import create_backup_schema, list_backup_schemas
lazy from ledger.store.postgres_purge import rewrite_blob_table

# An advisory lock has two keys: this one for the ledger, then 0 for the write lock or a run number for a liveness lock.
LEDGER_LOCK_KEY = "(hashtext('trainledger ' || current_schema()) & 2147483647)"
LOCK_TIMEOUT_SECONDS = 120
STOP_REQUEST_TIMEOUT_SECONDS = 60
TRIGGER_TYPES = frozendict(INSERT=7, DELETE=11, UPDATE=19, TRUNCATE=34)  # pg_trigger.tgtype of a BEFORE trigger
TABLES = ("entries", "blobs", "live")
INDEXES = ("entries_pkey", "entries_by_kind", "entries_by_test_set", "blobs_pkey", "live_pkey")

_PLAN_COMPARISON_ATTEMPTS = 4
_SCHEMA_QUERY_STRING = "?options=-csearch_path%3D"
# Reduces the search path to the ledger's schema, so that no name resolves in another. That is the first schema, unless
# it is only there as "$user", has no ledger, and a later one has. A trigger's function outlives a dropped table.
_SELECT_LEDGER_SCHEMA = """
SELECT set_config('search_path', quote_ident(name), false) FROM (
    SELECT name FROM unnest(current_schemas(false)) WITH ORDINALITY AS schemas (name, ordinal)
    ORDER BY current_schema() = current_user AND strpos(current_setting('search_path'), '$user') > 0 AND EXISTS (
        SELECT FROM pg_proc WHERE proname = 'entries_guard_insert' AND pronamespace = to_regnamespace(quote_ident(name))
    ) DESC, ordinal
    LIMIT 1
) AS ledger_schema
"""
# With an @ anywhere else, part of a password would be parsed as the host or the database, which messages include.
_UNAMBIGUOUS_URL = re.compile(r"([^@/?]*@)?[^@]*")


class AdvisoryLivenessLock:
    """A shared session-level advisory lock on `run`, on a dedicated connection."""

    def __init__(self, engine: Engine, run: int) -> None:
        self._run, self._connection = run, engine.connect()
        self._acquire()

    def _acquire(self) -> None:
        self._connection.execute(text(f"SELECT pg_advisory_lock_shared({LEDGER_LOCK_KEY}, :run)"), {"run": self._run})

    def refresh(self) -> None:
        """Acquire the reentrant lock again. The first attempt detects a dropped connection; the second reconnects."""
        for _ in range(2):
            try:
                return self._acquire()
            except DBAPIError:
                self._connection.invalidate()
                self._connection.rollback()
        return None

    def release(self) -> None:
        if not self._connection.invalidated:
            with suppress(DBAPIError):
                self._connection.exec_driver_sql("SELECT pg_advisory_unlock_all()")
        self._connection.close()


def _parse_url(url: str) -> dict[str, str]:
    """Return the connection settings in `url`, as libpq parses them.

    libpq's error messages quote the URL with its password, so none is propagated, even as an exception's context.

    Raises:
        InputError: psycopg is not installed, or `url` is malformed or ambiguous.
    """
    try:
        parse_conninfo = psycopg.conninfo.conninfo_to_dict  # Resolves the lazy import.
    except ImportError:
        raise InputError('PostgreSQL requires the postgres extra: pip install ".[postgres]" in a clone.') from None
    after_scheme = url.partition("://")[2]
    with suppress(psycopg.Error, ValueError):
        settings = {key: str(value) for key, value in parse_conninfo(f"postgresql://{after_scheme}").items()}
        leaks_password = any("password=" in value.lower() for key, value in settings.items() if key != "password")
        has_valid_port = re.fullmatch("[0-9,]*", settings.get("port", ""))
        if _UNAMBIGUOUS_URL.fullmatch(after_scheme) and has_valid_port and not leaks_password:
            return settings
    raise InputError(
        "The database URL must have the form postgresql://user@host:5432/name. Put the password in PGPASSWORD or "
        "~/.pgpass, or percent-encode its @ / ? % and spaces as %40 %2F %3F %25 and %20."
    )


def _select_ledger_schema(driver_connection: Any, _: object) -> None:
    driver_connection.execute(_SELECT_LEDGER_SCHEMA)
    driver_connection.commit()


class PostgresDatabase(Database):
    text_bytes_sql = "convert_to({}, 'UTF8')"
    binary_bytes_sql = "{}"

    def __init__(self, url: str) -> None:
        settings = _parse_url(url)
        self.engine = create_engine(
            "postgresql+psycopg://",
            isolation_level="AUTOCOMMIT",
            pool_pre_ping=True,
            max_overflow=-1,
            connect_args={"connect_timeout": "10", "application_name": "trainledger"}
            | settings
            | {"client_encoding": "utf8"},
        )
        listen(self.engine, "connect", _select_ledger_schema)
        self._host, self._port = settings.get("host", ""), settings.get("port", "")
        self.name = f"postgresql://{self._host}{':' * bool(self._port)}{self._port}/{settings.get('dbname', '')}"
        self.location = self.name

    @override
    def probe_identity(self, *, create: bool) -> object | None:
        """Resolve `location` on first use. It includes the settings that come from the environment or the role."""
        if self.location == self.name:
            with self.connect() as connection:
                database_name, schema, encoding = connection.exec_driver_sql(
                    "SELECT current_database(), current_schema(), getdatabaseencoding()"
                ).one()
                info = cast(psycopg.Connection[Any], connection.connection.driver_connection).info
                server = f"{self._host or info.host}:{self._port or info.port}"
            if encoding != "UTF8":
                raise StorageError(f"{self.name} has the encoding {encoding}. Use a database with ENCODING 'UTF8'.")
            self.location = f"postgresql://{server}/{database_name} {schema}"
        return self.location

    @override
    def acquire_write_lock(self, connection: Connection) -> None:
        connection.exec_driver_sql(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on; "
            f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'; "
            # A writer whose host becomes unreachable must not keep the lock until the TCP timeout.
            f"SET LOCAL idle_in_transaction_session_timeout = '{LOCK_TIMEOUT_SECONDS}s'; "
            f"SELECT pg_advisory_xact_lock({LEDGER_LOCK_KEY}, 0)"
        )

    @override
    def is_writable(self) -> bool:
        query = (
            "SELECT has_table_privilege(to_regclass('entries'), 'INSERT') "
            "AND NOT current_setting('transaction_read_only')::boolean"
        )
        with self.connect() as connection:
            return bool(connection.exec_driver_sql(query).scalar_one())

    @override
    def get_current_time(self, connection: Connection) -> datetime:
        timestamp: datetime = connection.exec_driver_sql("SELECT clock_timestamp() AT TIME ZONE 'UTC'").scalar_one()
        return timestamp.replace(tzinfo=UTC)

    @override
    def get_authenticated_role(self, connection: Connection) -> str:
        """Return `session_user`, which SET ROLE does not change."""
        if "session_user" not in connection.info:
            connection.info["session_user"] = connection.exec_driver_sql("SELECT session_user").scalar_one()
        return str(connection.info["session_user"])

    @override
    def translate_error(self, error: DBAPIError) -> LedgerError:
        cause = str(error.orig).strip().partition("\n")[0]
        match getattr(error.orig, "sqlstate", None):
            case "42501" | "25006":  # insufficient_privilege, read_only_sql_transaction
                return ReadOnlyError(
                    f"The operation is not permitted in {self.name} ({cause}). Connect as a role that may perform it."
                )
            case "55P03":  # lock_not_available
                return StorageError(
                    f"Timed out after {LOCK_TIMEOUT_SECONDS} s waiting for a lock on {self.name}. "
                    "End the session that has locked it."
                )
            case "42P01" | "42703" | "42883" | "P0001":  # undefined table, column or function; raised by a trigger
                return CorruptionError(f"{self.name} is damaged: {cause}.")
        return StorageError(f"Cannot use {self.name}: {cause}. Check the server and the URL.")

    @override
    def list_table_names(self, connection: Connection) -> set[str]:
        query = "SELECT relname FROM pg_class WHERE relnamespace = to_regnamespace(quote_ident(current_schema()))"
        return set(connection.exec_driver_sql(query).scalars())

    @override
    def find_schema_changes(self, connection: Connection, revision: str) -> list[str]:
        relation_names = self.list_table_names(connection)
        return [
            *_find_table_changes(connection, relation_names),
            *_find_view_changes(connection, relation_names, revision),
            *_find_trigger_changes(connection, revision),
        ]

    @override
    def acquire_liveness_lock(self, run: int) -> AdvisoryLivenessLock:
        return AdvisoryLivenessLock(self.engine, run)

    @override
    def is_liveness_lock_active(self, connection: Connection, run: int, heartbeat_age_seconds: float) -> bool | None:
        """Return True if `run` holds its lock, False if it is presumed dead, and otherwise None.

        A dropped connection releases the lock of a live run, so a free lock alone proves nothing. A host that never
        returns cannot report that its run died, so a user confirms it: the run is presumed dead if it has a stop
        request and `heartbeat_age_seconds` exceeds `STOP_REQUEST_TIMEOUT_SECONDS`.
        """
        lock_query = text(
            f"SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND classid = {LEDGER_LOCK_KEY} AND objid = :run "
            "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        )
        if connection.execute(lock_query, {"run": run}).first():
            return True
        if heartbeat_age_seconds > STOP_REQUEST_TIMEOUT_SECONDS and heartbeats.get_stop_request(connection, run):
            return False
        return None

    @override
    def remove_liveness_lock(self, run: int) -> None:
        """Do nothing: the server released the lock when the session ended."""

    @override
    def rewrite_storage(self, timeout_seconds: float) -> None:
        with self.connect() as connection:
            try:
                rewrite_blob_table(connection, timeout_seconds)
            finally:
                connection.invalidate()

    @override
    def create_backup(self, connection: Connection, revision: str, timestamp: str) -> str:
        return self._format_backup_url(create_backup_schema(connection, revision, f"{revision}_{timestamp}"))

    @override
    def list_backups(self) -> list[str]:
        with self.connect() as connection:
            return list(map(self._format_backup_url, list_backup_schemas(connection)))

    @override
    def delete_backup(self, address: str) -> None:
        with self.connect() as connection:
            connection.exec_driver_sql(f"DROP SCHEMA {address.rpartition(_SCHEMA_QUERY_STRING)[2]} CASCADE")

    def _format_backup_url(self, schema: str) -> str:
        return self.name + _SCHEMA_QUERY_STRING + schema


def _find_table_changes(connection: Connection, relation_names: set[str]) -> Iterator[str]:
    yield from (f"The table {name} is missing." for name in TABLES if name not in relation_names)
    yield from (f"The index {name} is missing." for name in INDEXES if name not in relation_names)
    # Each of these properties can hide or lose rows without any change to a trigger.
    altered_query = text(
        "SELECT relname FROM pg_class c WHERE oid = to_regclass(:name) AND (relkind <> 'r' OR relpersistence <> 'p' "
        "OR relrowsecurity OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid) "
        "OR EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid))"
    )
    yield from (f"The table {name} was altered." for name in TABLES if connection.scalar(altered_query, {"name": name}))


def _find_view_changes(connection: Connection, relation_names: set[str], revision: str) -> Iterator[str]:
    """Compare query plans, because each server version rewrites the text of a view differently."""
    for name, query in migrate.load_revision(revision).build_view_queries("postgresql").items():
        if name not in relation_names:
            yield f"The view {name} is missing."
        # A plan can change between two EXPLAINs as the table grows, so only a repeated difference is reported.
        elif all(
            _explain_query(connection, name) != _explain_query(connection, f"({query}) AS {name}")
            for _ in range(_PLAN_COMPARISON_ATTEMPTS)
        ):
            yield f"The view {name} was altered."


def _find_trigger_changes(connection: Connection, revision: str) -> Iterator[str]:
    actual_triggers = {
        (table, name): definition
        for table, name, *definition in connection.exec_driver_sql(
            "SELECT relname, tgname, tgtype, prosrc, "
            "tgenabled = 'O' AND tgqual IS NULL AND tgattr = '' AND proconfig IS NULL "
            "FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid JOIN pg_proc ON pg_proc.oid = tgfoid "
            "WHERE NOT tgisinternal AND tgrelid IN (to_regclass('entries'), to_regclass('blobs'), to_regclass('live'))"
        )
    }
    for name, (table, event, body) in migrate.load_revision(revision).build_postgres_triggers().items():
        if (table, name) not in actual_triggers:
            yield f"The trigger {name} is missing."
        elif actual_triggers.pop((table, name)) != [TRIGGER_TYPES[event], body, True]:
            yield f"The trigger {name} was altered or disabled."
    yield from (f"The trigger {name} was added." for _, name in actual_triggers)


def _explain_query(connection: Connection, from_clause: str) -> tuple[list[str], list[str]]:
    """Return the plan and the column names of a query that selects everything from `from_clause`."""
    query = f"SELECT * FROM {from_clause}"
    plan = connection.exec_driver_sql(f"EXPLAIN (VERBOSE, COSTS OFF) {query}").scalars()
    plan_lines = [line for line in plan if not line.startswith("Query Identifier")]
    return plan_lines, list(connection.exec_driver_sql(f"{query} LIMIT 0").keys())
