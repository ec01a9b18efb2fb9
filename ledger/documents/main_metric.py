"""The one metric by which a summary or a chart represents a model in use."""

from collections.abc import Sequence

from ledger.documents.model_inventory import LimitInfo
lazy from ledger.documents.monitoring import PeriodMetrics
lazy from ledger.state.monitoring import LimitStatus

_DEFAULT_METRICS = frozendict(binary="recall", multiclass="accuracy", regression="actual_to_expected")


def select_main_metric(task: str | None, limits: Sequence[LimitInfo], periods: Sequence[PeriodMetrics]) -> str | None:
    """Return the metric of the limit that `periods` last breached, else of a limit, else the default of `task`.

    That limit is the first one that could be measured, if there is one. Precision replaces a default of recall if
    outcomes are known mostly for the cases predicted positive.
    """
    breached_metrics = (
        check.metric for period in reversed(periods) for check in period.limits if check.status == "breached"
    )
    measured = {check.metric for period in periods for check in period.limits if check.status != "not_measured"}
    limit_metrics = sorted((limit.metric for limit in limits), key=lambda metric: metric not in measured)
    if metric := next(breached_metrics, limit_metrics[0] if limits else None):
        return metric
    return "precision" if any(period.is_selective for period in periods) else _DEFAULT_METRICS.get(task or "")


def get_period_value(period: PeriodMetrics, metric: str | None) -> float | None:
    value: float | None = getattr(period, metric) if metric else None
    return value


def get_limit_status(period: PeriodMetrics, metric: str | None) -> LimitStatus | None:
    """Return the status of the limits on `metric` in `period`, or None if it has no limit."""
    statuses = [check.status for check in period.limits if check.metric == metric]
    return (
        "breached"
        if "breached" in statuses
        else next((item for item in statuses if item != "met"), "met" if statuses else None)
    )
