"""Which entries can be voided, when and by whom. The `void` command and `verify` share these rules."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from typing import Literal, NamedTuple

from ledger.core.normalization import normalize_person_name, normalize_text
from ledger.schema.body import get_kind
from ledger.schema.correction_entries import EntryVoided, FileAttached
from ledger.schema.entry import AnyEntry, Entry
from ledger.schema.governance_entries import FindingOpened, FlagWaived, ModelDeployed, ModelRetired
from ledger.schema.monitoring_entries import OutcomesRecorded
from ledger.schema.run_entries import (
    BatchScored,
    CasesDecided,
    RunEvaluated,
    RunReviewed,
    ShiftProposed,
    ThresholdShifted,
)

type VoidViolation = Literal["not_voidable", "has_taken_effect", "not_independent"]

_MEASUREMENT_KINDS = (get_kind(RunEvaluated), get_kind(OutcomesRecorded))
VOIDABLE_TYPES = (
    RunEvaluated,
    OutcomesRecorded,
    FlagWaived,
    FileAttached,
    ThresholdShifted,
    ShiftProposed,
    ModelDeployed,
    ModelRetired,
)
TRACKED_TYPES = frozenset({*VOIDABLE_TYPES, RunReviewed, BatchScored, CasesDecided, FindingOpened})


class VoidTarget(NamedTuple):
    """An entry that is not voided yet. `effective_on` is the first date on which it can no longer be voided."""

    kind: str
    run: int
    actor: str
    effective_on: date | None


@dataclass(slots=True)
class VoidIndex:
    """The subset of a log that decides whether a void is valid.

    Attributes:
        targets: The entries of a voidable kind that are not voided, by entry number.
        governed_runs: The runs that an approval or a finding has named.
        deployments: The entry numbers of each run's deployments, by run number.
    """

    targets: dict[int, VoidTarget] = field(default_factory=dict)
    governed_runs: set[int] = field(default_factory=set)
    deployments: dict[int, list[int]] = field(default_factory=dict)

    def add_entry(self, entry: AnyEntry) -> None:
        """Index `entry`, which is the next one in log order whose body is one of `TRACKED_TYPES`."""
        body = entry.body
        if isinstance(body, VOIDABLE_TYPES):
            effective_on = getattr(body, "effective_on", None)
            self.targets[entry.number] = VoidTarget(entry.kind, entry.run, entry.actor, effective_on)
            if isinstance(body, ModelDeployed):
                self.deployments.setdefault(body.run, []).append(entry.number)
            elif isinstance(body, ThresholdShifted) and (proposal := self.targets.get(body.proposal or 0)):
                self.targets[body.proposal or 0] = proposal._replace(effective_on=date.min)
        elif isinstance(body, BatchScored | CasesDecided):
            # A shift that decided a batch has taken effect, even if the clock is later set back.
            if body.shift and (target := self.targets.get(body.shift)):
                self.targets[body.shift] = target._replace(effective_on=date.min)
        elif isinstance(body, RunReviewed) and body.approved:
            self.governed_runs.add(entry.run)
        elif isinstance(body, FindingOpened) and body.run:
            self.governed_runs.add(body.run)

    def is_watched(self, run: int) -> bool:
        """Return whether `run` has ever had an approval, a finding, or a deployment that is not voided."""
        return run in self.governed_runs or any(number in self.targets for number in self.deployments.get(run, ()))

    def find_violation(self, number: int, actor: str, day: date, authors: Iterable[str]) -> VoidViolation | None:
        """Return why `actor` cannot void entry `number` on `day`. `authors` trained or shifted that entry's run."""
        if (target := self.targets.get(number)) is None:
            return "not_voidable"
        if target.effective_on is not None and target.effective_on <= day:
            return "has_taken_effect"
        if target.kind in _MEASUREMENT_KINDS and self.is_watched(target.run):
            is_involved = normalize_person_name(actor) in map(normalize_person_name, (target.actor, *authors))
            return "not_independent" if is_involved else None
        return None


def get_required_role(entry: Entry[EntryVoided]) -> Literal["validator"] | None:
    """Return the role that `entry` needs in a ledger with roles. Actors need none to void their own entries."""
    return None if normalize_text(entry.actor) == normalize_text(entry.body.target_actor) else "validator"
