"""Stops, searches, weight names and metrics in documents, checked against the estimators and scikit-learn's metrics."""

import copy
import json
import shutil
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from ledger import Ledger, reproduce_bundle
from ledger.documents import run_summary
from ledger.documents.messages import LANGUAGES, load_catalog
from ledger.schema.metrics import UndefinedReason
from ledger.schema.training_metadata import STOP_REASONS
from tests.documents.page_text import format_message, render_text

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(400, 2)).round(2), columns=["age", "amount"])
Y = (X.age + RNG.normal(size=400) > 0).astype(int)
TABLE = X.assign(region=RNG.choice(["north", "south"], 400), fraud=Y)[["age", "region", "amount", "fraud"]]
FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "frozen" / "format_1"


class UntrustedClassifier(LogisticRegression):
    pass


def assert_shows(document, key, /, **values):
    for lang in LANGUAGES:
        assert format_message(lang, key, **values) in render_text(document, lang)


def test_every_stop_and_undefined_reason_has_messages():
    keys = {f"{table}.{reason}" for table in ("stop_reason", "stop", "runs") for reason in STOP_REASONS}
    keys |= {f"undefined.{reason}" for reason in UndefinedReason.__value__.__args__}
    assert keys <= set(load_catalog("en"))


def test_early_stopping_names_kept_epoch(analyst_ledger):
    reference = MLPClassifier(early_stopping=True, random_state=0).fit(X, Y)
    run = analyst_ledger.fit(MLPClassifier(early_stopping=True, random_state=0), X, Y)
    best_epoch = int(np.argmax(reference.validation_scores_)) + 1
    assert (run["stop"]["epoch"], run["stop"]["best_epoch"]) == (reference.n_iter_, best_epoch)
    assert_shows(run, "stop.best_epoch", best_epoch=best_epoch)
    assert_shows(
        analyst_ledger.report("2027Q1"),
        "runs.epoch",
        is_abandoned=False,
        epoch=reference.n_iter_,
        best_epoch=best_epoch,
    )


def test_stop_by_callback_is_not_attributed_to_person(analyst_ledger):
    run = analyst_ledger.fit(GradientBoostingClassifier(), X, Y, monitor=lambda index, *_: index == 2)
    assert_shows(run, "stop.by_callback", epoch=3)


def test_unreliable_stop_reason_is_not_asserted(analyst_ledger, monkeypatch):
    analyst_ledger.fit(LogisticRegression(), X, Y)
    assert analyst_ledger.record(1)["stop"]["is_reason_unreliable"] is False
    monkeypatch.setattr(run_summary, "is_stop_reason_unreliable", lambda *_, **__: True)
    monkeypatch.setattr("ledger.documents.record.is_stop_reason_unreliable", lambda *_, **__: True)
    record = analyst_ledger.record(1)
    assert_shows(record, "meaning.unreliable")
    assert format_message("en", "stop.converged", epoch=record.stop.epoch) not in render_text(record)
    assert_shows(analyst_ledger.report("2027Q1"), "runs.unreliable", count=1, runs=[1])


def test_unstored_model_is_neither_replayable_nor_failed(analyst_ledger):
    run = analyst_ledger.fit(UntrustedClassifier(), X, Y)
    assert (run.replayable, run.stop.has_model, run.replay_blocker.code) == (False, False, "not_stored")
    assert_shows(run, "meaning.not_stored")
    assert format_message("en", "meaning.no_model") not in render_text(run)
    assert "trainledger reproduce" not in render_text(run)
    assert "--scores" in render_text(run.to_brief())
    assert analyst_ledger.report("2027Q1").replay_coverage.quarter.replayable == 0


def test_search_shows_best_candidate_and_weight_names(analyst_ledger):
    def build_search():
        encoder = make_column_transformer((OneHotEncoder(), ["region"]), remainder=StandardScaler())
        pipeline = make_pipeline(encoder, SGDClassifier(learning_rate="constant", eta0=1, random_state=0))
        return GridSearchCV(pipeline, {"sgdclassifier__eta0": [5.0, 0.01]}, cv=3)

    features = TABLE.drop(columns="fraud")
    reference, run = build_search().fit(features, Y), analyst_ledger.fit(build_search(), features, Y)
    assert run["search"]["best_params"] == reference.best_params_
    assert run.search.best_score == run.search.candidates[0].mean_score == reference.best_score_
    rate = Decimal(str(reference.best_params_["sgdclassifier__eta0"]))
    assert run.learning_rate == analyst_ledger.report("2027Q1").runs[0].learning_rate == rate
    assert run.weight_names == run.features == list(reference.best_estimator_[:-1].get_feature_names_out())
    for lang in LANGUAGES:
        assert all(text in render_text(run, lang) for text in (*run.weight_names, "sgdclassifier__eta0=5.0"))


