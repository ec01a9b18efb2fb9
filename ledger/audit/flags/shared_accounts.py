"""The closures, amendments, voids and role grants that came from an involved OS account under another name."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ledger.audit.flags.context import FlagContext
from ledger.schema.entry import AnyEntry
from ledger.schema.lifecycle_entries import RunStarted
from ledger.schema.role_entries import RoleGranted, RoleRevoked
from ledger.schema.run_entries import RunEvaluated, ThresholdShifted
from ledger.state.findings import Finding
from ledger.state.independence import find_same_account, is_same_person
from ledger.state.ledger_state import LedgerState


class SharedAccount(NamedTuple):
    """`entry` came from the OS account and host of `involved`, which another actor recorded."""

    entry: AnyEntry
    involved: AnyEntry
    run: int | None


def find_alias(entry: AnyEntry, involved: Iterable[AnyEntry]) -> AnyEntry | None:
    """Return the first of `involved` that came from the OS account and host of `entry`, under another name."""
    return find_same_account(entry, (other for other in involved if not is_same_person(other.actor, entry.actor)))


def iter_shared_accounts(context: FlagContext) -> Iterator[SharedAccount]:
    """Yield each such entry while its effect lasts, and at least for the lifetime of an event."""
    for finding in context.state.findings.values():
        yield from iter_unconfirmed_clearances(context.state, finding)
    yield from _iter_voids(context)
    yield from _iter_role_grants(context)


def iter_unconfirmed_clearances(state: LedgerState, finding: Finding) -> Iterator[SharedAccount]:
    """Yield the closures and amendments of `finding` from an involved account that no independent closure followed."""

    def find_involved(entry: AnyEntry) -> AnyEntry | None:
        if is_same_person(entry.actor, finding.opened.actor) and find_same_account(entry, [finding.opened]):
            return None
        authors = state.list_finding_authors(finding.opened.body, entry.number)
        return find_alias(entry, [*authors, *state.list_first_entries(finding.list_owners(entry.number))])

    closure = finding.closed if finding.closed and not find_involved(finding.closed) else None
    for entry in finding.clearances:
        if (not closure or find_same_account(closure, [entry])) and (involved := find_involved(entry)):
            yield SharedAccount(entry, involved, finding.opened.body.run)


def _iter_voids(context: FlagContext) -> Iterator[SharedAccount]:
    state = context.state
    for void in state.voids.values():
        if (target := state.find_entry(void.body.target)) is None:
            continue
        run_number = target.run or getattr(target.body, "run", None)
        involved = [target]
        if isinstance(target.body, RunEvaluated) and (run := state.runs.get(target.run)):
            involved += [entry for entry in run.list_author_entries() if entry.number < void.number]
        if (alias := find_alias(void, involved)) and (
            context.is_recent(void) or any(run.number == run_number for run in context.monitored_runs)
        ):
            yield SharedAccount(void, alias, run_number)


def _iter_role_grants(context: FlagContext) -> Iterator[SharedAccount]:
    """The involved entries are the grantee's, and those that trained or shifted a run."""
    state = context.state
    if not (grants := state.list_entries(RoleGranted)):
        return
    changes = [*grants, *state.list_entries(RoleRevoked)]
    authors = [entry for entry in state.first_entries if isinstance(entry.body, RunStarted | ThresholdShifted)]
    for grant in grants:
        name, role = grant.body.name, grant.body.role
        is_in_effect = not any(
            change.number > grant.number
            and isinstance(change.body, RoleGranted | RoleRevoked)
            and change.body.role == role
            and is_same_person(change.body.name, name)
            for change in changes
        )
        alias = find_alias(grant, [*authors, *state.list_first_entries([name])])
        if alias and (is_in_effect or context.is_recent(grant)):
            yield SharedAccount(grant, alias, None)
