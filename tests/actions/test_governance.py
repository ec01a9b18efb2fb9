import pytest

from ledger.cli.framework import cli
from ledger.errors import InputError, RuleError
from tests.support.helpers import execute_sql
from tests.support.scenario import open_scenario, yield_declared_run_scenario

scenario = pytest.fixture(yield_declared_run_scenario)


def list_waiver_states(scenario, code):
    return [flag["waiver"] is not None for flag in scenario.list_flags(code)]


def get_exit_code(*arguments):
    try:
        cli.main([*arguments, "--json"], standalone_mode=False)
    except SystemExit as stop:
        return stop.code
    return 0


def test_finding_ages_until_closed_and_closes_once(scenario):
    scenario.open_finding("2027-02-01", run=1)
    scenario.open_finding("2027-03-01")
    scenario.move_to("2027-02-09")
    scenario.reviewer.close_finding(2, reason="explained")
    scenario.move_to("2027-02-19")
    findings = [
        (f.finding, f.model, f.status, f.age_days, f.overdue) for f in scenario.analyst.list_findings().findings
    ]
    assert findings == [(1, "claims", "open", 40, True), (2, None, "closed", 30, False)]
    for number in (2, 3):
        with pytest.raises(RuleError, match=f"no open finding {number}"):
            scenario.reviewer.close_finding(number, reason="again")


@pytest.mark.parametrize(
    ("subject", "message"),
    [({"run": 9}, "no run 9"), ({"model": "absent"}, "no model"), ({"run": 1, "model": "other"}, 'model "claims"')],
)
def test_finding_requires_existing_run_or_model(scenario, subject, message):
    with pytest.raises(InputError, match=message):
        scenario.open_finding("2027-02-01", **subject)


def test_waived_flag_stays_visible_and_reopens_after_expiry(scenario):
    scenario.approve(1)
    scenario.reviewer.waive("no_test_data", reason="cases arrive in spring", expires="2027-03-31")
    scenario.move_to("2027-03-31T20:59:59Z")
    (flag,) = scenario.list_flags()
    assert (flag["waiver"]["by"], flag["waiver"]["reason"]) == ("reviewer", "cases arrive in spring")
    scenario.move_to("2027-03-31T21:00:00Z")
    assert list_waiver_states(scenario, "no_test_data") == [False]
    assert scenario.reviewer.report("2027Q1")["flags"][0]["waiver"]


def test_waiver_excludes_other_runs_and_later_causes(scenario):
    scenario.declare_run()
    scenario.move_to("2027-02-01")
    for run in (1, 2):
        scenario.shift(run, effective="2027-01-20")
    with pytest.raises(InputError, match="Choose one with run"):
        scenario.reviewer.waive("shift_backdated", reason="explained", expires="2027-12-31")
    scenario.reviewer.waive("shift_backdated", run=1, reason="explained", expires="2027-12-31")
    scenario.shift(1, "0.2", effective="2027-01-21")
    assert list_waiver_states(scenario, "shift_backdated") == [True, False, False]


def test_waiver_excludes_finding_that_becomes_overdue_later(scenario):
    for due in ("2027-01-31", "2027-02-01"):
        scenario.open_finding(due, run=1)
    scenario.move_to("2027-02-01")
    scenario.reviewer.waive("finding_overdue", reason="owner on leave", expires="2027-12-31")
    scenario.move_to("2027-02-02")
    assert list_waiver_states(scenario, "finding_overdue") == [True, False]


@pytest.mark.parametrize(
    ("code", "expires", "message"),
    [
        ("integrity_failed", "2027-12-31", "cannot be waived"),
        ("drift", "2027-12-31", "not raised"),
        ("no_test_data", "2027-01-09", "today or a later date"),
        ("no_such_flag", "2027-12-31", "one of"),
    ],
)
def test_waive_rejects_unraised_flag_and_past_expiry(scenario, code, expires, message):
    scenario.approve(1)
    with pytest.raises((InputError, RuleError), match=message):
        scenario.reviewer.waive(code, reason="accepted", expires=expires)


