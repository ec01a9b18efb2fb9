"""`demo`: the entire workflow on small synthetic tables, through the same commands that a user types."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from datetime import UTC, date, datetime, timedelta
from itertools import count
lazy import json
lazy import random
lazy from pathlib import Path

import click

from ledger.api.ledger import Ledger
from ledger.cli.console import CliContext, print_notice
from ledger.cli.framework import cli, command
from ledger.errors import InputError, StorageError
lazy from ledger.core.paths import expand_path
lazy from ledger.state.fiscal_calendar import Quarter, parse_date
lazy from ledger.store.checkpoint_cache import CheckpointCache
lazy from ledger.store.home_directory import get_default_home

GATES = frozendict({"and": (0, 0, 0, 1), "or": (0, 1, 1, 1), "xor": (0, 1, 1, 0)})
DRIFT_DAYS, OUTCOME_DAYS = 210, 45
INITIAL_STATE = "--initial-weights 0.5,0.3 --initial-bias -0.1"

# Maps each heading to its steps. A step is an actor followed by a command line.
SCRIPT = frozendict(
    {
        "Three small tables: two that are linearly separable, and one that is not": f"""
        analyst init --name "Demo (synthetic data, one OS account)"
        analyst train and.csv --label truth {INITIAL_STATE}
        analyst trace 1
        analyst train or.csv --label truth --initial-weights 0,0.2 --initial-bias -0.4
        analyst train xor.csv --label truth {INITIAL_STATE} --stop-at-epoch 14 --reason "the errors had stopped falling"
        analyst diagnose 3""",
        "A model on synthetic claims: train, evaluate, shift": """
        analyst model register claims --owner "Claims unit" --purpose "Select motor claims for manual review" --tier 2 \
            --limit "recall>=0.6" --consequence "A claims handler reviews the claim before it is paid." \
            --contact "Write to the claims unit, quoting the case number."
        analyst train claims.csv --label fraud --id claim_id --model claims --standardize --holdout 0.2 --seed 7 \
            --shuffle --stop-at-epoch 40 --reason "the errors had levelled off"
        analyst evaluate 4 later-claims.csv --group region
        analyst thresholds 4 later-claims.csv --capacity 80
        analyst shift 4 --threshold 0.61 --reason "the reviewers can take about 80 cases a month"
        analyst score 4 later-claims.csv --trial -o trial.csv
        analyst runs""",
        "Review, deployment and a notice. All roles share your OS account here, so approvals are flagged": """
        reviewer reproduce --all
        reviewer review 4 --approve --comment "Errors on later claims are acceptable" --condition "Measure each quarter"
        analyst deploy 4
        analyst shift 4 --threshold 0.7 --reason "one reviewer left the team" --propose
        reviewer review 4 --approve --comment "The errors at the proposed threshold are acceptable"
        analyst score claims later-claims.csv -o decisions.csv
        analyst explain C-02003 -o notice.pdf""",
        "A vendor's model that predates the ledger: a year of its synthetic decisions, recorded today": """
        analyst model register home-claims --owner "Home unit" --purpose "Select home claims for manual review" \
            --tier 1 --limit "recall>=0.6"
        analyst declare home-claims --supplier "a fictional vendor" --threshold 0.5
        analyst evaluate 5 vendor-test.csv --scores score --label fraud
        analyst deploy 5 --without-approval --reason "it was in use before this ledger existed"
        analyst score 5 vendor-decisions.csv --id claim_id --scores score --decision referred \
            --decided-at decided_on -o vendor-scored.csv
        analyst outcomes home-claims vendor-outcomes.csv --id claim_id --label fraud
        analyst monitor home-claims --by quarter
        analyst shift 5 --threshold 0.4 --reason "the model now misses too much fraud" --propose""",
        "The audit": """
        auditor export 4 -o run-4.zip
        auditor report {quarter} --issue -o report.html
        auditor verify --against report.html
        auditor record 4 -o record.html
        auditor record 4 -o record.pdf
        auditor record 4 --lang tr -o record-tr.pdf
        auditor report {quarter} --at {issued} -o report.pdf
        auditor report {quarter} --at {issued} --lang tr -o report-tr.pdf
        auditor report {quarter} --at {issued} -o report.xlsx""",
    }
)


def generate_claims(first_number: int, row_count: int) -> Iterator[str]:
    """Yield the CSV lines of `row_count` synthetic claims, numbered from `first_number`, which is also the seed."""
    draw = random.Random(first_number).random  # Only `random` is guaranteed to repeat in every Python version.
    yield "claim_id,reported_on,region,damage,amount,policy_months,witnesses,fraud"
    for number in range(first_number, first_number + row_count):
        region, damage = ("north", "south", "coast")[int(draw() * 3)], ("minor", "major", "total")[int(draw() * 3)]
        amount, months, third_parties = 500 + 30000 * draw() ** 2, int(draw() * 120), int(draw() * 4)
        risk = amount / 9000 - months / 45 - third_parties / 2 + (damage == "total") + 2.4 * (draw() - draw())
        reported_on, months_cell = f"2026-{number % 12 + 1:02}-{number % 28 + 1:02}", "" if number % 97 == 0 else months
        label = "yes" if risk > 0.6 else "no"
        yield f"C-{number:05},{reported_on},{region},{damage},{amount:.2f},{months_cell},{third_parties},{label}"


def generate_vendor_tables(today: date) -> dict[str, list[str]]:
    """Return the CSV lines of a vendor's synthetic test cases, decisions before `today`, and outcomes.

    From `DRIFT_DAYS` before `today` the scores fall, above all those of fraud. An outcome takes `OUTCOME_DAYS`.
    """
    draw = random.Random(0).random

    def draw_case(drift: float) -> tuple[str, float]:
        is_fraud = draw() < 0.2
        mean = 0.64 - 0.22 * drift if is_fraud else 0.36 - 0.11 * drift
        return "yes" if is_fraud else "no", round(mean + 0.24 * (draw() - draw()) * (1.4 - 0.4 * drift), 3)

    test_cases = ["fraud,score", *("{},{}".format(*draw_case(0)) for _ in range(1000))]
    decisions, outcomes = ["claim_id,decided_on,score,referred"], ["claim_id,fraud"]
    for age_days in range(365, 0, -1):
        for _ in range(15 + int(draw() * 10)):
            label, score = draw_case(min(1, max(0, (DRIFT_DAYS - age_days) / 90)))
            identifier = f"H-{len(decisions):05}"
            decisions.append(f"{identifier},{today - timedelta(age_days)},{score},{int(score > 0.5)}")
            if age_days > OUTCOME_DAYS:
                outcomes.append(f"{identifier},{label}")
    return {"vendor-test": test_cases, "vendor-decisions": decisions, "vendor-outcomes": outcomes}


def write_tables(directory: Path) -> None:
    """Write the demo's CSV files into `directory`."""
    tables = {
        name: ["a,b,truth", *(f"{row // 2},{row % 2},{label}" for row, label in enumerate(labels))]
        for name, labels in GATES.items()
    }
    tables |= {"claims": list(generate_claims(1, 2000)), "later-claims": list(generate_claims(2001, 500))}
    tables |= generate_vendor_tables(datetime.now(UTC).date())
    for name, rows in tables.items():
        (directory / f"{name}.csv").write_text("\n".join(rows) + "\n")


