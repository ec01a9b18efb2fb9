"""Fixtures for the commands that apply a trained run to new rows."""

import pytest

from tests.support.data import write_claims_csv


@pytest.fixture
def claims_run(analyst_ledger, working_directory):
    return analyst_ledger.train(
        write_claims_csv(working_directory), "fraud", id="claim_id", standardize=True, stop_at_epoch=10
    )


@pytest.fixture
def inference_csv(working_directory):
    return write_claims_csv(working_directory, "inference", first=381, rows=300)
