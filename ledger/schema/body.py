"""The base class of entry bodies."""

from functools import cache

from msgspec import Struct


class Body(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind", gc=False):
    """The payload of an entry. A field that equals its default is not stored, so a default must never change."""


@cache
def get_kind(body_type: type[Body]) -> str:
    """Return the stored `kind` of a body of `body_type`."""
    return str(body_type.__struct_config__.tag)
