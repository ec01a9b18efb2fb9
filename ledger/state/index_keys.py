"""The keys under which the entry index lists entries and runs, so that a command reads only what concerns it."""

from collections.abc import Callable

from ledger.core.normalization import normalize_text
from ledger.schema.correction_entries import EntryVoided, FileAttached
from ledger.schema.entry import NO_RUN, AnyEntry
from ledger.schema.governance_entries import (
    FindingAmended,
    FindingClosed,
    FindingOpened,
    FlagWaived,
    ModelDeployed,
    ModelRegistered,
    ModelRetired,
    ReportIssued,
)
from ledger.schema.lifecycle_entries import RunStarted
from ledger.schema.monitoring_entries import OutcomesRecorded
from ledger.schema.run_entries import BatchScored, CasesDecided, DataErased
from ledger.schema.subject_entries import SubjectErased
from ledger.schema.timestamp_entries import CheckpointTimestamped

INDEX_VERSION = 2  # Increment it when `list_postings` changes for an existing kind, so that each index is rebuilt.

COMMON_ENTRIES_KEY = "common"  # The ledger-scoped entries that every command reads: settings, keys, roles and policy.
ATTACHMENT_RUNS_KEY = "attached"  # The runs that have an attachment.
DECIDING_RUNS_KEY = "deciding"  # The runs that have a batch, a single decision or outcomes.

type Posting = tuple[str, int]  # A key, and the entry number or the run number that is listed under it.


def format_model_entries_key(model: str) -> str:
    """Return the key of the ledger-scoped entries that name `model`."""
    return f"model:{normalize_text(model)}"


def format_run_entries_key(run: int) -> str:
    """Return the key of the ledger-scoped entries that deploy `run` or erase a person from it."""
    return f"run:{run}"


def format_run_findings_key(run: int) -> str:
    """Return the key of the entries that open a finding about `run`."""
    return f"findings:{run}"


def format_model_runs_key(model: str) -> str:
    """Return the key of the run numbers of `model`."""
    return f"runs:{normalize_text(model)}"


def list_postings(entry: AnyEntry, read_entry: Callable[[int], AnyEntry]) -> list[Posting]:
    """Return what the index stores for `entry`. `read_entry` returns an earlier entry by number."""
    body = entry.body
    if entry.run != NO_RUN:
        if isinstance(body, RunStarted):
            return [(format_model_runs_key(body.model), entry.run)]
        if isinstance(body, FileAttached):
            return [(ATTACHMENT_RUNS_KEY, entry.run)]
        is_deciding = isinstance(body, BatchScored | CasesDecided | OutcomesRecorded)
        return [(DECIDING_RUNS_KEY, entry.run)] if is_deciding else []
    subject = read_entry(body.target) if isinstance(body, EntryVoided) and 1 <= body.target < entry.number else entry
    return [(key, entry.number) for key in _list_entry_keys(subject)]


def _list_entry_keys(entry: AnyEntry) -> list[str]:
    """Return the keys of the ledger-scoped `entry`, and of its void. A kind that is not named here is always read."""
    match entry.body:
        case ModelDeployed(model=model, run=run):
            return [format_model_entries_key(model), format_run_entries_key(run)]
        case ModelRegistered(model=model) | ModelRetired(model=model) | FileAttached(model=str(model)):
            return [format_model_entries_key(model)]
        case FindingOpened(run=int(run)):
            return [format_run_findings_key(run)]
        case SubjectErased(changes=changes):
            return [format_run_entries_key(change.run) for change in changes]
        case FindingOpened() | FindingAmended() | FindingClosed() | FlagWaived():
            return []
        case ReportIssued() | CheckpointTimestamped() | DataErased():
            return []
    return [COMMON_ENTRIES_KEY]
