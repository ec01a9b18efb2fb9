"""Moves a ledger's stored bytes, unchanged, to another database."""

from collections.abc import Collection, Mapping
from itertools import batched

from ledger.errors import RuleError
from ledger.schema.entry import BlobRef
from ledger.store import blobs, heartbeats
from ledger.store.entry_rows import PAGE_ENTRIES, iter_entry_rows
from ledger.store.store import Store
from ledger.store.writer import insert_entry_rows


def copy_ledger(
    source: Store, target: Store, size: int, digests: Collection[str], segments: Mapping[str, BlobRef]
) -> None:
    """Copy the first `size` entries of `source`, its blobs with `digests` and its heartbeats to `target`.

    The copy is one transaction, so a failure leaves `target` empty. It has the revision of `source`.
    A blob in `segments` is copied up to that reference, because it may have grown since.

    Raises:
        RuleError: `target` already contains a ledger.
        EvidenceError: A blob in `digests` is missing or incomplete, as after a concurrent erasure.
    """
    with (
        source.database.connect() as source_connection,
        target.create_schema(source.read_revision(source_connection)) as target_connection,
    ):
        if target_connection is None:
            raise RuleError(f"{target.database.name} already contains a ledger. Copy into an empty database.")
        entry_rows = iter_entry_rows(source.database, source_connection, 0, size)
        for entry_page in batched(entry_rows, PAGE_ENTRIES, strict=False):
            insert_entry_rows(target_connection, entry_page)
        chunk_rows = (
            row
            for row in blobs.iter_stored_chunks(source.database, source_connection)
            if row[0] in digests and (row[0] not in segments or row[1] < segments[row[0]].line_count)
        )
        for chunk_page in batched(chunk_rows, blobs.PAGE_CHUNKS, strict=False):
            blobs.insert_chunks(target_connection, chunk_page)
        blobs.require_blobs(target.database, target_connection, digests, segments)
        heartbeats.copy_heartbeats(source_connection, target_connection)
