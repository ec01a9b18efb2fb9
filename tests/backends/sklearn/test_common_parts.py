"""Common scikit-learn parts are stored, scored, replayed, exported and erased like any other estimator."""

import copy
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import KernelPCA
from sklearn.ensemble import HistGradientBoostingClassifier, IsolationForest
from sklearn.feature_selection import SelectKBest, mutual_info_classif
from sklearn.frozen import FrozenEstimator
from sklearn.impute import IterativeImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler
from sklearn.svm import LinearSVC, OneClassSVM
from sklearn.tree import DecisionTreeClassifier
from skops.io import dumps

from ledger import LedgerError, RuleError, UnavailableError, reproduce_bundle, verify_bundle
from ledger.backends.sklearn.allowlist import FUNCTIONS
from ledger.backends.sklearn.model_codec import load_predictor
from ledger.backends.typed_json import encode_typed, get_qualified_name
from ledger.backends.typed_json_decoder import decode_typed

ROW_COUNT = 90
RNG = np.random.default_rng(0)
CASES = pd.DataFrame(
    {
        "amount": RNG.normal(size=ROW_COUNT),
        "age": RNG.normal(size=ROW_COUNT),
        "region": pd.Categorical(RNG.choice(["north", "south", "east"], ROW_COUNT)),
    },
    index=pd.Index([f"C-{index}" for index in range(ROW_COUNT)], name="claim_id"),
)
NUMERIC_CASES = CASES[["amount", "age"]]
LABELS = np.where(CASES["amount"] + 2 * (CASES["region"] == "north") + RNG.normal(size=ROW_COUNT) > 1, "yes", "no")
F2_SCORER = metrics.make_scorer(metrics.fbeta_score, beta=2, pos_label="yes")
ESTIMATORS = {
    "isotonic": CalibratedClassifierCV(LogisticRegression(), method="isotonic", cv=2),
    "splines": make_pipeline(make_column_transformer((SplineTransformer(), ["amount"])), LogisticRegression()),
    "isolation_forest": IsolationForest(n_estimators=5, max_features=1, contamination=0.2),
    "one_class_svm": make_pipeline(StandardScaler(), OneClassSVM(nu=0.2)),
    "categories": HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=5),
    "scorer_and_range": GridSearchCV(DecisionTreeClassifier(), {"max_depth": range(1, 3)}, scoring=F2_SCORER, cv=2),
    "tuned": TunedThresholdClassifierCV(LogisticRegression(), scoring=F2_SCORER, cv=2, thresholds=9),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_part_is_stored_scored_replayed_and_erased(analyst_ledger, name):
    estimator, X = copy.deepcopy(ESTIMATORS[name]), CASES if name == "categories" else NUMERIC_CASES
    is_detector = name in ("isolation_forest", "one_class_svm")
    run = analyst_ledger.fit(estimator, X, None if is_detector else LABELS, model="claims", seed=1)
    assert (run.stop.has_model, run.replayable) == (True, True)

    batch = analyst_ledger.score(run, X.reset_index(), id="claim_id", trial=True)
    expected_scores = -estimator.decision_function(X) if is_detector else estimator.predict_proba(X)[:, 1]
    np.testing.assert_allclose(batch["score"], expected_scores, rtol=1e-12)
    assert batch["decision"].tolist() == (estimator.predict(X) == (-1 if is_detector else "yes")).tolist()
    evaluation = analyst_ledger.evaluate(run, X.assign(fraud=LABELS), label="fraud")
    assert evaluation.auc == pytest.approx(metrics.roc_auc_score(LABELS, expected_scores))
    analyst_ledger.shift(run, threshold="0.4", reason="capacity")
    assert analyst_ledger.record(run).to_text()

    analyst_ledger.export(run, "run.zip")
    assert verify_bundle("run.zip").ok
    assert reproduce_bundle("run.zip").verdict == "identical"

    is_free_of_rows = name in ("scorer_and_range", "tuned", "categories")  # Each leaf of the last has several rows.
    if not is_free_of_rows:
        with pytest.raises(RuleError, match="with_model"):
            analyst_ledger.erase_subject("C-3", model="claims", reason="request")
    analyst_ledger.erase_subject("C-3", model="claims", reason="request", with_model=not is_free_of_rows)
    assert analyst_ledger.verify().ok
    if is_free_of_rows:
        assert len(analyst_ledger.score(run, X.reset_index().head(2), id="claim_id", trial=True)) == 2
    else:
        with pytest.raises(LedgerError, match="erasure"):
            analyst_ledger.score(run, X.reset_index().head(2), id="claim_id", trial=True)


