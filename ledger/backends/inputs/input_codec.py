"""Serializes the X and y of a fit, preserving every dtype, column name and category.

A container becomes a tree of JSON nodes whose leaves name arrays. The keys of the nodes are part of the stored format.
"""

from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from ledger.backends.array_codec import PACKABLE_DTYPE_KINDS, Array, list_packed_buffers, unpack_arrays
from ledger.backends.typed_json import encode_typed
from ledger.backends.typed_json_decoder import decode_typed
from ledger.errors import EvidenceError, InputError, Parameter, UnavailableError

Node: TypeAlias = dict[str, Any]

_MASKED_ARRAY_TYPES = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)


def dump_inputs(X: object, y: object, ids: object = None) -> bytes:
    """Serialize `X` and `y`, either of which may be None, and any row `ids`. Equal inputs give equal bytes."""
    return b"".join(list_input_buffers(X, y, ids))


def list_input_buffers(X: object, y: object, ids: object = None) -> list[bytes | memoryview]:
    """Return the consecutive parts of `dump_inputs`, which may be views of `X` and `y`.

    Raises:
        InputError: `X` or `y` has an unsupported container or cell type.
    """
    encoder, nodes = _Encoder(), []
    for parameter, container in [("X", X), ("y", y), *([] if ids is None else [("id", ids)])]:
        try:
            nodes.append(encoder.encode_container(container))
        except (UnavailableError, TypeError, ValueError) as error:
            raise InputError(
                (
                    Parameter(parameter),
                    f" cannot be stored: {error}. Pass a NumPy array, a pandas DataFrame or Series, a SciPy sparse ",
                    "matrix or a list, containing numbers, text or dates.",
                )
            ) from error
    return list_packed_buffers(encoder.arrays, nodes)


def load_inputs(packed: bytes) -> tuple[Any, Any]:
    """Return the X and y that `dump_inputs` wrote to `packed`."""
    return load_identified_inputs(packed)[:2]


