"""A format 1 ledger is read as it is, and upgraded by its first write."""

import json
import shutil
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
from alembic.script import ScriptDirectory
from ledger.migrations.versions import format_2
from scipy.stats import ks_2samp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, brier_score_loss

from ledger import EvidenceError, InputError, Ledger, ReadOnlyError, RuleError, StorageError, verify_bundle
from ledger.schema.entry import FORMAT_VERSION
from ledger.schema.governance_entries import KeyPublished
from ledger.store import heartbeats, migrate
from ledger.store.store import Store
from ledger.store.writer import Author
from tests.store.postgres_server import execute_on_server
from tests.support.forks import FORK, start_fork, wait_for_exit_code
from tests.support.helpers import execute_sql
from tests.support.tampering import append_forged_entry, list_problems, open_on_other_machine, read_entries

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "frozen" / "format_1"
KEPT_FILES = [FIXTURE_DIRECTORY / name for name in ("2026Q4.json", "2026Q4.html", "run-2.zip")]
LATEST_REVISION = migrate.get_latest_revision()

only_sqlite = pytest.mark.parametrize("address", ["sqlite"], indirect=True)
only_postgres = pytest.mark.parametrize("address", ["postgresql"], indirect=True)


def execute_query(address, statement):
    return (execute_on_server if "://" in address else execute_sql)(address, statement)


def read_revision(address):
    return execute_query(address, "SELECT version_num FROM alembic_version")[0][0]


def list_backups(address):
    """Return the address of each backup, with the credentials of `address`."""
    if "://" not in address:
        return list(map(str, Path().glob("*.backup")))
    schemas = execute_on_server(address, "SELECT nspname FROM pg_namespace WHERE nspname ~ '^trainledger_backup_'")
    return [f"{address}?options=-csearch_path%3D{schema}" for (schema,) in schemas]


def declare_run(ledger):
    return ledger.declare("vendor", supplier="A supplier", threshold="0.5")


@pytest.fixture
def old_ledger(address, connect):
    """The frozen format 1 ledger at `address`."""
    if "://" in address:
        connect(shutil.copyfile(FIXTURE_DIRECTORY / "ledger.db", "source.db")).copy(address)
    else:
        shutil.copyfile(FIXTURE_DIRECTORY / "ledger.db", address)
    return connect(address, "auditor")


def test_revision_list_matches_scripts_and_entry_version():
    scripts = ScriptDirectory(Path(format_2.__file__).parents[1]).walk_revisions()
    assert tuple(reversed([script.revision for script in scripts])) == migrate.REVISIONS
    assert LATEST_REVISION.split("_")[:2] == ["format", str(FORMAT_VERSION)]


def test_reads_leave_format_1_ledger_unchanged(old_ledger, address, connect):
    assert old_ledger.verify(against=KEPT_FILES).problems == []
    assert all([old_ledger.record(1), old_ledger.report("2026Q4"), old_ledger.check(), old_ledger.list_entries()])
    for method, path in ((old_ledger.backup, "backup.db"), (old_ledger.copy, "copy.db")):
        method(path)
        assert (read_revision(path), connect(path).verify(against=KEPT_FILES).problems) == ("format_1", [])
    assert (read_revision(address), list_backups(address)) == ("format_1", [])
    assert "://" in address or Path(address).read_bytes() == (FIXTURE_DIRECTORY / "ledger.db").read_bytes()


@only_sqlite
def test_read_only_format_1_ledger_replays_and_rejects_writes(old_ledger, address):
    Path(address).chmod(0o444)
    assert (old_ledger.reproduce(1).verdict, old_ledger.verify().problems) == ("identical", [])
    for write in (declare_run, Ledger.upgrade):
        with pytest.raises(ReadOnlyError):
            write(old_ledger)
    assert (read_revision(address), list_backups(address)) == ("format_1", [])


