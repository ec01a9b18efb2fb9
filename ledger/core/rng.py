"""Seeded random values that are independent of library versions: they use only the raw 64-bit output of PCG64."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray


class RandomStream(IntEnum):
    """An independent stream for each use of a run's seed. The values are part of the stored format."""

    HOLDOUT = 1
    SHUFFLE = 2
    START = 3
    SAMPLE = 4


def draw_uint64(seed: int, stream: RandomStream, count: int) -> NDArray[np.uint64]:
    """Return the first `count` raw values of `stream` for `seed`."""
    return np.random.PCG64([seed, int(stream)]).random_raw(count)


def generate_permutation(seed: int, stream: RandomStream, count: int) -> NDArray[np.intp]:
    """Return the indices 0 to `count` - 1, sorted by one random key per index from `stream` for `seed`.

    The low bits of a key are its index, so no two keys are equal.
    """
    index_bits = np.uint64(count.bit_length())
    keys = draw_uint64(seed, stream, count) >> index_bits << index_bits | np.arange(count, dtype=np.uint64)
    keys.sort()
    return (keys & ((np.uint64(1) << index_bits) - np.uint64(1))).astype(np.intp)
