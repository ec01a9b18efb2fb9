"""The result of verifying a ledger or a bundle."""

from datetime import datetime

from msgspec import Struct


class Problem(Struct, frozen=True):
    """`code` is stable and documented. `entry` is the number of the affected entry, if there is one."""

    code: str
    message: str
    entry: int | None = None


class Anchor(Struct, frozen=True):
    """An external checkpoint of `size` entries that the log extends."""

    source: str
    size: int
    signed_by: str | None = None


class TimestampCheck(Struct, frozen=True, kw_only=True):
    """The result for the time-stamp token in `entry`. `documents.timestamp_summaries` describes the fields."""

    entry: int
    size: int
    time: datetime
    url: str
    valid: bool = False
    trusted: bool = False
    authority: str | None = None
    root_sha256: str | None = None


class Verification(Struct, frozen=True, kw_only=True):
    """`log_intact` is False if a problem affects the entries themselves, and not only a blob, an index or the schema.

    `entries` and `blobs` are counts. `notes` are warnings that do not fail the verification.
    """

    entries: int
    blobs: int
    problems: tuple[Problem, ...]
    notes: tuple[Problem, ...]
    anchors: tuple[Anchor, ...]
    log_intact: bool
    timestamps: tuple[TimestampCheck, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.problems
