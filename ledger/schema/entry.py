"""The envelope of every log entry."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from ledger.schema.body import Body, get_kind
from ledger.schema.run_entries import CasesDecided, RunEvaluated
from ledger.tlog.run_links import DECISION_BIT
from ledger.version import FORMAT_VERSION as FORMAT_VERSION

NO_RUN = 0

type NonNegativeInt = Annotated[int, Meta(ge=0)]
type BlobContent = Literal["rows", "model", "figures", "attachment"]


class BlobRef(Struct, frozen=True, omit_defaults=True, gc=False):
    """A reference to a blob.

    `erase` deletes blobs whose `content` is "rows" and, on request, "model". It never deletes "figures" (metrics).
    `attachment erase` deletes an "attachment".

    A blob with a `chain` grows by one line, in one chunk, for each entry of a segment of decisions. `sha256` is then
    the digest of its first line, and the other fields describe it up to the entry that has this reference.
    """

    sha256: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
    size: NonNegativeInt
    content: BlobContent = field(name="holds")
    chain: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")] | None = None
    line_count: NonNegativeInt = field(name="lines", default=0)


class Signature(Struct, frozen=True):
    """`value` signs the entry's stored bytes with `value` itself empty. `root` is the log's root before the entry."""

    key: str
    root: str
    value: str


class Entry[B: Body](Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """`number` starts at 1, `run` is `NO_RUN` for a ledger-scoped entry, and `blobs` is keyed by role."""

    version: Literal[1, 2]
    number: NonNegativeInt
    timestamp: Annotated[datetime, Meta(tz=True)] = field(name="at")
    actor: str
    account: str
    host: str
    run: NonNegativeInt
    links: tuple[NonNegativeInt, ...]
    body: B
    blobs: dict[str, BlobRef] = {}
    signature: Signature | None = None
    database_role: str | None = None  # On PostgreSQL, the role that the writer authenticated as.

    @property
    def kind(self) -> str:
        return get_kind(type(self.body))

    @property
    def link_key(self) -> int:
        """The key by which `links` index this entry. A run's single decisions have their own."""
        return self.run | DECISION_BIT if type(self.body) is CasesDecided else self.run

    @property
    def test_set(self) -> str | None:
        return self.body.test_set if isinstance(self.body, RunEvaluated) else None


type AnyEntry = Entry[Body]


class EntryHeader(Struct, frozen=True, gc=False):
    """The attributes of an `Entry` that a verification keeps for every entry, in a fraction of its memory."""

    number: int
    timestamp: datetime
    kind: str
    run: int
    link_key: int
    links: tuple[int, ...]


type AnyHeader = EntryHeader | AnyEntry


def strip_signature_value(data: bytes, signature: Signature) -> bytes:
    """Return the message that `signature` signs: the stored entry `data` with an empty signature value."""
    return data.replace(f'"value":"{signature.value}"}},"version"'.encode(), b'"value":""},"version"')
