"""Two records, and the rows that their runs decide differently."""

from collections.abc import Iterable

from ledger.audit.verified_view import VerifiedView
from ledger.documents.json_struct import JsonStruct
from ledger.documents.record import Record, build_record
lazy from ledger.actions.compare import DecisionComparison


class DecisionDifferences(JsonStruct, frozen=True, kw_only=True):
    """Of the `rows` rows of `rows_from`, `differing` are decided differently. `first_rows` are the first of those."""

    rows_from: str
    rows: int
    differing: int
    first_rows: list[int]


class RunComparison(JsonStruct, frozen=True, kw_only=True):
    """If `decisions` is None, `not_compared` gives the reason."""

    runs: list[Record]
    decisions: DecisionDifferences | None
    not_compared: str | None


def build_comparison(
    view: VerifiedView, run_numbers: Iterable[int], decisions: DecisionComparison | None, not_compared: str | None
) -> RunComparison:
    differences = None
    if decisions:
        differences = DecisionDifferences(
            rows_from=decisions.rows_from,
            rows=decisions.rows,
            differing=decisions.differing,
            first_rows=decisions.first_rows,
        )
    records = [build_record(view, run_number) for run_number in run_numbers]
    return RunComparison(runs=records, decisions=differences, not_compared=not_compared)
