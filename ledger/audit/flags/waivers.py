"""Which waiver applies to a flag, and who is too involved in the flag to waive it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from typing import cast

from ledger.audit.flags.context import FlagContext
from ledger.audit.flags.rules import FLAG_RULES, FlagMatch, match_shared_account
from ledger.audit.flags.shared_accounts import SharedAccount, find_alias
from ledger.schema.entry import AnyEntry, Entry
from ledger.schema.governance_entries import FlagWaived, PolicySet
from ledger.state.independence import find_same_account, find_same_person, is_same_person
from ledger.state.ledger_state import LedgerState

SHARED_ACCOUNT_CODE = "approver_shares_account"

type WaiverEntry = Entry[FlagWaived]


@dataclass(frozen=True)
class Involvement:
    """The `entries` whose actors may not waive a flag, and the `owners` of its finding, who may not either."""

    entries: list[AnyEntry]
    owners: list[str]

    def has_actor(self, actor: str) -> bool:
        return bool(find_same_person(actor, self.entries)) or any(is_same_person(actor, name) for name in self.owners)


def get_involvement(state: LedgerState, match: FlagMatch, before: int) -> Involvement:
    """Return who had caused `match`, or trained or shifted its run, before entry `before`."""
    numbers = (match.cause, *match.involved) if match.cause and match.is_cause_involved else match.involved
    entries = [entry for number in numbers if (entry := state.find_entry(number))]
    if run := state.runs.get(match.run or 0):
        entries += run.list_author_entries()
    owners = []
    if finding := state.findings.get(match.finding or 0):
        owners = finding.list_owners(before)
        entries += [*state.list_finding_authors(finding.opened.body, before), *state.list_first_entries(owners)]
    return Involvement([entry for entry in entries if entry.number < before], owners)


def get_expiry(state: LedgerState, waiver: WaiverEntry) -> date:
    """Return the last date of `waiver`, capped by `max_waiver_days` as it was when recorded and as it is in `state`."""
    policies = [change.body.policy for change in state.list_entries(PolicySet) if change.number < waiver.number]
    max_days = min((policies or [state.settings.policy])[-1].max_waiver_days, state.policy.max_waiver_days)
    return min(waiver.body.expires_on, state.to_local_date(waiver.timestamp) + timedelta(days=max_days))


def index_current_waivers(context: FlagContext) -> dict[tuple[str, int | None], list[WaiverEntry]]:
    """Return the waivers that have not lapsed on `context.as_of`, by code and run, in log order.

    A clock that was set far forward does not make a waiver last until then.
    """
    latest_start = context.as_of + timedelta(days=context.state.policy.max_waiver_days)
    waivers: dict[tuple[str, int | None], list[WaiverEntry]] = {}
    for waiver in context.state.list_entries(FlagWaived):
        if context.get_date(waiver) <= latest_start and context.as_of <= get_expiry(context.state, waiver):
            waivers.setdefault((waiver.body.code, waiver.body.run), []).append(waiver)
    return waivers


def select_waivers(
    context: FlagContext, match: FlagMatch, waivers: list[WaiverEntry]
) -> tuple[WaiverEntry | None, WaiverEntry | None]:
    """Return the latest valid and the latest invalid one of `waivers` that covers `match`."""
    latest: dict[bool, WaiverEntry] = {}
    for waiver in waivers:
        if _is_covered(match, waiver, context):
            involvement = get_involvement(context.state, match, waiver.number)
            is_invalid = involvement.has_actor(waiver.actor) or bool(
                waiver.body.code == SHARED_ACCOUNT_CODE and find_same_account(waiver, involvement.entries)
            )
            latest[is_invalid] = waiver
    return latest.get(False), latest.get(True)


def _is_covered(match: FlagMatch, waiver: WaiverEntry, context: FlagContext) -> bool:
    """Return whether `match` was already raised when `waiver` was recorded."""
    return bool(match.cause and match.cause < waiver.number and match.since <= context.get_date(waiver))


def iter_shared_waivers(context: FlagContext) -> Iterator[FlagMatch]:
    """Yield a match for each waiver, even a voided one, that came from an involved account under another name.

    It lasts while the waiver does, and at least for the lifetime of an event.
    """
    state = context.state
    for entry in state.ledger_entries:
        if not isinstance(entry.body, FlagWaived) or entry.body.code == SHARED_ACCOUNT_CODE:
            continue
        waiver = cast("WaiverEntry", entry)
        if (
            (context.is_recent(waiver) or context.as_of <= get_expiry(state, waiver))
            and find_alias(waiver, state.first_entries)  # Rules out most waivers without evaluating a rule.
            and (alias := _find_waiver_alias(context, waiver))
        ):
            yield match_shared_account(SharedAccount(waiver, alias, waiver.body.run))


def _find_waiver_alias(context: FlagContext, waiver: WaiverEntry) -> AnyEntry | None:
    """Return an entry from the account of `waiver` that is involved in a flag it waived, then or in `context`."""
    state, run_number = context.state, waiver.body.run
    if (rule := FLAG_RULES.get(waiver.body.code)) is None:
        return None
    earlier_state = LedgerState(
        entry
        for entry in state.entries
        if entry.number < waiver.number and (run_number is None or entry.run in (0, run_number))
    )
    earlier_context = FlagContext(earlier_state, context.get_date(waiver), context.count_runs_on_test_set)
    for match in (*rule.check(earlier_context), *rule.check(context)):
        if match.run == run_number and _is_covered(match, waiver, context):
            involvement = get_involvement(state, match, waiver.number)
            if not involvement.has_actor(waiver.actor) and (alias := find_alias(waiver, involvement.entries)):
                return alias
    return None