def load_identified_inputs(packed: bytes) -> tuple[Any, Any, Any]:
    """Return the X, the y and the identifiers, or None, that `dump_inputs` wrote to `packed`.

    Raises:
        EvidenceError: `packed` is malformed.
    """
    arrays, nodes = unpack_arrays(packed)
    try:
        X, y, *ids = map(_Decoder(arrays).decode_container, nodes)
    except (UnavailableError, TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        raise EvidenceError(f"The stored rows cannot be read: {error}. Use another copy of the record.") from error
    return X, y, ids[0] if ids else None


def to_id_array(ids: Any, X: Any) -> Array | None:
    """Return `ids` as an array of text, or raise InputError unless it is None or has one value for each row of `X`."""
    if ids is None:
        return None
    values = np.asarray(ids, dtype=object)
    row_shape = X.shape[:1] if hasattr(X, "shape") else (len(X),) if isinstance(X, list | tuple) else None
    if values.shape != row_shape:
        raise InputError(
            (Parameter("id"), f" must have one identifier for each row of X, got the shape {values.shape}.")
        )
    texts = np.array([str(value).strip() for value in values], dtype=object)
    if (missing_mask := pd.isna(values) | (texts == "")).any():
        raise InputError((Parameter("id"), f" has no identifier in row {missing_mask.argmax() + 1}. Add one."))
    return texts


def _encode_cell(value: object) -> Any:
    typed = encode_typed(value, redact=False)
    if isinstance(typed, dict | list):
        decode_typed(typed)  # Raises at write time for a value that could not be read back.
    return typed


class _Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def encode_container(self, X: Any) -> Node | None:
        if X is None:
            return None
        if isinstance(X, pd.DataFrame):
            columns = [self._encode_values(column) for _, column in X.items()]
            names, index = self._encode_index(X.columns), self._encode_index(X.index)
            return {"kind": "frame", "names": names, "index": index, "columns": columns}
        if isinstance(X, pd.Series):
            name, index = _encode_cell(X.name), self._encode_index(X.index)
            return {"kind": "series", "name": name, "index": index, "values": self._encode_values(X)}
        if sparse.issparse(X):
            csr = X.tocsr()
            parts = [self._add_array(array) for array in (csr.data, csr.indices, csr.indptr)]
            return {"kind": "sparse", "matrix": sparse.isspmatrix(X), "shape": list(map(int, X.shape)), "parts": parts}
        if isinstance(X, list | tuple | range):
            return {"kind": "list", "values": self._encode_values(np.array(X, dtype=object))}
        if isinstance(X, np.ndarray | pd.Index | pd.api.extensions.ExtensionArray) and not np.ma.isMaskedArray(X):
            return {"kind": "array", "values": self._encode_values(X)}
        raise TypeError(f"the type {type(X).__name__} is not supported")

    def _add_array(self, array: Array) -> str:
        """Register `array` and return its name. Names are sequential, so the order of calls is part of the format."""
        name = str(len(self.arrays))
        self.arrays[name] = array
        return name

    def _encode_index(self, index: Any) -> Node:
        names = _encode_cell(list(index.names))
        if isinstance(index, pd.RangeIndex):
            return {"names": names, "range": [index.start, index.stop, index.step]}
        levels = [self._encode_values(index.get_level_values(level)) for level in range(index.nlevels)]
        return {"names": names, "levels": levels}

    def _encode_values(self, values: Any) -> Node:
        dtype = values.dtype
        if isinstance(dtype, np.dtype):
            if dtype.kind in PACKABLE_DTYPE_KINDS:
                return {"plain": self._add_array(np.asarray(values))}
            return self._encode_objects(np.asarray(values))
        array = getattr(values, "array", values)
        if isinstance(dtype, pd.CategoricalDtype):
            return {
                "codes": self._add_array(array.codes),
                "categories": self._encode_values(dtype.categories),
                "ordered": dtype.ordered,
            }
        node = {"dtype": str(dtype)}
        pd.api.types.pandas_dtype(node["dtype"])  # Raises for a dtype that cannot be parsed from its name.
        if isinstance(dtype, pd.DatetimeTZDtype):
            return node | {"utc": self._add_array(array.tz_convert(None).to_numpy())}
        if isinstance(dtype, pd.IntervalDtype):
            return {"closed": array.closed, "ends": [self._encode_values(array.left), self._encode_values(array.right)]}
        if isinstance(dtype, pd.PeriodDtype):
            return node | {"ordinals": self._add_array(array.asi8)}
        if isinstance(array, _MASKED_ARRAY_TYPES):
            return node | {
                "filled": self._add_array(array.to_numpy(dtype.numpy_dtype, na_value=0)),
                "mask": self._add_array(array.isna()),
            }
        if isinstance(array, pd.arrays.ArrowExtensionArray):
            codes, unique_values = array.factorize()
            return node | {
                "codes": self._add_array(codes.astype(np.int32)),
                "distinct": self._encode_objects(unique_values.astype(object)),
            }
        return node | {"cells": self._encode_objects(np.asarray(array, dtype=object))}

    def _encode_objects(self, array: Any) -> Node:
        if array.dtype != object:
            raise TypeError(f"the dtype {array.dtype} is not supported")
        cells = array.ravel().tolist()
        cell_types = set(map(type, cells))
        if cell_types in ({float}, {int}, {bool}) and (unboxed := np.array(cells)).dtype == type(cells[0]):
            return {"boxed": self._add_array(unboxed.reshape(array.shape))}
        # 1, 1.0 and True compare equal, and NaN differs from itself, so only a string can be its own key.
        keys = cells
        if cell_types != {str}:
            keys = [cell if type(cell) is str else (repr(_encode_cell(cell)),) for cell in cells]
        unique_cells = dict(zip(keys, cells, strict=True))
        code_by_key = {key: code for code, key in enumerate(unique_cells)}
        codes = np.fromiter(map(code_by_key.__getitem__, keys), np.int32, len(keys)).reshape(array.shape)
        return {"codes": self._add_array(codes), "objects": list(map(_encode_cell, unique_cells.values()))}


class _Decoder:
    def __init__(self, arrays: dict[str, Array]) -> None:
        self._arrays = arrays

    def decode_container(self, node: Node | None) -> Any:
        if node is None:
            return None
        if node["kind"] == "frame":
            frame = pd.DataFrame(dict(enumerate(map(self._decode_series, node["columns"]))))
            return frame.set_axis(self._decode_index(node["names"]), axis=1).set_axis(self._decode_index(node["index"]))
        if node["kind"] == "series":
            series = self._decode_series(node["values"])
            return series.set_axis(self._decode_index(node["index"])).rename(decode_typed(node["name"]))
        if node["kind"] == "sparse":
            constructor = sparse.csr_matrix if node["matrix"] else sparse.csr_array
            csr = constructor(tuple(self._arrays[name] for name in node["parts"]), shape=tuple(node["shape"]))
            csr.check_format()
            return csr
        values = self._decode_values(node["values"])
        return values.tolist() if node["kind"] == "list" else values

    def _decode_series(self, node: Node) -> Any:
        values = self._decode_values(node)
        return pd.Series(values, dtype=values.dtype, copy=False)

    def _decode_index(self, node: Node) -> Any:
        if "range" in node:
            index: Any = pd.RangeIndex(*node["range"])
        else:
            levels = [pd.Index(level, dtype=level.dtype) for level in map(self._decode_series, node["levels"])]
            index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
        return index.set_names(decode_typed(node["names"]))

    def _decode_values(self, node: Node) -> Any:
        arrays: dict[str, Any] = self._arrays
        match node:
            case {"plain": name}:
                return arrays[name]
            case {"boxed": name}:
                return arrays[name].astype(object)
            case {"objects": unique_cells, "codes": codes}:
                return np.fromiter(decode_typed(unique_cells), object, len(unique_cells))[arrays[codes]]
            case {"categories": categories, "codes": codes}:
                return pd.Categorical.from_codes(
                    arrays[codes], self._decode_series(categories), ordered=node["ordered"]
                )
            case {"ends": [left, right], "closed": closed}:
                return pd.arrays.IntervalArray.from_arrays(
                    self._decode_values(left), self._decode_values(right), closed
                )
            case {"ordinals": name}:
                return pd.arrays.PeriodArray(arrays[name], dtype=node["dtype"])
            case {"utc": name}:
                return pd.Series(arrays[name]).dt.tz_localize("UTC").astype(node["dtype"]).array
            case {"filled": name, "mask": mask}:
                return pd.Series(arrays[name], dtype=node["dtype"]).mask(arrays[mask]).array
            case {"distinct": unique_node, "codes": codes}:
                unique_values = pd.array(self._decode_values(unique_node), dtype=node["dtype"])
                return unique_values.take(arrays[codes], allow_fill=True)
        return pd.array(self._decode_values(node["cells"]), dtype=node["dtype"])
