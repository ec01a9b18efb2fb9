"""The first page of a record. Every part has a bounded length, so that it fits one page."""

from collections.abc import Mapping

from ledger.documents.flag_summaries import FlagSummary
from ledger.documents.record import Record
from ledger.documents.run_summary import RunSummary
from ledger.render.block_formatter import SEVERITY_TONES, BlockFormatter, Blocks, join_sentences
from ledger.render.blocks import Cell, KeyValueList, Paragraph, Text, Tiles, Tone
from ledger.render.sections.flag_sections import format_flag_count
from ledger.render.sections.governance_sections import describe_approval, describe_deployment, format_approval
from ledger.render.sections.import_sections import describe_import
from ledger.render.sections.integrity_sections import describe_inclusion_proof, describe_replay_blocker
from ledger.render.sections.metric_sentences import describe_measurement, describe_training_metrics, get_primary_metric
from ledger.render.sections.training_sections import (
    format_stop_reason,
    get_stop_reason,
    get_training_row_count,
    has_stopped_without_model,
)

_STOP_TONES: Mapping[str, Tone] = frozendict(
    failed="high", abandoned="high", manual_stop="medium", epoch_limit="medium", not_converged="medium", no_stop="muted"
)


def build_stop_cell(run: RunSummary, formatter: BlockFormatter) -> Text:
    return Text(format_stop_reason(run, formatter), _STOP_TONES.get(get_stop_reason(run), "plain"))


def render_purpose(record: Record, formatter: BlockFormatter) -> Blocks:
    yield Paragraph(
        join_sentences(
            formatter.format_message("run.purpose" if record.description else "run.unregistered", record.description),
            describe_import(record, record.imported, formatter)
            if record.imported
            else formatter.format_message(
                "run.made.callback" if record.observed_library else f"run.made.{record.source}",
                record,
                rows=get_training_row_count(record),
                named=record.algorithm != "own-loop",
            ),
        )
    )
    tiles: list[tuple[str, Cell]] = [(formatter.format_label("stop"), build_stop_cell(record, formatter))]
    if record.threshold is not None and not has_stopped_without_model(record):
        label = formatter.format_message("duty.threshold.tile", record, other_day=record.as_of != record.today)
        tiles.append((label, formatter.format_short_decimal(record.threshold)))
    tiles += [
        _build_metric_tile(record, formatter),
        (formatter.format_label("approval"), format_approval(record.approval, formatter, is_in_use=record.in_use)),
        (formatter.format_label("open_flags"), format_flag_count(record.flags, formatter)),
    ]
    yield Tiles(tiles)


def render_status(record: Record, formatter: BlockFormatter) -> Blocks:
    if record.measured:
        metrics_text = describe_measurement(record.measured, formatter)
    else:
        metrics_text = join_sentences(
            formatter.format_message("measured.never"), describe_training_metrics(record, formatter)
        )
    erasure_note = formatter.format_message("erasure.brief") if record.erasures else ""
    yield formatter.build_key_values(
        ("measured_errors", metrics_text),
        (
            "approval",
            join_sentences(describe_approval(record.approval, formatter), describe_deployment(record, formatter)),
        ),
        ("last_replay", _describe_last_replay(record, formatter)),
        ("integrity", join_sentences(describe_inclusion_proof(record, formatter), erasure_note)),
    )


def render_flag_names(record: Record, formatter: BlockFormatter) -> Blocks:
    rows: list[tuple[str, Cell]] = []
    for severity, tone in SEVERITY_TONES.items():
        if flags := [flag for flag in record.flags if flag.severity == severity]:
            rows.append(
                (
                    formatter.format_message(f"flags.of_severity.{severity}"),
                    Text(_format_flag_names(flags, 6, formatter), tone),
                )
            )
    yield KeyValueList(rows) if rows else Paragraph(formatter.format_message("flags.none"))
    if record.ledger_flags and not rows:
        yield Paragraph(formatter.format_message("flags.ledger_wide", count=len(record.ledger_flags)), "muted")
    if record.cautions:
        yield Paragraph(
            formatter.format_message("flags.cautions_brief", names=_format_flag_names(record.cautions, 4, formatter)),
            "muted",
        )


def _build_metric_tile(record: Record, formatter: BlockFormatter) -> tuple[str, Cell]:
    """Return the primary test metric, unless it was measured at another threshold or on rows that were trained on."""
    if (measurement := record.measured) is None:
        return formatter.format_label("test_errors"), Text(formatter.format_message("measured.tile_never"), "muted")
    name, value = get_primary_metric(measurement)
    if value is None or measurement.overlap_rows or not measurement.at_threshold_in_force:
        return formatter.format_label("test_errors"), Text(formatter.format_message("measured.tile_below"), "medium")
    is_below_baseline = any(flag.code == "below_baseline" for flag in (*record.flags, *record.cautions))
    text = formatter.format_metric(name, value, measurement.undefined)
    return formatter.format_message("measured.tile", figure=name), Text(text, "high" if is_below_baseline else "plain")


def _describe_last_replay(record: Record, formatter: BlockFormatter) -> str:
    blocker = describe_replay_blocker(record, formatter)
    if not record.replays:
        return blocker or formatter.format_message("replay.never")
    last_replay = record.replays[-1]
    completed_replays = [replay for replay in record.replays if replay.verdict != "cannot_replay"]
    has_earlier_verdict = completed_replays and completed_replays[-1] is not last_replay
    return join_sentences(
        formatter.format_message("replay.last", last_replay),
        formatter.format_message("replay.before", completed_replays[-1]) if has_earlier_verdict else "",
        blocker,
    )


def _format_flag_names(flags: list[FlagSummary], max_items: int, formatter: BlockFormatter) -> str:
    """Return the distinct titles of `flags`, the waived ones last."""
    names = dict.fromkeys(
        formatter.format_message(
            "flags.name", title=formatter.format_message(f"flag.{flag.code}.title"), waived=flag.waiver
        )
        for flag in sorted(flags, key=lambda flag: flag.waiver is not None)
    )
    return formatter.format_list(list(names), max_items, "; ")
