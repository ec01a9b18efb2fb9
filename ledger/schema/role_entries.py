"""The bodies of the entries that grant and revoke roles."""

from typing import Literal, get_args

from ledger.schema.body import Body

type Role = Literal["admin", "validator"]
ROLES: tuple[Role, ...] = get_args(Role.__value__)


class RoleGranted(Body, frozen=True, kw_only=True, tag="role_granted"):
    """Gives the actor `name` the `role`, and binds all of that actor's roles to the verifier `key`."""

    name: str
    role: Role
    key: str


class RoleRevoked(Body, frozen=True, kw_only=True, tag="role_revoked"):
    name: str
    role: Role
    reason: str
