"""Runs the benchmarks, or the parts named, and prints Markdown tables. All data is synthetic."""

import compileall
import logging
import os
import platform
import sys
import tempfile
import time
import traceback
from contextlib import chdir
from importlib import import_module
from pathlib import Path

lazy from tests.benchmarks.processes import call_peer

PARTS = (
    "training_loop",
    "recording",
    "long_log",
    "long_table",
    "history",
    "reading",
    "boosting",
    "pricing",
    "importing",
    "reuse",
    "deciding",
    "monitoring",
    "web",
    "web_pages",
    "commands",
)


def format_cost(seconds, megabytes):
    if seconds is None:
        return ""
    duration = f"{seconds * 1000:.3g} ms" if seconds < 0.1 else f"{seconds:.2f} s"
    return duration + (f", {megabytes:,.0f} MB" if megabytes else "")


def format_row(result):
    """Return the Markdown row of `result`. A target below 1 limits the slowdown, and is formatted as its reciprocal."""
    ratio, limits = "", {}
    if result.peer_seconds:
        speed = result.peer_seconds / result.seconds
        is_upper_bound = (result.target or speed) < 1
        ratio = f"{1 / speed:.2f}× the time" if is_upper_bound else f"{speed:.3g}× as fast"
        if result.target:
            limit = f"within {1 / result.target:g}×" if is_upper_bound else f"{result.target:g}×"
            limits[limit] = speed >= result.target
    if result.max_seconds:
        limits[f"under {result.max_seconds:g} s"] = result.seconds < result.max_seconds
    if result.max_megabytes:
        limits[f"under {result.max_megabytes:,g} MB"] = result.megabytes < result.max_megabytes
    verdict = f"{' and '.join(limits)}: {'met' if all(limits.values()) else '**missed**'}" if limits else ""
    ledger_cost = format_cost(result.seconds, result.megabytes)
    peer_cost = format_cost(result.peer_seconds, result.peer_megabytes)
    return f"| {result.title} | {ledger_cost} | {result.peer} | {peer_cost} | {ratio} | {verdict} |"


def run_part(part):
    module = import_module(f"tests.benchmarks.{part}")
    # TMPDIR must be on a real disk, or fsync costs nothing.
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        os.environ["TRAINLEDGER_HOME"] = str(Path(directory) / "home")
        for line in module.format_table() if part == "commands" else map(format_row, module.run_benchmarks()):
            print(line, flush=True)


def main(parts):
    """Run each of `parts`, also after one has failed, and return a message if any did."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="1", DASK_LOGGING__DISTRIBUTED="error")
    compileall.compile_dir(Path(__file__).parents[2] / "ledger", quiet=1)
    logging.getLogger("ledger").setLevel(logging.ERROR)
    peers = ", ".join(f"{name} {version}" for name, version in call_peer("get_versions").items())
    print(f"{os.cpu_count()} cores, {platform.platform()}, Python {platform.python_version()}; peers: {peers}\n")
    print("| Work | trainledger | Beside | Its cost | Ratio | Target |\n|---|--:|---|--:|--:|---|")
    failed_parts = []
    for part in parts:
        start = time.perf_counter()
        try:
            run_part(part)
        except Exception:
            traceback.print_exc()
            failed_parts.append(part)
        print(f"{part} took {time.perf_counter() - start:.0f} s.", file=sys.stderr)
    return f"Failed: {', '.join(failed_parts)}." if failed_parts else None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or PARTS))
