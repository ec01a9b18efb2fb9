"""Records monitoring results: of a whole model, or incrementally for the new decisions of one run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import replace
from hashlib import sha256
from itertools import chain

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ledger.actions.decisions.stored_decisions import DecisionSet, load_model_decisions
from ledger.actions.monitoring.drift_reference import BinCounts, DriftReference, load_cache
from ledger.actions.monitoring.key_filter import KeyFilter
from ledger.actions.monitoring.outcome_index import (
    OutcomeEntry,
    concatenate_keys,
    get_case_keys,
    list_outcome_entries,
    load_outcome_tables,
)
from ledger.actions.monitoring.results import (
    ModelMonitor,
    RunUpdate,
    add_counts,
    group_by_period,
    resolve_reference,
    retain_drift,
    split_by_month,
)
from ledger.actions.scoped_reads import read_decision_view, read_scoped_view
from ledger.actions.session import Session
from ledger.audit.verified_view import VerifiedView
from ledger.core.logger import logger
from ledger.core.normalization import normalize_text
from ledger.errors import LedgerError, RuleError
from ledger.schema.entry import NO_RUN
from ledger.schema.monitoring_entries import BIN_COUNTS_ROLE, DRIFT_REFERENCE_ROLE, RunMonitored
from ledger.schema.run_entries import DataErased
from ledger.schema.subject_entries import SubjectErased
from ledger.state.monitoring import index_run_results
from ledger.state.run_state import RunState
from ledger.state.use import list_model_runs
from ledger.store.blobs import Blob
from ledger.tables.arrays import map_columns
from ledger.tlog.canonical_json import encode_canonical

MAX_ATTEMPTS = 5
_CACHED_PERIOD_COUNT = 3  # Of each unit.


class StoredCounts(Struct, frozen=True):
    """The bin counts of the latest periods, by period name. `reference` is the digest of their bins."""

    reference: str
    periods: dict[str, list[list[int]]]


@contextmanager
def log_recording_failure() -> Iterator[None]:
    """Turn an error of the block into a warning, because the entry that called for new results is already durable."""
    try:
        yield
    except LedgerError as error:
        logger.warning("The monitoring results are not up to date. %s Then run `trainledger monitor`.", error)


def record_model_results(session: Session, model: str) -> tuple[ModelMonitor, list[RunUpdate]]:
    """Compute every result of `model` from its stored rows, and record those that changed."""
    for _ in range(MAX_ATTEMPTS):
        monitor = ModelMonitor(read_decision_view(session, model), model)
        if append_results(session, monitor.view, updates := monitor.compute_updates()):
            return monitor, updates
    raise RuleError(f'Other commands keep recording results of "{model}". Wait until they have finished.')


def record_all_results(session: Session, view: VerifiedView) -> None:
    """Record the changed results of each model in `view`, which has every run with a decision or outcomes."""
    models = {normalize_text(run.started.body.model) for run in view.state.runs.values()}
    for model in sorted(models):
        with log_recording_failure():
            if not append_results(session, view, ModelMonitor(view, model).compute_updates()):
                record_model_results(session, model)


def record_new_decisions(session: Session, run_number: int) -> None:
    """Add the decisions that run `run_number` made since its latest results to those results.

    It reads no earlier decision, unless a new one already has an outcome or belongs to a period that is not cached.
    """
    with log_recording_failure():
        for _ in range(MAX_ATTEMPTS):
            view = read_scoped_view(session, run_number)
            run = view.state.get_run(run_number)
            if (update := _compute_increment(session, view, run)) is None:
                break
            if append_results(session, view, [update]):
                return
        record_model_results(session, run.started.body.model)


def _compute_increment(session: Session, view: VerifiedView, run: RunState) -> RunUpdate | None:
    """Return the results of the periods in which `run` has new decisions, or None if they need the earlier rows."""
    # A new reference loads the training rows, which must be freed before the decisions are loaded.
    reference, is_stored = resolve_reference(view, run)
    latest = run.get_latest(RunMonitored)
    decisions = load_model_decisions(view, run.started.body.model, after=latest.body.size if latest else 0)
    if not (sets := list(split_by_month(decisions.sets))) and not decisions.erased:
        return RunUpdate(run, [], None, False, {})
    if decisions.erased or _has_outcome(session, run.started.body.model, sets):
        return None
    recorded, counts, results = index_run_results(run), _load_counts(view, run, reference), []
    for period, added in group_by_period(sets, (), reference, view.state.settings.fiscal_year_start).items():
        result, previous = added.build_result(period), recorded[period.name].result if period.name in recorded else None
        if previous:
            if reference and period.name not in counts:
                return None
            positive_count = result.predicted_positives
            result = replace(
                previous,
                decision_count=previous.decision_count + result.decision_count,
                predicted_positives=None
                if positive_count is None
                else positive_count + (previous.predicted_positives or 0),
            )
        if reference and (period_counts := add_counts(counts.get(period.name), added.counts)):
            counts[period.name] = period_counts
            result = replace(result, drift=reference.measure_drift(period_counts))
        results.append(retain_drift(result, previous))
    return RunUpdate(run, results, reference, is_stored, counts)


def _has_outcome(session: Session, model: str, sets: Sequence[DecisionSet]) -> bool:
    """Return whether a case in `sets` already has an outcome, in a table of any age and of any run of `model`."""
    view = read_decision_view(session, model)
    if not (entries := list_outcome_entries(list_model_runs(view.state, model))):
        return False
    key_filter = KeyFilter(concatenate_keys(get_case_keys(item.table) for item in sets))

    def load_candidates(entry: OutcomeEntry) -> list[pa.Array]:
        return [key_filter.select_candidates(get_case_keys(table)) for _, table in load_outcome_tables(view, [entry])]

    candidates = map_columns(load_candidates, entries, sum(entry.body.data.rows for entry in entries) // len(entries))
    return key_filter.contains_any(concatenate_keys(chain.from_iterable(candidates)))


def _load_counts(view: VerifiedView, run: RunState, reference: DriftReference | None) -> dict[str, BinCounts]:
    stored = load_cache(view, run, BIN_COUNTS_ROLE, StoredCounts) if reference else None
    if stored is None or stored.reference != sha256(encode_canonical(reference)).hexdigest():
        return {}
    return {period: [np.array(column, np.int64) for column in counts] for period, counts in stored.periods.items()}


def _build_blobs(update: RunUpdate) -> dict[str, Blob]:
    if update.reference is None:
        return {}
    reference_blob = Blob.from_content(encode_canonical(update.reference), "rows")
    months, quarters = (sorted(name for name in update.counts if marker in name) for marker in "-Q")
    names = months[-_CACHED_PERIOD_COUNT:] + quarters[-_CACHED_PERIOD_COUNT:]
    counts = {name: [column.tolist() for column in update.counts[name]] for name in names}
    blobs = {
        BIN_COUNTS_ROLE: Blob.from_content(encode_canonical(StoredCounts(reference_blob.ref.sha256, counts)), "rows")
    }
    return blobs if update.is_reference_stored else blobs | {DRIFT_REFERENCE_ROLE: reference_blob}


def append_results(session: Session, view: VerifiedView, updates: Sequence[RunUpdate]) -> bool:
    """Record the changed results of `updates`, which were computed from `view`.

    Return False, and record nothing, if other results or an erasure were recorded for one of their runs meanwhile.
    """
    size = view.checkpoint.size
    changes = [(update, results) for update in updates if (results := update.list_changed_results())]
    if not changes:
        return True
    scopes = {NO_RUN, *(update.run.number for update, _ in changes)}
    with session.open_writer() as writer:
        later_entries = writer.log.read_run_entries(*scopes, after=size)
        if any(isinstance(entry.body, RunMonitored | DataErased | SubjectErased) for entry in later_entries):
            return False
        for update, results in changes:
            writer.append(RunMonitored(size=size, results=tuple(results)), update.run.number, _build_blobs(update))
    return True
