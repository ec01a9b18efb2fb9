"""Whether a run's use is covered by an independent approval.

A batch is judged by the entries that precede it in the log, so no later entry changes its status. Decisions that
another system made are judged by those of them that counted at the declared time.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from datetime import date, datetime
from decimal import Decimal
from operator import attrgetter
from typing import Literal, NamedTuple, cast
from weakref import WeakKeyDictionary

from ledger.core.normalization import normalize_text
from ledger.schema.correction_entries import EntryVoided
from ledger.schema.entry import AnyEntry, Entry
from ledger.schema.governance_entries import ModelDeployed, ModelRetired
from ledger.schema.run_entries import BatchScored, CasesDecided, Decisions, RunReviewed, ShiftProposed, ThresholdShifted
from ledger.state.independence import find_same_account, is_independent
from ledger.state.ledger_state import LedgerState
from ledger.state.run_state import RunState, find_effective_entry

type UseStatus = Literal[
    "approved", "trial", "rejected", "not_reviewed", "shared_account", "not_in_use", "threshold_not_approved"
]

type DecisionSource = Literal["batch", "single", "external"]

_RUN_CONTROL_TYPES = (RunReviewed, ThresholdShifted, ShiftProposed, EntryVoided)
# A report evaluates the flags of one log on many dates. Keyed by run, control entry count, day, threshold
# and declared time.
_STATUS_CACHE = WeakKeyDictionary[LedgerState, dict[tuple[object, ...], UseStatus]]()


class BatchUse(NamedTuple):
    """The decisions of the entry `batch` that share a `day`, a `threshold` and a `status`.

    `threshold` and `predicted_positive_count` are None for a run that has no threshold. `disagreement_count` is the
    number of external decisions that differ from what `threshold` gives. `author_entries` has one entry of each actor,
    account and host that recorded the decisions.
    """

    batch: Entry[Decisions]
    status: UseStatus
    source: DecisionSource
    day: date
    threshold: Decimal | None
    case_count: int
    predicted_positive_count: int | None
    disagreement_count: int
    author_entries: tuple[AnyEntry, ...]


def is_unapproved(status: UseStatus) -> bool:
    """Return whether a batch with `status` made decisions that no independent approval covered."""
    return status not in ("approved", "trial")


def find_worst_status(uses: Iterable[BatchUse]) -> UseStatus:
    """Return "rejected" if one of `uses` is, or else the first unapproved status, or else their common status."""
    return min((use.status for use in uses), key=lambda status: (status != "rejected", not is_unapproved(status)))


def is_in_use_from(state: LedgerState, run: RunState, first_day: date) -> bool:
    """Return whether `run` is in use on `first_day`, or is scheduled to be on a later day."""
    model = state.get_model(run.started.body.model)
    days = {max(first_day, change.body.effective_on) for change in model.changes}
    deployments = filter(None, map(model.get_effective_deployment, days))
    return any(deployment.body.run == run.number for deployment in deployments)


def list_reviewed_authors(run: RunState, review: Entry[RunReviewed]) -> list[AnyEntry]:
    """Return the author entries of `run` as they were when `review` was recorded."""
    voids = {target: void for target, void in run.voids.items() if void.number < review.number}
    return RunState([entry for entry in run.entries if entry.number < review.number], None, voids).list_author_entries()


def find_governing_review(run: RunState) -> Entry[RunReviewed] | None:
    """Return the latest rejection or independent approval of `run`.

    An approval from an author's OS account approves nothing. It lifts only a rejection from that same account.
    """
    governing_review = None
    for review in run.list_entries(RunReviewed):
        if not review.body.approved or is_independent(review, list_reviewed_authors(run, review)):
            governing_review = review
        elif governing_review and not governing_review.body.approved and find_same_account(review, [governing_review]):
            governing_review = None
    return governing_review


def get_use_status(state: LedgerState, run: RunState, day: date, threshold: Decimal | None) -> UseStatus:
    """Return the status of decisions that `run` makes on `day` at `threshold`, given the entries of `state`."""
    review = find_governing_review(run)
    if review is None:
        return "shared_account" if run.get_latest(RunReviewed) else "not_reviewed"
    if not review.body.approved:
        return "rejected"
    deployment = state.get_model(run.started.body.model).get_effective_deployment(day)
    if deployment is None or deployment.body.run != run.number:
        return "not_in_use"
    shift = find_effective_entry(run.list_bound_shifts(review), day)
    approved_threshold = shift.body.threshold if shift else run.initial_threshold
    return "approved" if threshold == approved_threshold else "threshold_not_approved"


def list_decision_entries(run: RunState) -> list[Entry[Decisions]]:
    """Return the batches of `run` and the last entry of each segment of its single decisions, in log order."""
    entries = [entry for entry in run.entries if isinstance(entry.body, BatchScored | CasesDecided)]
    return cast("list[Entry[Decisions]]", entries)


def list_batch_uses(state: LedgerState, run: RunState) -> list[BatchUse]:
    """Return each batch of `run` with its status when it was recorded."""
    if not (batches := list_decision_entries(run)):
        return []
    # A state as of a date lacks an earlier entry that has a later timestamp, which must still count.
    complete_state = state.unfiltered_state or state
    controls = list_control_entries(complete_state, complete_state.runs[run.number])
    statuses = _STATUS_CACHE.setdefault(complete_state, {})
    uses = []
    for batch in batches:
        body, control_count = batch.body, bisect_left(controls, batch.number, key=attrgetter("number"))
        for use, since in _split_batch(complete_state, batch):
            if (key := (run.number, control_count, use.day, use.threshold, since)) not in statuses:
                prior_entries = controls[:control_count]
                if since is None:
                    statuses[key] = _get_recorded_status(LedgerState(prior_entries), run.number, use.day, use.threshold)
                else:
                    prior_state = LedgerState(entry for entry in prior_entries if is_known_at(state, entry, since))
                    statuses[key] = get_use_status(prior_state, prior_state.runs[run.number], use.day, use.threshold)
            uses.append(use if body.is_trial else use._replace(status=statuses[key]))
    return uses


def _split_batch(state: LedgerState, batch: Entry[Decisions]) -> Iterator[tuple[BatchUse, datetime | None]]:
    """Yield each use of `batch`, with the status "trial", and the declared time at which it is judged, if any."""
    body = batch.body
    if isinstance(body, CasesDecided):
        positive_count = None if body.threshold is None else body.total_positives
        authors = tuple(filter(None, map(state.find_entry, body.authors))) or (batch,)
        yield (
            BatchUse(batch, "trial", "single", body.day, body.threshold, body.total_rows, positive_count, 0, authors),
            None,
        )
        return
    if body.declared is None:
        counts = body.data.rows, body.predicted_positives
        yield BatchUse(batch, "trial", "batch", body.day, body.threshold, *counts, 0, (batch,)), None
        return
    for period in body.declared.periods:
        totals = period.rows, period.predicted_positives, period.disagreement_count
        yield BatchUse(batch, "trial", "external", period.day, period.threshold, *totals, (batch,)), period.since


def is_known_at(state: LedgerState, entry: AnyEntry, timestamp: datetime) -> bool:
    """Return whether the control `entry` counts for a decision that another system declares it made at `timestamp`.

    A review counts from its recording. So does a shift, a deployment or a retirement, unless it is backdated.
    """
    body = entry.body
    if isinstance(body, ThresholdShifted | ModelDeployed | ModelRetired):
        return entry.timestamp <= timestamp or body.effective_on < state.to_local_date(entry.timestamp)
    return entry.timestamp <= timestamp or not isinstance(body, _RUN_CONTROL_TYPES)


def list_model_runs(state: LedgerState, model: str) -> list[RunState]:
    """Return the runs of `model` that `state` has. Names are compared after normalization."""
    name = normalize_text(model)
    return [run for run in state.runs.values() if normalize_text(run.started.body.model) == name]


def list_model_uses(state: LedgerState, model: str) -> list[BatchUse]:
    """Return the counts of the decisions of `model`, by date. It reads no stored row, and omits trial batches."""
    uses = (use for run in list_model_runs(state, model) for use in list_batch_uses(state, run))
    return sorted((use for use in uses if use.status != "trial"), key=lambda use: (use.day, use.batch.number))


def count_decisions(state: LedgerState, model: str, first_day: date, last_day: date) -> int:
    """Return the number of decisions that `model` made from `first_day` to `last_day`, including erased ones."""
    return sum(use.case_count for use in list_model_uses(state, model) if first_day <= use.day <= last_day)


def list_control_entries(state: LedgerState, run: RunState) -> list[AnyEntry]:
    """Return the entries that the status of a batch of `run` depends on, in log order, including the voided ones."""
    model = normalize_text(run.started.body.model)
    controls = [state.ledger_entries[0], run.started]
    controls += [entry for entry in run.entries if isinstance(entry.body, _RUN_CONTROL_TYPES)]
    for entry in state.ledger_entries:
        if isinstance(entry.body, ModelDeployed | ModelRetired) and normalize_text(entry.body.model) == model:
            controls += [entry, *filter(None, [state.voids.get(entry.number)])]
    return sorted(controls, key=attrgetter("number"))


def get_pending_status(state: LedgerState, run: RunState, day: date, threshold: Decimal | None) -> UseStatus:
    """Return the status that decisions of `run` on `day` at `threshold` get if they are the next entry of `state`."""
    return _get_recorded_status(LedgerState(list_control_entries(state, run)), run.number, day, threshold)


def _get_recorded_status(prior_state: LedgerState, run_number: int, day: date, threshold: Decimal | None) -> UseStatus:
    """If the clock was set back, a batch must also be approved on the latest date in `prior_state`."""
    run = prior_state.runs[run_number]
    status = get_use_status(prior_state, run, day, threshold)
    latest_day = prior_state.to_local_date(max(entry.timestamp for entry in prior_state.entries))
    if status == "approved" and latest_day > day:
        return get_use_status(prior_state, run, latest_day, threshold)
    return status
