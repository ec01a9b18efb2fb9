"""A run's replays and erasures, and the steps that verify its record."""

from collections.abc import Mapping

from ledger.documents.common import CheckpointInfo
from ledger.documents.replay_summaries import RecordedReplay, list_replay_versions
from ledger.render.block_formatter import EMPTY_CELL, BlockFormatter, Blocks, join_sentences, to_monospace
from ledger.render.blocks import Bullets, Cell, Code, KeyValueList, Paragraph, Text, Tone
lazy from ledger.documents.data_provenance import BlobInfo, get_content_key, has_erased_training_rows
lazy from ledger.documents.record import Record, find_replay_input

_VERDICT_TONES: Mapping[str, Tone] = frozendict(identical="good", differs="critical", cannot_replay="medium")


def describe_inclusion_proof(record: Record, formatter: BlockFormatter) -> str:
    integrity = record.integrity
    return join_sentences(
        formatter.format_message("proof.entries", integrity.checkpoint, count=len(integrity.entries)),
        formatter.format_message(
            "proof.segments", has_segments=any(batch.source == "single" for batch in record.scored_batches)
        ),
        formatter.format_message("proof.remembered", count=integrity.remembered_entries or None),
    )


def describe_replay_blocker(record: Record, formatter: BlockFormatter) -> str:
    """Return why the run of `record` cannot be replayed, or "" if it can."""
    if (blocker := record.replay_blocker) is None:
        return ""
    source = "callback" if record.observed_library else record.source
    cause = source if blocker.code == "unsupported" else blocker.code
    return formatter.format_message(f"replay.impossible.{cause}", blocker)


def build_replay_row(replay: RecordedReplay, formatter: BlockFormatter) -> list[Cell]:
    changes = [
        formatter.format_message("replay.changed", versions, name=name)
        for name, versions in replay.environment.iter_items()
    ]
    detail = join_sentences(
        formatter.format_message("replay.epochs", replay),
        formatter.format_message("replay.difference", replay) if replay.verdict != "identical" else "",
        formatter.format_message("replay.from_file") if replay.rows_from == "file" else "",
        formatter.format_message("replay.on_cluster") if replay.on_cluster else "",
        formatter.format_message("replay.recorded_environment") if replay.recorded_environment else "",
        formatter.format_message("replay.software", versions=list_replay_versions(replay) or None),
        formatter.format_message("replay.environment", changes=changes or None),
        formatter.format_text(replay.detail or ""),
    )
    verdict = Text(formatter.format_message(f"verdict.{replay.verdict}"), _VERDICT_TONES.get(replay.verdict, "plain"))
    return [
        formatter.format_local_date(replay.recorded_at),
        formatter.format_text(replay.by),
        verdict,
        detail or EMPTY_CELL,
    ]


def build_checkpoint_list(checkpoint: CheckpointInfo, formatter: BlockFormatter) -> KeyValueList:
    return formatter.build_key_values(
        ("origin", to_monospace(checkpoint.origin)),
        ("entries", formatter.format_count(checkpoint.size)),
        ("root", to_monospace(checkpoint.root)),
    )


def render_replays(record: Record, formatter: BlockFormatter) -> Blocks:
    if blocker := describe_replay_blocker(record, formatter):
        yield Paragraph(blocker)
    else:
        yield Paragraph(
            join_sentences(
                formatter.format_message("replay.meaning"),
                "" if record.replays else formatter.format_message("replay.never"),
            )
        )
    yield from formatter.render_table(
        "date by verdict detail", record.replays, lambda replay: build_replay_row(replay, formatter), keep_last=True
    )


def render_erasures(record: Record, formatter: BlockFormatter) -> Blocks:
    def describe_contents(blobs: list[BlobInfo]) -> str | None:
        return (
            "; ".join(formatter.format_message(f"holds.{key}") for key in dict.fromkeys(map(get_content_key, blobs)))
            or None
        )

    if not record.erasures:
        return
    yield Bullets(
        [
            join_sentences(
                formatter.format_message(
                    "erasure.made" if erasure.row_count is None else "erasure.subject",
                    erasure,
                    what=describe_contents(erasure.erased),
                    count=erasure.row_count or None,
                ),
                formatter.format_message("erasure.shared", erasure),
            )
            for erasure in record.erasures
        ]
    )
    remains = formatter.format_message("erasure.remains", what=describe_contents(record.stored))
    has_replacements = any(blob.replaced for blob in record.stored)
    replacement_note = formatter.format_message("erasure.replaced") if has_replacements else ""
    yield Paragraph(join_sentences(remains, replacement_note, formatter.format_message("erasure.copies")))
    if has_erased_training_rows(record.erasures):
        note = formatter.format_message("erasure.replay") if find_replay_input(record) else ""
        yield Paragraph(join_sentences(describe_replay_blocker(record, formatter), note))


def render_verification_steps(record: Record, formatter: BlockFormatter) -> Blocks:
    yield Paragraph(
        join_sentences(
            describe_inclusion_proof(record, formatter),
            formatter.format_message("proof.entry_numbers", record.integrity),
        )
    )
    yield build_checkpoint_list(record.integrity.checkpoint, formatter)
    yield Paragraph(formatter.format_message("proof.claims"))
    bundle, replay_input = record.bundle, find_replay_input(record)
    needs_rows, needs_python = replay_input in ("table", "arrays"), replay_input == "arrays"
    has_replay_command = replay_input in ("stored", "table")
    commands = ["verify BUNDLE.zip" if bundle else "verify"]
    if has_replay_command:
        commands.append(f"reproduce {'BUNDLE.zip' if bundle else record.run}{' --data FILE' if needs_rows else ''}")
    if not bundle:
        commands.append(f"export {record.run} -o run-{record.run}.zip")
    yield Paragraph(
        join_sentences(
            formatter.format_message("proof.needs_rows", in_python=needs_python) if needs_rows else "",
            formatter.format_message(
                "proof.bundle_commands" if bundle else "proof.commands", replayable=has_replay_command
            ),
        )
    )
    yield Code("\n".join(f"trainledger {command}" for command in commands))
