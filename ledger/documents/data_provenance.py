"""A run's training data, its preprocessing, and which of its blobs are stored or erased."""

from decimal import Decimal
from typing import Literal

from msgspec.structs import asdict

from ledger.core.normalization import normalize_text
from ledger.documents.common import LabelInfo, Stamp, get_stamp_fields
from ledger.documents.json_struct import (
    IsoDate,
    JsonStruct,
    convert_optional,
    convert_stored,
)
from ledger.schema.entry import BlobContent
from ledger.schema.run_entries import DataErased
from ledger.schema.table_metadata import Compression, DataMetadata, SourceFormat
from ledger.state.run_state import RunState

_CONTENT_KEYS_BY_ROLE = frozendict(
    table="training_rows",
    inputs="training_rows",
    row_index="training_rows",
    cases="scored_rows",
    error="error",
    recounted_groups="evaluated_rows",
)


class ReadOverrides(JsonStruct, frozen=True, kw_only=True):
    """The user's overrides of what the table reader detects."""

    separator: str | None
    decimal: str | None
    encoding: str | None
    header_row: int | None
    no_header: bool
    sheet: str | None
    categorical: list[str]
    missing: list[str]
    label_map: list[tuple[str, str]]


class ColumnInfo(JsonStruct, frozen=True, kw_only=True):
    name: str
    kind: Literal["number", "category", "float", "text"]
    rounded_to: int | None


class SourceInfo(JsonStruct, frozen=True, kw_only=True):
    """How a source was read. A field that does not apply to its `format` is None."""

    format: SourceFormat
    file_name: str | None
    file_sha256: str | None
    encoding: str | None
    separator: str | None
    decimal: str | None
    header_row: int | None
    sheet: str | None
    options: ReadOverrides
    compression: Compression | None
    footer: list[str]


class DataSummary(SourceInfo, frozen=True, kw_only=True):
    """`rows` is the sum of `training_rows` and `holdout_rows`."""

    rows: int
    positives: int | None
    table_sha256: str
    unlabelled_rows: int
    holdout: Decimal | None
    holdout_rows: int
    training_rows: int
    label: LabelInfo | None
    id_column: str | None
    columns: list[ColumnInfo]
    split_by: str | None = None
    cutoff: IsoDate | None = None


class ColumnExclusion(JsonStruct, frozen=True, kw_only=True):
    column: str
    reason: Literal["identifier", "date", "empty", "ignored", "not_selected", "weight", "exposure"]


class StepInfo(JsonStruct, frozen=True, kw_only=True):
    """`count` is the number of categories for `one_hot`, of imputed cells for `median`, and otherwise 0."""

    column: str
    kind: Literal["one_hot", "median", "standardize"]
    count: int


class ColumnRounding(JsonStruct, frozen=True, kw_only=True):
    column: str
    places: int


class Preprocessing(JsonStruct, frozen=True, kw_only=True):
    left_out: list[ColumnExclusion]
    steps: list[StepInfo]
    rounded: list[ColumnRounding]


class BlobInfo(JsonStruct, frozen=True, kw_only=True):
    """The blob that entry number `entry`, of `kind`, references under `role`.

    If `replaced`, it is the copy without one person's data that `subject erase` stored in place of the recorded blob.
    """

    entry: int
    kind: str
    role: str
    sha256: str
    size: int
    holds: BlobContent
    replaced: bool


class Erasure(Stamp, frozen=True, kw_only=True):
    """`shared` is true if the erasure was requested for another run that references the same blobs.

    `row_count` is set if only one person's rows were erased. `training_row_count` of them were in the training table.
    """

    reason: str
    shared: bool
    erased: list[BlobInfo]
    row_count: int | None = None
    training_row_count: int | None = None


def get_content_key(blob: BlobInfo) -> str:
    """Return the key, in the catalog's table `holds`, that describes `blob`."""
    if blob.holds != "rows":
        return blob.holds
    if blob.kind in ("evaluated", "outcomes", "monitored", "scored"):
        return f"{blob.kind}_rows"
    return _CONTENT_KEYS_BY_ROLE.get(blob.role, "model_rows")


def has_erased_training_rows(erasures: list[Erasure]) -> bool:
    return any(
        erasure.training_row_count or "training_rows" in map(get_content_key, erasure.erased) for erasure in erasures
    )


def build_data_summary(data: DataMetadata) -> DataSummary:
    return DataSummary(
        **asdict(convert_stored(data.reading, SourceInfo)),
        rows=data.rows,
        positives=data.positives,
        table_sha256=data.table_sha256,
        unlabelled_rows=data.unlabelled_rows,
        holdout=data.holdout,
        holdout_rows=data.holdout_rows,
        split_by=data.split.column if data.split else None,
        cutoff=data.split.cutoff.isoformat() if data.split else None,
        training_rows=data.rows - data.holdout_rows,
        label=convert_optional(data.label, LabelInfo),
        id_column=data.id_column,
        columns=[
            ColumnInfo(name=column.name, kind=column.kind, rounded_to=column.rounded_to) for column in data.columns
        ],
    )


def build_preprocessing(data: DataMetadata) -> Preprocessing:
    return Preprocessing(
        left_out=[ColumnExclusion(column=excluded.column, reason=excluded.reason) for excluded in data.left_out],
        steps=[StepInfo(column=step.column, kind=step.kind, count=step.count) for step in data.steps],
        rounded=[
            ColumnRounding(column=column.name, places=column.rounded_to)
            for column in data.columns
            if column.rounded_to is not None
        ],
    )


def partition_blobs(run: RunState) -> tuple[list[BlobInfo], list[Erasure]]:
    """Return the blobs of `run` that are still stored, and its erasures with the blobs that each removed."""
    stored_blobs: list[BlobInfo] = []
    erasures = {
        entry.number: Erasure(**get_stamp_fields(entry), reason=entry.body.reason, shared=entry.body.shared, erased=[])
        for entry in run.list_entries(DataErased)
    }
    for subject_erasure in run.subject_erasures:
        changes = [change for change in subject_erasure.body.changes if change.run == run.number]
        erasures[subject_erasure.number] = Erasure(
            **get_stamp_fields(subject_erasure),
            reason=subject_erasure.body.reason,
            shared=normalize_text(subject_erasure.body.model) != normalize_text(run.started.body.model),
            erased=[],
            row_count=sum(change.row_count for change in changes),
            training_row_count=sum(change.row_count for change in changes if change.entry == run.started.number),
        )
    for entry in run.entries:
        for role, blob_ref in entry.blobs.items():
            erasure = run.find_erasure(blob_ref, after=entry.number)
            blob = BlobInfo(
                entry=entry.number,
                kind=entry.kind,
                role=role,
                sha256=blob_ref.sha256,
                size=blob_ref.size,
                holds=blob_ref.content,
                replaced=run.is_blob_replaced(entry, role),
            )
            (erasures[erasure.number].erased if erasure else stored_blobs).append(blob)
    return stored_blobs, [erasures[number] for number in sorted(erasures)]
