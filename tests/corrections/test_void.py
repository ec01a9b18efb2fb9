import zipfile
from decimal import Decimal

import pytest

from ledger import InputError, RuleError, verify_bundle
from ledger.store.database import fetch_rows
from tests.support.data import build_separable_claims
from tests.support.helpers import run_cli, run_cli_json

FUTURE_DATE = "2099-07-01"
TEST_ROWS = build_separable_claims(1, 60)


def query_rows(ledger, statement):
    with ledger._session.store.database.connect() as connection:
        return [tuple(row) for row in fetch_rows(connection, statement)]


def approve_run(reviewer, run=1):
    return reviewer.review(run, approve=True, comment="errors are acceptable")


def list_flag_codes(ledger):
    return [flag.code for flag in ledger.check().flags if not flag.waiver]


@pytest.mark.parametrize("is_bound", [False, True])
def test_voided_shift_never_takes_effect_and_approval_is_not_stale(analyst, reviewer, is_bound):
    if not is_bound:
        approve_run(reviewer)
    shift = analyst.shift(1, threshold="0.3", reason="capacity", effective=FUTURE_DATE)
    if is_bound:
        approve_run(reviewer)
    void = analyst.void(shift.entry, reason="mistyped year")
    record = analyst.record(1, as_of=FUTURE_DATE)
    assert (record.threshold, record.threshold_shifts, record.approval.status) == (0, [], "approved")
    assert [(item.target, item.by, item.reason) for item in record.voids] == [(shift.entry, "analyst", "mistyped year")]
    assert analyst.deploy(1).approval == record.approval.review.entry
    assert "approval_stale" not in list_flag_codes(analyst)
    assert query_rows(analyst, "SELECT entry FROM threshold_shifts") == []
    assert query_rows(analyst, "SELECT entry, target FROM voids") == [(void.entry, shift.entry)]
    assert analyst.verify().ok


@pytest.mark.parametrize("algorithm", ["logistic-regression", None])
def test_scheduled_shift_of_estimator_or_declared_run_is_voided(scenario, algorithm):
    run = scenario.train_run("other", algorithm=algorithm) if algorithm else scenario.declare_run("other")
    scenario.analyst.void(scenario.shift(run, effective="2027-07-01").entry, reason="mistyped month")
    assert scenario.move_to("2027-08-01").analyst.record(run).threshold == Decimal("0.5")


def test_trainers_void_that_uncovers_another_threshold_makes_approval_stale(analyst, reviewer):
    analyst.shift(1, threshold="9", reason="overridden", effective=FUTURE_DATE)
    override = analyst.shift(1, threshold="0.3", reason="capacity", effective=FUTURE_DATE)
    approve_run(reviewer)
    analyst.void(override.entry, reason="uncover the earlier shift")
    assert analyst.record(1).approval.status == "stale"


def test_reviewer_declines_proposal_alone(analyst, reviewer):
    approve_run(reviewer)
    analyst.deploy(1)
    proposal = analyst.shift(1, threshold="0.3", reason="capacity", propose=True)
    assert reviewer.void(proposal.entry, reason="too many false positives").threshold == Decimal("0.3")
    approve_run(reviewer)
    record = analyst.record(1)
    assert (record.threshold, record.approval.status, record.in_use) == (0, "approved", True)
    assert "too many false positives" in record.to_markdown()
    assert analyst.verify().ok


def test_adopted_proposal_is_not_voided_even_after_its_shift_is(analyst, reviewer):
    approve_run(reviewer)
    analyst.deploy(1)
    proposal = analyst.shift(1, threshold="0.3", reason="capacity", propose=True, effective=FUTURE_DATE)
    approve_run(reviewer)
    reviewer.void(analyst.record(1).threshold_shifts[0].entry, reason="mistyped year")
    with pytest.raises(RuleError, match="was approved"):
        reviewer.void(proposal.entry, reason="again")
    assert analyst.verify().ok


