"""Helpers that write, load and inspect tables in tests."""

from decimal import Decimal

from ledger.schema.table_metadata import ReadOptions
from ledger.tables.inference_table import load_inference_table
from ledger.tables.preprocessing.encoding import encode_features
from ledger.tables.table import TextColumn, format_cell
from ledger.tables.training_table import ColumnSelection, prepare_table


def write_file(directory, content, name="t.csv"):
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def load_training(source, *, holdout=None, seed=1, standardize=False, task="binary", label="y", **options):
    """Call `prepare_table`. `options` may contain the fields of both `ColumnSelection` and `ReadOptions`."""
    read_options = ReadOptions(**{name: options.pop(name) for name in ReadOptions.__struct_fields__ if name in options})
    selection = ColumnSelection(task=task, label=label, **options)
    return prepare_table(
        source, selection, read_options, holdout=holdout and Decimal(holdout), seed=seed, standardize=standardize
    )


def load_inference(source, prepared, *, is_labelled=False, **options):
    """Load `source` as inference data for the training table `prepared`."""
    metadata = prepared.metadata
    label = metadata.label if is_labelled else None
    return load_inference_table(
        source, metadata.columns, ReadOptions(), label=label, training_metadata=metadata, **options
    )


def list_cells(column):
    row_count = len(column.codes if isinstance(column, TextColumn) else column.values)
    return [format_cell(column, row) for row in range(row_count)]


def list_feature_values(table, encoding):
    return [[vector.get_decimal(row) for row in range(len(table))] for vector in encode_features(table, encoding)]


def get_exclusion_reasons(prepared):
    return {excluded.column: excluded.reason for excluded in prepared.metadata.left_out}
