"""A run's errors by group, at the threshold in effect wherever they were measured at it."""

from datetime import date
from decimal import Decimal
from typing import Literal

from ledger.audit.verified_view import VerifiedView
from ledger.documents.evaluation import GroupDisparity
from ledger.documents.json_struct import IsoTimestamp, JsonStruct, convert_optional, normalize_decimal, to_iso_timestamp
from ledger.documents.metric_summaries import GroupSummary, build_group_summary
from ledger.schema.metrics import GroupMetrics
from ledger.state.run_state import GroupMeasurement, RunState


class EffectiveGroups(JsonStruct, frozen=True, kw_only=True):
    """The rows of the evaluation in entry `evaluation`, by group, at `threshold`. `groups` is None if unavailable."""

    evaluation: int
    evaluated_at: IsoTimestamp
    source: Literal["holdout", "test"]
    file_name: str | None
    rows: int
    group_column: str | None
    threshold: Decimal | None
    at_threshold_in_force: bool
    disparity: GroupDisparity | None
    groups: list[GroupSummary] | None


def build_effective_groups(view: VerifiedView, run: RunState, as_of: date) -> list[EffectiveGroups]:
    """Return the latest measurement by each group column, at the threshold of `as_of` if it was measured there."""
    return [_build_groups(view, run.get_group_measurement(entry, as_of)) for entry in run.list_group_evaluations()]


def _build_groups(view: VerifiedView, measurement: GroupMeasurement) -> EffectiveGroups:
    evaluation, blobs = measurement.evaluation, measurement.entry.blobs
    if measurement.recount_index is None:
        groups = view.load_json_blob(blobs.get("groups"), list[GroupMetrics])
    else:
        recounts = view.load_json_blob(blobs.get("recounted_groups"), list[list[GroupMetrics]])
        groups = recounts[measurement.recount_index] if recounts else None
    return EffectiveGroups(
        evaluation=evaluation.number,
        evaluated_at=to_iso_timestamp(evaluation.timestamp),
        source=evaluation.body.source,
        file_name=evaluation.body.data.reading.file_name,
        rows=evaluation.body.rows,
        group_column=evaluation.body.group_column,
        threshold=None if measurement.threshold is None else normalize_decimal(measurement.threshold),
        at_threshold_in_force=measurement.is_at_effective_threshold,
        disparity=convert_optional(measurement.disparity, GroupDisparity),
        groups=None if groups is None else list(map(build_group_summary, groups)),
    )
