"""`import mlflow`, beside reading the same runs and metric histories through MLflow's client."""

import sqlite3
from contextlib import closing
from pathlib import Path

from ledger import Ledger
from tests.benchmarks.timing import BenchmarkResult, measure_seconds, scale_size
from tests.support.mlflow_stores import log_run, open_client

RUN_COUNT = scale_size(2500)


def copy_mlflow_run(path, run_count):
    """Copy one run of the SQLite store at `path` until there are `run_count`, each with its own ID and times."""
    with closing(sqlite3.connect(path)) as connection, connection:
        run_ids = [row[0] for row in connection.execute("SELECT run_uuid FROM runs")]
        for table in ("runs", "params", "tags", "metrics", "latest_metrics"):
            cursor = connection.execute(f"SELECT * FROM {table} WHERE run_uuid = ?", run_ids[:1])
            names, rows = [column[0] for column in cursor.description], cursor.fetchall()
            copies = (
                [f"{index:032x}" if name == "run_uuid" else value for name, value in zip(names, row, strict=True)]
                for index in range(run_count - len(run_ids))
                for row in rows
            )
            connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(names))})", copies)
        connection.execute("UPDATE runs SET start_time = start_time - rowid")
        connection.execute("UPDATE metrics SET timestamp = timestamp + rowid")


def build_mlflow_store(path, run_count):
    """Write a store of `run_count` runs, each with a parameter and 20 losses."""
    with open_client(f"sqlite:///{Path(path).resolve()}") as client:
        log_run(client, "0", params={"lr": "0.1"}, losses=[1 / step for step in range(1, 21)])
    copy_mlflow_run(path, run_count)


def run_benchmarks():
    build_mlflow_store("mlflow.db", RUN_COUNT)
    with open_client(f"sqlite:///{Path('mlflow.db').resolve()}") as client, Ledger("ledger.db") as ledger:

        def read_store():
            for run in client.search_runs(["0"], max_results=RUN_COUNT):
                client.get_metric_history(run.info.run_id, "loss")

        seconds = measure_seconds(lambda: ledger.import_mlflow("mlflow.db"))
        title = f"`import mlflow`, {RUN_COUNT:,} runs"
        yield BenchmarkResult(title, seconds, "reading them with MLflow's client", measure_seconds(read_store))
        yield BenchmarkResult(f"{title}, again", measure_seconds(lambda: ledger.import_mlflow("mlflow.db")))
