"""Identifies the code that started a run: the digest of the script, and the commit of its git working tree."""

import subprocess
import sys
import time
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from types import FrameType

from ledger.schema.lifecycle_entries import CodeProvenance

GIT_TIMEOUT_SECONDS = 10


def get_calling_code() -> CodeProvenance | None:
    """Return the provenance of the nearest caller outside trainledger, or None with neither a script nor a commit."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("ledger", "contextlib"):
        frame = frame.f_back
    script = Path(frame.f_code.co_filename) if frame else None
    try:
        digest = sha256(script.read_bytes()).hexdigest() if script else None
    except OSError:  # A notebook or an interactive prompt.
        script = digest = None
    commit, is_dirty = _read_git_state(script.absolute() if script else Path.cwd(), digest, int(time.monotonic()))
    if script is None and commit is None:
        return None
    return CodeProvenance(script=script.name if script else None, script_sha256=digest, commit=commit, dirty=is_dirty)


@lru_cache(maxsize=1)
def _read_git_state(path: Path, script_digest: str | None, cache_second: int) -> tuple[str | None, bool | None]:
    """Return the commit, and whether a tracked file differs from it or the script is untracked.

    Args:
        path: The script, or the working directory if `script_digest` is None.
        script_digest: The SHA-256 of the script.
        cache_second: Expires the cache. A parameter search may start hundreds of runs a second, and git runs once.
    """
    directory = path.parent if script_digest else path
    status = _run_git(directory, "status", "--porcelain=v2", "--branch", "--untracked-files=no").splitlines()
    commit = next((line.split()[-1] for line in status if line.startswith("# branch.oid ")), "(initial)")
    if commit == "(initial)":
        return None, None
    has_changes = any(not line.startswith("#") for line in status)
    return commit, has_changes or bool(script_digest and not _run_git(directory, "ls-files", "--", path.name))


def _run_git(directory: Path, *arguments: str) -> str:
    """Return the output of git with `arguments` in `directory`, or "" if git is missing or times out."""
    command = ["git", "--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=false", *arguments]
    try:
        process = subprocess.run(command, cwd=directory, capture_output=True, timeout=GIT_TIMEOUT_SECONDS, check=False)
    except OSError, subprocess.TimeoutExpired:
        return ""
    return process.stdout.decode(errors="replace")
