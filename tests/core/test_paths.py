import sqlite3
from contextlib import closing

import pytest

from ledger.core.paths import to_sqlite_uri


@pytest.mark.parametrize("name", ["plain.db", "a b?mode=memory#c.db", "100%25.db", "ödeme:2027.db"])
def test_sqlite_uri_names_exactly_its_file(tmp_path, name):
    with closing(sqlite3.connect(f"{to_sqlite_uri(tmp_path / name)}?mode=rwc", uri=True)) as connection:
        connection.execute("CREATE TABLE t (a)")
    assert [path.name for path in tmp_path.iterdir()] == [name]
