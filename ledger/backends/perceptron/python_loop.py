"""The training loop on Python ints: exact at any magnitude, with no compiler to load."""

from collections.abc import Iterable, Iterator, Sequence
from math import sumprod
from operator import add, sub

import numpy as np

from ledger.backends.perceptron.problem import EpochBatch, IntegerProblem

# A Python int takes about 40 bytes, so a larger table is converted chunk by chunk in every epoch.
_MAX_CACHED_VALUES = 1_000_000

type LabeledRow = tuple[tuple[int, ...], int]


def iter_labeled_rows(problem: IntegerProblem) -> Iterator[LabeledRow]:
    """Yield the inputs and the label of each row of `problem`, in training order."""
    chunk_size = max(1, _MAX_CACHED_VALUES // problem.column_count)
    for start in range(0, problem.row_count, chunk_size):
        row_indices = problem.get_row_indices(start, start + chunk_size)
        yield from zip(problem.get_inputs(row_indices), problem.y_true[row_indices].tolist(), strict=True)


class PythonLoop:
    """Runs epochs of `problem` in the interpreter."""

    def __init__(self, problem: IntegerProblem) -> None:
        self._problem = problem
        is_cacheable = problem.row_count * problem.column_count <= _MAX_CACHED_VALUES
        self._cached_rows = list(iter_labeled_rows(problem)) if is_cacheable else None

    def run_batch(self, totals: Sequence[int], max_epochs: int) -> EpochBatch:
        """Run `max_epochs` epochs from `totals`, or fewer if one is error-free."""
        error_counts: list[int] = []
        epoch_totals = []
        while len(error_counts) < max_epochs and error_counts[-1:] != [0]:
            error_count, totals = self._run_epoch(totals, self._cached_rows or iter_labeled_rows(self._problem))
            error_counts.append(error_count)
            epoch_totals.append(totals)
        try:
            return EpochBatch(np.array(error_counts), np.array(epoch_totals, dtype=np.int64))
        except OverflowError:
            return EpochBatch(np.array(error_counts), np.array(epoch_totals, dtype=object))

    def _run_epoch(self, totals: Sequence[int], rows: Iterable[LabeledRow]) -> tuple[int, Sequence[int]]:
        error_count, weights = 0, self._problem.compute_weights(totals)
        for inputs, label in rows:
            if (sumprod(weights, inputs) > 0) != label:
                totals = list(map(add if label else sub, totals, inputs))  # noqa: B912  A keyword slows this call.
                weights = self._problem.compute_weights(totals)
                error_count += 1
        return error_count, totals
