"""Helpers for scenarios on either database."""

from unittest.mock import patch

from click.testing import CliRunner

from ledger import Ledger
from ledger.cli.framework import cli
from tests.support.scenario import LedgerScenario


class AddressScenario(LedgerScenario):
    """A scenario on the SQLite or PostgreSQL ledger at `address`."""

    def __init__(self, address):
        super().__init__("2027-01-10")
        self.address = address

    def open_ledger(self, actor, host="desk-3", home="home"):
        with patch("platform.node", return_value=host):
            ledger = Ledger(self.address, actor=actor, home=self.directory / home)
        return self._exit_stack.enter_context(ledger)

    def run_command(self, *arguments):
        """Run the CLI in this process, which has the scenario's clock, and return its exit code."""
        return CliRunner().invoke(cli, ["--db", self.address, *arguments], catch_exceptions=False).exit_code


def append_unchecked(ledger, body):
    """Append `body` as the released version did: without the action's independence check or cap."""
    with ledger._session.open_writer() as writer:
        writer.append(body)
