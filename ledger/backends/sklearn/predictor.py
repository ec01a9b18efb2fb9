"""Deterministic predictions from a fitted estimator, on the score scale that its record states."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import joblib
import numpy as np
import pandas as pd
import sklearn
from scipy import sparse
from sklearn.utils import _safe_indexing

from ledger.backends.array_codec import Array
from ledger.backends.sklearn.determinism import normalize_memory_layout, overwrites_input, use_single_thread
from ledger.backends.sklearn.fit_warnings import restore_warning_filters
from ledger.backends.sklearn.forest_mean import MAX_FOREST_ROWS, ForestMean, get_mean_method
from ledger.backends.sklearn.introspection import (
    DEFAULT_THRESHOLDS,
    count_rows,
    get_class_name,
    get_estimator_type,
    get_linear_weights,
    has_fitted_threshold,
    infer_score_scale,
    is_outlier_detector,
    list_steps,
    to_dense,
)
from ledger.core.label_pairs import NORMALIZED_LABEL_PAIRS
from ledger.core.normalization import normalize_text
from ledger.core.vectors import Floats, FloatVector
from ledger.errors import InputError, LedgerError, UnavailableError
from ledger.schema.training_metadata import ScoreScale

# Class name prefixes of the estimators that predict with a matrix product.
_MATRIX_PRODUCT_PREFIXES = (
    "sklearn.linear_model",
    "sklearn.neural_network",
    "sklearn.decomposition",
    "sklearn.discriminant_analysis",
    "sklearn.naive_bayes",
    "sklearn.svm.Linear",
)
_TIE_TOLERANCE = 1e-12
_MIN_THRESHOLD_STEP = 1e-20  # The float just below zero has 324 decimal places.


@dataclass(frozen=True, eq=False)
class LinearTerms:
    """The terms of a linear model: row i scores `values[i] @ weights + bias`. `values` are the final step's inputs."""

    names: tuple[str, ...] | None
    values: Floats
    weights: Floats
    bias: float


