"""Wide one-hot data stays sparse, and a fit that cannot fit in memory is rejected before its run starts."""

import sys
import tracemalloc
from pathlib import Path
lazy import resource

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import DBSCAN
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ledger import InputError, reproduce_bundle
from ledger.backends.sklearn import feature_layout
from ledger.backends.sklearn.families import FAMILIES
from ledger.core import memory
from tests.support.forks import run_in_fork

PARAMS = {
    "adaboost": {"n_estimators": 3},
    "random-forest": {"n_estimators": 3},
    "neural-network": {"hidden_layer_sizes": (3,), "max_iter": 3},
    "svm": {"kernel": "linear"},
    "pca": {"n_components": 2},
    "gaussian-mixture": {"covariance_type": "diag"},
}


def build_shops(row_count, category_count):
    rng = np.random.default_rng(0)
    shops, amounts = np.arange(row_count) % category_count, rng.normal(size=row_count)
    return pd.DataFrame(
        {
            "case": [f"C{index}" for index in range(row_count)],
            "shop": [f"shop {shop}" for shop in shops],
            "amount": (amounts * 1e5 + 1e6).round(2),
            "label": (rng.normal(size=category_count)[shops] + amounts > 0).astype(int),
        }
    )


def train_family(ledger, frame, algorithm, **options):
    is_supervised = algorithm == "perceptron" or FAMILIES[algorithm].task in ("classification", "regression")
    columns = {"label": "label"} if is_supervised else {"ignore": ["label"]}
    return ledger.train(frame, id="case", algorithm=algorithm, seed=1, **columns, **options)


def is_sparse(ledger, run):
    return ledger._session.read_view(run.number).state.get_run(run.number).started.body.data.sparse


@pytest.mark.parametrize("algorithm", FAMILIES)
def test_every_family_trains_and_replays_wide_table(analyst_ledger, algorithm):
    frame = build_shops(900, 300)
    frame["label"] += algorithm == "gamma"  # Its label must be above 0.
    run = train_family(analyst_ledger, frame, algorithm, params=PARAMS.get(algorithm))
    assert is_sparse(analyst_ledger, run) is (algorithm != "gaussian-mixture")
    assert analyst_ledger.reproduce(run)["verdict"] == "identical"
    if FAMILIES[algorithm].task == "classification":
        assert analyst_ledger.evaluate(run, frame)
        analyst_ledger.score(run, frame.assign(shop=["unseen", *frame["shop"][1:]]))
        assert analyst_ledger.explain("C1")


def test_sparse_linear_regression_is_least_squares_solution(analyst_ledger):
    frame = build_shops(1500, 300)
    run = train_family(analyst_ledger, frame, "linear-regression")
    features = np.column_stack([pd.get_dummies(frame["shop"]), frame["amount"] / 1e5]).astype(float)
    expected_slope = np.linalg.lstsq(features, frame["label"])[0][-1] / 1e5
    assert analyst_ledger.weights(run, final=True)["coef"][-1] == pytest.approx(expected_slope, rel=1e-7, abs=0)


def test_cell_limit_applies_to_perceptron_and_not_to_sparse_matrix(analyst_ledger, monkeypatch):
    monkeypatch.setattr("ledger.tables.limits.MAX_FEATURE_CELLS", 100_000)
    train_family(analyst_ledger, frame := build_shops(900, 300), "logistic-regression")
    with pytest.raises(InputError, match="the limit is 100,000"):
        train_family(analyst_ledger, frame, "perceptron")


def test_sparse_and_dense_runs_agree_and_each_keeps_its_layout(analyst_ledger):
    frame, algorithm = build_shops(1500, 300), "logistic-regression"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(feature_layout, "MIN_SPARSE_FEATURES", sys.maxsize)
        dense_run = train_family(analyst_ledger, frame, algorithm)
    sparse_run = train_family(analyst_ledger, frame, algorithm)
    assert [is_sparse(analyst_ledger, run) for run in (dense_run, sparse_run)] == [False, True]
    dense_weights, sparse_weights = (analyst_ledger.weights(run, final=True)["coef"] for run in (dense_run, sparse_run))
    np.testing.assert_allclose(sparse_weights, dense_weights, atol=1e-6)
    assert analyst_ledger.reproduce(dense_run)["verdict"] == "identical"


