"""`copy`: the same log in another database."""

from contextlib import closing, nullcontext

from ledger.actions.pending_stops import record_pending_stops
from ledger.actions.session import Session, list_retained_digests
from ledger.audit.verify import AuditResult, verify_ledger
from ledger.core.paths import expand_path
from ledger.errors import EvidenceError
from ledger.options import Address
from ledger.schema.decision_segments import index_segments
from ledger.state.ledger_state import LedgerState
from ledger.store import blobs, transfer
from ledger.store.checkpoint_cache import TreeHead
from ledger.store.store import Store
from ledger.store.temporary_files import create_ledger_file


def copy_ledger(session: Session, target: Address) -> tuple[str, TreeHead]:
    """Verify the ledger, copy it to `target`, and verify that the copy has the same root.

    Returns:
        The name of `target` without its password, and the tree head of the copy.
    """
    source = session.store
    if not (isinstance(target, str) and "://" in target):
        expand_path(target, "target")
    source.require_ledger()
    record_pending_stops(source)
    with closing(Store(target, source.home)) as store:
        database = store.database
    output = nullcontext(target) if database.path is None else create_ledger_file(source.database, source.home, target)
    with output as address, closing(Store(address, source.home)) as store:
        tree_head = blobs.retry_after_erasure(source.database, lambda: _verify_and_copy(source, store))
        if verify_copy(store) != tree_head:
            raise EvidenceError("The copy does not have the ledger's root. Do not use it.")
    return database.name, tree_head


def _verify_and_copy(source: Store, target: Store) -> TreeHead:
    audit = _require_valid(source, verify_ledger(source, keep_bodies=True))
    digests = list_retained_digests(LedgerState(audit.entries))
    transfer.copy_ledger(source, target, len(audit.entries), digests, index_segments(audit.entries))
    return audit.get_tree_head()


def verify_copy(store: Store) -> TreeHead:
    """Return the tree head of the new copy in `store`, or raise EvidenceError if the copy fails verification."""
    return _require_valid(store, verify_ledger(store, use_checkpoint_cache=False)).get_tree_head()


def _require_valid(store: Store, audit: AuditResult) -> AuditResult:
    if problems := audit.verification.problems:
        raise EvidenceError(
            f"{store.database.name} does not verify. {problems[0].message} `trainledger verify` lists all problems."
        )
    return audit
