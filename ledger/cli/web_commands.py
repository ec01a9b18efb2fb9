"""The command that serves the web interface."""

import signal
from typing import Any

import click

from ledger.api.ledger import Ledger
from ledger.cli.console import CliContext, print_notice
from ledger.cli.framework import command


@command("ui", Ledger.ui, example="ui --read-only")
def serve_ui(context: CliContext, **options: Any) -> None:
    def print_url(url: str) -> None:
        click.echo(url)
        print_notice("This link works once, on this machine. Press Ctrl-C to stop.")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the launch file is removed.
    context.ledger.ui(on_ready=print_url, **options)
