"""The outcomes of the governance commands that are not part of any document."""

from datetime import date
from decimal import Decimal

from msgspec.structs import asdict

from ledger.documents.common import Stamp, convert_entry, get_stamp_fields
from ledger.documents.flag_summaries import FlagSummary, Waiver
from ledger.documents.json_struct import IsoDate, JsonStruct, convert_stored
from ledger.documents.model_inventory import Deployment, FindingSummary
from ledger.documents.run_summary import Review
from ledger.documents.threshold_shifts import Shift
from ledger.schema.entry import AnyEntry, Entry
from ledger.schema.governance_entries import FindingAmended, FindingClosed, Severity
from ledger.state.findings import Finding
from ledger.state.ledger_state import LedgerState
lazy from ledger.documents.record import Record


class ReviewOutcome(Review, frozen=True, kw_only=True):
    """A review of `run`, with the run's open `flags` and `findings` after it.

    `adopted_shifts` are the proposals that it adopted, and `proposed_shifts` those that are still pending.
    """

    run: int
    in_use: bool
    flags: list[FlagSummary]
    findings: list[FindingSummary]
    adopted_shifts: list[Shift]
    proposed_shifts: list[Shift]


class DeploymentOutcome(Deployment, frozen=True, kw_only=True):
    """A deployment, with the open `findings` on its run, its model or the whole ledger."""

    findings: list[FindingSummary]


class FindingClosure(Stamp, frozen=True, kw_only=True):
    """`shares_account` is true if the closure raises `approver_shares_account`."""

    finding: int
    reason: str
    shares_account: bool


class FindingAmendmentOutcome(FindingClosure, frozen=True, kw_only=True):
    """An amendment, with the finding's values after it."""

    severity: Severity
    owner: str
    due_on: IsoDate


class WaiverOutcome(Waiver, frozen=True, kw_only=True):
    """`expires_on` is before `requested_expires_on` if the policy capped it. It left open or raised the `flags`."""

    requested_expires_on: IsoDate
    flags: list[FlagSummary]


class PolicyLimits(JsonStruct, frozen=True, kw_only=True):
    drift_psi: Decimal
    disparity_ratio: Decimal
    overlap_share: Decimal
    backdating_days: int
    shifts_per_90_days: int
    runs_per_test_set: int
    replay_days: int
    review_months: int
    max_waiver_days: int
    monitoring_days: int


class PolicyStatus(JsonStruct, frozen=True, kw_only=True):
    """`changed` is the entry that the call recorded, or None if it only read the policy."""

    policy: PolicyLimits
    changed: Stamp | None


def _list_open_findings(record: Record) -> list[FindingSummary]:
    return [finding for finding in record.findings if finding.status == "open"]


def build_review_outcome(entry: AnyEntry, record: Record) -> ReviewOutcome:
    """Return the outcome of the review `entry`, from a `record` of its run that was built after it."""
    index = [review.entry for review in record.reviews].index(entry.number)
    previous_number = record.reviews[index - 1].entry if index else 0
    return ReviewOutcome(
        **asdict(record.reviews[index]),
        run=entry.run,
        in_use=record.in_use,
        flags=record.flags,
        findings=_list_open_findings(record),
        adopted_shifts=[
            shift
            for shift in record.threshold_shifts
            if shift.proposal and previous_number < shift.entry < entry.number
        ],
        proposed_shifts=record.proposed_shifts,
    )


def build_deployment_outcome(entry: AnyEntry, record: Record) -> DeploymentOutcome:
    return DeploymentOutcome(**asdict(convert_entry(entry, Deployment)), findings=_list_open_findings(record))


def build_policy_status(state: LedgerState, change: AnyEntry | None) -> PolicyStatus:
    return PolicyStatus(
        policy=convert_stored(state.policy, PolicyLimits), changed=Stamp(**get_stamp_fields(change)) if change else None
    )


def build_finding_closure(entry: Entry[FindingClosed | FindingAmended], shares_account: bool) -> FindingClosure:
    body = entry.body
    return FindingClosure(
        **get_stamp_fields(entry), finding=body.finding, reason=body.reason, shares_account=shares_account
    )


def build_amendment_outcome(
    entry: Entry[FindingAmended], finding: Finding, shares_account: bool
) -> FindingAmendmentOutcome:
    return FindingAmendmentOutcome(
        **asdict(build_finding_closure(entry, shares_account)),
        severity=finding.severity,
        owner=finding.owner,
        due_on=finding.due_on.isoformat(),
    )


def build_waiver_outcome(entry: AnyEntry, requested_expiry: date, flags: list[FlagSummary]) -> WaiverOutcome:
    return WaiverOutcome(
        **asdict(convert_entry(entry, Waiver)), requested_expires_on=requested_expiry.isoformat(), flags=flags
    )
