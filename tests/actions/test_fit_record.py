"""What the record of `fit` states, compared with the fitted estimator."""

import numpy as np
import pytest
import sklearn
from scipy import stats
from sklearn import metrics
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from ledger import LedgerError, UnavailableError
from ledger.backends.sklearn.recipe_blockers import infer_format_1_blocker
from tests.backends.sklearn.fit_harness import make_binary_frame
from tests.support.helpers import run_cli_json

X, y = make_binary_frame()
REGIONS = np.array(["north", "south", "east"])[np.arange(len(y)) % 3]


class CustomClassifier(LogisticRegression):
    pass


def return_rows(rows):
    return rows


def read_run_state(ledger, run):
    return ledger._session.read_view(run.number).state.get_run(run.number)


@pytest.mark.parametrize(
    ("build_estimator", "has_model", "is_replayable"),
    [
        (LogisticRegression, True, True),
        (CustomClassifier, False, False),
        (lambda: GridSearchCV(SVC(), {"degree": range(2, 4)}, cv=2), True, True),
        (lambda: make_pipeline(FunctionTransformer(return_rows), LogisticRegression()), False, False),
        (lambda: make_pipeline(FunctionTransformer(inv_kw_args={"password": "x"}), LogisticRegression()), False, False),
        (lambda: LogisticRegression(warm_start=True).fit(X, y), True, False),
        (lambda: Pipeline([("token", StandardScaler()), ("secret", LogisticRegression())]), True, True),
        (lambda: HistGradientBoostingClassifier(max_iter=2, categorical_features=["witnesses"]), True, True),
    ],
)
def test_record_states_what_run_can_do(analyst_ledger, build_estimator, has_model, is_replayable):
    run = analyst_ledger.fit(build_estimator(), X, y)
    assert (run.stop.has_model, run.replayable) == (has_model, is_replayable)
    assert (analyst_ledger.reproduce(run).verdict == "identical") == is_replayable
    assert (infer_format_1_blocker(read_run_state(analyst_ledger, run).started.body) is None) == is_replayable
    if has_model:
        analyst_ledger.evaluate(run, (X, y))
    else:
        with pytest.raises(LedgerError, match="scores"):
            analyst_ledger.evaluate(run, (X, y))
    assert analyst_ledger.evaluate(run, X.assign(y=y, score=y), scores="score", label="y").accuracy == 1
    assert analyst_ledger.verify().ok


