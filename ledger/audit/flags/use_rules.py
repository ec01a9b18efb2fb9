"""The flag rules about use without approval. Importing this module registers them."""

from collections import Counter
from collections.abc import Iterator

from ledger.audit.flags.context import FlagContext
from ledger.audit.flags.rules import FlagMatch, register_rule
from ledger.schema.correction_entries import EntryVoided
from ledger.schema.entry import AnyEntry, Entry
from ledger.schema.governance_entries import FlagWaived, ModelDeployed
from ledger.schema.run_entries import Decisions, RunReviewed
from ledger.state.independence import is_independent
from ledger.state.ledger_state import ModelChange, ModelState
from ledger.state.run_state import RunState, find_effective_entry
from ledger.state.use import find_governing_review, is_unapproved, list_batch_uses

SCORED_UNAPPROVED_CODE = "scored_unapproved"


def _list_unreviewed_changes(run: RunState) -> list[AnyEntry]:
    """Return the entries that make the approval of `run` stale. There are none unless its latest review approves."""
    review = run.get_latest(RunReviewed)
    return run.list_unreviewed_changes(review) if review and review.body.approved else []


@register_rule("in_use_unapproved", "critical")
def check_deployment_approval(context: FlagContext) -> Iterator[FlagMatch]:
    for run in context.deployed_runs:
        deployment, review = context.deployments[run.number], find_governing_review(run)
        rejection = review if review and not review.body.approved else None
        changes = _list_unreviewed_changes(run)
        if rejection or changes or not run.get_latest(RunReviewed):
            details: dict[str, object] = {
                "since": deployment.body.effective_on,
                "reason": deployment.body.reason,
                "rejected": rejection is not None,
                "rejected_on": context.get_date(rejection) if rejection else None,
                "is_stale": bool(changes),
                "stale_on": context.get_date(changes[0]) if changes else None,
            }
            involved = (deployment.number, *(change.number for change in changes))
            cause = max(*involved, rejection.number if rejection else 0)
            yield FlagMatch(run.number, cause, details, involved=involved, is_cause_involved=False)


@register_rule(SCORED_UNAPPROVED_CODE, "high")
def check_scored_batches(context: FlagContext) -> Iterator[FlagMatch]:
    """All the unapproved batches of a run are one match, whether or not the run is monitored."""
    waivers = [entry for entry in context.state.list_entries(FlagWaived) if entry.body.code == SCORED_UNAPPROVED_CODE]
    for run in context.runs_with_activity:
        uses = [use for use in list_batch_uses(context.state, run) if is_unapproved(use.status)]
        authors = run.list_author_entries() if uses else []
        run_waivers = [
            waiver for waiver in waivers if waiver.body.run == run.number and is_independent(waiver, authors)
        ]
        if not (uses := [use for use in uses if not _has_expired(context, use.batch, run_waivers)]):
            continue
        case_counts = Counter[str]()
        for use in uses:
            case_counts[use.status] += use.case_count
        latest, is_batches_only = uses[-1], all(use.source == "batch" for use in uses)
        details: dict[str, object] = {
            "batch_count": len(uses) if is_batches_only else None,
            "case_count": case_counts.total(),
            "case_counts": dict(case_counts),
            "rejected_case_count": case_counts.get("rejected"),
            "first_on": min(use.day for use in uses),
            "by": latest.batch.actor,
            "on": latest.batch.body.day,
            "status": latest.status,
        }
        batches = [entry for use in reversed(uses) for entry in use.author_entries]
        first_numbers = {(batch.actor, batch.account, batch.host): batch.number for batch in batches}
        yield FlagMatch(
            run.number,
            latest.batch.number,
            details,
            severity="critical" if "rejected" in case_counts else None,
            involved=tuple(first_numbers.values()),
        )


def _has_expired(context: FlagContext, batch: Entry[Decisions], waivers: list[Entry[FlagWaived]]) -> bool:
    """Time alone does not clear `batch`: one of `waivers` must show that an independent actor has seen it."""
    return any(
        waiver.number > batch.number and is_independent(waiver, [batch]) for waiver in waivers
    ) and not context.is_recent(batch)


@register_rule("use_backdated", "high")
def check_backdated_use(context: FlagContext) -> Iterator[FlagMatch]:
    for model in context.state.models.values():
        for change in model.changes:
            days = context.state.count_backdated_days(change)
            if days > context.state.policy.backdating_days and context.is_recent(change):
                details = {
                    "by": change.actor,
                    "on": context.get_date(change),
                    "days": days,
                    "effective_on": change.body.effective_on,
                    "is_deployment": isinstance(change.body, ModelDeployed),
                }
                yield FlagMatch(_find_affected_run(model, change), change.number, details)


def _find_affected_run(model: ModelState, change: ModelChange) -> int | None:
    """Return the run that `change` deployed, or that it took out of use."""
    if isinstance(change.body, ModelDeployed):
        return change.body.run
    earlier_changes = (entry for entry in model.changes if entry.number < change.number)
    previous = find_effective_entry(earlier_changes, change.body.effective_on)
    return previous.body.run if previous and isinstance(previous.body, ModelDeployed) else None


@register_rule("approval_stale", "high", reads_monitored_runs=True)
def check_stale_approvals(context: FlagContext) -> Iterator[FlagMatch]:
    for run in context.monitored_runs:
        if changes := _list_unreviewed_changes(run):
            change = changes[-1]
            details = {
                "by": change.actor,
                "on": context.get_date(change),
                "is_void": isinstance(change.body, EntryVoided),
            }
            yield FlagMatch(run.number, change.number, details, involved=tuple(entry.number for entry in changes))
