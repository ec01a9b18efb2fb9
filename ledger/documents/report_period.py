"""The dates that a quarterly report covers, and the state at their end."""

from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

from ledger.documents.model_overview import list_trend_quarters
from ledger.schema.body import Body
from ledger.schema.entry import AnyEntry, Entry
from ledger.schema.governance_entries import ModelDeployed, ModelRetired
from ledger.schema.run_entries import ThresholdShifted
from ledger.state.fiscal_calendar import Quarter
from ledger.state.ledger_state import LedgerState

type DatedEntry = Entry[ThresholdShifted | ModelDeployed | ModelRetired]


@dataclass(frozen=True)
class ReportPeriod:
    """`closing_date` is the last day of `quarter`, or today while it is unfinished."""

    state: LedgerState
    quarter: Quarter
    closing_date: date

    @cached_property
    def _bounds(self) -> tuple[date, date]:
        return self.quarter.starts_on, self.quarter.ends_on

    @property
    def opening_date(self) -> date:
        """The day before the quarter, or `closing_date` if that is earlier."""
        return min(self.quarter.starts_on - timedelta(days=1), self.closing_date)

    @property
    def trend_starts_on(self) -> date:
        return list_trend_quarters(self.quarter)[0].starts_on

    @cached_property
    def closing_state(self) -> LedgerState:
        return self.state.build_state_as_of(self.closing_date, include_backdated=True)

    def contains_date(self, day: date) -> bool:
        return self._bounds[0] <= day <= self._bounds[1]

    def contains_entry(self, entry: AnyEntry) -> bool:
        """Return whether `entry` was recorded in the quarter."""
        return self.contains_date(self.state.to_local_date(entry.timestamp))

    def list_entries[B: Body](self, body_type: type[B]) -> list[Entry[B]]:
        return [entry for entry in self.state.list_all_entries(body_type) if self.contains_entry(entry)]

    def is_affected_by(self, entry: DatedEntry) -> bool:
        """Return whether `entry` was recorded in the quarter or took effect in it."""
        return self.contains_entry(entry) or self.contains_date(entry.body.effective_on)
