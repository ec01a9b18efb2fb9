"""The names of a run's weights."""

from ledger.backends.registry import get_backend
from ledger.backends.stored_run import StoredRun
from ledger.errors import UnavailableError


def load_feature_names(run: StoredRun) -> list[str] | None:
    """Return the weight names of a `run` with no prepared table, or None if they are unknown or were erased."""
    try:
        return get_backend(run.started).load_feature_names(run)
    except UnavailableError:
        return None
