"""Verifies a complete ledger. It writes nothing to the ledger, loads no model, and returns every problem."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched, groupby
from operator import attrgetter
from typing import cast

from sqlalchemy import Connection

from ledger.audit.invariants import InvariantChecker
from ledger.audit.log_scanner import LogScanner
from ledger.audit.parallel_checks import run_in_background
from ledger.audit.run_selection import RunSelection
from ledger.audit.timestamps import verify_timestamps
from ledger.audit.verification import Anchor, Problem, Verification
from ledger.audit.verified_view import BlobLoader
from ledger.core.garbage_collection import pause_collection
from ledger.core.progress import track_progress
from ledger.errors import EvidenceError
from ledger.options import StageCallback
from ledger.schema.entry import NO_RUN, AnyEntry, EntryHeader
from ledger.schema.entry_specs import decode_entry
from ledger.schema.governance_entries import LedgerCreated
from ledger.schema.timestamp_entries import CheckpointTimestamped
from ledger.state.run_state import filter_entries
from ledger.store import migrate
from ledger.store.checkpoint_cache import TreeHead
from ledger.store.corruption import CorruptionError
from ledger.store.database import Database
from ledger.store.entry_rows import PAGE_ENTRIES, iter_entry_rows, read_log_size
from ledger.store.store import Store
from ledger.tlog.merkle import hash_leaf
from ledger.tlog.signed_notes import Checkpoint

_BELOW_MIN_ENTRY_NUMBER = -(2**63) - 1
# Problems with these codes leave `log_intact` True.
_NON_LOG_CODES = ("index_changed", "schema_changed", "blob_changed", "blob_missing", "blob_unexpected")


@dataclass
class AuditResult:
    """The result of `verify_ledger`. `entries` may be displayed only if `verification.log_intact` is True.

    Attributes:
        headers: One for each entry of the log.
        entries: The entries that belong to no run, and those of the runs that the caller asked to keep.
        roots: The log's root at its size, at each requested size and at that of each time-stamp token.
        checker: It has seen every entry, so it can check those that follow.
    """

    verification: Verification
    headers: list[EntryHeader]
    entries: list[AnyEntry]
    roots: dict[int, bytes]
    checker: InvariantChecker

    def get_checkpoint(self, size: int | None = None) -> Checkpoint:
        """Return the checkpoint at `size`, a key of `roots`, or by default at the end of the log."""
        size = size or len(self.headers)
        return Checkpoint(cast("LedgerCreated", self.entries[0].body).origin, size, self.roots[size])

    def get_tree_head(self) -> TreeHead:
        return TreeHead(size := len(self.headers), self.roots[size])

    def check_timestamps(self, load_blob: BlobLoader, tsa_roots: Sequence[bytes]) -> Verification:
        """Return `verification` extended by `verify_timestamps`."""
        return verify_timestamps(self.verification, self.entries, self.headers, self.roots, load_blob, tsa_roots)


@pause_collection()
def verify_ledger(
    store: Store,
    *,
    sizes: Sequence[int] = (),
    use_checkpoint_cache: bool = True,
    keep_bodies: bool = False,
    selection: RunSelection | None = None,
    on_progress: StageCallback | None = None,
) -> AuditResult:
    """Verify the schema, every entry and every blob of `store`.

    Args:
        store: The ledger to verify.
        sizes: Log sizes whose roots are returned in `AuditResult.roots`, in addition to the final size.
        use_checkpoint_cache: Check that the log extends this machine's cached tree head, and update the cache.
        keep_bodies: Keep the entries of every run. Discarding them saves most of the memory.
        selection: Keep only the entries of the runs that it selects, whatever `keep_bodies` is.
        on_progress: Receives the progress of the stages "entries" and "blobs".
    """
    store.close()  # Read the file itself, not previously cached pages.
    with suppress(EvidenceError):  # The scan detects the same damage and reports it as a problem.
        store.require_ledger()
    cached_head = store.checkpoint_cache.load() if use_checkpoint_cache else None
    scanner = LogScanner(selection.add_entry if selection else lambda entry: keep_bodies or entry.run == NO_RUN)
    # SQLite's check of its indexes releases the GIL, so it runs on another core during the scan.
    with run_in_background(lambda: _check_schema(store)) as schema_future:
        blob_count, problems = _check_tables(store.database, scanner, selection, on_progress)
    schema_problems = [problem for problem in schema_future.result() if problem not in problems]
    problems = schema_problems + problems
    token_sizes = [entry.body.size for entry in filter_entries(scanner.entries, CheckpointTimestamped)]
    root_sizes = {scanner.last_number, cached_head.size if cached_head else 0, *sizes, *token_sizes}
    roots = {size: scanner.tree.compute_root(size) for size in root_sizes if 1 <= size <= scanner.tree.size}
    if cached_head and roots.get(cached_head.size) != cached_head.root:
        message = describe_mismatch("this machine's cached checkpoint", cached_head.size, scanner.last_number)
        problems.append(Problem("checkpoint_mismatch", message))
    log_intact = _is_log_intact(problems)
    verification = Verification(
        entries=scanner.row_count,
        blobs=blob_count,
        problems=tuple(problems),
        notes=tuple(scanner.list_clock_steps()),
        anchors=(Anchor("this machine", cached_head.size),) if log_intact and cached_head else (),
        log_intact=log_intact,
    )
    audit = AuditResult(verification, scanner.headers, scanner.entries, roots, scanner.checker)
    if log_intact and use_checkpoint_cache:
        store.cache_tree_head(audit.get_tree_head(), cached_head)
    return audit


def _is_log_intact(problems: Iterable[Problem]) -> bool:
    return all(problem.code in _NON_LOG_CODES for problem in problems)


def _build_read_problem(error: EvidenceError) -> Problem:
    return Problem("unreadable", error.problem if isinstance(error, CorruptionError) else str(error))


def _check_tables(
    database: Database, scanner: LogScanner, selection: RunSelection | None, on_progress: StageCallback | None
) -> tuple[int, list[Problem]]:
    """Pass every row to `scanner`. Return the number of stored blobs, and the problems of the entries and the blobs."""
    blob_count, problems = 0, list[Problem]()
    try:
        with database.connect() as connection:
            size = read_log_size(connection)
            rows = iter_entry_rows(database, connection, _BELOW_MIN_ENTRY_NUMBER, size)
            tracked_rows = track_progress(rows, on_progress, "entries", size, PAGE_ENTRIES)
            for page in batched(tracked_rows, PAGE_ENTRIES, strict=False):
                scanner.scan_page(page)
            if not scanner.last_number:
                problems.append(Problem("entry_missing", "The log has no entries.", 1))
            blob_count, blob_problems = scanner.blobs.check_stored_blobs(
                database, connection, size, on_progress, is_complete_log=len(scanner.headers) == scanner.last_number
            )
            problems += blob_problems
            if selection and _is_log_intact(scanner.problems):
                _load_selected_entries(database, connection, scanner, selection)
    except EvidenceError as error:
        problems.append(_build_read_problem(error))
    return blob_count, sorted(scanner.problems, key=attrgetter("entry")) + problems


def _load_selected_entries(
    database: Database, connection: Connection, scanner: LogScanner, selection: RunSelection
) -> None:
    """Add to `scanner.entries` those that it discarded before `selection` selected their run."""
    kept_numbers = {entry.number for entry in scanner.entries}
    numbers = [
        header.number
        for header in scanner.headers
        if header.number not in kept_numbers and selection.contains_entry(header)
    ]
    for _, indexed_numbers in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        consecutive_numbers = [number for _, number in indexed_numbers]
        start, end = consecutive_numbers[0] - 1, consecutive_numbers[-1]
        documents = [row.entry or b"" for row in iter_entry_rows(database, connection, start, end)]
        if list(map(hash_leaf, documents)) != scanner.tree.leaf_hashes[start:end]:
            raise EvidenceError(f"An entry from {start + 1} to {end} changed while the ledger was being verified.")
        scanner.entries += map(decode_entry, documents)
    scanner.entries.sort(key=attrgetter("number"))


def _check_schema(store: Store) -> list[Problem]:
    try:
        with store.database.connect() as connection:
            return [Problem("schema_changed", message) for message in _find_schema_changes(store, connection)]
    except EvidenceError as error:
        return [_build_read_problem(error)]


def _find_schema_changes(store: Store, connection: Connection) -> list[str]:
    """Compare the schema with that of the ledger's own revision, again if a concurrent upgrade changed the revision."""
    compared_revision, changes = None, list[str]()
    while True:
        try:
            revision = store.read_revision(connection) or migrate.get_latest_revision()
        except EvidenceError as error:  # The revision is unknown, so use the one that matches best.
            candidates = (store.database.find_schema_changes(connection, known) for known in migrate.REVISIONS)
            return min(candidates, key=len) or [str(error)]
        if revision == compared_revision:
            return changes
        compared_revision, changes = revision, store.database.find_schema_changes(connection, revision)


def describe_mismatch(source: str, checkpoint_size: int, log_size: int) -> str:
    """Return the message for a log of `log_size` entries that does not extend the checkpoint from `source`."""
    if log_size < checkpoint_size:
        return (
            f"The log has {log_size} entries, but {source} has {checkpoint_size}. "
            "The log was truncated, or replaced by an older copy."
        )
    return f"The log's first {checkpoint_size} entries do not match {source}. The log was changed, rebuilt or replaced."
