"""Child processes that start in milliseconds, because they are forked from a server that has preloaded the product.

The pytest process has threads, so forking it directly could deadlock. A child's function must be defined at module
level and its arguments must be picklable. It inherits the working directory and the environment, but no monkeypatch.
"""

import multiprocessing
import os
import signal
from contextlib import contextmanager

IS_THOROUGH = os.environ.get("TRAINLEDGER_THOROUGH") == "1"
NOBODY_ID = 65534

FORK = multiprocessing.get_context("forkserver")
FORK.set_forkserver_preload(["pytest", "tests.support.fork_preload"])


def _run_child(environment, function, arguments):
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with SIGINT ignored.
    function(*arguments)


@contextmanager
def start_fork(function, *arguments):
    """Yield a process that runs `function(*arguments)`, and kill it on exit."""
    child = FORK.Process(target=_run_child, args=(dict(os.environ), function, arguments))
    child.start()
    try:
        yield child
    finally:
        child.kill()
        child.join()


def wait_for_exit_code(child):
    child.join(120)
    return child.exitcode


def run_in_fork(function, *arguments):
    """Assert that `function(*arguments)` succeeds in a process that may lower its own limits or privileges."""
    with start_fork(function, *arguments) as child:
        assert wait_for_exit_code(child) == 0


def drop_privileges():
    if os.getuid() == 0:
        os.setgroups([])
        os.setgid(NOBODY_ID)
        os.setuid(NOBODY_ID)
