"""XGBoost or LightGBM as a `Backend`, for `train` and for `Ledger.fit`."""

import copy
from functools import partial
from typing import Any, override
lazy from collections.abc import Sequence

import msgspec

from ledger.backends.base import Backend, Capability, Refit, ReplayCallback
from ledger.errors import EvidenceError, UnavailableError
lazy from ledger.backends.array_codec import pack_arrays
lazy from ledger.backends.boosting import configuration
lazy from ledger.backends.boosting.fitting import BoosterFit, FitOutcome, execute_fit, prepare_fit
lazy from ledger.backends.boosting.library import get_library
lazy from ledger.backends.boosting.model import BoosterModel
lazy from ledger.backends.boosting.predictor import BoosterPredictor, ScoringSettings
lazy from ledger.backends.boosting.recipes import dump_recipe, load_recipe
lazy from ledger.backends.boosting.refit import replay_booster
lazy from ledger.backends.boosting.rounds import EARLY_STOPPING_EVIDENCE, LEARNING_RATE_CURVE, NO_SPLIT_EVIDENCE
lazy from ledger.backends.inputs.run_inputs import open_inputs
lazy from ledger.backends.inputs.training_data import TrainingData
lazy from ledger.backends.run_plan import Artifact, Artifacts, FitResult, RunConfig, RunMonitor, RunPlan
lazy from ledger.backends.sklearn.argument_types import validate_argument_types
lazy from ledger.backends.sklearn.backend import load_reference, load_stored_predictor, require_stored_model
lazy from ledger.backends.sklearn.fit_params import find_sample_weight, validate_fit_params
lazy from ledger.backends.sklearn.introspection import get_class_name, get_final_step
lazy from ledger.backends.sklearn.library_config import capture_config, load_config
lazy from ledger.backends.sklearn.model_codec import dump_model
lazy from ledger.backends.sklearn.recipe_blockers import find_load_error
lazy from ledger.backends.sklearn.seeding import set_seeds
lazy from ledger.backends.stored_run import StoredRun
lazy from ledger.backends.training_metrics import TrainingMetrics, add_training_metrics, measure_predictions
lazy from ledger.core.logger import logger
lazy from ledger.options import TableSource, TrainOptions
lazy from ledger.schema.lifecycle_entries import RunStarted, RunStopped
lazy from ledger.schema.training_metadata import Comparison, TrainingCurve, TrainingResult
lazy from ledger.state.run_state import RunState
lazy from ledger.tlog.canonical_json import encode_canonical

# A subclass is not listed, because it may override `fit` or `predict`.
ESTIMATOR_CLASSES = frozendict(
    xgboost=("xgboost.sklearn.XGBClassifier", "xgboost.sklearn.XGBRegressor"),
    lightgbm=("lightgbm.sklearn.LGBMClassifier", "lightgbm.sklearn.LGBMRegressor"),
)


