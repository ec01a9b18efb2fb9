"""The evaluations that a report quotes."""

from datetime import date

from ledger.documents.evaluation import build_effective_measurement
from ledger.documents.json_struct import from_json_value, to_json_value
from ledger.documents.report_content import (
    BinaryHeadline,
    ModelPerformance,
    MulticlassHeadline,
    RegressionHeadline,
    TaskHeadline,
)
from ledger.documents.report_period import ReportPeriod
from ledger.schema.entry import Entry
from ledger.schema.run_entries import RunEvaluated
from ledger.state.run_state import RunState

_HEADLINE_TYPES: frozendict[str, type[TaskHeadline]] = frozendict(
    binary=BinaryHeadline, multiclass=MulticlassHeadline, regression=RegressionHeadline
)


def build_performance(period: ReportPeriod) -> list[ModelPerformance]:
    state = period.closing_state
    previous_period = ReportPeriod(period.state, period.quarter.get_previous(), period.opening_date)
    performance = []
    for _, model in sorted(state.models.items()):
        if deployment := model.get_effective_deployment(period.closing_date):
            run = state.get_run(deployment.body.run)
            opening_deployment = model.get_effective_deployment(period.opening_date)
            opening_run = state.get_run(opening_deployment.body.run) if opening_deployment else run
            previous = _build_headline(previous_period, opening_run) or _build_headline(previous_period, run)
            performance.append(
                ModelPerformance(
                    model=model.name, run=run.number, current=_build_headline(period, run), previous=previous
                )
            )
    return performance


def _build_headline(period: ReportPeriod, run: RunState) -> TaskHeadline | None:
    """Return the last evaluation of `run` in `period`, or None if there is none."""
    entries = [entry for entry in run.list_entries(RunEvaluated) if period.contains_entry(entry)]
    return _summarize_evaluation(run, entries[-1], period.closing_date) if entries else None


def build_latest_headline(run: RunState, as_of: date) -> TaskHeadline | None:
    """Return the last evaluation of `run`, at the threshold of `as_of` if it was counted there."""
    entry = run.get_latest(RunEvaluated)
    return _summarize_evaluation(run, entry, as_of) if entry else None


def _summarize_evaluation(run: RunState, entry: Entry[RunEvaluated], as_of: date) -> TaskHeadline:
    measurement = build_effective_measurement(run, entry, as_of)
    largest_drift = to_json_value(measurement.drift[0]) if measurement.drift else None
    return from_json_value(measurement.to_dict() | {"largest_drift": largest_drift}, _HEADLINE_TYPES[measurement.task])
