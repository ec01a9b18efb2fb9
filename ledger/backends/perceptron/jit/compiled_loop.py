"""The kernel's driver: converts totals to and from floats, and resolves an uncertain sign with Python ints."""

import time
from collections.abc import Sequence
from math import gcd, sumprod
from operator import floordiv, mul
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.backends.perceptron.jit.packing import (
    PackedRows,
    compute_common_factor,
    compute_low_parts,
)
from ledger.backends.perceptron.jit.row_layout import (
    CACHE_LINE_BYTES,
    CORRECT,
    EPOCH_INDEX,
    GAIN,
    HIGH,
    INCORRECT,
    INITIAL,
    LOW,
    MAX_INPUT,
    OUTCOME,
    PIPELINE_DEPTH,
    ROW_INDEX,
    STATE_ROW_COUNT,
    UNCERTAIN_SIGN,
)
from ledger.backends.perceptron.problem import EpochBatch, IntegerProblem
from ledger.core.jit_cache import bind_function, load_machine_code
from ledger.core.vectors import Floats
lazy from ledger.backends.perceptron.jit.sweep import generate_sweep_ir

_KERNEL_MODULE_NAME = "ledger.backends.perceptron.jit.kernel"

_INPUT_LIMIT = 2**84
# Together with the kernel's limits on inputs and totals, this keeps every float far from overflow.
_COEFFICIENT_LIMIT = 2**700
# Uncertain signs are slow to resolve, so after this long a batch is truncated to its completed epochs.
_BATCH_TIMEOUT_SECONDS = 0.02


