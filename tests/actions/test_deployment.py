from decimal import Decimal

import pytest

from ledger.errors import InputError, RuleError
from tests.support.data import build_separable_claims
from tests.support.scenario import yield_declared_run_scenario

scenario = pytest.fixture(yield_declared_run_scenario)


def get_model_status(scenario, day):
    status = scenario.reviewer.model("Claims", as_of=day)
    return status["run"], status["threshold"], status["approval"] and status["approval"]["status"]


def test_register_keeps_omitted_fields_and_earlier_descriptions(scenario):
    with pytest.raises(InputError) as raised:
        scenario.analyst.register("claims", owner="claims unit")
    assert raised.value.parameter == "purpose"
    scenario.analyst.register(
        "claims", owner="claims unit", purpose="triage", tier=2, uses=["motor"], limitations="new"
    )
    scenario.move_to("2027-02-01")
    scenario.analyst.register("CLAIMS", owner="fraud unit", review_months=6)
    then, now = (scenario.analyst.model("claims", as_of=day).description for day in ("2027-01-31", None))
    assert (then.owner, then.review_months) == ("claims unit", None)
    assert (now.owner, now.purpose, now.tier, now.review_months) == ("fraud unit", "triage", "2", 6)
    assert (now.uses, now.limitations) == (["motor"], ["new"])
    assert list(scenario.analyst.models()["model"]) == ["claims"]


def test_trainer_and_shifter_cannot_approve_under_any_spelling(scenario):
    run = scenario.open_ledger("İlk Analist").declare("claims", supplier="vendor", threshold="0.5")
    scenario.open_ledger("Opérateur").shift(run, threshold="0.6", reason="capacity")
    names_by_role = {
        "trained": ["İLK ANALİST", "ilk analist", "ILK ANALIST", "ılk analıst", " İlk \t Analist ", "ilk.analist"],
        "shifted": ["operateur", "Ope\u0301rateur", "Opé\u200brateur\ufeff", "Opé\xadrateur", "ＯＰＥＲＡＴＥＵＲ"],
    }
    size = len(scenario.analyst.log())
    for role, names in names_by_role.items():
        for name in names:
            with pytest.raises(RuleError, match=f"{role}.* cannot approve"):
                scenario.open_ledger(name).review(run, approve=True, comment="fine")
    assert len(scenario.analyst.log()) == size
    assert not scenario.open_ledger("ilk analist").review(run, approve=False, comment="withdrawn").approved
    assert scenario.open_ledger("İlk Analist 2").review(run, approve=True, comment="fine").approved


def test_review_is_signed_and_covers_recorded_shifts(scenario):
    shifts = [scenario.shift(1, "0.6")["entry"], scenario.shift(1, "0.7", effective="2027-03-01")["entry"]]
    review = scenario.reviewer.review(1, approve=True, comment="fine", conditions=["measure each quarter"])
    assert (review.threshold, review.shifts, review.conditions) == (Decimal("0.6"), shifts, ["measure each quarter"])
    assert list(scenario.analyst.log(last=3)["kind"]) == ["key_published", "reviewed", "finding_opened"]
    scenario.move_to("2027-03-01")
    assert scenario.list_flags("approval_stale") == []
    assert scenario.analyst.verify().ok


def test_later_shift_makes_approval_stale_until_next_review(scenario):
    scenario.approve(1)
    scenario.shift(1, "0.6", effective="2027-06-01")
    with pytest.raises(RuleError, match="shifted after its approval"):
        scenario.analyst.deploy(1)
    scenario.shift(1, "0.5", effective="2027-06-01")
    assert len(scenario.list_flags("approval_stale")) == 1
    review = scenario.approve(1)
    assert scenario.analyst.deploy(1).approval == review["entry"]


