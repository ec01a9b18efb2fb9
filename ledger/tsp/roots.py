"""Reads the root certificates that a reader trusts."""

from pathlib import Path

lazy from cryptography import x509
lazy from cryptography.hazmat.primitives.serialization import Encoding

from ledger.core.arguments import to_list
from ledger.core.paths import expand_path
from ledger.errors import InputError, Parameter
from ledger.options import FilePaths

MAX_PEM_BYTES = 4 << 20


def read_root_certificates(paths: FilePaths) -> list[bytes]:
    """Return every certificate, as DER, of the PEM files `paths`, which is one path or several."""
    return [root for path in to_list(paths) for root in _read_pem_file(expand_path(path, "tsa_root"))]


def _read_pem_file(path: Path) -> list[bytes]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_PEM_BYTES + 1)
        certificates = x509.load_pem_x509_certificates(data if len(data) <= MAX_PEM_BYTES else b"")
    except OSError as error:
        raise InputError(t"Cannot read {Parameter('tsa_root')} {path}: {error.strerror}. Check the path.") from None
    except ValueError, x509.InvalidVersion:
        raise InputError(
            t"{Parameter('tsa_root')} must be a file of PEM certificates of at most {MAX_PEM_BYTES >> 20} MiB, and "
            t"{path} is not. Convert a DER certificate with `openssl x509 -inform der`."
        ) from None
    return [certificate.public_bytes(Encoding.DER) for certificate in certificates]
