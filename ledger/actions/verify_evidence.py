"""`verify`: checks a ledger or a bundle, and compares it with checkpoints that a reader kept."""

from collections.abc import Sequence
from copy import replace

from ledger.actions.session import Session
from ledger.audit.external_checkpoints import ExternalCheckpoint, verify_external_checkpoints
from ledger.audit.timestamps import verify_timestamps
from ledger.audit.verification import Problem, Verification
from ledger.core.garbage_collection import pause_collection
from ledger.errors import InputError
from ledger.options import StageCallback
from ledger.tlog.signed_notes import Checkpoint
lazy from ledger.actions.pending_stops import record_pending_stops
lazy from ledger.audit.bundle import Bundle
lazy from ledger.audit.verify import verify_ledger


@pause_collection()  # Until the audit is freed, so that no collection traverses it.
def verify_ledger_against(
    session: Session,
    external_checkpoints: Sequence[ExternalCheckpoint],
    tsa_roots: Sequence[bytes],
    on_progress: StageCallback | None = None,
) -> tuple[Verification, Checkpoint | None]:
    """Verify the ledger and that it extends `external_checkpoints`. The checkpoint is None unless the log is intact."""
    record_pending_stops(session.store)
    sizes = [external.checkpoint.size for external in external_checkpoints]
    audit = verify_ledger(session.store, sizes=sizes, on_progress=on_progress)
    verification = audit.check_timestamps(session.load_blob, tsa_roots)
    verification = verify_external_checkpoints(
        verification, external_checkpoints, audit.entries, audit.headers, audit.roots, session.load_blob
    )
    return verification, audit.get_checkpoint() if verification.log_intact else None


def verify_bundle_against(
    bundle: Bundle, external_checkpoints: Sequence[ExternalCheckpoint], tsa_roots: Sequence[bytes]
) -> tuple[Verification, Checkpoint | None]:
    """Verify `bundle` and that it matches `external_checkpoints`. The checkpoint is None if there is any problem.

    Raises:
        InputError: An external checkpoint has another size than the bundle's. Only the ledger can link the two.
    """
    checkpoint = bundle.checkpoint
    for external in external_checkpoints:
        if external.checkpoint.origin == checkpoint.origin and external.checkpoint.size != checkpoint.size:
            raise InputError(
                f"{external.source} is of size {external.checkpoint.size} and the bundle of size {checkpoint.size}, "
                "so only the ledger can link them. "
                f"Run there: `trainledger verify --against {bundle.path} --against {external.source}`",
                parameter="against",
            )
    verification, roots = bundle.verify(), {checkpoint.size: checkpoint.root}
    verification = verify_timestamps(
        verification, bundle.entries, bundle.entries, bundle.read_prefix_roots(), bundle.load_blob, tsa_roots
    )
    verification = verify_external_checkpoints(
        verification,
        external_checkpoints,
        bundle.entries,
        bundle.entries,
        roots,
        bundle.load_blob,
        is_complete_log=False,
    )
    if verification.ok and not external_checkpoints:
        message = (
            f"The bundle brings its own key, {bundle.key}. To know who made it, compare that key or the root with "
            "one that reached you another way."
        )
        verification = replace(verification, notes=(*verification.notes, Problem("own_key", message)))
    return verification, checkpoint if verification.ok else None
