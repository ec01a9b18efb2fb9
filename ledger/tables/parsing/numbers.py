"""Parsing of raw columns as exact decimals or floats."""

from collections.abc import Iterator
from dataclasses import dataclass
from string.templatelib import Template
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ledger.core.vectors import ExactVector, Floats, Mask
from ledger.errors import Parameter, TableError
from ledger.tables import cell_patterns, limits
from ledger.tables.arrays import (
    from_string_buffers,
    get_byte_lengths,
    iter_batches,
    match_regex,
    to_arrow,
    to_numpy,
    to_string_array,
    to_string_buffers,
    transform_where,
)
from ledger.tables.parsing import decimal_arrays
from ledger.tables.parsing.decimal_arrays import FLOAT_DIGITS, DecimalArray
from ledger.tables.parsing.packed_texts import PackedTexts, pack_chunk
from ledger.tables.parsing.text_columns import reject_uncalculated
from ledger.tables.quoting import format_quoted
from ledger.tables.readers.cells import Cells
from ledger.tables.readers.raw_table import RawColumn

_SEPARATOR_NAMES = frozendict({".": "point", ",": "comma"})
_symbols_by_cells: WeakKeyDictionary[Cells, str] = WeakKeyDictionary()  # Each batch of a column needs its symbol.


class InvalidNumberError(TableError):
    """The cell of `column` at index `row` is not a number. `cause` is the message without its remedy."""

    def __init__(self, column: RawColumn, row: int, cause: str | Template) -> None:
        self.column, self.row, self.cause = column, row, column.build_cell_error(row, cause)
        super().__init__(t"{self.cause} Correct the cell, or leave it blank if it is missing.")

    def format_location(self) -> str:
        """Return the column, the row and the cell, for a list of several such errors."""
        cell = format_quoted(self.column.get_cell_text(self.row))
        return f"{format_quoted(self.column.name)} (row {self.column.row_numbers[self.row]}, {cell})"

    def __reduce__(self) -> tuple[Any, ...]:
        return TableError, (self._parts,)


@dataclass(frozen=True, eq=False)
class _NumberBatch:
    """Consecutive cells of a column.

    Attributes:
        start: The index of the first cell in the column.
        missing_mask: Which cells are missing.
        numbers: The other cells, as machine numbers.
        canonical_texts: The same cells in the form 1234.5, if they were parsed from text.
        is_lossless: Whether each float identifies its text: at most 15 digits, and no exponent that could underflow.
    """

    start: int
    missing_mask: Mask
    numbers: NDArray[Any]
    canonical_texts: pa.Array | None = None
    is_lossless: bool = True

    def to_row_index(self, number_index: int) -> int:
        """Return the index in the column of `numbers[number_index]`."""
        return self.start + int(np.flatnonzero(~self.missing_mask)[number_index])


def find_missing_numbers(column: RawColumn) -> Mask:
    """Return which cells of the numeric `column` are blank or a missing-value marker such as NA."""
    cells = column.cells
    if not cells.is_text:
        return cells.find_blanks()
    return cells.match_non_numbers(lambda texts: cell_patterns.is_missing(cell_patterns.trim_whitespace(texts)))


def parse_decimals(
    column: RawColumn, decimal_separator: str | None, *, is_compiled: bool = False
) -> tuple[DecimalArray, Mask | None]:
    """Return the exact values of `column`, with 0 for a missing cell, and the missing mask (None if no cell is).

    `is_compiled` tries the compiled parser first. It gives the same result, and repays its loading on a large table.

    Raises:
        TableError: A cell is not a finite number under `decimal_separator`, or has too many digits.
    """
    if result := _try_parse_plain(column.cells, decimal_separator or ".", is_compiled):
        return result
    parts, missing_masks = [], []
    for batch in _iter_number_batches(column, decimal_separator or ".", allow_infinity=False):
        try:
            values = _to_decimal_array(batch)
        except decimal_arrays.TooManyDigitsError as error:
            raise _build_digit_limit_error(column, batch.to_row_index(error.index)) from None
        parts.append(decimal_arrays.insert_zeros(values, batch.missing_mask) if batch.missing_mask.any() else values)
        missing_masks.append(batch.missing_mask)
    missing_mask = np.concatenate(missing_masks)
    return decimal_arrays.concatenate_batches(parts), missing_mask if missing_mask.any() else None


