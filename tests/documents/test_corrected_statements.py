"""Statements of the record and the notice that must not mislead."""

import re
from copy import replace
from decimal import Decimal

import pytest

from ledger import InputError
from ledger.audit.flags.context import FlagContext
from ledger.audit.flags.rules import FLAG_RULES
from ledger.documents.messages import LANGUAGES, MessageFormatter
from ledger.documents.record import build_record
from ledger.render.blocks import Tiles
from ledger.schema.governance_entries import FindingClosed
from tests.documents.page_text import format_message, render_page, render_text
from tests.support.data import build_claims
from tests.support.histories import build_all_flags_scenario
from tests.support.scenario import open_scenario


@pytest.fixture
def scenario(tmp_path):
    with open_scenario(tmp_path, "2027-02-01") as scenario:
        yield scenario


def get_approval_tile(record):
    return dict(next(block for block in render_page(record).blocks if isinstance(block, Tiles)).tiles)["Approval"]


def test_unapproved_use_gives_date_of_rejection_or_shift(scenario):
    scenario.approve_and_deploy(scenario.declare_run())
    scenario.move_to("2027-06-07").shift(1, "0.4")
    assert "2027-06-07" in scenario.list_flags("in_use_unapproved")[0]["message"]
    scenario.move_to("2027-11-15").reviewer.review(1, approve=False, comment="errors have grown")
    message = scenario.list_flags("in_use_unapproved")[0]["message"]
    assert re.findall(r"2027-\d\d-\d\d", message) == ["2027-02-01", "2027-11-15"]
    assert "15 Kas 2027 tarihli" in render_text(scenario.analyst.record(1), "tr")


@pytest.mark.parametrize("is_subject", [False, True])
def test_run_with_erased_rows_is_not_replayable(scenario, is_subject):
    analyst = scenario.analyst
    scenario.approve_and_deploy(analyst.train(build_claims(), "fraud", id="claim_id", model="claims", max_epochs=2))
    assert analyst.record(1).replayable
    if is_subject:
        analyst.erase_subject("C-00007", model="claims", reason="request")
    else:
        analyst.erase(1, reason="retention")
    record = analyst.record(1)
    assert (record.replayable, record.replay_blocker.code) == (False, "rows_erased")
    assert analyst.report("2027Q1").replay_coverage.in_use.replayable == 0
    assert ("--data FILE" in render_text(record)) == (not is_subject)
    assert "Keep the source" not in render_text(record)
    assert "retrain" in scenario.move_to("2028-03-01").list_flags("not_replayed")[0]["remedy"]


def test_approval_is_not_green_beside_another_threshold(scenario):
    scenario.approve_and_deploy(scenario.declare_run())
    scenario.move_to("2027-03-01").shift(1, "0.9")
    scenario.move_to("2027-04-01").shift(1, "0.6")
    scenario.approve(1)
    assert get_approval_tile(scenario.analyst.record(1)).tone == "good"
    tile = get_approval_tile(scenario.analyst.record(1, as_of="2027-03-15"))
    assert (tile.text, tile.tone) == ("approved at 0.6", "medium")


def test_approval_from_trainer_account_is_not_green(scenario):
    scenario.open_ledger("alias", "desk-1").review(scenario.declare_run(), approve=True, comment="acceptable")
    record = scenario.analyst.record(1)
    assert (record.approval.is_independent, get_approval_tile(record).tone) == (False, "high")


def test_record_lists_flags_of_its_model_and_only_counts_those_of_ledger(scenario):
    for model in ("claims", "pricing"):
        scenario.analyst.register(model, owner="unit", purpose="triage")
        scenario.declare_run(model)
    scenario.open_finding("2027-02-02", model="pricing")
    scenario.reviewer.policy(replay_days=400, reason="capacity")
    records = [scenario.move_to("2027-03-01").analyst.record(run) for run in (1, 2)]
    assert [[flag.code for flag in record.flags] for record in records] == [[], ["finding_overdue"]]
    assert [flag.code for flag in records[0].ledger_flags] == ["policy_loosened"]
    assert "1 flag is open on the ledger as a whole" in render_text(records[0])
    assert "replay_days" not in render_text(records[0])


