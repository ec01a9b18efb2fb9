"""Findings with their amendments and closures, and who may close or relax one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import date
from typing import cast

from ledger.core.normalization import normalize_text
from ledger.schema.entry import AnyEntry, Entry
from ledger.schema.governance_entries import SEVERITIES, FindingAmended, FindingClosed, FindingOpened, Severity
from ledger.state.independence import find_same_person, is_same_person
from ledger.state.run_state import RunState

# Returns the entries, numbered below the second argument, that trained or shifted a run that the finding is about.
type AuthorLookup = Callable[[FindingOpened, int], list[AnyEntry]]


@dataclass
class Finding:
    """`severity`, `owner` and `due_on` are the values after every valid amendment.

    Attributes:
        closed: The latest valid closure.
        invalid_closure: The latest closure by an owner or a trainer. Format 1 accepted those; they close nothing.
        clearances: The valid closures and the amendments that relax the finding, in log order.
    """

    opened: Entry[FindingOpened]
    severity: Severity
    owner: str
    due_on: date
    amendments: list[Entry[FindingAmended]] = field(default_factory=list)
    closed: Entry[FindingClosed] | None = None
    invalid_closure: Entry[FindingClosed] | None = None
    clearances: list[AnyEntry] = field(default_factory=list)

    def applies_to(self, run: RunState) -> bool:
        """Return whether the finding is about `run`, its model or the whole ledger."""
        body = self.opened.body
        if body.run is not None:
            return body.run == run.number
        return body.model is None or normalize_text(body.model) == normalize_text(run.started.body.model)

    def list_owners(self, before: int) -> list[str]:
        """Return everyone who owned the finding before entry `before`, because a reassignment frees nobody."""
        amended_owners = (entry.body.owner for entry in self.amendments if entry.number < before)
        return [self.opened.body.owner, *filter(None, amended_owners)]

    def is_relaxed_by(self, amendment: FindingAmended) -> bool:
        """Return whether `amendment` lowers the severity, postpones the due date or changes the owner."""
        return (
            SEVERITIES.index(amendment.severity or self.severity) < SEVERITIES.index(self.severity)
            or (amendment.due_on or self.due_on) > self.due_on
            or not is_same_person(amendment.owner or self.owner, self.owner)
        )

    def can_be_cleared_by(self, actor: str, entry_number: int, list_authors: AuthorLookup) -> bool:
        """Return whether `actor` may close or relax the finding in entry `entry_number`."""
        return is_same_person(actor, self.opened.actor) or not (
            any(is_same_person(actor, owner) for owner in self.list_owners(entry_number))
            or find_same_person(actor, list_authors(self.opened.body, entry_number))
        )


def build_findings(entries: Iterable[AnyEntry], list_authors: AuthorLookup) -> dict[int, Finding]:
    """Return the findings in the ledger-scoped `entries`, by finding number."""
    findings: dict[int, Finding] = {}
    for entry in entries:
        body = entry.body
        if isinstance(body, FindingOpened):
            findings[body.finding] = Finding(
                cast("Entry[FindingOpened]", entry), body.severity, body.owner, body.due_on
            )
        elif isinstance(body, FindingClosed | FindingAmended) and (finding := findings.get(body.finding)):
            is_allowed = finding.can_be_cleared_by(entry.actor, entry.number, list_authors)
            if isinstance(body, FindingAmended):
                _apply_amendment(finding, cast("Entry[FindingAmended]", entry), may_relax=is_allowed)
            elif is_allowed:
                finding.closed = cast("Entry[FindingClosed]", entry)
                finding.clearances.append(entry)
            else:
                finding.invalid_closure = cast("Entry[FindingClosed]", entry)
    return findings


def _apply_amendment(finding: Finding, entry: Entry[FindingAmended], *, may_relax: bool) -> None:
    body = entry.body
    if finding.is_relaxed_by(body):
        if not may_relax:
            return
        finding.clearances.append(entry)
    finding.amendments.append(entry)
    finding.severity, finding.owner = body.severity or finding.severity, body.owner or finding.owner
    finding.due_on = body.due_on or finding.due_on
