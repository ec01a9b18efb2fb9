"""`reproduce_all(scheduler=...)` against a real scheduler and real workers."""

import socket
import subprocess
import sys
import threading

import pytest
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression

from ledger import InputError, UnavailableError
from ledger.actions import cluster_replay
from ledger.cli.framework import cli
from tests.backends.test_contract import CASES, GLM_CASES, TRAINING_FRAME
from tests.cluster import loopback_cluster as faults
from tests.cluster.loopback_cluster import LoopbackCluster
from tests.support.helpers import wait_until
from tests.support.in_process_cli import invoke_cli_json


@pytest.fixture
def cluster(tmp_path_factory):
    with LoopbackCluster(tmp_path_factory.mktemp("workers")) as loopback_cluster:
        yield loopback_cluster


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    """A cluster with one worker of two threads. Each test injects its own fault, or none."""
    with LoopbackCluster(tmp_path_factory.mktemp("workers")) as loopback_cluster:
        loopback_cluster.start_worker(thread_count=2)
        loopback_cluster.client.wait_for_workers(1, 60)
        yield loopback_cluster


@pytest.fixture
def ledger(analyst_ledger):
    """A ledger with four runs of the perceptron."""
    for seed in range(4):
        analyst_ledger.train(TRAINING_FRAME, "fraud", id="claim_id", seed=seed, stop_at_epoch=2)
    return analyst_ledger


def list_replayed_runs(ledger):
    return sorted(entry.run for entry in ledger.list_entries().entries if entry.kind == "replayed")


def list_verdicts(result):
    return [(replay.run, replay.verdict) for replay in result.results]


def test_every_kind_of_run_gets_its_local_verdict_from_a_worker(analyst_ledger, shared_cluster):
    shared_cluster.client.run(faults.inject_fault, None)
    for case in (CASES | GLM_CASES).values():
        case.record_run(analyst_ledger)
    erased_run = analyst_ledger.train(TRAINING_FRAME[:50], "fraud", id="claim_id", stop_at_epoch=2).number
    analyst_ledger.erase(erased_run, reason="Retention ended.")
    local_replays = analyst_ledger.reproduce_all().to_dict()["results"]
    locally_replayed_runs = list_replayed_runs(analyst_ledger)

    replays = invoke_cli_json("reproduce", "--all", "--scheduler", shared_cluster.address)["results"]

    assert sum(replay["verdict"] == "identical" for replay in replays) == len(CASES | GLM_CASES) - 2
    for replay, local_replay in zip(replays, local_replays, strict=True):
        assert replay == local_replay | ({"on_cluster": True} if replay["verdict"] == "identical" else {})
    assert list_replayed_runs(analyst_ledger) == sorted(locally_replayed_runs * 2)
    assert "sent to a cluster" in analyst_ledger.record(1).to_markdown()
    assert analyst_ledger.verify().ok


def test_flag_follows_the_versions_of_the_worker(analyst_ledger, shared_cluster):
    shared_cluster.client.run(faults.inject_fault, faults.report_other_numpy)
    analyst_ledger.fit(LogisticRegression(), TRAINING_FRAME[["witnesses"]], TRAINING_FRAME["fraud"])
    [replay] = analyst_ledger.reproduce_all(scheduler=shared_cluster.address).to_dict()["results"]
    assert replay["software"]["numpy"] == replay["environment"]["numpy"]["now"] == "2.99.0"
    codes = {flag.code for flag in analyst_ledger.check().flags}
    assert codes & {"replay_differs", "replay_environment_changed"} == {"replay_environment_changed"}


def test_requests_are_bounded_and_hold_only_their_run(ledger, shared_cluster, working_directory, monkeypatch):
    shared_cluster.client.run(faults.inject_fault, faults.save_request)
    ledger.score(1, TRAINING_FRAME.assign(claim_id=[f"scored-{index}" for index in range(120)]), trial=True)
    monkeypatch.setattr(cluster_replay, "RUNS_PER_THREAD", 1)
    distributed = cluster_replay.distributed
    submit, release = distributed.Client.submit, distributed.Future.release
    task_keys, task_counts = set(), []  # `Client.futures` lags, because the event loop applies a release later.

    def count_and_submit(*arguments, **options):
        task_keys.add((future := submit(*arguments, **options)).key)
        task_counts.append(len(task_keys))
        return future

    def count_and_release(future):
        task_keys.discard(future.key)
        release(future)

    monkeypatch.setattr(distributed.Client, "submit", count_and_submit)
    monkeypatch.setattr(distributed.Future, "release", count_and_release)
    for max_bytes, max_task_count in ((2**30, 2), (1, 1)):
        monkeypatch.setattr(cluster_replay, "MAX_BYTES_IN_FLIGHT", max_bytes)
        task_counts.clear()
        ledger.reproduce_all(scheduler=shared_cluster.address)
        assert max(task_counts) == max_task_count
    request = (shared_cluster.directory / "request-1").read_bytes()
    assert request.count(b'"kind":') and b'"run":2' not in request
    assert not any(text in request for text in (b"scored", b"ledger.db", bytes(working_directory)))
    wait_until(lambda: not shared_cluster.scheduler.tasks, 10)


