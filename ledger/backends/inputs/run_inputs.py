"""Reads the inputs of a stored run back. Their form depends on the command that made the run, not on its backend."""

import copy
import os
from abc import ABC, abstractmethod
from contextlib import suppress
from hashlib import file_digest, sha256
from typing import Any, override

lazy import numpy as np

from ledger.backends.inputs.training_data import ArrayData, FeatureBuilder, TableData, TrainingData, split_table
from ledger.backends.stored_run import StoredRun
from ledger.core.logger import logger
from ledger.core.paths import expand_path
from ledger.errors import InputError, Parameter, UnavailableError
from ledger.options import TableSource
from ledger.schema.table_metadata import DataMetadata, Encoding, ReadOptions
lazy from ledger.backends.inputs.arrow_inputs import convert_arrow_input
lazy from ledger.backends.inputs.input_codec import dump_inputs, load_inputs, to_id_array
lazy from ledger.backends.inputs.input_layout import to_data_frame
lazy from ledger.backends.inputs.row_index import HOLDOUT_INDEX, load_row_index
lazy from ledger.backends.sklearn.introspection import count_rows
lazy from ledger.tables.inference_table import load_inference_table
lazy from ledger.tables.preprocessing.encoding_fit import fit_column_encoding
lazy from ledger.tables.snapshot import dump_table
lazy from ledger.tables.table import Table


class RunInputs(ABC):
    """The stored inputs of `run`. Every loader raises UnavailableError if a blob was erased or not exported."""

    def __init__(self, run: StoredRun) -> None:
        self._run = run

    @abstractmethod
    def load_training_data(self) -> TrainingData:
        """Return the data exactly as the backend received it."""

    @abstractmethod
    def load_remaining_features(self) -> tuple[Any, Any]:
        """Return the X of the training rows that were not erased, and the index that each had in the fit."""

    @abstractmethod
    def read_substitute_data(self, source: TableSource, options: ReadOptions) -> TrainingData:
        """Return the training data from `source`, read with `options`, in place of the stored rows.

        Raises:
            InputError: The digest of `source` is not the recorded one.
        """

    @abstractmethod
    def _load_stored_table(self) -> Table:
        """Return the rows that are still stored as a table, holdout included."""

    def load_full_table(self) -> Table:
        """Return all rows as a table, holdout included."""
        table = self._load_stored_table()
        self._require_all_rows()
        return table

    @abstractmethod
    def load_feature_builder(self) -> FeatureBuilder:
        """Return the conversion from a table to the X that the run's estimator takes."""

    def load_training_table(self) -> Table:
        """Return the rows that the model was trained on, as a table, except those that `subject erase` removed."""
        return self._split_stored_table()[0]

    def load_holdout_table(self) -> Table:
        """Return the holdout rows, or all rows of a run that has no holdout, except those that were erased."""
        training_table, holdout_table = self._split_stored_table()
        return training_table if holdout_table is None else holdout_table

    def _split_stored_table(self) -> tuple[Table, Table | None]:
        run, table = self._run, self._load_stored_table()
        if not (erased_count := run.state.count_erased_rows(run.state.started)):
            return split_table(run.started, table)
        holdout_mask = load_row_index(run, len(table), table.y_true) == HOLDOUT_INDEX
        if holdout_mask.all():
            raise UnavailableError(f"Every training row of run {run.number} was erased.")
        logger.warning("Run %d: the erased rows of its training table (%d) are not counted.", run.number, erased_count)
        holdout_table = table.take(np.flatnonzero(holdout_mask)) if self._require_metadata().holdout_rows else None
        return table.take(np.flatnonzero(~holdout_mask)), holdout_table

    def _require_all_rows(self) -> None:
        if erased_count := self._run.state.count_erased_rows(self._run.state.started):
            raise UnavailableError(
                f"The training table of run {self._run.number} is incomplete: `subject erase` removed "
                f"{erased_count:,} of its rows."
            )

    def is_training_table(self, table: Table, metadata: DataMetadata) -> bool:
        """Return whether `table`, which `metadata` describes, is the whole table that the run was given."""
        recorded = self._run.started.data
        return recorded is not None and recorded.table_sha256 == metadata.table_sha256

    def match_columns(self, frame: Any, *, has_column_names: bool) -> Any:
        """Return the DataFrame `frame`, made from a caller's X, with the run's column names where they can be matched.

        `has_column_names` is False if the names in `frame` are only the positions of an array's columns.
        """
        return frame

    def _require_metadata(self) -> DataMetadata:
        if (metadata := self._run.started.data) is None:
            raise UnavailableError(f"The record of run {self._run.number} does not describe its data.")
        return metadata


