"""Actual against expected by decile of the prediction, as a table and a chart."""

from collections.abc import Sequence

from ledger.documents.metric_summaries import DecileSummary
from ledger.render.block_formatter import BlockFormatter, Blocks, format_cell
from ledger.render.blocks import Chart, Paragraph, Series


def render_deciles(
    deciles: Sequence[DecileSummary], data_name: str, formatter: BlockFormatter, *, has_exposure: bool, weighted: bool
) -> Blocks:
    """Yield the totals of `deciles`, which were measured on `data_name`, and a chart of their means."""
    basis = "both" if has_exposure and weighted else "exposure" if has_exposure else "weight" if weighted else "rows"
    yield Paragraph(formatter.format_message("deciles.meaning", basis=basis, is_merged=len(deciles) < 10))
    has_weights = basis != "rows"
    weight_header = {"rows": "", "both": ">weighted_exposure"}.get(basis, f">{basis}")
    yield formatter.build_grid(
        f">decile >rows {weight_header} >actual >expected >actual_to_expected",
        [
            [
                *map(formatter.format_count, (decile.decile, decile.rows)),
                *([formatter.format_float(decile.weight)] if has_weights else []),
                *map(formatter.format_float, (decile.actual, decile.expected)),
                format_cell(decile.actual_to_expected, formatter.format_float),
            ]
            for decile in deciles
        ],
    )
    numbers = [decile.decile for decile in deciles]
    actual_means = [decile.actual / decile.weight for decile in deciles]
    expected_means = [decile.expected / decile.weight for decile in deciles]
    yield Chart(
        formatter.format_message("deciles.title", data=data_name),
        formatter.format_label("decile"),
        formatter.format_message("deciles.rate" if has_exposure else "deciles.mean"),
        [
            Series(formatter.format_label("expected"), numbers, expected_means),
            Series(formatter.format_label("actual"), numbers, actual_means, "points"),
        ],
    )
