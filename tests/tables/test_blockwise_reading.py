"""A CSV that is parsed in blocks, packed and released gives what the same CSV gives when it is parsed whole."""

import csv
import gzip
import hashlib
import io
import mmap
import os
import random
import sys

import numpy as np
import pytest

from ledger.errors import TableError
from ledger.schema.table_metadata import ReadOptions
from ledger.tables.arrays import to_string_array
from ledger.tables.parsing.packed_texts import PackedTexts, pack_chunk
from ledger.tables.readers import arrow_csv, delimited, file_buffer
from ledger.tables.readers.header_detection import HeaderHint
from ledger.tables.readers.sources import read_source
from ledger.tables.snapshot import dump_table
from tests.tables.loaders import load_inference, load_training, write_file
from tests.tables.test_decimal_kernel import ODD_CELLS, generate_cell

ROW_COUNT = 600


def enable_blocks(monkeypatch):
    for name, size in {"MIN_BLOCKWISE_BYTES": 0, "BLOCK_BYTES": 2000, "_MIN_BLOCK_BYTES_PER_COLUMN": 1}.items():
        monkeypatch.setattr(arrow_csv, name, size)
    monkeypatch.setattr(file_buffer, "MIN_STREAMED_BYTES", 1)
    monkeypatch.setattr(file_buffer, "_SCAN_BYTES", 101)
    for module in (file_buffer, delimited):
        monkeypatch.setattr(module, "HEAD_BYTES", 12_000)
        monkeypatch.setattr(module, "TAIL_BYTES", 6_000)
    monkeypatch.setattr(file_buffer, "_HUGE_PAGE_BYTES", mmap.PAGESIZE)


def build_rows():
    rng = random.Random(0)
    return [
        {
            "amount": f"{rng.gauss(0, 50):.2f}",
            "id": str(index + 1),
            "count": str(rng.randint(0, 300)),
            "ratio": repr(rng.gauss(0, 1)),
            "y": str(rng.randint(0, 1)),
            "note": rng.choice(["north", "south", "doğu"]),
        }
        for index in range(ROW_COUNT)
    ]


def format_rows(rows):
    return "".join(",".join(cells) + "\n" for cells in (rows[0], *(row.values() for row in rows)))


def edit_rows(indices, **cells):
    return format_rows([row | cells if index in indices else row for index, row in enumerate(build_rows())])


TEXT = format_rows(build_rows())
CASES = {
    "plain": (TEXT, {}),
    "holdout": (TEXT, {"holdout": "0.3"}),
    "regression": (edit_rows([400], ratio="NA"), {"task": "regression", "label": "ratio"}),
    "numbers as categories": (TEXT, {"categorical": ("amount", "count")}),
    "missing option": (edit_rows([5, 500], count="-999"), {"missing": ("-999",)}),
    "decimal commas": (TEXT.replace(",", ";").replace(".", ","), {}),
    "other decimal separator": (TEXT, {"decimal": ","}),
    "integers only": (TEXT, {"features": ["count"]}),
    "CRLF and a footer": (TEXT.replace("\n", "\r\n") + "\r\n(600 rows affected)\r\n", {}),
    "CR": (TEXT.replace("\n", "\r"), {}),
    "no last line break": (TEXT.rstrip(), {}),
    "blank lines": (TEXT.replace("north\n", "north\n\n,,,,,\n") + "\n" * 5000, {}),
    "Windows-1254": (TEXT.encode("cp1254"), {}),
    "late Windows-1254": (
        edit_rows(range(600), note="x").encode().replace(b"x\n", b"\xf0\n").replace(b"\xf0", b"x", 400),
        {},
    ),
    "gzip": (gzip.compress(TEXT.encode(), 0), {}),
    "padded quotes": (edit_rows([1], note=' "a"'), {}),
    "long line": (edit_rows([350], note="a" * 9_000), {}),
    "byte order marks": (format_rows([{"first": "\ufeffa"} | row for row in build_rows()]), {}),
    "odd cells": (edit_rows(range(0, 600, 7), amount="", count=" 7", ratio="-0"), {}),
    "leading zero": (edit_rows([550], count="007"), {}),
    "thousands separator": (edit_rows([550], amount='"1,234.50"'), {}),
    "unlabelled rows": (edit_rows([3, *range(200, 400)], y="", amount="0.12345"), {}),
    "quoted line breaks": (edit_rows(range(0, 600, 2), note='"a\nb\n""c"""'), {}),
    "quoted cells": (edit_rows(range(0, 600, 3), amount='"1.50"', count='""', note='"a, b"'), {}),
    "stray quote": (edit_rows(range(0, 600, 2), note='"a\nb\nc\nd"').replace("south", '5" pipe', 1), {}),
    "word among numbers": (edit_rows([555], amount="12.5O"), {}),
    "too many digits": (edit_rows([555], amount="1e-400"), {}),
    "extra cell": (edit_rows([555], note="a,b"), {}),
    "unclosed quote": (edit_rows([555], note='"a'), {}),
    "subtotal": (edit_rows([555], amount="Subtotal"), {}),
}
REJECTED_CASES = {"other decimal separator", *list(CASES)[-5:]}


