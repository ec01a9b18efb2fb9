"""`model list` and `model show`: reads whose cost does not depend on the runs that were never deployed."""

from ledger.actions.scoped_reads import find_model_runs
from ledger.actions.session import Session, read_state
from ledger.audit.verified_view import VerifiedView
from ledger.schema.governance_entries import ModelDeployed
from ledger.state.ledger_state import LedgerState
from ledger.store.reader import LogReader


def read_inventory_view(session: Session, model: str | None = None) -> VerifiedView:
    """Return a view of every run that a deployment names, and of the latest run of `model`, which shows it exists."""

    def read_inventory_state(log: LogReader) -> LedgerState:
        bodies = (entry.body for entry in read_state(log).ledger_entries)
        deployed_runs = {body.run for body in bodies if isinstance(body, ModelDeployed)}
        return read_state(log, *deployed_runs, *([] if model is None else find_model_runs(log, model)[-1:]))

    return session.read_partial_view(read_inventory_state)
