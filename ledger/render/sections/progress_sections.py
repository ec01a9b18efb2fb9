"""The progress of training: errors per epoch, weights and the decision boundary."""

import math
from collections.abc import Sequence
from decimal import Decimal

from ledger.documents.messages import round_weight
from ledger.documents.record import Record
from ledger.documents.training_progress import Curve, EpochWeights
from ledger.render.block_formatter import BlockFormatter, Blocks, format_cell, join_sentences
from ledger.render.blocks import Cell, Chart, Paragraph, Series, Text
from ledger.render.sections.training_sections import format_shapes, format_stop_reason
from ledger.schema.training_metadata import INITIAL_PREDICTION_ORIGINS

MAX_CHART_POINTS = 1000
MAX_CHART_WEIGHTS = 3
_MAX_CURVE_CHARTS = 3
_MAX_LISTED_EPOCHS = 20
_EPOCHS_PER_END = 5


def render_epochs(record: Record, formatter: BlockFormatter) -> Blocks:
    stop_lines: list[tuple[float, str]] = []
    if record.stop and record.stop.epoch is not None:
        stop_lines.append((record.stop.epoch, format_stop_reason(record, formatter)))
    if errors := record.errors_per_epoch:
        yield Paragraph(
            join_sentences(formatter.format_message("epochs.meaning", record), _describe_errors(errors, formatter))
        )
        cycle_lines = (
            [(record.cycle.first_epoch, formatter.format_message("epochs.cycle_mark"))] if record.cycle else []
        )
        series = _sample_series(formatter.format_label("errors"), range(1, len(errors) + 1), errors)
        title = _format_chart_title(formatter.format_message("epochs.chart"), len(errors), formatter)
        yield Chart(
            title,
            formatter.format_label("epoch"),
            formatter.format_label("errors"),
            [series],
            [*cycle_lines, *stop_lines],
        )
    # MLflow also keeps a final metric as a history, of one point. Its steps need not be epochs.
    unit, min_length = ("step", 2) if record.imported else ("epoch", 1)
    if curves := [curve for curve in record.curves if len(curve.values) >= min_length]:
        is_declared = record.source == "track" and not record.observed_library
        key = "epochs.declared_curves" if is_declared else "epochs.curves"
        yield Paragraph(formatter.format_message("imported.metrics" if record.imported else key, record))
        yield from formatter.render_table(
            f"figure >{unit}s >first_value >last_value", curves, lambda curve: _build_curve_row(curve, formatter)
        )
        for curve in curves[:_MAX_CURVE_CHARTS]:
            name = formatter.copy_with_max_length(60).format_text(curve.name)
            series = _sample_series(name, curve.epochs, curve.values)
            yield Chart(
                _format_chart_title(name, len(curve.values), formatter),
                formatter.format_label(unit),
                name,
                [series],
                stop_lines,
            )


def render_weights(record: Record, formatter: BlockFormatter) -> Blocks:
    yield from _render_linear_weights(record, formatter)
    digests = {"initial_arrays": record.initial_arrays, "final_arrays": record.final_arrays}
    rows: list[list[Cell]] = [
        [formatter.format_label(label), format_shapes(arrays, formatter), Text(arrays.sha256, is_monospace=True)]
        for label, arrays in digests.items()
        if arrays
    ]
    if rows:
        yield Paragraph(formatter.format_message("weights.arrays"))
        yield formatter.build_grid("item shapes sha256", rows)


def render_decision_boundary(record: Record, formatter: BlockFormatter) -> Blocks:
    boundary = record.decision_line
    if boundary is None or record.final_weights is None or record.final_bias is None:
        return
    standardized_columns = _get_standardized_columns(record)
    x_label, y_label = (
        formatter.format_message("line.axis", name=name, scaled=name in standardized_columns)
        for name in _list_weight_names(record, 2, formatter)
    )
    lines = [
        Series(formatter.format_message("line.label", line), [x for x, _ in line.ends], [y for _, y in line.ends])
        for line in boundary.lines
    ]
    # The axes span the full square, so that the chart also shows the side that is predicted negative.
    half_width = boundary.reach
    axes = Series("", [-half_width, half_width, 0, 0, 0], [0, 0, None, -half_width, half_width], "dashed")
    weight_x, weight_y = record.final_weights
    y_term, bias_term = _format_term(weight_y, formatter), _format_term(record.final_bias, formatter)
    formula = f"{formatter.format_decimal(round_weight(weight_x))} × {x_label} {y_term} × {y_label} {bias_term}"
    yield formatter.build_heading("decision_line")
    yield Paragraph(
        formatter.format_message("line.meaning", record, total=formula, probability=record.scale == "probability")
    )
    polygon = [(x, y) for x, y in boundary.flagged_side]
    yield Chart(
        formatter.format_message("line.chart"), x_label, y_label, [*lines, axes], shaded_polygon=polygon, is_square=True
    )


def _format_term(number: Decimal, formatter: BlockFormatter) -> str:
    """Return `number` as a later term of a sum: its sign as an operator, then its magnitude."""
    return f"{'−' if number < 0 else '+'} {formatter.format_decimal(round_weight(number).copy_abs())}"


def _describe_errors(errors: list[int], formatter: BlockFormatter) -> str:
    def format_counts(counts: list[int]) -> str:
        return formatter.format_list(list(map(formatter.format_count, counts)), len(counts))

    if len(errors) <= _MAX_LISTED_EPOCHS:
        return formatter.format_message("epochs.all", first=format_counts(errors))
    first, last = format_counts(errors[:_EPOCHS_PER_END]), format_counts(errors[-_EPOCHS_PER_END:])
    return formatter.format_message("epochs.ends", first=first, last=last, ends=_EPOCHS_PER_END, count=len(errors))