class BoosterBackend(Backend):
    """Fits a booster of the library `name`, alone or as the last step of a Pipeline. A stop request keeps the model.

    Blobs of the start: recipe. Blobs of the stop: model, scoring, preprocessing, reference, curves.
    """

    capabilities = frozenset({Capability.PREDICT, Capability.REPLAY})
    required_roles = frozendict({Capability.PREDICT: ("model",), Capability.REPLAY: ("recipe",)})

    def __init__(self, name: str) -> None:
        self.name, self.libraries = name, (name, "scikit-learn", "numpy", "scipy", "pandas")

    @property
    def data_errors(self) -> tuple[type[Exception], ...]:  # type: ignore[override]
        return get_library(self.name).errors

    @override
    def matches_run(self, started: RunStarted) -> bool:
        # Format 1 has these estimators under their class names, as runs of the scikit-learn backend.
        return started.algorithm == self.name and started.estimator is not None

    @override
    def find_recipe_blocker(self, run: RunState) -> str | None:
        return run.started.body.replay_blocker

    @override
    def has_fixed_round_count(self, started: RunStarted, result: TrainingResult) -> bool:
        # Early stopping always sets `best_epoch`. Otherwise only final rounds without a split do, to an earlier round.
        evidence = result.evidence or ""
        if result.basis != "observed" or EARLY_STOPPING_EVIDENCE in evidence:
            return False
        return result.best_epoch is None or (NO_SPLIT_EVIDENCE in evidence and result.best_epoch != result.epoch)

    @override
    def list_algorithms(self) -> Sequence[str]:
        return (self.name,)

    @override
    def supports_estimator(self, estimator: Any) -> bool:
        while get_class_name(estimator) == "sklearn.pipeline.Pipeline":
            match estimator.steps:
                case [*_, [_, last_step]]:
                    estimator = last_step
                case _:
                    return False
        return get_class_name(estimator) in ESTIMATOR_CLASSES[self.name]

    @override
    def configure_run(self, algorithm: str, options: TrainOptions, source: TableSource) -> RunConfig:
        return configuration.configure_run(get_library(self.name), options)

    @override
    def plan_run(self, started: RunStarted, data: TrainingData, config: RunConfig) -> RunPlan:
        library, estimator, (X, y) = get_library(self.name), config.estimator, data.to_arrays()
        if config.task == "supervised" and started.task == "regression":
            estimator = configuration.convert_to_regressor(library, estimator)
        validate_argument_types(estimator, X, y)
        if started.source == "fit":
            validate_fit_params(estimator, config.fit_params)
        default_seed = config.seed % configuration.LIGHTGBM_SEED_COUNT if self.name == "lightgbm" else config.seed
        set_seeds(estimator, y, default_seed)
        library.make_repeatable(get_final_step(estimator), getattr(X, "shape", (0,))[-1])
        recipe = dump_recipe(library, estimator, X, y, config.fit_params)
        weights = data.get_sample_weight()
        fit_params = {**config.fit_params, **({} if weights is None else {"sample_weight": weights})}
        fit = prepare_fit(library, estimator, X, y, fit_params, config.positive_index)
        started = copy.replace(
            started,
            algorithm=self.name,
            task=fit.task if started.source == "fit" else started.task,
            start=fit.start.state if fit.start else started.start,
            seed=config.seed if started.source == "train" else fit.start and fit.start.seed,
            tie_rule="strictly_above" if fit.scale else None,
            scale=fit.scale,
            threshold=fit.threshold,
            estimator=get_class_name(estimator),
            params=recipe.params,
            library_config=capture_config(),
            replay_blocker=find_load_error(recipe.packed, lambda packed: load_recipe(library, packed)),
        )
        artifacts = {"recipe": Artifact(recipe.packed, "rows" if recipe.contains_rows else "model")}
        return RunPlan(started=started, data=data, artifacts=artifacts, classes=fit.classes, state=fit)

    @override
    def fit_model(self, plan: RunPlan, monitor: RunMonitor) -> FitResult:
        def handle_round(round_number: int, limit: int) -> bool:
            monitor.report_progress(round_number, limit, None)
            return monitor.is_stop_requested

        started, outcome = plan.started, execute_fit(plan.state, handle_round, is_quiet=plan.started.source == "train")
        log = outcome.log
        stopped = (
            monitor.build_manual_stop(outcome.result) if log.is_stop_requested else RunStopped(result=outcome.result)
        )
        stopped = copy.replace(stopped, has_model=True)
        if start := log.build_start():
            stopped = copy.replace(
                stopped,
                observed_start=None if start.state == started.start else start.state,
                observed_seed=None if start.seed == started.seed else start.seed,
            )
        model = BoosterModel(started, outcome.predictor, plan.data.create_feature_builder(), outcome.model)
        artifacts = {"reference": Artifact(pack_arrays(outcome.reference), "rows")}
        if curves := log.build_curves():
            artifacts["curves"] = Artifact(encode_canonical(curves), "figures")
        try:
            artifacts |= dump_predictor(outcome.predictor, outcome.model)
        except (EvidenceError, UnavailableError) as error:
            logger.warning("Run %d is recorded without its fitted model. %s", monitor.run_number, error)
        stopped = add_training_metrics(stopped, partial(_compute_training_metrics, plan, outcome, model.variance_power))
        return FitResult(stopped, artifacts, model)

    @override
    def load_model(self, run: StoredRun) -> BoosterModel:
        require_stored_model(run)
        library, data = get_library(self.name), run.load_blob("model")
        try:
            booster = library.load_booster(data)
        except EvidenceError as error:
            raise UnavailableError(
                f"The stored model cannot be loaded. {error} Its record can still be read and verified."
            ) from error
        preprocessing = load_stored_predictor(run, "preprocessing") if run.state.get_blob_ref("preprocessing") else None
        predictor = BoosterPredictor(library, booster, run.load_json_blob("scoring", ScoringSettings), preprocessing)
        return BoosterModel(run.started, predictor, open_inputs(run).load_feature_builder(), data)

    @override
    def load_recipe(self, run: StoredRun) -> tuple[Any, dict[str, Any]]:
        recipe = load_recipe(get_library(self.name), run.load_blob("recipe"))
        if recipe.omitted_callbacks:
            raise UnavailableError("its fit had callbacks, which are not stored")
        return recipe.estimator, recipe.fit_params

    @override
    def replay_run(self, run: StoredRun, data: TrainingData, on_epoch: ReplayCallback | None) -> Comparison:
        return self.create_refit(run)(*data.to_arrays(), sample_weight=data.get_sample_weight(), on_epoch=on_epoch)

    @override
    def create_refit(self, run: StoredRun) -> Refit:
        start, learning_rates = run.state.initial_state, None
        if start.schedule:
            curves = {curve.name: curve.values for curve in run.load_json_blob("curves", list[TrainingCurve])}
            learning_rates = [rate or 0.0 for rate in curves.get(LEARNING_RATE_CURVE, ())]
        return partial(
            replay_booster,
            run.load_blob("recipe"),
            recorded=run.result,
            reference=load_reference(run),
            start=start,
            library_name=self.name,
            positive_index=run.started.positive_index,
            learning_rates=learning_rates,
            config=load_config(run),
        )


def dump_predictor(predictor: BoosterPredictor, model: bytes) -> Artifacts:
    """Return the blobs from which `predictor` is loaded, where `model` is its booster's native file.

    They count as rows: a split is at a cell's value, a leaf may describe one row, and categories are named.

    Raises:
        EvidenceError: `model` could not be loaded again.
        UnavailableError: A Pipeline step cannot be stored.
    """
    # What the validator rejects in a library's own output is a setting or a format version, which one round shows.
    predictor.library.load_booster(predictor.library.dump_first_round(predictor.booster))
    artifacts = {
        "model": Artifact(model, "rows"),
        "scoring": Artifact(msgspec.json.encode(predictor.settings), "figures"),
    }
    if predictor.preprocessing:
        artifacts["preprocessing"] = Artifact(dump_model(predictor.preprocessing.estimator), "rows")
    return artifacts


def _compute_training_metrics(plan: RunPlan, outcome: FitOutcome, variance_power: float) -> TrainingMetrics:
    fit: BoosterFit = plan.state
    predictions = outcome.reference.get("values" if plan.started.task == "regression" else "decisions")
    if predictions is None or (plan.started.task == "regression" and outcome.outputs.ndim != 1):
        return None
    weights = find_sample_weight(fit.estimator, fit.call.params, fit.X)
    return measure_predictions(plan, predictions, weights, variance_power)