def test_weighted_training_metrics_are_labelled(analyst_ledger):
    estimator, weights = LogisticRegression(), 1 + 3 * Y
    run = analyst_ledger.fit(estimator, X, Y, sample_weight=weights)
    predictions = LogisticRegression().fit(X, Y, sample_weight=weights).predict(X)
    for name in ("accuracy", "precision", "recall"):
        expected = getattr(metrics, f"{name}_score")(Y, predictions, sample_weight=weights)
        assert run["training_figures"][name] == pytest.approx(expected)
    assert run.training_figures.errors == (predictions != Y).sum()
    assert_shows(run, "outcome.weighted_rates")


def test_score_metrics_and_groups_survive_shift(analyst_ledger):
    analyst_ledger.train(TABLE[:200], "fraud", algorithm="logistic-regression")
    test_rows = TABLE[200:].assign(id=range(200))
    analyst_ledger.evaluate(1, test_rows, group="region")
    analyst_ledger.shift(1, threshold="0.2", reason="capacity")
    analyst_ledger.deploy(1, without_approval=True, reason="urgent")
    scores = analyst_ledger.score(1, test_rows.drop(columns="fraud"), id="id")["score"].to_numpy(float)
    record, report = analyst_ledger.record(1), analyst_ledger.report("2027Q1")
    for measurement in (record.measured, report.performance[0].current):
        assert measurement.average_precision == pytest.approx(metrics.average_precision_score(Y[200:], scores))
        assert measurement.brier == pytest.approx(metrics.brier_score_loss(Y[200:], scores))
    (groups,) = record.group_measurements
    error_rates = ((scores > 0.2) != test_rows.fraud).groupby(test_rows.region).mean().to_dict()
    assert {group.name: group.error_rate for group in groups.groups} == pytest.approx(error_rates)
    assert (groups.threshold, groups.disparity) == (Decimal("0.2"), record.measured.disparity)
    for document in (record, report):
        assert_shows(document, "label.average_precision")


def test_bundle_without_data_numbers_categories(analyst_ledger, tmp_path):
    analyst_ledger.train(TABLE, "fraud", algorithm="logistic-regression")
    analyst_ledger.export(1, tmp_path / "run.zip", without_data=True)
    with zipfile.ZipFile(tmp_path / "run.zip") as bundle:
        html = bundle.read("record.html").decode()
    assert "north" not in html
    assert [html.index(f">{name}<") for name in ("age", "region #1", "region #2", "amount")] == sorted(
        html.index(f">{name}<") for name in ("age", "region #1", "region #2", "amount")
    )
    assert reproduce_bundle(tmp_path / "run.zip", TABLE).verdict == "identical"


def test_format_1_documents_claim_no_new_metric(tmp_path):
    ledger = Ledger(shutil.copy(FORMAT_1_DIRECTORY / "ledger.db", tmp_path))
    issued = json.loads((FORMAT_1_DIRECTORY / "2026Q4.json").read_text())
    report = ledger.report("2026Q4", at=issued["checkpoint"]["size"])
    assert (report.to_dict(), report["runs"]) == (issued, issued["runs"])
    record = ledger.record(2)
    assert record["measured"]["ks"] is None
    assert ledger.list_entries().to_json()
    for document in (record, report):
        assert format_message("en", "label.brier") not in render_text(document)


def test_delayed_stop_gives_time_when_training_ended(analyst_ledger):
    run = analyst_ledger.fit(LogisticRegression(), X, Y)
    assert run["stop"]["stopped_at"] is None
    assert format_message("en", "label.stop_delay") not in render_text(run)
    delayed_run = copy.replace(run, stop=copy.replace(run.stop, stopped_at="2027-02-01T08:00:00Z"))
    assert "Training ended on 2027-02-01 11:00" in render_text(delayed_run)
