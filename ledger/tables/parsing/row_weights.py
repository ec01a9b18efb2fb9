"""Parsing of the weight column and the exposure column."""

from collections.abc import Collection
from typing import Literal

import numpy as np

from ledger.core.vectors import Floats
from ledger.errors import Parameter
from ledger.tables.parsing.numbers import parse_floats
from ledger.tables.readers.raw_table import RawColumn, RawTable

type WeightRole = Literal["weight", "exposure"]


def resolve_weight_columns(
    raw_table: RawTable,
    weight: str | int | None,
    exposure: str | int | None,
    optional_roles: Collection[WeightRole] = (),
) -> dict[WeightRole, RawColumn]:
    """Return the columns that `weight` and `exposure` select, by role, without absent ones in `optional_roles`."""
    selectors: dict[WeightRole, str | int | None] = {"weight": weight, "exposure": exposure}
    columns = {
        role: raw_table.get_column(selector, role)
        for role, selector in selectors.items()
        if selector is not None and (role not in optional_roles or raw_table.find_columns(selector))
    }
    if len(set(columns.values())) < len(columns):
        raise columns["weight"].build_error(
            t"an exposure already weights its row, so it cannot also be named in {Parameter('weight')}. Omit that."
        )
    return columns


def parse_row_weights(column: RawColumn, decimal_separator: str | None, role: WeightRole) -> Floats:
    """Return the values of `column`: weights are at least 0 and not all 0, and exposures are above 0.

    Raises:
        TableError: A cell is blank, is not a number, or is outside the range of `role`.
    """
    values, missing_mask = parse_floats(column, decimal_separator, allow_infinity=False)
    invalid_mask = values < 0 if role == "weight" else values <= 0
    if missing_mask is not None:
        invalid_mask |= missing_mask
    if invalid_mask.any():
        requirement = "a weight, which must be 0 or more" if role == "weight" else "an exposure, which must be above 0"
        raise column.build_cell_error(
            int(invalid_mask.argmax()), f"is not {requirement}. Correct the cell, or remove the row."
        )
    if len(values) and not np.any(values):
        raise column.build_error("every weight is 0. Give at least one row a weight above 0.")
    return values
