"""Tests whether two large sets of identifiers intersect, while only a part of the second is in memory."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ledger.tables.arrays import iter_batches, to_arrow, to_string_buffers

_WORD_BYTES = 8
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ divided by the golden ratio.
_MAX_SLOT_BITS = 26


class KeyFilter:
    """A Bloom filter of the strings `keys` with one hash function. It has 16 to 32 slots for each, up to a limit."""

    def __init__(self, keys: pa.ChunkedArray) -> None:
        self._keys, self._slot_bits = keys, min(len(keys).bit_length() + 4, _MAX_SLOT_BITS)
        self._is_slot_used = np.zeros(1 << self._slot_bits, np.bool_)
        for _, batch in iter_batches(keys):
            self._is_slot_used[self._compute_slots(batch)] = True

    def select_candidates(self, other_keys: pa.Array) -> pa.Array:
        """Return a subset of `other_keys` that includes every one that is among `keys`."""
        return other_keys.filter(to_arrow(self._is_slot_used.take(self._compute_slots(other_keys))))

    def contains_any(self, candidates: pa.ChunkedArray) -> bool:
        """Return whether one of `candidates` is among `keys`, by an exact comparison."""
        value_set, values = sorted((candidates, self._keys), key=len)
        return bool(pc.any(pc.is_in(values, value_set)).as_py())

    def _compute_slots(self, keys: pa.Array) -> NDArray[Any]:
        """Return a multiply-shift hash of the first and the last `_WORD_BYTES` of each of `keys`."""
        offsets, data = to_string_buffers(keys)
        padded = np.pad(data, _WORD_BYTES)
        words = np.ndarray(len(data) + _WORD_BYTES + 1, "<u8", padded, strides=1)  # One starts at each byte.
        # A word of a shorter key includes bytes of its neighbor, which are shifted out.
        excess_bits = (8 * np.maximum(_WORD_BYTES - np.diff(offsets), 0)).astype(np.uint64)
        heads, tails = words[_WORD_BYTES:][offsets[:-1]] << excess_bits, words[offsets[1:]] >> excess_bits
        hashes = heads * _MULTIPLIER + tails
        hashes ^= hashes >> 32
        return np.asarray((hashes * _MULTIPLIER) >> (64 - self._slot_bits)).view(np.int64)
