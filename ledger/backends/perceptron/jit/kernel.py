"""The compiled loop over epochs. It sweeps rows under a rounding error bound, and rechecks a sum inside the bound.

Every total and weight is a float with an integer value. docs/perceptron.md gives the proofs. The public
functions are called through `bind_function`, so this module is imported only to compile them.
"""

from typing import Any

import numpy as np
from numba import carray
from numpy.typing import NDArray

from ledger.backends.perceptron.jit.raw_memory import call_sweep, compile_internal, load_word
from ledger.backends.perceptron.jit.row_layout import (
    BRANCHING,
    BYTE_OFFSET,
    CORRECT,
    EPOCH_INDEX,
    ERROR_COUNT,
    FINISHED,
    FLOAT_ITEM_SIZE,
    GAIN,
    HIGH,
    INCORRECT,
    INITIAL,
    ITEM_SIZE,
    LOW,
    MAX_INPUT,
    OUTCOME,
    OVERFLOW,
    PIPELINED,
    PRECOMPUTE,
    ROW_INDEX,
    ROW_TERMS_BYTES,
    STATE_ROW_COUNT,
    UNCERTAIN_SIGN,
    UNKNOWN,
    WEIGHT,
    WEIGHT_BOUND,
)
from ledger.core.vectors import Floats

# Exclusive limits on magnitudes.
_WIDE_TOTAL_LIMIT = 2.0**94
_NARROW_TOTAL_LIMIT = 2.0**52

_CORRECTIONS_PER_BOUND = 1024
_MAX_ROWS_PER_ERROR_FOR_PIPELINED = 8
_PIPELINED_BACKOFF_SWEEPS = 16


@compile_internal  # type: ignore[untyped-decorator]
def _refresh_bounds(state: Floats, fields: Any, column_count: int) -> float:
    """Renormalize HIGH and LOW in `state`, and recompute WEIGHT and WEIGHT_BOUND.

    Returns:
        A bound on Σ |term| of any row during the next `_CORRECTIONS_PER_BOUND` corrections, or -1 if a total could
        lose precision by then. Only float64 lanes may hold totals of 2**52 or more.
    """
    sum_bound = 0.0
    for lane in range(column_count):
        high = state[HIGH, lane] + state[LOW, lane]
        increment = high - state[HIGH, lane]
        state[LOW, lane] = (state[HIGH, lane] - (high - increment)) + (state[LOW, lane] - increment)
        state[HIGH, lane] = high
        state[WEIGHT, lane] = state[INITIAL, lane] + state[GAIN, lane] * high
        total_bound = abs(high) + _CORRECTIONS_PER_BOUND * state[MAX_INPUT, lane]
        if total_bound >= (_WIDE_TOTAL_LIMIT if fields[ITEM_SIZE, lane] == FLOAT_ITEM_SIZE else _NARROW_TOTAL_LIMIT):
            return -1.0
        state[WEIGHT_BOUND, lane] = abs(state[INITIAL, lane]) + state[GAIN, lane] * total_bound
        sum_bound += state[WEIGHT_BOUND, lane] * state[MAX_INPUT, lane]
    return sum_bound


@compile_internal  # type: ignore[untyped-decorator]
def _classify_uncertain_row(
    row_address: int, fields: Any, column_count: int, has_low_parts: int, state: Floats, residues: NDArray[np.uint64]
) -> int:
    """Return the outcome of the row at `row_address`, by a bound from its own terms or its exact sum modulo 2**64."""
    estimate, magnitude_sum, residue, is_residue_exact = 0.0, 0.0, np.uint64(0), not has_low_parts
    for lane in range(column_count):
        word, unused_bits = load_word(row_address + fields[BYTE_OFFSET, lane]), 64 - 8 * fields[ITEM_SIZE, lane]
        value = float((word << unused_bits) >> unused_bits) if unused_bits else np.int64(word).view(np.float64)
        weight_delta = state[GAIN, lane] * (state[HIGH, lane] + state[LOW, lane])
        estimate += (state[INITIAL, lane] + weight_delta) * value
        magnitude_sum += (abs(state[INITIAL, lane]) + abs(weight_delta)) * abs(value)
        is_residue_exact &= abs(state[HIGH, lane]) < 2.0**62
        if is_residue_exact:
            total = np.uint64(np.int64(state[HIGH, lane]) + np.int64(state[LOW, lane]))
            residue += (residues[INITIAL, lane] + residues[GAIN, lane] * total) * np.uint64(np.int64(value))
    error_bound = magnitude_sum * (column_count + 8) * 2.0**-52
    if abs(estimate) > error_bound:
        return CORRECT if estimate > 0 else INCORRECT
    if is_residue_exact and error_bound < 2.0**62:
        # The sum is within 2 × error_bound of zero, so it is the only int64 with this residue.
        return CORRECT if np.int64(residue) > 0 else INCORRECT
    return UNKNOWN


def precompute_terms(sweep: int, rows_base: int, row_count: int, state_address: int, terms_base: int) -> int:
    """Fill the cross terms at `terms_base` for all rows. The parameters are those of `run_epochs`."""
    call_sweep(sweep, (PRECOMPUTE, rows_base, row_count, state_address, terms_base, 0.0, 0.0, 0.0))
    return FINISHED


