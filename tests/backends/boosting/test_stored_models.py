"""Scores, contributions and replays of stored boosters, compared with the library's own results."""

import sys

import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from ledger import UnavailableError
from ledger.backends.boosting import fitting
from tests.support.boosters import LIBRARIES, build_rows

X, Y = build_rows()
REGIONS = np.where(X["amount"] > 0.4, "north", np.where(X["age"] > 0, "south", "west"))
IDS = [f"case-{index}" for index in range(len(X))]
XGBOOST, LIGHTGBM = LIBRARIES["xgboost"], LIBRARIES["lightgbm"]


def score_cases(ledger, frame):
    return ledger.score(1, frame.assign(case=IDS[: len(frame)]), id="case")


def get_amounts(ledger, index):
    (decision,) = ledger.explain(IDS[index]).decisions
    return {term.column: float(term.amount) for term in decision.contributions if term.note != "rounding"}


def compute_contributions(estimator, rows):
    if isinstance(estimator, xgboost.XGBModel):
        return estimator.get_booster().predict(xgboost.DMatrix(rows, enable_categorical=True), pred_contribs=True)
    return estimator.predict(rows, pred_contrib=True)


def test_categorical_columns_score_explain_and_replay(analyst_ledger, library):
    frame = X.assign(
        amount=X["amount"].where(X["delay"] < 1), region=pd.Categorical(REGIONS, ["west", "north", "south"])
    )
    analyst_ledger.fit(estimator := library.classifier(), frame, Y)
    scored = score_cases(analyst_ledger, frame.astype({"region": str}))
    assert scored["score"].tolist() == estimator.predict_proba(frame)[:, 1].tolist()
    expected = dict(zip([*frame.columns, "bias"], compute_contributions(estimator, frame)[5].tolist(), strict=True))
    assert get_amounts(analyst_ledger, 5) == expected
    assert analyst_ledger.reproduce(1).verdict == "identical"
    unseen, blank = (score_cases(analyst_ledger, frame.assign(region=text))["score"].tolist() for text in ("east", ""))
    assert unseen == blank


def test_pipeline_scores_explains_and_replays(analyst_ledger, library):
    frame = X.assign(region=REGIONS)
    encoder = make_column_transformer((OneHotEncoder(), ["region"]), remainder=StandardScaler())
    pipeline = make_pipeline(encoder, library.classifier(subsample=0.7))
    step = pipeline.steps[-1][0]
    analyst_ledger.fit(pipeline, frame, Y, **{f"{step}__sample_weight": np.linspace(1, 2, len(Y))})
    assert score_cases(analyst_ledger, frame)["score"].tolist() == pipeline.predict_proba(frame)[:, 1].tolist()
    expected = compute_contributions(pipeline[-1], pipeline[:-1].transform(frame))[5]
    assert list(get_amounts(analyst_ledger, 5).values()) == expected.tolist()
    assert analyst_ledger.reproduce(1).detail is None
    assert "fit" not in vars(pipeline[-1])


def test_routed_weights_replay(analyst_ledger, library):
    with sklearn.config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        pipeline = make_pipeline(scaler, library.classifier().set_fit_request(sample_weight=True))
        analyst_ledger.fit(pipeline, X, Y, sample_weight=np.linspace(1, 2, len(Y)))
    assert analyst_ledger.reproduce(1).verdict == "identical"


def test_untrusted_step_stores_no_model(analyst_ledger, library):
    record = analyst_ledger.fit(make_pipeline(FunctionTransformer(lambda rows: rows), library.classifier()), X, Y)
    assert (record.stop.reason, record.scoring_blocker.code, record.replayable) == ("epoch_limit", "not_stored", False)


def test_named_positive_class_scores_its_probability(analyst_ledger, library):
    analyst_ledger.fit(estimator := library.classifier(), X, Y, positive=0)
    assert score_cases(analyst_ledger, X)["score"].tolist() == estimator.predict_proba(X)[:, 0].tolist()
    assert list(get_amounts(analyst_ledger, 5).values()) == (-compute_contributions(estimator, X)[5]).tolist()
    assert analyst_ledger.reproduce(1).verdict == "identical"


def test_multiclass_predicts_and_replays(analyst_ledger, library):
    y = np.digitize(X["amount"] + X["age"], [-0.5, 0.5])
    record = analyst_ledger.fit(estimator := library.classifier(), X, y)
    assert score_cases(analyst_ledger, X)["prediction"].tolist() == list(map(str, estimator.predict(X)))
    expected = compute_contributions(estimator, X)[5].reshape(3, -1)[estimator.predict(X)[5]]
    assert list(get_amounts(analyst_ledger, 5).values()) == expected.tolist()
    assert (len(record.initial_weights), analyst_ledger.reproduce(1).verdict) == (3, "identical")


