"""The training metadata that a backend records for the start, the stop and the replay of a run."""

from decimal import Decimal
from typing import Any, Literal, TypeAlias, get_args

from msgspec import Struct

Basis: TypeAlias = Literal["observed", "declared", "not_applicable", "unknown"]
ScoreScale: TypeAlias = Literal["sum", "probability", "decision_value", "declared"]
ReplayVerdict: TypeAlias = Literal["identical", "within_tolerance", "differs", "cannot_replay"]
StopReason: TypeAlias = Literal[
    "error_free_epoch",
    "manual_stop",
    "epoch_limit",
    "converged",
    "early_stopping",
    "not_converged",
    "not_iterative",
    "unknown",
    "failed",
    "abandoned",
]
WeightsOrigin: TypeAlias = Literal[
    "zeros",
    "label_mean",
    "given",
    "random",
    "k-means++",
    "data_rows",
    "warm_start",
    "base_score",
    "init_score",
    "row_offsets",
]

# With these origins, `InitialState.weights` is the initial prediction of a booster, with one value for each output.
INITIAL_PREDICTION_ORIGINS = ("base_score", "init_score")
STOP_REASONS: tuple[StopReason, ...] = get_args(StopReason)

# A parameter value as JSON without floats or big integers, tagged to preserve its type.
TypedValue: TypeAlias = Any


class Cycle(Struct, frozen=True):
    first_epoch: int
    period: int


class ArraySummary(Struct, frozen=True):
    """The shapes and the digest of weights stored as a blob, because they are too many or could reveal rows."""

    shapes: tuple[tuple[int, ...], ...]
    sha256: str


class InitialState(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The learning rate and the initial weights, each with the basis on which it is known.

    A linear model has `weights` and `bias`, and a booster has its initial prediction in `weights`. Any other model
    has `arrays`.
    """

    learning_rate_basis: Basis
    weights_basis: Basis
    learning_rate: Decimal | None = None
    schedule: str | None = None
    weights: tuple[Decimal, ...] | None = None
    bias: Decimal | None = None
    arrays: ArraySummary | None = None
    origin: WeightsOrigin | None = None


class TrainingResult(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The stop reason, and the model that training produced.

    `errors` counts the misclassifications during the last epoch. `evidence` is what an estimator reported, such as
    "n_iter_ = 100, ConvergenceWarning". `fingerprint` is the digest that a replay must reproduce.

    `epoch` is the last epoch run and `best_epoch` the epoch whose model was kept, both counted from 1. `best_epoch` is
    set if a validation score was monitored, or if the last epoch was discarded. The reason "not_converged" means that
    the solver terminated before both its stopping criterion and its limit, as after a failed line search.
    """

    reason: StopReason
    basis: Basis
    epoch: int | None = None
    errors: int | None = None
    evidence: str | None = None
    corrections: int | None = None
    cycle: Cycle | None = None
    weights: tuple[Decimal, ...] | None = None
    bias: Decimal | None = None
    arrays: ArraySummary | None = None
    fingerprint: str | None = None
    best_epoch: int | None = None


class Comparison(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A replay compared with its record. `detail` names the first difference, or why no replay was possible."""

    verdict: ReplayVerdict
    detail: str | None = None
    epochs_compared: int | None = None
    first_different_epoch: int | None = None
    largest_difference: float | None = None
    decisions_changed: int | None = None


class TrainingCurve(Struct, frozen=True):
    """One metric by epoch, such as errors or loss. A value is None if it was not finite."""

    name: str
    epochs: tuple[int, ...]
    values: tuple[float | None, ...]
