"""What `Ledger.fit` adds to a booster: on a long table against the bare fit, and on a small one against MLflow."""

from functools import partial
from itertools import count

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from xgboost import XGBClassifier

from tests.benchmarks import peer
from tests.benchmarks.processes import call_peer
from tests.benchmarks.recording import create_ledger, create_peer_store
from tests.benchmarks.timing import BenchmarkResult, measure_alternately, scale_size

ROW_COUNT = scale_size(1_000_000)
ESTIMATORS = {
    "xgboost": XGBClassifier,
    "lightgbm": partial(LGBMClassifier, verbose=-1),
    "histogram": HistGradientBoostingClassifier,
}
TITLES = {"xgboost": "XGBoost", "lightgbm": "LightGBM", "histogram": "histogram boosting"}


def measure_long_fit(name, X, y):
    create_estimator, ledger_numbers = partial(ESTIMATORS[name], random_state=1), count()

    def fit_in_ledger(row_count=ROW_COUNT):
        with create_ledger(f"{name}-{next(ledger_numbers)}") as ledger:  # A ledger stores the same rows only once.
            ledger.fit(create_estimator(), X[:row_count], y[:row_count])

    fit_in_ledger(1000)  # Loads the modules.
    ledger_seconds, bare_seconds = measure_alternately(fit_in_ledger, lambda: create_estimator().fit(X, y))
    title = f"`Ledger.fit` of {TITLES[name]}, {ROW_COUNT:,} × 20, all cores"
    return BenchmarkResult(title, ledger_seconds, "The bare fit", bare_seconds, 1 / 1.15)


def measure_small_fit(name):
    with create_ledger(f"{name}-small") as ledger:
        ledger_seconds = peer.measure_median_seconds(
            lambda repeat: ledger.fit(ESTIMATORS[name](), *peer.make_small_dataset(repeat)), 20
        )
    title = f"What `Ledger.fit` adds to a small fit of {TITLES[name]}"
    added_seconds = ledger_seconds - peer.measure_untracked_booster(name, 20)
    for mode, target in (("default", 10), ("lean", None)):
        peer_seconds = call_peer("measure_booster_autolog", name, create_peer_store(f"{name}-{mode}"), 3, mode)
        yield BenchmarkResult(title, added_seconds, f"MLflow {mode} `autolog`", peer_seconds, target)


def run_benchmarks():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROW_COUNT, 20))  # At full precision, which is the worst case for storing the rows.
    y = (X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=ROW_COUNT) > 0.6).astype(int)
    for name in ESTIMATORS:
        yield measure_long_fit(name, X, y)
        yield from measure_small_fit(name)
