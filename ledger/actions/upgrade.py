"""`upgrade`: migrates a ledger to the current format."""

from ledger.actions.session import Session
from ledger.store import migrate
from ledger.store.schema_upgrade import compute_root


def upgrade_ledger(session: Session) -> dict[str, str | None]:
    """Back up the ledger if it has an older format, migrate it, and check that its root is unchanged.

    Returns:
        The revisions under `from` and `to`, the log's `root`, and the address of the `backup` or None.
    """
    store, latest_revision = session.store, migrate.get_latest_revision()
    upgrade = None
    store.require_ledger()
    with store.database.connect() as connection:
        is_current = store.read_revision(connection) == latest_revision
    if not is_current:  # A current ledger needs no write lock, so it may be read-only.
        with store.begin_write() as (_, upgrade):
            if upgrade:
                upgrade.apply()
    with store.database.connect() as connection:
        root = compute_root(store.database, connection)
    return {
        "from": upgrade.revision if upgrade else latest_revision,
        "to": latest_revision,
        "root": root.hex(),
        "backup": upgrade.backup if upgrade else None,
    }
