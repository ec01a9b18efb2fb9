"""Checks the rows of the `entries` table: their numbers, hashes, encoding, links and invariants."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import batched, pairwise
from sys import intern
from typing import cast

from msgspec.structs import replace

from ledger.audit.invariants import InvariantChecker, build_problem
from ledger.audit.parallel_checks import preverify_signatures
from ledger.audit.retained_blobs import RetainedBlobs
from ledger.audit.verification import Problem
from ledger.schema.decision_segments import DecisionEntry, validate_segment_link
from ledger.schema.entry import AnyEntry, EntryHeader
from ledger.schema.entry_specs import decode_entry
from ledger.schema.governance_entries import ModelDeployed
from ledger.schema.run_entries import CasesDecided
from ledger.store.entry_rows import EntryRow
from ledger.store.writer import MAX_ENTRY_BYTES, get_index_columns
from ledger.tlog.canonical_json import are_canonical, is_canonical
from ledger.tlog.merkle import Tree, hash_leaf
from ledger.tlog.run_links import compute_links, get_link

_BATCH_ENTRIES = 10  # Few enough that their decoded objects stay in the CPU's cache.

type _DecodedRow = tuple[EntryRow, AnyEntry]


class LogScanner:
    """Checks pages of rows in order of entry number.

    Attributes:
        headers: One for each entry that is readable and has correct links.
        entries: Those of them for which `should_keep` returned True.
        problems: In the order of the checks, and not of the entries.
        tree: The stored leaf hashes up to the first missing entry.
    """

    def __init__(self, should_keep: Callable[[AnyEntry], bool]) -> None:
        self.headers: list[EntryHeader] = []
        self.entries: list[AnyEntry] = []
        self.problems: list[Problem] = []
        self.tree, self.blobs, self.checker = Tree(), RetainedBlobs(), InvariantChecker(is_complete_log=True)
        self.row_count = self.last_number = 0
        self._should_keep = should_keep
        self._incomplete_runs: set[int] = set()  # Runs with a missing or unreadable entry.
        self._last_decisions: dict[int, DecisionEntry] = {}  # By run.
        self._author_entries: dict[int, AnyEntry] = {}  # Each author's first in a segment, by entry number.

    def scan_page(self, rows: Sequence[EntryRow]) -> None:
        self.row_count += len(rows)
        rows = self._check_numbers(rows)
        verified_numbers = preverify_signatures(rows)
        for batch in batched(rows, _BATCH_ENTRIES, strict=False):
            tree_problems = self._extend_tree(batch)
            decoded_rows = self._decode_rows(batch)
            self._check_encodings([row for row, _ in decoded_rows])
            self._check_index_columns(decoded_rows)
            entries = self._check_rules(decoded_rows, verified_numbers)
            self.blobs.add_entries(entries)
            self.problems += tree_problems

    def list_clock_steps(self) -> list[Problem]:
        """Return a note for each entry that is timestamped before its predecessor."""
        return [
            Problem(
                "clock_stepped_back",
                f"The clock stepped back by {previous.timestamp - header.timestamp} before entry {header.number}.",
                header.number,
            )
            for previous, header in pairwise(self.headers)
            if header.timestamp < previous.timestamp
        ]

    def _add_problem(self, code: str, message: str, entry_number: int) -> None:
        self.problems.append(Problem(code, message, entry_number))

    def _check_numbers(self, rows: Sequence[EntryRow]) -> list[EntryRow]:
        """Return `rows` without those whose number is below 1 or repeated."""
        ascending_rows = []
        for row in rows:
            number, expected_number = row.number, self.last_number + 1
            if number < expected_number:
                self._add_problem("entry_inserted", f"A row was inserted as entry {number}.", number)
                continue
            if number > expected_number:
                is_single = number == expected_number + 1
                subject = (
                    f"Entry {expected_number} is" if is_single else f"Entries {expected_number} to {number - 1} are"
                )
                self._add_problem("entry_missing", f"{subject} missing.", expected_number)
            self.last_number = number
            ascending_rows.append(row)
        return ascending_rows

    def _extend_tree(self, rows: Sequence[EntryRow]) -> list[Problem]:
        """Add `rows` to `tree`, which cannot be rebuilt after a missing entry, and compare their subtree hashes.

        Adding the stored leaf hash keeps a changed entry from being reported again for every subtree above it.
        """
        rows = [row for number, row in enumerate(rows, self.tree.size + 1) if row.number == number]
        return [
            Problem("tree_changed", f"The subtree hashes at entry {row.number} do not match the entries.", row.number)
            for row, subtree_hashes in zip(rows, self.tree.extend([row.leaf_hash or b"" for row in rows]), strict=True)
            if row.subtree_hashes != subtree_hashes
        ]

    def _decode_rows(self, rows: Sequence[EntryRow]) -> list[_DecodedRow]:
        """Return, with its entry, each of `rows` that matches its hash and has the entry of its number."""
        decoded_rows = []
        for row in rows:
            number, data = row.number, row.entry or b""
            if hash_leaf(data) != row.leaf_hash:
                self._add_problem("entry_changed", f"Entry {number} does not match its hash.", number)
                continue
            try:
                entry = decode_entry(data)
            except ValueError as error:
                self._add_problem("entry_unreadable", f"Entry {number} cannot be decoded: {error}.", number)
                continue
            if entry.number == number:
                decoded_rows.append((row, entry))
            else:
                self._add_problem(
                    "entry_moved", f"Entry {entry.number} is stored in the row of entry {number}.", number
                )
        return decoded_rows

    def _check_encodings(self, rows: list[EntryRow]) -> None:
        documents = [row.entry for row in rows]
        if max(map(len, documents), default=0) <= MAX_ENTRY_BYTES and are_canonical(documents):
            return
        for row in rows:
            if not is_canonical(row.entry):
                self._add_problem("entry_unreadable", f"Entry {row.number} is not canonical JSON.", row.number)
            elif len(row.entry) > MAX_ENTRY_BYTES:
                message = f"Entry {row.number} is larger than {MAX_ENTRY_BYTES:,} bytes."
                self._add_problem("entry_unreadable", message, row.number)

    def _check_index_columns(self, decoded_rows: list[_DecodedRow]) -> None:
        self.problems += [
            Problem("index_changed", f"The index columns of entry {row.number} do not match it.", row.number)
            for row, entry in decoded_rows
            if get_index_columns(entry) != (row.kind, row.run, row.test_set)
        ]

    def _check_rules(self, decoded_rows: list[_DecodedRow], verified_numbers: set[int]) -> list[AnyEntry]:
        """Check what depends on earlier entries. Return the entries with correct links, and add their headers.

        The signature value of an entry in `verified_numbers` is not verified again.
        """
        entries, headers, checker, should_keep = [], self.headers, self.checker, self._should_keep

        def get_header(number: int) -> EntryHeader:
            return headers[number - 1]

        for row, entry in decoded_rows:
            number, link_key = entry.number, entry.link_key
            checker.state.is_complete_log = is_complete_log = len(headers) == number - 1
            # The computed links share their integers with earlier headers, which saves memory.
            links = compute_links(link_key, number - 1, get_header) if is_complete_log else entry.links
            if entry.links != links:
                self._add_problem("rule_broken", f"Entry {number} has incorrect links to earlier entries.", number)
                continue
            previous_root = self.tree.compute_root(number - 1) if entry.signature and number <= self.tree.size else None
            problems = checker.check_entry(entry, None if number in verified_numbers else row.entry, previous_root)
            if is_complete_log or not self._has_missing_dependency(entry):
                self.problems += problems
            if is_complete_log and type(entry.body) is CasesDecided:
                self._check_segment(cast("DecisionEntry", entry))
            headers.append(EntryHeader(number, entry.timestamp, entry.kind, entry.run, link_key, links))
            entries.append(entry)
            if should_keep(entry):
                self.entries.append(_intern_fields(entry, links))
        return entries

    def _check_segment(self, entry: DecisionEntry) -> None:
        if entry.number in entry.body.authors:
            self._author_entries[entry.number] = entry
        previous, self._last_decisions[entry.run] = self._last_decisions.get(entry.run), entry
        # An author that is not in `_author_entries` was misstated by an earlier entry, and is reported there.
        if violation := validate_segment_link(entry, previous, lambda number: self._author_entries.get(number, entry)):
            self.problems.append(build_problem("rule_broken", entry, violation))

    @cached_property
    def _last_numbers(self) -> dict[int, int]:
        """The number of the latest header by `link_key`. It is needed only after a missing or unreadable entry."""
        return {header.link_key: header.number for header in self.headers}

    def _has_missing_dependency(self, entry: AnyEntry) -> bool:
        """Return whether `entry` may fail only because its run's start, its key or its approval is missing."""
        if get_link(entry.links, 0) != self._last_numbers.get(entry.link_key, 0):
            self._incomplete_runs.add(entry.run)
        self._last_numbers[entry.link_key] = entry.number
        is_key_unknown = entry.signature is not None and not self.checker.has_key(entry.signature.key)
        return entry.run in self._incomplete_runs or is_key_unknown or isinstance(entry.body, ModelDeployed)


def _intern_fields(entry: AnyEntry, links: tuple[int, ...]) -> AnyEntry:
    """Return an entry that equals `entry`, but shares `links` and its author's strings with other objects."""
    actor, account, host = intern(entry.actor), intern(entry.account), intern(entry.host)
    return replace(entry, links=links, actor=actor, account=account, host=host)
