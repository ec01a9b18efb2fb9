from types import SimpleNamespace
from unittest.mock import patch

import pytest

from tests.store.conftest import address, connect, database_name, server, url  # noqa: F401


@pytest.fixture
def open_actor(connect, address):  # noqa: F811
    """A function that opens the ledger as `actor`, with the home directory and host name `machine`."""

    def open_ledger(actor, machine=None):
        with patch("platform.node", return_value=machine or actor):
            return connect(address, actor, home=machine or actor)

    return open_ledger


@pytest.fixture
def team(open_actor):
    """A ledger with an admin and a validator. The analyst's run 1 has a finding and the flag no_test_data."""
    admin, validator, analyst = map(open_actor, ("officer", "reviewer", "analyst"))
    admin.grant_role("officer", "admin", key=admin.show_key().key)
    admin.grant_role("reviewer", "validator", key=validator.show_key().key)
    analyst.declare("claims", supplier="vendor", threshold="0.5")
    analyst.shift(1, threshold="0.6", reason="capacity")
    validator.open_finding("Explain the shift", severity="low", owner="analyst", due="2999-01-01", run=1)
    return SimpleNamespace(admin=admin, validator=validator, analyst=analyst)