@pytest.mark.parametrize("positive", ["yes", "no"])
@pytest.mark.parametrize(
    "estimator",
    [
        # A tree has few distinct probabilities, so that many rows are exactly at the threshold.
        TunedThresholdClassifierCV(DecisionTreeClassifier(), thresholds=2, cv=2),
        FixedThresholdClassifier(DecisionTreeClassifier(), threshold=0.0),
        FixedThresholdClassifier(DecisionTreeClassifier(), threshold=1.0, pos_label="no"),
        FixedThresholdClassifier(LinearSVC(), threshold=0.25, pos_label="no"),
    ],
    ids=["tuned", "zero", "other_class", "decision_value"],
)
def test_own_threshold_gives_the_estimators_decisions(analyst_ledger, estimator, positive):
    estimator = copy.deepcopy(estimator)
    run = analyst_ledger.fit(estimator, NUMERIC_CASES, LABELS, positive=positive, seed=0)
    batch = analyst_ledger.score(run, NUMERIC_CASES.reset_index(), id="claim_id", trial=True)
    assert batch["decision"].tolist() == (estimator.predict(NUMERIC_CASES) == positive).tolist()
    assert float(run.fitted_threshold) == (
        estimator.best_threshold_ if hasattr(estimator, "cv") else estimator.threshold
    )
    assert run.threshold == run.initial_threshold != Decimal("0.5")


@pytest.mark.parametrize(
    ("build_estimator", "is_replayable"),
    [
        (lambda: make_pipeline(IterativeImputer(), KernelPCA(2), LogisticRegression()), True),
        (lambda: make_pipeline(SelectKBest(mutual_info_classif, k=1), LogisticRegression()), False),
        (lambda: CalibratedClassifierCV(FrozenEstimator(LogisticRegression().fit(NUMERIC_CASES, LABELS))), False),
    ],
)
def test_other_part_is_stored(analyst_ledger, build_estimator, is_replayable):
    run = analyst_ledger.fit(estimator := build_estimator(), NUMERIC_CASES, LABELS)
    scores = analyst_ledger.load_model(run).predict_scores(NUMERIC_CASES)
    np.testing.assert_allclose(scores, estimator.predict_proba(NUMERIC_CASES)[:, 1], rtol=1e-12)
    assert analyst_ledger.reproduce(run).verdict == ("identical" if is_replayable else "cannot_replay")


def _set_first_category_split(booster, field, value):
    nodes = next(tree.nodes for stage in booster._predictors for tree in stage if tree.nodes["is_categorical"].any())
    nodes[field][nodes["is_categorical"].argmax()] = value


@pytest.mark.parametrize(
    ("name", "corrupt"),
    [
        ("categories", lambda model: _set_first_category_split(model, "bitset_idx", 10**6)),
        ("categories", lambda model: _set_first_category_split(model, "feature_idx", 2)),
        ("categories", lambda model: model._preprocessor.transformers_[1][2].fill(False)),
        ("isolation_forest", lambda model: setattr(model, "estimators_features_", [np.zeros(0, int)] * 5)),
        ("splines", lambda model: setattr(model[0].transformers_[0][1].bsplines_[0], "c", np.eye(2))),
        ("one_class_svm", lambda model: setattr(model[-1], "support_vectors_", np.zeros((1, 1)))),
    ],
)
def test_inconsistent_part_is_not_loaded(name, corrupt):
    model = copy.deepcopy(ESTIMATORS[name]).fit(CASES if name == "categories" else NUMERIC_CASES, LABELS)
    load_predictor(dumps(model))
    corrupt(model)
    with pytest.raises(UnavailableError, match="inconsistent"):
        load_predictor(dumps(model))


def test_metric_of_every_named_scorer_is_trusted():
    names = {get_qualified_name(metrics.get_scorer(name)._score_func) for name in metrics.get_scorer_names()}
    assert names - FUNCTIONS == set()


def test_scorer_over_untrusted_function_is_not_reconstructed():
    with pytest.raises(UnavailableError, match="trusted"):
        decode_typed(encode_typed(metrics.make_scorer(np.savetxt)))
