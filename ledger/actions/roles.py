"""`role grant` and `role revoke`."""

from ledger.actions.scoped_reads import read_scoped_state
from ledger.actions.session import Session
from ledger.core.arguments import validate_choice, validate_name, validate_text
from ledger.core.normalization import normalize_person_name, normalize_text
from ledger.errors import InputError, Parameter, RuleError
from ledger.schema.access_control import AccessControl
from ledger.schema.role_entries import ROLES, RoleGranted, RoleRevoked
from ledger.state.role_history import RoleEvent, iter_role_events
from ledger.tlog.signed_notes import Verifier, to_key_name


def grant_role(session: Session, name: str, role: str, key: str) -> RoleEvent:
    """Give `name` the `role`, and bind all roles of `name` to the verifier `key`."""
    name = validate_name(name, "name")
    body = RoleGranted(name=name, role=validate_choice(role, ROLES, "role"), key=_validate_key(key, name))
    with session.open_writer(create=body.role == "admin") as writer:
        entries = read_scoped_state(writer.log).ledger_entries
        writer.require_role("admin", "Granting a role")
        _validate_grant(writer.access, body)
        *_, event = iter_role_events([*entries, writer.append(body)])
        return event


def revoke_role(session: Session, name: str, role: str, reason: str) -> RoleEvent:
    """Remove `role` from `name`. The entries that were signed under it remain valid."""
    body = RoleRevoked(
        name=validate_name(name, "name"),
        role=validate_choice(role, ROLES, "role"),
        reason=validate_text(reason, "reason"),
    )
    with session.open_writer() as writer:
        read_scoped_state(writer.log)
        writer.require_role("admin", "Revoking a role")
        if not writer.access.has_role(body.name, body.role):
            raise RuleError(
                f'"{body.name}" does not hold the role {body.role}. `trainledger role list` shows who does.',
                parameter="name",
            )
        if writer.access.validate_role_change(body):
            raise RuleError(f'"{body.name}" is the last admin, and cannot be removed. Grant another admin first.')
        return RoleEvent(writer.append(body), None)


def _validate_key(key: object, name: str) -> str:
    """Return `key` if it is a verifier key of the actor `name`. The error omits it, in case it is a secret."""
    remedy = f'Ask "{name}" for the line that `trainledger key show` prints under that actor name.'
    try:
        verifier = Verifier.parse(key.strip() if isinstance(key, str) else "")
    except InputError:
        raise InputError(t"{Parameter('key')} must be a public key of the form name+id+data. {remedy}") from None
    if verifier.name != to_key_name(normalize_text(name)):
        raise InputError(t'{Parameter("key")} is the key of "{verifier.name:.80}", not of "{name}". {remedy}')
    return str(verifier)


def _validate_grant(access: AccessControl, grant: RoleGranted) -> None:
    if access.validate_role_change(grant):
        raise RuleError("This ledger has no admin, so roles are not enforced. Grant the role admin first.")
    grantee, public_key = access.get_holder(grant.name), grant.key.split("+", 2)[-1]
    if grantee and grant.role in grantee.grants and grantee.key == grant.key:
        raise RuleError(f'"{grantee.name}" already holds the role {grant.role} with that key.')
    for holder in access.holders.values():
        if holder is grantee:
            continue
        if normalize_person_name(holder.name) == normalize_person_name(grant.name):
            raise RuleError(f'"{grant.name}" is another spelling of "{holder.name}", who holds a role. Use that name.')
        if holder.key.split("+", 2)[-1] == public_key:
            raise RuleError(t'{Parameter("key")} is bound to "{holder.name}". Each person needs their own key.')
