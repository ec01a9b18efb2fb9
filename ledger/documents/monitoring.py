"""The monitoring document of a model, and the receipt of `outcomes`."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import replace
from typing import Any

from ledger.documents.common import LedgerInfo, Stamp, build_ledger_info, get_stamp_fields
from ledger.documents.json_struct import IsoDate, JsonMap, JsonStruct, convert_stored
from ledger.documents.metric_summaries import (
    ConfusionCounts,
    GroupSummary,
    MetricSummary,
    build_confusion_counts,
    build_group_summary,
    get_metric_value,
)
from ledger.documents.model_inventory import LimitInfo
from ledger.documents.model_timeline import TimelineEvent, list_timeline_events
from ledger.schema.entry import Entry
from ledger.schema.governance_entries import LIMIT_METRICS, MetricLimit
from ledger.schema.metrics import ConfusionMatrix, GroupMetrics, Metric
from ledger.schema.monitoring_entries import OutcomesRecorded, PerformanceResult, PeriodUnit, ScoreReference
from ledger.state.ledger_state import LedgerState
from ledger.state.monitoring import LimitStatus, RunResult, check_limit, list_model_results
from ledger.state.use import list_model_runs
lazy from ledger.metrics.decision_metrics import compute_decision_rates
lazy from ledger.metrics.performance import compute_rate

RANKING_METRICS = ("auc", "average_precision", "ks")
_STATUS_PRECEDENCE: tuple[LimitStatus, ...] = ("breached", "met", "too_few", "not_measured")


class LimitCheck(LimitInfo, frozen=True, kw_only=True):
    """A limit in one period. If several runs decided, it is breached if one of them, `run`, breached it."""

    status: LimitStatus
    value: float | None
    run: int


class PeriodMetrics(MetricSummary, frozen=True, kw_only=True):
    """The decisions of `runs` in one period. A metric is None if it is undefined or does not apply to the task.

    Attributes:
        positive_share: The share of the decisions that were predicted positive.
        outcome_share: The share that have an outcome.
        revised_count: The decisions whose outcome superseded a different one.
        erased_count: The decisions whose rows were erased when the result was computed.
        drift_count: The decisions that `score_psi` and `feature_psi` were computed from.
        is_selective: Whether outcomes are known mostly for the cases predicted positive.
        matrix: For a multi-class run, the counts by true class, then by predicted class, in the order of `classes`.
        actual: For a regression, the sum of the outcomes. `expected` is the sum of their predictions.
        weighted: Whether sample weights apply to those sums and to the metrics of a regression.
        is_ranking_averaged: Whether `RANKING_METRICS` are means of several runs, weighted by their outcome counts.
    """

    period: str
    starts_on: IsoDate
    ends_on: IsoDate
    runs: list[int]
    decision_count: int
    predicted_positive_count: int | None
    positive_share: float | None
    outcome_count: int
    outcome_share: float
    revised_count: int
    erased_count: int
    drift_count: int
    score_psi: float | None
    score_reference: ScoreReference | None
    feature_psi: JsonMap[float]
    is_selective: bool
    confusion: ConfusionCounts | None
    classes: list[str] | None
    matrix: list[list[int]] | None
    actual: float | None
    expected: float | None
    accuracy: float | None
    precision: float | None
    recall: float | None
    fpr: float | None
    f1: float | None
    auc: float | None
    average_precision: float | None
    ks: float | None
    rmse: float | None
    mae: float | None
    actual_to_expected: float | None
    limits: list[LimitCheck]
    weighted: bool
    is_ranking_averaged: bool


class MonitoredPeriod(PeriodMetrics, frozen=True, kw_only=True):
    """`by_run` is set if several runs decided in the period, and `groups` if they were computed from stored rows."""

    by_run: list[PeriodMetrics] | None = None
    groups: list[GroupSummary] | None = None


class OutcomeBatch(Stamp, frozen=True, kw_only=True):
    """One table of outcomes, stored with `run`. The counts are those of `OutcomesRecorded`."""

    model: str
    run: int
    file_name: str | None
    row_count: int
    matched_count: int
    unmatched_count: int
    repeated_count: int
    superseded_count: int
    changed_count: int
    unlabelled_count: int


class Monitoring(JsonStruct, frozen=True, kw_only=True):
    """The periods in which `model` made decisions, in order. `is_recorded` is whether the log has these results."""

    model: str
    task: str | None
    by: PeriodUnit
    ledger: LedgerInfo
    limits: list[LimitInfo]
    drift_limit: float
    periods: list[MonitoredPeriod]
    events: list[TimelineEvent]
    outcomes: list[OutcomeBatch]
    group_column: str | None
    is_recorded: bool


def build_outcome_batch(state: LedgerState, entry: Entry[OutcomesRecorded]) -> OutcomeBatch:
    body = entry.body
    return OutcomeBatch(
        **get_stamp_fields(entry),
        model=state.get_run(entry.run).started.body.model,
        run=entry.run,
        file_name=body.data.reading.file_name,
        row_count=body.data.rows,
        matched_count=body.matched_count,
        unmatched_count=body.unmatched_count,
        repeated_count=body.repeated_count,
        superseded_count=body.superseded_count,
        changed_count=body.changed_count,
        unlabelled_count=body.data.unlabelled_rows,
    )


def build_monitoring(
    state: LedgerState,
    model: str,
    unit: PeriodUnit,
    results: Iterable[RunResult] | None = None,
    groups: Mapping[str, Sequence[GroupMetrics]] = frozendict(),
) -> Monitoring:
    """Return the monitoring of `model` from `results`, by default the recorded ones. `groups` are by period."""
    runs, registration = list_model_runs(state, model), state.get_model(model).registration
    limits = registration.limits if registration else ()
    results_by_period = defaultdict[str, list[RunResult]](list)
    for item in list_model_results(state, model) if results is None else results:
        if item.result.unit == unit:
            results_by_period[item.result.period].append(item)
    periods = []
    for period, items in sorted(results_by_period.items()):
        items.sort(key=lambda item: item.result.first_entry)
        by_run = [PeriodMetrics(**_collect_fields(state, [item], limits)) for item in items] if items[1:] else None
        period_groups = list(map(build_group_summary, groups[period])) if period in groups else None
        periods.append(MonitoredPeriod(**_collect_fields(state, items, limits), by_run=by_run, groups=period_groups))
    latest_run = state.runs[periods[-1].runs[-1]] if periods else runs[-1] if runs else None
    outcomes = sorted((entry for run in runs for entry in run.list_entries(OutcomesRecorded)), key=lambda e: e.number)
    return Monitoring(
        model=latest_run.started.body.model if latest_run else state.get_model(model).name,
        task=latest_run.started.body.task if latest_run else None,
        by=unit,
        ledger=build_ledger_info(state),
        limits=[convert_stored(limit, LimitInfo) for limit in limits],
        drift_limit=float(state.policy.drift_psi),
        periods=periods,
        events=list_timeline_events(state, model),
        outcomes=[build_outcome_batch(state, entry) for entry in outcomes],
        group_column=None,
        is_recorded=all(item.entry for items in results_by_period.values() for item in items),
    )


def _collect_fields(state: LedgerState, items: list[RunResult], limits: Iterable[MetricLimit]) -> dict[str, Any]:
    """Return the fields of `PeriodMetrics` for the results `items` of one period. A PSI is the highest of any run."""
    results = [item.result for item in items]
    performances = [result.performance for result in results if result.performance]
    pooled = _pool_performances(performances) if performances[1:] else next(iter(performances), None)
    metrics = pooled.metrics if pooled else {}
    drifts = [result.drift for result in results if result.drift]
    feature_psi: dict[str, float] = {}
    for feature in (feature for drift in drifts for feature in drift.features):
        feature_psi[feature.column] = max(feature.psi, feature_psi.get(feature.column, 0.0))
    score_drift = max((d for d in drifts if d.score_psi is not None), key=lambda d: d.score_psi or 0, default=None)
    decision_count = sum(result.decision_count for result in results)
    positive_counts = [result.predicted_positives for result in results if result.predicted_positives is not None]
    positive_count = sum(positive_counts) if len(positive_counts) == len(results) else None
    data = state.runs[next((item for item in items if item.result.performance), items[0]).run].started.body.data
    matrix = [list(row) for row in pooled.matrix] if pooled and pooled.matrix else None
    return {
        "period": results[0].period,
        "starts_on": results[0].starts_on.isoformat(),
        "ends_on": results[0].ends_on.isoformat(),
        "runs": [item.run for item in items],
        "decision_count": decision_count,
        "predicted_positive_count": positive_count,
        "positive_share": None if positive_count is None else positive_count / decision_count,
        "outcome_count": pooled.outcome_count if pooled else 0,
        "outcome_share": pooled.outcome_count / decision_count if pooled else 0.0,
        "revised_count": pooled.revised_count if pooled else 0,
        "erased_count": sum(result.erased_count for result in results),
        "drift_count": sum(drift.row_count for drift in drifts),
        "score_psi": score_drift.score_psi if score_drift else None,
        "score_reference": score_drift.score_reference if score_drift else None,
        "feature_psi": JsonMap(feature_psi),
        "is_selective": bool(pooled and pooled.is_selective),
        "confusion": build_confusion_counts(pooled.confusion) if pooled and pooled.confusion else None,
        "classes": list(data.label.classes) if matrix and data and data.label else None,
        "matrix": matrix,
        "actual": pooled.actual if pooled else None,
        "expected": pooled.expected if pooled else None,
        **{name: get_metric_value(metrics.get(name)) for name in LIMIT_METRICS},
        "intervals": JsonMap({name: [m.low, m.high] for name, m in metrics.items() if m.low is not None}),
        "undefined": JsonMap({name: metric.undefined for name, metric in metrics.items() if metric.undefined}),
        "weighted": bool(pooled and pooled.total_weight),
        "is_ranking_averaged": len(performances) > 1 and bool(pooled and pooled.confusion),
        "limits": [_build_limit_check(limit, items) for limit in limits],
    }


def _build_limit_check(limit: MetricLimit, items: list[RunResult]) -> LimitCheck:
    item = min(reversed(items), key=lambda item: _STATUS_PRECEDENCE.index(check_limit(limit, item.result.performance)))
    performance = item.result.performance
    return LimitCheck(
        metric=limit.metric,
        operator=limit.operator,
        bound=limit.bound,
        status=check_limit(limit, performance),
        value=get_metric_value(performance.metrics.get(limit.metric)) if performance else None,
        run=item.run,
    )


def _pool_performances(performances: Sequence[PerformanceResult]) -> PerformanceResult:
    """Return the errors of the decisions of several runs together.

    Scores of different runs are not comparable, so a ranking metric is the mean of the runs that define it, weighted
    by their outcome counts.
    """
    count = sum(item.outcome_count for item in performances)
    pooled = PerformanceResult(
        outcome_count=count,
        latest_on=max(item.latest_on for item in performances),
        revised_count=sum(item.revised_count for item in performances),
        is_selective=any(item.is_selective for item in performances),
    )
    if len(confusions := [item.confusion for item in performances if item.confusion]) == len(performances):
        tp, fp, tn, fn = (sum(getattr(item, name) for item in confusions) for name in ("tp", "fp", "tn", "fn"))
        confusion = ConfusionMatrix(tp, fp, tn, fn)
        metrics = {name: _average_metric(performances, name) for name in RANKING_METRICS}
        rates = compute_decision_rates(confusion, is_selective=pooled.is_selective)
        return replace(pooled, confusion=confusion, metrics=metrics | rates)
    if all(item.actual is not None for item in performances):
        actual, expected = (sum(getattr(item, name) for item in performances) for name in ("actual", "expected"))
        metrics = {name: _average_metric(performances, name) for name in ("mae", "rmse")}
        if expected > 0:
            metrics["actual_to_expected"] = Metric(actual / expected)
        is_weighted = any(item.total_weight for item in performances)
        total_weight = sum(map(_get_total_weight, performances)) if is_weighted else None
        return replace(pooled, actual=actual, expected=expected, metrics=metrics, total_weight=total_weight)
    if all("accuracy" in item.metrics for item in performances):
        # Runs may have different classes, so their matrices are not added.
        correct_count = sum(round((item.metrics["accuracy"].value or 0) * item.outcome_count) for item in performances)
        return replace(pooled, metrics={"accuracy": compute_rate(correct_count, count, "no_rows")})
    return pooled


def _get_total_weight(performance: PerformanceResult) -> float:
    return performance.total_weight or performance.outcome_count


def _average_metric(performances: Sequence[PerformanceResult], name: str) -> Metric:
    """Return the weighted mean of the metric `name` where it is defined. That of the RMSE is quadratic."""
    pairs = [(value, _get_total_weight(p)) for p in performances if (value := p.metrics[name].value) is not None]
    if not pairs:
        return performances[0].metrics[name]
    total_weight = sum(weight for _, weight in pairs)
    if name == "rmse":
        return Metric(math.hypot(*(value * math.sqrt(weight / total_weight) for value, weight in pairs)))
    return Metric(sum(value * (weight / total_weight) for value, weight in pairs))
