"""Opens a ledger, after checking that it exists, has a known format and extends the cached tree head."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from sqlalchemy import Connection

from ledger.core.logger import logger
from ledger.errors import EvidenceError, InputError, LedgerError, Parameter, RuleError, StorageError
from ledger.options import Address
from ledger.schema.governance_entries import LedgerCreated, LedgerRestored
from ledger.store import migrate
from ledger.store.checkpoint_cache import CheckpointCache, TreeHead
from ledger.store.connection_pool import ConnectionPool
from ledger.store.database import Database, fetch_rows
from ledger.store.entry_index import UPDATE_INTERVAL_ENTRIES, update_index
from ledger.store.reader import LogReader
from ledger.store.writer import Author, LogWriter, append_first_entry
from ledger.version import VERSION
lazy from ledger.store.postgres import PostgresDatabase
lazy from ledger.store.schema_upgrade import SchemaUpgrade
lazy from ledger.store.sqlite import SQLiteDatabase

# A mistyped URL must not be used as a file name, which would put its password in messages and on disk.
_MISTYPED_URL = re.compile(r"(?![./~\\]|[a-z]:[/\\]).*(:.*@|password\s*=)", re.IGNORECASE)


def open_database(address: Address) -> Database:
    """Return the database for `address`, a file path or a PostgreSQL URL, without connecting to it."""
    if not isinstance(text := os.fspath(address) if isinstance(address, os.PathLike) else address, str):
        raise InputError(f"A ledger's address must be a file path or a URL, got a {type(address).__name__}.")
    scheme, is_url, _ = text.partition("://")
    if not is_url and not _MISTYPED_URL.match(scheme):
        return SQLiteDatabase(address)
    if scheme.lower() not in ("postgresql", "postgres", "postgresql+psycopg"):
        raise InputError("A ledger's address must be a file path, or a URL that begins with postgresql://.")
    return PostgresDatabase(text)


class Store:
    """The ledger at `address`, with this machine's checkpoint cache for it under `home`, if there is a home.

    Threads may share a store: each read and each write transaction has its own connection.
    """

    def __init__(self, address: Address, home: Path | None) -> None:
        self.database = open_database(address)
        self.home = home
        self._pool = ConnectionPool(self.database.engine)
        self._checked_identity: object | None = None
        self._has_warned_about_cache = False

    @cached_property
    def checkpoint_cache(self) -> CheckpointCache:
        """Created on first use, because `probe_identity` must resolve the location of a PostgreSQL ledger first."""
        return CheckpointCache(self.home, self.database.location, *self.database.aliases)

    def read_revision(self, connection: Connection) -> str | None:
        """Return the schema revision, or None for an empty database.

        Raises:
            EvidenceError: The database is a ledger with a missing table.
            StorageError: The database is not a ledger, or has a revision that this version does not know.
        """
        table_names = self.database.list_table_names(connection)
        if not table_names:
            return None
        if not {"alembic_version", "entries"} <= table_names:
            if len({"entries", "blobs", "live", "threshold_shifts"} & table_names) > 1:
                raise EvidenceError(f"{self.database.name} is damaged: one of its tables is missing. Restore a backup.")
            raise StorageError(
                t"{self.database.name} is a database, but not a ledger. Pass another as {Parameter('db')}."
            )
        return self._read_known_revision(connection)

    def _read_known_revision(self, connection: Connection) -> str:
        rows = fetch_rows(connection, "SELECT version_num FROM alembic_version")
        if not rows:
            raise EvidenceError(f"{self.database.name} is damaged: alembic_version is empty. Restore a backup.")
        if (revision := str(rows[0][0])) not in migrate.REVISIONS:
            raise StorageError(
                f'{self.database.name} has the format "{revision[:40]}", from a newer version of trainledger. This is '
                f"version {VERSION}, which supports {migrate.get_latest_revision()}. Install a newer trainledger."
            )
        return revision

    def has_ledger(self) -> bool:
        """Return whether a ledger exists. Raises LedgerError if this version cannot use the existing database."""
        identity = self.database.probe_identity(create=False)
        if identity is not None and identity == self._checked_identity:
            return True
        self.close()
        if identity is None:
            return False
        with self.database.connect() as connection:
            if self.read_revision(connection) is None:
                return False
        self._checked_identity = identity
        return True

    def require_ledger(self) -> None:
        if not self.has_ledger():
            raise self.build_missing_ledger_error()

    def close(self) -> None:
        self._pool.close()
        self._checked_identity = None

    def build_missing_ledger_error(self) -> StorageError:
        problem = f"There is no ledger at {self.database.name}"
        if head := self.checkpoint_cache.load():
            return StorageError(f"{problem}, though this machine saw one of {head.size} entries there. Restore it.")
        return StorageError(
            t"{problem}. Pass an existing one as {Parameter('db')}, or start one with `trainledger train`."
        )

    @contextmanager
    def create_schema(self, revision: str | None = None) -> Iterator[Connection | None]:
        """Yield a write transaction on a new, empty schema, or None if a ledger exists, as after a lost race.

        `revision` defaults to the latest.
        """
        migrate.import_alembic()
        self.database.probe_identity(create=True)
        with self.database.begin_write() as connection:
            if self.read_revision(connection) is not None:
                yield None
                return
            migrate.apply_migrations(connection, revision or migrate.get_latest_revision())
            yield connection

    def create_ledger(self, author: Author, build_settings: Callable[[], LedgerCreated]) -> bool:
        """Create the ledger, with the result of `build_settings` as its first entry. Return False if one exists.

        If the checkpoint cache shows that another ledger was at this location, a further entry records that.
        """
        if self.has_ledger():
            return False
        settings = build_settings()
        with self._restore_cache_on_error() as clear_cache, self.create_schema() as connection:
            if connection is None:
                return False
            append_first_entry(self.database, connection, author, settings)
            if previous_head := self.checkpoint_cache.load():
                writer = LogWriter(LogReader(self.database, connection, None), author, self.home)
                writer.append(LedgerRestored(size=previous_head.size, root=previous_head.root.hex()))
                logger.warning(
                    "This machine last saw a ledger of %d entries at %s, which no longer exists. "
                    "The new ledger records that.",
                    previous_head.size,
                    self.database.name,
                )
                clear_cache()
        return True

    @contextmanager
    def _restore_cache_on_error(self) -> Iterator[Callable[[], None]]:
        """Yield a function that clears the checkpoint cache. If the block raises, the cached tree head is restored.

        Callers clear the cache before they commit, so that no reader sees the new log with the old tree head.
        """
        cleared_head: TreeHead | None = None

        def clear_cache() -> None:
            nonlocal cleared_head
            cleared_head = self.checkpoint_cache.load()
            self.checkpoint_cache.clear()

        try:
            yield clear_cache
        except BaseException:
            if cleared_head:
                self.cache_tree_head(cleared_head, None)
            raise

    @contextmanager
    def open_reader(self) -> Iterator[LogReader]:
        """Yield a reader of the log, and cache its tree head if the block succeeds."""
        self.require_ledger()
        cached_head = self.checkpoint_cache.load()  # Before the size is read, so that it is never ahead of a valid log.
        with self.database.connect() as connection:
            log = LogReader(self.database, connection, cached_head, self.home)
            yield log
        self.cache_tree_head(TreeHead(log.size, log.root), cached_head)

    @contextmanager
    def begin_write(self) -> Iterator[tuple[Connection, SchemaUpgrade | None]]:
        """Yield a write transaction and, if the ledger has an older revision, its upgrade, which is not yet applied.

        The revision is read under the write lock, because another process may have upgraded the ledger.
        """
        self.require_ledger()
        with self.database.begin_write() as connection:
            revision = self._read_known_revision(connection)
            is_current = revision == migrate.get_latest_revision()
            upgrade = None if is_current else SchemaUpgrade(self.database, connection, revision)
            try:
                yield connection, upgrade
            except BaseException:
                if upgrade:
                    upgrade.discard_backup()
                raise

    @contextmanager
    def open_writer(self, author: Author, *, use_checkpoint_cache: bool = True) -> Iterator[LogWriter]:
        """Yield a writer for `author` in one transaction, and cache the new tree head after the commit.

        A ledger with an older revision is upgraded in the same transaction, before the first entry is appended. So a
        rejected write leaves it in its format.

        Args:
            use_checkpoint_cache: If False, the log need not extend the cached tree head, which is replaced.

        Raises:
            RuleError: The log fails verification. The transaction is rolled back.
        """
        try:
            with self._restore_cache_on_error() as clear_cache, self.begin_write() as (connection, upgrade):
                cached_head = self.checkpoint_cache.load() if use_checkpoint_cache else None
                log = LogReader(self.database, connection, cached_head, self.home)
                writer = LogWriter(log, author, self.home, before_append=upgrade.apply if upgrade else None)
                yield writer
                if not use_checkpoint_cache:
                    clear_cache()
        except EvidenceError as error:
            raise RuleError(t"Nothing was written. {error}") from None
        if upgrade:
            upgrade.log_notice()
        self.cache_tree_head(TreeHead(log.size, log.root), cached_head)
        if self.home and log.size // UPDATE_INTERVAL_ENTRIES > log.initial_size // UPDATE_INTERVAL_ENTRIES:
            with suppress(LedgerError), self.open_reader() as committed_log:  # The next lookup reports the error.
                update_index(committed_log)

    def cache_tree_head(self, head: TreeHead, cached_head: TreeHead | None) -> None:
        """Save `head`, unless it equals `cached_head` and the ledger has no alias. A failure logs one warning."""
        if self.home is None:
            self._warn_about_cache("without a home directory")
        elif head != cached_head or self.database.aliases:
            try:
                self.checkpoint_cache.save(head)
            except OSError as error:
                self._warn_about_cache(f"in {self.home} ({error.strerror})")

    def _warn_about_cache(self, cause: str) -> None:
        if not self._has_warned_about_cache:
            self._has_warned_about_cache = True
            logger.warning(
                "Cannot cache this ledger's checkpoint %s, so a truncated log would not be detected. "
                "Set TRAINLEDGER_HOME to a writable directory.",
                cause,
            )
