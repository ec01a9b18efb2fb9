"""Prebuilt scenarios."""

from datetime import date
from decimal import Decimal

from ledger.schema.governance_entries import (
    FindingOpened,
    FlagWaived,
    KeyPublished,
    LedgerRestored,
    MetricLimit,
    ModelDeployed,
    ModelRegistered,
    Policy,
    PolicySet,
)
from ledger.schema.metrics import Disparity, Metric
from ledger.schema.monitoring_entries import PerformanceResult, PeriodResult, RunMonitored
from ledger.schema.role_entries import RoleGranted, RoleRevoked
from ledger.schema.run_entries import BatchScored, DataErased, RunReplayed, RunReviewed
from ledger.schema.table_metadata import ColumnDrift, Overlap
from ledger.schema.training_metadata import Comparison
from tests.support.bodies import build_evaluation
from tests.support.data import INITIAL_PARAMETERS, build_claims, build_gate
from tests.support.scenario import LedgerScenario, open_scenario


def record_year(directory):
    """Write the ledger of 2027 in `directory`, close it, and return the issued report of the first quarter.

    Run 1 is deployed in January and gets a backdated shift. Run 3 replaces it in July and is retired in November.
    """
    with open_scenario(directory, "2027-01-01") as scenario:
        analyst, reviewer = scenario.analyst, scenario.reviewer
        options = {"model": "claims", "id": "claim_id", "holdout": "0.25", "seed": 1}

        scenario.move_to("2027-01-11")
        analyst.register("claims", owner="claims office", purpose="Pick claims for a closer look", tier="2")
        analyst.train(
            build_claims(), "fraud", standardize=True, stop_at_epoch=60, reason="errors had levelled off", **options
        )
        analyst.train(build_gate("xor"), "fraud", model="gates", stop_at_epoch=14, **INITIAL_PARAMETERS)
        analyst.evaluate(1, build_claims(first=1001), group="region")
        analyst.diagnose(1)
        analyst.reproduce(1)

        scenario.move_to("2027-01-20")
        reviewer.review(1, approve=True, comment="Errors are acceptable", conditions=["Measure again each quarter"])
        analyst.deploy(1)
        scenario.open_finding("2027-05-01", run=1)

        scenario.move_to("2027-04-02")
        issued_report = reviewer.report("2027Q1", issue=True)

        scenario.move_to("2027-04-12")
        analyst.shift(1, threshold="0.2", reason="review capacity fell", effective="2027-03-15", without_approval=True)
        analyst.evaluate(1, build_claims(first=2001, amount_factor=2))
        analyst.score("claims", build_claims(20, first=3001), id="claim_id")

        scenario.move_to("2027-07-05")
        analyst.train(build_claims(), "fraud", algorithm="logistic-regression", **options)
        reviewer.review(3, approve=True, comment="Better, and gives a probability")
        analyst.deploy(3)
        reviewer.close_finding(2, reason="replaced by run 3")

        scenario.move_to("2027-11-30")
        analyst.retire("claims", reason="product withdrawn")
    return issued_report


def build_all_flags_scenario(text="synthetic"):
    """Return an in-memory scenario that raises every flag by the end of 2028Q1, with `text` in each text field."""
    scenario = LedgerScenario(name=text)
    append_entry = scenario.append_entry
    append_entry(
        ModelRegistered(
            model=text,
            owner=text,
            purpose=text,
            tier=text,
            uses=(text,),
            limitations=(text,),
            limits=(MetricLimit("recall", ">=", Decimal("0.6")),),
        )
    )
    run = scenario.append_run(model=text, actor=text, note=text, stop={"trigger": "request", "by": text, "why": text})
    review = append_entry(RunReviewed(approved=True, comment=text, conditions=(text,)), run, "reviewer")
    append_entry(ModelDeployed(model=text, run=run, effective_on=date(2027, 1, 4), approval=review))
    append_entry(
        FindingOpened(finding=1, title=text, severity="critical", owner=text, due_on=date(2027, 6, 1), run=run)
    )
    append_entry(KeyPublished(key="one"), actor=text)

    scenario.move_to("2028-02-01")
    append_entry(KeyPublished(key="two"), actor=text)
    for role, key in [("admin", "one"), ("validator", "two")]:
        append_entry(RoleGranted(name=text, role=role, key=key), actor=text)
    append_entry(RoleRevoked(name=text, role="validator", reason=text), actor=text)
    for _ in range(6):
        scenario.append_evaluation(scenario.append_run("error_free_epoch"))
    evaluation = scenario.append_evaluation(
        run,
        overlap=Overlap(method="id", rows=7, matches=7, expected_by_chance=0.0),
        drift=(ColumnDrift(text, 0.31),),
        group_column=text,
        disparity=Disparity("fpr", 0.4, 0.1),
    )
    for threshold, impacted_evaluation in [("0.1", evaluation), ("0.15", evaluation), ("0", None)]:
        scenario.append_shift(run, "2028-01-20", threshold, reason=text, evaluation=impacted_evaluation, actor=text)
    append_entry(RunReplayed(comparison=Comparison(verdict="differs", detail=text, first_different_epoch=3)), run)
    append_entry(DataErased(reason=text, digests=()), run, text)
    other_run = scenario.append_run("epoch_limit", model="other")
    append_entry(ModelDeployed(model="other", run=other_run, effective_on=date(2028, 1, 30), reason=text))
    batch = BatchScored(
        data=build_evaluation(date(2028, 2, 1)).data,
        day=date(2028, 2, 1),
        threshold=Decimal(0),
        predicted_positives=1,
        reason=text,
    )
    append_entry(batch, other_run, text)
    performance = PerformanceResult(outcome_count=40, latest_on=date(2028, 2, 1), metrics={"recall": Metric(0.5)})
    result = PeriodResult(
        period="2028-01",
        starts_on=date(2028, 1, 1),
        ends_on=date(2028, 1, 31),
        decision_count=40,
        first_entry=1,
        performance=performance,
    )
    append_entry(RunMonitored(size=1, results=(result,)), run)
    software = {"numpy": "2.4.6"}
    estimator_run = scenario.append_run("converged", algorithm="linear-regression", estimator=text, software=software)
    differing_replay = RunReplayed(
        comparison=Comparison(verdict="differs"), environment={"numpy": ("2.4.6", text)}, software={"numpy": text}
    )
    append_entry(differing_replay, estimator_run)
    scenario.append_run("abandoned")
    scenario.append_run("failed", stop={"error": text})
    append_entry(PolicySet(policy=Policy(replay_days=400, monitoring_days=30), reason=text))
    append_entry(LedgerRestored(size=99, root="root", reason=text))

    scenario.move_to("2028-01-31")
    append_entry(FlagWaived(code="data_erased", run=run, reason=text, expires_on=date(2028, 12, 31)))
    return scenario.move_to("2028-04-02")
