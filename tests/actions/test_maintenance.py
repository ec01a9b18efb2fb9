import shutil
from importlib.resources import files
from pathlib import Path

import pytest

from ledger import EvidenceError, InputError, Ledger, StorageError
from ledger.store import migrate
from tests.support.data import write_gate_csv
from tests.support.helpers import execute_sql, run_cli
from tests.support.tampering import DATABASE_PATH, execute_without_triggers

REVISION = """
from alembic import op
revision, down_revision = "format_3", "format_2_2"
def upgrade():
    op.execute("CREATE TABLE added (x)")
    {}
"""


@pytest.fixture
def trained_ledger(analyst_ledger, working_directory):
    analyst_ledger.train(write_gate_csv(working_directory, "and"), "truth")
    analyst_ledger.close()
    return analyst_ledger


@pytest.fixture
def install_next_version(trained_ledger, working_directory, monkeypatch):
    """Return a function that adds one migration, with the statements `steps`, to the product."""

    def install(steps=""):
        scripts = shutil.copytree(files("ledger.migrations"), working_directory / "scripts")
        (scripts / "versions" / "format_3.py").write_text(REVISION.format(steps))
        monkeypatch.setattr("ledger.store.migrate.SCRIPT_LOCATION", str(scripts))
        monkeypatch.setattr("ledger.store.migrate.REVISIONS", (*migrate.REVISIONS, "format_3"))
        trained_ledger.close()

    return install


def test_upgrade_backs_up_migrates_and_preserves_root(trained_ledger, install_next_version, caplog):
    root, rows = trained_ledger.verify()["checkpoint"]["root"], execute_sql(DATABASE_PATH, "SELECT * FROM entries")
    install_next_version()
    result = trained_ledger.upgrade()
    assert (result["from"], result["to"]) == ("format_2_2", "format_3")
    assert (trained_ledger.verify()["problems"], trained_ledger.verify()["checkpoint"]["root"]) == ([], root)
    assert execute_sql(result["backup"], "SELECT * FROM alembic_version") == [("format_2_2",)]
    assert execute_sql(result["backup"], "SELECT * FROM entries") == rows
    assert Path(result["backup"]).stat().st_mode & 0o077 == 0
    assert trained_ledger.upgrade()["backup"] is None

    trained_ledger.erase(1, reason="retention ended")
    assert f"{result['backup']} may still hold these rows" in caplog.text


@pytest.mark.parametrize(
    ("steps", "expected_message"),
    [
        ("raise RuntimeError('halfway')", "failed"),
        ("op.execute('SELECT * FROM nowhere')", "failed"),
        ("op.execute('DROP TRIGGER entries_guard_update'); op.execute('UPDATE entries SET entry = 1')", "rolled back"),
        ("op.execute('DROP TRIGGER blobs_guard_delete'); op.execute('DELETE FROM blobs')", "rolled back"),
    ],
)
def test_failed_migration_leaves_ledger_unchanged(trained_ledger, install_next_version, steps, expected_message):
    before = Path(DATABASE_PATH).read_bytes()
    install_next_version(steps)
    with pytest.raises(StorageError, match=expected_message):
        trained_ledger.upgrade()
    with pytest.raises(StorageError, match=expected_message):
        trained_ledger.shift(1, threshold=1, reason="first write")
    assert Path(DATABASE_PATH).read_bytes() == before
    assert {path.name for path in Path().iterdir()} == {DATABASE_PATH, "and.csv", "scripts"}


def test_ledger_of_newer_format_is_rejected(trained_ledger):
    execute_sql(DATABASE_PATH, "UPDATE alembic_version SET version_num = 'format_9'")
    before = Path(DATABASE_PATH).read_bytes()
    for operation in (
        trained_ledger.upgrade,
        trained_ledger.list_runs,
        lambda: trained_ledger.declare("x", supplier="y", threshold=1),
    ):
        with pytest.raises(StorageError, match='"format_9", from a newer version'):
            operation()
    assert "format_9" in run_cli("verify", expect=2).stderr
    assert Path(DATABASE_PATH).read_bytes() == before


@pytest.mark.parametrize("method", [Ledger.backup, Ledger.copy])
def test_copy_has_same_root_and_replaces_no_file(trained_ledger, method):
    assert method(trained_ledger, "other.db")["root"] == trained_ledger.verify()["checkpoint"]["root"]
    with Ledger("other.db") as other:
        assert other.reproduce(1)["verdict"] == "identical"
    for existing_path in ("other.db", DATABASE_PATH):
        with pytest.raises(InputError, match="never replaces"):
            method(trained_ledger, existing_path)


@pytest.mark.parametrize("method", [Ledger.backup, Ledger.copy])
def test_copy_of_damaged_ledger_fails(trained_ledger, method):
    execute_without_triggers("UPDATE blobs SET data = x'00'")
    with pytest.raises(EvidenceError, match="does not verify"):
        method(trained_ledger, "other.db")
    assert {path.name for path in Path().iterdir()} == {DATABASE_PATH, "and.csv"}
