"""`review(unchanged_since=...)`, and the rejection of a proposal."""

import pytest

from ledger import InputError, RuleError
from tests.support.data import build_separable_claims
from tests.support.scenario import open_scenario


@pytest.fixture
def scenario(working_directory):
    """Run 1 with an evaluation, a proposal, a scheduled shift, an attachment and finding 1; run 2 of another model."""
    with open_scenario(working_directory) as scenario:
        (working_directory / "notes.txt").write_text("notes")
        scenario.train_validated_run()
        scenario.declare_run("other")
        scenario.shift(1, propose=True)
        scenario.shift(1, effective="2027-06-01")
        scenario.analyst.attach(1, "notes.txt")
        scenario.open_finding("2027-06-01", run=1)
        yield scenario


def get_size(scenario):
    return scenario.reviewer.record(1).integrity.checkpoint.size


def void_latest(scenario, kind):
    entries = [entry for entry in scenario.reviewer.list_entries().entries if entry.kind == kind]
    scenario.reviewer.void(entries[-1].number, reason="wrong")


CHANGES = {
    "shift": lambda scenario: scenario.shift(1, "0.5"),
    "proposal": lambda scenario: scenario.shift(1, "0.5", propose=True),
    "evaluation": lambda scenario: scenario.analyst.evaluate(1, build_separable_claims(2)),
    "review": lambda scenario: scenario.reviewer.review(1, approve=False, comment="no"),
    "run finding": lambda scenario: scenario.open_finding("2027-06-01", run=1),
    "ledger finding": lambda scenario: scenario.open_finding("2027-06-01"),
    "amendment": lambda scenario: scenario.reviewer.amend_finding(1, reason="worse", severity="critical"),
    "closure": lambda scenario: scenario.reviewer.close_finding(1, reason="done"),
    "run attachment": lambda scenario: scenario.analyst.attach(1, __file__),
    "model attachment": lambda scenario: scenario.analyst.attach("claims", __file__),
    "erased attachment": lambda scenario: scenario.analyst.erase_attachment(1, reason="personal data"),
    "voided attachment": lambda scenario: void_latest(scenario, "attached"),
    "voided proposal": lambda scenario: void_latest(scenario, "shift_proposed"),
    "voided shift": lambda scenario: void_latest(scenario, "threshold_shifted"),
    "voided evaluation": lambda scenario: void_latest(scenario, "evaluated"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_review_after_a_change_records_nothing(scenario, change):
    size = get_size(scenario)
    CHANGES[change](scenario)
    changed_size = get_size(scenario)
    for approve in (True, False):
        with pytest.raises(RuleError) as raised:
            scenario.reviewer.review(1, approve=approve, comment="read", unchanged_since=size)
        assert (raised.value.code, raised.value.details["entries"]) == ("stale_review", [changed_size])
    assert get_size(scenario) == changed_size
    assert scenario.reviewer.review(1, approve=True, comment="read again", unchanged_since=changed_size).approved


def test_unrelated_entries_do_not_block_a_review(scenario):
    size = get_size(scenario)
    scenario.declare_run()
    scenario.open_finding("2027-06-01", run=2)
    scenario.analyst.attach("other", __file__)
    scenario.analyst.reproduce(1)
    assert scenario.reviewer.review(1, approve=True, comment="read", unchanged_since=size).adopted_shifts


def test_size_beyond_the_log_is_rejected(scenario):
    with pytest.raises(InputError) as raised:
        scenario.reviewer.review(1, approve=True, comment="read", unchanged_since=get_size(scenario) + 1)
    assert raised.value.parameter == "unchanged_since"


def test_declined_proposal_leaves_the_run_approved_and_in_use(scenario):
    scenario.approve_and_deploy(1)
    proposal = scenario.shift(1, "0.7", propose=True)
    scenario.reviewer.void(proposal.entry, reason="too many false negatives")
    record = scenario.reviewer.record(1)
    assert (record.proposed_shifts, record.approval.status, record.in_use) == ([], "approved", True)