def _try_parse_plain(
    cells: Cells, decimal_separator: str, is_compiled: bool
) -> tuple[DecimalArray, Mask | None] | None:
    """Return the result of `parse_decimals` if the compiled parser accepts each of `cells` that is not missing."""
    if isinstance(cells.storage, PackedTexts) and cells.storage.decimal_separator == decimal_separator:
        return cells.storage.to_decimals()
    if not (is_compiled and cells.is_text):
        return None
    chunks = (pack_chunk(texts, decimal_separator) for _, texts in iter_batches(cells.to_number_text()))
    return PackedTexts(tuple(chunks), decimal_separator).to_decimals()


def parse_floats(
    column: RawColumn, decimal_separator: str | None, *, allow_infinity: bool
) -> tuple[Floats, Mask | None]:
    """Return the nearest floats of `column`, with 0 for a missing cell, and the missing mask (None if no cell is).

    `allow_infinity` also accepts the texts that a DataFrame export writes for infinities and booleans.
    """
    result = _try_parse_plain(column.cells, decimal_separator or ".", is_compiled=False)
    if result and isinstance(result[0], ExactVector):
        return result[0].to_floats(), result[1]
    floats, missing_mask = np.zeros(len(column)), np.zeros(len(column), np.bool_)
    for batch in _iter_number_batches(column, decimal_separator or ".", allow_infinity=allow_infinity):
        numbers = batch.numbers
        if numbers.dtype == np.float32:
            # Widen through the shortest decimal, so that the float32 0.1 becomes the float64 0.1.
            vector = decimal_arrays.from_short_floats(numbers)
            numbers = vector.to_floats() if vector else to_numpy(to_arrow(numbers).cast(pa.string()).cast(pa.float64()))
        rows = slice(batch.start, batch.start + len(batch.missing_mask))
        missing_mask[rows] = batch.missing_mask
        floats[rows][~batch.missing_mask] = numbers
    floats += 0.0  # -0.0 becomes 0.0
    return floats, missing_mask if missing_mask.any() else None


def _to_decimal_array(batch: _NumberBatch) -> DecimalArray:
    numbers = batch.numbers
    if numbers.dtype.kind != "f":
        return decimal_arrays.from_integers(numbers)
    if batch.is_lossless and (vector := decimal_arrays.from_short_floats(numbers)) is not None:
        return vector
    if batch.canonical_texts is None:
        return decimal_arrays.from_floats(numbers)
    return decimal_arrays.from_canonical_texts(batch.canonical_texts, np.signbit(numbers))


def _is_lossless_as_float(canonical_texts: pa.Array) -> bool:
    offsets, data = to_string_buffers(canonical_texts)
    return bool(np.diff(offsets).max(initial=0) <= FLOAT_DIGITS and data.max(initial=0) <= ord("9"))


def _iter_number_batches(column: RawColumn, decimal_separator: str, *, allow_infinity: bool) -> Iterator[_NumberBatch]:
    is_boolean = pa.types.is_boolean(column.cells.storage.type)
    if not (is_boolean or column.cells.is_numeric):
        for start, texts in iter_batches(column.cells.to_number_text()):
            yield _parse_text_batch(column, start, texts, decimal_separator, allow_infinity=allow_infinity)
        return
    for start, array in iter_batches(column.cells.values.cast(pa.int8()) if is_boolean else column.cells.values):
        batch = _NumberBatch(start, to_numpy(array.is_null()), to_numpy(array.drop_null()))
        if not allow_infinity and (infinite_mask := np.isinf(batch.numbers)).any():
            row = batch.to_row_index(int(infinite_mask.argmax()))
            raise _build_invalid_number_error(column, row, decimal_separator)
        yield batch


