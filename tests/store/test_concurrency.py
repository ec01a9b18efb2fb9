"""Concurrent writers, and writers that are killed."""

import random
import time
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from ledger import Ledger, StorageError
from ledger.store import blobs
from tests.support.forks import FORK, IS_THOROUGH, run_in_fork, start_fork, wait_for_exit_code
from tests.support.helpers import execute_sql, wait_until

KILL_COUNT = 200 if IS_THOROUGH else 20
WRITER_COUNT, RUNS_PER_WRITER = 16, 4
ACKNOWLEDGEMENTS_PATH = Path("acknowledgements")


def write_run(ledger, name, acknowledge=lambda event: None):
    """Append three entries and any new key, and call `acknowledge` after each commit."""
    initial_weights = np.random.default_rng(list(name.encode())).random((60, 60))
    with ledger.track(name, initial_weights=initial_weights) as live_run:
        acknowledge(f"{name} started")
        live_run.epoch(loss=1)
        live_run.stop("converged")
    acknowledge(f"{name} stopped")
    ledger.shift(live_run.number, threshold="0.25", reason=name)
    acknowledge(f"{name} shifted")


def list_recorded_events():
    queries = {
        "started": "SELECT model FROM runs",
        "stopped": "SELECT model FROM runs WHERE stop_reason = 'converged'",
        "shifted": "SELECT reason FROM threshold_shifts JOIN runs USING (run) WHERE reason = model",
    }
    return [f"{name} {event}" for event, query in queries.items() for (name,) in execute_sql("ledger.db", query)]


def write_until_killed(actor):
    with Ledger(actor=actor) as ledger, ACKNOWLEDGEMENTS_PATH.open("ab", buffering=0) as file:
        for index in count():
            write_run(ledger, f"{actor}-{index}", lambda event: file.write(f"{event}\n".encode()))


def write_after_barrier(barrier, worker, home):
    with Ledger(actor=f"worker {worker}", home=home) as ledger:
        barrier.wait()
        for index in range(RUNS_PER_WRITER):
            write_run(ledger, f"w{worker}-{index}")


def write_and_erase():
    with Ledger() as ledger:
        write_run(ledger, "second")
        ledger.erase(1, reason="retention ended", with_model=True)


def create_ledger(path):
    with Ledger(path) as ledger:
        ledger.init()


@pytest.mark.parametrize("home_count", [1, WRITER_COUNT], ids=["shared home", "separate homes"])
def test_concurrent_processes_create_and_fill_one_ledger_during_verification(analyst_ledger, home_count):
    barrier, verified_sizes = FORK.Barrier(WRITER_COUNT), set()
    with ExitStack() as stack:
        children = [
            stack.enter_context(start_fork(write_after_barrier, barrier, worker, f"home-{worker % home_count}"))
            for worker in range(WRITER_COUNT)
        ]
        while any(child.is_alive() for child in children):
            with suppress(*([] if verified_sizes else [StorageError])):  # Only until the ledger exists.
                verification = analyst_ledger.verify()
                assert verification["problems"] == verification["notes"] == []
                verified_sizes.add(verification["entries"])
        assert [wait_for_exit_code(child) for child in children] == [0] * WRITER_COUNT
    run_count, verification = WRITER_COUNT * RUNS_PER_WRITER, analyst_ledger.verify()
    assert len(verified_sizes) > 1
    assert (verification["ok"], verification["entries"]) == (True, 1 + WRITER_COUNT + 3 * run_count)
    assert [run["run"] for run in analyst_ledger.list_runs()["runs"]] == list(range(1, run_count + 1))
    assert len(set(list_recorded_events())) == 3 * run_count
    assert [path.name for path in Path().glob("ledger.db*")] == ["ledger.db"]


def test_verification_in_progress_blocks_no_write_or_erasure(analyst_ledger, monkeypatch):
    write_run(analyst_ledger, "first")
    iter_stored_chunks = blobs.iter_stored_chunks

    def iter_chunks_after_concurrent_write(*arguments):
        monkeypatch.setattr(blobs, "iter_stored_chunks", iter_stored_chunks)
        run_in_fork(write_and_erase)
        return iter_stored_chunks(*arguments)

    monkeypatch.setattr(blobs, "iter_stored_chunks", iter_chunks_after_concurrent_write)
    assert (analyst_ledger.verify()["problems"], analyst_ledger.verify()["entries"]) == ([], 10)


def test_acknowledged_writes_survive_sigkill(analyst_ledger):
    rng = random.Random(4)
    ACKNOWLEDGEMENTS_PATH.touch()
    for index in range(KILL_COUNT):
        with start_fork(write_until_killed, f"k{index}") as child:
            time.sleep(rng.uniform(0, 0.25))
            assert child.is_alive()
        analyst_ledger.close()
        if acknowledged_events := set(ACKNOWLEDGEMENTS_PATH.read_text().splitlines()):
            assert analyst_ledger.verify()["problems"] == []
            assert acknowledged_events <= set(list_recorded_events())
    assert len(acknowledged_events) > KILL_COUNT
    assert {run["stop"]["reason"] for run in analyst_ledger.list_runs()["runs"]} <= {"converged", "abandoned"}


def test_sigkill_during_creation_leaves_ledger_usable(working_directory):
    rng = random.Random(5)
    for index in range(KILL_COUNT // 2):
        path = working_directory / f"new-{index}.db"
        with start_fork(create_ledger, path):
            wait_until(path.exists)
            time.sleep(rng.uniform(0, 0.02))
        with Ledger(path) as ledger:
            ledger.declare("vendor", supplier="someone", threshold=1)
            assert (ledger.verify()["ok"], ledger.verify()["entries"]) == (True, 3)


def test_backup_during_writes_is_valid_prefix_of_ledger(analyst_ledger):
    ACKNOWLEDGEMENTS_PATH.touch()
    backup_sizes = []
    with start_fork(write_until_killed, "a"), start_fork(write_until_killed, "b"):
        for index in range(4):
            byte_count = ACKNOWLEDGEMENTS_PATH.stat().st_size
            wait_until(lambda byte_count=byte_count: ACKNOWLEDGEMENTS_PATH.stat().st_size > byte_count)
            backup_sizes.append(analyst_ledger.backup(f"backup-{index}.db")["entries"])
    assert analyst_ledger.verify()["ok"]
    assert backup_sizes[0] < backup_sizes[-1]
    leaves_query = "SELECT leaf_hash FROM entries ORDER BY number"
    for index, size in enumerate(backup_sizes):
        with Ledger(f"backup-{index}.db") as backup:
            assert backup.verify()["ok"]
        assert execute_sql(f"backup-{index}.db", leaves_query) == execute_sql("ledger.db", leaves_query)[:size]
