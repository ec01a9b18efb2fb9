"""Vectorized exact decimals: from text or floats to integers scaled by one power of ten."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ledger.core.decimals import EXACT
from ledger.core.vectors import ExactVector, Mask
from ledger.tables import limits
from ledger.tables.arrays import (
    choose_integer_dtype,
    compute_max_magnitude,
    downcast_integers,
    from_string_buffers,
    get_byte_lengths,
    to_arrow,
    to_numpy,
    to_string_buffers,
)
from ledger.tables.parsing.shortest_repr import compute_shortest_digits

# Two decimals of at most this many significant digits never share a float64.
FLOAT_DIGITS = 15
_FLOAT32_DIGITS = 6
_MIN_MEDIAN_DIGITS = 9
_FLOAT_BATCH_SIZE = 2**14
_CACHE_ROWS = 2**16
_POWERS_OF_TEN = 10 ** np.arange(20, dtype=np.uint64)
_SIGNED_POWERS_OF_TEN = np.array([sign * 10**exponent for exponent in range(19) for sign in (1, -1)], np.int64)
# Element i is the largest magnitude that fits int64 after multiplication by 10**i.
_MAX_MAGNITUDE_BY_SHIFT = np.uint64(2**63 - 1) // _POWERS_OF_TEN
# Far beyond the digit limits, so clamping an exponent to it never makes an invalid number valid.
_MAX_EXPONENT = 10_000
_MAX_TEXT_BYTES = 2 * (limits.MAX_INTEGER_DIGITS + limits.MAX_DECIMAL_PLACES)


class TooManyDigitsError(Exception):
    """The value at `index` exceeds `limits.MAX_INTEGER_DIGITS` or `limits.MAX_DECIMAL_PLACES`."""

    def __init__(self, index: int) -> None:
        self.index = index


@dataclass(frozen=True, eq=False)
class ScientificVector:
    """Value i is ±`magnitudes[i]` × 10**`exponents[i]`. A magnitude has no trailing zero, and zero is +0 × 10**0."""

    magnitudes: NDArray[Any]
    exponents: NDArray[np.int16]
    negative_mask: Mask

    def count_digits(self) -> NDArray[Any]:
        """Return the number of significant digits of each value."""
        if self.magnitudes.dtype == object:
            return np.array([len(str(value)) if value else 0 for value in self.magnitudes.tolist()], np.int16)
        digit_counts = np.zeros(len(self.magnitudes), np.int8)
        for start in range(0, len(digit_counts), _CACHE_ROWS):
            magnitudes, counts = self.magnitudes[start : start + _CACHE_ROWS], digit_counts[start : start + _CACHE_ROWS]
            min_count, max_count = (len(str(value)) if value else 0 for value in (magnitudes.min(), magnitudes.max()))
            counts += min_count
            for power in _POWERS_OF_TEN[min_count:max_count]:
                counts += (magnitudes >= power).view(np.int8)
        return digit_counts

    def count_integer_digits(self) -> NDArray[Any]:
        """Return the number of digits before the point of each nonzero value: 2 for 12.5, and -1 for 0.05."""
        digit_counts = self.count_digits()
        integer_digits: NDArray[Any] = digit_counts + self.exponents
        return integer_digits if digit_counts.all() else integer_digits[digit_counts != 0]

    def count_decimal_places(self) -> int:
        """Return the largest number of decimal places of any value."""
        return -int(self.exponents.min(initial=0))


# A column is an ExactVector if and only if every value has at most 15 digits at the column's decimal places.
type DecimalArray = ExactVector | ScientificVector


def from_short_floats(numbers: NDArray[Any]) -> ExactVector | None:
    """Return the shortest decimals that round to `numbers`, or None if they are too long for scaling to prove."""
    bound = 10.0 ** (_FLOAT32_DIGITS if numbers.dtype == np.float32 else FLOAT_DIGITS)
    doubles = numbers.astype(np.float64, copy=False)
    max_magnitude, decimal_places = max(float(doubles.max(initial=0)), -float(doubles.min(initial=0))), 0
    # The first few values usually have as many decimal places as any.
    for count in (64, len(doubles)):
        while True:
            scale = 10.0**decimal_places
            if not max_magnitude * scale < bound - 1 or decimal_places > 22:
                return None
            scaled_values = doubles[:count] * scale
            np.rint(scaled_values, out=scaled_values)
            if ((scaled_values / scale).astype(numbers.dtype, copy=False) == numbers[:count]).all():
                break
            decimal_places += 1
    return ExactVector(scaled_values.astype(choose_integer_dtype(round(max_magnitude * scale))), decimal_places)


def from_floats(numbers: NDArray[Any]) -> ScientificVector:
    """Return the shortest decimals that round to `numbers`, whatever their length."""
    magnitudes, exponents = np.zeros(len(numbers), np.uint64), np.zeros(len(numbers), np.int32)
    proved_mask = np.zeros(len(numbers), np.bool_)
    for start in range(0, len(numbers) if numbers.dtype == np.float64 else 0, _FLOAT_BATCH_SIZE):
        rows = slice(start, start + _FLOAT_BATCH_SIZE)
        magnitudes[rows], exponents[rows], proved_mask[rows] = compute_shortest_digits(numbers[rows])
    if not proved_mask.all():
        texts = to_arrow(numbers[~proved_mask]).cast(pa.string())
        magnitudes[~proved_mask], exponents[~proved_mask] = _split_texts(texts)
    return _validate_digit_limits(_strip_trailing_zeros(magnitudes, exponents, np.signbit(numbers)))


def from_integers(integers: NDArray[Any]) -> DecimalArray:
    if compute_max_magnitude(integers) < 10**FLOAT_DIGITS:
        return ExactVector(downcast_integers(integers), 0)
    return _to_scientific(ExactVector(integers, 0))


def from_canonical_texts(texts: pa.Array, negative_mask: Mask) -> ScientificVector:
    """Convert `texts`, which must be valid numbers such as -1.25e+01. The signs come from `negative_mask` alone."""
    if (too_long_mask := get_byte_lengths(texts) > _MAX_TEXT_BYTES).any():
        raise TooManyDigitsError(int(too_long_mask.argmax()))
    try:
        magnitudes, exponents = _split_texts(texts)
    except pa.ArrowInvalid:
        magnitudes, exponents = _split_long_texts(texts.to_pylist())
    return _validate_digit_limits(_strip_trailing_zeros(magnitudes, exponents, negative_mask))


def _validate_digit_limits(vector: ScientificVector) -> ScientificVector:
    exponents = vector.exponents
    if (
        exponents.max(initial=0) > 0
        or vector.magnitudes.dtype == object
        or vector.count_decimal_places() > limits.MAX_DECIMAL_PLACES
    ):
        too_large_mask = exponents + vector.count_digits() > limits.MAX_INTEGER_DIGITS
        if (invalid_mask := too_large_mask | (exponents < -limits.MAX_DECIMAL_PLACES)).any():
            raise TooManyDigitsError(int(invalid_mask.argmax()))
    return vector


def _split_texts(texts: pa.Array) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the magnitudes and exponents of `texts`. Raise `ArrowInvalid` if a magnitude exceeds 64 bits."""
    offsets, data = to_string_buffers(texts)
    if data.max(initial=0) > ord("9"):
        return _split_scientific_texts(texts)
    starts, ends, data = offsets[:-1].astype(np.intp), offsets[1:], data.copy()
    data[starts] = np.maximum(data[starts], ord("0") * (data[starts] != ord(".")).view(np.uint8))
    point_offsets = np.flatnonzero(data == ord("."))
    rows = slice(None) if len(point_offsets) == len(texts) else np.searchsorted(ends, point_offsets, side="right")
    exponents = np.zeros(len(texts), np.int32)
    exponents[rows] = point_offsets + 1 - ends[rows]
    # Each integer part shifts one byte to the right, over its point: -12.5 becomes 00125, and no text changes length.
    row_starts = starts[rows]
    while len(point_offsets):
        if not (pending_mask := point_offsets > row_starts).all():
            data[row_starts[~pending_mask]] = ord("0")
            point_offsets, row_starts = point_offsets[pending_mask], row_starts[pending_mask]
        data[point_offsets] = data[point_offsets - 1]
        point_offsets -= 1
    return to_numpy(from_string_buffers(offsets, data).cast(pa.uint64())).copy(), exponents


