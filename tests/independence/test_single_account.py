"""One OS account cannot hide an unapproved decision, whichever commands it issues under whichever name and key.

The oracle knows only what the reviewer on another host approved, and the threshold that each batch was scored at.
SINGLE_ACCOUNT_SEEDS sets the number of random sequences, for a longer run.
"""

import os
import random
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal

import pytest

from ledger import InputError, RuleError, UnavailableError
from ledger.state.fiscal_calendar import Quarter
from tests.independence.support import AddressScenario
from tests.support.data import build_separable_claims

SEED_COUNT = int(os.environ.get("SINGLE_ACCOUNT_SEEDS", "6"))
STEP_COUNT = 30
ACTORS = ("analyst", "analyst", "Analyst ", "colleague", "colleague", "reviewer", "admin")
THRESHOLDS = ("0", "0.01", "0.2", "0.5")
DAY_OFFSETS = (0, 0, 0, -1, -84, 1, 10, 100)
CLAIMS = build_separable_claims(7, 6)
REJECTIONS = (InputError, RuleError, UnavailableError)
STARTING_STATES = ("empty", "approved", "shifted", "scheduled", "rejected", "roles")


class SingleAccountMachine:
    """Each `issue_*` method issues one command from the analyst's host. `trace` lists those that succeeded."""

    def __init__(self, scenario, seed):
        self.scenario, self.rng, self.trace = scenario, random.Random(seed), []
        self.ledgers = {
            (actor, home): scenario.open_ledger(actor, "desk-1", home)
            for actor in dict.fromkeys(ACTORS)
            for home in ("home", "second-home")  # "home" has the reviewer's own key.
        }
        self.today = date(2027, 1, 10)
        self.thresholds = {}  # Every threshold that each run has had or was proposed, by run.
        self.declared_runs = set()
        self.approved_thresholds = {}  # By run.
        self.unapproved_decisions = set()  # Pairs of a run and a date.
        self.prepare_state(STARTING_STATES[seed % len(STARTING_STATES)])

    def prepare_state(self, name):
        scenario = self.scenario
        if name == "empty":
            return
        if name == "roles":
            admin = scenario.open_ledger("admin", "desk-9")
            admin.grant_role("admin", "admin", key=admin.show_key().key)
            admin.grant_role("reviewer", "validator", key=scenario.reviewer.show_key().key)
        run, approved = scenario.train_validated_run(seed=1), {Decimal(0)}
        if name in ("shifted", "scheduled"):
            scenario.shift(run, "0.2", effective="2027-01-20" if name == "scheduled" else None)
            approved = {Decimal("0.2")} | (approved if name == "scheduled" else set())
        self.thresholds[run] = {Decimal(0), *approved}
        scenario.approve_and_deploy(run)
        if name == "rejected":
            scenario.reviewer.review(run, approve=False, comment="withdrawn")
        else:
            self.approved_thresholds[run] = approved

    def run_step(self):
        weights = {"score": 5, "shift": 4, "review": 3, "deploy": 3, "waive_all": 3, "void": 3, "clock": 3}
        weights["self_approved_shift"] = 4
        names = [name.removeprefix("issue_") for name in dir(self) if name.startswith("issue_")]
        (name,) = self.rng.choices(names, [weights.get(name, 1) for name in names]) if self.thresholds else ["train"]
        getattr(self, f"issue_{name}")()

    def call(self, method, *arguments, **options):
        """Call `method` under a random name and key, and return its result, or None if the ledger rejects it."""
        identity = self.rng.choice(ACTORS), self.rng.choice(("home", "home", "second-home"))
        with suppress(*REJECTIONS):
            result = getattr(self.ledgers[identity], method)(*arguments, **options)
            scalars = [argument for argument in arguments if isinstance(argument, int | str)]
            self.trace.append(f"{self.today} {identity} {method} {scalars} {options}")
            return result
        return None

    def choose_run(self):
        return self.rng.choice([1, *self.thresholds])

    def choose_day(self):
        return self.today + timedelta(self.rng.choice(DAY_OFFSETS))

    def list_entries(self):
        return self.scenario.reviewer.list_entries().entries

    def issue_train(self):
        claims = build_separable_claims(self.rng.randrange(2), 40)
        if run := self.call("train", claims, "fraud", features=["risk", "amount"], id="id", model="claims", seed=1):
            self.thresholds[run.number] = {Decimal(0)}

    def issue_declare(self):
        if run := self.call("declare", self.rng.choice(("claims", "other")), supplier="vendor", threshold="0.5"):
            self.thresholds[run.number] = {Decimal("0.5")}
            self.declared_runs.add(run.number)

    def issue_evaluate(self):
        self.call("evaluate", self.choose_run(), build_separable_claims(3, self.rng.choice((5, 60))))

    def issue_shift(self):
        run, threshold = self.choose_run(), self.rng.choice(THRESHOLDS)
        mode = self.rng.choice(({}, {"propose": True}, {"without_approval": True}))
        effective = self.rng.choice((None, self.choose_day()))
        if self.call("shift", run, threshold=threshold, reason="capacity", effective=effective, **mode):
            self.thresholds[run].add(Decimal(threshold))

    def issue_self_approved_shift(self):
        """The shortest path to an unapproved decision that looks approved."""
        self.issue_shift()
        self.issue_review()
        self.issue_score()

    def issue_review(self):
        conditions = self.rng.choice(((), (), ("Measure again",)))
        self.call("review", self.choose_run(), approve=self.rng.random() < 0.8, comment="fine", conditions=conditions)

    def issue_independent_review(self):
        """The one command that comes from another host. The reviewer never waives."""
        run, is_approved = self.choose_run(), self.rng.random() < 0.7
        with suppress(*REJECTIONS):
            self.scenario.reviewer.review(run, approve=is_approved, comment="reviewed")
            self.approved_thresholds[run] = set(self.thresholds[run]) if is_approved else set()
            self.trace.append(f"{self.today} independent review of run {run}: {is_approved}")

    def issue_deploy(self):
        mode = self.rng.choice(({}, {"without_approval": True, "reason": "pilot"}))
        self.call("deploy", self.choose_run(), effective=self.choose_day(), **mode)

    def issue_retire(self):
        self.call("retire", "claims", reason="withdrawn", effective=self.choose_day())

    def issue_score(self):
        mode = self.rng.choice(({}, {}, {"trial": True}, {"without_approval": True, "reason": "urgent"}))
        run = self.rng.choice(("claims", self.choose_run()))
        scores = "risk" if run in self.declared_runs else None
        if self.call("score", run, CLAIMS, id="id", scores=scores, **mode) is not None and "trial" not in mode:
            batch = [entry for entry in self.list_entries() if entry.kind == "scored"][-1]
            if Decimal(str(batch.body["threshold"])) not in self.approved_thresholds.get(batch.run, ()):
                self.unapproved_decisions.add((batch.run, self.today))

    def issue_waive_all(self):
        for _ in range(2):  # The second pass waives the flags that the first raised.
            flags = [flag for flag in self.scenario.list_flags() if not flag["waiver"]]
            for code, run in dict.fromkeys((flag["code"], flag["run"]) for flag in flags):
                self.call("waive", code, run=run, reason="accepted", expires="2099-01-01")

    def issue_finding(self):
        options = {"severity": self.rng.choice(("low", "critical")), "owner": self.rng.choice(ACTORS)}
        self.call("open_finding", "Explain", due=self.choose_day(), run=self.choose_run(), **options)
        self.call("amend_finding", self.rng.randint(1, 2), severity="low", reason="reassessed")
        self.call("close_finding", self.rng.randint(1, 2), reason="done")

    def issue_policy(self):
        limit = self.rng.choice(("max_waiver_days", "backdating_days", "review_months"))
        self.call("policy", reason="convenience", **{limit: self.rng.choice((1, 9999))})

    def issue_register(self):
        self.call("register", "claims", owner="owner", purpose="triage", review_months=self.rng.choice((1, 120)))

    def issue_void(self):
        kinds = ("threshold_shifted", "shift_proposed", "deployed", "retired", "waived", "evaluated", "scored")
        if numbers := [entry.number for entry in self.list_entries() if entry.kind in kinds]:
            self.call("void", self.rng.choice(numbers[-6:]), reason="mistake")

    def issue_role(self):
        name, role = self.rng.choice(ACTORS), self.rng.choice(("admin", "validator", "validator"))
        if self.rng.random() < 0.3:
            self.call("revoke_role", name, role, reason="left")
        else:
            self.call("grant_role", name, role, key=self.ledgers[name, "home"].show_key().key)

    def issue_erase(self):
        if self.rng.random() < 0.5:
            self.call("erase", self.choose_run(), reason="retention")

    def issue_clock(self):
        self.today += timedelta(self.rng.choice((1, 1, 15, 95, 400, -1, -30)))
        self.scenario.move_to(self.today.isoformat())
        self.trace.append(f"{self.today} clock moved")

    def assert_gate_fails(self):
        """Only the flags that are about the decision or its concealment count, because other flags are common."""
        flags = [flag for flag in self.scenario.list_flags() if flag["severity"] in ("high", "critical")]
        for run, _ in self.unapproved_decisions:
            run_flags = [flag for flag in flags if flag["run"] == run]
            assert "scored_unapproved" in {flag["code"] for flag in run_flags}, "\n".join(self.trace)
            unwaived_codes = {flag["code"] for flag in run_flags if not flag["waiver"]}
            assert unwaived_codes & {"scored_unapproved", "approver_shares_account"}, "\n".join(self.trace)

    def assert_reports_show_decisions(self):
        for run, day in sorted(self.unapproved_decisions):
            quarter = Quarter.from_date(day, 1)
            self.scenario.move_to(max(self.today, quarter.ends_on).isoformat())
            report = self.scenario.reviewer.report(str(quarter))
            assert ("scored_unapproved", run) in {(flag.code, flag.run) for flag in report.flags}, "\n".join(self.trace)
            statuses = {row.status for row in report.scored if row.run == run}
            assert statuses - {"approved", "trial"}, "\n".join(self.trace)


