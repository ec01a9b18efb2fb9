"""Recording a run from a table or a loop, compared with MLflow and Sacred on SQLite. Database creation is not timed."""

import shutil
from pathlib import Path
from statistics import median

from sklearn.linear_model import LogisticRegression

from ledger import Ledger
from tests.benchmarks import peer
from tests.benchmarks.processes import (
    LEDGER_COMMAND,
    PEER_COMMAND,
    PEER_PYTHON,
    call_peer,
    compute_median_cost,
    measure_process,
    write_table,
)
from tests.benchmarks.timing import BenchmarkResult
from tests.support.data import write_gate_csv

PEER_STACK = "pandas + scikit-learn + MLflow"


def create_peer_store(name):
    Path(name).mkdir()
    call_peer("create_experiment", Path(name).resolve())
    return Path(name).resolve()


def create_ledger(name):
    ledger = Ledger(f"{name}.db")
    ledger.init()
    return ledger


def measure_training_process(title, table, label, epochs, target, unrecorded_target=None):
    """Yield the comparison with the peers' recorded run, and with their unrecorded one if it has a target."""
    directory, ledger_costs = create_peer_store(table.stem), []
    peers = [(PEER_STACK, target, ("train_perceptron", directory), [])]
    if unrecorded_target:
        peers.append(("pandas + scikit-learn, recording nothing", unrecorded_target, ("train_unrecorded",), []))
    shutil.copy(directory / "mlflow.db", "empty-mlflow.db")
    for repeat in range(6):
        create_ledger(name := f"{table.stem}-{repeat}").close()
        shutil.copy("empty-mlflow.db", directory / "mlflow.db")
        ledger_costs.append(
            measure_process(
                *LEDGER_COMMAND, "--db", f"{name}.db", "train", table, "--label", label, "--max-epochs", epochs
            )
        )
        for _, _, arguments, peer_costs in peers:
            peer_costs.append(measure_process(*PEER_COMMAND, *arguments, table, label, epochs))
    ledger_cost = compute_median_cost(ledger_costs[1:])
    for peer_name, peer_target, _, peer_costs in peers:
        peer_cost = compute_median_cost(peer_costs[1:])
        yield BenchmarkResult(
            title,
            ledger_cost.seconds,
            peer_name,
            peer_cost.seconds,
            peer_target,
            megabytes=ledger_cost.megabytes,
            peer_megabytes=peer_cost.megabytes,
        )


def track_run(ledger, repeat):
    with ledger.track("bench", learning_rate=0.01, params=peer.PARAMS) as live_run:
        for epoch in range(peer.EPOCHS):
            live_run.epoch(loss=1 / (epoch + repeat + 1))
        live_run.stop("converged", metrics=peer.METRICS)


def measure_tracking():
    directory, rounds = create_peer_store("tracked"), []
    for round_index in range(3):
        with create_ledger(f"tracked-{round_index}") as ledger:
            ledger_seconds = peer.measure_median_seconds(lambda repeat: track_run(ledger, repeat), 100)
        rounds.append(
            (ledger_seconds, call_peer("measure_log_batch", directory, 50), call_peer("measure_sacred", directory, 50))
        )
    ledger_seconds, mlflow_seconds, sacred_seconds = map(median, zip(*rounds, strict=True))
    title = "A tracked run: 10 parameters, 100 epochs, 5 metrics"
    yield BenchmarkResult(title, ledger_seconds, "MLflow `log_batch`", mlflow_seconds, 8)
    yield BenchmarkResult(title, ledger_seconds, "Sacred", sacred_seconds, 2)


def measure_fit_overhead():
    with create_ledger("fitted") as ledger:
        ledger_seconds = peer.measure_median_seconds(
            lambda repeat: ledger.fit(LogisticRegression(), *peer.make_small_dataset(repeat)), 20
        )
    peer_seconds = call_peer("measure_autolog", create_peer_store("fitted"), 10)
    return BenchmarkResult(
        "What `Ledger.fit` adds to a small fit",
        ledger_seconds - peer.measure_untracked_fit(20),
        "MLflow lean `autolog`",
        peer_seconds,
        10,
    )


def measure_listing():
    directory = create_peer_store("listed")
    call_peer("measure_log_batch", directory, 1999, 1)
    with create_ledger("listed") as ledger:
        for repeat in range(2000):
            track_run(ledger, repeat)
    uri = f"MLFLOW_TRACKING_URI=sqlite:///{directory}/mlflow.db"
    peer_command = ["env", uri, PEER_PYTHON, "-m", "mlflow", "runs", "list", "--experiment-id", 1]
    pairs = [
        (measure_process(*LEDGER_COMMAND, "--db", "listed.db", "runs"), measure_process(*peer_command))
        for _ in range(3)
    ]
    ledger_cost, peer_cost = map(compute_median_cost, zip(*pairs, strict=True))
    title = "`runs` on 2,000 runs, whole process"
    return BenchmarkResult(
        title,
        ledger_cost.seconds,
        "`mlflow runs list`",
        peer_cost.seconds,
        8,
        None,
        ledger_cost.megabytes,
        peer_cost.megabytes,
    )


def run_benchmarks():
    large_table = write_table("tall.csv", 1_000_000)
    yield from measure_training_process(
        "CSV of 1,000,000 × 20 to a recorded run of 50 epochs, whole process", large_table, "y", 50, 4.5, 2
    )
    yield from measure_training_process(
        "The AND table to a recorded run, whole process", write_gate_csv(".", "and"), "truth", 10, 10
    )
    yield from measure_tracking()
    yield measure_fit_overhead()
    yield measure_listing()