def _split_scientific_texts(texts: pa.Array) -> tuple[NDArray[Any], NDArray[Any]]:
    offsets, data = to_string_buffers(texts)
    e_offsets = np.flatnonzero(data > ord("9"))
    rows = np.searchsorted(offsets, e_offsets, side="right") - 1
    # Each "e" and its power become a separate element, which is parsed with the others and then removed.
    split_offsets = np.insert(offsets, rows + 1, e_offsets)
    power_mask = np.zeros(len(split_offsets) - 1, np.bool_)
    power_mask[rows + np.arange(1, len(rows) + 1)] = True
    negative_power_mask, data = data[e_offsets + 1] == ord("-"), data.copy()
    data[e_offsets] = ord("0")
    data[e_offsets + 1] = np.maximum(data[e_offsets + 1], ord("0"))
    magnitudes, exponents = _split_texts(from_string_buffers(split_offsets, data))
    powers = np.minimum(magnitudes[power_mask], _MAX_EXPONENT).astype(np.int32)
    magnitudes, exponents = magnitudes[~power_mask], exponents[~power_mask]
    exponents[rows] += np.where(negative_power_mask, -powers, powers)
    return magnitudes, exponents


def _split_long_texts(texts: Sequence[str]) -> tuple[NDArray[Any], NDArray[Any]]:
    magnitudes, exponents = np.empty(len(texts), object), np.empty(len(texts), np.int64)
    for index, text in enumerate(texts):
        significand, _, power = text.lower().partition("e")
        clamped_power = max(-_MAX_EXPONENT, min(int(power or 0), _MAX_EXPONENT))
        number = Decimal(significand).copy_abs().scaleb(clamped_power, EXACT).normalize(EXACT)
        exponents[index] = exponent = int(number.as_tuple().exponent)
        magnitudes[index] = int(number.scaleb(-exponent, EXACT))
    return magnitudes.astype(np.uint64) if magnitudes.max() < 2**64 else magnitudes, exponents


