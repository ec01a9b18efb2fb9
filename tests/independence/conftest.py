import pytest

from ledger.store.postgres import PostgresDatabase
from ledger.store.sqlite import SQLiteDatabase
from tests.independence.support import AddressScenario
from tests.store.conftest import address, database_name, server, url  # noqa: F401


@pytest.fixture
def scenario(address, working_directory, monkeypatch):  # noqa: F811
    """A scenario on each database. PostgreSQL reads the process's clock instead of the server's."""
    monkeypatch.setattr(PostgresDatabase, "get_current_time", SQLiteDatabase.get_current_time)
    with AddressScenario(address).open_directory(working_directory) as scenario:
        yield scenario
