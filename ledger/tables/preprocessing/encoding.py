"""Application of a fitted encoding: parsed columns to exact feature vectors."""

from decimal import Decimal
from string.templatelib import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.core.decimals import count_decimal_places, to_scaled_int
from ledger.core.memory import check_memory
from ledger.core.normalization import normalize_text
from ledger.core.vectors import ExactVector, Mask
from ledger.errors import Parameter, TableError
from ledger.schema.table_metadata import ColumnEncoding, Encoding, UnseenCategories
from ledger.tables import limits
from ledger.tables.arrays import choose_integer_dtype, downcast_integers, map_columns
from ledger.tables.quoting import format_quoted
from ledger.tables.table import Column, NumberColumn, Table, TextColumn

_UNSEEN_INDEX = -1


def encode_features(table: Table, encoding: Encoding) -> list[ExactVector]:
    """Return one vector for each of `encoding.list_feature_names()`. An unchanged column shares memory with `table`.

    Raises:
        TableError: `table` lacks a column of `encoding`, has it with another type, or would exceed a feature limit.
    """
    widths, remedy = list_column_widths(encoding), build_width_remedy(encoding)
    cell_count = len(table) * sum(widths)
    limits.check_limit("The table", cell_count, limits.MAX_FEATURE_CELLS, "cells after one-hot encoding", remedy)
    check_memory(f"The matrix of {len(table):,} rows and {sum(widths):,} features", cell_count, remedy)
    features = []
    for column, width in zip(encode_columns(table, encoding), widths, strict=True):
        if isinstance(column, ExactVector):
            features.append(column)
        else:
            one_hot = column == np.arange(width, dtype=column.dtype)[:, None]
            features += (ExactVector(feature, 0) for feature in one_hot.view(np.int8))
    return features


def encode_columns(table: Table, encoding: Encoding) -> list[ExactVector | NDArray[Any]]:
    """Return, for each column of `encoding`, its numbers or each row's category index, which is -1 if unseen.

    Raises:
        TableError: `table` lacks a column of `encoding`, or has it with another type.
    """
    return map_columns(lambda pair: _encode_column(*pair), _match_columns(table, encoding), len(table))


def find_unseen_categories(table: Table, encoding: Encoding) -> tuple[UnseenCategories, ...]:
    """Count, for each column of `table`, the categories that `encoding` lacks and the rows that have them."""
    unseen = []
    for column, column_encoding in _match_columns(table, encoding):
        if isinstance(column, TextColumn) and column_encoding.categories is not None:
            keys = column.keys.to_pylist()
            unseen_mask = _find_category_indices(column, column_encoding.categories) == _UNSEEN_INDEX
            row_counts = np.bincount(column.codes, minlength=len(keys)) * unseen_mask
            if row_counts.any():
                category_count = len({keys[code] for code in np.flatnonzero(row_counts)})
                unseen.append(UnseenCategories(column_encoding.column, category_count, int(row_counts.sum())))
    return tuple(unseen)


def list_column_widths(encoding: Encoding) -> list[int]:
    """Return the number of features that each column of `encoding` yields."""
    return [1 if column.categories is None else len(column.categories) for column in encoding.columns]


def build_width_remedy(encoding: Encoding) -> Template:
    """Return the advice for a table that is too large under `encoding`."""
    categorical_columns = [column for column in encoding.columns if column.categories]
    if not categorical_columns:
        return t"Use fewer rows or columns."
    name = format_quoted(max(categorical_columns, key=lambda column: len(column.categories or ())).column)
    return t"Use fewer rows, or train without the column with the most categories, {name}, using {Parameter('ignore')}."


def _match_columns(table: Table, encoding: Encoding) -> list[tuple[Column, ColumnEncoding]]:
    columns_by_name = {normalize_text(column.name): column for column in table.inputs}
    pairs = []
    for column_encoding in encoding.columns:
        column = columns_by_name.get(normalize_text(column_encoding.column))
        if column is None:
            raise TableError(f"The table has no column {format_quoted(column_encoding.column)}, which the model needs.")
        pairs.append((column, column_encoding))
    return pairs


def _find_category_indices(column: TextColumn, categories: tuple[str, ...]) -> NDArray[Any]:
    """Return, for each code of `column`, its index in `categories` or `_UNSEEN_INDEX`."""
    indices_by_key = {normalize_text(category): index for index, category in enumerate(categories)}
    indices = [indices_by_key.get(key, _UNSEEN_INDEX) for key in column.keys.to_pylist()]
    return np.array(indices, choose_integer_dtype(len(categories)))


def _encode_column(column: Column, encoding: ColumnEncoding) -> ExactVector | NDArray[Any]:
    if isinstance(column, TextColumn) and encoding.categories is not None:
        return _find_category_indices(column, encoding.categories).take(column.codes)
    if not (
        isinstance(column, NumberColumn) and isinstance(column.values, ExactVector) and encoding.categories is None
    ):
        raise TableError(f"Column {format_quoted(encoding.column)} does not have the type that it had in training.")
    values = fill_missing(column.values, column.missing_mask, encoding.median or Decimal(0))
    if encoding.centre is None and encoding.factor is None:
        return values
    factor = Decimal(1) if encoding.factor is None else encoding.factor
    return _apply_standardization(values, encoding.centre or Decimal(0), factor)


def _scale_with_operand(values: ExactVector, operand: Decimal, multiplier: int = 1) -> tuple[NDArray[Any], int, int]:
    """Scale `values` and `operand` to integers at common decimal places.

    Returns:
        A copy of the scaled values in a dtype that holds (value - `operand`) × `multiplier`, the scaled operand, and
        the decimal places.
    """
    decimal_places = max(values.decimal_places, count_decimal_places(operand))
    scale, scaled_operand = 10 ** (decimal_places - values.decimal_places), to_scaled_int(operand, decimal_places)
    max_magnitude = (max(values.compute_max_magnitude(), 1) * scale + abs(scaled_operand)) * max(multiplier, 1)
    scaled_values = values.scaled_values.astype(choose_integer_dtype(max_magnitude))
    if scale > 1:
        scaled_values *= scale
    return scaled_values, scaled_operand, decimal_places


def fill_missing(values: ExactVector, missing_mask: Mask | None, fill_value: Decimal) -> ExactVector:
    """Return `values` with `fill_value` wherever `missing_mask` is set."""
    if missing_mask is None or not missing_mask.any():
        return values
    scaled_values, scaled_fill_value, decimal_places = _scale_with_operand(values, fill_value)
    scaled_values[missing_mask] = scaled_fill_value
    return ExactVector(downcast_integers(scaled_values), decimal_places)


def _apply_standardization(values: ExactVector, centre: Decimal, factor: Decimal) -> ExactVector:
    """Return (`values` - `centre`) × `factor`, exactly."""
    factor_decimal_places = count_decimal_places(factor)
    scaled_factor = to_scaled_int(factor, factor_decimal_places)
    scaled_values, scaled_centre, decimal_places = _scale_with_operand(values, centre)
    deviations = ExactVector(scaled_values - scaled_centre, decimal_places)
    scaled_values = _scale_with_operand(deviations, Decimal(0), abs(scaled_factor))[0]
    scaled_values *= scaled_factor
    return ExactVector(scaled_values, decimal_places + factor_decimal_places)
