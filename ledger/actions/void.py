"""`void`: withdraws an entry, which stays in the log."""

from datetime import date

from ledger.actions.session import Session, read_state
from ledger.core.arguments import validate_int, validate_text
from ledger.errors import InputError, Parameter, RuleError
from ledger.schema.correction_entries import EntryVoided
from ledger.schema.entry import AnyEntry, Entry
from ledger.schema.governance_entries import ModelDeployed, ModelRetired
from ledger.schema.monitoring_entries import OutcomesRecorded
from ledger.schema.run_entries import ShiftProposed
from ledger.schema.void_rules import TRACKED_TYPES, VoidIndex, VoidViolation
from ledger.state.ledger_state import LedgerState
lazy from ledger.actions.monitoring.recording import log_recording_failure, record_model_results


def void_entry(session: Session, number: int, reason: str) -> tuple[LedgerState, Entry[EntryVoided]]:
    """Void entry `number`. Return a state that has that entry, and the void.

    Raises:
        RuleError: The entry is voided already, or `void_rules` rejects the void.
    """
    number, reason = validate_int(number, "entry"), validate_text(reason, "reason")
    with session.open_writer() as writer:
        if number > writer.log.size:
            raise InputError(
                t"{Parameter('entry')} must be an entry number from 1 to {writer.log.size}, got {number}. "
                t"`trainledger log` lists the entries."
            )
        target = writer.log.read_entry(number)
        state = read_state(writer.log, target.run or getattr(target.body, "run", None) or 0)
        if void := state.voids.get(number):
            raise RuleError(
                f'Entry {number} is voided already, by "{void.actor}" in entry {void.number}.',
                code="already_voided",
                details={"by": void.actor, "entry": void.number},
            )
        if violation := _find_violation(state, target, session.author.actor, state.to_local_date(writer.now)):
            raise RuleError(_describe_violation(violation, target, session.author.actor), code=f"void_{violation}")
        body = EntryVoided(target=number, target_kind=target.kind, target_actor=target.actor, reason=reason)
        void = writer.append(body, target.run)
    if isinstance(target.body, OutcomesRecorded):
        with log_recording_failure():
            record_model_results(session, state.get_run(target.run).started.body.model)
    return state, void


def _find_violation(state: LedgerState, target: AnyEntry, actor: str, day: date) -> VoidViolation | None:
    index = VoidIndex()
    for entry in state.entries:
        if type(entry.body) in TRACKED_TYPES:
            index.add_entry(entry)
    for number in state.voids:
        del index.targets[number]
    author_entries = state.get_run(target.run).list_author_entries() if target.run else []
    return index.find_violation(target.number, actor, day, [entry.actor for entry in author_entries])


def _describe_violation(violation: VoidViolation, target: AnyEntry, actor: str) -> str:
    subject = f"Entry {target.number} ({target.kind})"
    if violation == "not_voidable":
        return (
            f"{subject} is of a kind that is never voided. `void` withdraws an evaluation, outcomes, a waiver, "
            "an attachment, or a proposal, shift, deployment or retirement that has not taken effect."
        )
    if violation == "not_independent":
        return (
            f"{subject} belongs to run {target.run}, which has had an approval, a deployment or a finding. "
            f'"{actor}" trained or shifted it, or recorded that entry, and so cannot void it. Ask an independent actor.'
        )
    if isinstance(target.body, ShiftProposed):
        return f"{subject} was approved, so it cannot be voided. Void the resulting shift if that is still scheduled."
    remedy = "Record another shift instead."
    if isinstance(target.body, ModelDeployed):
        remedy = "Deploy another run or retire the model instead."
    elif isinstance(target.body, ModelRetired):
        remedy = "Deploy a run again instead."
    return f"{subject} has taken effect, so it cannot be voided. {remedy}"