class Predictor:
    """Wraps a fitted estimator so that the output for a row does not depend on the other rows or on thread counts.

    Methods that take `X` raise InputError if the estimator rejects it, and UnavailableError if the estimator lacks the
    method that they need.

    Args:
        estimator: The fitted estimator.
        positive_index: As in `sort_classes`.
        config: The global scikit-learn settings to predict under. Default: the caller's.

    Attributes:
        final_step: The step that predicts. For a search, it is the last step of `best_estimator_`.
        is_reversed: Whether the positive class is the one that scikit-learn treats as negative.
        scale: The scale of `compute_scores`, or None if there is no score to apply a threshold to.
        fitted_threshold: The threshold of a TunedThresholdClassifierCV or a FixedThresholdClassifier, as it states it.
        threshold: The value on `scale` strictly above which the estimator predicts the positive class. An outlier
            detector's positive class is the outliers.
    """

    def __init__(
        self, estimator: Any, positive_index: int | None = None, config: Mapping[str, object] = frozendict()
    ) -> None:
        self.estimator, self._positive_index, self._config = estimator, positive_index, config
        self._estimator_type = get_estimator_type(estimator)
        *self._transformers, self.final_step = _list_prediction_steps(estimator)
        classes = getattr(self.final_step, "classes_", None) if self._estimator_type == "classifier" else None
        self._classes = None if classes is None or np.ndim(classes[0]) else np.asarray(classes)
        self.is_reversed = False
        self.scale: ScoreScale | None = None
        if self._classes is not None and len(self._classes) == 2:
            self.is_reversed = is_positive_first(self._classes, positive_index)
            self.scale = infer_score_scale(estimator)
        self.is_outlier_detector = is_outlier_detector(estimator)
        if self.is_outlier_detector:  # Its `decision_function` is negative for an outlier.
            self.is_reversed, self.scale = True, "decision_value"
        self.threshold = DEFAULT_THRESHOLDS.get(self.scale)
        self.fitted_threshold: float | None = None
        if self.threshold is not None and has_fitted_threshold(self.final_step):
            stated: Any = getattr(self.final_step, "best_threshold_", getattr(self.final_step, "threshold", None))
            self.fitted_threshold = float(self.threshold if stated == "auto" else stated)
            self.threshold = self._to_strict_threshold(self.fitted_threshold)

    def _get_threshold_class_index(self) -> int:
        """Return the index in `classes_` of the class whose score the final step compares with its own threshold."""
        step = self.final_step
        label = step._curve_scorer._get_pos_label() if hasattr(step, "_curve_scorer") else step.pos_label
        return 1 if label is None else int(np.flatnonzero(step.classes_ == label)[0])

    def _to_strict_threshold(self, threshold: float) -> Decimal:
        """Convert scikit-learn's rule, at or above `threshold`, to strictly above on the positive class's score."""
        if self._get_threshold_class_index() == (0 if self.is_reversed else 1):
            return Decimal(repr(min(float(np.nextafter(threshold, -np.inf)), threshold - _MIN_THRESHOLD_STEP)))
        return Decimal(repr((1 if self.scale == "probability" else 0) - threshold))

    def _predict_at_fitted_threshold(self, outputs: Array, fitted_threshold: float) -> Array:
        """Return whether the final step predicts the positive class from its probabilities or decision `outputs`."""
        index = self._get_threshold_class_index()
        scores = outputs[:, index] if self.scale == "probability" else outputs.ravel() * (1 if index else -1)
        # NumPy compares in the precision of the scores only if the threshold is a Python float, as in scikit-learn.
        is_at_or_above = scores >= getattr(self.final_step, "best_threshold_", fitted_threshold)
        return np.asarray(is_at_or_above == (index == (0 if self.is_reversed else 1)))

    def compute_scores(self, X: Any) -> FloatVector:
        """Return the positive-class score of every row of `X`. `threshold` reproduces `predict` on them."""
        if self.threshold is None:
            raise UnavailableError(f"This {type(self.final_step).__name__} has no score to apply a threshold to.")
        threshold = float(self.threshold)
        with _use_prediction_context(self._config):
            inputs = self._apply_transformers(X)
            if self.scale == "probability":
                outputs = self._call_final_step("predict_proba", inputs)
                scores = np.array(outputs[:, 0 if self.is_reversed else 1], dtype=np.float64)
            else:
                outputs = self._call_final_step("decision_function", inputs)
                scores = np.array(outputs, np.float64).ravel()
                scores = 0 - scores if self.is_reversed else scores  # Unary minus would turn 0.0 into -0.0.
            if not np.isfinite(scores).all():
                raise ValueError(f"the score of row {np.argmin(np.isfinite(scores)) + 1} is not a finite number")
            # Rounding error decides a tie, so move a tied score to the side that the estimator predicts.
            if self.fitted_threshold is not None:
                is_positive = self._predict_at_fitted_threshold(outputs, self.fitted_threshold)
                scores = np.where(
                    is_positive, np.maximum(scores, np.nextafter(threshold, np.inf)), np.minimum(scores, threshold)
                )
            elif len(tied_indices := np.flatnonzero(np.abs(scores - threshold) < _TIE_TOLERANCE)):
                tied_scores = scores[tied_indices]
                is_positive = self._predict_transformed(take_rows(inputs, tied_indices)) == 1
                adjusted_scores = np.where(is_positive, np.maximum(tied_scores, threshold + np.spacing(0.5)), threshold)
                scores[tied_indices] = np.where(is_positive == (tied_scores > threshold), tied_scores, adjusted_scores)
        return FloatVector(scores)

    def predict(self, X: Any) -> Array:
        """Return the prediction for every row of `X`. A classifier's are indices in `sort_classes` order."""
        with _use_prediction_context(self._config):
            return self._predict_transformed(self._apply_transformers(X))

    def transform(self, X: Any) -> Any:
        """Return the output of an estimator whose every step is a transformer."""
        with _use_prediction_context(self._config):
            return self._call_final_step("transform", self._apply_transformers(X))

    def get_output_names(self) -> tuple[str, ...] | None:
        """Return the names of the columns of `transform`, or None if a step does not name its outputs."""
        try:
            return tuple(map(str, self.estimator.get_feature_names_out()))
        except (AttributeError, TypeError, ValueError):
            return None

    def compute_probabilities(self, X: Any) -> Array | None:
        """Return the final step's `predict_proba` for `X`, or None if it has no such method."""
        if not hasattr(self.final_step, "predict_proba"):
            return None
        with _use_prediction_context(self._config):
            return np.asarray(self._call_final_step("predict_proba", self._apply_transformers(X)))

    def predict_unbatched(self, X: Any) -> Floats:
        """Return the regressor's own `predict(X)` to the last bit, which may depend on the number of rows in `X`."""
        with _use_prediction_context(self._config):
            return np.asarray(self.estimator.predict(X), dtype=np.float64)

    def get_training_clusters(self, X: Any) -> Array:
        """Return the cluster of every row of `X`, which must be the training rows."""
        labels = getattr(self.final_step, "labels_", None)
        if labels is None:
            return self.predict(X)
        if len(labels) != count_rows(X):
            raise InputError(f"The model was fitted on {len(labels)} rows, got {count_rows(X)}.")
        return np.array(labels)

    def transform_inputs(self, X: Any) -> Any:
        """Return `X` as the final step receives it, which is the space where that step measures distances."""
        with _use_prediction_context(self._config):
            inputs = self._apply_transformers(X)
            return (
                inputs.tocsr().astype(np.float64)
                if sparse.issparse(inputs)
                else to_dense(inputs).astype(np.float64, copy=False)
            )

    def get_explained_variance_ratio(self) -> tuple[float, ...]:
        """Return the share of variance that each component of a projection explains."""
        if not hasattr(self.final_step, "explained_variance_ratio_"):
            raise UnavailableError(f"This {type(self.final_step).__name__} has no explained variance.")
        return tuple(np.nan_to_num(self.final_step.explained_variance_ratio_).tolist())

    def compute_linear_terms(self, X: Any) -> LinearTerms | None:
        """Return the terms of the score of every row of `X`, or None unless the final step is linear."""
        if (linear_weights := get_linear_weights(self.final_step)) is None:
            return None
        weights, bias = linear_weights
        if self.is_reversed:
            weights, bias = 0 - weights, 0 - bias
        with _use_prediction_context(self._config):
            inputs = self._apply_transformers(X)
            self._predict_transformed(inputs)  # Raises for rows that the estimator rejects.
            values = to_dense(inputs).astype(np.float64)
            return LinearTerms(self.get_feature_names(), values, weights.astype(np.float64), bias)

    def compute_raw_outputs(self, X: Any) -> Floats | None:
        """Return the most fine-grained numeric output that the final step has for `X`, or None if it has none."""
        method_names = ("decision_function", "predict_proba", "transform", "predict")
        method_name = next((name for name in method_names if hasattr(self.final_step, name)), None)
        if method_name is None:
            return None
        with _use_prediction_context(self._config):
            outputs = self._call_final_step(method_name, self._apply_transformers(X))
            return to_dense(outputs).astype(np.float64)

    def get_feature_names(self) -> tuple[str, ...] | None:
        """Return the names of the final step's inputs, or None if a transformer does not name its outputs."""
        if (names := getattr(self.final_step, "feature_names_in_", None)) is not None:
            return tuple(map(str, names))
        names = getattr([*self._transformers, self.final_step][0], "feature_names_in_", None)
        if names is None and not self._transformers:
            names = [f"x{index}" for index in range(self.final_step.n_features_in_)]
        try:
            for transformer in self._transformers:
                names = transformer.get_feature_names_out(names)
        except (AttributeError, TypeError, ValueError):
            return None
        return None if names is None else tuple(map(str, names))

    def _predict_transformed(self, inputs: Any) -> Array:
        predictions = np.asarray(self._call_final_step("predict", inputs))
        predictions = predictions[:, 0] if predictions.shape[1:] == (1,) else predictions
        if self.is_outlier_detector:
            return np.asarray(predictions == -1, dtype=np.intp)
        if self._classes is not None and predictions.ndim == 1:
            return encode_class_indices(predictions, self._classes, self._positive_index)
        return predictions.astype(np.float64) if self._estimator_type == "regressor" else predictions

    def _call_final_step(self, method_name: str, inputs: Any) -> Any:
        if method_name == get_mean_method(self.final_step) and 0 < count_rows(inputs) <= MAX_FOREST_ROWS:
            return self._forest_mean.compute_mean(inputs)
        return _call_in_batches(self.final_step, method_name, inputs)

    @cached_property
    def _forest_mean(self) -> ForestMean:
        return ForestMean(self.final_step)

    @cached_property
    def _overwrites_input(self) -> bool:
        return overwrites_input(self.estimator)

    def _apply_transformers(self, X: Any) -> Any:
        X = normalize_memory_layout(X, self.estimator if self._overwrites_input else None)
        for transformer in self._transformers:
            X = _call_in_batches(transformer, "transform", X)
        return X


