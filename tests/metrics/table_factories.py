"""Factories for parsed columns and tables."""

import numpy as np
import pyarrow as pa

from ledger.core.vectors import ExactVector
from ledger.tables.table import NumberColumn, Table, TextColumn


def make_number_column(scaled_values, decimal_places=0, missing_mask=None):
    return NumberColumn("x", ExactVector(np.asarray(scaled_values), decimal_places), missing_mask)


def make_text_column(texts):
    encoded = pa.array(texts).dictionary_encode()
    keys = pa.array([text.lower() for text in encoded.dictionary.to_pylist()])
    return TextColumn("t", encoded.indices.to_numpy(), encoded.dictionary, keys)


def make_table(*columns, ids=None):
    row_count = len(columns[0].codes if isinstance(columns[0], TextColumn) else columns[0].values)
    return Table(columns, np.arange(1, row_count + 1), ids=ids)
