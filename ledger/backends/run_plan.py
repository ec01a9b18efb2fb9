"""The values that pass between a command and a backend while a run is trained."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Protocol

from ledger.backends.inputs.training_data import TrainingData
from ledger.backends.model import Model
from ledger.core.decimals import parse_decimal
from ledger.errors import InputError, Parameter
from ledger.options import Number, TrainOptions
from ledger.schema.entry import BlobContent
from ledger.schema.lifecycle_entries import RunStarted, RunStopped
from ledger.schema.training_metadata import TrainingResult


@dataclass(frozen=True)
class Artifact:
    """The bytes of a blob that is yet to be stored, whole or in parts. `content` decides whether `erase` removes it."""

    data: bytes | Sequence[bytes | bytearray | memoryview]
    content: BlobContent


type Artifacts = dict[str, Artifact]  # By blob role.


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """What is decided about a run before its data is examined.

    Attributes:
        seed: The seed of the holdout and of the learner.
        task: What the table loader prepares the label for. None when the backend infers it from `estimator` and y.
        standardize: The default of the `standardize` option.
        options: The options of `train`.
        estimator: The object to fit, for a backend that has one.
        fit_params: Keyword arguments for the `fit` method of `estimator`.
        positive_index: The index of the positive class among the sorted labels, if the caller named it.
        supports_weight: Whether the fit uses `TrainingData.get_sample_weight`, so that `train` accepts `weight`.
        variance_power: The Tweedie power of a loss for counts or amounts. `train` then accepts `exposure`, and checks
            that the labels are in the domain of that loss.
    """

    seed: int
    task: Any = None
    standardize: bool = False
    options: TrainOptions = field(default_factory=TrainOptions)
    estimator: Any = None
    fit_params: Mapping[str, object] = field(default_factory=dict)
    positive_index: int | None = None
    supports_weight: bool = False
    variance_power: float | None = None


@dataclass(frozen=True, kw_only=True)
class RunPlan:
    """A run that is ready to start.

    Attributes:
        started: The body of the start entry. The command adds `software` and `process`.
        data: The training rows.
        artifacts: The blobs of the start entry, apart from those of `data`.
        classes: The classes that the backend found in y, in the order of their indices.
        state: Whatever the backend carries from `plan_run` to `fit_model`.
    """

    started: RunStarted
    data: TrainingData
    artifacts: Artifacts = field(default_factory=dict)
    classes: tuple[str, ...] = ()
    state: Any = None


@dataclass(frozen=True)
class FitResult:
    """The body and the blobs of the stop entry, and the trained `model` for the holdout evaluation."""

    stopped: RunStopped
    artifacts: Artifacts
    model: Model


class RunMonitor(Protocol):
    """The link from a backend's training loop to the recorded run.

    A backend that can stop between epochs polls `is_stop_requested` and keeps its model. Any other backend trains
    in a worker (`ledger.backends.workers`), whose `FitAborted` is recorded as a manual stop with no model.
    """

    @property
    def run_number(self) -> int: ...

    @property
    def actor(self) -> str:
        """The name of the user who started the run."""
        ...

    @property
    def is_stop_requested(self) -> bool:
        """Whether SIGINT, SIGTERM or a `stop` command has arrived."""
        ...

    def report_progress(self, epoch: int, last_epoch: int, error_count: int | None) -> None:
        """Publish that `epoch` of at most `last_epoch` is complete, with `error_count` errors."""
        ...

    def build_manual_stop(self, result: TrainingResult) -> RunStopped:
        """Return the stop entry body for `result`, with the trigger, actor and reason of the stop request."""
        ...


def parse_learning_rate(value: Number | None) -> Decimal | None:
    """Return the `learning_rate` argument `value` as a Decimal, or raise InputError if it is not above zero."""
    if value is None:
        return None
    if (learning_rate := parse_decimal(value, "learning_rate")) <= 0:
        raise InputError(t"{Parameter('learning_rate')} must be above zero, such as 0.1, got {value}.")
    return learning_rate
