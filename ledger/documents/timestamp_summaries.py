"""The result of checking a time-stamp token, and the token that attests the most entries."""

from collections.abc import Iterable
from operator import attrgetter

from ledger.documents.json_struct import IsoTimestamp, JsonStruct


class TimestampInfo(JsonStruct, frozen=True, kw_only=True):
    """The token in `entry`, requested from `url`, which states that the first `size` entries existed at `time`.

    Attributes:
        valid: The log is intact, the token is for its checkpoint, and the signature matches the token's own
            certificate, whose subject is `authority`. Anyone can make such a token.
        trusted: It is valid, and that certificate chains to a given root, whose fingerprint is `root_sha256`.
    """

    entry: int
    size: int
    time: IsoTimestamp
    url: str
    valid: bool
    trusted: bool
    authority: str | None
    root_sha256: str | None


def find_latest_attestation(timestamps: Iterable[TimestampInfo]) -> TimestampInfo | None:
    """Return the trusted token with the largest size, else the valid one with the largest size, else None."""
    valid_timestamps = (timestamp for timestamp in timestamps if timestamp.valid)
    return max(valid_timestamps, key=attrgetter("trusted", "size"), default=None)
