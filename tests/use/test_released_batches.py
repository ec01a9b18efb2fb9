import shutil
from pathlib import Path

from ledger import Ledger


def test_format_1_batch_is_judged_and_reported(working_directory):
    shutil.copy(Path(__file__).parents[1] / "frozen" / "format_1" / "ledger.db", working_directory)
    with Ledger("ledger.db", actor="auditor") as ledger:
        flags = [flag for flag in ledger.check().flags if flag.code == "scored_unapproved"]
        totals = ledger.report("2026Q4").scored
    assert [(flag.run, flag.evidence["case_count"]) for flag in flags] == [(2, 80)]
    assert [(total.run, total.status, total.case_count) for total in totals] == [(2, "shared_account", 80)]
