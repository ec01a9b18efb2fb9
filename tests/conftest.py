import gc
import os
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import HealthCheck, settings

lazy from ledger import Ledger

# An idle thread otherwise spins, which slows a booster's fit tenfold while other test processes use the cores.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Keep the garbage collector from traversing the imported libraries and the collected tests again and again."""
    gc.set_threshold(100_000, 50, 100)


@pytest.fixture(autouse=True)
def home_directory(tmp_path_factory, monkeypatch):
    """A temporary TRAINLEDGER_HOME, so that no test touches the real user's keys or cached checkpoints."""
    directory = Path(mkdtemp(dir=tmp_path_factory.getbasetemp()))  # `mktemp` would list every earlier directory.
    monkeypatch.setenv("TRAINLEDGER_HOME", str(directory))
    monkeypatch.delenv("TRAINLEDGER_DB", raising=False)
    monkeypatch.delenv("TRAINLEDGER_ACTOR", raising=False)
    return directory


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """An empty current directory, so that no test writes into the checkout."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def analyst_ledger(working_directory):
    """ledger.db, which does not exist yet, opened as the actor "analyst"."""
    with Ledger("ledger.db", actor="analyst") as ledger:
        yield ledger
