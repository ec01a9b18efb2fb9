"""A synthetic CSV to an exact, encoded table and its snapshot, compared with pandas.read_csv."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ledger.schema.table_metadata import ReadOptions
from ledger.tables.preprocessing.encoding import encode_features
from ledger.tables.snapshot import dump_table
from ledger.tables.training_table import ColumnSelection, prepare_table
from tests.benchmarks.timing import BenchmarkResult, measure_alternately, scale_size

ROW_COUNT, COLUMN_COUNT = scale_size(1_000_000), 20


def encode_csv(columns):
    labels = np.random.default_rng(2).integers(0, 2, len(columns[0]))
    table = pa.table({**{f"x{index}": column for index, column in enumerate(columns)}, "y": labels})
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none"))
    return sink.getvalue().to_pybytes()


def iter_csv_cases():
    """Yield each CSV's title, content, options for pandas, and target speed relative to pandas."""
    rng = np.random.default_rng(1)
    floats = rng.normal(scale=10, size=(COLUMN_COUNT, ROW_COUNT))
    rounded_csv = encode_csv(floats.round(3))
    yield f"{ROW_COUNT:,} × 20, 3 decimals", rounded_csv, {}, 1 / 1.5
    decimal_comma_csv = rounded_csv.translate(bytes.maketrans(b",.", b";,"))
    yield f"{ROW_COUNT:,} × 20, decimal commas", decimal_comma_csv, {"sep": ";", "decimal": ","}, 1 / 3
    yield f"{ROW_COUNT:,} × 20, full-precision floats", encode_csv(floats), {}, 1 / 2.5
    words = pa.array([f"kind {letter}" for letter in "ABCDEFGHIJ"])
    categories = encode_csv([words.take(codes) for codes in rng.integers(0, len(words), (COLUMN_COUNT, ROW_COUNT))])
    yield f"{ROW_COUNT:,} × 20, text of 10 categories", categories, {}, None
    yield f"{ROW_COUNT // 50:,} × 1,000, 3 decimals", encode_csv(floats.round(3).reshape(1000, -1)), {}, None


def load_and_encode(path):
    prepared = prepare_table(
        path, ColumnSelection(task="binary", label="y"), ReadOptions(), holdout=None, seed=1, standardize=False
    )
    encode_features(prepared.table, prepared.encoding)
    dump_table(prepared.table)


def run_benchmarks():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "synthetic.csv"
        for title, content, options, target in iter_csv_cases():
            path.write_bytes(content)
            seconds, peer_seconds = measure_alternately(
                partial(load_and_encode, path), partial(pd.read_csv, path, **options), repeats=5
            )
            yield BenchmarkResult(f"Read a CSV of {title}", seconds, "pandas.read_csv", peer_seconds, target)
