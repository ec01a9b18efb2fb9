"""The deployments, retirements and threshold shifts that changed how a model decides."""

from datetime import date
from decimal import Decimal
from typing import Literal

from ledger.documents.json_struct import IsoDate, JsonStruct, normalize_decimal
from ledger.schema.governance_entries import ModelDeployed
from ledger.schema.run_entries import ThresholdShifted
from ledger.state.ledger_state import LedgerState
from ledger.state.use import list_model_runs


class TimelineEvent(JsonStruct, frozen=True, kw_only=True):
    """`run` is None for a retirement. `threshold` is set for a shift."""

    kind: Literal["deployed", "retired", "threshold_shifted"]
    effective_on: IsoDate
    entry: int
    run: int | None
    threshold: Decimal | None


def list_timeline_events(state: LedgerState, model: str, as_of: date = date.max) -> list[TimelineEvent]:
    """Return the events of `model` up to `as_of`, in order. A shift counts only if its run was in use on its date."""
    model_state = state.get_model(model)
    events = [
        TimelineEvent(
            kind="deployed" if isinstance(change.body, ModelDeployed) else "retired",
            effective_on=change.body.effective_on.isoformat(),
            entry=change.number,
            run=change.body.run if isinstance(change.body, ModelDeployed) else None,
            threshold=None,
        )
        for change in model_state.changes
    ]
    events += [
        TimelineEvent(
            kind="threshold_shifted",
            effective_on=shift.body.effective_on.isoformat(),
            entry=shift.number,
            run=run.number,
            threshold=normalize_decimal(shift.body.threshold),
        )
        for run in list_model_runs(state, model)
        for shift in run.list_entries(ThresholdShifted)
        if (deployment := model_state.get_effective_deployment(shift.body.effective_on))
        and deployment.body.run == run.number
    ]
    return sorted(
        (event for event in events if event.effective_on <= as_of.isoformat()),
        key=lambda event: (event.effective_on, event.entry),
    )
