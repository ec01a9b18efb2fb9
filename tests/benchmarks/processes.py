"""Measures the wall time and peak memory of processes, and writes the synthetic tables that they read."""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

LEDGER_COMMAND = [sys.executable, "-m", "ledger"]
PEER_PYTHON = os.environ.get("TRAINLEDGER_PEER_PYTHON", sys.executable)
EVIDENTLY_PYTHON = os.environ.get("TRAINLEDGER_EVIDENTLY_PYTHON", PEER_PYTHON)
PEER_COMMAND = [PEER_PYTHON, str(Path(__file__).with_name("peer.py"))]

# A child's peak memory includes its parent's at the fork, so a minimal launcher process starts and measures it.
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
print(time.perf_counter() - start, peak)
sys.exit(done.returncode)
"""


class ProcessCost(NamedTuple):
    seconds: float
    megabytes: float


def _read_last_output_line(command):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if result.returncode:
        raise RuntimeError(f"{command[-8:]} failed:\n{result.stderr[-2000:]}")
    return result.stdout.splitlines()[-1]


def measure_process(*command):
    return ProcessCost(
        *map(float, _read_last_output_line([sys.executable, "-S", "-c", _LAUNCHER_SCRIPT, *command]).split())
    )


def compute_median_cost(costs):
    return ProcessCost(*map(median, zip(*costs, strict=True)))


def call_peer(*arguments, python=PEER_PYTHON):
    return json.loads(_read_last_output_line([python, *PEER_COMMAND[1:], *arguments]))


def write_table(path, row_count, *, seed=1, column_count=20, first_id=None):
    """Write a CSV to `path`: features with three decimals, and a linearly separable label with 10% noise."""
    rng, true_weights = np.random.default_rng(seed), np.random.default_rng(0).normal(size=column_count)
    options = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
    with Path(path).open("wb") as file:
        for start in range(0, row_count, 1_000_000):
            X = rng.normal(size=(column_count, batch_rows := min(1_000_000, row_count - start))).round(3)
            table = {f"x{index}": column for index, column in enumerate(X)}
            table["y"] = ((true_weights @ X > 0) ^ (rng.random(batch_rows) < 0.1)).astype(np.int8)
            if first_id is not None:
                table["id"] = np.arange(batch_rows) + start + first_id
            options.include_header = start == 0
            pyarrow.csv.write_csv(pa.table(table), file, options)
    return Path(path)
