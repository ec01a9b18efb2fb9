"""What the `key` and `role` commands print. It is in English only."""

from ledger.render.block_formatter import Blocks
from ledger.render.blocks import Code, Grid, Paragraph
from ledger.render.english import build_hint
from ledger.render.sections.role_sections import format_short_key
lazy from ledger.documents.role_summaries import ActorKey, RoleChange, RoleList

_PERMISSIONS = frozendict(
    admin="change the policy, and grant and revoke roles", validator="review runs, waive flags and close findings"
)


def render_actor_key(actor_key: ActorKey) -> Blocks:
    """Yield the key alone, so that a shell can substitute it into `role grant`."""
    yield Code(actor_key.key)


def render_role_change(change: RoleChange) -> Blocks:
    if change.change == "revoked":
        yield Paragraph(f"{change.name} no longer holds the role {change.role}. What they signed remains valid.")
        return
    yield Paragraph(
        f"{change.name} holds the role {change.role}, with the key {format_short_key(change.key)}. "
        f"Only this role can {_PERMISSIONS[change.role]}."
    )
    if change.replaced_key:
        yield Paragraph(
            f"It replaces the key {format_short_key(change.replaced_key)}, which raises the flag role_key_replaced.",
            "high",
        )
    elif change.role == "admin":
        yield build_hint("Keep at least two admins: only an admin can replace a lost key.")


def render_role_list(role_list: RoleList) -> Blocks:
    if not role_list.enforced:
        yield Paragraph("This ledger has no admin, so roles are not enforced.")
        yield build_hint("`trainledger role grant NAME admin --key KEY` appoints the first one.")
        return
    rows = [
        [assignment.name, assignment.role, assignment.key, assignment.by, str(assignment.entry)]
        for assignment in role_list.roles
    ]
    yield Grid(["Name", "Role", "Key", "Granted by", "Entry"], rows, "llllr")
