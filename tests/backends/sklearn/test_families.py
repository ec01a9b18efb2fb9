import os
import subprocess
import sys
from decimal import Decimal

import msgspec
import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from ledger.backends.sklearn.estimator_builder import build_estimator, parse_param
from ledger.backends.sklearn.families import FAMILIES
from ledger.backends.sklearn.model_codec import load_predictor
from ledger.errors import InputError
from tests.backends.sklearn.fit_harness import RecordedFit, load_sonar, make_documents
from tests.support.public_data import require_public_file

REPLAY_SCRIPT = """
import sys, msgspec
from ledger.backends.inputs.input_codec import load_inputs
from ledger.backends.sklearn.refit import replay_estimator
from ledger.schema.training_metadata import InitialState, TrainingResult
record_type = tuple[bytes, bytes, TrainingResult, bytes, InitialState]
for recipe, inputs, *recorded in msgspec.msgpack.decode(sys.stdin.buffer.read(), type=list[record_type]):
    print(replay_estimator(recipe, *load_inputs(inputs), *recorded).verdict)
"""

# By algorithm: params, task, basis of the initial weights, stop reason, and whether the model contains rows.
EXPECTED = {
    "logistic-regression": ({}, "binary", "observed", "converged", False),
    "decision-tree": ({}, "binary", "not_applicable", "not_iterative", False),
    "adaboost": ({"n_estimators": 10}, "binary", "not_applicable", "epoch_limit", False),
    "svm": ({}, "binary", "not_applicable", "converged", True),
    "random-forest": ({"n_estimators": 10, "n_jobs": 2}, "binary", "not_applicable", "not_iterative", False),
    "neural-network": ({"max_iter": 20}, "binary", "observed", "epoch_limit", False),
    "linear-regression": ({}, "regression", "not_applicable", "not_iterative", False),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), ({}, "regression", "observed", "converged", False)),
    "k-means": ({"n_clusters": 3}, "clustering", "observed", "converged", True),
    "dbscan": ({}, "clustering", "not_applicable", "not_iterative", True),
    "gaussian-mixture": ({"n_components": 3}, "clustering", "unknown", "converged", True),
    "pca": ({}, "projection", "not_applicable", "not_iterative", False),
}


@pytest.fixture(scope="module")
def runs():
    insurance = pd.get_dummies(pd.read_csv(require_public_file("data/insurance.csv")), dtype=float)
    iris = pd.read_csv(require_public_file("data/iris.data"), header=None).iloc[:, :4].to_numpy()
    tables = {
        "classification": load_sonar(),
        "regression": (insurance.drop(columns="charges").to_numpy(), insurance["charges"]),
    }
    runs_by_algorithm = {}
    for name, family in FAMILIES.items():
        X, y = tables.get(family.task, (iris, None))
        runs_by_algorithm[name] = RecordedFit(
            build_estimator(name, EXPECTED[name][0], None), scale(X) if family.standardize else X, y
        )
    return runs_by_algorithm


@pytest.mark.parametrize("name", EXPECTED)
def test_family_records_expected_metadata_and_loadable_model(runs, name):
    run = runs[name]
    metadata = (run.plan.task, run.start.weights_basis, run.result.reason, run.fitted.model_contains_rows)
    assert (run.plan.algorithm, *metadata) == (name, *EXPECTED[name][1:])
    assert type(load_predictor(run.fitted.model).estimator) is type(run.fitted.predictor.estimator)


def test_every_family_replays_identically_in_subprocess_with_other_thread_count(runs):
    search = GridSearchCV(make_pipeline(TfidfVectorizer(), SVC()), {"svc__C": [1, 2]}, cv=2)
    all_runs = [*runs.values(), RecordedFit(search, *make_documents())]
    records = [(run.plan.recipe, run.inputs, run.result, run.fitted.reference, run.start) for run in all_runs]
    thread_limits = {"OMP_NUM_THREADS": "3", "OPENBLAS_NUM_THREADS": "3"}
    verdicts = subprocess.check_output(
        [sys.executable, "-c", REPLAY_SCRIPT], input=msgspec.msgpack.encode(records), env=os.environ | thread_limits
    )
    assert verdicts.decode().split() == ["identical"] * 15


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("200", 200),
        ("-1", -1),
        ("1e-3", 0.001),
        ("-Inf", float("-inf")),
        ("TRUE", True),
        ("none", None),
        ("16,8", (16, 8)),
        (" (16, 8) ", (16, 8)),
        ("{0: 1, 1: 2.5}", {0: 1, 1: 2.5}),
        ("{no:1,yes:5}", {"no": 1, "yes": 5}),
        ("k-means++", "k-means++"),
        ("newton-cg", "newton-cg"),
        ("'5'", "5"),
        ("print(1)", "print(1)"),
        ("a=b", "a=b"),
    ],
)
def test_parse_param_infers_value_type(text, value):
    assert repr(parse_param(f"key={text}")) == repr(("key", value))


def test_parse_param_rejects_missing_value():
    with pytest.raises(InputError, match="KEY=VALUE") as raised:
        parse_param("max_iter")
    assert raised.value.parameter == "params"


@pytest.mark.parametrize(
    ("algorithm", "params", "learning_rate", "parameter", "message"),
    [
        ("svm", {"c": 1}, None, "params", 'Did you mean "C"'),
        ("svm", {"C": -1}, None, "params", "'C' parameter"),
        ("svm", {}, Decimal(1), "learning_rate", "no learning rate"),
        ("neural-network", {"solver": "lbfgs"}, Decimal(1), "learning_rate", "no learning rate"),
        ("neural-network", {"hidden_layer_sizes": (8, 0)}, None, "params", "hidden_layer_sizes"),
        ("logistic-regression", {"l1_ratio": 1, "solver": "lbfgs"}, None, "params", "lbfgs"),
        ("adaboost", {"learning_rate": 2}, Decimal(1), "learning_rate", "twice"),
        ("adaboost", {}, Decimal(0), "learning_rate", "'learning_rate' parameter"),
    ],
)
def test_build_estimator_rejects_invalid_argument(algorithm, params, learning_rate, parameter, message):
    with pytest.raises(InputError, match=message) as raised:
        build_estimator(algorithm, params, learning_rate)
    assert raised.value.parameter == parameter


@pytest.mark.parametrize("scale", [1, 1e4, 1e8])
def test_linear_regression_recovers_category_effect_beside_large_column(analyst_ledger, scale):
    rng = np.random.default_rng(0)
    amount, region = rng.integers(1, 1000, 500) * scale, rng.choice(["north", "south"], 500)
    table = pd.DataFrame({"amount": amount, "region": region, "cost": amount / scale + 40 * (region == "south")})
    run = analyst_ledger.train(table, "cost", features=["amount", "region"], algorithm="linear-regression")
    weights = dict(zip(run.features, map(float, run.final_weights), strict=True))
    assert weights["region=south"] - weights["region=north"] == pytest.approx(40, rel=1e-3)
