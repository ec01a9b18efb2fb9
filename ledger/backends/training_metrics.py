"""The metrics of a fitted estimator on its training rows, for the stop entry."""

import copy
from collections.abc import Callable
from typing import Any

from ledger.backends.inputs.training_data import TableData
from ledger.backends.model import get_classes
from ledger.backends.run_plan import RunPlan
from ledger.core.logger import logger
from ledger.core.vectors import Floats
from ledger.errors import LedgerError
from ledger.metrics.performance import compute_confusion_matrix, compute_multiclass_metrics, compute_regression_metrics
from ledger.schema.lifecycle_entries import RunStopped
from ledger.schema.metrics import ConfusionMatrix, TaskMetrics

type TrainingMetrics = ConfusionMatrix | TaskMetrics | None


def add_training_metrics(stopped: RunStopped, compute_metrics: Callable[[], TrainingMetrics]) -> RunStopped:
    """Return `stopped` with the result of `compute_metrics`. An error is logged, so that the model is still stored."""
    try:
        metrics = compute_metrics()
    except (LedgerError, ValueError, TypeError) as error:
        logger.warning("The training metrics could not be computed. %s", error)
        return stopped
    if isinstance(metrics, ConfusionMatrix):
        return copy.replace(stopped, training_confusion=metrics)
    return copy.replace(stopped, training_metrics=metrics)


def measure_predictions(
    plan: RunPlan, predictions: Any, weights: Floats | None, variance_power: float
) -> TrainingMetrics:
    """Return the metrics of the class indices or rates `predictions` against the training labels of `plan`.

    `weights` are the sample weights among the fit parameters. A prepared table's own weights replace them.
    """
    task, exposures = plan.started.task, None
    if isinstance(plan.data, TableData):
        weights, exposures = plan.data.table.weights, plan.data.table.exposures
    y_true = plan.data.get_y_true(task)
    if task == "binary":
        return compute_confusion_matrix(y_true, predictions == 1, weights)
    if task == "multiclass":
        return compute_multiclass_metrics(y_true, predictions, get_classes(plan.started), weights)
    predictions = predictions if exposures is None else predictions * exposures
    return compute_regression_metrics(y_true, predictions, weights, exposures=exposures, variance_power=variance_power)
