"""The one-row summary of a run, its stop and its approval."""

import copy
from datetime import date
from decimal import Decimal
from typing import Literal

from ledger.backends.registry import has_model
from ledger.backends.sklearn.format_1_stops import is_stop_reason_unreliable
from ledger.documents.common import Stamp, convert_entry
from ledger.documents.import_summaries import ImportedRun, build_imported_run
from ledger.documents.json_struct import IsoDate, IsoTimestamp, JsonStruct, to_iso_timestamp
from ledger.schema.entry import Entry
from ledger.schema.lifecycle_entries import SearchResult, StopTrigger
from ledger.schema.run_entries import RunReviewed, ThresholdShifted
from ledger.schema.table_metadata import Task
from ledger.schema.training_metadata import Basis, InitialState, StopReason
from ledger.state.ledger_state import LedgerState
from ledger.state.run_state import ApprovalStatus, RunState, filter_entries
from ledger.state.use import find_governing_review

type RunSource = Literal["train", "fit", "track", "declare"]


class Stop(JsonStruct, frozen=True, kw_only=True, omit_defaults=False):
    """How training ended. `recorded_at` is None for a dead process that no later write has detected.

    `epoch` is the last epoch run, and `best_epoch` the one whose model was kept. `is_reason_unreliable` is true for a
    format 1 run whose `reason` that format also recorded for other stops. `stopped_at` is when training ended, if an
    outage delayed the entry.
    """

    reason: StopReason
    epoch: int | None
    errors: int | None
    basis: Basis
    evidence: str | None
    trigger: StopTrigger | None
    by: str | None
    why: str | None
    error: str | None
    has_model: bool
    recorded_at: IsoTimestamp | None
    best_epoch: int | None = None
    is_reason_unreliable: bool | None = None
    stopped_at: IsoTimestamp | None = None


class RunSummary(JsonStruct, frozen=True, kw_only=True):
    run: int
    model: str
    algorithm: str
    source: RunSource
    task: Task | Literal["other"]
    trained_by: str
    started_at: IsoTimestamp
    started_on: IsoDate
    rows: int | None
    learning_rate: Decimal | None
    stop: Stop | None
    threshold: Decimal | None
    imported: ImportedRun | None = None


class ScheduledShift(JsonStruct, frozen=True, kw_only=True):
    """A shift that had not taken effect when a review bound it."""

    entry: int
    threshold: Decimal
    effective_on: IsoDate
    is_voided: bool


class Review(Stamp, frozen=True, kw_only=True):
    """A signed review. It covers the shifts whose entry numbers are in `shifts`."""

    approved: bool
    comment: str
    conditions: list[str]
    threshold: Decimal | None
    shifts: list[int]
    scheduled_shifts: list[ScheduledShift] | None = None  # An issued report may lack this key.
    attachments: list[int] | None = None  # By entry number. An issued report may lack this key.


class Approval(JsonStruct, frozen=True, kw_only=True):
    """The two booleans are set if `status` is "approved". `covers_threshold` is about the document's threshold."""

    status: ApprovalStatus
    review: Review | None
    is_independent: bool | None = None
    covers_threshold: bool | None = None


def get_learning_rate_source(run: RunState) -> InitialState | SearchResult:
    """Return what holds the learning rate of `run`: the best candidate of its search, or else its initial state."""
    return (run.stop and run.stop.search) or run.initial_state


def build_run_summary(state: LedgerState, run: RunState, as_of: date) -> RunSummary:
    """Return the summary of `run`, with the threshold in effect on `as_of`."""
    started = run.started
    body = started.body
    return RunSummary(
        run=run.number,
        model=body.model,
        algorithm=body.algorithm,
        source=body.source,
        task=body.task,
        trained_by=started.actor,
        started_at=to_iso_timestamp(started.timestamp),
        started_on=state.to_local_date(started.timestamp).isoformat(),
        rows=body.data.rows if body.data else None,
        learning_rate=get_learning_rate_source(run).learning_rate,
        stop=build_stop(run),
        imported=build_imported_run(state, run),
        threshold=run.get_effective_threshold(as_of),
    )


def build_stop(run: RunState) -> Stop | None:
    if (stop := run.stop) is None:
        return None
    result, stop_entry = stop.result, run.stopped
    return Stop(
        reason=result.reason,
        epoch=result.epoch,
        errors=result.errors,
        basis=result.basis,
        evidence=result.evidence,
        trigger=stop.trigger,
        by=stop.by,
        why=stop.why,
        error=stop.error,
        has_model=has_model(run),
        recorded_at=to_iso_timestamp(stop_entry.timestamp) if stop_entry else None,
        stopped_at=to_iso_timestamp(stop.stopped_at) if stop.stopped_at else None,
        best_epoch=result.best_epoch,
        is_reason_unreliable=is_stop_reason_unreliable(run),
    )


def build_review(state: LedgerState, entry: Entry[RunReviewed]) -> Review:
    """Return the review `entry`, with the shifts that were scheduled when it was recorded."""
    reviewed_on = state.to_local_date(entry.timestamp)
    scheduled_shifts = [
        ScheduledShift(
            entry=shift.number,
            threshold=shift.body.threshold,
            effective_on=shift.body.effective_on.isoformat(),
            is_voided=shift.number in state.voids,
        )
        for shift in filter_entries(state.get_run(entry.run).entries, ThresholdShifted)
        if shift.number in entry.body.shifts and shift.body.effective_on > reviewed_on
    ]
    return copy.replace(convert_entry(entry, Review), scheduled_shifts=scheduled_shifts)


def build_approval(state: LedgerState, run: RunState, as_of: date, stale_as_of: date = date.max) -> Approval:
    """Return the latest review of `run`, compared with the threshold in force on `as_of`.

    It is stale if a shift that it does not cover is in effect by `stale_as_of`.
    """
    entry, status = run.get_latest(RunReviewed), run.get_approval_status(stale_as_of)
    review = build_review(state, entry) if entry else None
    if review is None or status != "approved":
        return Approval(status=status, review=review)
    reviewed_thresholds = {review.threshold, *(shift.threshold for shift in review.scheduled_shifts or ())}
    return Approval(
        status=status,
        review=review,
        is_independent=find_governing_review(run) is entry,
        covers_threshold=review.threshold is None or run.get_effective_threshold(as_of) in reviewed_thresholds,
    )
