"""Metrics as documents give them: a number or None, with the intervals and the reasons for None in side tables."""

from decimal import Decimal
from typing import ClassVar, Literal, TypedDict, dataclass_transform

from msgspec import Struct, UnsetType
from msgspec.structs import asdict

from ledger.documents.json_struct import JsonMap, JsonStruct, to_json_value
from ledger.schema import metrics as stored
from ledger.state.run_state import RunState


class ConfusionCounts(JsonStruct, frozen=True, kw_only=True):
    tp: int
    fp: int
    tn: int
    fn: int


class MetricSummary(JsonStruct, frozen=True, kw_only=True):
    """By metric name, `intervals` has the ends of the 95% interval and `undefined` the reason for a value of None."""

    intervals: JsonMap[list[float]]
    undefined: JsonMap[str]


class MetricAnnotations(TypedDict):
    """The keyword arguments of `MetricSummary`, for the constructors of its subclasses."""

    intervals: JsonMap[list[float]]
    undefined: JsonMap[str]


class ClassSummary(MetricSummary, frozen=True, kw_only=True):
    name: str
    rows: int
    precision: float | None
    recall: float | None
    fpr: float | None


class GroupSummary(MetricSummary, frozen=True, kw_only=True):
    name: str
    rows: int
    error_rate: float | None
    fpr: float | None
    fnr: float | None
    confusion: ConfusionCounts | None
    mae: float | None


class DecileSummary(JsonStruct, frozen=True, kw_only=True):
    """One tenth of the weight, by ascending predicted rate. `weight` sums weight × exposure; the others are totals."""

    decile: int
    rows: int
    weight: float
    actual: float
    expected: float
    actual_to_expected: float | None


@dataclass_transform(kw_only_default=True, frozen_default=True)
class FieldGroup:
    """Fields that several Structs share, although a Struct can inherit fields from only one base.

    A Struct lists the group as a base, for type checkers, and takes the group's `__annotations__`, for msgspec.
    """

    __slots__ = ()


class BinaryFields(FieldGroup):
    """The metrics that follow from a confusion matrix alone. If `weighted`, the rates use the sample weights."""

    __slots__ = ()
    task: ClassVar[Literal["binary"]] = "binary"
    confusion: ConfusionCounts
    accuracy: float | None
    precision: float | None
    recall: float | None
    fpr: float | None
    baseline: float | None
    weighted: bool


class MulticlassFields(FieldGroup):
    """`matrix[true class][predicted class]` is in the order of `classes`."""

    __slots__ = ()
    task: ClassVar[Literal["multiclass"]] = "multiclass"
    matrix: list[list[int]]
    accuracy: float | None
    baseline: float | None
    classes: list[ClassSummary]
    weighted: bool


class RegressionFields(FieldGroup):
    """`deviance` is at `variance_power`. A metric that was not measured is None, with no reason in `undefined`."""

    __slots__ = ()
    task: ClassVar[Literal["regression"]] = "regression"
    rmse: float | None
    mae: float | None
    rae: float | None
    rse: float | None
    weighted: bool
    deviance: float | None
    gini: float | None
    actual_to_expected: float | None
    deciles: list[DecileSummary]
    variance_power: float
    has_exposure: bool


class _BinaryRates(MetricSummary, BinaryFields, frozen=True, kw_only=True):
    __annotations__ = BinaryFields.__annotations__


class BinarySummary(_BinaryRates, frozen=True, kw_only=True, tag_field="task", tag="binary"):
    rows: int
    errors: int
    threshold: Decimal | None


class MulticlassSummary(MetricSummary, MulticlassFields, frozen=True, kw_only=True, tag_field="task", tag="multiclass"):
    __annotations__ = MulticlassFields.__annotations__


class RegressionSummary(MetricSummary, RegressionFields, frozen=True, kw_only=True, tag_field="task", tag="regression"):
    __annotations__ = RegressionFields.__annotations__


class ClusteringSummary(MetricSummary, frozen=True, kw_only=True, tag_field="task", tag="clustering"):
    task: ClassVar[Literal["clustering"]] = "clustering"
    sizes: list[int]
    noise: int
    silhouette: float | None
    silhouette_rows: int


class ProjectionSummary(MetricSummary, frozen=True, kw_only=True, tag_field="task", tag="projection"):
    task: ClassVar[Literal["projection"]] = "projection"
    explained_variance_ratio: list[float]


type TaskSummary = BinarySummary | MulticlassSummary | RegressionSummary | ClusteringSummary | ProjectionSummary


def get_metric_value(metric: stored.Metric | UnsetType | None) -> float | None:
    """Return the value of `metric`, or None if it is absent, undefined or not finite."""
    value: float | None = to_json_value(metric.value) if isinstance(metric, stored.Metric) else None
    return value


