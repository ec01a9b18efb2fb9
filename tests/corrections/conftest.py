"""Fixtures for voids and attachments. Those that depend on `address` run on SQLite and on PostgreSQL."""

from unittest.mock import patch

import pytest

from tests.store.conftest import address, connect, database_name, server, url  # noqa: F401
from tests.support.data import build_separable_claims
from tests.support.scenario import open_scenario


@pytest.fixture
def analyst(address, connect):  # noqa: F811
    """The actor who trained run 1 of the model "claims"."""
    ledger = connect(address)
    ledger.train(build_separable_claims(0, 60), "fraud", features=["risk", "amount"], id="id", model="claims")
    return ledger


@pytest.fixture
def reviewer(analyst, address, connect):  # noqa: F811
    """An independent actor on another host."""
    with patch("platform.node", return_value="desk-2"):
        return connect(address, "reviewer")


@pytest.fixture
def scenario(working_directory):
    """An SQLite ledger on a controlled clock, with run 1 trained on 2027-01-10."""
    with open_scenario(working_directory) as ledger_scenario:
        ledger_scenario.train_run()
        yield ledger_scenario
