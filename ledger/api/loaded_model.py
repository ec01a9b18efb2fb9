"""A recorded model for use outside the ledger: as a Python object, or as a file in its library's format."""

import os
from datetime import date
from decimal import Decimal
from hashlib import sha256
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from ledger.actions.inference_data import read_inference_data
from ledger.actions.scoped_reads import read_scoped_view
from ledger.actions.session import Session
from ledger.actions.validation import require_model, require_threshold
from ledger.api.conversion import build_data_request
from ledger.backends.base import Capability
from ledger.backends.inputs.run_inputs import open_inputs
from ledger.backends.model import Model, build_prediction_column, get_classes
from ledger.backends.model_loading import load_model
from ledger.backends.registry import find_blocker
from ledger.backends.stored_run import StoredRun
from ledger.core.atomic_write import write_atomically
from ledger.core.logger import logger
from ledger.core.paths import expand_path
from ledger.documents.data_provenance import build_preprocessing
from ledger.documents.model_export import ModelExport
from ledger.errors import RuleError, UnavailableError
from ledger.options import FilePath, TableOptions, TableSource
from ledger.tables.table import NumberColumn, Table


class LoadedModel:
    """The model of a run, with its preprocessing. It needs no connection, and its predictions are not recorded.

    Each method takes a file, a DataFrame or an array with the run's input columns, and the options of the table reader.

    Attributes:
        run: The number of the run.
        task: The run's task, such as binary or regression.
        classes: The names of the classes. The positive class of a binary model is the second.
        threshold: The threshold in force on `as_of`, or None if the model has none. A later shift does not change it.
        as_of: The date of `threshold`.
    """

    def __init__(self, run: StoredRun, as_of: date) -> None:
        self._run, self._model = run, _load_stored_model(run)
        self._build_features = open_inputs(run).load_feature_builder().build_features
        self.run, self.as_of = run.number, as_of
        self.task: str = run.started.task
        self.classes = list(get_classes(run.started))
        self.threshold: Decimal | None = run.state.get_effective_threshold(as_of)

    @property
    def estimator(self) -> Any:
        """The library's own fitted object. It takes the output of `transform`, and does not know `threshold`."""
        return self._model.estimator

    def predict(self, data: TableSource, **options: Unpack[TableOptions]) -> NDArray[Any]:
        """Return for each row of `data` what `score` gives: 1 or 0 at `threshold`, a class name, or a number."""
        table = self._read_table(data, options)
        if self.threshold is not None:
            return self._model.compute_scores(table).is_above(self.threshold).astype(np.int8)
        if self.task not in ("regression", "multiclass"):
            return np.asarray(self._model.predict(table))
        column = build_prediction_column(self._run.started, self._model, table)
        if isinstance(column, NumberColumn):
            return column.values.to_floats()
        return np.asarray(np.array(column.texts.to_pylist(), dtype=object)[column.codes])

    def predict_scores(self, data: TableSource, **options: Unpack[TableOptions]) -> NDArray[Any]:
        """Return for each row of `data` the positive class's score, a prediction, or a probability for each class.

        Raises:
            RuleError: The model has no scores.
        """
        if self.task == "regression":
            return self.predict(data, **options)
        if self.task == "multiclass":
            if (probabilities := self._model.compute_class_probabilities(self._read_table(data, options))) is None:
                raise RuleError(f"The model of run {self.run} gives no class probabilities. Call `predict`.")
            return probabilities
        require_threshold(self._run.state, self.as_of)
        return self._model.compute_scores(self._read_table(data, options)).to_floats()

    def transform(self, data: TableSource, **options: Unpack[TableOptions]) -> Any:
        """Return the rows of `data` as the X that `estimator` takes, after the preprocessing of `train`, if any."""
        return self._build_features(self._read_table(data, options))

    def _read_table(self, data: TableSource, options: TableOptions) -> Table:
        if not ((metadata := self._run.started.data) and metadata.columns):
            raise RuleError(f"Run {self.run} was not fitted on a table. Call the methods of `estimator` instead.")
        request = build_data_request(data, options)
        return read_inference_data(self._run, request, with_labels=False, model=self._model).table

    def __repr__(self) -> str:
        threshold = "" if self.threshold is None else f", threshold {self.threshold} on {self.as_of}"
        return f"<Model of run {self.run} of {self._run.started.model!r}: {self.task}{threshold}>"


def _load_stored_model(run: StoredRun) -> Model:
    require_model(run.state)
    if blocker := find_blocker(run.state, Capability.PREDICT):
        raise UnavailableError(f"The model of run {run.number} cannot be loaded. {blocker.detail}")
    if run.state.get_approval_status() == "rejected":
        logger.warning("Run %d was rejected at its latest review.", run.number)
    return load_model(run)


def export_model(session: Session, run_number: int, output: FilePath) -> ModelExport:
    """Write the model of the run `run_number` to `output` in its library's format, and describe the file."""
    path, view = expand_path(output, "output"), read_scoped_view(session, run_number)
    run = StoredRun(view, run_number)
    model, started = _load_stored_model(run), run.started
    native_file, model_ref = model.get_native_file(), run.state.get_blob_ref("model")
    may_hold_rows = model_ref is not None and model_ref.content == "rows"
    with write_atomically(output, private=may_hold_rows, protected_paths=[session.path]) as temporary_path:
        temporary_path.write_bytes(native_file.data)
    if path.suffix.lower() not in native_file.suffixes:
        logger.warning("The format is %s, whose usual extension is %s.", native_file.format, native_file.suffixes[0])
    digest, data = sha256(native_file.data).hexdigest(), started.data
    entries = (entry.number for entry, _, ref in run.state.iter_retained_blobs() if ref.sha256 == digest)
    return ModelExport(
        run=run_number,
        file=os.fspath(output),
        format=native_file.format,
        size=len(native_file.data),
        sha256=digest,
        entry=next(entries, None),
        loader=native_file.loader,
        preparation=build_preprocessing(data) if data and model.encoding else None,
        features=model.encoding.list_feature_names() if model.encoding else None,
        omitted_steps=list(native_file.omitted_steps),
        classes=list(get_classes(started)),
        exposure_column=data.exposure_column if data else None,
        threshold=run.state.get_effective_threshold(view.today),
        as_of=view.today.isoformat(),
        may_hold_rows=may_hold_rows,
    )
