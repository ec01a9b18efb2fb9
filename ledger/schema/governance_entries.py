"""The bodies of ledger-scoped entries: settings, keys, the model inventory and oversight."""

import operator
from datetime import date, datetime
from decimal import Decimal
from typing import Literal, get_args

from msgspec import Struct

from ledger.schema.body import Body

type Severity = Literal["low", "medium", "high", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity.__value__)

type LimitOperator = Literal[">=", "<=", ">", "<"]
RATE_METRICS = ("accuracy", "precision", "recall", "fpr", "f1", "auc", "average_precision", "ks")
LIMIT_METRICS = (*RATE_METRICS, "rmse", "mae", "actual_to_expected")
_COMPARISONS = frozendict({">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt})


class Policy(Struct, frozen=True, kw_only=True):
    """The limits of the flag rules. Raising one loosens the policy. Every field is stored, even at its default."""

    drift_psi: Decimal = Decimal("0.2")
    disparity_ratio: Decimal = Decimal("1.25")
    overlap_share: Decimal = Decimal(0)
    backdating_days: int = 0
    shifts_per_90_days: int = 2
    runs_per_test_set: int = 5
    replay_days: int = 365
    review_months: int = 12
    max_waiver_days: int = 366
    monitoring_days: int = 92


class MetricLimit(Struct, frozen=True):
    """A requirement on one of `LIMIT_METRICS` in every period of use, such as recall >= 0.6."""

    metric: str
    operator: LimitOperator
    bound: Decimal

    def __str__(self) -> str:
        return f"{self.metric}{self.operator}{self.bound:f}"

    def is_met_by(self, value: float) -> bool:
        return bool(_COMPARISONS[self.operator](value, float(self.bound)))

    def implies(self, other: MetricLimit) -> bool:
        """Return whether every value that meets this limit meets `other`."""
        is_comparable = (self.metric, self.operator[0]) == (other.metric, other.operator[0])
        return is_comparable and (
            other.is_met_by(float(self.bound)) or (self.bound, self.operator) == (other.bound, other.operator)
        )


class LedgerCreated(Body, frozen=True, kw_only=True, tag="ledger_created"):
    origin: str
    name: str
    timezone: str
    fiscal_year_start: int
    policy: Policy


class KeyPublished(Body, frozen=True, kw_only=True, tag="key_published"):
    """The actor's verifier `key` from this entry on. The entry is signed with it."""

    key: str


class LedgerRestored(Body, frozen=True, kw_only=True, tag="ledger_restored"):
    """Records that this log does not extend the tree head (`size`, `root`) that the actor's machine had cached.

    `reason` is None if the cached ledger was missing and this one was created at its address.
    """

    size: int
    root: str
    reason: str | None = None


class ModelRegistered(Body, frozen=True, kw_only=True, tag="model_registered"):
    """The complete description of `model`. A later registration replaces it."""

    model: str
    owner: str
    purpose: str
    tier: str | None = None
    uses: tuple[str, ...] = ()
    limitations: tuple[str, ...] = ()
    review_months: int | None = None
    limits: tuple[MetricLimit, ...] = ()
    contact: str | None = None
    consequence: str | None = None


class ModelDeployed(Body, frozen=True, kw_only=True, tag="deployed"):
    """`approval` is the review's entry number; without one, `reason` justifies the deployment."""

    model: str
    run: int
    effective_on: date
    approval: int | None = None
    reason: str | None = None


class ModelRetired(Body, frozen=True, kw_only=True, tag="retired"):
    model: str
    effective_on: date
    reason: str


class FindingOpened(Body, frozen=True, kw_only=True, tag="finding_opened"):
    finding: int
    title: str
    severity: Severity
    owner: str
    due_on: date
    run: int | None = None
    model: str | None = None


class FindingAmended(Body, frozen=True, kw_only=True, tag="finding_amended"):
    """A correction of an open finding. A field that is None keeps its value."""

    finding: int
    reason: str
    severity: Severity | None = None
    owner: str | None = None
    due_on: date | None = None


class FindingClosed(Body, frozen=True, kw_only=True, tag="finding_closed"):
    finding: int
    reason: str


class FlagWaived(Body, frozen=True, kw_only=True, tag="waived"):
    """A waiver through `expires_on`, inclusive. It covers the flag as already raised: a later cause raises it again."""

    code: str
    reason: str
    expires_on: date
    run: int | None = None


class PolicySet(Body, frozen=True, kw_only=True, tag="policy_set"):
    policy: Policy
    reason: str


class ReportIssued(Body, frozen=True, kw_only=True, tag="report_issued"):
    """A report that was built from the first `size` entries. Blob role: report, its JSON.

    `pages` are the digests of its HTML in each language, so that a saved page verifies after the layout changes.
    """

    period: str
    starts_on: date
    ends_on: date
    as_of: datetime
    size: int
    root: str
    verified: bool
    pages: tuple[str, ...]