def _parse_text_batch(
    column: RawColumn, start: int, texts: pa.Array, decimal_separator: str, *, allow_infinity: bool
) -> _NumberBatch:
    """Parse `texts`, the cells of `column` from index `start`."""
    data = to_string_buffers(texts)[1]
    min_byte, max_byte = int(data.min(initial=ord("0"))), int(data.max(initial=0))
    if min_byte < ord("+") or max_byte > ord("~"):
        texts = cell_patterns.trim_whitespace(texts)
    may_have_letters = max_byte > ord("9")
    byte_lengths = get_byte_lengths(texts)
    missing_mask = byte_lengths <= (cell_patterns.MAX_MARKER_BYTES if may_have_letters else len("-"))
    if missing_mask.any():
        missing_mask[missing_mask] = cell_patterns.is_missing(texts.filter(to_arrow(missing_mask)))
    if missing_mask.any():
        texts = texts.filter(to_arrow(~missing_mask))
    if cast_result := _try_cast_to_floats(texts, decimal_separator):
        numbers, canonical_texts = cast_result
        is_short = not may_have_letters and byte_lengths.max() <= FLOAT_DIGITS
        is_lossless = is_short or _is_lossless_as_float(canonical_texts)
        if is_lossless or np.isfinite(numbers).all():
            return _NumberBatch(start, missing_mask, numbers, canonical_texts, is_lossless)

    row_indices = start + np.flatnonzero(~missing_mask)
    valid_mask = match_regex(texts, cell_patterns.NUMBER_BY_SEPARATOR[decimal_separator])
    symbol = "" if valid_mask.all() else _find_symbol(column)
    if symbol:
        texts = cell_patterns.strip_symbols(texts)
        valid_mask = match_regex(texts, cell_patterns.NUMBER_BY_SEPARATOR[decimal_separator])
        valid_mask &= symbol != "%" or ~match_regex(texts, "[eE]")
    infinite_mask = np.zeros(len(texts), np.bool_)
    if allow_infinity and not valid_mask.all():
        boolean_mask = match_regex(texts, "(?i)^(true|false)$")
        infinite_mask = match_regex(texts, cell_patterns.INFINITY)
        texts = transform_where(texts, boolean_mask, lambda text: str(int(text.lower() == "true")))
        texts = transform_where(texts, infinite_mask, lambda text: "-1e999" if text[0] in "-−–" else "1e999")
        valid_mask = valid_mask | boolean_mask | infinite_mask
    if not valid_mask.all():
        raise _build_invalid_number_error(column, int(row_indices[valid_mask.argmin()]), decimal_separator)
    canonical_texts = _to_unsigned_canonical(texts, decimal_separator)
    if symbol == "%":
        canonical_texts = pc.binary_join_element_wise(canonical_texts, *to_string_array(["-2", "e"]))
    magnitudes = to_numpy(canonical_texts.cast(pa.float64()))
    if (overflow_mask := np.isinf(magnitudes) & ~infinite_mask).any():
        raise _build_digit_limit_error(column, int(row_indices[overflow_mask.argmax()]))
    numbers = np.where(match_regex(texts, cell_patterns.NEGATIVE), -magnitudes, magnitudes)
    return _NumberBatch(start, missing_mask, numbers, canonical_texts, _is_lossless_as_float(canonical_texts))


