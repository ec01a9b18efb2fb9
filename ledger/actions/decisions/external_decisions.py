"""Reads the decisions that another system made, and compares each with the threshold at its declared time.

The stored table has the run's input columns if the source has them, then the declared times, then the decisions of a
binary classifier, and last the scores or predictions.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta

import numpy as np
from numpy.typing import NDArray

from ledger.actions.inference_data import DataRequest, InferenceData, read_inference_data
from ledger.audit.verified_view import VerifiedView
from ledger.backends.stored_run import StoredRun
from ledger.core.vectors import ExactVector, Mask, Vector
from ledger.errors import InputError, Parameter
from ledger.options import ScoreOptions
from ledger.schema.run_entries import BatchScored, DeclaredDecisions, DeclaredPeriod, ThresholdShifted
from ledger.schema.table_metadata import LabelSpec
from ledger.state.run_state import find_effective_entry
from ledger.state.use import is_known_at, list_control_entries
from ledger.tables.inference_table import load_inference_table
from ledger.tables.parsing.declared_times import from_microseconds, parse_declared_times, to_microseconds
from ledger.tables.parsing.labels import find_class_index
from ledger.tables.preprocessing.encoding import find_unseen_categories
from ledger.tables.quoting import format_quoted
from ledger.tables.readers.header_detection import HeaderHint
from ledger.tables.readers.raw_table import RawColumn, RawTable
from ledger.tables.readers.sources import read_source
from ledger.tables.table import Column, NumberColumn, Table

_STANDARD_LABEL = LabelSpec(column="decision", classes=("0", "1"))


@dataclass(frozen=True, eq=False)
class ExternalDecisions:
    """What another system declared for each row. `decisions` is None for a run that has no threshold.

    `times` are as `parse_declared_times` returns them.
    """

    times: NumberColumn
    decisions: NumberColumn | None

    def get_microseconds(self) -> NDArray[np.int64]:
        return np.asarray(self.times.values.get_sort_keys(), np.int64)

    def get_decision_mask(self) -> Mask | None:
        return None if self.decisions is None else np.asarray(self.decisions.values.get_sort_keys() != 0)

    def list_columns(self) -> list[Column]:
        return [self.times] if self.decisions is None else [self.times, self.decisions]

    def find_period_indices(self, periods: Sequence[DeclaredPeriod]) -> NDArray[np.intp]:
        """Return the index in `periods` of each row."""
        starts = np.array([to_microseconds(period.since) for period in periods], np.int64)
        return np.searchsorted(starts, self.get_microseconds(), "right") - 1


def split_external_columns(table: Table, batch: BatchScored) -> tuple[Table, ExternalDecisions | None]:
    """Return the stored `table` of `batch` without the declared columns, and those columns if it has them."""
    if batch.declared is None:
        return table, None
    start = -2 if batch.declared.decision_column is None else -3
    times, *decisions = (column for column in table.inputs[start:-1] if isinstance(column, NumberColumn))
    inputs = (*table.inputs[:start], table.inputs[-1])
    return copy.replace(table, inputs=inputs), ExternalDecisions(times, decisions[0] if decisions else None)


def is_external(options: ScoreOptions) -> bool:
    """Return whether `options` describe decisions that another system made."""
    return options.get("decision") is not None or options.get("decided_at") is not None


def read_external_decisions(
    view: VerifiedView, run: StoredRun, request: DataRequest, options: ScoreOptions
) -> tuple[InferenceData, ExternalDecisions]:
    """Read the table of `request`, with the columns that `options` name as `decision` and `decided_at`.

    Raises:
        InputError: The options do not suit `run`, or the table is malformed.
    """
    decision, decided_at = options.get("decision"), options.get("decided_at")
    if run.started.task != "binary" and (decision is not None or request.scores is None):
        raise InputError(
            t"Run {run.number} has no threshold. Name the column of the other system's predictions with "
            t"{Parameter('scores')}, pass {Parameter('decided_at')}, and omit {Parameter('decision')}."
        )
    if decided_at is None or (decision is None and run.started.task == "binary"):
        raise InputError(t"Pass {Parameter('decision')} and {Parameter('decided_at')} together.")
    hint = HeaderHint.from_selectors([decision, decided_at, request.scores])
    raw_table = read_source(request.source, request.options, hint)
    data = read_inference_data(run, copy.replace(request, source=raw_table, is_external=True), with_labels=False)
    if request.scores is not None:
        data = _add_input_columns(run, request, raw_table, data)
    time_column = raw_table.get_column(decided_at, "decided_at")
    times = parse_declared_times(time_column, view.state.timezone, view.now)
    decisions = None if decision is None else _parse_decisions(run, raw_table.get_column(decision, "decision"))
    return data, ExternalDecisions(NumberColumn(time_column.name, ExactVector(times, 0)), decisions)


def _add_input_columns(run: StoredRun, request: DataRequest, raw_table: RawTable, data: InferenceData) -> InferenceData:
    """Return `data` with the run's input columns before its scores, if `raw_table` has all of them."""
    columns = run.started.data.columns if run.started.data else ()
    if not columns or not all(raw_table.find_columns_by_name(spec.name) for spec in columns):
        return data
    source = run.started.data.reading if run.started.data else None
    inputs, metadata = load_inference_table(raw_table, columns, request.options, inherited_source=source)
    has_encoding = (ref := run.state.get_blob_ref("encoding")) is not None and not run.state.find_erasure(ref)
    unseen = find_unseen_categories(inputs, run.load_encoding()) if has_encoding else ()
    return copy.replace(
        data,
        table=copy.replace(data.table, inputs=(*inputs.inputs, *data.table.inputs)),
        metadata=copy.replace(data.metadata, columns=metadata.columns + data.metadata.columns, unseen=unseen),
    )


