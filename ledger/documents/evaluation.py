"""The metrics of an evaluation, with the rows and the threshold that they were measured on."""

from datetime import date
from decimal import Decimal
from typing import Literal, TypedDict

from msgspec.structs import asdict

from ledger.audit.verified_view import VerifiedView
from ledger.documents.common import (
    LabelInfo,
    LedgerInfo,
    Stamp,
    UnseenCategoryCount,
    build_ledger_info,
    get_stamp_fields,
)
from ledger.documents.json_struct import (
    IsoDate,
    JsonMap,
    JsonStruct,
    convert_optional,
    convert_stored,
    normalize_decimal,
    to_json_value,
)
from ledger.documents.metric_summaries import (
    BinaryFields,
    GroupSummary,
    MulticlassFields,
    RegressionFields,
    build_binary_summary,
    build_confusion_counts,
    build_group_summary,
    build_multiclass_summary,
    build_regression_summary,
    collect_annotations,
    get_metric_value,
)
from ledger.errors import EvidenceError
from ledger.schema import metrics as stored
from ledger.schema.entry import Entry
from ledger.schema.run_entries import RunEvaluated, ThresholdShifted
from ledger.schema.training_metadata import ScoreScale
from ledger.state.run_state import RunState

# The metrics that do not depend on the threshold.
_SCORE_METRICS = frozenset({"auc", "average_precision", "ks", "brier"})


class OverlapSummary(JsonStruct, frozen=True, kw_only=True):
    """`matches` rows equal a training row. `rows` of them count as overlap, because chance cannot explain them."""

    method: Literal["id", "values", "table"]
    rows: int
    matches: int
    expected_by_chance: float


class GroupDisparity(JsonStruct, frozen=True, kw_only=True):
    """The largest difference in one error rate between two groups."""

    rate: Literal["error_rate", "fpr", "fnr", "mae"]
    highest: float
    lowest: float


class DriftScore(JsonStruct, frozen=True, kw_only=True):
    column: str
    psi: float


class CalibrationBand(JsonStruct, frozen=True, kw_only=True):
    low: float
    high: float
    rows: int
    predicted: float
    observed: float


class Measurement(Stamp, frozen=True, kw_only=True):
    """The part of an evaluation that needs no blob and is common to all tasks. `drift` is in descending order."""

    run: int
    source: Literal["holdout", "test"]
    rows: int
    as_of: IsoDate
    scores_column: str | None
    overlap: OverlapSummary | None
    group_column: str | None
    disparity: GroupDisparity | None
    file_name: str | None
    file_sha256: str | None
    table_sha256: str
    label: LabelInfo | None
    unlabelled_rows: int
    unseen: list[UnseenCategoryCount]
    threshold: Decimal | None
    intervals: JsonMap[list[float]]
    undefined: JsonMap[str]
    overlap_rows: int | None
    drift: list[DriftScore] | None


class _BinaryRatesMeasurement(Measurement, BinaryFields, frozen=True, kw_only=True):
    __annotations__ = BinaryFields.__annotations__


class BinaryMeasurement(_BinaryRatesMeasurement, frozen=True, kw_only=True, tag_field="task", tag="binary"):
    """`average_precision`, `ks` and `brier` are None, with no reason in `undefined`, in a format 1 evaluation."""

    auc: float | None
    average_precision: float | None
    ks: float | None
    brier: float | None


class MulticlassMeasurement(
    Measurement, MulticlassFields, frozen=True, kw_only=True, tag_field="task", tag="multiclass"
):
    __annotations__ = MulticlassFields.__annotations__


class RegressionMeasurement(
    Measurement, RegressionFields, frozen=True, kw_only=True, tag_field="task", tag="regression"
):
    __annotations__ = RegressionFields.__annotations__


type TaskMeasurement = BinaryMeasurement | MulticlassMeasurement | RegressionMeasurement


# A Struct cannot inherit fields from two bases, so each of the next two unions repeats its few common fields.
class BinaryEvaluation(BinaryMeasurement, frozen=True, kw_only=True):
    """`roc` holds [false positive rate, true positive rate] points."""

    f1: float | None
    roc: list[list[float]]
    calibration: list[CalibrationBand] | None
    ledger: LedgerInfo
    scale: ScoreScale | None
    groups: list[GroupSummary] | None
    drift_limit: Decimal


class MulticlassEvaluation(MulticlassMeasurement, frozen=True, kw_only=True):
    ledger: LedgerInfo
    scale: ScoreScale | None
    groups: list[GroupSummary] | None
    drift_limit: Decimal


class RegressionEvaluation(RegressionMeasurement, frozen=True, kw_only=True):
    ledger: LedgerInfo
    scale: ScoreScale | None
    groups: list[GroupSummary] | None
    drift_limit: Decimal


type Evaluation = BinaryEvaluation | MulticlassEvaluation | RegressionEvaluation


class EffectiveBinaryMeasurement(BinaryMeasurement, frozen=True, kw_only=True):
    """`recounted` is true, and `errors` is set, if the rows were counted again at the threshold in effect.

    `disparity` is then None unless the groups were counted at that threshold too.
    """

    at_threshold_in_force: bool
    recounted: bool
    errors: int | None = None


class EffectiveMulticlassMeasurement(MulticlassMeasurement, frozen=True, kw_only=True):
    at_threshold_in_force: bool
    recounted: bool


