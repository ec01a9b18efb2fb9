"""scikit-learn estimators as a `Backend`: a family that `train` names, or a caller's own from `Ledger.fit`."""

import copy
from decimal import Decimal
from functools import partial
from typing import Any, override
lazy from collections.abc import Sequence

import msgspec
lazy from sklearn.utils.validation import has_fit_parameter

from ledger.backends.base import Backend, Capability, Refit, ReplayCallback
from ledger.errors import InputError, Parameter, UnavailableError
lazy from ledger.backends.inputs.run_inputs import open_inputs
lazy from ledger.backends.inputs.training_data import TrainingData
lazy from ledger.backends.run_plan import (
    Artifact,
    Artifacts,
    FitResult,
    RunConfig,
    RunMonitor,
    RunPlan,
    parse_learning_rate,
)
lazy from ledger.backends.sklearn.argument_types import validate_argument_types
lazy from ledger.backends.sklearn.estimator_builder import build_estimator
lazy from ledger.backends.sklearn.families import FAMILIES
lazy from ledger.backends.sklearn.fit_params import find_sample_weight, validate_fit_params
lazy from ledger.backends.sklearn.fitted_estimator import FittedEstimator, fit_estimator
lazy from ledger.backends.sklearn.fitting import plan_fit
lazy from ledger.backends.sklearn.glm import get_variance_power, has_log_link, is_glm
lazy from ledger.backends.sklearn.hyperparameter_search import summarize_search
lazy from ledger.backends.sklearn.isolation import run_fit, run_measurement
lazy from ledger.backends.sklearn.library_config import capture_config, load_config
lazy from ledger.backends.sklearn.memory_estimates import check_fit_memory
lazy from ledger.backends.sklearn.model import EstimatorModel
lazy from ledger.backends.sklearn.model_codec import load_predictor
lazy from ledger.backends.sklearn.predictor import Predictor
lazy from ledger.backends.sklearn.recipe_blockers import find_load_error, infer_format_1_blocker
lazy from ledger.backends.sklearn.recipes import has_recorded_callbacks, load_recipe
lazy from ledger.backends.sklearn.refit import replay_estimator
lazy from ledger.backends.sklearn.typed_steps import find_trained_step
lazy from ledger.backends.sklearn.weight_names import (
    encode_feature_names,
    list_column_names,
    list_feature_names,
    wraps_steps,
)
lazy from ledger.backends.stored_run import StoredRun
lazy from ledger.backends.training_metrics import TrainingMetrics, add_training_metrics, measure_predictions
lazy from ledger.core.arguments import resolve_seed, validate_int
lazy from ledger.core.logger import logger
lazy from ledger.metrics.performance import compute_clustering_metrics
lazy from ledger.options import TableSource, TrainOptions
lazy from ledger.schema.lifecycle_entries import RunStarted, RunStopped
lazy from ledger.schema.metrics import ProjectionMetrics
lazy from ledger.schema.training_metadata import Comparison, TrainingResult
lazy from ledger.state.run_state import RunState
lazy from ledger.tlog.canonical_json import encode_canonical

PERCEPTRON_OPTIONS = ("initial_weights", "initial_bias", "shuffle", "stop_at_epoch", "reason", "max_epochs")
_MAX_ROWS_WITHOUT_EARLY_STOPPING = 10_000  # For histogram boosting with early_stopping="auto".


