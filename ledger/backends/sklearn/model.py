"""A fitted scikit-learn estimator as a `Model`."""

from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any, override

import numpy as np
from sklearn.linear_model._base import LinearClassifierMixin

from ledger.backends.inputs.training_data import FeatureBuilder
from ledger.backends.model import Explanation, Model, NativeFile, compute_column_contributions
from ledger.backends.sklearn.fingerprint import compute_reference_outputs
from ledger.backends.sklearn.glm import get_variance_power, has_log_link, is_glm
from ledger.backends.sklearn.introspection import get_class_name, to_dense
from ledger.backends.sklearn.predictor import LinearTerms, Predictor
from ledger.core.decimals import EXACT
from ledger.core.vectors import Vector
from ledger.state.decision import Contribution
from ledger.tables.table import NumberColumn, Table, format_cell

# The cell text of a feature that cannot be traced to one input column.
NO_SOURCE_CELL = "–"


class EstimatorModel(Model):
    """Applies `predictor` to the X that `feature_builder` makes of a table. `load_file` returns its stored file."""

    def __init__(
        self, predictor: Predictor, feature_builder: FeatureBuilder, load_file: Callable[[], bytes] | None = None
    ) -> None:
        self._load_file = load_file
        self.encoding = feature_builder.encoding
        self.variance_power = get_variance_power(predictor.final_step)
        self.has_log_link = has_log_link(predictor.final_step)
        self._predictor = predictor
        self._build_features = feature_builder.build_features

    @property
    @override
    def estimator(self) -> Any:
        return self._predictor.estimator

    @override
    def get_native_file(self) -> NativeFile:
        if self._load_file is None:
            return super().get_native_file()
        loader = "skops.io.load(path, trusted=skops.io.get_untrusted_types(file=path))"
        return NativeFile(data=self._load_file(), format="skops", suffixes=(".skops",), loader=loader)

    @override
    def compute_scores(self, table: Table) -> Vector:
        return self._predictor.compute_scores(self._build_features(table))

    @override
    def predict(self, table: Table) -> Any:
        predictor, X = self._predictor, self._build_features(table)
        return predictor.predict_unbatched(X) if is_glm(predictor.final_step) else predictor.predict(X)

    @override
    def compute_reference_outputs(self, X: Any, task: str) -> dict[str, Any]:
        return compute_reference_outputs(self._predictor, X, task)

    @override
    def compute_class_probabilities(self, table: Table) -> Any:
        return self._predictor.compute_probabilities(self._build_features(table))

    @override
    def explain_row(self, table: Table, row_index: int) -> Explanation | None:
        if (terms := _compute_terms(self._predictor, self._build_features(table.take(np.array([row_index]))))) is None:
            return None
        values, weights = _to_decimals(terms.values[0]), _to_decimals(terms.weights)
        bias = Decimal(repr(float(terms.bias)))
        if self.encoding:
            return compute_column_contributions(table, row_index, self.encoding, values, weights), bias
        feature_names = terms.names or [f"feature {index + 1}" for index in range(len(weights))]
        source_cells = find_source_cells(table, row_index, feature_names)
        contributions = tuple(
            Contribution(name, cell, EXACT.multiply(value, weight), weight)
            for (name, cell), value, weight in zip(source_cells, values, weights, strict=True)
        )
        return contributions, bias


def _compute_terms(predictor: Predictor, X: Any) -> LinearTerms | None:
    """Return the linear terms for the one row in `X`: of a GLM's link, of the predicted class, or of the score."""
    step = predictor.final_step
    is_linear_classifier = isinstance(step, LinearClassifierMixin) and get_class_name(step).startswith("sklearn.")
    if is_glm(step):
        weights, bias = step.coef_, step.intercept_
    elif is_linear_classifier and len(step.classes_) > 2:
        class_index = predictor.predict(X)[0]
        weights = to_dense(step.coef_)[class_index]
        bias = np.broadcast_to(step.intercept_, len(step.classes_))[class_index]
    else:
        return predictor.compute_linear_terms(X)
    values = to_dense(predictor.transform_inputs(X))
    return LinearTerms(predictor.get_feature_names(), values, weights.astype(np.float64), float(bias))


def _to_decimals(array: Any) -> list[Decimal]:
    return [Decimal(repr(value)) for value in array.tolist()]


def find_source_cells(table: Table, row_index: int, feature_names: Iterable[str]) -> Iterator[tuple[str, str | None]]:
    """Yield a name and the original cell for each of a Pipeline's `feature_names`, never the transformed value."""
    columns = {f"x{index}": column for index, column in enumerate(table.inputs)}  # scikit-learn's default names.
    columns |= {column.name: column for column in table.inputs}
    text_names = sorted((name for name, column in columns.items() if not isinstance(column, NumberColumn)), key=len)
    for feature_name in feature_names:
        name = feature_name if feature_name in columns else feature_name.rpartition("__")[2]
        if name in columns:
            yield columns[name].name, format_cell(columns[name], row_index)
        elif one_hot_sources := [text_name for text_name in text_names if name.startswith(f"{text_name}_")]:
            yield name, format_cell(columns[one_hot_sources[-1]], row_index)
        else:
            yield name, NO_SOURCE_CELL
