import math
import shutil
import subprocess
import sys
from fractions import Fraction
from hashlib import sha256

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Perceptron
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from ledger import InputError, RuleError
from ledger.backends.sklearn.families import FAMILIES
from tests.support.data import write_claims_csv
from tests.support.helpers import run_cli_json
from tests.support.public_data import require_public_file

UNSEEDED_ALGORITHMS = ("linear-regression", "poisson", "gamma", "tweedie", "dbscan")
DATASETS_BY_TASK = {
    "classification": ("insurance_claims.csv", "fraud_reported"),
    "regression": ("insurance.csv", "charges"),
    "clustering": ("iris.data", None),
    "projection": ("iris.data", None),
}


def test_every_family_replays_in_subprocess_after_source_file_is_deleted(analyst_ledger, working_directory):
    for algorithm, family in FAMILIES.items():
        name, label = DATASETS_BY_TASK[family.task]
        params = {"max_iter": 20} if algorithm == "neural-network" else {}
        run = analyst_ledger.train(
            shutil.copy(require_public_file(f"data/{name}"), working_directory),
            label,
            algorithm=algorithm,
            params=params,
        )
        (working_directory / name).unlink()
        assert isinstance(run.seed, int) == (algorithm not in UNSEEDED_ALGORITHMS)
        assert any(step.kind == "standardize" for step in run.preparation.steps) == family.standardize
    results = run_cli_json("reproduce", "--all", new_interpreter=True)["results"]
    assert [result["verdict"] for result in results] == ["identical"] * len(FAMILIES)


@pytest.mark.parametrize("algorithm", [name for name, family in FAMILIES.items() if family.task == "classification"])
def test_binary_family_supports_evaluate_shift_score_and_explain(analyst_ledger, working_directory, algorithm):
    params = {"neural-network": {"max_iter": 15}, "random-forest": {"n_estimators": 5}}.get(algorithm, {})
    run = analyst_ledger.train(
        write_claims_csv(working_directory), "fraud", id="claim_id", algorithm=algorithm, params=params, holdout="0.2"
    )
    inference_path = write_claims_csv(working_directory, "inference", first=1001, rows=200)
    analyst_ledger.shift(run, threshold="0.4", reason="capacity")
    evaluation, scored = analyst_ledger.evaluate(run, inference_path), analyst_ledger.score(run, inference_path)
    y_true = pd.read_csv(inference_path)["fraud"] == "yes"
    assert evaluation.accuracy == pytest.approx(metrics.accuracy_score(y_true, scored["score"] > 0.4))
    assert (evaluation.calibration is not None) == (run.scale == "probability")
    (decision,) = analyst_ledger.explain("C-01005").decisions
    assert float(decision.score) == scored["score"][4]
    if algorithm == "logistic-regression":
        assert 1 / (1 + math.exp(-decision.total)) == pytest.approx(float(decision.score))
    else:
        assert decision.contributions is None


def test_exhausted_max_iter_is_epoch_limit(analyst_ledger, working_directory):
    run = analyst_ledger.train(
        write_claims_csv(working_directory),
        "fraud",
        algorithm="neural-network",
        params={"max_iter": 3},
        learning_rate="0.01",
    )
    assert (run.stop.reason, run.stop.epoch, run["learning_rate"]) == ("epoch_limit", 3, "0.01")
    assert run.initial_weights_basis == "observed"


def test_models_without_threshold_have_task_metrics_and_reject_shift(analyst_ledger, working_directory):
    table = write_claims_csv(working_directory)
    regression = analyst_ledger.train(table, "amount", algorithm="linear-regression", holdout="0.2")
    multiclass = analyst_ledger.train(table, "region", algorithm="decision-tree")
    clustering = analyst_ledger.train(table, algorithm="k-means", params={"n_clusters": 3})
    projection = analyst_ledger.train(table, algorithm="pca")
    evaluation = analyst_ledger.evaluate(regression, table)
    assert evaluation.rmse >= evaluation.mae > 0
    assert 0 < evaluation.rse < 1
    assert analyst_ledger.evaluate(multiclass, table).accuracy == 1
    assert sum(clustering.training_figures.sizes) == 400
    assert sum(projection.training_figures.explained_variance_ratio) == pytest.approx(1)
    assert (regression.stop.reason, regression.learning_rate_basis) == ("not_iterative", "not_applicable")
    for run in (regression, multiclass, clustering, projection):
        with pytest.raises(RuleError, match="no threshold"):
            analyst_ledger.shift(run, threshold=1, reason="test")


def test_exception_in_fit_is_recorded_as_failed_run(analyst_ledger, working_directory):
    with pytest.raises(InputError, match="recorded as failed"):
        analyst_ledger.train(
            write_claims_csv(working_directory, rows=30), algorithm="k-means", params={"n_clusters": 100}
        )
    assert analyst_ledger.record(1).stop.reason == "failed"


def test_fit_records_initial_weights_and_errors_at_plateau(analyst_ledger):
    frame = pd.read_csv(require_public_file("data/sonar.csv"), header=None)
    X, y, initial_weights = frame.iloc[:, :60].to_numpy(), frame[60].to_numpy(), np.full((1, 60), 0.25)
    run = analyst_ledger.fit(estimator := Perceptron(), X, y, coef_init=initial_weights)
    assert run["initial_weights"] == ["0.25"] * 60
    assert (initial_weights == 0.25).all()
    assert run.stop.reason != "error_free_epoch"
    assert run.stop.errors == (estimator.predict(X) != y).sum() > 0
    assert analyst_ledger.reproduce(run).verdict == "identical"


