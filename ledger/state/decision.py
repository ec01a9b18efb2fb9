"""One recorded decision on one case, with the terms of its score."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Literal

from ledger.schema.entry import Entry
from ledger.schema.run_entries import Decisions, DeclaredPeriod
from ledger.state.run_state import RunState

type ContributionNote = Literal["median", "unseen", "standardized", "rounding"]


@dataclass(frozen=True)
class Contribution:
    """The `amount` that `column` added to the sum. `value` is the cell as it was read, or None if it was blank."""

    column: str
    value: str | None
    amount: Decimal
    weight: Decimal | None = None
    note: ContributionNote | None = None


@dataclass(frozen=True)
class Declaration:
    """What another system declared about one decision. `time` is None if it gave only the day of `period`."""

    period: DeclaredPeriod
    time: datetime | None
    is_positive: bool | None


@dataclass(frozen=True)
class Decision:
    """`contributions` and `bias` sum exactly to `total`, which is `score`, or its log-odds for a probability."""

    identifier: str
    run: RunState
    batch: Entry[Decisions]
    row: int
    score: Decimal
    threshold: Decimal
    contributions: tuple[Contribution, ...] | None
    bias: Decimal | None
    total: Decimal | None
    declared: Declaration | None = None
    is_model_applied: bool = True  # False if the model is unavailable, or does not give the recorded output.

    @property
    def is_predicted_positive(self) -> bool:
        """The decision as it was made, which another system may have made against `threshold`."""
        return bool(self.declared.is_positive) if self.declared else self.score > self.threshold


@dataclass(frozen=True)
class Prediction:
    """The `value` that a regression predicted for one case, or the class that a multi-class run did.

    `contributions` and `bias` sum exactly to `total`. For a regression, that is `value` per unit of any `exposure`, or
    its logarithm if `is_multiplicative`. For a class, it is the score of that class.
    """

    identifier: str
    run: RunState
    batch: Entry[Decisions]
    row: int
    value: Decimal | str
    contributions: tuple[Contribution, ...] | None
    bias: Decimal | None
    total: Decimal | None
    exposure: Decimal | None = None
    is_multiplicative: bool = False
    declared: Declaration | None = None
    is_model_applied: bool = True  # False if the model is unavailable, or does not give the recorded output.


def get_decision_basis(decision: Decision | Prediction) -> DeclaredPeriod | Decisions:
    """Return the part of the entry of `decision` that has its `day` and its `shift`."""
    return decision.declared.period if decision.declared else decision.batch.body


@dataclass(frozen=True)
class CaseHistory:
    """One model's `decisions` on a case, oldest first, and how many of its batches were erased and so not searched."""

    decisions: list[Decision | Prediction]
    erased_batch_count: int
