"""The prediction of a regression or multi-class run in a notice, addressed to the subject of the case."""

from collections.abc import Sequence
from decimal import Context, Decimal

from ledger.core.decimals import EXACT
from ledger.documents.notice import NO_TERMS_REASON, InputContribution, PredictionSummary
from ledger.render.block_formatter import EMPTY_CELL, BlockFormatter, Blocks, join_sentences
from ledger.render.blocks import Heading, Paragraph, Tiles
from ledger.render.sections.contribution_tables import (
    build_contribution_grid,
    count_display_places,
    describe_standardization,
    format_input,
    sort_inputs,
)

_SIGNIFICANT_DIGITS = 6


def render_prediction(summary: PredictionSummary, formatter: BlockFormatter) -> Blocks:
    """Yield the heading, the prediction, and the inputs that contributed to it."""
    prediction = summary.prediction
    text = formatter.format_text(prediction) if isinstance(prediction, str) else _format_rounded(prediction, formatter)
    is_rounded = isinstance(prediction, Decimal) and _round_significant(prediction) != prediction
    text = f"≈ {text}" if is_rounded else text
    yield Heading(formatter.format_message("prediction.heading", summary))
    yield Tiles([(formatter.format_message("prediction.tile"), text)])
    yield Paragraph(
        join_sentences(
            formatter.format_message(f"prediction.{summary.task}", summary, value=text),
            formatter.format_message("prediction.exposure", summary),
            formatter.format_message("prediction.use"),
        )
    )
    yield formatter.build_heading("what_counted_prediction")
    if (contributions := summary.contributions) is None or summary.total is None:
        yield Paragraph(
            formatter.format_message(
                "prediction.no_terms"
                if summary.contributions_unavailable == NO_TERMS_REASON
                else "prediction.not_available"
            )
        )
    else:
        key = "adds_to_rate" if summary.exposure else "adds"
        key = "multiplies" if summary.is_multiplicative else "adds_to_class" if summary.task == "multiclass" else key
        yield Paragraph(
            join_sentences(
                formatter.format_message(f"prediction.{key}"), describe_standardization(contributions, formatter)
            )
        )
        if summary.is_multiplicative:
            yield from _render_factors(summary, contributions, text, formatter)
        else:
            decimal_places = count_display_places([contribution.amount for contribution in contributions])
            yield build_contribution_grid(
                contributions, summary.total, decimal_places, formatter, is_class_total=summary.task == "multiclass"
            )
    if is_rounded:
        yield Paragraph(formatter.format_message("prediction.exact", summary), "muted")


def _render_factors(
    summary: PredictionSummary, contributions: Sequence[InputContribution], total: str, formatter: BlockFormatter
) -> Blocks:
    """Yield the base value, each input's factor and the exposure, whose product is the prediction `total`."""
    rows = [
        [formatter.format_message("prediction.base"), EMPTY_CELL, _format_rounded(contribution.factor, formatter)]
        for contribution in contributions
        if contribution.note == "bias" and contribution.factor is not None
    ]
    rows += [
        [
            formatter.format_text(contribution.column),
            format_input(contribution, formatter),
            f"× {_format_rounded(contribution.factor, formatter)}",
        ]
        for contribution in sort_inputs(contributions)
        if contribution.factor is not None
    ]
    if summary.exposure is not None:
        exposure = formatter.format_decimal(summary.exposure)
        rows.append([formatter.format_text(summary.exposure_column), exposure, f"× {exposure}"])
    rows.append([formatter.format_message("prediction.tile"), "", total])
    yield formatter.build_grid("input your_file >factor", rows)


def _round_significant(number: Decimal) -> Decimal:
    """Return `number` to `_SIGNIFICANT_DIGITS` digits, but to no fewer than two decimal places."""
    return Context(prec=max(_SIGNIFICANT_DIGITS, number.adjusted() + 3)).plus(number).normalize(EXACT)


def _format_rounded(number: Decimal, formatter: BlockFormatter) -> str:
    return formatter.format_decimal(_round_significant(number))