class TableInputs(RunInputs):
    """The inputs of `train`: the blobs table and encoding. An external run has neither."""

    @override
    def load_training_data(self) -> TableData:
        self._require_metadata()
        return TableData(self._run.started, self.load_full_table(), self._run.load_encoding())

    @override
    def load_remaining_features(self) -> tuple[Any, Any]:
        table, build_features = self._load_stored_table(), self.load_feature_builder().build_features
        if not self._run.state.count_erased_rows(self._run.state.started):
            table = split_table(self._run.started, table)[0]
            return build_features(table), np.arange(len(table))
        row_index = load_row_index(self._run, len(table), table.y_true)
        training_indices = np.flatnonzero(row_index != HOLDOUT_INDEX)
        return build_features(table.take(training_indices)), row_index[training_indices]

    @override
    def read_substitute_data(self, source: TableSource, options: ReadOptions) -> TableData:
        recorded = self._require_metadata()
        if options == ReadOptions() and isinstance(source, str | os.PathLike):
            with suppress(OSError), expand_path(source, "data").open("rb") as file:
                if file_digest(file, "sha256").hexdigest() == recorded.reading.file_sha256:
                    options = recorded.reading.options
        table, actual = load_inference_table(
            source,
            recorded.columns,
            options,
            label=recorded.label,
            id=recorded.id_column,
            weight=recorded.weight_column,
            exposure=recorded.exposure_column,
            training_metadata=recorded,
            split=recorded.split,
        )
        if actual.table_sha256 != recorded.table_sha256:
            raise InputError(
                f"{actual.reading.file_name or 'This'} is not the table that run {self._run.number} was trained on: "
                f"it has {actual.rows:,} rows and the digest {actual.table_sha256[:16]}…, and the record has "
                f"{recorded.rows:,} and {recorded.table_sha256[:16]}…. Pass the same rows, in the same order.",
                parameter="data",
            )
        if recorded.split and actual.split and actual.split.mask_sha256 != recorded.split.mask_sha256:
            raise InputError(
                f'The dates in the column "{recorded.split.column}" do not put the same rows before '
                f"{recorded.split.cutoff} as in run {self._run.number}. Pass the table with its original dates.",
                parameter="data",
            )
        return TableData(self._run.started, table, self._load_or_fit_encoding(table))

    def _load_or_fit_encoding(self, table: Table) -> Encoding:
        """Return the stored encoding. If a bundle lacks it, or a category was erased, fit it on `table` again."""
        state, started = self._run.state, self._run.started
        try:
            encoding = self._run.load_encoding()
            if not state.is_blob_replaced(state.started, "encoding"):
                return encoding
        except UnavailableError:
            ref = state.get_blob_ref("encoding")
            if ref is None or state.find_erasure(ref):
                raise
        standardize = any(step.kind == "standardize" for step in self._require_metadata().steps)
        columns = split_table(started, table)[0].inputs
        return Encoding(tuple(fit_column_encoding(column, None, standardize=standardize) for column in columns))

    @override
    def _load_stored_table(self) -> Table:
        return self._run.load_table()

    @override
    def load_feature_builder(self) -> FeatureBuilder:
        return FeatureBuilder.from_encoding(self._run.started, self._run.load_encoding())


