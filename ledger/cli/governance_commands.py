"""Commands for the model inventory, reviews, flags and the quarterly report."""

from typing import Any

import click

from ledger.api.ledger import Ledger
from ledger.cli.console import CliContext, print_notice
from ledger.cli.framework import add_group, build_output_option, command, run_argument
lazy from ledger.api.results.governance_results import CheckResult
lazy from ledger.api.results.report_results import Report, ReportDocument
lazy from ledger.audit.flags.collection import UNWAIVABLE_CODE, has_severity_at_least

model_group = add_group("model", "Register, list and show models.")
finding_group = add_group("finding", "Open, amend, close and list findings.")
fail_on_option = click.option(
    "--fail-on",
    type=click.Choice(["low", "medium", "high", "critical"], case_sensitive=False),
    help="Exit with 1 if a flag of at least this severity is open and not waived.",
)


def _has_failing_flag(result: CheckResult | Report, min_severity: Any) -> bool:
    """Return whether `result` has an unwaived flag of at least `min_severity`, or a failed verification."""
    flags = [flag for flag in result.flags if not flag.waiver]
    return any(flag.code == UNWAIVABLE_CODE for flag in flags) or bool(
        min_severity and has_severity_at_least(min_severity, (flag.severity for flag in flags))
    )


@command(
    "register",
    Ledger.register,
    example='model register claims --owner "Claims unit" --purpose "Select claims for review"',
    group=model_group,
)
@click.argument("name")
def register_model(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.register(**options))


@command("list", Ledger.list_models, example="model list", group=model_group)
def list_models(context: CliContext) -> None:
    context.print_result(context.ledger.list_models())


@command("show", Ledger.model, example="model show claims --as-of 2027-03-31", group=model_group)
@click.argument("name")
def show_model(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.model(**options))


@command("review", Ledger.review, example='--actor reviewer review 1 --approve --comment "Errors are acceptable"')
@run_argument
@click.option("--approve", is_flag=True, help="Approve the run, with its shifts, and adopt its proposed ones.")
@click.option("--reject", is_flag=True, help="Reject the run.")
def review_run(context: CliContext, approve: bool = False, reject: bool = False, **options: Any) -> None:
    if approve == reject:
        raise click.UsageError("Pass exactly one of --approve and --reject.")
    context.print_result(context.ledger.review(approve=approve, **options))


@command("deploy", Ledger.deploy, example="deploy 1")
@run_argument
def deploy_run(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.deploy(**options))


@command("retire", Ledger.retire, example='retire claims --reason "product withdrawn"')
@click.argument("model")
def retire_model(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.retire(**options))


@command(
    "open",
    Ledger.open_finding,
    example='finding open "No test on 2026 cases" --run 1 --severity high --owner analyst --due 2027-06-30',
    group=finding_group,
)
@click.argument("title", metavar="TEXT")
def open_finding(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.open_finding(**options))


@command(
    "amend",
    Ledger.amend_finding,
    example='finding amend 1 --due 2027-09-30 --reason "the 2026 cases arrive in August"',
    group=finding_group,
)
@click.argument("finding", type=int)
def amend_finding(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.amend_finding(**options))


@command(
    "close", Ledger.close_finding, example='finding close 1 --reason "evaluated on 2026 cases"', group=finding_group
)
@click.argument("finding", type=int)
def close_finding(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.close_finding(**options))


@command("list", Ledger.list_findings, example="finding list", group=finding_group)
def list_findings(context: CliContext) -> None:
    context.print_result(context.ledger.list_findings())


@command("waive", Ledger.waive, example='waive drift --run 1 --expires 2027-06-30 --reason "seasonal"')
@click.argument("code")
def waive_flag(context: CliContext, **options: Any) -> None:
    context.print_result(context.ledger.waive(**options))


@command("policy", Ledger.policy, example='policy --set drift_psi=0.1 --reason "committee decision"')
@click.option("--set", "limits", multiple=True, metavar="NAME=VALUE", help="Change a limit. Repeatable.")
def show_policy(context: CliContext, limits: tuple[str, ...] = (), reason: str | None = None) -> None:
    values = {name.strip(): value for name, _, value in (limit.partition("=") for limit in limits)}
    if {"reason", "self"} & values.keys():
        raise click.UsageError("--set takes the name of a limit. `trainledger policy` lists them.")
    context.print_result(context.ledger.policy(reason=reason, **values))


@command("check", Ledger.check, example="check --fail-on high")
@fail_on_option
def check_flags(context: CliContext, fail_on: str | None = None) -> bool:
    context.print_result(result := context.ledger.check())
    return _has_failing_flag(result, fail_on)


@command("report", Ledger.report, example="report 2027Q1 --issue -o 2027Q1.pdf")
@click.argument("quarter")
@build_output_option(".pdf, .html, .xlsx, .md, .txt or .json")
@fail_on_option
def write_report(context: CliContext, output: str | None = None, fail_on: str | None = None, **options: Any) -> bool:
    if output:
        ReportDocument.check_path(output)  # An invalid path must fail before the report is issued.
    report = context.ledger.report(**options)
    if options.get("issue"):
        print_notice(f"Issued. Get it again with: trainledger report {report.period} --at {report.checkpoint.size}")
    context.print_result(report, output)
    return _has_failing_flag(report, fail_on)
