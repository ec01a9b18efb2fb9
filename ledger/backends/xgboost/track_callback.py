"""The callback for `xgboost.train` inside `Ledger.track`."""

from collections.abc import Callable
from typing import Any, override

import pandas as pd

from ledger.backends.boosting.rounds import RoundCallback, get_caller_variables
from ledger.backends.boosting.tracking import BoosterTask, NativeCall, TrackedTraining
from ledger.backends.xgboost.observer import XGBoostObserver, read_categories, read_config

_TASKS_BY_PREFIX: frozendict[str, BoosterTask] = frozendict(binary="binary", multi="multiclass", rank="other")


class XGBoostCallback(XGBoostObserver, TrackedTraining):
    """Calls `on_begin` with itself before the first round, and `on_round` after each round."""

    library_name, train_function = "xgboost", ("xgboost.training", "train")

    def __init__(self, on_begin: Callable[[TrackedTraining], None], on_round: RoundCallback) -> None:
        super().__init__(on_round)
        self._on_begin = on_begin

    @override
    def before_training(self, model: Any) -> Any:
        self._on_begin(self)
        return super().before_training(model)

    @override
    def after_training(self, model: Any) -> Any:
        super().after_training(model)
        self.booster = self.booster.copy()  # The caller may change its own before the block ends.
        return model

    @override
    def describe_call(self) -> NativeCall:
        variables = get_caller_variables(*self.train_function)
        booster, matrix = variables["bst"], variables["dtrain"]
        config = read_config(booster)
        objective, model_params = config["objective"]["name"], config["learner_model_param"]
        task = _TASKS_BY_PREFIX.get(objective.partition(":")[0], "regression")
        dtypes: list[Any] = [bool if kind == "i" else float for kind in booster.feature_types or ()]
        dtypes = dtypes or [float] * booster.num_features()
        for index, categories in read_categories(booster).items():
            dtypes[index] = pd.CategoricalDtype(categories)
        return NativeCall(
            task="other" if int(model_params["num_target"]) > 1 else None if variables["obj"] else task,
            scale="probability" if objective.endswith(":logistic") else "decision_value",
            params=dict(variables["params"]),
            row_count=matrix.num_row(),
            class_count=int(model_params["num_class"]),
            feature_names=booster.feature_names,
            dtypes=dtypes,
            missing=getattr(matrix, "missing", NativeCall.missing),
        )

    @override
    def finish_training(self) -> Any:
        return self.booster
