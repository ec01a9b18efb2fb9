"""The hash chain over the lines of a blob that grows, so that an entry commits to all of it in constant time."""

from hashlib import sha256


def extend_chain(chain: str | None, line_digest: str) -> str:
    """Return the hex chain value after a line with the hex SHA-256 `line_digest`. `chain` is None for the first."""
    return sha256(bytes.fromhex((chain or "") + line_digest)).hexdigest()


def compute_chain(content: bytes) -> str:
    """Return the hex chain value of `content`, whose lines are hashed with their line feeds."""
    chain = b""
    for line in content.splitlines(keepends=True):
        chain = sha256(chain + sha256(line).digest()).digest()
    return chain.hex()
