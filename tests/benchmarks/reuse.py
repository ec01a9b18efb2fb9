"""The cost of a date split beside a random holdout, and of a loaded model beside its bare estimator."""

import numpy as np
import pandas as pd

from ledger import Ledger
from tests.benchmarks.timing import BenchmarkResult, measure_alternately, scale_size

FEATURE_COUNT = 20


def run_benchmarks():
    row_count = scale_size(1_000_000)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, FEATURE_COUNT)).round(3)).add_prefix("x")
    features, shape = list(table.columns), f"{row_count:,} × {FEATURE_COUNT}"
    table["y"] = (table["x0"] + rng.normal(size=row_count) > 0).astype(int)
    table["day"] = (np.datetime64("2024-01-01") + rng.integers(0, 1000, row_count)).astype(str)
    options = {"label": "y", "features": features, "algorithm": "logistic-regression", "seed": 1}
    with Ledger("ledger.db") as ledger:
        seconds, peer_seconds = measure_alternately(
            lambda: ledger.train(table, **options, split_by="day", cutoff="2026-03-11"),
            lambda: ledger.train(table, **options, holdout=0.2),
        )
        yield BenchmarkResult(f"`train --split-by`, {shape}", seconds, "`train --holdout`", peer_seconds)
        model = ledger.load_model(1)
        X = model.transform(table)
        seconds, peer_seconds = measure_alternately(lambda: model.predict(table), lambda: model.estimator.predict(X))
        yield BenchmarkResult(
            f"`load_model(...).predict`, {shape}", seconds, "its estimator on encoded rows", peer_seconds
        )
