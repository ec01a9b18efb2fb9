"""The tables and charts of evaluations."""

from collections.abc import Callable, Mapping

from ledger.documents.evaluation import (
    BinaryEvaluation,
    BinaryMeasurement,
    EffectiveBinaryMeasurement,
    Evaluation,
    MulticlassEvaluation,
    TaskMeasurement,
)
from ledger.documents.json_struct import JsonMap
from ledger.documents.metric_summaries import GroupSummary
from ledger.render.block_formatter import EMPTY_CELL, BlockFormatter, Blocks, format_cell, join_sentences
from ledger.render.blocks import Cell, Chart, Grid, Paragraph, Series, Text
from ledger.render.sections.decile_sections import render_deciles
from ledger.render.sections.metric_sentences import (
    collect_metrics,
    describe_measurement,
    describe_training_metrics,
    format_data_name,
    get_primary_metric,
)
lazy from ledger.documents.group_measurements import EffectiveGroups
lazy from ledger.documents.record import Record

_MAX_MATRIX_CLASSES = 8
_MAX_DRIFT_COLUMNS = 10
_GROUP_METRICS: Mapping[str, Callable[[GroupSummary], float | None]] = frozendict(
    error_rate=lambda group: group.error_rate,
    fpr=lambda group: group.fpr,
    fnr=lambda group: group.fnr,
    mae=lambda group: group.mae,
)


def render_initial_metrics(record: Record, formatter: BlockFormatter) -> Blocks:
    if training_text := describe_training_metrics(record, formatter):
        yield Paragraph(training_text)
    if record.evaluations:
        yield Paragraph(describe_measurement(record.evaluations[-1], formatter))
        yield _build_metric_grid(record.evaluations[-1], formatter)


def render_recorded_metrics(record: Record, formatter: BlockFormatter) -> Blocks:
    evaluations, measurement = record.evaluations, record.measured
    if measurement is None:
        yield Paragraph(formatter.format_message("measured.never"))
    else:
        if isinstance(measurement, EffectiveBinaryMeasurement) and measurement.recounted:
            yield formatter.build_heading("in_force", record)
            yield Paragraph(describe_measurement(measurement, formatter))
            yield _build_confusion_grid(measurement, formatter)
            yield _build_metric_grid(measurement, formatter)
            yield formatter.build_heading("as_evaluated", evaluations[-1])
        elif not measurement.at_threshold_in_force:
            yield Paragraph(formatter.format_message("measured.other_threshold"), "medium")
        yield from _render_overall_metrics(evaluations[-1], formatter)
    if record.group_measurements:
        yield formatter.build_heading("groups")
    for groups in record.group_measurements:
        introduction = join_sentences(
            formatter.format_message("groups.of_evaluation", groups, data=format_data_name(groups, formatter)),
            "" if groups.at_threshold_in_force else formatter.format_message("groups.other_threshold"),
        )
        yield from _render_groups(groups, introduction, formatter)
    if len(evaluations) > 1:
        yield formatter.build_heading("evaluations")
        yield from formatter.render_table(
            "date by data >rows >threshold result",
            evaluations,
            lambda evaluation: _build_evaluation_row(evaluation, formatter),
            keep_last=True,
        )
    if training_text := describe_training_metrics(record, formatter):
        yield formatter.build_heading("training_figures")
        yield Paragraph(training_text)
    if metrics := record.declared_metrics:
        yield formatter.build_heading("declared_figures")
        yield Paragraph(
            formatter.format_message("imported.metrics" if record.imported else "measured.declared", record)
        )
        yield from formatter.render_table(
            "figure value", list(metrics.items()), lambda item: list(map(formatter.format_text, item))
        )


def render_evaluation(evaluation: Evaluation, formatter: BlockFormatter) -> Blocks:
    yield from _render_overall_metrics(evaluation, formatter)
    if evaluation.group_column is not None:
        yield formatter.build_heading("groups")
        yield from _render_groups(evaluation, formatter.format_message("groups.meaning", evaluation), formatter)


