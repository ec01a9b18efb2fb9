"""`evaluate`: computes the metrics of a run on labelled rows, and records them with those rows."""

import copy
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Any

from ledger.actions.inference_data import DataRequest, read_inference_data
from ledger.actions.recounts import RecountCollector, measure_groups
from ledger.actions.scoped_reads import read_scoped_view
from ledger.actions.session import Session
from ledger.backends.inputs.arrow_inputs import convert_arrow_input
from ledger.backends.inputs.run_inputs import open_inputs
from ledger.backends.model import Model, SuppliedScores, build_prediction_column, require_labels
from ledger.backends.stored_run import StoredRun
from ledger.core.decimals import parse_decimal
from ledger.core.vectors import Vector
from ledger.errors import InputError, Parameter, UnavailableError
from ledger.metrics.drift import compute_drift
from ledger.metrics.fingerprints import compute_fingerprints, compute_frame_fingerprint
from ledger.metrics.group_metrics import MIN_SAMPLE_SIZE, find_disparity
from ledger.metrics.overlap import build_table_overlap, compute_overlap
from ledger.metrics.performance import compute_binary_metrics, compute_multiclass_metrics, compute_regression_metrics
from ledger.options import Number
from ledger.schema.entry import Entry
from ledger.schema.lifecycle_entries import RunStarted
from ledger.schema.metrics import RegressionMetrics, TaskMetrics
from ledger.schema.run_entries import RunEvaluated
from ledger.schema.table_metadata import DataMetadata
from ledger.store.blobs import Blob
from ledger.tables.snapshot import dump_table
from ledger.tables.table import Table, TextColumn
from ledger.tlog.canonical_json import encode_canonical
lazy from ledger.actions.supplied_overlap import compute_supplied_overlap
lazy from ledger.actions.supplied_predictions import encode_predicted_classes

_MAX_VARIANCE_POWER = 3


def evaluate_run(
    session: Session, number: int, request: DataRequest, as_of: date | None, variance_power: Number | None = None
) -> Entry[RunEvaluated]:
    """Evaluate run `number` on the table of `request`, at the threshold of `as_of` (default: today), and record it.

    Overlap and drift are omitted if the training rows are unavailable, and drift if the table supplies the scores.
    `variance_power` selects the deviance of a regression. Default: that of the model's loss.
    """
    view = read_scoped_view(session, number)
    run, as_of = StoredRun(view, number), as_of or view.today
    started, threshold = run.started, run.state.get_effective_threshold(as_of)
    power = _parse_variance_power(run, variance_power, is_supplied=request.scores is not None)
    data = read_inference_data(run, request, with_labels=True)
    table, collector = data.table, RecountCollector()
    with ThreadPoolExecutor(1) as pool:
        training_future = pool.submit(open_inputs(run).load_training_table) if request.scores is None else None
        blob_future = pool.submit(Blob.from_content, dump_table(table), "rows")
        fingerprints_future = pool.submit(compute_fingerprints, [table])
        metrics, predictions, scores = _compute_metrics(started, data.metadata, data.model, table, threshold, power)
        body = RunEvaluated(source="test", data=data.metadata, rows=len(table), as_of=as_of, metrics=metrics)
        if training_future is None:
            body = copy.replace(body, scores_column=table.inputs[-1].name, overlap=compute_supplied_overlap(run, data))
        else:
            with suppress(UnavailableError):
                body = _add_overlap_and_drift(body, training_future.result(), table)
            if started.data and open_inputs(run).is_training_table(table, data.metadata):
                body = copy.replace(body, overlap=build_table_overlap(started.data.rows - started.data.holdout_rows))
    if scores is not None:
        for other_threshold in run.state.list_thresholds_from(view.today):
            if other_threshold != threshold:
                collector.add_recount(table, scores, other_threshold)
    fingerprints = fingerprints_future.result()
    if data.metadata.reading.format == "frame":
        fingerprints += (compute_frame_fingerprint(convert_arrow_input(data.source)),)
    body = copy.replace(body, recounts=tuple(collector.recounts), fingerprints=fingerprints)
    blobs = {"table": blob_future.result(), **collector.build_blobs()}
    if table.groups:
        group_metrics = measure_groups(table, predictions, started.task)
        body = copy.replace(
            body,
            group_column=table.groups.name,
            disparity=find_disparity(group_metrics),
            compared_group_count=sum(group.rows >= MIN_SAMPLE_SIZE for group in group_metrics),
        )
        blobs["groups"] = Blob.from_content(encode_canonical(group_metrics), "rows")
    with session.open_writer() as writer:
        return writer.append(body, number, blobs)


