"""Array helpers. Arrow and NumPy exchange buffers here, because Arrow's converters import pandas (half a second)."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from ledger.core.threads import count_threads
from ledger.core.vectors import ExactVector, Mask

type ByteArray = NDArray[np.uint8]

# Large enough to amortize the overhead of a call, small enough to fit the CPU cache.
BATCH_ROWS = 131_072
_BATCH_BYTES = 2**19
_MIN_LARGE_ROWS = 20_000
_SAMPLE_ROWS = 20_000
# By the number of bytes that a signed integer needs, minus one.
_INTEGER_DTYPES = tuple(np.dtype(name) for name in ("i1", "<i2", "<i4", "<i4", "<i8", "<i8", "<i8", "<i8", "O"))


def allocate_array(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return an uninitialized array in Arrow's pool, which reuses freed memory without page faults."""
    return np.ndarray(shape, dtype, pa.allocate_buffer(math.prod(shape) * np.dtype(dtype).itemsize))


def copy_array(values: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """Return `values` as `dtype`, which must hold them, in a result of `allocate_array`."""
    result = allocate_array(values.shape, dtype)
    result[:] = values
    return result


def release_free_memory(row_count: int) -> None:
    """Return the free memory of Arrow's pool to the system, if a table of `row_count` rows is large."""
    if row_count >= _MIN_LARGE_ROWS:
        pa.default_memory_pool().release_unused()


def to_arrow(values: NDArray[Any]) -> pa.Array:
    """Convert numeric or boolean `values` to an Arrow array without nulls."""
    buffer = np.packbits(values, bitorder="little") if values.dtype == np.bool_ else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(buffer)])


