"""Commands that list and erase one person's data."""

from functools import partial
from typing import Any

import click

from ledger.api.ledger import Ledger
from ledger.cli.console import CliContext, confirm_erasure
from ledger.cli.framework import add_group, build_output_option, command, yes_option

subject_group = add_group("subject", "List or erase one person's data.")


@command("show", Ledger.show_subject, example="subject show C-1042", group=subject_group)
@click.argument("id")
@build_output_option()
def show_subject(context: CliContext, output: str | None = None, **options: Any) -> None:
    context.print_result(context.ledger.show_subject(**options), output)


@command(
    "erase",
    Ledger.erase_subject,
    example='subject erase C-1042 --model claims --reason "request 17"',
    group=subject_group,
)
@click.argument("id")
@yes_option
def erase_subject(context: CliContext, yes: bool = False, **options: Any) -> bool:
    result = context.ledger.erase_subject(confirm=partial(confirm_erasure, yes=yes), **options)
    context.print_result(result)
    return bool(result.remaining)
