"""Refits a run in a worker process that has the Python minor version and the library versions of its record."""

import pickle
import subprocess
from pathlib import Path

import msgspec

from ledger.audit.environment_cache import EnvironmentSpec, ensure_environment
from ledger.backends import replay_worker
from ledger.backends.base import Refit
from ledger.backends.inputs.input_codec import dump_inputs
from ledger.backends.inputs.training_data import TrainingData
from ledger.backends.registry import get_backend
from ledger.core.redaction import redact_secrets
from ledger.core.software_versions import get_distribution, is_plain_version, parse_minor_version
from ledger.errors import UnavailableError
from ledger.schema.lifecycle_entries import RunStarted
from ledger.schema.training_metadata import Comparison

MIN_PYTHON = (3, 11)
# What the worker itself imports. These do not affect a result, and no run records their versions.
_WORKER_REQUIREMENTS = ("msgspec", "threadpoolctl>=3.8")
_PICKLE_PROTOCOL = 5  # The highest that `MIN_PYTHON` reads.


def build_environment_spec(started: RunStarted) -> EnvironmentSpec:
    """Return the environment of the run `started`. The record supplies only versions, and never a package name.

    Raises:
        UnavailableError: A recorded version is not a plain version, or its Python is too old.
    """
    software = started.software
    python = parse_minor_version(software.get("python"))
    if python is None or python < MIN_PYTHON:
        raise UnavailableError(f"The recorded Python, {software.get('python')!r:.60}, is not 3.11 or a later release.")
    requirements = []
    # pandas keeps text in Arrow arrays if it can import pyarrow.
    for name in (*get_backend(started).libraries, *({"pyarrow"} & software.keys())):
        version, distribution = software.get(name), get_distribution(name)
        if version is not None and not is_plain_version(version):
            raise UnavailableError(f"The recorded version of {name}, {version!r:.60}, is not that of a release.")
        requirements.append(distribution if version is None else f"{distribution}=={version}")
    return EnvironmentSpec("{}.{}".format(*python), (*requirements, *_WORKER_REQUIREMENTS))


def refit_in_recorded_environment(
    started: RunStarted, refit: Refit, data: TrainingData, home_directory: Path | None
) -> tuple[Comparison, dict[str, str]]:
    """Call `refit` on `data` in the environment of the run `started`, which is cached in `home_directory`.

    Returns:
        The comparison, and the software versions that the worker reports. If the environment cannot be built or the
        worker fails, the verdict is "cannot_replay" and there are no versions.
    """
    try:
        python = ensure_environment(build_environment_spec(started), home_directory)
        return _run_worker(python, refit, data)
    except UnavailableError as error:
        return Comparison(verdict="cannot_replay", detail=f"The recorded environment cannot be used. {error}"), {}


def _run_worker(python: Path, refit: Refit, data: TrainingData) -> tuple[Comparison, dict[str, str]]:
    # Arrays are not pickled, because a pickle of one NumPy or pandas release may not load in another.
    packed_arrays = dump_inputs(*data.to_arrays()), dump_inputs(data.get_sample_weight(), None)
    request = pickle.dumps((refit, *packed_arrays), _PICKLE_PROTOCOL)
    try:
        # -I keeps PYTHONPATH, the user's site-packages and the script's directory out of `sys.path`.
        completed = subprocess.run([python, "-I", replay_worker.__file__], input=request, capture_output=True)
    except OSError as error:
        cause = error.strerror
    else:
        if not completed.returncode:
            return msgspec.json.decode(completed.stdout, type=tuple[Comparison, dict[str, str]])
        last_line = completed.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        cause = f"exit code {completed.returncode}; {redact_secrets(last_line)[:300] or 'no message'}"
    raise UnavailableError(
        f"Its worker failed ({cause}). To build it again, delete environments/{python.parents[1].name} "
        "in the trainledger home directory."
    )
