"""Builds virtual environments with uv, and caches them in the home directory."""

import os
import platform
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from uv import find_uv_bin

from ledger.core.logger import logger
from ledger.core.redaction import redact_secrets
from ledger.errors import UnavailableError
from ledger.store.home_directory import create_private_directory, hash_to_file_name

_BUILD_PREFIX = "build-"
_STALE_BUILD_SECONDS = 24 * 3600
_MAX_MESSAGE_LENGTH = 500
_PYTHON_PATH = "Scripts/python.exe" if os.name == "nt" else "bin/python"


class EnvironmentSpec(NamedTuple):
    """A Python minor version, such as "3.11", and the requirements to install. Both go to uv, so both are validated."""

    python: str
    requirements: tuple[str, ...]


def ensure_environment(spec: EnvironmentSpec, home_directory: Path | None) -> Path:
    """Return the interpreter of the environment `spec`. Unless it is cached, it is built from the package index.

    Raises:
        UnavailableError: The Python version or a wheel is not available, or the cache cannot be written.
    """
    if home_directory is None:
        raise UnavailableError("There is no home directory to cache it in. Set TRAINLEDGER_HOME.")
    key = " ".join((platform.system(), platform.machine(), spec.python, *spec.requirements))
    directory = home_directory / "environments" / hash_to_file_name(key)
    if not (directory / _PYTHON_PATH).exists():
        try:
            _build_environment(spec, directory)
        except OSError as error:
            raise UnavailableError(f"It cannot be built in the home directory: {error.strerror or error}.") from error
    return directory / _PYTHON_PATH


def _build_environment(spec: EnvironmentSpec, directory: Path) -> None:
    """Build in a temporary directory and rename it, so that `directory` is either complete or absent."""
    create_private_directory(directory.parent)
    _remove_stale_builds(directory.parent)
    with TemporaryDirectory(prefix=_BUILD_PREFIX, dir=directory.parent, ignore_cleanup_errors=True) as build_name:
        build_directory, environment = Path(build_name), Path(build_name, "environment")
        options = ["--no-project", "--relocatable", "--python", f"cpython@{spec.python}"]
        if message := _run_uv(["venv", *options, str(environment)], build_directory):
            raise UnavailableError(
                f"Python {spec.python} is not available ({message}). "
                f"Install it, for example with `uv python install {spec.python}`."
            )
        logger.warning("Installing %s for Python %s.", ", ".join(spec.requirements), spec.python)
        options = ["--only-binary", ":all:", "--python", str(environment / _PYTHON_PATH)]
        if message := _run_uv(["pip", "install", *options, "--", *spec.requirements], build_directory):
            raise UnavailableError(f"The wheels for Python {spec.python} cannot be installed: {message}.")
        if directory.exists() and not (directory / _PYTHON_PATH).exists():  # Its base interpreter was uninstalled.
            with suppress(FileNotFoundError):
                directory.rename(build_directory / "obsolete")
        try:
            environment.rename(directory)
        except OSError:
            if not (directory / _PYTHON_PATH).exists():  # Otherwise a concurrent build finished first.
                raise


def _remove_stale_builds(cache_directory: Path) -> None:
    """Remove the temporary directories that killed processes left in `cache_directory`."""
    for path in cache_directory.glob(f"{_BUILD_PREFIX}*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _STALE_BUILD_SECONDS:
                shutil.rmtree(path)


def _run_uv(arguments: list[str], working_directory: Path) -> str | None:
    """Return uv's error message, or None on success.

    uv reads settings from `working_directory`, which therefore is never a directory of files that the user received.
    """
    completed = subprocess.run(
        [find_uv_bin(), "--quiet", "--color", "never", "--no-python-downloads", *arguments],
        cwd=working_directory,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if not completed.returncode:
        return None
    message = " ".join(completed.stderr.partition("hint:")[0].split()).removeprefix("error: ")
    return redact_secrets(message)[:_MAX_MESSAGE_LENGTH].rstrip(".") or f"uv exited with {completed.returncode}"
