"""`score`: decides on a batch of cases, and records the batch so that each decision can be explained."""

import copy
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ledger.actions.decisions.external_decisions import build_declaration, is_external, read_external_decisions
from ledger.actions.inference_data import DataRequest, compute_outputs, read_inference_data, require_identifiers
from ledger.actions.scoped_reads import read_scoped_state, read_scoped_view
from ledger.actions.session import Session
from ledger.actions.validation import require_model, require_threshold
from ledger.backends.base import Capability
from ledger.backends.registry import has_capability
from ledger.backends.stored_run import StoredRun
from ledger.core.arguments import validate_bool, validate_text
from ledger.core.vectors import Mask
from ledger.errors import InputError, Parameter, RuleError
from ledger.options import DecideOptions, ScoreOptions
from ledger.schema.run_entries import BatchScored
from ledger.state.ledger_state import LedgerState
from ledger.state.run_state import RunState
from ledger.state.use import BatchUse, find_governing_review, list_batch_uses, list_control_entries
from ledger.store.blobs import Blob
from ledger.tables.arrays import release_free_memory, to_arrow
from ledger.tables.snapshot import dump_table
from ledger.tables.table import Column, NumberColumn, TextColumn


@dataclass(frozen=True)
class ScoredBatch:
    """Decisions that are not yet recorded, so that the caller can first write them to their destination.

    `outputs` has a binary classifier's scores, a regression's predictions, or the names of the predicted classes.
    `decisions` is None if the run has no threshold.

    Attributes:
        period_indices: For decisions that another system made, the index of each row's declared period.
        disagreements: Which of those decisions differ from what the threshold of their period gives.
        control_count: The number of control entries from which those periods were derived.
    """

    run: int
    ids: TextColumn
    outputs: Column
    decisions: Mask | None
    body: BatchScored
    table_blob: Blob
    scale: str | None
    period_indices: NDArray[np.intp] | None = None
    disagreements: Mask | None = None
    control_count: int = 0

    def get_identifiers(self) -> pa.Array:
        """Return the identifier of each case, in row order."""
        return self.ids.texts.take(to_arrow(self.ids.codes))


def get_deployed_run(session: Session, model: str) -> int:
    """Return the number of the run that `model` has in use today, or raise RuleError."""
    view = read_scoped_view(session, model=model)
    return find_deployed_run(view.state, model, view.today)


def find_deployed_run(state: LedgerState, model: str, today: date) -> int:
    """Return what `get_deployed_run` does, from `state`."""
    if (deployment := state.get_model(model).get_effective_deployment(today)) is None:
        raise RuleError(f'No run of a model "{model[:80]}" is in use today. Deploy one, or pass a run number.')
    return deployment.body.run


def get_scoring_threshold(run: RunState, day: date) -> Decimal | None:
    """Return the threshold of `run` on `day`, or None for a regression or multi-class run.

    Raises:
        RuleError: `run` has no model, or cannot score cases.
    """
    require_model(run)
    started = run.started.body
    if started.task in ("regression", "multiclass"):
        return None
    if started.task != "binary":
        raise RuleError(
            f"Run {run.number} ({started.algorithm}, {started.task}) has no threshold and predicts no single label. "
            "Only a classifier or a regression can score cases."
        )
    return require_threshold(run, day)


def parse_declaration(options: ScoreOptions | DecideOptions) -> tuple[bool, str | None]:
    """Return whether `options` declare a trial, and their reason for scoring without approval."""
    is_trial = validate_bool(options.get("trial"), "trial")
    without_approval, reason = validate_bool(options.get("without_approval"), "without_approval"), options.get("reason")
    if is_trial and without_approval:
        raise InputError(t"Pass only one of {Parameter('trial', True)} and {Parameter('without_approval', True)}.")
    if without_approval != (reason is not None):
        raise InputError(t"Pass {Parameter('without_approval', True)} and {Parameter('reason')} together.")
    return is_trial, None if reason is None else validate_text(reason, "reason")


