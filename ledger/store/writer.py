"""The only code that appends to the log."""

import getpass
import os
import platform
from collections.abc import Callable, Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Self, cast
lazy import pwd

from sqlalchemy import Connection

from ledger.core.normalization import normalize_text
from ledger.errors import EvidenceError, InputError, RuleError
from ledger.schema.access_control import AccessControl
from ledger.schema.body import Body
from ledger.schema.entry import FORMAT_VERSION, NO_RUN, AnyEntry, Entry
from ledger.schema.entry_specs import ENTRY_SPECS, decode_entry
from ledger.schema.governance_entries import KeyPublished, LedgerCreated
from ledger.schema.role_entries import Role
from ledger.schema.run_entries import CasesDecided
from ledger.state.index_keys import COMMON_ENTRIES_KEY
from ledger.store.blobs import Blob, save_blob
from ledger.store.database import Database, execute_many
from ledger.store.entry_index import find_values
from ledger.store.entry_rows import EntryRow
from ledger.store.entry_signatures import sign_entry
from ledger.store.keystore import load_signer
from ledger.store.reader import LogReader
from ledger.tlog.canonical_json import encode_canonical
from ledger.tlog.merkle import hash_leaf
from ledger.tlog.run_links import DECISION_BIT
from ledger.tlog.signed_notes import Signer

MAX_ENTRY_BYTES = 16 << 20

_INSERT_ENTRY = (
    "INSERT INTO entries (number, kind, run, test_set, leaf_hash, subtree_hashes, entry) "
    "VALUES (:number, :kind, :run, :test_set, :leaf_hash, :subtree_hashes, :entry)"
)


