import shutil

import pytest

from tests.monitoring.monitoring_support import train_model
from tests.support.scenario import open_scenario


@pytest.fixture(scope="session")
def deployed_directory(tmp_path_factory):
    with open_scenario(tmp_path_factory.mktemp("deployed")) as scenario:
        scenario.approve_and_deploy(train_model(scenario, algorithm="perceptron", max_epochs=5))
        scenario.analyst.register("claims", owner="claims unit", purpose="triage", limits=["recall>=0.6"])
    return scenario.directory


@pytest.fixture
def scenario(deployed_directory, working_directory):
    """A scenario in which run 1 of "claims" is in use, with a limit on recall."""
    shutil.copytree(deployed_directory, working_directory, dirs_exist_ok=True)
    with open_scenario(working_directory) as scenario:
        yield scenario
