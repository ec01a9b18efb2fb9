from decimal import Decimal

import pytest

from ledger.core.decimals import parse_decimal
from ledger.errors import InputError


@pytest.mark.parametrize(("value", "expected"), [(0.1, "0.1"), (" −1.50 ", "-1.5"), ("1e400", "1e400"), (7, "7")])
def test_parse_decimal_is_exact(value, expected):
    assert parse_decimal(value, "threshold") == Decimal(expected)


@pytest.mark.parametrize("value", ["0,1", float("nan"), True, "1e401", "1e-401"])
def test_parse_decimal_error_names_parameter_and_value(value):
    with pytest.raises(InputError, match=f'"{value}"') as raised:
        parse_decimal(value, "learning_rate")
    assert raised.value.parameter == "learning_rate"