def _render_overall_metrics(evaluation: Evaluation, formatter: BlockFormatter) -> Blocks:
    scale_note = formatter.format_message("scale.sum") if evaluation.scale == "sum" else ""
    yield Paragraph(
        join_sentences(
            describe_measurement(evaluation, formatter),
            formatter.format_message("measured.scores", evaluation),
            scale_note,
        )
    )
    if evaluation.task == "binary":
        yield _build_confusion_grid(evaluation, formatter)
    yield _build_metric_grid(evaluation, formatter)
    if evaluation.task == "binary":
        yield from _render_score_quality(evaluation, formatter)
    elif evaluation.task == "multiclass":
        yield from _render_classes(evaluation, formatter)
    elif evaluation.deciles:
        yield formatter.build_heading("deciles")
        data_name = format_data_name(evaluation, formatter)
        yield from render_deciles(
            evaluation.deciles, data_name, formatter, has_exposure=evaluation.has_exposure, weighted=evaluation.weighted
        )
    yield from _render_drift(evaluation, formatter)


def _build_evaluation_row(evaluation: Evaluation, formatter: BlockFormatter) -> list[Cell]:
    name, value = get_primary_metric(evaluation)
    return [
        formatter.format_local_date(evaluation.recorded_at),
        formatter.format_text(evaluation.by),
        format_data_name(evaluation, formatter),
        formatter.format_count(evaluation.rows),
        format_cell(evaluation.threshold, formatter.format_decimal),
        f"{formatter.format_label(name)} {formatter.format_metric(name, value, evaluation.undefined)}",
    ]


def _build_confusion_grid(measurement: BinaryMeasurement, formatter: BlockFormatter) -> Grid:
    classes, counts = measurement.label.classes if measurement.label else [], measurement.confusion
    negative, positive = classes if len(classes) == 2 else (None, None)
    rows = [
        [
            formatter.format_message("confusion.positive", name=positive),
            formatter.format_message("confusion.tp", count=counts.tp),
            formatter.format_message("confusion.fn", count=counts.fn),
        ],
        [
            formatter.format_message("confusion.negative", name=negative),
            formatter.format_message("confusion.fp", count=counts.fp),
            formatter.format_message("confusion.tn", count=counts.tn),
        ],
    ]
    return formatter.build_grid("truth >flagged >not_flagged", rows)


def _build_metric_grid(measurement: TaskMeasurement, formatter: BlockFormatter) -> Grid:
    intervals, undefined = measurement.intervals, measurement.undefined
    rows: list[list[Cell]] = []
    for name, value in collect_metrics(measurement).items():
        row: list[Cell] = [formatter.format_label(name), formatter.format_metric(name, value, undefined)]
        if intervals:
            row.append(
                " – ".join(formatter.format_metric(name, end, undefined) for end in intervals.get(name) or ())
                or EMPTY_CELL
            )
        rows.append([*row, Text(formatter.format_message(f"figure.{name}"), "muted")])
    return formatter.build_grid("figure >value >interval meaning" if intervals else "figure >value meaning", rows)


def _render_score_quality(evaluation: BinaryEvaluation, formatter: BlockFormatter) -> Blocks:
    """Yield the ROC curve and the calibration table."""
    if evaluation.auc is not None and evaluation.fpr is not None and (roc := evaluation.roc):
        series = [
            Series(formatter.format_message("roc.curve", evaluation), [fpr for fpr, _ in roc], [tpr for _, tpr in roc]),
            Series(formatter.format_message("roc.chance"), [0, 1], [0, 1], "dashed"),
            Series(formatter.format_message("line.label", evaluation), [evaluation.fpr], [evaluation.recall], "points"),
        ]
        title = formatter.format_message("roc.title", data=format_data_name(evaluation, formatter))
        yield Chart(title, formatter.format_label("fpr"), formatter.format_label("recall"), series, is_square=True)
    if evaluation.calibration:
        yield formatter.build_heading("calibration")
        yield Paragraph(formatter.format_message("measured.calibration"))
        yield from formatter.render_table(
            "probability >rows >predicted >observed",
            evaluation.calibration,
            lambda band: [
                f"{formatter.format_percent(band.low)} – {formatter.format_percent(band.high)}",
                formatter.format_count(band.rows),
                formatter.format_percent(band.predicted),
                formatter.format_percent(band.observed),
            ],
        )


