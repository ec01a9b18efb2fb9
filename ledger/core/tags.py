"""Run tags: text values by key, fixed when a run starts."""

from collections.abc import Mapping
from numbers import Number

from ledger.core.arguments import validate_text
from ledger.core.redaction import REDACTED, is_secret_name
from ledger.errors import InputError, Parameter

MAX_TAG_COUNT = 1000
MAX_KEY_CHARACTERS = 250
MAX_VALUE_CHARACTERS = 8000


def validate_tags(tags: object) -> dict[str, str]:
    """Return `tags` as text values by key, with secrets redacted. None is no tag, and a number becomes its text.

    Raises:
        InputError: `tags` is not a mapping, exceeds a limit, or has an invalid key or value.
    """
    parameter = Parameter("tags")
    if tags is None:
        return {}
    if not isinstance(tags, Mapping):
        raise InputError(t'{parameter} must be a dict, such as {{"team": "claims"}}, got a {type(tags).__name__}.')
    if len(tags) > MAX_TAG_COUNT:
        raise InputError(t"{parameter} has {len(tags):,} keys; the limit is {MAX_TAG_COUNT:,}. Remove some.")
    validated: dict[str, str] = {}
    for raw_key, value in tags.items():
        if not isinstance(raw_key, str) or not raw_key.strip() or "=" in raw_key:
            raise InputError(
                t'A key of {parameter} must be text that is not blank and has no "=", got {raw_key!r:.40}.'
            )
        key = validate_text(raw_key, "tags", MAX_KEY_CHARACTERS)
        if key in validated:
            raise InputError(t'{parameter} has the key "{key}" twice. Remove one.')
        if not isinstance(value, str | Number):
            raise InputError(t'The value of "{key}" in {parameter} must be text or a number, got {value!r:.40}.')
        text = str(value).strip() and validate_text(str(value), "tags", MAX_VALUE_CHARACTERS)
        validated[key] = REDACTED if is_secret_name(key) else text
    return validated


def parse_tag_assignments(assignments: tuple[str, ...]) -> dict[str, str]:
    """Return the tags in the KEY=VALUE texts `assignments`, or raise InputError if one is malformed or repeated."""
    tags: dict[str, str] = {}
    for assignment in assignments:
        key, separator, value = assignment.partition("=")
        if not separator:
            raise InputError(t'{Parameter("tags")} must be KEY=VALUE, such as team=claims, got "{assignment:.40}".')
        if tags.setdefault(key, value) != value:
            raise InputError(t'{Parameter("tags")} has the key "{key:.40}" twice. Remove one.')
    return tags
