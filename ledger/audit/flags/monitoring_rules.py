"""The flag rules about the recorded monitoring results. Importing this module registers them."""

from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from operator import attrgetter

from ledger.audit.flags.context import FlagContext
from ledger.audit.flags.loosening import iter_applicable_limits
from ledger.audit.flags.rules import FlagMatch, register_rule
from ledger.audit.flags.sample_size import MIN_ROW_COUNT, can_rule_out_drift
from ledger.schema.governance_entries import MetricLimit, ModelDeployed
from ledger.schema.monitoring_entries import PerformanceResult, PeriodResult, RunMonitored
from ledger.schema.run_entries import RunEvaluated
from ledger.schema.table_metadata import ColumnDrift
from ledger.state.monitoring import check_limit, get_sample_size, index_run_results
from ledger.state.run_state import RunState

type _ResultTest = Callable[[PeriodResult], object]


def iter_deciding_runs(context: FlagContext) -> Iterator[tuple[RunState, list[PeriodResult]]]:
    """Yield, with its results, each monitored run and each run that has decided recently without a deployment."""
    monitored_numbers = {run.number for run in context.monitored_runs}
    for run in context.runs_with_activity:
        if (latest := run.get_latest(RunMonitored)) is None:
            continue
        model = context.state.get_model(run.started.body.model)
        if run.number in monitored_numbers or (
            context.is_recent(latest) and not model.list_superseding_changes(run.number, context.as_of)
        ):
            yield run, [item.result for item in index_run_results(run).values()]


def _find_uncleared(
    results: Iterable[PeriodResult],
    is_conclusive: _ResultTest,
    raises_flag: _ResultTest,
    clears_flag: Callable[[PeriodResult, PeriodResult], bool],
) -> list[PeriodResult]:
    """Return those of `results` that raise a flag and that no later period clears, in order.

    A quarter raises it only if none of its months `is_conclusive`. `clears_flag` takes the later period first.
    """
    results = sorted(results, key=attrgetter("ends_on"))
    conclusive_starts = [result.starts_on for result in results if result.unit == "month" and is_conclusive(result)]
    return [
        result
        for result in results
        if raises_flag(result)
        and (result.unit == "month" or not any(result.starts_on <= day <= result.ends_on for day in conclusive_starts))
        and not any(later.starts_on > result.ends_on and clears_flag(later, result) for later in results)
    ]


def _find_cause(run: RunState, period: str, raises_flag: _ResultTest) -> int | None:
    """Return the entry since which every result of `period` has raised the flag, so that a waiver outlasts updates."""
    cause = None
    for entry in run.list_entries(RunMonitored):
        for result in entry.body.results:
            if result.period == period:
                cause = (cause or entry.number) if raises_flag(result) else None
    return cause


@register_rule("performance_breach", "high", reads_monitored_runs=True)
def check_performance_limits(context: FlagContext) -> Iterator[FlagMatch]:
    for run, results in iter_deciding_runs(context):
        matched_bounds = set()
        for limit, registered_in, loosened_in in iter_applicable_limits(context.state, run):
            bound = (limit.metric, limit.operator[0])
            if bound not in matched_bounds and (match := _match_limit(run, results, limit, registered_in, loosened_in)):
                matched_bounds.add(bound)
                yield match


def _match_limit(
    run: RunState, results: list[PeriodResult], limit: MetricLimit, registered_in: int, loosened_in: int | None
) -> FlagMatch | None:
    """A limit that entry `loosened_in` replaced applies only to the periods with a decision before that entry."""

    def is_breached(result: PeriodResult) -> bool:
        is_applicable = loosened_in is None or result.first_entry < loosened_in
        return is_applicable and check_limit(limit, result.performance) == "breached"

    breaches = _find_uncleared(
        results,
        lambda result: check_limit(limit, result.performance) in ("met", "breached"),
        is_breached,
        lambda later, earlier: _clears_breach(limit, later.performance, earlier.performance),
    )
    if not breaches or (performance := breaches[-1].performance) is None:
        return None
    details: dict[str, object] = {
        "period": breaches[-1].period,
        "first_period": breaches[0].period,
        "period_count": len(breaches),
        "metric": limit.metric,
        "operator": limit.operator,
        "limit": limit.bound,
        "value": performance.metrics[limit.metric].value,
        "outcome_count": performance.outcome_count,
        "loosened_in": loosened_in,
    }
    cause = max(registered_in, *(_find_cause(run, result.period, is_breached) or 0 for result in breaches))
    return FlagMatch(
        run.number, cause, details, involved=(loosened_in,) if loosened_in else (), is_cause_involved=False
    )