def describe_loading(path, options):
    try:
        prepared = load_training(path, id="id", **options)
        table, metadata = load_inference(path, prepared, id="id")
    except TableError as error:
        return str(error)
    return prepared.metadata, b"".join(dump_table(prepared.table)), metadata, b"".join(dump_table(table))


@pytest.mark.parametrize("case", CASES)
def test_blocks_give_the_same_table_or_error(tmp_path, monkeypatch, case):
    content, options = CASES[case]
    path = write_file(tmp_path, content)
    expected = describe_loading(path, options)
    assert isinstance(expected, str) == (case in REJECTED_CASES)
    enable_blocks(monkeypatch)
    assert describe_loading(path, options) == expected


def test_cell_scanner_equals_csv_module_or_declines():
    rng, accepted_count = random.Random(0), 0
    cells = ["", "1", "-2.50", "x" * 70, "ğ", '""', '"a,b"', '" "']
    for _ in range(400):
        rows = [rng.choices(cells, k=3) for _ in range(rng.randint(1, 12))]
        text = "".join(",".join(row) + rng.choice(["\n", "\r\n", "\n\n"]) for row in rows)
        index = rng.randrange(len(text) + 1)
        text = text[:index] + rng.choice(["", "", '"', ",", "\n", "\r", "x"]) + text[index:]
        if (texts := arrow_csv._find_cells(np.frombuffer(text.encode(), np.uint8), ",", 3)) is not None:
            expected = [row for row in csv.reader(io.StringIO(text, newline=""), strict=True) if row]
            assert np.reshape(texts.to_pylist()[::2], (-1, 3)).tolist() == expected
            accepted_count += 1
    assert accepted_count > 100


def test_numeric_columns_are_packed_and_the_whole_file_is_hashed(tmp_path, monkeypatch):
    enable_blocks(monkeypatch)
    raw_table = read_source(write_file(tmp_path, TEXT), ReadOptions(), HeaderHint())
    assert [isinstance(column.cells.storage, PackedTexts) for column in raw_table.columns] == [True] * 5 + [False]
    assert raw_table.metadata.file_sha256 == hashlib.sha256(TEXT.encode()).hexdigest()


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux releases parsed bytes.")
@pytest.mark.parametrize(
    ("case", "method_name", "new_text", "keep_time"),
    [
        ("extra cell", "load_all", b"south", True),
        ("plain", "release_before", b"", True),
        ("plain", "release_before", b"south", False),
    ],
)
def test_file_that_changes_while_it_is_read_is_rejected(tmp_path, monkeypatch, case, method_name, new_text, keep_time):
    def replace_text_and_call(*arguments):
        path.write_bytes(path.read_bytes().replace(b"north", new_text))
        os.utime(path, (0, 0 if keep_time else 1))
        method(*arguments)

    path, method = write_file(tmp_path, CASES[case][0]), getattr(file_buffer.FileBuffer, method_name)
    os.utime(path, (0, 0))
    enable_blocks(monkeypatch)
    monkeypatch.setattr(file_buffer.FileBuffer, method_name, replace_text_and_call)
    with pytest.raises(TableError, match="changed while it was read"):
        load_training(path, id="id")


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux streams a file.")
def test_streamed_file_is_never_in_memory_whole(tmp_path, monkeypatch):
    def load_and_count(buffer, view):
        load_through(buffer, view)
        resident_sizes.append(np.count_nonzero(buffer.data))

    path, resident_sizes = write_file(tmp_path, TEXT + TEXT.partition("\n")[2] * 7), []
    load_through = file_buffer.FileBuffer.load_through
    enable_blocks(monkeypatch)
    monkeypatch.setattr(arrow_csv, "count_threads", lambda: 2)
    monkeypatch.setattr(file_buffer.FileBuffer, "load_through", load_and_count)
    load_inference(path, load_training(path, id="id"), id="id")
    assert 0 < max(resident_sizes) < path.stat().st_size / 2


@pytest.mark.parametrize("digit_count", [2, 7, 18, 25])
def test_packed_texts_keep_every_cell_verbatim(digit_count):
    rng = random.Random(digit_count)
    cells = [generate_cell(rng, digit_count, has_power=digit_count > 7) for _ in range(500)]
    cells += ["0", "0.00", "-128", "1200", "007", "-.5", "ğ", f"0.{'0' * 37}1" * (digit_count > 7), *ODD_CELLS]
    packed = PackedTexts(tuple(pack_chunk(to_string_array(part), ".") for part in (cells[:99], cells[99:])), ".")
    mask = np.array([rng.random() < 0.5 for _ in cells])
    assert packed.to_text().to_pylist() == cells
    assert packed.slice(90, 20).to_pylist() == cells[90:110]
    assert packed.filter(mask).to_text().to_pylist() == np.array(cells)[mask].tolist()
