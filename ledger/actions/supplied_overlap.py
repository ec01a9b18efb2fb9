"""The overlap with training of a table that supplies its scores, and so need not have the run's input columns."""

import copy
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from ledger.actions.inference_data import InferenceData
from ledger.backends.inputs.run_inputs import open_inputs
from ledger.backends.model_loading import load_model
from ledger.backends.stored_run import StoredRun
from ledger.core.vectors import FloatVector
from ledger.errors import InputError, TableError, UnavailableError
from ledger.metrics.column_matching import infer_overlap
from ledger.schema.table_metadata import Overlap
from ledger.tables.parsing.decimal_separator import detect_decimal_separator
from ledger.tables.parsing.numbers import parse_floats
from ledger.tables.parsing.replacements import apply_replacements
from ledger.tables.parsing.text_columns import parse_verbatim
from ledger.tables.readers.header_detection import HeaderHint
from ledger.tables.readers.sources import STANDARD_INPUT, read_source
from ledger.tables.table import Column, NumberColumn, Table, TextColumn


def compute_supplied_overlap(run: StoredRun, data: InferenceData) -> Overlap | None:
    """Return the overlap of `data` with the stored training rows of `run`, or None if it cannot be determined."""
    if (training_metadata := run.started.data) is None:
        return None
    try:
        training = open_inputs(run).load_training_table()
    except UnavailableError:
        return None
    has_text = any(isinstance(column, TextColumn) for column in training.inputs)
    test = copy.replace(data.table, inputs=tuple(_iter_source_columns(data, with_text=has_text)))
    overlap = infer_overlap(training, test, has_column_names=training_metadata.reading.format != "array")
    return overlap if overlap and overlap.matches else _find_score_overlap(run, training, data.table) or overlap


def _find_score_overlap(run: StoredRun, training: Table, test: Table) -> Overlap | None:
    """Return the overlap that the scores in `test` prove, if any.

    The inputs may be absent or transformed, but a training row still has the score that the model gives it. Scores
    that mostly repeat prove nothing, because a model scores its training rows differently from other rows.
    """
    try:
        scores = NumberColumn("", load_model(run).compute_scores(training))
    except UnavailableError, InputError:
        return None
    overlap = infer_overlap(Table((scores,), training.row_numbers), test, has_column_names=False)
    return overlap if overlap and overlap.expected_by_chance <= len(test) / 2 else None


def _iter_source_columns(data: InferenceData, *, with_text: bool) -> Iterator[Column]:
    """Yield each column of the source of `data` but its label: as numbers if it parses, and as text if `with_text`."""
    source, reading, label = data.source, data.metadata.reading, data.metadata.label
    if isinstance(source, str | os.PathLike) and source != STANDARD_INPUT and not Path(source).is_file():
        return  # A pipe cannot be read twice.
    raw_table = read_source(source, reading.options, HeaderHint(), training_source=reading, keep_blanks=True)
    if raw_table.metadata.file_sha256 != reading.file_sha256:
        raise TableError(f"{reading.file_name} changed while it was being read. Evaluate it again.")
    raw_table = apply_replacements(raw_table, None, data.metadata.id_column)
    raw_table = raw_table.filter_rows(np.isin(raw_table.columns[0].row_numbers, data.table.row_numbers))
    for column in raw_table.columns:
        if label and column.name == label.column:
            continue
        with suppress(TableError):
            values, missing_mask = parse_floats(
                column, detect_decimal_separator(raw_table, [column]), allow_infinity=True
            )
            yield NumberColumn(column.name, FloatVector(values), missing_mask)
        if with_text:
            yield parse_verbatim(column)
