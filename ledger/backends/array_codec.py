"""Deterministic serialization of named arrays. Reading one executes no code.

The format is the header length in 8 bytes, a JSON header, then the values of every array in C order, little-endian.
"""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ledger.errors import EvidenceError, InputError, Parameter
from ledger.schema.training_metadata import ArraySummary

Array: TypeAlias = NDArray[Any]

MAX_LISTED_WEIGHTS = 10_000
PACKABLE_DTYPE_KINDS = "biufcmMSU"
_FORMAT_VERSION = 1
_REAL_NUMBER_TYPES = int | float | Decimal | np.integer | np.floating
_MAX_DEPTH = 32
_LENGTH_PREFIX_BYTES = 8


def pack_arrays(arrays: Mapping[str, Array], metadata: Any = None) -> bytes:
    """Serialize `arrays`, with the JSON value `metadata` in the header. Equal values give equal bytes."""
    return b"".join(list_packed_buffers(arrays, metadata))


def list_packed_buffers(arrays: Mapping[str, Array], metadata: Any = None) -> list[bytes | memoryview]:
    """Return the consecutive parts of `pack_arrays`. They may be views of `arrays`, which spares a copy."""
    normalized = [np.asarray(array, array.dtype.newbyteorder("<"), order="C") for array in arrays.values()]
    descriptors = [[name, array.dtype.str, array.shape] for name, array in zip(arrays, normalized, strict=True)]
    header_fields = {"version": _FORMAT_VERSION, "about": metadata, "arrays": descriptors}
    header = json.dumps(header_fields, separators=(",", ":")).encode()
    buffers = (array.reshape(-1).view(np.uint8).data for array in normalized)
    return [len(header).to_bytes(_LENGTH_PREFIX_BYTES, "little") + header, *buffers]


def unpack_arrays(packed: bytes) -> tuple[dict[str, Array], Any]:
    """Return the arrays and the metadata that `pack_arrays` wrote to `packed`.

    Raises:
        EvidenceError: `packed` is malformed or has an unknown format version.
    """
    arrays = {}
    try:
        offset = _LENGTH_PREFIX_BYTES + int.from_bytes(packed[:_LENGTH_PREFIX_BYTES], "little")
        header = json.loads(packed[_LENGTH_PREFIX_BYTES:offset])
        if header["version"] != _FORMAT_VERSION:
            raise ValueError(f"format version {header['version']!r:.20} needs a newer trainledger")
        for name, dtype_name, shape in header["arrays"]:
            dtype = np.dtype(dtype_name)
            if dtype.kind not in PACKABLE_DTYPE_KINDS or min(shape, default=0) < 0:
                raise ValueError(f"array {name} has an unsupported dtype or a negative dimension")
            arrays[name] = np.frombuffer(packed, dtype, math.prod(shape), offset).reshape(shape).copy()
            offset += arrays[name].nbytes
        if offset != len(packed):
            raise ValueError(f"expected {offset:,} bytes, got {len(packed):,}")
        return arrays, header["about"]
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise EvidenceError(f"The stored arrays cannot be read: {error}. Use another copy of the record.") from error


def pack_weights(weights: object, parameter: str = "weights") -> tuple[ArraySummary, bytes]:
    """Serialize a copy of `weights`. Nested names are joined with dots, and a single array is named "weights".

    Args:
        weights: An array, a tensor, an object with `state_dict`, or a list, dict or iterator of those.
        parameter: The name under which the caller passed `weights`, for error messages.

    Returns:
        The shapes and digest for the entry, and the bytes for the blob.

    Raises:
        InputError: `weights` is empty or not numeric, or two of its arrays have the same name.
    """
    named_arrays = list(_iter_named_arrays(weights, "", 0, parameter))
    arrays = dict(named_arrays)
    if not any(array.size for array in arrays.values()):
        raise InputError((Parameter(parameter), " is empty. If it is an iterator, it may already be exhausted."))
    if len(arrays) < len(named_arrays):
        raise InputError(
            ("Two arrays in ", Parameter(parameter), " have the same name. Give every array a unique name.")
        )
    packed = pack_arrays(arrays)
    return ArraySummary(tuple(array.shape for array in arrays.values()), hashlib.sha256(packed).hexdigest()), packed


def unpack_weights(packed: bytes) -> dict[str, Array]:
    """Return the named arrays that `pack_weights` wrote to `packed`."""
    return unpack_arrays(packed)[0]


def to_decimal_vector(weights: object) -> tuple[Decimal, ...] | None:
    """Return `weights` as decimals if it is one finite real vector of 1 to `MAX_LISTED_WEIGHTS` numbers, else None.

    A number gets the shortest representation at its own precision, so a float32 0.1 becomes Decimal("0.1").
    """
    if isinstance(weights, list | tuple) and all(isinstance(item, _REAL_NUMBER_TYPES) for item in weights):
        vector: Any = weights
    else:
        vector = _to_numeric_array(weights) if _is_single_array(weights) else None
        if vector is None or vector.ndim != 1 or vector.dtype.kind == "c":
            return None
    if not 0 < len(vector) <= MAX_LISTED_WEIGHTS:
        return None
    decimals = tuple(Decimal(int(item) if isinstance(item, int | np.bool_) else str(item)) for item in vector)
    return decimals if all(decimal.is_finite() for decimal in decimals) else None


def _iter_named_arrays(value: Any, name: str, depth: int, parameter: str) -> Iterator[tuple[str, Array]]:
    if hasattr(value, "state_dict") and not isinstance(value, type):
        value = value.state_dict()
    if _is_single_array(value) and (array := _to_numeric_array(value)) is not None:
        yield name or "weights", array
    elif isinstance(value, Mapping | list | tuple | Iterator) and depth < _MAX_DEPTH:
        for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _iter_named_arrays(child, f"{name}.{key}" if name else str(key), depth + 1, parameter)
    else:
        location = f" at {name[:80]}" if name else ""
        raise InputError(
            (
                Parameter(parameter),
                f" must be numeric, got a {type(value).__name__}{location}. Pass a list of numbers, an array or ",
                "tensor, or a list or dict of them.",
            )
        )


def _is_single_array(value: object) -> bool:
    """Return whether `value` is one array. Nested lists of numbers are one array; a list of arrays is several."""
    for _ in range(_MAX_DEPTH):
        if not isinstance(value, list | tuple) or not value:
            break
        value = value[0]
        if getattr(value, "ndim", 0):
            return False
    return not isinstance(value, Mapping | Iterator)


def _to_numeric_array(value: Any) -> Array | None:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        # NumPy has no bfloat16; float32 represents every bfloat16 value exactly.
        value = (value.float() if "bfloat16" in str(getattr(value, "dtype", "")) else value).numpy()
    try:
        array = np.asarray(value)
        if array.dtype == object and all(isinstance(item, int | float | Decimal) for item in array.flat):
            array = array.astype(np.float64)
    except (ValueError, TypeError, OverflowError, RuntimeError):
        return None
    return array if array.dtype.kind in "biufc" else None
