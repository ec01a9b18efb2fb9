import json
import shlex
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from ledger import Ledger
from ledger.cli.framework import HELP_SECTIONS, cli
from ledger.state.fiscal_calendar import Quarter
from tests.support.data import INITIAL_PARAMETERS, write_claims_csv, write_gate_csv
from tests.support.helpers import run_cli, run_cli_json
from tests.support.public_data import require_public_file


def test_help_loads_no_database_or_numeric_library():
    program = "import sys, runpy\ntry: runpy.run_module('ledger', run_name='__main__')\nfinally: print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program, "--help"], capture_output=True, text=True).stdout.split()
    assert "click" in loaded
    assert not {"sqlalchemy", "sqlite3", "numpy", "pandas", "pyarrow", "numba", "alembic", "sklearn"} & set(loaded)


def test_help_lists_every_command():
    assert sorted(" ".join(HELP_SECTIONS.values()).split()) == sorted(cli.commands)


def test_public_claims_table_completes_workflow_with_default_options(working_directory):
    run = run_cli_json(
        "train",
        require_public_file("data/insurance_claims.csv"),
        "--label",
        "fraud_reported",
        TZ="UTC",
        new_interpreter=True,
    )
    assert (run["data"]["rows"], run["data"]["positives"]) == (1000, 247)
    assert {item["column"]: item["reason"] for item in run["preparation"]["left_out"]} == {
        "policy_number": "identifier",
        "incident_location": "identifier",
        "policy_bind_date": "date",
        "incident_date": "date",
    }
    run_cli("shift", 1, "--threshold", "-1000", "--reason", "catch more")
    assert "catch more" in run_cli("record", 1).stdout
    assert run_cli_json("reproduce", 1)["results"][0]["verdict"] == "identical"
    report = run_cli_json("report", Quarter.from_date(datetime.now(UTC).date(), 1))
    assert [len(report[key]) for key in ("runs", "threshold_shifts", "replays")] == [1, 1, 1]


def test_common_options_work_before_and_after_the_command(working_directory):
    table = write_gate_csv(working_directory, "and")
    first = run_cli_json(
        "--db", "a.db", "--actor", "one", "train", table, "--label", 3, "--initial-weights", "-0.5,0.3"
    )
    second = json.loads(run_cli("--json", "train", table, "--label", "TRUTH", "--db", "a.db", "--actor", "two").stdout)
    runs = run_cli_json("runs", TRAINLEDGER_DB="a.db")["runs"]
    assert (first["initial_weights"], second["run"]) == (["-0.5", "0.3"], 2)
    assert [run["trained_by"] for run in runs] == ["one", "two"]


@pytest.mark.parametrize("command", ["runs", "record 1", "verify", "report 2027Q1", "shift 1 --threshold 1 --reason x"])
def test_missing_ledger_is_reported_and_not_created(working_directory, command):
    assert "no ledger at ledger.db" in run_cli(*command.split(), expect=2).stderr
    assert not list(working_directory.iterdir())


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("record 9", "no run 9"),
        ("record 99999999999999999999999", "at most"),
        ("record 1 -o ledger.db", "must end in"),
        ("record 1 --lang de", "--lang"),
        ("trace 1 --epochs 2-9", "1 to 3"),
        ("report Q1", "2027Q1"),
        ("train nothing.csv --label truth", "nothing.csv"),
        ("train and.csv --label truth --algorithm svn", "--algorithm must be one of perceptron"),
        ("reproduce", "--all"),
        ("stop 1 --reason late", "already stopped"),
        ("checkpoint -o ledger.db", "would be lost"),
    ],
)
def test_rejected_command_exits_2_with_cause(analyst_ledger, working_directory, command, cause):
    analyst_ledger.train(write_gate_csv(working_directory, "and"), "truth", **INITIAL_PARAMETERS)
    process = run_cli(*command.split(), expect=2)
    assert cause in process.stderr
    assert not process.stdout


def test_cannot_replay_exits_1_only_for_single_run(analyst_ledger, working_directory):
    analyst_ledger.declare("vendor", supplier="Supplier", threshold=0)
    for _ in range(4):
        analyst_ledger.train(write_gate_csv(working_directory, "and"), "truth")
    assert run_cli_json("reproduce", 1, expect=1)["results"][0]["verdict"] == "cannot_replay"
    verdicts = [item["verdict"] for item in run_cli_json("reproduce", "--all", "--jobs", 2)["results"]]
    assert verdicts == ["cannot_replay", *["identical"] * 4]
    sampled_runs = [item["run"] for item in run_cli_json("reproduce", "--all", "--sample", 2, "--seed", 7)["results"]]
    assert sampled_runs == analyst_ledger.reproduce_all(sample=2, seed=7).to_frame()["run"].tolist()
    assert len(sampled_runs) == 2


def test_runs_are_filtered(analyst_ledger, working_directory):
    analyst_ledger.train(write_gate_csv(working_directory, "and"), "truth")
    analyst_ledger.train(write_gate_csv(working_directory, "xor"), "truth", stop_at_epoch=2)
    assert analyst_ledger.runs(model="AND")["run"].tolist() == [1]
    assert analyst_ledger.runs(stop_reason="manual_stop")["run"].tolist() == [2]
    assert analyst_ledger.runs(quarter="1999Q1").empty
    assert analyst_ledger.runs(until="1999-01-01").empty
    assert len(analyst_ledger.runs(since="1999-01-01")) == 2


def test_control_characters_in_user_text_are_escaped(working_directory):
    escape_sequences = "\x1b[31mred\x1b]0;title\x07 [bold]x"
    with Ledger("ledger.db", actor=escape_sequences) as ledger:
        ledger.train(
            write_claims_csv(working_directory, rows=50),
            "fraud",
            model=escape_sequences,
            stop_at_epoch=1,
            reason=escape_sequences,
        )
    outputs = [run_cli(*command).stdout for command in (["runs"], ["record", 1], ["log"], ["runs", "--json"])]
    outputs.append(run_cli("model", "show", escape_sequences + "?", expect=2).stderr)
    assert all("\x1b" not in text and "\x07" not in text and "red" in text for text in outputs)


def test_demo_writes_documents_and_leaves_home_directory_empty(working_directory, home_directory):
    result = run_cli("--json", "demo", new_interpreter=True)
    files = json.loads(result.stdout)["files"]
    variable, *arguments = shlex.split(result.stderr.splitlines()[-1])
    assert variable == "TRAINLEDGER_HOME=demo/home"
    assert arguments[-5:] == ["ui", "--db", "demo/ledger.db", "--actor", "reviewer"]
    assert {"record.pdf", "record-tr.pdf", "report.html", "report.pdf", "report.xlsx", "notice.pdf"} <= set(files)
    assert not list(home_directory.iterdir())
    assert run_cli_json("--db", "demo/ledger.db", "verify", "--against", "demo/report.html")["ok"]
    assert "not empty" in run_cli("demo", "demo", expect=2).stderr


@pytest.mark.parametrize("command", ["verify", "reproduce", "runs"])
def test_url_passed_as_argument_is_redacted(working_directory, command):
    assert "pw9" not in run_cli(command, "postgresql://role:pw9@localhost/db", expect=2).stderr
