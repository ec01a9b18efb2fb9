"""`shift`: records a new threshold from an effective date on. The learned weights never change."""

from datetime import date
from decimal import Decimal
from typing import Literal

from ledger.actions.scoped_reads import read_scoped_state, read_scoped_view
from ledger.actions.session import Session
from ledger.actions.validation import require_no_new_erasure, require_threshold, validate_threshold
from ledger.core.arguments import validate_text
from ledger.core.decimals import EXACT, parse_decimal
from ledger.core.logger import logger
from ledger.errors import InputError, Parameter, RuleError, UnavailableError
from ledger.options import Number
from ledger.schema.entry import Entry
from ledger.schema.run_entries import RunEvaluated, RunReviewed, ShiftImpact, ShiftProposed, ThresholdShifted
from ledger.state.ledger_state import LedgerState
from ledger.state.run_state import RunState
from ledger.state.use import is_in_use_from
lazy from ledger.actions.recounts import RecountCollector
lazy from ledger.actions.stored_rows import can_score_training_rows, count_recorded_rows, load_rows_and_model
lazy from ledger.backends.model import require_labels
lazy from ledger.backends.stored_run import StoredRun
lazy from ledger.metrics.performance import compute_confusion_matrix


def validate_effective_date(state: LedgerState, run: RunState, effective_on: date) -> date:
    """Return `effective_on`, or raise RuleError if it is before the day on which `run` ended."""
    ended_on = state.to_local_date((run.stopped or run.started).timestamp)
    if effective_on < ended_on:
        raise RuleError(
            f"Run {run.number} ended on {ended_on}, so nothing about it can take effect on {effective_on}.",
            parameter="effective",
            code="before_run_end",
            details={"ended_on": ended_on.isoformat()},
        )
    return effective_on


def shift_threshold(
    session: Session,
    number: int,
    threshold: Number | None,
    bias: Number | None,
    reason: str,
    effective: date | None,
    *,
    propose: bool = False,
    without_approval: bool = False,
) -> Entry[ThresholdShifted] | Entry[ShiftProposed]:
    """Record a new threshold for run `number`, with its impact on the stored rows.

    Args:
        session: The ledger and the actor.
        number: The number of the run.
        threshold: The new threshold. Exactly one of `threshold` and `bias` is required.
        bias: A new bias, which is recorded as the equivalent threshold.
        reason: Why the threshold changes.
        effective: The first day of the new threshold. Default: the day on which the entry is written.
        propose: Record a proposal, which changes nothing until an approving review adopts it.
        without_approval: Shift a run that is in use under an approval.

    Raises:
        InputError: An argument is invalid.
        RuleError: The run has no threshold, `effective` is before its end, a concurrent shift was recorded,
            or the run is in use under an approval and neither `propose` nor `without_approval` is True.
    """
    if (threshold is None) == (bias is None):
        raise InputError(t"Pass exactly one of {Parameter('threshold')} and {Parameter('bias')}.")
    if propose and without_approval:
        raise InputError(t"Pass only one of {Parameter('propose', True)} and {Parameter('without_approval', True)}.")
    reason = validate_text(reason, "reason")
    view = read_scoped_view(session, number)
    run = StoredRun(view, number)
    if propose and effective:
        effective = max(validate_effective_date(view.state, run.state, effective), view.today)
    previous = require_threshold(run.state, effective or view.today)
    new_bias = None if bias is None else parse_decimal(bias, "bias")
    new_threshold = _convert_bias(run, new_bias) if threshold is None else parse_decimal(threshold, "threshold")
    validate_threshold(run.state, new_threshold)
    effective_on = validate_effective_date(view.state, run.state, effective or view.today)
    impacts, collector = measure_shift(run, previous, new_threshold)
    with session.open_writer() as writer:
        state = read_scoped_state(writer.log, number)
        current_run, today = state.get_run(number), state.to_local_date(writer.now)
        require_no_new_erasure(current_run, run.state)
        if current_run.get_effective_shift(effective or today) != run.state.get_effective_shift(effective_on):
            raise RuleError(
                f"Someone else has just shifted run {number}. Check its record, then try again.",
                code="concurrent_shift",
            )
        if propose:
            proposal = ShiftProposed(
                threshold=new_threshold,
                previous=previous,
                reason=reason,
                not_before=effective,
                bias=new_bias,
                impacts=impacts,
            )
            return writer.append(proposal, number)
        is_controlled = _is_in_use_under_approval(state, current_run, min(effective_on, view.today))
        if is_controlled and not without_approval:
            raise RuleError(
                t"Run {number} is deployed under an approval, which does not cover another threshold. Pass "
                t"{Parameter('propose', True)} to have the next approval put the shift into effect, or declare the "
                t"exception with {Parameter('without_approval', True)}."
            )
        body = ThresholdShifted(
            threshold=new_threshold,
            previous=previous,
            effective_on=effective or today,
            reason=reason,
            bias=new_bias,
            impacts=impacts,
            recounts=tuple(collector.recounts),
            without_approval=is_controlled,
        )
        return writer.append(body, number, collector.build_blobs())


def _is_in_use_under_approval(state: LedgerState, run: RunState, first_day: date) -> bool:
    review = run.get_latest(RunReviewed)
    return bool(review and review.body.approved) and is_in_use_from(state, run, first_day)


def _convert_bias(run: StoredRun, bias: Decimal | None) -> Decimal:
    """Return the threshold at which `run` decides as it would with `bias` in place of its learned bias."""
    learned_bias = run.result.bias
    if bias is None or learned_bias is None or run.started.scale not in ("sum", "decision_value"):
        raise InputError(
            t"The score of run {run.number} is not a sum with a bias. "
            t"Replace {Parameter('bias')} with {Parameter('threshold')}."
        )
    return EXACT.subtract(learned_bias, bias)


def measure_shift(
    run: StoredRun, old_threshold: Decimal, new_threshold: Decimal
) -> tuple[tuple[ShiftImpact, ...], RecountCollector]:
    """Measure a shift on the rows that are still stored.

    Returns:
        The impact on the training rows and on the rows of the latest evaluation, and a recount at `new_threshold` of
        the latest evaluation by each group column.
    """
    impacts, collector, latest = [], RecountCollector(), run.state.get_latest(RunEvaluated)
    evaluations: list[Entry[RunEvaluated] | None] = [None] if can_score_training_rows(run) else []
    evaluations += [entry for entry in run.state.list_group_evaluations() if entry is not latest]
    for evaluation in [*evaluations, latest] if latest else evaluations:
        row_set: Literal["training", "holdout", "test"] = evaluation.body.source if evaluation else "training"
        try:
            table, model = load_rows_and_model(run, evaluation)
            scores, y_true = model.compute_scores(table), require_labels(table)
        except UnavailableError as error:
            logger.warning("The shift's effect on the %s rows is not measured. %s", row_set, error)
            continue
        entry_number = evaluation.number if evaluation else None
        is_partial = len(table) < count_recorded_rows(run, evaluation)
        if is_partial and evaluation and evaluation.body.group_column:
            logger.warning("The groups of entry %d are not counted again, because rows were erased.", evaluation.number)
        elif evaluation and evaluation.body.group_column:
            collector.add_recount(table, scores, new_threshold, entry_number)
        if evaluation is None or evaluation is latest:
            before = compute_confusion_matrix(y_true, scores.is_above(old_threshold))
            after = compute_confusion_matrix(y_true, scores.is_above(new_threshold))
            impacts.append(
                ShiftImpact(rows=row_set, evaluation=entry_number, before=before, after=after, is_partial=is_partial)
            )
    return tuple(impacts), collector
