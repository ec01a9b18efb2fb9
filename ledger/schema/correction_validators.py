"""The invariants of voids and attachments, in the form of `entry_validators`."""

from ledger.schema.correction_entries import ATTACHMENT_ROLE, EntryVoided, FileAttached
from ledger.schema.entry import NO_RUN, Entry
from ledger.schema.entry_validators import InvariantState

_VOID_VIOLATIONS = frozendict(
    not_voidable="voids an entry that is missing, is voided already or is of a kind that is never voided",
    has_taken_effect="voids an entry that had taken effect",
    not_independent="voids an evaluation of a watched run, but its actor trained, shifted or evaluated that run",
)


def validate_void(entry: Entry[EntryVoided], state: InvariantState) -> str | None:
    body, index, run = entry.body, state.void_index, state.runs.get(entry.run)
    target = index.targets.get(body.target)
    if target is None or target.run != entry.run:
        return _VOID_VIOLATIONS["not_voidable"]
    authors = run.list_authors() if run else []
    violation = index.find_violation(
        body.target, entry.actor, entry.timestamp.astimezone(state.timezone).date(), authors
    )
    del index.targets[body.target]
    state.attachment_numbers.get(entry.run, set()).discard(body.target)
    if run:
        run.shift_actors.pop(body.target, None)
        run.pending_proposals.pop(body.target, None)
    if (body.target_kind, body.target_actor) != (target.kind, target.actor) or not body.reason.strip():
        return "has no reason, or misstates the kind or the actor of the entry that it voids"
    return _VOID_VIOLATIONS[violation] if violation else None


def validate_attachment(entry: Entry[FileAttached], state: InvariantState) -> str | None:
    state.attachment_numbers.setdefault(entry.run, set()).add(entry.number)
    state.attachment_count += 1
    if entry.blobs.keys() != {ATTACHMENT_ROLE} or (blob := entry.blobs[ATTACHMENT_ROLE]).content != "attachment":
        return "does not have exactly one blob, which holds an attachment"
    if entry.run == NO_RUN:
        state.model_attachment_digests.add(blob.sha256)
    if (entry.run == NO_RUN) != bool(entry.body.model):
        return "must belong to either a run or a model"
    if state.is_complete_log and entry.body.attachment != state.attachment_count:
        return f"skips to attachment {entry.body.attachment}"
    return None
