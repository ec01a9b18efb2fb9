"""The history of role grants and revocations."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

from ledger.core.normalization import normalize_person_name
from ledger.schema.entry import AnyEntry, Entry
from ledger.schema.role_entries import RoleGranted, RoleRevoked


class RoleEvent(NamedTuple):
    """`replaced_key` is the key of the same person's previous grant, if `entry` is a grant of another key."""

    entry: Entry[RoleGranted | RoleRevoked]
    replaced_key: str | None


def iter_role_events(entries: Iterable[AnyEntry]) -> Iterator[RoleEvent]:
    """Yield the role changes among `entries`. A revocation or a respelt name does not hide a key's replacement."""
    keys_by_person: dict[str, str] = {}
    for entry in entries:
        if isinstance(body := entry.body, RoleGranted | RoleRevoked):
            replaced_key = None
            if isinstance(body, RoleGranted):
                person = normalize_person_name(body.name)
                replaced_key = None if keys_by_person.get(person) == body.key else keys_by_person.get(person)
                keys_by_person[person] = body.key
            yield RoleEvent(cast("Entry[RoleGranted | RoleRevoked]", entry), replaced_key)
