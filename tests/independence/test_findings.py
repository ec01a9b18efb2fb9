"""Who may close or amend a finding."""

import pytest

from ledger import InputError, RuleError
from ledger.schema.governance_entries import FindingClosed
from tests.independence.support import append_unchecked

RELAXATIONS = ({"severity": "low"}, {"due": "2099-01-01"}, {"owner": "another owner"})


@pytest.fixture
def owner(scenario):
    """The owner of finding 1, which the reviewer opened as critical on the analyst's run 1."""
    run = scenario.declare_run()
    scenario.reviewer.open_finding("Unexplained", severity="critical", owner="owner", due="2027-06-01", run=run)
    return scenario.open_ledger("Owner", "desk-4")


def test_owner_and_trainer_can_neither_close_nor_relax_nor_waive(scenario, owner):
    for ledger in (owner, scenario.analyst):
        with pytest.raises(RuleError, match="cannot close"):
            ledger.close_finding(1, reason="done")
        with pytest.raises(RuleError, match="cannot waive"):
            ledger.waive("finding_open_critical", reason="accepted", expires="2027-06-01")
        for change in RELAXATIONS:
            with pytest.raises(RuleError, match="cannot lower"):
                ledger.amend_finding(1, reason="convenience", **change)
    assert owner.amend_finding(1, due="2027-05-01", reason="sooner").due_on == "2027-05-01"
    scenario.open_ledger("auditor").close_finding(1, reason="done")
    assert scenario.list_flag_keys() == []


def test_former_owner_cannot_close(scenario, owner):
    scenario.reviewer.amend_finding(1, owner="another owner", reason="reassigned")
    with pytest.raises(RuleError, match="cannot close"):
        owner.close_finding(1, reason="done")


def test_trainer_of_deployed_run_cannot_close_finding_on_model(scenario):
    scenario.approve_and_deploy(scenario.declare_run())
    scenario.reviewer.open_finding("Unexplained", severity="low", owner="owner", due="2027-06-01", model="claims")
    with pytest.raises(RuleError, match="cannot close"):
        scenario.analyst.close_finding(1, reason="done")


def test_opener_closes_own_finding(scenario):
    scenario.analyst.open_finding(
        "To do", severity="low", owner="analyst", due="2027-06-01", run=scenario.declare_run()
    )
    assert not scenario.analyst.close_finding(1, reason="done").shares_account
    assert scenario.list_flag_keys() == []


@pytest.mark.usefixtures("owner")
def test_released_closure_by_trainer_leaves_finding_open(scenario):
    append_unchecked(scenario.analyst, FindingClosed(finding=1, reason="done"))
    for finding in (scenario.reviewer.list_findings().findings[0], scenario.reviewer.record(1).findings[0]):
        assert (finding.status, finding.invalid_closure.by) == ("open", "analyst")
    assert ("finding_open_critical", 1) in scenario.list_flag_keys()
    scenario.reviewer.close_finding(1, reason="done")
    assert scenario.list_flag_keys() == []


@pytest.mark.usefixtures("owner")
@pytest.mark.parametrize("actor", ["colleague", "reviewer"])
def test_closure_from_trainers_account_is_flagged_until_closed_independently(scenario, actor):
    alias = scenario.open_ledger(actor, "desk-1")
    assert alias.amend_finding(1, severity="low", reason="reassessed").shares_account
    assert alias.close_finding(1, reason="done").shares_account
    scenario.move_to("2030-01-10")
    assert scenario.list_flag_keys() == [("approver_shares_account", 1)] * 2
    assert not scenario.reviewer.close_finding(1, reason="confirmed").shares_account
    assert scenario.list_flag_keys() == []
    with pytest.raises(RuleError, match="no open finding"):
        scenario.reviewer.close_finding(1, reason="again")


@pytest.mark.usefixtures("owner")
def test_amendment_changes_flags_and_keeps_previous_values(scenario):
    with pytest.raises(InputError, match="at least one"):
        scenario.reviewer.amend_finding(1, reason="nothing")
    arguments = ("finding", "amend", "1", "--severity", "high", "--due", "2027-09-01", "--reason", "reassessed")
    assert scenario.run_command("--actor", "auditor", *arguments) == 0
    scenario.move_to("2027-09-01")
    assert scenario.list_flag_keys() == [("no_test_data", 1)]
    (finding,) = scenario.reviewer.list_findings().findings
    assert (finding.severity, finding.due_on, finding.overdue) == ("high", "2027-09-01", False)
    (amendment,) = finding.amendments
    assert (amendment.previous_severity, amendment.previous_owner) == ("critical", None)
    for lang in ("en", "tr"):
        assert "reassessed" in str(scenario.reviewer.report("2027Q1", lang=lang))
    assert scenario.reviewer.verify().ok
