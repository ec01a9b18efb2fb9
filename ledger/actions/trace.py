"""`trace`: recomputes the row-by-row worksheet of chosen epochs."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ledger.actions.validation import require_model
from ledger.audit.verified_view import VerifiedView
from ledger.backends.base import Capability
from ledger.backends.inputs.run_inputs import open_inputs
from ledger.backends.inputs.training_data import require_table_data
from ledger.backends.registry import get_backend, has_capability
from ledger.backends.stored_run import StoredRun
from ledger.core.arguments import to_list
from ledger.errors import InputError, Parameter, RuleError
lazy from ledger.backends.perceptron.retraining import WorksheetRow

MAX_WORKSHEET_CELLS = 20_000_000
DEFAULT_WORKSHEET_ROWS = 200
FIXED_COLUMN_COUNT = 7  # The columns of a worksheet apart from the weights.

type EpochSelection = str | int | Iterable[int]
type WorksheetSteps = Iterator[WorksheetRow]


@dataclass(frozen=True, kw_only=True)
class Trace:
    """The worksheet of `epochs` in a run that ended after `last_epoch`.

    Attributes:
        row_numbers: The data row number for each `row_index` of a step.
        steps: One step for each row of each epoch. It can be iterated once.
    """

    run: int
    feature_names: list[str]
    epochs: list[int]
    last_epoch: int
    row_numbers: Any
    steps: WorksheetSteps


def trace_run(view: VerifiedView, number: int, epochs: EpochSelection | None) -> Trace:
    """Return the worksheet of run `number` for `epochs`; by default the first epochs, up to DEFAULT_WORKSHEET_ROWS.

    Raises:
        RuleError: The run left no model, or its backend has no worksheet.
        InputError: `epochs` is malformed, out of range or too large.
    """
    run = StoredRun(view, number)
    last_epoch = require_model(run.state).result.epoch or 0
    if not has_capability(run.started, Capability.TRACE):
        raise RuleError(f"Run {number} has no worksheet: only the built-in perceptron has one.")
    data = require_table_data(open_inputs(run).load_training_data())
    feature_names, row_count = data.encoding.list_feature_names(), len(data.table)
    default_range = (1, min(last_epoch, max(1, DEFAULT_WORKSHEET_ROWS // row_count)))
    ranges = [default_range] if epochs is None else _parse_epoch_ranges(epochs)
    if not all(1 <= first <= last <= last_epoch for first, last in ranges):
        raise InputError(
            t"Run {number} has the epochs 1 to {last_epoch}. "
            t"{Parameter('epochs')} must be among them, and a range must be ascending."
        )
    epoch_count = sum(last - first + 1 for first, last in ranges)
    if (cell_count := epoch_count * row_count * (len(feature_names) + FIXED_COLUMN_COUNT)) > MAX_WORKSHEET_CELLS:
        raise InputError(
            t"The worksheet would have {cell_count:,} cells; the limit is {MAX_WORKSHEET_CELLS:,}. "
            t"Select fewer with {Parameter('epochs')}."
        )
    selected_epochs = sorted({epoch for first, last in ranges for epoch in range(first, last + 1)})
    return Trace(
        run=number,
        feature_names=feature_names,
        epochs=selected_epochs,
        last_epoch=last_epoch,
        row_numbers=data.table.row_numbers,
        steps=get_backend(run.started).trace_epochs(run, data, selected_epochs),
    )


def _parse_epoch_ranges(epochs: EpochSelection) -> list[tuple[int, int]]:
    """Return `epochs` as inclusive (first, last) pairs."""
    text = ",".join(map(str, to_list(epochs)))
    matches = [re.fullmatch(r"\s*([0-9]{1,12})\s*(?:[-–]\s*([0-9]{1,12})\s*)?", part) for part in text.split(",")]
    if not all(matches):
        raise InputError(t'{Parameter("epochs")} must be written like 3, 1-3 or 1,5-7, got "{text[:40]}".')
    return [(int(match[1]), int(match[2] or match[1])) for match in matches if match]
