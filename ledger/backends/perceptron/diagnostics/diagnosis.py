"""Measures separability, margins and stop sensitivity on a run's own training rows."""

import time
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal, localcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.backends.perceptron.diagnostics.margin import compute_max_margin
from ledger.backends.perceptron.diagnostics.scaled_features import ScaledFeatures
from ledger.backends.perceptron.diagnostics.separability import Separability, check_separability
from ledger.backends.perceptron.diagnostics.stop_sensitivity import StopSensitivity
from ledger.backends.perceptron.problem import TrainingProblem
from ledger.backends.perceptron.scoring import compute_sums
from ledger.core.decimals import from_scaled_int
from ledger.core.vectors import ExactVector, Mask
from ledger.errors import RuleError
from ledger.schema.metrics import Diagnosis, LinearWeights
from ledger.schema.training_metadata import TrainingResult

_MAX_CLOSEST_ROWS = 20
# The fraction of the time limit by which each search must end. The search for the best epoch gets the remainder.
_SEPARABILITY_TIME_FRACTION, _MARGIN_TIME_FRACTION = 0.6, 0.8


def compute_diagnosis(
    problem: TrainingProblem, row_numbers: NDArray[Any], recorded: TrainingResult, time_limit: float = 30.0
) -> Diagnosis:
    """Diagnose the run that trained on `problem` and ended with `recorded`.

    Args:
        problem: The inputs of the run.
        row_numbers: The data row number of each row of `problem`. The diagnosis identifies rows by these numbers.
        recorded: The result in the run's stop entry.
        time_limit: The seconds that all searches share. One that times out gives a partial or undecided result.

    Raises:
        RuleError: `recorded` has no final weights.
    """
    if recorded.epoch is None or recorded.weights is None or recorded.bias is None:
        raise RuleError("This run has no final weights to diagnose. Choose a run that stopped with weights.")
    start_time, final_weights = time.monotonic(), LinearWeights(recorded.weights, recorded.bias)
    scaled, row_sums = ScaledFeatures(problem.features, problem.y_true), compute_sums(problem.features, final_weights)
    error_count = int((row_sums.is_above(Decimal(0)) != scaled.y_true).sum())
    if error_count:
        separability = check_separability(scaled, start_time + _SEPARABILITY_TIME_FRACTION * time_limit)
    else:
        separability = Separability(hyperplane=final_weights)
    is_separable = separability.hyperplane is not None
    max_margin = compute_max_margin(scaled, start_time + _MARGIN_TIME_FRACTION * time_limit) if is_separable else None
    sensitivity = StopSensitivity(
        problem, recorded.epoch, final_weights, is_error_free=recorded.errors == 0, deadline=start_time + time_limit
    )
    distances, has_boundary = np.abs(row_sums.scaled_values), any(final_weights.weights)
    closest_rows = np.sort(row_numbers[distances == distances.min()])[:_MAX_CLOSEST_ROWS]
    margin = _compute_margin(row_sums, scaled.y_true, final_weights) if has_boundary else None
    return Diagnosis(
        separable=None if separability.undecided else is_separable,
        undecided=separability.undecided,
        separating_hyperplane=separability.hyperplane,
        certificate_rows=tuple(sorted(row_numbers[list(separability.certificate)].tolist())),
        closest_rows=tuple(closest_rows.tolist()) if has_boundary else (),
        margin=margin,
        # Rounding must not put the maximum margin below the margin that the run attained.
        best_margin=None if max_margin is None else max(max_margin, margin or 0.0),
        errors=error_count,
        nearby_stops=sensitivity.nearby_stops,
        best_epoch=sensitivity.best_epoch,
        best_epoch_errors=sensitivity.best_error_count,
        epochs_searched=sensitivity.searched_epoch_count,
    )


def _compute_margin(row_sums: ExactVector, y_true: Mask, linear_weights: LinearWeights) -> float:
    """Return the minimum signed distance of a row from the decision boundary, negative if a row is misclassified."""
    min_signed_sum = int(np.where(y_true, row_sums.scaled_values, -row_sums.scaled_values).min())
    with localcontext(Context(prec=30, Emax=MAX_EMAX, Emin=MIN_EMIN)):
        norm = sum((weight * weight for weight in linear_weights.weights), Decimal(0)).sqrt()
        return float(from_scaled_int(min_signed_sum, row_sums.decimal_places) / norm)
