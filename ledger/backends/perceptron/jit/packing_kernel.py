"""The compiled transposition of columns into packed rows. It is imported only to compile `pack_rows`."""

from typing import Any

import numpy as np
from numba import carray

from ledger.backends.perceptron.jit.raw_memory import cast_address, compile_internal, load_word, store_word
from ledger.backends.perceptron.jit.row_layout import FINISHED, FLOAT_ITEM_SIZE, FLOAT_SOURCE


@compile_internal  # type: ignore[untyped-decorator]
def _convert_integers(values: Any, shift: int, inverse: int, signs: Any, words: Any, is_float_field: bool) -> None:
    """Write `values` / factor × `signs` to `words`. The factor is 2**`shift` / `inverse` modulo 2**64."""
    if is_float_field:
        for index in range(len(signs)):
            words[index] = np.float64(float((values[index] >> shift) * inverse) * signs[index]).view(np.int64)
    else:
        for index in range(len(signs)):
            words[index] = (values[index] >> shift) * inverse * signs[index]


@compile_internal  # type: ignore[untyped-decorator]
def _convert_source(source: Any, start: int, signs: Any, words: Any) -> None:
    """Write the field of `source` to `words`, for as many rows from `start` as there are `signs`."""
    base, source_size, shift, inverse = source[0], source[1], source[2], source[3]
    address, is_float_field = base + start * source_size, source[5] == FLOAT_ITEM_SIZE
    if source_size == FLOAT_SOURCE:
        floats = cast_address(base + start * FLOAT_ITEM_SIZE, np.float64)
        for index in range(len(signs)):
            words[index] = np.float64(floats[index] * signs[index]).view(np.int64)
    elif source_size == 1:
        _convert_integers(cast_address(address, np.int8), shift, inverse, signs, words, is_float_field)
    elif source_size == 2:
        _convert_integers(cast_address(address, np.int16), shift, inverse, signs, words, is_float_field)
    elif source_size == 4:
        _convert_integers(cast_address(address, np.int32), shift, inverse, signs, words, is_float_field)
    else:
        _convert_integers(cast_address(address, np.int64), shift, inverse, signs, words, is_float_field)


def pack_rows(
    sources_pointer: Any,
    field_count: int,
    signs_pointer: Any,
    row_count: int,
    inverse_order_address: int,
    buffer_pointer: Any,
    chunk_size: int,
    rows_base: int,
    row_bytes: int,
) -> int:
    """Fill the packed rows at `rows_base`, `chunk_size` table rows at a time.

    Args:
        sources_pointer: One `FieldSource` for each of `field_count` fields, in order of offset.
        signs_pointer: 1 or -1 for each of `row_count` table rows.
        inverse_order_address: The int64 index of each table row among the packed rows, or 0 for table order.
        buffer_pointer: Scratch space of `chunk_size` int64 words for each field.
    """
    sources, buffer = carray(sources_pointer, (field_count, 6)), carray(buffer_pointer, (field_count, chunk_size))
    signs, inverse_order = carray(signs_pointer, row_count), cast_address(inverse_order_address, np.int64)
    for chunk_index in range(-(-row_count // chunk_size)):  # A variable step would raise on zero.
        start = chunk_index * chunk_size
        chunk_signs = signs[start : start + chunk_size]
        for field in range(field_count):
            _convert_source(sources[field], start, chunk_signs, buffer[field])
        for index in range(len(chunk_signs)):
            packed_index = inverse_order[start + index] if inverse_order_address else start + index
            row_address = rows_base + packed_index * row_bytes
            # A field is stored as a whole word, whose excess bytes the next field overwrites. After the last field
            # they belong to the next row, so they are restored.
            following_word = load_word(row_address + row_bytes)
            for field in range(field_count):
                store_word(row_address + sources[field, 4], buffer[field, index])
            store_word(row_address + row_bytes, following_word)
    return FINISHED
