"""LLVM IR for vectors of float64 values, which LLVM lowers to the host's instructions. An address is an INT."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from ledger.backends.perceptron.jit.row_layout import FLOAT_ITEM_SIZE, LANES_PER_VECTOR
from ledger.core.jit_cache import has_cpu_feature

INT, FLOAT = ir.IntType(64), ir.DoubleType()
VECTOR = ir.VectorType(FLOAT, LANES_PER_VECTOR)
ZEROS = VECTOR([0.0] * LANES_PER_VECTOR)
MASK = ir.VectorType(ir.IntType(1), LANES_PER_VECTOR)
_INT8, _INT32 = ir.IntType(8), ir.IntType(32)
# Without VBMI, a byte shuffle stays within 16 bytes.
_LANES_PER_BYTE_SHUFFLE = LANES_PER_VECTOR if has_cpu_feature("avx512vbmi") else 2
_BITS_OF_2_POW_52 = 0x4330 << 48
_PREFETCH_DISTANCE_BYTES = 8192


class SimdEmitter:
    """Emits instructions through the llvmlite `builder`. Parameters typed `Any` are IR values or IR types."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def allocate_variable(self, initial_value: Any) -> Any:
        with self.builder.goto_entry_block():
            variable = self.builder.alloca(initial_value.type)
        self.builder.store(initial_value, variable)
        return variable

    def add_to_counter(self, counter: Any, increment: Any) -> None:
        self.builder.store(self.builder.add(self.builder.load(counter), increment), counter)

    def push_value(self, queue: list[Any], value: Any) -> None:
        """Store `value` in the first variable of `queue`, and move each earlier value to the next variable."""
        for variable, new_value in zip(queue, [value, *map(self.builder.load, queue)], strict=False):
            self.builder.store(new_value, variable)

    def emit_exit_if(self, condition: Any, exit_block: Any) -> None:
        with self.builder.if_then(condition, likely=False):
            self.builder.branch(exit_block)

    @contextmanager
    def emit_counted_loop(self, counter: Any, limit: Any) -> Iterator[tuple[Any, Any]]:
        """Wrap a loop body that runs until `counter` reaches `limit`. Yield its value and the exit block."""
        builder = self.builder
        condition_block, body_block, exit_block = (builder.append_basic_block() for _ in range(3))
        builder.branch(condition_block)
        builder.position_at_end(condition_block)
        builder.cbranch(builder.icmp_signed("<", builder.load(counter), limit), body_block, exit_block)
        builder.position_at_end(body_block)
        yield builder.load(counter), exit_block
        self.add_to_counter(counter, INT(1))
        builder.branch(condition_block)
        builder.position_at_end(exit_block)

    def add_offset(self, address: Any, offset: int, multiplier: Any = None) -> Any:
        """Return `address` + `offset` × `multiplier`, where no `multiplier` means 1."""
        scaled_offset = INT(offset) if multiplier is None else self.builder.mul(multiplier, INT(offset))
        return self.builder.add(address, scaled_offset)

    def load_value(self, address: Any, value_type: Any) -> Any:
        return self.builder.load(self.builder.inttoptr(address, value_type.as_pointer()), align=1, typ=value_type)

    def store_value(self, address: Any, value: Any) -> None:
        self.builder.store(value, self.builder.inttoptr(address, value.type.as_pointer()), align=1)

    def load_inputs(self, address: Any, item_size: int) -> Any:
        """Load a vector of float64 values, or of integers of `item_size` bytes that are cast to float64."""
        builder = self.builder
        if item_size == FLOAT_ITEM_SIZE:
            return self.load_value(address, VECTOR)
        if item_size.bit_count() == 1:
            integers = self.load_value(address, ir.VectorType(ir.IntType(8 * item_size), LANES_PER_VECTOR))
            return builder.sitofp(integers, VECTOR)
        # No instruction converts other sizes. Their bytes become the mantissa of 2**52 + sign bit + value instead.
        segment_bytes = 8 * _LANES_PER_BYTE_SHUFFLE
        segments = [
            self.load_value(self.add_offset(address, lane * item_size), ir.VectorType(_INT8, segment_bytes))
            for lane in range(0, LANES_PER_VECTOR, _LANES_PER_BYTE_SHUFFLE)
        ]
        while len(segments) > 1:
            segments = [
                *segments[2:],
                self._shuffle_lanes(segments[0], segments[1], list(range(2 * segments[0].type.count))),
            ]
        byte_order = [
            segment_start + lane * item_size + index if index < item_size else 8 * LANES_PER_VECTOR
            for segment_start in range(0, 8 * LANES_PER_VECTOR, segment_bytes)
            for lane in range(_LANES_PER_BYTE_SHUFFLE)
            for index in range(8)
        ]
        widened = self._shuffle_lanes(segments[0], segments[0].type(None), byte_order)
        word_type, sign_bit = ir.VectorType(INT, LANES_PER_VECTOR), 1 << (8 * item_size - 1)
        bias_bits = word_type([_BITS_OF_2_POW_52 | sign_bit] * LANES_PER_VECTOR)
        biased = builder.bitcast(builder.xor(builder.bitcast(widened, word_type), bias_bits), VECTOR)
        return builder.fsub(biased, VECTOR([2.0**52 + sign_bit] * LANES_PER_VECTOR))

    def emit_prefetch(self, address: Any) -> None:
        """Prefetch the memory ahead of `address`. A prefetch is a hint, so it may point past the end of an array."""
        pointer = self.builder.inttoptr(self.add_offset(address, _PREFETCH_DISTANCE_BYTES), _INT8.as_pointer())
        self.call_intrinsic("prefetch.p0", pointer, _INT32(0), _INT32(3), _INT32(1), return_type=ir.VoidType())

    def emit_multiply_add(self, left: Any, right: Any, addend: Any) -> Any:
        """Return `left` × `right` + `addend`, where None is an empty sum. The error bounds hold, fused or not."""
        if addend is None:
            return self.builder.fmul(left, right)
        return self.call_intrinsic(f"fmuladd.v{LANES_PER_VECTOR}f64", left, right, addend)

    def sum_vectors(self, vectors: list[Any]) -> Any:
        """Return the lane-wise sum of `vectors`."""
        while len(vectors) > 1:
            vectors = [*vectors[2:], self.builder.fadd(vectors[0], vectors[1])]
        return vectors[0]

    def sum_lanes(self, sums: Any) -> Any:
        """Return the sum of all lanes of the vector `sums`, broadcast to every lane."""
        for distance in [distance for distance in (4, 2, 1) if distance < LANES_PER_VECTOR]:
            partners = [lane ^ distance for lane in range(LANES_PER_VECTOR)]
            sums = self.builder.fadd(sums, self._shuffle_lanes(sums, sums, partners))
        return sums

    def add_where(self, mask: Any, sums: Any, addends: Any) -> Any:
        """Return `sums` + `addends` in the lanes of `mask`, and `sums` in the others. A zero may lose its sign."""
        return self.builder.fadd(sums, self.builder.select(mask, addends, ZEROS), flags=["nsz"])

    def extract_first_lane(self, vector: Any) -> Any:
        return self.builder.extract_element(vector, _INT32(0))

    def fill_lanes(self, scalar: Any) -> Any:
        """Broadcast `scalar` to every lane of a vector."""
        return self._shuffle_lanes(self.builder.insert_element(ZEROS, scalar, _INT32(0)), ZEROS, [0] * LANES_PER_VECTOR)

    def call_intrinsic(self, name: str, *arguments: Any, return_type: Any = None) -> Any:
        """Call `llvm.<name>`. `return_type` defaults to the type of the first argument."""
        function_type = ir.FunctionType(return_type or arguments[0].type, [argument.type for argument in arguments])
        function = self.builder.module.declare_intrinsic(f"llvm.{name}", fnty=function_type)
        return self.builder.call(function, arguments)

    def _shuffle_lanes(self, first: Any, second: Any, lane_order: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(lane_order))(lane_order))
