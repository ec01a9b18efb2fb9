"""Records what the callback of a native XGBoost or LightGBM call observes inside `track`."""

import copy
from typing import Any

from ledger.actions.run_lifecycle import ActiveRun, build_curve_artifacts
from ledger.backends.boosting.library import get_library
from ledger.backends.boosting.rounds import get_caller_variables
from ledger.backends.boosting.tracking import BoosterTask, NativeCall, TrackedTraining
from ledger.backends.run_plan import Artifacts
from ledger.backends.typed_json import encode_typed_fields
from ledger.core.logger import logger
from ledger.core.software_versions import get_software_versions
from ledger.errors import EvidenceError, InputError, Parameter, RuleError
from ledger.schema.lifecycle_entries import ObservedModel, RunStarted, RunStopped
from ledger.schema.table_metadata import DataMetadata, LabelSpec, SourceMetadata
lazy from ledger.backends.lightgbm.track_callback import LightGBMCallback
lazy from ledger.backends.xgboost.track_callback import XGBoostCallback


class BoosterTracker:
    """Observes one training call for `run`. `is_task_declared` is False if the task of `started` is a default."""

    def __init__(self, run: ActiveRun, started: RunStarted, *, is_task_declared: bool) -> None:
        self._run, self._started, self._is_task_declared = run, started, is_task_declared
        self._training: TrackedTraining | None = None
        self._observation: tuple[NativeCall, ObservedModel] | None = None

    def create_callback(self, library_name: str) -> Any:
        """Return the callback for `library_name`, or raise UnavailableError if that library is not installed."""
        get_library(library_name)
        callback_class = XGBoostCallback if library_name == "xgboost" else LightGBMCallback
        return callback_class(self._begin_training, self._handle_round)

    def build_stop(self) -> tuple[RunStopped, Artifacts] | None:
        """Return the stop entry body and its blobs, or None unless an observed call of `train` has returned."""
        if self._training is None or self._observation is None:
            return None
        if (booster := self._training.finish_training()) is None:
            return None
        log, (call, observed_model), artifacts = self._training.log, self._observation, self._encode_curves()
        result, start = log.build_result(), log.build_start()
        try:
            threshold = float(observed_model.complete_start(self._started).threshold or 0)
            artifacts |= self._training.dump_model(booster, call, observed_model.task, threshold)
        except EvidenceError as error:
            logger.warning("Run %d is recorded without its model. %s", self._run.number, error)
        stopped = copy.replace(
            self._run.build_manual_stop(result) if log.is_stop_requested else RunStopped(result=result),
            has_model=True,
            observed_start=start and start.state,
            observed_seed=start and start.seed,
            observed_model=observed_model,
        )
        return stopped, artifacts

    def _begin_training(self, training: TrackedTraining) -> None:
        if self._training or self._run.is_stopped or self._run.epoch:
            raise RuleError(
                f"Run {self._run.number} has already recorded training. Open a new `track` block for each call of "
                "train, and create the callback in it."
            )
        if not _is_running(training):
            raise InputError(f"This callback works only in {training.library_name}.train, which trains one model.")
        self._training = training
        self._run.get_partial_artifacts = self._encode_curves
        self._run.signal_guard.should_defer = lambda: _is_running(training)

    def _handle_round(self, round_number: int, limit: int) -> bool:
        if self._training and self._observation is None:
            call = self._training.describe_call()
            self._observation = call, self._build_observed_model(self._training.library_name, call, limit)
        self._run.epoch = round_number
        return bool(self._run.stop_request or self._run.signal_guard.pending_signal)

    def _build_observed_model(self, library_name: Any, call: NativeCall, limit: int) -> ObservedModel:
        task = self._resolve_task(call)
        classes = tuple(map(str, range(call.class_count)))
        return ObservedModel(
            library=library_name,
            version=get_software_versions()[library_name],
            task=task,
            scale=call.scale if task == "binary" else None,
            epoch_limit=limit,
            params=encode_typed_fields(call.params),
            data=DataMetadata(
                reading=SourceMetadata(format="frame" if call.feature_names else "array"),
                table_sha256="",
                rows=call.row_count,
                columns=call.list_columns(),
                label=LabelSpec(column="y", classes=classes) if task == "multiclass" else None,
            ),
        )

    def _resolve_task(self, call: NativeCall) -> BoosterTask:
        """Return the task of the objective. A threshold may be declared on any model with one output."""
        declared_task: Any = self._started.task
        task = call.task or ("multiclass" if call.class_count > 1 else declared_task)
        if task == declared_task or not self._is_task_declared:
            return task
        if declared_task == "other":
            return "other" if task == "binary" else task
        if declared_task == "binary" and task == "regression":
            return "binary"
        raise InputError(
            t'Run {self._run.number} was opened with the task "{declared_task}", but the task of its objective is '
            t'"{task}". Omit {Parameter("task")} and {Parameter("threshold")}, or change the objective.'
        )

    def _encode_curves(self) -> Artifacts:
        return build_curve_artifacts(self._training.log.build_curves() if self._training else ())


def _is_running(training: TrackedTraining) -> bool:
    """Return whether the calling thread is inside the `train` function of the library of `training`."""
    try:
        get_caller_variables(*training.train_function)
    except RuntimeError:
        return False
    return True
