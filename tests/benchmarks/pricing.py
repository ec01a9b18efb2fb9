"""A recorded Poisson GLM with an exposure, and its metrics, beside the same work in scikit-learn alone."""

import numpy as np
import pandas as pd
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.preprocessing import scale

from ledger import Ledger
from ledger.metrics.performance import compute_regression_metrics
from tests.benchmarks.timing import BenchmarkResult, measure_alternately, scale_size


def run_benchmarks():
    row_count = scale_size(1_000_000)
    rng = np.random.default_rng(1)
    X, years = rng.integers(0, 100, (row_count, 20)), rng.integers(5, 101, row_count) / 100
    expected = years * np.exp(-2 + X[:, :4].sum(axis=1) / 400)
    claims = rng.poisson(expected).astype(float)
    frame = pd.DataFrame(X).add_prefix("x").assign(years=years, claims=claims)
    with Ledger("pricing.db") as ledger:
        seconds, peer_seconds = measure_alternately(
            lambda: ledger.train(frame, "claims", algorithm="poisson", exposure="years"),
            lambda: PoissonRegressor(alpha=0, tol=1e-8, max_iter=10_000).fit(scale(X), claims / years, years),
        )
    yield BenchmarkResult(f"`train` poisson, {row_count:,} × 20", seconds, "scaling and the bare fit", peer_seconds)
    seconds, peer_seconds = measure_alternately(
        lambda: compute_regression_metrics(claims, expected, exposures=years, variance_power=1),
        lambda: (mean_poisson_deviance(claims / years, expected / years, sample_weight=years), np.argsort(expected)),
    )
    yield BenchmarkResult(f"All regression metrics, {row_count:,} rows", seconds, "deviance and a sort", peer_seconds)
