"""Writes synthetic runs to an MLflow store, through MLflow's own client."""

import os
from contextlib import contextmanager
from unittest.mock import patch

lazy from mlflow import MlflowClient
lazy from mlflow.entities import Metric, Param

START_TIME = 1_699_963_200_000  # 2023-11-14T12:00:00Z, in milliseconds.


@contextmanager
def open_client(uri):
    variables = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}
    variables |= {"MLFLOW_CONFIGURE_LOGGING": "false", "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool"}
    with patch.dict(os.environ, variables):
        yield MlflowClient(uri)


def log_run(client, experiment_id, index=0, status="FINISHED", *, params=frozendict(), tags=None, losses=()):
    """Log a run that starts `index` seconds after START_TIME, and return its ID."""
    start_time = START_TIME + 1000 * index
    run_id = client.create_run(experiment_id, start_time, tags).info.run_id
    metrics = [Metric("loss", loss, start_time + step, step) for step, loss in enumerate(losses)]
    client.log_batch(run_id, metrics, [Param(*item) for item in params.items()])
    if status != "RUNNING":
        client.set_terminated(run_id, status, start_time + 1000)
    return run_id
