"""Recorded decisions, each group of them with whether an independent approval covered it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date
from decimal import Decimal

from ledger.documents.common import Stamp, get_stamp_fields
from ledger.documents.json_struct import IsoDate, JsonStruct, normalize_decimal
from ledger.state.ledger_state import LedgerState
from ledger.state.run_state import RunState
from ledger.state.use import BatchUse, DecisionSource, UseStatus, is_unapproved, list_batch_uses


class BatchSummary(Stamp, frozen=True, kw_only=True):
    """A scored batch. `flagged` is the number of predicted positives, and `reason` why it was scored unapproved.

    `threshold` and `flagged` are None for a regression or multi-class run.

    Attributes:
        source: "external" for those decisions of another system, in one batch, that share a threshold and a status.
            `day` and `last_day` are then declared, and `disagreement_count` of them differ from what `threshold` gives.
            "single" for one month's calls of `decide` that share them, made by `actors` and stamped as the latest.
    """

    rows: int
    day: IsoDate
    threshold: Decimal | None
    flagged: int | None
    status: UseStatus
    reason: str | None
    source: DecisionSource | None = None
    last_day: IsoDate | None = None
    disagreement_count: int | None = None
    actors: list[str] | None = None


class BatchTotals(JsonStruct, frozen=True, kw_only=True):
    """The decisions of one run that have the same `status`, `threshold` and `source`, which is None for plain batches.

    `reasons` are the distinct declared ones. `batch_count` is 0 for single decisions.
    """

    run: int
    model: str
    status: UseStatus
    is_unapproved: bool
    threshold: Decimal | None
    batch_count: int
    case_count: int
    predicted_positive_count: int | None
    first_day: IsoDate
    last_day: IsoDate
    reasons: list[str]
    source: DecisionSource | None = None
    disagreement_count: int | None = None


def _count_predicted_positives(uses: Sequence[BatchUse]) -> int | None:
    return None if uses[0].threshold is None else sum(use.predicted_positive_count or 0 for use in uses)


def count_disagreements(uses: Sequence[BatchUse]) -> int | None:
    """Return how many decisions of `uses` differ from their threshold, or None unless they are external and binary."""
    is_compared = uses[0].source == "external" and uses[0].threshold is not None
    return sum(use.disagreement_count for use in uses) if is_compared else None


def summarize_uses(uses: Sequence[BatchUse]) -> list[BatchSummary]:
    """Return the summaries of `uses`, which belong to one run."""
    groups = defaultdict[tuple[object, ...], list[BatchUse]](list)
    for use in uses:
        scope = use.day.replace(day=1) if use.source == "single" else use.batch.number
        groups[scope, use.status, use.threshold, use.batch.body.reason].append(use)
    return list(map(_summarize_group, groups.values()))


def _summarize_group(uses: Sequence[BatchUse]) -> BatchSummary:
    latest, days = uses[-1], [use.day for use in uses]
    actors = dict.fromkeys(entry.actor for use in uses for entry in use.author_entries)
    return BatchSummary(
        **get_stamp_fields(latest.batch),
        rows=sum(use.case_count for use in uses),
        day=min(days).isoformat(),
        threshold=latest.threshold,
        flagged=_count_predicted_positives(uses),
        status=latest.status,
        reason=latest.batch.body.reason,
        source=None if latest.source == "batch" else latest.source,
        last_day=None if latest.source == "batch" else max(days).isoformat(),
        disagreement_count=count_disagreements(uses),
        actors=list(actors) if latest.source == "single" else None,
    )


def build_batch_summaries(state: LedgerState, run: RunState) -> list[BatchSummary]:
    return summarize_uses(list_batch_uses(state, run))


def build_batch_totals(state: LedgerState, includes_day: Callable[[date], bool]) -> list[BatchTotals]:
    """Return the totals of the decisions whose day satisfies `includes_day`, the unapproved ones first."""
    groups = defaultdict[tuple[int, UseStatus, Decimal | None, DecisionSource], list[BatchUse]](list)
    for run in state.runs.values():
        for use in list_batch_uses(state, run):
            if includes_day(use.day):
                groups[run.number, use.status, use.threshold, use.source].append(use)
    totals = [
        BatchTotals(
            run=run_number,
            model=state.runs[run_number].started.body.model,
            status=status,
            is_unapproved=is_unapproved(status),
            threshold=None if threshold is None else normalize_decimal(threshold),
            batch_count=0 if source == "single" else len({use.batch.number for use in uses}),
            case_count=sum(use.case_count for use in uses),
            predicted_positive_count=_count_predicted_positives(uses),
            first_day=min(use.day for use in uses).isoformat(),
            last_day=max(use.day for use in uses).isoformat(),
            reasons=list(dict.fromkeys(use.batch.body.reason for use in uses if use.batch.body.reason)),
            source=None if source == "batch" else source,
            disagreement_count=count_disagreements(uses),
        )
        for (run_number, status, threshold, source), uses in groups.items()
    ]
    return sorted(totals, key=lambda total: (total.status != "rejected", not total.is_unapproved))
