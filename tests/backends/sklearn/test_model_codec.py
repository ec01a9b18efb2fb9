import io
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
import skops.io
from scipy.special import logit
from sklearn.base import clone
from sklearn.cluster import DBSCAN, SpectralBiclustering
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Perceptron
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, RepeatedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from ledger.backends.sklearn.model_codec import load_predictor
from ledger.errors import InputError, UnavailableError
from tests.backends.sklearn.fit_harness import RecordedFit, make_binary_data, make_documents
from tests.support.public_data import require_public_file

X, y = make_binary_data()


@pytest.mark.parametrize(
    ("estimator", "scale"),
    [
        (LogisticRegression(), "probability"),
        (RandomForestClassifier(2), "probability"),
        (KNeighborsClassifier(2), "probability"),
        (GradientBoostingClassifier(n_estimators=3), "probability"),
        (HistGradientBoostingClassifier(max_iter=3), "probability"),
        (Perceptron(), "decision_value"),
        (SVC(probability=True), "decision_value"),
        (GridSearchCV(SVC(), {"C": [1, 2]}, scoring="roc_auc", cv=2), "decision_value"),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_loaded_model_scores_reproduce_predict(estimator, scale):
    labels = np.array(["no", "yes"])[y]
    run = RecordedFit(estimator, X, labels)
    loaded = load_predictor(run.fitted.model)
    assert run.plan.scale == loaded.scale == scale
    expected = estimator.predict(X) == "yes"
    np.testing.assert_array_equal(loaded.compute_scores(X).is_above(run.plan.threshold), expected)
    np.testing.assert_array_equal(loaded.predict(X), expected)
    assert run.replay().verdict == "identical"


def test_score_on_threshold_follows_predict():
    svm, midpoint = SVC(kernel="linear"), np.zeros((1, 1))
    run = RecordedFit(svm, [[-1], [1]], [0, 1])
    assert (svm.decision_function(midpoint), svm.predict(midpoint)) == (0, 1)
    assert run.fitted.predictor.compute_scores(midpoint).is_above(run.plan.threshold).all()


def test_custom_threshold_is_unknown_until_the_fit_ends():
    run = RecordedFit(FixedThresholdClassifier(LogisticRegression(), threshold=0.9), X, y)
    assert (run.plan.scale, run.plan.threshold) == ("probability", None)
    assert run.fitted.predictor.fitted_threshold == 0.9


@pytest.mark.parametrize(
    "estimator", [LogisticRegression(), MLPClassifier(max_iter=2), make_pipeline(PCA(9), SVC())], ids=repr
)
def test_row_score_is_independent_of_other_rows(estimator):
    X, y = make_binary_data(1100, 37)
    predictor = RecordedFit(estimator, X[:100], y[:100]).fitted.predictor
    batch_scores = predictor.compute_scores(X).values
    for row_indices in ([0], [1099], [1023, 5, 6], np.arange(1, 1100), np.arange(1099, 0, -7)):
        np.testing.assert_array_equal(
            predictor.compute_scores(np.asfortranarray(X[row_indices])).values, batch_scores[row_indices]
        )


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_pipeline_with_text_columns_is_stored_explained_and_replayed(output):
    claims = pd.read_csv(require_public_file("data/insurance_claims.csv"), na_values="?")
    claims = claims[["age", "total_claim_amount", "collision_type", "incident_severity", "fraud_reported"]]
    labels = claims.pop("fraud_reported")
    text_steps = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(sparse_output=False))
    numeric_steps = make_pipeline(FunctionTransformer(np.log1p, feature_names_out="one-to-one"), StandardScaler())
    preprocessor = make_column_transformer(
        (text_steps, claims.columns[2:]), (numeric_steps, make_column_selector(dtype_include=np.number))
    )
    pipeline = make_pipeline(preprocessor, LogisticRegression()).set_output(transform=output)
    run = RecordedFit(pipeline, claims, labels)
    terms = load_predictor(run.fitted.model).compute_linear_terms(claims)
    assert terms.names == tuple(preprocessor.get_feature_names_out())
    np.testing.assert_allclose(terms.values @ terms.weights + terms.bias, logit(pipeline.predict_proba(claims)[:, 1]))
    assert (run.plan.algorithm, run.plan.classes) == ("logistic-regression", ("N", "Y"))
    assert (run.replay().verdict, run.fitted.model_contains_rows) == ("identical", False)


@pytest.mark.parametrize("classifier", [LogisticRegression(), SVC(kernel="linear")], ids=repr)
def test_vocabulary_counts_as_row_data(classifier):
    run = RecordedFit(make_pipeline(TfidfVectorizer(stop_words="english"), classifier), *make_documents())
    assert load_predictor(run.fitted.model).predict(["late", "photos"]).tolist() == [1, 0]
    assert (run.replay().verdict, run.fitted.model_contains_rows) == ("identical", True)


def test_search_is_explained_by_best_estimator():
    search = GridSearchCV(
        make_pipeline(StandardScaler(), Perceptron()),
        {"perceptron__eta0": [1, 2]},
        cv=RepeatedKFold(n_splits=2, n_repeats=1),
    )
    terms = load_predictor(RecordedFit(search, X, y).fitted.model).compute_linear_terms(X)
    np.testing.assert_allclose(terms.values @ terms.weights + terms.bias, search.decision_function(X))


def test_frame_with_reordered_columns_is_rejected():
    frame = pd.DataFrame(X, columns=list("abcd"))
    with pytest.raises(InputError, match="feature names"):
        RecordedFit(LogisticRegression(), frame, y).fitted.predictor.compute_scores(frame[list("dcba")])


def test_dbscan_returns_training_clusters_but_cannot_predict():
    predictor = load_predictor(RecordedFit(DBSCAN(1), X).fitted.model)
    np.testing.assert_array_equal(predictor.get_training_clusters(X), DBSCAN(1).fit_predict(X))
    with pytest.raises(UnavailableError, match="new rows"):
        predictor.predict(X)


def test_nonlinear_model_has_no_linear_terms():
    assert RecordedFit(SVC(), X, y).fitted.predictor.compute_linear_terms(X) is None


def test_rows_with_nan_are_rejected():
    predictor = RecordedFit(SVC(), X, y).fitted.predictor
    with pytest.raises(InputError, match="NaN"):
        predictor.compute_scores(np.full((1, 4), np.nan))


def test_projection_returns_explained_variance_ratio():
    variances = np.linalg.eigvalsh(np.cov(X.T))[::-1]
    ratios = load_predictor(RecordedFit(PCA(), X).fitted.model).get_explained_variance_ratio()
    np.testing.assert_allclose(ratios, variances / variances.sum())


def test_untrusted_module_in_model_file_is_never_imported(tmp_path, monkeypatch):
    (tmp_path / "untrusted_module.py").write_text("class LogisticRegression: pass")
    monkeypatch.syspath_prepend(tmp_path)
    tampered = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(RecordedFit(LogisticRegression(), X, y).fitted.model)) as original_archive:
        members = {name: original_archive.read(name) for name in original_archive.namelist()}
    with zipfile.ZipFile(tampered, "w") as tampered_archive:
        for name, content in members.items():
            tampered_archive.writestr(name, content.replace(b"sklearn.linear_model._logistic", b"untrusted_module"))
    with pytest.raises(UnavailableError, match="not on the fixed list"):
        load_predictor(tampered.getvalue())
    assert "untrusted_module" not in sys.modules


