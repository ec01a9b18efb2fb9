"""`review`: a signed approval or rejection of a run."""

from collections.abc import Iterable
from datetime import date

from ledger.actions.proposals import ProposalAdoption
from ledger.actions.scoped_reads import read_scoped_state
from ledger.actions.session import Session, read_state
from ledger.actions.validation import require_model
from ledger.core.arguments import validate_int, validate_text, validate_texts
from ledger.errors import InputError, Parameter, RuleError
from ledger.schema.entry import Entry
from ledger.schema.governance_entries import FindingOpened
from ledger.schema.run_entries import RunReviewed, ShiftProposed, ThresholdShifted
from ledger.state.attachments import list_reviewable_numbers
from ledger.state.fiscal_calendar import add_months
from ledger.state.independence import find_same_person
from ledger.state.ledger_state import LedgerState
from ledger.state.review_changes import list_review_changes
from ledger.state.run_state import RunState
from ledger.store.writer import LogWriter


def review_run(
    session: Session,
    run_number: int,
    *,
    approve: bool,
    comment: str,
    conditions: Iterable[str],
    due: date | None = None,
    unchanged_since: int | None = None,
) -> Entry[RunReviewed]:
    """Sign a review of `run_number` that covers all of its shifts.

    An approval first adopts the pending proposals, and then opens a finding for each of `conditions`. These are due on
    `due`, by default at the next review.

    Raises:
        InputError: `due` is given, but the review is not an approval with a condition.
        RuleError: `approve` is True and the actor trained or shifted the run, or `list_review_changes` finds an entry
            after the first `unchanged_since`.
    """
    if not isinstance(approve, bool):
        raise InputError(t"{Parameter('approve')} must be True or False, got {approve!r:.40}.")
    comment, conditions = validate_text(comment, "comment"), validate_texts(conditions, "conditions")
    if due and not (approve and conditions):
        raise InputError(
            t"{Parameter('due')} is the due date of an approval's conditions. Approve with {Parameter('conditions')}, "
            t"or omit it.",
            code="due_without_conditions",
        )
    if unchanged_since is not None:
        unchanged_since = validate_int(unchanged_since, "unchanged_since")
    adoption = ProposalAdoption(session, run_number) if approve else None
    with session.open_writer() as writer:
        state = read_state(writer.log, run_number)
        run = state.get_run(run_number)
        require_model(run)
        if unchanged_since is not None:
            _require_unchanged(state, run, unchanged_since, writer.log.size)
        if adoption:
            _require_other_actor(run, session.author.actor)
            if adoption.append_shifts(writer, state):
                run = read_scoped_state(writer.log, run_number).get_run(run_number)
        body = RunReviewed(
            approved=approve,
            comment=comment,
            conditions=conditions,
            attachments=list_reviewable_numbers(state, run),
            threshold=run.get_effective_threshold(state.to_local_date(writer.now)),
            shifts=tuple(shift.number for shift in run.list_entries(ThresholdShifted)),
        )
        entry = writer.append(body, run_number)
        if approve:
            _open_condition_findings(writer, state, run, entry, due)
        return entry


def _require_unchanged(state: LedgerState, run: RunState, size: int, log_size: int) -> None:
    """Raise RuleError if what a review of `run` rests on changed after the log had `size` entries."""
    if size > log_size:
        raise InputError(t"{Parameter('unchanged_since')} must be a log size from 1 to {log_size}, got {size}.")
    if changes := list_review_changes(state, run, size):
        raise RuleError(
            f"Run {run.number} changed after entry {size}, most recently in entry {changes[-1].number} "
            f"({changes[-1].kind}), so the review was not recorded. Read its record again, then repeat the review.",
            code="stale_review",
            details={"entries": [entry.number for entry in changes]},
        )


def _require_other_actor(run: RunState, actor: str) -> None:
    """Raise RuleError if `actor` trained `run`, shifted it or proposed a shift."""
    if entry := find_same_person(actor, run.list_author_entries()):
        verbs = {ThresholdShifted: "shifted the threshold of", ShiftProposed: "proposed a shift of"}
        verb = next((verb for kind, verb in verbs.items() if isinstance(entry.body, kind)), "recorded or trained")
        raise RuleError(
            f'"{actor}" {verb} run {run.number}, and so cannot approve it. Ask another reviewer.', code="self_approval"
        )


def _open_condition_findings(
    writer: LogWriter, state: LedgerState, run: RunState, review: Entry[RunReviewed], due: date | None
) -> None:
    """Open a finding for each condition of `review`, for the model's owner or else the trainer."""
    model = run.started.body.model
    registration = state.get_model(model).registration
    months = (registration and registration.review_months) or state.policy.review_months
    for number, condition in enumerate(review.body.conditions, len(state.findings) + 1):
        finding = FindingOpened(
            finding=number,
            title=condition,
            severity="medium",
            owner=registration.owner if registration else run.started.actor,
            due_on=due or add_months(state.to_local_date(review.timestamp), months),
            run=run.number,
            model=model,
        )
        writer.append(finding)
