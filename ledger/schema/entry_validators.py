"""The invariants of each entry kind.

A validator takes an entry and the state that earlier entries built. It returns the violation, worded to follow
"Entry 7 (kind)", or None. It also updates the state, even for an invalid entry, so that one violation is not reported
again at later entries. Except in `validate_start`, the run of a run-scoped entry is already in `state.runs`.
"""

from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from itertools import pairwise
from sys import intern
from typing import cast
from zoneinfo import ZoneInfo

from msgspec import Struct

from ledger.core.normalization import normalize_person_name
from ledger.schema.entry import NO_RUN, AnyEntry, Entry
from ledger.schema.governance_entries import (
    FindingAmended,
    FindingClosed,
    FindingOpened,
    LedgerCreated,
    ModelDeployed,
    ReportIssued,
)
from ledger.schema.lifecycle_entries import RunStarted, RunStopped
from ledger.schema.run_entries import (
    BatchScored,
    CasesDecided,
    DataErased,
    Decisions,
    RunReviewed,
    ShiftProposed,
    ThresholdShifted,
)
from ledger.schema.void_rules import VoidIndex


class RunInvariantState(Struct, gc=False):
    """The subset of a run that the validators read, so that a long log is checked without retaining its entries."""

    trained_by: str
    has_threshold: bool
    imported_user: str | None
    has_stopped: bool = False
    has_model: bool = False
    erasable_digests: list[str] = []
    shift_actors: dict[int, str] = {}  # By entry number.
    latest_review: Entry[RunReviewed] | None = None
    pending_proposals: dict[int, Entry[ShiftProposed]] = {}  # By entry number.

    def list_authors(self) -> list[str]:
        """Return the actors who trained the run, shifted its threshold or have a pending proposal to."""
        proposers = (proposal.actor for proposal in self.pending_proposals.values())
        return [self.trained_by, *self.shift_actors.values(), *proposers]


@dataclass(slots=True)
class InvariantState:
    """`is_complete_log` is False if only some runs are checked, as in a bundle. Each of those must be complete."""

    is_complete_log: bool
    runs: dict[int, RunInvariantState] = field(default_factory=dict)
    highest_run: int = NO_RUN
    finding_numbers: set[int] = field(default_factory=set)
    timezone: tzinfo = UTC
    void_index: VoidIndex = field(default_factory=VoidIndex)
    attachment_numbers: dict[int, set[int]] = field(default_factory=dict)  # By run, which is `NO_RUN` for a model.
    attachment_count: int = 0
    model_attachment_digests: set[str] = field(default_factory=set)
    evidence_digests: set[str] = field(default_factory=set)  # Of issued reports and time-stamp tokens.


def accept_entry(entry: AnyEntry, state: InvariantState) -> None:
    """The validator of a kind that has no invariant of its own."""


def validate_start(entry: Entry[RunStarted], state: InvariantState) -> str | None:
    run, body, highest_run = entry.run, entry.body, state.highest_run
    if run in state.runs:
        return f"starts run {run} a second time"
    imported_user = body.imported.user if body.imported else None
    state.runs[run] = RunInvariantState(intern(entry.actor), body.threshold is not None, imported_user)
    if run > highest_run:
        state.highest_run = run
    return f"skips to run {run}" if state.is_complete_log and run != highest_run + 1 else None


def validate_stop(entry: Entry[RunStopped], state: InvariantState) -> str | None:
    """A run stops once, except that a real stop may follow an "abandoned" one, or an unfinished import."""
    run = state.runs[entry.run]
    had_stopped = run.has_stopped
    run.has_stopped, run.has_model = entry.body.result.reason != "abandoned", entry.body.has_model
    if (threshold := entry.body.threshold) is not None:
        if run.has_threshold or not threshold.is_finite():
            return f"gives run {entry.run} a second initial threshold, or a non-finite one"
        run.has_threshold = True
    if (observed_model := entry.body.observed_model) and observed_model.task != "binary":
        run.has_threshold = False
    if (imported := entry.body.imported) and imported.is_unfinished and not (had_stopped or run.has_model):
        run.has_stopped = False
    return f"stops run {entry.run} a second time" if had_stopped else None


def validate_has_model(entry: AnyEntry, state: InvariantState) -> str | None:
    return None if state.runs[entry.run].has_model else f"acts on run {entry.run}, which has no model"


def validate_batch(entry: Entry[Decisions], state: InvariantState) -> str | None:
    """A batch has a threshold and a count of predicted positives if and only if its run has a threshold."""
    if violation := validate_has_model(entry, state):
        return violation
    has_threshold, batch = state.runs[entry.run].has_threshold, entry.body
    if has_threshold != (batch.threshold is not None) or has_threshold != (batch.predicted_positives is not None):
        return "omits the threshold of its run, or has one although its run has none"
    is_declared = isinstance(batch, BatchScored) and batch.declared
    return _validate_declared_periods(cast("Entry[BatchScored]", entry), state) if is_declared else None


def validate_decisions(entry: Entry[CasesDecided], state: InvariantState) -> str | None:
    """The invariants that relate `entry` to its predecessor are in `decision_segments`."""
    if entry.body.day != entry.timestamp.astimezone(state.timezone).date():
        return "has a day other than that of its timestamp"
    return validate_batch(entry, state)