class SklearnBackend(Backend):
    """Fits any estimator. A stop request aborts the fit, and the run then has no model.

    Blobs of the start: recipe, start_weights. Blobs of the stop: model, final_weights, reference, curves, search,
    feature_names.
    """

    name = "sklearn"
    capabilities = frozenset({Capability.PREDICT, Capability.REPLAY})
    required_roles = frozendict({Capability.PREDICT: ("model",), Capability.REPLAY: ("recipe",)})
    data_errors = (ValueError, TypeError, MemoryError)
    libraries = ("scikit-learn", "numpy", "scipy", "pandas")

    @override
    def matches_run(self, started: RunStarted) -> bool:
        return started.source == "fit" or (started.source == "train" and started.estimator is not None)

    @override
    def find_recipe_blocker(self, run: RunState) -> str | None:
        started = run.started
        return infer_format_1_blocker(started.body) if started.version == 1 else started.body.replay_blocker

    @override
    def has_fixed_round_count(self, started: RunStarted, result: TrainingResult) -> bool:
        name, params = find_trained_step(started.estimator or "", started.params or {})
        if not name.startswith("HistGradientBoosting"):
            return name.startswith(("AdaBoost", "GradientBoosting")) and params.get("n_iter_no_change") is None
        early_stopping = params.get("early_stopping")
        if isinstance(early_stopping, dict):  # A NumPy scalar.
            early_stopping = early_stopping.get("value")
        if early_stopping == "auto":
            is_small = started.data is not None and started.data.rows <= _MAX_ROWS_WITHOUT_EARLY_STOPPING
            return is_small and not any(key.endswith("X_val") for key in started.params or ())
        return early_stopping is False

    @override
    def list_algorithms(self) -> Sequence[str]:
        return tuple(FAMILIES)

    @override
    def supports_estimator(self, estimator: object) -> bool:
        return True  # `plan_run` rejects an object without the estimator interface, and gives the remedy.

    @override
    def configure_run(self, algorithm: str, options: TrainOptions, source: TableSource) -> RunConfig:
        params = options.get("params") or {}
        estimator = build_estimator(algorithm, params, parse_learning_rate(options.get("learning_rate")))
        reject_perceptron_options(algorithm, options)
        family, seed = FAMILIES[algorithm], resolve_estimator_seed(options.get("seed"), params.get("random_state"))
        return RunConfig(
            seed=seed,
            task=family.task,
            standardize=family.standardize,
            options=options,
            estimator=estimator,
            supports_weight=has_fit_parameter(estimator, "sample_weight"),
            variance_power=_validate_variance_power(estimator) if is_glm(estimator) else None,
        )

    @override
    def plan_run(self, started: RunStarted, data: TrainingData, config: RunConfig) -> RunPlan:
        X, y = data.to_arrays()
        validate_argument_types(config.estimator, X, y)
        validate_fit_params(config.estimator, config.fit_params)
        check_fit_memory(config.estimator, X, y)
        fit_plan = plan_fit(
            config.estimator,
            X,
            y,
            config.fit_params,
            config.seed,
            positive_index=config.positive_index,
            sample_weight=data.get_sample_weight(),
        )
        has_holdout = bool(started.data and started.data.holdout)  # The seed also selects the holdout rows.
        if config.task is None:
            started = copy.replace(started, algorithm=fit_plan.algorithm, task=fit_plan.task)
        started = copy.replace(
            started,
            start=fit_plan.start,
            seed=config.seed if fit_plan.seed is None and has_holdout else fit_plan.seed,
            tie_rule="strictly_above" if fit_plan.scale else None,
            scale=fit_plan.scale,
            threshold=fit_plan.threshold,
            estimator=fit_plan.estimator_class,
            params=fit_plan.params,
            library_config=capture_config(),
            replay_blocker=find_load_error(fit_plan.recipe),
        )
        artifacts = _build_artifacts(
            recipe=(fit_plan.recipe, fit_plan.recipe_contains_rows),
            start_weights=(fit_plan.start_weights, fit_plan.start_weights_contain_rows),
        )
        return RunPlan(started=started, data=data, artifacts=artifacts, classes=fit_plan.classes, state=fit_plan)

    @override
    def fit_model(self, plan: RunPlan, monitor: RunMonitor) -> FitResult:
        inputs = plan.state.inputs
        fitted = run_fit(partial(fit_estimator, plan.state), inputs.X, monitor, inputs.estimator, inputs.fit_params)
        if fitted.serialization_error:
            logger.warning(
                "Run %d is recorded without its fitted model. %s", monitor.run_number, fitted.serialization_error
            )
        artifacts = _build_artifacts(
            model=(fitted.model, fitted.model_contains_rows),
            final_weights=(fitted.weights, fitted.model_contains_rows),
            reference=(fitted.reference, True),
        )
        if fitted.curves:
            artifacts["curves"] = Artifact(encode_canonical(fitted.curves), "figures")
        stopped = RunStopped(
            result=fitted.result,
            has_model=True,
            has_custom_decision_rule=not fitted.follows_default_threshold,
            has_log_link=has_log_link(fitted.predictor.final_step),
        )
        if (fitted_threshold := fitted.predictor.fitted_threshold) is not None and fitted.follows_default_threshold:
            threshold = fitted.predictor.threshold
            stopped = copy.replace(stopped, threshold=threshold, fitted_threshold=Decimal(repr(fitted_threshold)))
        measure = partial(add_training_metrics, stopped, partial(_compute_training_metrics, plan, fitted))
        stopped = run_measurement(measure, monitor) or stopped
        if search_summary := summarize_search(fitted.predictor.estimator):
            stopped = copy.replace(stopped, search=search_summary[0])
            artifacts["search"] = Artifact(msgspec.json.encode(search_summary[1]), "figures")
        if stopped.result.weights and wraps_steps(plan.started):
            artifacts |= encode_feature_names(fitted.predictor, plan.started)
        return FitResult(stopped, artifacts, EstimatorModel(fitted.predictor, plan.data.create_feature_builder()))

    @override
    def load_model(self, run: StoredRun) -> EstimatorModel:
        require_stored_model(run)
        return EstimatorModel(
            load_stored_predictor(run), open_inputs(run).load_feature_builder(), partial(run.load_blob, "model")
        )

    @override
    def load_recipe(self, run: StoredRun) -> tuple[Any, dict[str, Any]]:
        if has_recorded_callbacks(recipe := run.load_blob("recipe")):
            raise UnavailableError("its estimator had callbacks, which are not stored")
        return load_recipe(recipe)[:2]

    @override
    def load_feature_names(self, run: StoredRun) -> list[str] | None:
        started = run.started
        if not wraps_steps(started):
            return list_column_names(started)
        if run.state.started.version > 1:
            return run.load_json_blob("feature_names", list[str])
        return list_feature_names(load_stored_predictor(run)) if run.result.weights else None

    @override
    def replay_run(self, run: StoredRun, data: TrainingData, on_epoch: ReplayCallback | None) -> Comparison:
        refit, (X, y) = self.create_refit(run), data.to_arrays()
        return run_fit(partial(refit, X, y, sample_weight=data.get_sample_weight()), X)

    @override
    def create_refit(self, run: StoredRun) -> Refit:
        return partial(
            replay_estimator,
            run.load_blob("recipe"),
            recorded=run.result,
            reference=load_reference(run),
            start=run.started.start,
            positive_index=run.started.positive_index,
            version=run.state.started.version,
            has_stored_model=run.state.get_blob_ref("model") is not None,
            config=load_config(run),
        )


