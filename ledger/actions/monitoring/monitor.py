"""`monitor`: the results of a model by period, and its errors by group."""

from collections import defaultdict
from collections.abc import Iterator
from copy import replace
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.actions.decisions.stored_decisions import DecisionSet
from ledger.actions.monitoring.outcome_join import JoinedDecisions
from ledger.actions.monitoring.outcomes import require_model_runs
from ledger.actions.monitoring.recording import append_results, record_model_results
from ledger.actions.monitoring.results import ModelMonitor, list_results
from ledger.actions.scoped_reads import read_model_view
from ledger.actions.session import Session
from ledger.core.arguments import validate_name
from ledger.core.logger import logger
from ledger.core.normalization import normalize_text
from ledger.errors import InputError, Parameter, ReadOnlyError
from ledger.metrics.group_metrics import MAX_GROUPS, compute_group_metrics
from ledger.options import Column as ColumnName
from ledger.schema.metrics import GroupMetrics, Metric
from ledger.schema.monitoring_entries import PeriodUnit
from ledger.schema.run_entries import RunEvaluated
from ledger.state.ledger_state import LedgerState
from ledger.state.monitoring import RunResult, get_period
from ledger.tables.table import Column, TextColumn, format_cell

_NO_GROUP = -1


@dataclass(frozen=True)
class MonitoringData:
    """The `results` of a model in `state`, and its `groups` by period. `is_recorded` is whether the log has them."""

    state: LedgerState
    results: list[RunResult]
    group_column: str | None
    groups: dict[str, tuple[GroupMetrics, ...]]
    is_recorded: bool


def monitor_model(
    session: Session, model: str, unit: PeriodUnit, group: ColumnName | None, *, record: bool
) -> MonitoringData:
    """Compute the results of `model` from its stored rows and, if `record` and the ledger is writable, record them."""
    view = read_model_view(session, validate_name(model, "model"))
    require_model_runs(view, model)
    monitor = ModelMonitor(view, model)
    group_column = _resolve_group_column(monitor, group)
    updates = monitor.compute_updates()
    results = list_results(updates)
    groups = _measure_groups(monitor, group_column, unit, results) if group_column else {}
    is_recorded = all(item.entry for item in results)
    if record and not is_recorded:
        try:
            if not append_results(session, view, updates):
                record_model_results(session, model)
            is_recorded = True
        except ReadOnlyError:
            logger.warning("The ledger is read-only, so these results are not recorded.")
    return MonitoringData(view.state, results, group_column, groups, is_recorded)


def _resolve_group_column(monitor: ModelMonitor, group: ColumnName | None) -> str | None:
    """Return `group`, or by default the latest group column of the outcomes, or else that of an evaluation."""
    outcome_columns = [table.groups.name for _, table in monitor.outcomes.tables if table.groups]
    input_columns = [column.name for item in monitor.sets for column in item.table.inputs]
    names = {normalize_text(name): name for name in (*input_columns, *outcome_columns)}
    if group is not None:
        if (name := names.get(normalize_text(str(group)))) is None:
            raise InputError(
                t"{Parameter('group')} must name an input of the stored decisions or the group column of their "
                t'outcomes, got "{str(group)[:80]}". They have: {", ".join(list(names.values())[:20]) or "none"}.'
            )
        return name
    evaluated_columns = [entry.body.group_column for run in monitor.runs for entry in run.list_entries(RunEvaluated)]
    candidates = filter(None, reversed([*evaluated_columns, *outcome_columns]))
    return next((names[key] for key in map(normalize_text, candidates) if key in names), None)


class _GroupEncoder:
    """Gives one code to each group of the column `name`, across tables. `names` are by code."""

    def __init__(self, name: str) -> None:
        self._name, self._codes = name, dict[str, int]()
        self.names: list[str] = []

    def encode_rows(self, columns: tuple[Column | None, ...], row_count: int) -> NDArray[Any]:
        """Return the code of each row of the one of `columns` that has the name, or `_NO_GROUP` if none has."""
        key = normalize_text(self._name)
        if (column := next((item for item in columns if item and normalize_text(item.name) == key), None)) is None:
            return np.full(row_count, _NO_GROUP)
        if isinstance(column, TextColumn):
            texts, codes = column.texts.to_pylist(), column.codes
        else:
            values = column.values.to_floats()
            values = values if column.missing_mask is None else np.where(column.missing_mask, np.nan, values)
            _, first_rows, codes = np.unique(values, return_index=True, return_inverse=True)
            texts = [format_cell(column, row) or "" for row in first_rows[: MAX_GROUPS + 1].tolist()]
        if len(texts) > MAX_GROUPS:
            raise InputError(
                t"{Parameter('group')} must name a column with at most {MAX_GROUPS:,} distinct values, got "
                t'"{self._name}". Choose another column.'
            )
        return np.array([self._get_code(text) for text in texts], np.intp).take(codes)

    def _get_code(self, text: str) -> int:
        if (code := self._codes.setdefault(normalize_text(text), len(self.names))) == len(self.names):
            self.names.append(text)
        return code


def _iter_group_codes(monitor: ModelMonitor, encoder: _GroupEncoder) -> Iterator[tuple[DecisionSet, NDArray[Any]]]:
    """Yield each set with the groups of its joined decisions: from its inputs, or else from their outcomes."""
    parts = [encoder.encode_rows((table.groups,), len(table)) for _, table in monitor.outcomes.tables]
    case_groups = np.concatenate([np.zeros(0, np.intp), *parts])[monitor.outcomes.last_rows]
    for decision_set, joined in monitor.joined.items():
        codes = encoder.encode_rows(decision_set.table.inputs, len(decision_set))[joined.rows]
        yield decision_set, np.where(codes == _NO_GROUP, case_groups[joined.cases], codes)


def _measure_groups(
    monitor: ModelMonitor, column: str, unit: PeriodUnit, results: list[RunResult]
) -> dict[str, tuple[GroupMetrics, ...]]:
    """Return the errors of each group by period, from the rows that are stored. Group names are never recorded."""
    state, encoder = monitor.view.state, _GroupEncoder(column)
    parts_by_period = defaultdict[str, list[tuple[DecisionSet, NDArray[Any]]]](list)
    for decision_set, set_codes in _iter_group_codes(monitor, encoder):
        period = get_period(decision_set.days[0].item(), unit, state.settings.fiscal_year_start)
        parts_by_period[period.name].append((decision_set, set_codes))
    selective_periods = {item.result.period for item in results if (p := item.result.performance) and p.is_selective}
    undefined = Metric(None, undefined="selective_outcomes")
    groups_by_period = {}
    for name, parts in parts_by_period.items():
        task = state.runs[parts[-1][0].run].started.body.task
        parts = [part for part in parts if state.runs[part[0].run].started.body.task == task]
        joined = JoinedDecisions.concatenate([monitor.joined[decision_set] for decision_set, _ in parts])
        codes = np.concatenate([set_codes for _, set_codes in parts])
        if joined and (mask := codes != _NO_GROUP).any():
            groups = compute_group_metrics(
                encoder.names, codes[mask], joined.y_true[mask], joined.predictions[mask], task
            )
            if name in selective_periods:
                groups = tuple(replace(group, error_rate=undefined, fpr=undefined, fnr=undefined) for group in groups)
            groups_by_period[name] = tuple(sorted(groups, key=lambda group: normalize_text(group.name)))
    return groups_by_period
