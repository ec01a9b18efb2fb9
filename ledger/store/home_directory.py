"""The per-user directory, outside every ledger, that contains the keystore and the checkpoint cache."""

import os
from hashlib import sha256
from pathlib import Path

lazy from platformdirs import user_data_path

from ledger.core.paths import expand_path
from ledger.options import FilePath


def resolve_home(home: FilePath | None) -> Path | None:
    """Return `home` as an absolute path, or the default if it is None or empty."""
    return Path(os.path.realpath(expand_path(home, "home"))) if home else get_default_home()


def get_default_home() -> Path | None:
    """Return `TRAINLEDGER_HOME` if it is set, otherwise the user's data directory, or None if the user has none."""
    if configured_home := os.environ.get("TRAINLEDGER_HOME"):
        return resolve_home(configured_home)
    try:
        data_directory = user_data_path("trainledger", appauthor=False)
    except RuntimeError:
        return None
    return data_directory if data_directory.is_absolute() else None  # An unexpanded "~" is a relative path.


def hash_to_file_name(key: str) -> str:
    """Return a portable file name for `key`. Existing home directories depend on this mapping."""
    return sha256(os.fsencode(key)).hexdigest()[:32]


def create_private_directory(directory: Path) -> None:
    """Create `directory` and its missing parents with mode 0o700.

    The parents are private too, because a user who can rename one of them can reset the checkpoint cache.
    """
    if not directory.parent.exists():
        create_private_directory(directory.parent)
    directory.mkdir(0o700, exist_ok=True)
