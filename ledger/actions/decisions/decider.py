"""`decide`: scores single cases outside the write lock, and decides and records them in shared commits.

The run and its model are cached between calls. Under the write lock, one comparison shows whether any entry other than
a decision was appended since, so nothing that is stale is ever recorded.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from functools import partial
from weakref import WeakKeyDictionary

from ledger.actions.decisions.case_lines import StoredCase, encode_line
from ledger.actions.decisions.case_scorer import CaseRequest, CaseScorer, DecisionTarget
from ledger.actions.scoped_reads import read_scoped_state, read_scoped_view
from ledger.actions.score import find_deployed_run, get_scoring_threshold, require_declaration
from ledger.actions.session import Session
from ledger.backends.stored_run import StoredRun
from ledger.core.group_commit import GroupCommitter
from ledger.core.logger import logger
from ledger.errors import LedgerError
from ledger.schema.decision_segments import DecisionEntry
from ledger.schema.entry import AnyEntry
from ledger.schema.run_entries import CasesDecided
from ledger.state.ledger_state import LedgerState
from ledger.state.run_state import RunState
from ledger.state.use import UseStatus, get_pending_status, is_unapproved
from ledger.store.blobs import CHUNK_BYTES
from ledger.store.decision_writer import append_decisions
from ledger.store.reader import ProvedEntries
from ledger.store.writer import LogWriter
lazy from ledger.actions.monitoring.recording import record_new_decisions

MAX_GROUP_SIZE = 256
_MAX_CACHED_TARGETS = 64
_LINE_OVERHEAD_BYTES = 1024


@dataclass(frozen=True)
class RecordedCase:
    """The durable decision on `case`, in `entry`. `is_positive` is None if the run has no threshold."""

    entry: DecisionEntry
    run: RunState
    case: StoredCase
    is_positive: bool | None
    status: UseStatus


@dataclass(frozen=True)
class _Basis:
    """The run of a target on `day`, while `anchor` is the latest entry that is not a decision."""

    anchor: AnyEntry
    day: date
    state: LedgerState
    run: RunState
    threshold: Decimal | None
    shift: int | None
    status: UseStatus


@dataclass
class _TargetCache:
    scorer: CaseScorer | None = None
    basis: _Basis | None = None


@dataclass
class _Decider:
    """The caches and the commit queue of one session in one process. Only the committing thread uses the caches."""

    process_id: int = field(default_factory=os.getpid)
    committer: GroupCommitter[CaseRequest, RecordedCase] = field(default_factory=lambda: GroupCommitter(MAX_GROUP_SIZE))
    caches: dict[DecisionTarget, _TargetCache] = field(default_factory=dict)
    proved_entries: ProvedEntries = field(default_factory=lambda: ProvedEntries(b"", {}))
    warned_statuses: set[tuple[int, UseStatus]] = field(default_factory=set)

    def commit_requests(self, session: Session, requests: list[CaseRequest]) -> list[RecordedCase | Exception]:
        """Return the recorded case or the error for each of `requests`. They share one transaction."""
        results: dict[CaseRequest, RecordedCase | Exception] = {}
        groups = defaultdict[DecisionTarget, list[CaseRequest]](list)
        for request in requests:
            groups[request.target].append(request)
        while groups:  # A group is repeated only if its run or its model changed while it was scored.
            try:
                results |= self._commit_groups(session, groups)
            except LedgerError as error:  # The results of earlier transactions stand.
                results |= {request: error for group in groups.values() for request in group}
            groups = defaultdict(list, {target: group for target, group in groups.items() if group[0] not in results})
        return [results[request] for request in requests]

    def _commit_groups(
        self, session: Session, groups: dict[DecisionTarget, list[CaseRequest]]
    ) -> dict[CaseRequest, RecordedCase | Exception]:
        results: dict[CaseRequest, RecordedCase | Exception] = {}
        scored_groups, new_day_runs = [], set()
        for target, requests in groups.items():
            try:
                cache = self._get_cache(target)
                cache.scorer = cache.scorer or _load_scorer(session, target)
                scored_groups.append((target, cache, cache.scorer, cache.scorer.score_cases(requests)))
            except LedgerError as error:
                results |= dict.fromkeys(requests, error)
        if not scored_groups:
            return results
        with session.open_writer() as writer:
            writer.log.import_entries(self.proved_entries)
            anchor = writer.log.read_entry(writer.log.find_latest_non_decision())
            for target, cache, scorer, cases in scored_groups:
                try:
                    basis = _refresh_basis(writer, anchor, target, cache)
                except LedgerError as error:
                    results |= dict.fromkeys(cases, error)
                    continue
                if cache.scorer is not scorer:
                    continue
                previous = writer.log.find_latest_decision(basis.run.number)
                results |= _record_cases(writer, target, basis, cases)
                if previous and previous.body.day < basis.day and writer.log.size > previous.number:
                    new_day_runs.add(basis.run.number)
        self.proved_entries = writer.log.export_entries((anchor.number, writer.log.size))
        self._warn_about_statuses(results)
        for run_number in new_day_runs:  # No caller waits for the monitoring results of the earlier days.
            session.start_thread(partial(record_new_decisions, session, run_number))
        return results

    def _get_cache(self, target: DecisionTarget) -> _TargetCache:
        """The least recently used target is evicted."""
        cache = self.caches[target] = self.caches.pop(target, _TargetCache())
        if len(self.caches) > _MAX_CACHED_TARGETS:
            del self.caches[next(iter(self.caches))]
        return cache

    def _warn_about_statuses(self, results: dict[CaseRequest, RecordedCase | Exception]) -> None:
        for result in results.values():
            if isinstance(result, RecordedCase) and is_unapproved(result.status):
                if (key := (result.run.number, result.status)) not in self.warned_statuses:
                    logger.warning("Decisions of run %d raise scored_unapproved: their status is %s.", *key)
                self.warned_statuses.add(key)


_DECIDERS = WeakKeyDictionary[Session, _Decider]()


def decide_case(session: Session, request: CaseRequest) -> RecordedCase:
    """Decide on the case of `request`, and return once the decision is durable."""
    decider = _DECIDERS.get(session) or _DECIDERS.setdefault(session, _Decider())
    if decider.process_id != os.getpid():  # A fork copies the queue and its lock, but not the threads that use them.
        decider = _DECIDERS[session] = _Decider()
    return decider.committer.submit(request, partial(decider.commit_requests, session))


def _get_model_name(target: DecisionTarget) -> str | None:
    return target.run if isinstance(target.run, str) else None


def _resolve_run_number(state: LedgerState, target: DecisionTarget, day: date) -> int:
    return find_deployed_run(state, target.run, day) if isinstance(target.run, str) else target.run


def _load_scorer(session: Session, target: DecisionTarget) -> CaseScorer:
    view = read_scoped_view(session, model=_get_model_name(target))
    number = _resolve_run_number(view.state, target, view.today)
    run = StoredRun(view := read_scoped_view(session, number), number)
    get_scoring_threshold(run.state, view.today)
    return CaseScorer(run, target.scores)


def _refresh_basis(writer: LogWriter, anchor: AnyEntry, target: DecisionTarget, cache: _TargetCache) -> _Basis:
    """Return the basis of `target` at the end of the log. The scorer of `cache` is dropped if it no longer applies.

    Raises:
        LedgerError: `target` has no run in use, or the run may not decide.
    """
    basis = cache.basis
    if not (basis and basis.anchor == anchor and basis.day == basis.state.to_local_date(writer.now)):
        cache.basis, state = None, read_scoped_state(writer.log, model=_get_model_name(target))
        day = state.to_local_date(writer.now)
        number = _resolve_run_number(state, target, day)
        run = (state := read_scoped_state(writer.log, number)).get_run(number)
        threshold, shift = get_scoring_threshold(run, day), run.get_effective_shift(day)
        require_declaration(run, target.is_trial, target.reason)
        status = "trial" if target.is_trial else get_pending_status(state, run, day, threshold)
        basis = cache.basis = _Basis(anchor, day, state, run, threshold, shift.number if shift else None, status)
    if cache.scorer and not cache.scorer.matches_run(basis.run):
        cache.scorer = None
    return basis


def _record_cases(
    writer: LogWriter, target: DecisionTarget, basis: _Basis, cases: dict[CaseRequest, StoredCase | Exception]
) -> dict[CaseRequest, RecordedCase | Exception]:
    """Append those of `cases` that are not errors, and return the result for each."""
    results: dict[CaseRequest, RecordedCase | Exception] = {
        request: case for request, case in cases.items() if isinstance(case, Exception)
    }
    threshold = basis.threshold
    for group in _split_into_lines([item for item in cases.items() if item[0] not in results]):  # type: ignore[misc]
        for row, (_, case) in enumerate(group, 1):
            case.row = row
        decisions = [None if threshold is None else Decimal(case.output) > threshold for _, case in group]
        body = CasesDecided(
            day=basis.day,
            rows=len(group),
            threshold=threshold,
            predicted_positives=None if threshold is None else decisions.count(True),
            shift=basis.shift,
            is_trial=target.is_trial,
            reason=target.reason,
            scores_column=target.scores,
        )
        entry = append_decisions(writer, basis.run.number, body, partial(encode_line, [case for _, case in group]))
        for (request, case), is_positive in zip(group, decisions, strict=True):
            results[request] = RecordedCase(entry, basis.run, case, is_positive, basis.status)
    return results


def _split_into_lines(
    items: Sequence[tuple[CaseRequest, StoredCase]],
) -> Iterator[list[tuple[CaseRequest, StoredCase]]]:
    """Yield consecutive groups of `items` whose line fits one chunk of a blob."""
    group: list[tuple[CaseRequest, StoredCase]] = []
    size = _LINE_OVERHEAD_BYTES
    for item in items:
        case_size = item[1].measure_size() + 8
        if group and size + case_size > CHUNK_BYTES:
            yield group
            group, size = [], _LINE_OVERHEAD_BYTES
        group.append(item)
        size += case_size
    if group:
        yield group
