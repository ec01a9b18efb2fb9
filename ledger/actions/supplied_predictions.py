"""The classes of a multi-class run whose predictions come in a column of the table."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.errors import Parameter, TableError
from ledger.options import Column, TableSource
from ledger.schema.table_metadata import DataMetadata, LabelSpec, ReadOptions
from ledger.tables import limits
from ledger.tables.parsing.labels import list_class_names, to_class_key
from ledger.tables.parsing.replacements import apply_replacements
from ledger.tables.quoting import format_quoted
from ledger.tables.readers.header_detection import HeaderHint
from ledger.tables.readers.sources import read_source
from ledger.tables.table import Table, TextColumn

_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*([eE][-+]?\d+)?")


def infer_supplied_label(source: TableSource, label: Column, predictions: Column, options: ReadOptions) -> LabelSpec:
    """Return the column `label` of `source`, with every class that it or the column `predictions` contains."""
    raw_table = apply_replacements(read_source(source, options, HeaderHint.from_selectors([label, predictions])), label)
    label_column = raw_table.get_column(label, "label")
    classes = list_class_names([label_column, raw_table.get_column(predictions, "scores")])
    if not classes:
        raise label_column.build_error("no row has a label. Fill in the column.")
    return LabelSpec(column=label_column.name, classes=classes)


def validate_predicted_classes(table: Table, metadata: DataMetadata, classes: tuple[str, ...]) -> None:
    """Raise TableError unless each cell of the last input column of `table` is a class, one of `classes` if known."""
    if not isinstance(column := table.inputs[-1], TextColumn):
        return
    file_name, name = metadata.reading.file_name or "The table", format_quoted(column.name)
    remedy = t"{Parameter('scores')} must name the column that holds each row's predicted class."
    limits.check_limit(f"{file_name}, column {name},", len(column.texts), limits.MAX_CLASSES, "classes", remedy)
    class_keys, texts = set(map(to_class_key, classes)), column.texts.to_pylist()
    is_invalid = [
        to_class_key(text) not in class_keys if classes else not text or bool(_FRACTION.fullmatch(text))
        for text in texts
    ]
    if (invalid_mask := np.array(is_invalid, np.bool_)[column.codes]).any():
        index = invalid_mask.argmax()
        raise TableError(
            t"{file_name}, row {table.row_numbers[index]}, column {name}: {format_quoted(texts[column.codes[index]])} "
            t"is not a class of the run. {remedy}"
        )


def encode_predicted_classes(column: TextColumn, classes: tuple[str, ...]) -> NDArray[Any]:
    """Return the index in `classes` of each cell of the validated `column`."""
    indices_by_key = {to_class_key(name): index for index, name in enumerate(classes)}
    return np.take(
        np.array([indices_by_key[to_class_key(text)] for text in column.texts.to_pylist()], np.intp), column.codes
    )