@contextmanager
def _use_prediction_context(config: Mapping[str, object]) -> Iterator[None]:
    """Run on one thread under `config`, silence irrelevant warnings, and convert exceptions to InputError."""
    # A forest's threads sum their votes in completion order, which changes the rounding.
    with (
        use_single_thread(),
        joblib.parallel_config(backend="sequential"),
        sklearn.config_context(**config),
        restore_warning_filters(),
    ):
        warnings.simplefilter("ignore", FutureWarning)
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        try:
            yield
        except LedgerError:
            raise
        except Exception as error:
            raise build_rejection_error(error) from error


def _call_in_batches(step: Any, method_name: str, X: Any) -> Any:
    """Call `method_name` of `step` on `X`.

    The last digits of a matrix product depend on its row count, so such a step gets batches padded to a fixed size.
    """
    if not hasattr(step, method_name):
        raise UnavailableError(f"This {type(step).__name__} cannot be applied to new rows: it has no {method_name}.")
    method, row_count = getattr(step, method_name), count_rows(X)
    if not get_class_name(step).startswith(_MATRIX_PRODUCT_PREFIXES) or sparse.issparse(X) or not row_count:
        return method(X)
    if isinstance(X, pd.DataFrame) and method_name != "transform":
        method(X.iloc[:1])  # Validates the column names once, because batches of an array are much faster.
        X = normalize_memory_layout(X.to_numpy())
    batch_size = 1024 if getattr(step, "n_features_in_", 0) <= 2048 else 64
    batches = [
        method(normalize_memory_layout(take_rows(X, np.arange(offset, offset + batch_size).clip(max=row_count - 1))))
        for offset in range(0, row_count, batch_size)
    ]
    if isinstance(batches[0], pd.DataFrame):
        return pd.concat(batches, ignore_index=not isinstance(X, pd.DataFrame)).iloc[:row_count]
    return np.concatenate(batches)[:row_count]


