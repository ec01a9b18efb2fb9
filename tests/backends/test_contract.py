"""The contract that every registered backend passes. A new backend adds at least one entry to CASES.

The tests go through the public `Ledger`, and what they expect follows from the capabilities that a backend declares.
"""

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

from ledger import InputError, Ledger, RuleError, UnavailableError, reproduce_bundle
from ledger.actions.session import Session
from ledger.backends.base import Capability
from ledger.backends.inputs.run_inputs import open_inputs
from ledger.backends.registry import BACKENDS, get_algorithm_backend, get_backend, has_capability, list_algorithms
from ledger.backends.stored_run import StoredRun
from tests.support.data import build_claims

FEATURES = ["amount", "witnesses"]
BOOSTER_PARAMS = {"n_estimators": 8, "n_jobs": 1}
TRAINING_FRAME = build_claims(120)[["claim_id", *FEATURES, "fraud"]]
CODED_LABELS = (TRAINING_FRAME["fraud"] == "yes").astype(int)  # XGBoost accepts no other labels.
TEST_FRAME = build_claims(60, first=1001)[["claim_id", *FEATURES, "fraud"]].assign(
    supplied_score=[index / 60 for index in range(60)]
)


@dataclass(frozen=True)
class BackendCase:
    """`record_run` records run 1 on TRAINING_FRAME. `data` replaces its rows in a replay."""

    backend_name: str
    record_run: Callable[[Ledger], object]
    data: object = None


def build_train_case(backend_name, **options):
    def train_run(ledger):
        ledger.train(TRAINING_FRAME, "fraud", id="claim_id", seed=1, standardize=True, holdout="0.25", **options)

    return BackendCase(backend_name, train_run, TRAINING_FRAME)


def build_fit_case(backend_name, create_estimator, y=TRAINING_FRAME["fraud"]):
    X = TRAINING_FRAME[FEATURES]
    return BackendCase(backend_name, lambda ledger: ledger.fit(create_estimator(), X, y, seed=1), (X, y))


def track_run(ledger):
    with ledger.track("custom", learning_rate="0.1") as live:
        live.epoch(loss=1)
        live.stop("converged")


CASES = {
    "perceptron": build_train_case("perceptron", stop_at_epoch=5),
    "sklearn-train": build_train_case("sklearn", algorithm="logistic-regression"),
    "sklearn-train-nonlinear": build_train_case("sklearn", algorithm="decision-tree"),
    "sklearn-fit": build_fit_case("sklearn", lambda: LogisticRegression(max_iter=1000)),
    "xgboost-train": build_train_case("xgboost", algorithm="xgboost", params=BOOSTER_PARAMS),
    "xgboost-fit": build_fit_case(
        "xgboost", lambda: make_pipeline(StandardScaler(), XGBClassifier(**BOOSTER_PARAMS)), CODED_LABELS
    ),
    "lightgbm-train": build_train_case("lightgbm", algorithm="lightgbm", params=BOOSTER_PARAMS),
    "lightgbm-fit": build_fit_case("lightgbm", lambda: LGBMClassifier(**BOOSTER_PARAMS, verbose=-1)),
    "external-track": BackendCase("external", track_run),
    "external-declare": BackendCase(
        "external", lambda ledger: ledger.declare("vendor", supplier="Supplier", threshold="0.5")
    ),
}


def build_glm_case(algorithm):
    def train_run(ledger):
        ledger.train(TRAINING_FRAME, "amount", algorithm=algorithm, id="claim_id", seed=1, holdout="0.25")

    return BackendCase("sklearn", train_run, TRAINING_FRAME)


GLM_INPUTS = (TRAINING_FRAME[["witnesses"]].astype(float), TRAINING_FRAME["amount"])
GLM_CASES = {
    **{algorithm: build_glm_case(algorithm) for algorithm in ("poisson", "gamma", "tweedie")},
    "poisson-fit": BackendCase("sklearn", lambda ledger: ledger.fit(PoissonRegressor(), *GLM_INPUTS), GLM_INPUTS),
}
binary_cases = pytest.mark.parametrize("case", CASES, indirect=True)
glm_cases = pytest.mark.parametrize("case", GLM_CASES, indirect=True)


