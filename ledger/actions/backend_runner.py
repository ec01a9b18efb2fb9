"""Runs a backend's plan inside the recorded lifecycle of a run. `train` and `fit` share it."""

import copy
from collections.abc import Mapping
from functools import partial

from ledger.actions.run_lifecycle import ActiveRun, build_blobs, start_run
from ledger.actions.session import Session
from ledger.backends.base import Backend
from ledger.backends.inputs.training_data import TableData
from ledger.backends.run_plan import RunPlan
from ledger.backends.workers import call_with_grace_period
from ledger.core.software_versions import get_software_versions
from ledger.options import EpochCallback
from ledger.schema.lifecycle_entries import RunStopped
from ledger.schema.training_metadata import TrainingResult
from ledger.store.blobs import Blob
lazy from ledger.actions.evaluate import evaluate_holdout


class ActiveRunMonitor:
    """Implements `RunMonitor` for `run`, and forwards progress to `on_progress`."""

    def __init__(self, run: ActiveRun, on_progress: EpochCallback | None) -> None:
        self._run, self._on_progress = run, on_progress
        self.run_number, self.actor = run.number, run.actor

    @property
    def is_stop_requested(self) -> bool:
        return bool(self._run.stop_request or self._run.signal_guard.pending_signal)

    def report_progress(self, epoch: int, last_epoch: int, error_count: int | None) -> None:
        self._run.epoch = epoch
        if self._on_progress:
            self._on_progress(epoch, last_epoch, error_count)

    def build_manual_stop(self, result: TrainingResult) -> RunStopped:
        return self._run.build_manual_stop(result)


def execute_plan(
    session: Session,
    backend: Backend,
    plan: RunPlan,
    data_blobs: Mapping[str, Blob],
    on_progress: EpochCallback | None = None,
) -> int:
    """Record the start of `plan`, train with `backend`, and record the stop with the holdout evaluation, if any.

    Args:
        session: The ledger and the actor.
        backend: The backend that made `plan`.
        plan: The run to execute.
        data_blobs: The stored form of `plan.data`, by role. Their chunks are freed once they are stored.
        on_progress: Called as epochs complete.

    Returns:
        The number of the run.
    """
    # The versions are read after planning, which has imported the backend's libraries.
    started, data = copy.replace(plan.started, software=get_software_versions()), plan.data
    with start_run(session, started, {**data_blobs, **build_blobs(plan.artifacts)}) as run:
        for blob in data_blobs.values():
            blob.chunks.clear()
        monitor = ActiveRunMonitor(run, on_progress)
        result, evaluation = backend.fit_model(plan, monitor), None
        if isinstance(data, TableData) and data.holdout is not None:
            evaluate = partial(evaluate_holdout, started, result.model, data.table, data.holdout)
            evaluation = call_with_grace_period(evaluate, lambda: monitor.is_stop_requested)
        run.record_stop(result.stopped, result.artifacts, evaluation)
    return run.number
