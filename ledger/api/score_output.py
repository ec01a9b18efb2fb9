"""Delivers a scored batch, as a file or as a DataFrame."""

from decimal import Decimal
from typing import Any

lazy import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa
lazy from numpy.typing import NDArray

from ledger.actions.monitoring.recording import record_new_decisions
from ledger.actions.score import ScoredBatch, get_deployed_run, record_batch, score_batch
from ledger.actions.session import Session
from ledger.api.conversion import build_data_request, parse_run_or_name
from ledger.api.results.result import TABLE_SUFFIXES
from ledger.core.atomic_write import validate_suffix, write_atomically
from ledger.core.decimals import count_decimal_places, to_scaled_int
from ledger.core.logger import logger
from ledger.core.vectors import ExactVector
from ledger.options import FilePath, RunNumber, ScoreOptions, TableSource
from ledger.state.use import BatchUse, find_worst_status, is_unapproved
from ledger.tables.arrays import to_arrow
from ledger.tables.table import NumberColumn, TextColumn
lazy from ledger.documents.messages import MessageFormatter
lazy from ledger.render.formats.table_file import format_decimal_column, to_table_file


def score_into_file(
    session: Session, run: RunNumber | str, data: TableSource, output: FilePath, options: ScoreOptions
) -> tuple[list[BatchUse], str | None]:
    """Score `data` into `output`, and return the batch's uses and the scale of its scores.

    The batch is recorded after the file is written and before it gets its name.
    """
    suffix = validate_suffix(output, TABLE_SUFFIXES)
    run_number = resolve_run_number(session, run)
    with write_atomically(output, private=True, protected_paths=[session.path, data]) as temporary_path:
        batch = score_batch(session, run_number, build_data_request(data, options, ScoreOptions), options)
        temporary_path.write_bytes(_encode_decisions(batch, suffix))
        uses = record_batch(session, batch)
    scale, is_trial = batch.scale, batch.body.is_trial
    del batch  # Monitoring loads the stored rows, which must not be in memory twice.
    if not is_trial:
        record_new_decisions(session, run_number)
    return uses, scale


def score_into_frame(session: Session, run: RunNumber | str, data: TableSource, options: ScoreOptions) -> pd.DataFrame:
    """Score `data`, record the batch, and return its decisions."""
    run_number = resolve_run_number(session, run)
    batch = score_batch(session, run_number, build_data_request(data, options, ScoreOptions), options)
    uses = record_batch(session, batch)
    if disagreement_count := sum(use.disagreement_count for use in uses):
        logger.warning("Decisions that disagree with the threshold at their declared time: %d.", disagreement_count)
    if is_unapproved(status := find_worst_status(uses)):
        description = MessageFormatter().format_message(f"batch.status.{status}")
        logger.warning(
            "This batch raises scored_unapproved. %s Pass trial=True if a batch decides nothing.", description
        )
    if not batch.body.is_trial:
        record_new_decisions(session, run_number)
    ids, outputs = batch.get_identifiers().to_pandas(), batch.outputs
    values = outputs.values.to_floats() if isinstance(outputs, NumberColumn) else _to_texts(outputs).to_pandas()
    if batch.decisions is None:
        return pd.DataFrame({"id": ids, "prediction": values})
    thresholds, indices = _list_thresholds(batch)
    row_thresholds = np.array(thresholds, np.float64)[indices]
    return pd.DataFrame({"id": ids, "score": values, "threshold": row_thresholds, **_get_decision_columns(batch)})


def _to_texts(column: TextColumn) -> pa.Array:
    return column.texts.take(to_arrow(column.codes))


def resolve_run_number(session: Session, run: RunNumber | str) -> int:
    """Return the number of `run`. A string that is not a number names a model, and means its deployed run."""
    target = parse_run_or_name(run)
    return get_deployed_run(session, target) if isinstance(target, str) else target


def _encode_decisions(batch: ScoredBatch, suffix: str) -> bytes:
    ids, outputs = batch.get_identifiers(), batch.outputs
    if isinstance(outputs, TextColumn):
        return to_table_file({"id": ids, "prediction": _to_texts(outputs)}, suffix)
    values = format_decimal_column(outputs.values)
    if batch.body.threshold is None or batch.decisions is None:
        return to_table_file({"id": ids, "prediction": values}, suffix, decimal_columns=("prediction",))
    thresholds, indices = _list_thresholds(batch)
    decimal_places = max(map(count_decimal_places, thresholds))
    scaled_thresholds = np.array([to_scaled_int(threshold, decimal_places) for threshold in thresholds], object)
    columns = {
        "id": ids,
        "score": values,
        "threshold": format_decimal_column(ExactVector(scaled_thresholds, decimal_places)).take(to_arrow(indices)),
        **_get_decision_columns(batch),
    }
    return to_table_file(columns, suffix, decimal_columns=("score", "threshold"))


def _list_thresholds(batch: ScoredBatch) -> tuple[list[Decimal], NDArray[Any]]:
    """Return the thresholds of the binary `batch`, and the index of each row's."""
    if batch.body.declared and batch.period_indices is not None:
        return [period.threshold or Decimal(0) for period in batch.body.declared.periods], batch.period_indices
    return [batch.body.threshold or Decimal(0)], np.zeros(batch.body.data.rows, np.int8)


def _get_decision_columns(batch: ScoredBatch) -> dict[str, NDArray[np.int8]]:
    masks = {"decision": batch.decisions, "disagrees": batch.disagreements}
    return {name: mask.astype(np.int8) for name, mask in masks.items() if mask is not None}
