"""One actor's connection to one ledger: the verified reads and the write transaction that every action uses."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import replace
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Self
lazy import secrets
lazy from threading import Thread
lazy from zoneinfo import ZoneInfo

lazy from tzlocal import get_localzone_name

from ledger.actions.pending_stops import has_pending_stop, record_pending_stops
from ledger.audit.invariants import InvariantChecker
from ledger.audit.run_selection import RunSelection
from ledger.audit.verification import Verification
from ledger.audit.verified_view import VerifiedView
from ledger.core.arguments import validate_int, validate_name
from ledger.core.garbage_collection import pause_collection
from ledger.core.paths import expand_path
from ledger.errors import EvidenceError, InputError, Parameter
from ledger.options import Address, FilePath, StageCallback
from ledger.schema.decision_segments import drop_intermediate_decisions
from ledger.schema.entry import FORMAT_VERSION, NO_RUN, AnyEntry, BlobRef, Entry
from ledger.schema.governance_entries import LedgerCreated, Policy
from ledger.schema.run_entries import RunEvaluated
from ledger.state.ledger_state import LedgerState
from ledger.state.run_state import RunState, build_abandoned_stop
from ledger.store import blobs, heartbeats, keystore
from ledger.store.home_directory import resolve_home
from ledger.store.reader import LogReader, ProvedEntries
from ledger.store.store import Store
from ledger.store.writer import Author, LogWriter, get_os_account
from ledger.tlog.merkle import EMPTY_ROOT
from ledger.tlog.signed_notes import Checkpoint, Signer
lazy from ledger.audit.verify import verify_ledger


def build_settings(name: str | None = None, timezone: str | None = None, fiscal_year_start: int = 1) -> LedgerCreated:
    """Return the first entry of a new ledger, with a random origin. `timezone` defaults to this machine's."""
    try:
        zone_name = ZoneInfo(timezone or get_localzone_name() or "UTC").key
    except KeyError, ValueError, OSError, TypeError:
        if timezone:
            message = t'{Parameter("timezone")} must be a time zone such as Europe/Istanbul, got "{timezone}".'
            raise InputError(message) from None
        raise InputError(
            "This machine's time zone has no name. Name one with `trainledger init --timezone Europe/Istanbul`."
        ) from None
    return LedgerCreated(
        origin=f"trainledger/{secrets.token_hex(16)}",
        name=validate_name(name or "Training ledger", "name"),
        timezone=zone_name,
        fiscal_year_start=validate_int(fiscal_year_start, "fiscal_year_start", 1, 12),
        policy=Policy(),
    )


def read_state(log: LogReader, *run_numbers: int) -> LedgerState:
    """Return the state made of the entries of `run_numbers` and of every entry that belongs to no run."""
    return validate_entries(log, log.read_run_entries(*{NO_RUN, *run_numbers}), is_complete_log=False)


def read_record_state(log: LogReader, *run_numbers: int) -> LedgerState:
    """Return what `read_state` does, with the runs that decide whether the findings of their models are closed."""
    state = read_state(log, *run_numbers)
    models = {state.get_run(number).started.body.model for number in run_numbers}
    other_runs = {number for model in models for number in state.list_clearance_runs(model)} - state.runs.keys()
    return read_state(log, *run_numbers, *other_runs) if other_runs else state


def read_full_state(log: LogReader) -> LedgerState:
    """Return the state made of every entry in `log`, except the single decisions that a later one sums up."""
    return validate_entries(log, log.read_state_entries(), is_complete_log=True)


@pause_collection()
def validate_entries(log: LogReader, entries: list[AnyEntry], *, is_complete_log: bool) -> LedgerState:
    """Return the state of `entries`, or raise EvidenceError at the first one that violates an invariant.

    Hashes are not enough: anyone with write access can append a correctly hashed approval in another actor's name.
    """
    check_invariants(InvariantChecker(is_complete_log=is_complete_log), log, entries)
    return LedgerState(entries)


def check_invariants(checker: InvariantChecker, log: LogReader, entries: list[AnyEntry]) -> None:
    """Pass `entries` of `log` to `checker`, and raise EvidenceError at the first problem."""
    for entry in entries:
        for problem in checker.check_entry(entry, log.read_bytes_to_verify(entry), None):
            raise EvidenceError(f"{log.database.name} cannot be relied on. {problem.message} Run `trainledger verify`.")


def list_retained_digests(state: LedgerState) -> set[str]:
    """Return the SHA-256 of every blob that an entry of `state` references and that has not been erased."""
    run_digests = {ref.sha256 for run in state.runs.values() for _, _, ref in run.iter_retained_blobs()}
    return run_digests | {ref.sha256 for _, _, ref in state.iter_retained_ledger_blobs()}


