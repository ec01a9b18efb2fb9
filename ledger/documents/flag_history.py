"""The flags of a ledger at earlier times: since when one has been open, and which were open within a day."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date
from functools import cache, partial
from itertools import pairwise
from operator import attrgetter

from ledger.audit.flags.collection import Flag, collect_flags
from ledger.audit.flags.context import FlagContext
from ledger.audit.flags.rules import FLAG_RULES
from ledger.audit.verification import Verification
from ledger.documents.flag_closures import get_effective_date
from ledger.schema.entry import NO_RUN, AnyEntry
from ledger.schema.governance_entries import ModelDeployed, ModelRetired
from ledger.schema.monitoring_entries import RunMonitored
from ledger.schema.run_entries import RunEvaluated, RunReviewed, ThresholdShifted
from ledger.state.evaluation_index import EvaluationIndex
from ledger.state.ledger_state import LedgerState

type FlagIdentity = tuple[object, ...]

# Each cause of these codes is a separate flag. Any other flag is one state of its run, whichever entry last raised it.
_PER_CAUSE_CODES = frozenset(
    {
        "shift_backdated",
        "use_backdated",
        "policy_loosened",
        "key_changed",
        "ledger_restored",
        "data_erased",
        "clock_stepped_back",
    }
)
# The kinds of entry that can close any flag. A `RunMonitored` entry can close only those with `_MONITORING_CODES`.
_CLOSING_KINDS = frozenset(
    {
        *("reviewed", "evaluated", "replayed", "threshold_shifted", "deployed", "retired", "voided"),
        *("finding_closed", "finding_amended", "policy_set", "model_registered", "role_granted", "role_revoked"),
    }
)
_MONITORING_CODES = frozenset({"drift", "performance_breach", "monitoring_overdue"})


def get_identity(flag: Flag) -> FlagIdentity:
    """Return what is equal for the same flag on two dates."""
    if "finding" in flag.details:
        return flag.code, flag.details["finding"]
    if flag.code in _PER_CAUSE_CODES or "action" in flag.details:
        return flag.code, flag.cause, flag.details.get("limit")
    if "period" in flag.details:  # Raised by decisions, and not by an evaluation.
        return flag.code, flag.run, flag.details.get("metric"), str(flag.details.get("operator"))[0]
    return flag.code, flag.run, flag.details["column"] if flag.code == "group_disparity" else None


class FlagHistory:
    """The flags of the log of `state`, which may lack plain experiments. `evaluation_index` must not lack any."""

    def __init__(self, state: LedgerState, evaluation_index: EvaluationIndex) -> None:
        self.state, self._evaluation_index = state, evaluation_index
        self._entries_by_run = defaultdict[int, list[AnyEntry]](list)
        for entry in state.entries:
            self._entries_by_run[entry.run].append(entry)

    def count_runs_on_test_set(self, evaluation: RunEvaluated, as_of: date, before: int | None = None) -> int:
        """Count the runs that were evaluated before entry `before`, or without it by the end of `as_of`."""
        first_evaluations = self._evaluation_index.find_first_evaluations(evaluation)
        if before:
            return bisect_left(first_evaluations.numbers, before)
        return bisect_right(first_evaluations.timestamps, as_of, key=self.state.to_local_date)

    def index_flags(
        self,
        state: LedgerState,
        as_of: date,
        verification: Verification | None = None,
        codes: Iterable[str] = FLAG_RULES,
        before: int | None = None,
    ) -> dict[FlagIdentity, Flag]:
        """Return the flags of `state`, which is the log at the end of `as_of`, or on that day before entry `before`."""
        count_runs = partial(self.count_runs_on_test_set, as_of=as_of, before=before)
        flags = collect_flags(FlagContext(state, as_of, count_runs, verification), codes)
        return {get_identity(flag): flag for flag in flags}

    def list_run_entries(self, run_numbers: Iterable[int]) -> list[AnyEntry]:
        """Return the entries of `run_numbers` and those that belong to no run, in log order."""
        entries = (entry for number in {NO_RUN, *run_numbers} for entry in self._entries_by_run[number])
        return sorted(entries, key=attrgetter("number"))

    def find_opening_date(self, flag: Flag, as_of: date) -> date | None:
        """Return the first of the consecutive days up to `as_of` at whose end `check` listed `flag`.

        If only a later entry raised it, return the date of that entry, or None if it has no entry.
        """
        state = self.state
        cause = state.find_entry(flag.cause or 0)
        if flag.run:
            state = LedgerState(self.list_run_entries({flag.run, *state.list_clearance_runs()}))

        @cache
        def is_open(ordinal: int) -> bool:
            day = date.fromordinal(ordinal)
            dated_state = state.build_state_as_of(day, include_backdated=False)
            return get_identity(flag) in self.index_flags(dated_state, day, codes=[flag.code])

        if cause is None or not is_open(as_of.toordinal()):
            return state.to_local_date(cause.timestamp) if cause else None
        # Between two entries that can close it, a flag can only go from closed to open.
        closing_days = {
            max(get_effective_date(state, entry), state.to_local_date(entry.timestamp)).toordinal()
            for entry in state.entries
            if (
                entry.kind in _CLOSING_KINDS
                or (isinstance(entry.body, RunMonitored) and flag.code in _MONITORING_CODES)
            )
            and (flag.run is None or flag.run in (_list_affected_runs(state, entry) or {flag.run}))
        }
        first_day, open_day = min(as_of, state.to_local_date(state.entries[0].timestamp)).toordinal(), as_of.toordinal()
        for day in sorted((day for day in closing_days if first_day <= day < open_day), reverse=True):
            if not is_open(day):
                first_day = day
                break
            open_day = day
        return date.fromordinal(first_day + bisect_left(range(first_day, open_day), True, key=is_open))

    def iter_intraday_flags(self, after: date, until: date) -> Iterator[tuple[Flag, AnyEntry]]:
        """Yield each entry that can close a flag, with each flag that was open just before it, in log order.

        Only the entries that were recorded later than `after`, up to `until`, count.
        """
        state, monitored_days = self.state, set[tuple[int, date]]()
        for previous, entry in pairwise(state.entries):
            is_result = isinstance(entry.body, RunMonitored)
            if not (is_result or entry.kind in _CLOSING_KINDS):
                continue
            if not after < (day := state.to_local_date(entry.timestamp)) <= until:
                continue
            if is_result and (entry.run, day) not in monitored_days:  # It can close only the flags of the previous day.
                monitored_days.add((entry.run, day))
                continue
            if _is_within_adoption(entry, previous):
                continue
            run_numbers = _list_affected_runs(state, entry)
            entries = state.entries if run_numbers is None else self.list_run_entries(run_numbers)
            prior_state = LedgerState(prior for prior in entries if prior.number < entry.number)
            for flag in self.index_flags(prior_state, day, before=entry.number).values():
                if run_numbers is None or flag.run in run_numbers:
                    yield flag, entry


def _list_affected_runs(state: LedgerState, entry: AnyEntry) -> set[int] | None:
    """Return the runs whose flags `entry` can close, or None if it can close any flag."""
    if isinstance(entry.body, ModelDeployed | ModelRetired):
        changes = state.get_model(entry.body.model).changes
        return {change.body.run for change in changes if isinstance(change.body, ModelDeployed)}
    return {entry.run} if entry.run else None


def _is_within_adoption(entry: AnyEntry, previous: AnyEntry) -> bool:
    """Return whether `entry` is in one transaction with the adopted shift `previous`, which no reader can split."""
    is_adoption = isinstance(previous.body, ThresholdShifted) and previous.body.proposal is not None
    return (
        is_adoption and previous.number == entry.number - 1 and isinstance(entry.body, RunReviewed | ThresholdShifted)
    )
