"""Commands that replay runs, verify the log and export evidence."""

from typing import Any

import click

from ledger.api.bundles import reproduce_bundle, verify_bundle
from ledger.api.ledger import Ledger
from ledger.cli.console import CliContext, print_notice, show_progress
from ledger.cli.framework import command, run_argument
lazy from ledger.api.conversion import parse_run_or_name
lazy from ledger.api.results.audit_results import ReplayListResult, ReplayResult
lazy from ledger.render.timestamp_receipts import describe_recorded_token


@command("reproduce", Ledger.reproduce, Ledger.reproduce_all, example="reproduce --all --sample 25 --seed 7 --jobs 4")
@click.argument("run", metavar="[RUN|BUNDLE]", required=False)
@click.option("--all", "all_runs", is_flag=True, help="Replay every run.")
def reproduce_runs(
    context: CliContext,
    run: str | None = None,
    all_runs: bool = False,
    data: str | None = None,
    jobs: int = 1,
    sample: int | None = None,
    seed: int | None = None,
    recorded_environment: bool = False,
    scheduler: str | None = None,
    **options: Any,
) -> bool:
    if (all_runs or sample is not None) == (run is not None):
        raise click.UsageError("Pass exactly one of a run number, a bundle and --all.")
    if (run is None and data) or (seed is not None and sample is None):
        raise click.UsageError("--data requires one run or bundle, and --seed requires --sample.")
    if run is not None and scheduler is not None:
        raise click.UsageError("--scheduler requires --all or --sample.")
    result: ReplayResult | ReplayListResult
    with show_progress("Replaying") as update_progress:
        if run is None:
            result = context.ledger.reproduce_all(
                jobs=jobs,
                sample=sample,
                seed=seed,
                recorded_environment=recorded_environment,
                scheduler=scheduler,
                on_progress=lambda done, total: update_progress(done, total, "runs"),
            )
        elif isinstance(run_number := parse_run_or_name(run), int):
            result = context.ledger.reproduce(
                run_number,
                data,
                recorded_environment=recorded_environment,
                on_epoch=lambda epoch: update_progress(epoch, None, "epochs"),
                **options,
            )
        else:
            result = reproduce_bundle(run, data, recorded_environment=recorded_environment, **options)
    context.print_result(result)
    failing_verdicts = ("differs",) if run is None else ("differs", "cannot_replay")
    return any(replay.verdict in failing_verdicts for replay in result.results)


@command("verify", Ledger.verify, example="verify --against 2027-03-31.checkpoint")
@click.argument("bundle", required=False)
def verify_evidence(context: CliContext, bundle: str | None = None, **options: Any) -> bool:
    """Check the hashes and signatures of a ledger or a bundle."""
    result = context.ledger.verify(**options) if bundle is None else verify_bundle(bundle, **options)
    context.print_result(result)
    return not result.ok


@command("checkpoint", Ledger.checkpoint, example="checkpoint -o 2027-03-31.checkpoint")
def sign_checkpoint(context: CliContext, output: str | None = None, tsa: str | None = None) -> None:
    result = context.ledger.checkpoint(output, tsa=tsa)
    if output or context.json:
        context.print_result(result)
    else:
        click.echo(result.note.encode(), nl=False)
        if result.timestamp:
            print_notice(describe_recorded_token(result.timestamp))


@command("export", Ledger.export, example="export 1 -o run-1.zip")
@run_argument
def export_run(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.export(**options))


@command("log", Ledger.list_entries, example="log --run 1")
def list_entries(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.list_entries(**options))
