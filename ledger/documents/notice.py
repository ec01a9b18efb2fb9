"""The decision notice: every decision on one case, and the inputs that contributed to it.

The notice leaves the organisation with its JSON. Its Structs therefore type staff names and internal reasons as None,
and list their own fields: a field that is added to the record does not reach the notice.
"""

import copy
from datetime import UTC
from decimal import Context, Decimal
from typing import Literal, TypedDict

from msgspec.structs import asdict

from ledger.documents.common import DOCUMENT_FORMAT, LedgerInfo, build_ledger_info
from ledger.documents.json_struct import IsoDate, IsoTimestamp, JsonStruct, normalize_decimal, to_iso_timestamp
from ledger.documents.run_summary import RunSource, build_stop
from ledger.schema.entry import AnyEntry
from ledger.schema.lifecycle_entries import StopTrigger
from ledger.schema.run_entries import ThresholdShifted
from ledger.schema.training_metadata import Basis, ScoreScale, StopReason
from ledger.state.decision import CaseHistory, ContributionNote, Decision, Prediction, get_decision_basis
from ledger.state.ledger_state import LedgerState, ModelState
from ledger.state.run_state import RunState

NO_TERMS_REASON = "not available for this kind of model"
# The precision of a float64. An overflow gives infinity, because a bundle may hold any coefficient.
_FACTOR_CONTEXT = Context(prec=17, traps=[])


class AnonymousStamp(JsonStruct, frozen=True, kw_only=True):
    """The number of an entry and its timestamp, without its actor."""

    entry: int
    by: None
    recorded_at: IsoTimestamp


class _AnonymousStampFields(TypedDict):
    entry: int
    by: None
    recorded_at: IsoTimestamp


class PublicRegistration(AnonymousStamp, frozen=True, kw_only=True):
    model: str
    owner: None
    purpose: str
    tier: str | None
    uses: list[str]
    limitations: list[str]
    review_months: int | None
    contact: str | None


class PublicStop(JsonStruct, frozen=True, kw_only=True):
    """How training ended, without any free text."""

    reason: StopReason
    epoch: int | None
    errors: int | None
    basis: Basis
    evidence: None
    trigger: StopTrigger | None
    by: None
    why: None
    error: None
    has_model: bool
    best_epoch: int | None
    is_reason_unreliable: bool | None
    recorded_at: IsoTimestamp | None


class InputContribution(JsonStruct, frozen=True, kw_only=True):
    """`value` is the cell as read, or None if it was blank. `amount` is all that the input added to the total.

    In a multiplicative model, `factor` is exp(`amount`): what the input multiplied the prediction by.
    """

    column: str
    value: str | None
    weight: Decimal | None
    amount: Decimal
    note: ContributionNote | Literal["bias"] | None
    is_number: bool | None = None  # True if `value` is from a numeric column.
    factor: Decimal | None = None


class AppliedShift(AnonymousStamp, frozen=True, kw_only=True):
    """The shift in effect when a case was scored. `decision_at_previous` is the decision at `previous`."""

    threshold: Decimal
    previous: Decimal
    effective_on: IsoDate
    reason: None
    decision_at_previous: int


class DeclaredDecision(JsonStruct, frozen=True, kw_only=True):
    """Another system declared the day and any `time` of its decision. `disagrees` compares with the threshold."""

    time: IsoTimestamp | None
    disagrees: bool


class OutcomeSummary(AnonymousStamp, frozen=True, kw_only=True):
    """What a notice states for every task: the model, the day, and the `contributions` that sum exactly to `total`."""

    run: int
    model: str
    algorithm: str
    source: RunSource
    description: PublicRegistration | None
    consequence: str | None
    trained_by: None
    trained_at: IsoTimestamp
    stop: PublicStop | None
    label: str | None
    decided_on: IsoDate
    row: int
    contributions: list[InputContribution] | None
    contributions_unavailable: str | None
    total: Decimal | None
    declared: DeclaredDecision | None = None


