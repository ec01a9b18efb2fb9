"""The report's counts of models, runs, replays and findings."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import asdict

from ledger.backends.base import Capability
from ledger.backends.registry import has_run_capability
from ledger.documents.json_struct import JsonMap
from ledger.documents.model_inventory import (
    FindingSummary,
    build_finding_summary,
    build_model_summary,
)
from ledger.documents.report_content import (
    CoverageCounts,
    FindingAgeBand,
    Inventory,
    InventoryItem,
)
from ledger.documents.report_period import ReportPeriod
from ledger.schema.governance_entries import ModelDeployed
from ledger.schema.run_entries import RunReplayed
from ledger.schema.training_metadata import STOP_REASONS
from ledger.state.ledger_state import LedgerState
from ledger.state.run_state import RunState


def build_inventory(period: ReportPeriod) -> Inventory:
    """Count the deployed models. One that is deployed and retired within `period` counts as added and as retired."""
    items = []
    for name, model in sorted(period.closing_state.models.items()):
        was_deployed = is_deployed = model.get_effective_deployment(period.opening_date) is not None
        transitions = Counter[bool]()
        for change in model.list_ordered_changes():
            is_in_period = period.opening_date < change.body.effective_on <= period.closing_date
            if is_in_period and isinstance(change.body, ModelDeployed) != is_deployed:
                is_deployed = not is_deployed
                transitions[is_deployed] += 1
        summary = build_model_summary(period.closing_state, name, period.closing_date)
        items.append(
            InventoryItem(
                **asdict(summary),
                opening=int(was_deployed),
                added=transitions[True],
                retired=transitions[False],
                closing=int(is_deployed),
            )
        )
    return Inventory(
        opening=sum(item.opening for item in items),
        added=sum(item.added for item in items),
        retired=sum(item.retired for item in items),
        closing=sum(item.closing for item in items),
        models=items,
    )


def count_stop_reasons(runs: Iterable[RunState]) -> JsonMap[int]:
    counts = Counter[str](stop.result.reason if (stop := run.stop) else "no_stop" for run in runs)
    return JsonMap({reason: counts[reason] for reason in (*STOP_REASONS, "no_stop")})


def count_coverage(state: LedgerState, run_numbers: list[int]) -> CoverageCounts:
    """Count `run_numbers` by their last replay in `state`. An attempt that could not replay covers nothing."""
    runs = (state.runs[number] for number in run_numbers if number in state.runs)
    counts = Counter[str]()
    for run in runs:
        is_replayable = has_run_capability(run, Capability.REPLAY) and not run.has_erased_training_rows()
        counts["replayable"] += is_replayable
        verdicts = (entry.body.comparison.verdict for entry in reversed(run.list_entries(RunReplayed)))
        if last_verdict := next((verdict for verdict in verdicts if verdict != "cannot_replay"), None):
            counts[last_verdict] += 1
        else:
            counts["not_replayed"] += is_replayable
    return CoverageCounts(
        runs=len(run_numbers),
        replayable=counts["replayable"],
        identical=counts["identical"],
        within_tolerance=counts["within_tolerance"],
        differs=counts["differs"],
        not_replayed=counts["not_replayed"],
    )


def build_findings(period: ReportPeriod) -> list[FindingSummary]:
    """Return the findings that are open at the end of `period` or were closed within it, oldest first."""
    state = period.closing_state
    return [
        build_finding_summary(state, finding, period.closing_date)
        for finding in state.findings.values()
        if not finding.closed or period.contains_entry(finding.closed)
    ]


def count_age_band(findings: list[FindingSummary], from_days: int, to_days: int | None) -> FindingAgeBand:
    band = [
        finding
        for finding in findings
        if not finding.closed and from_days <= finding.age_days <= (to_days or finding.age_days)
    ]
    return FindingAgeBand(
        from_days=from_days, to_days=to_days, open=len(band), overdue=sum(finding.overdue for finding in band)
    )
