"""`reproduce --recorded-environment`, with real environments."""

import copy
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import sklearn
from sklearn.linear_model import LinearRegression
from uv import find_uv_bin

from ledger import Ledger, UnavailableError, reproduce_bundle
from ledger.actions import backend_runner
from ledger.audit import environment_cache
from ledger.audit.environment_cache import EnvironmentSpec, ensure_environment
from ledger.audit.recorded_environment import build_environment_spec
from ledger.core.software_versions import get_software_versions
from ledger.schema.lifecycle_entries import RunStarted
from ledger.schema.training_metadata import InitialState
from tests.support.old_libraries import REPOSITORY, skip_unavailable

CURRENT_PYTHON = "{}.{}".format(*sys.version_info)
SMALL_SPEC = EnvironmentSpec(CURRENT_PYTHON, ("threadpoolctl",))
STARTED = RunStarted(
    model="model",
    algorithm="linear-regression",
    source="fit",
    task="regression",
    start=InitialState(learning_rate_basis="unknown", weights_basis="unknown"),
    software={"python": "3.11.7", "scikit-learn": "1.9.1", "numpy": "2.4.6", "scipy": "1.17.1", "pandas": "3.1.2"},
)


def list_replay_flags(ledger):
    return [(flag.code, flag.run) for flag in ledger.check().flags if flag.code.startswith("replay_")]


def fit_with_claimed_versions(ledger, monkeypatch, versions):
    """Record run 1, whose start entry claims `versions`."""
    monkeypatch.setattr(backend_runner, "get_software_versions", lambda: get_software_versions() | versions)
    ledger.fit(LinearRegression(), np.arange(12.0).reshape(6, 2) ** 2, np.arange(6.0))


def forbid_uv(monkeypatch):
    monkeypatch.setattr(environment_cache, "_run_uv", lambda *arguments: pytest.fail("uv was called"))


def test_gradient_boosting_differs_after_upgrade_and_is_identical_in_recorded_environment(upgraded_ledger, monkeypatch):
    with monkeypatch.context() as without_uv:
        forbid_uv(without_uv)
        replay = upgraded_ledger.reproduce(1)
    assert (replay.verdict, replay.software["scikit-learn"]) == ("differs", sklearn.__version__)
    assert "--recorded-environment" in replay.detail
    assert list_replay_flags(upgraded_ledger) == [("replay_environment_changed", 1)]

    replay = upgraded_ledger.reproduce(1, recorded_environment=True)
    assert (replay.verdict, replay.recorded_environment, replay.environment) == ("identical", True, {})
    assert replay.software["scikit-learn"] == "1.9.1"
    assert list_replay_flags(upgraded_ledger) == []
    assert upgraded_ledger.record(1).replays[-1].software == replay.software
    assert "The environment was built from the run's record" in upgraded_ledger.record(1).to_markdown()

    forbid_uv(monkeypatch)  # The environment is cached now.
    upgraded_ledger.export(2, "run-2.zip")
    replay = reproduce_bundle("run-2.zip", recorded_environment=True)
    assert (replay.verdict, replay.software["scikit-learn"]) == ("identical", "1.9.1")
    assert upgraded_ledger.verify().ok


@pytest.mark.parametrize(("run", "library"), [(3, "xgboost"), (4, "lightgbm")])
def test_booster_is_identical_in_recorded_environment(upgraded_ledger, run, library):
    replay = upgraded_ledger.reproduce(run, recorded_environment=True)
    assert (replay.verdict, replay.recorded_environment) == ("identical", True), replay.detail
    assert replay.software[library] == upgraded_ledger.record(run).software[library]


def test_frozen_estimator_runs_replay_in_python_3_11(old_libraries, working_directory):
    if subprocess.run([find_uv_bin(), "python", "find", "--no-project", "3.11"], capture_output=True).returncode:
        skip_unavailable("Python 3.11 is not installed.")
    shutil.copyfile(REPOSITORY / "tests/frozen/format_1/ledger.db", "ledger.db")
    with Ledger("ledger.db", actor="auditor") as ledger:
        replays = ledger.reproduce_all(recorded_environment=True).results
    assert [replay.recorded_environment for replay in replays[:4]] == [None, None, True, True]
    for replay in replays[2:4]:
        assert replay.verdict in ("identical", "within_tolerance"), replay.detail  # It depends on the CPU.
        assert replay.software["python"].startswith("3.11.")
        assert (replay.software["scikit-learn"], replay.software["numpy"]) == ("1.9.1", "2.4.6")