def test_deploy_without_approval_requires_declaration_and_reason(scenario):
    with pytest.raises(RuleError, match="has not been approved"):
        scenario.analyst.deploy(1, reason="urgent")
    scenario.approve(1)
    scenario.reviewer.review(1, approve=False, comment="on second thoughts")
    with pytest.raises(RuleError, match="rejected"):
        scenario.analyst.deploy(1)
    with pytest.raises(InputError, match="reason"):
        scenario.analyst.deploy(1, without_approval=True, reason=" ")
    declared = scenario.analyst.deploy(1, without_approval=True, reason="urgent")
    assert (declared.approval, declared.reason) == (None, "urgent")
    with pytest.raises(RuleError, match="in use already"):
        scenario.analyst.deploy(1, without_approval=True, reason="urgent")


def test_deployment_cannot_predate_run_or_approval(scenario):
    scenario.move_to("2027-02-01")
    scenario.approve(1)
    with pytest.raises(RuleError, match="ended on 2027-01-10"):
        scenario.analyst.deploy(1, effective="2027-01-09", without_approval=True, reason="late paperwork")
    with pytest.raises(RuleError, match="approval from 2027-02-01"):
        scenario.analyst.deploy(1, effective="2027-01-31")
    scenario.analyst.deploy(1, effective="2027-01-31", without_approval=True, reason="late paperwork")
    assert [get_model_status(scenario, day)[2] for day in ("2027-01-31", "2027-02-01")] == ["none", "approved"]


def test_run_without_model_cannot_be_reviewed_or_deployed(scenario):
    with pytest.raises(ZeroDivisionError), scenario.analyst.track("claims"):
        with pytest.raises(RuleError, match="has not stopped"):
            scenario.approve(2)
        raise ZeroDivisionError
    with pytest.raises(RuleError, match="left no model"):
        scenario.approve(2)
    with pytest.raises(RuleError, match="left no model"):
        scenario.analyst.deploy(2, without_approval=True, reason="urgent")


def test_model_status_gives_run_threshold_and_approval_by_date(scenario):
    scenario.approve_and_deploy(1, effective="2027-01-15")
    scenario.move_to("2027-03-01")
    scenario.shift(1, "0.6", effective="2027-02-01")
    scenario.move_to("2027-03-10")
    scenario.approve(1)
    scenario.move_to("2027-04-01")
    scenario.open_ledger("second reviewer").review(scenario.declare_run(), approve=True, comment="fine")
    scenario.analyst.deploy(2, effective="2027-05-01")
    scenario.shift(2, "0.7", effective="2027-06-01")
    scenario.move_to("2027-08-01")
    scenario.analyst.retire("claims", reason="withdrawn", effective="2027-07-01")
    scenario.approve_and_deploy(1)
    expected = {
        "2026-12-31": (None, None, None),
        "2027-01-14": (None, None, None),
        "2027-01-15": (1, "0.5", "approved"),
        "2027-01-31": (1, "0.5", "approved"),
        "2027-02-01": (1, "0.6", "stale"),
        "2027-03-09": (1, "0.6", "stale"),
        "2027-03-10": (1, "0.6", "approved"),
        "2027-04-30": (1, "0.6", "approved"),
        "2027-05-01": (2, "0.5", "approved"),
        "2027-06-30": (2, "0.7", "stale"),
        "2027-07-01": (None, None, None),
        "2027-08-01": (1, "0.6", "approved"),
    }
    assert {day: get_model_status(scenario, day) for day in expected} == expected
    assert scenario.analyst.model("claims", as_of="2027-05-01").approval.review.by == "second reviewer"


def test_score_by_model_name_uses_deployed_run_until_retirement(scenario):
    with pytest.raises(RuleError, match="in use"):
        scenario.analyst.retire("claims", reason="never used")
    scenario.approve_and_deploy(scenario.train_run())
    scenario.train_run()
    assert scenario.analyst.score_to_file("claims", build_separable_claims(1, 4), "decisions.csv", id="id").run == 2
    scenario.analyst.retire("Claims", reason="withdrawn")
    with pytest.raises(RuleError, match="in use"):
        scenario.analyst.score("claims", build_separable_claims(1, 4), id="id")
