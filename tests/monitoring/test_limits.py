"""Registered limits, and the flags that monitoring raises."""

import pytest

from ledger import InputError
from tests.monitoring.monitoring_support import build_cases, play_month


def list_breached_periods(scenario):
    return [flag["evidence"]["period"] for flag in scenario.list_flags("performance_breach")]


@pytest.mark.parametrize(
    "limits",
    [["recall"], ["recall=0.6"], ["lift>=2"], ["recall>=60"], ["recall>=nan"], ["auc>0.5", "auc>=0.6"]],
    ids=str,
)
def test_invalid_limit_is_rejected(scenario, limits):
    with pytest.raises(InputError) as raised:
        scenario.analyst.register("claims", limits=limits)
    assert raised.value.parameter == "limits"


def test_limits_are_kept_until_replaced_and_tightening_raises_no_flag(scenario):
    assert scenario.analyst.register("claims", tier=1)["limits"] == [
        {"metric": "recall", "operator": ">=", "bound": "0.6"}
    ]
    assert len(scenario.analyst.register("claims", limits=["Recall > .6", "fpr<=0.2"]).limits) == 2
    assert scenario.list_flags("policy_loosened") == []
    assert "fpr <= 0.2" in scenario.analyst.model("claims").to_text()


def test_later_small_sample_hides_neither_breach_nor_drift(scenario):
    play_month(scenario, 2, shift=2)
    play_month(scenario, 3, row_count=20)
    assert list_breached_periods(scenario) == ["2027-02"]
    assert len(scenario.list_flags("drift")) == 1
    play_month(scenario, 4)
    assert list_breached_periods(scenario) == scenario.list_flags("drift") == []
    assert "monitoring results" in scenario.analyst.report("2027Q2").to_text(width=1000).lower()


def test_quarter_is_judged_if_its_months_are_too_small(scenario):
    scenario.analyst.register("claims", limits=["accuracy>=0.95"])
    for month in (1, 2, 3):
        cases = build_cases(month, 10)
        decisions = scenario.move_to(f"2027-0{month}-15").analyst.score("claims", cases)["decision"]
        assert list_breached_periods(scenario) == []
        scenario.analyst.outcomes("claims", cases.assign(fraud=decisions ^ (cases.index == 0)))
    assert list_breached_periods(scenario) == ["2027Q1"]


@pytest.mark.parametrize("limits", [["recall>=0.01"], ["none"], []], ids=str)
def test_loosened_limit_clears_breach_only_after_independent_waiver(scenario, limits):
    play_month(scenario, 2, shift=1.5)
    scenario.analyst.register("claims", limits=limits)
    assert list_breached_periods(scenario) == ["2027-02"]
    assert scenario.list_flags("policy_loosened")[0]["evidence"]["before"] == "recall>=0.6"
    scenario.reviewer.waive("policy_loosened", expires="2027-12-01", reason="committee decision")
    assert list_breached_periods(scenario) == []


def test_limit_loosened_before_first_decision_does_not_apply(scenario):
    scenario.analyst.register("claims", limits=["none"])
    play_month(scenario, 1, shift=2)
    assert list_breached_periods(scenario) == []


def test_waiver_outlasts_updates_of_its_period_but_not_breach_of_next(scenario):
    play_month(scenario, 2, shift=2)
    scenario.reviewer.waive("performance_breach", run=1, expires="2027-12-01", reason="retraining is planned")
    scenario.analyst.score("claims", build_cases(9, shift=2))
    assert scenario.list_flags("performance_breach")[0]["waiver"]
    play_month(scenario, 3, shift=2)
    assert scenario.list_flags("performance_breach")[0]["waiver"] is None


def test_only_new_matched_outcome_postpones_monitoring_overdue(scenario):
    cases = play_month(scenario, 2)
    assert scenario.move_to("2027-05-18").list_flags("monitoring_overdue") == []
    scenario.move_to("2027-05-19").analyst.score("claims", build_cases(5))
    scenario.analyst.outcomes("claims", cases)
    scenario.analyst.outcomes("claims", build_cases(6))
    assert scenario.list_flags("monitoring_overdue")[0]["evidence"]["last_on"] == "2027-02-15"
    scenario.analyst.outcomes("claims", build_cases(5))
    assert scenario.list_flags("monitoring_overdue") == []
