"""`import mlflow` from a PostgreSQL store, and into a PostgreSQL ledger."""

import pytest

from ledger import InputError
from tests.store.postgres_server import execute_on_server
from tests.support.mlflow_stores import log_run, open_client


def test_postgres_store_is_read_but_not_created(analyst_ledger, url):
    with pytest.raises(InputError):
        analyst_ledger.import_mlflow(url)
    assert execute_on_server(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []
    with open_client(url) as client:
        log_run(client, "0", losses=[1, 0.5])
    result = analyst_ledger.import_mlflow(url)
    assert (result.imported_count, "@" in result.store) == (1, False)


def test_import_into_postgres_ledger_adds_nothing_twice(connect, url):
    with open_client("mlruns") as client:
        log_run(client, "0", losses=[1, 0.5])
    ledger = connect(url)
    assert [ledger.import_mlflow("mlruns").imported_count for _ in range(2)] == [1, 0]
    assert ledger.verify().ok
