"""Parsing of selected raw columns into a `Table` and its metadata, for training data and inference data alike."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ledger.core.logger import logger
from ledger.core.vectors import FloatVector
from ledger.errors import Parameter, TableError
from ledger.schema.table_metadata import ColumnSpec, DataMetadata, LabelSpec
from ledger.tables import digest
from ledger.tables.arrays import map_columns, release_free_memory
from ledger.tables.parsing.decimal_arrays import choose_decimal_places, to_exact_vector
from ledger.tables.parsing.decimal_separator import detect_decimal_separator
from ledger.tables.parsing.numbers import (
    InvalidNumberError,
    find_missing_numbers,
    parse_decimals,
    parse_floats,
)
from ledger.tables.parsing.row_weights import WeightRole, parse_row_weights
from ledger.tables.parsing.text_columns import parse_categories, parse_ids, parse_verbatim
from ledger.tables.quoting import format_quoted, sanitize_text
from ledger.tables.readers.raw_table import RawColumn, RawTable
from ledger.tables.table import Column, NumberColumn, Table

# From this size on, the compiled parser saves more time than loading it takes.
MIN_COMPILED_CELLS = 2_000_000


@dataclass(frozen=True, eq=False)
class RowSelection:
    """The rows of a source that are used: those with a label, or all of them if there is no label column.

    Attributes:
        all_rows: The table as it was read.
        used_rows: The table without its unlabelled rows.
        label: The label, if there is one.
        label_column: The label's column in `all_rows`.
        class_indices: The class of each used row. A regression target has none: it is parsed with the inputs, once
            the decimal separator is known.
    """

    all_rows: RawTable
    used_rows: RawTable
    label: LabelSpec | None = None
    label_column: RawColumn | None = None
    class_indices: NDArray[Any] | None = None

    def get_used_column(self, column: RawColumn) -> RawColumn:
        """Return the counterpart in `used_rows` of `column`, which belongs to `all_rows`."""
        return self.used_rows.columns[column.position - 1]


class _ParsedInput(NamedTuple):
    column: Column
    spec: ColumnSpec
    digest: bytes


def select_all_rows(raw_table: RawTable) -> RowSelection:
    return RowSelection(raw_table, raw_table)


def select_labelled_rows(
    raw_table: RawTable, label_column: RawColumn, label: LabelSpec, class_indices: NDArray[Any] | None
) -> RowSelection:
    """Select the rows that have a label. `class_indices` is -1 for an unlabelled row, and None for a regression."""
    labelled_mask = ~find_missing_numbers(label_column) if class_indices is None else class_indices >= 0
    if not labelled_mask.any():
        raise TableError(
            f"{raw_table.source_name}: no row has a label in column {format_quoted(label_column.name)}. "
            "Fill in the column."
        )
    used_indices = None if class_indices is None else class_indices[labelled_mask]
    return RowSelection(raw_table, raw_table.filter_rows(labelled_mask), label, label_column, used_indices)


def build_table(
    rows: RowSelection,
    inputs: Sequence[tuple[RawColumn, ColumnSpec]],
    id_column: RawColumn | None,
    *,
    is_training: bool,
    weight_columns: Mapping[WeightRole, RawColumn] = frozendict(),
) -> tuple[Table, DataMetadata]:
    """Parse the used `rows`, and compute their digest.

    Args:
        rows: The rows to parse, and their label.
        inputs: Each input column of `rows.all_rows`, with the spec by which it is parsed.
        id_column: The identifier column, if there is one.
        is_training: Choose the rounding of exported floats from the data. Otherwise each spec's `rounded_to` applies.
        weight_columns: The weight column and the exposure column, if there are any.
    """
    label, y_true = rows.label, rows.class_indices
    if footer := rows.all_rows.metadata.footer:
        logger.warning(
            "%s: the footer %s is not data, and was skipped.", rows.all_rows.source_name, format_quoted(footer[0])
        )
    numeric_columns = [rows.get_used_column(column) for column, spec in inputs if spec.kind in ("number", "float")]
    regression_target = None
    if rows.label_column is not None and y_true is None:
        regression_target = rows.get_used_column(rows.label_column)
        numeric_columns.append(regression_target)
    numeric_columns += map(rows.get_used_column, weight_columns.values())
    decimal_separator = detect_decimal_separator(rows.all_rows, numeric_columns)
    if regression_target is not None:
        y_true = parse_floats(regression_target, decimal_separator, allow_infinity=False)[0]
    # The identifiers come first, so that the memory of their temporary copies is free for the inputs.
    ids = None if id_column is None else parse_ids(rows.get_used_column(id_column))
    if ids is not None:
        release_free_memory(len(rows.used_rows))
    parsed_inputs = _parse_inputs(rows, inputs, decimal_separator, is_training=is_training)
    table = Table(tuple(parsed.column for parsed in parsed_inputs), rows.used_rows.columns[0].row_numbers, y_true, ids)
    column_digests = [parsed.digest for parsed in parsed_inputs]
    row_weights = {
        role: parse_row_weights(rows.get_used_column(column), decimal_separator, role)
        for role, column in weight_columns.items()
    }
    column_digests += (digest.hash_row_weights(role, values) for role, values in row_weights.items())
    table = copy.replace(table, weights=row_weights.get("weight"), exposures=row_weights.get("exposure"))
    weight_names = {role: column.name for role, column in weight_columns.items()}
    is_binary = label is not None and len(label.classes) == 2
    return table, DataMetadata(
        reading=copy.replace(rows.used_rows.metadata, decimal=decimal_separator),
        table_sha256=digest.hash_table(len(table), column_digests, label, y_true, ids),
        rows=len(table),
        positives=int(np.count_nonzero(y_true)) if is_binary and y_true is not None else None,
        unlabelled_rows=len(rows.all_rows) - len(table),
        columns=tuple(parsed.spec for parsed in parsed_inputs),
        label=label,
        id_column=None if ids is None else ids.name,
        weight_column=weight_names.get("weight"),
        exposure_column=weight_names.get("exposure"),
    )


def _parse_inputs(
    rows: RowSelection,
    inputs: Sequence[tuple[RawColumn, ColumnSpec]],
    decimal_separator: str | None,
    *,
    is_training: bool,
) -> list[_ParsedInput]:
    """Parse the used `rows` of `inputs`, or raise one `TableError` for all columns with a cell that is not a number."""
    is_large = len(rows.used_rows) * len(inputs) >= MIN_COMPILED_CELLS

    def try_parse_input(pair: tuple[RawColumn, ColumnSpec]) -> _ParsedInput | InvalidNumberError:
        try:
            return _parse_input(
                rows.get_used_column(pair[0]), pair[1], decimal_separator, is_training=is_training, is_large=is_large
            )
        except InvalidNumberError as error:
            return error

    results = map_columns(try_parse_input, inputs, len(rows.used_rows))
    if not (errors := [result for result in results if isinstance(result, InvalidNumberError)]):
        return [result for result in results if isinstance(result, _ParsedInput)]
    message = t"{errors[0].cause} "
    if other_cells := ", ".join(error.format_location() for error in errors[1:]):
        message += t"Other numeric columns have such a cell too: {other_cells}. "
    marker = Parameter("missing", sanitize_text(errors[0].column.get_cell_text(errors[0].row)))
    message += t"Correct the cell, or pass {marker} if it means a missing value."
    if is_training:
        names = [sanitize_text(error.column.name) for error in errors]
        columns = names[0] if len(names) == 1 else names
        message += t" Or pass {Parameter('ignore', columns)} or {Parameter('categorical', columns)}."
    raise TableError(message, parameter="ignore" if is_training else None)


def _parse_input(
    raw_column: RawColumn, spec: ColumnSpec, decimal_separator: str | None, *, is_training: bool, is_large: bool
) -> _ParsedInput:
    if spec.kind == "float":
        floats, missing_mask = parse_floats(raw_column, decimal_separator, allow_infinity=True)
        column = NumberColumn(spec.name, FloatVector(floats), missing_mask)
        return _ParsedInput(column, spec, digest.hash_float_column(spec.name, floats, missing_mask))
    if spec.kind == "number":
        values, missing_mask = parse_decimals(raw_column, decimal_separator, is_compiled=is_large)
        if is_training:
            spec = copy.replace(spec, rounded_to=choose_decimal_places(values))
        column = NumberColumn(spec.name, to_exact_vector(values, spec.rounded_to), missing_mask)
        return _ParsedInput(column, spec, digest.hash_decimal_column(spec.name, values, missing_mask))
    is_category = spec.kind == "category"
    text_column = parse_categories(raw_column, decimal_separator) if is_category else parse_verbatim(raw_column)
    text_column = copy.replace(text_column, name=spec.name)
    return _ParsedInput(text_column, spec, digest.hash_text_column(text_column))