def test_first_write_upgrades_once_and_keeps_evidence_valid(old_ledger, address, connect, caplog):
    checkpoint = old_ledger.verify().checkpoint
    declare_run(old_ledger)
    declare_run(old_ledger)
    assert (read_revision(address), caplog.text.count("Upgraded")) == (LATEST_REVISION, 1)
    assert old_ledger.verify(against=KEPT_FILES).problems == []
    old_ledger.shift(1, threshold="0.3", reason="a run with entries of both versions")
    old_ledger.export(1, "run-1.zip")
    assert verify_bundle("run-1.zip").problems == []
    [backup] = list_backups(address)
    assert backup.rpartition("@")[2] in caplog.text
    result = connect(backup).verify(against=KEPT_FILES)
    assert (read_revision(backup), result.checkpoint, result.problems) == ("format_1", checkpoint, [])


@only_postgres
def test_erase_deletes_backup_of_its_own_upgrade_on_server(old_ledger, address):
    assert old_ledger.erase(2, reason="retention").backups == []
    assert (read_revision(address), list_backups(address)) == (LATEST_REVISION, [])


@only_postgres
def test_erase_names_backup_of_its_own_schema_only(old_ledger, address, connect):
    execute_on_server(address, 'CREATE SCHEMA "it\'s:100%"')
    other_address = f"{address}?options=-csearch_path%3D%22it's:100%25%22"
    old_ledger.copy(other_address)
    other_ledger = connect(other_address)
    backups = [ledger.upgrade().backup for ledger in (old_ledger, other_ledger)]
    assert [ledger.erase(2, reason="retention").backups for ledger in (old_ledger, other_ledger)] == [
        [backup] for backup in backups
    ]
    execute_on_server(address, 'DROP SCHEMA "it\'s:100%" CASCADE')


@only_postgres
def test_owner_needs_create_privilege_for_backup(address, server, database_name, connect):
    execute_on_server(
        address,
        f"CREATE ROLE schema_owner LOGIN PASSWORD '{server.password}'; ALTER SCHEMA public OWNER TO schema_owner",
    )
    owner_url = server.build_url(database_name, "schema_owner")
    connect(shutil.copyfile(FIXTURE_DIRECTORY / "ledger.db", "source.db")).copy(owner_url)
    with pytest.raises(ReadOnlyError, match="CREATE on the database"):
        connect(owner_url).upgrade()
    assert read_revision(address) == "format_1"
    execute_on_server(address, f"GRANT CREATE ON DATABASE {database_name} TO schema_owner")
    assert connect(owner_url).upgrade().backup


@pytest.mark.parametrize("grantee", ["PUBLIC", '"Reader:100%"'])
def test_default_privileges_do_not_apply_to_backup(server, connect, grantee):
    with server.create_database() as database_name:
        url = server.build_url(database_name)
        connect(shutil.copyfile(FIXTURE_DIRECTORY / "ledger.db", "source.db")).copy(url)
        execute_on_server(
            url,
            'DROP ROLE IF EXISTS "Reader:100%"; CREATE ROLE "Reader:100%"; '
            f"ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO {grantee}; "
            f"ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {grantee}",
        )
        connect(url).upgrade()
        query = (
            "SELECT DISTINCT has_schema_privilege('Reader:100%', relnamespace, 'USAGE, CREATE'), "
            "has_table_privilege('Reader:100%', oid, 'SELECT, INSERT, UPDATE, DELETE') "
            "FROM pg_class WHERE relnamespace::regnamespace::text ~ '^trainledger_backup_'"
        )
        assert execute_on_server(url, query) == [(False, False)]


def test_failed_migration_leaves_no_backup(old_ledger, address, monkeypatch):
    apply_migrations = migrate.apply_migrations

    def fail_after_migration(connection, revision):
        apply_migrations(connection, revision)
        if revision == LATEST_REVISION:
            connection.exec_driver_sql("SELECT * FROM missing_table")

    with monkeypatch.context() as patch:
        patch.setattr(migrate, "apply_migrations", fail_after_migration)
        with pytest.raises(StorageError, match="is unchanged"):
            old_ledger.upgrade()
    assert (read_revision(address), list_backups(address), old_ledger.verify().problems) == ("format_1", [], [])
    assert old_ledger.upgrade()["from"] == "format_1"


