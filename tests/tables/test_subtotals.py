"""Rows that are sums of the rows above them are named, and ordinary data is not mistaken for them."""

import numpy as np
import pandas as pd
import pytest

from ledger.errors import TableError
from tests.tables.loaders import load_training, write_file


def build_report(rng, group_sizes, column_count, word, decimals=0):
    """Return synthetic groups with a subtotal below each but the last, and the row numbers of the subtotals."""
    rows, subtotal_rows = [], []
    for group, size in enumerate(group_sizes):
        amounts = rng.uniform(10, 5000, (size, column_count))
        amounts = amounts if decimals else amounts.round()
        rows += ([f"region {group}", "branch", *row] for row in amounts.round(decimals))
        rows.append([f"region {group}", word, *amounts.sum(axis=0).round(decimals)])
        subtotal_rows.append(len(rows))
    return pd.DataFrame(rows[:-1]).add_prefix("c"), subtotal_rows[:-1]


@pytest.mark.parametrize("word", ["小計", "Итого", "yhteensä", ""])
@pytest.mark.parametrize(
    ("group_sizes", "column_count", "decimals"),
    [([3, 3, 2], 2, 0), ([4, 6], 2, 0), ([5, 9, 4], 1, 0), ([7, 5, 3], 3, 2), ([30_000, 10, 5], 2, 0)],
)
def test_subtotal_rows_are_named(word, group_sizes, column_count, decimals):
    frame, subtotal_rows = build_report(np.random.default_rng(1), group_sizes, column_count, word, decimals)
    with pytest.raises(TableError, match=f"rows? {', '.join(map(str, subtotal_rows))}: a subtotal"):
        load_training(frame, task="projection", label=None)


def test_subtotals_of_small_counts_beside_a_rate_are_named(tmp_path):
    content = "b,n,sum,rate\nA,12,100,.1\nB,20,250,.3\nC,5,70,.1\nΣ,37,420,.2\n"
    content += "D,7,90,.3\nE,9,130,.1\nΣ,16,220,.2\nF,3,35,.2\n"
    with pytest.raises(TableError, match="rows 4, 7: a subtotal"):
        load_training(write_file(tmp_path, content), task="projection", label=None)


def test_ordinary_tables_are_not_mistaken_for_subtotals():
    rng = np.random.default_rng(2)
    generators = [
        lambda count: rng.integers(0, 2, count),
        lambda count: rng.poisson(2, count),
        lambda count: rng.integers(-9, 10, count),
        lambda count: rng.choice([0, 0, 0, 500, 1000, 1500, 2500], count),
        lambda count: rng.lognormal(3, 2, count).round(),
        lambda count: rng.normal(size=count).round(1),
        lambda count: np.arange(1, count + 1),
        lambda count: np.resize([10, 25, 35], count),
    ]
    for _ in range(150):
        row_count = int(rng.choice([5, 12, 60, 400]))
        columns = [generators[index](row_count) for index in rng.integers(0, len(generators), rng.integers(1, 12))]
        frame = pd.DataFrame(dict(enumerate(columns))).add_prefix("c").assign(y=np.arange(row_count) % 2)
        assert load_training(frame).metadata.rows == row_count
