"""The columns of each result that converts to a DataFrame or a table file."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from ledger.core.decimals import format_decimal
from ledger.documents.json_struct import JsonValue, to_json_value
lazy from ledger.documents.attachment_summaries import AttachmentList
lazy from ledger.documents.log_entries import EntryList
lazy from ledger.documents.model_inventory import FindingList, ModelList
lazy from ledger.documents.record import Record
lazy from ledger.documents.replay_summaries import Replay
lazy from ledger.documents.run_comparison import RunComparison
lazy from ledger.documents.run_metrics import RunList
lazy from ledger.documents.threshold_choice import ThresholdChoice
lazy from ledger.documents.worksheet import TrainingWorksheet

type Columns = dict[str, list[Any]]


def _build_columns[T](rows: Sequence[T], /, **getters: Callable[[T], object]) -> Columns:
    return {name: list(map(get_value, rows)) for name, get_value in getters.items()}


def build_run_columns(run_list: RunList) -> Columns:
    """Return the columns of `run_list`, with one named "metrics.NAME" for each metric and "tags.KEY" for each tag."""
    columns = _build_columns(
        run_list.runs,
        run=lambda run: run.run,
        model=lambda run: run.model,
        algorithm=lambda run: run.algorithm,
        trained_by=lambda run: run.trained_by,
        started_at=lambda run: run.started_at,
        started_on=lambda run: run.started_on,
        rows=lambda run: run.rows,
        learning_rate=lambda run: run.learning_rate,
        stop_reason=lambda run: run.stop and run.stop.reason,
        stop_epoch=lambda run: run.stop and run.stop.epoch,
        stop_errors=lambda run: run.stop and run.stop.errors,
        threshold=lambda run: run.threshold,
        mlflow_user=lambda run: run.imported and run.imported.user,
        mlflow_started_at=lambda run: run.imported and run.imported.started_at,
        parent_run=lambda run: run.parent_run,
        metrics_source=lambda run: run.metrics_source,
    )
    for field_name in ("metrics", "tags"):
        mappings = [getattr(run, field_name) for run in run_list.runs]
        for key in dict.fromkeys(key for mapping in mappings for key in mapping):
            columns[f"{field_name}.{key}"] = [mapping.get(key) for mapping in mappings]
    return columns


def build_attachment_columns(attachment_list: AttachmentList) -> Columns:
    names = (
        "attachment",
        "entry",
        "model",
        "run",
        "file_name",
        "title",
        "size",
        "sha256",
        "by",
        "recorded_at",
        "status",
    )
    return {name: [getattr(attachment, name) for attachment in attachment_list.attachments] for name in names}


def build_entry_columns(entry_list: EntryList) -> Columns:
    return _build_columns(
        entry_list.entries,
        number=lambda entry: entry.number,
        kind=lambda entry: entry.kind,
        run=lambda entry: entry.run,
        at=lambda entry: entry.at,
        actor=lambda entry: entry.actor,
        account=lambda entry: entry.account,
        host=lambda entry: entry.host,
        summary=lambda entry: entry.summary,
        voided_by=lambda entry: entry.voided_by,
        database_role=lambda entry: entry.database_role,
    )


def build_replay_columns(replays: list[Replay]) -> Columns:
    return _build_columns(
        replays,
        run=lambda replay: replay.run,
        verdict=lambda replay: replay.verdict,
        detail=lambda replay: replay.detail,
        epochs_compared=lambda replay: replay.epochs_compared,
        largest_difference=lambda replay: replay.largest_difference,
        decisions_changed=lambda replay: replay.decisions_changed,
    )


def build_threshold_columns(choice: ThresholdChoice) -> Columns:
    return _build_columns(
        choice.candidates,
        threshold=lambda candidate: candidate.threshold,
        flagged=lambda candidate: candidate.flagged,
        fp=lambda candidate: candidate.fp,
        fn=lambda candidate: candidate.fn,
        cost=lambda candidate: candidate.cost,
        current=lambda candidate: candidate == choice.current,
        best=lambda candidate: candidate == choice.best,
    )


def build_finding_columns(finding_list: FindingList) -> Columns:
    return _build_columns(
        finding_list.findings,
        finding=lambda finding: finding.finding,
        status=lambda finding: finding.status,
        severity=lambda finding: finding.severity,
        run=lambda finding: finding.run,
        model=lambda finding: finding.model,
        owner=lambda finding: finding.owner,
        due_on=lambda finding: finding.due_on,
        age_days=lambda finding: finding.age_days,
        overdue=lambda finding: finding.overdue,
        title=lambda finding: finding.title,
    )


def build_model_columns(model_list: ModelList) -> Columns:
    return _build_columns(
        model_list.models,
        model=lambda model: model.model,
        owner=lambda model: model.description and model.description.owner,
        purpose=lambda model: model.description and model.description.purpose,
        tier=lambda model: model.description and model.description.tier,
        run=lambda model: model.run,
        threshold=lambda model: model.threshold,
        approval=lambda model: model.approval and model.approval.status,
    )


def build_worksheet_columns(worksheet: TrainingWorksheet) -> Columns:
    steps = worksheet.rows
    columns = _build_columns(
        steps,
        epoch=lambda step: step.epoch,
        row=lambda step: step.row,
        sum=lambda step: step.sum,
        answer=lambda step: step.answer,
        truth=lambda step: step.truth,
        error=lambda step: step.error,
    )
    for index, feature in enumerate(worksheet.features):
        columns[f"weight {feature}"] = [step.weights[index] for step in steps]
    return columns | {"bias": [step.bias for step in steps]}


def format_worksheet_columns(worksheet: TrainingWorksheet) -> tuple[Columns, list[str]]:
    """Return the columns of `worksheet` with its decimals as strings, and the names of those columns."""
    columns = build_worksheet_columns(worksheet)
    decimal_names = [name for name in columns if name in ("sum", "bias") or name.startswith("weight ")]
    format_cached = cache(format_decimal)  # A weight repeats until the next update.
    return columns | {name: list(map(format_cached, columns[name])) for name in decimal_names}, decimal_names


def build_comparison_columns(comparison: RunComparison) -> Columns:
    """Return a row of JSON values for each property that either run has, and for each parameter that differs."""
    first, second = comparison.runs
    first_values, second_values = _collect_properties(first), _collect_properties(second)
    pairs = {name: (value, second_values[name]) for name, value in first_values.items()}
    first_params, second_params = first.params or {}, second.params or {}
    for name in sorted(first_params | second_params):
        if first_params.get(name) != second_params.get(name):
            pairs[f"param {name}"] = first_params.get(name), second_params.get(name)
    pairs = {name: pair for name, pair in pairs.items() if pair != (None, None)}
    return {
        "fact": list(pairs),
        "first": [first_value for first_value, _ in pairs.values()],
        "second": [second_value for _, second_value in pairs.values()],
        "same": [first_value == second_value for first_value, second_value in pairs.values()],
    }


def _collect_properties(record: Record) -> dict[str, JsonValue]:
    data, stop, training, test = record.data, record.stop, record.training_figures, record.measured
    binary_training = training if training and training.task == "binary" else None
    binary_test = test if test and test.task == "binary" else None
    steps = record.preparation.steps if record.preparation else []
    properties = {
        "model": record.model,
        "algorithm": record.algorithm,
        "trained_by": record.trained_by,
        "started_on": record.started_on,
        "file_name": data and data.file_name,
        "rows": data and data.rows,
        "table_sha256": data and data.table_sha256,
        "holdout": data and (data.holdout or (data.cutoff and f"{data.split_by} from {data.cutoff}")),
        "features": record.features and len(record.features),
        "standardized": any(step.kind == "standardize" for step in steps),
        "learning_rate": record.learning_rate,
        "initial_weights_origin": record.initial_weights_origin,
        "initial_weights": record.initial_weights,
        "initial_bias": record.initial_bias,
        "row_order": record.row_order,
        "seed": record.seed,
        "stop_reason": stop and stop.reason,
        "stop_epoch": stop and stop.epoch,
        "stop_best_epoch": stop and stop.best_epoch,
        "stop_reason_unreliable": (stop and stop.is_reason_unreliable) or None,
        "best_params": record.search and record.search.best_params,
        "stop_errors": stop and stop.errors,
        "final_weights": record.final_weights,
        "final_bias": record.final_bias,
        "threshold": record.threshold,
        "training_threshold": binary_training and binary_training.threshold,
        "training_fp": binary_training and binary_training.confusion.fp,
        "training_fn": binary_training and binary_training.confusion.fn,
        "test_source": test and test.source,
        "test_rows": test and test.rows,
        "test_threshold": test and test.threshold,
        "test_accuracy": test.accuracy if test and test.task != "regression" else None,
        "test_auc": binary_test and binary_test.auc,
        "test_average_precision": binary_test and binary_test.average_precision,
        "test_rmse": test.rmse if test and test.task == "regression" else None,
        "test_fp": binary_test and binary_test.confusion.fp,
        "test_fn": binary_test and binary_test.confusion.fn,
    }
    return {name: to_json_value(value) for name, value in properties.items()}
