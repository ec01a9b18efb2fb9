"""Determines everything that the ledger stores about one person, and the blobs that would replace it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, cast

import numpy as np

from ledger.actions.explain import read_segment_entry
from ledger.actions.subject.derived_blobs import (
    MODEL_ROLES,
    PlannedChange,
    TrainingShare,
    iter_group_changes,
    iter_training_changes,
)
from ledger.actions.subject.row_sets import Cell, RowSet
from ledger.actions.subject.search import (
    MIN_DISTINCTIVE_LENGTH,
    Exclusion,
    IdentifierPattern,
    RowSearch,
    StoredTable,
    get_source_key,
)
from ledger.actions.subject.segment_rows import SegmentRows
from ledger.actions.withheld_data import list_revealing_class_keys
from ledger.backends.inputs.row_index import HOLDOUT_INDEX, dump_row_index, load_row_index
from ledger.backends.stored_run import StoredRun
from ledger.core.normalization import normalize_text
from ledger.core.vectors import Mask
from ledger.schema.decision_segments import DecisionEntry
from ledger.schema.entry import AnyEntry
from ledger.schema.monitoring_entries import BIN_COUNTS_ROLE, DRIFT_REFERENCE_ROLE, OutcomesRecorded
from ledger.schema.run_entries import BatchScored, CasesDecided, RunEvaluated
from ledger.schema.subject_entries import ROW_INDEX_ROLE
from ledger.state.attachments import list_run_attachments
from ledger.state.run_state import RunState
from ledger.store.blobs import Blob
from ledger.tables.parsing.declared_times import from_microseconds, to_declared_time
from ledger.tables.parsing.labels import to_class_key

type RowUse = Literal["training", "holdout", "test", "scored", "trial", "outcome"]


@dataclass(frozen=True)
class SubjectRow:
    """One stored row of the person. `number` is its 1-based row number in the source of `entry`."""

    entry: AnyEntry
    use: RowUse
    file_name: str | None
    number: int
    cells: list[Cell]


@dataclass
class SubjectPlan:
    """What the runs of `model`, and the runs that share a stored table with them, hold on one person.

    Attributes:
        changes: The changes that erase it, by entry number and role.
        unique_texts: The person's normalized text cells that no other row in those runs has.
        unsearched: What may hold the person, but has no identifier to search for.
        remaining: What does hold the person, and cannot be erased with their rows.
    """

    model: str
    rows: list[SubjectRow] = field(default_factory=list)
    changes: dict[tuple[int, str], PlannedChange] = field(default_factory=dict)
    unique_texts: frozenset[str] = frozenset()
    unsearched: list[Exclusion] = field(default_factory=list)
    remaining: list[Exclusion] = field(default_factory=list)

    def list_runs(self) -> list[int]:
        return sorted({change.entry.run for change in self.changes.values()})

    def list_model_runs(self) -> list[int]:
        """Return the runs whose model, or a part of it, holds the person and would be deleted."""
        return sorted({change.entry.run for change in self.changes.values() if change.role in MODEL_ROLES})


def build_subject_plan(search: RowSearch, model_runs: list[RunState]) -> SubjectPlan:
    """Return the plan for the identifier of `search` among `model_runs`, which are all runs of one model."""
    return _Planner(search, model_runs).build_plan()


class _Planner:
    def __init__(self, search: RowSearch, model_runs: list[RunState]) -> None:
        self._search, self._view, self._model_runs = search, search.view, model_runs
        self._pattern = IdentifierPattern(search.identifier)
        self._plan = SubjectPlan(model_runs[0].started.body.model)
        self._indices_by_run: dict[int, list[int]] = {}
        self._groups_by_evaluation: dict[int, set[str]] = {}
        self._texts: set[str] = set()

    def build_plan(self) -> SubjectPlan:
        plan, tables = self._plan, self._search.tables
        run_numbers = {run.number for run in self._model_runs}
        masks = self._search.match_tables(table for table in tables if table.run.number in run_numbers)
        plan.unsearched += (_build_exclusion(table, "no_identifiers") for table, mask in masks.items() if mask is None)
        plan.unsearched += dict.fromkeys(self._iter_opaque_blobs())
        # Identical bytes are the same person's row, whichever model stored them.
        masks_by_digest = {table.ref.sha256: mask for table, mask in masks.items() if mask is not None and mask.any()}
        matches = {table: masks_by_digest[table.ref.sha256] for table in tables if table.ref.sha256 in masks_by_digest}
        for table, mask in matches.items():
            self._add_table(table, self._search.load_rows(table), mask)
        run_numbers |= {table.run.number for table in matches}
        if matches:
            self._compare_other_rows([table for table in tables if table.run.number in run_numbers], masks_by_digest)
            source_keys = {get_source_key(table.metadata) for table in matches}
            for number in sorted(run_numbers):
                self._add_derived_blobs(StoredRun(self._view, number), source_keys)
            self._add_monitoring_caches(list(matches))
            self._add_shared_blobs()
        return plan

    def _add_change(self, change: PlannedChange) -> None:
        self._plan.changes.setdefault((change.entry.number, change.role), change)

    def _iter_opaque_blobs(self) -> Iterator[Exclusion]:
        for run in self._model_runs:
            for entry, role, ref in run.iter_retained_blobs():
                if role == "recipe" and ref.content == "rows":  # Fit parameters, such as a validation set.
                    yield Exclusion(run.number, entry.number, role, "no_identifiers")
            for attachment in list_run_attachments(self._view.state, run):
                if not attachment.erasure:
                    yield Exclusion(attachment.entry.run, attachment.entry.number, "attachment", "attachment")

    def _add_table(self, table: StoredTable, rows: RowSet, mask: Mask) -> None:
        entry, indices = table.entry, np.flatnonzero(mask).tolist()
        replacement = rows.build_blob(~mask)
        self._add_change(PlannedChange(entry, table.role, table.ref, replacement, len(indices)))
        self._texts.update(map(normalize_text, rows.iter_texts(mask)))
        self._groups_by_evaluation[entry.number] = rows.list_groups(mask) - rows.list_groups(~mask)
        uses: list[RowUse] = ["test"] * len(indices)
        if isinstance(entry.body, BatchScored | CasesDecided):
            uses = ["trial" if entry.body.is_trial else "scored"] * len(indices)
        if isinstance(entry.body, OutcomesRecorded):
            uses = ["outcome"] * len(indices)
        row_numbers = rows.row_numbers
        if table.is_training:
            row_index = load_row_index(StoredRun(self._view, entry.run), len(mask), rows.y_true)
            index_blob = Blob.from_content(dump_row_index(row_index[~mask], replacement.ref.sha256), "rows")
            self._add_change(PlannedChange(entry, ROW_INDEX_ROLE, entry.blobs.get(ROW_INDEX_ROLE), index_blob))
            self._indices_by_run[entry.run] = [index for index in row_index[mask].tolist() if index != HOLDOUT_INDEX]
            uses = ["holdout" if index == HOLDOUT_INDEX else "training" for index in row_index[mask]]
            if table.role == "inputs":
                row_numbers = row_index + 1
        for index, use in zip(indices, uses, strict=True):
            cells = [self._format_cell(entry, cell) for cell in rows.list_cells(index, table.metadata)]
            row_entry: AnyEntry = entry
            if isinstance(rows, SegmentRows):
                row_entry = read_segment_entry(self._view, cast("DecisionEntry", entry), rows.entry_numbers[index])
            self._plan.rows.append(
                SubjectRow(row_entry, use, table.metadata.reading.file_name, int(row_numbers[index]), cells)
            )
        if table.is_training and _has_unique_class(table, rows, mask):
            self._plan.remaining.append(Exclusion(entry.run, entry.number, "data.label.classes", "class_name"))

    def _format_cell(self, entry: AnyEntry, cell: Cell) -> Cell:
        """Return `cell` of the table of `entry`, with a declared time in ISO form instead of microseconds."""
        name, text = cell
        declared = entry.body.declared if isinstance(entry.body, BatchScored) else None
        if declared is None or name != declared.time_column or not (text and text.isdecimal()):
            return cell
        state = self._view.state
        time = to_declared_time(int(text), state.timezone) or state.to_local_date(from_microseconds(int(text)))
        return name, time.isoformat()

    def _compare_other_rows(self, tables: list[StoredTable], masks_by_digest: dict[str, Mask]) -> None:
        """Determine the person's unique texts, and which of `tables` mention the identifier in another row."""
        is_distinctive = len(self._search.identifier) >= MIN_DISTINCTIVE_LENGTH
        tables_by_digest = defaultdict[str, list[StoredTable]](list)
        for table in tables:
            tables_by_digest[table.ref.sha256].append(table)
        unique_texts = self._texts - {""}
        for digest, holders in tables_by_digest.items():
            rows = self._search.load_rows(holders[0])
            other_mask = ~masks_by_digest.get(digest, np.zeros(len(rows.row_numbers), np.bool_))
            texts = set(map(normalize_text, rows.iter_texts(other_mask)))
            unique_texts -= texts
            if is_distinctive and any(map(self._pattern.matches_text, texts)):
                self._plan.remaining += (_build_exclusion(table, "other_row") for table in holders)
        self._plan.unique_texts = frozenset(unique_texts)

    def _add_derived_blobs(self, run: StoredRun, source_keys: set[tuple[object, ...]]) -> None:
        """A run whose training rows were erased whole still had the person's if its source is in `source_keys`."""
        has_rows = any(table.is_training and table.run.number == run.number for table in self._search.tables)
        indices: list[int] | None = self._indices_by_run.get(run.number, [])
        if not has_rows and run.started.data and get_source_key(run.started.data) in source_keys:
            indices = None
        for change in iter_training_changes(run, TrainingShare(indices, self._plan.unique_texts, self._pattern)):
            if has_rows or indices is None or change.role == "error":
                self._add_change(change)
            else:  # The erased rows may have had the category too, and then the model still needs it.
                self._plan.unsearched.append(Exclusion(run.number, change.entry.number, change.role, "rows_erased"))
        for change in iter_group_changes(run, self._groups_by_evaluation):
            self._add_change(change)

    def _add_monitoring_caches(self, tables: list[StoredTable]) -> None:
        """Delete the bins and the bin counts that were computed from one of `tables`. They are rebuilt when needed."""
        for table in tables:
            if not isinstance(table.entry.body, OutcomesRecorded):
                is_reference = table.is_training or isinstance(table.entry.body, RunEvaluated)
                cache_role = DRIFT_REFERENCE_ROLE if is_reference else BIN_COUNTS_ROLE
                for entry, role, ref in table.run.iter_retained_blobs():
                    if role == cache_role and entry.number > table.entry.number:
                        self._add_change(PlannedChange(entry, role, ref, None))

    def _add_shared_blobs(self) -> None:
        """A run releases a blob by digest, so a change applies to each of its references. Other runs keep theirs."""
        changes = {change.ref.sha256: change for change in self._plan.changes.values() if change.ref}
        released = {(change.entry.run, change.ref.sha256) for change in self._plan.changes.values() if change.ref}
        for run in self._view.state.runs.values():
            for entry, role, ref in run.iter_retained_blobs():
                if (run.number, ref.sha256) in released:
                    self._add_change(replace(changes[ref.sha256], entry=entry, role=role))
                elif ref.sha256 in changes:
                    self._plan.remaining.append(Exclusion(run.number, entry.number, role, "shared_blob"))


def _build_exclusion(table: StoredTable, cause: Literal["no_identifiers", "other_row"]) -> Exclusion:
    return Exclusion(table.run.number, table.entry.number, table.role, cause)


def _has_unique_class(table: StoredTable, rows: RowSet, mask: Mask) -> bool:
    """Return whether the entry names a class that only the rows in `mask` have."""
    if not (keys := list_revealing_class_keys(table.metadata.label)):
        return False
    if rows.y_true is not None:
        return not np.isin(rows.y_true[mask], rows.y_true[~mask]).all()
    own_texts, other_texts = (set(map(to_class_key, rows.iter_texts(selection))) for selection in (mask, ~mask))
    return not (own_texts - other_texts).isdisjoint(keys)
