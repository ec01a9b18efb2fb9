import shutil
from contextlib import chdir
from datetime import UTC, datetime

import pytest
import time_machine

from ledger import Ledger
from tests.support.data import INITIAL_PARAMETERS, write_claims_csv, write_gate_csv
from tests.support.tampering import open_on_other_machine


@pytest.fixture(scope="session")
def recorded_directory(tmp_path_factory):
    """A directory with a ledger that contains most entry kinds, and the home directory that wrote it."""
    directory = tmp_path_factory.mktemp("story")
    with chdir(directory), time_machine.travel(datetime(2026, 2, 10, 9, tzinfo=UTC)):
        analyst, reviewer = (Ledger("ledger.db", actor=actor, home="home") for actor in ("analyst", "reviewer"))
        with analyst, reviewer:
            analyst.init(timezone="UTC")
            analyst.train(write_gate_csv(directory, "xor"), "truth", stop_at_epoch=14, **INITIAL_PARAMETERS)
            analyst.shift(1, threshold="0.05", reason="first shift")
            analyst.register("claims", owner="Claims unit", purpose="Flag claims")
            analyst.train(
                write_claims_csv(directory, rows=60), "fraud", id="claim_id", max_epochs=3, note="about claims only"
            )
            analyst.evaluate(2, write_claims_csv(directory, "later", first=1000, rows=40), group="region")
            analyst.shift(2, threshold="7", reason="capacity fell")
            reviewer.review(2, approve=True, comment="acceptable")
            analyst.deploy(2)
            analyst.declare("vendor", supplier="A supplier", threshold="0.5")
            analyst.shift(1, threshold="0.15", reason="second shift")
            reviewer.open_finding("Measure again", severity="low", owner="analyst", due="2026-06-30", run=2)
            reviewer.reproduce(2)
            report = reviewer.report("2026Q1", issue=True)
            report.save("report.html")
            report.save("report.json")
            reviewer.checkpoint("kept.checkpoint")
            analyst.shift(3, threshold="0.6", reason="last word")
    return directory


@pytest.fixture
def analyst(recorded_directory, working_directory, home_directory, analyst_ledger):
    """A copy of the recorded ledger in the current directory, on a machine that has cached its latest checkpoint."""
    shutil.copytree(recorded_directory, working_directory, dirs_exist_ok=True, ignore=shutil.ignore_patterns("home"))
    shutil.copytree(recorded_directory / "home" / "keys", home_directory / "keys")
    analyst_ledger.list_runs()
    return analyst_ledger


@pytest.fixture
def auditor(analyst):
    """The same file, on a machine with no cached checkpoint."""
    with open_on_other_machine() as ledger:
        yield ledger
