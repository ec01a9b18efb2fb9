"""The entry that records an RFC 3161 time-stamp token."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta

from ledger.schema.body import Body
from ledger.schema.entry import Entry
from ledger.schema.entry_validators import InvariantState

TOKEN_ROLE = "token"


class CheckpointTimestamped(Body, frozen=True, kw_only=True, tag="timestamped"):
    """A token for the checkpoint of the first `size` entries. Blob role: token.

    `time` is a copy of the token's time. `url` is the scheme, host and port that the token was requested from.
    """

    size: int
    time: Annotated[datetime, Meta(tz=True)]
    url: str


def validate_timestamp(entry: Entry[CheckpointTimestamped], state: InvariantState) -> str | None:
    state.evidence_digests.update(blob.sha256 for blob in entry.blobs.values())
    if TOKEN_ROLE not in entry.blobs or not 1 <= entry.body.size < entry.number:
        return "contains no time-stamp token for the entries before it"
    return None
