"""Helpers for tests that need other installed versions than those of the test process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]


def skip_unavailable(reason):
    """Skip the test for `reason`, except in CI, which must have Python 3.11 and the package index."""
    (pytest.fail if os.environ.get("TRAINLEDGER_TEST_REQUIRE_ENVIRONMENTS") else pytest.skip)(reason)


def run_with_libraries(library_directory, script, working_directory):
    """Run `script` in a process that imports from `library_directory` first."""
    variables = {
        "PYTHONPATH": os.pathsep.join(map(str, (library_directory, REPOSITORY))),
        "TRAINLEDGER_HOME": str(working_directory / "home"),
    }
    completed = subprocess.run(
        [sys.executable, "-c", script],
        cwd=working_directory,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert completed.returncode == 0, completed.stderr
