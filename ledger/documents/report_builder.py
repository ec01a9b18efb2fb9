"""Builds the quarterly report from the entries and their verification. It reads no blob and no clock."""

import copy
from base64 import b64encode
from collections.abc import Callable, Sequence
from functools import cache, partial

from msgspec.structs import asdict

from ledger.audit.run_selection import condense_view
from ledger.audit.verified_view import VerifiedView
from ledger.core.garbage_collection import pause_collection
from ledger.documents.common import (
    DOCUMENT_FORMAT,
    build_checkpoint_info,
    build_ledger_info,
    convert_entry,
)
from ledger.documents.flag_changes import ReportFlag, build_flag_changes, build_report_flag
from ledger.documents.flag_summaries import collect_open_flags, is_log_untrusted
from ledger.documents.json_struct import to_iso_timestamp
from ledger.documents.outcome_restatements import iter_outcome_restatements
from ledger.documents.replay_summaries import build_recorded_replay
from ledger.documents.report_changes import build_change, build_restatements, get_model_name, is_restatement
from ledger.documents.report_content import (
    FullReport,
    IssuedReportInfo,
    QuarterlyReport,
    ReplayCoverage,
    ReportHeader,
    ReportReview,
    WithheldReport,
)
from ledger.documents.report_counts import (
    build_findings,
    build_inventory,
    count_age_band,
    count_coverage,
    count_stop_reasons,
)
from ledger.documents.report_models import build_matters, build_report_models
from ledger.documents.report_performance import build_performance
from ledger.documents.report_period import ReportPeriod
from ledger.documents.role_summaries import build_role_change, build_role_list
from ledger.documents.run_summary import build_review, build_run_summary
from ledger.documents.scored_batches import build_batch_totals
from ledger.documents.threshold_shifts import build_shift
from ledger.documents.verification_summary import build_verification_summary
from ledger.documents.void_summaries import build_report_voids
from ledger.schema.entry import Entry
from ledger.schema.governance_entries import ReportIssued
from ledger.schema.run_entries import RunReplayed, RunReviewed, ThresholdShifted
from ledger.state.fiscal_calendar import Quarter
from ledger.state.monitoring import RunResult, list_model_results
from ledger.state.role_history import iter_role_events

FINDING_AGE_BANDS = ((0, 30), (31, 90), (91, 180), (181, None))


def list_recorded_results(view: VerifiedView, model: str) -> list[RunResult]:
    return list_model_results(view.state, model)


