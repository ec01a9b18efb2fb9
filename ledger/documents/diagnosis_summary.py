"""The diagnosis of a perceptron run."""

from decimal import Decimal
from typing import Literal

from ledger.documents.common import Stamp, get_stamp_fields
from ledger.documents.json_struct import (
    JsonStruct,
    from_json_value,
    to_json_value,
)
from ledger.schema.entry import Entry
from ledger.schema.run_entries import RunDiagnosed


class Hyperplane(JsonStruct, frozen=True, kw_only=True):
    weights: list[Decimal]
    bias: Decimal


class AlternativeStop(JsonStruct, frozen=True, kw_only=True):
    """The decisions that would differ, and the training errors, if training had stopped at `epoch`."""

    epoch: int
    decisions_changed: int
    errors: int


class DiagnosisSummary(Stamp, frozen=True, kw_only=True):
    """Separability, margin and sensitivity to the stop, on the training rows. Rows are data row numbers.

    `witness_rows` prove inseparability. `margin` is negative if a row is misclassified, and None if all weights are 0.
    """

    run: int
    separable: bool | None
    undecided: Literal["time_limit", "not_confirmed"] | None
    separating_line: Hyperplane | None
    witness_rows: list[int]
    closest_rows: list[int]
    margin: float | None
    best_margin: float | None
    errors: int
    nearby_stops: list[AlternativeStop]
    best_epoch: int
    best_epoch_errors: int
    epochs_searched: int


def build_diagnosis(entry: Entry[RunDiagnosed]) -> DiagnosisSummary:
    fields = {"run": entry.run, **get_stamp_fields(entry), **to_json_value(entry.body.diagnosis)}
    return from_json_value(fields, DiagnosisSummary)