def _parse_decisions(run: StoredRun, column: RawColumn) -> NumberColumn:
    """A cell is a class of the run's label, or a value of a standard pair such as 0 and 1, or no and yes."""
    label = run.started.data.label if run.started.data else None
    labels = [label, _STANDARD_LABEL] if label and len(label.classes) == 2 else [_STANDARD_LABEL]
    codes, texts = column.cells.dictionary_encoding
    indices = []
    for code, text in enumerate(texts.to_pylist()):
        index = next((index for spec in labels if (index := find_class_index(text, spec)) is not None), None)
        if index is None:
            negative, positive = map(format_quoted, labels[0].classes)
            raise column.build_cell_error(
                int((codes == code).argmax()),
                f"is not a decision. Use {positive} for a predicted positive, and {negative} otherwise.",
            )
        indices.append(index)
    return NumberColumn(column.name, ExactVector(np.array(indices, np.int8)[codes], 0))


def build_declaration(
    view: VerifiedView, run: StoredRun, external: ExternalDecisions, scores: Vector | None
) -> tuple[DeclaredDecisions, Mask | None]:
    """Return the counts of `external` by period, and which decisions differ from the comparison of their `scores`."""
    times, decisions, timezone = external.get_microseconds(), external.get_decision_mask(), view.state.timezone
    first_day, last_day = (from_microseconds(int(t)).astimezone(timezone).date() for t in (times.min(), times.max()))
    days = (first_day + timedelta(offset) for offset in range((last_day - first_day).days + 1))
    starts = {datetime.combine(day, time.min, timezone).astimezone(UTC) for day in days}
    boundaries = sorted(starts | {entry.timestamp for entry in list_control_entries(view.state, run.state)})
    indices = np.searchsorted(np.array(list(map(to_microseconds, boundaries)), np.int64), times, "right") - 1
    order = np.argsort(indices, kind="stable")
    used_indices, offsets = np.unique(indices[order], return_index=True)
    shifts = run.state.list_entries(ThresholdShifted)
    disagreements, periods = np.zeros(len(times), np.bool_), []
    for index, rows in zip(used_indices.tolist(), np.split(order, offsets[1:]), strict=True):
        since = boundaries[index]
        period = DeclaredPeriod(since=since, day=view.state.to_local_date(since), rows=len(rows))
        shift = find_effective_entry((shift for shift in shifts if is_known_at(view.state, shift, since)), period.day)
        threshold = shift.body.threshold if shift else run.state.initial_threshold
        if decisions is not None and scores is not None and threshold is not None:
            disagreements[rows] = scores.take(rows).is_above(threshold) != decisions[rows]
            period = copy.replace(
                period,
                threshold=threshold,
                shift=shift.number if shift else None,
                predicted_positives=int(np.count_nonzero(decisions[rows])),
                disagreement_count=int(np.count_nonzero(disagreements[rows])),
            )
        periods.append(period)
    declaration = DeclaredDecisions(
        time_column=external.times.name,
        decision_column=external.decisions.name if external.decisions else None,
        periods=tuple(periods),
    )
    return declaration, None if decisions is None else disagreements
