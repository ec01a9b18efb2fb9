"""Output files that appear complete or not at all, and that never replace a ledger or an input."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
lazy import sqlite3

from ledger.core.paths import expand_path, to_sqlite_uri
from ledger.errors import InputError, StorageError
from ledger.options import FilePath

_MIN_DATABASE_BYTES = 512  # SQLite's smallest page.


def validate_suffix(path: FilePath, suffixes: Iterable[str]) -> str:
    """Return the lowercase extension of `path`, which must be one of `suffixes`."""
    if (suffix := expand_path(path, "output").suffix.lower()) not in (suffixes := list(suffixes)):
        raise InputError(
            f"The name {path} must end in one of {', '.join(suffixes)}, which selects the format.", parameter="output"
        )
    return suffix


@contextmanager
def write_atomically(
    path: FilePath, *, private: bool = False, protected_paths: Iterable[object] = ()
) -> Iterator[Path]:
    """Yield an empty temporary file that is synced and renamed to `path` if the block raises nothing.

    Args:
        path: The file to create or replace.
        private: Make the file readable by its owner only. A file that is replaced never gains a permission.
        protected_paths: Files that `path` must not be. Items that are not paths are ignored.

    Raises:
        InputError: `path` is a protected file or any ledger, or is not a regular file.
        StorageError: The file cannot be written.
    """
    unresolved_target, mode = expand_path(path, "output"), 0o600 if private else 0o666
    try:
        target = unresolved_target.resolve()
        _check_replaceable(path, target, protected_paths)
        if target.exists():
            mode &= target.stat().st_mode | 0o600
        temporary_path = target.parent / f".{secrets.token_hex(8)}.tmp"
        temporary_path.touch(mode, exist_ok=False)
        try:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}. Check the directory and its free space.") from None


def _check_replaceable(path: FilePath, target: Path, protected_paths: Iterable[object]) -> None:
    database_name, _, suffix = target.name.rpartition("-")
    if suffix in ("journal", "wal", "shm") and _is_database(target.parent / database_name):
        raise InputError(f"{path} is reserved for the database {database_name}. Name another file.", parameter="output")
    if not target.exists():
        return
    if not target.is_file():
        raise InputError(f"{path} is not a file. Name another.", parameter="output")
    other_paths = (expand_path(other, "data") for other in protected_paths if isinstance(other, str | os.PathLike))
    if any(other.exists() and target.samefile(other) for other in other_paths):
        raise InputError(
            f"{path} is the ledger or the input itself, and would be lost. Name another file.", parameter="output"
        )
    if _is_database(target):
        raise InputError(
            f"{path} is a ledger or another database, or cannot be read, and would be lost. Name another file.",
            parameter="output",
        )


def _is_database(path: Path) -> bool:
    """Return whether the file `path` is an SQLite database, or cannot be shown to be something else.

    SQLite reads the header, because closing a plain file descriptor would release this process's locks on the file.
    """
    if not path.is_file() or path.stat().st_size < _MIN_DATABASE_BYTES:
        return False
    try:
        with closing(sqlite3.connect(f"{to_sqlite_uri(path)}?immutable=1", uri=True)) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return error.sqlite_errorcode != sqlite3.SQLITE_NOTADB
    return True