def run_epochs(
    sweep: int,
    rows_base: int,
    row_count: int,
    row_bytes: int,
    terms_base: int,
    lane_count: int,
    column_count: int,
    has_low_parts: int,
    fields_pointer: Any,
    state_pointer: Any,
    residues_pointer: Any,
    cursor: Any,
    max_epochs: int,
    errors_by_epoch: Any,
    totals_pointer: Any,
) -> int:
    """Train from `cursor` until `max_epochs` epochs are complete or an epoch is error-free.

    Args:
        sweep: The address of the sweep for the rows' layout.
        rows_base: The address of the first packed row.
        row_count: The number of rows.
        row_bytes: As in `RowLayout`, like `lane_count`, `column_count` and `has_low_parts`.
        terms_base: The address of the output of a PRECOMPUTE sweep, or 0 if the layout has no pipelined mode.
        fields_pointer: The field table.
        state_pointer: The state array. The function updates it.
        residues_pointer: The state's INITIAL and GAIN rows modulo 2**64.
        cursor: The position at which to resume, and the exact outcome there or UNKNOWN. The function updates it.
        max_epochs: The length of the two outputs.
        errors_by_epoch: Receives each epoch's error count.
        totals_pointer: Receives each epoch's final HIGH (index 0) and LOW (index 1), without the padding lanes.

    Returns:
        FINISHED; OVERFLOW if a total could lose precision; or UNCERTAIN_SIGN, after which the caller classifies the
        row at `cursor`, stores its outcome there and calls again.
    """
    fields, residues = carray(fields_pointer, (2, lane_count)), carray(residues_pointer, (2, lane_count))
    state = carray(state_pointer, (STATE_ROW_COUNT, lane_count))
    totals_by_epoch = carray(totals_pointer, (2, max_epochs, column_count))
    state_address, outcome = np.int64(state.ctypes.data), cursor[OUTCOME]
    # WEIGHT omits LOW, which can grow by two rounding errors with every correction.
    has_wide_totals = fields[ITEM_SIZE, 0] == FLOAT_ITEM_SIZE
    relative_error = (lane_count // 4 + 16 + (2 * _CORRECTIONS_PER_BOUND if has_wide_totals else 0)) * 2.0**-52
    epoch_index, row_index, error_count = cursor[EPOCH_INDEX], cursor[ROW_INDEX], cursor[ERROR_COUNT]
    error_bound, correction_budget, mode, backoff = 0.0, 0, BRANCHING, 0
    while epoch_index < max_epochs:
        while row_index < row_count:
            if correction_budget <= _CORRECTIONS_PER_BOUND // 2:
                error_bound = relative_error * _refresh_bounds(state, fields, column_count)
                correction_budget = _CORRECTIONS_PER_BOUND
                if error_bound < 0:
                    cursor[EPOCH_INDEX] = epoch_index
                    return OVERFLOW
            sweep_size = min(row_count - row_index, correction_budget)
            upper_bound, lower_bound = error_bound, -error_bound
            # Infinite bounds force a known outcome on a one-row sweep.
            if outcome == INCORRECT:
                mode, sweep_size, upper_bound, lower_bound = BRANCHING, 1, np.inf, np.inf
            elif outcome == CORRECT:
                mode, sweep_size, upper_bound = BRANCHING, 1, -np.inf
            row_address, terms_address = rows_base + row_index * row_bytes, terms_base + row_index * ROW_TERMS_BYTES
            result = call_sweep(
                sweep,
                (mode, row_address, sweep_size, state_address, terms_address, upper_bound, lower_bound, relative_error),
            )
            processed_count, correction_count = result & 0xFFFFFFFF, result >> 32
            row_index, error_count = row_index + processed_count, error_count + correction_count
            correction_budget, outcome = correction_budget - correction_count, UNKNOWN
            if processed_count < sweep_size and mode == BRANCHING:
                row_address = rows_base + row_index * row_bytes
                outcome = _classify_uncertain_row(row_address, fields, column_count, has_low_parts, state, residues)
                if outcome == UNKNOWN:
                    cursor[EPOCH_INDEX], cursor[ROW_INDEX], cursor[ERROR_COUNT] = epoch_index, row_index, error_count
                    return UNCERTAIN_SIGN
            backoff = _PIPELINED_BACKOFF_SWEEPS if processed_count < sweep_size else backoff - 1
            is_error_rate_high = correction_count * _MAX_ROWS_PER_ERROR_FOR_PIPELINED > processed_count
            mode = PIPELINED if terms_base and backoff <= 0 and is_error_rate_high else BRANCHING
        errors_by_epoch[epoch_index] = error_count
        for lane in range(column_count):
            totals_by_epoch[0, epoch_index, lane] = state[HIGH, lane]
            totals_by_epoch[1, epoch_index, lane] = state[LOW, lane]
        epoch_index += 1
        if error_count == 0:
            break
        row_index = error_count = 0
    cursor[EPOCH_INDEX] = epoch_index
    return FINISHED