def collect_annotations(metric_set: Struct) -> MetricAnnotations:
    """Return the intervals and the reasons for undefined values of the `Metric` fields of `metric_set`."""
    metrics = {name: value for name, value in asdict(metric_set).items() if isinstance(value, stored.Metric)}
    intervals = {
        name: to_json_value((metric.low, metric.high)) for name, metric in metrics.items() if metric.low is not None
    }
    reasons: dict[str, str] = {name: metric.undefined for name, metric in metrics.items() if metric.undefined}
    return {"intervals": JsonMap(intervals), "undefined": JsonMap(reasons)}


def build_confusion_counts(matrix: stored.ConfusionMatrix) -> ConfusionCounts:
    return ConfusionCounts(tp=matrix.tp, fp=matrix.fp, tn=matrix.tn, fn=matrix.fn)


def build_group_summary(group: stored.GroupMetrics) -> GroupSummary:
    return GroupSummary(
        **collect_annotations(group),
        name=group.name,
        rows=group.rows,
        error_rate=get_metric_value(group.error_rate),
        fpr=get_metric_value(group.fpr),
        fnr=get_metric_value(group.fnr),
        confusion=build_confusion_counts(group.confusion) if group.confusion else None,
        mae=get_metric_value(group.mae),
    )


def build_binary_summary(matrix: stored.ConfusionMatrix, threshold: Decimal | None) -> BinarySummary:
    """Return the rates of `matrix`, which was counted at `threshold`."""
    cells = matrix.weighted or matrix
    positives, negatives = cells.tp + cells.fn, cells.tn + cells.fp
    reasons: dict[str, str] = {}

    def compute_rate(name: str, numerator: float, denominator: float, reason: stored.UndefinedReason) -> float | None:
        if denominator:
            return numerator / denominator
        reasons[name] = reason
        return None

    return BinarySummary(
        confusion=build_confusion_counts(matrix),
        rows=matrix.row_count,
        errors=matrix.error_count,
        accuracy=compute_rate("accuracy", cells.tp + cells.tn, positives + negatives, "no_rows"),
        precision=compute_rate("precision", cells.tp, cells.tp + cells.fp, "nothing_flagged"),
        recall=compute_rate("recall", cells.tp, positives, "no_positives"),
        fpr=compute_rate("fpr", cells.fp, negatives, "no_negatives"),
        baseline=compute_rate("baseline", max(positives, negatives), positives + negatives, "no_rows"),
        threshold=threshold,
        weighted=matrix.weighted is not None,
        intervals=JsonMap({}),
        undefined=JsonMap(reasons),
    )


def build_multiclass_summary(metrics: stored.MulticlassMetrics) -> MulticlassSummary:
    return MulticlassSummary(
        **collect_annotations(metrics),
        matrix=[list(row) for row in metrics.matrix],
        accuracy=get_metric_value(metrics.accuracy),
        baseline=get_metric_value(metrics.baseline),
        weighted=metrics.weighted,
        classes=[
            ClassSummary(
                **collect_annotations(class_metrics),
                name=class_metrics.name,
                rows=class_metrics.rows,
                precision=get_metric_value(class_metrics.precision),
                recall=get_metric_value(class_metrics.recall),
                fpr=get_metric_value(class_metrics.fpr),
            )
            for class_metrics in metrics.classes
        ],
    )


def build_regression_summary(metrics: stored.RegressionMetrics) -> RegressionSummary:
    return RegressionSummary(
        **collect_annotations(metrics),
        rmse=get_metric_value(metrics.rmse),
        mae=get_metric_value(metrics.mae),
        rae=get_metric_value(metrics.rae),
        rse=get_metric_value(metrics.rse),
        deviance=get_metric_value(metrics.deviance),
        gini=get_metric_value(metrics.gini),
        actual_to_expected=get_metric_value(metrics.actual_to_expected),
        deciles=[
            DecileSummary(
                **asdict(totals), actual_to_expected=totals.actual / totals.expected if totals.expected > 0 else None
            )
            for totals in metrics.deciles
        ],
        variance_power=metrics.variance_power,
        has_exposure=metrics.has_exposure,
        weighted=metrics.weighted,
    )


def build_training_summary(run: RunState) -> TaskSummary | None:
    """Return the metrics of `run` on its training rows, or None if its stop records none."""
    if (stop := run.stop) is None:
        return None
    if stop.training_confusion:
        return build_binary_summary(stop.training_confusion, run.initial_threshold)
    match metrics := stop.training_metrics:
        case None:
            return None
        case stored.BinaryMetrics():
            return build_binary_summary(metrics.confusion, metrics.threshold)
        case stored.MulticlassMetrics():
            return build_multiclass_summary(metrics)
        case stored.RegressionMetrics():
            return build_regression_summary(metrics)
        case stored.ClusteringMetrics():
            return ClusteringSummary(
                **collect_annotations(metrics),
                sizes=list(metrics.sizes),
                noise=metrics.noise,
                silhouette=get_metric_value(metrics.silhouette),
                silhouette_rows=metrics.silhouette_rows,
            )
        case stored.ProjectionMetrics():
            ratios = to_json_value(metrics.explained_variance_ratio)
            return ProjectionSummary(**collect_annotations(metrics), explained_variance_ratio=ratios)
