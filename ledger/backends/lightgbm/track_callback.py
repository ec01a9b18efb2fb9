"""The callback for `lightgbm.train` inside `Ledger.track`."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, override

import pandas as pd

from ledger.backends.boosting.rounds import RoundCallback, get_caller_variables
from ledger.backends.boosting.tracking import BoosterTask, NativeCall, TrackedTraining
from ledger.backends.lightgbm.observer import LightGBMObserver, read_config

_TASKS_BY_OBJECTIVE: frozendict[str, BoosterTask | None] = frozendict(
    binary="binary",
    cross_entropy="binary",
    multiclass="multiclass",
    multiclassova="multiclass",
    lambdarank="other",
    rank_xendcg="other",
    custom=None,
)


class LightGBMCallback(LightGBMObserver, TrackedTraining):
    """Calls `on_begin` with itself before it reports the first round, and `on_round` after each round."""

    library_name, train_function = "lightgbm", ("lightgbm.engine", "train")

    def __init__(self, on_begin: Callable[[TrackedTraining], None], on_round: RoundCallback) -> None:
        super().__init__(on_round)
        self._on_begin = on_begin

    @override
    def __call__(self, env: Any) -> None:
        if env.iteration == env.begin_iteration:
            self._on_begin(self)
        super().__call__(env)

    @override
    def describe_call(self) -> NativeCall:
        booster, config = self.booster, read_config(self.booster)
        task = _TASKS_BY_OBJECTIVE.get(config["objective"], "regression")
        names = booster.feature_name()
        has_names = names != [f"Column_{index}" for index in range(len(names))]
        dtypes: list[Any] | None = [float] * len(names)
        if dtypes and (category_lists := booster.pandas_categorical):
            # The model has the categories of each pandas column, in order, but not the column's index.
            indices = sorted(int(index) for index in config["categorical_feature"].split(",") if index.isdecimal())
            for index, categories in zip(indices, category_lists, strict=False):
                dtypes[index] = pd.CategoricalDtype(categories)
            dtypes = dtypes if len(indices) == len(category_lists) else None
        return NativeCall(
            task=task,
            scale="probability" if task == "binary" else "decision_value",
            params=dict(get_caller_variables(*self.train_function)["params"]),
            row_count=booster.train_set.num_data(),
            class_count=booster.num_model_per_iteration(),
            feature_names=names if has_names else None,
            dtypes=dtypes,
        )

    @override
    def finish_training(self) -> Any:
        # LightGBM has no hook at the end of training. `train` replaces this plain dict after its last round.
        if self.booster is None or not isinstance(self.booster.best_score, defaultdict):
            return None
        self.finish()
        return self.booster