def _find_symbol(column: RawColumn) -> str:
    """Return the percent sign or the currency sign of the numbers in `column`, or "" if they have none.

    Raises:
        TableError: The numbers have different symbols, or only some of them have a percent sign.
    """
    if (symbol := _symbols_by_cells.get(column.cells)) is not None:
        return symbol
    codes, texts = column.cells.dictionary_encoding
    texts = cell_patterns.trim_whitespace(texts)
    numbers = cell_patterns.strip_symbols(texts)
    number_mask, has_symbol = match_regex(numbers, cell_patterns.NUMBER), to_numpy(pc.not_equal(numbers, texts))
    symbol = ""
    if (symbol_mask := number_mask & has_symbol).any():
        symbols, first_index = pc.utf8_upper(cell_patterns.extract_symbols(texts)), int(symbol_mask.argmax())
        symbol = symbols[first_index].as_py()
        # A spreadsheet omits a currency sign from some amounts, but 5 among percentages may be 5% or 500%.
        checked_mask = number_mask & (has_symbol | (symbol == "%" and match_regex(texts, "[1-9]")))
        if (other_mask := checked_mask & to_numpy(pc.not_equal(symbols, symbols[first_index]))).any():
            raise column.build_cell_error(
                int(other_mask[codes].argmax()),
                f"has another unit than {format_quoted(texts[first_index].as_py())} above or below it. "
                "Write every number of the column in one unit.",
            )
    return _symbols_by_cells.setdefault(column.cells, symbol)


def _try_cast_to_floats(texts: pa.Array, decimal_separator: str) -> tuple[Floats, pa.Array] | None:
    """Return the floats and canonical form of `texts` if Arrow's parser accepts them all, as it does in most files."""
    if decimal_separator == ",":
        offsets, data = to_string_buffers(texts)
        if (data == ord(".")).any():
            return None
        texts = from_string_buffers(offsets, data + (data == ord(",")).view(np.uint8) * np.uint8(ord(".") - ord(",")))
    try:
        # A cast with many invalid cells is slow to fail, so a short prefix is tried first.
        texts.slice(0, 32).cast(pa.float64())
        return to_numpy(texts.cast(pa.float64())), texts
    except pa.ArrowInvalid:
        return None


def _to_unsigned_canonical(texts: pa.Array, decimal_separator: str) -> pa.Array:
    """Remove signs and thousands separators from the valid numbers in `texts`, and make `decimal_separator` a point."""
    offsets, data = to_string_buffers(texts)
    byte_map = np.zeros(256, np.uint8)
    byte_map[list(b"0123456789eE+-")] = list(b"0123456789eE+-")
    byte_map[ord(decimal_separator)] = ord(".")
    data = byte_map.take(data)
    retained_mask = data != 0
    new_offsets = np.zeros(len(data) + 1, np.int32)
    np.cumsum(retained_mask, dtype=np.int32, out=new_offsets[1:])
    return pc.ascii_trim(from_string_buffers(new_offsets[offsets], data[retained_mask]), "+-")


def _build_digit_limit_error(column: RawColumn, row: int) -> TableError:
    return column.build_cell_error(
        row,
        f"has more than {limits.MAX_INTEGER_DIGITS} digits before the decimal separator or "
        f"{limits.MAX_DECIMAL_PLACES} after it, which is the limit. Correct the cell.",
    )


def _build_invalid_number_error(column: RawColumn, row: int, decimal_separator: str) -> TableError:
    cell = cell_patterns.trim_whitespace(column.cells.slice(row, 1).to_text())
    reject_uncalculated(column)
    cause: str | Template
    if match_regex(cell, cell_patterns.INFINITY)[0]:
        cause = "is infinite, and only finite numbers are supported."
    elif match_regex(cell_patterns.strip_symbols(cell), cell_patterns.NUMBER)[0]:
        cause = (
            t"is not a number in this table, whose decimal separator is a {_SEPARATOR_NAMES[decimal_separator]} "
            t"(see {Parameter('decimal')})."
        )
    elif match_regex(cell, cell_patterns.NUMBER_WITH_UNIT)[0]:
        cause = "is not a number: it has a unit. Put the unit in the column name."
    else:
        cause = "is not a number, but the column is numeric."
    return InvalidNumberError(column, row, cause)
