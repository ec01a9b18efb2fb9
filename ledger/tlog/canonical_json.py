"""RFC 8785 JSON without floats: every number other than an integer below 2**53 is encoded as a string."""

from collections.abc import Callable
from decimal import Decimal
from operator import eq
from typing import Any

import msgspec
import rfc8785

from ledger.core.decimals import format_decimal
from ledger.errors import InputError

_SAFE_INTEGER_LIMIT = 2**53


def _reject_float(text: str) -> None:
    raise ValueError(text)


# Much faster than rfc8785, and differs from it only in the order of keys outside the Basic Multilingual Plane.
_SORTED_ENCODER = msgspec.json.Encoder(order="sorted")
_UNTYPED_DECODER = msgspec.json.Decoder(float_hook=_reject_float)

# Finds, by substring search, the bytes for which the fast encoder is not enough: an integer of 16 digits,
# which may exceed the limit, or the first byte of a character outside the Basic Multilingual Plane.
_BYTE_CLASSES = bytes.maketrans(b"123456789,[-\xf1\xf2\xf3\xf4", b"000000000:::\xf0\xf0\xf0\xf0")
_LONG_INTEGER = b":" + b"0" * 16
_SUPPLEMENTARY_CHARACTER = 0xF0


def encode_canonical(value: object) -> bytes:
    """Return the canonical JSON of `value`. A Struct field is written, and sorted, under its encoded name.

    Raises:
        InputError: `value` contains an unpaired surrogate, or an integer of magnitude 2**53 or more.
    """
    try:
        json_value = _convert_numbers(msgspec.to_builtins(value, builtin_types=(Decimal,)))
        return data if (data := _SORTED_ENCODER.encode(json_value)).isascii() else rfc8785.dumps(json_value)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"The value cannot be recorded: {error}. Use valid Unicode text and integers below 2**53."
        ) from None


def _convert_numbers(value: Any) -> Any:
    """Return `value` with every Decimal and float replaced by its text. Raises OverflowError for a large integer."""
    value_type = type(value)
    if value_type is dict:
        return {key: item if type(item) is str else _convert_numbers(item) for key, item in value.items()}
    if value_type is list or value_type is tuple:
        return list(map(_convert_numbers, value))
    if value_type is int and abs(value) >= _SAFE_INTEGER_LIMIT:
        raise OverflowError("an integer is too large")
    return format_decimal(value) if value_type is Decimal else repr(value) if value_type is float else value


def is_canonical(data: bytes) -> bool:
    """Return whether `data` is the canonical encoding of its value.

    Any other encoding, such as one with a duplicate key, could be parsed differently by SQL and by Python.
    """
    return _are_reproduced([data], encode_canonical if _needs_full_encoder(data) else _SORTED_ENCODER.encode)


def are_canonical(documents: list[bytes]) -> bool:
    """Return whether each of `documents` is canonical, faster than a call of `is_canonical` for each."""
    if _needs_full_encoder(b":".join(documents)):
        return all(map(is_canonical, documents))
    return _are_reproduced(documents, _SORTED_ENCODER.encode)


def _needs_full_encoder(data: bytes) -> bool:
    byte_classes = (b":" + data).translate(_BYTE_CLASSES)
    return _LONG_INTEGER in byte_classes or _SUPPLEMENTARY_CHARACTER in byte_classes


def _are_reproduced(documents: list[bytes], encode: Callable[[Any], bytes]) -> bool:
    """Return whether `encode` gives each of `documents` again from its decoded value."""
    try:
        return all(map(eq, map(encode, map(_UNTYPED_DECODER.decode, documents)), documents, strict=True))
    except InputError, ValueError, msgspec.MsgspecError, RecursionError:
        return False
