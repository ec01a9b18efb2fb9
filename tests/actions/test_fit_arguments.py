"""The keywords and argument types of `fit`, `track` and a live run."""

import numpy as np
import pytest
import sklearn
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, LogisticRegressionCV, SGDClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from ledger import InputError
from ledger.backends.sklearn.fit_params import validate_fit_params
from tests.backends.sklearn.fit_harness import make_binary_frame

X, y = make_binary_frame()
ROW_WEIGHTS = np.linspace(0.1, 3, len(y))


def build_pipeline(classifier=None):
    return Pipeline([("scale", StandardScaler()), ("classify", classifier or LogisticRegression())])


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize("keyword", ["sample_weights", "modle", "classify__sample_weights", "clasify__sample_weight"])
def test_mistyped_keyword_is_rejected_before_recording(analyst_ledger, keyword, is_routed):
    analyst_ledger.init()
    estimators = [
        LogisticRegression(),
        LogisticRegressionCV(),
        build_pipeline(),
        GridSearchCV(build_pipeline(), {"classify__tol": [0.1]}),
        build_pipeline(GridSearchCV(LogisticRegression(), {"tol": [0.1]})),
        CalibratedClassifierCV(LinearSVC()),
        VotingClassifier([("first", LogisticRegression())]),
        TransformedTargetRegressor(),
    ]
    for estimator in estimators:
        with sklearn.config_context(enable_metadata_routing=is_routed), pytest.raises(InputError) as raised:
            analyst_ledger.fit(estimator, X, y, **{keyword: ROW_WEIGHTS})
        assert raised.value.parameter == keyword
    assert analyst_ledger.runs().empty


def test_keyword_error_names_the_accepted_spelling():
    with pytest.raises(InputError, match="Did you mean classify__sample_weight"):
        validate_fit_params(build_pipeline(), {"sample_weight": ROW_WEIGHTS})


@pytest.mark.parametrize(
    ("estimator", "keyword"),
    [
        (SGDClassifier(), "sample_weight"),
        (build_pipeline(), "scale__sample_weight"),
        (build_pipeline(GridSearchCV(LinearSVC(), {"tol": [0.1]}, cv=2)), "classify__sample_weight"),
        (GridSearchCV(LinearSVC(), {"tol": [0.1]}, cv=GroupKFold(2)), "groups"),
        (CalibratedClassifierCV(LinearSVC(), cv=2), "sample_weight"),
        (VotingClassifier([("first", LinearSVC())]), "sample_weight"),
        (TransformedTargetRegressor(), "sample_weight"),
        (
            GridSearchCV(build_pipeline(KNeighborsClassifier()), {"classify": [LinearSVC()]}, cv=2),
            "classify__sample_weight",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_keyword_that_sklearn_accepts_is_accepted(estimator, keyword):
    validate_fit_params(estimator, {keyword: ROW_WEIGHTS})
    estimator.fit(X, y, **{keyword: ROW_WEIGHTS})


@pytest.mark.parametrize(
    ("classes", "positive"),
    [(("fraud", "ok"), "fraud"), (("fraud", "ok"), "ok"), (("no", "yes"), "no"), ((0, 1), 0), ((False, True), False)],
)
@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVC(), RandomForestClassifier(5)], ids=repr)
def test_positive_class_is_followed_everywhere(analyst_ledger, estimator, classes, positive):
    labels = np.array(classes)[y]
    run = analyst_ledger.fit(estimator, X, labels, positive=positive, seed=1)
    is_positive, index = labels == positive, classes.index(positive)
    if run.scale == "probability":
        expected_scores = estimator.predict_proba(X)[:, index]
    else:
        expected_scores = estimator.decision_function(X) * (1 if index else -1)
    assert (run.data.label.classes[1], run.data.positives) == (str(positive), is_positive.sum())
    assert run.stop.errors in (None, (estimator.predict(X) != labels).sum())
    true_positive_count = (is_positive & (estimator.predict(X) == positive)).sum()
    evaluation = analyst_ledger.evaluate(run, (X, labels))
    assert run.training_figures.confusion.tp == evaluation.confusion.tp == true_positive_count
    assert evaluation.auc == pytest.approx(roc_auc_score(is_positive, expected_scores))
    impact = analyst_ledger.shift(run, threshold="0.7", reason="capacity").impacts[0]
    assert impact.after.tp == (is_positive & (expected_scores > 0.7)).sum()
    scores = analyst_ledger.score(run, X.assign(case=[f"C-{row}" for row in range(len(X))]), id="case")["score"]
    assert scores.to_numpy() == pytest.approx(expected_scores)
    (decision,) = analyst_ledger.explain("C-0").decisions
    if hasattr(estimator, "coef_"):
        assert float(decision.total) == pytest.approx(estimator.decision_function(X)[0] * (1 if index else -1))
    assert analyst_ledger.reproduce(run).verdict == "identical"


@pytest.mark.parametrize(
    "overrides",
    [
        {"positive": 2},
        {"positive": [0, 1]},
        {"positive": 1, "y": None},
        {"positive": 1, "y": np.arange(len(y)) % 3},
        {"positive": 1, "estimator": LinearRegression()},
        {"estimator": LogisticRegression},
        {"estimator": make_pipeline(StandardScaler, LogisticRegression)},
        {"estimator": Pipeline([StandardScaler(), LogisticRegression()])},
        {"estimator": Pipeline([])},
        {"X": None},
        {"X": "claims.csv"},
        {"X": np.array(3)},
        {"y": "fraud"},
        {"y": [[0], [0, 1]]},
        {"y": [{}] * len(y)},
        {"model": np.zeros(2)},
        {"model": 0},
        {"note": np.zeros(2)},
        {"seed": "1"},
    ],
    ids=lambda overrides: "-".join(overrides),
)
def test_invalid_fit_argument_is_rejected_before_recording(analyst_ledger, overrides):
    analyst_ledger.init()
    with pytest.raises(InputError):
        analyst_ledger.fit(**{"estimator": LogisticRegression(), "X": X, "y": y} | overrides)
    assert analyst_ledger.runs().empty


@pytest.mark.parametrize("value", [object(), np.array(["a", "b"]), {1: None}, [None], b"\xff"], ids=lambda _: "")
def test_wrongly_typed_tracking_argument_is_input_error(analyst_ledger, value):
    for name in ("model", "learning_rate", "initial_weights", "params", "algorithm", "threshold", "seed", "note"):
        with pytest.raises(InputError), analyst_ledger.track(**{"model": "net", name: value}):
            pass
    with analyst_ledger.track("net") as live:
        for name in ("reason", "weights", "metrics", "epoch", "best_epoch", "why"):
            with pytest.raises(InputError):
                live.stop(**{"reason": "converged", name: value})
        for args, metrics in (((value,), {}), ((), {"loss": value}), ((), {"loss": 10**400})):
            with pytest.raises(InputError):
                live.epoch(*args, **metrics)
    assert (live.number, analyst_ledger.record(1).stop.epoch) == (1, None)


def test_early_stopping_is_declared_with_best_epoch(analyst_ledger):
    with analyst_ledger.track("net") as live:
        for loss in (3, 1, 2):
            live.epoch(loss=loss)
        with pytest.raises(InputError, match="best_epoch"):
            live.stop("early_stopping", best_epoch=4)
        live.stop("early_stopping", best_epoch=2)
    stop = analyst_ledger.record(1).stop
    assert (stop.reason, stop.epoch, stop.best_epoch) == ("early_stopping", 3, 2)
