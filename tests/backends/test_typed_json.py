import argparse
import json
import subprocess
import sys
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.dummy import DummyRegressor

from ledger.backends.typed_json import encode_typed, encode_typed_fields, to_display_json
from ledger.backends.typed_json_decoder import decode_typed


def encode_for_entry(value, **options):
    """Return `value` as an entry stores it: typed, then round-tripped through canonical JSON that has no float."""
    return json.loads(rfc8785.dumps(encode_typed(value, **options)), parse_float=pytest.fail)


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()) | st.binary() | st.dates()
nested_values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(scalars, inner), max_leaves=8
)


@given(nested_values)
def test_value_round_trips_with_its_type(value):
    typed = encode_for_entry(value, redact=False)
    assert repr(decode_typed(typed)) == repr(value)
    json.dumps(to_display_json(typed), allow_nan=False)


@pytest.mark.parametrize(
    "value",
    [
        pytest.param("ş" * 100_000, id="long text"),
        2**70,
        -(2**53),
        -0.0,
        Decimal("0.10"),
        "a\ud800\\n\0",
        Path("a/b"),
        np.float32(0.1),
        np.int64(2**62),
        np.bool_(True),
        np.datetime64("2027-01-02", "ns"),
        np.dtype("float32"),
        np.array([[1.5, np.inf]]),
        {1: "a", "1": "b", (1, 2): None},
        {"type": "float", "value": "1"},
        slice(1, None),
        frozenset({1}),
    ],
    ids=ascii,
)
def test_edge_case_value_round_trips(value):
    assert repr(decode_typed(encode_for_entry(value))) == repr(value)


def test_integer_above_str_digit_limit_is_recorded():
    assert decode_typed(encode_for_entry(10**5000)) == 10**5000
    assert to_display_json(encode_for_entry(10**5000)) == "1" + "0" * 5000


def test_display_json_has_no_type_tags():
    settings = {"n": 2**70, "rate": 0.1, "cap": float("inf"), "sizes": (16, 8), 1: DummyRegressor(quantile=0.5)}
    dummy = {"class": "sklearn.dummy.DummyRegressor", "params": {"constant": None, "quantile": 0.5, "strategy": "mean"}}
    assert to_display_json(encode_for_entry(settings)) == {
        "n": 2**70,
        "rate": 0.1,
        "cap": "inf",
        "sizes": [16, 8],
        "1": dummy,
    }
    assert to_display_json(encode_for_entry({1: "a", "1": "b"})) == [[1, "a"], ["1", "b"]]


def test_unknown_object_is_named_without_memory_address():
    cyclic_list = []
    cyclic_list.append(cyclic_list)
    typed = encode_for_entry([object(), lambda: 0, len, cyclic_list])
    assert "0x" not in json.dumps(typed)
    assert to_display_json(typed)[::2] == ["<builtins.object object>", "builtins.len"]
    assert [item["rebuildable"] for item in (*typed[:3], typed[3][0])] == [False] * 4


@pytest.mark.parametrize(
    "key", ["password", "DB_PASSWORD", "apiKey", "api-key", "client_secret", "access_token", "hf_token", "token", "pwd"]
)
def test_secret_is_redacted_in_every_container(key):
    @dataclass
    class Config:
        extra: dict

    containers = [{key: "hunter2"}, Config({key: ["hunter2"]}), argparse.Namespace(**{key: "hunter2"})]
    assert "hunter2" not in json.dumps(encode_for_entry([*containers, partial(print, **{key: "hunter2"})]))
    assert to_display_json(encode_for_entry(containers[0])) == {key: "[redacted]"}


@pytest.mark.parametrize("key", ["max_tokens", "tokenizer", "token_pattern", "pad_token", "key", "passes", "author"])
def test_key_resembling_secret_is_not_redacted(key):
    assert to_display_json(encode_for_entry({key: "x"})) == {key: "x"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgresql://analyst:hun@ter2@db/claims", "postgresql://analyst:[redacted]@db/claims"),
        ("https://example.org/x?token=hunter2&page=2", "https://example.org/x?token=[redacted]&page=2"),
        ("Server=db;PWD=hunter2;Port=1", "Server=db;PWD=[redacted];Port=1"),
        ("https://example.org:8080/a@b", "https://example.org:8080/a@b"),
    ],
)
def test_password_in_url_or_connection_string_is_redacted(text, expected):
    assert to_display_json(encode_for_entry(text)) == expected


def test_encoding_imports_no_numeric_library():
    code = (
        "import sys; from ledger.backends.typed_json import *; import ledger.backends.sklearn.families;"
        "to_display_json(encode_typed({'a': (1.5, object())})); assert not {'numpy', 'sklearn'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (range(2, 10, 2), "range(2, 10, 2)"),
        (slice(1, None), "slice(1, None, None)"),
        (b"ab", "b'ab'"),
        (stats.uniform(0.5, scale=4), "scipy.stats.uniform(0.5, scale=4)"),
        (np.ma.array([1, 2], mask=[False, True]), [1, None]),
        (np.random.RandomState(0), "<numpy.random.mtrand.RandomState object>"),
    ],
)
def test_value_is_not_displayed_as_another_type(value, expected):
    assert to_display_json(encode_for_entry(value)) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (["--password", "hunter2", "--epochs", 3], ["--password", "[redacted]", "--epochs", 3]),
        (["--use-auth", "--epochs", 3], ["--use-auth", "--epochs", 3]),
        ([(b"Authorization", b"hunter2")], [["b'Authorization'", "[redacted]"]]),
        ({("api_key", 1234)}, [["api_key", "[redacted]"]]),
        ({"name": "token", "value": "hunter2"}, {"name": "token", "value": "[redacted]"}),
        (b"password=hunter2", "[redacted]"),
        (pd.Series({"password": "hunter2"}), "[redacted]"),
        (["age", "token", "amount"], ["age", "token", "amount"]),
    ],
)
def test_secret_is_redacted_by_position(value, expected):
    assert to_display_json(encode_for_entry(value)) == expected


def test_secret_in_field_name_is_redacted():
    assert encode_typed_fields({"--password=hunter2": True}) == {"--password=[redacted]": True}