def get_os_account() -> str:
    """Return the user name from the password database if there is one, because anyone can set the USER variable."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid {os.getuid()}"
    except ImportError:  # Windows has no `pwd`.
        return getpass.getuser()


@dataclass(frozen=True)
class Author:
    """The self-declared `actor` of an entry, with the operating system `account` and the `host` that wrote it."""

    actor: str
    account: str
    host: str

    @classmethod
    def from_actor(cls, actor: str) -> Self:
        """Return `actor` with the account and the host of the current process."""
        return cls(actor, get_os_account(), platform.node())


def insert_entry_rows(connection: Connection, rows: Sequence[EntryRow]) -> None:
    """Insert `rows`. Raises EvidenceError if the database silently discards one."""
    parameter_sets = [
        {
            "number": row.number,
            "kind": row.kind.decode(),
            "run": row.run,
            "test_set": row.test_set and row.test_set.decode(),
            "leaf_hash": row.leaf_hash,
            "subtree_hashes": row.subtree_hashes,
            "entry": row.entry.decode(),
        }
        for row in rows
    ]
    if execute_many(connection, _INSERT_ENTRY, *parameter_sets) != len(rows):
        raise EvidenceError("A trigger or rule in the database dropped the entry. Run `trainledger verify`.")


def get_index_columns(entry: AnyEntry) -> tuple[bytes, int | None, bytes | None]:
    """Return the `kind`, `run` and `test_set` columns, which duplicate fields of `entry` for SQL queries."""
    test_set = entry.test_set
    return entry.kind.encode(), entry.run or None, test_set.encode() if test_set else None


def _build_entry[B: Body](
    author: Author,
    database_role: str | None,
    timestamp: datetime,
    number: int,
    run: int,
    links: tuple[int, ...],
    body: B,
) -> Entry[B]:
    return Entry(
        version=FORMAT_VERSION,
        number=number,
        timestamp=timestamp,
        actor=author.actor,
        account=author.account,
        host=author.host,
        database_role=database_role,
        run=run,
        links=links,
        body=body,
    )


def append_first_entry(database: Database, connection: Connection, author: Author, body: LedgerCreated) -> None:
    """Insert `body` as entry 1 of an empty log."""
    database_role, timestamp = database.get_authenticated_role(connection), database.get_current_time(connection)
    data = encode_canonical(entry := _build_entry(author, database_role, timestamp, 1, NO_RUN, (), body))
    insert_entry_rows(connection, [EntryRow(1, *get_index_columns(entry), hash_leaf(data), b"", data)])


class LogWriter:
    """Appends to `log` as `author`. Valid only under the write lock; `now`, read under it, timestamps every entry.

    The author's signing key is under `home`. `before_append` is called before each entry is stored.
    """

    def __init__(
        self, log: LogReader, author: Author, home: Path | None, before_append: Callable[[], None] | None = None
    ) -> None:
        self.log, self.author = log, author
        self._home, self._before_append = home, before_append
        self.connection = log.connection
        self.now = log.database.get_current_time(log.connection)

    @cached_property
    def access(self) -> AccessControl:
        """The keys and roles at the end of the log."""
        return AccessControl(self.log.read_entries(find_values(self.log, COMMON_ENTRIES_KEY)))

    @cached_property
    def _signer(self) -> Signer:
        return load_signer(self._home, self.author.actor)

    def publish_key(self) -> None:
        """Publish the author's key, unless it is their latest published key."""
        key = str(self._signer.verifier)
        if self.access.published_keys.get(normalize_text(self.author.actor)) != key:
            self.append(KeyPublished(key=key))

    def require_role(self, role: Role | None, action: str) -> None:
        """Raise RuleError if the author lacks the `role` that `action` needs, or holds a role but not its key."""
        actor = self.author.actor
        if role and self.access.is_missing_role(actor, role):
            raise RuleError(
                f'{action} needs the role {role}, which "{actor}" does not hold. `trainledger role list` shows who '
                "does, and an admin can grant it.",
                code="missing_role",
                details={"role": role},
            )
        if self.access.is_bound_to_other_key(actor, str(self._signer.verifier)):
            raise RuleError(
                f'"{actor}" holds a role that is bound to another key than the one in {self._home}. Set '
                "TRAINLEDGER_HOME to the directory that has that key. If it is lost, an admin can bind the key from "
                "`trainledger key show` with `trainledger role grant`.",
                code="bound_to_other_key",
            )

    def append[B: Body](self, body: B, run: int = NO_RUN, content: Mapping[str, Blob] | None = None) -> Entry[B]:
        """Append one entry, and return it as decoded from its stored bytes.

        An entry of a signed kind is signed with the author's key, which is first published if necessary.

        Args:
            body: The entry's body.
            run: The run that the entry belongs to.
            content: The blobs that the entry references, by role.

        Raises:
            InputError: The entry exceeds `MAX_ENTRY_BYTES`, or cannot be encoded and decoded again.
            RuleError: The author lacks the role that the entry needs, or the key that their roles are bound to.
            StorageError: The author's key cannot be read or created.
        """
        spec = ENTRY_SPECS[type(body)]
        if not spec.is_signed:
            return self._store_entry(self._build_next_entry(body, run, content), content)
        if not isinstance(body, KeyPublished):
            unsigned_entry = self._build_next_entry(body, run, content)
            self.require_role(spec.get_required_role(unsigned_entry), f'Recording a "{unsigned_entry.kind}" entry')
            self.publish_key()
        access = self.access  # Read before the entry is in the log, so that it is applied once.
        entry = sign_entry(self._build_next_entry(body, run, content), self._signer, self.log.root)
        stored_entry = self._store_entry(entry, content)
        access.apply_entry(stored_entry)
        return stored_entry

    def _build_next_entry[B: Body](self, body: B, run: int, content: Mapping[str, Blob] | None) -> Entry[B]:
        log, database_role = self.log, self.log.database.get_authenticated_role(self.connection)
        links = log.compute_links(run | DECISION_BIT if type(body) is CasesDecided else run)
        entry = _build_entry(self.author, database_role, self.now, log.size + 1, run, links, body)
        return replace(entry, blobs={role: blob.ref for role, blob in content.items()}) if content else entry

    def _store_entry[B: Body](self, entry: Entry[B], content: Mapping[str, Blob] | None) -> Entry[B]:
        log = self.log
        data = encode_canonical(entry)
        if len(data) > MAX_ENTRY_BYTES:
            raise InputError(f"The entry would be {len(data):,} bytes; the limit is {MAX_ENTRY_BYTES:,}. Shorten it.")
        try:
            stored_entry = decode_entry(data)  # An undecodable entry could never be repaired in an append-only log.
        except ValueError as error:
            raise InputError(f"The entry cannot be recorded: {error}.") from None
        if self._before_append:
            self._before_append()
        for blob in (content or {}).values():
            save_blob(log.database, self.connection, blob)
        row = EntryRow(entry.number, *get_index_columns(stored_entry), *log.extend(stored_entry, data), data)
        insert_entry_rows(self.connection, [row])
        return cast("Entry[B]", stored_entry)
