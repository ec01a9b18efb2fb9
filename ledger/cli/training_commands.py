"""Commands that create runs and show them."""

import sys
from collections.abc import Callable
from typing import Any

import click

from ledger.api.ledger import Ledger
from ledger.cli.console import CliContext, print_notice, show_progress
from ledger.cli.framework import build_output_option, command, run_argument
lazy from ledger.actions.signals import RunInterrupted, RunTerminated
lazy from ledger.api.results.record_results import Run


@command("train", Ledger.train, example="train claims.csv --label fraud --model claims --holdout 0.2")
@click.argument("data")
def train_model(context: CliContext, **options: Any) -> None:
    _run_training(context, context.ledger.train, options)


@command("retrain", Ledger.retrain, example="retrain 1 claims-2027.csv --tag quarter=2027Q2")
@run_argument
@click.argument("data")
def retrain_run(context: CliContext, **options: Any) -> None:
    _run_training(context, context.ledger.retrain, options)


def _run_training(context: CliContext, train: Callable[..., Run], options: dict[str, Any]) -> None:
    """Call `train` with `options` under a progress display, and print the run, also after a signal."""
    exit_code = None
    try:
        with show_progress("Epoch") as update_progress:
            run = train(
                **options,
                on_progress=lambda epoch, last, errors: update_progress(
                    epoch, last, "" if errors is None else f"{errors:,} errors"
                ),
            )
    except (RunInterrupted, RunTerminated) as interruption:
        run, exit_code = context.ledger.record(interruption.run or 0), interruption.code
    context.print_result(run.to_brief())
    if exit_code:
        sys.exit(exit_code)


@command("declare", Ledger.declare, example='declare vendor-score --supplier "Vendor A" --threshold 0.7')
@click.argument("model")
def declare_model(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.declare(**options).to_brief())


@command("stop", Ledger.stop, example='stop 3 --reason "errors have stopped falling"')
@run_argument
def stop_run(context: CliContext, **options: Any) -> None:
    run = context.ledger.stop(**options)
    if run.stop is None:
        print_notice(f"Run {run.number} has not stopped yet. The request stands until it does.")
    context.print_result(run.to_brief())


@command("shift", Ledger.shift, example='shift 1 --threshold 0.2 --reason "review capacity fell"')
@run_argument
def shift_threshold(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.shift(**options))


@command("runs", Ledger.list_runs, example="runs --quarter 2027Q1 --stop-reason manual_stop")
def list_runs(context: CliContext, **filters: Any) -> None:
    context.print_result(context.ledger.list_runs(**filters))


@command("record", Ledger.record, example="record 1 -o record.pdf")
@run_argument
@build_output_option()
def show_record(context: CliContext, output: str | None = None, **options: Any) -> None:
    context.print_result(context.ledger.record(**options), output)


@command("trace", Ledger.worksheet, example="trace 1 --epochs 1-3")
@run_argument
@build_output_option(".csv, .tsv, .xlsx, .parquet, or any format of `record`")
def show_worksheet(context: CliContext, output: str | None = None, **options: Any) -> None:
    context.print_result(context.ledger.worksheet(**options), output)
