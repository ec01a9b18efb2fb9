"""Output files and streams: what they may replace, who may read them, and a full disk."""

import errno
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from ledger import InputError, Ledger
from ledger.cli import main
from tests.support.data import write_claims_csv
from tests.support.helpers import COMMAND, run_cli


@pytest.fixture
def claims_path(analyst_ledger, working_directory):
    path = write_claims_csv(working_directory, rows=3000)
    analyst_ledger.train(path, "fraud", id="claim_id", max_epochs=1)
    return path


def test_no_output_replaces_any_ledger(analyst_ledger, claims_path):
    writers = {
        "backup.db": analyst_ledger.checkpoint,
        "backup.zip": lambda path: analyst_ledger.export(1, path),
        "backup.csv": lambda path: analyst_ledger.score_to_file(1, claims_path, path),
        "backup.json": lambda path: analyst_ledger.record(1).save(path),
        "backup.md": lambda path: analyst_ledger.list_runs().save(path),
    }
    for path, write in writers.items():
        analyst_ledger.backup(path)
        content = Path(path).read_bytes()
        with pytest.raises(InputError, match="would be lost"):
            write(path)
        assert Path(path).read_bytes() == content


@pytest.mark.parametrize("name", ["ledger.db-journal", "ledger.db-wal"])
def test_no_output_becomes_journal_of_ledger(analyst_ledger, claims_path, name):
    with pytest.raises(InputError, match="reserved"):
        analyst_ledger.checkpoint(name)
    assert not Path(name).exists()


@pytest.mark.parametrize("name", ["decisions.csv", "decisions.xlsx", "decisions.parquet"])
def test_score_file_is_private(analyst_ledger, claims_path, name):
    analyst_ledger.score_to_file(1, claims_path, name)
    assert Path(name).stat().st_mode & 0o777 == 0o600


def test_replaced_file_gains_no_permission(analyst_ledger, claims_path):
    Path("record.md").write_text("an earlier record " * 100)
    Path("record.md").chmod(0o600)
    assert analyst_ledger.record(1).save("record.md").stat().st_mode & 0o777 == 0o600
    assert "earlier" not in Path("record.md").read_text()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize("arguments", [["runs"], ["record", "1", "--json"], ["checkpoint"], ["--help"]])
def test_full_stdout_exits_2_with_cause(claims_path, arguments):
    with Path("/dev/full").open("w") as stdout:
        process = subprocess.run([*COMMAND, *arguments], stdout=stdout, stderr=subprocess.PIPE, text=True)
    assert (process.returncode, len(process.stderr.splitlines())) == (2, 1), process.stderr
    assert os.strerror(errno.ENOSPC) in process.stderr


@pytest.mark.parametrize("name", ["decisions.xlsx", "decisions.csv", "decisions.parquet"])
def test_failed_write_of_score_file_records_nothing(analyst_ledger, claims_path, name):
    process = subprocess.run(
        [*COMMAND, "score", "1", claims_path, "-o", name],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert (process.returncode, len(process.stderr.splitlines())) == (2, 1), process.stderr
    assert analyst_ledger.record(1).scored_batches == []
    assert {path.name for path in Path().iterdir()} == {"ledger.db", "claims.csv"}


@pytest.mark.parametrize(
    "command", ["--db {} runs", "train {} --label a", "record 1 -o {}", "verify {}", "verify --against {}", "demo {}"]
)
def test_path_in_unknown_home_directory_is_rejected(claims_path, command):
    assert "~no-such-user" in run_cli(*command.format("~no-such-user/x.json").split(), expect=2).stderr


def test_arguments_are_not_expanded_on_windows(claims_path, monkeypatch):
    """click expands variables and wildcards in sys.argv where `os.name` is "nt"."""

    class WindowsOs:
        name = "nt"

        def __getattr__(self, name):
            return getattr(os, name)

    monkeypatch.setenv("PASSWORD", "leaked")
    monkeypatch.setattr("click.core.os", WindowsOs())
    monkeypatch.setattr("ledger.cli.framework._configure_process", lambda: None)
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr(sys, "argv", ["trainledger", "shift", "1", "--threshold", "1", "--reason", "$PASSWORD"])
    with pytest.raises(SystemExit):
        main()
    with Ledger() as ledger:
        assert ledger.record(1).threshold_shifts[0].reason == "$PASSWORD"
