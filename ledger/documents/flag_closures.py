"""What closed a flag: the entry and its actor, or the end of an event's lifetime."""

from collections.abc import Callable, Iterable
from datetime import date, timedelta
from operator import attrgetter

from ledger.audit.flags.collection import Flag
from ledger.documents.json_struct import IsoDate, JsonStruct
from ledger.schema.entry import AnyEntry
from ledger.schema.governance_entries import ModelDeployed, ModelRetired
from ledger.schema.run_entries import BatchScored, CasesDecided, ThresholdShifted
from ledger.state.ledger_state import LedgerState

EXPIRED = "expired"
_ONE_DAY = timedelta(days=1)


class FlagClosure(JsonStruct, frozen=True, kw_only=True):
    """`cause` is the kind of the closing `entry`, or "expired". `on` is the first date without the flag."""

    cause: str
    entry: int | None
    by: str | None
    on: IsoDate


def get_effective_date(state: LedgerState, entry: AnyEntry) -> date:
    if isinstance(entry.body, ThresholdShifted | ModelDeployed | ModelRetired):
        return entry.body.effective_on
    return state.to_local_date(entry.timestamp)


def find_closure(
    state: LedgerState,
    flag: Flag,
    open_on: date,
    closed_on: date,
    is_raised: Callable[[LedgerState, date], bool],
    open_before: int | None = None,
) -> FlagClosure:
    """Return what closed `flag` after `open_on` and by `closed_on`, by applying the entries of `state` one by one.

    `is_raised` says whether a state has `flag` on a date. With `open_before`, the flag was open on `open_on` until
    that entry at least, and otherwise until the end of the day.
    """

    def build_state(entries: Iterable[AnyEntry]) -> LedgerState:
        return LedgerState(sorted(entries, key=attrgetter("number")))

    def build_closure(entry: AnyEntry | None, day: date) -> FlagClosure:
        if entry is None:
            return FlagClosure(cause=EXPIRED, entry=None, by=None, on=day.isoformat())
        return FlagClosure(cause=entry.kind, entry=entry.number, by=entry.actor, on=day.isoformat())

    # A flag of the ledger may depend on the entries of any run.
    entries = [entry for entry in state.entries if flag.run is None or entry.run in (0, flag.run)]
    recorded_on = {entry.number: state.to_local_date(entry.timestamp) for entry in entries} | {1: date.min}
    included_on = {entry.number: min(recorded_on[entry.number], get_effective_date(state, entry)) for entry in entries}
    applied = [entry for entry in entries if recorded_on[entry.number] <= open_on]
    first_day = open_on if open_before else open_on + _ONE_DAY
    if open_before:
        applied = [entry for entry in entries if entry.number < open_before]
    elif not is_raised(build_state(applied), open_on):  # A backdated entry raised it.
        applied = [entry for entry in entries if included_on[entry.number] <= open_on]
    applied_numbers = {entry.number for entry in applied}
    pending: dict[date, list[AnyEntry]] = {}
    for entry in entries:
        if entry.number not in applied_numbers:
            pending.setdefault(max(included_on[entry.number], first_day), []).append(entry)

    day, applied_state = first_day - _ONE_DAY, build_state(applied)
    while day < closed_on:
        day += _ONE_DAY
        if not is_raised(applied_state, day):
            for scheduled in (entry for entry in reversed(applied[1:]) if get_effective_date(state, entry) == day):
                if is_raised(build_state(entry for entry in applied if entry is not scheduled), day):
                    return build_closure(scheduled, day)
            return build_closure(None, day)
        for entry in pending.get(day, ()):
            applied.append(entry)
            if entry.run in (0, flag.run) and not isinstance(entry.body, BatchScored | CasesDecided):
                applied_state = build_state(applied)
                if not is_raised(applied_state, day):
                    return build_closure(entry, day)
    return build_closure(None, closed_on)
