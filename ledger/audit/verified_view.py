"""The input of every document: verified entries, and access to their blobs."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime

import msgspec

from ledger.audit.verification import Verification
from ledger.errors import EvidenceError
from ledger.schema.entry import AnyEntry, BlobRef
from ledger.schema.run_entries import RunEvaluated
from ledger.state.evaluation_index import EvaluationIndex
from ledger.state.ledger_state import LedgerState
from ledger.tlog.signed_notes import Checkpoint

type BlobLoader = Callable[[BlobRef], bytes | None]


@dataclass(frozen=True)
class VerifiedView:
    """A verified part of a log.

    Attributes:
        state: Entries that were proved to be in the log of `checkpoint`. None of their runs lacks an entry.
        load_blob: Checks a blob's digest and returns its content, or None if it was erased or not exported.
        count_runs_on_test_set: Returns the number of runs that were evaluated on the rows of an evaluation.
        anchored_size: The size of the checkpoint that this machine had cached.
        verification: Set only if the complete ledger was verified.
        missing_blob_cause: Why `load_blob` returns None for a blob that `state` retains, as the end of a sentence.
        read_entry: Returns any entry by number, such as a single decision that `state` omits. A bundle has none.
        evaluation_index: Every evaluation of the log. It is set if `state` lacks the plain experiments.
    """

    state: LedgerState
    checkpoint: Checkpoint
    now: datetime
    load_blob: BlobLoader
    count_runs_on_test_set: Callable[[RunEvaluated], int]
    anchored_size: int = 0
    verification: Verification | None = None
    missing_blob_cause: str = "went in an erasure while this command was running"
    read_entry: Callable[[int], AnyEntry] | None = None
    evaluation_index: EvaluationIndex | None = None

    @property
    def today(self) -> date:
        return self.state.to_local_date(self.now)

    def load_json_blob[T](self, blob: BlobRef | None, target_type: type[T]) -> T | None:
        """Return `blob` decoded as `target_type`, or None if `blob` is None or unavailable."""
        data = self.load_blob(blob) if blob else None
        return None if data is None else decode_json_blob(data, target_type)


def decode_json_blob[T](data: bytes, target_type: type[T]) -> T:
    """Decode the blob content `data` as `target_type`, or raise EvidenceError."""
    try:
        return msgspec.json.decode(data, type=target_type, strict=False)
    except msgspec.DecodeError as error:
        raise EvidenceError(f"A stored blob does not have the type that its entry declares: {error}.") from None