def _create_directory(requested_path: str | None) -> Path:
    candidates = (Path("demo" if number == 1 else f"demo-{number}") for number in count(1))
    directory = (
        expand_path(requested_path, "path")
        if requested_path
        else next(path for path in candidates if not path.exists())
    )
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if any(directory.iterdir()):
            raise InputError(f"{directory} is not empty, and the demo replaces nothing. Name a new directory.")
        write_tables(directory)
    except OSError as error:
        raise StorageError(f"Cannot write in {directory}: {error.strerror}. Name another directory.") from None
    return directory


def _run_step(actor: str, command_line: str) -> None:
    click.secho(f"\n$ trainledger --actor {actor} {command_line}", bold=True)
    cli.main(["--db", "ledger.db", "--actor", actor, *shlex.split(command_line)], standalone_mode=False)


def _read_placeholders() -> dict[str, object]:
    with Ledger("ledger.db") as ledger:
        last_body = ledger.list_entries(last=1)["entries"][0]["body"]
        today = parse_date(ledger.record(1)["today"], "today")
    return {"quarter": Quarter.from_date(today, 1), "issued": last_body.get("size")}


def _format_ui_command(directory: Path) -> str:
    """Return the shell command that serves the demo in `directory`, signing with the demo reviewer's key."""
    arguments = [sys.executable, "-m", "ledger", "ui", "--db", str(directory / "ledger.db"), "--actor", "reviewer"]
    return f"TRAINLEDGER_HOME={shlex.quote(str(directory / 'home'))} {shlex.join(arguments)}"


@command("demo", example="demo")
@click.argument("path", metavar="[DIR]", required=False)
def run_demo(context: CliContext, path: str | None = None) -> None:
    """Run the entire workflow on small tables, in a new directory."""
    directory = _create_directory(path)
    CheckpointCache(get_default_home(), str((directory / "ledger.db").resolve())).clear()  # From a deleted demo.
    os.environ["TRAINLEDGER_HOME"] = str(directory.resolve() / "home")  # Keeps the roles' keys out of the user's home.
    with chdir(directory), redirect_stdout(sys.stderr if context.json else sys.stdout):
        for heading, steps in SCRIPT.items():
            click.secho(f"\n== {heading} ==", fg="cyan", bold=True)
            for step in steps.strip().splitlines():
                actor, command_line = " ".join(step.split()).split(maxsplit=1)
                _run_step(actor, command_line.format_map(_read_placeholders()) if "{" in command_line else command_line)
    file_names = sorted(file.name for file in directory.iterdir() if file.is_file())
    if context.json:
        click.echo(json.dumps({"folder": str(directory), "files": file_names}))
    print_notice(
        "\nThe report lists every decision as unapproved, which is true: all roles ran under your OS account, so no "
        "approval is independent, and the vendor's model was never reviewed."
    )
    print_notice(f"\nEverything is in {directory}. Open report.pdf and record.pdf first, or browse the ledger with:")
    print_notice(f"\n  {_format_ui_command(directory)}")
