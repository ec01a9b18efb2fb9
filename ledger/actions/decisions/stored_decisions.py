"""The one reader of a model's decisions, whether they were made in a batch, singly or by another system."""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from itertools import groupby
from operator import attrgetter
from typing import cast

import numpy as np
from numpy.typing import NDArray

from ledger.actions.decisions.case_lines import StoredCase, build_case_table, decode_lines
from ledger.actions.decisions.external_decisions import ExternalDecisions, split_external_columns
from ledger.audit.verified_view import VerifiedView
from ledger.backends.base import Capability
from ledger.backends.model_loading import load_model
from ledger.backends.registry import has_capability
from ledger.backends.stored_run import StoredRun
from ledger.core.vectors import Mask
from ledger.errors import UnavailableError
from ledger.schema.decision_segments import CASES_ROLE, DecisionEntry
from ledger.schema.entry import AnyEntry, Entry
from ledger.schema.run_entries import BatchScored, CasesDecided, Decisions
from ledger.state.use import DecisionSource, list_batch_uses, list_model_runs
from ledger.tables.table import Column, NumberColumn, Table
from ledger.tlog.run_links import compute_links, get_link


@dataclass(frozen=True, eq=False)
class DecisionSet:
    """The stored decisions of one batch of `run`, or of the segment that begins at `entry`, as equal columns.

    Attributes:
        table: The identifiers, the input columns and any exposures. It has no inputs if only scores were supplied.
        outputs: A binary classifier's scores, a regression's predictions, or the names of the predicted classes.
        decisions: The decisions as they were made, or None if the run has no threshold.
        days: The date of each decision, as `datetime64[D]`. It is the declared one for an external decision.
        external: The declared columns, if another system made the decisions.
    """

    run: int
    entry: int
    source: DecisionSource
    table: Table
    outputs: Column
    decisions: Mask | None
    days: NDArray[np.datetime64]
    external: ExternalDecisions | None = None

    def __len__(self) -> int:
        return len(self.table)


@dataclass(frozen=True)
class ErasedDecisions:
    """`case_count` decisions of `run` on `day` that entry number `entry` counts, but whose rows are unavailable."""

    run: int
    entry: int
    day: date
    case_count: int


@dataclass(frozen=True)
class ModelDecisions:
    """The decisions of one model. `sets` are in log order."""

    sets: list[DecisionSet]
    erased: list[ErasedDecisions]


def load_model_decisions(view: VerifiedView, model: str, after: int = 0) -> ModelDecisions:
    """Return every decision of those runs of `model` that `view` holds, after entry `after`. A trial has none."""
    sets, erased = list[DecisionSet](), list[ErasedDecisions]()
    for run_state in list_model_runs(view.state, model):
        run = StoredRun(view, run_state.number)
        for _, group in groupby(list_batch_uses(view.state, run_state), attrgetter("batch.number")):
            uses = list(group)
            if (batch := uses[0].batch).body.is_trial or batch.number <= after:
                continue
            stored, skipped_count = _load_stored_rows(view, run, batch, after)
            expected_counts = Counter[date]({uses[0].day: -skipped_count})
            for use in uses:
                expected_counts[use.day] += use.case_count
            if stored:
                sets.append(stored)
                days, counts = (
                    np.unique(stored.days, return_counts=True) if len(uses) > 1 else ([uses[0].day], [len(stored)])
                )
                expected_counts.subtract(
                    dict(zip(np.array(days, "datetime64[D]").tolist(), map(int, counts), strict=True))
                )
            number = _get_first_number(batch)
            erased += (ErasedDecisions(run.number, number, day, count) for day, count in (+expected_counts).items())
    return ModelDecisions(sorted(sets, key=lambda decision_set: decision_set.entry), erased)


def _get_first_number(batch: Entry[Decisions]) -> int:
    """Return the number of `batch`, or that of the first entry of its segment, which stays as the segment grows."""
    return min(batch.body.authors, default=batch.number) if isinstance(batch.body, CasesDecided) else batch.number


def _load_stored_rows(
    view: VerifiedView, run: StoredRun, batch: Entry[Decisions], after: int
) -> tuple[DecisionSet | None, int]:
    """Return the decisions of `batch` after entry `after`, or None if they were erased, and the count of the others."""
    skipped_count = 0
    if view.read_entry and isinstance(batch.body, CasesDecided) and _get_first_number(batch) <= after:
        skipped_count = _count_cases_until(view.read_entry, batch, after)
    try:
        if isinstance(batch.body, BatchScored):
            return build_decision_set(run, cast("Entry[BatchScored]", batch), run.load_table(batch)), 0
        lines = decode_lines(run.load_blob(CASES_ROLE, batch))
    except UnavailableError:
        return None, skipped_count
    cases = [case for line in lines if line.entry > after for case in line.cases]
    return build_segment_set(run, cast("DecisionEntry", batch), cases), skipped_count


def _count_cases_until(read_entry: Callable[[int], AnyEntry], segment: AnyEntry, size: int) -> int:
    """Return the cases that `segment` had when the log had `size` entries. Only decisions interleave with its own."""
    entry = read_entry(size)
    if entry.link_key != segment.link_key:
        entry = read_entry(get_link(compute_links(segment.link_key, size, read_entry), 0))
    return cast("DecisionEntry", entry).body.total_rows


def build_segment_set(run: StoredRun, entry: DecisionEntry, cases: Sequence[StoredCase]) -> DecisionSet:
    """Return the single decisions `cases`, which belong to the segment of `entry`."""
    table, outputs = build_case_table(run.started, entry.body, cases)
    days = np.full(len(table), entry.body.day, "datetime64[D]")
    decisions = _compare_outputs(outputs, entry.body.threshold)
    return DecisionSet(run.number, _get_first_number(entry), "single", table, outputs, decisions, days)


def _compare_outputs(outputs: Column, threshold: Decimal | None) -> Mask | None:
    return outputs.values.is_above(threshold) if threshold is not None and isinstance(outputs, NumberColumn) else None


def build_decision_set(run: StoredRun, batch: Entry[BatchScored], stored_table: Table) -> DecisionSet:
    """Return the decisions in `stored_table`, which has some or all of the stored rows of `batch`."""
    body = batch.body
    table, external = split_external_columns(stored_table, body)
    outputs: Column
    if external is None and has_capability(run.started, Capability.EXACT_ARITHMETIC):
        outputs = NumberColumn("score", load_model(run).compute_scores(table))
    else:
        outputs, table = table.inputs[-1], copy.replace(table, inputs=table.inputs[:-1])
    if external and body.declared:
        indices = external.find_period_indices(body.declared.periods)
        days = np.array([period.day for period in body.declared.periods], "datetime64[D]")[indices]
        decisions = external.get_decision_mask()
        return DecisionSet(run.number, batch.number, "external", table, outputs, decisions, days, external)
    decisions = _compare_outputs(outputs, body.threshold)
    days = np.full(len(table), body.day, "datetime64[D]")
    return DecisionSet(run.number, batch.number, "batch", table, outputs, decisions, days)
