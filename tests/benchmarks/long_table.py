"""`evaluate` and `explain` at 1,000,000 rows, and 10,000,000 rows compared with 1,000,000."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import metrics

from ledger import Ledger
from tests.benchmarks.processes import LEDGER_COMMAND, measure_process, write_table
from tests.benchmarks.timing import BenchmarkResult, measure_seconds, scale_size

LINEAR_SCALING_TARGET = 1 / 12
MAX_MEGABYTES = 2000
ROW_COUNT = scale_size(1_000_000)


def compute_peer_metrics(path, training_frame, weights, bias):
    test_frame = pd.read_csv(path)
    y_true, ids = test_frame.pop("y"), test_frame.pop("id")
    scores = test_frame.to_numpy() @ weights + bias
    predictions = scores > 0
    for metric_name in ("confusion_matrix", "accuracy_score", "precision_score", "recall_score", "f1_score"):
        getattr(metrics, metric_name)(y_true, predictions)
    metrics.roc_curve(y_true, scores), metrics.roc_auc_score(y_true, scores), ids.isin(training_frame["id"]).sum()
    for name, column in test_frame.items():
        edges = np.r_[-np.inf, training_frame[name].quantile(np.arange(1, 10) / 10), np.inf]
        training_shares, test_shares = (
            np.histogram(values, edges)[0] / len(values) for values in (training_frame[name], column)
        )
        np.sum((test_shares - training_shares) * np.log(test_shares / training_shares))


def measure_evaluation():
    with Ledger("evaluated.db") as ledger:
        run = ledger.train(write_table("trained.csv", ROW_COUNT, first_id=1), "y", id="id", max_epochs=2)
        weights, bias, timings = np.array(run.final_weights, float), float(run.final_bias), []
        training_frame = pd.read_csv("trained.csv")
        for seed in range(2, 5):
            table = write_table("later.csv", ROW_COUNT, seed=seed, first_id=2_000_000)
            functions = (
                partial(ledger.evaluate, run, table),
                partial(compute_peer_metrics, table, training_frame, weights, bias),
                partial(pd.read_csv, "trained.csv"),
            )
            timings.append([measure_seconds(function) for function in functions])
        # Drift and overlap need the training rows, which `evaluate` loads from the ledger.
        ledger_seconds, metrics_seconds, loading_seconds = np.median(timings, axis=0)
        title = f"`evaluate` a CSV of {ROW_COUNT:,} × 20, recorded"
        yield BenchmarkResult(
            title,
            ledger_seconds,
            "pandas + scikit-learn, loading the training rows too",
            metrics_seconds + loading_seconds,
            2,
        )
        yield BenchmarkResult(title, ledger_seconds, "the same, with the training rows in memory", metrics_seconds, 2)
        ledger.score_to_file(run, table, "decisions.parquet")
    explain_cost = measure_process(*LEDGER_COMMAND, "--db", "evaluated.db", "explain", 2_000_000 + ROW_COUNT * 3 // 4)
    yield BenchmarkResult(
        f"`explain` one of {ROW_COUNT:,} cases, whole process",
        explain_cost.seconds,
        max_seconds=2,
        megabytes=explain_cost.megabytes,
    )


def measure_commands(row_count):
    command = [*LEDGER_COMMAND, "--db", f"{row_count}.db"]
    table = write_table("rows.csv", row_count, first_id=1)
    costs = {"train": measure_process(*command, "train", table, "--label", "y", "--id", "id", "--max-epochs", 50)}
    costs["reproduce"] = measure_process(*command, "reproduce", 1)
    costs["score"] = measure_process(
        *command, "score", 1, write_table(table, row_count, seed=2, first_id=1), "-o", "decisions.csv"
    )
    for name in ("rows.csv", "decisions.csv", f"{row_count}.db"):
        Path(name).unlink()
    return costs


def run_benchmarks():
    yield from measure_evaluation()
    small_costs, large_costs = measure_commands(ROW_COUNT), measure_commands(10 * ROW_COUNT)
    for command_name, large_cost in large_costs.items():
        title, small_cost = f"`{command_name}` at {10 * ROW_COUNT:,} × 20, whole process", small_costs[command_name]
        yield BenchmarkResult(
            title,
            large_cost.seconds,
            f"the same at {ROW_COUNT:,}",
            small_cost.seconds,
            LINEAR_SCALING_TARGET,
            None,
            large_cost.megabytes,
            small_cost.megabytes,
        )
        if command_name in ("train", "score"):
            yield BenchmarkResult(
                f"{title}: memory", large_cost.seconds, megabytes=large_cost.megabytes, max_megabytes=MAX_MEGABYTES
            )
