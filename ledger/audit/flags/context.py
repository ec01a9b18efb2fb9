"""The input of every flag rule."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property

from ledger.audit.verification import Verification
from ledger.schema.entry import AnyEntry, Entry
from ledger.schema.governance_entries import ModelDeployed
from ledger.schema.run_entries import RunEvaluated, RunReviewed
from ledger.state.ledger_state import LedgerState
from ledger.state.run_state import RunState

# A past event cannot be repaired, so its flag expires after it has appeared in a year of reports.
EVENT_FLAG_LIFETIME = timedelta(days=366)


@dataclass(frozen=True)
class FlagContext:
    """The ledger's `state` on the date `as_of`. `extra_monitored_run` is a run to check as if it were under review."""

    state: LedgerState
    as_of: date
    count_runs_on_test_set: Callable[[RunEvaluated], int]
    verification: Verification | None = None
    extra_monitored_run: int | None = None

    @cached_property
    def deployments(self) -> dict[int, Entry[ModelDeployed]]:
        """The deployments in effect on `as_of`, by run number, including those that a later entry backdated away."""
        deployments = {}
        for model in self.state.models.values():
            recorded_changes = [change for change in model.changes if self.get_date(change) <= self.as_of]
            for version in (replace(model, changes=recorded_changes), model):
                if deployment := version.get_effective_deployment(self.as_of):
                    deployments[deployment.body.run] = deployment
        return deployments

    @cached_property
    def deployed_runs(self) -> list[RunState]:
        runs = self.state.runs
        return [runs[number] for number in self.deployments if number in runs]

    @cached_property
    def runs_with_activity(self) -> list[RunState]:
        """The runs that have more entries than a start and a stop, which excludes most experiments."""
        return [run for run in self.state.runs.values() if len(run.entries) > 2]

    @cached_property
    def monitored_runs(self) -> list[RunState]:
        """The runs that are deployed or scheduled, approved and not since superseded, or in an open finding."""
        numbers = {run.number for run in self.deployed_runs} | {self.extra_monitored_run}
        for model in self.state.models.values():
            days = {change.body.effective_on for change in model.changes if change.body.effective_on > self.as_of}
            numbers |= {deployment.body.run for day in days if (deployment := model.get_effective_deployment(day))}
        numbers |= {finding.opened.body.run for finding in self.state.findings.values() if not finding.closed}
        numbers |= {run.number for run in self.runs_with_activity if self._has_current_approval(run)}
        return [self.state.runs[number] for number in sorted(filter(None, numbers)) if number in self.state.runs]

    def _has_current_approval(self, run: RunState) -> bool:
        """Return whether the latest review approves `run`, and no deployment of `run` has ended since."""
        review = run.get_latest(RunReviewed)
        if review is None or not review.body.approved:
            return False
        changes = self.state.get_model(run.started.body.model).list_superseding_changes(run.number, self.as_of)
        return not any(
            change.number > review.number or change.body.effective_on > self.get_date(review) for change in changes
        )

    @cached_property
    def latest_evaluations(self) -> list[tuple[RunState, Entry[RunEvaluated]]]:
        """Each monitored run that has an evaluation, with its latest one."""
        return [(run, evaluation) for run in self.monitored_runs if (evaluation := run.get_latest(RunEvaluated))]

    def get_date(self, entry: AnyEntry) -> date:
        """Return the date on which `entry` was recorded, in the ledger's time zone."""
        return self.state.to_local_date(entry.timestamp)

    def is_recent(self, entry: AnyEntry) -> bool:
        """Return whether the event `entry` has not expired. A clock that was set back does not make it older."""
        day = self._corrected_dates.get(entry.number) or self.get_date(entry)
        return self.as_of - day <= EVENT_FLAG_LIFETIME

    @cached_property
    def _corrected_dates(self) -> dict[int, date]:
        """For each entry that is timestamped before an earlier entry, the latest date among those, by entry number.

        A date after `as_of` is ignored, so that a clock that was once set forward does not prevent every expiry.
        """
        dates: dict[int, date] = {}
        end = datetime.combine(self.as_of, time.max, UTC) + timedelta(hours=12)  # The day's end in any time zone.
        latest: AnyEntry | None = None
        for entry in self.state.entries:
            if latest and entry.timestamp < latest.timestamp:
                dates[entry.number] = self.get_date(latest)
            elif entry.timestamp <= end:
                latest = entry
        return dates
