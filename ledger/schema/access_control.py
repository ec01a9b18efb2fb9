"""The published keys and the roles at one point of the log, and the rules that they impose on the next entry.

The writer and the verifier apply the same rules. A violation is worded to follow "Entry 7 (kind)".
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ledger.core.normalization import normalize_text
from ledger.schema.entry import AnyEntry
from ledger.schema.governance_entries import KeyPublished
from ledger.schema.role_entries import Role, RoleGranted, RoleRevoked


@dataclass(slots=True)
class RoleHolder:
    """`grants` has the latest grant of each role."""

    name: str
    key: str
    grants: dict[Role, AnyEntry] = field(default_factory=dict)


class AccessControl:
    """The state after `entries`. `published_keys` and `holders` are keyed by normalized actor name."""

    def __init__(self, entries: Iterable[AnyEntry] = ()) -> None:
        self.published_keys: dict[str, str] = {}
        self.holders: dict[str, RoleHolder] = {}
        self.is_enforced = False  # True from the first admin on.
        for entry in entries:
            self.apply_entry(entry)

    def apply_entry(self, entry: AnyEntry) -> None:
        """Update the state with `entry`, which may be of any kind."""
        body = entry.body
        if isinstance(body, KeyPublished):
            self.published_keys[normalize_text(entry.actor)] = body.key
        elif isinstance(body, RoleGranted):
            holder = self.holders.setdefault(normalize_text(body.name), RoleHolder(body.name, body.key))
            holder.key, holder.grants[body.role] = body.key, entry
            self.is_enforced |= body.role == "admin"
        elif isinstance(body, RoleRevoked) and (former_holder := self.get_holder(body.name)):
            former_holder.grants.pop(body.role, None)
            if not former_holder.grants:
                del self.holders[normalize_text(body.name)]

    def get_holder(self, name: str) -> RoleHolder | None:
        return self.holders.get(normalize_text(name))

    def list_holders(self, role: Role) -> list[RoleHolder]:
        return [holder for holder in self.holders.values() if role in holder.grants]

    def has_role(self, name: str, role: Role) -> bool:
        holder = self.get_holder(name)
        return holder is not None and role in holder.grants

    def is_missing_role(self, actor: str, role: Role | None) -> bool:
        """Return whether roles are enforced and `actor` does not hold `role`."""
        return role is not None and self.is_enforced and not self.has_role(actor, role)

    def is_bound_to_other_key(self, actor: str, key: str | None) -> bool:
        """Return whether `actor` holds a role that is not bound to `key`."""
        holder = self.get_holder(actor) if self.holders else None
        return holder is not None and holder.key != key

    def validate_role_change(self, body: RoleGranted | RoleRevoked) -> str | None:
        """Return the rule that `body` violates, whoever its actor is."""
        if isinstance(body, RoleGranted):
            return None if self.is_enforced or body.role == "admin" else "grants a role before there is an admin"
        if not self.has_role(body.name, body.role):
            return "revokes a role that is not held"
        return "removes the last admin" if body.role == "admin" and len(self.list_holders("admin")) == 1 else None

    def validate_authority(self, entry: AnyEntry, role: Role | None) -> str | None:
        """Return the violation if the actor of `entry` lacks `role`, or holds a role and signed with another key."""
        if self.is_missing_role(entry.actor, role):
            return f"needs the role {role}, which its actor does not hold"
        key = entry.signature.key if entry.signature else None
        if not isinstance(entry.body, KeyPublished) and self.is_bound_to_other_key(entry.actor, key):
            return "is not signed with the key that its actor's role is bound to"
        return self.validate_role_change(entry.body) if isinstance(entry.body, RoleGranted | RoleRevoked) else None
