"""The innermost loop, a sweep over consecutive rows, generated as vector instructions for one row layout.

A packed row is its inputs times +1 (label 1) or -1 (label 0), so a positive sum is a correct prediction and a
correction is an addition. No sum is zero. A sweep stops before a row whose sign the float sum does not prove.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from ledger.backends.perceptron.jit.row_layout import (
    CACHE_LINE_BYTES,
    FLOAT_ITEM_SIZE,
    GAIN,
    HIGH,
    INITIAL,
    LANES_PER_VECTOR,
    LOW,
    MAX_UNROLLED_LANES,
    PIPELINE_DEPTH,
    PIPELINED,
    PRECOMPUTE,
    ROW_TERMS_BYTES,
    WEIGHT,
    WEIGHT_BOUND,
    RowLayout,
)
from ledger.backends.perceptron.jit.simd import FLOAT, INT, MASK, VECTOR, ZEROS, SimdEmitter
from ledger.core.jit_cache import ENTRY_SYMBOL

SWEEP_TYPE = ir.FunctionType(INT, [INT] * 5 + [FLOAT] * 3)
_LANES_PER_ITERATION = 64


def generate_sweep_ir(layout: RowLayout) -> str:
    """Return the LLVM IR of the C function that sweeps rows of `layout`.

    Its parameters are `mode`, `first_row`, `row_count`, `state`, `row_terms`, `upper_bound`, `lower_bound` and
    `relative_error`. It runs `mode` on `row_count` rows and returns corrections × 2**32 + the number of rows processed.
    `first_row`, `state` and `row_terms` are addresses. A float sum above `upper_bound` proves a correct prediction, and
    one below `lower_bound` an incorrect one. `relative_error` times Σ |term| bounds the rounding error of a sum.
    """
    function = ir.Function(module := ir.Module(), SWEEP_TYPE, ENTRY_SYMBOL)
    function.attributes.add("nounwind")
    builder, (mode, *arguments) = ir.IRBuilder(function.append_basic_block()), function.args
    builder.branch(body_block := function.append_basic_block())  # The entry block is reserved for the variables.
    builder.position_at_end(body_block)
    builder.ret(_SweepEmitter(builder, layout, *arguments).emit_sweep(mode))
    return str(module)


class _SweepEmitter(SimdEmitter):
    """Emits the body of a sweep. A `state_address` is the address of one vector of lanes in the state's INITIAL row."""

    def __init__(self, builder: Any, layout: RowLayout, *arguments: Any) -> None:
        super().__init__(builder)
        self.layout, self.row_bytes = layout, layout.row_bytes
        self.has_long_rows = self.row_bytes > 8 * CACHE_LINE_BYTES
        self.first_row, self.row_count, self.state, self.row_terms = arguments[:4]
        self.upper_bound, self.lower_bound, self.relative_error = arguments[4:]
        self.processed_count, self.correction_count = self.allocate_variable(INT(0)), self.allocate_variable(INT(0))

    def emit_sweep(self, mode: Any) -> Any:
        """Emit a switch on `mode` over the loops that the layout supports, and return the sweep's result."""
        builder = self.builder
        default_block, end_block = builder.append_basic_block(), builder.append_basic_block()
        switch, cases = builder.switch(mode, default_block), [(default_block, self.emit_branching_loop)]
        if self.layout.supports_pipelining:
            for case, emit_loop in [(PIPELINED, self.emit_pipelined_loop), (PRECOMPUTE, self.emit_precompute_loop)]:
                cases.append((builder.append_basic_block(), emit_loop))
                switch.add_case(case, cases[-1][0])
        for block, emit_loop in cases:
            builder.position_at_end(block)
            emit_loop()
            builder.branch(end_block)
        builder.position_at_end(end_block)
        return self.add_offset(builder.load(self.processed_count), 2**32, builder.load(self.correction_count))

    def emit_branching_loop(self) -> None:
        """Correct only on a misclassified row. A sum near zero is tested again, against a bound for its row alone."""
        builder = self.builder
        with self.emit_row_loop() as (row, exit_block):
            estimate = self.emit_dot_product(row, WEIGHT)
            with builder.if_then(builder.fcmp_ordered("<=", estimate, self.upper_bound)):
                is_misclassified = self.allocate_variable(ir.IntType(1)(1))
                with builder.if_then(builder.fcmp_ordered(">=", estimate, self.lower_bound), likely=False):
                    row_bound = builder.fmul(self.emit_dot_product(row, WEIGHT_BOUND), self.relative_error)
                    magnitude = self.call_intrinsic("fabs.f64", estimate)
                    self.emit_exit_if(builder.fcmp_ordered("<=", magnitude, row_bound), exit_block)
                    builder.store(builder.fcmp_ordered("<", estimate, FLOAT(0)), is_misclassified)
                with builder.if_then(builder.load(is_misclassified)):
                    self.visit_vectors(row, self.emit_correction)
                    self.add_to_counter(self.correction_count, INT(1))

    def emit_pipelined_loop(self) -> None:
        """Process rows in a software pipeline, so that no misprediction has to wait for a whole dot product.

        Iteration t multiplies row t by the weights, adds up the products of row t - 1, classifies row t - 2 and
        applies the correction of row t - 3. No stage depends on another one of the same iteration. The corrections
        that a row's weights lack enter its sum as precomputed cross terms.
        """
        builder, lag = self.builder, PIPELINE_DEPTH - 1
        totals = _RegisterTotals(self) if self.layout.has_few_lanes else _MemoryTotals(self)
        # The iterations before the first row's classification see an infinite sum, which needs no correction.
        products, sums = (self.allocate_variable(VECTOR([math.inf] * LANES_PER_VECTOR)) for _ in range(lag))
        # Item k is the sum of row t - 3 - k. Without AVX-512, a mask would be repacked between iterations.
        earlier_sums = [self.allocate_variable(ZEROS) for _ in range(PIPELINE_DEPTH)]

        def compute_error_mask(earlier_sum: Any) -> Any:
            return builder.fcmp_ordered("<", builder.load(earlier_sum), ZEROS)

        loop_block, exit_block = builder.append_basic_block(), builder.append_basic_block()
        builder.store(INT(-lag), self.processed_count)
        builder.branch(loop_block)
        builder.position_at_end(loop_block)
        row_index = builder.load(self.processed_count)
        self.emit_exit_if(builder.icmp_signed(">=", row_index, self.row_count), exit_block)
        row_sum, term_addresses = builder.load(sums), self.get_row_term_addresses()
        for earlier_sum, address in zip(earlier_sums[::-1], term_addresses[::-1], strict=True):
            cross_term = self.fill_lanes(self.load_value(address, FLOAT))
            row_sum = self.add_where(compute_error_mask(earlier_sum), row_sum, cross_term)
        # With the sign bit cleared, the bit patterns of floats compare as integers in order of magnitude.
        sum_bits = builder.bitcast(self.extract_first_lane(row_sum), INT)
        magnitude_bits, bound_bits = builder.and_(sum_bits, INT(2**63 - 1)), builder.bitcast(self.upper_bound, INT)
        self.emit_exit_if(builder.icmp_signed("<=", magnitude_bits, bound_bits), exit_block)
        self.add_to_counter(self.correction_count, builder.lshr(sum_bits, INT(63)))
        builder.store(self.sum_lanes(builder.load(products)), sums)
        newest_row = self.get_row_address(lag)
        self.emit_prefetch(term_addresses[0])
        self.emit_row_prefetch(newest_row)
        builder.store(totals.multiply_row(newest_row), products)
        pending_mask = compute_error_mask(earlier_sums[0])
        self.push_value(earlier_sums, row_sum)
        totals.apply_correction(self.get_row_address(-1), pending_mask)
        self.add_to_counter(self.processed_count, INT(1))
        builder.branch(loop_block)
        builder.position_at_end(exit_block)
        totals.apply_correction(self.get_row_address(-1), compute_error_mask(earlier_sums[0]))
        totals.store_in_state()

    def emit_precompute_loop(self) -> None:
        """Store each row's cross terms: what a correction on each of the preceding rows adds to its sum."""
        with self.emit_row_loop() as (row, _):
            cross_terms = [None] * PIPELINE_DEPTH
            for state_address, item_size, offset in self.iter_vectors():
                inputs = self.load_inputs(self.add_offset(row, offset), item_size)
                factors = self.builder.fmul(inputs, self.load_state(state_address, GAIN))
                for index, cross_term in enumerate(cross_terms):
                    earlier_address = self.add_offset(row, offset - (index + 1) * self.row_bytes)
                    earlier_inputs = self.load_inputs(earlier_address, item_size)
                    cross_terms[index] = self.emit_multiply_add(factors, earlier_inputs, cross_term)
            for address, term in zip(self.get_row_term_addresses(), cross_terms, strict=True):
                self.store_value(address, self.extract_first_lane(self.sum_lanes(term)))

    def emit_dot_product(self, row: Any, state_row: int) -> Any:
        """Return Σ WEIGHT × input or Σ WEIGHT_BOUND × |input|, as `state_row` selects."""
        return self.extract_first_lane(self.sum_lanes(self.emit_products(row, state_row)))

    def emit_products(self, row: Any, state_row: int) -> Any:
        """Return a vector whose lanes add up to `emit_dot_product`.

        The accumulators rotate, so that no addition depends on the one just before it.
        """
        builder, accumulator_count = self.builder, 1 if self.layout.has_few_lanes else 4
        accumulators = [self.allocate_variable(VECTOR([-0.0] * LANES_PER_VECTOR)) for _ in range(accumulator_count)]
        first_accumulator = accumulators[0]

        def add_terms(state_address: Any, item_size: int, input_address: Any) -> None:
            inputs = self.load_inputs(input_address, item_size)
            if state_row == WEIGHT_BOUND:
                inputs = self.call_intrinsic(f"fabs.v{LANES_PER_VECTOR}f64", inputs)
            elif self.has_long_rows and (item_size * LANES_PER_VECTOR > 16 or accumulators[0] is first_accumulator):
                self.emit_prefetch(input_address)
            factors = self.load_state(state_address, state_row)
            builder.store(self.emit_multiply_add(inputs, factors, builder.load(accumulators[0])), accumulators[0])
            accumulators.append(accumulators.pop(0))

        self.visit_vectors(row, add_terms)
        return self.sum_vectors([builder.load(accumulator) for accumulator in accumulators])

    def emit_correction(self, state_address: Any, item_size: int, input_address: Any) -> None:
        """Add the vector of inputs at `input_address` to the totals at `state_address`."""
        high, low = self.load_state(state_address, HIGH), self.load_state(state_address, LOW)
        totals = self.add_inputs(high, low, item_size, input_address, MASK([1] * LANES_PER_VECTOR))
        self.store_totals(state_address, item_size, *totals)

    def add_inputs(self, high: Any, low: Any, item_size: int, input_address: Any, mask: Any) -> tuple[Any, Any]:
        """Return the totals `high` and `low` after the exact addition of the inputs at `input_address` under `mask`."""
        builder, inputs = self.builder, self.load_inputs(input_address, item_size)
        new_high = self.add_where(mask, high, inputs)
        if item_size != FLOAT_ITEM_SIZE:
            return new_high, low
        # Knuth's two-sum gives the exact rounding error of the addition.
        increment = builder.fsub(new_high, high)
        error = builder.fadd(builder.fsub(high, builder.fsub(new_high, increment)), builder.fsub(inputs, increment))
        if self.layout.has_low_parts:
            low_parts = self.load_value(self.add_offset(input_address, self.layout.low_parts_offset), VECTOR)
            error = builder.fadd(error, low_parts)
        return new_high, self.add_where(mask, low, error)

    @contextmanager
    def emit_row_loop(self) -> Iterator[tuple[Any, Any]]:
        """Wrap a loop body. Yield the row's address, and the block that exits the loop without counting that row."""
        with self.emit_counted_loop(self.processed_count, self.row_count) as (_, exit_block):
            self.emit_row_prefetch(row := self.get_row_address(0))
            yield row, exit_block

    def emit_row_prefetch(self, row: Any) -> None:
        """Prefetch one row's worth of memory ahead of `row`. A long row is prefetched within its dot product."""
        for offset in () if self.has_long_rows else range(0, self.row_bytes, CACHE_LINE_BYTES):
            self.emit_prefetch(self.add_offset(row, offset))

    def get_row_address(self, row_offset: int) -> Any:
        """Return the address of the row that is `row_offset` after the first unprocessed one."""
        row_index = self.add_offset(self.builder.load(self.processed_count), row_offset)
        return self.add_offset(self.first_row, self.row_bytes, row_index)

    def iter_vectors(self) -> Iterator[tuple[Any, int, int]]:
        """Yield each vector's state address, its item size in bytes and its byte offset in a row."""
        for lanes, item_size, offset in self.layout.iter_blocks():
            for lane in lanes[::LANES_PER_VECTOR]:
                yield self.add_offset(self.state, 8 * lane), item_size, offset + item_size * (lane - lanes.start)

    def visit_vectors(self, row: Any, visitor: Callable[[Any, int, Any], None]) -> None:
        """Emit `visitor(state_address, item_size, input_address)` for each vector of `row`.

        A block of more than `MAX_UNROLLED_LANES` lanes is emitted as a loop, which limits the code size.
        """

        def visit_lanes(state_address: Any, item_size: int, input_address: Any, indices: range) -> None:
            for index in indices[::LANES_PER_VECTOR]:
                vector_state = self.add_offset(state_address, 8 * index)
                visitor(vector_state, item_size, self.add_offset(input_address, item_size * index))

        for lanes, item_size, offset in self.layout.iter_blocks():
            iteration_count = len(lanes) // _LANES_PER_ITERATION if len(lanes) > MAX_UNROLLED_LANES else 0
            state_address, input_address = self.add_offset(self.state, 8 * lanes.start), self.add_offset(row, offset)
            if iteration_count:
                with self.emit_counted_loop(self.allocate_variable(INT(0)), INT(iteration_count)) as (index, _):
                    lane_offset = self.builder.mul(index, INT(_LANES_PER_ITERATION))
                    visit_lanes(
                        self.add_offset(state_address, 8, lane_offset),
                        item_size,
                        self.add_offset(input_address, item_size, lane_offset),
                        range(_LANES_PER_ITERATION),
                    )
            remaining_indices = range(iteration_count * _LANES_PER_ITERATION, len(lanes))
            visit_lanes(state_address, item_size, input_address, remaining_indices)

    def compute_weights(self, state_address: Any, high: Any) -> Any:
        gains, initial_weights = self.load_state(state_address, GAIN), self.load_state(state_address, INITIAL)
        return self.emit_multiply_add(gains, high, initial_weights)

    def store_totals(self, state_address: Any, item_size: int, high: Any, low: Any) -> None:
        """Store `high`, and `low` if lanes of `item_size` have wide totals, and update WEIGHT to match."""
        self.store_state(state_address, WEIGHT, self.compute_weights(state_address, high))
        self.store_state(state_address, HIGH, high)
        if item_size == FLOAT_ITEM_SIZE:
            self.store_state(state_address, LOW, low)

    def get_row_term_addresses(self) -> list[Any]:
        """Return the addresses of the first unprocessed row's cross terms, that of the row just before it first."""
        address = self.add_offset(self.row_terms, ROW_TERMS_BYTES, self.builder.load(self.processed_count))
        return [self.add_offset(address, offset) for offset in range(0, ROW_TERMS_BYTES, 8)]

    def load_state(self, state_address: Any, state_row: int) -> Any:
        return self.load_value(self.add_offset(state_address, state_row * 8 * self.layout.lane_count), VECTOR)

    def store_state(self, state_address: Any, state_row: int, vector: Any) -> None:
        self.store_value(self.add_offset(state_address, state_row * 8 * self.layout.lane_count), vector)


