"""Metrics and diagnostics, as entries store them."""

from decimal import Decimal
from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field

type UndefinedReason = Literal[
    "no_positives",
    "no_negatives",
    "nothing_flagged",
    "one_class",
    "constant_truth",
    "too_few_clusters",
    "no_rows",
    "not_probability",
    "selective_outcomes",
    "outside_domain",
    "not_amounts",
    "nothing_expected",
]


class Metric(Struct, frozen=True, omit_defaults=True):
    """A `value` with its 95% interval from `low` to `high`, if any. If `value` is None, `undefined` is the reason."""

    value: float | None
    low: float | None = None
    high: float | None = None
    undefined: UndefinedReason | None = None


class WeightedConfusion(Struct, frozen=True):
    """The sum of the sample weights in each cell of a confusion matrix."""

    tp: float
    fp: float
    tn: float
    fn: float


class ConfusionMatrix(Struct, frozen=True, omit_defaults=True):
    """Row counts. If the rows have sample weights, `weighted` is set, and every rate is derived from it."""

    tp: int
    fp: int
    tn: int
    fn: int
    weighted: WeightedConfusion | None = None

    @property
    def row_count(self) -> int:
        return self.tp + self.fp + self.tn + self.fn

    @property
    def error_count(self) -> int:
        return self.fp + self.fn

    @property
    def predicted_positives(self) -> int:
        return self.tp + self.fp


class CalibrationBin(Struct, frozen=True):
    low: float
    high: float
    rows: int
    predicted: float
    observed: float


class BinaryMetrics(Struct, frozen=True, kw_only=True, tag="binary", tag_field="task"):
    """`baseline` is the accuracy of predicting the majority class. `roc` is a subsample of the (FPR, TPR) points.

    `average_precision`, `ks` and `brier` are unset in format 1, which did not measure them.
    """

    threshold: Decimal
    confusion: ConfusionMatrix
    accuracy: Metric
    precision: Metric
    recall: Metric
    fpr: Metric
    f1: Metric
    auc: Metric
    baseline: Metric
    roc: tuple[tuple[float, float], ...]
    calibration: tuple[CalibrationBin, ...] | None = None
    average_precision: Metric | UnsetType = UNSET
    ks: Metric | UnsetType = UNSET
    brier: Metric | UnsetType = UNSET


class ClassMetrics(Struct, frozen=True, kw_only=True):
    name: str
    rows: int
    precision: Metric
    recall: Metric
    fpr: Metric


class MulticlassMetrics(Struct, frozen=True, kw_only=True, omit_defaults=True, tag="multiclass", tag_field="task"):
    """`matrix` is indexed by true class, then predicted class, in the order of `classes`.

    If `weighted`, every rate uses the sample weights and has no interval. `matrix` and `rows` always count rows.
    """

    matrix: tuple[tuple[int, ...], ...]
    accuracy: Metric
    baseline: Metric
    classes: tuple[ClassMetrics, ...]
    weighted: bool = False


class DecileTotals(Struct, frozen=True):
    """The rows in one tenth of the weight, by ascending predicted rate. `weight` sums weight × exposure."""

    decile: int
    rows: int
    weight: float
    actual: float
    expected: float


class RegressionMetrics(Struct, frozen=True, kw_only=True, omit_defaults=True, tag="regression", tag_field="task"):
    """If `weighted`, every mean uses the sample weights.

    `deviance` is the mean Tweedie deviance at `variance_power`. If `has_exposure`, it, `gini` and `deciles` are of
    rates per unit of exposure. These metrics and `actual_to_expected` are unset in entries that did not measure them.
    """

    rmse: Metric
    mae: Metric
    rae: Metric
    rse: Metric
    weighted: bool = False
    deviance: Metric | UnsetType = UNSET
    gini: Metric | UnsetType = UNSET
    actual_to_expected: Metric | UnsetType = UNSET
    deciles: tuple[DecileTotals, ...] = ()
    variance_power: float = 0.0
    has_exposure: bool = False


class ClusteringMetrics(Struct, frozen=True, kw_only=True, tag="clustering", tag_field="task"):
    """`noise` counts the rows in no cluster. `silhouette` was measured on `silhouette_rows` rows."""

    sizes: tuple[int, ...]
    noise: int
    silhouette: Metric
    silhouette_rows: int


class ProjectionMetrics(Struct, frozen=True, kw_only=True, tag="projection", tag_field="task"):
    explained_variance_ratio: tuple[float, ...]


type TaskMetrics = BinaryMetrics | MulticlassMetrics | RegressionMetrics | ClusteringMetrics | ProjectionMetrics


class GroupMetrics(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The error metrics of one value of a group column. `name` is a cell value, so these are stored as a blob."""

    name: str
    rows: int
    error_rate: Metric | None = None
    fpr: Metric | None = None
    fnr: Metric | None = None
    confusion: ConfusionMatrix | None = None
    mae: Metric | None = None


class Disparity(Struct, frozen=True):
    """The largest disparity between two groups in one error `rate`. The ratio is infinite if `lowest` is 0."""

    rate: Literal["error_rate", "fpr", "fnr", "mae"]
    highest: float
    lowest: float


class LinearWeights(Struct, frozen=True):
    weights: tuple[Decimal, ...]
    bias: Decimal


class NearbyStop(Struct, frozen=True):
    """The effect of stopping at `epoch` instead: the decisions that would change, and the misclassified rows."""

    epoch: int
    decisions_changed: int
    errors: int


class Diagnosis(Struct, frozen=True, kw_only=True):
    """The separability, the margin and the sensitivity to the stop epoch of a perceptron, on its training rows.

    Rows are data row numbers, and margins are distances. `certificate_rows` prove that the classes are not separable.
    `margin` is negative if a row is misclassified, and None if every weight is 0. `best_epoch` is the epoch, among
    the first `epochs_searched`, whose final weights misclassify the fewest rows.
    """

    separable: bool | None
    undecided: Literal["time_limit", "not_confirmed"] | None
    separating_hyperplane: LinearWeights | None = field(name="separating_line")
    certificate_rows: tuple[int, ...] = field(name="witness_rows")
    closest_rows: tuple[int, ...]
    margin: float | None
    best_margin: float | None
    errors: int
    nearby_stops: tuple[NearbyStop, ...]
    best_epoch: int
    best_epoch_errors: int
    epochs_searched: int