def test_worker_imports_only_modules_that_ruff_checks_for_python_3_11():
    script = (
        "import runpy, sys; runpy.run_path('ledger/backends/replay_worker.py')['install_package']();"
        "import ledger.backends.sklearn.refit, ledger.backends.inputs.input_codec, ledger.core.software_versions;"
        "print(*(module.__file__ for name, module in list(sys.modules.items()) if name.startswith('ledger.')))"
    )
    output = subprocess.check_output([sys.executable, "-I", "-c", script], cwd=REPOSITORY, text=True)
    imported_paths = {
        Path(path).relative_to(REPOSITORY).with_suffix("").as_posix()
        for path in output.split()
        if "__init__" not in path
    }
    portable_paths = set()
    for pattern in tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["ruff"][
        "per-file-target-version"
    ]:
        directory, _, names = pattern.removesuffix(".py").rpartition("/")
        portable_paths |= {f"{directory}/{name}" for name in names.strip("{}").split(",")}
    assert "ledger/backends/sklearn/fingerprint" in imported_paths
    assert imported_paths <= portable_paths


def test_matching_versions_need_no_environment(analyst_ledger, monkeypatch):
    forbid_uv(monkeypatch)
    fit_with_claimed_versions(analyst_ledger, monkeypatch, {"python": f"{CURRENT_PYTHON}.999", "torch": "1.0"})
    replay = analyst_ledger.reproduce(1, recorded_environment=True)
    assert (replay.verdict, replay.recorded_environment) == ("identical", None)


@pytest.mark.parametrize(
    ("versions", "expected_text"),
    [
        ({"python": "3.99.0"}, "Python 3.99 is not available"),
        ({"python": "3.8.1"}, "'3.8.1', is not 3.11 or a later"),
        ({"python": "/bin/sh"}, "'/bin/sh', is not 3.11 or a later"),
        ({"numpy": "2.0 --no-binary :all:"}, "version of numpy"),
        ({"numpy": "1.26.4"}, "numpy==1.26.4"),  # It has a source distribution, and no wheel for this Python.
    ],
)
def test_unavailable_environment_is_recorded_with_its_cause(
    old_libraries, analyst_ledger, home_directory, monkeypatch, versions, expected_text
):
    fit_with_claimed_versions(analyst_ledger, monkeypatch, versions)
    analyst_ledger.reproduce(1, recorded_environment=True)
    (replay,) = analyst_ledger.record(1).replays
    assert (replay.verdict, replay.software) == ("cannot_replay", None)
    assert expected_text in replay.detail
    assert not list(home_directory.glob("environments/*"))


def test_record_cannot_name_a_package():
    started = copy.replace(STARTED, software=STARTED.software | {"requests": "2.0", "torch": "2.0", "xgboost": "3.0"})
    assert build_environment_spec(started) == build_environment_spec(STARTED)
    assert build_environment_spec(started).python == "3.11"


@pytest.mark.parametrize(
    "version", ["", "1.9.*", "1.9.1\n", "1.9.1,<2", "1.9.1; os_name", "1.9.1+local", "١.٩", "@ ./x"]
)
def test_version_must_be_plain(version):
    with pytest.raises(UnavailableError, match="version of scipy"):
        build_environment_spec(copy.replace(STARTED, software=STARTED.software | {"scipy": version}))


def test_concurrent_builds_leave_one_working_environment(old_libraries, home_directory):
    with ThreadPoolExecutor(3) as executor:
        (python,) = set(executor.map(ensure_environment, [SMALL_SPEC] * 3, [home_directory] * 3))
    subprocess.run([python, "-I", "-c", "import threadpoolctl"], check=True)
    assert len(list(home_directory.glob("environments/*"))) == 1

    python.unlink()  # As after the base interpreter is uninstalled.
    assert ensure_environment(SMALL_SPEC, home_directory).exists()


def test_interrupted_build_leaves_no_environment(home_directory, monkeypatch):
    run_uv = environment_cache._run_uv

    def interrupt_installation(arguments, working_directory):
        if "install" in arguments:
            raise KeyboardInterrupt
        return run_uv(arguments, working_directory)

    monkeypatch.setattr(environment_cache, "_run_uv", interrupt_installation)
    with pytest.raises(KeyboardInterrupt):
        ensure_environment(SMALL_SPEC, home_directory)
    assert not list(home_directory.glob("environments/*"))
