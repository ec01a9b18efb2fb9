"""The unparsed cells of one column, and their conversion to text."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ledger.core.vectors import Mask
from ledger.tables.arrays import encode_dictionary, get_byte_lengths, to_arrow, to_numpy, to_string_array
from ledger.tables.parsing.packed_texts import PackedTexts


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells of one column.

    Attributes:
        storage: Strings without nulls, which may be packed, or values of any other Arrow type.
        number_texts: For a column that mixes text with typed numbers, its text with each such number in exponent
            form (125e-2), which parses the same under either decimal separator.
        is_categorical: Whether the source declares these numbers to be categories.
        has_placeholders: Whether a cell may be the placeholder of an uncalculated formula.
    """

    storage: pa.ChunkedArray | PackedTexts
    number_texts: pa.ChunkedArray | None = None
    is_categorical: bool = False
    has_placeholders: bool = False

    @property
    def values(self) -> pa.ChunkedArray:
        """The cells as an Arrow array. Packed texts are unpacked on each access."""
        return self.storage.to_text() if isinstance(self.storage, PackedTexts) else self.storage

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_string(self.storage.type))

    @property
    def is_numeric(self) -> bool:
        return bool(pa.types.is_floating(self.storage.type) or pa.types.is_integer(self.storage.type))

    @cached_property
    def dictionary_encoding(self) -> tuple[NDArray[Any], pa.Array]:
        """The code of each row, and the distinct texts."""
        if isinstance(self.storage, PackedTexts):
            return self.storage.encode_dictionary()
        return encode_dictionary(self.to_text())

    def filter(self, mask: pa.Array) -> Cells:
        number_texts = None if self.number_texts is None else self.number_texts.filter(mask)
        storage = self.storage.filter(to_numpy(mask) if isinstance(self.storage, PackedTexts) else mask)
        return copy.replace(self, storage=storage, number_texts=number_texts)

    def slice(self, start: int, count: int) -> Cells:
        number_texts = None if self.number_texts is None else self.number_texts.slice(start, count)
        return copy.replace(self, storage=self.storage.slice(start, count), number_texts=number_texts)

    def match_non_numbers(self, match_texts: Callable[[pa.ChunkedArray], Mask]) -> Mask:
        """Return `match_texts` of these text cells. It must match no plain decimal, so none is unpacked."""
        if isinstance(self.storage, PackedTexts):
            return self.storage.expand_mask(match_texts(self.storage.get_other_texts()))
        return match_texts(self.storage)

    def find_blanks(self) -> Mask:
        """Return which cells are null, NaN, empty or only whitespace."""
        if self.is_text:
            return self.match_non_numbers(lambda texts: get_byte_lengths(pc.utf8_trim_whitespace(texts)) == 0)
        return to_numpy(pc.is_null(self.values, nan_is_null=True))

    def to_text(self) -> pa.ChunkedArray:
        """Return the cells as a CSV export would write them."""
        values, arrow_type = self.values, self.storage.type
        if self.is_text:
            return values
        if pa.types.is_floating(arrow_type):
            numbers = to_numpy(values)[~self.find_blanks()]
            if (np.abs(numbers) < 2**53).all() and (numbers == np.rint(numbers)).all():
                return Cells(values.cast(pa.int64())).to_text()
            shortest_texts = values.cast(pa.string()).to_pylist()
            return pa.chunked_array([to_string_array(format_value(text and float(text)) for text in shortest_texts)])
        if pa.types.is_boolean(arrow_type):
            values = pc.if_else(values, *to_string_array(["True", "False"]))
        elif pa.types.is_timestamp(arrow_type):
            values = values.cast(pa.timestamp(arrow_type.unit)).cast(pa.string())
            values = pc.replace_substring_regex(values, r"( 00:00:00)?(\.0+)?$", "", max_replacements=1)
        elif not (pa.types.is_integer(arrow_type) or pa.types.is_date(arrow_type)):
            return pa.chunked_array([to_string_array(map(format_value, values.to_pylist()))])
        return cast_to_text(values)

    def to_number_text(self) -> pa.ChunkedArray:
        """Return the text from which the cells are parsed as numbers."""
        return self.to_text() if self.number_texts is None else self.number_texts


def cast_to_text(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast `values` to strings, with "" for a null."""
    return pc.coalesce(values.cast(pa.string()), to_string_array([""])[0])


def format_value(value: Any) -> str:
    """Return a Python `value` as cell text: 12.0 becomes "12", and None or NaN becomes ""."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and math.isfinite(value):
        return format(Decimal(repr(float(value) + 0.0)), "f").removesuffix(".0")
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    # str() rejects very long integers; Decimal does not.
    return str(Decimal(value) if type(value) is int else value)


def _format_number_text(value: Any, text: str) -> str:
    """Return `text` in exponent form if `value` is a typed number with a fraction, and otherwise unchanged."""
    if isinstance(value, str) or "." not in text or not isinstance(value, float | np.floating | Decimal):
        return text
    sign, digits, exponent = Decimal(text).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


def build_object_cells(values: Sequence[Any]) -> Cells:
    """Build cells from the Python `values` of a worksheet column or an object column. None and "" are blank."""
    value_types = set(map(type, values))
    if value_types == {str}:
        return Cells(pa.chunked_array([to_string_array(values)]))
    if value_types <= {float, str, type(None)} and not any(type(value) is str and value for value in values):
        return build_float_cells(np.array([value if type(value) is float else np.nan for value in values], np.float64))
    texts = [format_value(value) for value in values]
    number_texts = to_string_array(map(_format_number_text, values, texts, strict=True))
    return Cells(pa.chunked_array([to_string_array(texts)]), pa.chunked_array([number_texts]))


def build_float_cells(numbers: NDArray[Any]) -> Cells:
    """Build cells from the floats in `numbers`. NaN becomes null."""
    array, valid_mask = to_arrow(numbers), ~np.isnan(numbers)
    if not valid_mask.all():
        array = pa.Array.from_buffers(array.type, len(array), [to_arrow(valid_mask).buffers()[1], array.buffers()[1]])
    return Cells(pa.chunked_array([array]))
