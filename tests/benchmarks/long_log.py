"""A ledger of 100,000 runs compared with one of 1,000."""

import random
import shutil
import sqlite3
from contextlib import chdir, closing
from copy import replace
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import time_machine

from ledger import Ledger
from ledger.state.fiscal_calendar import Quarter
from ledger.store.blobs import Blob
from tests.benchmarks.processes import LEDGER_COMMAND, compute_median_cost, measure_process
from tests.benchmarks.timing import BenchmarkResult, measure_alternately, measure_seconds, scale_size
from tests.support.data import write_gate_csv

QUARTER_COUNT = 10
CONSTANT_TIME_TARGET = 1 / 1.5
RUN_COUNT, SMALL_RUN_COUNT = scale_size(100_000, 2000), 1000


def build_long_ledger(name, run_count):
    """Return a ledger of `run_count` copies of a real run over the last ten complete quarters, and the last quarter."""
    with Ledger(f"{name}-template.db") as template_ledger:
        template_ledger.train(write_gate_csv(".", "and"), "truth")
        view = template_ledger._session.read_view(1)
        entries = view.state.get_run(1).entries
        content = [
            {role: Blob.from_content(view.load_blob(ref), ref.content) for role, ref in entry.blobs.items()}
            for entry in entries
        ]
    quarters = [Quarter.from_date(datetime.now(UTC).date(), 1).get_previous()]
    while len(quarters) < QUARTER_COUNT:
        quarters.insert(0, quarters[0].get_previous())
    ledger, runs_per_transaction = Ledger(f"{name}.db"), min(1000, run_count // QUARTER_COUNT)
    with time_machine.travel(datetime.fromisoformat(f"{quarters[0].starts_on}T00:00Z")):
        ledger.init(timezone="UTC")
    for run_offset in range(0, run_count, runs_per_transaction):
        with ledger._session.open_writer() as writer:
            quarter_start = datetime.fromisoformat(
                f"{quarters[run_offset * QUARTER_COUNT // run_count].starts_on}T01:00Z"
            )
            for run in range(run_offset + 1, run_offset + runs_per_transaction + 1):
                writer.now = quarter_start + timedelta(seconds=run)
                writer.append(replace(entries[0].body, model=f"model-{run % 50}", seed=run), run, content[0])
                writer.append(entries[1].body, run, content[1])
    return ledger, quarters[-1]


@cache
def _get_template_directory():
    return TemporaryDirectory()


@cache
def _build_template(run_count):
    with chdir(_get_template_directory().name):
        ledger, quarter = build_long_ledger(run_count, run_count)
        ledger.close()
        return Path(f"{run_count}.db").resolve(), quarter


def copy_long_ledger(run_count, path):
    """Write the ledger of `build_long_ledger` to `path`, and return its last quarter. Each size is built once."""
    template_path, quarter = _build_template(run_count)
    shutil.copyfile(template_path, path)
    return quarter


def open_long_ledger(run_count, path):
    """Return the ledger of `copy_long_ledger` after its first read, which checks every entry, and its last quarter."""
    quarter = copy_long_ledger(run_count, path)
    (ledger := Ledger(path)).record(1)
    return ledger, quarter


def rehash_entries(path):
    """Compare each entry of the SQLite ledger at `path` with its stored leaf hash, and check nothing else."""
    with closing(sqlite3.connect(path)) as connection:
        for text, leaf_hash in connection.execute("SELECT entry, leaf_hash FROM entries ORDER BY number"):
            assert sha256(b"\0" + text.encode()).digest() == leaf_hash


def run_benchmarks():
    small_ledger, _ = open_long_ledger(SMALL_RUN_COUNT, "small.db")
    large_ledger, quarter = open_long_ledger(RUN_COUNT, "large.db")
    rng = random.Random(1)
    operations = {
        "`record`": lambda ledger, run: ledger.record(run),
        "`shift`": lambda ledger, run: ledger.shift(run, threshold="0.05", reason="benchmark"),
        "append (`declare`)": lambda ledger, run: ledger.declare("vendor", supplier="Supplier", threshold=0),
    }
    for title, call in operations.items():
        timings = [
            [
                measure_seconds(partial(call, ledger, rng.randint(1, run_count)))
                for ledger, run_count in ((large_ledger, RUN_COUNT), (small_ledger, SMALL_RUN_COUNT))
            ]
            for _ in range(100)
        ]
        large_seconds, small_seconds = map(median, zip(*timings, strict=True))
        yield BenchmarkResult(
            f"One {title} at {RUN_COUNT:,} runs, Python API",
            large_seconds,
            "the same at 1,000",
            small_seconds,
            CONSTANT_TIME_TARGET,
        )
    for command in (["record", 777], ["shift", 777, "--threshold", "0.01", "--reason", "benchmark"]):
        timings = [
            [measure_process(*LEDGER_COMMAND, "--db", f"{name}.db", *command).seconds for name in ("large", "small")]
            for _ in range(5)
        ]
        large_seconds, small_seconds = map(median, zip(*timings, strict=True))
        yield BenchmarkResult(
            f"One `{command[0]}` at {RUN_COUNT:,} runs, whole process",
            large_seconds,
            "the same at 1,000",
            small_seconds,
            CONSTANT_TIME_TARGET,
        )
    report_cost = measure_process(*LEDGER_COMMAND, "--db", "large.db", "report", quarter, "-o", "report.pdf")
    title = f"A PDF report of {RUN_COUNT // QUARTER_COUNT:,} runs in a ledger of {RUN_COUNT:,}, verification included"
    yield BenchmarkResult(title, report_cost.seconds, max_seconds=5, megabytes=report_cost.megabytes, max_megabytes=400)
    with open_long_ledger(RUN_COUNT // 2, "half.db")[0] as half_ledger:
        verify_seconds, loop_seconds = measure_alternately(half_ledger.verify, partial(rehash_entries, "half.db"))
    peer = "re-hashing the same rows in a plain Python loop"
    yield BenchmarkResult(f"`verify` on {RUN_COUNT:,} entries, Python API", verify_seconds, peer, loop_seconds, 1 / 3)
    verify_cost = compute_median_cost([measure_process(*LEDGER_COMMAND, "--db", "half.db", "verify") for _ in range(3)])
    yield BenchmarkResult(
        f"`verify` on {RUN_COUNT:,} entries, whole process",
        verify_cost.seconds,
        max_seconds=5,
        megabytes=verify_cost.megabytes,
    )
