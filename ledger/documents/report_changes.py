"""The report's shifts, deployments and retirements, and those that alter an issued report."""

from datetime import datetime
from operator import attrgetter

from msgspec.structs import asdict

from ledger.documents.common import (
    convert_entry,
    get_stamp_fields,
)
from ledger.documents.model_inventory import (
    Deployment,
    Retirement,
)
from ledger.documents.report_content import (
    Change,
    DeploymentChange,
    RetirementChange,
    ThresholdChange,
)
from ledger.documents.report_period import DatedEntry, ReportPeriod
from ledger.documents.void_summaries import Void
from ledger.schema.entry import AnyEntry
from ledger.schema.governance_entries import ModelDeployed, ModelRetired, ReportIssued
from ledger.schema.run_entries import ThresholdShifted
from ledger.state.ledger_state import LedgerState


def get_model_name(state: LedgerState, entry: AnyEntry) -> str:
    return state.get_run(entry.run).started.body.model


def build_change(state: LedgerState, entry: DatedEntry, restates: list[str] | None = None) -> Change:
    body, days_backdated = entry.body, state.count_backdated_days(entry)
    if isinstance(body, ModelDeployed):
        return DeploymentChange(
            **asdict(convert_entry(entry, Deployment)), days_backdated=days_backdated, restates=restates
        )
    if isinstance(body, ModelRetired):
        return RetirementChange(
            **asdict(convert_entry(entry, Retirement)), run=None, days_backdated=days_backdated, restates=restates
        )
    return ThresholdChange(
        **get_stamp_fields(entry),
        model=get_model_name(state, entry),
        effective_on=body.effective_on.isoformat(),
        days_backdated=days_backdated,
        restates=restates,
        run=entry.run,
        threshold=body.threshold,
        previous=body.previous,
        reason=body.reason,
        bias=body.bias,
    )


def is_restatement(void: Void, period: ReportPeriod) -> bool:
    """Return whether `void` alters an issued report, and is recorded in `period` or alters the report on `period`."""
    if not void.restates:
        return False
    recorded_on = period.state.to_local_date(datetime.fromisoformat(void.recorded_at))
    return period.contains_date(recorded_on) or str(period.quarter) in void.restates


def build_restatements(period: ReportPeriod) -> list[Change]:
    """Return the entries that alter an issued report, if recorded in `period` or if the report is on `period`."""
    state = period.state
    issued_reports = [
        (entry.body, min(entry.body.ends_on, state.to_local_date(entry.body.as_of)))
        for entry in state.list_entries(ReportIssued)
    ]
    if not issued_reports:
        return []
    dated_entries: list[DatedEntry] = [*state.list_all_entries(ThresholdShifted)]
    dated_entries += [change for model in state.models.values() for change in model.changes]
    restatements: list[Change] = []
    for entry in sorted(dated_entries, key=attrgetter("number")):
        altered_periods = {
            report.period
            for report, closing_date in issued_reports
            if report.size < entry.number and entry.body.effective_on <= closing_date
        }
        if altered_periods and (period.contains_entry(entry) or str(period.quarter) in altered_periods):
            restatements.append(build_change(state, entry, restates=sorted(altered_periods)))
    return restatements