class _MemoryTotals:
    """The totals of a pipelined loop over many lanes. They stay in the state array, and a branch skips a correction."""

    def __init__(self, emitter: _SweepEmitter) -> None:
        self._emitter = emitter

    def multiply_row(self, row: Any) -> Any:
        return self._emitter.emit_products(row, WEIGHT)

    def apply_correction(self, row: Any, mask: Any) -> None:
        emitter = self._emitter
        with emitter.builder.if_then(emitter.extract_first_lane(mask)):
            emitter.visit_vectors(row, emitter.emit_correction)

    def store_in_state(self) -> None:
        """Do nothing, because the totals never leave the state array."""


class _RegisterTotals:
    """The totals of a pipelined loop over few lanes. They stay in registers, and a mask replaces the branch."""

    def __init__(self, emitter: _SweepEmitter) -> None:
        self._emitter = emitter
        # Each vector, with the variables of its HIGH and LOW.
        self._vectors = [
            (*vector, *(emitter.allocate_variable(emitter.load_state(vector[0], part)) for part in (HIGH, LOW)))
            for vector in emitter.iter_vectors()
        ]

    def multiply_row(self, row: Any) -> Any:
        """Return a vector whose lanes add up to the sum of `row`."""
        emitter, products = self._emitter, None
        for state_address, item_size, offset, high, _ in self._vectors:
            inputs = emitter.load_inputs(emitter.add_offset(row, offset), item_size)
            weights = emitter.compute_weights(state_address, emitter.builder.load(high))
            products = emitter.emit_multiply_add(weights, inputs, products)
        return products

    def apply_correction(self, row: Any, mask: Any) -> None:
        emitter, builder = self._emitter, self._emitter.builder
        for _, item_size, offset, high, low in self._vectors:
            input_address = emitter.add_offset(row, offset)
            new_high, new_low = emitter.add_inputs(
                builder.load(high), builder.load(low), item_size, input_address, mask
            )
            builder.store(new_high, high)
            builder.store(new_low, low)

    def store_in_state(self) -> None:
        builder = self._emitter.builder
        for state_address, item_size, _, high, low in self._vectors:
            self._emitter.store_totals(state_address, item_size, builder.load(high), builder.load(low))
