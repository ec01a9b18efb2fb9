"""The list of log entries."""

from collections.abc import Iterable
from typing import Any

from ledger.documents.json_struct import IsoTimestamp, JsonMap, JsonStruct, to_iso_timestamp, wrap_stored
from ledger.documents.messages import MessageFormatter
from ledger.schema.entry import AnyEntry
from ledger.state.run_state import Voids
lazy from ledger.documents.entry_descriptions import describe_entry


class EntrySummary(JsonStruct, frozen=True, kw_only=True):
    """`body` has the stored keys of the entry's `kind`, and `blobs` the blob references by role."""

    number: int
    kind: str
    at: IsoTimestamp
    actor: str
    account: str
    host: str
    database_role: str | None
    body: JsonMap[Any]
    blobs: JsonMap[Any]
    run: int | None
    summary: str
    voided_by: int | None  # The entry number of its void.


class EntryList(JsonStruct, frozen=True, kw_only=True):
    entries: list[EntrySummary]


def build_entry_list(entries: Iterable[AnyEntry], voids: Voids, lang: str = "en") -> EntryList:
    """Return `entries`, each with a `summary` in the language `lang`."""
    formatter = MessageFormatter(lang)
    return EntryList(
        entries=[
            EntrySummary(
                number=entry.number,
                kind=entry.kind,
                at=to_iso_timestamp(entry.timestamp),
                actor=entry.actor,
                account=entry.account,
                host=entry.host,
                database_role=entry.database_role,
                body=wrap_stored(entry.body),
                blobs=JsonMap(entry.blobs),
                run=entry.run or None,
                summary=describe_entry(entry, formatter),
                voided_by=voids[entry.number].number if entry.number in voids else None,
            )
            for entry in entries
        ]
    )
