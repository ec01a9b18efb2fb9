"""The status of each model in use on one date: the rows of a report's first page."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal

from ledger.core.normalization import normalize_text
from ledger.documents.flag_summaries import FlagSummary
from ledger.documents.json_struct import IsoDate, JsonStruct, from_json_value, to_json_value
from ledger.documents.main_metric import get_limit_status, get_period_value, select_main_metric
from ledger.documents.model_inventory import LimitInfo, build_model_summary
from ledger.documents.monitoring import PeriodMetrics, build_monitoring
from ledger.documents.run_summary import Approval, build_approval
from ledger.schema.governance_entries import SEVERITIES
from ledger.state.fiscal_calendar import Quarter
from ledger.state.ledger_state import LedgerState
from ledger.state.monitoring import LimitStatus, RunResult
from ledger.state.use import count_decisions

TREND_QUARTER_COUNT = 4


class TrendPoint(JsonStruct, frozen=True, kw_only=True):
    """The main metric of one quarter's decisions. `status` is None without decisions or without a limit."""

    period: str
    runs: list[int]
    decision_count: int
    outcome_count: int
    value: float | None
    status: LimitStatus | None


class ModelOverview(JsonStruct, frozen=True, kw_only=True):
    """A model in use on `as_of`.

    Attributes:
        decision_count: The decisions from the start of the quarter to `as_of`.
        metric: The main metric. `limits` are all the registered limits.
        trend: The quarter of `as_of`, after the three before it.
        worst_flag: The most severe of the `flag_count` open flags. A waived one ranks below all others.
    """

    model: str
    as_of: IsoDate
    run: int
    algorithm: str
    in_use_since: IsoDate
    tier: str | None
    owner: str | None
    purpose: str | None
    approval: Approval
    threshold: Decimal | None
    decision_count: int
    metric: str | None
    limits: list[LimitInfo]
    trend: list[TrendPoint]
    flag_count: int
    worst_flag: FlagSummary | None


def rank_flag(flag: FlagSummary | None) -> tuple[bool, int]:
    """Return a sort key that puts the most severe unwaived flag first, and None last."""
    return (True, 1) if flag is None else (flag.waiver is not None, -SEVERITIES.index(flag.severity))


def list_model_flags[F: FlagSummary](flags: Sequence[F], model: str) -> list[F]:
    name = normalize_text(model)
    return [flag for flag in flags if flag.model and normalize_text(flag.model) == name]


def list_trend_quarters(quarter: Quarter) -> list[Quarter]:
    quarters = [quarter]
    while len(quarters) < TREND_QUARTER_COUNT:
        quarters.insert(0, quarters[0].get_previous())
    return quarters


def build_trend_point(name: str, period: PeriodMetrics | None, metric: str | None) -> TrendPoint:
    return TrendPoint(
        period=name,
        runs=period.runs if period else [],
        decision_count=period.decision_count if period else 0,
        outcome_count=period.outcome_count if period else 0,
        value=get_period_value(period, metric) if period else None,
        status=get_limit_status(period, metric) if period else None,
    )


def get_overview_order(overview: ModelOverview) -> tuple[object, ...]:
    """Return a sort key that puts the model with the worst flag first."""
    return rank_flag(overview.worst_flag), normalize_text(overview.model)


def build_model_overview(
    state: LedgerState, name: str, as_of: date, flags: Sequence[FlagSummary], results: Sequence[RunResult]
) -> ModelOverview:
    """Return the status of the model `name`, which must be in use on `as_of`.

    Args:
        state: The state as of `as_of`.
        name: The name of the model.
        as_of: The date.
        flags: The ledger's open flags on that date.
        results: The model's monitoring results, of runs in `state`.
    """
    summary = build_model_summary(state, name, as_of)
    assert summary.deployment is not None
    run, registration = state.get_run(summary.deployment.run), summary.description
    quarters = list_trend_quarters(Quarter.from_date(as_of, state.settings.fiscal_year_start))
    monitoring = build_monitoring(state, name, "quarter", results)
    periods = {period.period: period for period in monitoring.periods if period.period in map(str, quarters)}
    metric = select_main_metric(run.started.body.task, monitoring.limits, list(periods.values()))
    model_flags = list_model_flags(flags, name)
    worst_flag = min(model_flags, key=rank_flag, default=None)
    # A declared decision belongs to its day, whenever it was recorded.
    complete_state = state.unfiltered_state or state
    return ModelOverview(
        model=summary.model,
        as_of=as_of.isoformat(),
        run=run.number,
        algorithm=run.started.body.algorithm,
        in_use_since=summary.deployment.effective_on,
        tier=registration.tier if registration else None,
        owner=registration.owner if registration else None,
        purpose=registration.purpose if registration else None,
        approval=build_approval(state, run, as_of, stale_as_of=as_of),
        threshold=summary.threshold,
        decision_count=count_decisions(complete_state, name, quarters[-1].starts_on, as_of),
        metric=metric,
        limits=monitoring.limits,
        trend=[build_trend_point(str(quarter), periods.get(str(quarter)), metric) for quarter in quarters],
        flag_count=len(model_flags),
        worst_flag=from_json_value(to_json_value(worst_flag), FlagSummary) if worst_flag else None,
    )
