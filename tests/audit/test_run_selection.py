"""A report or a check of the selected runs equals that of all runs."""

import copy

import pytest

from ledger.audit.run_selection import RunSelection
from ledger.documents.flag_summaries import collect_open_flags
from ledger.documents.report_builder import build_report
from ledger.schema.governance_entries import Policy
from ledger.schema.run_entries import RunEvaluated
from ledger.state.fiscal_calendar import Quarter
from tests.support.scenario import open_scenario


@pytest.mark.parametrize(
    ("day", "keeps_every_run"), [("2027-08-02", False), ("2027-04-20", False), ("2026-04-20", True)]
)
def test_selection_changes_no_report_and_no_flag(working_directory, monkeypatch, day, keeps_every_run):
    with open_scenario(working_directory) as scenario:
        runs = [scenario.declare_run(model) for model in ("claims", "other") * 5]
        trainer = scenario.open_ledger("second analyst", host="desk-9")
        for start in ("2027-03-31T23:30", "2027-04-01T00:30", "2027-05-02"):
            scenario.move_to(start)
            trainer.declare("claims", supplier="supplier", threshold=0)
            scenario.train_validated_run()
        scenario.approve_and_deploy(runs[2])
        scenario.open_finding("2027-06-01", run=runs[3])
        scenario.shift(runs[4])
        scenario.move_to(day)
        scenario.declare_run()
        scenario.move_to("2027-10-05")
        scenario.approve_and_deploy(runs[6])
        session = scenario.reviewer._session
        session.read_audited_view()  # So that each view has the same cached checkpoint.
        full_view = session.read_audited_view()
        for quarter in ("2027Q1", "2027Q2", "2027Q3", "2027Q4", None):
            view = session.read_audited_view(selection=RunSelection(quarter))
            view = copy.replace(view, now=full_view.now)
            assert collect_open_flags(view) == collect_open_flags(full_view)
            if quarter:
                period = Quarter.parse(quarter, 1)
                with monkeypatch.context() as patch:
                    patch.setattr(RunSelection, "contains_entry", lambda *_: True)
                    expected = build_report(full_view, period)
                assert build_report(view, period) == expected
        assert (len(view.state.runs) == len(full_view.state.runs)) is keeps_every_run


def test_unselected_runs_count_as_uses_of_test_set(working_directory):
    with open_scenario(working_directory) as scenario:
        runs = [scenario.train_run(holdout="0.2", seed=1) for _ in range(Policy().runs_per_test_set + 1)]
        scenario.approve_and_deploy(runs[0])
        view = scenario.reviewer._session.read_audited_view(selection=RunSelection(None))
        assert list(view.state.runs) == [1]
        quarter_view = scenario.reviewer._session.read_audited_view(selection=RunSelection("2027Q1"))
        assert [len(run.list_entries(RunEvaluated)) for run in quarter_view.state.runs.values()] == [1, 0, 0, 0, 0, 0]
        assert [flag.details["runs"] for flag in collect_open_flags(view) if flag.code == "best_of_many"] == [len(runs)]
        flags = scenario.move_to("2027-04-02").reviewer.report("2027Q2").flags
        assert [(flag.status, flag.opened_on) for flag in flags if flag.code == "best_of_many"] == [
            ("carried_over", "2027-01-10")
        ]


def test_report_lists_test_set_reuse_that_opened_and_closed_in_quarter(working_directory):
    with open_scenario(working_directory) as scenario:
        scenario.approve_and_deploy(scenario.train_run(holdout="0.2", seed=1))
        for _ in range(Policy().runs_per_test_set):
            scenario.train_run(holdout="0.2", seed=1)
        scenario.move_to("2027-02-01").reviewer.retire("claims", reason="replaced")
        closed_flags = scenario.move_to("2027-04-02").reviewer.report("2027Q1").closed_flags
        assert [flag.closure.cause for flag in closed_flags if flag.code == "best_of_many"] == ["retired"]
