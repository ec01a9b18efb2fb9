from unittest.mock import patch

import pytest
import time_machine
from sklearn.linear_model import LogisticRegression

from ledger.store.postgres import PostgresDatabase
from ledger.store.sqlite import SQLiteDatabase
from tests.store.conftest import address, connect, database_name, server, url  # noqa: F401
from tests.support.data import build_separable_claims
from tests.support.scenario import parse_timestamp


class UseScenario:
    """A ledger on a controlled clock. `alias` is another name on the trainer's OS account and host."""

    def __init__(self, open_ledger, clock):
        self._clock, self._options = clock, {"id": "id"}
        self.trainer, self.alias = open_ledger("trainer", "desk-1"), open_ledger("alias", "desk-1")
        self.reviewer = open_ledger("reviewer", "desk-2")
        self.trainer.init(timezone="UTC")

    def move_to(self, day):
        self._clock.move_to(parse_timestamp(day))

    def add_run(self, source="declare"):
        """Record a run of the model "claims", and return its number."""
        claims = build_separable_claims(0, rows=40)
        if source == "train":
            return self.trainer.train(claims, "fraud", features=["risk", "amount"], id="id", model="claims").number
        if source == "fit":
            return self.trainer.fit(LogisticRegression(), claims[["risk"]], claims["fraud"], model="claims").number
        self._options["scores"] = "amount"
        if source == "track":
            with self.trainer.track("claims") as live:
                live.stop("converged")
            return 1
        return self.trainer.declare("claims", supplier="vendor", threshold="0.5").number

    def add_deployed_run(self, source="declare"):
        run = self.add_run(source)
        self.approve(run)
        self.trainer.deploy(run)
        return run

    def approve(self, run=1, **options):
        return self.reviewer.review(run, approve=True, comment="errors are acceptable", **options)

    def reject(self, run=1):
        return self.reviewer.review(run, approve=False, comment="too many errors")

    def shift(self, threshold="0.01", run=1, **options):
        return self.trainer.shift(run, threshold=threshold, reason="capacity", **options)

    def score(self, run=1, rows=10, **options):
        claims = build_separable_claims(1, rows=rows)
        return self.trainer.score_to_file(run, claims, "decisions.csv", **self._options, **options)

    def list_flags(self, code):
        return [flag for flag in self.reviewer.check().flags if flag.code == code]

    def list_statuses(self, run=1):
        return [batch.status for batch in self.reviewer.record(run).scored_batches]


@pytest.fixture
def scenario(address, connect, monkeypatch):  # noqa: F811
    """A scenario on each database, on 4 January 2027. PostgreSQL reads the process's clock instead of the server's."""
    monkeypatch.setattr(PostgresDatabase, "get_current_time", SQLiteDatabase.get_current_time)

    def open_ledger(actor, host):
        with patch("platform.node", return_value=host):
            return connect(address, actor)

    with time_machine.travel(parse_timestamp("2027-01-04"), tick=False) as clock:
        yield UseScenario(open_ledger, clock)
