"""Encodes parameters as type-tagged JSON, with no floats, big integers or secrets. Imports no numeric library.

None, booleans, small integers, ordinary strings and lists encode as themselves. Any other value becomes an object with
a "type" tag. `typed_json_decoder` is the inverse.
"""

import dataclasses
import inspect
import json
import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import lru_cache, partial
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any, TypeAlias

from ledger.core.redaction import REDACTED, is_secret_name, redact_secrets
from ledger.schema.training_metadata import TypedValue

ArrayEncoder: TypeAlias = Callable[[Any], TypedValue]

MAX_DEPTH = 40
_SAFE_INTEGER_LIMIT = 2**53
_MAX_INT_STR_DIGITS = 4300  # Python's default limit for conversions between int and str.
_CENTROID_PARAMETERS = ("init", "means_init")  # Users often copy these from their data rows.

_UNSTORABLE_CHARACTER = re.compile("[\0\ud800-\udfff]")
_OPTION = re.compile(r"--?[A-Za-z][\w.-]*")
_NAME = re.compile(r"[\w.-]{1,100}:?")
# In these scikit-learn parameters a string names a step, a column, a class or a term, never a credential.
_NAME_LIST_PARAMETERS = frozenset(
    "steps transformers transformer_list transformer_weights estimators categories categorical_features "  # noqa: SIM905
    "class_weight monotonic_cst stop_words vocabulary".split()
)

_is_secret_name = lru_cache(maxsize=4096)(is_secret_name)


def encode_typed(value: object, *, encode_array: ArrayEncoder | None = None, redact: bool = True) -> TypedValue:
    """Return `value` as typed JSON.

    Args:
        value: Any object. One that cannot be reconstructed is recorded by name, with `"rebuildable": false`.
        encode_array: Returns the placeholder for an array. By default an array's items are written inline.
        redact: Whether to omit values under secret-like keys, and passwords inside strings.
    """
    return _Encoder(encode_array, redact).encode(value)


def encode_typed_fields(
    values: Mapping[str, object], *, encode_array: ArrayEncoder | None = None
) -> dict[str, TypedValue]:
    """Return `values` with its keys and values redacted, and every value encoded as by `encode_typed`."""
    return _Encoder(encode_array, redact=True).encode_fields(values)


def contains_secret(value: object) -> bool:
    """Return whether `encode_typed` would redact any part of `value`."""
    encoder = _Encoder(lambda array: True, redact=True)
    encoder.encode(value)
    return encoder.redaction_count > 0


def to_display_json(typed: TypedValue) -> Any:
    """Return `typed` as strict JSON without type tags. A tuple, a set or an array becomes a list.

    A value that JSON has no type for becomes its Python notation, such as "range(2, 10, 2)".
    """
    if isinstance(typed, list):
        return [to_display_json(item) for item in typed]
    if not isinstance(typed, dict):
        return typed
    match typed:
        case {"type": "float", "value": text}:
            return float(text) if math.isfinite(float(text)) else text
        case {"type": "int", "value": text}:
            return int(text) if len(text) <= _MAX_INT_STR_DIGITS else text
        case {"type": "dict", "items": pairs}:
            return _to_display_mapping(pairs)
        case {"class": name, "params": params}:
            return {"class": name, "params": {key: to_display_json(value) for key, value in params.items()}}
        case {"type": "secret"}:
            return REDACTED
        case {"type": "range" | "slice" as name, "items": items}:
            return _format_call(name, to_display_json(items))
        case {"type": "distribution", "name": name, "args": args, "keywords": keywords}:
            return _format_call(name, to_display_json(args), to_display_json(keywords))
        case {"type": "scorer", "function": function, "keywords": keywords}:
            return _format_call("make_scorer", [to_display_json(function)], to_display_json(keywords))
        case {"type": "bytes", "value": text}:
            return repr(redact_secrets(bytes.fromhex(text).decode("latin-1")).encode("latin-1"))
        case {"type": "object", "name": name}:
            return f"<{name} object>"
        case {"value": payload} | {"items": payload} | {"name": payload}:
            return to_display_json(payload)
    return {key: value for key, value in typed.items() if key != "type"}


