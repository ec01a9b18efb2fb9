"""Validation of the file paths that callers pass."""

import os
from pathlib import Path
lazy from urllib.parse import quote

from ledger.errors import InputError, Parameter


def expand_path(path: object, parameter: str) -> Path:
    """Return `path` with a leading `~` or `~user` expanded.

    Raises:
        InputError: `path` is not a usable path, or names a home directory that does not exist.
    """
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    try:
        if isinstance(text, str) and text and b"\0" not in os.fsencode(text):
            return Path(text).expanduser()
    except UnicodeEncodeError:
        pass
    except RuntimeError:
        raise InputError(
            f"The home directory in {text} does not exist. Write the full path.", parameter=parameter
        ) from None
    raise InputError(t"{Parameter(parameter)} must be the path of a file, got {path!r:.60}.")


def to_sqlite_uri(path: Path) -> str:
    """Return the URI of the SQLite file `path`, with no query. `Path.as_uri` would import an HTTP client (17 ms)."""
    return "file:" + quote(os.fsencode(path), safe="")
