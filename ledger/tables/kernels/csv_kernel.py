"""The kernel that locates the cells of regular delimited text, so that they are parsed without being copied."""

import numpy as np
from numpy.typing import NDArray

from ledger.tables.kernels.intrinsics import VECTOR_BYTES, count_trailing_zeros, match_bytes

_QUOTE, _LINE_FEED, _CARRIAGE_RETURN = b'"\n\r'
_ONE = np.uint64(1)


def find_cells(
    size: int, separator: int, width: int, max_offsets: int, data: NDArray[np.uint8], offsets: NDArray[np.int32]
) -> int:
    """Write the start and the end of each cell in the `size` bytes of `data`, and return the number of rows.

    Empty lines are skipped. The result is 0, and the text is left to a full parser, unless each row has `width` cells
    and ends with a line break, each quote encloses a whole cell of one line, and `max_offsets` is enough.
    """
    count, row_start, cell_start, is_quoted, closing_quotes = 0, 0, 0, False, 0
    if size < VECTOR_BYTES or 2 * width > max_offsets:
        return 0
    for vector_start in range(0, size, VECTOR_BYTES):
        load_start = min(vector_start, size - VECTOR_BYTES)  # The last vector overlaps the one before it.
        mask = match_bytes(data, load_start, separator) | match_bytes(data, load_start, _QUOTE)
        mask |= match_bytes(data, load_start, _LINE_FEED) | match_bytes(data, load_start, _CARRIAGE_RETURN)
        mask >>= np.uint64(vector_start - load_start)
        while mask:
            index = vector_start + count_trailing_zeros(mask)
            mask &= mask - _ONE
            byte = data[index]
            if byte == separator:
                if is_quoted:
                    continue
                if count + 2 == row_start + 2 * width:
                    return 0
            elif byte == _QUOTE:
                if is_quoted:
                    next_byte = data[min(index + 1, size - 1)]
                    if next_byte != separator and next_byte != _LINE_FEED and next_byte != _CARRIAGE_RETURN:
                        return 0
                    is_quoted, closing_quotes = False, 1
                elif index == cell_start:
                    is_quoted, cell_start = True, index + 1
                else:
                    return 0
                continue
            elif is_quoted:
                return 0
            elif count == row_start and index == cell_start:
                cell_start = index + 1
                continue
            else:
                row_start += 2 * width
                if count + 2 != row_start or row_start + 2 * width > max_offsets:
                    return 0
            offsets[count], offsets[count + 1] = cell_start, index - closing_quotes
            count, cell_start, closing_quotes = count + 2, index + 1, 0
    return count // (2 * width) if count == row_start and cell_start == size and not is_quoted else 0
