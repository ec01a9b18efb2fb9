"""Removes what remains of deleted blobs outside the `blobs` table. Every kind of erasure ends with it."""

from ledger.core.logger import logger
from ledger.errors import StorageError
from ledger.store.store import Store
from ledger.store.temporary_files import remove_temporary_files

PURGE_TIMEOUT_SECONDS = 10


def purge_deleted_blobs(store: Store) -> list[str]:
    """Remove every copy of the blobs whose deletion is committed. It is idempotent, so a failed purge can be repeated.

    Returns:
        The backups that `upgrade` wrote, which are left in place. Each is also logged as a warning.

    Raises:
        StorageError: A copy remains. The message says where, and how to remove it.
    """
    database = store.database
    problems = remove_temporary_files(database, store.home)
    try:
        database.rewrite_storage(PURGE_TIMEOUT_SECONDS)
    except StorageError as error:
        problems.append(str(error))
    backups = database.list_backups()
    for backup in backups:
        logger.warning("The backup %s may still hold these rows. Delete it when it is no longer needed.", backup)
    if problems:
        raise StorageError(
            f"The erasure is recorded, but copies of the erased data remain. {' '.join(problems)} "
            "Then run the same `erase` again to remove them."
        )
    return backups