def test_voided_deployment_and_retirement_never_take_effect_and_stay_in_bundle(analyst, reviewer):
    approve_run(reviewer)
    deployment = analyst.deploy(1, effective=FUTURE_DATE)
    analyst.void(deployment.entry, reason="mistyped deployment")
    assert analyst.model("claims", as_of=FUTURE_DATE).deployment is None
    valid_deployment = analyst.deploy(1)
    retirement = analyst.retire("claims", reason="withdrawn", effective=FUTURE_DATE)
    analyst.void(retirement.entry, reason="mistyped retirement")
    assert analyst.model("claims", as_of=FUTURE_DATE).deployment.entry == valid_deployment.entry
    assert query_rows(analyst, "SELECT entry FROM deployments UNION SELECT entry FROM retirements") == [
        (valid_deployment.entry,)
    ]
    analyst.export(1, "run.zip")
    assert verify_bundle("run.zip").ok
    with zipfile.ZipFile("run.zip") as archive:
        texts = [archive.read(name).decode() for name in ("entries.jsonl", "record.md")]
    assert all(reason in text for reason in ("mistyped deployment", "mistyped retirement") for text in texts)


def test_only_voidable_entries_that_have_not_taken_effect_are_voided(analyst, reviewer):
    analyst.shift(1, threshold="0.3", reason="capacity")
    void = analyst.void(analyst.evaluate(1, TEST_ROWS).entry, reason="wrong file")
    approve_run(reviewer)
    analyst.deploy(1)
    analyst.score(1, TEST_ROWS)
    analyst.retire("claims", reason="withdrawn")
    analyst.report("2027Q1", issue=True)
    entries = analyst.list_entries().entries
    assert {"run_started", "run_stopped", "scored", "report_issued", "voided"} < {entry.kind for entry in entries}
    for entry in entries:
        is_dated = entry.kind in ("threshold_shifted", "deployed", "retired")
        expected = "voided already" if entry.number == void.target else "taken effect" if is_dated else "never voided"
        with pytest.raises(RuleError, match=expected):
            reviewer.void(entry.number, reason="mistake")
    with pytest.raises(InputError, match=f"from 1 to {len(entries)}, got 999"):
        reviewer.void(999, reason="mistake")
    assert len(analyst.list_entries().entries) == len(entries)


def test_shift_takes_effect_at_midnight_in_ledgers_time_zone(scenario):
    first, second = (scenario.shift(1, threshold, effective="2027-02-01") for threshold in ("0.1", "0.2"))
    scenario.move_to("2027-01-31T20:59:00Z").analyst.void(first.entry, reason="in time")
    with pytest.raises(RuleError, match="taken effect"):
        scenario.move_to("2027-01-31T21:00:00Z").analyst.void(second.entry, reason="too late")
    assert scenario.analyst.verify().ok


def test_shift_that_decided_a_batch_is_not_voided_after_clock_is_set_back(scenario):
    shift = scenario.shift(1, effective="2027-02-01")
    scenario.move_to("2027-02-02").analyst.score(1, TEST_ROWS)
    with pytest.raises(RuleError, match="taken effect"):
        scenario.move_to("2027-01-20").analyst.void(shift.entry, reason="hide it")


@pytest.mark.parametrize("cause", ["approval", "deployment", "finding"])
def test_evaluation_of_watched_run_needs_independent_actor(analyst, reviewer, address, connect, cause):
    operator = connect(address, "operator")
    valid, wrong = analyst.evaluate(1, TEST_ROWS), operator.evaluate(1, build_separable_claims(2, 30))
    if cause == "approval":
        approve_run(reviewer)
    elif cause == "deployment":
        analyst.deploy(1, without_approval=True, reason="pilot")
    else:
        reviewer.open_finding("Explain the stop", severity="low", owner="analyst", due=FUTURE_DATE, run=1)
    for involved in (analyst, connect(address, "ANALYST."), operator):
        with pytest.raises(RuleError, match="independent"):
            involved.void(wrong.entry, reason="wrong file")
    reviewer.void(wrong.entry, reason="wrong file")
    record = analyst.record(1)
    assert [record.measured.entry, *(evaluation.entry for evaluation in record.evaluations)] == [valid.entry] * 2
    assert query_rows(analyst, "SELECT entry FROM evaluations") == [(valid.entry,)]
    assert analyst.verify().ok


