"""The Structs of the quarterly report. They must decode every report that was issued in format 1."""

import json
from decimal import Decimal
from typing import ClassVar, Literal

from ledger.documents.common import CheckpointInfo, LedgerInfo, Stamp
from ledger.documents.evaluation import DriftScore
from ledger.documents.flag_changes import ReportFlag
from ledger.documents.json_struct import IsoDate, IsoTimestamp, JsonMap, JsonStruct, from_json_value
from ledger.documents.metric_summaries import DecileSummary
from ledger.documents.model_inventory import FindingSummary, ModelSummary
from ledger.documents.model_overview import ModelOverview, TrendPoint
from ledger.documents.model_timeline import TimelineEvent
from ledger.documents.monitoring import MonitoredPeriod
from ledger.documents.replay_summaries import RecordedReplay
from ledger.documents.role_summaries import RoleAssignment, RoleChange
from ledger.documents.run_summary import Review, RunSummary
from ledger.documents.scored_batches import BatchTotals
from ledger.documents.threshold_shifts import Shift
from ledger.documents.verification_summary import VerificationSummary
from ledger.documents.void_summaries import Void
from ledger.schema.governance_entries import Severity


class Issuance(JsonStruct, frozen=True, kw_only=True):
    """The issuer of a report, and the signed note of its checkpoint."""

    by: str
    note: str


class IssuedReportInfo(Stamp, frozen=True, kw_only=True):
    """An earlier issued report. `root` is in base64, as in that report, so that a reader can compare the two."""

    period: str
    starts_on: IsoDate
    ends_on: IsoDate
    as_of: IsoTimestamp
    size: int
    root: str
    verified: bool
    pages: list[str]


class InventoryItem(ModelSummary, frozen=True, kw_only=True):
    """`opening` + `added` - `retired` = `closing`, where `opening` and `closing` are 1 for a deployed model."""

    opening: int
    added: int
    retired: int
    closing: int


class Inventory(JsonStruct, frozen=True, kw_only=True):
    opening: int
    added: int
    retired: int
    closing: int
    models: list[InventoryItem]


class CoverageCounts(JsonStruct, frozen=True, kw_only=True):
    """The number of `runs`, how many are `replayable`, and the runs by the verdict of their last completed replay.

    A run keeps its verdict when an erasure makes it unreplayable. `not_replayed` counts only replayable runs.
    """

    runs: int
    replayable: int
    identical: int
    within_tolerance: int
    differs: int
    not_replayed: int


class ReplayCoverage(JsonStruct, frozen=True, kw_only=True):
    quarter: CoverageCounts
    in_use: CoverageCounts


class ReportReview(Review, frozen=True, kw_only=True):
    run: int
    model: str


class DatedChange(Stamp, frozen=True, kw_only=True, tag_field="kind"):
    """An entry with an effective date. In a restatement, `restates` lists the issued periods that it alters."""

    model: str
    effective_on: IsoDate
    days_backdated: int
    restates: list[str] | None = None


class DeploymentChange(DatedChange, frozen=True, kw_only=True, tag="deployed"):
    kind: ClassVar[Literal["deployed"]] = "deployed"
    run: int
    approval: int | None
    reason: str | None


class RetirementChange(DatedChange, frozen=True, kw_only=True, tag="retired"):
    kind: ClassVar[Literal["retired"]] = "retired"
    run: None
    reason: str


class ThresholdChange(DatedChange, frozen=True, kw_only=True, tag="threshold_shifted"):
    kind: ClassVar[Literal["threshold_shifted"]] = "threshold_shifted"
    run: int
    threshold: Decimal
    previous: Decimal
    reason: str
    bias: Decimal | None


type Change = DeploymentChange | RetirementChange | ThresholdChange


class FindingAgeBand(JsonStruct, frozen=True, kw_only=True):
    from_days: int
    to_days: int | None
    open: int
    overdue: int


class Headline(Stamp, frozen=True, kw_only=True, tag_field="task"):
    """The part of an evaluation that a report holds. A subclass for each task adds the main metrics."""

    run: int
    source: Literal["holdout", "test"]
    file_name: str | None
    rows: int
    threshold: Decimal | None
    undefined: JsonMap[str]
    overlap_rows: int | None
    at_threshold_in_force: bool
    recounted: bool
    largest_drift: DriftScore | None


class BinaryHeadline(Headline, frozen=True, kw_only=True, tag="binary", omit_defaults=False):
    task: ClassVar[Literal["binary"]] = "binary"
    accuracy: float | None
    precision: float | None
    recall: float | None
    fpr: float | None
    auc: float | None
    average_precision: float | None = None
    ks: float | None = None
    brier: float | None = None


