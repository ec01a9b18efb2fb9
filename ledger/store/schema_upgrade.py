"""Migrates a ledger to the latest revision inside a write transaction, without changing its entries or blobs."""

from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from ledger.core.logger import logger
from ledger.errors import LedgerError, ReadOnlyError, RuleError, StorageError
from ledger.store import blobs, heartbeats, migrate
from ledger.store.database import Database
from ledger.store.entry_rows import iter_entry_rows, read_log_size
from ledger.tlog.merkle import Frontier, hash_leaf


@dataclass
class SchemaUpgrade:
    """The upgrade of `database` from `revision`, in the write transaction of `connection`.

    `backup` is the address of the copy that `apply` makes first: a file path or a URL.
    """

    database: Database
    connection: Connection
    revision: str
    backup: str | None = None
    is_applied: bool = False

    def apply(self) -> None:
        """Back up the ledger and migrate it, unless this was already done. The caller commits or rolls back.

        Raises:
            RuleError: An older version is still recording a run.
            ReadOnlyError: The role may not alter the schema, or create that of the backup.
            StorageError: The backup or the migration failed, or the migration changed the root or a blob.
        """
        if self.is_applied:
            return
        self._require_no_live_runs()
        schema_changes = self.database.find_schema_changes(self.connection, self.revision)
        content = self._hash_content()
        self._migrate_with_backup()
        if self._hash_content() != content:
            raise StorageError(
                "The migration changed the log's root or a blob, so it was rolled back. "
                f"{self.database.name} is unchanged."
            )
        for change in schema_changes:  # The migration may replace the object, so that `verify` no longer reports it.
            logger.warning("Before the upgrade, %s had a modified schema. %s", self.database.name, change)
        self.is_applied = True

    def discard_backup(self) -> None:
        """Remove the backup of an upgrade that is rolled back. On a server, the rollback itself does that."""
        if self.backup and self.database.path:
            self.database.delete_backup(self.backup)

    def log_notice(self) -> None:
        """Tell the user about an upgrade that a write committed."""
        if self.is_applied:
            logger.warning(
                "Upgraded %s from %s to %s, which older versions of trainledger cannot open. The backup is %s.",
                self.database.name,
                self.revision,
                migrate.get_latest_revision(),
                self.backup,
            )

    def _require_no_live_runs(self) -> None:
        """An older version cannot append after an entry of a newer format, so its run would lose its result."""
        now = self.database.get_current_time(self.connection)
        if runs := heartbeats.list_locked_runs(self.database, self.connection, now):
            raise RuleError(
                f"Nothing was written. {self.database.name} must be upgraded from {self.revision} first, but an older "
                f"version of trainledger is still recording run {runs[0]}. Wait for it, or end it with "
                f"`trainledger stop {runs[0]} --reason TEXT`."
            )

    def _migrate_with_backup(self) -> None:
        name, timestamp = self.database.name, f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}"
        try:
            self.backup = self.database.create_backup(self.connection, self.revision, timestamp)
            migrate.apply_migrations(self.connection, migrate.get_latest_revision())
        except LedgerError:
            raise
        except Exception as error:
            if isinstance(error, DBAPIError) and isinstance(self.database.translate_error(error), ReadOnlyError):
                raise ReadOnlyError(
                    f"Nothing was written. {name} must be upgraded from {self.revision} first, and this role may not "
                    "alter its schema, or may not create another for the backup. Run `trainledger upgrade` once as "
                    "the role that owns the tables, with the privilege CREATE on the database."
                ) from None
            cause = error.orig if isinstance(error, DBAPIError) else error
            raise StorageError(f"The migration failed, and {name} is unchanged: {cause}") from error

    def _hash_content(self) -> tuple[bytes, list[tuple[str, bool]]]:
        return compute_root(self.database, self.connection), list(blobs.verify_blobs(self.database, self.connection))


def compute_root(database: Database, connection: Connection) -> bytes:
    """Return the root of the stored entries' bytes, ignoring the stored hashes."""
    frontier = Frontier()
    for row in iter_entry_rows(database, connection, 0, read_log_size(connection)):
        frontier.append(hash_leaf(row.entry or b""))
    return frontier.compute_root()
