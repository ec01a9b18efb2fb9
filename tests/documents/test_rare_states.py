from datetime import date

import pytest

from ledger.api.results.result import format_json
from ledger.audit.flags.rules import FLAG_RULES
from ledger.audit.verification import Problem
from ledger.documents.flag_summaries import build_check
from ledger.documents.messages import LANGUAGES
from ledger.documents.record import build_record
from ledger.documents.report_builder import build_report
from ledger.documents.report_content import decode_report
from ledger.render import pages
from ledger.schema.governance_entries import FindingOpened, LedgerRestored, ModelDeployed, ModelRetired
from ledger.schema.lifecycle_entries import RunProgress
from ledger.schema.training_metadata import STOP_REASONS
from ledger.state.fiscal_calendar import Quarter
from ledger.state.run_state import build_abandoned_stop
from tests.documents.page_text import extract_text, format_message, render_text
from tests.support.histories import build_all_flags_scenario
from tests.support.scenario import LedgerScenario

PROBLEM = Problem("entry_changed", "Entry 3 is not what was recorded.", 3)
Q1 = Quarter(2027, 1, 1)


@pytest.mark.parametrize("lang", LANGUAGES)
def test_report_and_check_explain_every_flag(lang):
    view = build_all_flags_scenario().build_view(problems=(PROBLEM,))
    for document in (decode_report(format_json(build_report(view, Quarter(2028, 1, 1)))), build_check(view)):
        assert {flag["code"] for flag in document["flags"]} == set(FLAG_RULES)
        assert all(flag["message"] and flag["remedy"] for flag in document["flags"])
        text = render_text(document, lang)
        assert all(format_message(lang, f"flag.{code}.title") in text for code in FLAG_RULES)
        assert "None" not in text


@pytest.mark.parametrize("lang", LANGUAGES)
@pytest.mark.parametrize("reason", STOP_REASONS)
def test_every_stop_reason_is_named_without_claiming_inseparability(reason, lang):
    scenario = LedgerScenario()
    run = scenario.append_run(reason)
    document = build_record(scenario.build_view(), run)
    for render in (pages.render_record_page, pages.render_trained_page):
        text = extract_text(render(document, lang))
        assert format_message(lang, f"stop_reason.{reason}") in text
        assert "no linear boundary separates" not in text
        assert "hiçbir doğru" not in text


def test_run_without_stop_is_abandoned_only_when_process_is_dead():
    scenario = LedgerScenario()
    scenario.append_start()
    view = scenario.build_view()
    view.state.runs[1].progress = RunProgress(40, None, dead=False)
    live = build_record(view, 1)
    assert live["stop"] is None
    assert "No stop recorded" in render_text(live)
    view.state.runs[1].progress = RunProgress(40, None, dead=True)
    assert "Its last known epoch is 40" in render_text(build_record(view, 1))


def test_errors_at_superseded_threshold_are_marked():
    scenario = LedgerScenario()
    run = scenario.append_run()
    evaluation = scenario.append_evaluation(run)
    scenario.append_shift(run, "2027-01-04", "0.2")
    document = build_record(scenario.build_view(), run)
    assert (document["measured"]["threshold"], document["measured"]["at_threshold_in_force"]) == ("0", False)
    assert "These rows were not measured at the threshold in force" in render_text(document)
    scenario.append_shift(run, "2027-01-04", "0.3", evaluation=evaluation)
    measured = build_record(scenario.build_view(), run)["measured"]
    assert (measured["threshold"], measured["accuracy"]) == ("0.3", (8 + 65) / 100)


def test_record_omits_other_runs_and_findings_of_other_models():
    scenario = LedgerScenario()
    scenario.last_run = 7770
    first, second = scenario.append_run(), scenario.append_run()
    scenario.append_entry(ModelDeployed(model="claims", run=first, effective_on=date(2027, 1, 4), reason="pilot"))
    scenario.append_entry(ModelDeployed(model="claims", run=second, effective_on=date(2027, 1, 5), reason="secret"))
    scenario.append_entry(
        FindingOpened(finding=1, title="secret", severity="low", owner="x", due_on=date(2027, 1, 5), model="other")
    )
    document = build_record(scenario.move_to("2027-02-01").build_view(), first)
    assert document["use"][0]["until"] == "2027-01-05"
    assert "7772" not in format_json(document)
    assert "secret" not in format_json(document)


@pytest.mark.parametrize("lang", LANGUAGES)
def test_report_on_corrupt_log_withholds_lists_instead_of_emptying_them(lang):
    view = build_all_flags_scenario().build_view(problems=(PROBLEM,), log_intact=False)
    document = build_report(view, Q1)
    assert document["runs"] is None
    assert [flag["code"] for flag in document["flags"]] == [flag["code"] for flag in build_check(view)["flags"]]
    assert document["flags"][0]["code"] == "integrity_failed"
    text = render_text(decode_report(format_json(document)), lang)
    assert format_message(lang, "report.withheld") in text
    assert PROBLEM.message in text
    assert format_message(lang, "runs.none") not in text


def test_report_includes_restore_and_abandonment_recorded_after_quarter():
    scenario = LedgerScenario()
    run = scenario.append_start()
    scenario.move_to("2027-05-01").append_entry(build_abandoned_stop(last_epoch=3), run)
    scenario.append_entry(LedgerRestored(size=9, root="root", reason="disk lost"))
    scenario.append_run("abandoned")
    flags = build_report(scenario.build_view(), Q1)["flags"]
    assert [(flag["code"], flag["run"]) for flag in flags] == [("ledger_restored", None), ("run_abandoned", run)]


def test_runs_after_quarter_do_not_raise_best_of_many_in_its_report():
    scenario = LedgerScenario()
    run = scenario.append_run()
    scenario.append_evaluation(run)
    scenario.append_entry(ModelDeployed(model="claims", run=run, effective_on=date(2027, 1, 4), reason="pilot"))
    scenario.move_to("2027-04-10")
    for _ in range(6):
        scenario.append_evaluation(scenario.append_run())
    first, second = (
        {flag["code"] for flag in build_report(scenario.build_view(), Quarter(2027, number, 1))["flags"]}
        for number in (1, 2)
    )
    assert second - first == {"best_of_many", "monitoring_overdue"}


def test_inventory_counts_model_added_and_retired_in_one_quarter():
    scenario = LedgerScenario()
    for day in (5, 6):
        scenario.append_entry(
            ModelDeployed(model="claims", run=scenario.append_run(), effective_on=date(2027, 1, day), reason="pilot")
        )
    scenario.append_entry(ModelRetired(model="claims", effective_on=date(2027, 3, 31), reason="over"))
    inventory = build_report(scenario.move_to("2027-04-01").build_view(), Q1)["inventory"]
    assert [inventory[key] for key in ("opening", "added", "retired", "closing")] == [0, 1, 1, 0]


@pytest.mark.parametrize("lang", LANGUAGES)
def test_markup_and_braces_in_user_text_are_rendered_unchanged(lang):
    text = "{run} {0.x} %s <script> =1+1 $x$ | 中文"
    view = build_all_flags_scenario(text).build_view()
    for document in (build_record(view, 1), decode_report(format_json(build_report(view, Quarter(2028, 1, 1))))):
        assert render_text(document, lang).count(f"“{text}”") >= 5
