"""A recorded run together with its blobs, whether it comes from a ledger or from a bundle."""

from typing import Protocol
lazy from collections.abc import Callable

from ledger.errors import UnavailableError
from ledger.schema.entry import AnyEntry, BlobRef
from ledger.schema.lifecycle_entries import RunStarted
from ledger.schema.table_metadata import Encoding
from ledger.schema.training_metadata import TrainingResult
from ledger.state.ledger_state import LedgerState
lazy from ledger.tables.snapshot import load_table
lazy from ledger.tables.table import Table


class RunSource(Protocol):
    """Verified entries and their blobs. Both loaders return None for a blob that was erased or not exported."""

    @property
    def state(self) -> LedgerState: ...

    @property
    def load_blob(self) -> Callable[[BlobRef], bytes | None]: ...

    @property
    def missing_blob_cause(self) -> str: ...

    def load_json_blob[T](self, ref: BlobRef | None, value_type: type[T], /) -> T | None: ...


class StoredRun:
    """The run `number` of `source`. Every loader raises UnavailableError, with the cause, for a blob that is absent.

    A replay stores that message in its entry.
    """

    def __init__(self, source: RunSource, number: int) -> None:
        self._source = source
        self.number = number
        self.state = source.state.get_run(number)

    @property
    def started(self) -> RunStarted:
        return self.state.started.body

    @property
    def result(self) -> TrainingResult:
        """The training result of a run that has stopped."""
        if (stop := self.state.stop) is None:
            raise UnavailableError(f"Run {self.number} has not stopped.")
        return stop.result

    def load_blob(self, role: str, entry: AnyEntry | None = None) -> bytes:
        """Return the blob with `role` of `entry`, or by default of the run's start or stop entry."""
        return self._require_loaded(self._source.load_blob(self._get_blob_ref(role, entry)), role)

    def load_table(self, entry: AnyEntry | None = None) -> Table:
        """Return the table snapshot of `entry`, or by default the training table with its holdout rows."""
        return load_table(self.load_blob("table", entry))

    def load_encoding(self) -> Encoding:
        """Return the feature encoding that `train` fitted."""
        return self.load_json_blob("encoding", Encoding)

    def load_json_blob[T](self, role: str, value_type: type[T]) -> T:
        """Return the blob with `role` of the run's start or stop entry, decoded as `value_type`."""
        return self._require_loaded(self._source.load_json_blob(self._get_blob_ref(role), value_type), role)

    def _get_blob_ref(self, role: str, entry: AnyEntry | None = None) -> BlobRef:
        """An erased blob stays unavailable to this run even if another run stores the same bytes again."""
        candidates = (entry,) if entry else (self.state.started, self.state.stopped)
        owner = next((candidate for candidate in candidates if candidate and role in candidate.blobs), None)
        if owner is None:
            raise UnavailableError(f"Run {self.number} has no stored {role}.")
        if erasure := self.state.find_erasure(owner.blobs[role], after=owner.number):
            erased_on = self._source.state.to_local_date(erasure.timestamp)
            raise UnavailableError(f"{self._describe_blob(role)} went in the erasure of {erased_on}.")
        return owner.blobs[role]

    def _require_loaded[T](self, value: T | None, role: str) -> T:
        if value is None:
            raise UnavailableError(f"{self._describe_blob(role)} {self._source.missing_blob_cause}.")
        return value

    def _describe_blob(self, role: str) -> str:
        return f"The {'rows' if role in ('table', 'inputs', 'cases') else role} of run {self.number}"