def test_record_agrees_with_check_on_closure_by_trainer_of_another_run(scenario):
    trainer = scenario.open_ledger("trainer")
    scenario.approve_and_deploy(trainer.declare("claims", supplier="vendor", threshold="0.5").number)
    other_run = scenario.declare_run()
    number = scenario.open_finding("2027-02-02", model="claims").finding
    with trainer._session.open_writer() as writer:  # Format 1 accepted this closure.
        writer.append(FindingClosed(finding=number, reason="done"))
    (finding,) = scenario.move_to("2027-03-01").analyst.record(other_run).findings
    assert (finding.status, finding.invalid_closure.by) == ("open", "trainer")
    assert scenario.analyst.compare(other_run, other_run).runs[0].findings == [finding]
    assert len(scenario.list_flags("finding_overdue")) == 1


def test_record_of_monitored_run_evaluates_each_rule_once(monkeypatch):
    view, calls = build_all_flags_scenario().build_view(), []
    for code in ("drift", "key_changed"):
        monkeypatch.setitem(
            FLAG_RULES, code, replace(FLAG_RULES[code], check=lambda _, code=code: calls.append(code) or ())
        )
    build_record(view, 1)
    assert sorted(calls) == ["drift", "key_changed"]
    build_record(view, 2)
    assert calls.count("key_changed") == 2


@pytest.mark.parametrize("code", [code for code, rule in FLAG_RULES.items() if not rule.reads_monitored_runs])
def test_rule_that_is_skipped_for_cautions_does_not_read_monitored_runs(code):
    view = build_all_flags_scenario().build_view()
    context = FlagContext(view.state, view.today, view.count_runs_on_test_set)
    list(FLAG_RULES[code].check(context))
    assert "monitored_runs" not in vars(context)


def test_page_rounds_weights_and_json_does_not(scenario):
    record = scenario.analyst.train(
        build_claims(), "fraud", algorithm="logistic-regression", features=["amount", "witnesses"], standardize=True
    )
    assert len(record["final_weights"][0]) > 12
    assert f"{float(record.final_weights[0]):.6g}" in render_text(scenario.analyst.record(1))
    assert not re.search(r"\d\.\d{10}", render_text(scenario.analyst.record(1)))
    assert MessageFormatter("tr").format_weight_list([Decimal("0.5"), Decimal(1) / 3], 6) == "0,5; ≈0,333333"


def test_turkish_notice_localizes_numbers_but_not_categories(scenario):
    cases = build_claims().assign(amount=lambda frame: frame.index + 19.65, version=["first", "1.5", "last"] * 100)
    scenario.analyst.train(cases, "fraud", id="claim_id", algorithm="logistic-regression", standardize=True)
    scenario.analyst.score(1, cases[:2], id="claim_id")
    lines = render_text(scenario.analyst.explain(cases["claim_id"][1]), "tr").splitlines()
    assert {"20,65", "1.5"} <= set(lines)


@pytest.mark.parametrize("lang", LANGUAGES)
def test_notice_gives_consequence_of_its_day_and_current_contact(scenario, lang):
    analyst = scenario.analyst
    analyst.train(build_claims(), "fraud", id="claim_id", model="claims", max_epochs=2)
    analyst.score(1, build_claims(3), id="claim_id")
    assert format_message(lang, "notice.contact", contact=None) in render_text(analyst.explain("C-00001"), lang)
    analyst.register("claims", owner="unit", purpose="triage", contact="old desk", consequence="A person reviews it.")
    analyst.score(1, build_claims(3, first=10), id="claim_id")
    analyst.register("claims", contact="appeals desk", consequence="Payment is delayed.")
    text = render_text(analyst.explain("C-00010"), lang)
    assert [part in text for part in ("A person reviews", "appeals desk", "Payment", "old desk")] == [
        True,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("parameter", ["contact", "consequence"])
@pytest.mark.parametrize("value", [" ", "x" * 1001, 7])
def test_invalid_notice_text_is_rejected(scenario, parameter, value):
    with pytest.raises(InputError, match=parameter):
        scenario.analyst.register("claims", owner="unit", purpose="triage", **{parameter: value})