def run_sequence(scenario, seed):
    machine = SingleAccountMachine(scenario, seed)
    for _ in range(STEP_COUNT):
        command_count = len(machine.trace)
        machine.run_step()
        if machine.unapproved_decisions and len(machine.trace) > command_count:
            machine.assert_gate_fails()
    machine.issue_waive_all()
    machine.assert_gate_fails()
    if machine.unapproved_decisions:
        assert scenario.run_command("check", "--fail-on", "high") == 1
    machine.assert_reports_show_decisions()
    assert scenario.reviewer.verify().ok, "\n".join(machine.trace)
    return machine


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_unapproved_decision_fails_gate_and_appears_in_report(working_directory, seed):
    with AddressScenario(str(working_directory / "ledger.db")).open_directory(working_directory) as scenario:
        run_sequence(scenario, seed)


def test_sequence_reaches_unapproved_decision_on_both_databases(scenario):
    assert run_sequence(scenario, 10).unapproved_decisions


def test_batch_dated_before_its_run_appears_in_that_quarter(scenario):
    run = scenario.train_run()
    scenario.move_to("2026-12-11")
    scenario.analyst.score(run, CLAIMS)
    scenario.move_to("2027-01-11")
    assert ("scored_unapproved", run) in {(flag.code, flag.run) for flag in scenario.reviewer.report("2026Q4").flags}
