from datetime import date, timedelta
from decimal import Decimal

import pytest

from ledger import InputError, RuleError


@pytest.mark.parametrize("source", ["train", "fit", "track", "declare"])
def test_batch_is_approved_only_while_run_is_in_use_under_approval(scenario, source):
    scenario.add_run(source)
    scenario.score()
    scenario.approve()
    scenario.score()
    scenario.trainer.deploy(1)
    assert scenario.score("claims").status == "approved"
    scenario.shift(without_approval=True)
    scenario.score()
    scenario.approve()
    scenario.score()
    scenario.trainer.retire("claims", reason="withdrawn")
    scenario.score()
    assert scenario.list_statuses() == [
        "not_reviewed",
        "not_in_use",
        "approved",
        "threshold_not_approved",
        "approved",
        "not_in_use",
    ]
    [flag] = scenario.list_flags("scored_unapproved")
    assert (flag.severity, flag.evidence["batch_count"], flag.evidence["case_count"]) == ("high", 4, 40)


def test_rejected_run_that_scores_500_claims_is_critical(scenario, working_directory):
    scenario.add_run()
    scenario.reject()
    with pytest.raises(RuleError, match="without_approval=True"):
        scenario.score(rows=500)
    assert not (working_directory / "decisions.csv").exists()
    scenario.score(rows=500, without_approval=True, reason="backlog")
    scenario.score(rows=20, trial=True)
    [flag] = scenario.list_flags("scored_unapproved")
    assert (flag.severity, flag.evidence["rejected_case_count"]) == ("critical", 500)
    assert scenario.reviewer.check().flags[0] == flag
    totals = scenario.reviewer.report("2027Q1").scored
    assert [(total.status, total.case_count, total.reasons) for total in totals] == [
        ("rejected", 500, ["backlog"]),
        ("trial", 20, []),
    ]
    assert scenario.reviewer.report("2027Q2").scored == []


def test_trial_raises_no_flag_and_is_not_in_notice(scenario):
    scenario.add_run()
    scenario.score(trial=True)
    assert (scenario.list_statuses(), scenario.list_flags("scored_unapproved")) == (["trial"], [])
    with pytest.raises(InputError, match="trial batch"):
        scenario.trainer.explain("1-0")
    entry = scenario.score().entry
    assert [decision.entry for decision in scenario.trainer.explain("1-0").decisions] == [entry]


def test_conflicting_declarations_are_rejected(scenario):
    scenario.add_run()
    for options in ({"without_approval": True}, {"reason": "why"}, {"trial": True, "without_approval": True}):
        with pytest.raises(InputError, match="without_approval"):
            scenario.score(**options)
    assert scenario.list_statuses() == []


def test_approval_from_trainers_account_stays_flagged_after_retirement_and_a_year(scenario):
    scenario.add_run()
    scenario.alias.review(1, approve=True, comment="fine")
    scenario.trainer.deploy(1)
    assert scenario.score().status == "shared_account"
    scenario.trainer.retire("claims", reason="withdrawn")
    scenario.move_to("2029-01-04")
    assert [flag.waiver for flag in scenario.list_flags("scored_unapproved")] == [None]


def test_approval_from_trainers_account_does_not_lift_rejection(scenario):
    scenario.add_deployed_run()
    scenario.reject()
    scenario.alias.review(1, approve=True, comment="fine")
    with pytest.raises(RuleError, match="rejected"):
        scenario.score()
    assert [flag.evidence["rejected"] for flag in scenario.list_flags("in_use_unapproved")] == [True]


def test_flag_expires_after_independent_waiver_and_a_year(scenario):
    scenario.add_run()
    scenario.score()
    scenario.reviewer.waive("scored_unapproved", run=1, reason="cases were decided again", expires="2027-02-01")
    scenario.move_to("2027-06-01")
    assert [flag.waiver for flag in scenario.list_flags("scored_unapproved")] == [None]
    scenario.move_to("2028-01-06")
    assert scenario.list_flags("scored_unapproved") == []


def test_later_entries_do_not_change_status_of_batch(scenario):
    scenario.add_run()
    scenario.approve()
    scenario.move_to("2027-02-01")
    scenario.score()
    scenario.move_to("2027-03-01")
    scenario.trainer.deploy(1, effective="2027-01-05")
    scenario.score()
    scenario.move_to("2027-03-10")
    scenario.trainer.retire("claims", reason="withdrawn", effective="2027-01-06")
    scenario.reject()
    assert scenario.list_statuses() == ["not_in_use", "approved"]
    flags = scenario.list_flags("use_backdated")
    assert [(flag.run, flag.evidence["days"], flag.evidence["is_deployment"]) for flag in flags] == [
        (1, 55, True),
        (1, 63, False),
    ]


def test_clock_set_back_does_not_restore_retired_approval(scenario):
    scenario.add_deployed_run()
    scenario.move_to("2027-05-01")
    scenario.trainer.retire("claims", reason="withdrawn")
    scenario.move_to("2027-02-01")
    assert scenario.score().status == "not_in_use"
    assert "scored_unapproved" in [flag.code for flag in scenario.reviewer.report("2027Q1").flags]


@pytest.mark.parametrize(("recorded_on", "key"), [("2027-04-05", "flags"), ("2027-03-30", "closed_flags")])
def test_retirement_backdated_by_84_days_leaves_critical_flag_in_its_quarter(scenario, recorded_on, key):
    effective_on = date.fromisoformat(recorded_on) - timedelta(days=84)
    scenario.add_run()
    scenario.move_to(str(effective_on))
    scenario.trainer.deploy(1, without_approval=True, reason="urgent")
    scenario.move_to("2027-02-01")
    scenario.score()
    scenario.move_to(recorded_on)
    scenario.trainer.retire("claims", reason="withdrawn", effective=effective_on)
    scenario.move_to("2027-04-06")
    report = scenario.reviewer.report("2027Q1")
    assert "in_use_unapproved" in [flag["code"] for flag in report[key]]
    assert {"use_backdated", "scored_unapproved"} <= {flag.code for flag in report.flags}
    assert [flag.evidence["days"] for flag in scenario.list_flags("use_backdated")] == [84]
    assert [(total.status, total.threshold) for total in report.scored] == [("not_reviewed", Decimal("0.5"))]
