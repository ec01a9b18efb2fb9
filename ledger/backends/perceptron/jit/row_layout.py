"""The memory layout of a packed row and of the state array, shared by the compiled code and its driver."""

from collections.abc import Iterator
from typing import NamedTuple

from ledger.core.jit_cache import has_cpu_feature

# Vectors that are wider than the registers take three times as long.
LANES_PER_VECTOR = 8 if has_cpu_feature("avx512f") else 4
CACHE_LINE_BYTES = 64
# A pipelined sweep starts a row's sum this many rows before its weights are final. It reads one precomputed float64
# cross term for each of those rows.
PIPELINE_DEPTH = 3
ROW_TERMS_BYTES = 8 * PIPELINE_DEPTH
# Row indices of the state array, which has one column per lane. A total is exactly HIGH + LOW. WEIGHT is
# INITIAL + GAIN × HIGH in floats. WEIGHT_BOUND is at least |INITIAL| + GAIN × |total| until it is next recomputed.
INITIAL, GAIN, MAX_INPUT, HIGH, LOW, WEIGHT, WEIGHT_BOUND = range(STATE_ROW_COUNT := 7)
# Row indices of the field table, which has one column per lane.
BYTE_OFFSET, ITEM_SIZE = range(2)
# Sweep modes.
BRANCHING, PIPELINED, PRECOMPUTE = range(3)
# Indices into the kernel's `cursor`: the position from which it resumes, and the outcome of the row there.
EPOCH_INDEX, ROW_INDEX, ERROR_COUNT, OUTCOME = range(4)
# Return codes of the kernel.
FINISHED, UNCERTAIN_SIGN, OVERFLOW = range(3)
# Outcomes of classifying one row.
UNKNOWN, INCORRECT, CORRECT = range(3)
# The first block holds float64 values, and the others hold little-endian signed integers.
BLOCK_ITEM_SIZES = (8, 5, 4, 3, 2, 1)
FLOAT_ITEM_SIZE = BLOCK_ITEM_SIZES[0]
MAX_UNROLLED_LANES = 128
FLOAT_SOURCE = 0


class FieldSource(NamedTuple):
    """How to fill one field of every packed row from a column.

    Attributes:
        address: The column's contiguous values.
        source_size: The bytes of each, for signed integers, or FLOAT_SOURCE for float64 values that are not divided.
        shift: The exponent of the power of two in the column's common factor.
        inverse: The inverse modulo 2**64 of the rest of that factor. A multiplication by it is an exact division.
        byte_offset: The field's offset in a row.
        item_size: The field's size in bytes.
    """

    address: int
    source_size: int
    shift: int
    inverse: int
    byte_offset: int
    item_size: int


class RowLayout(NamedTuple):
    """A packed row has one block of lanes for each of `BLOCK_ITEM_SIZES`. Only float64 lanes have wide totals.

    The padding lanes of the last vector are not stored. They read the start of the next row, and have the weight 0.

    Attributes:
        block_ends: The index after the last lane of each block, a multiple of `LANES_PER_VECTOR`.
        column_count: The number of lanes that are not padding.
        has_low_parts: Whether an input may exceed 2**53. The padding is then stored, and a further block holds the
            rounding error of each float64 input.
    """

    block_ends: tuple[int, ...]
    column_count: int
    has_low_parts: bool

    def iter_blocks(self) -> Iterator[tuple[range, int, int]]:
        """Yield each block's lanes, its item size in bytes and its byte offset in the row."""
        offset = 0
        for start, end, item_size in zip((0, *self.block_ends), self.block_ends, BLOCK_ITEM_SIZES, strict=False):
            yield range(start, end), item_size, offset
            offset += (end - start) * item_size

    def list_fields(self) -> list[tuple[int, int]]:
        """Return the byte offset and the item size of each lane."""
        return [
            (offset + index * item_size, item_size)
            for lanes, item_size, offset in self.iter_blocks()
            for index in range(len(lanes))
        ]

    @property
    def lane_count(self) -> int:
        return self.block_ends[-1]

    @property
    def low_parts_offset(self) -> int:
        return sum(len(lanes) * item_size for lanes, item_size, _ in self.iter_blocks())

    @property
    def row_bytes(self) -> int:
        if self.has_low_parts:
            return self.low_parts_offset + FLOAT_ITEM_SIZE * self.block_ends[0]
        return sum(self.list_fields()[self.column_count - 1])

    @property
    def has_few_lanes(self) -> bool:
        return self.lane_count <= 32

    @property
    def supports_pipelining(self) -> bool:
        """Whether a misprediction costs enough, relative to a row's arithmetic, to justify the cross terms."""
        return self.lane_count <= 256