def _list_prediction_steps(estimator: Any) -> list[Any]:
    """Return the steps of `estimator`, with a final search replaced by the steps of its `best_estimator_`."""
    *transformers, final_step = (step for _, step in list_steps(estimator))
    is_search = get_class_name(final_step).startswith("sklearn.") and hasattr(final_step, "best_estimator_")
    return transformers + (_list_prediction_steps(final_step.best_estimator_) if is_search else [final_step])


def summarize_error(error: Exception) -> str:
    """Return the first line of the message of `error`. scikit-learn follows it with paragraphs of advice."""
    return str(error).strip().partition("\n")[0][:300].rstrip(".") or type(error).__name__


def build_rejection_error(error: Exception) -> InputError:
    """Return the error for rows on which a library's prediction raised `error`."""
    return InputError(
        f"The model rejects these rows: {summarize_error(error)}. Pass columns like those it was fitted on."
    )


def take_rows(X: Any, row_indices: Array) -> Any:
    """Return the rows of `X` at `row_indices`, for any container that scikit-learn accepts."""
    if type(X) is np.ndarray:  # Detecting the container costs more than scoring one row.
        return X[row_indices]
    return _safe_indexing(X.tocsr() if sparse.issparse(X) else X, row_indices)


def sort_classes(classes: Array, positive_index: int | None = None) -> Array:
    """Sort `classes`, except that the positive class comes last.

    That class is the one at `positive_index` in ascending order, or by default that of a known pair such as yes/no.
    """
    ascending = np.sort(classes)
    descending = ascending[::-1]
    if positive_index is not None:
        return ascending if positive_index else descending
    is_reversed_pair = tuple(normalize_text(str(label)) for label in descending) in NORMALIZED_LABEL_PAIRS
    return descending if is_reversed_pair else ascending


def is_positive_first(classes: Array, positive_index: int | None) -> bool:
    """Return whether the positive one of the two `classes` comes first, as in ("evet", "hayır").

    Libraries score the second.
    """
    return bool(sort_classes(classes, positive_index)[1] != classes[1])


def encode_class_indices(labels: Any, classes: Array, positive_index: int | None = None) -> Array:
    """Return the index in `sort_classes` order of every item of `labels`, or -1 for an unknown label."""
    return np.asarray(pd.Index(sort_classes(classes, positive_index)).get_indexer(pd.Index(np.ravel(labels))))
