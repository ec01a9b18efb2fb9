"""Verified reads of the log at a fixed size. No entry is returned without a proof of its inclusion in the root."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import batched
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, cast

from sqlalchemy import Connection

from ledger.core.garbage_collection import pause_collection
from ledger.errors import EvidenceError
from ledger.schema.decision_segments import DecisionEntry, validate_segment_link
from ledger.schema.entry import NO_RUN, AnyEntry, Signature
from ledger.schema.entry_specs import decode_entry
from ledger.schema.governance_entries import LedgerCreated
from ledger.schema.run_entries import CasesDecided, RunEvaluated
from ledger.state.ledger_state import LedgerState
from ledger.store.checkpoint_cache import TreeHead
from ledger.store.database import Database, fetch_rows
from ledger.store.entry_rows import PAGE_ENTRIES, fetch_hash_rows, iter_entry_rows, read_number_range
from ledger.store.entry_signatures import verify_entry_signature
from ledger.tlog import merkle, run_links
from ledger.tlog.canonical_json import is_canonical
from ledger.tlog.merkle import HASH_SIZE, Frontier, Node, Span
from ledger.tlog.signed_notes import Checkpoint

_SELECT_BY_TEST_SET = "SELECT min(number) FROM entries WHERE test_set = :test_set AND number <= :size GROUP BY run"
_SELECT_EVALUATIONS = (
    "SELECT number, entry FROM entries WHERE kind = 'evaluated' AND number <= :size AND entry LIKE :pattern"
)

type _EntryCache = dict[int, tuple[AnyEntry, bytes]]  # An entry and its stored bytes, by entry number.


class ProvedEntries(NamedTuple):
    """`entries` whose inclusion in the log with `root` was proved."""

    root: bytes
    entries: _EntryCache


@lru_cache(maxsize=16)
def _get_proved_links(root: bytes) -> dict[int, int]:
    """Return the mutable cache of the latest entry number by link key, which is a function of the log's `root`."""
    return {}


def _has_cacheable_signature(entry: AnyEntry) -> bool:
    """The release that wrote format 1 cached tree heads without verifying every signature under them."""
    return entry.signature is not None and entry.version >= 2


def _breaks_segment(entry: AnyEntry, get_entry: Callable[[int], AnyEntry]) -> bool:
    """Return whether the `decided` entry, whose links are verified, misstates what earlier entries recorded."""
    previous = get_entry(number) if (number := run_links.get_link(entry.links, 0)) else None
    return bool(validate_segment_link(cast("DecisionEntry", entry), cast("DecisionEntry | None", previous), get_entry))