def test_run_of_a_lost_worker_is_retried_and_recorded_once(ledger, cluster):
    lost_worker = cluster.start_worker(faults.exit_on_first_run)
    replacement = threading.Thread(target=lambda: (lost_worker.join(), cluster.start_worker()))
    replacement.start()
    result = ledger.reproduce_all(scheduler=cluster.address)
    replacement.join()
    assert lost_worker.exitcode == 1
    assert list_verdicts(result) == [(run, "identical") for run in (1, 2, 3, 4)]
    assert list_replayed_runs(ledger) == [1, 2, 3, 4]


def test_run_that_kills_every_worker_does_not_fail_its_neighbour(ledger, cluster):
    def replace_workers():
        worker.join()
        cluster.start_worker(faults.exit_on_first_run).join()
        cluster.start_worker(faults.exit_on_first_run)

    cluster.scheduler.allowed_failures = 0
    worker = cluster.start_worker(faults.exit_on_first_run)
    cluster.client.wait_for_workers(1)
    (replacement := threading.Thread(target=replace_workers)).start()
    result = ledger.reproduce_all(scheduler=cluster.address)
    replacement.join()
    assert list_verdicts(result) == [(1, "cannot_replay"), (2, "identical"), (3, "identical"), (4, "identical")]
    assert list_replayed_runs(ledger) == [1, 2, 3, 4]


def test_exception_is_recorded_without_its_message(ledger, shared_cluster):
    shared_cluster.client.run(faults.inject_fault, faults.raise_on_first_run)
    first_replay, *other_replays = ledger.reproduce_all(scheduler=shared_cluster.address).results
    assert (first_replay.verdict, first_replay.detail) == ("cannot_replay", "The worker raised ValueError.")
    assert {replay.verdict for replay in other_replays} == {"identical"}


def test_invalid_reply_records_nothing(ledger, shared_cluster):
    shared_cluster.client.run(faults.inject_fault, faults.return_wrong_verdict)
    with pytest.raises(UnavailableError, match=r"is invalid.*4 runs have no new verdict"):
        ledger.reproduce_all(scheduler=shared_cluster.address)
    assert list_replayed_runs(ledger) == []


def test_worker_without_trainledger_records_nothing(ledger, cluster):
    cluster.start_worker()
    cluster.client.wait_for_workers(1, 60)
    cluster.client.run(faults.remove_trainledger)
    with pytest.raises(UnavailableError, match=r"cannot import trainledger.*4 runs have no new verdict"):
        ledger.reproduce_all(scheduler=cluster.address)
    assert list_replayed_runs(ledger) == []


def interrupt_sweep(cluster):
    raise KeyboardInterrupt


def close_scheduler(cluster):
    cluster.local_cluster.close()


@pytest.mark.parametrize(
    ("disrupt_sweep", "error_type"), [(interrupt_sweep, KeyboardInterrupt), (close_scheduler, UnavailableError)]
)
def test_disrupted_sweep_keeps_its_verdicts(ledger, cluster, disrupt_sweep, error_type):
    cluster.start_worker(faults.block_after_first_run)
    with pytest.raises(error_type):
        ledger.reproduce_all(scheduler=cluster.address, on_progress=lambda *_: disrupt_sweep(cluster))
    assert list_replayed_runs(ledger) == [1]
    wait_until(lambda: not cluster.scheduler.tasks, 10)


def test_scheduler_without_workers_times_out(ledger, cluster, monkeypatch):
    monkeypatch.setattr(cluster_replay, "NO_WORKER_TIMEOUT_SECONDS", 0.1)
    with pytest.raises(UnavailableError, match="has had no worker"):
        ledger.reproduce_all(scheduler=cluster.address)


def test_unreachable_scheduler_is_reported(ledger, monkeypatch):
    monkeypatch.setattr(cluster_replay, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        with pytest.raises(UnavailableError, match="No Dask scheduler can be reached"):
            ledger.reproduce_all(scheduler=f"127.0.0.1:{reserved_socket.getsockname()[1]}")


@pytest.mark.parametrize("scheduler", ["", "scheduler", 8786, "http://127.0.0.1:1", "127.0.0.1:99999"])
def test_invalid_address_is_rejected(scheduler):
    with pytest.raises(InputError) as error_info:
        cluster_replay.validate_scheduler(scheduler)
    assert error_info.value.parameter == "scheduler"


@pytest.mark.parametrize("arguments", [["1"], ["--all", "--jobs", "2"]])
def test_scheduler_excludes_one_run_and_jobs(ledger, shared_cluster, arguments):
    result = CliRunner().invoke(cli, ["reproduce", *arguments, "--scheduler", shared_cluster.address])
    assert (result.exit_code, "--scheduler" in result.output) == (2, True)


def test_missing_extra_names_its_install_command(working_directory, shared_cluster):
    script = "import sys; sys.modules['distributed'] = None; from ledger.cli import main; main()"
    command = [sys.executable, "-c", script, "reproduce", "--all", "--scheduler", shared_cluster.address]
    completed = subprocess.run(command, capture_output=True, text=True)
    assert (completed.returncode, 'pip install ".[dask]"' in completed.stderr) == (2, True)
