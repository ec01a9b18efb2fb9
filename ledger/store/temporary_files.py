"""Temporary files that contain a ledger's rows, registered so that an erasure finds them after their writer is killed.

SQLite cannot open an unnamed file, so a copy needs a name while it is written. Its registration is a small SQLite
database that stores that name, and that the writer keeps locked for as long as it lives.
"""

import glob
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from ledger.core.atomic_write import write_atomically
from ledger.core.logger import logger
from ledger.core.paths import expand_path, to_sqlite_uri
from ledger.core.polling import poll_until
from ledger.errors import InputError
from ledger.options import FilePath
from ledger.store.database import Database
from ledger.store.home_directory import create_private_directory, hash_to_file_name

WRITER_TIMEOUT_SECONDS = 120

_TOKEN_PATTERN = "[0-9a-f]" * 16
_SIDECAR_SUFFIXES = ("-journal", "-wal", "-shm")
# An interrupted SQLite copy starts with zeros, because its first page is written last.
_DATABASE_HEADERS = (b"SQLite format 3\0", bytes(16))
_ZIP_NAME_OFFSET = 30


@contextmanager
def write_registered_file(database: Database, home: Path | None, path: FilePath) -> Iterator[Path]:
    """Yield a private temporary file that becomes `path`. The block may fill it with rows from `database`.

    The block must read those rows itself: an erasure waits only for the files that were registered before it.
    `home` has the registration if the ledger has no writable directory.
    """
    with ExitStack() as stack, write_atomically(path, private=True) as temporary_path:
        stack.enter_context(_register_file(database, home, temporary_path))  # Exits after the file is renamed.
        yield temporary_path


@contextmanager
def create_ledger_file(database: Database, home: Path | None, path: FilePath) -> Iterator[Path]:
    """Yield what `write_registered_file` does, for a copy of `database` at a `path` that must not exist."""
    if os.path.exists(expand_path(path, "path")):  # noqa: PTH110
        raise InputError(f"{path} exists, and a copy of a ledger never replaces a file. Name another.")
    with write_registered_file(database, home, path) as temporary_path:
        yield temporary_path


def remove_temporary_files(database: Database, home: Path | None) -> list[str]:
    """Wait for the live writers of temporary files of `database`, and delete the files of dead ones.

    Returns:
        For each file that remains, a sentence with the cause and the remedy.
    """
    registrations = [
        (registration, registration.name.removeprefix(prefix.name))
        for prefix in _list_registration_prefixes(database, home)
        for registration in prefix.parent.glob(glob.escape(prefix.name) + _TOKEN_PATTERN)
    ]
    removals = [partial(_remove_registered_file, *registration) for registration in registrations]
    removals += (partial(_remove_unregistered_copy, path) for path in _list_unregistered_files(database))
    problems = []
    for remove in removals:
        try:
            remove()
        except OSError as error:
            problems.append(f"Cannot remove the temporary file {error.filename}: {error.strerror}.")
    return problems


def _list_registration_prefixes(database: Database, home: Path | None) -> list[Path]:
    """Return the path prefixes of registrations, best first: every user of a ledger file sees its directory."""
    database.probe_identity(create=False)  # Resolves `location`.
    prefixes = [home / "outputs" / f"{hash_to_file_name(database.location)}-"] if home else []
    return prefixes if database.path is None else [Path(f"{database.path}-output-"), *prefixes]


@contextmanager
def _register_file(database: Database, home: Path | None, temporary_path: Path) -> Iterator[None]:
    with ExitStack() as stack:
        for prefix in _list_registration_prefixes(database, home):
            registration = Path(f"{prefix}{temporary_path.stem.lstrip('.')}")
            with suppress(OSError, sqlite3.Error):
                create_private_directory(registration.parent)
                connection = sqlite3.connect(registration)
                stack.callback(registration.unlink, missing_ok=True)
                stack.callback(connection.close)
                connection.executescript("PRAGMA journal_mode = MEMORY; PRAGMA locking_mode = EXCLUSIVE; BEGIN")
                connection.execute("CREATE TABLE output (directory)")
                connection.execute("INSERT INTO output VALUES (?)", (os.fsencode(temporary_path.parent),))
                connection.commit()
                break
        else:
            logger.warning("Cannot register %s. If this command is killed, delete that file.", temporary_path)
        yield


def _remove_registered_file(registration: Path, token: str) -> None:
    """Delete the temporary file with `token` and then `registration`, once no process has that locked."""

    def try_remove() -> bool:
        try:
            with closing(sqlite3.connect(f"{to_sqlite_uri(registration)}?mode=ro", uri=True, timeout=0)) as connection:
                if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                    return True  # Its writer has not read a row yet, and may be about to lock it.
                (directory,) = connection.execute("SELECT directory FROM output").fetchone()
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                return False
            if registration.exists():
                raise OSError(None, f"{error}. Delete it, and the file .{token}.tmp", f"of {registration}") from None
            return True
        _remove_with_sidecars(Path(os.fsdecode(directory), f".{token}.tmp"))
        with suppress(OSError):  # It contains no rows.
            registration.unlink()
        return True

    if not poll_until(try_remove, WRITER_TIMEOUT_SECONDS):
        raise OSError(None, "a backup, copy or export is still writing it. Let it finish, or end it", f".{token}.tmp")


def _list_unregistered_files(database: Database) -> set[Path]:
    """Return the temporary files of release 0.1.0, which registered none, in the current and the ledger's directory."""
    directories = [Path()] if database.path is None else [Path(), database.path.parent]
    return {path.absolute() for directory in directories for path in directory.glob(f".{_TOKEN_PATTERN}.draft")}


def _remove_unregistered_copy(path: Path) -> None:
    """Delete `path` if it is the beginning of a ledger or of a bundle."""
    with suppress(FileNotFoundError):
        with path.open("rb") as file:
            header = file.read(64)
        if header.startswith(_DATABASE_HEADERS) or header.startswith(b"checkpoint.txt", _ZIP_NAME_OFFSET):
            _remove_with_sidecars(path)


def _remove_with_sidecars(path: Path) -> None:
    for suffix in (*_SIDECAR_SUFFIXES, ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