def test_type_trusted_only_by_skops_is_not_loaded():
    for model in (SpectralBiclustering(), FunctionTransformer(np.sin), CountVectorizer(input="filename"), [1]):
        with pytest.raises(UnavailableError):
            load_predictor(skops.io.dumps(model))


def test_corrupt_model_file_is_not_loaded():
    with pytest.raises(UnavailableError):
        load_predictor(b"not a model")


def get_first_tree(ensemble):
    return np.ravel(ensemble.estimators_)[0].tree_


@pytest.mark.parametrize(
    ("estimator", "corrupt"),
    [
        (RandomForestClassifier(2), lambda model: get_first_tree(model).children_left.put(0, 10**6)),
        (RandomForestClassifier(2), lambda model: get_first_tree(model).children_right.put(0, 0)),
        (RandomForestClassifier(2), lambda model: get_first_tree(model).feature.put(0, 4)),
        (RandomForestClassifier(2), lambda model: setattr(model, "n_features_in_", 1)),
        (RandomForestClassifier(2), lambda model: setattr(model, "_validate_X_predict", np.sqrt)),
        (GradientBoostingClassifier(n_estimators=2), lambda model: setattr(model, "estimators_", model.estimators_.T)),
        (HistGradientBoostingClassifier(max_iter=2), lambda model: model._predictors[0][0].nodes["left"].put(0, 999)),
        (SVC(), lambda model: model._n_support.put(0, 10**6)),
        (SVC(), lambda model: setattr(model, "_dual_coef_", model._dual_coef_[:, :1])),
        (KNeighborsClassifier(), lambda model: model._y.put(0, 99)),
    ],
)
def test_model_with_invalid_indices_is_rejected_on_load(estimator, corrupt):
    model = clone(estimator).fit(X, y)
    load_predictor(skops.io.dumps(model))
    corrupt(model)
    with pytest.raises(UnavailableError, match="are inconsistent"):
        load_predictor(skops.io.dumps(model))