@pytest.fixture(scope="module")
def get_recorded_path(tmp_path_factory):
    """A function that returns the ledger file of a case, which it records at the first call."""
    directory = tmp_path_factory.mktemp("contract")

    @cache
    def record_case(name):
        with Ledger(path := directory / f"{name}.db", actor="analyst", home=directory / "home") as ledger:
            (CASES | GLM_CASES)[name].record_run(ledger)
        return path

    return record_case


@pytest.fixture(params=CASES | GLM_CASES)
def case(request, analyst_ledger, get_recorded_path):
    """A case whose run is run 1 of `analyst_ledger`."""
    shutil.copyfile(get_recorded_path(request.param), "ledger.db")
    return (CASES | GLM_CASES)[request.param]


@pytest.fixture
def stored_run(case, home_directory):
    session = Session("ledger.db", "auditor", home_directory)
    yield StoredRun(session.read_view(1), 1)
    session.store.close()


@pytest.fixture
def capabilities(stored_run):
    return get_backend(stored_run.started).capabilities


@pytest.fixture
def score_options(capabilities):
    """The options with which the run scores TEST_FRAME."""
    return {"id": "claim_id"} | ({} if Capability.PREDICT in capabilities else {"scores": "supplied_score"})


def test_every_registered_backend_has_case():
    assert sorted(backend.name for backend in BACKENDS) == sorted({case.backend_name for case in CASES.values()})


def test_every_algorithm_selects_one_backend():
    algorithms = list_algorithms()
    assert len(algorithms) == len(set(algorithms))
    assert all(algorithm in get_algorithm_backend(algorithm).list_algorithms() for algorithm in algorithms)


def test_start_entry_selects_backend(case, stored_run):
    assert get_backend(stored_run.started).name == case.backend_name


def test_capability_query_imports_no_numeric_library(get_recorded_path):
    script = (
        "import os, pathlib, sys\n"
        "from ledger.actions.session import Session\n"
        "from ledger.backends.base import Capability\n"
        "from ledger.backends.registry import has_capability\n"
        "for path in sys.argv[1:]:\n"
        "    session = Session(path, 'auditor', pathlib.Path(os.environ['TRAINLEDGER_HOME']))\n"
        "    started = session.read_view(1).state.get_run(1).started.body\n"
        "    [has_capability(started, capability) for capability in Capability]\n"
        "print(sorted({'numpy', 'pandas', 'pyarrow', 'sklearn'} & set(sys.modules)))"
    )
    paths = map(get_recorded_path, CASES | GLM_CASES)
    assert subprocess.check_output([sys.executable, "-c", script, *paths], text=True).strip() == "[]"


def test_run_stops_with_model_and_verifies(case, analyst_ledger):
    assert analyst_ledger.record(1)["stop"]["has_model"]
    assert analyst_ledger.verify()["problems"] == []


def test_record_states_declared_capabilities(analyst_ledger, capabilities):
    record = analyst_ledger.record(1)
    assert record["replayable"] == (Capability.REPLAY in capabilities)
    assert record["exact"] == (Capability.EXACT_ARITHMETIC in capabilities)


def test_prepared_table_capability_matches_stored_encoding(stored_run):
    has_encoding = stored_run.state.get_blob_ref("encoding") is not None
    assert has_capability(stored_run.started, Capability.PREPARED_TABLE) == has_encoding


@binary_cases
def test_loaded_model_repeats_training_confusion_matrix(stored_run, capabilities):
    backend = get_backend(stored_run.started)
    if Capability.PREDICT not in capabilities:
        with pytest.raises(RuleError) as raised:
            backend.load_model(stored_run)
        assert raised.value.parameter == "scores"
        return
    table, threshold = open_inputs(stored_run).load_training_table(), stored_run.started.threshold
    confusion = backend.load_model(stored_run).compute_confusion_matrix(table, threshold)
    assert confusion == stored_run.state.stop.training_confusion


@binary_cases
def test_score_agrees_with_evaluate(analyst_ledger, score_options):
    confusion = analyst_ledger.evaluate(1, TEST_FRAME, label="fraud", **score_options).confusion
    scored = analyst_ledger.score(1, TEST_FRAME, **score_options)
    assert scored["decision"].tolist() == (scored["score"] > scored["threshold"]).tolist()
    assert scored["decision"].sum() == confusion.tp + confusion.fp