def test_pipeline_is_fitted_in_place_and_scores_file_like_direct_call(analyst_ledger, working_directory):
    frame = pd.read_csv(write_claims_csv(working_directory))
    inference_path = write_claims_csv(working_directory, "inference", first=1001)
    numeric_columns, text_columns = ["amount", "policy_months"], ["region", "damage"]
    preprocessor = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numeric_columns), (OneHotEncoder(), text_columns)
    )
    pipeline = make_pipeline(preprocessor, LinearSVC())
    run = analyst_ledger.fit(pipeline, frame[numeric_columns + text_columns], frame["fraud"], model="claims")
    expected = pipeline.decision_function(pd.read_csv(inference_path)[numeric_columns + text_columns])
    assert analyst_ledger.score(run, inference_path, id="claim_id")["score"].to_numpy() == pytest.approx(
        expected, abs=1e-12
    )
    assert analyst_ledger.evaluate(run, inference_path).auc == pytest.approx(
        metrics.roc_auc_score(pd.read_csv(inference_path)["fraud"], expected)
    )
    assert analyst_ledger.evaluate(run, working_directory / "claims.csv").overlap_rows == 400
    assert analyst_ledger.shift(run, threshold="0.5", reason="capacity").impacts[0].flipped > 0
    (decision,) = analyst_ledger.explain("C-01001").decisions
    assert sum(Fraction(contribution.amount) for contribution in decision.contributions) == Fraction(decision.score)


def test_evaluate_and_reproduce_accept_x_y_tuple(analyst_ledger):
    X = np.random.RandomState(0).normal(size=(200, 3))
    y = X[:, 0] + X[:, 1] * X[:, 2] > 0
    run = analyst_ledger.fit(estimator := LogisticRegression(), X[:100], y[:100])
    assert analyst_ledger.evaluate(run, (X[100:], y[100:])).accuracy == estimator.score(X[100:], y[100:])
    analyst_ledger.erase(run, reason="retention")
    assert analyst_ledger.reproduce(run).verdict == "cannot_replay"
    assert analyst_ledger.reproduce(run, (X[:100], y[:100])).verdict == "identical"


class ConstantClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return np.zeros(len(X), int)


def test_unknown_class_is_recorded_but_not_replayed(analyst_ledger):
    run = analyst_ledger.fit(ConstantClassifier(), np.eye(4), [0, 0, 0, 1])
    assert (run.algorithm, run.stop.reason, run.learning_rate_basis) == ("ConstantClassifier", "unknown", "unknown")
    assert analyst_ledger.reproduce(run).verdict == "cannot_replay"


def test_tracked_run_preserves_metadata_as_declared(analyst_ledger):
    params = {
        "text": "x" * 100_000,
        "big": 2**70,
        "limit": math.inf,
        "base": LogisticRegression(alpha=2),
        "api_key": "k3y",
    }
    with analyst_ledger.track(
        "net", learning_rate=0.01, initial_weights=[np.zeros((2, 3)), np.ones(3)], params=params
    ) as tracker:
        for epoch in range(3):
            tracker.epoch(loss=1 / (epoch + 1))
        tracker.stop("converged", weights=np.array([0.5, 0.25]), metrics={"auc": 0.91})
    run = analyst_ledger.record(tracker.number)
    assert (run.params["text"], run.params["big"], run.params["base"]["params"]["alpha"]) == (params["text"], 2**70, 2)
    assert "k3y" not in run.to_json()
    assert (run["learning_rate"], run.learning_rate_basis, run.stop.basis) == ("0.01", "declared", "declared")
    assert (run.stop.reason, run.stop.epoch, run.curves[0]["values"]) == ("converged", 3, [1, 0.5, 1 / 3])
    assert (run.initial_arrays.shapes, run["final_weights"]) == ([[2, 3], [3]], ["0.5", "0.25"])
    assert [array.tolist() for array in analyst_ledger.weights(run).values()] == [[[0, 0, 0]] * 2, [1, 1, 1]]
    assert analyst_ledger.reproduce(run).verdict == "cannot_replay"
    assert analyst_ledger.shift(run, threshold="0.7", reason="capacity")["threshold"] == "0.7"


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_calling_script_commit_and_dirty_state_are_recorded(analyst_ledger, working_directory):
    def run_git(*arguments):
        identity = ["-c", "user.name=analyst", "-c", "user.email=analyst@example.com"]
        return subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, text=True).stdout

    script = working_directory / "job.py"
    script.write_text("import ledger\nwith ledger.Ledger().track('net'):\n    pass\n")
    run_git("init")
    run_git("add", "job.py")
    run_git("commit", "-m", "Add the job")
    subprocess.run([sys.executable, script], check=True)
    script.write_text(script.read_text() + "# changed\n")
    subprocess.run([sys.executable, script], check=True)
    clean, dirty = analyst_ledger.record(1).code, analyst_ledger.record(2).code
    assert (clean.commit, clean.dirty, dirty.dirty) == (run_git("rev-parse", "HEAD").strip(), False, True)
    assert (dirty.script, dirty.script_sha256) == ("job.py", sha256(script.read_bytes()).hexdigest())