class Session:
    """The ledger at `address`, used as `actor`, with keys and cached checkpoints in `home_directory`.

    An argument that is None takes its default. Nothing is opened before the first read or write. Threads may share a
    session, and a pickled one contains only its address, actor and home directory.
    """

    def __init__(self, address: Address | None, actor: str | None, home_directory: FilePath | None) -> None:
        address = address or os.environ.get("TRAINLEDGER_DB") or "ledger.db"
        self.store = Store(address, resolve_home(home_directory))
        # Absolute, because a worker process may have another working directory.
        self.address = expand_path(address, "db").absolute() if self.path else address
        if actor is None:
            actor = os.environ.get("TRAINLEDGER_ACTOR") or get_os_account()
        self.author = Author.from_actor(validate_name(actor, "actor"))
        self._threads: list[Thread] = []

    def start_thread(self, target: Callable[[], None]) -> None:
        """Run `target` in a thread, for which `close` and the interpreter's exit wait."""
        thread = Thread(target=target, name="trainledger")
        thread.start()
        self._threads = [*filter(Thread.is_alive, self._threads), thread]

    def close(self) -> None:
        """Wait for the threads of `start_thread`, and close the database connections."""
        for thread in self._threads:
            thread.join()
        self.store.close()

    def __reduce__(self) -> tuple[type[Self], tuple[Address, str, Path | None]]:
        return type(self), (self.address, self.author.actor, self.store.home)

    @property
    def path(self) -> Path | None:
        """The ledger's file, or None for a ledger on a server."""
        return self.store.database.path

    @cached_property
    def signer(self) -> Signer:
        """The actor's private key, which is generated at first use."""
        return keystore.load_signer(self.store.home, self.author.actor)

    def _open_current_reader(self) -> AbstractContextManager[LogReader]:
        """Record the stops that are saved on this machine, and open a reader."""
        record_pending_stops(self.store)
        return self.store.open_reader()

    def read_view(self, *run_numbers: int) -> VerifiedView:
        """Return a view of the runs `run_numbers` and of every entry that belongs to no run."""
        return self.read_partial_view(lambda log: read_state(log, *run_numbers))

    def read_partial_view(self, read_partial_state: Callable[[LogReader], LedgerState]) -> VerifiedView:
        """Return a view of the state that `read_partial_state` reads from the log."""
        with self._open_current_reader() as log:
            return self.wrap_state(log, read_partial_state(log), is_complete_log=False)

    def read_record_view(self, *run_numbers: int) -> VerifiedView:
        """Return a view of `read_record_state`."""
        return self.read_partial_view(lambda log: read_record_state(log, *run_numbers))

    def read_full_view(self) -> VerifiedView:
        """Return a view of every run, as `read_full_state` does. Blobs and the schema are not verified."""
        with self._open_current_reader() as log:
            return self.wrap_state(log, read_full_state(log), is_complete_log=True)

    def read_complete_state(self) -> LedgerState:
        """Return the state of every entry, including each single decision. Blobs and the schema are not verified."""
        with self._open_current_reader() as log:
            return validate_entries(log, log.read_all_entries(), is_complete_log=True)

    @pause_collection()
    def read_audited_view(
        self,
        size: int | None = None,
        tsa_roots: Sequence[bytes] = (),
        on_progress: StageCallback | None = None,
        selection: RunSelection | None = None,
    ) -> VerifiedView:
        """Verify the entire ledger, and return a view of its first `size` entries, by default all.

        If the entries themselves fail verification, the view has only the verification and a placeholder state.
        A time-stamp token is trusted only if it chains to one of the DER certificates `tsa_roots`.
        With `selection` and no `size`, the view has only the runs that it selects.
        """
        record_pending_stops(self.store)
        audit = verify_ledger(
            self.store,
            sizes=[size or 0],
            keep_bodies=True,
            selection=None if size else selection,
            on_progress=on_progress,
        )
        verification = audit.check_timestamps(self.load_blob, tsa_roots)
        if not verification.log_intact:
            return _build_withheld_view(verification)
        if size is not None and not 1 <= size <= verification.entries:
            raise InputError(
                f"The log has {verification.entries} entries, so it was never of size {size}.", parameter="at"
            )
        state = LedgerState(drop_intermediate_decisions(audit.entries[:size]))
        now = state.entries[-1].timestamp
        if size is None:
            with self.store.database.connect() as connection:
                now = self.store.database.get_current_time(connection)
            self._attach_progress(state.runs.values(), now)
        evaluation_index = selection.evaluation_index if selection and size is None else None
        return VerifiedView(
            state,
            audit.get_checkpoint(size),
            now,
            partial(self._load_retained_blob, state),
            evaluation_index.count_runs if evaluation_index else state.count_runs_on_test_set,
            max((anchor.size for anchor in verification.anchors), default=0),
            verification,
            read_entry=self._read_entry,
            evaluation_index=evaluation_index,
        )

    def wrap_state(
        self, log: LogReader, state: LedgerState, *, is_complete_log: bool, live_runs: Iterable[RunState] | None = None
    ) -> VerifiedView:
        """Return the view of `state`, which was read from `log`. `live_runs` are its runs without a stop, if known."""
        now = self.store.database.get_current_time(log.connection)
        self._attach_progress(state.runs.values() if live_runs is None else live_runs, now)
        count_runs: Callable[[RunEvaluated], int] = state.count_runs_on_test_set
        if not is_complete_log:
            proved_entries = log.export_entries(entry.number for entry in state.entries)
            count_runs = cache(partial(self._count_runs_on_test_set, proved_entries))
        load_blob = partial(self._load_retained_blob, state)
        return VerifiedView(
            state, log.get_checkpoint(), now, load_blob, count_runs, log.trusted_size, read_entry=self._read_entry
        )

    def _read_entry(self, number: int) -> AnyEntry:
        with self.store.open_reader() as log:
            return log.read_entry(number)

    def load_blob(self, ref: BlobRef) -> bytes | None:
        """Return the content of `ref` after checking its digest, or None if it is not stored."""
        with self.store.database.connect() as connection:
            return blobs.load_blob(self.store.database, connection, ref)

    def _load_retained_blob(self, state: LedgerState, ref: BlobRef) -> bytes | None:
        data = self.load_blob(ref)
        is_missing = data is None and ref.sha256 in list_retained_digests(state)
        if is_missing and not blobs.is_erased_after(self.store.database, ref.sha256, state.entries[-1].number):
            raise blobs.build_missing_error(ref.sha256)
        return data

    def _count_runs_on_test_set(self, proved_entries: ProvedEntries, evaluation: RunEvaluated) -> int:
        with self.store.open_reader() as log:
            log.import_entries(proved_entries)
            return log.count_runs_on_test_set(evaluation)

    def _attach_progress(self, runs: Iterable[RunState], now: datetime) -> None:
        """Set `progress` on each of `runs` that has no stop entry."""
        database = self.store.database
        for run in runs:
            if run.stopped is None:
                with database.connect() as connection:
                    run.progress = heartbeats.get_progress(database, connection, run.started, now)
                # A run that ended after `state` was read has no process either, but its stop is in the log.
                if run.progress.dead:
                    with self.store.open_reader() as log:
                        has_stopped = RunState(log.read_run_entries(run.number)).stopped is not None
                    run.progress = replace(
                        run.progress, dead=not (has_stopped or has_pending_stop(self.store.home, run.started))
                    )

    @contextmanager
    def open_writer(self, *, create: bool = False, own_run: int | None = None) -> Iterator[LogWriter]:
        """Open a write transaction, which first records every run whose process has died as abandoned.

        Args:
            create: Create the ledger with default settings if it does not exist.
            own_run: The live run of the calling process, which is never treated as abandoned.
        """
        if create:
            self.store.create_ledger(self.author, build_settings)
        if own_run is None:  # A run that is recording its stop saves and retries it itself.
            record_pending_stops(self.store)
        with self.store.open_writer(self.author) as writer:
            abandoned_runs = _record_abandoned_runs(writer, own_run, self.store.home)
            yield writer
        for run_number in abandoned_runs:
            self.store.database.remove_liveness_lock(run_number)

    def publish_key(self) -> Signer:
        """Return the actor's signer. If its key is published already, this works on a read-only ledger."""
        if self.read_view().state.get_published_key(self.author.actor) != str(self.signer.verifier):
            with self.open_writer() as writer:
                writer.publish_key()
        return self.signer


