"""The stored outcomes of a model, indexed by case identifier."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ledger.audit.verified_view import VerifiedView
from ledger.backends.stored_run import StoredRun
from ledger.core.vectors import Floats, Mask
from ledger.errors import UnavailableError
from ledger.schema.entry import Entry
from ledger.schema.monitoring_entries import OutcomesRecorded
from ledger.schema.table_metadata import LabelSpec
from ledger.state.run_state import RunState
from ledger.tables.arrays import encode_dictionary, to_arrow, to_numpy
from ledger.tables.parsing.labels import find_class_index
from ledger.tables.table import Table

type OutcomeEntry = Entry[OutcomesRecorded]

NO_MATCH = -1


def get_case_keys(table: Table) -> pa.Array:
    """Return the normalized identifier of each row of `table`."""
    if (ids := table.ids) is None:
        raise UnavailableError("The rows have no identifiers.")
    is_in_row_order = len(ids.keys) == len(ids.codes) and bool((np.diff(ids.codes) == 1).all())
    return (ids.keys if is_in_row_order else ids.keys.take(to_arrow(ids.codes))).cast(pa.large_string())


def concatenate_keys(keys: Iterable[pa.Array]) -> pa.ChunkedArray:
    return pa.chunked_array(list(keys), pa.large_string())


def list_outcome_entries(runs: Iterable[RunState]) -> list[OutcomeEntry]:
    """Return the outcome entries of `runs` that are not voided, in log order."""
    return sorted((entry for run in runs for entry in run.list_entries(OutcomesRecorded)), key=lambda e: e.number)


def load_outcome_tables(view: VerifiedView, entries: Iterable[OutcomeEntry]) -> list[tuple[OutcomeEntry, Table]]:
    """Return each of `entries` with its rows, except those whose rows were all erased."""
    tables = []
    for entry in entries:
        with suppress(UnavailableError):
            tables.append((entry, StoredRun(view, entry.run).load_table(entry)))
    return [(entry, table) for entry, table in tables if len(table)]


class CaseIndex:
    """The cases of rows with the identifiers `keys`.

    Attributes:
        case_keys: The distinct identifiers. A case is an index into them.
        last_rows: By case, the index of its last row.
    """

    def __init__(self, keys: pa.Array | pa.ChunkedArray) -> None:
        self._cases, self.case_keys = encode_dictionary(keys)
        self.last_rows = np.zeros(len(self.case_keys), np.intp)
        np.maximum.at(self.last_rows, self._cases, np.arange(len(self._cases)))

    def find_cases(self, keys: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
        """Return the case of each of `keys`, or `NO_MATCH`."""
        if not len(self.case_keys) or not len(keys):
            return np.full(len(keys), NO_MATCH)
        indices = pc.index_in(keys, self.case_keys)
        return np.where(to_numpy(pc.is_valid(indices)), to_numpy(indices), NO_MATCH)


class OutcomeIndex(CaseIndex):
    """The rows of `tables`, which are in log order, numbered consecutively. A case's last row is its outcome.

    Attributes:
        entry_numbers: By case, the entry that has that row.
        first_days: By case, the ordinal of the date on which it first had an outcome.
    """

    def __init__(self, view: VerifiedView, tables: Sequence[tuple[OutcomeEntry, Table]]) -> None:
        self.tables = tables
        super().__init__(concatenate_keys(get_case_keys(table) for _, table in tables))
        row_counts, case_count = [len(table) for _, table in tables], len(self.case_keys)
        self._row_entries = np.repeat(np.array([entry.number for entry, _ in tables], np.int64), row_counts)
        self.entry_numbers = self._row_entries[self.last_rows]
        days = np.array([view.state.to_local_date(entry.timestamp).toordinal() for entry, _ in tables], np.int64)
        self.first_days = np.full(case_count, np.iinfo(np.int64).max)
        np.minimum.at(self.first_days, self._cases, np.repeat(days, row_counts))

    @cached_property
    def _counted_mask(self) -> Mask:
        """By row, whether it is the last row of its case in its own table."""
        mask, start = np.ones(len(self._cases), np.bool_), 0
        for entry, table in self.tables:
            if entry.body.repeated_count:
                mask[start : start + len(table)] = False
                mask[start + CaseIndex(get_case_keys(table)).last_rows] = True
            start += len(table)
        return mask

    @cached_property
    def weights(self) -> Floats:
        """By case, the sample weight of its outcome. It is 1 if its table has none."""
        parts = (np.ones(len(table)) if table.weights is None else table.weights for _, table in self.tables)
        return np.concatenate([np.zeros(0), *parts])[self.last_rows]

    def get_labels(self, label: LabelSpec | None, *, is_regression: bool) -> tuple[Floats, Mask]:
        """Return, by case, its outcome and whether an earlier entry gave another.

        An outcome is a number, or an index into the classes of `label`. It is NaN if it is neither, as when the
        runs of a model have different tasks. If `label` is None, the classes are those of each table.
        """
        parts = [np.zeros(0)]
        for entry, table in self.tables:
            classes = entry.body.data.label.classes if entry.body.data.label else ()
            if is_regression == bool(classes):
                parts.append(np.full(len(table), np.nan))
            elif classes and label:
                indices = np.array([find_class_index(name, label) for name in classes], np.float64)
                parts.append(indices.take(np.asarray(table.y_true)))
            else:
                parts.append(np.asarray(table.y_true, np.float64))
        row_labels = np.concatenate(parts)
        labels, revised_mask = row_labels[self.last_rows], np.zeros(len(self.last_rows), np.bool_)
        if len(row_labels) > len(labels):
            is_replaced = (row_labels != labels[self._cases]) & (self._row_entries < self.entry_numbers[self._cases])
            is_replaced &= self._counted_mask
            revised_mask[self._cases[is_replaced]] = True
        return labels, revised_mask
