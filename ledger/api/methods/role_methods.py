"""The methods of `Ledger` that manage keys and roles."""

from ledger.api.methods.base_methods import BaseMethods
lazy from ledger.actions.roles import grant_role, revoke_role
lazy from ledger.api.results.role_results import KeyResult, RoleChangeResult, RoleListResult
lazy from ledger.documents.role_summaries import ActorKey, build_role_change, build_role_list


class RoleMethods(BaseMethods):
    def show_key(self) -> KeyResult:
        """Show the actor's public key, for `role grant`.

        The key is generated if the actor has none. The ledger is not opened.

        Returns:
            The actor's name and key.
        """
        key = ActorKey(actor=self._session.author.actor, key=str(self._session.signer.verifier))
        return KeyResult.from_document(key)

    def grant_role(self, name: str, role: str, *, key: str) -> RoleChangeResult:
        """Give an actor the role admin or validator, or replace their key.

        Args:
            name: The actor who gets the role.
            role: admin or validator.
            key: That actor's public key, as the command "key show" prints it. It replaces any earlier one.

        Returns:
            The recorded grant.

        Raises:
            RuleError: The ledger has an admin and the actor is not one, or it has none and `role` is validator.
        """
        return RoleChangeResult.from_document(build_role_change(grant_role(self._session, name, role, key)))

    def revoke_role(self, name: str, role: str, *, reason: str) -> RoleChangeResult:
        """Remove a role from an actor.

        Args:
            name: The actor who holds the role.
            role: admin or validator.
            reason: Why the role is removed.

        Returns:
            The recorded revocation.

        Raises:
            RuleError: The actor is not an admin, or `name` does not hold `role` or is the last admin.
        """
        return RoleChangeResult.from_document(build_role_change(revoke_role(self._session, name, role, reason)))

    def list_roles(self) -> RoleListResult:
        """List who holds which role.

        Returns:
            Each role that is held, with its key, and whether roles are enforced.
        """
        return RoleListResult.from_document(build_role_list(self._session.read_view().state))
