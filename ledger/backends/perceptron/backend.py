"""The built-in perceptron in exact arithmetic, as a `Backend`."""

import copy
import os
from decimal import Decimal
from typing import override
lazy import threading
lazy from collections.abc import Iterator, Sequence
lazy from contextlib import suppress
lazy from importlib import import_module

from ledger.backends.base import Backend, Capability, ReplayCallback
from ledger.errors import EvidenceError, InputError, Parameter, UnavailableError
lazy from ledger.backends.inputs.training_data import TrainingData, require_table_data
lazy from ledger.backends.perceptron.diagnostics.diagnosis import compute_diagnosis
lazy from ledger.backends.perceptron.model import PerceptronModel
lazy from ledger.backends.perceptron.problem import TrainingProblem
lazy from ledger.backends.perceptron.retraining import WorksheetRow, iter_worksheet_rows, replay_perceptron
lazy from ledger.backends.perceptron.trainer import Trainer, draw_initial_weights, load_compiled_loop
lazy from ledger.backends.run_plan import Artifact, FitResult, RunConfig, RunMonitor, RunPlan, parse_learning_rate
lazy from ledger.backends.stored_run import StoredRun
lazy from ledger.core.arguments import resolve_seed, to_list, validate_int, validate_optional_text
lazy from ledger.core.decimals import parse_decimal
lazy from ledger.core.memory import check_memory
lazy from ledger.core.paths import expand_path
lazy from ledger.core.rng import RandomStream, generate_permutation
lazy from ledger.options import TableSource, TrainOptions
lazy from ledger.schema.lifecycle_entries import RunStarted, RunStopped
lazy from ledger.schema.metrics import Diagnosis, LinearWeights
lazy from ledger.schema.training_metadata import Comparison, InitialState, WeightsOrigin
lazy from ledger.tables.preprocessing.encoding import build_width_remedy, encode_features

DEFAULT_LEARNING_RATE = Decimal("0.1")
DEFAULT_MAX_EPOCHS = 1000
MAX_EPOCHS = 100_000_000
# Above this file size the compiled loop is worth loading, and it is loaded while the file is read.
PRELOAD_MIN_BYTES = 5_000_000
MIN_BYTES_PER_CELL = 2  # An encoded feature, and its copy in a packed row.


class PerceptronBackend(Backend):
    """Trains on a prepared table, and stops between epochs with its weights intact. Blob of the stop: history."""

    name = "perceptron"
    capabilities = frozenset(
        {Capability.PREDICT, Capability.REPLAY, Capability.TRACE, Capability.DIAGNOSE, Capability.EXACT_ARITHMETIC}
    )

    @override
    def matches_run(self, started: RunStarted) -> bool:
        return started.source == "train" and started.estimator is None

    @override
    def list_algorithms(self) -> Sequence[str]:
        return ("perceptron",)

    @override
    def configure_run(self, algorithm: str, options: TrainOptions, source: TableSource) -> RunConfig:
        if options.get("params"):
            raise InputError(
                t"{Parameter('params')} is for the scikit-learn algorithms. The perceptron has options of its own."
            )
        _resolve_last_epoch(options)
        parse_learning_rate(options.get("learning_rate"))
        config = RunConfig(seed=resolve_seed(options.get("seed")), task="binary", options=options)
        _start_preload_thread(source)
        return config

    @override
    def plan_run(self, started: RunStarted, data: TrainingData, config: RunConfig) -> RunPlan:
        options = config.options
        last_epoch, has_planned_stop = _resolve_last_epoch(options), options.get("stop_at_epoch") is not None
        started = copy.replace(
            started,
            start=_build_initial_state(options, require_table_data(data).encoding.list_feature_names(), config.seed),
            tie_rule="strictly_above",
            scale="sum",
            threshold=Decimal(0),
            planned_stop=last_epoch if has_planned_stop else None,
            planned_reason=validate_optional_text(options.get("reason"), "reason"),
            epoch_limit=None if has_planned_stop else last_epoch,
        )
        return RunPlan(started=started, data=data, state=_build_problem(started, data))

    @override
    def fit_model(self, plan: RunPlan, monitor: RunMonitor) -> FitResult:
        started, data, trainer = plan.started, require_table_data(plan.data), Trainer(plan.state)
        last_epoch = started.planned_stop or started.epoch_limit or 0
        while not trainer.is_error_free and trainer.epoch < last_epoch:
            if trainer.epoch and monitor.is_stop_requested:  # A run always completes its first epoch.
                break
            trainer.run_epochs(last_epoch)
            monitor.report_progress(trainer.epoch, last_epoch, trainer.error_count)
        model = PerceptronModel(data.encoding, trainer.linear_weights)
        stopped = copy.replace(
            _build_stop(trainer, started, monitor),
            has_model=True,
            training_confusion=model.compute_confusion_matrix(data.table, Decimal(0)),
        )
        return FitResult(stopped, {"history": Artifact(trainer.encode_history(), "figures")}, model)

    @override
    def load_model(self, run: StoredRun) -> PerceptronModel:
        if (result := run.result).weights is None:
            raise UnavailableError(f"Run {run.number} has no stored model.")
        return PerceptronModel(run.load_encoding(), LinearWeights(result.weights, result.bias or Decimal(0)))

    @override
    def replay_run(self, run: StoredRun, data: TrainingData, on_epoch: ReplayCallback | None) -> Comparison:
        return replay_perceptron(_build_problem(run.started, data), run.result, run.load_blob("history"), on_epoch)

    @override
    def trace_epochs(self, run: StoredRun, data: TrainingData, epochs: Sequence[int]) -> Iterator[WorksheetRow]:
        return iter_worksheet_rows(_build_problem(run.started, data), epochs)

    @override
    def diagnose_run(self, run: StoredRun, data: TrainingData, time_limit: float) -> Diagnosis:
        row_numbers = require_table_data(data).table.row_numbers
        return compute_diagnosis(_build_problem(run.started, data), row_numbers, run.result, time_limit)