def to_numpy(array: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """Convert a numeric or boolean `array` to NumPy. The value of a null is undefined."""
    array = combine_chunks(array)
    start, stop = array.offset, array.offset + len(array)
    data = array.buffers()[1] or b""
    if pa.types.is_boolean(array.type):
        return np.unpackbits(np.frombuffer(data, np.uint8), count=stop, bitorder="little")[start:].view(np.bool_)
    kind = "f" if pa.types.is_floating(array.type) else "i" if pa.types.is_signed_integer(array.type) else "u"
    return np.frombuffer(data, f"{kind}{array.type.byte_width}", stop)[start:]


def combine_chunks(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `array` as one contiguous array, copying only if it has several chunks."""
    if isinstance(array, pa.Array):
        return array
    if array.num_chunks == 1:
        return array.chunk(0)
    return pa.concat_arrays(array.chunks) if array.num_chunks else pa.nulls(0, array.type)


def iter_batches(column: pa.ChunkedArray) -> Iterator[tuple[int, pa.Array]]:
    """Yield the start index and the values of each run of `BATCH_ROWS` rows in `column`."""
    for start in range(0, len(column), BATCH_ROWS):
        yield start, combine_chunks(column.slice(start, BATCH_ROWS))


def count_occurrences(data: ByteArray, character: str) -> int:
    """Count the bytes of `data` that equal the ASCII `character`."""
    starts = range(0, len(data), _BATCH_BYTES)
    return sum(int(np.count_nonzero(data[start : start + _BATCH_BYTES] == ord(character))) for start in starts)


def from_string_buffers(offsets: NDArray[Any], data: Any) -> pa.Array:
    """Build a string array whose element i is `data[offsets[i] : offsets[i + 1]]`."""
    fits_int32 = offsets[-1] < 2**31
    offsets = offsets.astype(np.int32 if fits_int32 else np.int64, copy=False)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string() if fits_int32 else pa.large_string(), len(offsets) - 1, buffers)


def get_string_buffers(texts: pa.Array) -> tuple[NDArray[Any], ByteArray]:
    """Return views of the offsets and the bytes of `texts`: the inverse of `from_string_buffers`."""
    if not len(texts):
        return np.zeros(1, np.int32), np.zeros(0, np.uint8)
    _, offset_buffer, data_buffer = texts.buffers()
    offset_dtype = np.int64 if pa.types.is_large_string(texts.type) else np.int32
    offsets = np.frombuffer(offset_buffer, offset_dtype, texts.offset + len(texts) + 1)[texts.offset :]
    return offsets, np.frombuffer(data_buffer or b"", np.uint8)


def to_string_buffers(texts: pa.Array) -> tuple[NDArray[Any], ByteArray]:
    """Return the offsets of `texts`, starting at 0, and only the bytes of `texts`."""
    offsets, data = get_string_buffers(texts)
    return offsets - offsets[0] if offsets[0] else offsets, data[offsets[0] : offsets[-1]]


def to_string_array(texts: Iterable[str]) -> pa.Array:
    """Convert `texts` to an Arrow array. A lone surrogate becomes "?"."""
    encoded_texts = [text.encode(errors="replace") for text in texts]
    return from_string_buffers(np.cumsum([0, *map(len, encoded_texts)]), b"".join(encoded_texts))


def get_byte_lengths(texts: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """Return the UTF-8 length of each element of `texts`."""
    return np.diff(to_string_buffers(texts)[0]) if isinstance(texts, pa.Array) else to_numpy(pc.binary_length(texts))


def match_regex(texts: pa.Array | pa.ChunkedArray, pattern: str) -> Mask:
    """Return which of `texts` contain a match of the RE2 `pattern`. The time is linear for any input."""
    if isinstance(texts, pa.ChunkedArray) and len(texts):
        # Arrow would recompile the pattern for each small chunk.
        return np.concatenate([match_regex(batch, pattern) for _, batch in iter_batches(texts)])
    return to_numpy(pc.match_substring_regex(texts, pattern))


def transform_where(texts: pa.Array, mask: Mask, transform: Callable[[str], str]) -> pa.Array:
    """Apply the Python function `transform` to only those `texts` that `mask` selects."""
    if not mask.any():
        return texts
    arrow_mask = to_arrow(mask)
    replacements = to_string_array(map(transform, texts.filter(arrow_mask).to_pylist()))
    return pc.replace_with_mask(texts, arrow_mask, replacements.cast(texts.type))


def encode_dictionary(texts: pa.Array | pa.ChunkedArray) -> tuple[NDArray[Any], pa.Array]:
    """Return a code for each of `texts`, and the distinct texts in order of first appearance."""
    encoded = pc.dictionary_encode(texts)
    chunks = encoded.chunks if isinstance(encoded, pa.ChunkedArray) else [encoded]
    if not chunks:
        return np.zeros(0, np.int32), combine_chunks(texts)
    return np.concatenate([to_numpy(chunk.indices) for chunk in chunks]), chunks[-1].dictionary


def decode_dictionary(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the values of the dictionary-encoded `column`. Arrow cannot take from the string views of polars."""
    value_type = pa.large_string() if pa.types.is_string_view(column.type.value_type) else column.type.value_type
    return pa.chunked_array(
        [chunk.dictionary.cast(value_type).take(chunk.indices) for chunk in column.chunks], value_type
    )


def find_used_codes(codes: NDArray[Any], code_count: int) -> Mask:
    """Return which of `range(code_count)` occur in `codes`. The first rows usually contain them all."""
    used_mask = np.zeros(code_count, np.bool_)
    for part in (codes[:_SAMPLE_ROWS], codes[_SAMPLE_ROWS:]):
        if not used_mask.all():
            used_mask[part] = True
    return used_mask


def choose_integer_dtype(max_magnitude: int) -> np.dtype[Any]:
    """Return the narrowest signed dtype that holds ±`max_magnitude`, or `object` (Python ints) beyond 64 bits."""
    return _INTEGER_DTYPES[min(int(max_magnitude).bit_length() // 8, 8)]


def compute_max_magnitude(integers: NDArray[Any]) -> int:
    """Return the largest absolute value in `integers`, or 0 if it is empty."""
    return ExactVector(integers, 0).compute_max_magnitude()


def downcast_integers(integers: NDArray[Any]) -> NDArray[Any]:
    """Return `integers` in the narrowest signed dtype that holds them."""
    return integers.astype(choose_integer_dtype(compute_max_magnitude(integers)), copy=False)


def map_columns[Item, Result](
    function: Callable[[Item], Result], columns: Sequence[Item], row_count: int
) -> list[Result]:
    """Apply `function` to `columns`, in threads if `row_count` is large. The first failing column's error is raised."""
    if row_count < _MIN_LARGE_ROWS:
        return [function(column) for column in columns]
    with ThreadPoolExecutor(count_threads()) as pool:
        return list(pool.map(function, columns))
