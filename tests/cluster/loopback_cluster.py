"""A real Dask scheduler and real worker processes on loopback, with no dashboard."""

import asyncio
import os
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

from distributed import Client, LocalCluster, Worker

from ledger.audit import remote_replay
from tests.support.forks import start_fork

_replay_request = remote_replay.replay_request


class LoopbackCluster(ExitStack):
    """A scheduler in this process. Its workers run in `directory`, which has no ledger."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        options = {"host": "127.0.0.1", "dashboard_address": None}
        self.local_cluster = self.enter_context(
            LocalCluster(n_workers=0, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **options)
        )
        self.address, self.scheduler = self.local_cluster.scheduler_address, self.local_cluster.scheduler
        self.client = self.enter_context(Client(self.address, set_as_default=False))

    def start_worker(self, fault=None, thread_count=1):
        """Return a worker process. `fault` is as in `inject_fault`."""
        return self.enter_context(start_fork(_run_worker, self.address, self.directory, fault, thread_count))


def inject_fault(fault):
    """Make this worker call `fault`, if any, with the real function and its arguments, in place of each replay."""
    remote_replay.replay_request = partial(fault, _replay_request) if fault else _replay_request


def _run_worker(address, directory, fault, thread_count):
    os.chdir(directory)
    os.environ["TRAINLEDGER_HOME"] = str(directory / "home")
    inject_fault(fault)

    async def serve_tasks():
        options = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
        async with Worker(address, nthreads=thread_count, local_directory=directory, **options) as worker:
            await worker.finished()

    asyncio.run(serve_tasks())


def remove_trainledger():
    sys.modules.update(dict.fromkeys(name for name in sys.modules if name.partition(".")[0] == "ledger"))


def exit_on_first_run(replay_request, number, *arguments):
    if number == 1:
        time.sleep(0.1)  # Meanwhile the next run is assigned to this worker.
        os._exit(1)
    return replay_request(number, *arguments)


def raise_on_first_run(replay_request, number, *arguments):
    if number == 1:
        raise ValueError("could not convert the cell 'confidential'")
    return replay_request(number, *arguments)


def block_after_first_run(replay_request, number, *arguments):
    if number > 1:
        time.sleep(60)
    return replay_request(number, *arguments)


def return_wrong_verdict(replay_request, *arguments):
    return replay_request(*arguments).replace(b"identical", b"approved")


def save_request(replay_request, number, entries, blobs, *arguments):
    Path(f"request-{number}").write_bytes(b"".join([*entries, *blobs]))
    time.sleep(0.05)
    return replay_request(number, entries, blobs, *arguments)


def report_other_numpy(replay_request, *arguments):
    with patch("numpy.__version__", "2.99.0"):
        return replay_request(*arguments).replace(b"identical", b"differs")
