"""A verified view of the whole log that a long-running process keeps in memory and extends entry by entry."""

import copy
from datetime import UTC, datetime
from threading import Lock

from ledger.actions.session import Session, check_invariants
from ledger.audit.invariants import InvariantChecker
from ledger.audit.verification import Problem, Verification
from ledger.audit.verified_view import VerifiedView
from ledger.audit.verify import describe_mismatch, verify_ledger
from ledger.errors import EvidenceError, LedgerError
from ledger.options import StageCallback
from ledger.schema.decision_segments import drop_intermediate_decisions
from ledger.state.ledger_state import LedgerState
from ledger.store.checkpoint_cache import TreeHead
from ledger.store.reader import LogReader


class LiveView:
    """The ledger of `session`. Threads may share it, but only one at a time may call `verify`.

    `read_view` proves that the stored log extends the loaded one. Only `verify` reads the earlier entries and the
    blobs again, so the caller repeats it to detect an edit of those.

    Attributes:
        dead_runs: The runs that had neither a stop nor a process at the latest `read_view`.
        verification: The result of the latest `verify`, or None before the first.
        verified_at: When that verification began.
    """

    def __init__(self, session: Session) -> None:
        self._session, self._lock = session, Lock()
        self._state: LedgerState | None = None
        self._head: TreeHead | None = None
        self._checker = InvariantChecker(is_complete_log=True)
        self._unstopped_runs: set[int] = set()
        self.dead_runs: frozenset[int] = frozenset()
        self.verification: Verification | None = None
        self.verified_at: datetime | None = None

    def verify(self, on_progress: StageCallback | None = None) -> Verification:
        """Verify the entire ledger, and load its entries if they are intact and not loaded yet.

        The log must extend the one that this object last read, even if the checkpoint cache was deleted since.
        """
        started_at, head, needs_load = datetime.now(UTC), self._head, self._state is None
        audit = verify_ledger(
            self._session.store, sizes=[head.size] if head else [], keep_bodies=needs_load, on_progress=on_progress
        )
        verification = audit.check_timestamps(self._session.load_blob, ())
        if head and verification.log_intact and audit.roots.get(head.size) != head.root:
            message = describe_mismatch("the log that this process loaded", head.size, verification.entries)
            verification = _add_problem(verification, Problem("checkpoint_mismatch", message))
        if needs_load and verification.log_intact:
            state = LedgerState(drop_intermediate_decisions(audit.entries))
            with self._lock:
                self._state, self._checker = state, audit.checker
                self._head = audit.get_tree_head()
                self._unstopped_runs = {number for number, run in state.runs.items() if run.stopped is None}
        self.verification, self.verified_at = verification, started_at
        return verification

    def record_failure(self, error: LedgerError) -> None:
        """Add `error`, which prevented a read, to the problems of `verification`."""
        empty = Verification(entries=0, blobs=0, problems=(), notes=(), anchors=(), log_intact=False)
        self.verification = _add_problem(empty, Problem("unreadable", str(error)))

    def read_view(self) -> VerifiedView:
        """Return a view of every run, including the entries that any process has appended since the last call.

        A view that was returned earlier keeps its entries.

        Raises:
            EvidenceError: The log is not loaded, does not extend the loaded one, or has an invalid new entry.
        """
        store = self._session.store
        with self._lock:
            if self._state is None or self._head is None:
                raise EvidenceError(f"{store.database.name} has not passed verification. Run `trainledger verify`.")
            store.require_ledger()
            with store.database.connect() as connection:
                log = LogReader(store.database, connection, self._head)
                if log.size > self._head.size:
                    self._extend_state(log, self._state)
                runs = [self._state.runs[number] for number in self._unstopped_runs]
                view = self._session.wrap_state(log, self._state, is_complete_log=True, live_runs=runs)
                self.dead_runs = frozenset(run.number for run in runs if run.progress and run.progress.dead)
        return copy.replace(view, verification=self.verification)

    def _extend_state(self, log: LogReader, state: LedgerState) -> None:
        entries = [log.read_entry(number) for number in range(log.trusted_size + 1, log.size + 1)]
        self._state = None  # If an entry is invalid, the checker has consumed part of `entries` and cannot be reused.
        check_invariants(self._checker, log, entries)
        self._state, self._head = state.build_extended_state(entries), TreeHead(log.size, log.root)
        runs = self._state.runs
        numbers = self._unstopped_runs | {entry.run for entry in entries if entry.run}
        self._unstopped_runs = {number for number in numbers if runs[number].stopped is None}


def _add_problem(verification: Verification, problem: Problem) -> Verification:
    return copy.replace(verification, problems=(*verification.problems, problem), anchors=(), log_intact=False)
