"""This machine's index of a log by the keys of `index_keys`, in a SQLite file beside the checkpoint cache.

A table in the ledger could be edited to hide an entry. This index is built only from verified entries, and is used only
up to a tree head that the log is proved to extend. It holds numbers, not entries, and is rebuilt if it is lost.
"""

import json
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ledger.core.paths import to_sqlite_uri
from ledger.state.index_keys import INDEX_VERSION, Posting, list_postings
from ledger.store.checkpoint_cache import TreeHead
from ledger.store.home_directory import create_private_directory, hash_to_file_name
from ledger.store.reader import LogReader
from ledger.tlog.merkle import EMPTY_ROOT

MIN_SAVED_ENTRIES = 16  # Fewer entries are scanned again at each lookup, which costs less than a synced write.
UPDATE_INTERVAL_ENTRIES = 256  # A writer updates the index whenever the log's size passes a multiple of this.
_LOCK_TIMEOUT_SECONDS = 5
_EMPTY_HEAD = TreeHead(0, EMPTY_ROOT)

# `heads` has the tree head of each update, so that a reader of a shorter log can use the `postings` up to its size.
_CREATE_TABLES = """
CREATE TABLE IF NOT EXISTS heads (size INTEGER PRIMARY KEY, root BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS postings (key TEXT, value INTEGER, entry INTEGER, PRIMARY KEY (key, value)) WITHOUT ROWID;
"""
_SELECT_HEAD = "SELECT size, root FROM heads WHERE size <= ? ORDER BY size DESC LIMIT 1"
_SELECT_VALUES = "SELECT value FROM postings WHERE key = ? AND entry <= ?"
_AMONG_CANDIDATES = " AND value IN (SELECT value FROM json_each(?))"


def find_values(log: LogReader, *keys: str, candidates: Collection[int] | None = None) -> list[int]:
    """Return the ascending numbers that `log` has under any of `keys`, and update the index.

    Args:
        log: The log, whose `home` has the index.
        *keys: Keys of entry numbers, or keys of run numbers.
        candidates: If not None, only these numbers are looked up.

    Raises:
        EvidenceError: An entry that was not indexed yet fails verification.
    """
    path = _get_index_path(log)
    head, values = _load_values(path, log.size, keys, candidates)
    if not log.has_prefix(head):
        head, values = _EMPTY_HEAD, set()
    postings: dict[Posting, int] = {}  # The first entry that has each.
    for entry, _ in log.iter_entries_after(head.size):
        for posting in list_postings(entry, log.read_entry):
            postings.setdefault(posting, entry.number)
    # Entries that `log` has appended may still be rolled back.
    if path and log.size == log.initial_size and log.size - head.size >= MIN_SAVED_ENTRIES:
        _save_postings(path, head, TreeHead(log.size, log.root), postings)
    key_set = set(keys)
    values.update(value for key, value in postings if key in key_set)
    return sorted(values if candidates is None else values.intersection(candidates))


def update_index(log: LogReader) -> None:
    """Add the entries of `log` that the index lacks."""
    find_values(log)


def _get_index_path(log: LogReader) -> Path | None:
    return log.home and log.home / "indexes" / f"{hash_to_file_name(log.database.location)}-{INDEX_VERSION}.db"


@contextmanager
def _open_index(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection to the existing file `path`, and delete that file if it is corrupt."""
    uri = f"{to_sqlite_uri(path)}?mode=rw"
    try:
        with closing(sqlite3.connect(uri, uri=True, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None)) as connection:
            yield connection
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            path.unlink()
        raise


def _select_head(connection: sqlite3.Connection, max_size: int) -> TreeHead:
    return TreeHead._make(connection.execute(_SELECT_HEAD, (max_size,)).fetchone() or _EMPTY_HEAD)


def _load_values(
    path: Path | None, max_size: int, keys: Collection[str], candidates: Collection[int] | None
) -> tuple[TreeHead, set[int]]:
    """Return the largest stored tree head of at most `max_size` entries, and the values of `keys` under it."""
    query, parameters = _SELECT_VALUES, list[str]()
    if candidates is not None:
        query, parameters = query + _AMONG_CANDIDATES, [json.dumps(list(candidates))]
    if path:
        with suppress(sqlite3.Error, OSError), _open_index(path) as connection:
            connection.execute("BEGIN")
            head = _select_head(connection, max_size)
            return head, {row[0] for key in keys for row in connection.execute(query, (key, head.size, *parameters))}
    return _EMPTY_HEAD, set()


def _save_postings(path: Path, start: TreeHead, end: TreeHead, postings: dict[Posting, int]) -> None:
    """Store the `postings` of the entries between `start` and `end`. After a failure, the next lookup scans them."""
    with suppress(sqlite3.Error, OSError):
        create_private_directory(path.parent)
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
        with _open_index(path) as connection:
            connection.executescript(f"BEGIN IMMEDIATE; {_CREATE_TABLES}")
            if _select_head(connection, start.size) != start:  # Another process has indexed another history.
                return
            if connection.execute("DELETE FROM heads WHERE size > ?", (start.size,)).rowcount:
                connection.execute("DELETE FROM postings WHERE entry > ?", (start.size,))
            rows = ((key, value, number) for (key, value), number in postings.items())
            connection.executemany("INSERT OR IGNORE INTO postings VALUES (?, ?, ?)", rows)
            connection.execute("INSERT INTO heads VALUES (?, ?)", end)
            connection.execute("COMMIT")
