"""XGBoost as a `BoosterLibrary`."""

import json
import warnings
from collections import defaultdict
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, override
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import xgboost
from scipy.special import softmax
from xgboost.callback import EarlyStopping, EvaluationMonitor, TrainingCallback

from ledger.backends.boosting.library import (
    BoosterLibrary,
    CallbackSpec,
    FitCall,
    Observation,
    TrainedBooster,
    aggregate_labels,
    describe_callback,
    list_omitted_callbacks,
)
from ledger.backends.boosting.rounds import BoosterStart
from ledger.backends.sklearn.predictor import take_rows
from ledger.backends.xgboost.observer import XGBoostObserver, read_categories, read_config, read_start
from ledger.schema.training_metadata import ScoreScale
lazy from ledger.backends.xgboost.model_validation import load_booster

_MODEL_TYPES = WeakKeyDictionary[Any, tuple[str, str]]()
_ALIASES = frozendict(
    {
        "eta": "learning_rate",
        "seed": "random_state",
        "nthread": "n_jobs",
        "alpha": "reg_alpha",
        "lambda": "reg_lambda",
        "min_split_loss": "gamma",
        "num_boost_round": "n_estimators",
    }
)
# Parameters that the estimators accept only through **kwargs.
_KEYWORD_PARAMETERS = (
    "tweedie_variance_power huber_slope quantile_alpha rate_drop skip_drop one_drop sample_type normalize_type "  # noqa: SIM905
    "updater feature_selector top_k".split()
)
# Parameters that refer to features or validation sets. The initial prediction depends on none of them.
_NOT_PROBED = (
    "callbacks early_stopping_rounds eval_metric feature_types feature_weights interaction_constraints "  # noqa: SIM905
    "monotone_constraints nthread".split()
)
_VARIANCE_POWERS = frozendict({"count:poisson": 1.0, "reg:gamma": 2.0})
_DEFAULT_TWEEDIE_POWER = 1.5


class _RecordedSchedule(TrainingCallback):  # type: ignore[misc]
    """Gives each round of a replay the learning rate that was observed in it."""

    def __init__(self, learning_rates: list[float]) -> None:
        super().__init__()
        self._learning_rates = learning_rates

    @override
    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        if 0 < epoch < len(self._learning_rates):
            model.set_param("learning_rate", self._learning_rates[epoch])
        return False