class DecisionSummary(OutcomeSummary, frozen=True, kw_only=True):
    """One decision, which is 1 for a predicted positive.

    `total` is the score or its log-odds. `shift_changed_outcome` compares with the decision at `initial_threshold`.
    """

    scale: ScoreScale | None
    positive: str | None
    score: Decimal
    threshold: Decimal
    decision: int
    initial_threshold: Decimal | None
    shift: AppliedShift | None
    shift_changed_outcome: bool


class PredictionSummary(OutcomeSummary, frozen=True, kw_only=True):
    """The number that a regression predicted, or the name of the class that a multi-class run did.

    If `is_multiplicative`, `prediction` is the product of the contributions' factors and any `exposure`. With an
    `exposure_column` but no `exposure`, it is for one unit of exposure.
    """

    task: Literal["regression", "multiclass"]
    prediction: Decimal | str
    exposure: Decimal | None
    exposure_column: str | None
    is_multiplicative: bool


class Notice(JsonStruct, frozen=True, kw_only=True):
    """`erased_batch_count` batches of the model were erased, so any decision in them is missing from `decisions`."""

    document: Literal["notice"]
    format: int
    id: str
    ledger: LedgerInfo
    decisions: list[DecisionSummary | PredictionSummary]
    erased_batch_count: int


def build_notice(state: LedgerState, identifier: str, history: CaseHistory) -> Notice:
    """Return the notice for the `history` of the case `identifier`."""
    return Notice(
        document="notice",
        format=DOCUMENT_FORMAT,
        id=history.decisions[0].identifier if history.decisions else identifier,
        ledger=build_ledger_info(state),
        decisions=[
            (_build_decision(state, decision) if isinstance(decision, Decision) else _build_prediction(state, decision))
            for decision in history.decisions
        ],
        erased_batch_count=history.erased_batch_count,
    )


def _get_anonymous_stamp(entry: AnyEntry) -> _AnonymousStampFields:
    return {"entry": entry.number, "by": None, "recorded_at": to_iso_timestamp(entry.timestamp)}


def _build_public_registration(model: ModelState) -> PublicRegistration | None:
    if (body := model.registration) is None:
        return None
    return PublicRegistration(
        **_get_anonymous_stamp(model.registrations[-1]),
        model=body.model,
        owner=None,
        purpose=body.purpose,
        tier=body.tier,
        uses=list(body.uses),
        limitations=list(body.limitations),
        review_months=body.review_months,
        contact=body.contact,
    )


def _find_consequence(model: ModelState, entry_number: int) -> str | None:
    """Return the consequence that was registered at entry `entry_number`, or else the first one registered later."""
    entries = [entry for entry in model.registrations if entry.body.consequence]
    candidates = [entry for entry in entries if entry.number < entry_number] or entries[:1]
    return candidates[-1].body.consequence if candidates else None


def _build_public_stop(run: RunState) -> PublicStop | None:
    if (stop := build_stop(run)) is None:
        return None
    return PublicStop(
        reason=stop.reason,
        epoch=stop.epoch,
        errors=stop.errors,
        basis=stop.basis,
        evidence=None,
        trigger=stop.trigger,
        by=None,
        why=None,
        error=None,
        has_model=stop.has_model,
        best_epoch=stop.best_epoch,
        is_reason_unreliable=stop.is_reason_unreliable,
        recorded_at=stop.recorded_at,
    )


def _build_declaration(decision: Decision | Prediction) -> DeclaredDecision | None:
    if (declared := decision.declared) is None:
        return None
    return DeclaredDecision(
        time=to_iso_timestamp(declared.time.astimezone(UTC)) if declared.time else None,
        disagrees=isinstance(decision, Decision) and declared.is_positive != (decision.score > decision.threshold),
    )