def test_voided_evaluation_still_counts_for_best_of_many(analyst, reviewer):
    analyst.policy(reason="committee decision", runs_per_test_set=1)
    other_run = analyst.train(build_separable_claims(0, 60), "fraud", features=["risk"], id="id", max_epochs=2)
    analyst.void(analyst.evaluate(other_run, TEST_ROWS).entry, reason="unwelcome")
    analyst.evaluate(1, TEST_ROWS)
    approve_run(reviewer)
    assert "best_of_many" in list_flag_codes(analyst)


def test_voided_waiver_reopens_flag(analyst, reviewer):
    analyst.deploy(1, without_approval=True, reason="pilot")
    waiver = reviewer.waive("no_test_data", run=1, reason="no labels yet", expires=FUTURE_DATE)
    assert "no_test_data" not in list_flag_codes(analyst)
    assert reviewer.void(waiver.entry, reason="wrong flag").code == "no_test_data"
    assert "no_test_data" in list_flag_codes(analyst)
    assert [void.target for void in analyst.record(1).voids] == [waiver.entry]


def test_later_void_restates_issued_report_and_keeps_its_flags(scenario):
    scenario.approve_and_deploy(1)
    evaluation = scenario.analyst.evaluate(1, build_separable_claims(1, amount_factor=50))
    scenario.analyst.score(1, TEST_ROWS)
    attachment = scenario.analyst.attach(1, __file__)
    issued = scenario.move_to("2027-04-02").reviewer.report("2027Q1", issue=True)
    assert "drift" in [flag.code for flag in issued.flags]
    scenario.move_to("2027-05-01").reviewer.void(evaluation.entry, reason="amounts in the wrong unit")
    scenario.reviewer.void(attachment.entry, reason="wrong file")
    first, second, third = (scenario.move_to("2027-10-02").reviewer.report(f"2027Q{index}") for index in (1, 2, 3))
    assert (first.flags, first.performance) == (issued.flags, issued.performance)
    assert "drift" in [flag.code for flag in second.closed_flags]
    for report in (first, second):
        assert [void.target for void in report.voids] == [evaluation.entry, attachment.entry]
        assert [(void.target, void.restates) for void in report.restatements] == [(evaluation.entry, ["2027Q1"])]
    assert (third.voids, third.restatements) == ([], [])
    reissued = scenario.reviewer.report("2027Q2", issue=True, lang="tr")
    assert scenario.reviewer.report("2027Q2", at=reissued.checkpoint.size).restatements == reissued.restatements
    assert reissued.to_markdown().count("amounts in the wrong unit") >= 2
    assert reissued.save("report.xlsx").exists()


def test_report_of_scheduled_quarter_lists_shift_as_voided_only(scenario):
    shift = scenario.shift(1, effective="2027-07-01")
    scenario.move_to("2027-04-10").analyst.void(shift.entry, reason="mistyped month")
    report = scenario.move_to("2027-10-02").reviewer.report("2027Q3")
    assert (report.threshold_shifts, [void.target for void in report.voids]) == ([], [shift.entry])


def test_void_command_prints_void_or_remedy(scenario):
    shift = scenario.shift(1, effective=FUTURE_DATE)
    assert "never voided" in run_cli("void", 2, "--reason", "mistake", expect=2).stderr
    void = run_cli_json("--actor", "auditor", "void", shift.entry, "--reason", "mistyped year")
    assert (void["target"], void["by"], void["effective_on"]) == (shift.entry, "auditor", FUTURE_DATE)
