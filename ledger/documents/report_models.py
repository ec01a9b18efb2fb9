"""The report's section on each model in use, and the matters that need a decision."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date

from msgspec.structs import asdict

from ledger.documents.flag_changes import ReportFlag
from ledger.documents.model_overview import build_model_overview, get_overview_order, list_model_flags
from ledger.documents.model_timeline import list_timeline_events
from ledger.documents.monitoring import build_monitoring
from ledger.documents.report_content import Matter, ReportModel
from ledger.documents.report_performance import build_latest_headline
from ledger.documents.report_period import ReportPeriod
from ledger.documents.threshold_shifts import Shift
from ledger.schema.governance_entries import SEVERITIES, Severity
from ledger.state.monitoring import RunResult

type ResultLookup = Callable[[str], Sequence[RunResult]]  # Returns the monitoring results of a model, by its name.

PROPOSAL_CODE = "shift_proposed"
_BREACH_CODE = "performance_breach"
# Among matters of one severity, those that affect people's cases come first.
_LEADING_CODES = (
    "integrity_failed",
    "in_use_unapproved",
    _BREACH_CODE,
    "scored_unapproved",
    "monitoring_overdue",
    PROPOSAL_CODE,
)


def build_report_models(period: ReportPeriod, flags: list[ReportFlag], list_results: ResultLookup) -> list[ReportModel]:
    """Return the models in use at the end of `period`, the one with the worst flag first."""
    state, as_of, models = period.closing_state, period.closing_date, []
    for run_number, deployment in state.get_active_deployments(as_of).items():
        name = deployment.body.model
        results = [item for item in list_results(name) if item.run in state.runs and item.result.starts_on <= as_of]
        overview = build_model_overview(state, name, as_of, flags, results)
        monitoring = build_monitoring(state, name, "month", results)
        first_day = period.trend_starts_on.isoformat()
        models.append(
            ReportModel(
                **asdict(overview),
                months=[month for month in monitoring.periods if month.starts_on >= first_day],
                drift_limit=monitoring.drift_limit,
                events=[event for event in list_timeline_events(state, name, as_of) if event.effective_on >= first_day],
                evaluation=build_latest_headline(state.get_run(run_number), as_of),
            )
        )
    return sorted(models, key=get_overview_order)


def build_matters(
    models: list[ReportModel], flags: list[ReportFlag], proposals: list[Shift], as_of: date
) -> list[Matter]:
    """Return one matter for each code of unwaived high or critical flag, and one for `proposals`, in order of urgency.

    A breach that became known after `as_of` is a matter too, although its flag was not open then.
    """
    items = defaultdict[str, list[tuple[Severity, str | None, int | None]]](list)
    for flag in flags:
        if not flag.waiver and flag.severity in ("critical", "high"):
            items[flag.code].append((flag.severity, flag.model, flag.age_days))
    for model in models:
        statuses = [point.status for point in model.trend if point.status in ("met", "breached")]
        is_flagged = any(flag.code == _BREACH_CODE for flag in list_model_flags(flags, model.model))
        has_current_breach = any(
            check.status == "breached" and check.run == model.run for month in model.months for check in month.limits
        )
        if statuses[-1:] == ["breached"] and has_current_breach and not is_flagged:
            items[_BREACH_CODE].append(("high", model.model, None))
    for proposal in proposals:
        items[PROPOSAL_CODE].append(("high", proposal.model, (as_of - date.fromisoformat(proposal.recorded_on)).days))
    matters = [
        Matter(
            code=code,
            severity=max((severity for severity, _, _ in matches), key=SEVERITIES.index),
            count=len(matches),
            models=list(dict.fromkeys(model for _, model, _ in matches if model)),
            age_days=max((age for _, _, age in matches if age is not None), default=None),
        )
        for code, matches in items.items()
    ]
    ranks = {code: rank for rank, code in enumerate(_LEADING_CODES)}
    return sorted(matters, key=lambda matter: (-SEVERITIES.index(matter.severity), ranks.get(matter.code, len(ranks))))
