"""A year with drift from month 7 and outcomes 60 days late, against pandas and scikit-learn."""

from datetime import date, timedelta
from types import SimpleNamespace

import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import confusion_matrix, precision_score, recall_score, roc_auc_score

from tests.monitoring.monitoring_support import build_cases, compute_expected_psi, train_model
from tests.support.scenario import open_scenario

MONITORING_CODES = {"drift", "performance_breach", "monitoring_overdue"}


@pytest.fixture(scope="module")
def year(tmp_path_factory):
    batches = {date(2027, month, 15): build_cases(month, 400, shift=1.2 * (month >= 7)) for month in range(1, 13)}
    arrivals = {day + timedelta(days=60): cases for day, cases in batches.items()}
    scored_frames, first_days = [], {}
    with open_scenario(tmp_path_factory.mktemp("year"), fiscal_year_start=4) as scenario:
        analyst = scenario.analyst
        scenario.approve_and_deploy(train_model(scenario))
        analyst.register("claims", owner="claims unit", purpose="triage", limits=["recall>=0.6"])
        training = build_cases(0, 1000)
        training["score"] = analyst.score("claims", training, trial=True)["score"]
        for day in sorted({*batches, *arrivals}):
            scenario.move_to(day.isoformat())
            if day in batches:
                cases = batches[day]
                scores = [analyst.score("claims", cases[:150])]
                if day.month == 4:  # Within a period, and within a day.
                    scenario.shift(1, "0.4")
                scores.append(analyst.score("claims", cases[150:]))
                thresholds = [0.4 if day.month > 4 else 0.5] * 150 + [0.4 if day.month >= 4 else 0.5] * 250
                scored = cases.assign(score=pd.concat(scores, ignore_index=True)["score"], day=pd.Timestamp(day))
                scored_frames.append(scored.assign(decision=(scored["score"] > thresholds).astype(int)))
            if day in arrivals:
                analyst.outcomes("claims", arrivals[day][["fraud", "id"]][:360].sample(frac=1, random_state=0))
            for code in MONITORING_CODES & {flag.code for flag in analyst.record(1).flags}:
                first_days.setdefault(code, day)
        size = len(analyst.log())
        results = {by: analyst.monitor("claims", by=by, group="region") for by in ("month", "quarter")}
        assert len(analyst.log()) == size, "The results that score and outcomes recorded were not current."
        assert analyst.verify().ok
    decisions = pd.concat([frame.assign(has_outcome=frame.index < 360) for frame in scored_frames])
    return SimpleNamespace(training=training, decisions=decisions, results=results, first_days=first_days)


@pytest.mark.parametrize(("by", "frequency"), [("month", "M"), ("quarter", "Q-MAR")])
def test_every_period_equals_independent_computation(year, by, frequency):
    expected_periods = year.decisions.groupby(year.decisions["day"].dt.to_period(frequency))
    for period, (key, rows) in zip(year.results[by].periods, expected_periods, strict=True):
        known = rows[rows["has_outcome"]]
        tn, fp, fn, tp = confusion_matrix(known["fraud"], known["decision"]).ravel().tolist()
        assert period.period == (str(key) if by == "month" else f"{key.qyear - 1}Q{key.quarter}")
        assert (period.decision_count, period.outcome_count) == (len(rows), len(known))
        assert period["confusion"] == {"tp": tp, "fp": fp, "tn": tn, "fn": fn}
        assert (period.positive_share, period.outcome_share) == pytest.approx((rows["decision"].mean(), 0.9))
        assert period.auc == pytest.approx(roc_auc_score(known["fraud"], known["score"]))
        assert period.recall == pytest.approx(recall_score(known["fraud"], known["decision"]))
        assert period.precision == pytest.approx(precision_score(known["fraud"], known["decision"]))
        assert period.intervals.recall == pytest.approx(stats.binomtest(tp, tp + fn).proportion_ci(method="wilson"))
        assert {"score": period.score_psi, **period["feature_psi"]} == pytest.approx(
            {name: compute_expected_psi(year.training[name], rows[name]) for name in ("score", "risk", "region")}
        )
        assert {group.name: group.fnr for group in period.groups} == pytest.approx(
            {name: 1 - recall_score(group["fraud"], group["decision"]) for name, group in known.groupby("region")}
        )


def test_flags_rise_in_right_month_and_not_before(year):
    assert year.first_days == {"drift": date(2027, 7, 15), "performance_breach": date(2027, 9, 13)}


def test_limit_is_breached_from_month_7(year):
    assert [period.limits[0].status for period in year.results["month"].periods] == ["met"] * 6 + ["breached"] * 6


def test_document_renders_with_chart_and_as_frame(year):
    result = year.results["quarter"]
    assert "<svg" in result.to_html()
    assert result.to_frame()["decision_count"].tolist() == [1200] * 4
