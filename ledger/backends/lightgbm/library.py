"""LightGBM as a `BoosterLibrary`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, override

import lightgbm
import numpy as np
from lightgbm.callback import _EarlyStoppingCallback, _LogEvaluationCallback, _RecordEvaluationCallback
from scipy import sparse
from sklearn.utils.class_weight import compute_sample_weight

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
from ledger.backends.lightgbm.observer import (
    LightGBMObserver,
    get_canonical_names,
    get_origin,
    probe_start,
    read_config,
    remove_learning_rate,
    select_aliases,
)
from ledger.errors import UnavailableError
from ledger.schema.training_metadata import ScoreScale
lazy from ledger.backends.lightgbm.model_validation import load_booster

MAX_REPLAY_THREADS = 256
# Building histograms by row is the faster method up to about this many features.
_MAX_ROW_WISE_FEATURES = 256
_EXTERNAL_PARAMETERS = (
    "config data valid input_model output_model output_result convert_model forcedsplits_filename save_binary "  # noqa: SIM905
    "forcedbins_filename parser_config_file snapshot_freq machines machine_list_filename num_machines "
    "local_listen_port".split()
)
_PROBABILITY_OBJECTIVES = frozenset(
    "binary cross_entropy xentropy multiclass softmax multiclassova multiclass_ova ova ovr".split()  # noqa: SIM905
)
_VARIANCE_POWERS = frozendict(poisson=1.0, gamma=2.0)
_DEFAULT_TWEEDIE_POWER = 1.5
# LightGBM receives its parameters as one string of KEY=VALUE items, so any other text could add a parameter.
_PLAIN_TEXT = re.compile(r"[\w.,:@+\[\]-]*")
_SPLIT_LINES = re.compile(r"^split_feature=(.*)\nsplit_gain=.*\nthreshold=(.*)$", re.MULTILINE)


class LightGBMLibrary(BoosterLibrary):
    name = "lightgbm"
    classifier, regressor = lightgbm.LGBMClassifier, lightgbm.LGBMRegressor
    offset_param, warm_start_param, poisson_objective = "init_score", "init_model", "poisson"
    errors = (ValueError, TypeError, lightgbm.basic.LightGBMError)
    file_format, file_suffixes, file_loader = "LightGBM text", (".txt",), "lightgbm.Booster(model_file=path)"

    @override
    def list_param_names(self) -> Mapping[str, str]:
        canonical_names = get_canonical_names()
        arguments = {canonical_names.get(name, name): name for name in self.classifier().get_params()}
        return {name: name for name in arguments.values()} | {
            alias: arguments.get(name, name)
            for alias, name in canonical_names.items()
            if name not in _EXTERNAL_PARAMETERS
        }

    @override
    def is_regression_objective(self, objective: str) -> bool:
        return objective not in _PROBABILITY_OBJECTIVES

    @override
    def get_variance_power(self, objective: object, tweedie_power: Any) -> float | None:
        if objective == "tweedie":
            return float(tweedie_power or _DEFAULT_TWEEDIE_POWER)
        return _VARIANCE_POWERS.get(str(objective))

    @override
    def get_score_scale(self, estimator: Any) -> tuple[ScoreScale, Decimal]:
        if callable(objective := _get_objective(estimator)):
            return "decision_value", Decimal(0)
        is_probability = objective is None or objective in _PROBABILITY_OBJECTIVES
        return "probability" if is_probability else "decision_value", Decimal("0.5")

    @override
    def make_repeatable(self, estimator: Any, feature_count: int) -> None:
        params = estimator.get_params()
        if "deterministic" not in params:
            estimator.set_params(deterministic=True)
        if not (params.get("force_row_wise") or params.get("force_col_wise")):  # LightGBM would choose by a timed test.
            method = "force_row_wise" if feature_count <= _MAX_ROW_WISE_FEATURES else "force_col_wise"
            estimator.set_params(**{method: True})

    @override
    def describe_fit(self, estimator: Any, fit_params: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        params = estimator.get_params(deep=False)
        if len(select_aliases(params, "num_threads")) == 1:  # Each thread sums its own rows, which affects rounding.
            params["n_jobs"] = estimator._process_n_jobs(params["n_jobs"])
        described = {
            key: [_describe_callback(item) for item in value] if _is_callbacks_key(key) and value else value
            for key, value in fit_params.items()
        }
        return type(estimator)(**params), described

    @override
    def restore_fit(
        self, estimator: Any, fit_params: dict[str, Any], learning_rates: list[float] | None
    ) -> list[CallbackSpec]:
        params = estimator.get_params(deep=False)
        if external := [key for key, value in select_aliases(params, *_EXTERNAL_PARAMETERS).items() if value]:
            raise UnavailableError(f"its parameter {external[0]} refers to a file or to the network")
        metrics = [value for key, value in fit_params.items() if key.endswith("eval_metric")]
        if not all(map(_PLAIN_TEXT.fullmatch, _iter_texts([params, metrics]))):
            raise UnavailableError("a parameter contains text that LightGBM could read as another parameter")
        threads = select_aliases(params, "num_threads")
        estimator.set_params(**{key: count and min(count, MAX_REPLAY_THREADS) for key, count in threads.items()})
        estimator.set_params(verbosity=-1)
        specs: list[CallbackSpec] = []
        for key in filter(_is_callbacks_key, list(fit_params)):
            specs = fit_params[key] or []
            rules = [lightgbm.early_stopping(**spec["params"], verbose=False) for spec in specs if spec.get("params")]
            schedule = [_build_schedule(learning_rates)] if learning_rates else []
            fit_params[key] = rules + schedule
        return list_omitted_callbacks(specs)

    @override
    def build_validation_params(self, X: Any, y: Any, weights: Any) -> dict[str, Any]:
        return {"eval_X": X, "eval_y": y, "eval_sample_weight": [weights], "eval_names": ["validation"]}

    @override
    def probe_start(self, estimator: Any, call: FitCall) -> BoosterStart:
        params, weights = estimator.get_params(deep=False), call.params.get("sample_weight")
        labels, objective = np.ravel(call.y), _get_objective(estimator)
        params = {key: value for key, value in params.items() if key not in select_aliases(params, "objective")}
        if params["class_weight"] is not None:
            class_weights = compute_sample_weight(params["class_weight"], labels)
            weights = class_weights if weights is None else np.multiply(weights, class_weights)
        if isinstance(estimator, self.classifier):
            labels, weights = aggregate_labels(labels, weights)
            classes = np.unique(labels)
            labels = np.searchsorted(classes, labels)
            objective = objective or ("multiclass" if len(classes) > 2 else "binary")
            params |= {"num_class": len(classes)} if len(classes) > 2 else {}
        origin = get_origin(
            is_warm_start=call.params.get(self.warm_start_param) is not None,
            has_row_offsets=call.params.get(self.offset_param) is not None,
        )
        start = probe_start(params | {"objective": objective}, labels, weights, origin)
        is_forest = params.get("boosting", params["boosting_type"]) in ("rf", "random_forest")
        return start._replace(state=remove_learning_rate(start.state)) if is_forest else start

    @override
    def fit_estimator(self, estimator: Any, call: FitCall, observation: Observation) -> TrainedBooster:
        observer = LightGBMObserver(observation.on_round, observation.start)
        observer.training_sample, observer.captures_outputs = observation.sample, observation.captures_outputs
        callbacks = [*(call.params.get("callbacks") or ()), observer]
        type(estimator).fit(estimator, call.X, call.y, **{**call.params, "callbacks": callbacks})
        observer.finish()
        is_complete = observer.log.kept_round in (None, observer.log.round_count)
        return TrainedBooster(estimator.booster_, observer.log, observer.training_outputs if is_complete else None)

    @override
    def dump_booster(self, booster: Any) -> bytes:
        return str(booster.model_to_string()).encode()

    @override
    def dump_first_round(self, booster: Any) -> bytes:
        return str(booster.model_to_string(num_iteration=1)).encode()

    @override
    def load_booster(self, data: bytes) -> Any:
        return load_booster(data)

    @override
    def strip_settings(self, data: bytes) -> bytes:
        return data.partition(b"\nparameters:\n")[0] + data.rpartition(b"\nend of parameters\n")[2]

    @override
    def read_variance_power(self, booster: Any) -> float | None:
        config = read_config(booster)
        return self.get_variance_power(config.get("objective"), config.get("tweedie_variance_power"))

    @override
    def compute_outputs(self, booster: Any, X: Any, missing: float) -> Any:
        return booster.predict(_to_matrix(X))

    @override
    def compute_leaf_indices(self, booster: Any, X: Any, missing: float) -> Any:
        matrix = _to_matrix(X)
        return booster.predict(matrix, pred_leaf=True).reshape(matrix.shape[0], -1)

    @override
    def list_categories(self, booster: Any) -> list[Any]:
        return [name for categories in booster.pandas_categorical or () for name in categories]

    @override
    def list_split_values(self, booster: Any) -> dict[int, list[float]]:
        values = defaultdict[int, list[float]](list)
        for indices, thresholds in _SPLIT_LINES.findall(booster.model_to_string()):
            for index, threshold in zip(indices.split(), thresholds.split(), strict=True):
                values[int(index)].append(float(threshold))
        return values

    @override
    def compute_contributions(self, booster: Any, X: Any, missing: float) -> Any:
        if read_config(booster).get("linear_tree") == "1":
            return None
        terms = booster.predict(X.toarray() if sparse.issparse(X) else _to_matrix(X), pred_contrib=True)
        return terms.reshape(-1, booster.num_feature() + 1)


def _to_matrix(X: Any) -> Any:
    """The native `predict` would read a string as the name of a file."""
    if sparse.issparse(X):
        return sparse.csr_matrix(X)
    return X if hasattr(X, "shape") else np.asarray(X, dtype=np.float64)


def _get_objective(estimator: Any) -> Any:
    """An alias takes precedence over the argument `objective`."""
    aliases = select_aliases(estimator.get_params(deep=False), "objective")
    return next((value for key, value in aliases.items() if key != "objective"), aliases.get("objective"))


def _is_callbacks_key(key: str) -> bool:
    return key.rpartition("__")[2] == "callbacks"


def _describe_callback(callback: Any) -> CallbackSpec:
    if type(callback) is not _EarlyStoppingCallback:
        return describe_callback(
            callback, {} if type(callback) in (_LogEvaluationCallback, _RecordEvaluationCallback) else None
        )
    params = {name: getattr(callback, name) for name in ("stopping_rounds", "first_metric_only", "min_delta")}
    return describe_callback(callback, params if callback.enabled else {})


def _build_schedule(learning_rates: list[float]) -> Any:
    return lightgbm.reset_parameter(learning_rate=lambda index: learning_rates[min(index, len(learning_rates) - 1)])


def _iter_texts(value: Any) -> Iterator[str]:
    """Yield the text of every item in the parameters `value` that LightGBM would write into its parameter string."""
    if isinstance(value, dict):
        value = [item for key, child in value.items() if key != "class_weight" for item in (key, child)]
    if isinstance(value, list | tuple | set | np.ndarray):
        for item in value:
            yield from _iter_texts(item)
    elif not callable(value):
        yield str(value)


LIBRARY = LightGBMLibrary()
