"""`load_model` and `export --model-only`."""

import json
from decimal import Decimal
from hashlib import sha256
from pathlib import Path

import lightgbm
import numpy as np
import pytest
import skops.io
import xgboost

from ledger import EvidenceError, InputError, UnavailableError
from tests.support.in_process_cli import invoke_cli_json
from tests.support.tampering import execute_without_triggers

COMMON = {"id": "policy_id", "features": ["age", "region"], "model": "motor", "seed": 1}
BINARY = {"label": "outcome", "positive": "claim"}
BOOSTER = {"params": {"n_estimators": 3}}
CASES = {
    "perceptron": BINARY | {"max_epochs": 3},
    "logistic-regression": BINARY,
    "xgboost": BINARY | BOOSTER,
    "lightgbm": {"label": "band"} | BOOSTER,
    "decision-tree": {"label": "band"},
    "linear-regression": {"label": "cost"},
    "poisson": {"label": "cost", "exposure": "years"},
}


def train_case(ledger, table, algorithm):
    return ledger.train(table, algorithm=algorithm, **COMMON, **CASES[algorithm])


@pytest.mark.parametrize("algorithm", CASES)
def test_loaded_model_equals_score(analyst_ledger, policies, new_policies, algorithm):
    run = train_case(analyst_ledger, policies, algorithm)
    if run.task == "binary":
        analyst_ledger.shift(run, threshold="0.6", reason="capacity")
    cases = new_policies.assign(age=new_policies["age"].mask(new_policies.index == 0)).replace({"east": "west"})
    model, batch = analyst_ledger.load_model(run), analyst_ledger.score(run, cases, trial=True)
    assert model.predict(cases).tolist() == batch["decision" if run.task == "binary" else "prediction"].tolist()
    scores = model.predict_scores(cases.drop(columns="policy_id"))
    if run.task == "multiclass":
        assert np.take(model.classes, scores.argmax(axis=1)).tolist() == batch["prediction"].tolist()
    else:
        assert scores.tolist() == batch["score" if run.task == "binary" else "prediction"].tolist()


def test_name_selects_the_run_in_use_and_date_selects_the_threshold(analyst_ledger, policies):
    run = train_case(analyst_ledger, policies, "logistic-regression")
    train_case(analyst_ledger, policies, "perceptron")
    analyst_ledger.shift(run, threshold="0.8", reason="capacity", effective="2999-01-01")
    analyst_ledger.register("motor", owner="owner", purpose="triage")
    analyst_ledger.deploy(run, without_approval=True, reason="pilot")
    model = analyst_ledger.load_model("motor")
    assert (model.run, model.threshold) == (1, Decimal("0.5"))
    assert analyst_ledger.load_model("motor", as_of="2999-01-01").threshold == Decimal("0.8")


def test_model_that_does_not_match_its_digest_is_not_loaded(analyst_ledger, policies):
    for _ in range(2):
        analyst_ledger.train(policies.sample(100, random_state=_), algorithm="decision-tree", **COMMON, **BINARY)
    first, second = (
        next(blob.sha256 for blob in analyst_ledger.record(run).stored if blob.role == "model") for run in (1, 2)
    )
    execute_without_triggers(
        "UPDATE blobs SET data = (SELECT data FROM blobs WHERE sha256 = ?) WHERE sha256 = ?", second, first
    )
    with pytest.raises(EvidenceError):
        analyst_ledger.load_model(1)
    with pytest.raises(EvidenceError):
        analyst_ledger.export(1, "model.skops", model_only=True)
    assert not Path("model.skops").exists()


def compute_perceptron_scores(path, X):
    content = json.loads(Path(path).read_text())
    return X @ np.array(content["weights"], float) + float(content["bias"])


@pytest.mark.parametrize(
    ("algorithm", "path", "compute_scores"),
    [
        ("perceptron", "model.json", compute_perceptron_scores),
        ("logistic-regression", "model.skops", lambda path, X: skops.io.load(path).predict_proba(X)[:, 1]),
        ("xgboost", "model.json", lambda path, X: xgboost.Booster(model_file=path).inplace_predict(X)),
        ("lightgbm", "model.txt", lambda path, X: lightgbm.Booster(model_file=path).predict(X)),
    ],
)
def test_exported_file_scores_in_its_own_library(analyst_ledger, policies, algorithm, path, compute_scores):
    run = train_case(analyst_ledger, policies, algorithm)
    export, model = analyst_ledger.export(run, path, model_only=True), analyst_ledger.load_model(run)
    assert export.sha256 == sha256(Path(path).read_bytes()).hexdigest()
    assert (
        (export.sha256 in {blob.sha256 for blob in run.stored})
        == (export.entry is not None)
        == (algorithm != "perceptron")
    )
    np.testing.assert_allclose(
        compute_scores(path, model.transform(policies)), model.predict_scores(policies), atol=1e-9
    )
    assert (export.features, export.threshold) == (run.features, run.threshold)
    assert "one-hot encoding" in export.to_text()


def test_command_gives_the_digest_and_the_shifted_threshold(analyst_ledger, policies):
    analyst_ledger.shift(train_case(analyst_ledger, policies, "perceptron"), threshold=2, reason="capacity")
    result = invoke_cli_json("export", 1, "--model-only", "-o", "model.json")
    assert (result["sha256"], result["threshold"]) == (sha256(Path("model.json").read_bytes()).hexdigest(), "2")
    with pytest.raises(InputError):
        analyst_ledger.export(1, "ledger.db", model_only=True)


def test_declared_or_erased_model_is_unavailable(analyst_ledger, policies):
    analyst_ledger.erase(train_case(analyst_ledger, policies, "decision-tree"), reason="retention", with_model=True)
    analyst_ledger.declare("vendor", supplier="supplier", threshold=1)
    for run_number in (1, 2):
        with pytest.raises(UnavailableError):
            analyst_ledger.load_model(run_number)
