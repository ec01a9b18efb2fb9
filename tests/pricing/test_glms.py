"""The GLMs, weights and exposures, against independent fits and scikit-learn's own metrics."""

import math
from datetime import UTC, datetime
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, PoissonRegressor, TweedieRegressor
from sklearn.metrics import auc, mean_tweedie_deviance
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from ledger import InputError, UnavailableError, reproduce_bundle
from ledger.actions import explain
from ledger.backends.sklearn import fitting
from ledger.metrics.performance import compute_regression_metrics
from ledger.schema.training_metadata import InitialState

UNKNOWN_START = InitialState(learning_rate_basis="not_applicable", weights_basis="unknown")
FEATURES = ["region", "age", "value"]
LABELS = {"poisson": ("claims", 1), "gamma": ("cost", 2), "tweedie": ("loss", 1.5)}


def train_glm(ledger, frame, algorithm="poisson", **options):
    options = {"features": FEATURES, "id": "policy", "exposure": "years", "model": "motor", "seed": 1} | options
    return ledger.train(frame, LABELS.get(algorithm, ["claims"])[0], algorithm=algorithm, **options)


def build_design(frame):
    return np.column_stack(
        [np.ones(len(frame)), frame.region == "north", frame.region == "west", frame.age, frame.value / 1e5]
    )


def predict_by_irls(design, y, weights, offset, power):
    """Return the fitted means of a log-link GLM, by iteratively reweighted least squares."""
    means = np.full(len(y), y.mean())
    for _ in range(60):
        roots = np.sqrt(weights * means ** (2 - power))
        response = np.log(means) - offset + (y - means) / means
        means = np.exp(design @ np.linalg.lstsq(design * roots[:, None], response * roots)[0] + offset)
    return means


def test_poisson_exposure_equals_offset_fit(analyst_ledger, policies):
    train_glm(analyst_ledger, policies, weight="share")
    y, offset = policies.claims.to_numpy(), np.log(policies.years.to_numpy())
    expected = predict_by_irls(build_design(policies), y, policies.share.to_numpy(), offset, 1)
    np.testing.assert_allclose(analyst_ledger.score(1, policies, trial=True).prediction, expected, rtol=1e-5)


@pytest.mark.parametrize("algorithm", LABELS)
def test_glm_fits_rate_weighted_by_exposure(analyst_ledger, policies, algorithm):
    run = train_glm(analyst_ledger, policies, algorithm)
    (label, power), years = LABELS[algorithm], policies.years.to_numpy()
    rates = policies[label].to_numpy() / years
    expected = predict_by_irls(build_design(policies), rates, years, 0, power)
    scored, evaluation = analyst_ledger.score(1, policies, trial=True), analyst_ledger.evaluate(1, policies)
    assert (run.stop.reason, list(scored)) == ("converged", ["id", "prediction"])
    np.testing.assert_allclose(scored.prediction, expected * years, rtol=1e-4)
    deviance = mean_tweedie_deviance(rates, scored.prediction / years, sample_weight=years, power=power)
    assert evaluation.deviance == pytest.approx(deviance) == run.training_figures.deviance
    assert evaluation.actual_to_expected == pytest.approx(policies[label].sum() / scored.prediction.sum())
    assert sum(decile.actual for decile in evaluation.deciles) == pytest.approx(policies[label].sum())
    assert [decile.weight for decile in evaluation.deciles] == pytest.approx([years.sum() / 10] * 10, abs=1)


def test_gini_equals_lorenz_area_and_ignores_order_of_ties():
    rng = np.random.default_rng(2)
    rates, exposures = rng.choice([0.1, 0.3, 0.7], 300), rng.uniform(0.1, 1, 300)
    y_true = rng.poisson(rates * exposures).astype(float)
    shares = pd.DataFrame({"x": exposures, "y": y_true}).groupby(rates).sum().cumsum() / [exposures.sum(), y_true.sum()]
    metrics = compute_regression_metrics(y_true, rates * exposures, exposures=exposures, variance_power=1)
    assert metrics.gini.value == pytest.approx(1 - 2 * auc([0, *shares.x], [0, *shares.y]))
    assert len(metrics.deciles) == 3


def test_metrics_outside_their_domain_are_undefined():
    metrics = compute_regression_metrics(np.array([-1.0, 2.0]), np.array([-3.0, 1.0]), variance_power=1)
    reasons = [metric.undefined for metric in (metrics.deviance, metrics.gini, metrics.actual_to_expected)]
    assert (reasons, metrics.deciles) == (["outside_domain", "not_amounts", "nothing_expected"], ())


def test_decile_never_holds_single_row():
    weights = np.append(np.ones(59), 1000)
    deciles = compute_regression_metrics(np.arange(60.0), np.arange(60.0), weights).deciles
    assert [decile.rows for decile in deciles] == [60]


