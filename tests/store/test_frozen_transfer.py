import shutil

from tests.frozen.test_format_2 import FIXTURE_DIRECTORY, KEPT_FILES, LOG_SIZE, ROOT, TSA_ROOT_PATH
from tests.store.postgres_server import execute_on_server
from tests.support.helpers import execute_sql

ROW_COUNTS = {"runs": 25, "single_decisions": 8, "outcomes": 1, "threshold_shifts": 2, "subject_erasures": 2}


def test_frozen_format_2_ledger_copies_to_postgres_and_back(url, connect):
    connect(shutil.copyfile(FIXTURE_DIRECTORY / "ledger.db", "source.db")).copy(url)
    server_ledger = connect(url)
    result = server_ledger.verify(against=KEPT_FILES, tsa_root=TSA_ROOT_PATH)
    assert (result.problems, result.checkpoint.size, result.checkpoint.root) == ([], LOG_SIZE, ROOT)
    assert {view: len(execute_on_server(url, f"TABLE {view}")) for view in ROW_COUNTS} == ROW_COUNTS
    server_ledger.copy("back.db")
    for query in ("SELECT * FROM entries ORDER BY number", "SELECT * FROM blobs ORDER BY sha256, chunk"):
        assert execute_sql("back.db", query) == execute_sql("source.db", query)
