"""`track`: records a custom training loop, from what the loop declares."""

import copy
import math
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Never

from ledger.actions.calling_code import get_calling_code
from ledger.actions.run_lifecycle import ActiveRun, StopRequested, build_blobs, build_curve_artifacts, start_run
from ledger.actions.session import Session
from ledger.backends.external.declarations import (
    build_external_start,
    build_unknown_stop,
    encode_mapping,
    encode_weights,
)
from ledger.backends.run_plan import Artifacts, parse_learning_rate
from ledger.core.arguments import validate_choice, validate_int, validate_name, validate_optional_text
from ledger.core.software_versions import get_software_versions
from ledger.core.tags import validate_tags
from ledger.errors import InputError, Parameter, RuleError
from ledger.options import Number, Params
from ledger.schema.lifecycle_entries import RunStarted, RunStopped
from ledger.schema.training_metadata import InitialState, TrainingCurve, TrainingResult
lazy from ledger.actions.track_booster import BoosterTracker

DECLARABLE_STOP_REASONS = (
    "converged",
    "early_stopping",
    "error_free_epoch",
    "manual_stop",
    "epoch_limit",
    "not_converged",
    "not_iterative",
    "failed",
)
DEFAULT_THRESHOLD = "0.5"


class LiveRun:
    """The handle that `Ledger.track` yields to a custom training loop.

    Attributes:
        number: The number of the run.
    """

    def __init__(self, run: ActiveRun, started: RunStarted, *, is_task_declared: bool) -> None:
        self.number = run.number
        self._run, self._started, self._is_task_declared = run, started, is_task_declared
        self._tracker: BoosterTracker | None = None
        self._curves = defaultdict[str, dict[int, float | None]](dict)  # The value of each epoch, by metric.
        run.get_partial_artifacts = self._encode_curves

    def xgboost_callback(self) -> Any:
        """Return a callback for one call of `xgboost.train`, which records its rounds as observed and stores its model.

        Raises:
            RuleError: The run has stopped.
            UnavailableError: XGBoost is not installed.
        """
        return self._create_callback("xgboost")

    def lightgbm_callback(self) -> Any:
        """Return a callback for one call of `lightgbm.train`. It is otherwise like `xgboost_callback`."""
        return self._create_callback("lightgbm")

    def _create_callback(self, library_name: str) -> Any:
        run = self._require_active_run()
        self._tracker = self._tracker or BoosterTracker(run, self._started, is_task_declared=self._is_task_declared)
        return self._tracker.create_callback(library_name)

    def _record_observed_stop(self, metrics: Params | None = None, why: str | None = None) -> bool:
        """Record the stop of a call of `train` that a callback observed to its end. Return whether there is one."""
        if self._tracker is None or self._run.is_stopped:
            return False
        encoded_metrics, why = encode_mapping(metrics, "metrics"), validate_optional_text(why, "why")
        with self._run.signal_guard.raise_on_signal(False):
            if (observed_stop := self._tracker.build_stop()) is None:
                return False
            stopped, artifacts = observed_stop
            self._run.record_stop(copy.replace(stopped, metrics=encoded_metrics, why=stopped.why or why), artifacts)
        return True

    def epoch(self, /, *unnamed_metrics: Never, **metrics: Any) -> None:
        """Complete one epoch. After `trainledger stop`, this call exits the `with` block.

        Args:
            *unnamed_metrics: Rejected, because every metric needs a name.
            **metrics: One number for each metric of the epoch, such as `loss=0.25`. None is skipped.

        Raises:
            InputError: A metric is not a number.
            RuleError: The run has stopped.
        """
        run = self._require_active_run()
        if unnamed_metrics:
            raise InputError("Pass each metric of an epoch by name, as in epoch(loss=0.25) or epoch(**metrics).")
        values = {name: _parse_metric(value, name) for name, value in metrics.items() if value is not None}
        run.epoch = epoch = (run.epoch or 0) + 1
        for name, value in values.items():
            self._curves[name][epoch] = value if math.isfinite(value) else None
        if run.stop_request:
            raise StopRequested

    def stop(
        self,
        reason: str,
        *,
        weights: object = None,
        metrics: Params | None = None,
        epoch: int | None = None,
        best_epoch: int | None = None,
        why: str | None = None,
    ) -> None:
        """Record why training ended. What a booster's callback observed prevails: only `metrics` and `why` are added.

        Args:
            reason: converged, early_stopping, error_free_epoch, manual_stop, epoch_limit, not_converged,
                not_iterative or failed.
            weights: The final weights: a list, an array, or arrays by name.
            metrics: The final metrics, by name.
            epoch: The last epoch. Default: the number of `epoch` calls.
            best_epoch: The epoch whose model was kept, counted from 1.
            why: Free text that explains the stop.

        Raises:
            InputError: An argument is invalid.
            RuleError: The run has already stopped.
        """
        run = self._require_active_run()
        if self._record_observed_stop(metrics, why):
            return
        vector, summary, artifacts = encode_weights(weights, "weights", "final_weights")
        last_epoch = run.epoch if epoch is None else validate_int(epoch, "epoch", 0)
        if best_epoch is not None:
            best_epoch = validate_int(best_epoch, "best_epoch")
            if last_epoch is not None and best_epoch > last_epoch:
                raise InputError(
                    t"{Parameter('best_epoch')} must be at most the last epoch, {last_epoch:,}, got {best_epoch:,}."
                )
        result = TrainingResult(
            reason=validate_choice(reason, DECLARABLE_STOP_REASONS, "reason"),
            basis="declared",
            epoch=last_epoch,
            best_epoch=best_epoch,
            weights=vector,
            arrays=summary,
        )
        stopped = RunStopped(
            result=result,
            has_model=result.reason != "failed",
            by=run.actor if result.reason == "manual_stop" else None,
            why=validate_optional_text(why, "why"),
            metrics=encode_mapping(metrics, "metrics"),
        )
        run.record_stop(stopped, artifacts | run.get_partial_artifacts())

    def _require_active_run(self) -> ActiveRun:
        if self._run.is_stopped:
            raise RuleError(f"Run {self.number} has stopped, and its record cannot change. Track a new run.")
        return self._run

    def _encode_curves(self) -> Artifacts:
        curves = [TrainingCurve(name, tuple(points), tuple(points.values())) for name, points in self._curves.items()]
        return build_curve_artifacts(curves)


