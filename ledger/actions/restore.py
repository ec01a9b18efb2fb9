"""`restore`: records that the ledger was replaced on purpose."""

from ledger.actions.session import Session
from ledger.audit.verify import verify_ledger
from ledger.core.arguments import validate_text
from ledger.errors import RuleError
from ledger.schema.entry import Entry
from ledger.schema.governance_entries import LedgerRestored


def record_restore(session: Session, reason: str) -> Entry[LedgerRestored]:
    """Accept a valid log that does not extend this machine's cached checkpoint, and record that with `reason`."""
    reason = validate_text(reason, "reason")
    problems = verify_ledger(session.store).verification.problems
    cached_head = session.store.checkpoint_cache.load()
    if damage := [problem for problem in problems if problem.code != "checkpoint_mismatch"]:
        raise RuleError(f"This ledger is damaged, and cannot be accepted. {damage[0].message} Restore a valid backup.")
    if not problems or cached_head is None:
        raise RuleError("This ledger extends this machine's cached checkpoint, so there is no restore to record.")
    with session.store.open_writer(session.author, use_checkpoint_cache=False) as writer:
        return writer.append(LedgerRestored(size=cached_head.size, root=cached_head.root.hex(), reason=reason))
