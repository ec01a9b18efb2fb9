"""The distributions that a run's decisions are compared with, and the PSI of bin counts against them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ledger.actions.inference_data import compute_outputs
from ledger.audit.verified_view import VerifiedView
from ledger.backends.inputs.run_inputs import open_inputs
from ledger.backends.model import Model
from ledger.backends.model_loading import load_model
from ledger.backends.stored_run import StoredRun
from ledger.errors import InputError, RuleError, UnavailableError
from ledger.metrics.drift import compute_psi
from ledger.metrics.drift_bins import ColumnBins, fit_bins
from ledger.schema.monitoring_entries import DRIFT_REFERENCE_ROLE, DriftResult, RunMonitored, ScoreReference
from ledger.schema.run_entries import RunEvaluated
from ledger.schema.table_metadata import ColumnDrift
from ledger.state.run_state import RunState
from ledger.tables.arrays import map_columns
from ledger.tables.table import Column, Table

# A statistic of fewer rows would disclose their values in an entry, which cannot be erased.
MIN_RECORDED_ROWS = 5
MAX_SCORED_ROWS = 50_000
MIN_HOLDOUT_ROWS = 30
MAX_IN_SAMPLE_PSI = 0.1

type BinCounts = list[NDArray[Any]]  # Of the score, then of each feature.


class DriftReference(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The bins of the score and the features of `run`. `evaluation` is the entry that supplied the scores, if any."""

    run: int
    features: tuple[ColumnBins, ...] = ()
    score: ColumnBins | None = None
    score_reference: ScoreReference | None = None
    is_score_checked: bool = True
    evaluation: int | None = None

    def count_rows(self, outputs: Column | None, inputs: Sequence[Column], row_count: int) -> BinCounts:
        """Return the bin counts of `row_count` decisions. A column that they lack has only zeros."""
        inputs_by_name = {column.name: column for column in inputs}

        def count_column(pair: tuple[ColumnBins | None, Column | None]) -> NDArray[Any]:
            bins, column = pair
            counts = bins.count_rows(column) if bins and column else None
            return np.zeros(len(bins.counts) if bins else 0, np.int64) if counts is None else counts

        pairs = [(self.score, outputs), *((bins, inputs_by_name.get(bins.name)) for bins in self.features)]
        return map_columns(count_column, pairs, row_count)

    def measure_drift(self, counts: BinCounts) -> DriftResult | None:
        """Return the PSI of the decisions with these `counts`, or None if there is none to record."""
        row_counts = [int(column_counts.sum()) for column_counts in counts]
        if max(row_counts) < MIN_RECORDED_ROWS:
            return None
        score_psi, *feature_psis = (
            compute_psi(np.array([bins.counts, column_counts])) if bins and row_count >= MIN_RECORDED_ROWS else None
            for bins, column_counts, row_count in zip((self.score, *self.features), counts, row_counts, strict=True)
        )
        features = zip(self.features, feature_psis, strict=True)
        return DriftResult(
            row_count=max(row_counts),
            score_psi=score_psi,
            score_reference=None if score_psi is None else self.score_reference,
            is_score_checked=self.is_score_checked,
            features=tuple(ColumnDrift(bins.name, psi) for bins, psi in features if psi is not None),
        )


def load_cache[T](view: VerifiedView, run: RunState, role: str, value_type: type[T]) -> T | None:
    """Return the latest blob with `role` among the results of `run`, or None if there is none or it was erased."""
    entry = next((entry for entry in reversed(run.list_entries(RunMonitored)) if role in entry.blobs), None)
    if entry is None or run.find_erasure(entry.blobs[role], after=entry.number):
        return None
    return view.load_json_blob(entry.blobs[role], value_type)


def load_reference(view: VerifiedView, run: RunState) -> DriftReference | None:
    """Return the stored reference of `run`, unless the evaluation that supplied it has been voided."""
    reference = load_cache(view, run, DRIFT_REFERENCE_ROLE, DriftReference)
    return None if reference is None or reference.evaluation in view.state.voids else reference


def build_reference(run: StoredRun) -> DriftReference | None:
    """Return the reference from the training rows or, without them, from the first evaluation of an external run."""
    with suppress(UnavailableError):
        return _build_training_reference(run)
    for entry in run.state.list_entries(RunEvaluated):
        if entry.body.rows >= MIN_HOLDOUT_ROWS and (entry.body.scores_column or run.started.source == "track"):
            with suppress(UnavailableError):
                table = run.load_table(entry)
                outputs = (
                    table.inputs[-1]
                    if entry.body.scores_column
                    else _compute_sample_outputs(run, load_model(run), table)
                )
                return DriftReference(
                    run=run.number, score=fit_bins(outputs), score_reference="evaluation", evaluation=entry.number
                )
    return None


def _build_training_reference(run: StoredRun) -> DriftReference:
    """A model that overfits scores its training rows unlike any others, so its holdout rows are used instead."""
    inputs = open_inputs(run)
    table = inputs.load_training_table()
    features = tuple(map_columns(fit_bins, table.inputs, len(table)))
    try:
        model = load_model(run)
        score = fit_bins(_compute_sample_outputs(run, model, table))
        has_holdout = run.started.data is not None and run.started.data.holdout_rows >= MIN_HOLDOUT_ROWS
        holdout_outputs = _compute_sample_outputs(run, model, inputs.load_holdout_table()) if has_holdout else None
    except InputError, RuleError, UnavailableError:
        return DriftReference(run=run.number, features=features)
    if holdout_outputs and compute_psi(np.array([score.counts, score.count_rows(holdout_outputs)])) > MAX_IN_SAMPLE_PSI:
        return DriftReference(
            run=run.number, features=features, score=fit_bins(holdout_outputs), score_reference="holdout"
        )
    return DriftReference(
        run=run.number, features=features, score=score, score_reference="training", is_score_checked=has_holdout
    )


def _compute_sample_outputs(run: StoredRun, model: Model, table: Table) -> Column:
    """Return the scores or the predictions of at most `MAX_SCORED_ROWS` evenly spaced rows of `table`."""
    if len(table) > MAX_SCORED_ROWS:
        table = table.take(np.linspace(0, len(table) - 1, MAX_SCORED_ROWS).astype(np.intp))
    return compute_outputs(run.started, model, table)
