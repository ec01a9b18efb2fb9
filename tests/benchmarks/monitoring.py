"""`monitor` on a year of decisions beside Evidently, and the cost that monitoring adds to `score`."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import time_machine

from ledger import Ledger
from tests.benchmarks.processes import EVIDENTLY_PYTHON, call_peer
from tests.benchmarks.timing import BenchmarkResult, measure_seconds, scale_size

DECISION_COUNT = scale_size(1_000_000)
TRAINING_ROW_COUNT = scale_size(50_000, 1000)
FEATURE_COUNT = 10
REPEATS, PEER_REPEATS = 3, 1  # The peer also makes one call that is not timed.


def build_cases(seed, row_count):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, FEATURE_COUNT)).round(3)
    frame = pd.DataFrame(X, columns=[f"x{index}" for index in range(FEATURE_COUNT)])
    return frame.assign(
        region=rng.choice(["north", "south", "east", "west"], row_count),
        y=(X[:, 0] + X[:, 1] + rng.normal(size=row_count) > 1).astype(int),
        id=[f"{seed}-{index}" for index in range(row_count)],
    )


def run_benchmarks():
    training, scored_frames, score_seconds = build_cases(0, TRAINING_ROW_COUNT), [], []
    with time_machine.travel(datetime(2027, 1, 1, tzinfo=UTC)) as clock, Ledger("monitoring.db") as ledger:
        ledger.train(training, "y", id="id", model="m", algorithm="logistic-regression")
        training.assign(score=ledger.score(1, training, trial=True)["score"]).to_parquet("training.parquet")
        for month in range(1, 13):
            clock.move_to(datetime(2027, month, 15, tzinfo=UTC))
            cases = build_cases(month, (DECISION_COUNT + month - 1) // 12)
            score_seconds.append(
                measure_seconds(
                    lambda cases=cases: scored_frames.append(cases.assign(score=ledger.score(1, cases)["score"]))
                )
            )
            ledger.outcomes("m", cases[["id", "y"]])
        pd.concat(scored_frames, ignore_index=True).to_parquet("decisions.parquet")
        # It reads and joins every stored row again: the recorded results are not used.
        seconds = np.median([measure_seconds(lambda: ledger.monitor("m").to_json()) for _ in range(REPEATS)])
        trial_seconds = np.median([measure_seconds(lambda: ledger.score(1, cases, trial=True)) for _ in range(REPEATS)])
    peer_seconds = call_peer(
        "measure_evidently", "training.parquet", "decisions.parquet", PEER_REPEATS, python=EVIDENTLY_PYTHON
    )
    version = call_peer("get_versions", "evidently", python=EVIDENTLY_PYTHON)["evidently"]
    peer = f"Evidently {version}: drift (PSI) and classification reports, once on all rows, joined and in memory"
    yield BenchmarkResult(f"`monitor`, {DECISION_COUNT:,} decisions in 12 months", seconds, peer, peer_seconds, 2)
    early_seconds, late_seconds = np.median(score_seconds[1:4]), np.median(score_seconds[-3:])
    title = f"`score`, {len(cases):,} cases in months 10 to 12"
    yield BenchmarkResult(title, late_seconds, "Months 2 to 4", early_seconds, 1 / 1.5)
    yield BenchmarkResult(title, late_seconds, "A trial batch, which is not monitored", trial_seconds)
