"""Runs every flag rule and attaches the waivers."""

from collections.abc import Iterable
from dataclasses import dataclass

from ledger.audit.flags.context import FlagContext
from ledger.audit.flags.rules import FLAG_RULES, FlagMatch
from ledger.audit.flags.waivers import SHARED_ACCOUNT_CODE, index_current_waivers, iter_shared_waivers, select_waivers
from ledger.schema.entry import Entry
from ledger.schema.governance_entries import SEVERITIES, FlagWaived, Severity

UNWAIVABLE_CODE = "integrity_failed"


@dataclass(frozen=True)
class Flag:
    """`cause` is the number of the entry that raised the flag. A waived flag is still listed, with its `waiver`.

    `invalid_waiver` is a waiver by someone who is involved in the flag. It has no effect.
    """

    code: str
    severity: Severity
    run: int | None
    cause: int | None
    details: dict[str, object]
    waiver: Entry[FlagWaived] | None
    invalid_waiver: Entry[FlagWaived] | None = None


def list_matches(context: FlagContext, code: str) -> list[FlagMatch]:
    """Return the matches of the flag `code` in `context`."""
    return [*FLAG_RULES[code].check(context), *(iter_shared_waivers(context) if code == SHARED_ACCOUNT_CODE else ())]


def collect_flags(context: FlagContext, codes: Iterable[str] = FLAG_RULES) -> list[Flag]:
    """Return the flags with `codes` that are raised in `context`, the most severe first."""
    waivers = index_current_waivers(context)
    flags = [
        Flag(
            code,
            match.severity or FLAG_RULES[code].severity,
            match.run,
            match.cause,
            match.details,
            *select_waivers(context, match, waivers.get((code, match.run), [])),
        )
        for code in codes
        for match in list_matches(context, code)
    ]
    return sorted(flags, key=lambda flag: -SEVERITIES.index(flag.severity))


def has_severity_at_least(minimum: Severity, severities: Iterable[Severity]) -> bool:
    """Return whether any of `severities` is `minimum` or higher."""
    return any(SEVERITIES.index(severity) >= SEVERITIES.index(minimum) for severity in severities)
