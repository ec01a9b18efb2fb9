"""Converts polars and Arrow containers to pandas, the form in which a run's inputs are fitted and stored."""

from typing import Any

import pyarrow as pa
lazy import pandas as pd

from ledger.errors import InputError
from ledger.tables.arrays import decode_dictionary


def convert_arrow_input(value: Any) -> Any:
    """Return an Arrow-compatible table as a DataFrame and a column as a Series. Any other `value` is unchanged."""
    is_arrow = hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")
    if not is_arrow or isinstance(value, type | pd.DataFrame | pd.Series):
        return value
    try:
        if not hasattr(value, "schema"):
            return _convert_column(pa.chunked_array(value)).rename(getattr(value, "name", None) or None)
        table = pa.table(value)
        return pd.DataFrame(dict(enumerate(map(_convert_column, table.columns)))).set_axis(table.column_names, axis=1)
    except pa.ArrowException as error:
        raise InputError(f"The {type(value).__name__} cannot be converted to pandas: {error}.") from None


def convert_arrow_argument(value: Any) -> Any:
    """Apply `convert_arrow_input` to the fit parameter `value`, and within a list of pairs such as `eval_set`."""
    if type(value) in (list, tuple) and value and (isinstance(value[0], tuple) or hasattr(value[0], "shape")):
        return type(value)(map(convert_arrow_argument, value))
    return convert_arrow_input(value)


def _convert_column(column: pa.ChunkedArray) -> Any:
    if not (pa.types.is_dictionary(column.type) and column.num_chunks):
        return column.to_pandas()
    values = decode_dictionary(column).to_pandas()
    return values.astype(
        pd.CategoricalDtype(column.unify_dictionaries().chunk(0).dictionary.to_pylist(), column.type.ordered)
    )
