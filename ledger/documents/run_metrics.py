"""The headline metrics of a run, and the list of runs that shows them."""

from collections.abc import Iterable
from datetime import date
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from ledger.documents.json_struct import JsonStruct
from ledger.documents.metric_summaries import build_binary_summary, get_metric_value
from ledger.documents.run_summary import RunSummary, build_run_summary
from ledger.documents.search_summary import decode_typed_values
from ledger.schema.metrics import BinaryMetrics, ConfusionMatrix, Metric
from ledger.schema.run_entries import RunEvaluated
from ledger.state.ledger_state import LedgerState
from ledger.state.run_state import RunState

type MetricSource = Literal["holdout", "test", "training", "declared"]
type MetricValues = dict[str, float | None]

_THRESHOLD_METRICS = ("accuracy", "precision", "recall", "fpr", "f1")


class ListedRun(RunSummary, frozen=True, kw_only=True):
    """`metrics` are measured on the rows that `metrics_source` names, or declared by the user."""

    tags: dict[str, str]
    parent_run: int | None
    metrics: MetricValues
    metrics_source: MetricSource | None


class RunList(JsonStruct, frozen=True, kw_only=True):
    runs: list[ListedRun]


def build_run_list(state: LedgerState, runs: Iterable[RunState], as_of: date) -> RunList:
    listed_runs = []
    for run in runs:
        body, (source, metrics) = run.started.body, get_run_metrics(run, as_of)
        summary = asdict(build_run_summary(state, run, as_of))
        listed_runs.append(
            ListedRun(**summary, tags=body.tags, parent_run=body.parent_run, metrics=metrics, metrics_source=source)
        )
    return RunList(runs=listed_runs)


def get_run_metrics(run: RunState, as_of: date) -> tuple[MetricSource | None, MetricValues]:
    """Return the metrics of the latest evaluation of `run`, or else its training metrics, or else its declared ones.

    A metric that depends on the threshold is left out unless it was counted at the one in force on `as_of`.
    """
    if evaluation := run.get_latest(RunEvaluated):
        return evaluation.body.source, get_evaluation_metrics(run, evaluation.body, as_of)
    if (stop := run.stop) is None:
        return None, {}
    if (matrix := stop.training_confusion) and (shift := run.get_effective_shift(as_of)):
        impacts = (impact for impact in shift.body.impacts if impact.rows == "training" and not impact.is_partial)
        matrix = None if matrix.weighted else next((impact.after for impact in impacts), None)
    if metrics := _compute_rates(matrix) if matrix else _get_values(stop.training_metrics):
        return "training", metrics
    declared = decode_typed_values(stop.metrics or {})
    metrics = {name: value for name, value in declared.items() if type(value) in (int, float)}
    return "declared" if metrics else None, metrics


def get_evaluation_metrics(run: RunState, evaluation: RunEvaluated, as_of: date) -> MetricValues:
    """Return the metrics of `evaluation`, the latest one of `run`, at the threshold in force on `as_of`."""
    values, threshold = _get_values(evaluation.metrics), run.get_effective_threshold(as_of)
    if not isinstance(evaluation.metrics, BinaryMetrics) or evaluation.metrics.threshold == threshold:
        return values
    matrix = run.get_test_confusion(threshold)
    score_metrics = {name: value for name, value in values.items() if name not in _THRESHOLD_METRICS}
    return (_compute_rates(matrix) if matrix else {}) | score_metrics


def _get_values(metric_set: Struct | None) -> MetricValues:
    fields = asdict(metric_set) if metric_set else {}
    return {name: get_metric_value(value) for name, value in fields.items() if isinstance(value, Metric)}


def _compute_rates(matrix: ConfusionMatrix) -> MetricValues:
    summary = build_binary_summary(matrix, None)
    return {"accuracy": summary.accuracy, "precision": summary.precision, "recall": summary.recall, "fpr": summary.fpr}
