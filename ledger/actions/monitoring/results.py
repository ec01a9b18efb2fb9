"""Computes the monitoring results of a model from its stored decisions and outcomes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.actions.decisions.stored_decisions import DecisionSet, ErasedDecisions, load_model_decisions
from ledger.actions.monitoring.drift_reference import BinCounts, DriftReference, build_reference, load_reference
from ledger.actions.monitoring.outcome_index import (
    OutcomeIndex,
    concatenate_keys,
    get_case_keys,
    list_outcome_entries,
    load_outcome_tables,
)
from ledger.actions.monitoring.outcome_join import JoinedDecisions, OutcomeJoin
from ledger.audit.verified_view import VerifiedView
from ledger.backends.stored_run import StoredRun
from ledger.schema.monitoring_entries import PERIOD_UNITS, OutcomesRecorded, PerformanceResult, PeriodResult
from ledger.state.monitoring import Period, RunResult, get_period, index_run_results
from ledger.state.run_state import RunState, filter_entries
from ledger.state.use import list_batch_uses, list_model_runs


@dataclass
class PeriodDecisions:
    """The decisions of one run in one period: the stored `sets`, their bin `counts`, and the `erased` ones."""

    sets: list[DecisionSet] = field(default_factory=list)
    erased: list[ErasedDecisions] = field(default_factory=list)
    counts: BinCounts | None = None

    def build_result(self, period: Period) -> PeriodResult:
        """Return the volume. `predicted_positives` counts only the stored decisions."""
        erased_count = sum(erased.case_count for erased in self.erased)
        masks = [decision_set.decisions for decision_set in self.sets if decision_set.decisions is not None]
        return PeriodResult(
            period=period.name,
            starts_on=period.starts_on,
            ends_on=period.ends_on,
            decision_count=sum(map(len, self.sets)) + erased_count,
            first_entry=min([*(item.entry for item in self.sets), *(item.entry for item in self.erased)]),
            predicted_positives=int(sum(map(np.count_nonzero, masks))) if masks else None,
            erased_count=erased_count,
        )


@dataclass(frozen=True)
class RunUpdate:
    """The current `results` of some periods of `run`, and the bin `counts` of each by period name."""

    run: RunState
    results: list[PeriodResult]
    reference: DriftReference | None
    is_reference_stored: bool
    counts: Mapping[str, BinCounts]

    def list_changed_results(self) -> list[PeriodResult]:
        recorded = {period: item.result for period, item in index_run_results(self.run).items()}
        return [result for result in self.results if recorded.get(result.period) != result]


def add_counts(first: BinCounts | None, second: BinCounts | None) -> BinCounts | None:
    return [left + right for left, right in zip(first, second, strict=True)] if first and second else first or second


def group_by_period(
    sets: Iterable[DecisionSet],
    erased: Iterable[ErasedDecisions],
    reference: DriftReference | None,
    fiscal_year_start: int,
) -> dict[Period, PeriodDecisions]:
    """Return the decisions of each month and each quarter. Each of `sets` must lie within one month."""
    periods = defaultdict[Period, PeriodDecisions](PeriodDecisions)
    for decision_set in sets:
        outputs, inputs = decision_set.outputs, decision_set.table.inputs
        counts = reference.count_rows(outputs, inputs, len(decision_set)) if reference else None
        for unit in PERIOD_UNITS:
            decisions = periods[get_period(decision_set.days[0].item(), unit, fiscal_year_start)]
            decisions.sets.append(decision_set)
            decisions.counts = add_counts(decisions.counts, counts)
    for item in erased:
        for unit in PERIOD_UNITS:
            periods[get_period(item.day, unit, fiscal_year_start)].erased.append(item)
    return dict(sorted(periods.items()))


def split_by_month(sets: Iterable[DecisionSet]) -> Iterator[DecisionSet]:
    """Yield the non-empty parts of `sets` that lie within one calendar month."""
    for decision_set in filter(len, sets):
        day_numbers = decision_set.days.view(np.int64)
        first_month, last_month = decision_set.days[[day_numbers.argmin(), day_numbers.argmax()]].astype(
            "datetime64[M]"
        )
        if first_month == last_month:
            yield decision_set
            continue
        months = decision_set.days.astype("datetime64[M]").view(np.int64)
        order = np.argsort(months, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(months[order])) + 1):
            yield replace(
                decision_set,
                table=decision_set.table.take(rows),
                outputs=decision_set.outputs.take(rows),
                decisions=None if decision_set.decisions is None else decision_set.decisions[rows],
                days=decision_set.days[rows],
            )


def resolve_reference(view: VerifiedView, run: RunState) -> tuple[DriftReference | None, bool]:
    """Return the drift reference of `run`, if it has one, and whether that is the stored one."""
    stored_reference = load_reference(view, run)
    return stored_reference or build_reference(StoredRun(view, run.number)), stored_reference is not None


def retain_drift(result: PeriodResult, previous: PeriodResult | None) -> PeriodResult:
    """Return `result` with the drift of `previous` if that covers more decisions, as it does after an erasure."""
    if previous is None or previous.drift is None or previous.drift.row_count > result.decision_count:
        return result
    is_less_complete = result.drift is None or result.drift.row_count < previous.drift.row_count
    return replace(result, drift=previous.drift) if is_less_complete else result


class ModelMonitor:
    """The decisions and the outcomes of `model` in `view`, which must have all runs with either."""

    def __init__(self, view: VerifiedView, model: str) -> None:
        self.view, self.runs = view, list_model_runs(view.state, model)
        decisions = load_model_decisions(view, model)
        self.sets, self._erased = list(split_by_month(decisions.sets)), decisions.erased
        self._outcome_entries = list_outcome_entries(self.runs)
        self.outcomes = OutcomeIndex(view, load_outcome_tables(view, self._outcome_entries))

    @cached_property
    def joined(self) -> dict[DecisionSet, JoinedDecisions]:
        """The decisions of each of `sets` that have an outcome. All are looked up with one hash table."""
        cases = self.outcomes.find_cases(concatenate_keys(get_case_keys(item.table) for item in self.sets))
        cases_by_set: Sequence[NDArray[Any]] = np.split(cases, np.cumsum([0, *map(len, self.sets)]))[1:-1]
        joins = {run.number: OutcomeJoin(run.started.body, self.outcomes) for run in self.runs}
        return {
            item: joins[item.run].join_set(item, set_cases)
            for item, set_cases in zip(self.sets, cases_by_set, strict=True)
        }

    def compute_updates(self) -> list[RunUpdate]:
        """Return the results of every period of each run that has made a decision."""
        numbers = {item.run for item in self.sets} | {item.run for item in self._erased}
        return [self._compute_update(run) for run in self.runs if run.number in numbers]

    def _compute_update(self, run: RunState) -> RunUpdate:
        reference, is_stored = resolve_reference(self.view, run)
        periods = group_by_period(
            (item for item in self.sets if item.run == run.number),
            (item for item in self._erased if item.run == run.number),
            reference,
            self.view.state.settings.fiscal_year_start,
        )
        recorded, results = index_run_results(run), []
        for period, decisions in periods.items():
            result, previous = decisions.build_result(period), recorded.get(period.name)
            if decisions.erased and run.started.body.task == "binary":
                result = replace(result, predicted_positives=self._count_recorded_positives(run, period))
            if reference and decisions.counts:
                result = replace(result, drift=reference.measure_drift(decisions.counts))
            joined = JoinedDecisions.concatenate([self.joined[item] for item in decisions.sets])
            performance = joined.measure_performance(run.started.body, result) if joined else None
            if previous and self._is_more_complete(previous, performance, joined, decisions):
                performance = previous.result.performance
            results.append(retain_drift(replace(result, performance=performance), previous and previous.result))
        counts = {period.name: decisions.counts for period, decisions in periods.items() if decisions.counts}
        return RunUpdate(run, results, reference, is_stored, counts)

    def _count_recorded_positives(self, run: RunState, period: Period) -> int:
        uses = (use for use in list_batch_uses(self.view.state, run) if use.status != "trial")
        return sum(use.predicted_positive_count or 0 for use in uses if period.starts_on <= use.day <= period.ends_on)

    def _is_more_complete(
        self,
        previous: RunResult,
        performance: PerformanceResult | None,
        joined: JoinedDecisions | None,
        decisions: PeriodDecisions,
    ) -> bool:
        """Return whether the errors in `previous` were measured on rows that have since been erased, and must stay.

        They are replaced by a result with more outcomes, or with a later outcome if only single persons were erased.
        """
        if (recorded := previous.result.performance) is None or previous.entry is None:
            return False
        size, count = previous.entry.body.size, performance.outcome_count if performance else 0
        stored_entries = {item.entry for item in decisions.sets}
        is_table_erased = len(self.outcomes.tables) < len(self._outcome_entries) or any(
            item.entry not in stored_entries and item.case_count > 1 for item in decisions.erased
        )
        if count > recorded.outcome_count or (count == recorded.outcome_count and not is_table_erased):
            return False
        if self._has_voided_outcomes(size):
            return False
        has_later_outcome = joined is not None and int(joined.entry_numbers.max()) > size
        return not (has_later_outcome and (count == recorded.outcome_count or not is_table_erased))

    def _has_voided_outcomes(self, size: int) -> bool:
        """Return whether outcomes that a result of the first `size` entries may have used were voided afterwards."""
        voids = self.view.state.voids
        entries = (entry for run in self.runs for entry in filter_entries(run.entries, OutcomesRecorded))
        return any(entry.number in voids and entry.number <= size < voids[entry.number].number for entry in entries)


def list_results(updates: Iterable[RunUpdate]) -> list[RunResult]:
    """Return the results in `updates`. One that equals the recorded result has its entry."""
    results = []
    for update in updates:
        recorded = index_run_results(update.run)
        for result in update.results:
            item = recorded.get(result.period)
            results.append(item if item and item.result == result else RunResult(update.run.number, result))
    return results


def compute_model_results(view: VerifiedView, model: str) -> list[RunResult]:
    """Return the current results of `model`, for months and quarters, without recording them."""
    return list_results(ModelMonitor(view, model).compute_updates())
