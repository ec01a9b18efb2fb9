"""The result of one call of `decide`."""

from decimal import Decimal

from ledger.documents.common import Stamp, get_stamp_fields
from ledger.documents.json_struct import IsoDate
from ledger.state.use import UseStatus
lazy from ledger.actions.decisions.decider import RecordedCase


class SingleDecision(Stamp, frozen=True, kw_only=True):
    """A durable decision on the case `id`, which is case `row` of its entry.

    A binary classifier has `score`, `threshold` and `decision`, which is 1 for a predicted positive. A regression or a
    multi-class run has `prediction` instead.
    """

    id: str
    model: str
    run: int
    row: int
    day: IsoDate
    score: Decimal | None
    threshold: Decimal | None
    decision: int | None
    prediction: Decimal | str | None
    status: UseStatus


def build_single_decision(recorded: RecordedCase) -> SingleDecision:
    entry, case, started = recorded.entry, recorded.case, recorded.run.started.body
    is_binary = recorded.is_positive is not None
    return SingleDecision(
        **get_stamp_fields(entry),
        id=case.id,
        model=started.model,
        run=entry.run,
        row=case.row,
        day=entry.body.day.isoformat(),
        score=Decimal(case.output) if is_binary else None,
        threshold=entry.body.threshold,
        decision=int(bool(recorded.is_positive)) if is_binary else None,
        prediction=None if is_binary else case.output if started.task == "multiclass" else Decimal(case.output),
        status=recorded.status,
    )