class ArrayInputs(RunInputs):
    """The inputs of `Ledger.fit`: the blobs inputs (X and y) and layout."""

    @override
    def load_training_data(self) -> ArrayData:
        data = self._load_stored_data()
        self._require_all_rows()
        return data

    @override
    def load_remaining_features(self) -> tuple[Any, Any]:
        X = self._load_stored_data().X
        return X, load_row_index(self._run, count_rows(X), None)

    def _load_stored_data(self) -> ArrayData:
        self._require_metadata()
        return ArrayData(*load_inputs(self._run.load_blob("inputs")), self._run.started.positive_index)

    @override
    def read_substitute_data(self, source: TableSource, options: ReadOptions) -> ArrayData:
        recorded, number = self._require_metadata(), self._run.number
        if not isinstance(source, tuple) or len(source) not in (2, 3):
            raise InputError(
                f"Run {number} was fitted in Python. Pass its rows there: reproduce(run, data=(X, y)).",
                parameter="data",
            )
        X, y = map(convert_arrow_input, source[:2])
        serialized = dump_inputs(X, y, to_id_array(source[2], X) if len(source) == 3 else None)
        if sha256(serialized).hexdigest() != recorded.table_sha256:
            raise InputError(
                t"The arrays in {Parameter('data')} are not the X and y of run {number}. "
                t"Pass the same values, with the same types, and as (X, y, id) if the fit had identifiers."
            )
        return ArrayData(*load_inputs(serialized), self._run.started.positive_index)

    @override
    def _load_stored_table(self) -> Table:
        data, started = self._load_stored_data(), self._run.started
        label = self._require_metadata().label
        is_partial = self._run.state.count_erased_rows(self._run.state.started) > 0
        if is_partial and label and label.classes and len(np.unique(np.asarray(data.y))) < len(label.classes):
            self._require_all_rows()  # The indices of the remaining classes would shift.
        if (frame := to_data_frame(data.X)) is None:
            raise UnavailableError(f"Run {self._run.number} was not fitted on a table.")
        table, _ = load_inference_table(frame, self._require_metadata().columns, ReadOptions())
        return copy.replace(table, y_true=data.get_y_true(started.task) if label else None)

    @override
    def load_feature_builder(self) -> FeatureBuilder:
        return FeatureBuilder.from_layout(self._run.load_blob("layout"))

    @override
    def is_training_table(self, table: Table, metadata: DataMetadata) -> bool:
        """The recorded digest is that of X and y, which no table has, so the rows themselves are compared."""
        if (recorded := self._run.started.data) is None or recorded.rows != metadata.rows:
            return False
        try:
            return _dump_values(self.load_full_table()) == _dump_values(table)
        except UnavailableError:
            return False

    @override
    def match_columns(self, frame: Any, *, has_column_names: bool) -> Any:
        """Columns are matched by position if either X has no column names, as in scikit-learn."""
        if (recorded := self._run.started.data) is None or not recorded.columns:
            return frame
        names = [spec.name for spec in recorded.columns]
        if len(names) == frame.shape[1] and not (has_column_names and recorded.reading.format == "frame"):
            return frame if set(names) == set(frame.columns) else frame.set_axis(names, axis=1)
        if not has_column_names:
            raise InputError(
                f"Run {self._run.number} was fitted on {len(names):,} columns, and X has {frame.shape[1]:,}.",
                parameter="data",
            )
        return frame


def open_inputs(run: StoredRun) -> RunInputs:
    """Return the reader for the form in which the inputs of `run` are stored."""
    has_layout = run.started.source == "fit" or (run.started.source == "track" and run.started.data is not None)
    return ArrayInputs(run) if has_layout else TableInputs(run)


def _dump_values(table: Table) -> bytes:
    return b"".join(dump_table(copy.replace(table, ids=None, groups=None, weights=None, exposures=None)))
