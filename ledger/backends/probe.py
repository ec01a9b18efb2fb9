"""A probe: synthetic inputs with a model's outputs, which stand in for its training rows after a library upgrade."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ledger.backends.array_codec import Array, pack_arrays, unpack_arrays
from ledger.backends.inputs.input_codec import dump_inputs, load_inputs
from ledger.backends.sklearn.fingerprint import list_sampled_rows
from ledger.backends.sklearn.introspection import count_rows
from ledger.backends.sklearn.predictor import take_rows
from ledger.errors import UnavailableError

PROBE_ROLE = "probe"
PROBE_TASKS = ("binary", "multiclass", "regression")
PROBE_ROWS = 256
MAX_PROBE_FEATURES = 10_000
MIN_SHARED_ROWS = 10  # A cell value enters a probe only if at least this many rows have it.


def dump_probe(X: Any, outputs: Mapping[str, Array], run_number: int | None = None) -> bytes:
    """Serialize the synthetic `X` with its reference `outputs`. `run_number` keeps two runs from sharing the blob.

    Raises:
        UnavailableError: Every row has the same output, so a comparison would prove too little.
    """
    arrays = {name: outputs[name] for name in ("values", "decisions") if name in outputs}
    if all(len(np.unique(array)) < 2 for array in arrays.values()):
        raise UnavailableError("Its outputs on synthetic inputs do not vary.")
    return pack_arrays(arrays | {"inputs": np.frombuffer(dump_inputs(X, None), np.uint8)}, run_number)


def load_probe(packed: bytes) -> tuple[Any, dict[str, Array]]:
    """Return the inputs and the outputs that `dump_probe` wrote to `packed`, or raise EvidenceError."""
    arrays, _ = unpack_arrays(packed)
    return load_inputs(arrays.pop("inputs", np.empty(0)).tobytes())[0], arrays


def draw_near_splits(sample: Any, split_values: Mapping[int, Sequence[float]]) -> Any:
    """Return rows in the form of `sample`. A number is missing, or at or beside one of its feature's `split_values`."""
    rng = np.random.default_rng(0)
    columns: list[Any] = []
    for index, dtype in enumerate(_to_frame(sample).dtypes):
        if isinstance(dtype, pd.CategoricalDtype):
            columns.append(pd.Categorical.from_codes(rng.integers(-1, len(dtype.categories), PROBE_ROWS), dtype=dtype))
        elif dtype.kind == "b":
            columns.append(rng.random(PROBE_ROWS) < 0.5)
        else:
            values = rng.choice(split_values.get(index) or [0.0], PROBE_ROWS)
            steps = rng.choice([-1e-4, 0, 1e-4, np.nan], PROBE_ROWS, p=[0.32, 0.31, 0.32, 0.05])
            columns.append(values + steps * np.maximum(np.abs(values), 1))
    return _build_like(sample, columns)


def draw_like_rows(X: Any, known_texts: Set[str]) -> Any:
    """Return rows in the form of `X`, with each column drawn independently. No value is that of only a few rows.

    A column takes its frequent values, or else normal numbers with its mean and standard deviation rounded to two
    digits. A text must also be in `known_texts`, which the model holds anyway.

    Raises:
        UnavailableError: `X` is not a table, is too wide, or has a column that allows neither.
    """
    rng, sample = np.random.default_rng(0), take_rows(X, list_sampled_rows(count_rows(X)))
    return _build_like(sample, [_draw_column(column, known_texts, rng) for _, column in _to_frame(sample).items()])


def _draw_column(column: Any, known_texts: Set[str], rng: np.random.Generator) -> Any:
    counts = column.value_counts()
    frequent_values = counts.index[counts >= MIN_SHARED_ROWS].tolist()
    if not pd.api.types.is_numeric_dtype(column.dtype):
        choices = [value for value in frequent_values if value in known_texts or isinstance(value, int | float)]
        cells = [choices[index] for index in rng.integers(len(choices), size=PROBE_ROWS)] if choices else None
        is_categorical = isinstance(column.dtype, pd.CategoricalDtype)  # Its dtype would name every category.
        return pd.Series(cells or [None] * PROBE_ROWS, dtype="category" if is_categorical else column.dtype)
    if frequent_values and column.isin(frequent_values).sum() >= column.count() / 2:
        return pd.Series(rng.choice(frequent_values, PROBE_ROWS)).astype(column.dtype)
    numbers = column.dropna().to_numpy(np.float64)
    if len(numbers := numbers[np.isfinite(numbers)]) < MIN_SHARED_ROWS:
        raise UnavailableError("A column has too few values to describe it without disclosing one.")
    values = rng.normal(float(f"{numbers.mean():.2g}"), float(f"{numbers.std():.2g}"), PROBE_ROWS)
    values = np.abs(values) if numbers.min() >= 0 else values  # A step may take a logarithm.
    return pd.Series(values if column.dtype.kind == "f" else values.round()).astype(column.dtype, errors="ignore")


def _to_frame(X: Any) -> pd.DataFrame:
    X = X if hasattr(X, "shape") else np.asarray(X)
    if X.ndim != 2 or X.shape[1] > MAX_PROBE_FEATURES:
        raise UnavailableError(f"Its inputs are not a table of at most {MAX_PROBE_FEATURES:,} columns.")
    return pd.DataFrame(X.toarray() if sparse.issparse(X) else X).infer_objects()


def _build_like(sample: Any, columns: Sequence[Any]) -> Any:
    frame = pd.DataFrame(dict(enumerate(columns)))
    if isinstance(sample, pd.DataFrame):
        return frame.set_axis(sample.columns, axis=1)
    array = np.ascontiguousarray(frame.to_numpy())
    return sparse.csr_array(array) if sparse.issparse(sample) else array