def evaluate_holdout(started: RunStarted, model: Model, training_table: Table, holdout: Table) -> RunEvaluated | None:
    """Return the evaluation of `model` on `holdout`, or None for a binary classifier that has no threshold.

    `as_of` is a placeholder, which is replaced when the stop of the run `started` is recorded.
    """
    if started.data is None or (started.task == "binary" and started.threshold is None):
        return None
    metrics, _, _ = _compute_metrics(started, started.data, model, holdout, started.threshold)
    body = RunEvaluated(source="holdout", data=started.data, rows=len(holdout), as_of=date.min, metrics=metrics)
    body = copy.replace(body, fingerprints=compute_fingerprints([training_table, holdout]))
    return _add_overlap_and_drift(body, training_table, holdout)


def _compute_metrics(
    started: RunStarted,
    metadata: DataMetadata,
    model: Model,
    table: Table,
    threshold: Decimal | None,
    variance_power: float | None = None,
) -> tuple[TaskMetrics, Any, Vector | None]:
    """Return the metrics of `model` on `table` at `threshold`, its predictions, and its scores if it has any."""
    if threshold is None:
        if started.task == "binary":
            raise UnavailableError("This classifier computes no score, so there is no threshold to evaluate it at.")
        return *_measure_predictions(started, metadata, model, table, variance_power), None
    scores, is_probability = model.compute_scores(table), started.scale == "probability"
    metrics = compute_binary_metrics(require_labels(table), scores, threshold, is_probability=is_probability)
    return metrics, scores.is_above(threshold), scores


def _measure_predictions(
    started: RunStarted, metadata: DataMetadata, model: Model, table: Table, variance_power: float | None
) -> tuple[TaskMetrics, Any]:
    """Return the metrics and the predictions of a regression or multi-class `model`. Only the first is weighted."""
    column, y_true = build_prediction_column(started, model, table), require_labels(table)
    if isinstance(column, TextColumn):
        classes = metadata.label.classes if metadata.label else ()
        indices = encode_predicted_classes(column, classes) if isinstance(model, SuppliedScores) else column.codes
        return compute_multiclass_metrics(y_true, indices, classes), indices
    values, power = column.values.to_floats(), model.variance_power if variance_power is None else variance_power
    metrics = compute_regression_metrics(y_true, values, table.weights, exposures=table.exposures, variance_power=power)
    return metrics, values


def _parse_variance_power(run: StoredRun, value: Number | None, *, is_supplied: bool) -> float | None:
    """Return the argument `value`, or else the recorded power if predictions are supplied, or else None."""
    if value is None:
        metrics = run.state.stop.training_metrics if run.state.stop else None
        return metrics.variance_power if is_supplied and isinstance(metrics, RegressionMetrics) else None
    parameter, power = Parameter("variance_power"), parse_decimal(value, "variance_power")
    if run.started.task != "regression":
        raise InputError(t"{parameter} is for a regression, and run {run.number} is not one. Omit it.")
    if power != 0 and not 1 <= power <= _MAX_VARIANCE_POWER:
        raise InputError(t"{parameter} must be 0, or from 1 (Poisson) to {_MAX_VARIANCE_POWER}, got {value}.")
    return float(power)


def _add_overlap_and_drift(body: RunEvaluated, training_table: Table, table: Table) -> RunEvaluated:
    return copy.replace(
        body, overlap=compute_overlap(training_table, table), drift=compute_drift(training_table, table)
    )
