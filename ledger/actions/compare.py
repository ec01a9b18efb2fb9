"""`compare`: finds the rows on which two classifiers decide differently."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from ledger.actions.inference_data import DataRequest, read_inference_data
from ledger.audit.verified_view import VerifiedView
from ledger.backends.base import Capability
from ledger.backends.inputs.run_inputs import open_inputs
from ledger.backends.model import Model
from ledger.backends.model_loading import load_model
from ledger.backends.registry import has_run_capability
from ledger.backends.stored_run import StoredRun
from ledger.errors import Parameter, UnavailableError
from ledger.schema.table_metadata import DataMetadata, LabelSpec
from ledger.tables.parsing.labels import find_class_index
from ledger.tables.table import Table

MAX_LISTED_ROWS = 50


@dataclass(frozen=True)
class DecisionComparison:
    """Of `rows` rows, `differing` were decided differently; `first_rows` are the first of their row numbers.

    `rows_from` names the table that was passed, or the run whose stored rows were used.
    """

    rows_from: str
    rows: int
    differing: int
    first_rows: list[int]


def compare_runs(
    view: VerifiedView, first: int, second: int, request: DataRequest | None
) -> tuple[DecisionComparison | None, str | None]:
    """Return the result of `compare_decisions` and None, or None and the reason why it is unavailable."""
    try:
        return compare_decisions(view, first, second, request), None
    except UnavailableError as error:
        return None, str(error)


def compare_decisions(view: VerifiedView, first: int, second: int, request: DataRequest | None) -> DecisionComparison:
    """Compare runs `first` and `second` at today's thresholds, on the table of `request` or else the rows of `first`.

    Raises:
        UnavailableError: The decisions cannot be compared. The message gives the reason.
    """
    runs = [StoredRun(view, number) for number in (first, second)]
    first_metadata, second_metadata = map(_require_predicting_run, runs)
    if not _has_same_classes(first_metadata.label, second_metadata.label):
        raise UnavailableError("The runs are not classifiers of the same classes.")
    if request:
        datasets = [read_inference_data(run, request, with_labels=False) for run in runs]
        tables, models = [data.table for data in datasets], [data.model for data in datasets]
        rows_from = datasets[0].metadata.reading.file_name or "the given table"
    else:
        tables, rows_from = _load_shared_rows(runs, first_metadata, second_metadata), f"the rows of run {first}"
        models = [load_model(run) for run in runs]
    first_decisions, second_decisions = (
        np.asarray(_compute_decisions(run, model, table, view.today))
        for run, model, table in zip(runs, models, tables, strict=True)
    )
    differing_rows = tables[0].row_numbers[first_decisions != second_decisions]
    return DecisionComparison(rows_from, len(tables[0]), len(differing_rows), differing_rows[:MAX_LISTED_ROWS].tolist())


def _require_predicting_run(run: StoredRun) -> DataMetadata:
    """Return the description of the training data of `run`, provided that it left a model that trainledger can run."""
    stop, metadata = run.state.stop, run.started.data
    if not (has_run_capability(run.state, Capability.PREDICT) and stop and stop.has_model and metadata):
        raise UnavailableError("One of the runs has no model here that could decide.")
    return metadata


def _has_same_classes(first: LabelSpec | None, second: LabelSpec | None) -> bool:
    if not (first and second and first.classes):
        return False
    return [find_class_index(name, second) for name in first.classes] == list(range(len(second.classes)))


def _compute_decisions(run: StoredRun, model: Model, table: Table, as_of: date) -> Any:
    threshold = run.state.get_effective_threshold(as_of)
    return model.predict(table) if threshold is None else model.predict_positive(table, threshold)


def _load_shared_rows(runs: list[StoredRun], first: DataMetadata, second: DataMetadata) -> list[Table]:
    """Return the stored rows of `runs[0]` twice: with the input columns of `first`, and with those of `second`."""
    first_table = open_inputs(runs[0]).load_full_table()
    if set(second.columns) <= set(first.columns):
        columns = {column.name: column for column in first_table.inputs}
        return [first_table, Table(tuple(columns[spec.name] for spec in second.columns), first_table.row_numbers)]
    if first.reading.file_sha256 and first.reading == second.reading:
        second_table = open_inputs(runs[1]).load_full_table()
        if np.array_equal(first_table.row_numbers, second_table.row_numbers):
            return [first_table, second_table]
    raise UnavailableError(
        t"The runs were trained on different columns. Pass a table that has them all, with {Parameter('data')}."
    )
