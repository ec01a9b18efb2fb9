"""`init`: creates a ledger with explicit settings."""

from ledger.actions.session import Session, build_settings
from ledger.errors import Parameter, RuleError


def init_ledger(session: Session, name: str | None, timezone: str | None, fiscal_year_start: int) -> None:
    """Create the ledger with `name`, `timezone` and `fiscal_year_start`, or raise RuleError if it exists."""
    settings = build_settings(name, timezone, fiscal_year_start)
    if not session.store.create_ledger(session.author, lambda: settings):
        raise RuleError(
            t"{session.store.database.name} is a ledger already, and its settings cannot change. "
            t"Name a new ledger with {Parameter('db')}."
        )