@binary_cases
def test_shift_impact_agrees_with_evaluate(analyst_ledger, score_options):
    before = analyst_ledger.evaluate(1, TEST_FRAME, label="fraud", **score_options)["confusion"]
    impact = analyst_ledger.shift(1, threshold="0.2", reason="capacity")["impacts"][-1]
    after = analyst_ledger.evaluate(1, TEST_FRAME, label="fraud", **score_options)["confusion"]
    assert (impact["before"], impact["after"]) == (before, after)


@binary_cases
def test_explain_returns_recorded_score(analyst_ledger, stored_run, score_options):
    scored = analyst_ledger.score(1, TEST_FRAME, **score_options).iloc[7]
    (decision,) = analyst_ledger.explain(scored["id"]).decisions
    assert (float(decision.score), decision.decision) == (scored["score"], scored["decision"])
    if decision.contributions and stored_run.started.scale != "probability":
        assert sum(Fraction(term.amount) for term in decision.contributions) == Fraction(decision.score)


def test_replay_from_ledger_and_bundle_is_identical(analyst_ledger, capabilities):
    expected = "identical" if Capability.REPLAY in capabilities else "cannot_replay"
    analyst_ledger.export(1, "run.zip")
    assert (analyst_ledger.reproduce(1).verdict, reproduce_bundle("run.zip").verdict) == (expected, expected)


def test_erased_run_replays_only_from_substitute_data(analyst_ledger, case, capabilities):
    if Capability.REPLAY not in capabilities:
        assert analyst_ledger.reproduce(1, TRAINING_FRAME).verdict == "cannot_replay"
        return
    analyst_ledger.erase(1, reason="retention period ended")
    assert analyst_ledger.reproduce(1).verdict == "cannot_replay"
    assert analyst_ledger.reproduce(1, case.data).verdict == "identical"
    with pytest.raises(InputError) as raised:
        analyst_ledger.reproduce(1, TEST_FRAME)
    assert raised.value.parameter == "data"


def test_erased_model_cannot_score(analyst_ledger, capabilities):
    expected_error = RuleError
    if Capability.PREDICT in capabilities:
        analyst_ledger.erase(1, reason="retention period ended", with_model=True)
        expected_error = UnavailableError
    with pytest.raises(expected_error):
        analyst_ledger.score(1, TEST_FRAME, id="claim_id")


def test_trace_follows_capability(analyst_ledger, stored_run, capabilities):
    if Capability.TRACE in capabilities:
        assert len(analyst_ledger.trace(1, 1)) == len(open_inputs(stored_run).load_training_table())
    else:
        with pytest.raises(RuleError):
            analyst_ledger.trace(1, 1)


def test_diagnose_follows_capability(analyst_ledger, stored_run, capabilities):
    if Capability.DIAGNOSE in capabilities:
        assert analyst_ledger.diagnose(1).errors == stored_run.state.stop.training_confusion.error_count
    else:
        with pytest.raises(RuleError):
            analyst_ledger.diagnose(1)


@binary_cases
def test_repeated_run_makes_same_decisions(analyst_ledger, case, capabilities):
    case.record_run(analyst_ledger)
    decisions = analyst_ledger.compare(1, 2).decisions
    assert decisions.differing == 0 if Capability.PREDICT in capabilities else decisions is None


@glm_cases
def test_glm_predictions_equal_library_to_last_bit(analyst_ledger, stored_run):
    inputs = open_inputs(stored_run)
    X, y = inputs.load_training_data().to_arrays()
    estimator = clone(analyst_ledger.load_model(1).estimator).fit(X, y)
    rows = TRAINING_FRAME.iloc[inputs.load_training_table().row_numbers - 1]
    assert analyst_ledger.score(1, rows, id="claim_id")["prediction"].tolist() == estimator.predict(X).tolist()


@glm_cases
def test_glm_score_agrees_with_evaluate_and_explain(case, analyst_ledger):
    scored = analyst_ledger.score(1, TEST_FRAME, id="claim_id")
    ratio = TEST_FRAME["amount"].sum() / scored["prediction"].sum()
    assert analyst_ledger.evaluate(1, TEST_FRAME).actual_to_expected == pytest.approx(ratio)
    (decision,) = analyst_ledger.explain(scored["id"][7]).decisions
    assert float(decision.prediction) == scored["prediction"][7]
    assert np.prod([float(term.factor) for term in decision.contributions]) == pytest.approx(scored["prediction"][7])
