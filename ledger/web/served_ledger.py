"""What the requests of one server share: the loaded ledger, its repeated verification, jobs and cached documents."""

import gc
import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from threading import Lock
from typing import Any, cast

from ledger.errors import EvidenceError, LedgerError
from ledger.options import StageCallback
from ledger.web.jobs import Job, JobRunner
lazy from ledger.actions.live_view import LiveView
lazy from ledger.actions.session import Session
lazy from ledger.api.ledger import Ledger
lazy from ledger.audit.verification import Verification
lazy from ledger.audit.verified_view import VerifiedView
lazy from ledger.state.condensed_state import StateCondenser

# A request waits for the verification of a log of up to this many entries, so an edit shows on the very next page.
SMALL_LOG_SIZE = 2000
SMALL_LOG_TIMEOUT_SECONDS = 5.0
LOAD_TIMEOUT_SECONDS = 1.5
# A database that cannot report changes is verified again after this time, and any other after `MAX_AGE_SECONDS`.
POLL_INTERVAL_SECONDS = 10.0
MAX_AGE_SECONDS = 600.0
MAX_CACHED_DOCUMENTS = 64

type LoadHook = Callable[[ServedLedger, VerifiedView], object]


class ServedLedger:
    """`ledger` as one server presents it. The first verification, which loads it, starts at once.

    Args:
        ledger: The API, as the local actor.
        session: The session of `ledger`.
        read_only: Offer no action, even if the ledger is writable.
        load_hooks: Called after the load and before the first page, to build indexes.
    """

    def __init__(self, ledger: Ledger, session: Session, *, read_only: bool, load_hooks: Sequence[LoadHook]) -> None:
        self.ledger, self.session, self.jobs = ledger, session, JobRunner()
        self.live_view = LiveView(session)
        self.indexes: dict[str, Any] = {}  # For a page's own incrementally updated structures, by name.
        self._read_only, self._load_hooks = read_only, load_hooks
        self.condenser, self.is_loaded = StateCondenser(), False
        self._lock = Lock()
        self._documents: dict[Hashable, Any] = {}
        self._documents_version: object = None
        self._verified_token: object = None
        self._verified_at = self._duration_seconds = 0.0
        self._entry_count = 0
        self.verification_job = self.start_verification()

    @property
    def has_failed(self) -> bool:
        verification = self.live_view.verification
        return verification is not None and not verification.ok

    def is_read_only(self) -> bool:
        with suppress(LedgerError):  # The page that reports an unreachable database asks too.
            return self._read_only or not self.session.store.database.is_writable()
        return True

    def start_verification(self) -> Job[Verification]:
        """Verify the entire ledger in the background, unless that is in progress. Its result applies to every page."""
        self.verification_job = self.jobs.start("verify_served_ledger", self._verify_ledger, restart=True)
        return self.verification_job

    def _verify_ledger(self, report_progress: StageCallback) -> Verification:
        report_progress("entries", 0, None)  # Lets the request that started this job finish first.
        token, cpu_seconds = self.session.store.database.read_change_token(), time.thread_time()

        def update_progress(stage: str, completed: int, total: int | None) -> None:
            if stage == "entries":
                self._entry_count = total or 0
            report_progress(stage, completed, total)

        try:
            if self.is_loaded:
                self.live_view.verify(update_progress)
            else:
                self._load_ledger(update_progress)
        except LedgerError as error:
            self.live_view.record_failure(error)
        self._verified_token, self._verified_at = token, time.monotonic()
        self._duration_seconds = time.thread_time() - cpu_seconds
        assert self.live_view.verification is not None
        return self.live_view.verification

    def _load_ledger(self, on_progress: StageCallback) -> None:
        gc.disable()  # Collections would take half of the time, and entries have no reference cycles.
        try:
            if self.live_view.verify(on_progress).ok:
                view = self.live_view.read_view()
                self.condenser.condense(view.state)
                for hook in self._load_hooks:
                    hook(self, view)
                if self._entry_count > SMALL_LOG_SIZE:
                    gc.freeze()  # A full collection over a long log would pause a request for seconds.
                self.is_loaded = True
        finally:
            gc.enable()

    def _is_small(self) -> bool:
        """Return whether a request can afford to wait for a verification. Large blobs make even a short log slow."""
        return self._entry_count <= SMALL_LOG_SIZE and self._duration_seconds <= SMALL_LOG_TIMEOUT_SECONDS / 2

    def _needs_verification(self) -> bool:
        token, age_seconds = self.session.store.database.read_change_token(), time.monotonic() - self._verified_at
        if token is None:
            return self._is_small() or age_seconds > POLL_INTERVAL_SECONDS
        return token != self._verified_token or age_seconds > MAX_AGE_SECONDS

    def read_view(self) -> VerifiedView | None:
        """Return the current view, or None while the ledger is loading or if it fails verification."""
        if not (self.is_loaded or self.has_failed):
            job = self.verification_job
            if job.wait(LOAD_TIMEOUT_SECONDS) or (self._is_small() and job.wait(SMALL_LOG_TIMEOUT_SECONDS)):
                job.get_result()  # Raises an unexpected error that ended the load.
        elif self._is_small():
            self.verification_job.wait(SMALL_LOG_TIMEOUT_SECONDS)  # It may have begun before the latest change.
            if self._needs_verification():
                self.start_verification().wait(SMALL_LOG_TIMEOUT_SECONDS)
        elif self._needs_verification():
            self.start_verification()
        if self.has_failed or not self.is_loaded:
            return None
        try:
            return self.live_view.read_view()
        except EvidenceError as error:
            self.record_failure(error)
            return None

    def record_failure(self, error: EvidenceError) -> None:
        """Withhold every page because of `error`, until a complete verification passes."""
        self.live_view.record_failure(error)
        self._verified_at = -MAX_AGE_SECONDS

    def get_cached[T](self, view: VerifiedView, key: Hashable, build: Callable[[], T]) -> T:
        """Return the result of `build`, which is called again once the log, the date or the dead runs differ."""
        version = (view.checkpoint.root, view.today, self.live_view.dead_runs)
        with self._lock:
            if version != self._documents_version or len(self._documents) > MAX_CACHED_DOCUMENTS:
                self._documents_version, self._documents = version, {}
            documents = self._documents
        if key not in documents:
            documents[key] = build()
        return cast("T", documents[key])
