"""A ledger that was written under scikit-learn 1.9.1, by a process that really had that version."""

import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from ledger import Ledger
from tests.support.old_libraries import run_with_libraries, skip_unavailable

RECORDING_SCRIPT = """
import numpy as np, pandas as pd
from sklearn.ensemble import GradientBoostingClassifier
from ledger import Ledger

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(300, 6)), columns=list("abcdef"))
y = (X["a"] - X["b"] + rng.normal(0, 3, 300) > 0).astype(int).rename("y")
X.assign(y=y, w=rng.integers(1, 4, 300)).to_csv("rows.csv", index_label="id")
with Ledger("ledger.db", actor="analyst") as ledger:
    ledger.fit(GradientBoostingClassifier(random_state=0, subsample=0.5, n_estimators=60), X, y, model="boosted")
    options = {"label": "y", "id": "id", "weight": "w", "holdout": 0.2, "seed": 1}
    for algorithm in ("logistic-regression", "xgboost", "lightgbm"):
        ledger.train("rows.csv", algorithm=algorithm, model=algorithm, **options)
    for run in (1, 2):
        ledger.score(run, "rows.csv", id="id", trial=True).to_csv(f"scores-{run}.csv")
"""


@pytest.fixture(scope="session")
def old_libraries(tmp_path_factory):
    """A directory with scikit-learn 1.9.1 for this Python, to put on PYTHONPATH."""
    directory = tmp_path_factory.mktemp("old_libraries")
    options = ["--python", sys.executable, "--target", directory, "--no-deps", "--only-binary", ":all:"]
    completed = subprocess.run(
        [find_uv_bin(), "pip", "install", *options, "scikit-learn==1.9.1"], capture_output=True, text=True
    )
    if completed.returncode:
        skip_unavailable(f"scikit-learn 1.9.1 cannot be installed from the package index: {completed.stderr}")
    return directory


@pytest.fixture(scope="session")
def old_directory(old_libraries, tmp_path_factory):
    directory = tmp_path_factory.mktemp("old_ledger")
    run_with_libraries(old_libraries, RECORDING_SCRIPT, directory)
    return directory


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """A directory in which environments stay cached between tests."""
    return tmp_path_factory.mktemp("shared_cache")


@pytest.fixture
def upgraded_ledger(old_directory, working_directory, home_directory, shared_cache):
    """A copy of that ledger under the installed versions. Its runs are listed in `RECORDING_SCRIPT`."""
    shutil.copytree(old_directory, working_directory, dirs_exist_ok=True, ignore=shutil.ignore_patterns("home"))
    (home_directory / "environments").symlink_to(shared_cache)
    with Ledger("ledger.db", actor="auditor") as ledger:
        yield ledger
