"""The results of the commands on keys and roles."""

from ledger.api.results.result import Listing, Result
from ledger.documents.role_summaries import ActorKey, RoleAssignment, RoleChange, RoleList
lazy from ledger.render import role_outputs
lazy from ledger.render.block_formatter import Blocks
lazy from ledger.render.result_tables import Columns


class KeyResult(Result, ActorKey, frozen=True):
    """The result of `Ledger.show_key`."""

    def _render_blocks(self) -> Blocks:
        return role_outputs.render_actor_key(self)


class RoleChangeResult(Result, RoleChange, frozen=True):
    """The result of `Ledger.grant_role` and `Ledger.revoke_role`."""

    def _render_blocks(self) -> Blocks:
        return role_outputs.render_role_change(self)


class RoleListResult(Listing, RoleList, frozen=True):
    """The result of `Ledger.list_roles`."""

    def _render_blocks(self) -> Blocks:
        return role_outputs.render_role_list(self)

    def _build_columns(self) -> Columns:
        return {
            name: [getattr(assignment, name) for assignment in self.roles] for name in RoleAssignment.__struct_fields__
        }
