"""The errors, volume and cost of a run at every threshold, counted on rows that the ledger stores."""

from decimal import Decimal
from typing import Literal

from ledger.actions.stored_rows import can_score_training_rows, count_recorded_rows, load_rows_and_model
from ledger.actions.thresholds import parse_objective
from ledger.actions.validation import require_threshold, validate_threshold
from ledger.audit.verified_view import VerifiedView
from ledger.backends.model import require_labels
from ledger.backends.stored_run import StoredRun
from ledger.core.decimals import parse_decimal
from ledger.documents.json_struct import IsoTimestamp, JsonStruct, to_iso_timestamp
from ledger.documents.threshold_choice import CandidateSummary, build_candidate
from ledger.errors import InputError, Parameter, UnavailableError
from ledger.metrics.threshold_search import build_threshold_table
from ledger.options import Number
from ledger.schema.entry import Entry
from ledger.schema.run_entries import RunEvaluated
from ledger.schema.training_metadata import ScoreScale

SAMPLE_SIZE = 200


class RowSet(JsonStruct, frozen=True, kw_only=True):
    """The `rows` that `entry` recorded: an evaluation, or the run's start for its training rows."""

    entry: int
    source: Literal["holdout", "test", "training"]
    file_name: str | None
    rows: int
    overlap_rows: int | None
    recorded_at: IsoTimestamp


class ThresholdCurve(JsonStruct, frozen=True, kw_only=True):
    """The counts on the `rows` of `row_set` that are still stored, of which `positives` have a positive label.

    `candidates` ascend by threshold, and include `current`, `selected` and `best`. They are a sample of the
    `considered` distinct splits, all of which the search for `best` covers.
    """

    run: int
    model: str
    scale: ScoreScale | None
    row_set: RowSet
    rows: int
    positives: int
    candidates: list[CandidateSummary]
    current: CandidateSummary
    selected: CandidateSummary
    best: CandidateSummary | None
    considered: int


def _index_evaluations(run: StoredRun) -> dict[int, Entry[RunEvaluated] | None]:
    """Return the evaluations by entry number, the latest first, and then None for the training rows."""
    evaluations: dict[int, Entry[RunEvaluated] | None] = {
        entry.number: entry for entry in reversed(run.state.list_entries(RunEvaluated))
    }
    return evaluations | ({run.state.started.number: None} if can_score_training_rows(run) else {})


def _build_row_set(run: StoredRun, evaluation: Entry[RunEvaluated] | None) -> RowSet:
    entry = evaluation or run.state.started
    data, overlap = entry.body.data, evaluation.body.overlap if evaluation else None
    return RowSet(
        entry=entry.number,
        source=evaluation.body.source if evaluation else "training",
        file_name=data.reading.file_name if data else None,
        rows=count_recorded_rows(run, evaluation),
        overlap_rows=overlap.rows if overlap else None,
        recorded_at=to_iso_timestamp(entry.timestamp),
    )


def list_row_sets(view: VerifiedView, number: int) -> list[RowSet]:
    """Return the labelled rows of run `number`: its evaluations, the latest first, then its training rows."""
    run = StoredRun(view, number)
    return [_build_row_set(run, evaluation) for evaluation in _index_evaluations(run).values()]


def build_threshold_curve(
    view: VerifiedView,
    number: int,
    *,
    entry: int | None = None,
    threshold: Number | None = None,
    cost_fp: Number | None = None,
    cost_fn: Number | None = None,
    capacity: int | None = None,
) -> ThresholdCurve:
    """Count the errors of run `number` at a sample of thresholds, as `thresholds` does for a table.

    Args:
        view: A view that contains the run.
        number: The number of the run.
        entry: The `entry` of one of `list_row_sets`. Default: the first.
        threshold: The threshold to select. Default: the one in force.
        cost_fp: The cost of a false positive.
        cost_fn: The cost of a false negative.
        capacity: The maximum number of predicted positives of the best threshold.

    Raises:
        InputError: An argument is invalid.
        RuleError: The run has no threshold.
        UnavailableError: The run stores no labelled rows, or the rows or the model were erased.
    """
    run = StoredRun(view, number)
    current_threshold = require_threshold(run.state, view.today)
    cost_fp, cost_fn, capacity = parse_objective(cost_fp, cost_fn, capacity)
    selected_threshold = current_threshold
    if threshold is not None:
        selected_threshold = validate_threshold(run.state, parse_decimal(threshold, "threshold"))
    if not (evaluations := _index_evaluations(run)):
        raise UnavailableError(f"Run {number} has no stored labelled rows. Record some with `trainledger evaluate`.")
    if entry is not None and entry not in evaluations:
        raise InputError(t"{Parameter('entry')} must be an evaluation or the start of run {number}, got {entry}.")
    evaluation = evaluations[entry or next(iter(evaluations))]
    table, model = load_rows_and_model(run, evaluation)
    y_true, scores = require_labels(table), model.compute_scores(table)
    search = build_threshold_table(
        y_true,
        scores,
        current=current_threshold,
        selected=selected_threshold,
        cost_fp=cost_fp,
        cost_fn=cost_fn,
        capacity=capacity,
        is_probability=run.started.scale == "probability",
        sample_size=SAMPLE_SIZE,
    )
    candidates: dict[Decimal, CandidateSummary] = {
        candidate.threshold: build_candidate(candidate) for candidate in search.candidates
    }
    return ThresholdCurve(
        run=number,
        model=run.started.model,
        scale=run.started.scale,
        row_set=_build_row_set(run, evaluation),
        rows=len(table),
        positives=int(y_true.sum()),
        candidates=list(candidates.values()),
        current=candidates[current_threshold],
        selected=candidates[selected_threshold],
        best=candidates[search.best.threshold] if search.best else None,
        considered=search.split_count,
    )
