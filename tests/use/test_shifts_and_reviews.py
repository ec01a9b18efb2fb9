from decimal import Decimal

import pytest

from ledger import InputError, RuleError
from tests.support.data import build_separable_claims


def test_live_threshold_needs_proposal_or_declared_exception(scenario):
    scenario.add_deployed_run()
    with pytest.raises(RuleError, match="propose=True"):
        scenario.shift("0.01")
    with pytest.raises(InputError, match="only one"):
        scenario.shift("0.01", propose=True, without_approval=True)
    shift = scenario.shift("0.01", without_approval=True)
    assert (shift.status, shift.previous, shift.without_approval) == ("effective", Decimal("0.5"), True)
    assert [(flag.severity, flag.entry) for flag in scenario.list_flags("in_use_unapproved")] == [
        ("critical", shift.entry)
    ]
    scenario.approve()
    assert scenario.list_flags("in_use_unapproved") == []


@pytest.mark.parametrize("source", ["train", "fit", "track", "declare"])
def test_proposal_takes_effect_on_approval_and_not_before(scenario, source):
    scenario.add_deployed_run(source)
    initial_threshold = scenario.trainer.record(1).threshold
    proposal = scenario.shift("0.25", propose=True, effective="2027-01-05")
    scenario.move_to("2027-01-20")
    record = scenario.trainer.record(1)
    assert (proposal.status, record.threshold, record.approval.status) == ("proposed", initial_threshold, "approved")
    assert ([shift.entry for shift in record.proposed_shifts], record.threshold_shifts) == ([proposal.entry], [])
    assert scenario.score().status == "approved"
    review = scenario.approve()
    [shift] = review.adopted_shifts
    assert (shift.by, shift.approved_by, shift.effective_on) == ("trainer", "reviewer", "2027-01-20")
    batch = scenario.score()
    assert (review.threshold, batch.threshold, batch.status) == (Decimal("0.25"), Decimal("0.25"), "approved")
    assert scenario.approve().adopted_shifts == []
    assert scenario.list_flags("approver_shares_account") == []
    assert scenario.reviewer.verify().ok


def test_proposer_cannot_approve(scenario):
    scenario.add_deployed_run()
    scenario.reviewer.shift(1, threshold="0.3", reason="capacity", propose=True)
    with pytest.raises(RuleError, match="proposed a shift"):
        scenario.approve()


def test_rejection_and_void_do_not_adopt_proposal(scenario):
    scenario.add_deployed_run()
    proposal = scenario.shift(propose=True)
    assert [shift.entry for shift in scenario.reject().proposed_shifts] == [proposal.entry]
    scenario.reviewer.void(proposal.entry, reason="declined")
    review = scenario.approve()
    assert (review.adopted_shifts, review.proposed_shifts, review.threshold) == ([], [], Decimal("0.5"))


def test_proposal_approved_from_trainers_account_decides_unapproved(scenario):
    scenario.add_deployed_run()
    scenario.shift(propose=True)
    scenario.alias.review(1, approve=True, comment="fine")
    assert scenario.score().status == "threshold_not_approved"
    assert len(scenario.list_flags("approver_shares_account")) == 1


def test_adopted_shifts_are_measured_again_in_sequence(scenario):
    scenario.add_deployed_run("fit")
    scenario.shift("0.001", propose=True)
    scenario.shift("0.5", propose=True)
    evaluation = scenario.trainer.evaluate(1, build_separable_claims(2, rows=40), label="fraud")
    first, second = scenario.approve().adopted_shifts
    assert (first.previous, second.previous) == (Decimal("0.5"), Decimal("0.001"))
    assert first.impact.evaluation == evaluation.entry
    assert first.impact.after == second.impact.before != second.impact.after


def test_rollback_on_stale_approval_is_critical(scenario):
    scenario.add_deployed_run()
    scenario.add_deployed_run()
    scenario.shift()
    scenario.trainer.deploy(1, without_approval=True, reason="rollback")
    [flag] = scenario.list_flags("in_use_unapproved")
    assert (flag.run, flag.severity, flag.evidence["is_stale"]) == (1, "critical", True)
    assert scenario.score("claims").status == "threshold_not_approved"


def test_review_shows_and_binds_scheduled_shift(scenario):
    scenario.add_run()
    shift = scenario.shift("0.01", effective="2027-10-01")
    review = scenario.approve()
    assert (shift.status, review.shifts) == ("scheduled", [shift.entry])
    assert [(item.threshold, item.effective_on) for item in review.scheduled_shifts] == [
        (Decimal("0.01"), "2027-10-01")
    ]
    assert f"(entry {shift.entry})" in " ".join(str(review).split())
    assert scenario.reviewer.report("2027Q1").reviews[0].scheduled_shifts == review.scheduled_shifts


def test_shift_scheduled_after_review_is_never_shown_as_approved(scenario):
    scenario.add_deployed_run()
    scenario.shift("0.01", effective="2027-10-01", without_approval=True)
    assert scenario.score().status == "approved"
    scenario.move_to("2027-10-01")
    assert scenario.score().status == "threshold_not_approved"
    assert scenario.trainer.model("claims").approval.status == "stale"


def test_conditions_become_findings_with_default_owner_and_due_date(scenario):
    scenario.add_run()
    [finding] = scenario.approve(conditions=["Measure each quarter"]).findings
    assert (finding.title, finding.owner, finding.due_on) == ("Measure each quarter", "trainer", "2028-01-04")
    scenario.trainer.register("claims", owner="claims unit", purpose="triage", review_months=6)
    scenario.approve(conditions=["Document the data", "Compare regions"])
    scenario.approve(conditions=["Add a fallback"], due="2027-02-01")
    scenario.reviewer.close_finding(1, reason="done")
    deployment = scenario.trainer.deploy(1)
    assert [(finding.finding, finding.owner, finding.due_on) for finding in deployment.findings] == [
        (2, "claims unit", "2027-07-04"),
        (3, "claims unit", "2027-07-04"),
        (4, "claims unit", "2027-02-01"),
    ]
    assert "Open finding 4" in str(deployment)
    with pytest.raises(InputError, match="due"):
        scenario.approve(due="2027-02-01")
