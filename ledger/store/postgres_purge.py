"""Removes deleted blobs from PostgreSQL's table files and planner statistics, and checks that they are gone."""

from collections.abc import Iterable
from functools import partial

from sqlalchemy import Connection, text
from sqlalchemy.exc import DBAPIError

from ledger.core.polling import poll_until
from ledger.errors import StorageError

# Every other session queues behind a request for an exclusive lock, so each request is brief. It must exceed the
# default deadlock_timeout of 1 s, after which the server cancels an autovacuum that holds the table.
LOCK_ATTEMPT_MILLISECONDS = 1200
_LOCK_RETRY_INTERVAL_SECONDS = 0.5
_LOCK_ERROR_STATES = ("55P03", "40P01")  # lock_not_available, deadlock_detected

# The age of the transaction that deleted the last blob. It is negative after 2**31 transactions, and then has expired.
_ERASURE_AGE = "(SELECT age(xmin) FROM entries WHERE kind IN ('erased', 'subject_erased') ORDER BY number DESC LIMIT 1)"
_SESSION_NAME = "format('session %s of %s', pid, usename)"
# What makes a rewrite keep deleted rows. A write transaction does so from any database, and autovacuum has no role.
_SNAPSHOT_HOLDERS = f"""
SELECT name FROM (
    SELECT {_SESSION_NAME}, greatest(
        age(backend_xid), CASE WHEN datname IS NULL OR datname = current_database() THEN age(backend_xmin) END
    ) FROM pg_stat_activity WHERE usename IS NOT NULL AND pid <> pg_backend_pid()
    UNION ALL SELECT 'the prepared transaction ' || gid, age(transaction) FROM pg_prepared_xacts
    UNION ALL SELECT 'the replication slot ' || slot_name, age(xmin) FROM pg_replication_slots
) AS holders (name, xid_age) WHERE xid_age >= {_ERASURE_AGE} AND {_ERASURE_AGE} >= 0
"""
_LOCK_HOLDERS = (
    f"SELECT DISTINCT {_SESSION_NAME} FROM pg_locks JOIN pg_stat_activity USING (pid) "
    "WHERE granted AND relation = to_regclass(:table) AND datname = current_database()"
)
# A rewrite sets relfrozenxid to its horizon, and drops exactly the rows that were deleted before that.
_HAS_DELETED_ROWS = f"SELECT {_ERASURE_AGE} BETWEEN 0 AND age(relfrozenxid) FROM pg_class WHERE oid = 'blobs'::regclass"
_HAS_STATISTICS = (
    "SELECT attstattarget IS DISTINCT FROM 0 OR EXISTS (SELECT FROM pg_stats "
    "WHERE schemaname = current_schema() AND tablename = 'blobs' AND attname = 'data') "
    "FROM pg_attribute WHERE attrelid = 'blobs'::regclass AND attname = 'data'"
)
# Setting a column's type deletes its statistics, which otherwise only a superuser can do. It resets the storage too.
_DELETE_STATISTICS = (
    "ALTER TABLE blobs ALTER COLUMN data SET STATISTICS 0, ALTER COLUMN data TYPE bytea; "
    "ALTER TABLE blobs ALTER COLUMN data SET STORAGE EXTERNAL"
)
_PRIVILEGES = (
    "SELECT pg_has_role(relowner, 'USAGE'), pg_has_role(datdba, 'USAGE'), "
    "coalesce(has_function_privilege(to_regprocedure('rewrite_blobs(regclass)'), 'EXECUTE'), false) "
    "AND has_table_privilege(c.oid, 'DELETE') "
    "FROM pg_class c, pg_database WHERE c.oid = 'blobs'::regclass AND datname = current_database()"
)


def rewrite_blob_table(connection: Connection, timeout_seconds: float) -> None:
    """Rewrite `blobs` without its deleted rows, and delete its statistics. Each wait lasts up to `timeout_seconds`.

    Changes the session's `lock_timeout`, so the caller must not reuse `connection`.

    Raises:
        StorageError: The role may not do that, or another session prevents it.
    """
    execute_exclusive = partial(_execute_exclusive, connection, timeout_seconds)
    connection.exec_driver_sql(f"SET lock_timeout = {LOCK_ATTEMPT_MILLISECONDS}")
    owns_table, owns_database, can_call_function = connection.exec_driver_sql(_PRIVILEGES).one()
    has_statistics = connection.scalar(text(_HAS_STATISTICS))
    if not owns_table and (has_statistics or not can_call_function):
        raise StorageError(
            "They are in the files or the statistics of the table blobs, which this role may not rewrite. "
            "Connect as the role that owns the tables."
        )
    if has_statistics:
        execute_exclusive("blobs", _DELETE_STATISTICS)
    if not poll_until(lambda: not connection.scalar(text(_SNAPSHOT_HOLDERS)), timeout_seconds):
        raise _build_snapshot_error(connection)

    def try_rewrite() -> bool:
        execute_exclusive("blobs", "VACUUM FULL blobs" if owns_table else "SELECT rewrite_blobs('blobs')")
        return not connection.scalar(text(_HAS_DELETED_ROWS))

    if not poll_until(try_rewrite, timeout_seconds, _LOCK_RETRY_INTERVAL_SECONDS):
        raise _build_snapshot_error(connection)
    if owns_database:  # Earlier statistics are deleted rows of this catalog.
        execute_exclusive("pg_statistic", "VACUUM FULL pg_statistic")


def _execute_exclusive(connection: Connection, timeout_seconds: float, table: str, statement: str) -> None:
    """Execute `statement`, which locks `table` exclusively. Other sessions proceed between the attempts."""

    def try_execute() -> bool:
        try:
            connection.exec_driver_sql(statement)
        except DBAPIError as error:
            if getattr(error.orig, "sqlstate", None) in _LOCK_ERROR_STATES:
                return False
            raise
        return True

    if not poll_until(try_execute, timeout_seconds, _LOCK_RETRY_INTERVAL_SECONDS):
        holders = _format_holders(connection.scalars(text(_LOCK_HOLDERS), {"table": table}))
        raise StorageError(f"They are in the files of the table {table}, which is locked by {holders}. End it.")


def _build_snapshot_error(connection: Connection) -> StorageError:
    holders = _format_holders(connection.scalars(text(_SNAPSHOT_HOLDERS)))
    return StorageError(f"The server keeps them for {holders}, whose transaction began before the erasure. End it.")


def _format_holders(names: Iterable[str]) -> str:
    return ", ".join(sorted(names)) or "another session"