@pytest.mark.parametrize("variant", ["grid", "randomized", "last_step", "multimetric", "no_refit"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_search_record_has_best_candidate(analyst_ledger, variant):
    classifier = SGDClassifier(learning_rate="constant", eta0=9, max_iter=50)
    options = {
        "multimetric": {"scoring": ["accuracy", "roc_auc"], "refit": "roc_auc"},
        "no_refit": {"refit": False},
    }.get(variant, {})
    if variant == "randomized":
        search = RandomizedSearchCV(classifier, {"eta0": stats.loguniform(0.001, 1)}, n_iter=3, cv=2)
    else:
        search = GridSearchCV(classifier, {"eta0": [5.0, 0.01, 0.02], "max_iter": range(50, 51)}, cv=2, **options)
    run = analyst_ledger.fit(
        make_pipeline(StandardScaler(), search) if variant == "last_step" else search, X, y, seed=0
    )
    document = run.to_dict()["search"]
    assert (document["best_params"], run.search.best_score) == (search.best_params_, search.best_score_)
    assert (run.search.scoring, run.search.candidate_count) == (options.get("refit") or "accuracy", 3)
    assert float(run.learning_rate) == search.best_params_["eta0"]
    assert analyst_ledger.reproduce(run).verdict == "identical"
    if variant != "no_refit":
        assert run.stop.epoch == search.best_estimator_.n_iter_
        assert analyst_ledger.evaluate(run, (X, y)).accuracy > 0.5
        assert analyst_ledger.weights(run, final=True)["coef"].tolist() == search.best_estimator_.coef_.tolist()
        assert run.features == list(X.columns)


@pytest.mark.parametrize("variant", ["plain", "pipeline", "search", "routed", "alias", "transformer_only"])
def test_training_metrics_use_weights_of_final_step(analyst_ledger, variant):
    weights = np.linspace(0.1, 3, len(y)) ** 2
    for final_step, labels in ((LinearRegression(), y), (LogisticRegression(), REGIONS), (LogisticRegression(), y)):
        pipeline = Pipeline([("scale", StandardScaler()), ("final", final_step)])
        estimator, keyword = {
            "plain": (final_step, "sample_weight"),
            "pipeline": (pipeline, "final__sample_weight"),
            "search": (GridSearchCV(pipeline, {"final__tol": [1e-4]}, cv=2), "final__sample_weight"),
            "routed": (pipeline, "sample_weight"),
            "alias": (pipeline, "exposure"),
            "transformer_only": (pipeline, "scale__sample_weight"),
        }[variant]
        with sklearn.config_context(enable_metadata_routing=variant in ("routed", "alias")):
            if variant == "alias":
                final_step.set_fit_request(sample_weight="exposure")
            run = analyst_ledger.fit(estimator, X, labels, **{keyword: weights})
        options = {"sample_weight": None if variant == "transformer_only" else weights}
        if run.task == "regression":
            expected = metrics.root_mean_squared_error(labels, estimator.predict(X), **options)
            assert run.training_figures.rmse == pytest.approx(expected)
        else:
            expected = metrics.accuracy_score(labels, estimator.predict(X), **options)
            assert run.training_figures.accuracy == pytest.approx(expected)


def test_global_config_at_fit_time_applies_in_another_process(analyst_ledger, working_directory):
    frame = X.assign(region=REGIONS)
    frame.assign(y=y, case=[f"C-{row}" for row in range(len(y))]).to_csv("claims.csv", index=False)
    with sklearn.config_context(transform_output="pandas", enable_metadata_routing=True, working_memory=0.5):
        pipeline = make_pipeline(
            make_column_transformer(
                (OneHotEncoder(sparse_output=False), ["region"]),
                remainder="passthrough",
                verbose_feature_names_out=False,
            ),
            make_column_transformer((PCA(2), make_column_selector("amount|age|north"))),
            LogisticRegression().set_fit_request(sample_weight="exposure"),
        )
        run = analyst_ledger.fit(pipeline, frame, y, exposure=np.linspace(0.1, 3, len(y)))
        expected_accuracy, expected_scores = (pipeline.predict(frame) == y).mean(), pipeline.predict_proba(frame)[:, 1]
    assert run_cli_json("evaluate", "1", "claims.csv")["accuracy"] == expected_accuracy
    assert run_cli_json("reproduce", "1")["verdict"] == "identical"
    assert analyst_ledger.score(run, "claims.csv", id="case")["score"].to_numpy() == pytest.approx(expected_scores)


def test_later_global_config_does_not_affect_stored_model(analyst_ledger):
    pipeline = make_pipeline(OneHotEncoder(), LogisticRegression())  # Sparse output conflicts with "pandas".
    run = analyst_ledger.fit(pipeline, X[["witnesses"]], y)
    with sklearn.config_context(transform_output="pandas"):
        assert analyst_ledger.evaluate(run, (X[["witnesses"]], y)).rows == len(y)
        assert analyst_ledger.reproduce(run).verdict == "identical"


def test_weights_have_feature_names_and_categories_are_erasable(analyst_ledger):
    assert analyst_ledger.fit(LogisticRegression(), X, y).features == list(X.columns)
    assert analyst_ledger.fit(LogisticRegression(), X.to_numpy(), y).features == ["1", "2", "3"]
    assert analyst_ledger.fit(make_pipeline(StandardScaler(), LinearRegression()), X, y).features == list(X.columns)
    preprocessor = make_column_transformer((OneHotEncoder(), ["region"]), remainder="passthrough")
    run = analyst_ledger.fit(make_pipeline(preprocessor, LogisticRegression()), X.assign(region=REGIONS), y)
    assert run.features == preprocessor.get_feature_names_out().tolist()
    assert "north" not in repr(read_run_state(analyst_ledger, run).entries)
    analyst_ledger.erase(run, reason="retention")
    assert analyst_ledger.record(run).weight_names is None


@pytest.mark.parametrize(
    ("estimator", "labels"),
    [
        (LogisticRegression(), y),
        (LogisticRegression(), REGIONS),
        (make_pipeline(StandardScaler(), SGDClassifier(tol=1)), y),
        (SVC(kernel="linear"), y),
        (LinearRegression(), y),
    ],
    ids=lambda value: type(value).__name__,
)
def test_weights_equal_those_of_estimator(analyst_ledger, estimator, labels):
    run = analyst_ledger.fit(estimator, X, labels, seed=0)
    final_step = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    weights = analyst_ledger.weights(run, final=True)
    assert np.array_equal(weights["coef"], final_step.coef_)
    assert np.array_equal(weights["intercept"], np.ravel(final_step.intercept_))
    if run.initial_weights_origin == "zeros":
        assert np.array_equal(analyst_ledger.weights(run)["coef"], np.zeros_like(final_step.coef_))
    else:
        with pytest.raises(UnavailableError, match="initial weights"):
            analyst_ledger.weights(run)


def test_weights_of_perceptron_and_tracked_run(analyst_ledger):
    run = analyst_ledger.train(X.assign(y=y), "y", initial_weights=[1, 2, 3], initial_bias=4, stop_at_epoch=2)
    initial, final = analyst_ledger.weights(run), analyst_ledger.weights(run, final=True)
    assert (initial["weights"].tolist(), initial["bias"].tolist()) == ([1, 2, 3], [4])
    assert [*final["weights"], *final["bias"]] == [*map(float, run.final_weights), float(run.final_bias)]
    with analyst_ledger.track("net", initial_weights=[0.5]) as live:
        live.stop("converged", weights=[0.25])
    assert [analyst_ledger.weights(2, final=final)["weights"].tolist() for final in (False, True)] == [[0.5], [0.25]]


SECRET_FORMS = [
    ["run", "--password", "hunter2", "--epochs", "3"],
    "--api-key=hunter2",
    [("password", "hunter2")],
    '{"password": "hunter2"}',
    "https://hunter2@example.org",
    np.array(["--token", "hunter2"]),
    [{"name": "DB_PASSWORD", "value": "hunter2"}],
]


@pytest.mark.parametrize("secret_form", SECRET_FORMS, ids=lambda _: "")
def test_secret_reaches_no_entry_and_no_blob(analyst_ledger, secret_form):
    class OptionsClassifier(LogisticRegression):
        def fit(self, X, y, options=None):
            return super().fit(X, y)

    with analyst_ledger.track("net", params={"options": secret_form}) as live:
        live.stop("converged", metrics={"options": secret_form})
    pipeline = make_pipeline(FunctionTransformer(inv_kw_args={"options": secret_form}), LogisticRegression())
    runs = [
        analyst_ledger.record(1),
        analyst_ledger.fit(OptionsClassifier(), X, y, options=secret_form),
        analyst_ledger.fit(pipeline, X, y),
        analyst_ledger.fit(
            GridSearchCV(
                make_pipeline(FunctionTransformer(), LogisticRegression()),
                {"functiontransformer__inv_kw_args": [{"options": secret_form}]},
                cv=2,
            ),
            X,
            y,
        ),
    ]
    for run in runs:
        view = analyst_ledger._session.read_view(run.number)
        state = view.state.get_run(run.number)
        stored = repr(state.entries).encode() + b"".join(view.load_blob(ref) for *_, ref in state.iter_retained_blobs())
        assert b"hunter2" not in stored.replace(b"\0", b"")