@pytest.mark.parametrize("revision", ["format_2", "format_2_1"])
def test_intermediate_revision_is_read_as_it_is_and_upgraded_with_backup(old_ledger, address, home_directory, revision):
    with closing(Store(address, home_directory)) as store, store.database.begin_write() as connection:
        migrate.apply_migrations(connection, revision)
    assert (old_ledger.verify(against=KEPT_FILES).problems, read_revision(address)) == ([], revision)
    declare_run(old_ledger)
    assert (old_ledger.verify(against=KEPT_FILES).problems, read_revision(address)) == ([], LATEST_REVISION)
    assert list(map(read_revision, list_backups(address))) == [revision]


@only_sqlite
def test_attachment_erasure_deletes_backup_of_its_own_upgrade(old_ledger, address, monkeypatch):
    Path("note.txt").write_text("personal data")
    with monkeypatch.context() as patch:
        patch.setattr(migrate, "get_latest_revision", lambda: "format_2")
        old_ledger.attach(1, "note.txt")
    backups = list_backups(address)
    old_ledger.erase_attachment(1, reason="retention")
    assert (read_revision(address), list_backups(address)) == (LATEST_REVISION, backups)


def test_rejected_write_does_not_upgrade(old_ledger, address, home_directory):
    with pytest.raises((InputError, RuleError)):
        old_ledger.close_finding(99, reason="no such finding")
    with (
        closing(Store(address, home_directory)) as store,
        pytest.raises(ZeroDivisionError),
        store.open_writer(Author.from_actor("analyst")) as writer,
    ):
        _ = writer.append(KeyPublished(key="unused")).number / 0
    assert (read_revision(address), list_backups(address), old_ledger.verify().problems) == ("format_1", [], [])


def test_upgrade_keeps_root_and_appends_view_columns(old_ledger, address):
    queries = [f"SELECT * FROM {view} ORDER BY 1" for view in ("runs", "evaluations")]
    runs, evaluations = (execute_query(address, query) for query in queries)
    checkpoint = old_ledger.verify().checkpoint
    result = old_ledger.upgrade()
    assert (result["from"], result["to"], old_ledger.verify().checkpoint) == ("format_1", LATEST_REVISION, checkpoint)
    upgraded_runs = execute_query(address, queries[0])
    assert [row[:-4] for row in upgraded_runs] == [(*row, None) for row in runs]
    assert upgraded_runs[0][-4:] == ("train", "observed", "observed", "observed")
    assert execute_query(address, queries[1]) == [(*row, None, None, None) for row in evaluations]
    assert old_ledger.verify(against=KEPT_FILES).problems == []


def test_added_view_columns_hold_recorded_values(address, connect):
    ledger, features = connect(address), np.random.default_rng(0).normal(size=(60, 2))
    labels = features.sum(axis=1) > features[::-1, 0]
    model = LogisticRegression()
    ledger.evaluate(ledger.fit(model, features[:30], labels[:30]).run, (features[30:], labels[30:]))
    y_true, scores = labels[30:], model.predict_proba(features[30:])[:, 1]
    expected_metrics = (
        average_precision_score(y_true, scores),
        ks_2samp(scores[y_true], scores[~y_true]).statistic,
        brier_score_loss(y_true, scores),
    )
    [row] = execute_query(address, "SELECT average_precision, ks, brier FROM evaluations")
    assert row == pytest.approx(expected_metrics, abs=1e-4)
    with ledger.track("custom") as live_run:
        for loss in (3, 1, 2):
            live_run.epoch(loss=loss)
        live_run.stop("early_stopping", best_epoch=2)
    assert execute_query(address, "SELECT stop_best_epoch FROM runs ORDER BY run") == [(None,), (2,)]


