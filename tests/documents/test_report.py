import time
from datetime import date
from io import BytesIO

import openpyxl
import pytest
import time_machine

from ledger import RuleError
from ledger.documents.messages import LANGUAGES
from ledger.state.fiscal_calendar import Quarter
from tests.support.data import build_gate, write_claims_csv
from tests.support.scenario import set_clock


def get_codes(flags, status=None):
    return {flag["code"] for flag in flags if status in (None, flag["status"])}


def test_opening_inventory_equals_previous_closing_inventory(year_ledger):
    inventories = [year_ledger.report(f"2027Q{number}")["inventory"] for number in (1, 2, 3, 4)]
    counts = [[inventory[key] for key in ("opening", "added", "retired", "closing")] for inventory in inventories]
    assert counts == [[0, 1, 0, 1], [1, 0, 0, 1], [1, 0, 0, 1], [1, 0, 1, 0]]
    assert [inventory["models"][0]["run"] for inventory in inventories] == [1, 1, 3, None]


def test_flag_is_new_then_carried_over_then_closed(year_ledger):
    first, second, third = (year_ledger.report(f"2027Q{number}") for number in (1, 2, 3))
    assert "in_use_not_converged" in get_codes(first["flags"], "new")
    assert "in_use_not_converged" in get_codes(second["flags"], "carried_over")
    assert {"finding_overdue", "shift_backdated", "drift"} <= get_codes(second["flags"], "new")
    assert {"in_use_not_converged", "finding_overdue"} <= get_codes(third["closed_flags"]) - get_codes(third["flags"])


def test_report_lists_backdated_shift_as_restatement(year_ledger, issued_report):
    assert year_ledger.report("2027Q1", at=issued_report["checkpoint"]["size"]).to_json() == issued_report.to_json()
    assert issued_report["threshold_shifts"] == []
    for period in ("2027Q1", "2027Q2"):
        report = year_ledger.report(period)
        assert [(change["run"], change["restates"]) for change in report["restatements"]] == [(1, ["2027Q1"])]
        assert [shift["days_backdated"] for shift in report["threshold_shifts"]] == [28]
        assert "shift_backdated" in get_codes(report["flags"])
    assert year_ledger.report("2027Q3")["restatements"] == []


def test_report_shows_root_of_last_issued_report(year_ledger, issued_report):
    assert issued_report["checkpoint"]["root"] in year_ledger.report("2027Q2").to_markdown()


def test_quarter_without_evaluation_has_no_performance(year_ledger):
    (first,), (second,) = (year_ledger.report(period)["performance"] for period in ("2027Q1", "2027Q2"))
    assert first["previous"] is None
    assert second["previous"] == first["current"]
    assert second["current"]["largest_drift"]["column"] == "amount"
    assert "errors in use are not measured" in year_ledger.report("2027Q1").to_markdown()


def test_quarter_ends_at_midnight_in_ledger_timezone(analyst_ledger, monkeypatch):
    for timestamp in ("2027-03-31T20:59:59.999Z", "2027-03-31T21:00:00.001Z"):
        with set_clock(timestamp):
            analyst_ledger.train(build_gate("and"), "fraud")
    outputs = set()
    with set_clock("2027-04-05"):
        for timezone in ("Pacific/Kiritimati", "UTC", "America/Los_Angeles"):
            with monkeypatch.context() as patch:
                patch.setenv("TZ", timezone)
                time.tzset()
                first, second = analyst_ledger.report("2027Q1"), analyst_ledger.report("2027Q2")
                outputs.add((first.to_json(), first.to_markdown(), second.to_markdown()))
            time.tzset()
    assert len(outputs) == 1
    assert [[run["run"] for run in report["runs"]] for report in (first, second)] == [[1], [2]]
    assert (first["finished"], second["finished"]) == (True, False)
    assert "unfinished" in second.to_markdown()


def test_erasure_leaves_past_report_unchanged(analyst_ledger):
    analyst_ledger.train(build_gate("and"), "fraud")
    analyst_ledger.evaluate(1, build_gate("and"), group="early")
    analyst_ledger.deploy(1, without_approval=True, reason="pilot")
    with set_clock("2027-04-05"):
        before = analyst_ledger.report("2027Q1").to_dict()
        analyst_ledger.erase(1, reason="retention", with_model=True)
        after = analyst_ledger.report("2027Q1").to_dict()
    assert {key for key in before if before[key] != after[key]} == {"checkpoint", "verification"}


@pytest.mark.parametrize("lang", LANGUAGES)
def test_workbook_lists_runs_that_page_truncates(analyst_ledger, tmp_path, lang):
    for _ in range(33):
        analyst_ledger.declare("=1+1", supplier="vendor", threshold="0.5")
    report = analyst_ledger.report("2027Q1", lang=lang)
    assert {"en": "30 of 33", "tr": "33 satırdan 30"}[lang] in report.to_markdown()
    sheets = openpyxl.load_workbook(BytesIO(report.save(tmp_path / "report.xlsx").read_bytes()))
    rows = list(sheets[{"en": "Runs", "tr": "Eğitimler"}[lang]].values)
    assert [row[:2] for row in rows[1:]] == [(number, "=1+1") for number in range(1, 34)]


@pytest.mark.parametrize("lang", LANGUAGES)
@pytest.mark.parametrize("period", ["2026Q4", "2027Q1", "2027Q2", "2027Q3", "2027Q4", "2028Q1", "2028Q3"])
def test_report_prints_no_missing_value(year_ledger, tmp_path, period, lang):
    report = year_ledger.report(period, lang=lang)
    assert "None" not in report.to_markdown()
    assert period in str(list(openpyxl.load_workbook(report.save(tmp_path / "r.xlsx")).worksheets[0].values))


def test_flag_raised_and_cleared_within_quarter_is_listed_as_closed(analyst_ledger):
    with time_machine.travel("2027-01-10T12:00Z") as clock:
        analyst_ledger.train(build_gate("and"), "fraud", model="claims")
        analyst_ledger.deploy(1, without_approval=True, reason="pilot")
        clock.move_to("2027-03-30T12:00Z")
        analyst_ledger.retire("claims", reason="pilot ended")
        clock.move_to("2027-07-02T12:00Z")
        first, second = analyst_ledger.report("2027Q1"), analyst_ledger.report("2027Q2")
    assert "in_use_unapproved" in get_codes(first["closed_flags"]) - get_codes(first["flags"])
    assert second["closed_flags"] == []


def test_future_quarter_cannot_be_issued(analyst_ledger):
    with pytest.raises(RuleError, match="nothing to issue"):
        analyst_ledger.report("2999Q1", issue=True)


def test_report_renders_regression_model_in_use(analyst_ledger, working_directory):
    run = analyst_ledger.train(
        write_claims_csv(working_directory), label="amount", id="claim_id", algorithm="linear-regression", holdout="0.2"
    )
    analyst_ledger.deploy(run, without_approval=True, reason="pilot")
    report = analyst_ledger.report(str(Quarter.from_date(date.fromisoformat(run["today"]), 1)))
    evaluation = report["performance"][0]["current"]
    assert evaluation["rmse"] == run["measured"]["rmse"]
    assert f"{evaluation['rmse']:,.0f}" in report.to_markdown()