def get_qualified_name(definition: Any) -> str:
    """Return the import path of the class or function `definition`.

    For scikit-learn this is the public path, because its private modules move between releases.
    """
    module = str(getattr(definition, "__module__", None))
    name = getattr(definition, "__qualname__", None) or definition.__name__
    public_module = module.split("._")[0]
    if module.startswith("sklearn.") and getattr(sys.modules.get(public_module), name, None) is definition:
        module = public_module
    return f"{module}.{name}"


def get_constructor_params(value: Any) -> dict[str, Any] | None:
    """Return the constructor arguments of `value` if it is an estimator or a scikit-learn helper such as KFold."""
    if isinstance(value, type):
        return None
    if hasattr(type(value), "get_params"):
        try:
            return dict(value.get_params(deep=False))
        except (TypeError, AttributeError):
            return None
    if type(value).__module__.startswith("sklearn.") and hasattr(value, "__dict__"):
        state = vars(value) | vars(value).get("cvargs", {})
        names = list(inspect.signature(type(value)).parameters)
        return {name: state[name] for name in names} if state.keys() >= set(names) else None
    return None


def get_distribution_name(value: Any) -> str | None:
    """Return the import path of the distribution if `value` is a frozen one of `scipy.stats`, such as uniform(0, 1)."""
    if not type(value).__module__.startswith("scipy.stats") or not hasattr(value, "kwds"):
        return None
    name = str(value.dist.name)
    return f"scipy.stats.{name}" if type(getattr(sys.modules["scipy.stats"], name, None)) is type(value.dist) else None


def _is_secret_key(key: object) -> bool:
    if isinstance(key, bytes):
        key = key.decode("latin-1")
    return isinstance(key, str) and _is_secret_name(key)


def _introduces_secret(items: Sequence[Any], index: int) -> bool:
    """Return whether the item after `index` is a secret: the value of an option, or of a (name, value) pair."""
    name, value = (item.decode("latin-1") if isinstance(item, bytes) else item for item in items[index : index + 2])
    if not isinstance(name, str) or isinstance(value, bool | None) or not _NAME.fullmatch(name):
        return False
    if _OPTION.fullmatch(name):
        return _is_secret_name(name) and not (isinstance(value, str) and value.startswith("--"))
    return len(items) == 2 and not hasattr(value, "fit") and _is_secret_name(name)


def _format_call(name: str, args: Sequence[Any], keywords: Mapping[str, Any] = frozendict()) -> str:
    return f"{name}({', '.join([*map(repr, args), *(f'{key}={value!r}' for key, value in keywords.items())])})"


def _get_metadata_requests(estimator: Any) -> dict[str, dict[str, TypedValue]]:
    """Return the arguments of the `set_METHOD_request` calls on `estimator`, by method."""
    method_requests = getattr(getattr(estimator, "_metadata_request", None), "__dict__", {})
    return {
        method: {name: request.requests[name] for name in sorted(names)}
        for method, request in method_requests.items()
        if hasattr(request, "requests") and (names := getattr(request, "_explicit_requests", request.requests))
    }


def _to_display_mapping(typed_pairs: list[list[TypedValue]]) -> Any:
    pairs = [(to_display_json(key), to_display_json(value)) for key, value in typed_pairs]
    mapping = {key if isinstance(key, str) else json.dumps(key): value for key, value in pairs}
    # 1 and "1" are distinct keys in Python and collide in JSON.
    return mapping if len(mapping) == len(pairs) else [list(pair) for pair in pairs]


def _wrap_with_tag(tag: str, value: TypedValue) -> TypedValue:
    return {"type": tag, "value": value}


def _encode_by_name(tag: str, definition: Any) -> TypedValue:
    return {"type": tag, "name": get_qualified_name(definition), "rebuildable": False}


