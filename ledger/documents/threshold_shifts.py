"""A threshold shift and its impact on decisions."""

from datetime import date
from decimal import Decimal
from typing import Literal

from ledger.documents.common import Stamp, get_stamp_fields
from ledger.documents.json_struct import IsoDate, JsonStruct, normalize_decimal
from ledger.documents.metric_summaries import ConfusionCounts, build_confusion_counts
from ledger.schema.entry import Entry
from ledger.schema.run_entries import ShiftImpact, ShiftProposed, ThresholdShifted
from ledger.state.ledger_state import LedgerState


class ImpactSummary(JsonStruct, frozen=True, kw_only=True):
    """The effect of a shift on the training rows, or on the rows of the evaluation in entry `evaluation`."""

    rows_from: Literal["training", "holdout", "test"]
    rows: int
    evaluation: int | None
    flipped: int
    partial: bool | None = None  # True if erased rows are missing from `rows`.
    before: ConfusionCounts
    after: ConfusionCounts


class Shift(Stamp, frozen=True, kw_only=True, omit_defaults=False):
    """`impact` is the last of `impacts` on rows that were not trained on, or else the one on the training rows.

    If `status` is "proposed", `effective_on` is the date on which it would take effect if it were approved today. If it
    was adopted from the entry `proposal`, `by` is its proposer and `approved_by` the reviewer who recorded it.
    """

    run: int
    model: str
    threshold: Decimal
    previous: Decimal
    effective_on: IsoDate
    reason: str
    bias: Decimal | None
    recorded_on: IsoDate
    backdated: bool
    days_backdated: int
    impact: ImpactSummary | None
    impacts: list[ImpactSummary]
    status: Literal["effective", "scheduled", "proposed"] | None = None  # An issued report may lack these keys.
    proposal: int | None = None
    approved_by: str | None = None
    without_approval: bool = False


def build_shift(state: LedgerState, entry: Entry[ThresholdShifted | ShiftProposed], as_of: date) -> Shift:
    """Return the shift or the pending proposal `entry`, with its status on `as_of`."""
    body, stamp, recorded_on = entry.body, get_stamp_fields(entry), state.to_local_date(entry.timestamp)
    shift = body if isinstance(body, ThresholdShifted) else None
    effective_on = (
        body.effective_on if isinstance(body, ThresholdShifted) else body.get_effective_date(max(as_of, recorded_on))
    )
    if shift and shift.proposed_by:
        stamp["by"] = shift.proposed_by
    impacts = [_build_impact(impact) for impact in body.impacts]
    preferred_impacts = [impact for impact in impacts if impact.rows_from != "training"] or impacts
    days_backdated = max(0, (recorded_on - effective_on).days)
    return Shift(
        **stamp,
        run=entry.run,
        model=state.get_run(entry.run).started.body.model,
        threshold=normalize_decimal(body.threshold),
        previous=normalize_decimal(body.previous),
        effective_on=effective_on.isoformat(),
        reason=body.reason,
        bias=None if body.bias is None else normalize_decimal(body.bias),
        recorded_on=recorded_on.isoformat(),
        backdated=days_backdated > 0,
        days_backdated=days_backdated,
        impact=preferred_impacts[-1] if preferred_impacts else None,
        impacts=impacts,
        status="proposed" if shift is None else "effective" if effective_on <= as_of else "scheduled",
        proposal=shift.proposal if shift else None,
        approved_by=entry.actor if shift and shift.proposal else None,
        without_approval=bool(shift and shift.without_approval),
    )


def _build_impact(impact: ShiftImpact) -> ImpactSummary:
    return ImpactSummary(
        rows_from=impact.rows,
        rows=impact.before.row_count,
        evaluation=impact.evaluation,
        flipped=impact.flipped_count,
        partial=impact.is_partial or None,
        before=build_confusion_counts(impact.before),
        after=build_confusion_counts(impact.after),
    )
