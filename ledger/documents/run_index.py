"""Searches, filters, sorts and pages the runs of a log without summarizing each of them for every query."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from functools import cache
from math import isfinite
from operator import attrgetter
from threading import Lock
from typing import Any

from msgspec import Struct

from ledger.actions.list_runs import get_start_time
from ledger.audit.verified_view import VerifiedView
from ledger.core.arguments import validate_choice, validate_int
from ledger.core.normalization import normalize_text
from ledger.documents.json_struct import IsoTimestamp, JsonStruct, to_iso_timestamp
from ledger.documents.run_metrics import ListedRun, MetricValues, build_run_list, get_run_metrics
from ledger.documents.run_summary import Approval, build_approval, get_learning_rate_source
from ledger.errors import InputError, Parameter
from ledger.schema.entry import NO_RUN
from ledger.schema.run_entries import ThresholdShifted
from ledger.schema.training_metadata import STOP_REASONS
from ledger.state.ledger_state import LedgerState
from ledger.state.run_state import ApprovalStatus, RunState

NO_STOP = "no_stop"
METRIC_PREFIX = "metrics."
STOP_FILTERS = (NO_STOP, *STOP_REASONS)
STATUS_FILTERS = ("in_use", "approved", "stale", "rejected", "none")
SORT_FIELDS = ("run", "model", "algorithm", "started", "learning_rate", "stop_reason", "epoch", "threshold")
MAX_SEARCH_LENGTH = 200
MAX_SEARCH_TERMS = 8


@dataclass(frozen=True, kw_only=True)
class RunQuery:
    """A selection of runs. A filter that is None matches every run.

    Attributes:
        search: Terms that must all occur in the model, algorithm, trainer, note, file name, tags or imported name of a
            run. A term also matches the run whose number it is.
        status: "in_use", or an approval status.
        sort: One of SORT_FIELDS, or "metrics.NAME". Runs without a value are last in both directions.
        page: The 1-based page number. A number past the end selects the last page.
    """

    search: str | None = None
    model: str | None = None
    algorithm: str | None = None
    stop_reason: str | None = None
    status: str | None = None
    since: date | None = None
    until: date | None = None
    sort: str = "run"
    is_descending: bool = True
    page: int = 1
    page_size: int = 50


class LiveRun(JsonStruct, frozen=True, kw_only=True):
    """The last heartbeat of a run that has no stop. It is stored outside the log, and is not verified."""

    run: int
    model: str
    algorithm: str
    trained_by: str
    started_at: IsoTimestamp
    epoch: int | None
    epoch_limit: int | None
    seen_at: IsoTimestamp | None


class RunPage(JsonStruct, frozen=True, kw_only=True):
    """The `runs` of one page of `match_count` matches, from `offset`. `approvals` has that of each of `runs`."""

    runs: list[ListedRun]
    approvals: list[Approval]
    runs_in_use: list[int]
    offset: int
    page: int
    page_count: int
    match_count: int
    run_count: int


@dataclass
class RunFacets:
    """The number of runs with each value that a query can filter or sort by."""

    models: Counter[str] = field(default_factory=Counter)
    algorithms: Counter[str] = field(default_factory=Counter)
    metrics: Counter[str] = field(default_factory=Counter)


class _Row(Struct, frozen=True, gc=False):
    """The filter and sort keys of one run. The text fields are normalized, except `algorithm`."""

    run: int
    model: str
    algorithm: str
    started: float
    started_on: date
    learning_rate: float | None
    stop_reason: str
    epoch: int | None
    threshold: float | None
    approval: ApprovalStatus
    metrics: MetricValues
    text: str


def _to_float(number: Decimal | None) -> float | None:
    return None if number is None else float(number)


def _build_row(state: LedgerState, run: RunState, as_of: date, normalize: Callable[[str], str]) -> _Row:
    started, stop, start_time = run.started, run.stop, get_start_time(run)
    body = started.body
    texts = [body.model, body.algorithm, started.actor, body.note, body.data and body.data.reading.file_name]
    texts += [f"{key}={value}" for key, value in body.tags.items()]
    if imported := body.imported:
        texts += (imported.run_id, imported.run_name, imported.user)
    return _Row(
        run.number,
        normalize(body.model),
        body.algorithm,
        start_time.timestamp(),
        state.to_local_date(start_time),
        _to_float(get_learning_rate_source(run).learning_rate),
        stop.result.reason if stop else NO_STOP,
        stop.result.epoch if stop else None,
        _to_float(run.get_effective_threshold(as_of)),
        run.get_approval_status(),
        {
            name: value
            for name, value in get_run_metrics(run, as_of)[1].items()
            if value is not None and isfinite(value)
        },
        "\n".join([normalize(text) for text in texts if text]),
    )


class RunIndex:
    """An index of the runs in the successive views of one log. Threads may share it.

    A method that receives a view older than the latest one answers for the latest one.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._rows: dict[int, _Row] = {}
        self._facets = RunFacets()
        self._model_names: dict[str, str] = {}
        self._view: VerifiedView | None = None
        self._unstopped_runs: set[int] = set()
        self._shifted_runs: set[int] = set()

    def update(self, view: VerifiedView) -> None:
        """Index the runs of `view`, which must have every run. The cost is proportional to what changed."""
        with self._lock:
            self._update(view)

    def _update(self, view: VerifiedView) -> VerifiedView:
        """Index `view` unless it is older than the indexed view, and return the later of the two."""
        previous_view, state, today = self._view or view, view.state, view.today
        last_number = self._view.checkpoint.size if self._view else 0
        if view.checkpoint.size < last_number:
            return previous_view
        # A process can die, and a scheduled shift can take effect, without a new entry.
        changed_runs = self._unstopped_runs | (self._shifted_runs if today != previous_view.today else set())
        for entry in reversed(state.entries):
            if entry.number <= last_number:
                break
            changed_runs.add(entry.run)
            if type(entry.body) is ThresholdShifted:
                self._shifted_runs.add(entry.run)
        normalize, self._unstopped_runs = cache(normalize_text), set()
        for number in sorted(changed_runs - {NO_RUN}):
            run = state.runs[number]
            self._put_row(_build_row(state, run, today, normalize), run.started.body.model)
            if run.stopped is None:
                self._unstopped_runs.add(number)
        self._view = view
        return view

    def _put_row(self, row: _Row, model_name: str) -> None:
        facets = self._facets
        if previous_row := self._rows.get(row.run):
            facets.algorithms[previous_row.algorithm] -= 1
            facets.metrics.subtract(previous_row.metrics.keys())
        else:
            facets.models[self._model_names.setdefault(row.model, model_name)] += 1
        facets.algorithms[row.algorithm] += 1
        for name in row.metrics:
            facets.metrics[name] += 1
        self._rows[row.run] = row

    def get_facets(self, view: VerifiedView) -> RunFacets:
        with self._lock:
            self._update(view)
            return RunFacets(+self._facets.models, +self._facets.algorithms, +self._facets.metrics)

    def list_live_runs(self, view: VerifiedView) -> list[LiveRun]:
        """Return the live runs, the newest first."""
        with self._lock:
            view = self._update(view)
            runs = [view.state.runs[number] for number in sorted(self._unstopped_runs, reverse=True)]
        return [build_live_run(run) for run in runs if is_live(run)]

    def find_page(self, view: VerifiedView, query: RunQuery) -> RunPage:
        """Return the page of runs that `query` selects in `view`. Raises InputError if a field of it is invalid."""
        page_size, page = validate_int(query.page_size, "page_size", 1, 1000), validate_int(query.page, "page")
        with self._lock:
            view = self._update(view)
            all_rows = list(self._rows.values())
        state, deployments = view.state, view.state.get_active_deployments(view.today)
        rows = _sort_rows(_filter_rows(all_rows, query, deployments), query.sort, is_descending=query.is_descending)
        page_count = max(1, -(-len(rows) // page_size))
        offset = (min(page, page_count) - 1) * page_size
        page_rows = rows[offset : offset + page_size]
        return RunPage(
            runs=build_run_list(state, (state.runs[row.run] for row in page_rows), view.today).runs,
            approvals=[build_approval(state, state.runs[row.run], view.today) for row in page_rows],
            runs_in_use=[row.run for row in page_rows if row.run in deployments],
            offset=offset,
            page=min(page, page_count),
            page_count=page_count,
            match_count=len(rows),
            run_count=len(all_rows),
        )


def is_live(run: RunState) -> bool:
    """Return whether `run` has no stop and its process is not known to be dead. An imported run has no process."""
    return run.stop is None and not run.started.body.imported


def build_live_run(run: RunState) -> LiveRun:
    started, progress = run.started, run.progress
    return LiveRun(
        run=run.number,
        model=started.body.model,
        algorithm=started.body.algorithm,
        trained_by=started.actor,
        started_at=to_iso_timestamp(started.timestamp),
        epoch=progress.epoch if progress else None,
        epoch_limit=started.body.planned_stop or started.body.epoch_limit,
        seen_at=to_iso_timestamp(progress.seen_at) if progress and progress.seen_at else None,
    )


def _filter_rows(rows: list[_Row], query: RunQuery, deployments: Mapping[int, object]) -> list[_Row]:
    if query.model is not None:
        model = normalize_text(query.model)
        rows = [row for row in rows if row.model == model]
    if (algorithm := query.algorithm) is not None:
        rows = [row for row in rows if row.algorithm == algorithm]
    if query.stop_reason is not None:
        stop_reason = validate_choice(query.stop_reason, STOP_FILTERS, "stop_reason")
        rows = [row for row in rows if row.stop_reason == stop_reason]
    if query.status is not None:
        if (status := validate_choice(query.status, STATUS_FILTERS, "status")) == "in_use":
            rows = [row for row in rows if row.run in deployments]
        else:
            rows = [row for row in rows if row.approval == status]
    if query.since or query.until:
        first_date, last_date = query.since or date.min, query.until or date.max
        rows = [row for row in rows if first_date <= row.started_on <= last_date]
    for term in _parse_search_terms(query.search or ""):
        number = int(digits) if (digits := term.removeprefix("#")).isascii() and digits.isdigit() else NO_RUN
        rows = [row for row in rows if term in row.text or row.run == number]
    return rows


def _parse_search_terms(search: str) -> set[str]:
    terms = set(normalize_text(search[: MAX_SEARCH_LENGTH + 1]).split())
    if len(search) > MAX_SEARCH_LENGTH or len(terms) > MAX_SEARCH_TERMS:
        raise InputError(
            t"{Parameter('search')} is limited to {MAX_SEARCH_TERMS} terms and {MAX_SEARCH_LENGTH} characters. "
            t"Shorten it."
        )
    return terms


def _sort_rows(rows: list[_Row], sort: str, *, is_descending: bool) -> list[_Row]:
    """Return `rows`, which ascend by run, ordered by `sort`. Of two runs with equal values, the newer is first."""
    if sort.startswith(METRIC_PREFIX):
        name = sort.removeprefix(METRIC_PREFIX)
        values: list[Any] = [row.metrics.get(name) for row in rows]
    elif (field_name := validate_choice(sort, SORT_FIELDS, "sort")) == "run":
        return rows[::-1] if is_descending else rows
    else:
        values = list(map(attrgetter(field_name), rows))
    newest_first = range(len(rows) - 1, -1, -1)
    indices = [index for index in newest_first if values[index] is not None]
    indices.sort(key=values.__getitem__, reverse=is_descending)
    indices += [index for index in newest_first if values[index] is None]
    return [rows[index] for index in indices]
