"""Synthetic rows for XGBoost and LightGBM, and the spellings in which the two libraries differ."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import xgboost


@dataclass(frozen=True)
class Library:
    """`validate_on` returns the fit parameters for one validation set."""

    name: str
    classifier: Callable
    regressor: Callable
    poisson: str
    validate_on: Callable


LIBRARIES = {
    "xgboost": Library(
        "xgboost",
        partial(xgboost.XGBClassifier, n_estimators=8, n_jobs=1),
        partial(xgboost.XGBRegressor, n_estimators=8, n_jobs=1),
        "count:poisson",
        lambda X, y: {"eval_set": [(X, y)], "verbose": False},
    ),
    "lightgbm": Library(
        "lightgbm",
        partial(lightgbm.LGBMClassifier, n_estimators=8, n_jobs=1, verbose=-1),
        partial(lightgbm.LGBMRegressor, n_estimators=8, n_jobs=1, verbose=-1),
        "poisson",
        lambda X, y: {"eval_X": X, "eval_y": y},
    ),
}


def build_rows(row_count=300, seed=0):
    """Return three numeric features, and noisy binary labels."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 3)).round(3), columns=["amount", "age", "delay"])
    return X, (X["amount"] + rng.normal(size=row_count) > 0.5).astype(int).rename("fraud")
