"""Nobody waives their own flag, and every waiver lapses."""

from datetime import date

import pytest

from ledger import RuleError
from ledger.schema.governance_entries import FlagWaived
from tests.independence.support import append_unchecked
from tests.support.data import build_separable_claims

WAIVER = {"reason": "accepted", "expires": "2099-01-01"}


def list_unwaived_codes(scenario):
    return [flag["code"] for flag in scenario.list_flags() if not flag["waiver"]]


@pytest.fixture
def alias(scenario):
    """Another name on the analyst's OS account and host. Run 1 is approved, and raises only no_test_data."""
    scenario.approve(scenario.declare_run())
    return scenario.open_ledger("colleague", "desk-1")


def test_trainer_cannot_clear_the_gate(scenario, alias):
    analyst = scenario.analyst
    analyst.deploy(1)
    scenario.reviewer.open_finding("Unexplained", severity="critical", owner="claims office", due="2027-06-01", run=1)
    scenario.shift(1, "0.01")
    analyst.policy(drift_psi=5, reason="convenience")
    codes = list_unwaived_codes(scenario)
    assert {"approval_stale", "finding_open_critical", "policy_loosened"} <= set(codes)
    for code in codes:
        with pytest.raises(RuleError, match="cannot waive"):
            analyst.waive(code, **WAIVER)
    with pytest.raises(RuleError, match="cannot close"):
        analyst.close_finding(1, reason="done")
    assert list_unwaived_codes(scenario) == codes

    for code in codes:
        alias.waive(code, **WAIVER)
    alias.close_finding(1, reason="done")
    for run in (None, 1):
        scenario.open_ledger("third name", "desk-1").waive("approver_shares_account", run=run, **WAIVER)
    assert set(list_unwaived_codes(scenario)) == {"approver_shares_account"}
    assert scenario.run_command("check", "--fail-on", "low") == 1


def test_evaluator_cannot_waive_flag_of_own_evaluation(scenario):
    scenario.approve(scenario.train_validated_run())
    evaluator = scenario.open_ledger("evaluator")
    evaluator.evaluate(1, build_separable_claims(2, amount_factor=2))
    with pytest.raises(RuleError, match="cannot waive"):
        evaluator.waive("drift", **WAIVER)
    assert scenario.reviewer.waive("drift", **WAIVER).flags == []
    assert list_unwaived_codes(scenario) == []


def test_waiver_covers_only_the_flags_of_other_actors(scenario):
    scenario.analyst.policy(drift_psi=1, reason="convenience")
    scenario.reviewer.policy(replay_days=999, reason="convenience")
    (open_flag,) = scenario.analyst.waive("policy_loosened", **WAIVER).flags
    assert open_flag.evidence["limit"] == "drift_psi"
    with pytest.raises(RuleError, match="cannot waive"):
        scenario.analyst.waive("policy_loosened", **WAIVER)
    scenario.reviewer.waive("policy_loosened", **WAIVER)
    assert list_unwaived_codes(scenario) == []


@pytest.mark.usefixtures("alias")
def test_released_own_waiver_is_visible_and_invalid(scenario):
    append_unchecked(scenario.analyst, FlagWaived(code="no_test_data", run=1, reason="r", expires_on=date(2099, 1, 1)))
    (flag,) = scenario.list_flags()
    assert (flag["waiver"], flag["invalid_waiver"]["by"]) == (None, "analyst")
    assert "is invalid" in str(scenario.reviewer.check())


@pytest.mark.usefixtures("alias")
@pytest.mark.parametrize("is_released", [False, True])
def test_waiver_lapses_at_policy_limit_even_if_limit_is_raised_later(scenario, is_released):
    if is_released:
        body = FlagWaived(code="no_test_data", run=1, reason="r", expires_on=date(2099, 1, 1))
        append_unchecked(scenario.reviewer, body)
    else:
        waiver = scenario.reviewer.waive("no_test_data", **WAIVER)
        assert (waiver.expires_on, waiver.requested_expires_on) == ("2028-01-11", "2099-01-01")
        assert "2028-01-11" in str(waiver)
    scenario.move_to("2028-01-11")
    assert scenario.list_flags()[0]["waiver"]["expires_on"] == "2028-01-11"
    scenario.analyst.policy(max_waiver_days=9999, reason="convenience")
    scenario.move_to("2028-01-12")
    assert list_unwaived_codes(scenario) == ["no_test_data", "policy_loosened"]


def test_shared_account_flag_outlives_void_and_needs_another_account(scenario, alias):
    waiver = alias.waive("no_test_data", **WAIVER)
    assert [flag.code for flag in waiver.flags] == list_unwaived_codes(scenario) == ["approver_shares_account"]
    alias.void(waiver.entry, reason="withdrawn")
    alias.review(1, approve=False, comment="withdrawn")
    scenario.open_ledger("third name", "desk-1").waive("approver_shares_account", **WAIVER)
    assert "approver_shares_account" in list_unwaived_codes(scenario)
    scenario.reviewer.waive("approver_shares_account", **WAIVER)
    assert "approver_shares_account" not in list_unwaived_codes(scenario)


def test_shared_account_flag_lasts_as_long_as_a_long_waiver(scenario, alias):
    scenario.reviewer.policy(max_waiver_days=1000, reason="committee decision")
    alias.waive("no_test_data", **WAIVER)
    scenario.move_to("2029-01-10")
    assert list_unwaived_codes(scenario) == ["approver_shares_account"]


@pytest.mark.parametrize(("host", "expected"), [("desk-1", ["voided"]), ("desk-3", [])])
def test_void_from_trainers_account_is_flagged_while_run_is_monitored(scenario, host, expected):
    scenario.approve(scenario.train_validated_run())
    evaluation = scenario.analyst.evaluate(1, build_separable_claims(2, amount_factor=2))
    scenario.open_ledger("colleague", host).void(evaluation.entry, reason="wrong file")
    scenario.move_to("2029-01-10")
    assert [flag["evidence"]["action"] for flag in scenario.list_flags("approver_shares_account")] == expected


@pytest.mark.parametrize(("host", "expected"), [("desk-1", ["role_granted"]), ("desk-3", [])])
def test_role_grant_from_trainers_account_is_flagged_while_role_is_held(scenario, host, expected):
    scenario.declare_run()
    admin = scenario.open_ledger("admin", host)
    admin.grant_role("admin", "admin", key=admin.show_key().key)
    scenario.move_to("2029-01-10")
    assert [flag["evidence"]["action"] for flag in scenario.list_flags("approver_shares_account")] == expected
