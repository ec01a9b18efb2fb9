"""Validation of the values that callers pass. `parameter` is always the argument's name in the public API."""

import operator
import re
from collections.abc import Iterable
from typing import Any
lazy import secrets

from ledger.core.normalization import normalize_text
from ledger.core.redaction import redact_secrets
from ledger.core.seeds import SEED_COUNT
from ledger.errors import InputError, Parameter

MAX_NAME_CHARACTERS = 200
MAX_TEXT_CHARACTERS = 200_000
MAX_SAFE_INTEGER = 2**53 - 1


def validate_text(value: object, parameter: str, max_length: int = MAX_TEXT_CHARACTERS) -> str:
    """Return `value` stripped, and with its secrets redacted.

    Raises:
        InputError: `value` is not a string, is blank, is longer than `max_length` or is not valid Unicode.
    """
    if not isinstance(value, str) or not value.strip():
        raise InputError(t"{Parameter(parameter)} is required, and must be text that is not blank.", code="required")
    if len(value) > max_length:
        raise InputError(
            t"{Parameter(parameter)} has {len(value):,} characters; the limit is {max_length:,}. Shorten it.",
            code="too_long",
            details={"length": len(value), "limit": max_length},
        )
    if not value.isascii() and re.search("[\ud800-\udfff]", value):
        raise InputError(t"{Parameter(parameter)} contains bytes that are not text. Retype it in a UTF-8 terminal.")
    return redact_secrets(value.strip())


def validate_optional_text(value: object, parameter: str) -> str | None:
    """Return None if `value` is None or empty, and else the result of `validate_text`."""
    return None if value is None or (isinstance(value, str) and not value) else validate_text(value, parameter)


def to_list(values: object) -> list[Any]:
    """Return the items of `values`. A string or a scalar is one item, and None is no item."""
    if isinstance(values, Iterable) and not isinstance(values, str):
        return list(values)
    return [] if values is None else [values]


def validate_texts(values: str | Iterable[str], parameter: str) -> tuple[str, ...]:
    """Apply `validate_text` to every item of `values`."""
    return tuple(validate_text(value, parameter) for value in to_list(values))


def validate_name(value: object, parameter: str) -> str:
    """Apply `validate_text` to `value`, with the length limit of a name."""
    return validate_text(value, parameter, MAX_NAME_CHARACTERS)


def validate_model_name(value: object, parameter: str = "model") -> str:
    """Return `value` as a name that cannot be mistaken for a run number."""
    name = validate_name(value, parameter)
    if name.isdecimal():
        raise InputError(t'{Parameter(parameter)} must contain a letter: "{name}" would be read as a run number.')
    return name


def validate_int(value: Any, parameter: str, minimum: int = 1, maximum: int = MAX_SAFE_INTEGER) -> int:
    """Return `value` as an int from `minimum` to `maximum`, both included."""
    try:
        number = operator.index(value)
    except TypeError:
        raise InputError(t"{Parameter(parameter)} must be an integer, got {value!r:.40}.") from None
    if minimum <= number <= maximum:
        return number
    if maximum < MAX_SAFE_INTEGER:
        bounds = f"between {minimum:,} and {maximum:,}"
    else:
        bounds = f"at least {minimum:,}" if number < minimum else f"at most {maximum:,}"
    raise InputError(t"{Parameter(parameter)} must be {bounds}, got {number}.")


def resolve_seed(seed: int | None) -> int:
    """Return `seed` after validation, or a random seed if it is None."""
    return secrets.randbelow(SEED_COUNT) if seed is None else validate_int(seed, "seed", 0, SEED_COUNT - 1)


def validate_choice(value: str, choices: Iterable[str], parameter: str) -> Any:
    """Return the member of `choices` that `value` names, ignoring letter case and spacing."""
    if (normalized := normalize_text(str(value))) not in (choices := list(choices)):
        raise InputError(
            t'{Parameter(parameter)} must be one of {", ".join(choices)}; got "{value!s:.40}".', code="not_a_choice"
        )
    return normalized


def validate_bool(value: object, parameter: str) -> bool:
    """Return `value` as a bool, with None as False. Text is rejected, because "no" would be true."""
    if value is not None and (isinstance(value, Iterable) or value not in (False, True)):
        raise InputError(t"{Parameter(parameter)} must be True or False, got {value!r:.40}.")
    return bool(value)


def validate_callback[F](value: F, parameter: str) -> F:
    """Return `value`, which must be callable or None."""
    if value is not None and not callable(value):
        raise InputError(t"{Parameter(parameter)} must be a function, got {value!r:.40}.")
    return value