class _Encoder:
    def __init__(self, encode_array: ArrayEncoder | None, redact: bool) -> None:
        self._encode_array = encode_array
        self._redact = redact
        self._ancestor_ids: list[int] = []
        self._is_in_name_list = False
        self.redaction_count = 0

    def encode(self, value: Any) -> TypedValue:
        value_type = type(value)
        if value is None or value_type is bool:
            return value
        if value_type is float:
            return _wrap_with_tag("float", repr(value))
        if value_type is int:
            return value if abs(value) < _SAFE_INTEGER_LIMIT else _wrap_with_tag("int", str(Decimal(value)))
        if value_type is str:
            return self._encode_text(value)
        if id(value) in self._ancestor_ids or len(self._ancestor_ids) >= MAX_DEPTH:
            return _encode_by_name("object", value_type)
        self._ancestor_ids.append(id(value))
        try:
            return self._encode_numpy(value) or self._encode_standard_type(value)
        finally:
            self._ancestor_ids.pop()

    def encode_fields(self, fields: Mapping[str, Any], *, is_sklearn: bool = False) -> dict[str, TypedValue]:
        was_in_name_list, typed_fields = self._is_in_name_list, {}
        for key, value in fields.items():
            self._is_in_name_list = is_sklearn and key in _NAME_LIST_PARAMETERS
            if self._encode_array and key in _CENTROID_PARAMETERS and isinstance(value, list | tuple):
                typed = self._encode_secret() if self._redact and contains_secret(value) else self._encode_array(value)
            else:
                typed = self._encode_keyed_value(fields, key, value)
            typed_fields[self._redact_text(key).encode(errors="backslashreplace").decode().replace("\0", r"\x00")] = (
                typed
            )
        self._is_in_name_list = was_in_name_list
        return typed_fields

    @property
    def _redacts_by_name(self) -> bool:
        return self._redact and not self._is_in_name_list

    def _encode_secret(self) -> TypedValue:
        self.redaction_count += 1
        return {"type": "secret"}

    def _redact_text(self, text: str) -> str:
        redacted = redact_secrets(text) if self._redact else text
        self.redaction_count += redacted != text
        return redacted

    def _encode_items(self, items: Sequence[Any]) -> list[TypedValue]:
        redacts_by_name = self._redacts_by_name
        return [
            self._encode_secret()
            if redacts_by_name
            and index
            and isinstance(items[index - 1], str | bytes)
            and _introduces_secret(items, index - 1)
            else self.encode(item)
            for index, item in enumerate(items)
        ]

    def _encode_text(self, text: str) -> TypedValue:
        redacted = self._redact_text(text)
        typed: TypedValue = redacted
        if _UNSTORABLE_CHARACTER.search(redacted):
            typed = _wrap_with_tag("escaped", redacted.encode("unicode_escape").decode())
        return typed if redacted == text else _wrap_with_tag("redacted", typed)

    def _encode_keyed_value(self, fields: Mapping[Any, Any], key: object, value: Any) -> TypedValue:
        """Encode `value`, the item of `fields` under `key`. {"name": "password", "value": ...} is a pair too."""
        if self._redacts_by_name and not isinstance(value, bool | None):
            is_pair_value = isinstance(key, str) and key.lower() == "value"
            names = [fields.get(name) for name in ("name", "Name", "key", "Key")] if is_pair_value else [key]
            if any(map(_is_secret_key, names)):
                return self._encode_secret()
        return self.encode(value)

    def _has_secret_label(self, array: Any) -> bool:
        """Return whether a field name of `array`, or a label in its pandas index or columns, names a secret."""
        axes = [axis for axis in getattr(array, "axes", ()) if axis.dtype.kind == "O"]
        field_names = getattr(getattr(array, "dtype", None), "names", None) or ()
        return self._redacts_by_name and any(_is_secret_key(label) for axis in (*axes, field_names) for label in axis)

    def _encode_numpy(self, value: Any) -> TypedValue:
        """Encode a dtype, a NumPy scalar or an array-like `value`. Return None for any other."""
        np = sys.modules.get("numpy")  # No such value exists unless NumPy is already imported.
        if np is None or isinstance(value, type):
            return None
        if isinstance(value, np.dtype):
            return _wrap_with_tag("dtype", str(value))
        if isinstance(value, np.generic):
            needs_text = value.dtype.kind in "mM" or value.dtype == np.longdouble
            item = str(value) if needs_text else value.item()
            return {"type": "numpy", "dtype": value.dtype.str, "value": self.encode(item)}
        if not hasattr(type(value), "__array__"):
            return None
        if hasattr(value, "detach"):
            value = value.detach().cpu().tolist()
        if self._has_secret_label(value):
            return self._encode_secret()
        array = np.asanyarray(value)
        if self._encode_array:
            previous_count = self.redaction_count
            if self._redact and array.dtype.kind in "OSU":
                self.encode(array.tolist())
            return self._encode_array(value) if self.redaction_count == previous_count else self._encode_secret()
        items = self.encode((array.astype(str) if array.dtype.kind in "mM" else array).tolist())
        return {"type": "array", "dtype": array.dtype.str, "shape": list(array.shape), "items": items}

    def _encode_standard_type(self, value: Any) -> TypedValue:
        match value:
            case Enum():
                return {"type": "enum", "name": f"{get_qualified_name(type(value))}.{value.name}", "rebuildable": False}
            case str():
                return self._encode_text(str.__str__(value))
            case int() | float():
                return self.encode(int(value) if isinstance(value, int) else float(value))
            case list():
                return self._encode_items(value)
            case tuple() if not hasattr(value, "_fields"):
                return {"type": "tuple", "items": self._encode_items(value)}
            case set() | frozenset():
                tag = "set" if isinstance(value, set) else "frozenset"
                return {"type": tag, "items": sorted(map(self.encode, value), key=json.dumps)}
            case Mapping():
                pairs = [[self.encode(key), self._encode_keyed_value(value, key, item)] for key, item in value.items()]
                return {"type": "dict", "items": pairs}
            case range() | slice():
                return {"type": type(value).__name__, "items": self.encode([value.start, value.stop, value.step])}
            case Decimal() | Fraction() | complex() | timedelta():
                return _wrap_with_tag(type(value).__name__.lower(), str(value))
            case date() | time():
                return _wrap_with_tag(type(value).__name__.lower(), value.isoformat())
            case PurePath():
                return _wrap_with_tag("path", self._encode_text(str(value)))
            case bytes() | bytearray():
                text = value.decode("latin-1")
                return (
                    _wrap_with_tag("bytes", value.hex()) if self._redact_text(text) == text else self._encode_secret()
                )
        return self._encode_object(value)

    def _encode_object(self, value: Any) -> TypedValue:
        if name := get_distribution_name(value):
            args, keywords = self.encode(value.args), self.encode(value.kwds)
            return {"type": "distribution", "name": name, "args": args, "keywords": keywords}
        if get_qualified_name(type(value)) == "sklearn.metrics._scorer._Scorer":
            keywords = {"response_method": value._response_method, "greater_is_better": value._sign > 0}
            function, keywords = self.encode(value._score_func), self.encode(keywords | value._kwargs)
            typed = {"type": "scorer", "function": function, "keywords": keywords}
            return typed | ({"requests": requests} if (requests := _get_metadata_requests(value)) else {})
        if isinstance(value, type) or (callable(value) and isinstance(getattr(value, "__name__", None), str)):
            return _encode_by_name("callable", value)
        if (params := get_constructor_params(value)) is not None:
            name = get_qualified_name(type(value))
            typed_params = self.encode_fields(params, is_sklearn=name.startswith("sklearn."))
            typed = {"type": "estimator", "class": name, "params": typed_params}
            output = getattr(value, "_sklearn_output_config", {}).get("transform")
            settings = {"output": output, "requests": _get_metadata_requests(value)}
            return typed | {key: setting for key, setting in settings.items() if setting}
        if (fields := _get_config_fields(value)) is not None:
            name = get_qualified_name(type(value))
            return {"type": "object", "class": name, "params": self.encode_fields(fields), "rebuildable": False}
        return _encode_by_name("object", type(value))


def _get_config_fields(value: Any) -> dict[str, Any] | None:
    """Return the fields of `value` if it is a dataclass, a named tuple, a partial or a namespace."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, tuple):
        return dict(zip(getattr(value, "_fields"), value, strict=True))  # noqa: B009
    if isinstance(value, partial):
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    if isinstance(value, SimpleNamespace) or get_qualified_name(type(value)) == "argparse.Namespace":
        return dict(vars(value))
    return None
