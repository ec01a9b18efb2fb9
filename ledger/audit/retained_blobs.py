"""The blobs that a log retains, and their comparison with the stored ones."""

from collections.abc import Iterator
from contextlib import suppress
from sys import intern

from sqlalchemy import Connection

from ledger.audit.verification import Problem
from ledger.core.progress import track_progress
from ledger.options import StageCallback
from ledger.schema.decision_segments import continues_segment
from ledger.schema.entry import AnyEntry, BlobRef
from ledger.schema.entry_specs import decode_entry
from ledger.schema.run_entries import CasesDecided, DataErased
from ledger.schema.subject_entries import SubjectErased
from ledger.store.blobs import has_later_lines, verify_blobs
from ledger.store.database import Database
from ledger.store.entry_rows import iter_entry_rows

_MAX_ENTRY_NUMBER = 2**63 - 1


class RetainedBlobs:
    """The blobs that the entries added so far reference, and that no later one has erased."""

    def __init__(self) -> None:
        self._entry_numbers: dict[tuple[int, str], int] = {}  # The first reference, by run and digest.
        self._segments: dict[str, BlobRef] = {}  # The latest reference to each blob that grows.
        self._sizes: dict[str, int] = {}  # Of the other blobs.
        # A blob is compared with one reference, so a forged one that contradicts it could hide a change of the blob.
        self._contradicted_digests: set[str] = set()

    def add_entries(self, entries: list[AnyEntry]) -> None:
        entry_numbers, sizes = self._entry_numbers, self._sizes
        for entry in entries:
            body = entry.body
            for blob in entry.blobs.values():
                digest = intern(blob.sha256)
                if type(body) is not SubjectErased:
                    entry_numbers.setdefault((entry.run, digest), entry.number)
                if blob.chain and type(body) is CasesDecided:
                    if digest in self._segments and not continues_segment(entry):
                        self._contradicted_digests.add(digest)
                    self._segments[digest] = blob
                elif blob.chain or sizes.setdefault(digest, blob.size) != blob.size:
                    self._contradicted_digests.add(digest)
            if type(body) is DataErased:
                for digest in body.digests:
                    entry_numbers.pop((entry.run, digest), None)  # An erasure applies to its own run only.
            elif type(body) is SubjectErased:
                self._replace_blobs(entry, body)

    def _replace_blobs(self, entry: AnyEntry, erasure: SubjectErased) -> None:
        for change in erasure.changes:
            self._entry_numbers.pop((change.run, change.sha256 or ""), None)
        for change in erasure.changes:
            if replacement := entry.blobs.get(change.replacement_role):
                self._entry_numbers.setdefault((change.run, replacement.sha256), entry.number)

    def check_stored_blobs(
        self,
        database: Database,
        connection: Connection,
        size: int,
        on_progress: StageCallback | None,
        *,
        is_complete_log: bool,
    ) -> tuple[int, list[Problem]]:
        """Return the number of stored blobs, and how they differ from the retained ones.

        Args:
            size: The size of the scanned log. What a concurrent writer has stored or erased since is ignored.
            is_complete_log: False if an entry was not added, so that a valid blob may belong to that entry.
        """
        expected_digests: dict[str, int] = {}
        for (_, digest), number in self._entry_numbers.items():
            expected_digests.setdefault(digest, number)
        blob_checks = verify_blobs(database, connection, segments=self._segments, sizes=self._sizes)
        validity_by_digest = dict(track_progress(blob_checks, on_progress, "blobs", len(expected_digests)))
        blob_count = len(validity_by_digest)
        grown_digests = {digest for digest, ref in self._segments.items() if has_later_lines(connection, ref)}
        concurrent_digests, continued_digests = _read_digests_after(database, connection, size)
        validity_by_digest |= dict.fromkeys(grown_digests - continued_digests, False)
        contradicted_digests = self._contradicted_digests | {
            digest for digest, ref in self._segments.items() if self._sizes.get(digest, ref.size) != ref.size
        }
        validity_by_digest |= dict.fromkeys(contradicted_digests & validity_by_digest.keys(), False)
        for digest in concurrent_digests | (continued_digests - self._segments.keys()):
            expected_digests.pop(digest, None)
            validity_by_digest.pop(digest, None)
        return blob_count, list(_compare_digests(expected_digests, validity_by_digest, is_complete_log))


def _read_digests_after(database: Database, connection: Connection, size: int) -> tuple[set[str], set[str]]:
    """Return the digests of the blobs that were stored or erased after entry `size`, and of those that grew."""
    digests, continued_digests = set[str](), set[str]()
    for row in iter_entry_rows(database, connection, size, _MAX_ENTRY_NUMBER):
        with suppress(ValueError):
            entry = decode_entry(row.entry or b"")
            for blob in entry.blobs.values():
                (continued_digests if blob.chain else digests).add(blob.sha256)
            digests.update(entry.body.digests if isinstance(entry.body, DataErased) else ())
            if isinstance(entry.body, SubjectErased):
                digests.update(change.sha256 for change in entry.body.changes if change.sha256)
    return digests, continued_digests


def _compare_digests(
    expected_digests: dict[str, int], validity_by_digest: dict[str, bool], is_complete_log: bool
) -> Iterator[Problem]:
    """`expected_digests` has the entry of each retained blob, and `validity_by_digest` has each stored blob."""
    for digest, number in expected_digests.items():
        if digest not in validity_by_digest:
            yield Problem("blob_missing", f"The blob {digest} of entry {number} is missing.", number)
        elif not validity_by_digest[digest]:
            yield Problem("blob_changed", f"The blob {digest} of entry {number} was changed.", number)
    for digest, is_valid in validity_by_digest.items():
        if digest not in expected_digests and (is_complete_log or not is_valid):
            yield Problem("blob_unexpected", f"The blob {digest!s:.64} belongs to no entry, or to an erased one.")
