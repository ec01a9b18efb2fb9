"""Trains a run again from its record, in a ledger or a bundle, and compares the result with that record."""

import copy
from pathlib import Path

from ledger.audit.replay_versions import list_material_changes
from ledger.backends.base import Capability, ReplayCallback
from ledger.backends.registry import find_blocker, get_backend
from ledger.backends.stored_run import RunSource, StoredRun
from ledger.core.software_versions import compare_software_versions, get_software_versions, parse_minor_version
from ledger.errors import UnavailableError
from ledger.options import TableSource
from ledger.schema.lifecycle_entries import RunStarted
from ledger.schema.run_entries import RunReplayed
from ledger.schema.table_metadata import ReadOptions
from ledger.schema.training_metadata import Comparison
from ledger.state.run_state import RunState
lazy from ledger.audit.recorded_environment import refit_in_recorded_environment
lazy from ledger.backends.inputs.run_inputs import open_inputs

_VERSION_REMEDY = "Replay it under the recorded versions: `trainledger reproduce RUN --recorded-environment`."


def get_replay_blocker(run: RunState) -> str | None:
    """Return why `run` cannot be replayed even with its rows available, or None if it can."""
    blocker = find_blocker(run, Capability.REPLAY)
    return blocker.detail if blocker else None


def replay_run(
    view: RunSource,
    number: int,
    data: TableSource = None,
    options: ReadOptions | None = None,
    on_epoch: ReplayCallback | None = None,
    *,
    recorded_environment: bool = False,
    home_directory: Path | None = None,
) -> RunReplayed:
    """Replay run `number` of `view`. A run that cannot be replayed gets the verdict `cannot_replay`.

    Args:
        view: The verified entries and blobs of a ledger or a bundle.
        number: The number of the run.
        data: The training data, in place of the stored rows.
        options: Overrides for reading `data`.
        on_epoch: Called with the epoch reached, by a backend that reports epochs.
        recorded_environment: Whether to refit under the recorded versions, if this process has others.
        home_directory: Where the recorded environment is cached.

    Raises:
        InputError: `data` is not the data that the run was trained on.
    """
    run = StoredRun(view, number)
    if blocker := get_replay_blocker(run.state):
        return RunReplayed(comparison=Comparison(verdict="cannot_replay", detail=blocker))
    inputs, backend, worker_versions = open_inputs(run), get_backend(run.started), None
    uses_worker = recorded_environment and _has_other_versions(run.started)
    try:
        if data is None:
            training_data = inputs.load_training_data()
        else:
            training_data = inputs.read_substitute_data(data, options or ReadOptions())
        if uses_worker:
            refit = backend.create_refit(run)
            comparison, worker_versions = refit_in_recorded_environment(
                run.started, refit, training_data, home_directory
            )
            if not worker_versions:
                return RunReplayed(comparison=comparison)
        else:
            comparison = backend.replay_run(run, training_data, on_epoch)
    except UnavailableError as error:
        detail = str(error)
        if data is None:
            detail += " Whoever has the same table can pass it: `trainledger reproduce RUN --data FILE`."
        return RunReplayed(comparison=Comparison(verdict="cannot_replay", detail=detail))
    changes = compare_software_versions(run.started.software, worker_versions)
    if comparison.verdict == "differs" and not uses_worker and list_material_changes(run.started, changes):
        comparison = copy.replace(comparison, detail=f"{comparison.detail or ''} {_VERSION_REMEDY}".lstrip())
    names = ("trainledger", "python", "platform", *backend.libraries)
    return RunReplayed(
        comparison=comparison,
        rows_from="snapshot" if data is None else "file",
        environment=changes,
        software={name: text for name, text in (worker_versions or get_software_versions()).items() if name in names},
        recorded_environment=uses_worker,
    )


def _has_other_versions(started: RunStarted) -> bool:
    """Return whether this process lacks the Python minor version or a library version that a refit depends on."""
    libraries, changes = get_backend(started).libraries, compare_software_versions(started.software)
    recorded_python, current_python = map(parse_minor_version, changes.get("python", (None, None)))
    return bool(libraries) and (recorded_python != current_python or not changes.keys().isdisjoint(libraries))
