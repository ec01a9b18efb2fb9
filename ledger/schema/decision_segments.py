"""The invariants of segments: consecutive `decided` entries of one run that append to one blob.

The last entry of a segment has the totals of all of them, and names the last entry of the previous segment. A reader
therefore needs one entry for each segment, provided that every entry was checked once against its predecessor.
"""

from collections.abc import Callable, Iterable
from typing import cast

from ledger.schema.entry import AnyEntry, BlobRef, Entry
from ledger.schema.run_entries import CasesDecided
from ledger.tlog.line_chain import extend_chain
from ledger.tlog.run_links import DECISION_DISTANCE, get_link

CASES_ROLE = "cases"
MAX_SEGMENT_BYTES = 64 << 20
MAX_SEGMENT_AUTHORS = 64

type DecisionEntry = Entry[CasesDecided]


def get_author_key(entry: AnyEntry) -> tuple[str, str, str]:
    """Return who recorded `entry`: the actor, the OS account and the host."""
    return entry.actor, entry.account, entry.host


def get_segment_basis(body: CasesDecided) -> tuple[object, ...]:
    """Return what all the entries of one segment have in common."""
    return body.day, body.threshold, body.shift, body.is_trial, body.reason, body.scores_column


def continues_segment(entry: AnyEntry) -> bool:
    """Return whether `entry` is a `decided` entry that is not the first of its segment."""
    return type(entry.body) is CasesDecided and entry.body.total_rows > entry.body.rows


def validate_segment_link(
    entry: DecisionEntry, previous: DecisionEntry | None, get_entry: Callable[[int], AnyEntry]
) -> str | None:
    """Return how `entry` fails to follow `previous`, the preceding `decided` entry of its run, or None.

    `get_entry` returns an earlier entry by number. Only its author is read.
    """
    body, ref = entry.body, entry.blobs.get(CASES_ROLE)
    if ref is None or len(entry.blobs) > 1 or ref.content != "rows" or not 0 < ref.size <= MAX_SEGMENT_BYTES:
        return "does not have exactly one blob of cases"
    if not 0 <= (body.predicted_positives or 0) <= body.rows or body.rows < 1:
        return "has an impossible count"
    if body.threshold and body.threshold.is_nan():
        return "has a threshold that is not a number"
    actual = (ref.sha256, ref.chain, ref.line_count, body.total_rows, body.total_positives, body.previous_segment)
    if not continues_segment(entry):
        chain, counts = extend_chain(None, body.line_sha256), (1, body.rows, body.predicted_positives or 0)
        expected = (body.line_sha256, chain, *counts, previous.number if previous else 0)
        return None if actual == expected and body.authors == (entry.number,) else "misstates the start of its segment"
    if (
        previous is None
        or (previous_ref := previous.blobs.get(CASES_ROLE)) is None
        or (previous.body.threshold and previous.body.threshold.is_nan())  # A signalling one cannot be compared.
        or get_segment_basis(body) != get_segment_basis(previous.body)
        or get_link(entry.links, DECISION_DISTANCE) != get_link(previous.links, DECISION_DISTANCE)
    ):
        return "continues a segment that has ended"
    if ref.size <= previous_ref.size or actual != (
        previous_ref.sha256,
        extend_chain(previous_ref.chain, body.line_sha256),
        previous_ref.line_count + 1,
        previous.body.total_rows + body.rows,
        previous.body.total_positives + (body.predicted_positives or 0),
        previous.body.previous_segment,
    ):
        return "misstates the totals or the hash chain of its segment"
    if body.authors != extend_authors(previous, get_author_key(entry), entry.number, get_entry):
        return "misstates the authors of its segment"
    return None


def extend_authors(
    previous: DecisionEntry, author_key: tuple[str, str, str], number: int, get_entry: Callable[[int], AnyEntry]
) -> tuple[int, ...]:
    """Return the `authors` of entry `number` by `author_key`, which continues the segment of `previous`."""
    authors = previous.body.authors
    is_listed = author_key == get_author_key(previous) or any(
        0 < author < number and get_author_key(get_entry(author)) == author_key for author in authors
    )
    return authors if is_listed else (*authors, number)


def drop_intermediate_decisions(entries: Iterable[AnyEntry]) -> list[AnyEntry]:
    """Return `entries` without the `decided` ones that neither end a segment nor are an author's first in it."""
    retained: dict[int, AnyEntry] = {}
    for entry in entries:
        retained[entry.number] = entry
        if continues_segment(entry):
            previous_number = get_link(entry.links, 0)
            if previous_number not in cast("DecisionEntry", entry).body.authors:
                retained.pop(previous_number, None)
    return list(retained.values())


def index_segments(entries: Iterable[AnyEntry]) -> dict[str, BlobRef]:
    """Return the latest reference in `entries` to each segment's blob, by its key."""
    return {ref.sha256: ref for entry in entries if (ref := entry.blobs.get(CASES_ROLE)) and ref.chain}
