"""Today's state of a ledger: the models in use, what awaits review, and the open flags and findings."""

from collections.abc import Iterator
from typing import Literal

from ledger.audit.flags.context import FlagContext
from ledger.audit.verified_view import VerifiedView
from ledger.core.normalization import normalize_text
from ledger.documents.flag_summaries import FlagSummary, build_check
from ledger.documents.json_struct import IsoDate, IsoTimestamp, JsonStruct, to_iso_timestamp
from ledger.documents.model_inventory import FindingSummary, build_finding_list
from ledger.documents.model_overview import ModelOverview, build_model_overview, get_overview_order, rank_flag
from ledger.documents.run_summary import build_approval
from ledger.documents.threshold_shifts import Shift, build_shift
from ledger.schema.entry import AnyEntry
from ledger.schema.governance_entries import SEVERITIES, ModelDeployed
from ledger.schema.run_entries import RunReviewed
from ledger.state.condensed_state import has_model
from ledger.state.monitoring import list_model_results
from ledger.state.run_state import RunState

type ReviewCause = Literal["in_use", "proposal", "stale", "not_independent", "new_run"]

_CAUSE_ORDER = ("in_use", "proposal", "stale", "not_independent", "new_run")


class PendingReview(JsonStruct, frozen=True, kw_only=True):
    """A run that awaits a review, because of the entry that `by` recorded at `recorded_at`.

    Attributes:
        cause: "in_use" for a deployed or scheduled run that was never reviewed, "proposal" for a proposed shift,
            "stale" or "not_independent" for a current approval with that defect, and "new_run" for the latest
            finished run of a model, if it was never reviewed and the model was not deployed or retired since.
    """

    run: int
    model: str
    algorithm: str
    cause: ReviewCause
    by: str
    recorded_at: IsoTimestamp
    proposal: Shift | None = None


class LedgerOverview(JsonStruct, frozen=True, kw_only=True):
    """`flags` and the open `findings` have the most severe first. A waived flag follows all others."""

    as_of: IsoDate
    models: list[ModelOverview]
    pending_reviews: list[PendingReview]
    flags: list[FlagSummary]
    findings: list[FindingSummary]


def build_ledger_overview(view: VerifiedView) -> LedgerOverview:
    """Return the overview of `view`, whose state is complete or condensed. No stored row is read."""
    state, today = view.state, view.today
    flags = sorted(build_check(view).flags, key=rank_flag)
    names = (deployment.body.model for deployment in state.get_active_deployments(today).values())
    models = [build_model_overview(state, name, today, flags, list_model_results(state, name)) for name in names]
    findings = [finding for finding in build_finding_list(view).findings if finding.status == "open"]
    reviews = sorted(_iter_pending_reviews(view), key=lambda review: (_CAUSE_ORDER.index(review.cause), -review.run))
    return LedgerOverview(
        as_of=today.isoformat(),
        models=sorted(models, key=get_overview_order),
        pending_reviews=reviews,
        flags=flags,
        findings=sorted(findings, key=lambda finding: (-SEVERITIES.index(finding.severity), finding.due_on)),
    )


def _iter_pending_reviews(view: VerifiedView) -> Iterator[PendingReview]:
    state, today = view.state, view.today
    context = FlagContext(state, today, view.count_runs_on_test_set)

    def build_review(run: RunState, cause: ReviewCause, entry: AnyEntry, shift: Shift | None = None) -> PendingReview:
        start, recorded_at = run.started.body, to_iso_timestamp(entry.timestamp)
        return PendingReview(
            run=run.number,
            model=start.model,
            algorithm=start.algorithm,
            cause=cause,
            by=entry.actor,
            recorded_at=recorded_at,
            proposal=shift,
        )

    for run in context.runs_with_activity:
        for proposal in run.list_pending_proposals():
            yield build_review(run, "proposal", proposal, build_shift(state, proposal, today))
    deployments = {
        change.body.run: change
        for model in state.models.values()
        for change in model.changes
        if isinstance(change.body, ModelDeployed)
        and model.get_effective_deployment(max(today, change.body.effective_on)) is change
    }
    for run in context.monitored_runs:
        if (review := run.get_latest(RunReviewed)) is None:
            if run.number in deployments:
                yield build_review(run, "in_use", deployments[run.number])
        elif (approval := build_approval(state, run, today)).status == "stale":
            yield build_review(run, "stale", review)
        elif approval.is_independent is False:
            yield build_review(run, "not_independent", review)
    latest_runs = {normalize_text(run.started.body.model): run for run in state.runs.values() if has_model(run)}
    for name, run in latest_runs.items():
        is_superseded = any(change.number > run.started.number for change in state.get_model(name).changes)
        if not is_superseded and run.get_latest(RunReviewed) is None:
            yield build_review(run, "new_run", run.started)
