"""Unverified reads of the `entries` table."""

from collections.abc import Iterator
from functools import cache
from itertools import starmap

from msgspec import Struct
from sqlalchemy import Connection

from ledger.errors import EvidenceError
from ledger.store.corruption import CorruptionError
from ledger.store.database import Database, fetch_rows

PAGE_ENTRIES = 2000
_SELECT_NUMBER_RANGE = "SELECT (SELECT min(number) FROM entries), (SELECT max(number) FROM entries)"


class EntryRow(Struct, frozen=True, gc=False):
    """One unverified row of the `entries` table."""

    number: int
    kind: bytes
    run: int | None
    test_set: bytes | None
    leaf_hash: bytes
    subtree_hashes: bytes
    entry: bytes


def _format_hash_columns(database: Database) -> str:
    return ", ".join(map(database.binary_bytes_sql.format, ("leaf_hash", "subtree_hashes")))


@cache
def _format_hash_query(hash_columns: str, row_count: int) -> tuple[str, list[str]]:
    """Return the query for the `hash_columns` of `row_count` entries, and the names of its parameters."""
    names = [f"n{index}" for index in range(row_count)]
    return f"SELECT number, {hash_columns} FROM entries WHERE number IN (:{', :'.join(names)})", names


def read_number_range(connection: Connection) -> tuple[int, int]:
    """Return the lowest and the highest stored entry number, or zeros for an empty table."""
    first_number, last_number = fetch_rows(connection, _SELECT_NUMBER_RANGE)[0]
    if not isinstance(first_number or 0, int) or not isinstance(last_number or 0, int):
        raise _build_numbering_error()
    return first_number or 0, last_number or 0


def _build_numbering_error() -> EvidenceError:
    return CorruptionError("The entries table has a row whose number is not an integer.")


def read_log_size(connection: Connection) -> int:
    """Return the highest stored entry number, unverified."""
    return read_number_range(connection)[1]


def iter_entry_rows(database: Database, connection: Connection, start: int, end: int) -> Iterator[EntryRow]:
    """Yield the rows with `start` < number <= `end`, in order. `start` may be one below the minimum 64-bit integer.

    Each query reads at most `PAGE_ENTRIES` rows, so that writers are not starved.
    """
    kind, test_set, entry = map(database.text_bytes_sql.format, ("kind", "test_set", "entry"))
    query = (
        f"SELECT number, {kind}, run, {test_set}, {_format_hash_columns(database)}, {entry} "
        f"FROM entries WHERE number >= :first AND number <= :last ORDER BY number LIMIT {PAGE_ENTRIES}"
    )
    while start < end and (page := fetch_rows(connection, query, first=start + 1, last=end)):
        if {type(row[0]) for row in page} != {int}:
            raise _build_numbering_error()
        yield from starmap(EntryRow, page)
        start = page[-1][0]


def fetch_hash_rows(
    database: Database, connection: Connection, numbers: tuple[int, ...]
) -> list[tuple[int, bytes, bytes]]:
    """Return the number, the leaf hash and the subtree hashes of each of the entries `numbers` that exists."""
    numbers += numbers[-1:] * (-len(numbers) % 8)  # Padded to a multiple of 8, so that statement caches are hit.
    query, names = _format_hash_query(_format_hash_columns(database), len(numbers))
    return fetch_rows(connection, query, **dict(zip(names, numbers, strict=True)))