def _parse_metric(value: Any, name: str) -> float:
    if not name.isascii() and not name.isprintable():
        raise InputError(f"The name of a metric must be printable text, got {name!a:.40}.")
    try:
        return float(value)
    except TypeError, ValueError, OverflowError, RuntimeError:
        raise InputError(
            t"{Parameter(name)} must be one number, such as 0.25, got a {type(value).__name__} that is not one."
        ) from None


@contextmanager
def track_run(
    session: Session,
    model: str,
    *,
    learning_rate: Number | None,
    initial_weights: object,
    params: Params | None,
    algorithm: str,
    threshold: Number | None,
    seed: int | None,
    note: str | None,
    tags: object = None,
    task: str | None = None,
) -> Iterator[LiveRun]:
    """Record the start of a run of `model`, and yield its handle. The arguments are those of `Ledger.track`.

    A `threshold` of "default" is recorded as an assumed 0.5, unless `task` has no threshold. If the block ends without
    `LiveRun.stop`, the stop reason is recorded as unknown.
    """
    vector, summary, artifacts = encode_weights(initial_weights, "initial_weights", "start_weights")
    start = InitialState(
        learning_rate_basis="unknown" if learning_rate is None else "declared",
        weights_basis="unknown" if initial_weights is None else "declared",
        learning_rate=parse_learning_rate(learning_rate),
        weights=vector,
        arrays=summary,
    )
    is_threshold_assumed = isinstance(threshold, str) and threshold == "default"
    threshold = DEFAULT_THRESHOLD if is_threshold_assumed else threshold
    if is_threshold_assumed and isinstance(task, str) and task != "binary":
        threshold, is_threshold_assumed = None, False
    started = copy.replace(
        build_external_start("track", model, validate_name(algorithm, "algorithm"), threshold, note, task),
        start=start,
        threshold_assumed=is_threshold_assumed,
        software=get_software_versions(),
        seed=None if seed is None else validate_int(seed, "seed", 0),
        params=encode_mapping(params, "params"),
        code=get_calling_code(),
        tags=validate_tags(tags),
    )
    with start_run(session, started, build_blobs(artifacts)) as run:
        live = LiveRun(run, started, is_task_declared=task is not None or not is_threshold_assumed)
        process_id = os.getpid()
        try:
            with run.signal_guard.raise_on_signal():
                yield live
        finally:  # An exception after training does not change how training ended.
            if os.getpid() == process_id:
                live._record_observed_stop()
        if not run.is_stopped:
            run.record_stop(build_unknown_stop(run.epoch), run.get_partial_artifacts())
