from collections import defaultdict

from ledger.audit.verification import Problem
from ledger.documents.report_builder import build_report
from ledger.render.block_formatter import BlockFormatter
from ledger.render.report_workbook import SHEET_ROWS, load_sheet_layouts
from ledger.schema.imported_runs import ImportedStart, ImportedStop
from ledger.state.fiscal_calendar import Quarter
from tests.support.data import build_claims, build_separable_claims
from tests.support.histories import build_all_flags_scenario
from tests.support.scenario import LedgerScenario, open_scenario


def has_path(item, path):
    for name in path.split("."):
        if not hasattr(item, name):
            return False
        item = getattr(item, name)
    return True


def test_every_workbook_column_names_an_attribute(issued_report, year_directory, tmp_path, analyst_ledger):
    """A misspelled path would give empty cells, and no error."""
    run = analyst_ledger.train(build_claims(), "amount", algorithm="linear-regression", holdout="0.2", seed=1)
    analyst_ledger.deploy(run, without_approval=True, reason="pilot")
    analyst_ledger.void(analyst_ledger.attach(run, __file__).entry, reason="wrong file")
    reports = [analyst_ledger.report("2027Q1")]
    history = LedgerScenario()
    imported = ImportedStart(system="mlflow", store="mlflow.db", run_id="a1", experiment="claims")
    history.append_run(imported=imported, stop={"imported": ImportedStop(status="FINISHED")})
    reports.append(build_report(history.build_view(), Quarter(2027, 1, 1)))
    view = build_all_flags_scenario().build_view(problems=(Problem("entry_changed", "Entry 3 differs.", 3),))
    reports.append(build_report(view, Quarter(2028, 1, 1)))
    with open_scenario(year_directory, "2028-01-10") as scenario:
        reports += [scenario.analyst.report(f"2027Q{number}") for number in (1, 2, 3)]
    (tmp_path / "monitored").mkdir()
    with open_scenario(tmp_path / "monitored", "2027-03-01") as scenario:
        scenario.approve_and_deploy(scenario.train_run())
        scenario.analyst.score("claims", cases := build_separable_claims(1), id="id")
        scenario.analyst.report("2027Q1", issue=True)
        scenario.analyst.outcomes("claims", cases[["id", "fraud"]])
        reports.append(scenario.analyst.report("2027Q1"))
    rows_by_sheet = defaultdict(list)
    for report in reports:
        for name, list_rows in SHEET_ROWS.items():
            rows_by_sheet[name] += list_rows(report, BlockFormatter()) or []
    unresolved_paths = [
        (layout.name, path)
        for layout in load_sheet_layouts()
        for path in layout.columns.values()
        if not any(has_path(row, path) for row in rows_by_sheet[layout.name])
    ]
    assert unresolved_paths == []
