"""Loosened descriptions, evaluations that are too small, and what the report says closed a flag."""

import pandas as pd
import pytest

from ledger.audit.flags.loosening import is_lower_tier
from tests.support.data import build_separable_claims

DESCRIPTION = {"owner": "owner", "purpose": "triage", "tier": "1", "limitations": ["motor only"], "review_months": 6}


@pytest.mark.parametrize("change", [{"review_months": 7}, {"tier": "2"}, {"limitations": []}], ids=str)
def test_loosened_description_is_flagged_until_restored(scenario, change):
    scenario.analyst.register("claims", **DESCRIPTION)
    assert scenario.list_flags() == []
    scenario.analyst.register("claims", **change)
    (flag,) = scenario.list_flags()
    assert (flag["code"], flag["model"], [flag["evidence"]["limit"]]) == ("policy_loosened", "claims", list(change))
    assert "claims" in flag["message"]
    scenario.analyst.register("claims", **DESCRIPTION)
    assert scenario.list_flags() == []


@pytest.mark.parametrize(
    ("previous", "tier", "expected"),
    [
        ("Tier 2", "10", True),
        ("2", "tier 1", False),
        ("High", "low risk", True),
        ("medium", "high", False),
        ("gold", "silver", True),
        ("Gold", "gold", False),
    ],
)
def test_tier_ranking(previous, tier, expected):
    assert is_lower_tier(tier, previous) == expected


@pytest.mark.parametrize("is_policy", [False, True])
def test_longer_interval_clears_overdue_review_only_once_accepted(scenario, is_policy):
    scenario.approve_and_deploy(scenario.declare_run())
    scenario.move_to("2028-02-01")
    if is_policy:
        scenario.analyst.policy(review_months=120, reason="convenience")
    else:
        scenario.analyst.register("claims", owner="owner", purpose="triage", review_months=120)
    assert scenario.list_flags("review_overdue")
    scenario.reviewer.waive("policy_loosened", reason="committee decision", expires="2028-12-31")
    assert not scenario.list_flags("review_overdue")


FAILING_TABLES = {
    "drift": lambda: build_separable_claims(2, 400, amount_factor=4),
    "test_overlap": lambda: pd.concat([build_separable_claims(0), build_separable_claims(2)]),
    "below_baseline": lambda: build_separable_claims(2, 400, mislabelled_regions=["north", "south"]),
    "group_disparity": lambda: build_separable_claims(2, 400, mislabelled_regions=["north"]),
}


@pytest.mark.parametrize("code", FAILING_TABLES)
def test_only_large_enough_evaluation_clears_flag(scenario, code):
    scenario.approve(scenario.train_run())
    raising_entry = scenario.analyst.evaluate(1, FAILING_TABLES[code](), group="region").entry
    scenario.analyst.evaluate(1, build_separable_claims(3, 5), group="region")
    (flag,) = scenario.list_flags(code)
    assert (flag["entry"], flag["evidence"]["later_rows"]) == (raising_entry, 5)
    scenario.analyst.evaluate(1, build_separable_claims(4, 300), group="region")
    assert scenario.list_flags(code) == []


def test_drift_is_cleared_from_169_rows(scenario):
    scenario.approve(scenario.train_run())
    scenario.analyst.evaluate(1, FAILING_TABLES["drift"]())
    for row_count, expected in ((168, 1), (169, 0)):
        scenario.analyst.evaluate(1, build_separable_claims(3).head(row_count))
        assert len(scenario.list_flags("drift")) == expected


def test_evaluation_of_one_group_does_not_clear_disparity(scenario):
    scenario.approve(scenario.train_run())
    scenario.analyst.evaluate(1, FAILING_TABLES["group_disparity"](), group="region")
    scenario.analyst.evaluate(1, build_separable_claims(3, 1000).query("region == 'south'"), group="region")
    assert scenario.list_flags("group_disparity")


@pytest.mark.parametrize(("label", "algorithm"), [("amount", "linear-regression"), ("kind", "decision-tree")])
def test_regression_and_multiclass_need_30_rows(scenario, label, algorithm):
    table = pd.DataFrame({"risk": range(90), "amount": range(90), "kind": sorted("abc" * 30)})
    scenario.approve(scenario.analyst.train(table, label, features=["risk"], algorithm=algorithm))
    unseen = table.assign(risk=table["risk"] + 0.25).iloc[::3]
    scenario.analyst.evaluate(1, unseen.head(29))
    assert scenario.list_flags("no_test_data")[0]["evidence"]["rows"] == 29
    scenario.analyst.evaluate(1, table.assign(risk=89.25 - table["risk"]))
    for row_count, expected in ((29, 1), (30, 0)):
        scenario.analyst.evaluate(1, unseen.head(row_count))
        assert len(scenario.list_flags("below_baseline")) == expected
    assert scenario.list_flags("no_test_data") == []


def test_closed_flag_names_its_cause_and_actor(scenario):
    analyst, reviewer = scenario.analyst, scenario.reviewer
    analyst.policy(replay_days=400, reason="convenience")
    scenario.move_to("2028-01-02")
    analyst.deploy(scenario.declare_run(), without_approval=True, reason="pilot")
    retirement = scenario.open_ledger("operator").retire("claims", reason="pilot ends", effective="2028-03-01")
    scenario.move_to("2028-02-01")
    analyst.register("claims", owner="owner", purpose="triage")
    review = scenario.approve(1)
    scenario.move_to("2028-04-02")
    report = reviewer.report("2028Q1")
    assert {flag.code: (flag.raised_by, *flag.closure.to_dict().values()) for flag in report.closed_flags} == {
        "policy_loosened": ("analyst", "expired", None, None, "2028-01-12"),
        "in_use_unapproved": ("analyst", "reviewed", review.entry, "reviewer", "2028-02-01"),
        "no_test_data": ("analyst", "retired", retirement.entry, "operator", "2028-03-01"),
    }
    for lang in ("en", "tr"):
        assert "operator" in str(reviewer.report("2028Q1", lang=lang))
