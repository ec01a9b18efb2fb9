from decimal import Decimal

import msgspec
import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st

from ledger.errors import InputError
from ledger.tlog.canonical_json import are_canonical, encode_canonical, is_canonical

TEXTS = st.text(st.characters(max_codepoint=127)) | st.text()


def build_container_strategy(values):
    return st.lists(values) | st.dictionaries(TEXTS, values)


def test_decimals_and_floats_are_encoded_as_strings():
    value = {"b": [Decimal("0.10"), Decimal("1E+3"), Decimal("-0"), 0.1, float("inf")], "a": 2**53 - 1}
    assert encode_canonical(value) == b'{"a":9007199254740991,"b":["0.1","1000","0","0.1","inf"]}'


def test_keys_are_sorted_by_utf16_code_units():
    data = encode_canonical({"\uffff": 1, "😀": "ş\n\x00\x7f"})
    assert data == '{"😀":"ş\\n\\u0000\x7f","\uffff":1}'.encode()
    assert is_canonical(data)


@pytest.mark.parametrize("value", [2**53, "\ud800"], ids=["large", "unpaired surrogate"])
def test_unrepresentable_value_is_rejected(value):
    with pytest.raises(InputError):
        encode_canonical({"a": value})


@pytest.mark.parametrize(
    "data",
    [
        b'{"a":1,"a":2}',
        b'{"b":1,"a":2}',
        b'{"a": 1}',
        b'{"a":0.5}',
        b'{"a":1e999}',
        b'"\\u0061"',
        b'"\xff"',
        b"[" * 9999,
    ],
    ids=lambda data: repr(data[:14]),
)
def test_alternative_encoding_is_not_canonical(data):
    assert not is_canonical(data)
    assert not are_canonical([b"{}", data, b"[]"])


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers(1 - 2**53, 2**53 - 1) | TEXTS, build_container_strategy, max_leaves=10
    )
)
def test_fast_encoder_matches_reference_encoder(value):
    assert encode_canonical(value) == rfc8785.dumps(value)


@pytest.mark.parametrize("text", ["ascii", "ş"], ids=["fast encoder", "reference encoder"])
def test_struct_fields_are_written_and_sorted_by_encoded_name(text):
    class Renamed(msgspec.Struct):
        reason: str = msgspec.field(name="why")
        timestamp: int = msgspec.field(name="at")

    assert encode_canonical([Renamed(text, 1)]) == f'[{{"at":1,"why":"{text}"}}]'.encode()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"\U0001f600":1,"\ufb33":2}', True),  # UTF-16 order, as in section 3.2.3 of RFC 8785.
        ('{"\ufb33":2,"\U0001f600":1}', False),
        ('{"a":9007199254740991,"b":"9007199254740993"}', True),
        ('{"a":9007199254740993}', False),
        ("[1,-9007199254740993]", False),
        ("9007199254740993", False),
    ],
)
def test_key_order_and_integer_range_follow_rfc_8785(text, expected):
    assert is_canonical(text.encode()) is expected
    assert are_canonical([b"{}", text.encode()]) is expected


def test_documents_are_not_checked_as_one_text():
    assert not are_canonical([b'{"a"', b"1}"])
