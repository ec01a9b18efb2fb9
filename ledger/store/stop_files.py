"""Private files in the home directory, each with a run's stop that the database could not take."""

import os
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path

import msgspec

from ledger.errors import StorageError
from ledger.schema.entry import Entry
from ledger.schema.lifecycle_entries import RunStarted, RunStopped
from ledger.schema.run_entries import RunEvaluated
from ledger.store.blobs import Blob
from ledger.store.home_directory import create_private_directory, hash_to_file_name
from ledger.store.writer import Author
lazy from ledger.core.atomic_write import write_atomically

_DIRECTORY_NAME = "pending"
_SUFFIX = ".stop"
_DIGEST_BYTES = 32


class PendingStop(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that the transaction of a run's stop appends. `ledger_path` is None for a ledger on a server."""

    author: Author
    body: RunStopped
    blobs: dict[str, Blob]
    evaluation: RunEvaluated | None
    ledger_path: bytes | None


def get_stop_path(home_directory: Path | None, started: Entry[RunStarted]) -> Path | None:
    """Return the file for the run that `started` began. Its name does not depend on how the ledger is addressed."""
    key = f"{started.number} {started.timestamp.isoformat()} {started.host} {started.body.process}"
    return home_directory and home_directory / _DIRECTORY_NAME / f"{started.run}-{hash_to_file_name(key)}{_SUFFIX}"


def iter_stop_paths(home_directory: Path | None) -> Iterator[tuple[int, Path]]:
    """Yield the run number and the path of every stop file in `home_directory`, whichever ledger it belongs to."""
    if home_directory is None:
        return
    directory = home_directory / _DIRECTORY_NAME
    try:
        file_names = sorted(os.listdir(directory))  # noqa: PTH208  Every read of a ledger calls this.
    except OSError:
        return
    for file_name in file_names:
        if file_name.endswith(_SUFFIX) and (run_number := file_name.partition("-")[0]).isdecimal():
            yield int(run_number), directory / file_name


def save_stop(path: Path, stop: PendingStop) -> None:
    """Write `stop` to `path` as MessagePack, after its SHA-256. Raises StorageError if that fails."""
    try:
        create_private_directory(path.parent)
    except OSError as error:
        raise StorageError(f"Cannot create {path.parent}: {error.strerror}.") from None
    content = msgspec.msgpack.encode(stop)
    with write_atomically(path, private=True) as temporary_path, temporary_path.open("wb") as file:
        file.writelines((sha256(content).digest(), content))


def load_stop(path: Path) -> PendingStop:
    """Return the stop in `path`.

    Raises:
        OSError: The file cannot be read.
        ValueError: The file is damaged.
    """
    data = memoryview(path.read_bytes())
    digest, content = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
    if sha256(content).digest() != digest:
        raise ValueError("its digest does not match its content")
    return msgspec.msgpack.decode(content, type=PendingStop)