def require_declaration(run: RunState, is_trial: bool, reason: str | None) -> None:
    """Raise RuleError if `run` is rejected, unless the batch is a trial or has a `reason`."""
    if not is_trial and reason is None and (review := find_governing_review(run)) and not review.body.approved:
        raise RuleError(
            t'Run {run.number} was rejected by "{review.actor}", and has had no independent approval since. Pass '
            t"{Parameter('trial', True)} if this decides nothing, or declare the exception with "
            t"{Parameter('without_approval', True)} and {Parameter('reason')}."
        )


def score_batch(session: Session, number: int, request: DataRequest, options: ScoreOptions) -> ScoredBatch:
    """Score the table of `request` with run `number` at today's threshold, if it has one.

    `record_batch` records the result.
    """
    is_trial, reason = parse_declaration(options)
    view = read_scoped_view(session, number)
    run = StoredRun(view, number)
    threshold, shift = get_scoring_threshold(run.state, view.today), run.state.get_effective_shift(view.today)
    if is_external(options):
        data, external = read_external_decisions(view, run, request, options)
    else:
        require_declaration(run.state, is_trial, reason)
        data, external = read_inference_data(run, request, with_labels=False), None
    table = data.table
    release_free_memory(len(table))
    ids = require_identifiers(table, data.metadata)
    outputs = compute_outputs(run.started, data.model, table)
    scores = outputs.values if threshold is not None and isinstance(outputs, NumberColumn) else None
    decisions = None if scores is None or threshold is None else scores.is_above(threshold)
    declared = period_indices = disagreements = None
    if external:
        decisions = external.get_decision_mask()
        declared, disagreements = build_declaration(view, run, external, scores)
        period_indices = external.find_period_indices(declared.periods)
        inputs = table.inputs if request.scores is None else table.inputs[:-1]
        table = copy.replace(table, inputs=(*inputs, *external.list_columns(), outputs))
    # An exact score can always be recomputed. Any other is stored, because a later library version may change it.
    elif request.scores is None and not has_capability(run.started, Capability.EXACT_ARITHMETIC):
        table = copy.replace(table, inputs=(*table.inputs, outputs))
    body = BatchScored(
        data=data.metadata,
        day=view.today,
        threshold=threshold,
        predicted_positives=None if decisions is None else int(np.count_nonzero(decisions)),
        shift=shift.number if shift else None,
        is_trial=is_trial,
        reason=reason,
        declared=declared,
    )
    table_blob = Blob.from_content(dump_table(table), "rows")
    control_count = len(list_control_entries(view.state, run.state))
    return ScoredBatch(
        number,
        ids,
        outputs,
        decisions,
        body,
        table_blob,
        run.started.scale,
        period_indices,
        disagreements,
        control_count,
    )


def record_batch(session: Session, batch: ScoredBatch) -> list[BatchUse]:
    """Record `batch`, or raise RuleError if its run was shifted or rejected after it was scored."""
    release_free_memory(batch.body.data.rows)
    with session.open_writer() as writer:
        state = read_scoped_state(writer.log, batch.run)
        run = state.get_run(batch.run)
        if batch.body.declared is None:
            require_declaration(run, batch.body.is_trial, batch.body.reason)
        elif len(list_control_entries(state, run)) != batch.control_count:
            raise RuleError(
                f"The threshold or the approval of run {batch.run} has just changed. Score the table again."
            )
        shift = run.get_effective_shift(batch.body.day)
        if (shift.number if shift else None) != batch.body.shift:
            raise RuleError(f"The threshold of run {batch.run} was shifted while the table was read. Score it again.")
        entry = writer.append(batch.body, batch.run, {"table": batch.table_blob})
        uses = list_batch_uses(state, RunState([run.started, entry]))
        rejected_count = sum(use.case_count for use in uses if use.status == "rejected" and use.source == "external")
        if rejected_count and batch.body.reason is None:
            raise RuleError(
                t"Run {batch.run} stood rejected at the declared time of {rejected_count:,} of these decisions. To "
                t"record them, declare the exception with {Parameter('without_approval', True)} and "
                t"{Parameter('reason')}."
            )
    return uses
