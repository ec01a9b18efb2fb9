"""The parts that many documents share."""

from base64 import b64encode
from typing import Final, TypedDict

from ledger.documents.json_struct import (
    IsoTimestamp,
    JsonStruct,
    from_json_value,
    to_iso_timestamp,
    to_json_value,
)
from ledger.schema.entry import AnyEntry
from ledger.state.ledger_state import LedgerState
from ledger.tlog.signed_notes import Checkpoint

# Issued reports are rendered from their stored JSON, so a key is never renamed or removed within one format.
DOCUMENT_FORMAT: Final = 1


class Stamp(JsonStruct, frozen=True, kw_only=True):
    """The number of an entry, its actor and its timestamp."""

    entry: int
    by: str
    recorded_at: IsoTimestamp


class StampFields(TypedDict):
    """The keyword arguments of `Stamp`, for the constructors of its subclasses."""

    entry: int
    by: str
    recorded_at: IsoTimestamp


class LedgerInfo(JsonStruct, frozen=True, kw_only=True):
    name: str
    origin: str
    timezone: str
    fiscal_year_start: int


class CheckpointInfo(JsonStruct, frozen=True, kw_only=True):
    """The log's first `size` entries. `root` is their Merkle root in base64."""

    origin: str
    size: int
    root: str


class LabelInfo(JsonStruct, frozen=True, kw_only=True):
    """A binary label lists the negative class, then the positive. A regression label has no classes."""

    column: str
    classes: list[str]


class UnseenCategoryCount(JsonStruct, frozen=True, kw_only=True):
    """The number of `categories` of `column` that were not in the training data, and of `rows` that have one."""

    column: str
    categories: int
    rows: int


def get_stamp_fields(entry: AnyEntry) -> StampFields:
    return {"entry": entry.number, "by": entry.actor, "recorded_at": to_iso_timestamp(entry.timestamp)}


def convert_entry[T: Stamp](entry: AnyEntry, document_type: type[T]) -> T:
    """Return the stamp and the body of `entry` as a `document_type` whose other fields are the body's stored keys."""
    return from_json_value(get_stamp_fields(entry) | to_json_value(entry.body), document_type)


def build_ledger_info(state: LedgerState) -> LedgerInfo:
    settings = state.settings
    return LedgerInfo(
        name=settings.name,
        origin=settings.origin,
        timezone=settings.timezone,
        fiscal_year_start=settings.fiscal_year_start,
    )


def build_checkpoint_info(checkpoint: Checkpoint) -> CheckpointInfo:
    return CheckpointInfo(origin=checkpoint.origin, size=checkpoint.size, root=b64encode(checkpoint.root).decode())
