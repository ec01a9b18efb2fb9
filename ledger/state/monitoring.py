"""The recorded monitoring results of a run or a model, and their comparison with a registered limit."""

from datetime import date, timedelta
from typing import Literal, NamedTuple

from ledger.schema.entry import Entry
from ledger.schema.governance_entries import MetricLimit
from ledger.schema.monitoring_entries import PerformanceResult, PeriodResult, PeriodUnit, RunMonitored
from ledger.state.fiscal_calendar import Quarter, add_months
from ledger.state.ledger_state import LedgerState
from ledger.state.run_state import RunState
from ledger.state.use import list_model_runs

type LimitStatus = Literal["met", "breached", "too_few", "not_measured"]

MIN_SAMPLE_SIZE = 30
# The metrics that stay unbiased if outcomes are known mostly for the cases predicted positive.
SELECTION_SAFE_METRICS = ("precision",)


class Period(NamedTuple):
    name: str
    starts_on: date
    ends_on: date


class RunResult(NamedTuple):
    """A `result` of `run`. `entry` recorded it, and is None for one that is only computed."""

    run: int
    result: PeriodResult
    entry: Entry[RunMonitored] | None = None


def get_period(day: date, unit: PeriodUnit, fiscal_year_start: int) -> Period:
    """Return the calendar month or the fiscal quarter that contains `day`."""
    if unit == "quarter":
        quarter = Quarter.from_date(day, fiscal_year_start)
        return Period(str(quarter), quarter.starts_on, quarter.ends_on)
    starts_on = day.replace(day=1)
    return Period(f"{starts_on:%Y-%m}", starts_on, add_months(starts_on, 1) - timedelta(days=1))


def index_run_results(run: RunState, size: int | None = None) -> dict[str, RunResult]:
    """Return the latest result of each period of `run` among the first `size` entries, by default all, by period."""
    latest = {
        result.period: (result, entry)
        for entry in run.list_entries(RunMonitored)
        if size is None or entry.number <= size
        for result in entry.body.results
    }
    return {period: RunResult(run.number, *item) for period, item in latest.items() if item[0].decision_count}


def list_model_results(state: LedgerState, model: str, size: int | None = None) -> list[RunResult]:
    """Return `index_run_results` of every run of `model`, for months and quarters."""
    return [result for run in list_model_runs(state, model) for result in index_run_results(run, size).values()]


def get_sample_size(performance: PerformanceResult, metric: str) -> int:
    """Return the number of outcomes that determine `metric`: for a rate, its denominator."""
    if (counts := performance.confusion) is None:
        return performance.outcome_count
    positive_count, negative_count = counts.tp + counts.fn, counts.fp + counts.tn
    sizes = {"precision": counts.predicted_positives, "recall": positive_count, "fpr": negative_count}
    sizes |= dict.fromkeys(("auc", "ks", "average_precision"), min(positive_count, negative_count))
    sizes["f1"] = counts.tp + counts.error_count
    return sizes.get(metric, performance.outcome_count)


def check_limit(limit: MetricLimit, performance: PerformanceResult | None) -> LimitStatus:
    """Compare `performance` with `limit`. A small sample breaches it only if its entire interval does."""
    metric = performance.metrics.get(limit.metric) if performance else None
    if performance is None or metric is None or metric.value is None:
        return "not_measured"
    if performance.is_selective and limit.metric not in SELECTION_SAFE_METRICS:
        return "not_measured"
    if get_sample_size(performance, limit.metric) >= MIN_SAMPLE_SIZE:
        return "met" if limit.is_met_by(metric.value) else "breached"
    if metric.low is None or metric.high is None or limit.is_met_by(metric.low) or limit.is_met_by(metric.high):
        return "too_few"
    return "breached"
