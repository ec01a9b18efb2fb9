"""Public data sets and published test vectors. They are stored outside the repository."""

import os
from pathlib import Path

import pytest

PUBLIC_DIRECTORY = Path(os.environ.get("TRAINLEDGER_PUBLIC", Path(__file__).parents[3] / "shared"))


def require_public_file(name):
    """Return the path of the file `name`, such as "data/sonar.csv", or skip the test if it is missing."""
    path = PUBLIC_DIRECTORY / name
    if not path.exists():
        pytest.skip(f"{name} is missing; set TRAINLEDGER_PUBLIC to the directory that contains it")
    return path
