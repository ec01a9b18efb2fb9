"""The figures of issued quarters that later outcomes have changed."""

import math
from collections.abc import Iterator
from operator import attrgetter

from ledger.documents.common import get_stamp_fields
from ledger.documents.main_metric import select_main_metric
from ledger.documents.model_overview import build_trend_point
from ledger.documents.monitoring import MonitoredPeriod, build_monitoring
from ledger.documents.report_content import OutcomeRestatement
from ledger.documents.report_models import ResultLookup
from ledger.documents.report_period import ReportPeriod
from ledger.schema.correction_entries import EntryVoided
from ledger.schema.entry import AnyEntry
from ledger.schema.governance_entries import ReportIssued
from ledger.schema.monitoring_entries import OutcomesRecorded, RunMonitored
from ledger.state.ledger_state import LedgerState
from ledger.state.monitoring import list_model_results
from ledger.state.use import list_model_runs


def iter_outcome_restatements(period: ReportPeriod, list_results: ResultLookup) -> Iterator[OutcomeRestatement]:
    """Yield each model's issued quarters, up to `period`, whose errors differ from those that were last reported."""
    state, sizes = period.state, _index_reported_sizes(period)
    for _, model in sorted(state.models.items()) if sizes else ():
        monitoring = build_monitoring(state, model.name, "quarter", list_results(model.name))
        current_periods = {item.period: item for item in monitoring.periods}
        for name, (report, size) in sorted(sizes.items()):
            results = [item for item in list_model_results(state, model.name, size) if item.result.period == name]
            before = next(iter(build_monitoring(state, model.name, "quarter", results).periods), None)
            after = current_periods.get(name)
            if _get_errors(before) == _get_errors(after) or not (cause := _find_cause(state, model.name, name, size)):
                continue
            metric = select_main_metric(monitoring.task, monitoring.limits, list(filter(None, (before, after))))
            yield OutcomeRestatement(
                **get_stamp_fields(cause),
                model=model.name,
                restates=[name],
                effective_on=report.starts_on.isoformat(),
                metric=metric,
                before=build_trend_point(name, before, metric),
                after=build_trend_point(name, after, metric),
            )


def _index_reported_sizes(period: ReportPeriod) -> dict[str, tuple[ReportIssued, int]]:
    """Return a report of each issued quarter up to `period`, and the log size at which its errors were last reported.

    A later report restates an earlier quarter, so a change is listed only until a report that lists it is issued.
    """
    reports = [entry.body for entry in period.state.list_entries(ReportIssued)]
    starts_on = period.quarter.starts_on
    return {
        report.period: (
            report,
            max(
                later.size
                for later in reports
                if later.period == report.period or report.starts_on < later.starts_on < starts_on
            ),
        )
        for report in reports
        if report.starts_on <= starts_on
    }


def _get_errors(period: MonitoredPeriod | None) -> tuple[object, ...] | None:
    if period is None or not period.outcome_count:
        return None
    return period.outcome_count, period.confusion, period.matrix, period.accuracy, period.actual, period.mae


def _find_cause(state: LedgerState, model: str, period: str, size: int) -> AnyEntry | None:
    """Return the entry after the first `size` that last changed the errors of `model` in `period`.

    That is the latest table of outcomes or void of one before the change was recorded, or else the latest entry.
    """
    runs, change_sizes = list_model_runs(state, model), []
    for run in runs:
        performance = None
        for entry in run.list_entries(RunMonitored):
            for result in entry.body.results:
                if result.period == period and result.performance != performance:
                    performance = result.performance
                    change_sizes.append(entry.body.size)
    last_size = max((item for item in change_sizes if item > size), default=math.inf)
    entries = [entry for run in runs for entry in run.entries if size < entry.number <= last_size]
    causes = [
        entry
        for entry in entries
        if isinstance(entry.body, OutcomesRecorded)
        or (isinstance(entry.body, EntryVoided) and entry.body.target_kind == "outcomes")
    ]
    return max(causes or entries, key=attrgetter("number"), default=None)
