import pytest

from tests.store.conftest import address, connect, database_name, server, url  # noqa: F401
from tests.support.timestamp_authority import TimestampAuthority, serve_authority


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return TimestampAuthority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="session")
def other_authority(tmp_path_factory):
    return TimestampAuthority(tmp_path_factory.mktemp("authority"), use_rsa=True)


@pytest.fixture
def tsa(authority, monkeypatch):
    """The loopback server of `authority`, which no configured proxy applies to."""
    monkeypatch.setenv("no_proxy", "*")
    with serve_authority(authority) as http_server:
        yield http_server


@pytest.fixture
def ledger(address, connect):  # noqa: F811
    """A ledger with one declared run, on each database."""
    ledger = connect(address)
    ledger.init(timezone="UTC")
    ledger.declare("claims", supplier="vendor", threshold="0.5")
    return ledger


@pytest.fixture
def file_ledger(analyst_ledger):
    """The same on SQLite only, for tests that edit the file or that never reach the database."""
    analyst_ledger.init(timezone="UTC")
    analyst_ledger.declare("claims", supplier="vendor", threshold="0.5")
    return analyst_ledger
