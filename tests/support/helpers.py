"""Helpers for subprocesses, SQL and polling."""

import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.forks import start_fork, wait_for_exit_code
lazy from ledger.__main__ import main

COMMAND = [sys.executable, "-m", "ledger"]


def _run_main(arguments, environment, output_directory):
    os.environ.update(environment)
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        with Path(output_directory, name).open("wb") as file:
            os.dup2(file.fileno(), descriptor)
    sys.argv = ["trainledger", *arguments]
    main()


@contextmanager
def start_cli(*arguments, **environment):
    """Yield a fork that runs the CLI, and a function that waits for it and returns it as a CompletedProcess."""
    arguments = list(map(str, arguments))
    with TemporaryDirectory() as directory, start_fork(_run_main, arguments, environment, directory) as child:

        def wait_for_completion():
            exit_code = wait_for_exit_code(child)
            stdout, stderr = (Path(directory, name).read_text(encoding="utf-8") for name in ("stdout", "stderr"))
            return subprocess.CompletedProcess(arguments, exit_code, stdout, stderr)

        yield child, wait_for_completion


def run_cli(*arguments, expect=0, new_interpreter=False, **environment):
    """Run the CLI in another process with the extra `environment` variables, and assert the exit code `expect`.

    The process is a fork with the libraries loaded. With `new_interpreter`, it resolves every import itself.
    """
    if new_interpreter:
        process = subprocess.run(
            [*COMMAND, *map(str, arguments)],
            capture_output=True,
            encoding="utf-8",
            stdin=subprocess.DEVNULL,
            env=os.environ | environment,
            timeout=120,
        )
    else:
        with start_cli(*arguments, **environment) as (_, wait_for_completion):
            process = wait_for_completion()
    assert "Traceback" not in process.stderr, process.stderr
    assert process.returncode == expect, process.stdout + process.stderr
    return process


def run_cli_json(*arguments, **options):
    """Call `run_cli` with --json and return the decoded output."""
    return json.loads(run_cli(*arguments, "--json", **options).stdout)


def execute_sql(path, statement, *parameters):
    """Execute `statement` on the SQLite file at `path` in autocommit mode and return its rows."""
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement, parameters).fetchall()


def wait_until(condition, timeout=60):
    """Poll `condition` for at most `timeout` seconds and return its first truthy value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition is still false after {timeout} seconds"
        time.sleep(0.02)
    return value
