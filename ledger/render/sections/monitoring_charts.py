"""The chart of a model in use: volume, main metric and drift over time."""

from collections.abc import Sequence
from datetime import date, timedelta

from ledger.documents.main_metric import get_limit_status, get_period_value
from ledger.documents.messages import PERCENT_METRICS
from ledger.documents.model_inventory import LimitInfo
from ledger.documents.model_timeline import TimelineEvent
from ledger.render.block_formatter import BlockFormatter
from ledger.render.blocks import TimeChart, TimePanel, TimePeriod
from ledger.state.fiscal_calendar import add_months
lazy from ledger.documents.monitoring import PeriodMetrics

_MIN_AXIS_MONTHS = 6  # A single month would be drawn as one bar across the page.


def format_limit(limit: LimitInfo, formatter: BlockFormatter) -> str:
    """Return `limit` as it was registered, with the decimal separator of the language."""
    return f"{limit.metric} {limit.operator} {formatter.format_decimal(limit.bound)}"


def format_limits(limits: Sequence[LimitInfo], metric: str | None, formatter: BlockFormatter) -> str:
    """Return the bounds of those of `limits` that are on `metric`, such as "≥ 60%"."""
    return ", ".join(
        formatter.format_bound(limit.metric, limit.operator, limit.bound) for limit in limits if limit.metric == metric
    )


def get_largest_psi(period: PeriodMetrics) -> float | None:
    """Return the largest PSI of the score and the features in `period`, or None if none was measured."""
    values = [period.score_psi, *(psi for _, psi in period.feature_psi.iter_items())]
    return max((value for value in values if value is not None), default=None)


def build_monitoring_chart(
    periods: Sequence[PeriodMetrics],
    metric: str | None,
    limits: Sequence[LimitInfo],
    drift_limit: float,
    events: Sequence[TimelineEvent],
    formatter: BlockFormatter,
    ends_on: str | None = None,
) -> TimeChart:
    """Return the chart of `periods`, which are in order and not empty. A panel without any value is omitted.

    Args:
        periods: Months or quarters. Those between them that have no decisions are drawn as gaps.
        metric: The metric of the second panel.
        limits: The model's registered limits.
        drift_limit: The policy's PSI limit.
        events: The events to mark on the time axis.
        formatter: Formats the titles.
        ends_on: An ISO date that the time axis must reach.
    """
    axis = _list_axis_periods(periods, ends_on)
    periods_by_start = {period.starts_on: period for period in periods}
    slots = [periods_by_start.get(period.starts_on) for period in axis]
    panels = [
        TimePanel(
            formatter.format_message("time_chart.volume"),
            [period.decision_count if period else 0 for period in slots],
            "bars",
            parts=[period.outcome_count if period else 0 for period in slots],
        )
    ]
    values = [get_period_value(period, metric) if period else None for period in slots]
    if metric and any(value is not None for value in values):
        bounds = [period.intervals.get(metric) if period else None for period in slots]
        title = formatter.format_message(
            "time_chart.metric", metric=metric, limits=format_limits(limits, metric, formatter) or None
        )
        statuses = [get_limit_status(period, metric) if period else None for period in slots]
        panels.append(
            TimePanel(
                title + (formatter.format_message("time_chart.intervals") if any(bounds) else ""),
                values,
                intervals=[(bound[0], bound[1]) if bound else None for bound in bounds],
                limits=[float(limit.bound) for limit in limits if limit.metric == metric],
                breach_indices=[index for index, status in enumerate(statuses) if status == "breached"],
                is_percent=metric in PERCENT_METRICS,
            )
        )
    psi_values = [get_largest_psi(period) if period else None for period in slots]
    if any(psi is not None for psi in psi_values):
        title = formatter.format_message("time_chart.drift", limit=drift_limit)
        panels.append(TimePanel(title, psi_values, limits=[drift_limit]))
    markers = [(event.effective_on, formatter.format_message(f"time_chart.{event.kind}", event)) for event in events]
    title = formatter.format_message("time_chart.by_quarter" if axis[0].label else "time_chart.by_month")
    return TimeChart(title, axis, panels, markers)


def _list_axis_periods(periods: Sequence[PeriodMetrics], ends_on: str | None) -> list[TimePeriod]:
    """Return every month or quarter from the first of `periods` to the last, or to the one that contains `ends_on`."""
    year, separator, quarter_number = periods[0].period.partition("Q")
    starts_on, axis = date.fromisoformat(periods[0].starts_on), list[TimePeriod]()
    last_day = max(periods[-1].starts_on, ends_on or "")
    if not separator:
        starts_on = min(starts_on, add_months(date.fromisoformat(last_day).replace(day=1), 1 - _MIN_AXIS_MONTHS))
    while starts_on.isoformat() <= last_day:
        next_start, label = add_months(starts_on, 3 if separator else 1), ""
        if separator:
            year_offset, quarter_index = divmod(int(quarter_number) - 1 + len(axis), 4)
            label = f"{int(year) + year_offset}Q{quarter_index + 1}"
        axis.append(TimePeriod(starts_on.isoformat(), (next_start - timedelta(days=1)).isoformat(), label))
        starts_on = next_start
    return axis
