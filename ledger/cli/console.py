"""A command's output: results on stdout, and notices and progress on stderr."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TextIO, override
lazy import shutil

import click
lazy from rich.console import Console
lazy from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ledger.api.ledger import Ledger
from ledger.errors import RuleError
lazy from ledger.api.results.result import Result
lazy from ledger.core.redaction import redact_secrets
lazy from ledger.render.escaping import escape_invisible

PIPED_WIDTH, MAX_TEXT_WIDTH = 120, 160


class CliContext:
    """The values of the common options, and the ledger that they select."""

    db: str | None = None
    actor: str | None = None
    json: bool = False

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.db, actor=self.actor)

    def print_result(self, result: Result, output: str | None = None) -> None:
        """Print `result` as JSON or as text. With `output`, save it to that file instead of printing the text."""
        if output is not None:
            result.save(output)
            print_notice(f"Wrote {output}.")
        if self.json:
            click.echo(result.to_json().encode(), nl=False)
        elif output is None:
            click.echo(format_result(result, sys.stdout))


def format_result(result: Result, stream: TextIO) -> str:
    """Return `result` as text in the width of the terminal, with colour if `stream` is one."""
    width = min(shutil.get_terminal_size((PIPED_WIDTH, 0)).columns, MAX_TEXT_WIDTH)
    return result.to_text(width, colour=stream.isatty() and not os.environ.get("NO_COLOR")).rstrip("\n")


def confirm_erasure(plan: Result, *, yes: bool) -> None:
    """Show `plan` on stderr, and raise RuleError unless `yes` is set or the user confirms on a terminal."""
    click.echo(format_result(plan, sys.stderr), err=True)
    if not yes and not sys.stdin.isatty():
        raise RuleError("Nothing was erased. There is no terminal to ask on, so confirm with --yes.")
    if not yes and not click.confirm("Erase?", err=True):
        raise RuleError("Nothing was erased.")


def print_notice(message: str) -> None:
    """Print `message` on stderr, with secrets redacted and control characters escaped."""
    click.echo("\n".join(map(escape_invisible, redact_secrets(message).split("\n"))), err=True)


class NoticeHandler(logging.Handler):
    """Prints the warnings of the `ledger` logger."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        print_notice(f"Note: {record.getMessage()}")


@contextmanager
def show_progress(title: str) -> Iterator[Callable[[int, int | None, str], None]]:
    """Yield a callback that takes the completed count, the total and a detail, and draws a bar on a terminal."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    columns = TextColumn(title), BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")
    with Progress(*columns, TimeElapsedColumn(), console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("", total=None)
        yield lambda completed, total, detail: progress.update(
            task, completed=completed, total=total, description=detail
        )
