"""Selects the runs that can affect a flag or a quarter's report, so that a long log need not be held in memory.

Most runs are experiments with a start, an ordinary stop, and perhaps evaluations and replays that found no difference.
One that was recorded outside the quarter, and that no other entry mentions, only counts as a use of its test set.
"""

from copy import replace
from datetime import UTC, datetime, time, timedelta
from typing import cast

from ledger.audit.verified_view import VerifiedView
from ledger.schema.entry import NO_RUN, AnyEntry, Entry, EntryHeader
from ledger.schema.governance_entries import LedgerCreated
from ledger.schema.lifecycle_entries import RunStarted, RunStopped
from ledger.schema.run_entries import RunEvaluated, RunReplayed
from ledger.schema.subject_entries import SubjectErased
from ledger.state.evaluation_index import EvaluationIndex
from ledger.state.fiscal_calendar import Quarter
from ledger.state.ledger_state import LedgerState

_NEVER = datetime.max.replace(tzinfo=UTC)
# Less than `EVENT_FLAG_LIFETIME`. Up to this, an expiry depends only on the two entries around each step of the clock.
_MAX_CLOCK_STEP = timedelta(days=360)


class RunSelection:
    """The runs that the report of `quarter` needs, or only the flags if it is None. It sees every entry in order."""

    def __init__(self, quarter: str | None) -> None:
        self._quarter, self._since, self._until = quarter, _NEVER, _NEVER
        self._runs: set[int | None] = {NO_RUN}
        self._quarter_runs: set[int] = set()  # The report lists them, without their evaluations.
        self._live_runs: set[int] = set()
        self._authors: set[tuple[object, ...]] = set()
        self._last_entry: AnyEntry | None = None
        self._step_origin = datetime.min.replace(tzinfo=UTC)  # The latest time that the clock has stepped back from.
        self._has_long_clock_step = False
        self.evaluation_index = EvaluationIndex()

    def add_entry(self, entry: AnyEntry) -> bool:
        """Return whether `entry` is selected so far. A later entry can select it too."""
        body, run = entry.body, entry.run
        if (previous := self._last_entry) is not None and entry.timestamp < previous.timestamp:
            self._runs.update((previous.run, run))
            self._step_origin = max(self._step_origin, previous.timestamp)
            self._has_long_clock_step |= self._step_origin - entry.timestamp > _MAX_CLOCK_STEP
        self._last_entry = entry
        if run == NO_RUN:
            self._add_ledger_entry(entry)
            return True
        if type(body) is RunStarted:
            self._live_runs.add(run)
        elif type(body) is RunStopped and body.result.reason != "abandoned":
            self._live_runs.discard(run)
        elif type(body) is RunEvaluated:
            self.evaluation_index.add_entry(cast("Entry[RunEvaluated]", entry))
        elif type(body) is not RunReplayed or body.comparison.verdict == "differs":
            self._runs.add(run)
        # The first entry of each kind by each author shows which OS accounts a person used.
        author = entry.actor, entry.account, entry.host, type(body)
        if author not in self._authors:
            self._authors.add(author)
            self._runs.add(run)
        if type(body) is not RunEvaluated and (
            self._since <= entry.timestamp < self._until or run in self._quarter_runs
        ):
            self._quarter_runs.add(run)
            return True
        return run in self._runs or self._has_long_clock_step

    def _add_ledger_entry(self, entry: AnyEntry) -> None:
        body = entry.body
        self._runs.add(getattr(body, "run", None))
        if isinstance(body, SubjectErased):
            self._runs.update(change.run for change in body.changes)
        elif isinstance(body, LedgerCreated) and self._quarter and 1 <= body.fiscal_year_start <= 12:
            quarter = Quarter.parse(self._quarter, body.fiscal_year_start)
            # The margin of a day covers every time zone.
            self._since = datetime.combine(quarter.starts_on, time.min, UTC) - timedelta(days=1)
            self._until = datetime.combine(quarter.ends_on, time.max, UTC) + timedelta(days=1)

    def contains_entry(self, entry: AnyEntry | EntryHeader) -> bool:
        """Return whether `entry` is selected. After a step of the clock beyond `_MAX_CLOCK_STEP`, every entry is."""
        if (run := entry.run) in self._quarter_runs and entry.kind != "evaluated":
            return True
        is_last = self._last_entry is not None and run == self._last_entry.run
        return run in self._runs or run in self._live_runs or is_last or self._has_long_clock_step


def condense_view(view: VerifiedView) -> VerifiedView:
    """Return `view` with only the runs that can affect a flag on any date, and with an `evaluation_index`."""
    state, selection = view.state, RunSelection(None)
    for entry in state.entries:
        selection.add_entry(entry)
    condensed_state = LedgerState(entry for entry in state.entries if selection.contains_entry(entry))
    for number, run in condensed_state.runs.items():
        run.progress = state.runs[number].progress
    return replace(view, state=condensed_state, evaluation_index=view.evaluation_index or selection.evaluation_index)
