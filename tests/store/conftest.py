import os
from contextlib import ExitStack

import pytest

from ledger import Ledger
from tests.store.postgres_server import execute_on_server, start_server


@pytest.fixture(scope="session")
def server():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PG")]:
            patch.delenv(name)  # PGHOSTADDR or PGSERVICE would redirect connections to another server.
        with start_server() as postgres_server:
            yield postgres_server


@pytest.fixture
def database_name(server):
    """The name of an empty database. Emptying one is much faster than creating one."""
    url = server.build_url("postgres")
    backups = execute_on_server(url, "SELECT nspname FROM pg_namespace WHERE nspname ~ '^trainledger_backup_'")
    schemas = ", ".join(["public", *(name for (name,) in backups)])
    execute_on_server(url, f"DROP SCHEMA {schemas} CASCADE; CREATE SCHEMA public")
    return "postgres"


@pytest.fixture
def url(server, database_name):
    return server.build_url(database_name)


@pytest.fixture(params=["sqlite", "postgresql"])
def address(request, working_directory):
    """An address that has no ledger yet, parametrized over both databases."""
    return str(working_directory / "ledger.db") if request.param == "sqlite" else request.getfixturevalue("url")


@pytest.fixture
def connect(working_directory):
    """A function that opens a ledger, which is closed after the test."""
    with ExitStack() as stack:

        def open_ledger(address, actor="analyst", **options):
            return stack.enter_context(Ledger(address, actor=actor, **options))

        yield open_ledger
