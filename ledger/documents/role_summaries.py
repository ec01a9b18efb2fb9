"""Keys, current roles and role changes."""

from typing import Literal

from ledger.core.normalization import normalize_person_name
from ledger.documents.common import Stamp, get_stamp_fields
from ledger.documents.json_struct import JsonStruct
from ledger.schema.access_control import AccessControl
from ledger.schema.governance_entries import FindingOpened
from ledger.schema.role_entries import RoleGranted
from ledger.state.ledger_state import LedgerState
from ledger.state.role_history import RoleEvent, iter_role_events


class ActorKey(JsonStruct, frozen=True, kw_only=True):
    """`key` is the public key that `actor` signs with from this home directory."""

    actor: str
    key: str


class RoleChange(Stamp, frozen=True, kw_only=True):
    """A grant has a `key`, and a revocation a `reason`. `replaced_key` is set if `change` is "key_replaced"."""

    change: Literal["granted", "key_replaced", "revoked"]
    name: str
    role: Literal["admin", "validator"]
    key: str | None
    replaced_key: str | None
    reason: str | None


class RoleAssignment(Stamp, frozen=True, kw_only=True):
    """A role that is held. The stamp is that of its latest grant."""

    name: str
    role: Literal["admin", "validator"]
    key: str


class RoleList(JsonStruct, frozen=True, kw_only=True):
    """`enforced` is True once the ledger has an admin."""

    enforced: bool
    roles: list[RoleAssignment]


def build_role_change(event: RoleEvent) -> RoleChange:
    body = event.entry.body
    key, reason = (body.key, None) if isinstance(body, RoleGranted) else (None, body.reason)
    return RoleChange(
        **get_stamp_fields(event.entry),
        change="key_replaced" if event.replaced_key else "granted" if key else "revoked",
        name=body.name,
        role=body.role,
        key=key,
        replaced_key=event.replaced_key,
        reason=reason,
    )


def build_role_list(state: LedgerState) -> RoleList:
    access = AccessControl(state.ledger_entries)
    roles = [
        RoleAssignment(**get_stamp_fields(grant), name=holder.name, role=role, key=holder.key)
        for holder in access.holders.values()
        for role, grant in holder.grants.items()
    ]
    return RoleList(enforced=access.is_enforced, roles=roles)


def build_signer_role_changes(state: LedgerState, run_number: int) -> list[RoleChange]:
    """Return the role changes of everyone who signed an entry of the run `run_number`, or an entry about it."""
    findings = {entry.body.finding for entry in state.list_entries(FindingOpened) if entry.body.run == run_number}
    entries = state.get_run(run_number).entries + [
        entry
        for entry in state.ledger_entries
        if getattr(entry.body, "run", None) == run_number or getattr(entry.body, "finding", None) in findings
    ]
    signers = set(map(normalize_person_name, {entry.actor for entry in entries if entry.signature}))
    events = iter_role_events(state.ledger_entries)
    return [build_role_change(event) for event in events if normalize_person_name(event.entry.body.name) in signers]
