"""`outcomes`: records the labels of decided cases, and updates the monitoring results."""

from copy import replace

import numpy as np

from ledger.actions.decisions.stored_decisions import DecisionSet, load_model_decisions
from ledger.actions.inference_data import DataRequest, find_training_label, require_identifiers, resolve_weight_columns
from ledger.actions.monitoring.outcome_index import (
    NO_MATCH,
    CaseIndex,
    OutcomeEntry,
    OutcomeIndex,
    concatenate_keys,
    get_case_keys,
    list_outcome_entries,
    load_outcome_tables,
)
from ledger.actions.monitoring.recording import log_recording_failure, record_model_results
from ledger.actions.scoped_reads import read_decision_state, read_decision_view, read_model_view
from ledger.actions.session import Session
from ledger.actions.supplied_predictions import infer_supplied_label
from ledger.audit.verified_view import VerifiedView
from ledger.backends.stored_run import StoredRun
from ledger.core.arguments import validate_name
from ledger.core.logger import logger
from ledger.errors import InputError, Parameter, RuleError
from ledger.options import Column
from ledger.schema.entry import Entry
from ledger.schema.monitoring_entries import OutcomesRecorded
from ledger.schema.run_entries import RunEvaluated
from ledger.schema.table_metadata import DataMetadata, LabelSpec
from ledger.state.run_state import RunState
from ledger.state.use import list_model_runs
from ledger.store.blobs import Blob
from ledger.tables.inference_table import load_inference_table, resolve_label
from ledger.tables.snapshot import dump_table
from ledger.tables.table import Table


def require_model_runs(view: VerifiedView, model: str) -> list[RunState]:
    """Return the runs of `model` in `view`, or raise InputError if the ledger has no such model."""
    runs = list_model_runs(view.state, model := validate_name(model, "model"))
    if not runs and not view.state.get_model(model).registrations:
        raise InputError(
            f'There is no model "{model[:80]}" in this ledger. `trainledger runs` gives the model of each run.',
            parameter="model",
        )
    return runs


def record_outcomes(session: Session, model: str, request: DataRequest) -> tuple[VerifiedView, OutcomeEntry]:
    """Record the table of `request` as outcomes of `model`, with the run that decided most of its cases."""
    view, sets = _read_decisions(session, model := validate_name(model, "model"))
    runs = require_model_runs(view, model)
    run = _select_current_run(view, model, runs, [item.run for item in sets])
    earlier_entries = list_outcome_entries(runs)
    label = _resolve_label(run, request, earlier_entries)
    weight, _ = resolve_weight_columns(StoredRun(view, run.number), request)
    weight = weight if run.started.body.task == "regression" else None
    table, metadata = load_inference_table(
        request.source,
        (),
        request.options,
        label=label,
        id=_resolve_id_column(run, request),
        group=request.group,
        weight=weight,
        optional_roles=["weight"] if request.weight is None else [],
        explicit_columns=[] if request.label is None else [str(request.label)],
        inherited_source=run.started.body.data.reading if run.started.body.data else None,
    )
    if weight is not None and table.weights is None:
        logger.warning('The table has no column "%s", so each of its outcomes has the weight 1.', weight)
    require_identifiers(table, metadata)
    index = CaseIndex(get_case_keys(table))
    cases = index.find_cases(concatenate_keys(get_case_keys(item.table) for item in sets))
    case_count, matched_mask = len(index.case_keys), cases != NO_MATCH
    matched_count = int(np.count_nonzero(np.bincount(cases[matched_mask])))
    decided_runs = np.repeat(np.array([item.run for item in sets], np.intp), list(map(len, sets)))[matched_mask]
    superseded_count, changed_count = _count_superseded(view, earlier_entries, index, label, table)
    run_number = int(np.bincount(decided_runs).argmax()) if matched_count else run.number
    blob = Blob.from_content(dump_table(table), "rows")
    with session.open_writer() as writer:
        state = read_decision_state(writer.log, model)
        if (current_entries := list_outcome_entries(list_model_runs(state, model))) != earlier_entries:
            current_view = session.wrap_state(writer.log, state, is_complete_log=False, live_runs=())
            superseded_count, changed_count = _count_superseded(current_view, current_entries, index, label, table)
        body = OutcomesRecorded(
            data=metadata,
            matched_count=matched_count,
            unmatched_count=case_count - matched_count,
            repeated_count=len(table) - case_count,
            superseded_count=superseded_count,
            changed_count=changed_count,
        )
        entry = writer.append(body, run_number, {"table": blob})
    with log_recording_failure():
        record_model_results(session, model)
    return view, entry


