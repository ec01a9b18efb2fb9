"""Fitting of the encoding on the training rows, in integer and decimal arithmetic that is the same on every machine."""

from decimal import ROUND_HALF_EVEN, Context, Decimal
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.core.decimals import EXACT, count_decimal_places, format_decimal, from_scaled_int, to_scaled_int
from ledger.core.vectors import ExactVector, Mask
from ledger.schema.table_metadata import ColumnEncoding, PreprocessingStep
from ledger.tables.arrays import BATCH_ROWS, compute_max_magnitude, find_used_codes, to_arrow
from ledger.tables.preprocessing.encoding import fill_missing
from ledger.tables.table import Column, TextColumn

_SIGNIFICANT_DIGITS = 6
_MIN_FACTOR_DIGITS = 3
_LIMB_BITS = 21


def fit_column_encoding(column: Column, training_mask: Mask | None, *, standardize: bool) -> ColumnEncoding:
    """Fit the categories or the median of `column` on the rows of `training_mask`, or on all rows if it is None.

    With `standardize`, a numeric column also gets a centre and a scale factor.
    """
    rows = slice(None) if training_mask is None else training_mask
    if isinstance(column, TextColumn):
        used_mask = to_arrow(find_used_codes(column.codes[rows], len(column.keys)))
        return ColumnEncoding(column=column.name, categories=tuple(column.texts.filter(used_mask).to_pylist()))
    assert isinstance(column.values, ExactVector)
    values = ExactVector(column.values.scaled_values[rows], column.values.decimal_places)
    missing_mask = None if column.missing_mask is None else column.missing_mask[rows]
    present_values = values.scaled_values if missing_mask is None else values.scaled_values[~missing_mask]
    median = _compute_median(present_values, values.decimal_places)
    if not standardize:
        return ColumnEncoding(column=column.name, median=median)
    centre, factor = _compute_centre_and_factor(fill_missing(values, missing_mask, median))
    return ColumnEncoding(column=column.name, median=median, centre=centre, factor=factor)


def list_preprocessing_steps(column: Column, encoding: ColumnEncoding) -> list[PreprocessingStep]:
    """Return the steps that `encoding` applies to the rows of `column`."""
    if isinstance(column, TextColumn):
        return [PreprocessingStep(encoding.column, "one_hot", len(encoding.categories or ()))]
    steps = []
    if column.missing_mask is not None and (missing_count := int(np.count_nonzero(column.missing_mask))):
        steps.append(PreprocessingStep(encoding.column, "median", missing_count))
    if encoding.factor:
        steps.append(PreprocessingStep(encoding.column, "standardize", 0))
    return steps


def _normalize_decimal(number: Decimal) -> Decimal:
    """Return `number` without trailing zeros or a positive exponent, which is the form that is stored."""
    return Decimal(format_decimal(number))


def _compute_median(scaled_values: NDArray[Any], decimal_places: int) -> Decimal:
    middle = len(scaled_values) // 2
    # NumPy partitions 32-bit integers much faster than narrower ones.
    partitioned = scaled_values.astype(np.promote_types(scaled_values.dtype, np.int32))
    partitioned.partition(middle)
    upper = int(partitioned[middle])
    lower = upper if len(scaled_values) % 2 else int(partitioned[:middle].max())
    return _normalize_decimal(from_scaled_int((lower + upper) * 5, decimal_places + 1))


def _sum_values_and_squares(integers: NDArray[Any]) -> tuple[int, int]:
    """Return the exact sums of `integers` and of their squares, using limbs whose products cannot overflow."""
    if integers.dtype == object:
        return int(integers.sum()), int((integers * integers).sum())
    shifts = range(0, max(compute_max_magnitude(integers).bit_length(), 1), _LIMB_BITS)
    total = sum_of_squares = 0
    for start in range(0, len(integers), BATCH_ROWS):
        batch = integers[start : start + BATCH_ROWS].astype(np.int64)
        limbs = {shift: (batch >> shift) & (-1 if shift == shifts[-1] else 2**_LIMB_BITS - 1) for shift in shifts}
        total += sum(int(limb.sum()) << shift for shift, limb in limbs.items())
        sum_of_squares += sum(int(limbs[left] @ limbs[right]) << (left + right) for left in shifts for right in shifts)
    return total, sum_of_squares


def _compute_centre_and_factor(values: ExactVector) -> tuple[Decimal, Decimal]:
    """Return the mean of `values`, rounded at the sixth digit of their standard deviation, and 1 / that deviation."""
    row_count, scale = len(values), 10**values.decimal_places
    total, sum_of_squares = _sum_values_and_squares(values.scaled_values)
    scaled_variance = row_count * sum_of_squares - total * total
    if not scaled_variance:
        return _normalize_decimal(values.get_decimal(0)), Decimal(1)
    context = Context(prec=40, rounding=ROUND_HALF_EVEN)
    deviation = context.divide(context.sqrt(Decimal(scaled_variance)), row_count * scale)
    centre_decimal_places = _SIGNIFICANT_DIGITS - 1 - deviation.adjusted()
    scaled_centre = round(Fraction(total, row_count * scale) * Fraction(10) ** centre_decimal_places)
    centre = _normalize_decimal(from_scaled_int(scaled_centre, centre_decimal_places))

    # A six-digit factor would take exported floats beyond 64 bits, and training onto its slow path. So the factor has
    # as few as three digits if that keeps every product within 64 bits.
    extremes = (values.scaled_values.min(), values.scaled_values.max())
    max_distance = max(
        EXACT.subtract(from_scaled_int(int(extreme), values.decimal_places), centre).copy_abs() for extreme in extremes
    )
    scaled_distance = to_scaled_int(max_distance, max(values.decimal_places, count_decimal_places(centre)))
    factors = [
        _normalize_decimal(Context(prec=digit_count, rounding=ROUND_HALF_EVEN).divide(1, deviation))
        for digit_count in range(_SIGNIFICANT_DIGITS, _MIN_FACTOR_DIGITS - 1, -1)
    ]
    int64_factors = (
        factor for factor in factors if scaled_distance * to_scaled_int(factor, count_decimal_places(factor)) < 2**63
    )
    return centre, next(int64_factors, factors[0])
