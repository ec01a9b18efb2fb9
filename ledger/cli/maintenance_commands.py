"""Commands that create, copy, migrate and erase from the ledger itself."""

from functools import partial
from typing import Any

import click

from ledger.api.ledger import Ledger
from ledger.cli.console import CliContext, confirm_erasure
from ledger.cli.framework import command, run_argument, yes_option


@command("init", Ledger.init, example='init --name "Claims models" --timezone Europe/Istanbul')
def init_ledger(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.init(**options))


@command("erase", Ledger.erase, example='erase 1 --reason "retention period ended"')
@run_argument
@yes_option
def erase_run(context: CliContext, yes: bool = False, **options: Any) -> None:
    context.print_result(context.ledger.erase(confirm=partial(confirm_erasure, yes=yes), **options))


@command("backup", Ledger.backup, example="backup ledger-2027-03-31.db")
@click.argument("path", metavar="FILE")
def create_backup(context: CliContext, path: str) -> None:
    context.print_result(context.ledger.backup(path))


@command("restore", Ledger.restore, example='restore --reason "disk failed; backup of 31 March restored"')
def record_restore(context: CliContext, reason: str) -> None:
    context.print_result(context.ledger.restore(reason=reason))


@command("copy", Ledger.copy, example="copy postgresql://owner@server/ledger")
@click.argument("target")
def copy_ledger(context: CliContext, target: str) -> None:
    context.print_result(context.ledger.copy(target))


@command("upgrade", Ledger.upgrade, example="upgrade")
def upgrade_ledger(context: CliContext) -> None:
    context.print_result(context.ledger.upgrade())
