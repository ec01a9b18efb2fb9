"""The layout of X: its container, column names and dtypes, without any values.

A model receives inference data in the layout that it was fitted on. The JSON keys are part of the stored format.
"""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
import pandas as pd
from scipy import sparse

from ledger.backends.array_codec import Array
from ledger.backends.inputs.arrow_inputs import convert_arrow_input
from ledger.backends.typed_json import encode_typed
from ledger.backends.typed_json_decoder import decode_typed
from ledger.errors import InputError, UnavailableError

# A sparse matrix above either limit is not converted to a dense table.
MAX_SPARSE_COLUMNS = 2000
MAX_SPARSE_CELLS = 20_000_000

_MISSING_VALUES: Mapping[str, object] = frozendict({"blank": "", "none": None, "nan": np.nan})
_BOOLEAN_VALUES: Mapping[str, float] = frozendict({"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0, "": np.nan})


class _ColumnLayout(TypedDict):
    dtype: str  # The dtype of the column.
    holds: str  # The dtype of its cells, which differs for a categorical or object column.
    blank: str  # How the training rows represented a missing cell: a key of _MISSING_VALUES.


def to_data_frame(X: Any) -> pd.DataFrame | None:
    """Return `X` as a DataFrame with string column names, or None if it is not tabular or is too large to densify.

    Unnamed columns are numbered from 1.
    """
    X = convert_arrow_input(X)
    if sparse.issparse(X) and X.shape[-1] <= MAX_SPARSE_COLUMNS and math.prod(X.shape) <= MAX_SPARSE_CELLS:
        X = X.toarray()
    if isinstance(X, pd.DataFrame):
        return X.infer_objects().set_axis([str(name) for name in X.columns], axis=1)
    if isinstance(X, pd.Series):
        return X.infer_objects().to_frame("1" if X.name is None else str(X.name))
    if not isinstance(X, np.ndarray | list | tuple):
        return None
    array = np.asarray(X, dtype=None if isinstance(X, np.ndarray) else object)
    if array.ndim not in (1, 2) or not array.size or not pd.api.types.is_scalar(array.flat[0]):
        return None
    frame = pd.DataFrame(array, copy=False).infer_objects()
    return frame.set_axis([str(index + 1) for index in range(frame.shape[1])], axis=1)


def dump_layout(X: Any) -> bytes:
    """Serialize the layout of `X`. The result contains no cell value and no category."""
    layout: dict[str, Any] = {"kind": "other"}
    if sparse.issparse(X):
        layout = {"kind": "sparse", "dtype": str(X.dtype), "width": int(X.shape[-1])}
    elif (inferred_frame := to_data_frame(X)) is not None:
        if isinstance(X, pd.DataFrame):
            layout, frame = {"kind": "frame", "names": encode_typed(X.columns.tolist(), redact=False)}, X
        elif isinstance(X, pd.Series):
            layout, frame = {"kind": "series", "names": encode_typed([X.name], redact=False)}, X.to_frame()
        else:
            array = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
            layout = {"kind": "array" if array is X else "list", "flat": array.ndim == 1, "dtype": str(array.dtype)}
            frame = pd.DataFrame(array, dtype=object) if array.dtype == object else inferred_frame
        is_one_dimensional = layout["kind"] == "series" or layout.get("flat", False)
        layout["columns"] = [_describe_column(column, is_one_dimensional) for _, column in frame.items()]
    return json.dumps(layout, separators=(",", ":")).encode()


def apply_layout(serialized_layout: bytes, columns: Sequence[Array]) -> Any:
    """Return `columns` in the container and dtypes that the model was fitted on.

    Args:
        serialized_layout: The output of `dump_layout`.
        columns: The inference data, as float arrays, or as string arrays with "" for a missing cell.

    Raises:
        UnavailableError: The training X was not tabular.
        InputError: The column count differs, or a cell cannot be converted to its column's dtype.
    """
    layout = json.loads(serialized_layout)
    if layout["kind"] == "other":
        raise UnavailableError("The model was not fitted on a table, so it cannot take a file's rows.")
    column_count = layout["width"] if layout["kind"] == "sparse" else len(layout["columns"])
    if len(columns) != column_count:
        raise InputError(f"The model was fitted on {column_count} columns, and this table has {len(columns)}.")
    if layout["kind"] == "sparse":
        dtype = "float32" if layout["dtype"] == "float32" else "float64"
        return sparse.csr_array(np.column_stack(columns).astype(dtype))
    names = decode_typed(layout.get("names", list(range(1, column_count + 1))))
    restored_columns = list(map(_restore_column, names, layout["columns"], columns, strict=True))
    if layout["kind"] == "series":
        return restored_columns[0].rename(names[0])
    frame = pd.DataFrame(dict(enumerate(restored_columns)))
    if layout["kind"] == "frame":
        return frame.set_axis(names, axis=1)
    array = np.ascontiguousarray(frame.to_numpy(dtype=object if layout["dtype"] == "object" else None))
    array = array[:, 0] if layout["flat"] else array
    return array.tolist() if layout["kind"] == "list" else array


def _describe_column(column: Any, is_one_dimensional: bool) -> _ColumnLayout:
    """Return the layout of `column`. Text in a one-dimensional X is a list of documents, where "" is valid input."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return {"dtype": str(dtype), "holds": str(dtype), "blank": "nan"}
    missing_mask = column.isna()
    cells = dtype.categories if isinstance(dtype, pd.CategoricalDtype) else column[~missing_mask].infer_objects()
    if missing_mask.any():
        missing_value = "none" if column[missing_mask].iloc[0] is None else "nan"
    else:
        missing_value = "blank" if is_one_dimensional or column.isin([""]).any() else "nan"
    cell_dtype = "date" if pd.api.types.infer_dtype(cells) == "date" else str(cells.dtype)
    if cell_dtype == "str" and str(dtype) == "object":
        cell_dtype = "object"  # Only this dtype distinguishes None from NaN.
    return {"dtype": str(dtype), "holds": cell_dtype, "blank": missing_value}


def _restore_column(name: object, layout: _ColumnLayout, cells: Array) -> Any:
    column = pd.Series(cells, dtype=cells.dtype)
    try:
        column = _convert_cells(column, layout)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(
            f'Column "{name}" had {layout["holds"]} values in training, and a cell cannot be converted: {error}. '
            "Correct the cell; write dates as 2027-01-31."
        ) from error
    return column.astype(pd.api.types.pandas_dtype(layout["dtype"])) if layout["dtype"] != layout["holds"] else column


def _convert_cells(column: Any, layout: _ColumnLayout) -> Any:
    is_date = layout["holds"] == "date"
    dtype: Any = pd.api.types.pandas_dtype("datetime64[s]" if is_date else layout["holds"])
    if dtype.kind == "M":
        timestamps = pd.to_datetime(column, format="ISO8601", utc=column.str.contains(r":.*[Z+-]").any())
        if (zone := getattr(dtype, "tz", None)) is not None:
            timestamps = timestamps.dt.tz_localize(zone) if timestamps.dt.tz is None else timestamps.dt.tz_convert(zone)
        return timestamps.dt.date if is_date else timestamps.astype(dtype)
    if dtype.kind == "m":
        return pd.to_timedelta(column).astype(dtype)
    if dtype.kind not in "biuf":
        cells = [_MISSING_VALUES[layout["blank"]] if cell == "" else cell for cell in column.tolist()]
        return pd.Series(cells, dtype=dtype)
    if column.dtype == object:
        column = column.str.lower().map(_BOOLEAN_VALUES.__getitem__) if dtype.kind == "b" else pd.to_numeric(column)
    if dtype.kind == "f":
        return column.astype(dtype)
    # Downcast only without loss: 2.5, 300 or a missing cell in an int8 column keeps its value.
    try:
        downcast_column = column.astype(dtype)
    except ValueError, TypeError:
        return column
    return downcast_column if downcast_column.astype("float64").equals(column.astype("float64")) else column
