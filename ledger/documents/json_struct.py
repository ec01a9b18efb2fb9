"""The base class of all documents, and their conversion to and from JSON values."""

import json
import math
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cache
from typing import Any, get_args

import msgspec
from msgspec import UNSET, Struct
from msgspec.structs import astuple

from ledger.core.decimals import format_decimal

# A value as `json.loads` returns it. Callers index into it freely, so it is not a recursive union.
type JsonValue = Any
# A date in the ledger's time zone, such as "2027-03-31", and a time in UTC, such as "2027-03-31T21:30:00Z".
type IsoDate = str
type IsoTimestamp = str


class JsonAccess:
    """Read access by JSON key: `document.key` is the typed value, and `document["key"]` is the JSON value."""

    __slots__ = ()

    def to_dict(self) -> dict[str, JsonValue]:
        """Return the JSON object, in which decimals are strings."""
        values: dict[str, JsonValue] = json.loads(encode_json(self))
        return values

    def __eq__(self, other: object) -> bool:
        if isinstance(self, Struct) and type(other) is type(self):
            return astuple(self) == astuple(other)
        if isinstance(other, JsonAccess):
            other = other.to_dict()
        return isinstance(other, dict) and self.to_dict() == other

    def __ne__(self, other: object) -> bool:
        return not self == other


class JsonStruct(JsonAccess, Struct, frozen=True, eq=False, omit_defaults=True):
    """A document or a part of one. Its attribute names are its JSON keys.

    A field without a default is always in the JSON, also when it is null. A field with the default None is an optional
    key, which is left out when it is None. In a class with `omit_defaults=False` every key is present, and a default
    only serves to decode an issued report that lacks the key.
    """

    def _get_fields_by_key(self) -> dict[str, object]:
        fields, config = _get_encoded_fields(self), self.__struct_config__
        for key, default in zip(
            reversed(self.__struct_encode_fields__), reversed(self.__struct_defaults__), strict=False
        ):
            if config.omit_defaults and default is None and fields[key] is None:
                del fields[key]
        return {config.tag_field: config.tag, **fields} if config.tag_field else fields

    def __getitem__(self, key: str) -> JsonValue:
        return json.loads(encode_json(self._get_fields_by_key()[key]))

    def __iter__(self) -> Iterator[str]:
        return iter(self._get_fields_by_key())


class JsonMap[V](JsonAccess):
    """A JSON object whose keys are data, such as package names. Its values can be read as attributes."""

    __slots__ = ("_values",)

    def __init__(self, values: Mapping[str, V]) -> None:
        self._values = values

    def __getattr__(self, key: str) -> V:
        if key.startswith("_") or key not in self._values:
            raise AttributeError(key)
        value: V = wrap_stored(self._values[key])
        return value

    def get(self, key: str) -> V | None:
        """Return the typed value of `key`, or None if there is none."""
        return self._values.get(key)

    def iter_items(self) -> Iterator[tuple[str, V]]:
        """Yield the keys with their typed values. A method named `items` would hide the stored key of that name."""
        return iter(self._values.items())

    def to_dict(self) -> dict[str, JsonValue]:
        return {key: to_json_value(value) for key, value in self._values.items()}

    def __getitem__(self, key: str) -> JsonValue:
        return to_json_value(self._values[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._values]

    def __repr__(self) -> str:
        return repr(self.to_dict())


def _get_encoded_fields(stored: Struct) -> dict[str, object]:
    """Return the fields of `stored` by key. One that its format did not have yet is None."""
    values = (None if value is UNSET else value for value in astuple(stored))
    return dict(zip(stored.__struct_encode_fields__, values, strict=True))


def wrap_stored(value: object) -> Any:
    """Return the stored `value` as a document attribute: its JSON value, but with Decimals and with `JsonMap`s."""
    if isinstance(value, JsonAccess):
        return value
    if isinstance(value, Decimal):
        return normalize_decimal(value)
    if isinstance(value, Struct):
        return JsonMap(_get_encoded_fields(value))
    if isinstance(value, dict):
        return JsonMap(value)
    return [wrap_stored(item) for item in value] if isinstance(value, tuple | list) else to_json_value(value)


def to_iso_timestamp(timestamp: datetime) -> IsoTimestamp:
    return timestamp.astimezone(UTC).isoformat().replace("+00:00", "Z")


def to_json_value(value: Any) -> JsonValue:
    """Return `value` as strict JSON data.

    A stored Struct gets its stored keys and, unlike in an entry, also the fields that are at their defaults.
    A float that is not finite becomes None.
    """
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Decimal):
        return format_decimal(value)
    if isinstance(value, datetime):
        return to_iso_timestamp(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, JsonAccess):
        return value.to_dict()
    if isinstance(value, Struct):
        value = _get_encoded_fields(value)
    if isinstance(value, dict):
        return {key: to_json_value(item) for key, item in value.items()}
    return [to_json_value(item) for item in value]


def encode_json(document: object) -> str:
    """Return `document` as one line of ASCII, which means the same in any encoding and cannot control a terminal."""
    # msgspec's own encoder writes Decimals with exponents, does not escape non-ASCII text and rejects the lone
    # surrogates of undecodable file names.
    values = msgspec.to_builtins(document, builtin_types=(Decimal,), enc_hook=to_json_value)
    return json.dumps(values, allow_nan=False, check_circular=False, default=cache(format_decimal))


def from_json_value[T](value: JsonValue, document_type: type[T]) -> T:
    """Return the JSON `value` as a `document_type`. Raises `msgspec.ValidationError` if it does not match."""
    return msgspec.convert(value, document_type, dec_hook=_decode_json_map)


def _decode_json_map(map_type: Any, value: JsonValue) -> JsonMap[Any]:
    (value_type,) = get_args(map_type)
    return JsonMap({key: from_json_value(item, value_type) for key, item in dict(value).items()})


def convert_stored[T](stored: object, document_type: type[T]) -> T:
    """Return the `stored` value as a `document_type` whose fields are its stored keys."""
    return from_json_value(to_json_value(stored), document_type)


def convert_optional[T](stored: object | None, document_type: type[T]) -> T | None:
    """Return `convert_stored(stored, document_type)`, or None if `stored` is None."""
    return None if stored is None else convert_stored(stored, document_type)


def normalize_decimal(number: Decimal) -> Decimal:
    """Return `number` with the digits of its JSON string: no trailing zero after the point, no positive exponent."""
    return Decimal(format_decimal(number))
