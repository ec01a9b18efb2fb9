"""`checkpoint --tsa`: gets an RFC 3161 token for the log's checkpoint, and records it."""

from datetime import timedelta

from ledger.actions.session import Session
from ledger.audit.timestamps import is_outside_tolerance
from ledger.audit.verification import TimestampCheck
from ledger.core.logger import logger
from ledger.schema.timestamp_entries import TOKEN_ROLE, CheckpointTimestamped
from ledger.store.blobs import Blob
from ledger.tlog.signed_notes import Checkpoint
from ledger.tsp.client import AuthorityClient


def timestamp_checkpoint(session: Session, client: AuthorityClient) -> tuple[Checkpoint, TimestampCheck]:
    """Return the log's checkpoint and its token from `client`, which is recorded. No lock is held during the request.

    Raises:
        ReadOnlyError: The ledger cannot be written. The authority is not contacted.
        TimestampError: The request fails, or the reply is invalid. Nothing is recorded.
    """
    # An entry is dated when its transaction takes the write lock. Reading the checkpoint under that lock ensures that
    # no entry after it is dated before the request, however long a concurrent transaction takes.
    with session.open_writer() as writer:
        writer.require_role(None, "A time stamp")  # A key that cannot sign the entry must fail before the request.
        checkpoint = writer.log.get_checkpoint()
    data, token = client.request_token(checkpoint.to_text().encode())
    body = CheckpointTimestamped(size=checkpoint.size, time=token.time, url=client.origin)
    with session.open_writer() as writer:
        content = {TOKEN_ROLE: Blob.from_content(data, "figures")}
        entry = writer.append(body, content=content)
    if is_outside_tolerance(abs(skew := entry.timestamp - token.time), token.accuracy):
        logger.warning(
            "The clock that dates this ledger's entries is %s %s the authority's. Correct it before the next write: "
            "`trainledger verify` reports an entry whose date contradicts a token.",
            timedelta(seconds=round(abs(skew).total_seconds())),
            "behind" if skew < timedelta() else "ahead of",
        )
    return checkpoint, TimestampCheck(
        entry=entry.number, size=body.size, time=body.time, url=body.url, valid=True, authority=token.authority
    )
