"""Python scripts and training loops in separate interpreters."""

import subprocess
import sys
from contextlib import contextmanager

ENDLESS_RUN_SCRIPT = """
import platform, sys, time
if sys.argv[2]:
    platform.node = lambda: sys.argv[2]
from ledger import Ledger
with Ledger(sys.argv[1], actor="trainer") as ledger, ledger.track("endless") as live_run:
    live_run.epoch(loss=1)
    print(live_run.number, flush=True)
    while True:
        time.sleep(0.02)
        live_run.epoch(loss=1)
"""


@contextmanager
def start_python_process(script, *arguments):
    """Yield a process that runs the source `script` with piped stdin and stdout, and kill it on exit."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def start_endless_run(address, host=""):
    """Yield the process and the number of a tracked run that never stops itself. `host` overrides its host name."""
    with start_python_process(ENDLESS_RUN_SCRIPT, address, host) as child:
        yield child, int(child.stdout.readline())
