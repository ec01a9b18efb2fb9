"""The protocol that every backend implements, and the capabilities that it can declare."""

from enum import Enum, auto
from typing import Any, Literal, NamedTuple, Protocol
lazy from collections.abc import Callable, Iterator, Mapping, Sequence

from ledger.errors import RuleError
lazy from ledger.backends.inputs.training_data import TrainingData
lazy from ledger.backends.model import Model
lazy from ledger.backends.perceptron.retraining import WorksheetRow
lazy from ledger.backends.run_plan import FitResult, RunConfig, RunMonitor, RunPlan
lazy from ledger.backends.stored_run import StoredRun
lazy from ledger.options import TableSource, TrainOptions
lazy from ledger.schema.lifecycle_entries import RunStarted
lazy from ledger.schema.metrics import Diagnosis
lazy from ledger.schema.training_metadata import Comparison, TrainingResult
lazy from ledger.state.run_state import RunState

type ReplayCallback = Callable[[int], None]  # Receives the epoch that a replay has reached.
# Takes X, y and the keyword `sample_weight`. It fits a run again, and compares the result with its record.
type Refit = Callable[..., Comparison]


class Capability(Enum):
    """What a backend can do with a run. `registry.find_blocker` says whether a particular run allows it."""

    PREDICT = auto()  # `load_model` returns a model that computes scores or predictions.
    REPLAY = auto()  # `replay_run` trains it again from its record.
    TRACE = auto()  # `trace_epochs` gives the weights after every row.
    DIAGNOSE = auto()  # `diagnose_run` works, and an error-free epoch or a cycle proves (non-)separability.
    EXACT_ARITHMETIC = auto()  # Scores depend on no library version, so they are recomputed instead of stored.
    PREPARED_TABLE = auto()  # trainledger encoded the features. It comes from the run's inputs, not from its backend.


class Blocker(NamedTuple):
    """Why a run lacks a capability: a `code` for documents, and an English `detail` for errors and replay verdicts."""

    code: Literal["unsupported", "not_stopped", "no_model", "not_stored", "erased"]
    detail: str


class Backend(Protocol):
    """One learner, or one family of learners. A subclass overrides the methods of the capabilities that it declares.

    A backend is stateless and never touches the store: it receives and returns bytes. Its module imports numeric
    libraries lazily, because every command that lists runs imports the registry.

    Attributes:
        name: The name of the backend in error messages and tests. It is not stored.
        capabilities: What the backend can do with its runs.
        required_roles: The blobs without which a run lacks a capability. Rows are not among them, because a caller
            can pass them again.
        data_errors: The exception types by which the library rejects the data during a fit. `train` reports them
            as an `InputError`.
        libraries: The distributions whose versions can change a fit or a score.
    """

    name: str
    capabilities: frozenset[Capability]
    required_roles: Mapping[Capability, tuple[str, ...]] = frozendict()
    data_errors: tuple[type[Exception], ...] = ()
    libraries: tuple[str, ...] = ()

    def matches_run(self, started: RunStarted) -> bool:
        """Return whether the run with the start entry `started` is this backend's. It is called for every run."""
        ...

    def find_recipe_blocker(self, run: RunState) -> str | None:
        """Return why the start entry of `run` does not suffice to train it again, or None. No blob is read."""
        return None

    def has_fixed_round_count(self, started: RunStarted, result: TrainingResult) -> bool:
        """Return whether the run that `result` ended at its limit is boosting without early stopping.

        It has no stopping criterion to miss: its round count is a hyperparameter, like the size of a forest.
        """
        return False

    def list_algorithms(self) -> Sequence[str]:
        """Return the values of the `algorithm` option of `train` that select this backend."""
        return ()

    def supports_estimator(self, estimator: object) -> bool:
        """Return whether `Ledger.fit` hands `estimator` to this backend."""
        return False

    def configure_run(self, algorithm: str, options: TrainOptions, source: TableSource) -> RunConfig:
        """Validate the `options` of `train` for `algorithm`, before the table in `source` is read.

        Raises:
            InputError: An option is invalid, or does not apply to `algorithm`.
        """
        raise self._build_unsupported_error("train")

    def plan_run(self, started: RunStarted, data: TrainingData, config: RunConfig) -> RunPlan:
        """Determine everything that is recorded before the first epoch. Nothing is learned yet.

        Args:
            started: The start entry with the fields that the command knows. The plan holds the completed entry.
            data: The training rows.
            config: The result of `configure_run`, or the arguments of `Ledger.fit`.

        Raises:
            InputError: `config` does not suit `data`.
        """
        raise self._build_unsupported_error("train")

    def fit_model(self, plan: RunPlan, monitor: RunMonitor) -> FitResult:
        """Train as `plan` states, after its start entry is committed. `monitor` carries progress and stop requests."""
        raise self._build_unsupported_error("train")

    def load_model(self, run: StoredRun) -> Model:
        """Return the model that `run` left. Needs `Capability.PREDICT`. Only `model_loading.load_model` calls this.

        Raises:
            UnavailableError: The model was not stored, was erased or cannot be loaded.
        """
        raise self._build_unsupported_error("load a model")

    def load_recipe(self, run: StoredRun) -> tuple[Any, dict[str, Any]]:
        """Return the unfitted estimator of `run` and the keyword arguments of its `fit`, for `retrain`.

        Raises:
            UnavailableError: They were erased, or the record does not suffice to build them.
        """
        raise self._build_unsupported_error("repeat a run's settings")

    def load_feature_names(self, run: StoredRun) -> list[str] | None:
        """Return the name of each weight of a `run` that has no prepared table, or None if the names are unknown."""
        return None

    def replay_run(self, run: StoredRun, data: TrainingData, on_epoch: ReplayCallback | None) -> Comparison:
        """Train `run` again on `data`, and compare the result with its record. Needs `Capability.REPLAY`.

        Raises:
            UnavailableError: A blob that the replay needs was erased, or is not in the bundle.
        """
        raise self._build_unsupported_error("replay a run")

    def create_refit(self, run: StoredRun) -> Refit:
        """Return the part of `replay_run` that depends on the `libraries`, to call in the recorded environment.

        It is pickled, so it is a `partial` of a module-level function over bytes, JSON values and schema Structs.

        Raises:
            UnavailableError: As for `replay_run`.
        """
        raise self._build_unsupported_error("replay a run in its recorded environment")

    def trace_epochs(self, run: StoredRun, data: TrainingData, epochs: Sequence[int]) -> Iterator[WorksheetRow]:
        """Return one step for each row of `data` in each of the ascending `epochs`. Needs `Capability.TRACE`."""
        raise self._build_unsupported_error("trace a run")

    def diagnose_run(self, run: StoredRun, data: TrainingData, time_limit: float) -> Diagnosis:
        """Diagnose `run` on `data` within about `time_limit` seconds. Needs `Capability.DIAGNOSE`."""
        raise self._build_unsupported_error("diagnose a run")

    def _build_unsupported_error(self, operation: str) -> RuleError:
        return RuleError(f"The {self.name} backend cannot {operation}.")
