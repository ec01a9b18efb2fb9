"""Reads of a run or a model whose cost does not depend on other runs, models, findings or issued reports.

A scoped state has its runs, the settings, keys, roles and policy, and the registrations, attachments, deployments and
retirements of its runs' models. It has no findings, no waivers and no erasures of those attachments, so it cannot
show flags or what a review binds.
"""

from collections.abc import Collection
from operator import attrgetter

from ledger.actions.session import Session, validate_entries
from ledger.audit.verified_view import VerifiedView
from ledger.schema.correction_entries import EntryVoided
from ledger.schema.entry import NO_RUN
from ledger.schema.lifecycle_entries import RunStarted
from ledger.state.index_keys import (
    COMMON_ENTRIES_KEY,
    DECIDING_RUNS_KEY,
    format_model_entries_key,
    format_model_runs_key,
    format_run_entries_key,
    format_run_findings_key,
)
from ledger.state.ledger_state import LedgerState
from ledger.store.entry_index import find_values
from ledger.store.reader import LogReader


def read_scoped_state(log: LogReader, *run_numbers: int, model: str | None = None) -> LedgerState:
    """Return the scoped state of the runs `run_numbers`, with the ledger-scoped entries of `model` too."""
    runs = set(run_numbers) - {NO_RUN}
    entries = log.read_run_entries(*runs)
    models = {entry.body.model for entry in entries if isinstance(entry.body, RunStarted)}
    model_keys = map(format_model_entries_key, models if model is None else models | {model})
    # The invariant of a void depends on whether its run had a finding.
    finding_keys = {format_run_findings_key(entry.run) for entry in entries if isinstance(entry.body, EntryVoided)}
    keys = COMMON_ENTRIES_KEY, *model_keys, *map(format_run_entries_key, runs), *finding_keys
    entries += log.read_entries(find_values(log, *keys))
    return validate_entries(log, sorted(entries, key=attrgetter("number")), is_complete_log=False)


def read_scoped_view(session: Session, *run_numbers: int, model: str | None = None) -> VerifiedView:
    """Return a view of `read_scoped_state`."""
    return session.read_partial_view(lambda log: read_scoped_state(log, *run_numbers, model=model))


def read_model_view(session: Session, model: str) -> VerifiedView:
    """Return a scoped view of every run of `model`."""
    return session.read_partial_view(lambda log: read_scoped_state(log, *find_model_runs(log, model), model=model))


def read_decision_state(log: LogReader, model: str | None) -> LedgerState:
    """Return the scoped state of the runs that have decisions or outcomes: those of `model`, or of all if it is None.

    If `model` has no such run, the state has its latest run, so that it is distinct from an unknown model.
    """
    runs = find_values(log, DECIDING_RUNS_KEY)
    if model is not None:
        runs = find_model_runs(log, model, runs) or find_model_runs(log, model)[-1:]
    return read_scoped_state(log, *runs, model=model)


def read_decision_view(session: Session, model: str | None) -> VerifiedView:
    """Return a view of `read_decision_state`."""
    return session.read_partial_view(lambda log: read_decision_state(log, model))


def find_model_runs(log: LogReader, model: str, candidates: Collection[int] | None = None) -> list[int]:
    """Return the run numbers of `model` in ascending order, or only those among `candidates`."""
    return find_values(log, format_model_runs_key(model), candidates=candidates)