def _sample_series(label: str, epochs: Sequence[int], values: Sequence[float | None]) -> Series:
    """Return both ends of `values`, and the minimum and the maximum of each bucket, so that no spike is lost."""
    indices = set(range(len(values)))
    if len(values) > MAX_CHART_POINTS:
        bucket_size = math.ceil(2 * len(values) / MAX_CHART_POINTS)
        indices = {0, len(values) - 1}
        for start in range(0, len(values), bucket_size):
            bucket = [
                (value, index)
                for index, value in enumerate(values[start : start + bucket_size], start)
                if value is not None
            ]
            indices |= {min(bucket)[1], max(bucket)[1]} if bucket else {start}
    sorted_indices = sorted(indices)
    x, y = [epochs[index] for index in sorted_indices], [values[index] for index in sorted_indices]
    return Series(label, x, y, "line" if len(indices) > 1 else "points")


def _format_chart_title(title: str, point_count: int, formatter: BlockFormatter) -> str:
    return formatter.format_message("epochs.thinned", title=title) if point_count > MAX_CHART_POINTS else title


def _build_curve_row(curve: Curve, formatter: BlockFormatter) -> list[Cell]:
    end_values = (format_cell(value, formatter.format_float) for value in (curve.values[0], curve.values[-1]))
    return [formatter.format_text(curve.name), formatter.format_count(len(curve.values)), *end_values]


def _is_pipeline(record: Record) -> bool:
    """Return whether the weights belong to a pipeline's transformed features and not to the input columns."""
    searched_estimator = str((record.params or {}).get("estimator")) if record.search else ""
    return record.source == "fit" and ("Pipeline" in (record.estimator or "") or "Pipeline" in searched_estimator)


def _list_weight_names(record: Record, weight_count: int, formatter: BlockFormatter) -> list[str]:
    if record.weight_names and len(record.weight_names) == weight_count:
        return list(map(formatter.copy_with_max_length(80).format_text, record.weight_names))
    return [formatter.format_message("weights.numbered", number=number) for number in range(1, weight_count + 1)]


def _get_standardized_columns(record: Record) -> set[str]:
    steps = record.preparation.steps if record.preparation else []
    return {step.column for step in steps if step.kind == "standardize"}


def _render_linear_weights(record: Record, formatter: BlockFormatter) -> Blocks:
    initial_weights, final_weights = record.initial_weights or [], record.final_weights or []
    weight_count = max(len(initial_weights), len(final_weights))
    if not weight_count or record.initial_weights_origin in INITIAL_PREDICTION_ORIGINS:
        return

    def format_weight(weight: Decimal) -> str:
        return formatter.format_decimal(round_weight(weight))

    all_weights = filter(None, (*initial_weights, *final_weights, record.initial_bias, record.final_bias))
    is_rounded = any(round_weight(weight) != weight for weight in all_weights)
    names, ranked_weights = _list_weight_names(record, weight_count, formatter), final_weights or initial_weights
    indices_by_size = sorted(
        range(len(ranked_weights)), key=lambda index: ranked_weights[index].copy_abs(), reverse=True
    )
    indices = range(weight_count) if weight_count <= formatter.max_rows else indices_by_size[: formatter.max_rows]
    yield Paragraph(
        join_sentences(
            formatter.format_message(
                "weights.declared" if record.source == "track" and not record.observed_library else "weights.meaning",
                record,
            ),
            formatter.format_message("weights.factors") if record.rating_factors else "",
            formatter.format_message("weights.standardized") if _get_standardized_columns(record) else "",
            formatter.format_message("weights.standardized_factor")
            if record.rating_factors and _get_standardized_columns(record)
            else "",
            formatter.format_message("weights.rounded") if is_rounded else "",
            formatter.format_message("weights.pipeline") if _is_pipeline(record) else "",
            formatter.format_message("weights.categories") if record.source == "train" and not record.features else "",
            formatter.format_message("weights.largest", shown=len(indices), total=weight_count)
            if len(indices) < weight_count
            else "",
        )
    )
    candidates = {"at_start": (initial_weights, record.initial_bias), "at_end": (final_weights, record.final_bias)}
    candidates["factor"] = (record.rating_factors or [], record.base_value)
    columns = {label: (weights, bias) for label, (weights, bias) in candidates.items() if weights}
    rows = [
        [
            names[index],
            *(
                format_cell(weights[index] if index < len(weights) else None, format_weight)
                for weights, _ in columns.values()
            ),
        ]
        for index in indices
    ]
    if any(bias is not None for _, bias in columns.values()):
        rows.append(
            [
                formatter.format_label("bias"),
                *(format_cell(bias, format_weight) for _, bias in columns.values()),
            ]
        )
    yield formatter.build_grid(" >".join(["feature", *columns]), rows)
    if len(history := record.weights_by_epoch or []) > 1:
        yield _build_weight_chart(
            history, {index: names[index] for index in sorted(indices_by_size[:MAX_CHART_WEIGHTS])}, formatter
        )


def _build_weight_chart(
    history: list[EpochWeights], names_by_index: dict[int, str], formatter: BlockFormatter
) -> Chart:
    epochs = [point.epoch for point in history]
    series = [
        Series(name, epochs, [float(point.weights[index]) for point in history])
        for index, name in names_by_index.items()
    ]
    series.append(Series(formatter.format_label("bias"), epochs, [float(point.bias) for point in history], "dashed"))
    title = formatter.format_message(
        "weights.chart", shown=len(names_by_index), some=len(names_by_index) < len(history[0].weights)
    )
    return Chart(title, formatter.format_label("epoch"), formatter.format_label("weight"), series)
