"""Every way in which a run can end is recorded as its stop."""

import os
import shutil
import signal
import sys
import time
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from ledger import Ledger, RuleError, StorageError
from tests.support.data import write_claims_csv
from tests.support.forks import start_fork, wait_for_exit_code
from tests.support.helpers import execute_sql, start_cli, wait_until
from tests.support.tampering import DATABASE_PATH, read_entries

SIGNALS = [(signal.SIGINT, 130), (signal.SIGTERM, 143)]
PERCEPTRON_OPTIONS = ["--max-epochs", "100000000"]
NETWORK_OPTIONS = ["--algorithm=neural-network", "--param=max_iter=1000000", "--param=n_iter_no_change=1000000"]


def find_first_record(ledger):
    with suppress(StorageError):
        return ledger.record(1) if ledger.list_runs()["runs"] else None
    return None


@contextmanager
def start_training(ledger, directory, options):
    """Yield the process of a `train` command that is past its first epochs. On exit, wait for it."""
    table = write_claims_csv(directory, rows=60)
    with start_cli("--actor=trainer", "train", table, "--label=fraud", *options) as (child, wait_for_completion):
        wait_until(lambda: find_first_record(ledger))
        time.sleep(0.3)
        yield child
        assert "Traceback" not in wait_for_completion().stderr


def get_verified_stop_fields(ledger, *keys):
    assert ledger.verify()["problems"] == []
    return tuple(ledger.record(1)["stop"][key] for key in keys)


@pytest.mark.parametrize(("signal_number", "exit_code"), [*SIGNALS, (None, 0)], ids=["Ctrl-C", "SIGTERM", "stop"])
@pytest.mark.parametrize("options", [PERCEPTRON_OPTIONS, NETWORK_OPTIONS], ids=["perceptron", "network"])
def test_signal_or_stop_command_is_recorded_as_manual_stop(
    analyst_ledger, working_directory, options, signal_number, exit_code
):
    with start_training(analyst_ledger, working_directory, options) as child:
        if signal_number:
            os.kill(child.pid, signal_number)
        else:
            assert analyst_ledger.stop(1, reason="long enough")["stop"]
    assert child.exitcode == exit_code
    expected_attribution = ("interrupt", "trainer", None) if signal_number else ("request", "analyst", "long enough")
    assert get_verified_stop_fields(analyst_ledger, "reason", "trigger", "by", "why") == (
        "manual_stop",
        *expected_attribution,
    )
    assert not list(working_directory.glob("ledger.db-*"))
    if options is NETWORK_OPTIONS:  # It catches SIGINT and returns a partial model, which must not be recorded.
        assert get_verified_stop_fields(analyst_ledger, "has_model") == (False,)
        return
    interrupted = analyst_ledger.record(1)
    planned = analyst_ledger.train("claims.csv", "fraud", stop_at_epoch=interrupted["stop"]["epoch"])
    assert (interrupted["final_weights"], interrupted["corrections"]) == (
        planned["final_weights"],
        planned["corrections"],
    )
    assert analyst_ledger.reproduce(1)["verdict"] == "identical"


def run_idle_loop(after_epochs=lambda: None):
    """Track three epochs, call `after_epochs`, and sleep until a signal arrives."""
    with Ledger(actor="trainer").track("custom") as live:
        for _ in range(3):
            live.epoch(loss=1)
        after_epochs()
        while True:
            time.sleep(0.01)


def run_loop_until_interrupted():
    try:
        run_idle_loop()
    except KeyboardInterrupt:
        sys.exit(130)


def run_loop_with_forked_worker():
    with Ledger().track("custom") as live:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # The run has a polling thread.
            worker_pid = os.fork()
        if not worker_pid:
            sys.exit(0)
        os.waitpid(worker_pid, 0)
        live.stop("converged")


def run_endless_loop():
    with Ledger(actor="trainer").track("custom") as live:
        while True:
            live.epoch(loss=1)
            time.sleep(0.01)


@contextmanager
def start_custom_loop(ledger, function=run_idle_loop, *arguments):
    with start_fork(function, *arguments) as child:
        wait_until(lambda: (record := find_first_record(ledger)) and record["last_known_epoch"])
        yield child


@pytest.mark.parametrize(("signal_number", "exit_code"), SIGNALS)
def test_signal_stops_custom_loop_and_keeps_epochs(analyst_ledger, signal_number, exit_code):
    with start_custom_loop(analyst_ledger, run_loop_until_interrupted) as child:
        os.kill(child.pid, signal_number)
        assert wait_for_exit_code(child) == exit_code
    assert get_verified_stop_fields(analyst_ledger, "reason", "trigger", "epoch") == ("manual_stop", "interrupt", 3)
    assert [blob["role"] for blob in analyst_ledger.record(1)["stored"]] == ["curves"]


def test_stop_command_exits_custom_loop_and_script_continues(analyst_ledger):
    with start_custom_loop(analyst_ledger, run_endless_loop) as child:
        analyst_ledger.stop(1, reason="long enough")
        assert wait_for_exit_code(child) == 0
    assert get_verified_stop_fields(analyst_ledger, "reason", "trigger", "by") == ("manual_stop", "request", "analyst")
    with pytest.raises(RuleError, match="already stopped"):
        analyst_ledger.stop(1, reason="again")


