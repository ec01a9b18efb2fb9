"""`checkpoint`: a signed note of the log's size and root."""

from ledger.actions.session import Session
from ledger.audit.external_checkpoints import KEY_LINE_PREFIX
from ledger.audit.verification import TimestampCheck
from ledger.core.atomic_write import write_atomically
from ledger.core.logger import logger
from ledger.errors import ReadOnlyError
from ledger.options import FilePath
from ledger.tlog.signed_notes import Checkpoint
lazy from ledger.actions.timestamp import timestamp_checkpoint
lazy from ledger.tsp.client import AuthorityClient


def sign_checkpoint(
    session: Session, output: FilePath | None = None, tsa: str | None = None
) -> tuple[Checkpoint, str, TimestampCheck | None]:
    """Check every entry, then return the log's checkpoint and its signed note, which is also written to `output`.

    The third value describes the token that was recorded, if `tsa` is the URL of a time-stamp authority.
    """
    client = None if tsa is None else AuthorityClient.from_url(tsa)
    if output is None:
        return _sign_verified_log(session, client)
    with write_atomically(output, protected_paths=[session.path]) as temporary_path:
        checkpoint, note, timestamp = _sign_verified_log(session, client)
        temporary_path.write_bytes(note.encode())
    return checkpoint, note, timestamp


def _sign_verified_log(
    session: Session, client: AuthorityClient | None
) -> tuple[Checkpoint, str, TimestampCheck | None]:
    session.read_complete_state()
    if client:
        checkpoint, timestamp = timestamp_checkpoint(session, client)
        return checkpoint, session.signer.sign_note(checkpoint.to_text()), timestamp
    extension_line = ""
    try:
        session.publish_key()
    except ReadOnlyError:
        logger.warning("The ledger is read-only, so your key is not published in it. The checkpoint carries the key.")
        extension_line = f"{KEY_LINE_PREFIX}{session.signer.verifier}\n"
    checkpoint = session.read_view().checkpoint
    return checkpoint, session.signer.sign_note(checkpoint.to_text() + extension_line), None
