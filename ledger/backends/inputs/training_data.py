"""The two forms of training data that a backend receives: a prepared table, or a caller's X and y."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

lazy import numpy as np

from ledger.schema.lifecycle_entries import RunStarted
from ledger.schema.table_metadata import DataMetadata, Encoding, LabelSpec, SourceMetadata
lazy from ledger.backends.inputs.input_layout import apply_layout, dump_layout, to_data_frame
lazy from ledger.backends.sklearn.introspection import count_rows
lazy from ledger.backends.sklearn.predictor import encode_class_indices
lazy from ledger.core.vectors import Floats
lazy from ledger.tables.inference_table import infer_column_specs
lazy from ledger.tables.preprocessing.holdout import split_holdout
lazy from ledger.tables.preprocessing.matrices import build_matrix
lazy from ledger.tables.table import NumberColumn, Table

type TrainingData = TableData | ArrayData
type TableConverter = Callable[[Table], Any]


@dataclass(frozen=True)
class FeatureBuilder:
    """Converts a table to the X that an estimator was fitted on. `encoding` is None for a caller's own X."""

    build_features: TableConverter
    encoding: Encoding | None

    @classmethod
    def from_encoding(cls, started: RunStarted, encoding: Encoding) -> Self:
        """Return a builder of the matrix with the features of `encoding`, in the layout that `started` records."""
        return cls(partial(build_matrix, encoding, is_sparse=bool(started.data and started.data.sparse)), encoding)

    @classmethod
    def from_layout(cls, layout: bytes) -> Self:
        """Return a builder of the container, column names and dtypes that the stored `layout` describes."""
        return cls(lambda table: apply_layout(layout, [_to_array(column) for column in table.inputs]), None)


class TableData:
    """A table that `train` prepared, split as the start entry `started` states.

    Training and replay both go through this class, so they cannot split or encode differently.

    Attributes:
        table: The training rows.
        holdout: The holdout rows, or None.
        encoding: The mapping from columns to features.
    """

    def __init__(self, started: RunStarted, table: Table, encoding: Encoding) -> None:
        self.table, self.holdout = split_table(started, table)
        self.encoding = encoding
        self._feature_builder = FeatureBuilder.from_encoding(started, encoding)

    def to_arrays(self) -> tuple[Any, Any]:
        """Return X and y as an estimator takes them. With an exposure, y is the label per unit of exposure."""
        y: Any = self.table.y_true
        if self.table.exposures is not None:
            y = y / self.table.exposures
        return self._feature_builder.build_features(self.table), y

    def get_sample_weight(self) -> Floats | None:
        """Return the weight times the exposure of each row of `to_arrays`, or None if the table has neither."""
        weights, exposures = self.table.weights, self.table.exposures
        if weights is None or exposures is None:
            return exposures if weights is None else weights
        return weights * exposures

    def get_y_true(self, task: str) -> Any:
        """Return the labels as metrics take them. The table loader has already converted them for `task`."""
        return self.table.y_true

    def create_feature_builder(self) -> FeatureBuilder:
        return self._feature_builder


class ArrayData:
    """The `X` and `y` that a caller passed to `Ledger.fit`, unchanged. `positive_index` is as in `RunStarted`."""

    def __init__(self, X: Any, y: Any, positive_index: int | None = None) -> None:
        self.X, self.y, self._positive_index = X, y, positive_index
        self._y_true_by_task: dict[str, Any] = {}

    def to_arrays(self) -> tuple[Any, Any]:
        """Return X and y as an estimator takes them."""
        return self.X, self.y

    def get_sample_weight(self) -> Floats | None:
        """Return None: a caller passes any weights among the fit parameters."""
        return None

    def get_y_true(self, task: str) -> Any:
        """Return y as class indices in the order of the run's classes, as floats, or None if `task` has no label."""
        if task not in self._y_true_by_task:
            self._y_true_by_task[task] = _encode_labels(self.y, task, self._positive_index)
        return self._y_true_by_task[task]

    def create_feature_builder(self) -> FeatureBuilder:
        return FeatureBuilder.from_layout(dump_layout(self.X))

    def build_metadata(self, task: str, classes: tuple[str, ...], sha256: str) -> DataMetadata:
        """Return the data description of a start entry, where `sha256` is the digest of the serialized X and y."""
        is_unlabelled = task == "binary" and not classes  # An outlier detector ignores y.
        frame, y_true = to_data_frame(self.X), None if is_unlabelled else self.get_y_true(task)
        label_name = getattr(self.y, "name", None)
        # A y that was derived from a column of X inherits its name, but is not that column.
        if label_name is None or (frame is not None and str(label_name) in frame.columns):
            label_name = "y"
        return DataMetadata(
            reading=SourceMetadata(format="frame" if hasattr(self.X, "iloc") else "array"),
            table_sha256=sha256,
            rows=count_rows(self.X),
            positives=int(y_true.sum()) if task == "binary" and y_true is not None else None,
            columns=() if frame is None else infer_column_specs(frame),
            label=None if y_true is None else LabelSpec(column=str(label_name), classes=classes),
        )


def require_table_data(data: TrainingData) -> TableData:
    """Return `data` to a backend that trains on prepared tables only."""
    if not isinstance(data, TableData):
        raise TypeError(f"data must be a TableData, got {type(data).__name__}.")
    return data


def split_table(started: RunStarted, table: Table) -> tuple[Table, Table | None]:
    """Return the training rows of `table` and its holdout rows, or None if the run `started` has no holdout."""
    if (mask := table.holdout_mask) is not None:
        return table.take(np.flatnonzero(~mask)), table.take(np.flatnonzero(mask))
    if started.data is None or started.data.holdout is None or started.task == "other":
        return table, None
    training_indices, holdout_indices = split_holdout(table, started.task, started.data.holdout, started.seed or 0)
    return (table if training_indices is None else table.take(training_indices)), table.take(holdout_indices)


def _to_array(column: Any) -> Any:
    if isinstance(column, NumberColumn):
        values = column.values.to_floats()
        return values if column.missing_mask is None else np.where(column.missing_mask, np.nan, values)
    return np.array(column.texts.to_pylist(), dtype=object)[column.codes]


def _encode_labels(y: Any, task: str, positive_index: int | None) -> Any:
    if task in ("binary", "multiclass"):
        return encode_class_indices(np.asarray(y), np.unique(np.asarray(y)), positive_index)
    return np.asarray(y, dtype=np.float64).ravel() if task == "regression" else None