class XGBoostLibrary(BoosterLibrary):
    name = "xgboost"
    classifier, regressor = xgboost.XGBClassifier, xgboost.XGBRegressor
    offset_param, warm_start_param, poisson_objective = "base_margin", "xgb_model", "count:poisson"
    errors = (ValueError, TypeError)
    file_format, file_suffixes, file_loader = "XGBoost JSON", (".json",), "xgboost.Booster(model_file=path)"

    @override
    def list_param_names(self) -> Mapping[str, str]:
        names = {*self.classifier().get_params(), *_KEYWORD_PARAMETERS} - {"callbacks"}
        return {name: name for name in names} | dict(_ALIASES)

    @override
    def is_regression_objective(self, objective: str) -> bool:
        return not objective.startswith(("binary:", "multi:"))

    @override
    def get_variance_power(self, objective: object, tweedie_power: Any) -> float | None:
        if objective == "reg:tweedie":
            return float(str(np.float32(tweedie_power or _DEFAULT_TWEEDIE_POWER)))
        return _VARIANCE_POWERS.get(str(objective))

    @override
    def get_score_scale(self, estimator: Any) -> tuple[ScoreScale, Decimal]:
        objective = estimator.objective
        is_probability = callable(objective) or str(objective).endswith(("logistic", "softprob", "softmax"))
        return "probability" if is_probability else "decision_value", Decimal("0.5")

    @override
    def make_repeatable(self, estimator: Any, feature_count: int) -> None:
        params = estimator.get_params()
        # The threads of the default linear updater race with each other by design.
        if estimator.booster == "gblinear" and params.get("updater") in (None, "shotgun") and not estimator.n_jobs:
            estimator.n_jobs = 1

    @override
    def describe_fit(self, estimator: Any, fit_params: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        callbacks = estimator.callbacks and [_describe_callback(callback) for callback in estimator.callbacks]
        return type(estimator)(**estimator.get_params(deep=False) | {"callbacks": callbacks}), dict(fit_params)

    @override
    def restore_fit(
        self, estimator: Any, fit_params: dict[str, Any], learning_rates: list[float] | None
    ) -> list[CallbackSpec]:
        specs = estimator.callbacks or []
        callbacks = [EarlyStopping(**spec["params"]) for spec in specs if spec.get("params")]
        estimator.callbacks = callbacks + ([_RecordedSchedule(learning_rates)] if learning_rates else []) or None
        estimator.verbosity = 0
        return list_omitted_callbacks(specs)

    @override
    def build_validation_params(self, X: Any, y: Any, weights: Any) -> dict[str, Any]:
        return {"eval_set": [(X, y)], "sample_weight_eval_set": [weights]}

    @override
    def probe_start(self, estimator: Any, call: FitCall) -> BoosterStart:
        params = {name: value for name, value in estimator.get_params(deep=False).items() if name not in _NOT_PROBED}
        probe = type(estimator)(**params | {"n_estimators": 1, "verbosity": 0, "missing": np.nan})
        has_row_offsets = call.params.get(self.offset_param) is not None
        is_warm_start = call.params.get(self.warm_start_param) is not None
        if callable(probe.objective):  # A caller's function may have side effects. XGBoost estimates nothing for it.
            probe.objective = lambda y_true, y_pred, sample_weight=None: (np.zeros_like(y_pred), np.ones_like(y_pred))
        y, weights = call.y, call.params.get("sample_weight")
        if isinstance(probe, self.classifier):
            y, weights = aggregate_labels(y, weights)
        probe.fit(np.zeros((len(y), 1), np.float32), y, sample_weight=weights)
        return read_start(probe.get_booster(), has_row_offsets=has_row_offsets, is_warm_start=is_warm_start)

    @override
    def fit_estimator(self, estimator: Any, call: FitCall, observation: Observation) -> TrainedBooster:
        observer = XGBoostObserver(observation.on_round, uses_best_round=True)
        observer.captures_outputs = observation.captures_outputs
        if observation.sample:
            name, indices = observation.sample
            observer.training_sample = name, lambda: _build_sample_matrix(estimator, call, indices)
        callbacks, params = estimator.callbacks, {**call.params, **({"verbose": False} if observation.is_quiet else {})}
        estimator.callbacks = [observer, *(callbacks or ())]
        try:
            type(estimator).fit(estimator, call.X, call.y, **params)
        finally:
            estimator.callbacks = callbacks
        booster = observer.booster
        if booster.attributes():  # Early stopping leaves scores there, and the caller's estimator needs them.
            booster = booster.copy()
            booster.set_attr(**dict.fromkeys(booster.attributes()))
        return TrainedBooster(booster, observer.log, observer.training_outputs)

    @override
    def dump_booster(self, booster: Any) -> bytes:
        return bytes(booster.save_raw("json"))

    @override
    def dump_first_round(self, booster: Any) -> bytes:
        return self.dump_booster(booster if _is_linear(booster) or booster.num_boosted_rounds() < 2 else booster[:1])

    @override
    def load_booster(self, data: bytes) -> Any:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # The notice that gblinear is deprecated.
            return load_booster(data)

    @override
    def read_variance_power(self, booster: Any) -> float | None:
        objective = read_config(booster)["objective"]
        tweedie_power = objective.get("tweedie_regression_param", {}).get("tweedie_variance_power")
        return self.get_variance_power(objective["name"], tweedie_power)

    @override
    def compute_outputs(self, booster: Any, X: Any, missing: float) -> Any:
        (objective, booster_type), X = _read_model_type(booster), _align_features(booster, X)
        is_softmax = objective == "multi:softmax"  # It predicts the class, not its probability.
        if booster_type == "gblinear":
            outputs = booster.predict(_build_matrix(booster, X, missing), output_margin=is_softmax)
        else:
            outputs = booster.inplace_predict(X, predict_type="margin" if is_softmax else "value", missing=missing)
        return softmax(outputs, axis=1) if is_softmax else outputs

    @override
    def compute_leaf_indices(self, booster: Any, X: Any, missing: float) -> Any:
        matrix = _build_matrix(booster, _align_features(booster, X), missing)
        if _is_linear(booster):
            return np.empty((matrix.num_row(), 0))
        return booster.predict(matrix, pred_leaf=True).reshape(matrix.num_row(), -1)

    @override
    def list_categories(self, booster: Any) -> list[Any]:
        return [name for categories in read_categories(booster).values() for name in categories.tolist()]

    @override
    def list_split_values(self, booster: Any) -> dict[int, list[float]]:
        values = defaultdict[int, list[float]](list)
        for tree in json.loads(self.dump_booster(booster))["learner"]["gradient_booster"]["model"].get("trees", ()):
            for child, index, value in zip(
                tree["left_children"], tree["split_indices"], tree["split_conditions"], strict=True
            ):
                if child != -1:
                    values[index].append(value)
        return values

    @override
    def compute_contributions(self, booster: Any, X: Any, missing: float) -> Any:
        try:
            matrix = _build_matrix(booster, _align_features(booster, X), missing)
            return booster.predict(matrix, pred_contribs=True).reshape(-1, booster.num_features() + 1)
        except xgboost.core.XGBoostError:  # Trees with vector leaves have none.
            return None


def _is_linear(booster: Any) -> bool:
    return _read_model_type(booster)[1] == "gblinear"


def _read_model_type(booster: Any) -> tuple[str, str]:
    """Return the objective and the booster type. They are cached, since reading them costs as much as a prediction."""
    if booster not in _MODEL_TYPES:
        config = read_config(booster)
        _MODEL_TYPES[booster] = config["objective"]["name"], config["gradient_booster"]["name"]
    return _MODEL_TYPES[booster]


def _describe_callback(callback: Any) -> CallbackSpec:
    if type(callback) is EvaluationMonitor:
        return describe_callback(callback, {})
    if type(callback) is not EarlyStopping or callback.stopping_history:  # A used one remembers its best score.
        return describe_callback(callback)
    params = {name: getattr(callback, name) for name in ("rounds", "metric_name", "maximize", "save_best")}
    return describe_callback(callback, params | {"data_name": callback.data, "min_delta": callback._min_delta})


def _build_sample_matrix(estimator: Any, call: FitCall, indices: Any) -> Any:
    weights, offsets = (call.params.get(name) for name in ("sample_weight", "base_margin"))
    return xgboost.DMatrix(
        take_rows(call.X, indices),
        np.asarray(call.y)[indices],
        weight=None if weights is None else np.asarray(weights)[indices],
        base_margin=None if offsets is None else np.asarray(offsets)[indices],
        missing=estimator.missing,
        feature_types=estimator.feature_types,
        enable_categorical=estimator.enable_categorical,
    )


def _build_matrix(booster: Any, X: Any, missing: float) -> Any:
    feature_types = None if isinstance(X, pd.DataFrame) else booster.feature_types
    return xgboost.DMatrix(X, missing=missing, feature_types=feature_types, enable_categorical=True)


def _align_features(booster: Any, X: Any) -> Any:
    """Return `X` with the categories of training. A category that was not among them becomes missing, as in LightGBM.

    Raises:
        ValueError: `X` does not have the model's number of features.
    """
    X = X if hasattr(X, "shape") else np.asarray(X)
    if X.shape[1:] != (booster.num_features(),):
        raise ValueError(f"expected {booster.num_features()} features, got the shape {X.shape}")
    if isinstance(X, pd.DataFrame):
        X = X.copy(deep=False)
        for index, known in read_categories(booster).items():
            X.isetitem(index, pd.Categorical.from_codes(known.get_indexer(X.iloc[:, index].astype(object)), known))
    return X


LIBRARY = XGBoostLibrary()