class CompiledLoop:
    """Runs epochs of `problem` in the kernel. The results equal those of `PythonLoop`."""

    def __init__(self, problem: IntegerProblem) -> None:
        self._problem = problem
        self._factors = [compute_common_factor(column.scaled_values) for column in problem.columns]
        initial_weights = list(map(mul, problem.initial_weights, self._factors, strict=True))
        gains = [gain * factor**2 for gain, factor in zip(problem.gains, self._factors, strict=True)]
        # An integer sum s is positive exactly when 2s - 1 is, and 2s - 1 is never zero, so the kernel has no ties.
        divisor = gcd(*initial_weights, *gains)
        self._coefficients = {
            INITIAL: [2 * weight // divisor for weight in initial_weights],
            GAIN: [2 * gain // divisor for gain in gains],
        }
        self._coefficients[INITIAL][-1] -= 1
        self._is_in_range = (
            max(map(floordiv, problem.max_inputs, self._factors, strict=True)) < _INPUT_LIMIT
            and max(map(abs, self._coefficients[INITIAL] + self._coefficients[GAIN])) < _COEFFICIENT_LIMIT
        )
        if self._is_in_range:
            self._pack_rows(force_wide_totals=False)

    def run_batch(self, totals: Sequence[int], max_epochs: int) -> EpochBatch | None:
        """Run 1 to `max_epochs` epochs from `totals`. Return None once the numbers exceed the kernel's range."""
        while self._is_in_range:
            batch = self._run_kernel(totals, max_epochs)
            if len(batch.error_counts):
                return batch
            self._is_in_range = not self._has_only_wide_totals
            if self._is_in_range:
                self._pack_rows(force_wide_totals=True)
        return None

    def _pack_rows(self, *, force_wide_totals: bool) -> None:
        packed = PackedRows(self._problem, self._factors, force_wide_totals=force_wide_totals)
        layout, row_count = packed.layout, self._problem.row_count
        self._has_only_wide_totals, self._lane_by_column = force_wide_totals, np.argsort(packed.column_by_lane)
        self._state = state = _allocate_aligned_zeros(STATE_ROW_COUNT, layout.lane_count)
        residues = np.zeros((2, layout.lane_count), np.uint64)
        state[MAX_INPUT, self._lane_by_column] = [float(maximum) for maximum in packed.max_inputs]
        for state_row, values in self._coefficients.items():
            state[state_row, self._lane_by_column] = [float(value) for value in values]
            residues[state_row, self._lane_by_column] = np.array([value % 2**64 for value in values], np.uint64)
        sweep = load_machine_code(_KERNEL_MODULE_NAME, repr(layout), lambda: generate_sweep_ir(layout))
        rows_base, terms_base = packed.rows.ctypes.data, 0
        self._packed_rows = packed  # The kernel has only the addresses of these rows and of their terms.
        if layout.supports_pipelining:
            self._row_terms = np.zeros((PIPELINE_DEPTH + row_count, PIPELINE_DEPTH))[PIPELINE_DEPTH:]  # With a margin.
            terms_base = self._row_terms.ctypes.data
            arguments = (sweep, rows_base, row_count, state.ctypes.data, terms_base)
            bind_function(_KERNEL_MODULE_NAME, "precompute_terms", *arguments)()
        self._kernel_arguments = (
            *(sweep, rows_base, row_count, layout.row_bytes, terms_base),
            *(layout.lane_count, layout.column_count, layout.has_low_parts, packed.fields, state, residues),
        )

    def _run_kernel(self, totals: Sequence[int], max_epochs: int) -> EpochBatch:
        """Return the completed epochs, which are none if the totals overflow during the first."""
        reduced_totals = list(map(floordiv, totals, self._factors, strict=True))
        self._state[HIGH, self._lane_by_column] = [float(total) for total in reduced_totals]
        self._state[LOW, self._lane_by_column] = compute_low_parts(reduced_totals)
        cursor, error_counts = np.zeros(OUTCOME + 1, np.int64), np.empty(max_epochs, np.int64)
        epoch_totals = np.empty((2, max_epochs, self._problem.column_count))
        arguments = (*self._kernel_arguments, cursor, max_epochs, error_counts, epoch_totals)
        run_epochs = bind_function(_KERNEL_MODULE_NAME, "run_epochs", *arguments)
        deadline = time.monotonic() + _BATCH_TIMEOUT_SECONDS
        while run_epochs() == UNCERTAIN_SIGN:
            if cursor[EPOCH_INDEX] and time.monotonic() > deadline:
                break
            cursor[OUTCOME] = self._classify_row_exactly(int(cursor[ROW_INDEX]))
        epoch_count = cursor[EPOCH_INDEX]
        return EpochBatch(error_counts[:epoch_count], self._to_integer_totals(*epoch_totals[:, :epoch_count]))

    def _classify_row_exactly(self, step: int) -> int:
        """Return the kernel's outcome code for the row that an epoch visits in `step`."""
        problem, row_indices = self._problem, self._problem.get_row_indices(step, step + 1)
        high, low = self._state[[HIGH, LOW], : problem.column_count]
        weights = problem.compute_weights(self._to_integer_totals(high, low).tolist())
        prediction = sumprod(weights, problem.get_inputs(row_indices)[0]) > 0
        return CORRECT if prediction == problem.y_true[row_indices[0]] else INCORRECT

    def _to_integer_totals(self, high: Floats, low: Floats) -> NDArray[Any]:
        """Return (`high` + `low`) × factor in column order, as int64 if that fits and else as Python ints."""
        totals: NDArray[Any]
        if int(np.abs(high).max(initial=1)) * max(self._factors) < 2**62:
            totals = high.astype(np.int64) + low.astype(np.int64)
        else:
            totals = np.frompyfunc(int, 1, 1)(high) + low.astype(np.int64).astype(object)
        totals = totals.take(self._lane_by_column, axis=-1)
        return totals * np.array(self._factors, totals.dtype) if max(self._factors) > 1 else totals


def _allocate_aligned_zeros(row_count: int, column_count: int) -> Floats:
    """Return a matrix that starts on a cache line. A vector stored across two lines is slow to load again."""
    buffer = np.zeros(row_count * column_count + CACHE_LINE_BYTES // 8)
    offset = -buffer.ctypes.data % CACHE_LINE_BYTES // 8
    return buffer[offset:][: row_count * column_count].reshape(row_count, column_count)
