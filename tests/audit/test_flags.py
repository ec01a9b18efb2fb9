"""Each case starts from a deployed model with no flag, and runs one step that barely violates or satisfies a rule."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import sklearn
lazy from sklearn.linear_model import LinearRegression

from ledger.audit.flags.rules import FLAG_RULES
from ledger.schema.governance_entries import Policy
from tests.support.data import build_separable_claims
from tests.support.helpers import execute_sql
from tests.support.scenario import open_scenario
from tests.support.subprocesses import start_python_process

CODES_BY_SEVERITY = {
    "critical": "integrity_failed replay_differs in_use_unapproved",
    "high": "shift_backdated approval_stale approver_shares_account in_use_not_converged no_test_data test_overlap "
    "below_baseline review_overdue finding_open_critical finding_overdue policy_loosened key_changed ledger_restored "
    "replay_environment_changed scored_unapproved use_backdated role_key_replaced "
    "performance_breach monitoring_overdue",
    "medium": "admin_not_independent "
    "run_abandoned repeated_shifts best_of_many drift group_disparity not_replayed data_erased "
    "clock_stepped_back",
}
SEVERITY_BY_CODE = {code: severity for severity, codes in CODES_BY_SEVERITY.items() for code in codes.split()}
CASES = {}
EXITING_SCRIPT = """
import os, sys, ledger, time_machine
with time_machine.travel("2027-01-10T09:00Z", tick=False), ledger.Ledger(actor="trainer").track("dying"):
    """


@pytest.fixture(scope="module")
def baseline_directory(tmp_path_factory):
    with open_scenario(tmp_path_factory.mktemp("sound")) as scenario:
        scenario.approve_and_deploy(scenario.train_validated_run())
    return scenario.directory


@pytest.fixture
def scenario(baseline_directory, working_directory):
    shutil.copytree(baseline_directory, working_directory, dirs_exist_ok=True)
    with open_scenario(working_directory) as scenario:
        yield scenario


def register_case(code, run, **details):
    def register_step(run_step):
        CASES[code] = (run_step, run, details)

    return register_step


@register_case("integrity_failed", None, problems=1)
def run_step_for_integrity_failed(scenario, should_flag):
    execute_sql(
        "ledger.db", "DROP TRIGGER entries_guard_update" if should_flag else "CREATE VIEW auditors_own AS SELECT 1"
    )


@register_case("replay_differs", 2, on="2027-01-10")
def run_step_for_replay_differs(scenario, should_flag):
    scenario.analyst.fit(LinearRegression(), build_separable_claims(0)[["risk"]], build_separable_claims(0)["amount"])
    original_fit = LinearRegression.fit
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(LinearRegression, "fit", lambda self, X, y: original_fit(self, X, y + should_flag))
        scenario.reviewer.reproduce(2)


@register_case("replay_environment_changed", 2, on="2027-01-10", versions=f"scikit-learn {sklearn.__version__} → 9.0")
def run_step_for_replay_environment_changed(scenario, should_flag):
    scenario.analyst.fit(LinearRegression(), build_separable_claims(0)[["risk"]], build_separable_claims(0)["amount"])
    original_fit = LinearRegression.fit
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(LinearRegression, "fit", lambda self, X, y: original_fit(self, X, y + should_flag))
        monkeypatch.setattr(sklearn, "__version__", "9.0")
        scenario.reviewer.reproduce(2)


@register_case("in_use_unapproved", 2, since="2027-01-10", reason="pilot", rejected=False)
def run_step_for_in_use_unapproved(scenario, should_flag):
    scenario.analyst.deploy(scenario.train_validated_run(), without_approval=True, reason="pilot")
    if not should_flag:
        scenario.approve(2)


@register_case("shift_backdated", 1, days=1, by="analyst", effective_on="2027-01-10")
def run_step_for_shift_backdated(scenario, should_flag):
    scenario.move_to(
        "2027-01-10T21:00:00Z" if should_flag else "2027-01-10T20:59:59.999Z"
    )  # Midnight in the ledger's zone.
    scenario.shift(1, effective="2027-01-10")
    scenario.approve(1)


@register_case("scored_unapproved", 2, batch_count=1, case_count=200, status="not_reviewed")
def run_step_for_scored_unapproved(scenario, should_flag):
    scenario.analyst.score(1, build_separable_claims(2))
    scenario.analyst.score(scenario.train_run(), build_separable_claims(2), trial=not should_flag)


@register_case("use_backdated", 1, days=1, by="analyst", effective_on="2027-01-11")
def run_step_for_use_backdated(scenario, should_flag):
    scenario.move_to("2027-01-12" if should_flag else "2027-01-11")
    scenario.analyst.retire("claims", reason="withdrawn", effective="2027-01-11")


@register_case("approval_stale", 2, by="analyst")
def run_step_for_approval_stale(scenario, should_flag):
    scenario.approve(scenario.train_validated_run())
    scenario.shift(2)
    if not should_flag:
        scenario.approve(2)


@register_case("approver_shares_account", 1, reviewer="colleague", author="analyst", host="desk-1")
def run_step_for_approver_shares_account(scenario, should_flag):
    scenario.open_ledger("colleague", "desk-1" if should_flag else "desk-4").review(1, approve=True, comment="fine")


@register_case("in_use_not_converged", 2, stop_reason="manual_stop", epoch=1)
def run_step_for_in_use_not_converged(scenario, should_flag):
    scenario.approve(scenario.train_validated_run(stop_at_epoch=1))
    if should_flag:
        scenario.analyst.deploy(2)


@register_case("no_test_data", 2)
def run_step_for_no_test_data(scenario, should_flag):
    scenario.analyst.reproduce(scenario.train_run(holdout=None if should_flag else "0.25", seed=1))
    scenario.approve(2)


@register_case("test_overlap", 1, overlap_rows=1, rows=201)
def run_step_for_test_overlap(scenario, should_flag):
    scenario.analyst.evaluate(
        1, pd.concat([build_separable_claims(2), build_separable_claims(0 if should_flag else 3).head(1)])
    )


@register_case("below_baseline", 1, accuracy=0.5, baseline=0.5)
def run_step_for_below_baseline(scenario, should_flag):
    half_mislabelled = build_separable_claims(2, mislabelled_regions=["north"])
    scenario.analyst.evaluate(
        1, half_mislabelled if should_flag else pd.concat([half_mislabelled, build_separable_claims(3, 2)])
    )


@register_case("review_overdue", 1, due_on="2027-07-10", months=6)
def run_step_for_review_overdue(scenario, should_flag):
    scenario.analyst.register("claims", owner="claims office", purpose="triage", review_months=6)
    scenario.move_to("2027-07-11" if should_flag else "2027-07-10")
    scenario.analyst.evaluate(1, build_separable_claims(2))


@register_case("performance_breach", 1, metric="accuracy", period="2027-01", outcome_count=200)
def run_step_for_performance_breach(scenario, should_flag):
    scenario.analyst.register("claims", owner="claims office", purpose="triage", limits=["accuracy>=0.9"])
    cases = build_separable_claims(2, mislabelled_regions=["north"] * should_flag)
    scenario.analyst.score("claims", cases)
    scenario.analyst.outcomes("claims", cases)


@register_case("monitoring_overdue", 1, last_on="2027-01-10", due_on="2027-04-12")
def run_step_for_monitoring_overdue(scenario, should_flag):
    scenario.move_to("2027-04-13" if should_flag else "2027-04-12")


@register_case("finding_open_critical", 1, finding=1, owner="analyst")
def run_step_for_finding_open_critical(scenario, should_flag):
    scenario.open_finding("2027-02-01", run=1)
    scenario.reviewer.amend_finding(1, severity="critical" if should_flag else "low", reason="reassessed")


@register_case("finding_overdue", 1, finding=1, owner="analyst", due_on="2027-02-01")
def run_step_for_finding_overdue(scenario, should_flag):
    scenario.open_finding("2027-02-01", run=1)
    scenario.move_to("2027-02-02" if should_flag else "2027-02-01")


@register_case("policy_loosened", None, limit="drift_psi", before="0.2", after="0.21")
def run_step_for_policy_loosened(scenario, should_flag):
    scenario.analyst.policy(drift_psi="0.21" if should_flag else "0.19", reason="committee decision")


@register_case("key_changed", None, by="reviewer", host="laptop")
def run_step_for_key_changed(scenario, should_flag):
    scenario.open_ledger("reviewer", "laptop", home="elsewhere" if should_flag else "home").review(
        1, approve=True, comment="fine"
    )


@register_case("role_key_replaced", None, by="officer", name="officer")
def run_step_for_role_key_replaced(scenario, should_flag):
    officer = scenario.open_ledger("officer")
    officer.grant_role("officer", "admin", key=officer.show_key().key)
    new_key = scenario.open_ledger("officer", home="elsewhere" if should_flag else "home").show_key().key
    officer.grant_role("officer", "validator", key=new_key)


@register_case("admin_not_independent", None, name="analyst")
def run_step_for_admin_not_independent(scenario, should_flag):
    admin = scenario.analyst if should_flag else scenario.reviewer
    admin.grant_role(admin.actor, "admin", key=admin.show_key().key)


@register_case("ledger_restored", None, reason="disk failed")
def run_step_for_ledger_restored(scenario, should_flag):
    scenario.declare_run()
    scenario.analyst.backup("backup.db")
    if should_flag:
        scenario.declare_run()
    Path("backup.db").replace("ledger.db")
    if should_flag:
        scenario.analyst.restore(reason="disk failed")


@register_case("run_abandoned", 2, by="trainer")
def run_step_for_run_abandoned(scenario, should_flag):
    with start_python_process(EXITING_SCRIPT + ("os._exit(1)" if should_flag else "sys.exit(1)")) as child:
        child.wait(60)


@register_case("repeated_shifts", 2, shifts=3, limit=2)
def run_step_for_repeated_shifts(scenario, should_flag):
    scenario.declare_run("other")
    for tenths, day in enumerate(("2027-01-10", "2027-02-10", "2027-04-10" if should_flag else "2027-04-11")):
        scenario.move_to(day)
        scenario.shift(2, f"0.{tenths}")


@register_case("best_of_many", 1, runs=6, limit=5)
def run_step_for_best_of_many(scenario, should_flag):
    scenario.analyst.evaluate(1, build_separable_claims(1))  # Two evaluations of one run count once.
    for _ in range(4 + should_flag):
        scenario.analyst.evaluate(scenario.train_run(), build_separable_claims(1))


@register_case("drift", 1, column="amount", columns=1, limit="0.2")
def run_step_for_drift(scenario, should_flag):
    scenario.analyst.evaluate(1, build_separable_claims(2, amount_factor=2 if should_flag else 1))


@register_case("group_disparity", 1, column="region", lowest=0, limit="1.25")
def run_step_for_group_disparity(scenario, should_flag):
    table = build_separable_claims(2)
    mislabelled_mask = (table.index < 60) & ((table["region"] == "north") | (not should_flag))
    scenario.analyst.evaluate(1, table.assign(fraud=table["fraud"] ^ mislabelled_mask), group="region")


@register_case("not_replayed", 1, last_on="2027-01-10")
def run_step_for_not_replayed(scenario, should_flag):
    scenario.move_to("2028-01-11" if should_flag else "2028-01-10")
    scenario.analyst.evaluate(1, build_separable_claims(2))
    scenario.approve(1)


@register_case("data_erased", 1, by="analyst", reason="retention")
def run_step_for_data_erased(scenario, should_flag):
    scenario.analyst.erase(1, reason="retention")
    scenario.move_to("2028-01-11" if should_flag else "2028-01-12")  # An event's flag expires.
    scenario.analyst.reproduce(1, build_separable_claims(0))
    scenario.analyst.evaluate(1, build_separable_claims(2))
    scenario.approve(1)


@register_case("clock_stepped_back", None, seconds=1)
def run_step_for_clock_stepped_back(scenario, should_flag):
    scenario.move_to("2027-01-10T08:59:59Z" if should_flag else "2027-01-10T09:00:00Z")
    scenario.declare_run()


def test_every_rule_has_test_case_and_manual_row():
    manual = (Path(__file__).parents[2] / "docs" / "flags.md").read_text(encoding="utf-8")
    assert set(FLAG_RULES) == set(CASES) == set(SEVERITY_BY_CODE)
    assert dict(re.findall(r"^\| `(\w+)` \| (critical|high|medium) \|", manual, re.MULTILINE)) == SEVERITY_BY_CODE
    assert all(f"| `{limit}` | {getattr(Policy(), limit)} |" in manual for limit in Policy.__struct_fields__)


@pytest.mark.parametrize("code", CASES)
def test_violating_step_raises_only_its_flag(scenario, code):
    run_step, run, details = CASES[code]
    run_step(scenario, True)
    flags = scenario.list_flags()
    assert [(flag["code"], flag["severity"], flag["run"]) for flag in flags] == [(code, SEVERITY_BY_CODE[code], run)]
    assert details.items() <= flags[0]["evidence"].items()
    assert flags[0]["message"] and flags[0]["remedy"]


@pytest.mark.parametrize("code", CASES)
def test_compliant_step_raises_no_flag(scenario, code):
    CASES[code][0](scenario, False)
    assert scenario.list_flag_keys() == []


def test_experiments_raise_no_flag_and_their_erasure_raises_one(scenario):
    table = build_separable_claims(5, 20, mislabelled_regions=["north"])
    for number in range(100):
        run = scenario.analyst.train(table, "fraud", features=["risk"], model="claims", stop_at_epoch=1 + number % 3)
        if number % 10 == 0:
            scenario.analyst.evaluate(run, table)
    assert scenario.list_flag_keys() == []
    cautions = {flag["code"] for flag in scenario.analyst.record(2)["cautions"]}
    assert cautions >= {"test_overlap", "best_of_many", "not_replayed"}
    scenario.analyst.erase(2, reason="retention")
    assert scenario.list_flag_keys() == [("data_erased", 2)]


def test_shared_erasure_flags_deployed_run(scenario):
    scenario.analyst.erase(scenario.train_run(), reason="retention")
    assert scenario.list_flag_keys() == [("data_erased", 1), ("data_erased", 2)]


def test_run_is_monitored_while_approved_or_in_open_finding(scenario):
    run, expected_flags = scenario.declare_run("other"), [("no_test_data", 2)]
    scenario.open_finding("2027-06-01", run=run)
    assert scenario.list_flag_keys() == expected_flags
    scenario.reviewer.close_finding(1, reason="dropped")
    assert scenario.list_flag_keys() == []
    scenario.approve(run)
    assert scenario.list_flag_keys() == expected_flags
    scenario.reviewer.review(run, approve=False, comment="withdrawn")
    assert scenario.list_flag_keys() == []


def test_run_is_monitored_from_scheduled_deployment_until_retirement(scenario):
    run, expected_flags = scenario.declare_run("other"), [("no_test_data", 2)]
    scenario.analyst.deploy(run, effective="2027-02-01", without_approval=True, reason="pilot")
    assert scenario.list_flag_keys() == expected_flags
    scenario.move_to("2027-02-01")
    assert scenario.list_flag_keys() == [("in_use_unapproved", 2), *expected_flags]
    scenario.analyst.retire("other", reason="pilot ends", effective="2027-03-01")
    scenario.approve(run)
    assert scenario.list_flag_keys() == expected_flags
    scenario.move_to("2027-03-01")
    assert scenario.list_flag_keys() == []


def test_superseded_run_is_monitored_after_new_approval(scenario):
    scenario.approve_and_deploy(scenario.declare_run())
    scenario.approve_and_deploy(scenario.train_validated_run())
    assert scenario.list_flag_keys() == []
    scenario.approve(2)
    scenario.analyst.deploy(1)
    assert scenario.list_flag_keys() == [("no_test_data", 2)]


def test_rejection_of_deployed_run_is_critical(scenario):
    scenario.reviewer.review(1, approve=False, comment="errors have grown")
    (flag,) = scenario.list_flags()
    assert (flag["code"], flag["evidence"]["rejected"]) == ("in_use_unapproved", True)


def test_approval_from_account_of_shift_author_is_flagged(scenario):
    scenario.open_ledger("operator", "desk-2").shift(1, threshold="0.01", reason="capacity", propose=True)
    scenario.approve(1)
    assert scenario.list_flags("approver_shares_account")[0]["evidence"]["author"] == "operator"


def test_lookalike_actor_name_with_new_key_is_flagged(scenario):
    scenario.open_ledger("re\u200bviewer", home="elsewhere").review(1, approve=True, comment="fine")
    assert scenario.list_flag_keys() == [("key_changed", None)]


def test_training_table_counts_as_overlap_after_erasure(scenario):
    scenario.analyst.erase(1, reason="retention")
    scenario.analyst.evaluate(1, build_separable_claims(0))
    assert scenario.list_flags("test_overlap")[0]["evidence"] == {"overlap_rows": 200, "rows": 200}


def test_evaluation_without_drift_or_groups_clears_neither_flag(scenario):
    scenario.analyst.evaluate(
        1, build_separable_claims(2, amount_factor=2, mislabelled_regions=["north"]), group="region"
    )
    scenario.analyst.erase(1, reason="retention")
    scenario.analyst.evaluate(1, build_separable_claims(3, amount_factor=2))
    assert scenario.list_flag_keys() == [("drift", 1), ("group_disparity", 1), ("data_erased", 1)]


def test_baseline_is_checked_at_effective_threshold(scenario):
    scenario.move_to("2027-02-01")
    scenario.shift(1, "1000")
    scenario.approve(1)
    assert scenario.list_flag_keys() == [("below_baseline", 1)]
    scenario.analyst.evaluate(1, build_separable_claims(2), as_of="2027-01-10")
    assert scenario.list_flag_keys() == [("below_baseline", 1)]
    scenario.shift(1, "0")
    scenario.approve(1)
    assert scenario.list_flag_keys() == []


@pytest.mark.parametrize(("label", "algorithm"), [("amount", "linear-regression"), ("kind", "decision-tree")])
def test_baseline_applies_to_regression_and_multiclass(scenario, label, algorithm):
    table = pd.DataFrame({"risk": range(90), "amount": range(90), "kind": sorted("abc" * 30)})
    scenario.approve(scenario.analyst.train(table, label, features=["risk"], algorithm=algorithm, model="other"))
    scenario.analyst.evaluate(2, table.assign(risk=table["risk"] + 0.25))
    assert scenario.list_flags("below_baseline") == []
    scenario.analyst.evaluate(2, table.assign(risk=89.25 - table["risk"]))
    assert [flag["run"] for flag in scenario.list_flags("below_baseline")] == [2]


def test_reverted_limit_is_not_flagged_again(scenario):
    for psi in ("0.5", "0.2"):
        scenario.analyst.policy(drift_psi=psi, reason="committee decision")
    assert scenario.list_flag_keys() == []
    scenario.analyst.policy(drift_psi="0.3", reason="committee decision")
    assert [flag["evidence"]["after"] for flag in scenario.list_flags()] == ["0.3"]


@pytest.mark.parametrize(
    ("code", "limit"),
    [
        ("shift_backdated", {"backdating_days": 1}),
        ("test_overlap", {"overlap_share": "0.005"}),
        ("repeated_shifts", {"shifts_per_90_days": 3}),
        ("best_of_many", {"runs_per_test_set": 6}),
        ("drift", {"drift_psi": 10}),
        ("monitoring_overdue", {"monitoring_days": 93}),
        ("not_replayed", {"replay_days": 366}),
    ],
)
def test_raised_limit_replaces_flag_with_policy_loosened(scenario, code, limit):
    CASES[code][0](scenario, True)
    scenario.analyst.policy(reason="committee decision", **limit)
    assert scenario.list_flag_keys() == [("policy_loosened", None)]
