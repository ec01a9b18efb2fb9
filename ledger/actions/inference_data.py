"""Reads a table for a recorded run, together with the model that scores it."""

import copy
from dataclasses import dataclass

import numpy as np

from ledger.actions.validation import require_model
from ledger.backends.base import Capability
from ledger.backends.inputs.run_inputs import open_inputs
from ledger.backends.model import Model, SuppliedScores, build_prediction_column, get_classes
from ledger.backends.model_loading import load_model
from ledger.backends.registry import has_capability
from ledger.backends.stored_run import StoredRun
from ledger.core.logger import logger
from ledger.errors import InputError, Parameter, RuleError, TableError
from ledger.options import Column, TableSource
from ledger.schema.lifecycle_entries import RunStarted
from ledger.schema.run_entries import RunEvaluated
from ledger.schema.table_metadata import ColumnSpec, DataMetadata, LabelSpec, ReadOptions
from ledger.state.run_state import RunState
from ledger.tables.arrays import get_byte_lengths
from ledger.tables.inference_table import load_inference_table, resolve_label
from ledger.tables.parsing.labels import find_class_index
from ledger.tables.preprocessing.encoding import find_unseen_categories
from ledger.tables.table import Column as TableColumn
from ledger.tables.table import NumberColumn, Table, TextColumn
lazy from ledger.actions.supplied_predictions import infer_supplied_label, validate_predicted_classes
lazy from ledger.backends.inputs.input_layout import MAX_SPARSE_CELLS, MAX_SPARSE_COLUMNS, to_data_frame

# The name of the label column in a table that is made of (X, y).
Y_COLUMN = "(y)"


@dataclass(frozen=True, kw_only=True)
class DataRequest:
    """A table in `source`, read with `options`, and the roles of its columns.

    `scores` names a column that holds the scores or the predictions of a model that trainledger cannot run.
    `weight` and `exposure` default to the columns that the run was trained with.
    """

    source: TableSource
    options: ReadOptions
    label: Column | None = None
    positive: object = None
    id: Column | None = None
    group: Column | None = None
    scores: Column | None = None
    weight: Column | None = None
    exposure: Column | None = None
    is_external: bool = False  # Another system ran the model, so `scores` is accepted for any run.


@dataclass(frozen=True)
class InferenceData:
    """The rows of a request, their description for an entry, and the model that scores them.

    `source` is the file or the DataFrame that they were read from.
    """

    source: TableSource
    table: Table
    metadata: DataMetadata
    model: Model


def read_inference_data(
    run: StoredRun, request: DataRequest, *, with_labels: bool, model: Model | None = None
) -> InferenceData:
    """Read the table of `request` as `run` read its training table, including the label if `with_labels`.

    `model` is the model of `run`, if it is loaded already.

    Raises:
        RuleError: `run` has no model, no label, or needs its scores in a column.
        InputError: `request` does not suit `run`, or the table is malformed.
    """
    require_model(run.state)
    task, training_metadata = run.started.task, run.started.data
    if with_labels and task not in ("binary", "multiclass", "regression"):
        raise RuleError(f"Run {run.number} learned no single label ({task}), so it has no errors to measure.")
    request = _convert_arrays(run, request)
    model, columns = resolve_model(run, request.scores, model, is_external=request.is_external)
    weight, exposure = resolve_weight_columns(run, request)
    table, metadata = load_inference_table(
        request.source,
        columns,
        request.options,
        label=_resolve_label(run, request) if with_labels else None,
        id=training_metadata.id_column if training_metadata and request.id is None else request.id,
        is_id_optional=request.id is None,
        group=request.group,
        weight=weight if with_labels else None,
        exposure=exposure,
        optional_roles=() if with_labels and task == "regression" else ("weight", "exposure"),
        training_metadata=training_metadata if request.scores is None else None,
        explicit_columns=[str(column) for column in (request.label, request.scores) if column is not None],
    )
    if request.scores is not None:
        _validate_scores(table, metadata)
        if task == "multiclass":
            validate_predicted_classes(
                table, metadata, metadata.label.classes if metadata.label else get_classes(run.started)
            )
    if exposure is not None and table.exposures is None:
        logger.warning('The table has no column "%s", so each prediction is for one unit of exposure.', exposure)
    unseen = find_unseen_categories(table, model.encoding) if model.encoding else ()
    return InferenceData(request.source, table, copy.replace(metadata, unseen=unseen), model)


def resolve_model(
    run: StoredRun, scores_column: Column | None, model: Model | None = None, *, is_external: bool = False
) -> tuple[Model, tuple[ColumnSpec, ...]]:
    """Return the model of `run` and its input columns, or a stand-in that reads `scores_column`."""
    started = run.started
    if scores_column is None:
        model = model or load_model(run)
        if not (started.data and started.data.columns):
            raise RuleError(
                t"Run {run.number} was not fitted on a table. "
                t"Put its scores in a column, and name it with {Parameter('scores')}."
            )
        return model, started.data.columns
    has_outputs = (
        started.threshold is not None
        or run.state.initial_threshold is not None
        or started.task in ("regression", "multiclass")
    )
    if (has_capability(started, Capability.PREPARED_TABLE) and not is_external) or not has_outputs:
        raise InputError(
            t"{Parameter('scores')} is for a classifier or a regression that was trained outside `train`, "
            t"and run {run.number} is not one."
        )
    return SuppliedScores(), (
        ColumnSpec(name=str(scores_column), kind="category" if started.task == "multiclass" else "float"),
    )


