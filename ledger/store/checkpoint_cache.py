"""The latest tree head that this machine has verified at each ledger location."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from ledger.errors import StorageError
from ledger.store.home_directory import create_private_directory, hash_to_file_name

_MARKER_NAME = re.compile(r"([1-9][0-9]*)-([0-9a-f]{64})")


class TreeHead(NamedTuple):
    size: int
    root: bytes


class CheckpointCache:
    """The cached tree heads, under `home`, of the ledger that is known by all of `locations`.

    A tree head is stored as the name of an empty marker file, and the largest size takes precedence. So no lock is
    needed, and no write can be partial. If `home` is None, the cache is always empty.
    """

    def __init__(self, home: Path | None, *locations: str) -> None:
        self._directories = [home / "checkpoints" / hash_to_file_name(location) for location in locations if home]

    def load(self) -> TreeHead | None:
        """Return the largest cached tree head, or None if there is none."""
        return max((head for directory in self._directories for head in _list_tree_heads(directory)), default=None)

    def save(self, head: TreeHead) -> None:
        """Cache `head` and remove the smaller tree heads. Raises OSError if the home directory is not writable."""
        for directory in self._directories:
            older_heads = [cached for cached in _list_tree_heads(directory) if cached.size < head.size]
            marker_path = _get_marker_path(directory, head)
            try:
                _get_marker_path(directory, older_heads.pop()).replace(marker_path)
            except IndexError, FileNotFoundError:  # There was no older marker, or another process renamed it first.
                create_private_directory(directory)
                os.close(os.open(marker_path, os.O_CREAT | os.O_WRONLY, 0o600))
            for older_head in older_heads:
                _get_marker_path(directory, older_head).unlink(missing_ok=True)

    def clear(self) -> None:
        for directory in self._directories:
            try:
                for head in _list_tree_heads(directory):
                    _get_marker_path(directory, head).unlink(missing_ok=True)
            except OSError as error:
                raise StorageError(f"Cannot write {directory}: {error.strerror}. Set TRAINLEDGER_HOME.") from None


def _list_tree_heads(directory: Path) -> list[TreeHead]:
    try:
        names = os.listdir(directory)  # noqa: PTH208
    except FileNotFoundError, NotADirectoryError:
        return []
    except OSError as error:
        raise StorageError(f"Cannot read {directory}: {error.strerror}. Set TRAINLEDGER_HOME.") from None
    return [TreeHead(int(match[1]), bytes.fromhex(match[2])) for match in map(_MARKER_NAME.fullmatch, names) if match]


def _get_marker_path(directory: Path, head: TreeHead) -> Path:
    return directory / f"{head.size}-{head.root.hex()}"
