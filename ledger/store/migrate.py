"""Runs Alembic inside the caller's transaction."""

from importlib import import_module
from typing import Protocol, cast

from sqlalchemy import Connection
lazy from alembic import command
lazy from alembic.config import Config

from ledger.core.locks import create_fork_safe_lock

SCRIPT_LOCATION = "ledger.migrations:."
# Oldest first. Listed here so that opening a ledger does not import Alembic.
REVISIONS = ("format_1", "format_2", "format_2_1", "format_2_2")

_ALEMBIC_LOCK = create_fork_safe_lock()  # `alembic.op` and `alembic.context` are process-wide proxies.


class RevisionModule(Protocol):
    """The definitions that every module in `migrations/versions` exports for the schema comparison."""

    def build_view_queries(self, dialect: str) -> dict[str, str]: ...
    def build_postgres_triggers(self) -> dict[str, tuple[str, str, str]]: ...


def get_latest_revision() -> str:
    return REVISIONS[-1]


def load_revision(revision: str) -> RevisionModule:
    """Return the module of `revision`, an element of `REVISIONS`."""
    return cast("RevisionModule", import_module(f"ledger.migrations.versions.{revision}"))


def import_alembic() -> None:
    """Import Alembic, which is slow, so that `apply_migrations` does not do it under the write lock."""
    import_module("alembic.command")


def apply_migrations(connection: Connection, revision: str) -> None:
    """Upgrade the schema of `connection` to `revision`."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", SCRIPT_LOCATION)
    with _ALEMBIC_LOCK:
        command.upgrade(config, revision)