def _read_decisions(session: Session, model: str) -> tuple[VerifiedView, list[DecisionSet]]:
    """Return a view with every run that `_select_current_run` may select, and the stored decisions of `model`."""
    view = read_decision_view(session, model)
    deployment = view.state.get_model(model).get_effective_deployment(view.today)
    if (deployment is None or deployment.body.run in view.state.runs) and (
        sets := load_model_decisions(view, model).sets
    ):
        return view, sets
    return (view := read_model_view(session, model)), load_model_decisions(view, model).sets


def _select_current_run(view: VerifiedView, model: str, runs: list[RunState], deciding_runs: list[int]) -> RunState:
    """Return the run in use, or else the last of `deciding_runs`, or else the latest run that can decide."""
    candidates = {
        run.number: run
        for run in runs
        if run.stopped
        and run.stopped.body.has_model
        and run.started.body.task in ("binary", "multiclass", "regression")
    }
    if not candidates:
        raise RuleError(f'"{model[:80]}" has no classifier and no regression, so it has no outcomes. Train one first.')
    deployment = view.state.get_model(model).get_effective_deployment(view.today)
    numbers = [*candidates, *deciding_runs, *([deployment.body.run] if deployment else [])]
    return next(candidates[number] for number in reversed(numbers) if number in candidates)


def _resolve_id_column(run: RunState, request: DataRequest) -> Column:
    """Return the identifier column of `request`, or else that of the run's latest outcomes or other table."""
    if request.id is not None:
        return request.id
    tables: list[DataMetadata | None] = [getattr(entry.body, "data", None) for entry in run.entries]
    tables += (entry.body.data for entry in run.list_entries(OutcomesRecorded))
    if names := [table.id_column for table in tables if table and table.id_column]:
        return names[-1]
    raise InputError(t"Name the column that identifies each case with {Parameter('id')}.")


def _resolve_label(run: RunState, request: DataRequest, earlier_entries: list[Entry[OutcomesRecorded]]) -> LabelSpec:
    """Return the label that `run` was trained on, or else that of its model's latest outcomes or its evaluation."""
    started, positive = run.started.body, None if request.positive is None else str(request.positive)
    if positive is not None and started.task != "binary":
        raise InputError(t"Run {run.number} is not a binary classifier. Omit {Parameter('positive')}.")
    if training_label := find_training_label(run, request):
        return training_label
    entries: list[Entry[RunEvaluated | OutcomesRecorded]] = [*run.list_entries(RunEvaluated), *earlier_entries]
    labels = [entry.body.data.label for entry in entries if entry.body.data.label]
    known_label = labels[-1] if labels else None
    column = (known_label and known_label.column) if request.label is None else str(request.label)
    if not column:
        raise InputError(t"Name the column that holds the outcomes, with {Parameter('label')}.")
    if started.task == "regression":
        return LabelSpec(column=column)
    if started.task == "multiclass":
        return infer_supplied_label(request.source, column, column, request.options)
    if positive is None and known_label and len(known_label.classes) == 2:
        return replace(known_label, column=column)
    return resolve_label(request.source, column, positive, request.options)


def _count_superseded(
    view: VerifiedView, earlier_entries: list[OutcomeEntry], index: CaseIndex, label: LabelSpec, table: Table
) -> tuple[int, int]:
    """Return how many cases of `index`, the rows of `table`, have an earlier outcome, and how many a different one."""
    earlier = OutcomeIndex(view, load_outcome_tables(view, earlier_entries))
    earlier_cases = earlier.find_cases(index.case_keys)
    superseded_mask = earlier_cases != NO_MATCH
    earlier_labels, _ = earlier.get_labels(label, is_regression=not label.classes)
    labels = np.asarray(table.y_true)[index.last_rows[superseded_mask]]
    return len(labels), int(np.count_nonzero(labels != earlier_labels[earlier_cases[superseded_mask]]))
