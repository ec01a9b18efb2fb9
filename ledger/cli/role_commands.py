"""Commands for keys and roles."""

from typing import Any

import click

from ledger.api.ledger import Ledger
from ledger.cli.console import CliContext
from ledger.cli.framework import add_group, command

key_group = add_group("key", "Show your public signing key.")
role_group = add_group("role", "Grant, revoke and list roles.")
role_argument = click.argument("role")


@command("show", Ledger.show_key, example="--actor reviewer key show", group=key_group)
def show_key(context: CliContext) -> None:
    context.print_result(context.ledger.show_key())


@command("grant", Ledger.grant_role, example="role grant reviewer validator --key KEY", group=role_group)
@click.argument("name")
@role_argument
def grant_role(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.grant_role(**options))


@command("revoke", Ledger.revoke_role, example='role revoke reviewer validator --reason "left"', group=role_group)
@click.argument("name")
@role_argument
def revoke_role(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.revoke_role(**options))


@command("list", Ledger.list_roles, example="role list", group=role_group)
def list_roles(context: CliContext) -> None:
    context.print_result(context.ledger.list_roles())
