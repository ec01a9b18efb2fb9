"""`policy`: changes the limits that flag rules use."""

from collections.abc import Mapping
from copy import replace
from decimal import Decimal
from typing import Any

from ledger.actions.scoped_reads import read_scoped_state
from ledger.actions.session import Session
from ledger.core.arguments import validate_choice, validate_text
from ledger.core.decimals import parse_decimal
from ledger.errors import InputError, Parameter
from ledger.options import Number
from ledger.schema.entry import Entry
from ledger.schema.governance_entries import Policy, PolicySet

MAX_POLICY_VALUE = 10_000


def set_policy(session: Session, limits: Mapping[str, Number], reason: str | None) -> Entry[PolicySet]:
    """Record a policy that differs from the current one by `limits`, which maps field names to values."""
    changes: dict[str, Any] = dict(_validate_limit(name, value) for name, value in limits.items())
    reason = validate_text(reason, "reason")
    with session.open_writer(create=True) as writer:
        return writer.append(PolicySet(policy=replace(read_scoped_state(writer.log).policy, **changes), reason=reason))


def _validate_limit(name: str, value: Number) -> tuple[str, Decimal | int]:
    name = validate_choice(name.replace("-", "_"), Policy.__struct_fields__, "limits")
    number, is_integer = parse_decimal(value, name), isinstance(getattr(Policy(), name), int)
    minimum = 1 if name in ("disparity_ratio", "review_months", "runs_per_test_set") else 0
    maximum = 1 if name == "overlap_share" else MAX_POLICY_VALUE
    if not minimum <= number <= maximum or (is_integer and number % 1):
        expected = "an integer" if is_integer else "a number"
        raise InputError(t"{Parameter(name)} must be {expected} between {minimum} and {maximum:,}, got {value}.")
    return name, int(number) if is_integer else number
