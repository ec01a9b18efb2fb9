"""C2SP signed notes with Ed25519 keys, and the checkpoints that they contain."""

import re
from base64 import b64decode, b64encode
from dataclasses import dataclass
from hashlib import sha256
from typing import Self

lazy from cryptography.exceptions import InvalidSignature
lazy from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from ledger.errors import InputError

MAX_SIGNATURES = 100

_ED25519_ALGORITHM_ID = b"\x01"
_KEY_ID_BYTES = 4
_BASE64 = r"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
_FORBIDDEN_NAME_CHARACTER = re.compile(r"[\s+\x00-\x1f\x7f-\x9f]")
_SIGNATURE_LINE = re.compile(rf"— ([^\s+]+) ({_BASE64})")
_VERIFIER_KEY = re.compile(r"([^\s+]+)\+[0-9a-f]{8}\+([A-Za-z0-9+/]{44})")
_CHECKPOINT = re.compile(r"([^\n]+)\n(0|[1-9][0-9]{0,17})\n([A-Za-z0-9+/]{43}=)\n")


@dataclass(frozen=True)
class Verifier:
    """A named public key. `str()` returns its verifier key, `name+key_id+base64`."""

    name: str
    public_key: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse the verifier key `text`. Raises InputError if it is malformed or its key ID does not match."""
        match = _VERIFIER_KEY.fullmatch(text)
        if match is None or str(verifier := cls(match[1], b64decode(match[2])[1:])) != text:
            raise InputError("The text is not an Ed25519 verifier key.")
        return verifier

    @property
    def key_id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + _ED25519_ALGORITHM_ID + self.public_key).digest()[:_KEY_ID_BYTES]

    def __str__(self) -> str:
        return f"{self.name}+{self.key_id.hex()}+{b64encode(_ED25519_ALGORITHM_ID + self.public_key).decode()}"

    def verify_signature(self, message: bytes, signature: bytes) -> bool:
        """Return whether `signature` is this key's signature of `message`."""
        try:
            Ed25519PublicKey.from_public_bytes(self.public_key).verify(signature, message)
        except InvalidSignature:
            return False
        return True


def to_key_name(name: str) -> str:
    """Return `name` with a hyphen for each character that notes forbid in a key's name."""
    return _FORBIDDEN_NAME_CHARACTER.sub("-", name)


class Signer:
    """A private key, derived from a 32-byte `seed`. Its name is `to_key_name(name)`."""

    def __init__(self, name: str, seed: bytes) -> None:
        self._private_key = Ed25519PrivateKey.from_private_bytes(seed)
        self.verifier = Verifier(to_key_name(name), self._private_key.public_key().public_bytes_raw())

    def sign(self, message: bytes) -> bytes:
        return self._private_key.sign(message)

    def sign_note(self, text: str) -> str:
        """Return the signed note for `text`, which must end with a newline."""
        signature = b64encode(self.verifier.key_id + self.sign(text.encode())).decode()
        return f"{text}\n— {self.verifier.name} {signature}\n"


@dataclass(frozen=True)
class SignedNote:
    """A parsed note. Each of `signatures` is a key name, and the key ID followed by the signature."""

    text: str
    signatures: tuple[tuple[str, bytes], ...]

    @classmethod
    def parse(cls, note: str) -> Self:
        """Parse `note` without verifying it. Raises InputError if it is malformed or exceeds `MAX_SIGNATURES`."""
        text, separator, signature_block = note.rpartition("\n\n")
        lines = signature_block.removesuffix("\n").split("\n", MAX_SIGNATURES - 1)
        matches = [_SIGNATURE_LINE.fullmatch(line) for line in lines]
        if not separator or not all(matches):
            raise InputError("The text is not a signed note: expected a body, a blank line, then signature lines.")
        return cls(text + "\n", tuple((match[1], b64decode(match[2])) for match in matches if match))

    def is_signed_by(self, verifier: Verifier) -> bool:
        """Return whether the note has a valid signature by `verifier`. Signatures by other keys are ignored."""
        return any(
            (name, signature[:_KEY_ID_BYTES]) == (verifier.name, verifier.key_id)
            and verifier.verify_signature(self.text.encode(), signature[_KEY_ID_BYTES:])
            for name, signature in self.signatures
        )


@dataclass(frozen=True)
class Checkpoint:
    """The Merkle `root` of the first `size` entries of the log that `origin` identifies."""

    origin: str
    size: int
    root: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse the first three lines of `text`, ignoring extension lines. Raises InputError if they are malformed."""
        match = _CHECKPOINT.match(text)
        if match is None:
            raise InputError("The text is not a checkpoint: expected three lines, with the origin, size and root.")
        return cls(match[1], int(match[2]), b64decode(match[3]))

    def to_text(self) -> str:
        return f"{self.origin}\n{self.size}\n{b64encode(self.root).decode()}\n"
