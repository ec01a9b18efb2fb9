"""The table digest: SHA-256 over the parsed values of the used cells, independent of their formatting.

The hashed bytes, including the tag that starts each hash, are part of the stored format.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ledger.core.normalization import normalize_text
from ledger.core.vectors import Floats, Mask
from ledger.schema.table_metadata import LabelSpec
from ledger.tables.arrays import downcast_integers, to_string_array, to_string_buffers
from ledger.tables.parsing.decimal_arrays import DecimalArray, ScientificVector
from ledger.tables.parsing.labels import find_standard_pair, to_class_key
from ledger.tables.table import TextColumn

type _Part = str | bytes | NDArray[Any]


def _hash_parts(*parts: _Part) -> bytes:
    """Hash `parts`, each prefixed with its length, so that no two lists of parts give the same input."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            data = np.ascontiguousarray(part, part.dtype.newbyteorder("<")).view(np.uint8).data
        else:
            data = memoryview(part.encode(errors="replace") if isinstance(part, str) else part)
        hasher.update(data.nbytes.to_bytes(8, "little"))
        hasher.update(data)
    return hasher.digest()


def _pack_mask(mask: Mask | None) -> _Part:
    return b"" if mask is None else np.packbits(mask, bitorder="little")


def _pack_texts(texts: pa.Array) -> tuple[_Part, _Part]:
    offsets, data = to_string_buffers(texts)
    return offsets.astype(np.int64), data


def hash_decimal_column(name: str, values: DecimalArray, missing_mask: Mask | None) -> bytes:
    """Hash the exact `values` of column `name`, as they are before any rounding."""
    prefix = normalize_text(name), _pack_mask(missing_mask)
    if not isinstance(values, ScientificVector):
        return _hash_parts("number", *prefix, str(values.decimal_places), downcast_integers(values.scaled_values))
    exceeds_64_bits = values.magnitudes.dtype == object
    magnitudes = " ".join(map(str, values.magnitudes.tolist())) if exceeds_64_bits else values.magnitudes
    tag = "long digits" if exceeds_64_bits else "digits"
    return _hash_parts(tag, *prefix, _pack_mask(values.negative_mask), values.exponents, magnitudes)


def hash_float_column(name: str, values: Floats, missing_mask: Mask | None) -> bytes:
    return _hash_parts("float", normalize_text(name), _pack_mask(missing_mask), values)


def hash_row_weights(role: str, values: Floats) -> bytes:
    """Hash the `values` of the column whose `role` is "weight" or "exposure"."""
    return _hash_parts(role, values)


def hash_text_column(column: TextColumn) -> bytes:
    """Hash `column`, whose keys must be sorted, distinct and all in use."""
    return _hash_parts("text", normalize_text(column.name), *_pack_texts(column.keys), downcast_integers(column.codes))


def hash_table(
    row_count: int,
    column_digests: Sequence[bytes],
    label: LabelSpec | None,
    y_true: NDArray[Any] | None,
    ids: TextColumn | None,
) -> str:
    """Return the hexadecimal digest of a table from its `column_digests`, its label and its identifiers.

    The classes of `label` are omitted if they are a standard pair, so that no/yes and 0/1 give the same digest.
    `ids` is a result of `parse_ids`, which has one key for each row.
    """
    digests = list(column_digests)
    if label is not None and y_true is not None:
        class_keys = [to_class_key(text) for text in label.classes]
        classes = _pack_texts(to_string_array([] if find_standard_pair(class_keys) else class_keys))
        targets = downcast_integers(y_true) if class_keys else y_true
        digests.append(_hash_parts("label", normalize_text(label.column), *classes, targets))
    if ids is not None:
        digests.append(_hash_parts("id", *_pack_texts(ids.keys)))
    return _hash_parts("trainledger table 1", str(row_count), *digests).hex()
