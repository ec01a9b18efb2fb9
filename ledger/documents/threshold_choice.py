"""Candidate thresholds, and the best one for given costs or a review capacity."""

from decimal import Decimal

from ledger.core.decimals import format_decimal
from ledger.documents.json_struct import JsonStruct, normalize_decimal
from ledger.schema.table_metadata import DataMetadata
from ledger.schema.training_metadata import ScoreScale
from ledger.state.run_state import RunState
lazy from ledger.metrics.threshold_search import ThresholdCandidate, ThresholdTable


class CandidateSummary(JsonStruct, frozen=True, kw_only=True):
    """`flagged` is the number of predicted positives. `cost` is None if no costs were passed."""

    threshold: Decimal
    flagged: int
    fp: int
    fn: int
    cost: Decimal | None


class TableInfo(JsonStruct, frozen=True, kw_only=True):
    rows: int
    positives: int | None
    table_sha256: str
    file_name: str | None


class ThresholdChoice(JsonStruct, frozen=True, kw_only=True):
    """`considered` counts the distinct splits. `command` shifts to `best`, and is None if that changes nothing."""

    run: int
    scale: ScoreScale | None
    candidates: list[CandidateSummary]
    current: CandidateSummary
    best: CandidateSummary | None
    considered: int
    data: TableInfo
    is_training_table: bool
    command: str | None


def build_threshold_choice(
    run: RunState, table: ThresholdTable, data: DataMetadata, is_training_table: bool
) -> ThresholdChoice:
    """Return the candidates in `table`, which were counted for `run` on the rows that `data` describes."""
    command = None
    if table.best and table.best.threshold != table.current.threshold:
        command = f'trainledger shift {run.number} --threshold {format_decimal(table.best.threshold)} --reason "WHY"'
    return ThresholdChoice(
        run=run.number,
        scale=run.started.body.scale,
        candidates=[build_candidate(candidate) for candidate in table.candidates],
        current=build_candidate(table.current),
        best=build_candidate(table.best) if table.best else None,
        considered=table.split_count,
        data=TableInfo(
            rows=data.rows, positives=data.positives, table_sha256=data.table_sha256, file_name=data.reading.file_name
        ),
        is_training_table=is_training_table,
        command=command,
    )


def build_candidate(candidate: ThresholdCandidate) -> CandidateSummary:
    return CandidateSummary(
        threshold=normalize_decimal(candidate.threshold),
        flagged=candidate.predicted_positives,
        fp=candidate.fp,
        fn=candidate.fn,
        cost=None if candidate.cost is None else normalize_decimal(candidate.cost),
    )