def test_weighted_run_replays_from_bundle_and_after_erasure(analyst_ledger, policies):
    run = train_glm(analyst_ledger, policies, weight="share", holdout="0.2")
    assert (run.measured.weighted, run.measured.has_exposure, len(run.measured.deciles)) == (True, True, 10)
    analyst_ledger.export(1, "run.zip")
    assert reproduce_bundle("run.zip").verdict == "identical"
    analyst_ledger.erase(1, reason="retention period ended")
    assert analyst_ledger.reproduce(1, policies).verdict == "identical"
    with pytest.raises(InputError, match="digest"):
        analyst_ledger.reproduce(1, policies.assign(share=policies.share + 1))


def test_weight_and_exposure_are_not_features(analyst_ledger, policies):
    frame = policies[["policy", "age", "years", "share", "claims"]]
    run = train_glm(analyst_ledger, frame, features=(), weight="share")
    reasons = {excluded.column: excluded.reason for excluded in run.preparation.left_out}
    assert reasons == {"policy": "identifier", "years": "exposure", "share": "weight"}


def test_subject_erasure_removes_weight_and_keeps_model(analyst_ledger, policies):
    train_glm(analyst_ledger, policies, weight="share", holdout="0.2")
    before = analyst_ledger.score(1, policies)
    assert "years" in str(analyst_ledger.show_subject("P-7").to_dict())
    assert analyst_ledger.erase_subject("P-7", model="motor", reason="request").row_count == 2
    assert float(analyst_ledger.explain("P-8").decisions[0].exposure) == policies.years[8]
    assert analyst_ledger.score(1, policies, trial=True).equals(before)
    assert analyst_ledger.verify().ok


def test_linear_regression_uses_weight(analyst_ledger, policies):
    analyst_ledger.train(policies, "cost", algorithm="linear-regression", features=["age"], weight="share", id="policy")
    expected = LinearRegression().fit(policies[["age"]], policies.cost, policies.share).predict(policies[["age"]])
    np.testing.assert_allclose(analyst_ledger.score(1, policies, trial=True).prediction, expected)


@pytest.mark.parametrize("algorithm", ["logistic-regression", "decision-tree", "adaboost", "svm", "k-means", "dbscan"])
def test_weighted_family_replays(analyst_ledger, policies, algorithm):
    frame = policies[:120].assign(claims=policies.claims.clip(upper=1), share=policies.share + 1)
    train_glm(analyst_ledger, frame, algorithm, weight="share", exposure=None)
    assert analyst_ledger.reproduce(1).verdict == "identical"


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"algorithm": "perceptron", "weight": "share", "exposure": None}, "cannot weight"),
        ({}, {"algorithm": "pca", "weight": "share", "exposure": None}, "cannot weight"),
        ({}, {"algorithm": "linear-regression"}, "counts or amounts"),
        ({}, {"weight": "years"}, "already weights"),
        ({}, {"exposure": "age"}, "named in both"),
        ({}, {"exposure": "claims"}, "named in both"),
        ({}, {"algorithm": "tweedie", "params": {"power": 0.5}}, "No Tweedie"),
        ({"years": 0}, {}, "row 1.*above 0"),
        ({"years": math.nan}, {}, "row 1.*above 0"),
        ({"share": -1}, {"weight": "share"}, "row 1.*0 or more"),
        ({"share": 0}, {"weight": "share"}, "every weight"),
        ({"claims": -1}, {}, "row 1.*0 or more"),
        ({"claims": 0}, {}, "every label"),
        ({"cost": 0}, {"algorithm": "gamma"}, "row 1.*above 0"),
    ],
)
def test_invalid_input_is_rejected(analyst_ledger, policies, changes, options, message):
    with pytest.raises(InputError, match=message):
        train_glm(analyst_ledger, policies[:60].assign(**changes), **options)


def test_fitted_pipeline_scores_as_library_and_explains_by_factors(analyst_ledger, policies):
    encoder = make_column_transformer((OneHotEncoder(), ["region"]), (StandardScaler(), ["age", "value"]))
    pipeline, frame = (
        make_pipeline(encoder, PoissonRegressor(alpha=1e-4)),
        policies.assign(y=policies.claims / policies.years),
    )
    analyst_ledger.fit(pipeline, frame[FEATURES], frame.y, poissonregressor__sample_weight=frame.years)
    rates = pipeline.predict(frame[FEATURES])
    assert analyst_ledger.score(1, frame, id="policy").prediction.tolist() == rates.tolist()
    deviance = pytest.approx(mean_tweedie_deviance(frame.y, rates, sample_weight=frame.years, power=1))
    assert analyst_ledger.evaluate(1, frame, weight="years").deviance == deviance
    assert analyst_ledger.evaluate(1, frame, label="claims", exposure="years").deviance == deviance
    (decision,) = analyst_ledger.explain("P-3").decisions
    assert math.prod(float(term.factor) for term in decision.contributions) == pytest.approx(rates[3])


