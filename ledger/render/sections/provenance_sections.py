"""A run's inputs: its data, their preprocessing, its settings and its software."""

import json
from collections import defaultdict
from collections.abc import Mapping

from ledger.documents.record import Record
from ledger.render.block_formatter import EMPTY_CELL, BlockFormatter, Blocks, format_cell, join_sentences, to_monospace
from ledger.render.blocks import Bullets, Paragraph
from ledger.schema.table_metadata import WORKBOOK_FORMATS

_SEPARATOR_NAMES = frozendict({"\t": "TAB", " ": "SPACE"})


def render_row_counts(record: Record, formatter: BlockFormatter) -> Blocks:
    if (data := record.data) is None:
        return
    classes = data.label.classes if data.label else []
    label_text = formatter.format_message(
        "data.label",
        column=data.label.column if data.label else None,
        positive=classes[1] if len(classes) == 2 else None,
        positives=data.positives,
        classes=classes or None,
    )
    yield Paragraph(
        join_sentences(
            formatter.format_message("data.rows", data, held=data.holdout_rows or None),
            formatter.format_message("data.split", data),
            formatter.format_message("data.unlabelled", count=data.unlabelled_rows or None),
            label_text,
        )
    )


def render_data_source(record: Record, formatter: BlockFormatter) -> Blocks:
    if (data := record.data) is None:
        yield Paragraph(formatter.format_message("data.none"))
        return
    yield from render_row_counts(record, formatter)
    format_name = "xlsx" if data.format in WORKBOOK_FORMATS else data.format
    features, separator = record.features, data.separator and _SEPARATOR_NAMES.get(data.separator, data.separator)
    yield formatter.build_key_values(
        (
            "source",
            join_sentences(
                formatter.format_message(f"data.format.{format_name}", data, separator=separator),
                formatter.format_message("data.compression", data),
                formatter.format_message(
                    "data.footer", lines=formatter.format_list(data.footer, formatter.max_rows, " / ") or None
                ),
                formatter.format_message("data.missing", values=data.options.missing or None),
                formatter.format_message(
                    "data.label_map", pairs=[" → ".join(pair) for pair in data.options.label_map] or None
                ),
                formatter.format_message("data.file", data),
            ),
        ),
        ("file_sha256", to_monospace(data.file_sha256)),
        ("inputs_sha256" if record.source == "fit" else "table_sha256", to_monospace(data.table_sha256)),
        (
            "features",
            formatter.format_message("data.features", count=len(features), names=features) if features else None,
        ),
    )


def render_preprocessing(record: Record, formatter: BlockFormatter) -> Blocks:
    if (preprocessing := record.preparation) is None:
        return
    columns_by_kind = defaultdict[str, list[str]](list)
    for exclusion in preprocessing.left_out:
        columns_by_kind[exclusion.reason].append(formatter.format_text(exclusion.column))
    for step in preprocessing.steps:
        columns_by_kind[step.kind].append(formatter.format_message(f"step.{step.kind}", step))
    for rounding in preprocessing.rounded:
        columns_by_kind["rounded"].append(formatter.format_message("step.rounded", rounding))
    if preprocessing.steps:
        yield Paragraph(formatter.format_message("preparation.fitted"))
    if columns_by_kind:
        yield Bullets(
            [
                formatter.format_message(
                    f"preparation.{kind}", columns=formatter.format_list(columns, formatter.max_rows)
                )
                for kind, columns in columns_by_kind.items()
            ]
        )


def render_settings(record: Record, formatter: BlockFormatter) -> Blocks:
    code, stop, max_items = record.code, record.stop, formatter.max_rows
    yield formatter.build_key_values(
        ("recorded", formatter.format_message("settings.recorded", record)),
        ("stop_recorded", formatter.format_message("settings.stopped", stop) if stop else None),
        ("stop_delay", formatter.format_message("settings.delayed", stop) if stop else None),
        ("stop_why", formatter.format_message("quoted", text=stop.why) if stop else None),
        ("failure", formatter.format_text(stop.error or "") if stop else None),
        ("stop_evidence", formatter.format_text(stop.evidence or "") if stop else None),
        ("mlflow_run", formatter.format_message("imported.identity", record.imported) if record.imported else None),
        ("note", formatter.format_text(record.note or "")),
        ("tags", _format_parameters(record.tags, formatter)),
        ("parent_run", formatter.format_message("settings.parent", record)),
        ("supplier", formatter.format_text(record.supplier or "")),
        (
            "claims",
            formatter.format_message(
                "settings.claims", claims=formatter.format_list(record.claims, max_items, "; ") or None
            ),
        ),
        ("estimator", to_monospace(formatter.format_text(record.estimator or ""))),
        (
            "row_order",
            formatter.format_message(f"settings.order.{record.row_order}", record) if record.row_order else None,
        ),
        (
            "tie_rule",
            formatter.format_message("settings.tie_rule") if record.tie_rule and record.threshold is not None else None,
        ),
        ("seed", formatter.format_message("settings.seed", record)),
        ("epoch_limit", formatter.format_message("settings.limit", record)),
        (
            "software",
            formatter.format_list([f"{name} {version}" for name, version in record.software.iter_items()], max_items),
        ),
        ("script", formatter.format_text(code.script or "") if code else None),
        ("script_sha256", to_monospace(code.script_sha256) if code else None),
        ("commit", formatter.format_message("settings.commit", code) if code else None),
        ("fingerprint", to_monospace(record.fingerprint)),
    )
    if record.params:
        is_declared = record.source in ("track", "declare") and not record.observed_library
        yield formatter.build_heading("declared_parameters" if is_declared else "parameters")
        yield from formatter.render_table(
            "parameter value",
            list(record.params.items()),
            lambda item: [_format_parameter(value, formatter) for value in item],
        )


def render_best_candidate(record: Record, formatter: BlockFormatter) -> Blocks:
    if search := record.search:
        params = _format_parameters(search.best_params, formatter)
        yield Paragraph(
            join_sentences(
                formatter.format_message("search.best", search, params=params or None),
                formatter.format_message("search.score", search),
            )
        )


def render_search(record: Record, formatter: BlockFormatter) -> Blocks:
    yield from render_best_candidate(record, formatter)
    yield from formatter.render_table(
        ">rank parameters >mean_score >std_score",
        (record.search and record.search.candidates) or [],
        lambda candidate: [
            formatter.format_count(candidate.rank),
            _format_parameters(candidate.params, formatter) or EMPTY_CELL,
            format_cell(candidate.mean_score, formatter.format_float),
            format_cell(candidate.std_score, formatter.format_float),
        ],
    )


def _format_parameters(params: Mapping[str, object], formatter: BlockFormatter) -> str:
    assignments = [f"{name}={_format_parameter(value, formatter)}" for name, value in params.items()]
    return formatter.format_list(assignments, formatter.max_rows)


def _format_parameter(value: object, formatter: BlockFormatter) -> str:
    return formatter.format_text(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