def reject_perceptron_options(algorithm: str, options: TrainOptions) -> None:
    """Raise InputError if `options`, which are for the estimator `algorithm`, has one that is the perceptron's."""
    for name in PERCEPTRON_OPTIONS:
        if (value := options.get(name)) is not None and value is not False:
            raise InputError(
                t"{Parameter(name)} is for the perceptron. "
                t"Set the parameters of {algorithm} with {Parameter('params')}."
            )


def require_stored_model(run: StoredRun) -> None:
    """Raise UnavailableError, with the remedy, if `run` produced a model that could not be stored."""
    if (stop := run.state.stop) and stop.has_model and run.state.get_blob_ref("model") is None:
        raise UnavailableError(
            t"Run {run.number} has no stored model, so trainledger cannot compute its scores. "
            t"Put them in a column of the table, and name it with {Parameter('scores')}."
        )


def load_reference(run: StoredRun) -> bytes | None:
    """Return the blob reference of `run`, or None if it was erased. The fingerprint still decides `identical`."""
    try:
        return run.load_blob("reference")
    except UnavailableError:
        return None


def load_stored_predictor(run: StoredRun, role: str = "model") -> Predictor:
    """Return the estimator in the blob `role` of `run`. It rejects a non-finite cell even if its fit assumed none."""
    return load_predictor(run.load_blob(role), run.started.positive_index, load_config(run) | {"assume_finite": False})


def resolve_estimator_seed(seed: int | None, random_state: object) -> int:
    """Return the run's seed from the `seed` option or the estimator's `random_state`, which must not conflict."""
    if random_state is None:
        return resolve_seed(seed)
    if seed not in (None, random_state):
        raise InputError(
            t"{Parameter('seed', seed)} conflicts with random_state={random_state!r} in {Parameter('params')}. "
            t"Omit one of them."
        )
    return resolve_seed(validate_int(random_state, "random_state", 0))


def _build_artifacts(**parts: tuple[bytes | None, bool]) -> Artifacts:
    """Return artifacts by role. Each of `parts` is the bytes, or None to skip it, and whether they contain rows."""
    return {
        role: Artifact(data, "rows" if contains_rows else "model")
        for role, (data, contains_rows) in parts.items()
        if data is not None
    }


def _validate_variance_power(glm: Any) -> float:
    """Return the variance power of `glm`, or raise InputError if no Tweedie distribution has it."""
    if 0 < (power := get_variance_power(glm)) < 1:
        raise InputError(
            t"No Tweedie distribution has power={power}. In {Parameter('params')}, pass a power between 1 and 2 "
            t"for claim amounts that include zeros."
        )
    return power


def _compute_training_metrics(plan: RunPlan, fitted: FittedEstimator) -> TrainingMetrics:
    started, predictor, X = plan.started, fitted.predictor, plan.state.inputs.X
    match started.task:
        case "binary" | "multiclass" | "regression" if started.data and started.data.label:
            predictions = predictor.predict(X) if fitted.predictions is None else fitted.predictions
            weights = find_sample_weight(predictor.estimator, plan.state.inputs.fit_params, X)
            return measure_predictions(plan, predictions, weights, get_variance_power(predictor.final_step))
        case "clustering":
            points, clusters = predictor.transform_inputs(X), predictor.get_training_clusters(X)
            return compute_clustering_metrics(points, clusters, started.seed or 0)
        case "projection":
            return ProjectionMetrics(explained_variance_ratio=predictor.get_explained_variance_ratio())
    return None
