"""The software versions that a run records, and how the current ones differ."""

__lazy_modules__ = ["importlib.metadata"]

import importlib.metadata
import platform
import re
import sys
from contextlib import suppress
from typing import TypeAlias

from ledger.version import VERSION

VersionChanges: TypeAlias = dict[str, tuple[str | None, str | None]]  # (recorded, current) by name.

# A release, a pre-release or a post-release. No operator, marker, URL or option can match.
_PLAIN_VERSION = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9}){1,3}((a|b|rc)[0-9]{1,9})?(\.post[0-9]{1,9})?")

# Distribution names by import name.
LIBRARIES = frozendict(
    sklearn="scikit-learn",
    **{name: name for name in ("numpy", "numba", "pyarrow", "pandas", "scipy", "skops")},
    **{name: name for name in ("torch", "xgboost", "lightgbm", "catboost", "tensorflow", "keras", "jax")},
)


def get_software_versions() -> dict[str, str]:
    """Return the versions of trainledger, Python, the platform and those LIBRARIES that this process has imported."""
    versions = {name: getattr(sys.modules.get(module), "__version__", None) for module, name in LIBRARIES.items()}
    return {
        "trainledger": VERSION,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        **{name: str(version) for name, version in versions.items() if version},
    }


def compare_software_versions(recorded: dict[str, str], imported: dict[str, str] | None = None) -> VersionChanges:
    """Return (recorded, current) for each name in `recorded` whose version differs. None means not installed.

    `imported` is the result of `get_software_versions` in another process. Only its names are then compared.
    """
    if imported is None:
        imported = get_software_versions()
    else:
        recorded = {name: version for name, version in recorded.items() if name in imported}
    pairs = {name: (version, imported.get(name) or _get_installed_version(name)) for name, version in recorded.items()}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def get_distribution(library: str) -> str:
    """Return the distribution to install for `library`: XGBoost's build without CUDA (macOS has no such build)."""
    return "xgboost-cpu" if library == "xgboost" and sys.platform != "darwin" else library


def is_plain_version(text: str | None) -> bool:
    """Return whether `text`, which may come from an untrusted record, is a version such as 1.9.1 and nothing more."""
    return bool(text and _PLAIN_VERSION.fullmatch(text))


def parse_minor_version(text: str | None) -> tuple[int, ...] | None:
    """Return the major and the minor number of the version `text`, or None unless it is a plain version."""
    return tuple(map(int, re.findall("[0-9]+", text)[:2])) if text and is_plain_version(text) else None


def _get_installed_version(name: str) -> str | None:
    for distribution in (name, get_distribution(name)) if name in LIBRARIES.values() else ():
        with suppress(importlib.metadata.PackageNotFoundError):
            return importlib.metadata.version(distribution)
    return None
