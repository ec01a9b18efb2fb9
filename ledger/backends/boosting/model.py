"""A native booster, with the Pipeline steps before it, as a `Model`."""

import copy
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any, override

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from ledger.backends.boosting.predictor import BoosterPredictor
from ledger.backends.inputs.training_data import FeatureBuilder
from ledger.backends.model import Explanation, Model, NativeFile, compute_column_contributions
from ledger.backends.sklearn.model import find_source_cells
from ledger.core.vectors import FloatVector, Vector
from ledger.errors import UnavailableError
from ledger.schema.lifecycle_entries import RunStarted
from ledger.schema.table_metadata import Encoding
from ledger.state.decision import Contribution
from ledger.tables.table import Table, format_cell


class NativeBoosterStep(BaseEstimator):  # type: ignore[misc]
    """The last step of a loaded Pipeline. `booster` is the native model, and `predict` gives its own output."""

    def __init__(self, predictor: BoosterPredictor) -> None:
        self.predictor = predictor

    @property
    def booster(self) -> Any:
        return self.predictor.booster

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: Any, y: Any = None) -> None:
        raise UnavailableError("A recorded booster cannot be fitted in place. Use Ledger.retrain.")

    def predict(self, X: Any) -> Any:
        return self.predictor.compute_outputs(X, is_transformed=True)


class BoosterModel(Model):
    """Applies `predictor` to the X that `feature_builder` makes of a table. `data` is the booster's native file."""

    def __init__(
        self, started: RunStarted, predictor: BoosterPredictor, feature_builder: FeatureBuilder, data: bytes
    ) -> None:
        self.encoding, self._build_features = feature_builder.encoding, feature_builder.build_features
        self._started, self.predictor, self._data = started, predictor, data
        if started.task == "regression" and (power := predictor.library.read_variance_power(predictor.booster)):
            self.variance_power, self.has_log_link = power, True

    @cached_property
    def _steps(self) -> list[tuple[str, Any]]:
        preprocessing = self.predictor.preprocessing
        return list(preprocessing.estimator.steps) if preprocessing else []

    @property
    @override
    def estimator(self) -> Any:
        if not self._steps:
            return self.predictor.booster
        return Pipeline([*self._steps, (f"{self.predictor.library.name}.booster", NativeBoosterStep(self.predictor))])

    @override
    def get_native_file(self) -> NativeFile:
        library = self.predictor.library
        return NativeFile(
            data=self._data,
            format=library.file_format,
            suffixes=library.file_suffixes,
            loader=library.file_loader,
            omitted_steps=tuple(name for name, _ in self._steps),
        )

    @override
    def compute_scores(self, table: Table) -> Vector:
        if self._started.task != "binary":
            raise UnavailableError("This model has no score to apply a threshold to.")
        return FloatVector(self.predictor.to_scores(self.predictor.compute_outputs(self._build_features(table))))

    @override
    def predict(self, table: Table) -> Any:
        if self._started.task == "binary":
            return self.predict_positive(table, self._started.threshold or Decimal(0)).astype(np.intp)
        outputs = self.predictor.compute_outputs(self._build_features(table))
        if self._started.task != "multiclass" and outputs.ndim != 1:
            raise UnavailableError("This model has several outputs for each row, and trainledger scores only one.")
        return self.predictor.to_predictions(outputs, self._started.task)

    @override
    def compute_reference_outputs(self, X: Any, task: str) -> dict[str, Any]:
        threshold = float(self._started.threshold or 0)
        return self.predictor.build_reference(self.predictor.compute_outputs(X), task, threshold)

    @override
    def compute_class_probabilities(self, table: Table) -> Any:
        outputs = self.predictor.compute_outputs(self._build_features(table))
        # An objective such as multi:softmax gives classes, and a custom one gives margins.
        return outputs if outputs.ndim == 2 and ((outputs >= 0) & (outputs <= 1)).all() else None

    @override
    def explain_row(self, table: Table, row_index: int) -> Explanation | None:
        X = self._build_features(table.take(np.array([row_index])))
        link = "any" if self._started.scale == "probability" else "log" if self.has_log_link else "identity"
        if (terms := self.predictor.compute_terms(X, self._started.task, link)) is None:
            return None
        *amounts, bias = (Decimal(repr(term)) for term in terms.tolist())
        if self.encoding:
            return _sum_by_column(table, row_index, self.encoding, X, amounts), bias
        if (preprocessing := self.predictor.preprocessing) is None:
            sources = [(column.name, format_cell(column, row_index)) for column in table.inputs]
        else:
            names = preprocessing.get_output_names() or [f"feature {index + 1}" for index in range(len(amounts))]
            sources = list(find_source_cells(table, row_index, names))
        return tuple(Contribution(*source, amount) for source, amount in zip(sources, amounts, strict=True)), bias


def _sum_by_column(
    table: Table, row_index: int, encoding: Encoding, X: Any, amounts: Sequence[Decimal]
) -> tuple[Contribution, ...]:
    """Return one contribution for each column. In a tree, a one-hot feature contributes even where it is 0."""
    totals = compute_column_contributions(table, row_index, encoding, [Decimal(1)] * len(amounts), amounts)
    values = [Decimal(value) for value in np.ravel(X.toarray() if hasattr(X, "toarray") else X).tolist()]
    notes = [term.note for term in compute_column_contributions(table, row_index, encoding, values, amounts)]
    return tuple(
        copy.replace(total, weight=None, note=None if note == "standardized" else note)
        for total, note in zip(totals, notes, strict=True)
    )
