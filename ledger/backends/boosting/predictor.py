"""Scores, predictions and contributions from a native booster and the Pipeline steps before it."""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from ledger.backends.array_codec import Array
from ledger.backends.boosting.library import BoosterLibrary
from ledger.backends.sklearn.determinism import use_single_openmp_thread
from ledger.backends.sklearn.fingerprint import MAX_SAMPLED_VALUES, list_sampled_rows
from ledger.backends.sklearn.introspection import count_rows
from ledger.backends.sklearn.predictor import Predictor, build_rejection_error
from ledger.errors import InputError, LedgerError

# For fewer rows, waking the OpenMP threads costs more than the prediction.
_MIN_PARALLEL_ROWS = 512


class ScoringSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    """The blob `scoring`: what a score depends on that the native model does not hold.

    `is_reversed` is True if the positive class is the library's class 0. `missing` is the value that XGBoost treats as
    missing, as text.
    """

    is_reversed: bool = False
    missing: str = "nan"


@dataclass(frozen=True)
class BoosterPredictor:
    """Methods that take `X` raise InputError if the model rejects it. `preprocessing` holds the earlier steps."""

    library: BoosterLibrary
    booster: Any
    settings: ScoringSettings
    preprocessing: Predictor | None = None

    def compute_outputs(self, X: Any, *, is_transformed: bool = False) -> Array:
        """Return the library's own output for each row of `X`: one value, or one for each class."""
        inputs = X if is_transformed else self.transform_inputs(X)
        try:
            with use_single_openmp_thread() if count_rows(inputs) < _MIN_PARALLEL_ROWS else nullcontext():
                return np.asarray(self.library.compute_outputs(self.booster, inputs, float(self.settings.missing)))
        except self.library.errors as error:
            raise build_rejection_error(error) from error

    def transform_inputs(self, X: Any) -> Any:
        """Return `X` as the booster receives it."""
        return self.preprocessing.transform(X) if self.preprocessing else X

    def to_scores(self, outputs: Array) -> Array:
        """Return the positive-class scores in the `outputs` of a binary classifier, as `predict_proba` has them."""
        if outputs.ndim == 2:
            scores = outputs[:, 0 if self.settings.is_reversed else 1]
        else:
            scores = 1 - outputs if self.settings.is_reversed else outputs  # At the library's own precision.
        if not (finite_mask := np.isfinite(scores)).all():
            raise InputError(f"The score of row {np.argmin(finite_mask) + 1} is not a finite number.")
        return scores.astype(np.float64, copy=False)

    def to_predictions(self, outputs: Array, task: str) -> Array:
        """Return the class indices or the values that `outputs` stand for, for a `task` without a threshold."""
        return outputs.argmax(axis=1) if task == "multiclass" else outputs.astype(np.float64, copy=False)

    def build_reference(self, outputs: Array, task: str, threshold: float) -> dict[str, Array]:
        """Return the arrays that a replay compares, from the `outputs` on the training rows."""
        if task == "binary":
            try:
                scores = self.to_scores(outputs)
            except LedgerError:
                return {}
            return {"values": scores, "decisions": (scores > threshold).astype(np.int8)}
        if task == "regression" and outputs.ndim == 1:
            return {"values": self.to_predictions(outputs, task)}
        sampled = {"values": outputs[list_sampled_rows(len(outputs))].astype(np.float64).ravel()[:MAX_SAMPLED_VALUES]}
        if task != "multiclass":
            return sampled
        return sampled | {"decisions": self.to_predictions(outputs, task).astype(np.int32)}

    def compute_terms(self, X: Any, task: str, link: str) -> Array | None:
        """Return the library's contribution of each feature for the one row in `X`, with the bias last.

        They are those of the positive or the predicted class. None if the library has none, or if they do not sum to
        the output under `link`, which is "identity", "log" or "any".
        """
        inputs = self.transform_inputs(X)
        outputs = self.compute_outputs(inputs, is_transformed=True)
        terms = self.library.compute_contributions(self.booster, inputs, float(self.settings.missing))
        if terms is None or not np.isfinite(terms).all():
            return None
        if task == "multiclass":
            return np.asarray(terms[outputs.argmax()])
        terms = terms[1] - terms[0] if task == "binary" and len(terms) == 2 else terms[0]
        if task == "binary" and self.settings.is_reversed:
            return np.asarray(0 - terms) if link == "any" else None
        if link == "any":
            return np.asarray(terms)
        with np.errstate(divide="ignore", invalid="ignore"):
            expected = float(np.log(outputs.flat[0]) if link == "log" else outputs.flat[0])
        is_sum = math.isclose(terms.sum(), expected, abs_tol=1e-4 * max(np.abs(terms).sum(), 1e-2))
        return np.asarray(terms) if is_sum else None
