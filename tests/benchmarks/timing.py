"""Timing utilities, and the result type that each benchmark module's `run_benchmarks()` yields."""

import os
import time
from dataclasses import dataclass
from statistics import median

# A fraction such as 0.01 shrinks the large inputs, to check that the benchmarks run.
SCALE = float(os.environ.get("TRAINLEDGER_BENCHMARK_SCALE", "1"))


@dataclass
class BenchmarkResult:
    """One table row. `target` is a minimum for `peer_seconds / seconds`. The row meets all of its limits, or none."""

    title: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    target: float | None = None
    max_seconds: float | None = None
    megabytes: float | None = None
    peer_megabytes: float | None = None
    max_megabytes: float | None = None


def scale_size(size, minimum=1):
    """Return `size` times SCALE, but at least `minimum`."""
    return max(round(size * SCALE), minimum)


def measure_seconds(function):
    """Return the seconds that `function()` takes."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_alternately(run_ledger, run_peer, repeats=3):
    """Return the median seconds of `run_ledger` and of `run_peer`, alternated so that both see the same load."""
    timings = [(measure_seconds(run_ledger), measure_seconds(run_peer)) for _ in range(repeats)]
    return tuple(map(median, zip(*timings, strict=True)))
