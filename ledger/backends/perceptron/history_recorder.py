"""Accumulates a run's history: 8 bytes per epoch, a bounded number of snapshots, and a digest of every epoch."""

import hashlib
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.backends.perceptron.history import HistoryHeader, count_words, encode_history, encode_words
from ledger.backends.perceptron.problem import EpochBatch

# These three constants are part of the stored format.
_CHECKSUM_BASE = 0x9E3779B97F4A7C15
_MAX_STORED_TOTALS = 200_000
_MIN_SNAPSHOT_LIMIT = 16


class HistoryRecorder:
    """The epochs run so far.

    Attributes:
        totals: The totals after the latest epoch.
        error_counts: Item e - 1 is the error count of epoch e.
        checksums: Item e is the checksum of the totals after epoch e, from epoch 0.
        snapshots: Item k holds the totals after epoch k × `stride`.
    """

    def __init__(self, header: HistoryHeader) -> None:
        self._header = header
        self._digest = hashlib.sha256(header.to_bytes())
        self._snapshot_limit = max(_MIN_SNAPSHOT_LIMIT, _MAX_STORED_TOTALS // len(header.start))
        self.totals: Sequence[int] = [0] * len(header.start)
        self.error_counts, self.checksums = array("I"), array("I", [0])
        self.snapshots: list[NDArray[Any]] = [np.array(self.totals)]
        self.stride = 1
        self.correction_count = 0

    @property
    def epoch(self) -> int:
        return len(self.error_counts)

    def append_batch(self, batch: EpochBatch) -> None:
        """Record `batch`, which must continue from `totals`. `stride` doubles to keep the snapshots bounded."""
        first_epoch, last_epoch = self.epoch + 1, self.epoch + len(batch.error_counts)
        for records in _encode_epoch_records(batch):
            self._digest.update(records.data)
            self.checksums.frombytes(_compute_checksums(records[:, 2:]).tobytes())
        self.error_counts.frombytes(batch.error_counts.astype(np.uint32).tobytes())
        self.correction_count += int(batch.error_counts.sum())
        self.totals = batch.totals[-1].tolist()
        while last_epoch // self.stride > self._snapshot_limit:
            self.stride, self.snapshots = 2 * self.stride, self.snapshots[::2]
        self.snapshots.extend(batch.totals[-first_epoch % self.stride :: self.stride].copy())

    def compute_fingerprint(self) -> str:
        return self._digest.hexdigest()

    def to_bytes(self) -> bytes:
        snapshots = [totals.tolist() for totals in self.snapshots]
        if self.epoch % self.stride:
            snapshots.append(self.totals)
        return encode_history(self._header, self.error_counts, self.checksums[1:], self.stride, snapshots)


def _encode_epoch_records(batch: EpochBatch) -> Iterator[NDArray[np.int64]]:
    """Yield matrices with one row of 64-bit words per epoch of `batch`: error count, words per total, totals."""
    if batch.totals.dtype != object:
        records = np.empty((len(batch.error_counts), 2 + batch.totals.shape[1]), "<i8")
        records[:, 0], records[:, 1], records[:, 2:] = batch.error_counts, 1, batch.totals
        yield records
        return
    for error_count, totals in zip(batch.error_counts.tolist(), batch.totals.tolist(), strict=True):
        word_count = count_words(totals)
        record = encode_words([error_count, word_count], 1) + encode_words(totals, word_count)
        yield np.frombuffer(record, "<i8")[np.newaxis]


def _compute_checksums(words: NDArray[np.int64]) -> NDArray[np.uint32]:
    """Return the high 32 bits of a polynomial hash modulo 2**64 of each row of `words`.

    A checksum is not cryptographic. It locates a difference or a candidate cycle.
    """
    powers = np.cumprod(np.full(words.shape[1], _CHECKSUM_BASE, np.uint64))
    hashes: NDArray[np.uint64] = np.einsum("ij,j->i", words.view("<u8"), powers)
    return (hashes >> np.uint64(32)).astype(np.uint32)
