"""`explain`: finds every recorded decision on one case, with the contributions to its score."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cache
from typing import cast

import numpy as np

from ledger.actions.decisions.case_lines import iter_matching_lines
from ledger.actions.decisions.stored_decisions import DecisionSet, build_decision_set, build_segment_set
from ledger.actions.inference_data import compute_outputs
from ledger.audit.verified_view import VerifiedView
from ledger.backends.model import Explanation, Model, sum_exactly
from ledger.backends.model_loading import load_model
from ledger.backends.stored_run import StoredRun
from ledger.core.arguments import validate_name
from ledger.core.decimals import EXACT
from ledger.core.formula_escaping import unescape_formula
from ledger.core.logger import logger
from ledger.core.normalization import normalize_text
from ledger.errors import EvidenceError, InputError, Parameter, UnavailableError
from ledger.schema.decision_segments import CASES_ROLE, DecisionEntry
from ledger.schema.entry import Entry
from ledger.schema.run_entries import BatchScored, CasesDecided, Decisions
from ledger.state.decision import CaseHistory, Contribution, Decision, Declaration, Prediction
from ledger.state.run_state import RunState
from ledger.state.use import list_decision_entries
from ledger.tables.parsing.declared_times import to_declared_time
from ledger.tables.snapshot import load_rows_by_id
from ledger.tables.table import Table, TextColumn, format_cell

# Another system may compute in 32-bit floats.
_DECLARED_SCORE_TOLERANCE = 1e-6


def explain_case(view: VerifiedView, identifier: str, model: str | None = None) -> CaseHistory:
    """Return the decisions of one model on the case `identifier`.

    An identifier belongs to a model: two models may use the same one for different people.

    Args:
        view: A view that holds every run of `model`, or of any model, that has decisions.
        identifier: The case's identifier, as it was scored or as a CSV score file escapes it.
        model: The model whose batches are read. If None, exactly one model must have scored `identifier`.

    Raises:
        InputError: `model` has no run, no stored batch contains `identifier`, or it matches the cases of
            several models or two different identifiers.
    """
    histories = {
        runs[0].started.body.model: _search_runs(view, runs, identifier) for runs in group_runs_by_model(view, model)
    }
    matches = [name for name, history in histories.items() if history.decisions]
    if len(matches) > 1:
        raise InputError(
            t'{len(matches)} models scored a case with the identifier "{identifier[:80]}", and these may be different '
            t"people: {_format_names(matches)}. Select one with {Parameter('model')}.",
            code="case_in_several_models",
            details={"models": matches},
        )
    erased_count = sum(history.erased_batch_count for history in histories.values())
    erasure_note = f" Erased batches, which cannot be searched: {erased_count}." if erased_count else ""
    if not matches:
        scope = "" if model is None else f" of {_format_names(histories)}"
        raise InputError(
            f'No scored case{scope} has the identifier "{identifier[:80]}".{erasure_note} Check its spelling. '
            "A trial batch decides nothing, and is not searched.",
            parameter="id",
            code="case_not_found",
            details={"erased_count": erased_count or None},
        )
    history = histories[matches[0]]
    if len({decision.identifier for decision in history.decisions}) > 1:
        unescaped = unescape_formula(identifier)
        raise InputError(
            f'"{identifier[:80]}" is the identifier of one case, and is also how a CSV score file writes that of '
            f'another, "{unescaped[:80]}". Pass "\'{identifier[:80]}" for the first, or the unescaped one.',
            parameter="id",
        )
    if erased_count:
        logger.warning("There may have been more decisions on this case.%s", erasure_note)
    return history


def group_runs_by_model(view: VerifiedView, model: str | None) -> list[list[RunState]]:
    """Return the runs of each model, or only those of `model`. Names are compared after normalization."""
    runs_by_model = defaultdict[str, list[RunState]](list)
    normalize = cache(normalize_text)
    for run in view.state.runs.values():
        runs_by_model[normalize(run.started.body.model)].append(run)
    if model is None:
        return list(runs_by_model.values())
    name = validate_name(model, "model")
    if normalize_text(name) not in runs_by_model:
        raise InputError(
            t"{Parameter('model', name)} names no model that has a run. `trainledger runs` lists each run's model."
        )
    return [runs_by_model[normalize_text(name)]]


def _format_names(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _search_runs(view: VerifiedView, runs: Iterable[RunState], identifier: str) -> CaseHistory:
    """Return the decisions on `identifier` in the batches of `runs`. A trial batch has no decisions."""
    decisions: list[Decision | Prediction] = []
    erased_count = 0
    for run_state in runs:
        if len(run_state.entries) <= 2:  # Only a start and a stop, like most runs.
            continue
        run = StoredRun(view, run_state.number)
        matches: list[tuple[Entry[Decisions], DecisionSet, str]] = []
        for batch in list_decision_entries(run_state):
            if batch.body.is_trial:
                continue
            try:
                content = run.load_blob("table" if isinstance(batch.body, BatchScored) else CASES_ROLE, batch)
            except UnavailableError:
                erased_count += 1
                continue
            for spelling in dict.fromkeys((identifier, unescape_formula(identifier))):
                matches += ((*match, spelling) for match in _find_rows(view, run, batch, content, spelling))
        model = None
        with suppress(UnavailableError):  # Only the contributions need the model.
            model = load_model(run) if any(rows.table.inputs for _, rows, _ in matches) else None
        for entry, rows, spelling in matches:
            decisions += _explain_rows(view, run, model if rows.table.inputs else None, entry, rows, spelling)
    return CaseHistory(sorted(decisions, key=lambda decision: (decision.batch.number, decision.row)), erased_count)


def _find_rows(
    view: VerifiedView, run: StoredRun, batch: Entry[Decisions], content: bytes, identifier: str
) -> Iterator[tuple[Entry[Decisions], DecisionSet]]:
    """Yield the rows with `identifier` in `content`, the blob of `batch`, after the entry that recorded them."""
    if isinstance(batch.body, BatchScored):
        if len(table := load_rows_by_id(content, identifier)):
            yield batch, build_decision_set(run, cast("Entry[BatchScored]", batch), table)
        return
    for _, line, cases in iter_matching_lines(content, identifier):
        entry = read_segment_entry(view, cast("DecisionEntry", batch), line.entry)
        yield entry, build_segment_set(run, entry, cases)


def read_segment_entry(view: VerifiedView, segment: DecisionEntry, number: int) -> DecisionEntry:
    """Return entry `number`, which a stored line of `segment` names. Raises EvidenceError unless it is part of it."""
    if view.read_entry and min(segment.body.authors) <= number <= segment.number:
        entry = view.read_entry(number)
        if isinstance(entry.body, CasesDecided) and entry.run == segment.run:
            return cast("DecisionEntry", entry)
    raise EvidenceError(
        f"The stored decisions of entry {segment.number} name entry {number}, which does not hold them."
    )


def _explain_rows(
    view: VerifiedView, run: StoredRun, model: Model | None, batch: Entry[Decisions], rows: DecisionSet, identifier: str
) -> Iterator[Decision | Prediction]:
    """Yield the decision or the prediction for each of `rows`, which are those of `batch` that have `identifier`."""
    table, outputs = rows.table, rows.outputs
    for index, row_number in enumerate(table.row_numbers.tolist()):
        value = (
            str(format_cell(outputs, index)) if isinstance(outputs, TextColumn) else outputs.values.get_decimal(index)
        )
        declared = _get_declaration(view, batch, rows, index)
        is_explained = model is not None and (not declared or _is_model_output(run, model, table, index, value))
        explanation = model.explain_row(table, index) if model and is_explained else None
        threshold = declared.period.threshold if declared else batch.body.threshold
        if threshold is not None and isinstance(value, Decimal):
            terms = _add_rounding_term(explanation, None if run.started.scale == "probability" else value)
            yield Decision(identifier, run.state, batch, row_number, value, threshold, *terms, declared, is_explained)
            continue
        exposure = None if table.exposures is None else Decimal(repr(table.exposures[index].item()))
        is_multiplicative = model is not None and model.has_log_link
        terms = _add_rounding_term(
            explanation, None if isinstance(value, str) or is_multiplicative or exposure else value
        )
        yield Prediction(
            identifier, run.state, batch, row_number, value, *terms, exposure, is_multiplicative, declared, is_explained
        )


def _get_declaration(view: VerifiedView, batch: Entry[Decisions], rows: DecisionSet, index: int) -> Declaration | None:
    if rows.external is None or not isinstance(batch.body, BatchScored) or batch.body.declared is None:
        return None
    periods = batch.body.declared.periods
    return Declaration(
        periods[rows.external.find_period_indices(periods)[index]],
        to_declared_time(int(rows.external.get_microseconds()[index]), view.state.timezone),
        None if rows.decisions is None else bool(rows.decisions[index]),
    )


def _is_model_output(run: StoredRun, model: Model, table: Table, index: int, value: Decimal | str) -> bool:
    """Return whether `model` gives the declared `value` for the row `index`. If not, its terms explain nothing."""
    row = table.take(np.array([index]))
    try:
        output = compute_outputs(run.started, model, row)
    except InputError:
        return False
    if isinstance(output, TextColumn):
        return format_cell(output, 0) == value
    return math.isclose(output.values.to_floats()[0], float(value), rel_tol=_DECLARED_SCORE_TOLERANCE, abs_tol=1e-12)


def _add_rounding_term(
    explanation: Explanation | None, score: Decimal | None
) -> tuple[tuple[Contribution, ...] | None, Decimal | None, Decimal | None]:
    """Return the contributions and the bias of `explanation`, and their total.

    An estimator sums in binary floating point. Its rounding error becomes one more contribution, so that the total
    equals `score` exactly. `score` is None if the terms sum to something else, such as the log-odds.
    """
    if explanation is None:
        return None, None, None
    contributions, bias = explanation
    total = sum_exactly([bias, *(contribution.amount for contribution in contributions)])
    if score is None or score == total:
        return contributions, bias, total
    return (*contributions, Contribution("rounding", None, EXACT.subtract(score, total), None, "rounding")), bias, score