class MulticlassHeadline(Headline, frozen=True, kw_only=True, tag="multiclass"):
    task: ClassVar[Literal["multiclass"]] = "multiclass"
    accuracy: float | None


class RegressionHeadline(Headline, frozen=True, kw_only=True, tag="regression", omit_defaults=False):
    task: ClassVar[Literal["regression"]] = "regression"
    rmse: float | None
    mae: float | None
    deviance: float | None = None
    gini: float | None = None
    actual_to_expected: float | None = None
    deciles: list[DecileSummary] | None = None
    variance_power: float | None = None
    has_exposure: bool | None = None
    weighted: bool | None = None


type TaskHeadline = BinaryHeadline | MulticlassHeadline | RegressionHeadline


class ModelPerformance(JsonStruct, frozen=True, kw_only=True):
    """A deployed model's last evaluation in this quarter and in the previous one. None means no evidence."""

    model: str
    run: int
    current: TaskHeadline | None
    previous: TaskHeadline | None


class ReportModel(ModelOverview, frozen=True, kw_only=True):
    """`months` and `events` are those of the quarters in `trend`. `evaluation` is the run's latest, of any date."""

    months: list[MonitoredPeriod]
    drift_limit: float
    events: list[TimelineEvent]
    evaluation: TaskHeadline | None


class Matter(JsonStruct, frozen=True, kw_only=True):
    """`count` flags with `code`, or proposals if it is "shift_proposed". `age_days` is that of the oldest."""

    code: str
    severity: Severity
    count: int
    models: list[str]
    age_days: int | None


class OutcomeRestatement(Stamp, frozen=True, kw_only=True, tag_field="kind", tag="outcomes"):
    """The main metric of the quarter in `restates`, as last reported and now. The stamp is of the latest outcomes."""

    kind: ClassVar[Literal["outcomes"]] = "outcomes"
    model: str
    restates: list[str]
    effective_on: IsoDate
    metric: str | None
    before: TrendPoint
    after: TrendPoint


class ReportHeader(JsonStruct, frozen=True, kw_only=True):
    """What every report has. `state_on` is the quarter's last day, or today while the quarter is unfinished."""

    document: Literal["report"]
    format: int
    period: str
    previous_period: str
    starts_on: IsoDate
    ends_on: IsoDate
    state_on: IsoDate
    finished: bool
    as_of: IsoTimestamp
    issued: Issuance | None
    ledger: LedgerInfo
    checkpoint: CheckpointInfo
    verification: VerificationSummary | None
    last_issued: IssuedReportInfo | None
    flags: list[ReportFlag]


class FullReport(ReportHeader, frozen=True, kw_only=True):
    withheld: Literal[False]
    ledger_begins_on: IsoDate | None = None  # An issued report may lack this key.
    closed_flags: list[ReportFlag]
    inventory: Inventory
    threshold_shifts: list[Shift]
    runs: list[RunSummary]
    imported_runs: list[RunSummary] | None = None  # Absent if the quarter has none.
    runs_by_stop_reason: JsonMap[int]
    replays: list[RecordedReplay]
    replay_coverage: ReplayCoverage
    reviews: list[ReportReview]
    deployments: list[Change]
    findings: list[FindingSummary]
    findings_by_age: list[FindingAgeBand]
    performance: list[ModelPerformance]
    restatements: list[Change | Void | OutcomeRestatement]
    models: list[ReportModel] | None = None  # An issued report may lack these three keys.
    matters: list[Matter] | None = None
    proposed_shifts: list[Shift] | None = None
    scored: list[BatchTotals] | None = None  # An issued report may lack this key.
    voids: list[Void] | None = None  # An issued report may lack this key.
    roles: list[RoleAssignment] | None = None  # An issued report may lack these two keys.
    role_changes: list[RoleChange] | None = None


class WithheldReport(ReportHeader, frozen=True, kw_only=True):
    """The report of a log that failed verification. Its lists are None: empty would mean that nothing happened."""

    withheld: Literal[True]
    ledger_begins_on: None
    closed_flags: None
    inventory: None
    threshold_shifts: None
    runs: None
    runs_by_stop_reason: None
    replays: None
    replay_coverage: None
    reviews: None
    deployments: None
    findings: None
    findings_by_age: None
    performance: None
    restatements: None
    scored: None
    models: None = None
    matters: None = None
    proposed_shifts: None = None
    voids: None = None
    roles: None = None
    role_changes: None = None


type QuarterlyReport = FullReport | WithheldReport


def decode_report(json_text: str) -> QuarterlyReport:
    """Return the report in `json_text`. Raises `ValueError` if the text is not a report."""
    values = json.loads(json_text)
    if isinstance(values, dict) and values.get("withheld"):
        return from_json_value(values, WithheldReport)
    return from_json_value(values, FullReport)
