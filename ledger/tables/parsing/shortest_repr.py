"""The digits of `repr` for an array of floats, by arithmetic. Formatting each float takes several times as long."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.core.vectors import Floats, Mask

_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(23)])
_VELTKAMP_FACTOR = 2.0**27 + 1
# The arithmetic below has an error of about 1e-14, so a comparison within this tolerance counts as unproved.
_TOLERANCE = 1e-9


def _split_floats(numbers: Floats) -> tuple[Floats, Floats]:
    """Split `numbers` into high and low halves of 26 bits, whose products are exact (Veltkamp's splitting)."""
    scaled = numbers * _VELTKAMP_FACTOR
    high = scaled - (scaled - numbers)
    return high, numbers - high


def compute_shortest_digits(numbers: Floats) -> tuple[NDArray[np.int64], NDArray[Any], Mask]:
    """Return the shortest decimal of each of `abs(numbers)` as magnitude × 10**exponent.

    Returns:
        The magnitudes, which may have trailing zeros; the exponents; and a mask of the results that are proved. The
        caller must convert the other numbers by formatting them.
    """
    values = np.abs(numbers)
    in_range_mask = (values >= 1e-5) & (values < 1e15)
    values[~in_range_mask] = 1
    decimal_places = 16 - np.floor(np.log10(values)).astype(np.intp)
    scales = _POWERS_OF_TEN.take(decimal_places)

    # Dekker's product: value × scale is exactly `integers + residuals`, a number with 17 digits before its point.
    products = values * scales
    (value_high, value_low), (scale_high, scale_low) = _split_floats(values), _split_floats(scales)
    residuals = (
        value_high * scale_high - products + value_high * scale_low + value_low * scale_high + value_low * scale_low
    )
    integers = products.astype(np.int64)
    hundreds = integers // 100 * 100
    residuals += integers - hundreds

    # A decimal rounds to the float if it is within half an ulp. At a power of two, the ulps above and below differ.
    mantissas, binary_exponents = np.frexp(values)
    half_ulps = np.ldexp(scales, binary_exponents - 54)
    proved_mask = in_range_mask & (mantissas != 0.5) & (products > 1e16) & (products < 1e17)
    last_digits = np.rint(residuals)
    proved_mask &= np.abs(residuals - last_digits) < 0.5 - _TOLERANCE
    for step in (10, 100):
        nearest = np.rint(residuals / step) * step
        distances = np.abs(residuals - nearest)
        proved_mask &= (np.abs(distances - half_ulps) > _TOLERANCE) & (distances < step / 2 - _TOLERANCE)
        last_digits += (nearest - last_digits) * (distances < half_ulps)
    return (hundreds + last_digits.astype(np.int64)) * in_range_mask, -decimal_places, proved_mask | (numbers == 0)
