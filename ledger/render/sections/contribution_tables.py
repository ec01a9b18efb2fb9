"""The table of additive contributions in a notice."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from fractions import Fraction

from ledger.core.decimals import from_scaled_int
from ledger.documents.notice import InputContribution
from ledger.render.block_formatter import EMPTY_CELL, BlockFormatter
from ledger.render.blocks import Grid

_MIN_DIGITS = 4


def round_decimal(number: Decimal | Fraction, decimal_places: int) -> Decimal:
    return from_scaled_int(round(Fraction(number) * 10**decimal_places), decimal_places)


def count_display_places(amounts: Iterable[Decimal]) -> int:
    """Return at least `_MIN_DIGITS` decimal places, and enough for that many digits of the largest of `amounts`."""
    return max(_MIN_DIGITS, _MIN_DIGITS - 1 - max((amount.adjusted() for amount in amounts if amount), default=0))


def sort_inputs(contributions: Iterable[InputContribution]) -> list[InputContribution]:
    """Return `contributions` without the bias and the rounding term, the largest magnitude first."""
    inputs = [contribution for contribution in contributions if contribution.note not in ("bias", "rounding")]
    return sorted(inputs, key=lambda contribution: contribution.amount.copy_abs(), reverse=True)


def describe_standardization(contributions: Iterable[InputContribution], formatter: BlockFormatter) -> str:
    is_standardized = any(contribution.note == "standardized" for contribution in contributions)
    return formatter.format_message("notice.standardized") if is_standardized else ""


def build_contribution_grid(
    contributions: Sequence[InputContribution],
    total: Decimal,
    decimal_places: int,
    formatter: BlockFormatter,
    *,
    is_class_total: bool = False,
) -> Grid:
    """Return every contribution, and a row for the rounding error, so that the column sums to `total`."""
    rows = [
        (formatter.format_text(contribution.column), format_input(contribution, formatter), contribution.amount)
        for contribution in sort_inputs(contributions)
    ]
    rows += [
        (
            formatter.format_message("prediction.class_bias" if is_class_total else "notice.bias"),
            EMPTY_CELL,
            contribution.amount,
        )
        for contribution in contributions
        if contribution.note == "bias"
    ]
    rows = [(name, value, round_decimal(amount, decimal_places)) for name, value, amount in rows]
    total = round_decimal(total, decimal_places)
    if rounding_error := Fraction(total) - sum(Fraction(amount) for _, _, amount in rows):
        rows.append(
            (formatter.format_message("notice.rounding"), EMPTY_CELL, round_decimal(rounding_error, decimal_places))
        )
    rows.append((formatter.format_label("total"), "", total))
    return formatter.build_grid(
        "input your_file >contribution",
        [[name, value, formatter.format_decimal(amount)] for name, value, amount in rows],
    )


def format_input(contribution: InputContribution, formatter: BlockFormatter) -> str:
    value = (
        formatter.format_message("notice.blank")
        if contribution.value is None
        else (formatter.format_decimal if contribution.is_number else formatter.format_text)(contribution.value)
    )
    if contribution.note in ("median", "unseen"):
        return formatter.format_message(f"notice.note.{contribution.note}", value=value)
    return value
