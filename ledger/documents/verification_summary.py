"""The outcome of verifying a ledger or a bundle."""

from msgspec.structs import asdict

from ledger.audit.verification import Verification
from ledger.documents.common import CheckpointInfo, build_checkpoint_info
from ledger.documents.json_struct import (
    JsonStruct,
    from_json_value,
    to_json_value,
)
from ledger.documents.timestamp_summaries import TimestampInfo
from ledger.tlog.signed_notes import Checkpoint


class ProblemInfo(JsonStruct, frozen=True, kw_only=True):
    code: str
    message: str
    entry: int | None


class AnchorInfo(JsonStruct, frozen=True, kw_only=True):
    """An external checkpoint that the log extends."""

    source: str
    size: int
    signed_by: str | None


class VerificationSummary(JsonStruct, frozen=True, kw_only=True):
    """`log_intact` is False if entries fail verification, not only a blob or the schema. `notes` are not failures."""

    ok: bool
    entries: int
    blobs: int
    problems: list[ProblemInfo]
    notes: list[ProblemInfo]
    anchors: list[AnchorInfo]
    log_intact: bool
    timestamps: list[TimestampInfo] | None = None  # A report that format 1 issued lacks this key.


class LedgerVerification(VerificationSummary, frozen=True, kw_only=True):
    """`anchored` is the size of the largest anchor. `checkpoint` is None if the log cannot be trusted."""

    anchored: int
    checkpoint: CheckpointInfo | None


class BundleVerification(LedgerVerification, frozen=True, kw_only=True):
    """`bundle` is the file's path, and `key` the verifier key that it contains."""

    bundle: str
    run: int
    key: str | None


def build_verification_summary(verification: Verification) -> VerificationSummary:
    return from_json_value({"ok": verification.ok, **to_json_value(verification)}, VerificationSummary)


def build_ledger_verification(verification: Verification, checkpoint: Checkpoint | None) -> LedgerVerification:
    return LedgerVerification(
        **asdict(build_verification_summary(verification)),
        anchored=max((anchor.size for anchor in verification.anchors), default=0),
        checkpoint=build_checkpoint_info(checkpoint) if checkpoint else None,
    )


def build_bundle_verification(
    verification: Verification, checkpoint: Checkpoint | None, *, path: str, run_number: int, key: str | None
) -> BundleVerification:
    fields = asdict(build_ledger_verification(verification, checkpoint))
    return BundleVerification(**fields, bundle=path, run=run_number, key=key)