def _validate_declared_periods(entry: Entry[BatchScored], state: InvariantState) -> str | None:
    batch = entry.body
    periods = batch.declared.periods if batch.declared else ()
    totals = sum(period.rows for period in periods), sum(period.predicted_positives or 0 for period in periods)
    if not periods or totals != (batch.data.rows, batch.predicted_positives or 0):
        return "has declared periods that do not add up to its counts"
    if not all(earlier.since < later.since for earlier, later in pairwise(periods)):
        return "has declared periods that are not in time order"
    for period in periods:
        is_valid_time = period.since.year >= 1969 and period.since <= entry.timestamp
        if not is_valid_time or period.since.astimezone(state.timezone).date() != period.day:
            return "has a declared period that starts in the future, or not on its day"
        if period.rows < 1 or (period.threshold is None) != (batch.threshold is None):
            return "has a declared period without rows, or without the threshold of its run"
    return None


def validate_shift(entry: Entry[ThresholdShifted], state: InvariantState) -> str | None:
    run, shift = state.runs[entry.run], entry.body
    run.shift_actors[entry.number] = shift.proposed_by or entry.actor
    if shift.proposal is not None or shift.proposed_by is not None:
        proposal = run.pending_proposals.pop(shift.proposal or 0, None)
        if proposal is None or (shift.proposed_by, shift.threshold) != (proposal.actor, proposal.body.threshold):
            return "adopts a proposal that is not pending, or misstates its actor or its threshold"
        if shift.effective_on != proposal.body.get_effective_date(entry.timestamp.astimezone(state.timezone).date()):
            return "adopts a proposal with effect from a date other than the earliest that it allows"
    return _validate_threshold_change(entry, state)


def validate_proposal(entry: Entry[ShiftProposed], state: InvariantState) -> str | None:
    state.runs[entry.run].pending_proposals[entry.number] = entry
    return _validate_threshold_change(entry, state)


def _validate_threshold_change(entry: Entry[ThresholdShifted | ShiftProposed], state: InvariantState) -> str | None:
    run, shift = state.runs[entry.run], entry.body
    if violation := validate_has_model(entry, state):
        return violation
    if not run.has_threshold or not shift.reason.strip():
        return "is a shift without a reason, or of a run without a threshold"
    if not (shift.threshold.is_finite() and shift.previous.is_finite()):
        return "is a shift to or from a non-finite threshold"
    return None


def validate_review(entry: Entry[RunReviewed], state: InvariantState) -> str | None:
    run = state.runs[entry.run]
    run.latest_review = entry
    if violation := validate_has_model(entry, state):
        return violation
    authors = [*run.list_authors(), *filter(None, [run.imported_user])]
    if entry.body.approved and normalize_person_name(entry.actor) in map(normalize_person_name, authors):
        return "is an approval by an actor who trained or shifted the run"
    if not set(entry.body.shifts) <= run.shift_actors.keys():
        return "covers a shift that the run did not have"
    attachment_numbers = {number for scope in (NO_RUN, entry.run) for number in state.attachment_numbers.get(scope, ())}
    if not set(entry.body.attachments) <= attachment_numbers:
        return "binds an attachment that the run did not have"
    return None


def validate_erasure(entry: Entry[DataErased], state: InvariantState) -> str | None:
    if entry.run == NO_RUN:
        is_attachment = set(entry.body.digests) <= state.model_attachment_digests - state.evidence_digests
        return None if is_attachment else "erases a blob that is not a model's attachment"
    if not set(entry.body.digests) <= set(state.runs[entry.run].erasable_digests):
        return "erases a blob that is not this run's rows or model"
    return None


def validate_settings(entry: Entry[LedgerCreated], state: InvariantState) -> str | None:
    try:
        state.timezone = ZoneInfo(entry.body.timezone)
    except KeyError, ValueError, OSError:
        return "names an unknown time zone"
    if not 1 <= entry.body.fiscal_year_start <= 12:
        return "has a fiscal_year_start outside 1 to 12"
    return None


def validate_deployment(entry: Entry[ModelDeployed], state: InvariantState) -> str | None:
    """A deployment cites the latest review, which approves the run and covers every shift, or else gives a reason."""
    deployment = entry.body
    run = state.runs.get(deployment.run)
    if run is None:
        return f"deploys run {deployment.run}, which never started" if state.is_complete_log else None
    review = run.latest_review
    is_approved = (
        review is not None
        and review.number == deployment.approval
        and review.body.approved
        and run.shift_actors.keys() <= set(review.body.shifts)
    )
    if not is_approved and (deployment.approval or not deployment.reason):
        return "has neither a valid approval nor a reason for deploying without one"
    return None


def validate_finding_opened(entry: Entry[FindingOpened], state: InvariantState) -> str | None:
    if entry.body.finding in state.finding_numbers:
        return f"opens finding {entry.body.finding} a second time"
    state.finding_numbers.add(entry.body.finding)
    return None


def validate_finding_amended(entry: Entry[FindingAmended], state: InvariantState) -> str | None:
    if entry.body.finding not in state.finding_numbers:
        return f"amends finding {entry.body.finding}, which was never opened"
    return None


def validate_finding_closed(entry: Entry[FindingClosed], state: InvariantState) -> str | None:
    if entry.body.finding not in state.finding_numbers:
        return f"closes finding {entry.body.finding}, which was never opened"
    return None


def validate_report(entry: Entry[ReportIssued], state: InvariantState) -> str | None:
    state.evidence_digests.update(blob.sha256 for blob in entry.blobs.values())
    if "report" not in entry.blobs or not 1 <= entry.body.size < entry.number:
        return "contains no report of the entries before it"
    return None
