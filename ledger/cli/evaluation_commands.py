"""Commands that measure runs and score cases."""

from typing import Any

import click

from ledger.api.ledger import Ledger
from ledger.cli.console import CliContext
from ledger.cli.framework import build_output_option, command, run_argument


@command("evaluate", Ledger.evaluate, example="evaluate 1 march.csv --group region")
@run_argument
@click.argument("data")
def evaluate_run(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.evaluate(**options))


@command("diagnose", Ledger.diagnose, example="diagnose 1")
@run_argument
def diagnose_run(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.diagnose(**options))


@command("thresholds", Ledger.choose_threshold, example="thresholds 1 march.csv --cost-fp 50 --cost-fn 400")
@run_argument
@click.argument("data")
def choose_threshold(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.choose_threshold(**options))


@command("compare", Ledger.compare, example="compare 1 2")
@click.argument("first", type=int, metavar="RUN")
@click.argument("second", type=int, metavar="RUN")
def compare_runs(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.compare(**options))


@command("score", Ledger.score_to_file, example="score claims new.csv --id claim_id -o decisions.xlsx")
@click.argument("run", metavar="RUN|MODEL")
@click.argument("data")
def score_cases(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.score_to_file(**options))


@command("explain", Ledger.explain, example="explain C-1042 --lang tr -o notice.pdf")
@click.argument("id")
@build_output_option()
def explain_case(context: CliContext, output: str | None = None, **options: Any) -> None:
    context.print_result(context.ledger.explain(**options), output)


@command("outcomes", Ledger.outcomes, example="outcomes claims closed.csv --id claim_id --label fraud")
@click.argument("model")
@click.argument("data")
def record_outcomes(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.outcomes(**options))


@command("monitor", Ledger.monitor, example="monitor claims --by quarter -o monitoring.pdf")
@click.argument("model")
@build_output_option()
def monitor_model(context: CliContext, output: str | None = None, **options: Any) -> None:
    context.print_result(context.ledger.monitor(**options), output)
