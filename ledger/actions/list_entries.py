"""`log`: the entries of the ledger or of one run."""

from collections.abc import Iterable
from operator import attrgetter

from ledger.actions.session import Session
from ledger.core.arguments import validate_int
from ledger.schema.entry import AnyEntry
from ledger.state.ledger_state import LedgerState
from ledger.state.related_entries import list_related_entries
from ledger.state.run_state import Voids


def read_entries(session: Session, run_number: int | None, last: int | None) -> tuple[list[AnyEntry], Voids]:
    """Return the entries of and about `run_number`, or all if it is None, and their voids.

    `last` keeps only that many of the newest entries.
    """
    if run_number is None:
        state = session.read_complete_state()
        entries = state.entries
    else:
        state = session.read_view(run_number).state
        entries = list_run_entries(state, run_number)
    return entries if last is None else entries[-validate_int(last, "last") :], state.voids


def list_run_entries(state: LedgerState, run_number: int) -> list[AnyEntry]:
    """Return the entries of and about `run_number`, in log order."""
    run = state.get_run(run_number)
    return sorted([*run.entries, *list_related_entries(state, run)], key=attrgetter("number"))


def read_numbered_entries(session: Session, state: LedgerState, numbers: Iterable[int]) -> list[AnyEntry]:
    """Return the entries `numbers`. Those that `state` omits, such as single decisions, are read from the log."""
    with session.store.open_reader() as log:
        return [state.find_entry(number) or log.read_entry(number) for number in numbers]


def read_stored_entry(session: Session, number: int) -> tuple[AnyEntry, bytes]:
    """Return entry `number` and its stored bytes, which are proved to be in the log."""
    with session.store.open_reader() as log:
        return log.read_entry(number), log.read_entry_bytes(number)
