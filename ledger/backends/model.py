"""A trained model as a function of table rows, whichever backend trained it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce
from typing import Any, override

lazy import numpy as np

from ledger.core.decimals import EXACT
from ledger.errors import InputError, UnavailableError
from ledger.schema.lifecycle_entries import RunStarted
from ledger.schema.metrics import ConfusionMatrix
from ledger.schema.table_metadata import Encoding
lazy from ledger.core.vectors import Floats, FloatVector, Mask, Vector
lazy from ledger.metrics import performance
lazy from ledger.state.decision import Contribution, ContributionNote
lazy from ledger.tables.arrays import to_string_array
lazy from ledger.tables.table import Column, NumberColumn, Table, TextColumn, format_cell

type Explanation = tuple[tuple[Contribution, ...], Decimal]  # The contributions, and the bias.


@dataclass(frozen=True, kw_only=True)
class NativeFile:
    """A model in its library's own format.

    Attributes:
        data: The bytes of the file. They must be the same at every call.
        format: The name of the format, such as skops.
        suffixes: The file name extensions that suit the format, with the usual one first.
        loader: The Python call that loads the file, with `path` in place of its name.
        omitted_steps: The names of the Pipeline steps that precede the model and are not in the file.
    """

    data: bytes
    format: str
    suffixes: tuple[str, ...]
    loader: str
    omitted_steps: tuple[str, ...] = ()


class Model(ABC):
    """Scores or predictions for the rows of a table that has the run's input columns.

    Attributes:
        encoding: The feature encoding of a model that was trained on a prepared table.
        variance_power: The Tweedie power of a regression's loss: 0 is squared error, 1 Poisson and 2 Gamma.
        has_log_link: Whether the terms of `explain_row` sum to the logarithm of a regression's prediction.
    """

    encoding: Encoding | None = None
    variance_power: float = 0.0
    has_log_link: bool = False

    @property
    def estimator(self) -> Any:
        """The library's own fitted object, as `Ledger.load_model` exposes it."""
        raise UnavailableError("This model has no native object.")

    def get_native_file(self) -> NativeFile:
        """Return the file that `export --model-only` writes."""
        raise UnavailableError("This model has no native file.")

    @abstractmethod
    def compute_scores(self, table: Table) -> Vector:
        """Return the score of a binary classifier for each row of `table`."""

    def predict(self, table: Table) -> Any:
        """Return a class index or a value for each row of `table`, for a model with no threshold."""
        raise UnavailableError("This model computes scores, not predictions.")

    def compute_class_probabilities(self, table: Table) -> Floats | None:
        """Return a row for each row of `table` and a column for each class, or None if the model gives none."""
        return None

    def predict_labels(self, table: Table) -> Any:
        """Return `predict` in the label's units. It gives a rate, which any exposures of `table` multiply."""
        predictions = self.predict(table)
        return predictions if table.exposures is None else predictions * table.exposures

    def compute_reference_outputs(self, X: Any, task: str) -> dict[str, Any]:
        """Return the arrays of the blob `reference` for the training rows `X`. A backend with `libraries` needs it."""
        return {}

    def predict_positive(self, table: Table, threshold: Decimal) -> Mask:
        """Return whether the score of each row of `table` is strictly above `threshold`."""
        return self.compute_scores(table).is_above(threshold)

    def compute_confusion_matrix(self, table: Table, threshold: Decimal) -> ConfusionMatrix:
        """Return the confusion matrix on the labelled `table` at `threshold`."""
        return performance.compute_confusion_matrix(require_labels(table), self.predict_positive(table, threshold))

    def explain_row(self, table: Table, row_index: int) -> Explanation | None:
        """Return the additive terms of the score of `table` at `row_index`, or None if the model has none.

        For a multi-class model, they are the terms of the predicted class's score.
        """
        return None


class SuppliedScores(Model):
    """A stand-in for a model that is not run here: the scores are the last input column of the table."""

    @override
    def compute_scores(self, table: Table) -> Vector:
        column = table.inputs[-1]
        if not isinstance(column, NumberColumn):
            raise UnavailableError("The rows have no score column.")
        return column.values


def require_labels(table: Table) -> Any:
    """Return `table.y_true`, or raise UnavailableError if `table` has no labels."""
    if table.y_true is None:
        raise UnavailableError("The rows have no labels.")
    return table.y_true


def get_classes(started: RunStarted) -> tuple[str, ...]:
    """Return the classes that the run `started` was trained on. A regression and an external run record none."""
    return started.data.label.classes if started.data and started.data.label else ()


def build_prediction_column(started: RunStarted, model: Model, table: Table) -> Column:
    """Return the predictions of the regression or multi-class `model` for `table`: numbers, or the names of classes.

    Raises:
        InputError: A prediction is not finite.
    """
    if isinstance(model, SuppliedScores):
        return table.inputs[-1]
    with np.errstate(over="ignore"):
        predictions = model.predict_labels(table)
    if started.task == "multiclass":
        names = to_string_array(list(get_classes(started)))
        return TextColumn("prediction", predictions, names, names)
    if (invalid_mask := ~np.isfinite(predictions)).any():
        raise InputError(
            f"The prediction for row {table.row_numbers[invalid_mask.argmax()]} is not a finite number. "
            "Check that row for extreme values."
        )
    return NumberColumn("prediction", FloatVector(np.asarray(predictions, np.float64)))


def sum_exactly(amounts: Iterable[Decimal]) -> Decimal:
    """Return the sum of `amounts` without rounding."""
    return reduce(EXACT.add, amounts, Decimal(0))


def compute_column_contributions(
    table: Table, row_index: int, encoding: Encoding, values: Sequence[Decimal], weights: Sequence[Decimal]
) -> tuple[Contribution, ...]:
    """Return one contribution for each input column of `table`: the one-hot features of a column count as one.

    Args:
        table: The rows, before encoding.
        row_index: The row to explain.
        encoding: The mapping from columns to features.
        values: The encoded features of that row.
        weights: One weight for each feature.
    """
    contributions, terms = [], iter(zip(values, weights, strict=True))
    for column, column_encoding in zip(table.inputs, encoding.columns, strict=True):
        cell = format_cell(column, row_index)
        note: ContributionNote | None
        if column_encoding.categories is None:
            value, weight = next(terms)
            note = "median" if cell is None else "standardized" if column_encoding.factor is not None else None
            contributions.append(Contribution(column.name, cell, EXACT.multiply(value, weight), weight, note))
        else:
            active_weights = [weight for value, weight in (next(terms) for _ in column_encoding.categories) if value]
            note = None if active_weights else "unseen"
            contributions.append(Contribution(column.name, cell, sum_exactly(active_weights), None, note))
    return tuple(contributions)
