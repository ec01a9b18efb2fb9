"""Appends the cases of one commit to the open segment of their run, or starts a segment."""

from collections.abc import Callable
from copy import replace
from hashlib import sha256

from ledger.schema.decision_segments import (
    CASES_ROLE,
    MAX_SEGMENT_AUTHORS,
    MAX_SEGMENT_BYTES,
    DecisionEntry,
    extend_authors,
    get_segment_basis,
)
from ledger.schema.entry import BlobRef
from ledger.schema.run_entries import CasesDecided
from ledger.store.blobs import Blob, compress_line
from ledger.store.writer import LogWriter
from ledger.tlog.line_chain import extend_chain
from ledger.tlog.run_links import DECISION_DISTANCE, get_link


def append_decisions(
    writer: LogWriter, run: int, body: CasesDecided, encode_line: Callable[[int], bytes]
) -> DecisionEntry:
    """Append `body`, with its segment's fields filled in, and return the entry.

    `encode_line` receives the number of the entry, and returns its cases as one line of at most `CHUNK_BYTES`.
    """
    log, author = writer.log, writer.author
    number, previous = log.size + 1, log.find_latest_decision(run)
    line = encode_line(number)
    digest, positives = sha256(line).hexdigest(), body.predicted_positives or 0
    if (
        previous is not None
        and get_link(previous.links, DECISION_DISTANCE) == log.find_latest_non_decision()
        and get_segment_basis(previous.body) == get_segment_basis(body)
        and (ref := previous.blobs[CASES_ROLE]).size + len(line) <= MAX_SEGMENT_BYTES
        and len(previous.body.authors) < MAX_SEGMENT_AUTHORS
    ):
        ref = BlobRef(ref.sha256, ref.size + len(line), "rows", extend_chain(ref.chain, digest), ref.line_count + 1)
        body = replace(
            body,
            line_sha256=digest,
            total_rows=previous.body.total_rows + body.rows,
            total_positives=previous.body.total_positives + positives,
            previous_segment=previous.body.previous_segment,
            authors=extend_authors(previous, (author.actor, author.account, author.host), number, log.read_entry),
        )
    else:
        ref = BlobRef(digest, len(line), "rows", extend_chain(None, digest), 1)
        body = replace(
            body,
            line_sha256=digest,
            total_rows=body.rows,
            total_positives=positives,
            previous_segment=previous.number if previous else 0,
            authors=(number,),
        )
    return writer.append(body, run, {CASES_ROLE: Blob(ref, [memoryview(compress_line(line))])})
