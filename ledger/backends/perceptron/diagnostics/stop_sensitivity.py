"""Sensitivity to the stop epoch: the predictions of the adjacent epochs, and the epoch with the fewest errors."""

import copy
import time
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.backends.perceptron.epoch_runner import EpochRunner
from ledger.backends.perceptron.problem import IntegerProblem, TrainingProblem
from ledger.backends.perceptron.retraining import compute_weights_by_epoch
from ledger.backends.perceptron.scoring import predict_positive
from ledger.core.vectors import Mask
from ledger.schema.metrics import LinearWeights, NearbyStop

_NEARBY_EPOCH_RADIUS = 2
_EPOCHS_PER_SEARCH = 32
_VALUES_PER_CHUNK = 262_144  # Fits in the CPU cache.
_FLOAT_SAFE_LIMIT = 2**300


class StopSensitivity:
    """Retrains `problem` up to `stop_epoch`, and compares other epochs with `final_weights`.

    The search for the best epoch ends halfway to `deadline`, a `time.monotonic` value. If retraining does not reach
    `stop_epoch` by `deadline`, `nearby_stops` omits the epochs before it.

    Attributes:
        nearby_stops: The epochs just before `stop_epoch` and, unless `is_error_free`, just after it.
        best_epoch: The first epoch, of the first `searched_epoch_count`, whose weights misclassify the fewest rows.
        best_error_count: The number of rows that those weights misclassify.
    """

    def __init__(
        self,
        problem: TrainingProblem,
        stop_epoch: int,
        final_weights: LinearWeights,
        *,
        is_error_free: bool,
        deadline: float,
    ) -> None:
        self._problem, self._integer_problem = problem, IntegerProblem(problem)
        self._final_predictions = self._predict_rows(final_weights)
        self.best_epoch, self.searched_epoch_count = 0, 0
        self.best_error_count = len(problem.y_true) + 1 if stop_epoch else self._count_errors(self._final_predictions)
        if is_error_free:
            # Weights that misclassify no row make the next epoch error-free, so no search is needed.
            self.best_epoch, self.best_error_count, self.searched_epoch_count = max(1, stop_epoch - 1), 0, stop_epoch
        weights_by_epoch = self._retrain_to_stop(stop_epoch, deadline)
        if not is_error_free:
            continuation = copy.replace(problem, initial_weights=final_weights)
            later_weights = compute_weights_by_epoch(continuation, range(1, _NEARBY_EPOCH_RADIUS + 1))
            weights_by_epoch |= {stop_epoch + offset: weights for offset, weights in later_weights.items()}
        self.nearby_stops = tuple(
            self._evaluate_stop(epoch, weights) for epoch, weights in sorted(weights_by_epoch.items())
        )

    def _predict_rows(self, linear_weights: LinearWeights) -> Mask:
        return predict_positive(self._problem.features, linear_weights, Decimal(0))

    def _count_errors(self, predictions: Mask) -> int:
        return int((predictions != self._problem.y_true).sum())

    def _evaluate_stop(self, epoch: int, linear_weights: LinearWeights) -> NearbyStop:
        predictions = self._predict_rows(linear_weights)
        return NearbyStop(epoch, int((predictions != self._final_predictions).sum()), self._count_errors(predictions))

    def _retrain_to_stop(self, stop_epoch: int, deadline: float) -> dict[int, LinearWeights]:
        """Search for the best epoch while retraining, and return the weights of the epochs just before `stop_epoch`."""
        problem, search_deadline = self._integer_problem, (time.monotonic() + deadline) / 2
        weights_by_epoch, last_epoch, is_searching = {}, 0, self.searched_epoch_count < stop_epoch
        pending_totals: list[NDArray[Any]] = []
        for batch in EpochRunner(problem).iter_batches([0] * problem.column_count, stop_epoch):
            first_epoch, last_epoch, now = last_epoch + 1, last_epoch + len(batch.error_counts), time.monotonic()
            for epoch in range(max(first_epoch, stop_epoch - _NEARBY_EPOCH_RADIUS), min(last_epoch + 1, stop_epoch)):
                totals = batch.totals[epoch - first_epoch].tolist()
                weights_by_epoch[epoch] = problem.header.compute_linear_weights(totals)
            if is_searching:
                pending_totals.append(batch.totals)
                is_searching = now < search_deadline
                if last_epoch - self.searched_epoch_count >= _EPOCHS_PER_SEARCH or not is_searching:
                    self._update_best_epoch(pending_totals)
            if now >= deadline:
                break
        self._update_best_epoch(pending_totals)
        return weights_by_epoch

    def _update_best_epoch(self, pending_totals: list[NDArray[Any]]) -> None:
        """Search and clear `pending_totals`. An epoch is counted exactly only if its lower bound beats the best."""
        if not pending_totals:
            return
        totals = np.concatenate(pending_totals)
        pending_totals.clear()
        for index, lower_bound in enumerate(self._count_certain_errors(totals).tolist()):
            if lower_bound < self.best_error_count:
                linear_weights = self._integer_problem.header.compute_linear_weights(totals[index].tolist())
                error_count = self._count_errors(self._predict_rows(linear_weights))
                if error_count < self.best_error_count:
                    self.best_epoch, self.best_error_count = self.searched_epoch_count + index + 1, error_count
        self.searched_epoch_count += len(totals)

    def _count_certain_errors(self, totals: NDArray[Any]) -> NDArray[np.int64]:
        """Return, for each epoch in `totals`, the number of rows that float sums prove misclassified."""
        problem, error_counts = self._integer_problem, np.zeros(len(totals), np.int64)
        if max(map(abs, problem.initial_weights + problem.gains + problem.max_inputs)) >= _FLOAT_SAFE_LIMIT:
            return error_counts
        initial_weights = np.array(problem.initial_weights, float)
        weight_deltas = totals.astype(float) * np.array(problem.gains, float)
        sum_bounds = (np.abs(initial_weights) + np.abs(weight_deltas)) @ np.array(problem.max_inputs, float)
        tolerances = np.where(sum_bounds < 2.0**52, 0.0, sum_bounds * (problem.column_count + 8) * 2.0**-52)[:, None]
        weights, chunk_size = initial_weights + weight_deltas, max(256, _VALUES_PER_CHUNK // max(totals.shape))
        for start in range(0, problem.row_count, chunk_size):
            chunk = slice(start, start + chunk_size)
            sums = weights @ np.array([column.scaled_values[chunk] for column in problem.columns], float)
            is_misclassified = np.where(problem.y_true[chunk], sums <= -tolerances, sums > tolerances)
            error_counts += np.count_nonzero(is_misclassified, axis=1)
        return error_counts