def test_bundle_without_data_replays_sparse_run(analyst_ledger):
    frame = build_shops(900, 300)
    analyst_ledger.export(train_family(analyst_ledger, frame, "logistic-regression"), "run.zip", without_data=True)
    assert reproduce_bundle("run.zip", data=frame)["verdict"] == "identical"


@pytest.mark.parametrize("algorithm", ["logistic-regression", "k-means"])
def test_no_step_builds_dense_matrix(analyst_ledger, algorithm):
    def use_run(frame):
        run = train_family(analyst_ledger, frame, algorithm)
        analyst_ledger.reproduce(run)
        if algorithm != "k-means":
            analyst_ledger.evaluate(run, frame)
            analyst_ledger.score(run, frame)
            analyst_ledger.explain("C1")

    use_run(build_shops(30, 3))  # Imports are slow under tracemalloc.
    row_count, category_count = 12_000, 4000
    frame = build_shops(row_count, category_count)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ledger.backends.sklearn.isolation.CAN_FORK", False)
        patch.setattr("ledger.metrics.performance._MAX_SILHOUETTE_ROWS", 500)
        tracemalloc.start()
        try:
            use_run(frame)
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak_bytes < row_count * category_count


@pytest.mark.parametrize(
    ("algorithm", "category_count", "params"),
    [
        ("perceptron", 3000, None),
        ("logistic-regression", 3000, {"solver": "newton-cholesky"}),
        ("linear-regression", 3000, {"positive": True}),
        ("svm", 3, None),
        ("random-forest", 200, {"n_estimators": 400}),
        ("neural-network", 3000, {"hidden_layer_sizes": (500,)}),
        ("k-means", 3000, {"n_clusters": 2000}),
        ("dbscan", 3, {"eps": 2}),
        ("gaussian-mixture", 200, {"n_components": 50}),
        ("pca", 3000, None),
    ],
)
def test_fit_beyond_available_memory_is_rejected_before_start(
    analyst_ledger, monkeypatch, algorithm, category_count, params
):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 40_000_000)
    with pytest.raises(InputError, match=r"needs about .* of memory, and 40 MB is available\. \w"):
        train_family(analyst_ledger, build_shops(9000, category_count), algorithm, params=params)
    assert not Path("ledger.db").exists()


def test_estimates_follow_the_data_and_not_its_worst_case(analyst_ledger, monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 40_000_000)
    frame = build_shops(4000, 3)
    train_family(analyst_ledger, frame, "dbscan", params={"eps": 0.01})
    separable_frame = build_shops(20_000, 3).assign(label=lambda rows: rows["amount"] > 1e6)
    train_family(analyst_ledger, separable_frame, "random-forest", params={"n_estimators": 8})
    with pytest.raises(InputError, match="Lower eps"):
        analyst_ledger.fit(make_pipeline(StandardScaler(), DBSCAN(eps=3)), frame[["amount"]])
    assert len(analyst_ledger.list_runs()["runs"]) == 2


def check_address_space_limit():
    limit = memory.psutil.Process().memory_info().vms + 50_000_000
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    assert 0 < memory.get_available_bytes() <= 50_000_000


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_available_memory_respects_ulimit():
    run_in_fork(check_address_space_limit)


def test_available_memory_respects_limit_of_parent_cgroup(tmp_path, monkeypatch):
    (tmp_path / "parent/child").mkdir(parents=True)
    (tmp_path / "membership").write_text("0::/parent/child\n")
    for name, limit in (("parent", "1000"), ("parent/child", "max")):
        for file_name, text in (("max", limit), ("current", "700"), ("stat", "anon 600\ninactive_file 100\n")):
            (tmp_path / name / f"memory.{file_name}").write_text(text)
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP_PATH", tmp_path / "membership")
    assert memory.get_available_bytes() == 400
