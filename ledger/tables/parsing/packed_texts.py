"""A column of decimal texts, stored as the numbers that they spell in a third of the memory, with no loss."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ledger.core.vectors import ExactVector, Mask
from ledger.tables import cell_patterns
from ledger.tables.arrays import (
    allocate_array,
    choose_integer_dtype,
    copy_array,
    encode_dictionary,
    from_string_buffers,
    get_string_buffers,
    to_arrow,
)
from ledger.tables.kernels import MAX_CELL_BYTES, UNPARSED, WORD_BYTES, call_kernel
from ledger.tables.parsing import decimal_arrays
from ledger.tables.parsing.decimal_arrays import FLOAT_DIGITS, DecimalArray, ScientificVector

_call_kernel = partial(call_kernel, "decimal_kernel")


@dataclass(frozen=True, eq=False)
class PackedChunk:
    """Consecutive cells of a column.

    Attributes:
        values: The value of each cell, or 0 if it is unparsed.
        styles: The number of decimal places that each cell is written with, or else IRREGULAR or UNPARSED.
        other_texts: The text of each cell that has a negative style.
    """

    values: DecimalArray
    styles: NDArray[np.int8]
    other_texts: pa.Array

    def filter(self, mask: Mask) -> PackedChunk:
        if mask.all():
            return self
        other_texts = self.other_texts.filter(to_arrow(mask[self.styles < 0]))
        return PackedChunk(decimal_arrays.filter_values(self.values, mask), self.styles[mask], other_texts)

    def to_text(self, rows: slice, decimal_separator: str) -> pa.Array:
        """Return the text of the consecutive `rows`."""
        values, styles = self.values, self.styles[rows]
        if isinstance(values, ExactVector):
            integers, exponents = values.scaled_values[rows], np.full(len(styles), -values.decimal_places, np.int16)
            inputs = np.abs(integers, dtype=np.int64).view(np.uint64), exponents, integers < 0
        else:
            inputs = values.magnitudes[rows], values.exponents[rows], values.negative_mask[rows]
        offsets, data = np.zeros(len(styles) + 1, np.int32), np.empty(len(styles) * MAX_CELL_BYTES, np.uint8)
        _call_kernel("format_plain_decimals", len(styles), ord(decimal_separator), offsets, data, *inputs, styles)
        texts = from_string_buffers(offsets, copy_array(data[: offsets[-1]], np.uint8))
        if not len(self.other_texts):
            return texts
        other_texts = self.other_texts.slice(np.count_nonzero(self.styles[: rows.start] < 0))
        return pc.replace_with_mask(texts, to_arrow(styles < 0), other_texts)


@dataclass(frozen=True, eq=False)
class PackedTexts:
    """The `chunks` of a column, which were parsed with `decimal_separator`. None is empty."""

    chunks: tuple[PackedChunk, ...]
    decimal_separator: str
    type = pa.string()

    def __len__(self) -> int:
        return sum(len(chunk.styles) for chunk in self.chunks)

    def _iter_chunks(self) -> Iterator[tuple[int, int, PackedChunk]]:
        """Yield each chunk after the start and the stop of its rows."""
        stop = 0
        for chunk in self.chunks:
            yield stop, (stop := stop + len(chunk.styles)), chunk

    def filter(self, mask: Mask) -> PackedTexts:
        chunks = (
            chunk.filter(mask[start:stop]) for start, stop, chunk in self._iter_chunks() if mask[start:stop].any()
        )
        return PackedTexts(tuple(chunks), self.decimal_separator)

    def slice(self, offset: int, count: int) -> pa.ChunkedArray:
        """Return the text of at most `count` cells from index `offset`."""
        texts = [
            chunk.to_text(slice(max(offset - start, 0), offset + count - start), self.decimal_separator)
            for start, stop, chunk in self._iter_chunks()
            if max(start, offset) < min(stop, offset + count)
        ]
        return pa.chunked_array(texts, self.type)

    def to_text(self) -> pa.ChunkedArray:
        return self.slice(0, len(self))

    def get_other_texts(self) -> pa.ChunkedArray:
        """Return the cells that are not plain decimals such as -12.50, which has no leading zero and no exponent."""
        return pa.chunked_array([chunk.other_texts for chunk in self.chunks], self.type)

    def expand_mask(self, other_mask: Mask) -> Mask:
        """Return a mask of all cells, from `other_mask`, which is one of `get_other_texts`."""
        mask = np.zeros(len(self), np.bool_)
        if other_mask.any():
            mask[np.concatenate([chunk.styles < 0 for chunk in self.chunks])] = other_mask
        return mask

    def has_other_texts(self) -> bool:
        return any(len(chunk.other_texts) for chunk in self.chunks)

    def encode_dictionary(self) -> tuple[NDArray[Any], pa.Array]:
        """Return `encode_dictionary` of the cells. Plain integers are encoded without being unpacked."""
        if not (self.has_other_texts() or self.has_plain_fractions()):
            values = decimal_arrays.concatenate_batches([chunk.values for chunk in self.chunks])
            if isinstance(values, ExactVector):
                codes, integers = encode_dictionary(to_arrow(values.scaled_values))
                return codes, integers.cast(self.type)
        return encode_dictionary(self.to_text())

    def has_plain_fractions(self) -> bool:
        return any(chunk.styles.max() > 0 for chunk in self.chunks)

    def to_decimals(self) -> tuple[DecimalArray, Mask | None] | None:
        """Return the values and the missing mask, as `parse_decimals` does, if each unparsed cell is missing."""
        missing_mask = None
        if any(len(chunk.other_texts) and chunk.styles.min() == UNPARSED for chunk in self.chunks):
            styles = np.concatenate([chunk.styles for chunk in self.chunks])
            missing_mask = styles == UNPARSED
            unparsed_texts = pc.unique(self.get_other_texts().filter(to_arrow(missing_mask[styles < 0])))
            if not cell_patterns.is_missing(cell_patterns.trim_whitespace(unparsed_texts)).all():
                return None
        return decimal_arrays.concatenate_batches([chunk.values for chunk in self.chunks]), missing_mask


def pack_chunk(texts: pa.Array, decimal_separator: str) -> PackedChunk:
    """Pack `texts`, which has at least one cell. Any text is accepted."""
    return pack_columns(texts, [0], 1, decimal_separator)[0]


def pack_columns(
    texts: pa.Array, first_indices: Sequence[int], stride: int, decimal_separator: str
) -> list[PackedChunk]:
    """Pack the columns that `texts` interleaves: `texts[index::stride]` for each of `first_indices`."""
    shape = column_count, row_count = len(first_indices), len(texts) // stride
    magnitudes, exponents, signs = (allocate_array(shape, dtype) for dtype in (np.uint64, np.int16, np.bool_))
    styles, (offsets, data) = allocate_array(shape, np.int8), get_string_buffers(texts)
    data = data if len(data) >= WORD_BYTES else np.pad(data, (0, WORD_BYTES))
    layout = row_count, column_count, np.array(first_indices, np.int64), stride, ord(decimal_separator)
    _call_kernel("parse_plain_decimals", *layout, offsets, data, magnitudes, exponents, signs, styles)
    scaled_values, scales = magnitudes.view(np.int64), np.empty((2, column_count), np.int64)
    _call_kernel("scale_decimals", row_count, column_count, FLOAT_DIGITS, scaled_values, exponents, signs, *scales)
    chunks, no_texts = [], pa.nulls(0, texts.type)
    properties = zip(*scales.tolist(), styles.min(axis=1).tolist(), strict=True)
    for column, (decimal_places, max_magnitude, min_style) in enumerate(properties):
        values: DecimalArray
        if decimal_places >= 0:
            values = ExactVector(copy_array(scaled_values[column], choose_integer_dtype(max_magnitude)), decimal_places)
        else:
            arrays = (copy_array(array[column], array.dtype) for array in (magnitudes, exponents, signs))
            values = decimal_arrays.to_canonical_array(ScientificVector(*arrays))
        other_texts = no_texts
        if min_style < 0:
            other_texts = texts.take(to_arrow(np.flatnonzero(styles[column] < 0) * stride + first_indices[column]))
        chunks.append(PackedChunk(values, styles[column], other_texts))
    return chunks
