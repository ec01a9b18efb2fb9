"""The actors' private signing keys, stored in the home directory."""

import os
from contextlib import suppress
from pathlib import Path
lazy from tempfile import NamedTemporaryFile

from ledger.core.normalization import normalize_text
from ledger.errors import StorageError
from ledger.store.home_directory import create_private_directory, hash_to_file_name
from ledger.tlog.signed_notes import Signer

_SEED_BYTES = 32


def load_signer(home: Path | None, actor: str) -> Signer:
    """Return the signer of `actor`, generating its key under `home` on first use.

    Raises:
        StorageError: `home` is None, or the key file cannot be created or read, or has the wrong length.
    """
    if home is None:
        raise StorageError("There is no home directory for the signing key. Set TRAINLEDGER_HOME to a directory.")
    normalized_actor = normalize_text(actor)
    key_path = home / "keys" / f"{hash_to_file_name(normalized_actor)}.key"
    try:
        if not key_path.exists():
            _create_key(key_path)
        seed = key_path.read_bytes()
    except OSError as error:
        raise StorageError(
            f"Cannot store a key in {key_path.parent}: {error.strerror}. Set TRAINLEDGER_HOME."
        ) from None
    if len(seed) != _SEED_BYTES:
        raise StorageError(f"The key file {key_path} is damaged. Restore it, or remove it to sign with a new key.")
    return Signer(normalized_actor, seed)


def _create_key(key_path: Path) -> None:
    """Write a random seed to `key_path` atomically. If another process creates it first, its key is used."""
    create_private_directory(key_path.parent)
    with NamedTemporaryFile(dir=key_path.parent) as temporary_file, suppress(FileExistsError):
        temporary_file.write(os.urandom(_SEED_BYTES))
        temporary_file.flush()
        os.fsync(temporary_file.fileno())
        os.link(temporary_file.name, key_path)
