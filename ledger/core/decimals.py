"""Exact decimals: parsing arguments, converting to and from scaled integers, and formatting without an exponent."""

from __future__ import annotations

import re
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal, Inexact
from typing import TYPE_CHECKING

from ledger.errors import InputError, Parameter

if TYPE_CHECKING:
    from ledger.options import Number

# Decimal's operators round to 28 digits. Use this context's add, subtract and multiply instead.
EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN, traps=[Inexact])

# Enough digits for any float64, so that any score can be a threshold.
MAX_ARGUMENT_DIGITS = 400
_NUMBER_PATTERN = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,9})?")


def parse_decimal(value: Number, parameter: str) -> Decimal:
    """Return the argument `value` as an exact decimal.

    Args:
        value: A number or its text. A float is read from its shortest representation, so 0.1 is exactly one tenth.
        parameter: The name of the parameter that received `value`, for the error message.

    Raises:
        InputError: `value` is not a finite number, or has more than `MAX_ARGUMENT_DIGITS` digits on either side of
            the decimal point.
    """
    text = str(value).strip().replace("−", "-")
    if not _NUMBER_PATTERN.fullmatch(text):
        raise InputError(
            (Parameter(parameter), f' must be a number written with a decimal point, such as 0.1, got "{text[:40]}".'),
            code="not_a_number",
        )
    number = Decimal(text).normalize(EXACT)
    if max(number.adjusted(), count_decimal_places(number)) > MAX_ARGUMENT_DIGITS:
        raise InputError(
            (
                Parameter(parameter),
                f" must have at most {MAX_ARGUMENT_DIGITS} digits before and after the decimal point, got ",
                f'"{text[:40]}".',
            )
        )
    return number


def count_decimal_places(number: Decimal) -> int:
    """Return the minimum number of decimal places that represent `number` exactly."""
    return max(0, -int(number.normalize(EXACT).as_tuple().exponent))


def from_scaled_int(scaled_value: int, decimal_places: int) -> Decimal:
    """Return `scaled_value` / 10**`decimal_places`, exactly."""
    return Decimal(scaled_value).scaleb(-decimal_places, EXACT)


def to_scaled_int(number: Decimal, decimal_places: int) -> int:
    """Return the floor of `number` × 10**`decimal_places`."""
    numerator, denominator = number.scaleb(decimal_places, EXACT).as_integer_ratio()
    return numerator // denominator


def format_decimal(number: Decimal) -> str:
    """Return the canonical text of `number`: no exponent, no trailing zero, no negative zero."""
    return format(number.normalize(EXACT), "f") if number else "0"