@pytest.mark.parametrize(
    ("exception", "reason", "error"),
    [
        (ValueError("the loss is nan"), "failed", "ValueError: the loss is nan"),
        (SystemExit(3), "failed", "SystemExit: 3"),
        (SystemExit(0), "unknown", None),
    ],
)
def test_exception_or_exit_is_recorded_and_propagates(analyst_ledger, exception, reason, error):
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(type(exception)), analyst_ledger.track("custom") as live:
        live.epoch(loss=1)
        raise exception
    assert get_verified_stop_fields(analyst_ledger, "reason", "epoch", "error", "has_model") == (
        reason,
        1,
        error,
        False,
    )
    assert signal.getsignal(signal.SIGTERM) is handler


def test_undeclared_stop_is_recorded_as_unknown(analyst_ledger):
    with analyst_ledger.track("custom") as live:
        live.epoch(loss=1)
    assert get_verified_stop_fields(analyst_ledger, "reason", "epoch") == ("unknown", 1)


def test_forked_worker_exit_does_not_stop_parent_run(analyst_ledger):
    with start_fork(run_loop_with_forked_worker) as child:
        assert wait_for_exit_code(child) == 0
    assert get_verified_stop_fields(analyst_ledger, "reason") == ("converged",)


def test_killed_run_is_recorded_as_abandoned_by_next_write(analyst_ledger, working_directory):
    with start_custom_loop(analyst_ledger) as child:
        analyst_ledger.register("other", owner="unit", purpose="a write while it lives")
        assert analyst_ledger.record(1)["stop"] is None
        child.kill()
    assert get_verified_stop_fields(analyst_ledger, "reason", "epoch", "recorded_at") == ("abandoned", 3, None)
    analyst_ledger.register("other", owner="unit", purpose="the next write")
    assert execute_sql(DATABASE_PATH, "SELECT stop_reason, stop_epoch FROM runs") == [("abandoned", 3)]
    assert not list(working_directory.glob("ledger.db-*"))


def test_killed_perceptron_is_abandoned(analyst_ledger, working_directory):
    with start_training(analyst_ledger, working_directory, PERCEPTRON_OPTIONS) as child:
        last_known_epoch = wait_until(lambda: analyst_ledger.record(1)["last_known_epoch"])
        child.kill()
    reason, epoch = get_verified_stop_fields(analyst_ledger, "reason", "epoch")
    assert reason == "abandoned"
    assert epoch >= last_known_epoch


def test_suspended_run_is_not_abandoned(analyst_ledger):
    with start_custom_loop(analyst_ledger) as child:
        execute_sql(DATABASE_PATH, "UPDATE live SET seen_at = '2020-01-01T00:00:00+00:00'")
        os.kill(child.pid, signal.SIGSTOP)
        analyst_ledger.register("other", owner="unit", purpose="a write")
        assert analyst_ledger.record(1)["stop"] is None


@pytest.mark.parametrize("host", [None, "another-machine"])
def test_live_run_is_not_abandoned_in_backup_or_copy(analyst_ledger, host, monkeypatch):
    with start_custom_loop(analyst_ledger):
        analyst_ledger.backup("backup.db")
        analyst_ledger.copy("copy.db")
        analyst_ledger.close()
        Path("copied").mkdir()
        for path in Path().glob("ledger.db*"):
            shutil.copy2(path, "copied")
        if host:
            monkeypatch.setattr("platform.node", lambda: host)
        for path in ("backup.db", "copy.db", "copied/ledger.db"):
            with Ledger(path) as copied_ledger:
                copied_ledger.register("other", owner="unit", purpose="a write to the copy")
                assert (copied_ledger.record(1)["stop"], copied_ledger.record(1)["last_known_epoch"]) == (None, 3)


def test_run_that_loses_lock_by_reading_lock_file_is_not_abandoned(analyst_ledger):
    with start_custom_loop(analyst_ledger, run_idle_loop, Path("ledger.db-run1").read_bytes):
        analyst_ledger.register("other", owner="unit", purpose="a write")
        assert analyst_ledger.record(1)["stop"] is None


@pytest.mark.parametrize("epoch", ["-1", str(2**62), "'many'", "CAST(x'ff' AS TEXT)"])
def test_corrupt_heartbeat_of_dead_run_blocks_no_write(analyst_ledger, epoch):
    with start_custom_loop(analyst_ledger):
        pass
    execute_sql(DATABASE_PATH, f"UPDATE live SET epoch = {epoch}, seen_at = {epoch}")
    analyst_ledger.register("other", owner="unit", purpose="the next write")
    assert get_verified_stop_fields(analyst_ledger, "reason", "epoch") == ("abandoned", None)


def test_stop_is_not_recorded_in_replaced_ledger(analyst_ledger):
    with pytest.raises(RuleError, match="replaced during run 1"), analyst_ledger.track("custom") as live:
        Path(DATABASE_PATH).unlink()
        with Ledger() as other:
            other.declare("vendor", supplier="someone", threshold=1)
        live.stop("converged")
    assert len(read_entries("run_stopped")) == 1
    assert analyst_ledger.verify()["ok"]