def _record_abandoned_runs(writer: LogWriter, own_run: int | None, home_directory: Path | None) -> list[int]:
    database, connection, abandoned_runs = writer.log.database, writer.connection, []
    for run_number in heartbeats.list_unlocked_runs(database, connection, writer.now, own_run):
        run = RunState(writer.log.read_run_entries(run_number) if run_number > 0 else [])
        if run.entries and run.stopped is None:
            progress = heartbeats.get_progress(database, connection, run.started, writer.now)
            if not progress.dead or has_pending_stop(home_directory, run.started):
                continue
            writer.append(build_abandoned_stop(progress.epoch), run_number)
            abandoned_runs.append(run_number)
        heartbeats.remove_run(connection, run_number)
    return abandoned_runs


def _build_withheld_view(verification: Verification) -> VerifiedView:
    now = datetime.now(UTC)
    settings = LedgerCreated(
        origin="unverified", name="Unverified ledger", timezone="UTC", fiscal_year_start=1, policy=Policy()
    )
    entry: AnyEntry = Entry(
        version=FORMAT_VERSION, number=1, timestamp=now, actor="", account="", host="", run=0, links=(), body=settings
    )
    checkpoint = Checkpoint(settings.origin, 0, EMPTY_ROOT)
    return VerifiedView(LedgerState([entry]), checkpoint, now, lambda _: None, lambda _: 0, verification=verification)
