"""Commands that import runs from another system."""

from typing import Any

import click

from ledger.api.ledger import Ledger
from ledger.cli.console import CliContext, show_progress
from ledger.cli.framework import add_group, command

import_group = add_group("import", "Import runs from another tracking system.")


@command("mlflow", Ledger.import_mlflow, example="import mlflow sqlite:///mlflow.db", group=import_group)
@click.argument("tracking_uri")
def import_mlflow(context: CliContext, **options: Any) -> None:
    with show_progress("Run") as update_progress:
        result = context.ledger.import_mlflow(**options, on_progress=lambda count: update_progress(count, None, ""))
    context.print_result(result)