class LogReader:
    """The log at the size that it had when the reader was created.

    Args:
        trusted_head: The tree head that this machine last verified, if any. The log must extend it, and the entries
            after it are verified in full.
        home: The directory that has this machine's entry index, if any.

    Raises:
        EvidenceError: The log does not extend `trusted_head`, or an entry fails verification. Any read can raise it.
    """

    def __init__(
        self, database: Database, connection: Connection, trusted_head: TreeHead | None, home: Path | None = None
    ) -> None:
        self.database, self.connection, self.home = database, connection, home
        first_number, self.size = read_number_range(connection)
        self.initial_size = self.size  # `extend` does not change it.
        self.trusted_size = trusted_head.size if trusted_head else 0
        self._node_hashes: dict[Node, bytes] = {}
        self._verified_entries: _EntryCache = {}
        if self.size < max(self.trusted_size, 1):
            raise self._build_consistency_error() if trusted_head else self._build_entry_error(1)
        if first_number != 1:
            raise self._build_entry_error(min(first_number, 1))
        consistency_spans = merkle.list_consistency_spans(trusted_head.size, self.size) if trusted_head else []
        self._load_spans([(0, self.size), *consistency_spans, *merkle.list_inclusion_spans(self.size, self.size)])
        self._frontier = self._build_frontier(self.size)
        self.root = self._frontier.compute_root()
        if trusted_head and not merkle.verify_consistency(
            *trusted_head, self.size, self.root, self._hash_spans(consistency_spans)
        ):
            raise self._build_consistency_error()
        if self.size > self.trusted_size:
            self._verify_new_entries()

    @pause_collection()
    def _verify_new_entries(self) -> None:
        """Verify every entry after `trusted_size`, because one with forged links would hide other entries.

        Signature values are verified here, once, so that a cached tree head vouches for them too.
        """
        self._load_spans([(0, self.trusted_size)])
        frontier = self._build_frontier(self.trusted_size)
        new_entries: _EntryCache = {}
        with self._verify_fetches() as fetch_entry:

            def get_earlier_entry(number: int) -> AnyEntry:
                return new_entries[number][0] if number in new_entries else fetch_entry(number)

            for row in iter_entry_rows(self.database, self.connection, self.trusted_size, self.size):
                entry = self._decode_entry(frontier.size + 1, data := row.entry or b"")
                if (
                    (leaf_hash := merkle.hash_leaf(data)) != row.leaf_hash
                    or not is_canonical(data)
                    or entry.links != run_links.compute_links(entry.link_key, frontier.size, get_earlier_entry)
                    or (frontier.size and entry.version < get_earlier_entry(frontier.size).version)
                    or (entry.signature and entry.signature.root != frontier.compute_root().hex())
                    or frontier.append(leaf_hash) != row.subtree_hashes
                    or (type(entry.body) is CasesDecided and _breaks_segment(entry, get_earlier_entry))
                ):
                    raise self._build_entry_error(entry.number)
                if _has_cacheable_signature(entry) and not verify_entry_signature(
                    data, cast(Signature, entry.signature)
                ):
                    raise EvidenceError(
                        f"{self.database.name} cannot be relied on. Entry {entry.number} ({entry.kind}) has a "
                        "signature that does not match it. Run `trainledger verify`."
                    )
                new_entries[entry.number] = (entry, data)
        if frontier.compute_root() != self.root:
            raise self._build_entry_error(self.size)
        self._verified_entries |= new_entries

    def get_checkpoint(self) -> Checkpoint:
        return Checkpoint(cast(LedgerCreated, self.read_entry(1).body).origin, self.size, self.root)

    def read_entry(self, number: int) -> AnyEntry:
        if cached := self._verified_entries.get(number):
            return cached[0]
        with self._verify_fetches() as fetch_entry:
            return fetch_entry(number)

    def read_entries(self, numbers: Iterable[int]) -> list[AnyEntry]:
        """Return the entries `numbers`, which one multiproof verifies."""
        with self._verify_fetches() as fetch_entry:
            return list(map(fetch_entry, numbers))

    def export_entries(self, numbers: Iterable[int]) -> ProvedEntries:
        """Return the entries `numbers`, which this reader has read, for `import_entries` of a later one."""
        return ProvedEntries(self.root, {number: self._verified_entries[number] for number in numbers})

    def import_entries(self, proved: ProvedEntries) -> None:
        """Take `proved` as verified if it was proved under this reader's root."""
        if proved.root == self.root:
            self._verified_entries |= proved.entries

    def read_entry_bytes(self, number: int) -> bytes:
        if number not in self._verified_entries:
            self.read_entry(number)
        return self._verified_entries[number][1]

    def read_bytes_to_verify(self, entry: AnyEntry) -> bytes | None:
        """Return the stored bytes of `entry`, or None if it has no signature value that is still unverified."""
        if entry.signature is None or _has_cacheable_signature(entry):
            return None
        return self.read_entry_bytes(entry.number)

    def read_run_entries(self, *runs: int, after: int = 0) -> list[AnyEntry]:
        """Return every entry of `runs`, in log order. Follows the hashed links, because a SQL index can be edited.

        Of the single decisions, it returns the last entry of each segment, and the first of each author in it.
        The links are followed back only as far as entry `after`.
        """
        entries, proved_links = [], _get_proved_links(self.root)
        latest_numbers = dict(proved_links)
        with self._verify_fetches() as fetch_entry:

            def find_latest_number(link_key: int) -> int:
                if link_key not in latest_numbers:
                    links = run_links.compute_links(link_key, self.size, fetch_entry)
                    latest_numbers[link_key] = run_links.get_link(links, 0)
                return latest_numbers[link_key]

            for run in runs:
                number = find_latest_number(run)
                while number > after:
                    entries.append(entry := fetch_entry(number))
                    number = run_links.get_link(entry.links, 0)
                number = find_latest_number(run | run_links.DECISION_BIT)
                while number > after:
                    body = fetch_entry(number).body
                    if not isinstance(body, CasesDecided) or body.previous_segment >= number:
                        raise self._build_entry_error(number)
                    entries += map(fetch_entry, {*body.authors, number})
                    number = body.previous_segment
        if NO_RUN in latest_numbers:  # Most reads need it, and it can be one hop away for each bit of a run number.
            proved_links[NO_RUN] = latest_numbers[NO_RUN]
        return sorted(entries, key=attrgetter("number"))

    def find_latest_decision(self, run: int) -> DecisionEntry | None:
        """Return the latest `decided` entry of `run`, if it has one."""
        number = run_links.get_link(self.compute_links(run | run_links.DECISION_BIT), 0)
        return cast("DecisionEntry", self.read_entry(number)) if number else None

    def find_latest_non_decision(self) -> int:
        """Return the number of the latest entry that is not a `decided` one."""
        entry = self.read_entry(self.size)
        is_decision = type(entry.body) is CasesDecided
        return run_links.get_link(entry.links, run_links.DECISION_DISTANCE) if is_decision else self.size

    def read_state_entries(self) -> list[AnyEntry]:
        """Return what `read_run_entries` does, for every run and for the entries that belong to none."""
        if len(self.read_entry(self.size).links) <= run_links.DECISION_DISTANCE:  # The log has no single decisions.
            return self.read_all_entries()
        return self.read_run_entries(*range(self.find_highest_run() + 1))

    def compute_links(self, run: int) -> tuple[int, ...]:
        """Return the links of the next entry, if `run` is its `link_key`."""
        with self._verify_fetches() as fetch_entry:
            return run_links.compute_links(run, self.size, fetch_entry)

    def find_highest_run(self) -> int:
        with self._verify_fetches() as fetch_entry:
            return run_links.find_highest_run(self.size, fetch_entry)

    def count_runs_on_test_set(self, evaluation: RunEvaluated) -> int:
        """Return the number of runs that were evaluated on the rows of `evaluation`.

        A log of up to `PAGE_ENTRIES` entries is scanned in full. A longer one uses the SQL indexes, where an edit could
        lower the count but not raise it.
        """
        if self.size <= PAGE_ENTRIES:
            return LedgerState(self.read_state_entries()).count_runs_on_test_set(evaluation)
        rows = fetch_rows(self.connection, _SELECT_BY_TEST_SET, test_set=evaluation.test_set, size=self.size)
        numbers = {row[0] for row in rows}
        if evaluation.fingerprints:
            # Tables that share a fingerprint have the same row count.
            pattern = f'%"rows":{evaluation.data.rows},%'
            for number, text in fetch_rows(self.connection, _SELECT_EVALUATIONS, pattern=pattern, size=self.size):
                if any(fingerprint in text for fingerprint in evaluation.fingerprints):
                    numbers.add(number)
        return LedgerState(self.read_entries(sorted(numbers))).count_runs_on_test_set(evaluation)

    @pause_collection()
    def read_all_entries(self) -> list[AnyEntry]:
        """Return every entry, verified by recomputing the root. Only the signed entries' bytes are cached."""
        entries, signed_entries = [], {}
        for entry, data in self.iter_entries_after(0):
            entries.append(entry)
            if entry.signature:
                signed_entries[entry.number] = (entry, data)
        self._verified_entries |= signed_entries
        return entries

    def iter_entries_after(self, size: int) -> Iterator[tuple[AnyEntry, bytes]]:
        """Yield each entry after the first `size`, with its bytes. They are verified only once the iterator ends."""
        if not size and len(self._verified_entries) == self.size:
            yield from map(self._verified_entries.__getitem__, range(1, self.size + 1))
            return
        self._load_spans([(0, size)])
        frontier = self._build_frontier(size)
        for row in iter_entry_rows(self.database, self.connection, size, self.size):
            frontier.append(leaf_hash := merkle.hash_leaf(row.entry or b""))
            if leaf_hash != row.leaf_hash or row.number != frontier.size:
                raise self._build_entry_error(frontier.size)
            cached = self._verified_entries.get(row.number)
            yield cached or (self._decode_entry(row.number, row.entry or b""), row.entry)
        if frontier.compute_root() != self.root:
            raise EvidenceError(
                f"The entries of {self.database.name} do not hash to its root. Run `trainledger verify`."
            )

    def has_prefix(self, head: TreeHead) -> bool:
        """Return whether the stored hashes of the first `head.size` entries give `head.root`.

        That proves consistency only together with `iter_entries_after(head.size)`, which starts from those hashes.
        """
        self._load_spans([(0, head.size)])
        return self._build_frontier(head.size).compute_root() == head.root

    def prove_inclusion(self, number: int) -> list[bytes]:
        """Return the inclusion proof of entry `number`."""
        spans = merkle.list_inclusion_spans(number, self.size)
        self._load_spans(spans)
        return self._hash_spans(spans)

    def prove_prefix(self, size: int) -> list[bytes]:
        """Return the root of the first `size` entries, followed by its consistency proof to the log's root."""
        spans = [(0, size), *merkle.list_consistency_spans(size, self.size)]
        self._load_spans(spans)
        return self._hash_spans(spans)

    def extend(self, entry: AnyEntry, data: bytes) -> tuple[bytes, bytes]:
        """Add `entry`, stored as `data`, to this reader's tree. Return its leaf hash and completed subtree hashes."""
        leaf_hash = merkle.hash_leaf(data)
        subtree_hashes = self._frontier.append(leaf_hash)
        self.size, self.root = self._frontier.size, self._frontier.compute_root()
        self._verified_entries[self.size] = (entry, data)
        for level, node_hash in enumerate(batched(leaf_hash + subtree_hashes, HASH_SIZE, strict=True)):
            self._node_hashes[self.size, level] = bytes(node_hash)
        return leaf_hash, subtree_hashes

    @contextmanager
    def _verify_fetches(self) -> Iterator[Callable[[int], AnyEntry]]:
        """Yield a function that fetches an entry by number. On exit, one multiproof verifies all that it fetched."""
        pending_entries: _EntryCache = {}
        query = f"SELECT {self.database.text_bytes_sql.format('entry')} FROM entries WHERE number = :number"

        def fetch_entry(number: int) -> AnyEntry:
            cached = self._verified_entries.get(number) or pending_entries.get(number)
            if cached is None:
                rows = fetch_rows(self.connection, query, number=number)
                data = (rows and rows[0][0]) or b""
                cached = pending_entries[number] = (self._decode_entry(number, data), data)
            return cached[0]

        yield fetch_entry
        if not pending_entries:
            return
        leaf_hashes = {number: merkle.hash_leaf(data) for number, (_, data) in pending_entries.items()}
        if not self._verify_leaves(leaf_hashes):
            invalid_numbers = (
                number for number, leaf_hash in leaf_hashes.items() if not self._verify_leaves({number: leaf_hash})
            )
            raise self._build_entry_error(next(invalid_numbers, min(leaf_hashes)))
        self._verified_entries |= pending_entries

    def _verify_leaves(self, leaf_hashes: dict[int, bytes]) -> bool:
        """Return whether all of `leaf_hashes`, keyed by entry number, are included in `root`."""
        self._load_nodes(merkle.list_multiproof_nodes(leaf_hashes, self.size))
        return merkle.verify_multiproof(leaf_hashes, self.size, self._node_hashes)

    def _decode_entry(self, number: int, data: bytes) -> AnyEntry:
        """Decode `data`, and check its `number`, that it links backward, and that only entry 1 creates the ledger."""
        try:
            entry = decode_entry(data)
        except ValueError:
            raise self._build_entry_error(number) from None
        has_valid_kind = (number == 1) == isinstance(entry.body, LedgerCreated)
        if (
            entry.number != number
            or entry.run >= run_links.DECISION_BIT
            or max(entry.links, default=0) >= number
            or not has_valid_kind
        ):
            raise self._build_entry_error(number)
        return entry

    def _load_spans(self, spans: Iterable[Span]) -> None:
        """Cache the stored hashes of the nodes that cover `spans`."""
        self._load_nodes([node for span in spans for node in merkle.list_covering_nodes(span)])

    def _load_nodes(self, nodes: list[Node]) -> None:
        """Cache the stored hashes of `nodes`. A cached hash is never replaced, because `root` may depend on it."""
        nodes = [node for node in nodes if node not in self._node_hashes]
        row_hashes = {
            number: (leaf_hash or b"") + (subtree_hashes or b"")
            for numbers in batched(sorted({end for end, _ in nodes}), PAGE_ENTRIES, strict=False)
            for number, leaf_hash, subtree_hashes in fetch_hash_rows(self.database, self.connection, numbers)
        }
        for end, level in nodes:
            node_hash = row_hashes.get(end, b"")[level * HASH_SIZE : (level + 1) * HASH_SIZE]
            if len(node_hash) != HASH_SIZE:
                raise self._build_entry_error(end)
            self._node_hashes[end, level] = node_hash

    def _build_frontier(self, size: int) -> Frontier:
        return Frontier(size, [self._node_hashes[node] for node in merkle.list_covering_nodes((0, size))])

    def _hash_spans(self, spans: Iterable[Span]) -> list[bytes]:
        return [merkle.hash_span(span, self._node_hashes) for span in spans]

    def _build_entry_error(self, number: int) -> EvidenceError:
        return EvidenceError(
            f"Entry {number} of {self.database.name} is missing or inconsistent with the log, so it cannot be read. "
            "Run `trainledger verify`."
        )

    def _build_consistency_error(self) -> EvidenceError:
        return EvidenceError(
            f"{self.database.name} does not extend the log of {self.trusted_size} entries that this machine last saw "
            f"there; it has {self.size}. It was truncated, rebuilt or replaced. Run `trainledger verify`. If you "
            "restored a backup deliberately, record that with `trainledger restore --reason TEXT`."
        )
