"""Creates and verifies the Ed25519 signature of an entry."""

from base64 import b64decode, b64encode
from copy import replace
from functools import lru_cache

from ledger.errors import InputError
from ledger.schema.body import Body
from ledger.schema.entry import Entry, Signature, strip_signature_value
from ledger.tlog.canonical_json import encode_canonical
from ledger.tlog.signed_notes import Signer, Verifier

_parse_verifier = lru_cache(maxsize=256)(Verifier.parse)


def sign_entry[B: Body](entry: Entry[B], signer: Signer, previous_root: bytes) -> Entry[B]:
    """Return `entry` with a signature by `signer` over its canonical bytes, in which the signature value is empty."""
    empty_signature = Signature(str(signer.verifier), previous_root.hex(), "")
    value = b64encode(signer.sign(encode_canonical(replace(entry, signature=empty_signature)))).decode()
    return replace(entry, signature=replace(empty_signature, value=value))


def verify_entry_signature(data: bytes, signature: Signature) -> bool:
    """Return whether `signature.key` signed the stored entry `data`. Whose key that is, is not checked."""
    try:
        value = b64decode(signature.value, validate=True)
        return _parse_verifier(signature.key).verify_signature(strip_signature_value(data, signature), value)
    except InputError, ValueError:
        return False
