"""Runs epochs on the faster of the two loops. Both give the same totals, so the choice never affects a result."""

import sys
from collections.abc import Iterator, Sequence
from functools import cached_property

from ledger.backends.perceptron.problem import EpochBatch, IntegerProblem
from ledger.backends.perceptron.python_loop import PythonLoop
lazy from ledger.backends.perceptron.jit.compiled_loop import CompiledLoop

# A string, because reading the module's `__name__` would import llvmlite. A test compares the two.
_COMPILED_MODULE_NAME = "ledger.backends.perceptron.jit.compiled_loop"

# A cost is a number of values visited: tens of nanoseconds each in the Python loop, below one in the compiled loop.
_ROW_OVERHEAD_COST = 8
_PYTHON_BATCH_COST, _COMPILED_BATCH_COST = 150_000, 80_000_000
_KERNEL_LOAD_COST, _PACKING_COST = 5_000_000, 50_000
_PYTHON_TRIAL_COST = 500_000
_MAX_TOTALS_PER_BATCH = 65_536


class EpochRunner:
    """Runs epochs of `problem`, and switches to the compiled loop once the remaining cost justifies loading it."""

    def __init__(self, problem: IntegerProblem) -> None:
        self._problem = problem
        self._epoch_cost = (problem.row_count + 4) * (problem.column_count + _ROW_OVERHEAD_COST)
        self._python_cost = 0
        self._uses_compiled_loop = False

    def iter_batches(self, totals: Sequence[int], max_epochs: int) -> Iterator[EpochBatch]:
        """Yield `max_epochs` epochs from `totals`, or up to an error-free one, in batches of tens of milliseconds."""
        while max_epochs > 0:
            batch = self._run_batch(totals, max_epochs)
            yield batch
            if not batch.error_counts[-1]:
                return
            totals, max_epochs = batch.totals[-1].tolist(), max_epochs - len(batch.error_counts)

    def compute_totals(self, totals: Sequence[int], epoch_count: int) -> Sequence[int]:
        """Return the totals `epoch_count` epochs after `totals`."""
        for batch in self.iter_batches(totals, epoch_count):
            totals = batch.totals[-1].tolist()
        return totals

    def _run_batch(self, totals: Sequence[int], max_epochs: int) -> EpochBatch:
        self._uses_compiled_loop = self._uses_compiled_loop or self._should_compile(max_epochs)
        if self._uses_compiled_loop:
            batch = self._compiled_loop.run_batch(totals, self._compute_batch_size(max_epochs, _COMPILED_BATCH_COST))
            if batch is not None:
                return batch
        batch = self._python_loop.run_batch(totals, self._compute_batch_size(max_epochs, _PYTHON_BATCH_COST))
        self._python_cost += len(batch.error_counts) * self._epoch_cost
        return batch

    def _compute_batch_size(self, max_epochs: int, batch_cost: int) -> int:
        max_stored_epochs = _MAX_TOTALS_PER_BATCH // self._problem.column_count
        return max(1, min(max_epochs, batch_cost // self._epoch_cost, max_stored_epochs))

    def _should_compile(self, max_epochs: int) -> bool:
        """A small table first gets a trial in the Python loop, because it may converge long before `max_epochs`."""
        total_cost = self._python_cost + max_epochs * self._epoch_cost
        if _COMPILED_MODULE_NAME in sys.modules:
            return total_cost > _PACKING_COST
        return total_cost > _KERNEL_LOAD_COST and self._python_cost + self._epoch_cost > _PYTHON_TRIAL_COST

    @cached_property
    def _python_loop(self) -> PythonLoop:
        return PythonLoop(self._problem)

    @cached_property
    def _compiled_loop(self) -> CompiledLoop:
        return CompiledLoop(self._problem)