def test_policy_changes_only_named_limits_and_requires_reason(scenario):
    before = scenario.analyst.policy()["policy"]
    with pytest.raises(InputError, match="reason"):
        scenario.analyst.policy(drift_psi="0.1")
    for name, value in [("drift_psi", -1), ("review_months", "1.5"), ("overlap_share", 5), ("disparity_ratio", "0.8")]:
        with pytest.raises(InputError, match=f"{name} must be"):
            scenario.analyst.policy(reason="typo", **{name: value})
    scenario.analyst.policy(drift_psi="0.1", reason="committee decision")
    scenario.analyst.policy(review_months=1, reason="committee decision")
    assert scenario.analyst.policy()["policy"] == before | {"drift_psi": "0.1", "review_months": 1}
    scenario.approve_and_deploy(1)
    scenario.move_to("2027-02-11")
    assert len(scenario.list_flags("review_overdue")) == 1


def test_fail_on_exits_1_for_unwaived_flags_at_or_above_severity(scenario):
    def list_exit_codes():
        return [
            get_exit_code("check", *options)
            for options in ([], *(["--fail-on", s] for s in ("critical", "high", "low")))
        ]

    assert list_exit_codes() == [0, 0, 0, 0]
    for tenths in (1, 2, 3):
        scenario.shift(1, f"0.{tenths}")
    assert list_exit_codes() == [0, 0, 0, 1]
    scenario.approve(1)
    assert list_exit_codes() == [0, 0, 1, 1]
    assert get_exit_code("report", "2027Q1", "--fail-on", "high") == 1
    scenario.reviewer.waive("no_test_data", reason="cases arrive in spring", expires="2027-03-31")
    assert list_exit_codes() == [0, 0, 0, 1]
    scenario.analyst.deploy(scenario.declare_run(), without_approval=True, reason="urgent")
    assert list_exit_codes() == [0, 1, 1, 1]
    execute_sql("ledger.db", "DROP VIEW runs")
    assert list_exit_codes() == [1, 1, 1, 1]


def test_issued_reports_of_fiscal_year_reconcile_and_are_immutable(working_directory):
    def get_flag_statuses(report):
        return {flag["code"]: flag["status"] for flag in report["flags"] + report["closed_flags"]}

    def issue_report(quarter, day):
        scenario.move_to(day)
        issued.append(scenario.reviewer.report(quarter, issue=True))

    issued = []
    with open_scenario(working_directory, fiscal_year_start=4) as scenario:
        scenario.move_to("2027-04-01")
        scenario.approve_and_deploy(scenario.train_validated_run())
        scenario.approve_and_deploy(scenario.declare_run("bought"))
        issue_report("2027Q1", "2027-07-01")
        scenario.approve_and_deploy(scenario.train_validated_run("pilot"))
        scenario.move_to("2027-08-01")
        scenario.analyst.retire("pilot", reason="pilot ended")
        issue_report("2027Q2", "2027-10-01")
        scenario.analyst.retire("bought", reason="late paperwork", effective="2027-09-30")
        issue_report("2027Q3", "2028-01-03")
        scenario.analyst.erase(1, reason="retention", with_model=True)
        issue_report("2027Q4", "2028-04-01")

        assert [(report.starts_on, report.ends_on) for report in issued[::3]] == [
            ("2027-04-01", "2027-06-30"),
            ("2028-01-01", "2028-03-31"),
        ]
        counts = [[report["inventory"][key] for key in ("opening", "added", "retired", "closing")] for report in issued]
        assert counts == [[0, 2, 0, 2], [2, 1, 1, 2], [1, 0, 0, 1], [1, 0, 0, 1]]
        # The third opens with one model fewer than the second closed with, and says why.
        assert [[(e["kind"], e["restates"]) for e in report["restatements"]] for report in issued] == [
            *([], []),
            *([("retired", ["2027Q2"])], []),
        ]
        assert [get_flag_statuses(report) for report in issued] == [
            {"no_test_data": "new"},
            {"no_test_data": "carried_over", "monitoring_overdue": "new"},
            {"no_test_data": "closed", "monitoring_overdue": "closed", "use_backdated": "new"},
            {"data_erased": "new", "use_backdated": "carried_over", "monitoring_overdue": "carried_over"},
        ]
        assert scenario.reviewer.report("2027Q2")["inventory"]["closing"] == 1
        assert [report["last_issued"] and report["last_issued"]["period"] for report in issued] == [
            None,
            *(report.period for report in issued[:3]),
        ]
        for report in issued:
            assert scenario.analyst.report(report.period, at=report.checkpoint.size).to_json() == report.to_json()
        assert scenario.analyst.verify(against=[report.save(f"{report.period}.json") for report in issued]).ok
