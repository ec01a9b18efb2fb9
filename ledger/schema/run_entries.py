"""The bodies of the entries that act on a run after its stop."""

from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from ledger.schema.body import Body
from ledger.schema.metrics import ConfusionMatrix, Diagnosis, Disparity, TaskMetrics
from ledger.schema.table_metadata import ColumnDrift, DataMetadata, Overlap
from ledger.schema.training_metadata import Comparison


class ShiftImpact(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The effect of a shift on the training rows, or on the rows of the evaluation in entry `evaluation`.

    `is_partial` is True if some of those rows were erased, so that only the remaining ones are counted.
    """

    rows: Literal["training", "holdout", "test"]
    evaluation: int | None
    before: ConfusionMatrix
    after: ConfusionMatrix
    is_partial: bool = False

    @property
    def flipped_count(self) -> int:
        # A shift flips predictions in one direction only.
        return abs(self.after.predicted_positives - self.before.predicted_positives)


class Recount(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The rows of an evaluation, counted at another `threshold` than its own.

    `evaluation` is that entry's number, or None within the evaluation itself. If it has a group column, `disparity`
    is the result at `threshold`, and the blob "recounted_groups" has one list of group metrics for each recount.
    """

    threshold: Decimal
    confusion: ConfusionMatrix
    evaluation: int | None = None
    disparity: Disparity | None = None


class ThresholdShifted(Body, frozen=True, kw_only=True, tag="threshold_shifted"):
    """A change of threshold.

    `previous` is the threshold that applied on `effective_on` before this entry. `bias` is set if the user passed one.
    `recounts` cover the latest evaluation by each group column. If the entry adopts the entry `proposal`, its actor is
    the approving reviewer, and `proposed_by` counts as the one who shifted. `without_approval` declares a shift of a
    run that is in use under an approval. Blob role: recounted_groups.
    """

    threshold: Decimal
    previous: Decimal
    effective_on: date
    reason: str
    bias: Decimal | None = None
    impacts: tuple[ShiftImpact, ...] = ()
    recounts: tuple[Recount, ...] = ()
    proposal: int | None = None
    proposed_by: str | None = None
    without_approval: bool = False


class ShiftProposed(Body, frozen=True, kw_only=True, tag="shift_proposed"):
    """A shift that changes nothing until an approving review adopts it with a `ThresholdShifted` entry.

    `previous` and `impacts` are as of the proposal. `not_before` is the requested effective date, if any.
    """

    threshold: Decimal
    previous: Decimal
    reason: str
    not_before: date | None = None
    bias: Decimal | None = None
    impacts: tuple[ShiftImpact, ...] = ()

    def get_effective_date(self, approved_on: date) -> date:
        """Return the date on which the shift takes effect if it is approved on `approved_on`."""
        return max(approved_on, self.not_before or approved_on)


class RunReplayed(Body, frozen=True, kw_only=True, tag="replayed"):
    """A replay. `environment` maps each component that differs to its values at training and at the replay.

    `software` has the versions that the replay ran under. It is empty if nothing ran, or if an earlier release wrote
    the entry. `recorded_environment` is True if it ran in an environment that was built from the run's record.
    `on_cluster` is True if the run was sent to a cluster, so that a worker reported the verdict and the versions.
    """

    comparison: Comparison
    rows_from: Literal["snapshot", "file"] | None = None
    environment: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    software: dict[str, str] = field(default_factory=dict)
    recorded_environment: bool = False
    on_cluster: bool = False


class RunEvaluated(Body, frozen=True, kw_only=True, tag="evaluated"):
    """An evaluation of `rows` rows at the threshold in effect on `as_of`.

    For a holdout, `data` describes the complete training table. `overlap` and `drift` are None if the training rows
    are unavailable. `recounts` are at the other thresholds that were in effect or scheduled when it was recorded. Two
    evaluations that share one of their `fingerprints` used the same rows. Blob roles: table (except for a holdout);
    groups; recounted_groups.
    """

    source: Literal["holdout", "test"]
    data: DataMetadata
    rows: int
    as_of: date
    metrics: TaskMetrics = field(name="figures")
    scores_column: str | None = None
    overlap: Overlap | None = None
    drift: tuple[ColumnDrift, ...] | None = None
    group_column: str | None = None
    disparity: Disparity | None = None
    recounts: tuple[Recount, ...] = ()
    fingerprints: tuple[str, ...] = ()
    compared_group_count: int | None = None  # The groups that have enough rows to be compared.

    @property
    def test_set(self) -> str:
        """The file's digest if there is one, because the table digest varies with the selected features."""
        return self.data.reading.file_sha256 or self.data.table_sha256


class RunDiagnosed(Body, frozen=True, kw_only=True, tag="diagnosed"):
    diagnosis: Diagnosis


class DeclaredPeriod(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The `rows` external decisions whose declared time is from `since` until the next period of their batch.

    `since` is the start of `day`, or the timestamp of an entry of that day that can change a threshold or an approval.
    `threshold` was in effect then, and `disagreement_count` of the decisions differ from what it gives.
    """

    since: Annotated[datetime, Meta(tz=True)]
    day: date
    rows: int
    threshold: Decimal | None = None
    shift: int | None = None
    predicted_positives: int | None = field(name="flagged", default=None)
    disagreement_count: int = 0


class DeclaredDecisions(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The columns in which another system declared its decisions and their times. `periods` are in time order."""

    time_column: str
    periods: tuple[DeclaredPeriod, ...]
    decision_column: str | None = None


class BatchScored(Body, frozen=True, kw_only=True, tag="scored"):
    """A batch of decisions at the threshold of `day`, which entry `shift`, if any, set. Blob role: table.

    A batch with `is_trial` decides nothing. `reason` is the declared justification for scoring without approval.
    `threshold` and `predicted_positives` are None for a regression or multi-class run, whose batch holds predictions.
    With `declared`, another system made the decisions: its periods then apply instead of `day`, `threshold` and
    `shift`, which describe the time of recording.
    """

    data: DataMetadata
    day: date
    threshold: Decimal | None = None
    predicted_positives: int | None = field(name="flagged", default=None)
    shift: int | None = None
    is_trial: bool = False
    reason: str | None = None
    declared: DeclaredDecisions | None = None


class CasesDecided(Body, frozen=True, kw_only=True, tag="decided"):
    """The `rows` calls of `decide` that shared a commit. Blob role: cases, to which the entry appends one line.

    The fields up to `reason` are as in `BatchScored`. `scores_column` is set if the caller supplied the scores.

    Attributes:
        line_sha256: The digest of this entry's line.
        total_rows: The cases of the entry's segment so far, of which `total_positives` were predicted positive.
        previous_segment: The last entry of the run's previous segment, or 0.
        authors: The first entry in the segment of each actor, account and host.
    """

    day: date
    rows: int
    threshold: Decimal | None = None
    predicted_positives: int | None = field(name="flagged", default=None)
    shift: int | None = None
    is_trial: bool = False
    reason: str | None = None
    scores_column: str | None = None
    line_sha256: Annotated[str, Meta(pattern=r"^([0-9a-f]{64})?\Z")] = ""
    total_rows: int = 0
    total_positives: int = field(name="total_flagged", default=0)
    previous_segment: int = 0
    authors: tuple[int, ...] = ()


type Decisions = BatchScored | CasesDecided


class RunReviewed(Body, frozen=True, kw_only=True, tag="reviewed"):
    """A review that covers the shift entries numbered in `shifts`. `threshold` was in effect at the review."""

    approved: bool
    comment: str
    conditions: tuple[str, ...] = ()
    threshold: Decimal | None = None
    shifts: tuple[int, ...] = ()
    attachments: tuple[int, ...] = ()  # The entry numbers of the attachments that the review binds.


class DataErased(Body, frozen=True, kw_only=True, tag="erased"):
    """The deletion of the blobs in `digests`. `shared` is True if it was requested for another run with those blobs."""

    reason: str
    digests: tuple[str, ...]
    shared: bool = False