def _strip_trailing_zeros(magnitudes: NDArray[Any], exponents: NDArray[Any], negative_mask: Mask) -> ScientificVector:
    """Build a vector in normal form. `magnitudes` and `exponents` are modified in place."""
    nonzero_mask = magnitudes != 0
    exponents *= nonzero_mask
    rows = np.flatnonzero(nonzero_mask & (magnitudes // 10 * 10 == magnitudes))
    while len(rows):
        magnitudes[rows] = quotients = magnitudes[rows] // 10
        exponents[rows] += 1
        rows = rows[quotients // 10 * 10 == quotients]
    return ScientificVector(magnitudes, exponents.astype(np.int16), negative_mask & nonzero_mask)


def _to_scientific(values: DecimalArray) -> ScientificVector:
    if isinstance(values, ScientificVector):
        return values
    integers = values.scaled_values
    magnitudes = integers.copy() if integers.dtype == np.uint64 else np.abs(integers.astype(np.int64)).view(np.uint64)
    return _strip_trailing_zeros(magnitudes, np.full(len(integers), -values.decimal_places, np.int32), integers < 0)


def concatenate_batches(batches: Sequence[DecimalArray]) -> DecimalArray:
    """Concatenate the `batches` of one column. The result type depends on the values alone, for the digest."""
    exact_batches = [batch for batch in batches if isinstance(batch, ExactVector)]
    if len(exact_batches) == len(batches):
        decimal_places = max(batch.decimal_places for batch in exact_batches)
        if all(batch.decimal_places == decimal_places for batch in exact_batches):
            return ExactVector(
                downcast_integers(np.concatenate([batch.scaled_values for batch in exact_batches])), decimal_places
            )
        batches_and_scales = [(batch, 10 ** (decimal_places - batch.decimal_places)) for batch in exact_batches]
        max_magnitude = max(batch.compute_max_magnitude() * scale for batch, scale in batches_and_scales)
        if max_magnitude < 10**FLOAT_DIGITS:
            dtype = choose_integer_dtype(max_magnitude)
            rescaled_batches = [
                batch.scaled_values.astype(dtype) * scale if 1 < scale <= max_magnitude else batch.scaled_values
                for batch, scale in batches_and_scales
            ]
            return ExactVector(np.concatenate(rescaled_batches, dtype=dtype), decimal_places)
    scientific_batches = [_to_scientific(batch) for batch in batches]
    return to_canonical_array(
        ScientificVector(
            np.concatenate([batch.magnitudes for batch in scientific_batches]),
            np.concatenate([batch.exponents for batch in scientific_batches]),
            np.concatenate([batch.negative_mask for batch in scientific_batches]),
        )
    )


def to_canonical_array(vector: ScientificVector) -> DecimalArray:
    """Return `vector` as an ExactVector if every value has at most 15 digits at the column's decimal places."""
    max_magnitude, decimal_places = int(vector.magnitudes.max(initial=0)), vector.count_decimal_places()
    if max_magnitude >= 10**FLOAT_DIGITS:
        return vector
    # The bound from the two maxima usually suffices, and saves counting the digits of each value.
    if len(str(max_magnitude)) + int(vector.exponents.max(initial=0)) + decimal_places > FLOAT_DIGITS:
        integer_digits = vector.count_integer_digits()
        if len(integer_digits) and integer_digits.max() + decimal_places > FLOAT_DIGITS:
            return vector
    return to_exact_vector(vector, None)


def filter_values(values: DecimalArray, mask: Mask) -> DecimalArray:
    """Return the `values` that `mask` selects, with no more decimal places than they need."""
    if isinstance(values, ScientificVector):
        return ScientificVector(values.magnitudes[mask], values.exponents[mask], values.negative_mask[mask])
    values = ExactVector(values.scaled_values[mask], values.decimal_places)
    needs_all_places = not values.decimal_places or (values.scaled_values[:64] % 10).any()
    return values if needs_all_places else to_canonical_array(_to_scientific(values))


def insert_zeros(values: DecimalArray, missing_mask: Mask) -> DecimalArray:
    """Expand `values` to the length of `missing_mask`, with 0 wherever the mask is set."""

    def expand_array(array: NDArray[Any]) -> NDArray[Any]:
        expanded = np.zeros(len(missing_mask), array.dtype)
        expanded[~missing_mask] = array
        return expanded

    if isinstance(values, ExactVector):
        return ExactVector(expand_array(values.scaled_values), values.decimal_places)
    return ScientificVector(*map(expand_array, (values.magnitudes, values.exponents, values.negative_mask)))


def choose_decimal_places(values: DecimalArray) -> int | None:
    """Return the decimal places to which a column of exported floats is rounded, or None to keep `values` exact.

    The largest value keeps 15 digits. A column whose median would then keep fewer than 9 is not rounded.
    """
    if isinstance(values, ExactVector) or values.magnitudes.max() < 10**FLOAT_DIGITS:
        return None
    integer_digits = values.count_integer_digits()
    decimal_places = max(0, FLOAT_DIGITS - int(integer_digits.max()))
    precise_count = np.count_nonzero(integer_digits + decimal_places >= _MIN_MEDIAN_DIGITS)
    is_median_precise = 2 * precise_count >= len(integer_digits)
    return decimal_places if decimal_places < values.count_decimal_places() and is_median_precise else None


def to_exact_vector(values: DecimalArray, max_decimal_places: int | None) -> ExactVector:
    """Scale `values` to integers, rounding half to even if they have more than `max_decimal_places`."""
    if isinstance(values, ExactVector) and (max_decimal_places is None or values.decimal_places <= max_decimal_places):
        return values
    vector = _to_scientific(values)
    decimal_places = vector.count_decimal_places()
    if max_decimal_places is not None:
        decimal_places = min(decimal_places, max_decimal_places)
    scaled_values = np.empty(len(vector.magnitudes), np.int64)
    for start in range(0, len(scaled_values), _CACHE_ROWS):
        batch = _scale_rows(vector, rows := slice(start, start + _CACHE_ROWS), decimal_places)
        scaled_values = scaled_values.astype(np.promote_types(scaled_values.dtype, batch.dtype), copy=False)
        scaled_values[rows] = batch
    return ExactVector(downcast_integers(scaled_values), decimal_places)


def _scale_rows(vector: ScientificVector, rows: slice, decimal_places: int) -> NDArray[Any]:
    """Return `rows` of `vector` times 10**`decimal_places`, rounded half to even."""
    magnitudes, exponents = vector.magnitudes[rows], vector.exponents[rows]
    min_shift, max_shift = int(exponents.min()) + decimal_places, int(exponents.max()) + decimal_places
    if magnitudes.dtype != object and min_shift >= 0 and max(int(magnitudes.max()), 1) * 10**max_shift < 2**63:
        # Nothing is rounded or overflows, so one signed factor for each value does it.
        indices = (exponents + decimal_places) * 2 + vector.negative_mask[rows]
        return np.asarray(magnitudes.view(np.int64) * _SIGNED_POWERS_OF_TEN.take(indices))
    # The factors are computed once for each exponent, and `indices` selects those of each value.
    indices, shifts = np.subtract(exponents, exponents.min(), dtype=np.intp), np.arange(min_shift, max_shift + 1)
    left_shifts, right_shifts = np.maximum(shifts, 0), np.maximum(-shifts, 0)
    max_magnitudes = _MAX_MAGNITUDE_BY_SHIFT.take(left_shifts, mode="clip")
    max_magnitudes[shifts < 0] = 2**64 - 1
    if magnitudes.dtype == object or (magnitudes > max_magnitudes.take(indices)).any():
        multipliers, divisors = 10 ** left_shifts.astype(object), 10 ** right_shifts.astype(object)
        scaled_values = _round_quotients(magnitudes.astype(object) * multipliers[indices], divisors[indices])
    else:
        # A divisor beyond 64 bits rounds every magnitude to 0.
        multipliers = _POWERS_OF_TEN.take(left_shifts, mode="clip") * (right_shifts < len(_POWERS_OF_TEN))
        divisors = _POWERS_OF_TEN.take(right_shifts, mode="clip")
        scaled_values = _round_quotients(magnitudes * multipliers.take(indices), divisors.take(indices)).view(np.int64)
    scaled_values *= 1 - 2 * vector.negative_mask[rows].view(np.int8)
    return scaled_values


def _round_quotients(dividends: NDArray[Any], divisors: NDArray[Any]) -> NDArray[Any]:
    """Divide `dividends` by `divisors`, which are powers of ten, rounding half to even."""
    quotients: NDArray[Any] = dividends // divisors
    remainders = dividends - quotients * divisors
    quotients += (remainders + (quotients & 1) > divisors >> 1) & (remainders != 0)
    return quotients