def _resolve_last_epoch(options: TrainOptions) -> int:
    """Return the epoch after which training stops at the latest, from `stop_at_epoch` or `max_epochs` in `options`."""
    stop_at_epoch, max_epochs = options.get("stop_at_epoch"), options.get("max_epochs")
    if stop_at_epoch is not None and max_epochs is not None:
        raise InputError(
            t"Pass {Parameter('stop_at_epoch')} for a manual stop or {Parameter('max_epochs')} for a limit, not both."
        )
    if stop_at_epoch is not None:
        return validate_int(stop_at_epoch, "stop_at_epoch", 1, MAX_EPOCHS)
    if options.get("reason"):
        raise InputError(
            t"{Parameter('reason')} explains the stop at {Parameter('stop_at_epoch')}. "
            t"Pass that too, or use {Parameter('note')}."
        )
    return validate_int(DEFAULT_MAX_EPOCHS if max_epochs is None else max_epochs, "max_epochs", 1, MAX_EPOCHS)


def _build_initial_state(options: TrainOptions, feature_names: list[str], seed: int) -> InitialState:
    initial, origin = _resolve_initial_weights(options.get("initial_weights"), feature_names, seed)
    initial_bias = options.get("initial_bias")
    bias = initial.bias if initial_bias is None else parse_decimal(initial_bias, "initial_bias")
    return InitialState(
        learning_rate_basis="observed",
        weights_basis="observed",
        learning_rate=parse_learning_rate(options.get("learning_rate")) or DEFAULT_LEARNING_RATE,
        weights=initial.weights,
        bias=bias,
        origin=origin if bias == initial.bias else "given",
    )


def _resolve_initial_weights(value: object, feature_names: list[str], seed: int) -> tuple[LinearWeights, WeightsOrigin]:
    """Return the weights and the default bias for the `initial_weights` argument `value`, and their origin."""
    keyword = value.strip().lower() if isinstance(value, str) else None
    if keyword == "random":
        return draw_initial_weights(seed, len(feature_names)), "random"
    if keyword == "zeros" or value is None:
        return LinearWeights((Decimal(0),) * len(feature_names), Decimal(0)), "zeros"
    items = value.split(",") if isinstance(value, str) else to_list(value)
    weights = tuple(parse_decimal(item, "initial_weights") for item in items)
    if len(weights) != len(feature_names):
        names = ", ".join(feature_names[:8]) + ", …" * (len(feature_names) > 8)
        raise InputError(
            t"{Parameter('initial_weights')} must have length {len(feature_names)} ({names}), got {len(weights)}. "
            t"Pass one weight for each feature, or zeros, or random."
        )
    return LinearWeights(weights, Decimal(0)), "given"


def _build_problem(started: RunStarted, data: TrainingData) -> TrainingProblem:
    """Return the trainer's input from the start entry alone, so that training and replay cannot diverge."""
    data, start = require_table_data(data), started.start
    if data.table.y_true is None or start.weights is None or start.learning_rate is None:
        raise EvidenceError("The record lacks the labels, the initial weights or the learning rate.")
    row_count, feature_count = len(data.table), len(start.weights)
    check_memory(
        f"The perceptron on {row_count:,} rows and {feature_count:,} features",
        MIN_BYTES_PER_CELL * row_count * feature_count,
        build_width_remedy(data.encoding),
    )
    is_shuffled = started.row_order == "shuffled"
    return TrainingProblem(
        encode_features(data.table, data.encoding),
        data.table.y_true,
        LinearWeights(start.weights, start.bias or Decimal(0)),
        start.learning_rate,
        generate_permutation(started.seed or 0, RandomStream.SHUFFLE, len(data.table)) if is_shuffled else None,
    )


def _build_stop(trainer: Trainer, started: RunStarted, monitor: RunMonitor) -> RunStopped:
    if trainer.is_error_free:
        return RunStopped(result=trainer.build_result("error_free_epoch"))
    if trainer.epoch == started.epoch_limit:
        return RunStopped(result=trainer.build_result("epoch_limit"))
    result = trainer.build_result("manual_stop")
    if trainer.epoch == started.planned_stop:
        return RunStopped(result=result, trigger="planned", by=monitor.actor, why=started.planned_reason)
    return monitor.build_manual_stop(result)


def _start_preload_thread(source: TableSource) -> None:
    """Load the compiled loop in a thread, if `source` is a file of more than PRELOAD_MIN_BYTES."""
    with suppress(OSError, InputError):  # The table reader reports a bad path.
        if isinstance(source, str | os.PathLike) and expand_path(source, "data").stat().st_size > PRELOAD_MIN_BYTES:
            import_module("ledger.tables.training_table")  # Two threads must not import NumPy at once.
            threading.Thread(target=load_compiled_loop).start()