def _render_classes(evaluation: MulticlassEvaluation, formatter: BlockFormatter) -> Blocks:
    classes = evaluation.classes
    yield from formatter.render_table(
        "class >rows >precision >recall >fpr",
        classes,
        lambda summary: [
            formatter.format_text(summary.name),
            formatter.format_count(summary.rows),
            formatter.format_metric("precision", summary.precision, summary.undefined),
            formatter.format_metric("recall", summary.recall, summary.undefined),
            formatter.format_metric("fpr", summary.fpr, summary.undefined),
        ],
    )
    if len(classes) > _MAX_MATRIX_CLASSES:
        yield Paragraph(formatter.format_message("confusion.too_wide", count=len(classes)), "muted")
        return
    names = [formatter.copy_with_max_length(40).format_text(summary.name) for summary in classes]
    yield Paragraph(formatter.format_message("confusion.matrix"))
    rows = [[name, *map(formatter.format_count, counts)] for name, counts in zip(names, evaluation.matrix, strict=True)]
    yield Grid([formatter.format_label("truth"), *names], rows, "l" + "r" * len(names))


def _render_drift(evaluation: Evaluation, formatter: BlockFormatter) -> Blocks:
    drift, unseen = evaluation.drift or [], evaluation.unseen if evaluation.source == "test" else []
    if drift or unseen:
        yield formatter.build_heading("drift")
    if drift:
        largest, limit = drift[:_MAX_DRIFT_COLUMNS], float(evaluation.drift_limit)
        overflow_note = (
            formatter.format_message("drift.largest", shown=len(largest), total=len(drift))
            if len(largest) < len(drift)
            else ""
        )
        yield Paragraph(join_sentences(formatter.format_message("drift.meaning", evaluation), overflow_note))
        rows: list[list[Cell]] = [
            [
                formatter.format_text(score.column),
                Text(formatter.format_float(score.psi), "medium" if score.psi > limit else "plain"),
            ]
            for score in largest
        ]
        yield formatter.build_grid("column >psi", rows)
    if unseen:
        columns = [formatter.format_message("drift.unseen_in", column) for column in unseen]
        yield Paragraph(formatter.format_message("drift.unseen", columns=formatter.format_list(columns, 10, "; ")))


def _render_groups(measurement: Evaluation | EffectiveGroups, introduction: str, formatter: BlockFormatter) -> Blocks:
    groups, sentences = measurement.groups, [introduction]
    if disparity := measurement.disparity:
        low, high = (
            formatter.format_metric(disparity.rate, value, JsonMap({}))
            for value in (disparity.lowest, disparity.highest)
        )
        sentences.append(formatter.format_message("groups.gap", disparity, low=low, high=high))
    yield Paragraph(join_sentences(*sentences, formatter.format_message("groups.gone") if groups is None else ""))
    if groups:
        getters = {
            name: get_value
            for name, get_value in _GROUP_METRICS.items()
            if any(get_value(group) is not None or name in group.undefined for group in groups)
        }
        yield from formatter.render_table(
            " >".join(["group", "rows", *getters]),
            groups,
            lambda group: [
                formatter.format_text(group.name),
                formatter.format_count(group.rows),
                *(
                    formatter.format_metric(name, get_value(group), group.undefined)
                    for name, get_value in getters.items()
                ),
            ],
        )