def test_train_infers_regression_and_matches_library(analyst_ledger, library):
    y = (X["amount"] * 3 + X["age"]).round(3)
    record = analyst_ledger.train(X.assign(cost=y), "cost", algorithm=library.name, params={"num_boost_round": 8})
    estimator = library.regressor().fit(X, y)
    assert score_cases(analyst_ledger, X)["prediction"].tolist() == estimator.predict(X).tolist()
    assert list(get_amounts(analyst_ledger, 5).values()) == compute_contributions(estimator, X)[5].tolist()
    assert (record.task, analyst_ledger.reproduce(1).verdict) == ("regression", "identical")


def test_exposure_and_weight_give_poisson_rate(analyst_ledger, library):
    rng = np.random.default_rng(2)
    years, weights = rng.uniform(0.2, 1, len(X)).round(2), rng.integers(1, 4, len(X))
    frame = X.assign(years=years, share=weights, claims=rng.poisson(years * np.exp(X["amount"] / 2)))
    params = {"n_estimators": 8, "n_jobs": 1}
    analyst_ledger.train(frame, "claims", algorithm=library.name, params=params, exposure="years", weight="share")
    estimator = library.regressor(objective=library.poisson)
    estimator.fit(X, frame["claims"] / years, sample_weight=years * weights)
    assert score_cases(analyst_ledger, frame)["prediction"].tolist() == (estimator.predict(X) * years).tolist()
    assert analyst_ledger.reproduce(1).verdict == "identical"


def test_train_stops_early_and_sums_one_hot_contributions(analyst_ledger, library):
    frame = X.assign(region=REGIONS, fraud=Y)
    params = {"early_stopping_rounds": 3, "validation_fraction": 0.3, "eta": 0.4, "n_jobs": 1}
    record = analyst_ledger.train(frame, "fraud", algorithm=library.name, params=params, holdout="0.2", seed=1)
    assert (record.stop.reason, record.stop.epoch - record.stop.best_epoch) == ("early_stopping", 3)
    assert (str(record.learning_rate), analyst_ledger.reproduce(1).verdict) == ("0.4", "identical")
    score, amounts = score_cases(analyst_ledger, frame)["score"][5], get_amounts(analyst_ledger, 5)
    assert list(amounts) == ["amount", "age", "delay", "region", "bias"]
    assert sum(amounts.values()) == pytest.approx(np.log(score / (1 - score)), abs=1e-5)


@pytest.mark.filterwarnings("ignore:.*is deprecated")
@pytest.mark.parametrize(
    "estimator",
    [
        XGBOOST.classifier(booster="dart", rate_drop=0.3),
        XGBOOST.classifier(booster="gblinear", n_jobs=None),
        XGBOOST.classifier(missing=X["amount"][0], colsample_bynode=0.5),
        XGBOOST.classifier(objective="binary:logitraw"),
        LIGHTGBM.classifier(boosting_type="dart", drop_rate=0.5),
        LIGHTGBM.classifier(boosting_type="rf", subsample=0.6, subsample_freq=1),
        LIGHTGBM.classifier(linear_tree=True, n_jobs=None),
    ],
)
def test_booster_variants_score_and_replay(analyst_ledger, estimator):
    analyst_ledger.fit(estimator, X, Y)
    scored = score_cases(analyst_ledger, X)
    assert scored["score"].tolist() == estimator.predict_proba(X)[:, 1].tolist()
    assert scored["decision"].tolist() == estimator.predict(X).tolist()
    assert len(analyst_ledger.explain(IDS[0]).decisions) == 1
    assert analyst_ledger.reproduce(1).verdict == "identical"


def test_cached_outputs_give_same_record(analyst_ledger, library, monkeypatch):
    predicted = analyst_ledger.fit(library.classifier(), X, Y, seed=1)
    monkeypatch.setattr(fitting, "MIN_CACHED_ROWS", 0)
    matches, match = [], fitting.matches_sampled_outputs
    monkeypatch.setattr(fitting, "matches_sampled_outputs", lambda *args: matches.append(match(*args)) or matches[-1])
    cached = analyst_ledger.fit(library.classifier(), X, Y, seed=1)
    assert (matches, cached.fingerprint) == ([True], predicted.fingerprint)


@pytest.mark.parametrize("params", [{"forced_splits": "splits.json"}, {"metric": "auc output_model=model.txt"}])
def test_replay_rejects_parameter_that_names_file(analyst_ledger, params, tmp_path):
    (tmp_path / "splits.json").write_text('{"feature": 0, "threshold": 0.5}')
    assert not analyst_ledger.fit(LIGHTGBM.classifier(**params), X, Y).replayable


def test_missing_extra_gives_install_command(analyst_ledger, library, monkeypatch):
    monkeypatch.setitem(sys.modules, library.name, None)
    with pytest.raises(UnavailableError, match=rf'pip install "\.\[{library.name}\]"'):
        analyst_ledger.train(X.assign(fraud=Y), "fraud", algorithm=library.name)
