"""The entries that tell a model's history: its runs, reviews, deployments, thresholds and registrations."""

from collections.abc import Sequence
from heapq import merge
from itertools import islice
from operator import attrgetter

from ledger.core.normalization import normalize_text
from ledger.schema.entry import AnyEntry
from ledger.schema.governance_entries import ModelDeployed, ModelRegistered, ModelRetired
from ledger.schema.run_entries import RunReviewed, ShiftProposed, ThresholdShifted
from ledger.state.ledger_state import LedgerState
from ledger.state.use import list_model_runs


def list_governance_entries(state: LedgerState, model: str) -> list[AnyEntry]:
    """Return the registrations, deployments, retirements, reviews, shifts and proposals of `model`, the latest first.

    Voided entries are included. `state` may be condensed.
    """
    name = normalize_text(model)
    entries = [
        entry
        for entry in state.ledger_entries
        if isinstance(entry.body, ModelRegistered | ModelDeployed | ModelRetired)
        and normalize_text(entry.body.model) == name
    ]
    entries += (
        entry
        for run in list_model_runs(state, model)
        for entry in run.entries
        if isinstance(entry.body, RunReviewed | ThresholdShifted | ShiftProposed)
    )
    return sorted(entries, key=attrgetter("number"), reverse=True)


def slice_history(
    state: LedgerState, governance_entries: Sequence[AnyEntry], run_numbers: Sequence[int], start: int, stop: int
) -> list[AnyEntry]:
    """Return the items `start` to `stop` of `governance_entries` and the starts of `run_numbers`, the latest first."""
    starts = (state.runs[number].entries[0] for number in reversed(run_numbers))
    return list(islice(merge(governance_entries, starts, key=attrgetter("number"), reverse=True), start, stop))
