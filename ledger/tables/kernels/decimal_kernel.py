"""The kernels that parse, scale and format decimals such as -12.5, nearly all cells of a large export.

Text i is `data[offsets[i] : offsets[i + 1]]`, and its decimal separator is the byte `point`. `magnitudes`, `exponents`
and `signs` are the arrays of a `ScientificVector`, and `styles` are those of a `PackedChunk`. Each has `row_count`
elements for one column after another.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.tables.kernels import IRREGULAR, MAX_CELL_BYTES, UNPARSED, WORD_BYTES
from ledger.tables.kernels.intrinsics import LANES, allocate_lanes, compile_inline, load_word, prefetch

_ZERO, _MINUS, _PLUS, _LOWERCASE_E, _CASE_BIT = ord("0"), ord("-"), ord("+"), ord("e"), 0x20
_TEN = np.uint64(10)
_MAX_DIGITS = 19  # Any number of this many digits fits 64 bits.
_POWERS_OF_TEN = 10 ** np.arange(_MAX_DIGITS + 1, dtype=np.uint64)
_MAX_POWER = 99
_PREFETCHED_BYTES = 128
_MAX_PREFETCHED_STRIDE = 256
# Each has one value in all of its bytes. Adding 0x76 to a byte sets its high bit unless it is below 10.
_ONES, _ZEROS, _BIASES, _ALL_BITS = (np.uint64(0x0101010101010101 * byte) for byte in (1, _ZERO, 0x76, 0xFF))
_BYTE_INDICES = np.uint64(0x0706050403020100)
# A number is a multiple of 10**n if and only if its product with the inverse of 5**n, rotated right by n bits, is at
# most 2**64 // 10**n. That result is then the quotient.
_ZERO_COUNTS = np.array([16, 8, 4, 2, 1], np.uint64)
_INVERSES = np.array([pow(5**count, -1, 2**64) for count in _ZERO_COUNTS.tolist()], np.uint64)
_MAX_QUOTIENTS = _ALL_BITS // 10**_ZERO_COUNTS


@compile_inline
def _load_last_word(data: Any, end: int) -> Any:
    """Return the word of `data` that ends at `end`. Any byte of it before the start of `data` is undefined."""
    start = end - WORD_BYTES
    return load_word(data, max(start, 0)) << np.uint64(8 * min(max(-start, 0), WORD_BYTES - 1))


@compile_inline
def _combine_digits(word: Any) -> Any:
    """Return the number whose digits are the bytes of `word`, by merging pairs of 1, 2 and then 4 digits."""
    word = (word * np.uint64(1 + (10 << 8)) >> np.uint64(8)) & np.uint64(0x00FF00FF00FF00FF)
    word = (word * np.uint64(1 + (100 << 16)) >> np.uint64(16)) & np.uint64(0x0000FFFF0000FFFF)
    return word * np.uint64(1 + (10_000 << 32)) >> np.uint64(32)


@compile_inline
def _append_word(magnitude: Any, word: Any, byte_count: int, point: int) -> tuple[Any, Any, Any]:
    """Append to `magnitude` the digits in the last `byte_count` bytes of `word`.

    Returns:
        The new magnitude; the number of points, or at least 2 for any other byte or too many digits; and the number
        of bytes after the point.
    """
    half_shift = np.uint64(4 * (WORD_BYTES - byte_count))  # One shift by 64 bits would be undefined.
    digits = (word ^ _ZEROS) & (_ALL_BITS << half_shift << half_shift)
    flags = (digits + _BIASES | digits) >> np.uint64(7) & _ONES  # 1 in each byte that is not a digit.
    point_bytes = flags * np.uint64(point ^ _ZERO)
    is_valid = digits & flags * np.uint64(0xFF) == point_bytes
    is_valid &= magnitude < (_POWERS_OF_TEN[_MAX_DIGITS - 7] if flags else _POWERS_OF_TEN[_MAX_DIGITS - 8])
    # The digits before the point move up by one byte, over it.
    integer_digits = digits & (flags - np.uint64(flags != 0))
    digits = digits ^ point_bytes ^ integer_digits | integer_digits << np.uint64(8)
    magnitude = magnitude * (_POWERS_OF_TEN[7] if flags else _POWERS_OF_TEN[8]) + _combine_digits(digits)
    point_count = flags * _ONES >> np.uint64(56) if is_valid else np.uint64(2)
    return magnitude, point_count, flags * _BYTE_INDICES >> np.uint64(56)


@compile_inline
def _strip_zeros(magnitude: Any, exponent: int) -> tuple[Any, int]:
    """Return `magnitude` × 10**`exponent` in the normal form of a `ScientificVector`."""
    for index in range(len(_ZERO_COUNTS)):
        product, count = magnitude * _INVERSES[index], _ZERO_COUNTS[index]
        quotient = product >> count | product << np.uint64(64) - count
        is_multiple = quotient <= _MAX_QUOTIENTS[index]
        magnitude, exponent = quotient if is_multiple else magnitude, exponent + np.int64(count) * is_multiple
    return magnitude, exponent if magnitude else 0


@compile_inline
def _parse_irregular(point: int, data: Any, index: int, end: int) -> tuple[Any, int, bool, int]:
    """Return the magnitude, exponent, sign and style of `data[index:end]`, which is not a plain decimal."""
    is_valid = 0 < end - index <= MAX_CELL_BYTES
    is_negative = is_valid and data[index] == _MINUS
    index += is_negative
    magnitude, exponent, has_digit, has_point = np.uint64(0), 0, False, False
    while is_valid and index < end and data[index] | _CASE_BIT != _LOWERCASE_E:
        digit = np.uint8(data[index] - _ZERO)
        if digit < 10:
            is_valid, has_digit = magnitude < _POWERS_OF_TEN[_MAX_DIGITS - 1], True
            magnitude, exponent = magnitude * _TEN + np.uint64(digit), exponent - has_point
        else:
            is_valid, has_point = data[index] == point and not has_point, True
        index += 1
    if is_valid and index < end:
        # Only a power with a sign and one or two digits, such as e-05.
        power, sign = 0, data[index + 1] if end - index > 2 else 0
        is_valid, index = (sign == _MINUS) | (sign == _PLUS), index + 2
        while is_valid and index < end:
            digit = np.uint8(data[index] - _ZERO)
            power, index = power * 10 + np.int64(digit), index + 1  # type: ignore[assignment]
            is_valid = bool(digit < 10) and power <= _MAX_POWER
        exponent += -power if sign == _MINUS else power
    if not (is_valid and has_digit):
        return np.uint64(0), 0, False, UNPARSED
    magnitude, exponent = _strip_zeros(magnitude, exponent)
    return magnitude, exponent, is_negative and magnitude != 0, IRREGULAR


def parse_plain_decimals(
    row_count: int,
    column_count: int,
    first_indices: NDArray[np.int64],
    stride: int,
    point: int,
    offsets: NDArray[Any],
    data: NDArray[np.uint8],
    magnitudes: NDArray[np.uint64],
    exponents: NDArray[np.int16],
    signs: NDArray[np.uint8],
    styles: NDArray[np.int8],
) -> int:
    """Write the value and the style of each text `first_indices[column] + row * stride`. An unparsed one is 0.

    `data` has at least WORD_BYTES bytes. LANES texts of a column are parsed together, a word of each at a time, in
    loops without branches that LLVM vectorizes.
    """
    ends, lengths, negatives = allocate_lanes(np.int64), allocate_lanes(np.int64), allocate_lanes(np.int64)
    starts, first_digits, values = allocate_lanes(np.int64), allocate_lanes(np.int64), allocate_lanes(np.uint64)
    point_counts, fraction_lengths = allocate_lanes(np.int64), allocate_lanes(np.int64)
    for first_row in range(0, row_count, LANES):
        lane_count = min(LANES, row_count - first_row)
        # The hardware does not predict strided reads. The next rows are prefetched if they fit the cache, and
        # otherwise the next cells of these rows.
        offset_distance = lane_count * stride
        byte_distance = offsets[(first_row + lane_count) * stride] - offsets[first_row * stride]
        if stride > _MAX_PREFETCHED_STRIDE:
            offset_distance, byte_distance = _PREFETCHED_BYTES // 4, _PREFETCHED_BYTES
        for column in range(column_count):
            first_index, first_cell = first_indices[column] + first_row * stride, column * row_count + first_row
            for lane in range(column % 4, lane_count, 4):  # A cache line holds at least 4 cells.
                index = first_index + lane * stride
                prefetch(offsets, index + offset_distance)
                prefetch(data, offsets[index] + byte_distance)
            for lane in range(lane_count):
                index = first_index + lane * stride
                starts[lane], ends[lane] = offsets[index], offsets[index + 1]
            max_length = 0
            for lane in range(lane_count):
                head_length = min(max(ends[lane] - starts[lane], 1), 2)
                head = _load_last_word(data, min(starts[lane] + 2, ends[lane])) >> np.uint64(64 - 8 * head_length)
                is_negative = head & np.uint64(0xFF) == _MINUS
                negatives[lane], first_digits[lane] = is_negative, head >> np.uint64(8 * is_negative) & np.uint64(0xFF)
                lengths[lane] = ends[lane] - starts[lane] - is_negative
                values[lane], point_counts[lane], fraction_lengths[lane] = 0, 0, 0
                max_length = max(max_length, lengths[lane])
            # The last word ends with its text, and `tail_length` bytes of the text follow this one.
            for word_index in range((min(max_length, MAX_CELL_BYTES) - 1) // WORD_BYTES, -1, -1):
                tail_length = word_index * WORD_BYTES
                for lane in range(lane_count):
                    word = _load_last_word(data, ends[lane] - tail_length)
                    byte_count = min(max(lengths[lane] - tail_length, 0), WORD_BYTES)
                    values[lane], count, length = _append_word(values[lane], word, byte_count, point)
                    point_counts[lane] += np.int64(count)
                    fraction_lengths[lane] += np.int64(length) + tail_length if count else 0
            is_all_plain = True
            for lane in range(lane_count):
                decimal_places, cell = fraction_lengths[lane], first_cell + lane
                integer_length = lengths[lane] - decimal_places - point_counts[lane]
                is_plain = (integer_length == 1) | ((integer_length > 1) & (first_digits[lane] != _ZERO))
                is_plain &= (point_counts[lane] == (decimal_places > 0)) & ((values[lane] != 0) | (not negatives[lane]))
                is_plain &= lengths[lane] + negatives[lane] <= MAX_CELL_BYTES
                magnitudes[cell], exponents[cell] = _strip_zeros(values[lane], -decimal_places)
                signs[cell], styles[cell] = negatives[lane], decimal_places if is_plain else UNPARSED
                is_all_plain &= is_plain
            for lane in range(0 if is_all_plain else lane_count):
                cell = first_cell + lane
                if styles[cell] == UNPARSED:
                    result = _parse_irregular(point, data, starts[lane], ends[lane])
                    magnitudes[cell], exponents[cell], signs[cell], styles[cell] = result
    return 0


def scale_decimals(
    row_count: int,
    column_count: int,
    max_digits: int,
    magnitudes: NDArray[np.int64],
    exponents: NDArray[np.int16],
    signs: NDArray[np.uint8],
    decimal_places: NDArray[np.int64],
    max_magnitudes: NDArray[np.int64],
) -> int:
    """Replace the `magnitudes` of each column with the values of an `ExactVector`, and write its other two properties.

    A column is left unchanged, with -1 for its `decimal_places`, unless its largest magnitude and its exponents prove
    that no scaled value has more than `max_digits` digits.
    """
    for column in range(column_count):
        cells = range(column * row_count, (column + 1) * row_count)
        max_unscaled, min_exponent, max_exponent = np.uint64(0), 0, 0
        for cell in cells:
            max_unscaled = max(max_unscaled, np.uint64(magnitudes[cell]))
            min_exponent, max_exponent = min(min_exponent, exponents[cell]), max(max_exponent, exponents[cell])
        spare_digits = max_digits - (max_exponent - min_exponent)
        decimal_places[column], max_magnitude = -1, 0
        if spare_digits > 0 and max_unscaled < _POWERS_OF_TEN[spare_digits]:
            for cell in cells:
                magnitude = magnitudes[cell] * np.int64(_POWERS_OF_TEN[np.uint64(exponents[cell] - min_exponent)])
                magnitudes[cell] = -magnitude if signs[cell] else magnitude
                max_magnitude = max(max_magnitude, magnitude)
            decimal_places[column] = -min_exponent
        max_magnitudes[column] = max_magnitude
    return 0


def format_plain_decimals(
    row_count: int,
    point: int,
    offsets: NDArray[np.int32],
    data: NDArray[np.uint8],
    magnitudes: NDArray[np.uint64],
    exponents: NDArray[np.int16],
    signs: NDArray[np.uint8],
    styles: NDArray[np.int8],
) -> int:
    """Write the text of each value, or none for a negative style. `data` has MAX_CELL_BYTES for each row."""
    end = 0
    for row in range(row_count):
        decimal_places = styles[row]
        if decimal_places >= 0:
            digits = magnitudes[row]
            for _ in range(exponents[row] + decimal_places):
                digits *= _TEN
            for _ in range(-exponents[row] - decimal_places):
                digits //= _TEN
            digit_count, remainder = 1, digits
            while remainder >= _TEN:
                digit_count, remainder = digit_count + 1, remainder // _TEN
            digit_count = max(digit_count, decimal_places + 1)
            data[end] = _MINUS  # A digit overwrites it unless the value is negative.
            end += (signs[row] != 0) + digit_count + (decimal_places > 0)
            index = end
            for position in range(1, digit_count + 1):
                index -= 1
                data[index], digits = np.uint8(digits % _TEN) + _ZERO, digits // _TEN
                if position == decimal_places:
                    index -= 1
                    data[index] = point
        offsets[row + 1] = end
    return 0
