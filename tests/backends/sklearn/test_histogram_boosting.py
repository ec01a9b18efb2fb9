"""Histogram boosting trains on all cores, and its record is the same as on one."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads

from ledger.backends.sklearn import fitting, histogram_boosting
from tests.support.helpers import wait_until

THREAD_DIRECTORY = Path("/proc/self/task")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(12_000, 20))
AMOUNTS = X[:, 0] + RNG.normal(size=len(X))


@pytest.mark.parametrize(
    ("estimator_class", "y"),
    [
        (HistGradientBoostingClassifier, AMOUNTS > 0),
        (HistGradientBoostingClassifier, np.digitize(AMOUNTS, [-1, 1])),
        (HistGradientBoostingRegressor, AMOUNTS),
    ],
)
def test_all_cores_and_cached_predictions_replay_on_one_thread(analyst_ledger, monkeypatch, estimator_class, y):
    matches, match = [], histogram_boosting.matches_sampled_outputs
    with monkeypatch.context() as patch:
        patch.setattr(histogram_boosting, "MIN_CACHED_ROWS", 0)
        patch.setattr(histogram_boosting, "matches_sampled_outputs", lambda *a: matches.append(match(*a)) or matches[0])
        record = analyst_ledger.fit(estimator := estimator_class(max_iter=3), X, y, sample_weight=np.abs(X[:, 1]))
    assert matches == [True]
    if estimator_class is HistGradientBoostingClassifier:
        assert record.stop.errors == (estimator.predict(X) != y).sum()
    monkeypatch.setattr(fitting, "can_use_all_cores", lambda estimator: False)
    assert analyst_ledger.reproduce(1).verdict == "identical"


@pytest.mark.parametrize(("step", "expected"), [(StandardScaler(), True), (KMeans(), False)])
def test_step_that_depends_on_thread_count_keeps_one_thread(step, expected):
    assert histogram_boosting.can_use_all_cores(make_pipeline(step, HistGradientBoostingClassifier())) is expected


@pytest.mark.skipif(
    not THREAD_DIRECTORY.exists() or _openmp_effective_n_threads() < 2, reason="needs Linux and 2 cores"
)
def test_idle_openmp_threads_of_caller_are_released(analyst_ledger):
    expected = HistGradientBoostingRegressor(max_iter=1, random_state=0).fit(X, AMOUNTS).predict(X)
    thread_paths = list(THREAD_DIRECTORY.iterdir())
    analyst_ledger.fit(estimator := HistGradientBoostingRegressor(max_iter=1, random_state=0), X, AMOUNTS)
    wait_until(lambda: not all(path.exists() for path in thread_paths))
    assert estimator.predict(X).tolist() == expected.tolist()
