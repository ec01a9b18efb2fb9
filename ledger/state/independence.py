"""Whether an entry's author is independent of the authors of other entries.

There are two levels. The same person, by name, is refused. A name is only a claim, so another name from the same OS
account and host is recorded, and raises `approver_shares_account`.
"""

from collections.abc import Iterable
from typing import Protocol

from ledger.core.normalization import normalize_person_name
from ledger.schema.entry import AnyEntry
from ledger.schema.lifecycle_entries import RunStarted


class AccountHolder(Protocol):
    """An entry, or the author of a future one."""

    @property
    def account(self) -> str: ...

    @property
    def host(self) -> str: ...


def is_same_person(name: str, other_name: str) -> bool:
    """Return whether `name` and `other_name` are spellings of one name."""
    return normalize_person_name(name) == normalize_person_name(other_name)


def find_same_person(actor: str, involved: Iterable[AnyEntry]) -> AnyEntry | None:
    """Return the first of the entries `involved` that `actor` recorded, or trained before its import."""
    for entry in involved:
        imported = entry.body.imported if isinstance(entry.body, RunStarted) else None
        if is_same_person(entry.actor, actor) or (imported and imported.user and is_same_person(imported.user, actor)):
            return entry
    return None


def find_same_account(entry: AccountHolder, involved: Iterable[AnyEntry]) -> AnyEntry | None:
    """Return the first of the entries `involved` that came from the OS account and host of `entry`."""
    return next((other for other in involved if (other.account, other.host) == (entry.account, entry.host)), None)


def is_independent(entry: AnyEntry, involved: Iterable[AnyEntry]) -> bool:
    """Return whether `entry` shares neither its actor nor its OS account and host with any of `involved`."""
    involved = list(involved)
    return not find_same_person(entry.actor, involved) and not find_same_account(entry, involved)
