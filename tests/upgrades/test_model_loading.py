"""A stored model after a library upgrade: it scores as it did, or it is rejected with a remedy."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression

from ledger import UnavailableError
from ledger.backends import model_loading
from ledger.backends.probe import draw_like_rows
from tests.support.data import write_claims_csv
from tests.support.old_libraries import REPOSITORY, run_with_libraries


@pytest.fixture(autouse=True)
def clear_passed_checks():
    model_loading._passed_checks.clear()


def offset_probabilities(monkeypatch, estimator_class, offset):
    predict_proba = estimator_class.predict_proba
    monkeypatch.setattr(estimator_class, "predict_proba", lambda self, X: predict_proba(self, X) + offset)


def test_unchanged_model_keeps_scoring_to_the_last_bit(upgraded_ledger, caplog):
    assert upgraded_ledger.score(2, "rows.csv", trial=True).to_csv() == Path("scores-2.csv").read_text()
    assert "scikit-learn" not in caplog.text


@pytest.mark.parametrize(
    "use_model",
    [
        lambda ledger: ledger.score(2, "rows.csv", id="id", trial=True),
        lambda ledger: ledger.load_model(2),
        lambda ledger: ledger.evaluate(2, "rows.csv"),
    ],
)
def test_model_with_other_outputs_is_rejected(upgraded_ledger, monkeypatch, use_model):
    entry_count = len(upgraded_ledger.log())
    offset_probabilities(monkeypatch, LogisticRegression, 1e-6)
    with pytest.raises(UnavailableError, match=r"was 1\.9\.1.*differ by up to 1e-06.*pip install"):
        use_model(upgraded_ledger)
    assert len(upgraded_ledger.log()) == entry_count


@pytest.mark.parametrize("run", [3, 4])
def test_booster_is_compared_and_keeps_scoring(upgraded_ledger, run):
    assert len(upgraded_ledger.score(run, "rows.csv", trial=True)) == 300
    assert model_loading._passed_checks


def test_rounding_difference_is_reported(upgraded_ledger, monkeypatch, caplog):
    offset_probabilities(monkeypatch, LogisticRegression, 1e-13)
    assert len(upgraded_ledger.score(2, "rows.csv", id="id", trial=True)) == 300
    assert "differ from the record by at most 1e-13" in caplog.text


def test_model_without_rows_is_checked_by_its_probe(upgraded_ledger, monkeypatch):
    upgraded_ledger.erase(2, reason="retention period")
    model_loading._passed_checks.clear()
    assert upgraded_ledger.score(2, "rows.csv", trial=True).to_csv() == Path("scores-2.csv").read_text()
    assert upgraded_ledger.verify().ok
    model_loading._passed_checks.clear()
    offset_probabilities(monkeypatch, LogisticRegression, 1e-6)
    with pytest.raises(UnavailableError, match="On its synthetic inputs, outputs differ by up to 1e-06"):
        upgraded_ledger.score(2, "rows.csv", trial=True)


def test_model_without_rows_or_probe_is_rejected(analyst_ledger, monkeypatch, caplog):
    X = np.arange(8.0).reshape(4, 2)
    analyst_ledger.fit(LogisticRegression(), X, [0, 0, 1, 1])
    analyst_ledger.erase(1, reason="retention period")
    assert "will be rejected after a library upgrade" in caplog.text
    monkeypatch.setattr(sklearn, "__version__", "9.0")
    with pytest.raises(UnavailableError, match="cannot be compared with the record"):
        analyst_ledger.load_model(1)


def test_probe_has_no_rare_value_and_no_text_that_the_model_lacks():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"amount": rng.gamma(2, 900, 100), "children": [13, *[0, 1, 2] * 33]})
    X = X.assign(job=pd.Categorical(["pilot", *["clerk", "cook", "nurse"] * 33]), note="confidential")
    probe = draw_like_rows(X, {"pilot", "clerk", "cook"})
    assert not probe["amount"].isin(X["amount"]).any()
    assert (set(probe["children"]), set(probe["job"].cat.categories)) == ({0, 1, 2}, {"clerk", "cook"})
    assert probe["note"].isna().all()


def test_model_that_does_not_load_is_rejected_and_scores_after_the_remedy(upgraded_ledger, old_libraries):
    with pytest.raises(UnavailableError, match=r"cannot be loaded.*`pip install scikit-learn==1\.9\.1`"):
        upgraded_ledger.score(1, "rows.csv", id="id", trial=True)
    script = (
        "from ledger import Ledger;"
        "Ledger('ledger.db', actor='analyst').score(1, 'rows.csv', id='id', trial=True).to_csv('again.csv')"
    )
    run_with_libraries(old_libraries, script, Path.cwd())
    assert Path("again.csv").read_text() == Path("scores-1.csv").read_text()


@pytest.mark.parametrize("algorithm", ["logistic-regression", "random-forest"])
def test_remaining_rows_are_compared_after_subject_erasure(analyst_ledger, working_directory, monkeypatch, algorithm):
    path = write_claims_csv(working_directory, rows=120)
    options = {"label": "fraud", "id": "claim_id", "holdout": 0.2, "seed": 1}
    analyst_ledger.train(path, algorithm=algorithm, model="claims", **options)
    expected_scores = analyst_ledger.score(1, path, trial=True)["score"]
    for identifier in pd.read_csv(path)["claim_id"][[0, 7, 119]]:
        analyst_ledger.erase_subject(identifier, model="claims", reason="request")
    monkeypatch.setattr(sklearn, "__version__", "9.0")
    assert np.array_equal(analyst_ledger.score(1, path, trial=True)["score"], expected_scores)
    assert model_loading._passed_checks


def test_only_model_loading_calls_a_backend_to_load_a_model():
    pattern = re.compile(r"(backend|get_backend\(.*\))\.load_model\(")
    paths = [path.name for path in (REPOSITORY / "ledger").rglob("*.py") if pattern.search(path.read_text())]
    assert paths == ["model_loading.py"]
