"""A replay on another machine: the bytes that a worker receives, its entry point, and the validation of its reply."""

import copy
from hashlib import sha256

import msgspec

from ledger.audit.replay import replay_run
from ledger.audit.verified_view import decode_json_blob
from ledger.backends.registry import get_backend
from ledger.core.arguments import validate_int, validate_name, validate_text
from ledger.core.software_versions import compare_software_versions
from ledger.errors import InputError
from ledger.schema.entry import BlobRef
from ledger.schema.entry_specs import decode_entry
from ledger.schema.lifecycle_entries import RunStarted
from ledger.schema.run_entries import DataErased, RunReplayed
from ledger.state.ledger_state import LedgerState
from ledger.state.run_state import RunState
from ledger.store.home_directory import get_default_home

MAX_REPLY_BYTES = 2**16


def list_request_entries(state: LedgerState, run: RunState) -> list[int]:
    """Return the numbers of the entries that a replay of `run` reads, ascending."""
    entries = [state.ledger_entries[0], run.started, run.stopped, *run.list_entries(DataErased), *run.subject_erasures]
    return sorted(entry.number for entry in entries if entry)


def list_request_blobs(run: RunState) -> list[BlobRef]:
    """Return the blobs of the start and the stop of `run`, except the model, which a replay does not read."""
    numbers = {entry.number for entry in (run.started, run.stopped) if entry}
    return [ref for entry, role, ref in run.iter_retained_blobs() if entry.number in numbers and role != "model"]


class _ReceivedRun:
    """A `RunSource` of the stored bytes of `entries` and of `blobs`."""

    missing_blob_cause = "went in an erasure while this command was running"

    def __init__(self, entries: list[bytes], blobs: list[bytes]) -> None:
        self.state = LedgerState(map(decode_entry, entries))
        self._blobs = {sha256(data).hexdigest(): data for data in blobs}

    def load_blob(self, ref: BlobRef) -> bytes | None:
        return self._blobs.get(ref.sha256)

    def load_json_blob[T](self, ref: BlobRef | None, value_type: type[T]) -> T | None:
        data = self.load_blob(ref) if ref else None
        return None if data is None else decode_json_blob(data, value_type)


def replay_request(number: int, entries: list[bytes], blobs: list[bytes], recorded_environment: bool) -> bytes:
    """Replay run `number` from its `entries` and `blobs`, and return the result as JSON. A worker calls this."""
    source, home_directory = _ReceivedRun(entries, blobs), get_default_home()
    body = replay_run(source, number, recorded_environment=recorded_environment, home_directory=home_directory)
    return msgspec.json.encode(body)


def decode_reply(reply: object, started: RunStarted, recorded_environment: bool) -> RunReplayed:
    """Return the entry body for `reply`, a worker's result for the run `started`.

    Raises:
        InputError: `replay_request` cannot have returned `reply` for that run and that `recorded_environment`.
    """
    if not isinstance(reply, bytes) or len(reply) > MAX_REPLY_BYTES:
        raise InputError(f"The reply is not JSON of at most {MAX_REPLY_BYTES:,} bytes.")
    try:
        body = msgspec.json.decode(reply, type=RunReplayed)
    except ValueError as error:
        raise InputError(f"The reply is not a verdict: {str(error)[:200]!r}.") from None
    comparison = body.comparison
    validate_text(comparison.detail or "none", "detail", MAX_REPLY_BYTES)
    for name in ("epochs_compared", "first_different_epoch", "decisions_changed"):
        validate_int(getattr(comparison, name) or 0, name, 0)
    if body.rows_from == "file" or (body.recorded_environment and not recorded_environment):
        raise InputError("The reply describes another kind of replay than the requested one.")
    _validate_versions(body, started)
    return copy.replace(body, on_cluster=True)


def _validate_versions(body: RunReplayed, started: RunStarted) -> None:
    """Raise InputError unless `body.environment`, which decides the flag, follows from `body.software`."""
    for text in (*body.software, *body.software.values(), *(now or "absent" for _, now in body.environment.values())):
        validate_name(text, "software")
    required_names = {"trainledger", "python", "platform"}
    required_names |= started.software.keys() & set(get_backend(started).libraries)
    if body.comparison.verdict != "cannot_replay" and (missing_names := required_names - body.software.keys()):
        raise InputError(f"The reply has no version of {min(missing_names)}.")
    reported_changes = {name: pair for name, pair in body.environment.items() if name in body.software}
    if reported_changes != compare_software_versions(started.software, body.software) or any(
        then is None or then != started.software.get(name) for name, (then, _) in body.environment.items()
    ):
        raise InputError("The changed versions in the reply do not follow from its software versions.")
