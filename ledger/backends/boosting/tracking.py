"""A native training call inside `Ledger.track`, whichever library runs it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from ledger.backends.boosting.backend import dump_predictor
from ledger.backends.boosting.library import get_library
from ledger.backends.boosting.predictor import BoosterPredictor, ScoringSettings
from ledger.backends.boosting.rounds import RoundLog
from ledger.backends.inputs.input_layout import dump_layout
from ledger.backends.inputs.training_data import ArrayData
from ledger.backends.probe import PROBE_ROLE, draw_near_splits, dump_probe
from ledger.backends.run_plan import Artifact, Artifacts
from ledger.errors import InputError, UnavailableError
from ledger.schema.table_metadata import ColumnSpec
from ledger.schema.training_metadata import ScoreScale

type BoosterTask = Literal["binary", "multiclass", "regression", "other"]


@dataclass(frozen=True, kw_only=True)
class NativeCall:
    """What a callback sees of a call of `train`, which does not include its rows.

    Attributes:
        task: What the objective is for, or None if it is the caller's own function.
        scale: The scale of the model's output.
        feature_names: None if the rows had no column names.
        dtypes: The dtype of each feature. None if the categories cannot be assigned to their columns.
        missing: The value that the library treats as missing.
    """

    task: BoosterTask | None
    scale: ScoreScale
    params: Mapping[str, Any]
    row_count: int
    class_count: int
    feature_names: Sequence[str] | None
    dtypes: Sequence[Any] | None
    missing: float = np.nan

    def build_sample(self) -> Any:
        """Return one synthetic row in the form that the model takes, or None if that is unknown."""
        if self.dtypes is None:
            return None
        if self.feature_names is None and all(dtype is float for dtype in self.dtypes):
            return np.zeros((1, len(self.dtypes)))
        columns = [
            pd.Categorical.from_codes([0 if len(dtype.categories) else -1], dtype=dtype)
            if isinstance(dtype, pd.CategoricalDtype)
            else np.zeros(1, dtype)
            for dtype in self.dtypes
        ]
        return pd.DataFrame(dict(zip(self.feature_names or range(len(columns)), columns, strict=True)))

    def list_columns(self) -> tuple[ColumnSpec, ...]:
        sample = self.build_sample()
        return () if sample is None else ArrayData(sample, None, None).build_metadata("other", (), "").columns


class TrackedTraining(ABC):
    """The part of a callback that `Ledger.track` reads. `train_function` is the module and the name of `train`."""

    library_name: str
    train_function: tuple[str, str]
    log: RoundLog

    @abstractmethod
    def describe_call(self) -> NativeCall:
        """Return the description of the running call. It is valid only while its first round is reported."""

    @abstractmethod
    def finish_training(self) -> Any:
        """Complete `log`, and return the native model with the kept rounds, or None if `train` did not return."""

    def dump_model(self, booster: Any, call: NativeCall, task: str, threshold: float) -> Artifacts:
        """Return the blobs from which `booster` is loaded, or raise EvidenceError if it could not be loaded again."""
        library = get_library(self.library_name)
        predictor = BoosterPredictor(library, booster, ScoringSettings(missing=repr(float(call.missing))))
        sample = call.build_sample()
        artifacts = dump_predictor(predictor, library.dump_booster(booster))
        artifacts["layout"] = Artifact(dump_layout(sample), "figures")
        with suppress(InputError, UnavailableError):  # Without a probe, the model is rejected after an upgrade.
            X = draw_near_splits(sample, library.list_split_values(booster))
            outputs = predictor.build_reference(predictor.compute_outputs(X), task, threshold)
            artifacts[PROBE_ROLE] = Artifact(dump_probe(X, outputs), "rows")  # It has the model's split values.
        return artifacts
