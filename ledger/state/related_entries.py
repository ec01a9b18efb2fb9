"""The ledger-scoped entries that concern one run, for its log and its bundle."""

from collections.abc import Iterator

from ledger.core.normalization import normalize_text
from ledger.schema.entry import AnyEntry
from ledger.schema.governance_entries import FindingOpened, FlagWaived, ModelDeployed, ModelRetired
from ledger.state.attachments import list_run_attachments
from ledger.state.ledger_state import LedgerState
from ledger.state.run_state import RunState, filter_entries, get_precedence


def list_related_entries(state: LedgerState, run: RunState) -> list[AnyEntry]:
    """Return the deployments, retirements, findings, waivers and model attachments of `run`, in log order.

    Voided entries are included, with their voids. So are the closures and amendments of the findings, and the
    subject erasures that changed `run`.
    """
    findings = {entry.body.finding for entry in state.list_entries(FindingOpened) if entry.body.run == run.number}
    numbers = {
        entry.number
        for entry in state.ledger_entries
        if (isinstance(entry.body, ModelDeployed | FlagWaived) and entry.body.run == run.number)
        or getattr(entry.body, "finding", None) in findings
    }
    numbers.update(_iter_retirement_numbers(state, run))
    numbers.update(erasure.number for erasure in run.subject_erasures)
    for attachment in list_run_attachments(state, run):
        numbers.update(entry.number for entry in (attachment.entry, attachment.erasure) if entry)
    numbers |= {void.number for target, void in state.voids.items() if target in numbers}
    return [entry for entry in state.ledger_entries if entry.number in numbers]


def _iter_retirement_numbers(state: LedgerState, run: RunState) -> Iterator[int]:
    """Yield the number of each retirement that ends a deployment of `run`, or would end one if it were not voided."""
    model = state.get_model(run.started.body.model)
    for retirement in filter_entries(state.ledger_entries, ModelRetired):
        if normalize_text(retirement.body.model) == normalize_text(model.name):
            earlier_changes = (entry for entry in model.changes if get_precedence(entry) < get_precedence(retirement))
            previous = max(earlier_changes, key=get_precedence, default=None)
            if previous and isinstance(previous.body, ModelDeployed) and previous.body.run == run.number:
                yield retirement.number
