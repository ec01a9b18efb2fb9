"""`score`: output files and the choice of run."""

import openpyxl
import pandas as pd
import pytest

from ledger import LedgerError, RuleError
from tests.support.data import INITIAL_PARAMETERS, write_gate_csv


def test_identifier_stays_text_in_spreadsheet(analyst_ledger, working_directory):
    analyst_ledger.train(write_gate_csv(working_directory, "and"), "truth", **INITIAL_PARAMETERS)
    analyst_ledger.score_to_file(
        1, pd.DataFrame({"id": ["=1+1", "007"], "a": [1, 0], "b": [1, 0]}), "out.xlsx", id="id"
    )
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert [cell.value for cell in sheet[1]] == ["id", "score", "threshold", "decision"]
    assert [(row[0].value, row[0].data_type, row[3].value) for row in sheet[2:3]] == [("=1+1", "s", 1), ("007", "s", 0)]


@pytest.mark.parametrize("output", ["inference.csv", "missing/out.csv", "out.docx"])
def test_batch_is_not_recorded_when_output_fails(analyst_ledger, claims_run, inference_csv, output):
    before = inference_csv.read_bytes()
    with pytest.raises(LedgerError):
        analyst_ledger.score_to_file(claims_run, inference_csv, output)
    assert (analyst_ledger.record(claims_run).scored_batches, inference_csv.read_bytes()) == ([], before)


def test_model_name_selects_deployed_run(analyst_ledger, claims_run, inference_csv):
    with pytest.raises(RuleError, match="in use"):
        analyst_ledger.score("claims", inference_csv)
    analyst_ledger.train(inference_csv, "fraud", model="Claims", id="claim_id", stop_at_epoch=1)
    analyst_ledger.deploy(1, without_approval=True, reason="pilot")
    assert analyst_ledger.score_to_file("CLAIMS", inference_csv, "out.parquet").run == 1
    assert len(pd.read_parquet("out.parquet")) == 300
