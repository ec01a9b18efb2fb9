"""The holdout split. The rule is part of the stored format: a seed must select the same rows in every release."""

from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.core.decimals import format_decimal
from ledger.core.rng import RandomStream, generate_permutation
from ledger.core.vectors import Mask, RowIndices
from ledger.errors import InputError, Parameter
from ledger.schema.table_metadata import Task
from ledger.tables.table import Table


def split_holdout(table: Table, task: Task, holdout: Decimal | None, seed: int) -> tuple[RowIndices | None, RowIndices]:
    """Return the ascending indices of the training rows and of the holdout rows of `table`.

    If `holdout` is None, the training indices are None, which means every row.
    """
    training_mask = compute_training_mask(len(table), table.y_true, task, holdout, seed)
    if training_mask is None:
        return None, np.zeros(0, np.intp)
    return np.flatnonzero(training_mask), np.flatnonzero(~training_mask)


def compute_training_mask(
    row_count: int, y_true: NDArray[Any] | None, task: Task, holdout: Decimal | None, seed: int
) -> Mask | None:
    """Return which of `row_count` rows are training rows, or None if `holdout` is None.

    The holdout takes its fraction of the rows in the order of the permutation for `seed`. For a classification
    `task`, it does so within each class of `y_true`.

    Raises:
        InputError: `holdout` is not between 0 and 1, selects no row, or selects every row of a class.
    """
    if holdout is None:
        return None
    parameter = Parameter("holdout")
    if not (holdout.is_finite() and 0 < holdout < 1):
        raise InputError(t"{parameter} must be above 0 and below 1, such as 0.2, got {holdout}.")
    is_stratified = y_true is not None and task in ("binary", "multiclass")
    strata = y_true if y_true is not None and is_stratified else np.zeros(row_count, np.int8)
    stratum_sizes = np.bincount(strata).tolist()
    quotas = _allocate_quotas(stratum_sizes, holdout)
    description = f"A holdout of {format_decimal(holdout)} of {row_count} rows"
    if not sum(quotas):
        raise InputError(t"{description} contains no row. Pass a larger {parameter}, or omit it.")
    if any(size and quota == size for size, quota in zip(stratum_sizes, quotas, strict=True)):
        remainder = "a class with no row" if is_stratified else "no row"
        raise InputError(t"{description} leaves {remainder} to train on. Pass a smaller {parameter}, or omit it.")
    order = generate_permutation(seed, RandomStream.HOLDOUT, row_count)
    rows_by_stratum = order[np.argsort(strata[order], kind="stable")]
    training_mask = np.ones(row_count, np.bool_)
    for start, quota in zip(np.cumsum([0, *stratum_sizes]).tolist(), quotas, strict=False):
        training_mask[rows_by_stratum[start : start + quota]] = False
    return training_mask


def _allocate_quotas(stratum_sizes: list[int], holdout: Decimal) -> list[int]:
    """Return the holdout rows of each stratum, by the largest remainder method. The total is rounded half up."""
    numerator, denominator = holdout.as_integer_ratio()
    quotas = [size * numerator // denominator for size in stratum_sizes]
    total = (2 * sum(stratum_sizes) * numerator + denominator) // (2 * denominator)
    remainders = [size * numerator % denominator for size in stratum_sizes]
    for index in sorted(range(len(quotas)), key=lambda index: -remainders[index])[: total - sum(quotas)]:
        quotas[index] += 1
    return quotas
