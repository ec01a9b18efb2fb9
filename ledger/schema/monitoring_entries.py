"""The entries that record the outcomes of decisions, and the monitoring results that are computed from them."""

from datetime import date
from typing import Literal

from msgspec import Struct

from ledger.schema.body import Body
from ledger.schema.metrics import ConfusionMatrix, Metric
from ledger.schema.table_metadata import ColumnDrift, DataMetadata

type PeriodUnit = Literal["month", "quarter"]
type ScoreReference = Literal["training", "holdout", "evaluation"]

PERIOD_UNITS: tuple[PeriodUnit, ...] = ("month", "quarter")
# The blobs of `RunMonitored`. Both are caches: they are derived from stored rows, and are deleted with them.
DRIFT_REFERENCE_ROLE = "drift_reference"
BIN_COUNTS_ROLE = "bin_counts"


class OutcomesRecorded(Body, frozen=True, kw_only=True, tag="outcomes"):
    """The labels of cases of the run's model, whichever of its runs decided them. Blob role: table.

    Attributes:
        data: The table. Its `rows` is the sum of `matched_count`, `unmatched_count` and `repeated_count`.
        matched_count: The cases that had a decision when the entry was recorded.
        unmatched_count: The cases that had none.
        repeated_count: The rows whose identifier occurs again in a later row of the table.
        superseded_count: The cases that had an outcome in an earlier entry.
        changed_count: Those of them whose earlier label was different.
    """

    data: DataMetadata
    matched_count: int
    unmatched_count: int = 0
    repeated_count: int = 0
    superseded_count: int = 0
    changed_count: int = 0


class DriftResult(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The PSI of `row_count` decisions.

    `is_score_checked` is False if the reference scores are in-sample and no holdout confirms their distribution.
    """

    row_count: int
    score_psi: float | None = None
    score_reference: ScoreReference | None = None
    is_score_checked: bool = True
    features: tuple[ColumnDrift, ...] = ()


class PerformanceResult(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The errors of the `outcome_count` decisions that have an outcome.

    Attributes:
        latest_on: The latest date on which one of their cases first got an outcome.
        revised_count: The decisions whose outcome superseded a different one.
        metrics: By name. Empty for a regression with too few outcomes to conceal each value.
        matrix: For a multi-class run, the counts by true class, then by predicted class.
        actual: For a regression, the sum of the outcomes. `expected` is the sum of the predictions.
        is_selective: Whether outcomes are known mostly for the decisions that were predicted positive.
        total_weight: For a regression whose outcomes have sample weights, their sum. They weight every metric and sum.
    """

    outcome_count: int
    latest_on: date
    revised_count: int = 0
    metrics: dict[str, Metric] = {}
    confusion: ConfusionMatrix | None = None
    matrix: tuple[tuple[int, ...], ...] = ()
    actual: float | None = None
    expected: float | None = None
    is_selective: bool = False
    total_weight: float | None = None


class PeriodResult(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The decisions of one run in one calendar month ("2027-02") or fiscal quarter ("2027Q1"), without trials.

    `first_entry` recorded the first of them. `erased_count` of them no longer had a stored row when this was computed.
    """

    period: str
    starts_on: date
    ends_on: date
    decision_count: int
    first_entry: int
    predicted_positives: int | None = None
    erased_count: int = 0
    drift: DriftResult | None = None
    performance: PerformanceResult | None = None

    @property
    def unit(self) -> PeriodUnit:
        return "quarter" if "Q" in self.period else "month"


class RunMonitored(Body, frozen=True, kw_only=True, tag="monitored"):
    """The `results` that changed, computed from the first `size` entries. Each replaces the run's earlier one.

    Blob roles: drift_reference, bin_counts.
    """

    size: int
    results: tuple[PeriodResult, ...]
