"""Commands that void entries and manage attachments."""

from functools import partial
from typing import Any

import click

from ledger.api.ledger import Ledger
from ledger.cli.console import CliContext, confirm_erasure
from ledger.cli.framework import add_group, command, yes_option

attachment_group = add_group("attachment", "List, save and erase attachments.")
attachment_argument = click.argument("attachment", metavar="N", type=int)


@command("void", Ledger.void, example='void 12 --reason "the effective date was mistyped"')
@click.argument("entry", type=int)
def void_entry(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.void(**options))


@command("attach", Ledger.attach, example='attach 1 validation.pdf --title "Validation report"')
@click.argument("target", metavar="RUN|MODEL")
@click.argument("file")
def attach_file(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.attach(**options))


@command("list", Ledger.list_attachments, example="attachment list", group=attachment_group)
def list_attachments(context: CliContext) -> None:
    context.print_result(context.ledger.list_attachments())


@command("save", Ledger.save_attachment, example="attachment save 1 -o validation.pdf", group=attachment_group)
@attachment_argument
def save_attachment(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.save_attachment(**options))


@command(
    "erase", Ledger.erase_attachment, example='attachment erase 1 --reason "personal data"', group=attachment_group
)
@attachment_argument
@yes_option
def erase_attachment(context: CliContext, yes: bool = False, **options: Any) -> None:
    context.print_result(context.ledger.erase_attachment(confirm=partial(confirm_erasure, yes=yes), **options))
