"""The history blob of a run, in the byte format of docs/blobs.md. Decoding imports no numeric library."""

import sys
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Self, overload

import msgspec

from ledger.core.decimals import EXACT, format_decimal, from_scaled_int
from ledger.errors import EvidenceError
from ledger.schema.metrics import LinearWeights

_WORD_BYTES = 8
_MAGIC = b"trainledger perceptron history 1\n"
# Far above the length of any number in a table or an argument, and low enough that any blob decodes quickly.
_MAX_DIGITS = 20_000

type _DecimalText = Annotated[str, msgspec.Meta(pattern=r"^-?[0-9]+(\.[0-9]+)?\Z", max_length=_MAX_DIGITS)]
type _DecimalPlaces = Annotated[int, msgspec.Meta(ge=0, le=_MAX_DIGITS)]


class HistoryHeader(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The constants that convert totals to weights. Each tuple has one item per feature, then one for the bias."""

    learning_rate: _DecimalText
    decimal_places: tuple[_DecimalPlaces, ...] = msgspec.field(name="places")
    start: Annotated[tuple[_DecimalText, ...], msgspec.Meta(min_length=1)]

    @classmethod
    def from_decimals(cls, learning_rate: Decimal, decimal_places: Iterable[int], start: Iterable[Decimal]) -> Self:
        return cls(format_decimal(learning_rate), tuple(decimal_places), tuple(map(format_decimal, start)))

    def to_bytes(self) -> bytes:
        return _MAGIC + msgspec.json.encode(self) + b"\n"

    def compute_linear_weights(self, totals: Iterable[int]) -> LinearWeights:
        """Convert `totals` to weights. A total is Σ error × scaled input over all corrections so far."""
        learning_rate = Decimal(self.learning_rate)
        *weights, bias = (
            Decimal(format_decimal(EXACT.fma(learning_rate, from_scaled_int(total, decimal_places), Decimal(initial))))
            for total, decimal_places, initial in zip(totals, self.decimal_places, self.start, strict=True)
        )
        return LinearWeights(tuple(weights), bias)


class _HistorySizes(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    epoch_count: Annotated[int, msgspec.Meta(ge=0, le=2**48)] = msgspec.field(name="epochs")
    stride: Annotated[int, msgspec.Meta(ge=1, le=2**48)]
    words_per_total: Annotated[int, msgspec.Meta(ge=1, le=_MAX_DIGITS // 19)] = msgspec.field(name="words")


def count_words(totals: Sequence[int]) -> int:
    """Return the fewest 64-bit words that hold any one of `totals` in two's complement."""
    return max(max(totals), ~min(totals)).bit_length() // 64 + 1


def encode_words(values: Iterable[int], word_count: int) -> bytes:
    """Return each of `values` as `word_count` little-endian 64-bit words in two's complement."""
    return b"".join([value.to_bytes(word_count * _WORD_BYTES, "little", signed=True) for value in values])


def _convert_byte_order(values: array[int]) -> array[int]:
    """Convert `values` from native to little-endian byte order, or back."""
    if sys.byteorder == "big":
        values = values[:]
        values.byteswap()
    return values


class WeightSnapshots(Sequence[tuple[int, LinearWeights]]):
    """(epoch, weights) for epoch 0, every `stride`-th epoch and the last epoch. Items are decoded on access."""

    def __init__(self, header: HistoryHeader, sizes: _HistorySizes, data: memoryview) -> None:
        self._header, self._sizes, self._data = header, sizes, data

    def __len__(self) -> int:
        return -(-self._sizes.epoch_count // self._sizes.stride) + 1

    @overload
    def __getitem__(self, index: int) -> tuple[int, LinearWeights]: ...
    @overload
    def __getitem__(self, index: slice) -> list[tuple[int, LinearWeights]]: ...
    def __getitem__(self, index: int | slice) -> tuple[int, LinearWeights] | list[tuple[int, LinearWeights]]:
        if isinstance(index, slice):
            return [self[item_index] for item_index in range(len(self))[index]]
        epoch, totals = self.decode_totals(range(len(self))[index])
        return epoch, self._header.compute_linear_weights(totals)

    def decode_totals(self, index: int) -> tuple[int, list[int]]:
        """Return the epoch and the totals of snapshot `index`, which must not be negative."""
        item_size, column_count = self._sizes.words_per_total * _WORD_BYTES, len(self._header.start)
        offsets = range(index * column_count * item_size, (index + 1) * column_count * item_size, item_size)
        totals = [int.from_bytes(self._data[offset : offset + item_size], "little", signed=True) for offset in offsets]
        return min(index * self._sizes.stride, self._sizes.epoch_count), totals


@dataclass(frozen=True, eq=False)
class TrainingHistory:
    """A decoded history. Index 0 of `error_counts` and of `checksums` (32 bits, of the final totals) is epoch 1."""

    header: HistoryHeader
    epoch_count: int
    error_counts: Sequence[int]
    checksums: Sequence[int]
    weights: WeightSnapshots


def encode_history(
    header: HistoryHeader,
    error_counts: array[int],
    checksums: array[int],
    stride: int,
    snapshots: Sequence[Sequence[int]],
) -> bytes:
    """Return the history blob. `snapshots` holds the totals after epoch 0, every `stride`-th epoch and the last."""
    sizes = _HistorySizes(len(error_counts), stride, max(map(count_words, snapshots)))
    prefix = header.to_bytes() + msgspec.json.encode(sizes) + b"\n"
    encoded_snapshots = (encode_words(totals, sizes.words_per_total) for totals in snapshots)
    return b"".join([prefix, _convert_byte_order(error_counts), _convert_byte_order(checksums), *encoded_snapshots])


def decode_history(data: bytes) -> TrainingHistory:
    """Decode the history blob `data`.

    Raises:
        EvidenceError: `data` is malformed, truncated or too long.
    """
    sections = data.split(b"\n", 3)
    if len(sections) < 4 or not data.startswith(_MAGIC):
        raise _build_decode_error("it does not start with the header of a format 1 perceptron history")
    try:
        header = msgspec.json.decode(sections[1], type=HistoryHeader)
        sizes = msgspec.json.decode(sections[2], type=_HistorySizes)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise _build_decode_error("its header is not valid") from error
    if len(header.decimal_places) != len(header.start):
        raise _build_decode_error(
            f'its header has {len(header.decimal_places):,} items in "places" and {len(header.start):,} in "start"'
        )
    body, array_bytes = memoryview(sections[3]), 4 * sizes.epoch_count
    snapshots = WeightSnapshots(header, sizes, body[2 * array_bytes :])
    expected_bytes = 2 * array_bytes + len(snapshots) * len(header.start) * sizes.words_per_total * _WORD_BYTES
    if len(body) != expected_bytes:
        raise _build_decode_error(f"its body has {len(body):,} bytes, but its header specifies {expected_bytes:,}")
    if any(snapshots.decode_totals(0)[1]):
        raise _build_decode_error("its weights at epoch 0 differ from its initial weights")
    error_counts, checksums = (
        _convert_byte_order(array("I", bytes(body[offset : offset + array_bytes]))) for offset in (0, array_bytes)
    )
    return TrainingHistory(header, sizes.epoch_count, error_counts, checksums, snapshots)


def _build_decode_error(cause: str) -> EvidenceError:
    return EvidenceError(f"The run's history cannot be read: {cause}. Use an intact copy of the ledger or bundle.")
