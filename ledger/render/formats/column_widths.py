"""Allocation of a line's width to the columns of a grid."""

from collections.abc import Sequence


def allocate_column_widths(min_widths: Sequence[int], max_widths: Sequence[int], total_width: int) -> list[int] | None:
    """Divide `total_width` in proportion to the square roots of `max_widths`, which keeps row heights low.

    Args:
        min_widths: The width below which each column would break a word or a value.
        max_widths: The width at which each column needs no wrapping.
        total_width: The width available to all columns.

    Returns:
        One width per column, or None if `min_widths` do not fit.
    """
    largest_width = max(max_widths, default=0) or 1
    for cap in range(min(total_width, largest_width), -1, -1):
        shares = (min(max_width, round(cap * (max_width / largest_width) ** 0.5)) for max_width in max_widths)
        widths = [max(pair) for pair in zip(min_widths, shares, strict=True)]
        if sum(widths) <= total_width:
            return widths
    return None