def test_schema_is_compared_with_own_revision(old_ledger, address, caplog):
    execute_query(address, "DROP VIEW runs")
    assert list_problems(old_ledger) == [("schema_changed", None)]
    old_ledger.upgrade()
    assert "The view runs is missing" in caplog.text
    execute_query(address, "UPDATE alembic_version SET version_num = 'format_1'")
    change_count = 8 if address.startswith("postgresql") else 7  # Six views, and one or two triggers.
    assert list_problems(old_ledger) == [("schema_changed", None)] * change_count


def test_upgrade_waits_for_live_format_1_run(old_ledger, address, home_directory):
    with closing(Store(address, home_directory)) as store:
        liveness_lock = store.database.acquire_liveness_lock(99)
        with store.database.begin_write() as connection:
            heartbeats.register_run(connection, 99, datetime.now(UTC))
        for write in (declare_run, Ledger.upgrade):
            with pytest.raises(RuleError, match="still recording run 99"):
                write(old_ledger)
        liveness_lock.release()
    assert old_ledger.upgrade()["from"] == "format_1"


def write_and_verify(ledger, barrier):
    with ledger:
        ledger.list_runs()
        barrier.wait(60)
        assert ledger.verify().problems == []
        declare_run(ledger)
        assert ledger.verify().problems == []


def test_racing_first_writes_upgrade_once(old_ledger, address):
    run_count, barrier = len(old_ledger.runs()), FORK.Barrier(4)
    with ExitStack() as stack:
        children = [stack.enter_context(start_fork(write_and_verify, old_ledger, barrier)) for _ in range(4)]
        assert [wait_for_exit_code(child) for child in children] == [0] * 4
    assert (len(old_ledger.runs()), len(list_backups(address))) == (run_count + 4, 1)


@only_postgres
def test_writer_role_needs_owner_to_upgrade_and_keeps_its_grants(old_ledger, address, server, database_name, connect):
    execute_on_server(
        address,
        f"CREATE ROLE upgrade_writer LOGIN PASSWORD '{server.password}'; "
        "GRANT USAGE ON SCHEMA public TO upgrade_writer; "
        "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO upgrade_writer; "
        "CREATE VIEW user_view AS SELECT run FROM runs",
    )
    writer_url = server.build_url(database_name, "upgrade_writer")
    writer_ledger = connect(writer_url)
    assert (writer_ledger.verify().problems, writer_ledger.reproduce(1).verdict) == ([], "identical")
    with pytest.raises(ReadOnlyError, match=r"may not alter its schema.*trainledger upgrade"):
        declare_run(writer_ledger)
    old_ledger.upgrade()
    declare_run(writer_ledger)
    [backup] = list_backups(writer_url)
    with pytest.raises(StorageError, match="There is no ledger"):  # The role has no privilege on the backup.
        connect(backup).runs()
    assert execute_on_server(writer_url, "SELECT run FROM runs") == execute_on_server(address, "TABLE user_view")


@only_sqlite
def test_version_1_entry_after_version_2_entry_is_reported(old_ledger):
    declare_run(old_ledger)  # Another run, so a partial read of the forged entry's run has no version 2 entry.
    forged_entry = read_entries("threshold_shifted")[0]
    number = append_forged_entry(forged_entry)
    assert list_problems(old_ledger) == [("rule_broken", number)]
    with open_on_other_machine() as other_ledger:
        for ledger in (old_ledger, other_ledger):
            with pytest.raises(EvidenceError, match=f"Entry {number} "):
                ledger.record(forged_entry["run"])


def test_released_revisions_define_unchanged_sql():
    """`verify` compares a ledger with these definitions, so an edit would report existing ledgers as altered."""
    digests = {}
    for revision in migrate.REVISIONS:
        module = migrate.load_revision(revision)
        definitions = [*map(module.build_view_queries, ("sqlite", "postgresql")), module.build_postgres_triggers()]
        digests[revision] = sha256(json.dumps(definitions, sort_keys=True).encode()).hexdigest()[:16]
    assert digests == {
        "format_1": "d91caed70c0cfcd3",
        "format_2": "7605d9caa932985e",
        "format_2_1": "69804b83987d0207",
        "format_2_2": "2c424bc483540b6f",
    }