def _build_outcome(state: LedgerState, decision: Decision | Prediction) -> OutcomeSummary:
    started, batch = decision.run.started, decision.batch
    label = started.body.data.label if started.body.data else None
    unavailable_reason = NO_TERMS_REASON if decision.is_model_applied else "not available for this decision"
    return OutcomeSummary(
        **_get_anonymous_stamp(batch),
        run=decision.run.number,
        model=started.body.model,
        algorithm=started.body.algorithm,
        source=started.body.source,
        description=_build_public_registration(state.get_model(started.body.model)),
        consequence=_find_consequence(state.get_model(started.body.model), batch.number),
        trained_by=None,
        trained_at=to_iso_timestamp(started.timestamp),
        stop=_build_public_stop(decision.run),
        label=label.column if label else None,
        decided_on=get_decision_basis(decision).day.isoformat(),
        declared=_build_declaration(decision),
        row=decision.row,
        contributions=_build_contributions(decision),
        contributions_unavailable=None if decision.contributions is not None else unavailable_reason,
        total=None if decision.total is None else normalize_decimal(decision.total),
    )


def _build_decision(state: LedgerState, decision: Decision) -> DecisionSummary:
    started = decision.run.started.body
    label = started.data.label if started.data else None
    initial_threshold, shift = decision.run.initial_threshold, _build_applied_shift(decision)
    is_changed = initial_threshold is not None and (decision.score > initial_threshold) != (
        decision.score > decision.threshold
    )
    return DecisionSummary(
        **asdict(_build_outcome(state, decision)),
        scale=started.scale,
        positive=label.classes[-1] if label and label.classes else None,
        score=normalize_decimal(decision.score),
        threshold=decision.threshold,
        decision=int(decision.is_predicted_positive),
        initial_threshold=initial_threshold,
        shift=shift,
        shift_changed_outcome=shift is not None and is_changed,
    )


def _build_prediction(state: LedgerState, prediction: Prediction) -> PredictionSummary:
    value, data = prediction.value, prediction.run.started.body.data
    return PredictionSummary(
        **asdict(_build_outcome(state, prediction)),
        task="multiclass" if isinstance(value, str) else "regression",
        prediction=value if isinstance(value, str) else normalize_decimal(value),
        exposure=None if prediction.exposure is None else normalize_decimal(prediction.exposure),
        exposure_column=data.exposure_column if data else None,
        is_multiplicative=prediction.is_multiplicative,
    )


def _build_contributions(decision: Decision | Prediction) -> list[InputContribution] | None:
    if decision.contributions is None:
        return None
    data = decision.run.started.body.data
    numeric_columns = {column.name for column in data.columns if column.kind in ("number", "float")} if data else set()
    contributions = [
        InputContribution(
            column=contribution.column,
            value=contribution.value,
            weight=None if contribution.weight is None else normalize_decimal(contribution.weight),
            amount=normalize_decimal(contribution.amount),
            note=contribution.note,
            is_number=contribution.column in numeric_columns or None,
        )
        for contribution in decision.contributions
    ]
    if decision.bias is not None:
        bias = normalize_decimal(decision.bias)
        contributions.append(InputContribution(column="bias", value=None, weight=bias, amount=bias, note="bias"))
    if isinstance(decision, Prediction) and decision.is_multiplicative:
        return [copy.replace(term, factor=_FACTOR_CONTEXT.exp(term.amount)) for term in contributions]
    return contributions


def _build_applied_shift(decision: Decision) -> AppliedShift | None:
    """Return the shift that the batch of `decision` references: a later or backdated one never alters a decision."""
    for shift in decision.run.list_entries(ThresholdShifted):
        if shift.number == get_decision_basis(decision).shift:
            return AppliedShift(
                **_get_anonymous_stamp(shift),
                threshold=shift.body.threshold,
                previous=shift.body.previous,
                effective_on=shift.body.effective_on.isoformat(),
                reason=None,
                decision_at_previous=int(decision.score > shift.body.previous),
            )
    return None
