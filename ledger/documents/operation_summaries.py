"""The outcomes of the commands that write files or maintain the ledger."""

from base64 import b64encode
from collections.abc import Mapping
from decimal import Decimal
from typing import Literal

from msgspec import field
from msgspec.structs import asdict

from ledger.audit.verification import TimestampCheck
from ledger.documents.common import (
    CheckpointInfo,
    LedgerInfo,
    Stamp,
    UnseenCategoryCount,
    build_checkpoint_info,
    build_ledger_info,
    get_stamp_fields,
)
from ledger.documents.json_struct import (
    IsoDate,
    JsonStruct,
    convert_optional,
    convert_stored,
    from_json_value,
)
from ledger.documents.scored_batches import BatchSummary, count_disagreements, summarize_uses
from ledger.documents.timestamp_summaries import TimestampInfo
from ledger.options import FilePath
from ledger.schema.run_entries import BatchScored
from ledger.state.ledger_state import LedgerState
from ledger.state.use import BatchUse, UseStatus, find_worst_status
from ledger.tlog.signed_notes import Checkpoint
lazy from ledger.actions.erase import ErasurePlan
lazy from ledger.actions.session import Session
lazy from ledger.documents.record import Record, find_replay_input
lazy from ledger.store.checkpoint_cache import TreeHead

_TABLE_ROLES = ("table", "inputs", "cases")


class InitSummary(LedgerInfo, frozen=True, kw_only=True):
    """`ledger` is the path of the new ledger, or its URL without a password."""

    ledger: str


class ScoreSummary(Stamp, frozen=True, kw_only=True):
    """A scored batch. `flagged` is the number of predicted positives, and `file` has the decisions.

    `threshold` and `flagged` are None for a regression or multi-class run. If another system made the decisions,
    `declared` groups them by threshold and status, `status` is the worst of those, and `day` and `threshold` describe
    the time of recording.
    """

    run: int
    threshold: Decimal | None
    flagged: int | None
    day: IsoDate
    rows: int
    table_sha256: str
    unseen: list[UnseenCategoryCount]
    scale: str | None
    file: str
    status: UseStatus
    disagreement_count: int | None = None
    declared: list[BatchSummary] | None = None


class SignedOutput(CheckpointInfo, frozen=True, kw_only=True):
    """A checkpoint that the actor `by` signed. `key` verifies the signature."""

    by: str
    key: str
    file: str | None


class SignedCheckpoint(SignedOutput, frozen=True, kw_only=True):
    """`timestamp` is the token that was recorded, if one was requested."""

    note: str
    timestamp: TimestampInfo | None


class ExportSummary(SignedOutput, frozen=True, kw_only=True):
    """A bundle. `has_rows` is whether it contains data rows, and `has_erased_rows` whether any were erased.

    `replay_input` is where a replay gets its rows: the bundle, or the caller's table or X and y. None rules one out.
    """

    run: int
    with_data: bool
    has_rows: bool
    has_erased_rows: bool
    replay_input: Literal["stored", "table", "arrays"] | None


class ErasureSummary(JsonStruct, frozen=True, kw_only=True):
    """The effect of erasing `blobs` blobs of `run` on other runs.

    `shared_with` lose the same blobs, `same_file` retain other rows of the same files, and `losing_model` cannot score.
    `backups` are the files of earlier upgrades that may still hold the rows. `blobs` is 0 for a repeated erasure.
    """

    run: int
    shared_with: list[int]
    same_file: list[int]
    losing_model: list[int]
    blobs: int
    with_model: bool
    backups: list[str]
    attachments: list[int]  # The numbers of the attachments of the run and its model that stay.


class CopySummary(JsonStruct, frozen=True, kw_only=True):
    target: str
    entries: int
    root: str


class RestoreSummary(Stamp, frozen=True, kw_only=True):
    """`size` and `root` are those of the cached checkpoint that the restored log does not extend."""

    size: int
    root: str
    reason: str | None


class UpgradeSummary(JsonStruct, frozen=True, kw_only=True):
    """The schema revisions before and after. `backup` is the path of the copy that was made first, if any."""

    from_: str = field(name="from")
    to: str
    root: str
    backup: str | None


def build_init_summary(state: LedgerState, location: str) -> InitSummary:
    return InitSummary(**asdict(build_ledger_info(state)), ledger=location)


def build_score_summary(uses: list[BatchUse], scale: str | None, output: FilePath) -> ScoreSummary:
    entry, body = uses[0].batch, uses[0].batch.body
    assert isinstance(body, BatchScored)
    return ScoreSummary(
        **get_stamp_fields(entry),
        run=entry.run,
        threshold=body.threshold,
        flagged=body.predicted_positives,
        day=body.day.isoformat(),
        rows=body.data.rows,
        table_sha256=body.data.table_sha256,
        unseen=convert_stored(body.data.unseen, list[UnseenCategoryCount]),
        scale=scale,
        status=find_worst_status(uses),
        disagreement_count=count_disagreements(uses),
        declared=summarize_uses(uses) if body.declared else None,
        file=str(output),
    )


def _build_signed_output(session: Session, checkpoint: Checkpoint, output: FilePath | None) -> SignedOutput:
    return SignedOutput(
        **asdict(build_checkpoint_info(checkpoint)),
        by=session.author.actor,
        key=str(session.signer.verifier),
        file=str(output) if output else None,
    )


def build_signed_checkpoint(
    session: Session, checkpoint: Checkpoint, note: str, output: FilePath | None, timestamp: TimestampCheck | None
) -> SignedCheckpoint:
    return SignedCheckpoint(
        **asdict(_build_signed_output(session, checkpoint, output)),
        note=note,
        timestamp=convert_optional(timestamp, TimestampInfo),
    )


def build_export_summary(session: Session, checkpoint: Checkpoint, output: FilePath, record: Record) -> ExportSummary:
    """Return the summary of the bundle that `record` was written into."""
    with_data = record.bundle is not None and record.bundle.with_data
    return ExportSummary(
        **asdict(_build_signed_output(session, checkpoint, output)),
        run=record.run,
        with_data=with_data,
        has_rows=with_data and any(blob.role in _TABLE_ROLES for blob in record.stored),
        has_erased_rows=any(
            erasure.row_count or any(blob.role in _TABLE_ROLES for blob in erasure.erased)
            for erasure in record.erasures
        ),
        replay_input=find_replay_input(record),
    )


def build_erasure_summary(plan: ErasurePlan, *, with_model: bool) -> ErasureSummary:
    return ErasureSummary(
        run=plan.run,
        shared_with=list(plan.shared_with),
        same_file=list(plan.same_file),
        losing_model=list(plan.losing_model),
        blobs=len(plan.digests[plan.run]),
        with_model=with_model,
        backups=list(plan.backups),
        attachments=list(plan.attachments),
    )


def build_copy_summary(target: str, head: TreeHead) -> CopySummary:
    return CopySummary(target=target, entries=head.size, root=b64encode(head.root).decode())


def build_upgrade_summary(outcome: Mapping[str, str | None]) -> UpgradeSummary:
    return from_json_value(outcome, UpgradeSummary)
