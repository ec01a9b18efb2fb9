"""The compiled parser agrees with the general one and with `decimal`, or leaves the column to the general one."""

import random
from decimal import Decimal

import numpy as np
import pytest

from ledger.errors import TableError
from ledger.tables import table_builder
from tests.tables.loaders import list_cells, load_training, write_file

ODD_CELLS = [
    "",
    "NULL",
    "-",
    " 5",
    "+5",
    "1e5",
    "1e+",
    "1e-400",
    "--1",
    "1.2.3",
    "e-1",
    "-0.0",
    "5.",
    ".5",
    "9" * 20,
    "x",
]


def generate_cell(rng, digit_count, has_power):
    digits = "".join(rng.choices("00123456789", k=rng.randint(1, digit_count)))
    point = rng.randint(1, len(digits))
    power = f"{rng.choice('eE')}{rng.randint(-9, 9):+03d}" * (has_power and rng.random() < 0.3)
    return f"{rng.choice(['', '-'])}{digits[:point]}.{digits[point:]}0{power}"


@pytest.mark.parametrize("separator", ".,")
def test_compiled_parser_equals_general_parser(tmp_path, monkeypatch, separator):
    def load_column(path, min_cells):
        monkeypatch.setattr(table_builder, "MIN_COMPILED_CELLS", min_cells)
        try:
            prepared = load_training(path, decimal=separator, features=["a"])
        except TableError as error:
            return str(error)
        return prepared.metadata.table_sha256, list_cells(prepared.table.inputs[0])

    rng = random.Random(separator)
    for odd_cell in [*ODD_CELLS, *["1"] * 12]:
        digit_count, has_power = rng.choice([3, 7, 18]), rng.random() < 0.4
        cells = [*(generate_cell(rng, digit_count, has_power) for _ in range(30)), odd_cell]
        lines = (f"{cell.replace('.', separator)};{index % 2}\n" for index, cell in enumerate(cells))
        path = write_file(tmp_path, "a;y\n" + "".join(lines))
        result = load_column(path, 0)
        assert result == load_column(path, np.inf)
        if odd_cell == "1" and digit_count < 15:
            assert list(map(Decimal, result[1])) == list(map(Decimal, cells))
