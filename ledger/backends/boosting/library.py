"""The interface behind which the differences between XGBoost and LightGBM lie."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from ledger.backends.boosting.rounds import BoosterStart, RoundCallback, RoundLog
from ledger.errors import UnavailableError
from ledger.schema.training_metadata import ScoreScale

_MAX_FLOAT32_COUNT = 2**24

type CallbackSpec = dict[str, Any]  # "class", and "params" if the callback can be constructed again.


@dataclass(frozen=True)
class FitCall:
    """The arguments that the `fit` method of a booster receives."""

    X: Any
    y: Any
    params: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Observation:
    """What to observe during a fit, beyond its `RoundLog`.

    Attributes:
        start: The result of `probe_start`, if it succeeded.
        sample: The name and the indices of the training rows to compute a curve on, if there is no validation set.
        captures_outputs: Whether to keep the predictions that training cached for its own rows.
        is_quiet: Whether to suppress the metrics that the library prints in each round.
    """

    on_round: RoundCallback | None
    start: BoosterStart | None
    sample: tuple[str, Any] | None
    captures_outputs: bool
    is_quiet: bool


class TrainedBooster(NamedTuple):
    """The native `booster` with the kept rounds only, and any predictions that training cached for its own rows."""

    booster: Any
    log: RoundLog
    cached_outputs: Any


class BoosterLibrary(ABC):
    """One library. An `estimator` is one of its scikit-learn classes, and a `booster` is its native model.

    Attributes:
        offset_param: The fit parameter with an initial prediction for each row.
        warm_start_param: The fit parameter with an earlier model to continue.
        poisson_objective: The default objective for a label with an exposure.
        errors: The exception types by which the library rejects parameters or data.
    """

    name: str
    classifier: Any
    regressor: Any
    offset_param: str
    warm_start_param: str
    poisson_objective: str
    errors: tuple[type[Exception], ...]
    file_format: str
    file_suffixes: tuple[str, ...]
    file_loader: str

    @abstractmethod
    def list_param_names(self) -> Mapping[str, str]:
        """Return, for each parameter or alias that `train` accepts, the constructor argument that it sets."""

    @abstractmethod
    def is_regression_objective(self, objective: str) -> bool: ...

    @abstractmethod
    def get_variance_power(self, objective: object, tweedie_power: Any) -> float | None:
        """Return the Tweedie power of `objective`, or None unless it is a loss with a log link."""

    @abstractmethod
    def get_score_scale(self, estimator: Any) -> tuple[ScoreScale, Decimal]:
        """Return the scale of the scores of the binary classifier `estimator`, and the threshold that it applies."""

    @abstractmethod
    def make_repeatable(self, estimator: Any, feature_count: int) -> None:
        """Set those unset parameters of `estimator` without which two fits can differ."""

    @abstractmethod
    def describe_fit(self, estimator: Any, fit_params: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Return copies of the arguments for a recipe, with a `CallbackSpec` in place of each callback."""

    @abstractmethod
    def restore_fit(
        self, estimator: Any, fit_params: dict[str, Any], learning_rates: list[float] | None
    ) -> list[CallbackSpec]:
        """Invert `describe_fit` in place, for a silent fit with the `learning_rates` of each round, if any.

        Returns:
            The callbacks that cannot be constructed again, and are omitted.

        Raises:
            UnavailableError: A parameter would make the library access a file or the network.
        """

    @abstractmethod
    def build_validation_params(self, X: Any, y: Any, weights: Any) -> dict[str, Any]:
        """Return the fit parameters for one validation set."""

    @abstractmethod
    def probe_start(self, estimator: Any, call: FitCall) -> BoosterStart:
        """Return the start of `call`, from the labels and the weights alone. `estimator` is not changed."""

    @abstractmethod
    def fit_estimator(self, estimator: Any, call: FitCall, observation: Observation) -> TrainedBooster:
        """Fit `estimator` in place, through the `fit` of its class."""

    @abstractmethod
    def dump_booster(self, booster: Any) -> bytes: ...

    @abstractmethod
    def dump_first_round(self, booster: Any) -> bytes:
        """Return `dump_booster` for a model with the settings of `booster` and only its first round."""

    @abstractmethod
    def load_booster(self, data: bytes) -> Any:
        """Return the booster in the untrusted `data`, or raise EvidenceError."""

    def strip_settings(self, data: bytes) -> bytes:
        """Return the serialized booster `data` without the settings that vary between equal fits."""
        return data

    @abstractmethod
    def read_variance_power(self, booster: Any) -> float | None:
        """Return `get_variance_power` for the objective of `booster`."""

    @abstractmethod
    def compute_outputs(self, booster: Any, X: Any, missing: float) -> Any:
        """Return the library's prediction for each row of `X`: one value, or one for each class."""

    @abstractmethod
    def compute_leaf_indices(self, booster: Any, X: Any, missing: float) -> Any:
        """Return an array of (row, tree) indices of the leaf that each row of `X` reaches."""

    @abstractmethod
    def list_categories(self, booster: Any) -> list[Any]:
        """Return the categories of all features of `booster`."""

    @abstractmethod
    def list_split_values(self, booster: Any) -> dict[int, list[float]]:
        """Return the values that the trees of `booster` compare each feature with, by the feature's index."""

    @abstractmethod
    def compute_contributions(self, booster: Any, X: Any, missing: float) -> Any:
        """Return an array of (output, feature) terms for the one row in `X`, with the bias last. None without any."""


def get_library(name: str) -> BoosterLibrary:
    """Return the library `name`, which is "xgboost" or "lightgbm", or raise UnavailableError if it is not installed."""
    try:
        importlib.import_module(name)
    except ImportError:
        raise UnavailableError(f'{name} requires the {name} extra: pip install ".[{name}]" in a clone.') from None
    library: BoosterLibrary = importlib.import_module(f"ledger.backends.{name}.library").LIBRARY
    return library


def aggregate_labels(y: Any, weights: Any) -> tuple[Any, Any]:
    """Return labels and weights that give the same initial prediction as the classes `y` with `weights`.

    Without weights, that is one row for each class, weighted by its count, which a float32 holds exactly.
    """
    if weights is not None or np.ndim(y) != 1 or len(y) > _MAX_FLOAT32_COUNT:
        return y, weights
    return np.unique(y, return_counts=True)


def describe_callback(callback: Any, params: Mapping[str, Any] | None = None) -> CallbackSpec:
    """Return the recipe's form of `callback`. `params` are its constructor's arguments, if it can be replayed."""
    name = getattr(callback, "__name__", type(callback).__name__)
    return {"class": str(name)} | ({} if params is None else {"params": dict(params)})


def list_omitted_callbacks(specs: Collection[CallbackSpec]) -> list[CallbackSpec]:
    return [spec for spec in specs if "params" not in spec]
