"""A quarter's flags: new, carried over and closed."""

import copy
from datetime import date, timedelta
from typing import Literal

from msgspec.structs import asdict

from ledger.audit.flags.collection import Flag
from ledger.audit.flags.rules import FLAG_RULES
from ledger.audit.verified_view import VerifiedView
from ledger.documents.flag_closures import FlagClosure, find_closure, get_effective_date
from ledger.documents.flag_history import FlagHistory, FlagIdentity, get_identity
from ledger.documents.flag_summaries import FlagSummary, build_flag_summary
from ledger.documents.json_struct import IsoDate
from ledger.schema.entry import AnyEntry
from ledger.schema.governance_entries import SEVERITIES, FindingOpened, FlagWaived, ModelDeployed
from ledger.schema.run_entries import RunReplayed, RunReviewed
from ledger.state.ledger_state import LedgerState

type FlagStatus = Literal["new", "carried_over", "closed"]
type _DatedFlags = dict[FlagIdentity, tuple[Flag, date]]


class ReportFlag(FlagSummary, frozen=True, kw_only=True):
    """`raised_by` is the actor of `entry`. It and `closure` are set only for a closed flag.

    An open flag has been open since `opened_on`. `owner` is that of its finding, or else of its model.
    """

    status: FlagStatus
    raised_by: str | None = None
    closure: FlagClosure | None = None
    owner: str | None = None
    opened_on: IsoDate | None = None
    age_days: int | None = None


def build_report_flag(state: LedgerState, flag: Flag, status: FlagStatus) -> ReportFlag:
    """Return `flag` for the audit committee, without an erasure's reason, which may name the data subject."""
    if flag.code == "data_erased":
        flag = copy.replace(flag, details={**flag.details, "reason": None})
    return ReportFlag(**asdict(build_flag_summary(state, flag)), status=status)


def build_flag_changes(
    view: VerifiedView, closing_state: LedgerState, opening_date: date, closing_date: date
) -> tuple[list[ReportFlag], list[ReportFlag]]:
    """Return the flags that are open on `closing_date`, and those that closed after `opening_date`.

    A flag is carried over if it was open on `opening_date` according to the entries recorded until then.
    `view` is from `condense_view`, and `closing_state` is its state as of `closing_date`, backdated entries included.
    """
    assert view.evaluation_index is not None
    state = view.state
    history, closing_history = (FlagHistory(item, view.evaluation_index) for item in (state, closing_state))
    opening_flags = history.index_flags(state.build_state_as_of(opening_date, include_backdated=False), opening_date)
    open_flags = history.index_flags(closing_state, closing_date, view.verification)
    for identity, flag in history.index_flags(state, closing_date).items():
        if _is_retroactive(flag, closing_state):
            open_flags.setdefault(identity, flag)
    earlier_flags = {identity: (flag, opening_date) for identity, flag in opening_flags.items()}
    earlier_flags |= _index_interim_flags(closing_history, opening_date, closing_date)
    closing_entries: dict[FlagIdentity, int] = {}
    for flag, entry in closing_history.iter_intraday_flags(opening_date, closing_date):
        identity, day = get_identity(flag), state.to_local_date(entry.timestamp)
        if identity not in earlier_flags or identity in closing_entries or earlier_flags[identity][1] < day:
            earlier_flags[identity], closing_entries[identity] = (flag, day), entry.number
    codes = list(FLAG_RULES)
    return (
        [
            _build_open_flag(history, closing_state, flag, closing_date, is_new=identity not in opening_flags)
            for identity, flag in sorted(
                open_flags.items(), key=lambda item: (-SEVERITIES.index(item[1].severity), codes.index(item[1].code))
            )
        ],
        [
            _build_closed_flag(closing_history, flag, open_on, closing_date, closing_entries.get(identity))
            for identity, (flag, open_on) in earlier_flags.items()
            if identity not in open_flags
        ],
    )


def _build_open_flag(
    history: FlagHistory, closing_state: LedgerState, flag: Flag, as_of: date, *, is_new: bool
) -> ReportFlag:
    report_flag = build_report_flag(history.state, flag, "new" if is_new else "carried_over")
    registration = closing_state.get_model(report_flag.model or "").registration
    opened_on = history.find_opening_date(flag, as_of)
    return copy.replace(
        report_flag,
        owner=report_flag.evidence.get("owner") or (registration.owner if registration else None),
        opened_on=opened_on.isoformat() if opened_on else None,
        age_days=(as_of - opened_on).days if opened_on and opened_on <= as_of else None,
    )


def _build_closed_flag(
    history: FlagHistory, flag: Flag, open_on: date, closing_date: date, open_before: int | None
) -> ReportFlag:
    """Return `flag`, with who raised it and what closed it. `open_on` and `open_before` are as in `find_closure`."""

    def is_raised(partial_state: LedgerState, day: date) -> bool:
        return get_identity(flag) in history.index_flags(partial_state, day, codes=[flag.code])

    state = history.state
    cause = state.find_entry(flag.cause or 0)
    return copy.replace(
        build_report_flag(state, flag, "closed"),
        raised_by=cause.actor if cause else None,
        closure=find_closure(state, flag, open_on, closing_date, is_raised, open_before),
    )


def _index_interim_flags(history: FlagHistory, opening_date: date, closing_date: date) -> _DatedFlags:
    """Return the flags that were open at the end of any day between the two dates, each with the last such day.

    Only an entry clears a flag, so it is enough to evaluate the day before each entry takes effect.
    """
    state = history.state
    run_numbers = {
        entry.body.run
        for entry in state.ledger_entries
        if isinstance(entry.body, ModelDeployed | FindingOpened | FlagWaived)
    }
    run_numbers |= {entry.run for entry in state.entries if _can_raise_transient_flag(entry)}
    governed_state = LedgerState(history.list_run_entries(filter(None, run_numbers)))
    days = {get_effective_date(state, entry) for entry in governed_state.entries}
    days |= {state.to_local_date(change.timestamp) for model in state.models.values() for change in model.changes}
    flags: _DatedFlags = {}
    for day in sorted(days):
        if opening_date < (day_before := day - timedelta(days=1)) < closing_date:
            day_state = governed_state.build_state_as_of(day_before, include_backdated=True)
            day_flags = history.index_flags(day_state, day_before)
            flags |= {identity: (flag, day_before) for identity, flag in day_flags.items()}
    return flags


def _can_raise_transient_flag(entry: AnyEntry) -> bool:
    body = entry.body
    return isinstance(body, RunReviewed) or (isinstance(body, RunReplayed) and body.comparison.verdict == "differs")


def _is_retroactive(flag: Flag, closing_state: LedgerState) -> bool:
    """Return whether `flag` belongs in the report even if it was raised after the quarter.

    A later restore affects all earlier data, and an abandoned run may be detected long after its process died.
    """
    return flag.code == "ledger_restored" or (flag.code == "run_abandoned" and flag.run in closing_state.runs)
