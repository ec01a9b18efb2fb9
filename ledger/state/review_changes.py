"""The entries that invalidate what a reviewer read before signing."""

from operator import attrgetter

from ledger.schema.entry import AnyEntry
from ledger.schema.lifecycle_entries import RunStopped
from ledger.schema.run_entries import RunEvaluated, RunReviewed, ShiftProposed, ThresholdShifted
from ledger.state.attachments import list_run_attachments
from ledger.state.ledger_state import LedgerState
from ledger.state.run_state import RunState

_REVIEWED_TYPES = (RunStopped, ThresholdShifted, ShiftProposed, RunEvaluated, RunReviewed)


def list_review_changes(state: LedgerState, run: RunState, size: int) -> list[AnyEntry]:
    """Return the entries after the first `size` that change what a review of `run` rests on, in log order.

    These are its stop, shifts, proposals, evaluations and reviews, the attachments and findings that its record lists,
    and the voids, erasures, amendments and closures of any of them.
    """
    entries = [entry for entry in run.entries if isinstance(entry.body, _REVIEWED_TYPES)]
    for attachment in list_run_attachments(state, run):
        entries += filter(None, (attachment.entry, attachment.erasure))
    for finding in state.findings.values():
        if finding.applies_to(run):
            entries += (finding.opened, *finding.amendments, *finding.clearances)
    entries += [state.voids[entry.number] for entry in entries if entry.number in state.voids]
    changes = {entry.number: entry for entry in entries if entry.number > size}
    return sorted(changes.values(), key=attrgetter("number"))