class EffectiveRegressionMeasurement(RegressionMeasurement, frozen=True, kw_only=True):
    at_threshold_in_force: bool
    recounted: bool


type EffectiveMeasurement = EffectiveBinaryMeasurement | EffectiveMulticlassMeasurement | EffectiveRegressionMeasurement


class _EvaluationContext(TypedDict):
    ledger: LedgerInfo
    scale: ScoreScale | None
    groups: list[GroupSummary] | None
    drift_limit: Decimal


def _build_measurement(entry: Entry[RunEvaluated]) -> TaskMeasurement:
    body, data, metrics = entry.body, entry.body.data, entry.body.metrics
    drift = None if body.drift is None else sorted(body.drift, key=lambda column: -column.psi)
    common = Measurement(
        **get_stamp_fields(entry),
        **collect_annotations(metrics),
        run=entry.run,
        source=body.source,
        rows=body.rows,
        as_of=body.as_of.isoformat(),
        scores_column=body.scores_column,
        overlap=convert_optional(body.overlap, OverlapSummary),
        group_column=body.group_column,
        disparity=convert_optional(body.disparity, GroupDisparity),
        file_name=data.reading.file_name,
        file_sha256=data.reading.file_sha256,
        table_sha256=data.table_sha256,
        label=convert_optional(data.label, LabelInfo),
        unlabelled_rows=data.unlabelled_rows,
        unseen=convert_stored(data.unseen, list[UnseenCategoryCount]),
        threshold=normalize_decimal(metrics.threshold) if isinstance(metrics, stored.BinaryMetrics) else None,
        overlap_rows=body.overlap.rows if body.overlap else None,
        drift=convert_optional(drift, list[DriftScore]),
    )
    match metrics:
        case stored.BinaryMetrics():
            return BinaryMeasurement(
                **asdict(common),
                confusion=build_confusion_counts(metrics.confusion),
                accuracy=get_metric_value(metrics.accuracy),
                precision=get_metric_value(metrics.precision),
                recall=get_metric_value(metrics.recall),
                fpr=get_metric_value(metrics.fpr),
                auc=get_metric_value(metrics.auc),
                baseline=get_metric_value(metrics.baseline),
                average_precision=get_metric_value(metrics.average_precision),
                ks=get_metric_value(metrics.ks),
                brier=get_metric_value(metrics.brier),
                weighted=metrics.confusion.weighted is not None,
            )
        case stored.MulticlassMetrics():
            return MulticlassMeasurement(**asdict(common) | asdict(build_multiclass_summary(metrics)))
        case stored.RegressionMetrics():
            return RegressionMeasurement(**asdict(common) | asdict(build_regression_summary(metrics)))
    raise EvidenceError(f"Entry {entry.number} is an evaluation with the metrics of an unsupervised task.")


def build_evaluation(view: VerifiedView, entry: Entry[RunEvaluated]) -> Evaluation:
    """Return the evaluation in `entry`. Its `groups` are None if their blob is erased or was never stored."""
    groups = view.load_json_blob(entry.blobs.get("groups"), list[stored.GroupMetrics])
    context = _EvaluationContext(
        ledger=build_ledger_info(view.state),
        scale=view.state.get_run(entry.run).started.body.scale,
        groups=None if groups is None else [build_group_summary(group) for group in groups],
        drift_limit=view.state.policy.drift_psi,
    )
    measurement, metrics = _build_measurement(entry), entry.body.metrics
    if isinstance(metrics, stored.BinaryMetrics):
        return BinaryEvaluation(
            **asdict(measurement),
            **context,
            f1=get_metric_value(metrics.f1),
            roc=to_json_value(metrics.roc),
            calibration=convert_optional(metrics.calibration, list[CalibrationBand]),
        )
    if isinstance(measurement, MulticlassMeasurement):
        return MulticlassEvaluation(**asdict(measurement), **context)
    return RegressionEvaluation(**asdict(measurement), **context)


def build_effective_measurement(run: RunState, entry: Entry[RunEvaluated], as_of: date) -> EffectiveMeasurement:
    """Return the metrics of `entry` at the threshold in effect on `as_of`, or at its own if never counted there."""
    measurement = _build_measurement(entry)
    fields = asdict(measurement)
    if isinstance(measurement, MulticlassMeasurement):
        return EffectiveMulticlassMeasurement(**fields, at_threshold_in_force=True, recounted=False)
    if isinstance(measurement, RegressionMeasurement):
        return EffectiveRegressionMeasurement(**fields, at_threshold_in_force=True, recounted=False)
    threshold = run.get_effective_threshold(as_of)
    if measurement.threshold == threshold:
        return EffectiveBinaryMeasurement(**fields, at_threshold_in_force=True, recounted=False)
    matrix = RunState([run.started, entry, *run.list_entries(ThresholdShifted)]).get_test_confusion(threshold)
    if matrix is None:
        return EffectiveBinaryMeasurement(**fields, at_threshold_in_force=False, recounted=False)
    summary, groups = build_binary_summary(matrix, threshold), run.get_group_measurement(entry, as_of)
    reasons = {name: reason for name, reason in measurement.undefined.iter_items() if name in _SCORE_METRICS}
    fields |= asdict(summary) | {
        "undefined": JsonMap(reasons | dict(summary.undefined.iter_items())),
        "disparity": convert_optional(groups.disparity if groups.is_at_effective_threshold else None, GroupDisparity),
    }
    return EffectiveBinaryMeasurement(**fields, at_threshold_in_force=True, recounted=True)
