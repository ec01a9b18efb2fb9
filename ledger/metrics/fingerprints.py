"""Digests that recognise the same rows under other columns, names or file formats. docs/measuring.md has the rule.

The hashed bytes are part of the stored format: entries of different releases are compared by these digests.
"""

import hashlib
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.core.vectors import Vector
from ledger.tables.table import NumberColumn, Table

MIN_LABEL_CHANGES = 8
MIN_DISTINCT_VALUES = 20
MAX_FINGERPRINT_COLUMNS = 8
SAMPLE_ROWS = 1_000
HASH_BATCH_ROWS = 32_768  # A batch stays in the CPU cache.

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def compute_fingerprints(parts: Sequence[Table]) -> tuple[str, ...]:
    """Return the fingerprints of the labelled table whose rows are split among `parts`.

    One covers the labels in row order, and one each covers a numeric input in any row order. A sequence that
    unrelated tables may share has none.
    """
    labels_by_part = [to_float32(part.y_true) for part in parts]
    labels = np.concatenate(labels_by_part)
    ordered_labels = labels[np.argsort(np.concatenate([part.row_numbers for part in parts]), kind="stable")]
    fingerprints = []
    if is_irregular(ordered_labels):
        # Either class of a binary label may be the positive one.
        is_binary = ordered_labels.min() == 0 and ordered_labels.max() == 1
        sequence = np.abs(ordered_labels - ordered_labels[0]) if is_binary else ordered_labels
        fingerprints.append(_hash_bytes(b"labels", sequence.astype("<f4").tobytes()))
    columns = (columns for columns in zip(*(part.inputs for part in parts), strict=True) if _is_distinctive(columns[0]))
    for pieces in islice(columns, MAX_FINGERPRINT_COLUMNS):
        total = sum(map(_sum_pair_hashes, (piece.values for piece in pieces), labels_by_part, strict=True))
        fingerprints.append(_hash_bytes(b"column", b"%d %d" % (len(labels), total % 2**64)))
    return tuple(sorted(set(fingerprints)))


def compute_frame_fingerprint(frame: Any) -> str:
    """Return a digest of evenly spaced rows of the DataFrame `frame`, including the columns that a run does not use."""
    sample = frame.iloc[:: max(1, len(frame) * frame.shape[1] // (10 * SAMPLE_ROWS))]
    return _hash_bytes(b"frame", repr((frame.shape, sample.to_numpy(dtype=object).tolist())).encode(errors="replace"))


def is_irregular(values: NDArray[Any]) -> bool:
    """Return whether `values` are neither sorted classes, nor periodic, nor a counter, as unrelated tables may be."""
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(values)
    if np.count_nonzero(steps) < MIN_LABEL_CHANGES:
        return False
    data = steps.tobytes()
    return data.find(data[: len(steps) // 2 * steps.itemsize], 1) < 0


def _is_distinctive(column: object) -> bool:
    if not isinstance(column, NumberColumn):
        return False
    sample = column.values.take(np.arange(min(len(column.values), SAMPLE_ROWS))).to_floats()
    return len(np.unique(sample)) >= MIN_DISTINCT_VALUES and is_irregular(sample)


def to_float32(values: Any) -> NDArray[np.float32]:
    """Round `values`, so that a last digit lost in a file does not matter. -0.0 becomes 0.0."""
    with np.errstate(over="ignore"):
        return np.asarray(np.asarray(values, dtype=np.float32) + np.float32(0))


def mix_bits(hashes: NDArray[np.uint64]) -> None:
    """Replace each of `hashes` in place with a bijective hash of it."""
    for _ in range(2):
        hashes ^= hashes >> np.uint64(32)
        hashes *= _HASH_MULTIPLIER


def _sum_pair_hashes(values: Vector, labels: NDArray[np.float32]) -> int:
    """Return the sum of the hashes of the (value, label) pairs. Modulo 2**64, it does not depend on their order."""
    total = 0
    for start in range(0, len(values), HASH_BATCH_ROWS):
        rows: Any = slice(start, start + HASH_BATCH_ROWS)
        hashes = to_float32(values.take(rows).to_floats()).view(np.uint32).astype(np.uint64)
        hashes <<= np.uint64(32)
        hashes |= labels[rows].view(np.uint32)
        mix_bits(hashes)
        total += int(hashes.sum())
    return total


def _hash_bytes(tag: bytes, data: bytes) -> str:
    return hashlib.sha256(tag + b"\0" + data).hexdigest()[:16]
