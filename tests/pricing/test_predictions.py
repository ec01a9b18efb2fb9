"""Scoring, evaluation and explanation of regression and multi-class runs."""

from fractions import Fraction

import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mean_gamma_deviance

from ledger import InputError, Ledger, RuleError


def record_external_run(ledger, source, task):
    if source == "declare":
        ledger.declare("vendor", supplier="Supplier", task=task)
        return
    with ledger.track("vendor", task=task) as live:
        live.stop("converged")


@pytest.mark.parametrize("source", ["track", "declare"])
def test_external_regression_uses_supplied_predictions(analyst_ledger, policies, source):
    record_external_run(analyst_ledger, source, "regression")
    frame = policies.assign(quote=policies.age * 50.5)
    evaluation = analyst_ledger.evaluate(1, frame, label="cost", scores="quote", weight="share", variance_power=2)
    assert evaluation.deviance == pytest.approx(mean_gamma_deviance(frame.cost, frame.quote, sample_weight=frame.share))
    assert analyst_ledger.score(1, frame, id="policy", scores="quote").prediction.tolist() == frame.quote.tolist()
    (decision,) = analyst_ledger.explain("P-2").decisions
    assert (float(decision.prediction), decision.contributions) == (frame.quote[2], None)
    assert analyst_ledger.verify().ok


@pytest.mark.parametrize("source", ["track", "declare"])
def test_external_multiclass_uses_supplied_predictions(analyst_ledger, policies, source):
    record_external_run(analyst_ledger, source, "multiclass")
    frame = policies.assign(guess=policies.band.where(policies.share > 0, "other"))
    evaluation = analyst_ledger.evaluate(1, frame, label="band", scores="guess", group="region")
    assert evaluation.accuracy == pytest.approx((frame.share > 0).mean())
    assert [summary.name for summary in evaluation.classes] == ["middle", "old", "other", "young"]
    analyst_ledger.score(1, frame, id="policy", scores="guess")
    assert analyst_ledger.explain("P-2").decisions[0].prediction == frame.guess[2]
    with pytest.raises(InputError, match="predicted class"):
        analyst_ledger.score(1, frame, id="policy", scores="years")


@pytest.mark.parametrize("options", [{}, {"task": "regression", "threshold": 1}, {"task": "ranking"}])
def test_declare_rejects_inconsistent_task(analyst_ledger, options):
    with pytest.raises(InputError):
        analyst_ledger.declare("vendor", supplier="Supplier", **options)


def test_multiclass_terms_sum_to_score_of_predicted_class(analyst_ledger, policies):
    X, estimator = policies[["age", "years"]] / 10, LogisticRegression(max_iter=1000)
    analyst_ledger.fit(estimator, X, policies.band)
    analyst_ledger.score_to_file(1, X.assign(policy=policies.policy), "bands.csv", id="policy")
    assert pd.read_csv("bands.csv").prediction.tolist() == estimator.predict(X).tolist()
    notice = analyst_ledger.explain("P-5")
    assert float(notice.decisions[0].total) == pytest.approx(estimator.decision_function(X)[5].max())
    assert estimator.predict(X)[5] in str(notice)


def test_linear_terms_sum_exactly_to_prediction(analyst_ledger, policies):
    analyst_ledger.train(policies, "cost", algorithm="linear-regression", features=["age", "region"], id="policy")
    analyst_ledger.score_to_file(1, policies, "costs.parquet")
    (decision,) = analyst_ledger.explain("P-5").decisions
    assert sum(Fraction(term.amount) for term in decision.contributions) == Fraction(decision.prediction)


def test_rejected_regression_needs_declaration(analyst_ledger, policies):
    analyst_ledger.train(policies, "claims", algorithm="poisson", features=["age"], id="policy")
    analyst_ledger.score(1, policies)
    with Ledger("ledger.db", actor="reviewer") as reviewer_ledger:
        reviewer_ledger.review(1, approve=False, comment="Too few factors")
    with pytest.raises(RuleError, match="rejected"):
        analyst_ledger.score(1, policies)
    analyst_ledger.score(1, policies, trial=True)
    record = analyst_ledger.record(1)
    assert [batch.status for batch in record.scored_batches] == ["not_reviewed", "trial"]
    assert "scored_unapproved" in {flag.code for flag in record.flags}
