import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ledger.core.vectors import FloatVector
from ledger.errors import TableError
from ledger.tables.snapshot import dump_table, load_rows_by_id, load_table
from ledger.tables.table import NumberColumn
from tests.tables.loaders import list_cells, load_training, write_file

CLAIMS = f"""ref,small,huge,city,y
007,1.5,{10**40},Muş,0
9,1,1,gone,
12.0,,-1,,1
Ab,-300,{-(2**63)},MUŞ,1
007,2,0,Van,0
"""


@pytest.fixture
def table(tmp_path):
    table = load_training(write_file(tmp_path, CLAIMS), id="ref").table
    floats = NumberColumn("f", FloatVector(np.array([0.1, 0, np.inf, 5e-324])), np.array([False, True, False, False]))
    return replace(table, inputs=(*table.inputs, floats), groups=table.inputs[2])


def describe_table(table):
    columns = [column for column in (*table.inputs, table.ids, table.groups) if column is not None]
    y_true = None if table.y_true is None else table.y_true.tolist()
    return [(column.name, list_cells(column)) for column in columns], table.row_numbers.tolist(), y_true


def dump_bytes(table):
    return b"".join(dump_table(table))


def test_snapshot_round_trip_preserves_table_and_bytes(table):
    for variant in (table, replace(table, y_true=np.array([0.1, 2, 3, 4]), ids=None), table.take(np.zeros(0, np.intp))):
        loaded = load_table(bytearray(dump_bytes(variant)))
        assert describe_table(loaded) == describe_table(variant)
        assert dump_bytes(loaded) == dump_bytes(variant)


def test_snapshot_bytes_match_documented_format(tmp_path):
    header = (
        b'{"rows":2,"row_numbers":null,"truth":1,"ids":null,"groups":null,'
        b'"inputs":[{"kind":"exact","name":"a","width":2,"places":1,"missing":false}]}    '
    )
    body = bytes([0, 1, 0, 0, 0, 0, 0, 0]) + bytes([0xFF, 0xFF, 0x2C, 0x01, 0, 0, 0, 0])
    table = load_training(write_file(tmp_path, "a,y\n-0.1,0\n30,1\n")).table
    assert dump_bytes(table) == b"TLTABLE1" + len(header).to_bytes(8, "little") + header + body


@pytest.mark.parametrize(("identifier", "rows"), [("007", [0, 3]), ("7", []), ("12", [1]), (" Ab", [2]), ("ab", [])])
def test_rows_are_loaded_by_verbatim_id(table, identifier, rows):
    assert describe_table(load_rows_by_id(dump_bytes(table), identifier)) == describe_table(
        table.take(np.array(rows, np.intp))
    )


def test_integer_id_is_same_in_file_and_float_frame(tmp_path):
    text = load_training(write_file(tmp_path, "ref,a,y\n12,1,0\n123456789012,2,1\n"), id="ref")
    floats = load_training(pd.DataFrame({"ref": [12.0, 123456789012.0], "a": [1, 2], "y": [0, 1]}), id="ref")
    assert dump_bytes(text.table) == dump_bytes(floats.table)


def test_snapshot_of_subset_omits_texts_of_other_rows(table):
    assert b"Van" in dump_bytes(table)
    assert b"Van" not in dump_bytes(table.take(np.array([0, 1])))


def test_corrupt_snapshot_is_rejected_or_fully_readable(table):
    data, rng, rejected_count = dump_bytes(table), random.Random(1), 0
    for corrupt_data in [*(data[:size] for size in range(0, len(data), 7)), data + bytes(8)]:
        with pytest.raises(TableError, match="corrupt"):
            load_table(corrupt_data)
    for offset in range(len(data)):
        for byte in (0xFF, rng.choice(b"0123456789\x00\x7f")):
            try:
                describe_table(load_table(data[:offset] + bytes([byte]) + data[offset + 1 :]))
            except TableError:
                rejected_count += 1
    assert rejected_count > len(data)
