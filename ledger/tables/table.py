"""A parsed table: only the rows and columns that are used, each column with one type."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ledger.core.decimals import format_decimal
from ledger.core.vectors import Floats, Mask, RowIndices, Vector


@dataclass(frozen=True, eq=False)
class NumberColumn:
    """A numeric column. A missing cell holds 0 in `values`. `missing_mask` is None if no cell is missing."""

    name: str
    values: Vector
    missing_mask: Mask | None = None

    def take(self, rows: RowIndices) -> NumberColumn:
        return NumberColumn(
            self.name, self.values.take(rows), None if self.missing_mask is None else self.missing_mask[rows]
        )


@dataclass(frozen=True, eq=False)
class TextColumn:
    """A dictionary-encoded column: row i is `texts[codes[i]]`, and a blank cell is "".

    `keys` is parallel to `texts` and holds their normalized forms. Two cells are equal if their keys are equal.
    """

    name: str
    codes: NDArray[Any]
    texts: pa.Array
    keys: pa.Array

    def take(self, rows: RowIndices) -> TextColumn:
        return TextColumn(self.name, self.codes[rows], self.texts, self.keys)


type Column = NumberColumn | TextColumn


@dataclass(frozen=True, eq=False)
class Table:
    """Parsed columns of equal length.

    Attributes:
        inputs: The model's input columns, before encoding.
        row_numbers: The 1-based number of each row among the data rows of the source.
        y_true: Class indices (1 is the positive class of a binary label), or floats for a regression.
        ids: The identifier of each row.
        groups: The group of each row, for group metrics.
        weights: The sample weight of each row.
        exposures: The exposure of each row. A label is then a total over that exposure.
        holdout_mask: Which rows of a training table are in an out-of-time holdout.
    """

    inputs: tuple[Column, ...]
    row_numbers: NDArray[np.int64]
    y_true: NDArray[Any] | None = None
    ids: TextColumn | None = None
    groups: TextColumn | None = None
    weights: Floats | None = None
    exposures: Floats | None = None
    holdout_mask: Mask | None = None

    def __len__(self) -> int:
        return len(self.row_numbers)

    def take(self, rows: RowIndices) -> Table:
        return Table(
            tuple(column.take(rows) for column in self.inputs),
            self.row_numbers[rows],
            None if self.y_true is None else self.y_true[rows],
            None if self.ids is None else self.ids.take(rows),
            None if self.groups is None else self.groups.take(rows),
            weights=None if self.weights is None else self.weights[rows],
            exposures=None if self.exposures is None else self.exposures[rows],
            holdout_mask=None if self.holdout_mask is None else self.holdout_mask[rows],
        )


def format_cell(column: Column, row: int) -> str | None:
    """Return the display text of `column` at index `row`, or None for a missing number. Blank text is a category."""
    if isinstance(column, TextColumn):
        return str(column.texts[int(column.codes[row])].as_py())
    if column.missing_mask is not None and column.missing_mask[row]:
        return None
    return format_decimal(column.values.get_decimal(row))
