"""What `retrain` and `export --model-only` print. It is in English only."""

import json
from collections.abc import Iterator

from ledger.core.decimals import format_decimal
from ledger.render.block_formatter import Blocks
from ledger.render.blocks import Bullets, Grid, Heading, KeyValueList, Paragraph, Text
from ledger.render.english import build_hint, format_quantity
lazy from ledger.documents.model_export import ModelExport
lazy from ledger.documents.run_changes import Change, RetrainingRecord

_MAX_ROWS, _MAX_VALUE_LENGTH, _DIGEST_PREFIX_LENGTH = 40, 60, 16
_METRIC_SOURCES = frozendict(
    holdout="on its holdout rows", test="on its latest test table", training="on its training rows", declared="declared"
)
_STEP_DESCRIPTIONS = frozendict(
    one_hot="one-hot encoding", median="filling of missing values with the median", standardize="standardisation"
)


def render_changes(record: RetrainingRecord) -> Blocks:
    changes, runs = record.changes, [f"Run {record.parent_run}", f"Run {record.run}"]
    yield Heading(f"Changes from run {record.parent_run}")
    yield from _render_table(["Setting", *runs], changes.settings, "The settings are the same.")
    yield from _render_table(["Data", *runs], changes.data, "The table is the same.")
    yield from _render_table(["Software", *runs], changes.software)
    if changes.metrics:
        rows = [
            [metric.name, *("–" if value is None else f"{value:.4g}" for value in (metric.before, metric.after))]
            for metric in changes.metrics
        ]
        yield Grid(["Metric", *runs], rows, "lrr")
        before, after = (_METRIC_SOURCES.get(source or "", "not measured") for source in changes.metrics_sources)
        yield build_hint(
            f"{runs[0]}: {before}. {runs[1]}: {after}. "
            f"`trainledger compare {record.parent_run} {record.run}` can measure both on one table."
        )


def _render_table(headers: list[str], changes: list[Change], empty_text: str = "") -> Blocks:
    if changes:
        rows = [
            [change.name, _format_value(change.name, change.before), _format_value(change.name, change.after)]
            for change in changes[:_MAX_ROWS]
        ]
        yield Grid(headers, rows, "lll")
    elif empty_text:
        yield Paragraph(empty_text)
    if len(changes) > _MAX_ROWS:
        yield build_hint(f"{len(changes) - _MAX_ROWS:,} more are in the JSON.")


def _format_value(name: str, value: object) -> str:
    text = "–" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    max_length = _DIGEST_PREFIX_LENGTH if name == "table_sha256" else _MAX_VALUE_LENGTH
    return text[:max_length] + "…" * (len(text) > max_length)


def render_model_export(export: ModelExport) -> Blocks:
    size = format_quantity(export.size, "byte")
    yield Paragraph(f"Wrote the model of run {export.run} to {export.file} ({export.format}, {size}).")
    yield KeyValueList(
        [
            ("SHA-256", Text(export.sha256, is_monospace=True)),
            (
                "Recorded",
                "Not as a file: it is built from the run's recorded model."
                if export.entry is None
                else f"Entry {export.entry} has this digest.",
            ),
            ("Load with", Text(export.loader, is_monospace=True)),
        ]
    )
    if omissions := list(_iter_omissions(export)):
        yield Paragraph("The file does not contain:")
        yield Bullets(omissions)
    if export.may_hold_rows:
        yield Paragraph("This model may hold values of training rows. An erasure does not reach the file.", "medium")
    yield build_hint(f"In Python, `Ledger().load_model({export.run})` predicts as `score` does.")


def _iter_omissions(export: ModelExport) -> Iterator[str]:
    if export.preparation and export.features is not None:
        kinds = dict.fromkeys(_STEP_DESCRIPTIONS[step.kind] for step in export.preparation.steps)
        yield (
            f"The run's preprocessing{': ' if kinds else ''}{', '.join(kinds)}. The model takes "
            f"{format_quantity(len(export.features), 'numeric feature')}, in the order of `features` in the JSON."
        )
        if export.classes:
            names = ", ".join(f"{index} is {name}" for index, name in enumerate(export.classes[:_MAX_ROWS]))
            yield f"The names of the classes: {names}{', …' * (len(export.classes) > _MAX_ROWS)}."
    if export.omitted_steps:
        yield f"The Pipeline steps before the model: {', '.join(export.omitted_steps)}."
    if export.exposure_column:
        yield f"The exposure. The model predicts a rate, to be multiplied by {export.exposure_column}."
    if export.threshold is not None:
        score = (
            f"score for “{export.classes[1]}”" if export.classes else "outlier score, the negated `decision_function`,"
        )
        yield (
            f"The threshold in force. On {export.as_of}, a case is predicted positive if its {score} is strictly above "
            f"{format_decimal(export.threshold)}. The library's own `predict` ignores any shift."
        )
