"""Observes `xgboost.train`, which XGBoost's scikit-learn estimators call too."""

import json
from collections.abc import Callable
from decimal import Decimal
from typing import Any, override

import numpy as np
import pandas as pd
from xgboost.callback import EarlyStopping, EvaluationMonitor, TrainingCallback

from ledger.backends.boosting.rounds import BoosterStart, RoundCallback, RoundLog, get_caller_variables
from ledger.schema.training_metadata import InitialState


def read_config(booster: Any) -> dict[str, Any]:
    """Return the effective parameters of the native `booster`, with aliases and defaults resolved by XGBoost."""
    return json.loads(booster.save_config())["learner"]  # type: ignore[no-any-return]


def read_categories(booster: Any) -> dict[int, Any]:
    """Return a pandas Index of the categories of each categorical feature of the native `booster`, by its index."""
    if "c" not in (booster.feature_types or ()):
        return {}
    columns = booster.get_categories(export_to_arrow=True).to_arrow() or ()
    return {index: pd.Index(values.to_pandas()) for index, (_, values) in enumerate(columns) if values is not None}


def read_start(booster: Any, *, has_row_offsets: bool = False, is_warm_start: bool = False) -> BoosterStart:
    """Return the start of the native `booster`. XGBoost estimates `base_score` during the first round."""
    config = read_config(booster)
    base_scores = tuple(map(_to_decimal, np.ravel(json.loads(config["learner_model_param"]["base_score"]))))
    has_base_score = not (has_row_offsets or is_warm_start) and all(score.is_finite() for score in base_scores)
    state = InitialState(
        learning_rate_basis="observed",
        learning_rate=_get_learning_rate(config),
        weights_basis="observed" if has_base_score or has_row_offsets else "unknown",
        weights=base_scores if has_base_score else None,
        origin="warm_start" if is_warm_start else "row_offsets" if has_row_offsets else "base_score",
    )
    return BoosterStart(state, int(config["generic_param"]["seed"]))


def _get_learning_rate(config: dict[str, Any]) -> Decimal:
    booster_config = config["gradient_booster"].get("gbtree", config["gradient_booster"])
    params = booster_config.get("tree_train_param") or booster_config["updater"]["linear_train_param"]
    return _to_decimal(params["learning_rate"])


def _to_decimal(value: Any) -> Decimal:
    """XGBoost holds a float32, and prints 0.1 as 0.100000001."""
    return Decimal(str(np.float32(value)))


class XGBoostObserver(TrainingCallback):  # type: ignore[misc]
    """Fills `log` during one call of `xgboost.train`, at any position among its callbacks.

    Args:
        on_round: Called after each round, and may end training.
        uses_best_round: Whether the caller predicts with the best round of early stopping, as the scikit-learn
            estimators do. A native Booster predicts with all of its rounds, unless `save_best` removed the later ones.

    Attributes:
        booster: The native model with the kept rounds only, once training has ended.
        training_sample: A name, and a function that builds a DMatrix whose metrics are added to `log` in each round.
        captures_outputs: Whether to set `training_outputs`, the predictions that training cached for its own rows.
    """

    def __init__(self, on_round: RoundCallback | None = None, *, uses_best_round: bool = False) -> None:
        super().__init__()
        self.log, self._on_round, self._uses_best_round = RoundLog(), on_round, uses_best_round
        self.booster: Any = None
        self.training_sample: tuple[str, Callable[[], Any]] | None = None
        self.captures_outputs = False
        self.training_outputs: Any = None

    @override
    def before_training(self, model: Any) -> Any:
        variables = get_caller_variables("xgboost.training", "train")
        container = variables["cb_container"]
        others = [callback for callback in container.callbacks if callback is not self]
        # The first callback that ends training hides the round from the rest, and a scheduler changes the rate.
        container.callbacks = [self, *others]
        rules = [callback for callback in others if isinstance(callback, EarlyStopping)]
        self.log = RoundLog(variables["num_boost_round"], early_stopping_rounds=[rule.rounds for rule in rules])
        self._uses_best_round |= any(rule.save_best for rule in rules)
        self._can_rate_change = any(type(callback) not in (EarlyStopping, EvaluationMonitor) for callback in others)
        self._is_warm_start = variables["xgb_model"] is not None
        self._earlier_round_count = model.num_boosted_rounds() if self._is_warm_start else 0
        self._training_matrix = variables["dtrain"]
        self._sample_matrix = self.training_sample and self.training_sample[1]()
        return model

    @override
    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        log = self.log
        if log.start is None:
            has_row_offsets = bool(self._training_matrix.get_base_margin().size)
            log.start = read_start(model, has_row_offsets=has_row_offsets, is_warm_start=self._is_warm_start)
        is_rate_known = log.learning_rates and not self._can_rate_change
        learning_rate = log.learning_rates[0] if is_rate_known else _get_learning_rate(read_config(model))
        metrics = {
            f"{dataset}.{metric}": values[-1]
            for dataset, series in evals_log.items()
            for metric, values in series.items()
        }
        if self.training_sample:
            report = model.eval_set([(self._sample_matrix, self.training_sample[0])])  # "[0]\tNAME-METRIC:VALUE"
            for field in report.split()[1:]:
                label, _, value = field.rpartition(":")
                metrics[label.replace("-", ".", 1)] = float(value)
        return log.add_round(learning_rate, metrics, self._on_round)

    @override
    def after_training(self, model: Any) -> Any:
        log, self.booster = self.log, model
        if (best_iteration := model.attr("best_iteration")) is not None:
            log.best_round = int(best_iteration) + 1 - self._earlier_round_count
            # A linear booster has one set of weights, which every round overwrites.
            if self._uses_best_round and read_config(model)["gradient_booster"]["name"] != "gblinear":
                self.booster = model[: int(best_iteration) + 1]
                log.kept_round = max(log.best_round, 0)
            else:
                log.kept_round = log.round_count
        if self.captures_outputs and log.kept_round in (None, log.round_count):
            self.training_outputs = model.predict(self._training_matrix)
        self._training_matrix = self._sample_matrix = None
        return model
