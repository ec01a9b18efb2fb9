"""Models, their deployment periods, and findings."""

from copy import replace
from datetime import date
from decimal import Decimal
from itertools import zip_longest
from typing import Literal

from msgspec.structs import asdict

from ledger.audit.verified_view import VerifiedView
from ledger.core.normalization import normalize_text
from ledger.documents.common import LedgerInfo, Stamp, build_ledger_info, convert_entry, get_stamp_fields
from ledger.documents.json_struct import IsoDate, JsonStruct
from ledger.documents.run_summary import Approval, build_approval
from ledger.errors import InputError
from ledger.schema.governance_entries import LimitOperator, ModelDeployed, ModelRetired, Severity
from ledger.state.findings import Finding
from ledger.state.ledger_state import LedgerState, ModelState


class LimitInfo(JsonStruct, frozen=True, kw_only=True):
    """A registered requirement on a metric, such as recall >= 0.6."""

    metric: str
    operator: LimitOperator
    bound: Decimal


class Registration(Stamp, frozen=True, kw_only=True):
    model: str
    owner: str
    purpose: str
    tier: str | None
    uses: list[str]
    limitations: list[str]
    review_months: int | None
    limits: list[LimitInfo] | None = None
    contact: str | None = None
    consequence: str | None = None


class Deployment(Stamp, frozen=True, kw_only=True):
    """`approval` is the entry number of the review. Without one, `reason` says why the run was deployed anyway."""

    model: str
    run: int
    effective_on: IsoDate
    approval: int | None
    reason: str | None


class Retirement(Stamp, frozen=True, kw_only=True):
    model: str
    effective_on: IsoDate
    reason: str


class DeploymentPeriod(Deployment, frozen=True, kw_only=True):
    """`until` is the effective date of the next change, and `ended_by` the kind of its entry."""

    days_backdated: int
    until: IsoDate | None
    ended_by: str | None
    retired_because: str | None


class ModelSummary(JsonStruct, frozen=True, kw_only=True):
    """The run that a model had deployed on one date, with its threshold and its approval."""

    model: str
    run: int | None
    algorithm: str | None
    threshold: Decimal | None
    approval: Approval | None
    deployment: Deployment | None
    description: Registration | None


class ModelStatus(ModelSummary, frozen=True, kw_only=True):
    as_of: IsoDate
    ledger: LedgerInfo
    use: list[DeploymentPeriod]


class ModelList(JsonStruct, frozen=True, kw_only=True):
    models: list[ModelSummary]


class FindingOpening(Stamp, frozen=True, kw_only=True):
    finding: int
    title: str
    severity: Severity
    owner: str
    due_on: IsoDate
    run: int | None
    model: str | None


class FindingResolution(Stamp, frozen=True, kw_only=True):
    reason: str


class FindingAmendment(FindingResolution, frozen=True, kw_only=True):
    """The values that an amendment replaced. A value that it kept is None."""

    previous_severity: Severity | None
    previous_owner: str | None
    previous_due_on: IsoDate | None


class FindingSummary(FindingOpening, frozen=True, kw_only=True):
    """`severity`, `owner` and `due_on` are as amended. `invalid_closure`, by an owner or trainer, has no effect."""

    status: Literal["open", "closed"]
    age_days: int
    overdue: bool
    closed: FindingResolution | None
    amendments: list[FindingAmendment] | None = None
    invalid_closure: FindingResolution | None = None


class FindingList(JsonStruct, frozen=True, kw_only=True):
    findings: list[FindingSummary]


def build_registration(model: ModelState) -> Registration | None:
    return convert_entry(model.registrations[-1], Registration) if model.registrations else None


def build_deployment_periods(state: LedgerState, model: ModelState) -> list[DeploymentPeriod]:
    """Return one period for each deployment of `model`, in order of precedence."""
    changes = model.list_ordered_changes()
    return [
        DeploymentPeriod(
            **asdict(convert_entry(change, Deployment)),
            days_backdated=state.count_backdated_days(change),
            until=successor.body.effective_on.isoformat() if successor else None,
            ended_by=successor.kind if successor else None,
            retired_because=successor.body.reason if successor and isinstance(successor.body, ModelRetired) else None,
        )
        for change, successor in zip_longest(changes, changes[1:])
        if isinstance(change.body, ModelDeployed)
    ]


def build_model_summary(state: LedgerState, name: str, as_of: date) -> ModelSummary:
    model = state.get_model(name)
    deployment = model.get_effective_deployment(as_of)
    run = state.get_run(deployment.body.run) if deployment else None
    return ModelSummary(
        model=model.name,
        run=run.number if run else None,
        algorithm=run.started.body.algorithm if run else None,
        threshold=run.get_effective_threshold(as_of) if run else None,
        approval=build_approval(state, run, as_of, stale_as_of=as_of) if run else None,
        deployment=convert_entry(deployment, Deployment) if deployment else None,
        description=build_registration(model),
    )


def build_model_status(view: VerifiedView, name: str, as_of: date | None = None) -> ModelStatus:
    """Return the status of the model `name` on `as_of`, by default today. Raises `InputError` for an unknown name."""
    state, key = view.state, normalize_text(name)
    if key not in state.models and all(normalize_text(run.started.body.model) != key for run in state.runs.values()):
        raise InputError(
            f'There is no model "{name[:80]}" in this ledger. `trainledger model list` lists them.', parameter="name"
        )
    model = state.get_model(name)
    dated_state = state.build_state_as_of(as_of, include_backdated=True) if as_of else state
    as_of = as_of or view.today
    return ModelStatus(
        **asdict(build_model_summary(dated_state, model.name, as_of)),
        as_of=as_of.isoformat(),
        ledger=build_ledger_info(state),
        use=build_deployment_periods(state, model),
    )


def build_model_list(view: VerifiedView) -> ModelList:
    return ModelList(models=[build_model_summary(view.state, name, view.today) for name in sorted(view.state.models)])


def build_finding_summary(state: LedgerState, finding: Finding, as_of: date) -> FindingSummary:
    """Return `finding` with its age on `as_of`, or on the date when it was closed."""
    opened, closed = finding.opened, finding.closed
    end_date = state.to_local_date(closed.timestamp) if closed else as_of
    opening = convert_entry(opened, FindingOpening)
    return FindingSummary(
        **asdict(replace(opening, severity=finding.severity, owner=finding.owner, due_on=finding.due_on.isoformat())),
        status="closed" if closed else "open",
        age_days=(end_date - state.to_local_date(opened.timestamp)).days,
        overdue=not closed and finding.due_on < as_of,
        closed=convert_entry(closed, FindingResolution) if closed else None,
        amendments=_list_amendments(finding) or None,
        invalid_closure=convert_entry(finding.invalid_closure, FindingResolution) if finding.invalid_closure else None,
    )


def _list_amendments(finding: Finding) -> list[FindingAmendment]:
    opened, amendments = finding.opened.body, []
    severity, owner, due_on = opened.severity, opened.owner, opened.due_on
    for entry in finding.amendments:
        body = entry.body
        amendments.append(
            FindingAmendment(
                **get_stamp_fields(entry),
                reason=body.reason,
                previous_severity=severity if body.severity else None,
                previous_owner=owner if body.owner else None,
                previous_due_on=due_on.isoformat() if body.due_on else None,
            )
        )
        severity, owner, due_on = body.severity or severity, body.owner or owner, body.due_on or due_on
    return amendments


def build_finding_list(view: VerifiedView) -> FindingList:
    state = view.state
    return FindingList(
        findings=[build_finding_summary(state, finding, view.today) for finding in state.findings.values()]
    )