@pause_collection()
def build_report(
    view: VerifiedView,
    quarter: Quarter,
    list_results: Callable[[VerifiedView, str], Sequence[RunResult]] = list_recorded_results,
) -> QuarterlyReport:
    """Return the unissued report on `quarter`, which is withheld if the entries of `view` failed verification.

    `list_results` supplies the monitoring results of a model, by its name.
    """
    complete_period = ReportPeriod(view.state, quarter, min(quarter.ends_on, view.today))
    if is_log_untrusted(view):
        return _build_withheld_report(view, complete_period)
    # Only the lists of runs and replays have plain experiments. Everything else scans the runs many times.
    view = condense_view(view)
    state, period = view.state, copy.replace(complete_period, state=view.state)
    recorded_runs = [run for run in complete_period.state.runs.values() if period.contains_entry(run.started)]
    runs = [run for run in recorded_runs if not run.started.body.imported]
    imported_runs = [run for run in recorded_runs if run.started.body.imported]
    open_flags, closed_flags = build_flag_changes(view, period.closing_state, period.opening_date, period.closing_date)
    findings, voids = build_findings(period), build_report_voids(view, quarter, period.contains_entry)
    find_results = cache(partial(list_results, view))
    models = build_report_models(period, open_flags, find_results)
    proposals = [
        build_shift(state, entry, period.closing_date)
        for run in period.closing_state.runs.values()
        for entry in run.list_pending_proposals()
    ]
    return FullReport(
        **asdict(_build_header(view, period, open_flags)),
        withheld=False,
        ledger_begins_on=state.to_local_date(state.ledger_entries[0].timestamp).isoformat(),
        models=models,
        matters=build_matters(models, open_flags, proposals, period.closing_date),
        proposed_shifts=proposals,
        closed_flags=closed_flags,
        inventory=build_inventory(period),
        threshold_shifts=[
            build_shift(state, entry, period.closing_date)
            for entry in state.list_all_entries(ThresholdShifted)
            if period.is_affected_by(entry)
        ],
        runs=[build_run_summary(state, run, period.closing_date) for run in runs],
        imported_runs=[build_run_summary(state, run, period.closing_date) for run in imported_runs] or None,
        runs_by_stop_reason=count_stop_reasons(runs),
        replays=[build_recorded_replay(entry) for entry in complete_period.list_entries(RunReplayed)],
        replay_coverage=ReplayCoverage(
            quarter=count_coverage(complete_period.closing_state, [run.number for run in runs]),
            in_use=count_coverage(
                period.closing_state, list(period.closing_state.get_active_deployments(period.closing_date))
            ),
        ),
        reviews=[
            ReportReview(**asdict(build_review(state, entry)), run=entry.run, model=get_model_name(state, entry))
            for entry in period.list_entries(RunReviewed)
        ],
        deployments=[
            build_change(state, change)
            for model in state.models.values()
            for change in model.list_ordered_changes()
            if period.is_affected_by(change)
        ],
        findings=findings,
        findings_by_age=[count_age_band(findings, from_days, to_days) for from_days, to_days in FINDING_AGE_BANDS],
        performance=build_performance(period),
        scored=build_batch_totals(state, period.contains_date),
        restatements=[
            *build_restatements(period),
            *(void for void in voids if is_restatement(void, period)),
            *iter_outcome_restatements(period, find_results),
        ],
        voids=voids,
        roles=build_role_list(period.closing_state).roles,
        role_changes=[
            build_role_change(event)
            for event in iter_role_events(state.ledger_entries)
            if period.contains_entry(event.entry)
        ],
    )


def _build_header(view: VerifiedView, period: ReportPeriod, flags: list[ReportFlag]) -> ReportHeader:
    quarter, issued_entries = period.quarter, view.state.list_entries(ReportIssued)
    return ReportHeader(
        document="report",
        format=DOCUMENT_FORMAT,
        period=str(quarter),
        previous_period=str(quarter.get_previous()),
        starts_on=quarter.starts_on.isoformat(),
        ends_on=quarter.ends_on.isoformat(),
        state_on=period.closing_date.isoformat(),
        finished=view.today > quarter.ends_on,
        as_of=to_iso_timestamp(view.now),
        issued=None,
        ledger=build_ledger_info(view.state),
        checkpoint=build_checkpoint_info(view.checkpoint),
        verification=build_verification_summary(view.verification) if view.verification else None,
        last_issued=_build_issued_info(issued_entries[-1]) if issued_entries else None,
        flags=flags,
    )


def _build_withheld_report(view: VerifiedView, period: ReportPeriod) -> WithheldReport:
    flags = [build_report_flag(view.state, flag, "new") for flag in collect_open_flags(view)]
    return WithheldReport(
        **asdict(_build_header(view, period, flags)),
        withheld=True,
        ledger_begins_on=None,
        closed_flags=None,
        inventory=None,
        threshold_shifts=None,
        runs=None,
        runs_by_stop_reason=None,
        replays=None,
        replay_coverage=None,
        reviews=None,
        deployments=None,
        findings=None,
        findings_by_age=None,
        performance=None,
        restatements=None,
        scored=None,
    )


def _build_issued_info(entry: Entry[ReportIssued]) -> IssuedReportInfo:
    return copy.replace(convert_entry(entry, IssuedReportInfo), root=b64encode(bytes.fromhex(entry.body.root)).decode())