def resolve_weight_columns(run: StoredRun, request: DataRequest) -> tuple[Column | None, Column | None]:
    """Return the weight column and the exposure column of `request`, or else those of training."""
    started = run.started
    for name, column in (("weight", request.weight), ("exposure", request.exposure)):
        if column is not None and started.task != "regression":
            raise InputError(t"{Parameter(name)} is for a regression, and run {run.number} is not one. Omit it.")
    weight, exposure = (started.data.weight_column, started.data.exposure_column) if started.data else (None, None)
    if request.exposure is not None and exposure is None and has_capability(started, Capability.PREPARED_TABLE):
        raise InputError(
            t"Run {run.number} was trained without an exposure, so it predicts no rate. Omit {Parameter('exposure')}."
        )
    return (
        weight if request.weight is None else request.weight,
        exposure if request.exposure is None else request.exposure,
    )


def compute_outputs(started: RunStarted, model: Model, table: Table) -> TableColumn:
    """Return the scores of `table` if the run `started` is a binary classifier, and otherwise its predictions."""
    if started.task == "binary":
        return NumberColumn("score", model.compute_scores(table))
    return build_prediction_column(started, model, table)


def require_identifiers(table: Table, metadata: DataMetadata) -> TextColumn:
    """Return the identifier column of `table`, which must exist and have no blank cell."""
    if (ids := table.ids) is None:
        raise InputError(
            t"Name the column that identifies each case with {Parameter('id')}, so that its decision can be explained."
        )
    if (blank_mask := (get_byte_lengths(ids.keys) == 0)[ids.codes]).any():
        raise TableError(
            f"{metadata.reading.file_name or 'The table'}, row {table.row_numbers[blank_mask.argmax()]}, column "
            f'"{ids.name}": the identifier is blank, so this case could not be looked up. Fill in the cell.'
        )
    return ids


def _validate_scores(table: Table, metadata: DataMetadata) -> None:
    """Raise TableError at the first missing or non-finite value in the last input column of `table`."""
    if not isinstance(column := table.inputs[-1], NumberColumn):
        return
    invalid_mask = ~np.isfinite(column.values.to_floats())
    if column.missing_mask is not None:
        invalid_mask |= column.missing_mask
    if invalid_mask.any():
        file_name, row_number = metadata.reading.file_name or "The table", table.row_numbers[invalid_mask.argmax()]
        raise TableError(
            f'{file_name}, row {row_number}, column "{column.name}": the score is not a finite number. '
            "Correct the cell, or remove the row."
        )


def _convert_arrays(run: StoredRun, request: DataRequest) -> DataRequest:
    """Return `request` with an array, a list or (X, y) as a DataFrame. A file or a DataFrame is left as it is."""
    source = request.source
    if not isinstance(source, tuple | list) and (hasattr(source, "columns") or not hasattr(source, "shape")):
        return request
    X, y = source if isinstance(source, tuple) and len(source) == 2 else (source, None)
    if (frame := to_data_frame(X)) is None:
        raise InputError(
            t"{Parameter('data')} must be a file, a DataFrame, an array, or (X, y). "
            t"A sparse X may have {MAX_SPARSE_COLUMNS:,} columns and {MAX_SPARSE_CELLS:,} cells."
        )
    if y is not None and np.size(y) != len(frame):
        raise InputError(
            f"X has {len(frame):,} rows, and y has {np.size(y):,} labels. Pass one label for each row.",
            parameter="data",
        )
    if request.scores is None:
        frame = open_inputs(run).match_columns(frame, has_column_names=hasattr(X, "columns"))
    if y is None:
        return copy.replace(request, source=frame)
    return copy.replace(request, source=frame.assign(**{Y_COLUMN: np.asarray(y).ravel()}), label=Y_COLUMN)


def find_training_label(run: RunState, request: DataRequest) -> LabelSpec | None:
    """Return the label that `run` was trained on, if it recorded one, in the label column of `request`."""
    if (data := run.started.body.data) is None or (label := data.label) is None:
        return None
    if request.positive is not None and (
        len(label.classes) != 2 or find_class_index(str(request.positive), label) != 1
    ):
        raise InputError(t"The positive class of run {run.number} was fixed in training. Omit {Parameter('positive')}.")
    return label if request.label is None else copy.replace(label, column=str(request.label))


def _resolve_label(run: StoredRun, request: DataRequest) -> LabelSpec:
    """Return the label of the training data, or else that of `request`, or else that of the latest evaluation."""
    if training_label := find_training_label(run.state, request):
        return training_label
    positive = None if request.positive is None else str(request.positive)
    if run.started.task != "binary":
        return _resolve_external_label(run, request)
    if request.label is not None:
        return resolve_label(request.source, request.label, positive, request.options)
    evaluation = run.state.get_latest(RunEvaluated)
    if evaluation is None or (previous_label := evaluation.body.data.label) is None:
        raise InputError(t"Name the column that holds the true labels, with {Parameter('label')}.")
    if positive is None:
        return previous_label
    return resolve_label(request.source, previous_label.column, positive, request.options)


def _resolve_external_label(run: StoredRun, request: DataRequest) -> LabelSpec:
    """Return the label of a regression or multi-class `run` that recorded no training data."""
    if request.positive is not None:
        raise InputError(t"Run {run.number} is not a binary classifier. Omit {Parameter('positive')}.")
    evaluation = run.state.get_latest(RunEvaluated)
    previous_label = evaluation.body.data.label if evaluation else None
    column = previous_label.column if request.label is None and previous_label else request.label
    if column is None:
        raise InputError(t"Name the column that holds the true labels, with {Parameter('label')}.")
    if run.started.task == "regression" or request.scores is None:
        return LabelSpec(column=str(column))
    return infer_supplied_label(request.source, column, request.scores, request.options)