def _clears_breach(limit: MetricLimit, later: PerformanceResult | None, earlier: PerformanceResult | None) -> bool:
    """Return whether `later` meets `limit` on a sample as large as `earlier`, or with its entire interval."""
    if later is None or earlier is None or check_limit(limit, later) != "met":
        return False
    metric = later.metrics[limit.metric]
    is_significant = all(bound is not None and limit.is_met_by(bound) for bound in (metric.low, metric.high))
    return is_significant or get_sample_size(later, limit.metric) >= get_sample_size(earlier, limit.metric)


@register_rule("monitoring_overdue", "high")
def check_monitoring_age(context: FlagContext) -> Iterator[FlagMatch]:
    """The days count from the run's first day in use at the earliest, since no outcome can precede it."""
    max_days = context.state.policy.monitoring_days
    for run in context.deployed_runs:
        if run.started.body.task not in ("binary", "multiclass", "regression"):
            continue
        changes = context.state.get_model(run.started.body.model).list_ordered_changes()
        deployment = next(
            change for change in changes if isinstance(change.body, ModelDeployed) and change.body.run == run.number
        )
        days = [context.get_date(entry) for entry in run.list_entries(RunEvaluated) if entry.body.rows >= MIN_ROW_COUNT]
        results = (item.result for item in index_run_results(run).values())
        days += (result.performance.latest_on for result in results if result.performance)
        last_on = max((day for day in days if day <= context.as_of), default=None)
        due_on = max(filter(None, (last_on, deployment.body.effective_on))) + timedelta(days=max_days)
        if due_on < context.as_of:
            details: dict[str, object] = {"last_on": last_on, "due_on": due_on, "limit": max_days}
            yield FlagMatch(run.number, deployment.number, details, due_on + timedelta(days=1), is_cause_involved=False)


def iter_decision_drift(context: FlagContext) -> Iterator[FlagMatch]:
    """Yield the matches of `drift` in decisions. An unchecked score counts only where no feature was measured."""
    limit = context.state.policy.drift_psi

    def list_drifted(result: PeriodResult) -> list[ColumnDrift]:
        if (drift := result.drift) is None or drift.row_count < MIN_ROW_COUNT:
            return []
        if features := [feature for feature in drift.features if feature.psi > float(limit)]:
            return features
        score_psi = drift.score_psi if drift.is_score_checked or not drift.features else None
        return [ColumnDrift("", score_psi)] if score_psi is not None and score_psi > float(limit) else []

    def is_conclusive(result: PeriodResult) -> bool:
        return result.drift is not None and can_rule_out_drift(result.drift.row_count, float(limit))

    def clears_drift(later: PeriodResult, earlier: PeriodResult) -> bool:
        if later.drift is None or earlier.drift is None or len(later.drift.features) < len(earlier.drift.features):
            return False
        return not list_drifted(later) and (is_conclusive(later) or later.drift.row_count >= earlier.drift.row_count)

    for run, results in iter_deciding_runs(context):
        drifted = _find_uncleared(
            results, lambda result: is_conclusive(result) or list_drifted(result), list_drifted, clears_drift
        )
        if drifted:
            columns = list_drifted(latest := drifted[-1])
            worst = max(columns, key=attrgetter("psi"))
            details: dict[str, object] = {
                "period": latest.period,
                "first_period": drifted[0].period,
                "column": worst.column or None,
                "columns": len(columns) if worst.column else 0,
                "psi": worst.psi,
                "limit": limit,
            }
            cause = max(_find_cause(run, result.period, list_drifted) or 0 for result in drifted)
            yield FlagMatch(run.number, cause, details, is_cause_involved=False)
