"""`waive`: accepts a raised flag until a date."""

from dataclasses import replace
from datetime import date, timedelta

from ledger.actions.session import Session
from ledger.audit.flags.collection import UNWAIVABLE_CODE, Flag, collect_flags, list_matches
from ledger.audit.flags.context import FlagContext
from ledger.audit.flags.rules import FLAG_RULES, FlagMatch
from ledger.audit.flags.waivers import SHARED_ACCOUNT_CODE, get_involvement, index_current_waivers, select_waivers
from ledger.core.arguments import validate_choice, validate_text
from ledger.errors import InputError, Parameter, RuleError
from ledger.schema.entry import Entry
from ledger.schema.governance_entries import FlagWaived
from ledger.state.ledger_state import LedgerState


def waive_flag(
    session: Session, code: str, run_number: int | None, reason: str, expires: date
) -> tuple[Entry[FlagWaived], list[Flag], LedgerState]:
    """Waive the raised flag `code` up to and including `expires`, or for the policy's `max_waiver_days` if shorter.

    `run_number` is needed if several runs have the flag.

    Returns:
        The waiver, the flags that it left open or raised, and the state that includes it.

    Raises:
        RuleError: The flag is not raised, or the actor is involved in it.
    """
    code, reason = validate_choice(code, FLAG_RULES, "code"), validate_text(reason, "reason")
    if code == UNWAIVABLE_CODE:
        raise RuleError(
            "A failed verification cannot be waived. Repair the ledger, or restore it from a backup.", code="unwaivable"
        )
    view = session.read_full_view()
    if expires < view.today:
        raise InputError(t"{Parameter('expires')} must be today or a later date, got {expires}.", code="date_in_past")
    context = FlagContext(view.state, view.today, view.count_runs_on_test_set)
    matches = list_matches(context, code)
    run_number = _select_run(code, run_number, {match.run for match in matches})
    _require_independence(context, code, [match for match in matches if match.run == run_number], session.author.actor)
    expires = min(expires, view.today + timedelta(days=view.state.policy.max_waiver_days))
    with session.open_writer() as writer:
        waiver = writer.append(FlagWaived(code=code, reason=reason, expires_on=expires, run=run_number))
    state = LedgerState([*view.state.entries, waiver])
    flags = collect_flags(replace(context, state=state), dict.fromkeys((code, SHARED_ACCOUNT_CODE)))
    open_flags = [flag for flag in flags if flag.run == run_number and not flag.waiver]
    return waiver, [flag for flag in open_flags if flag.code == code or flag.cause == waiver.number], state


def _select_run(code: str, run_number: int | None, flagged_runs: set[int | None]) -> int | None:
    """Return `run_number`, or else the only one of `flagged_runs`. None stands for the ledger."""
    if run_number is None and None not in flagged_runs and len(flagged_runs) > 1:
        raise InputError(
            t"{code} is raised for the runs {sorted(filter(None, flagged_runs))}. Choose one with {Parameter('run')}."
        )
    if run_number is None and len(flagged_runs) == 1:
        run_number = next(iter(flagged_runs))
    if run_number not in flagged_runs:
        scope = f" for run {run_number}" if run_number else ""
        raise RuleError(
            f"{code} is not raised{scope}. `trainledger check` lists the flags.",
            parameter="code",
            code="flag_not_raised",
        )
    return run_number


def _require_independence(context: FlagContext, code: str, matches: list[FlagMatch], actor: str) -> None:
    """Raise RuleError if `actor` is involved in each of `matches` that has no waiver yet, or in all if each has one."""
    waivers = index_current_waivers(context).get((code, matches[0].run), [])
    candidates = [match for match in matches if not select_waivers(context, match, waivers)[0]] or matches
    next_number = context.state.entries[-1].number + 1
    if all(get_involvement(context.state, match, next_number).has_actor(actor) for match in candidates):
        raise RuleError(
            f'"{actor}" cannot waive {code}. Whoever caused a flag, trained or shifted its run, or owns its finding '
            "cannot waive it. Ask an independent reviewer.",
            code="waiver_not_independent",
        )
