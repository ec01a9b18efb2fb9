"""`backup`: a verified copy of the ledger in a new file."""

from contextlib import closing

from ledger.actions.copy import copy_ledger, verify_copy
from ledger.actions.pending_stops import record_pending_stops
from ledger.actions.session import Session
from ledger.core.paths import expand_path
from ledger.errors import InputError
from ledger.options import FilePath
from ledger.store.checkpoint_cache import TreeHead
from ledger.store.sqlite import SQLiteDatabase
from ledger.store.store import Store
from ledger.store.temporary_files import create_ledger_file


def create_backup(session: Session, path: FilePath) -> TreeHead:
    """Write a consistent snapshot of the ledger to the new file `path`, verify it, and return its tree head."""
    database = session.store.database
    if "://" in str(path):
        raise InputError("A backup is a file. To put the ledger on a server, use `trainledger copy`.", parameter="path")
    expand_path(path, "path")
    record_pending_stops(session.store)
    if not isinstance(database, SQLiteDatabase):
        return copy_ledger(session, path)[1]
    session.read_view()
    with create_ledger_file(database, session.store.home, path) as temporary_path:
        database.copy_into(temporary_path)
        with closing(Store(temporary_path, session.store.home)) as store:
            store.database.name = database.name  # A problem in the snapshot is a problem in the ledger.
            return verify_copy(store)