def test_factors_times_exposure_give_prediction(analyst_ledger, policies, caplog):
    train_glm(analyst_ledger, policies)
    analyst_ledger.score(1, policies)
    analyst_ledger.score(1, policies.drop(columns="years"))
    total, rate = analyst_ledger.explain("P-3").decisions
    product = math.prod(float(term.factor) for term in total.contributions)
    assert [float(total.prediction), float(rate.prediction)] == pytest.approx([product * policies.years[3], product])
    assert rate.exposure is None
    assert "one unit of exposure" in caplog.text


@pytest.mark.parametrize(("lang", "heading"), [("en", "Actual against expected"), ("tr", "Gerçekleşen ve beklenen")])
def test_record_and_report_show_deciles(analyst_ledger, policies, lang, heading):
    train_glm(analyst_ledger, policies, holdout="0.3")
    analyst_ledger.register("motor", owner="pricing", purpose="Claim frequency")
    analyst_ledger.deploy(1, without_approval=True, reason="pilot")
    analyst_ledger.score("motor", policies)
    today = datetime.now(UTC)
    report = analyst_ledger.report(f"{today.year}Q{(today.month + 2) // 3}", lang=lang)
    assert len(report.performance[0].current.deciles) == 10
    for document in (analyst_ledger.record(1, lang=lang), report):
        assert heading in str(document)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("glm", [PoissonRegressor(), TweedieRegressor(power=0), PoissonRegressor(fit_intercept=False)])
def test_initial_weights_are_those_that_the_solver_receives(analyst_ledger, policies, monkeypatch, glm, dtype):
    starts, minimize = [], optimize.minimize
    monkeypatch.setattr(
        optimize, "minimize", lambda loss, x0, **options: starts.append(x0.copy()) or minimize(loss, x0, **options)
    )
    X = (policies[["age", "value"]] / [100, 1e6]).astype(dtype)
    run = analyst_ledger.fit(clone(glm), X, policies.claims, sample_weight=policies.years)
    recorded = np.array([*run.initial_weights, run.initial_bias], dtype)
    assert (run.initial_weights_basis, len(starts)) == ("observed", 1)
    assert recorded.tolist() == [*starts[0].tolist(), 0][:3]
    assert (run.rating_factors is None) == isinstance(glm, TweedieRegressor)


def test_rating_factors_of_the_record_give_the_prediction(analyst_ledger, policies):
    run = train_glm(analyst_ledger, policies, features=["region"])
    factors = dict(zip(run.weight_names, run.rating_factors, strict=True))
    for region, rows in policies.groupby("region"):
        (factor,) = (factor for name, factor in factors.items() if name.endswith(region))
        assert float(run.base_value * factor) == pytest.approx(rows.claims.sum() / rows.years.sum(), rel=1e-5)
    assert f"{run.base_value:.6g}" in analyst_ledger.record(1).to_markdown()


def test_run_with_unknown_start_and_weight_digest_replays(analyst_ledger, policies, monkeypatch):
    with monkeypatch.context() as earlier_version:
        earlier_version.setattr(fitting, "infer_initial_state", lambda inputs: (UNKNOWN_START, None, False))
        earlier_version.setattr(fitting, "get_linear_weights", lambda step: None)
        run = train_glm(analyst_ledger, policies)
    assert (run.initial_weights_basis, run.final_weights) == ("unknown", None)
    assert analyst_ledger.reproduce(run).verdict == "identical"


@pytest.mark.parametrize(
    ("algorithm", "is_unloadable", "expected_reason"),
    [("decision-tree", False, "this kind of model"), ("logistic-regression", True, "this decision")],
)
def test_notice_gives_the_true_reason_for_having_no_contributions(
    analyst_ledger, policies, monkeypatch, algorithm, is_unloadable, expected_reason
):
    analyst_ledger.train(policies[:200], "band", id="policy", features=FEATURES, algorithm=algorithm, model="bands")
    analyst_ledger.score(1, policies[:5])
    if is_unloadable:
        monkeypatch.setattr(explain, "load_model", Mock(side_effect=UnavailableError("The model cannot be loaded.")))
    notice = analyst_ledger.explain("P-1")
    assert notice.decisions[0].contributions_unavailable == f"not available for {expected_reason}"
    assert ("gives only its prediction" in notice.to_markdown()) == (not is_unloadable)
