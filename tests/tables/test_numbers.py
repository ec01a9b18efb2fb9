import random
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ledger.errors import TableError
from ledger.schema.table_metadata import ColumnSpec, ReadOptions
from ledger.tables import arrays
from ledger.tables.inference_table import load_inference_table
from ledger.tables.parsing import decimal_arrays
from tests.tables.loaders import list_cells, load_training, write_file


def parse_column(texts, kind="number", rounded_to=None, decimal_separator="."):
    spec = ColumnSpec(name="x", kind=kind, rounded_to=rounded_to)
    table, metadata = load_inference_table(
        pd.DataFrame({"x": texts, "other": 1}), [spec], ReadOptions(decimal=decimal_separator)
    )
    return table.inputs[0], metadata.table_sha256


def to_fractions(column):
    return [
        Fraction(int(scaled_value), 10**column.values.decimal_places) for scaled_value in column.values.scaled_values
    ]


def load_column_for_training(tmp_path, texts, separator=";", **options):
    lines = [f"x{separator}y"] + [f"{text}{separator}{row % 2}" for row, text in enumerate(texts)]
    return load_training(write_file(tmp_path, "\n".join(lines)), **options)


@pytest.mark.parametrize("seed", range(60))
def test_parsing_and_rounding_match_fraction_arithmetic(seed, monkeypatch):
    monkeypatch.setattr(arrays, "BATCH_ROWS", 4)
    monkeypatch.setattr(decimal_arrays, "_CACHE_ROWS", 4)
    rng = random.Random(seed)
    max_digits, max_exponent = rng.choice([2, 8, 15, 17, 19, 20, 40]), rng.choice([1, 4, 18, 30])
    values = [
        Decimal(f"{rng.randint(-(10**digit_count), 10**digit_count)}e{rng.randint(-max_exponent, max_exponent // 3)}")
        for digit_count in rng.choices([0, max_digits // 2, max_digits], k=14)
    ]
    column, digest = parse_column([f"{value:f}" for value in values])
    assert to_fractions(column) == list(map(Fraction, values))
    assert parse_column([format(value, rng.choice("feE")) for value in values])[1] == digest
    assert parse_column([f"{value:+.45f}" for value in values])[1] == digest
    assert parse_column(values)[1] == digest
    decimal_places = rng.randint(0, max_exponent)
    rounded, rounded_digest = parse_column([f"{value:f}" for value in values], rounded_to=decimal_places)
    assert to_fractions(rounded) == [round(Fraction(value), decimal_places) for value in values]
    assert rounded_digest == digest
    assert parse_column(list(map(str, values)), "float")[0].values.values.tolist() == list(map(float, values))


@settings(max_examples=60)
@given(st.lists(st.floats(-1e299, 1e299), min_size=1, max_size=6))
def test_float_is_parsed_as_its_shortest_repr(numbers):
    column, digest = parse_column(numbers)
    assert to_fractions(column) == [Fraction(repr(number)) for number in numbers]
    assert parse_column(list(map(repr, numbers)))[1] == digest


def test_float_frame_and_its_export_have_same_digest():
    rng = np.random.default_rng(1)
    edges = np.concatenate([10.0 ** np.arange(-8, 18), 2.0 ** np.arange(-20, 56)])
    samples = [10 ** rng.uniform(-8, 18, 20_000), rng.random(5000, np.float32), rng.random(5000).round(3) * -3]
    numbers = np.concatenate([*samples, edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf), [0]])
    assert parse_column(numbers)[1] == parse_column(list(map(repr, numbers.tolist())))[1]


def test_extreme_integers_do_not_overflow():
    for numbers in (np.array([-(2**63), 2**63 - 1]), np.array([2**64 - 1, 10], np.uint64), np.array([-128, 1], "i1")):
        assert to_fractions(parse_column(numbers)[0]) == numbers.tolist()


@settings(max_examples=150)
@given(st.text("0123456789" * 2 + ".,-+eE() −x'\u00a0_٣", max_size=9), st.sampled_from(".,"))
def test_arbitrary_text_keeps_its_digits_or_raises_table_error(text, decimal_separator):
    try:
        (cell,) = list_cells(parse_column([text], decimal_separator=decimal_separator)[0])
    except TableError as error:
        assert 'row 1, column "x"' in str(error)
    else:
        digits = "".join(character for character in text.lower().partition("e")[0] if character.isdigit()).strip("0")
        assert "".join(character for character in cell or "" if character.isdigit()).strip("0") == digits


def test_exported_floats_are_rounded_to_15_digits_of_largest_value(tmp_path):
    prepared = load_column_for_training(tmp_path, ["123.45678901234567", "0.30000000000000004", "-1.0000000000005"])
    assert prepared.metadata.columns[0].rounded_to == 12
    assert list_cells(prepared.table.inputs[0]) == ["123.456789012346", "0.3", "-1"]


@pytest.mark.parametrize(
    "texts",
    [
        ["123456789012345", "0.000000000000001", "7"],
        ["1000000000000", "0.12345678901234567", "0.5"],
        ["123456789012345678901234567891", "987654321098765432109876543211", "5"],
    ],
    ids=["typed", "median would lose its digits", "integers"],
)
def test_other_wide_columns_are_not_rounded(tmp_path, texts):
    prepared = load_column_for_training(tmp_path, texts)
    assert prepared.metadata.columns[0].rounded_to is None
    assert list_cells(prepared.table.inputs[0]) == texts


@pytest.mark.parametrize(
    ("texts", "separator", "expected"),
    [
        (["1.234", "5"], ",", "1.234"),
        (["1.234", "5,5"], ";", "1234"),
        (["1.234", "0.125"], ";", "1.234"),
        (["1.234", "1.234.567"], ";", "1234"),
        (['"1,234"', "5.5"], ",", "1234"),
        (["1.234", '"5,5"'], ",", "1234"),
        (["1,234", *["7"] * 300, "0,5"], ";", "1.234"),
    ],
)
def test_other_cells_resolve_decimal_separator(tmp_path, texts, separator, expected):
    assert list_cells(load_column_for_training(tmp_path, texts, separator).table.inputs[0])[0] == expected


def test_unused_column_resolves_but_never_overrides_decimal_separator(tmp_path):
    assert list_cells(
        load_training(write_file(tmp_path, "a;b;y\n1.234;2,5;0\n7;3;1"), ignore=["b"]).table.inputs[0]
    ) == ["1234", "7"]
    assert list_cells(
        load_training(write_file(tmp_path, "a;b;y\n1.25;2,5;0\n7;3,5;1"), ignore=["b"]).table.inputs[0]
    ) == ["1.25", "7"]
    references = write_file(tmp_path, "a,b,y\n1.234,123.456.789,0\n7,987.654.321,1")
    assert list_cells(load_training(references, ignore=["b"]).table.inputs[0]) == ["1.234", "7"]


@pytest.mark.parametrize(("text", "separator"), [("1,234", ";"), ("1.234", ";"), ("1.234", "\t"), ('"1,234"', ",")])
def test_ambiguous_decimal_separator_requires_decimal_option(tmp_path, text, separator):
    with pytest.raises(TableError, match=r'row 2, column "x"') as raised:
        load_column_for_training(tmp_path, ["5", text], separator)
    assert raised.value.parameter == "decimal"
    values = {
        list_cells(
            load_column_for_training(tmp_path, ["5", text], separator, decimal=decimal_separator).table.inputs[0]
        )[1]
        for decimal_separator in ".,"
    }
    assert values == {"1234", "1.234"}


@pytest.mark.parametrize(
    "text", ["1e999999999", "1e-999999999", "1e300", "9" * 5000, "0." + "1" * 400, "1e" + "9" * 99]
)
def test_number_beyond_digit_limit_is_rejected(tmp_path, text):
    with pytest.raises(TableError, match=r'row 2, column "x".*limit'):
        load_column_for_training(tmp_path, ["1.5", text, "2"])
