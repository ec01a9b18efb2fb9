"""Behaviour specific to PostgreSQL: the server clock, remote hosts, roles and passwords."""

import re
import secrets
import signal
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import pytest
import time_machine
lazy from psycopg.errors import InsufficientPrivilege, RaiseException

from ledger.errors import InputError, LedgerError, ReadOnlyError, RuleError, StorageError
from ledger.store.postgres import PostgresDatabase
from tests.store.postgres_server import execute_on_server
from tests.support.data import INITIAL_PARAMETERS, write_gate_csv
from tests.support.helpers import run_cli, wait_until
from tests.support.subprocesses import start_endless_run
from tests.support.web import serve

MANUAL_PATH = Path(__file__).parents[2] / "docs" / "storage.md"
SECRET = "Tr0ub4dor"
SELECT_LIVENESS_LOCKS = (
    "SELECT pid FROM pg_locks JOIN pg_database d ON d.oid = database "
    "WHERE locktype = 'advisory' AND objid > 0 AND datname = current_database()"
)
DROP_CONNECTIONS = (
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
    "WHERE datname = current_database() AND application_name = 'trainledger'"
)
BACKDATE_HEARTBEATS = "UPDATE live SET seen_at = '2001-01-01T00:00:00+00:00'"


def declare_run(ledger):
    return ledger.declare("vendor", supplier="vendor", threshold="0.5")


def create_login(server, password, options=""):
    name = f"person_{secrets.token_hex(4)}"
    execute_on_server(server.build_url("postgres"), f"CREATE ROLE {name} LOGIN PASSWORD $pw${password}$pw$ {options}")
    return name


@pytest.fixture
def owner_ledger(connect, url, working_directory):
    ledger = connect(url)
    ledger.train(write_gate_csv(working_directory, "and"), "truth", **INITIAL_PARAMETERS)
    return ledger


@pytest.fixture
def create_role_url(server, database_name, url, owner_ledger):
    """A function that returns the URL of a new login in a role that the manual's SQL creates."""
    (role_sql,) = re.findall(r"```sql\n(.*?)```", MANUAL_PATH.read_text(encoding="utf-8"), re.DOTALL)
    execute_on_server(url, role_sql)
    yield lambda name: server.build_url(database_name, create_login(server, SECRET, f"IN ROLE {name}"), SECRET)
    execute_on_server(url, "DROP OWNED BY ledger_writer, ledger_auditor; DROP ROLE ledger_writer, ledger_auditor")


def test_entries_use_server_clock(connect, url):
    before = datetime.now(UTC)
    with time_machine.travel(datetime(2001, 1, 1, tzinfo=UTC)):
        ledger = connect(f"{url}?options=-cdatestyle%3DGerman")
        declare_run(ledger)
        shift = ledger.shift(1, threshold="0.6", reason="capacity")
        as_of = ledger.check()["as_of"]
    timestamps = [
        datetime.fromisoformat(text) for text in (*(entry["at"] for entry in ledger.list_entries()["entries"]), as_of)
    ]
    assert all(before <= timestamp <= datetime.now(UTC) for timestamp in timestamps)
    assert shift["effective_on"] > "2002"


def test_live_run_on_another_host_is_not_abandoned(connect, url):
    ledger = connect(url)

    def is_still_running():
        declare_run(ledger)
        return ledger.record(run).stop is None and "run_abandoned" not in {
            flag["code"] for flag in ledger.check()["flags"]
        }

    with start_endless_run(url, "another-host") as (child, run):
        assert is_still_running()
        child.send_signal(signal.SIGSTOP)  # Simulates a network outage: alive, but disconnected and with no heartbeat.
        execute_on_server(url, DROP_CONNECTIONS)
        wait_until(lambda: not execute_on_server(url, SELECT_LIVENESS_LOCKS))
        execute_on_server(url, BACKDATE_HEARTBEATS)
        assert is_still_running()
        child.send_signal(signal.SIGCONT)
        wait_until(lambda: execute_on_server(url, SELECT_LIVENESS_LOCKS))
        assert is_still_running()
        connect(url, "manager").stop(run, reason="enough")
        assert child.wait(60) == 0
    assert execute_on_server(url, f"SELECT count(*) FROM entries WHERE run = {run} AND kind = 'run_stopped'") == [(1,)]
    assert (ledger.record(run).stop.trigger, ledger.record(run).stop.by) == ("request", "manager")


def test_run_on_lost_host_is_abandoned_only_after_stop_request(connect, url):
    ledger = connect(url)
    with start_endless_run(url, "another-host") as (_, run):
        pass
    wait_until(lambda: not execute_on_server(url, SELECT_LIVENESS_LOCKS))
    execute_on_server(url, BACKDATE_HEARTBEATS)
    declare_run(ledger)
    assert ledger.record(run).stop is None
    assert ledger.stop(run, reason="its machine was scrapped").stop.reason == "abandoned"
    declare_run(ledger)
    assert execute_on_server(url, f"SELECT stop_reason FROM runs WHERE run = {run}") == [("abandoned",)]


def test_liveness_lock_is_reacquired_after_outage(server, database_name, url):
    user = create_login(server, SECRET)
    execute_on_server(url, f"GRANT USAGE ON SCHEMA public TO {user}")
    database = PostgresDatabase(server.build_url(database_name, user, SECRET))
    liveness_lock = database.acquire_liveness_lock(7)
    execute_on_server(url, DROP_CONNECTIONS)
    wait_until(lambda: not execute_on_server(url, SELECT_LIVENESS_LOCKS))
    execute_on_server(url, f"ALTER ROLE {user} NOLOGIN")
    liveness_lock.refresh()
    execute_on_server(url, f"ALTER ROLE {user} LOGIN")
    liveness_lock.refresh()
    liveness_lock.refresh()
    assert len(execute_on_server(url, SELECT_LIVENESS_LOCKS)) == 1
    liveness_lock.release()
    assert execute_on_server(url, SELECT_LIVENESS_LOCKS) == []
    database.engine.dispose()


def test_documented_writer_role_appends_but_cannot_rewrite(create_role_url, connect, working_directory, url):
    address = create_role_url("ledger_writer")
    writer = connect(address)
    writer.train(write_gate_csv(working_directory, "or"), "truth")
    writer.shift(2, threshold="0.05", reason="capacity")
    connect(address, "reviewer").review(2, approve=True, comment="fine")
    writer.report("2027Q1", issue=True)
    with start_endless_run(address) as (child, run):
        assert writer.stop(run, reason="enough").stop.trigger == "request"
        child.wait(60)
    writer.erase(2, reason="retention")
    with pytest.raises(RaiseException, match="append-only"):
        execute_on_server(address, "DELETE FROM blobs")
    execute_on_server(url, "ALTER TABLE entries DISABLE TRIGGER USER")  # Tests the grants without the triggers.
    for statement in (
        "UPDATE entries SET kind = 'x'",
        "DELETE FROM entries",
        "TRUNCATE entries",
        "UPDATE blobs SET chunk = 7",
        "DROP TABLE entries CASCADE",
        "DROP VIEW runs",
        "DROP TRIGGER blobs_guard_delete ON blobs",
        "ALTER TABLE blobs DISABLE TRIGGER USER",
        "SET session_replication_role = replica",
        "UPDATE alembic_version SET version_num = 'x'",
    ):
        with pytest.raises(InsufficientPrivilege):
            execute_on_server(address, statement)
    execute_on_server(url, "ALTER TABLE entries ENABLE TRIGGER USER")
    assert writer.verify().ok


@pytest.mark.parametrize("options", ["", "?options=-cdefault_transaction_read_only%3Don"])
def test_documented_auditor_role_verifies_replays_and_reports_without_writing(
    create_role_url, owner_ledger, connect, working_directory, options
):
    before, address = owner_ledger.verify()["checkpoint"], create_role_url("ledger_auditor") + options
    auditor = connect(address, "auditor", home=working_directory / "auditor")
    assert auditor.verify().ok
    assert auditor.check()["flags"] == []
    assert auditor.reproduce(1).verdict == "identical"
    assert [result.verdict for result in auditor.reproduce_all().results] == ["identical"]
    assert auditor.report("2027Q1")["verification"]["ok"]
    auditor.checkpoint("checkpoint.txt")
    assert auditor.backup("backup.db")["root"] == before["root"]
    connect("backup.db", "auditor", home=working_directory / "auditor").export(1, "run.zip")
    assert execute_on_server(address, "SELECT stop_reason FROM runs") == [("error_free_epoch",)]
    for action in (lambda: declare_run(auditor), lambda: auditor.report("2027Q1", issue=True)):
        with pytest.raises(ReadOnlyError):
            action()
    after = owner_ledger.verify(against="checkpoint.txt")
    assert (after.ok, after["checkpoint"]) == (True, before)


def test_verify_reports_each_trigger_bypass(owner_ledger, url):
    execute_on_server(
        url,
        """
        ALTER TABLE entries DISABLE TRIGGER entries_guard_delete;
        CREATE OR REPLACE FUNCTION blobs_guard_update() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
        CREATE TRIGGER entries_guard_insert BEFORE INSERT ON blobs FOR EACH ROW EXECUTE FUNCTION blobs_guard_update();
        CREATE RULE swallow AS ON INSERT TO entries DO INSTEAD NOTHING;
        ALTER TABLE blobs ENABLE ROW LEVEL SECURITY;
        CREATE TABLE hidden () INHERITS (live);
        ALTER VIEW runs RENAME COLUMN stop_epoch TO epochs;
        """,
    )
    assert {problem["message"] for problem in owner_ledger.verify()["problems"]} == {
        "The trigger entries_guard_delete was altered or disabled.",
        "The trigger blobs_guard_update was altered or disabled.",
        "The trigger entries_guard_insert was added.",
        *(f"The table {name} was altered." for name in ("entries", "blobs", "live")),
        "The view runs was altered.",
    }
    execute_on_server(url, "DROP TABLE hidden; ALTER TABLE live SET UNLOGGED")
    assert "The table live was altered." in {problem["message"] for problem in owner_ledger.verify()["problems"]}


def test_copy_to_server_and_back_preserves_root(analyst_ledger, connect, working_directory, url):
    analyst_ledger.train(write_gate_csv(working_directory, "and"), "truth", note="nul \0 and ğ", **INITIAL_PARAMETERS)
    analyst_ledger.train(write_gate_csv(working_directory, "or"), "truth")
    analyst_ledger.erase(2, reason="retention")
    analyst_ledger.report("2027Q1", issue=True).save("report.json")
    root = analyst_ledger.verify()["checkpoint"]["root"]
    assert analyst_ledger.copy(url)["root"] == connect(url).copy("back.db")["root"] == root
    with pytest.raises(RuleError, match="already contains a ledger"):
        analyst_ledger.copy(url)
    for address in (url, "back.db"):
        copy = connect(address)
        assert copy.verify(against=["report.json"])["checkpoint"]["root"] == root
        assert copy.reproduce(1).verdict == "identical"
        assert declare_run(copy).number == 3
        assert copy.verify().ok


def test_schemas_contain_independent_ledgers(owner_ledger, connect, url):
    execute_on_server(url, "CREATE SCHEMA second")
    second = connect(f"{url}?options=-csearch_path%3Dsecond")
    declare_run(second)
    declare_run(second)
    assert (len(owner_ledger.runs()), len(second.runs())) == (1, 2)
    assert owner_ledger.verify().ok and second.verify().ok


def test_databases_from_environment_have_separate_cached_checkpoints(server, database_name, connect, monkeypatch):
    with server.create_database() as other_database:
        for name in (database_name, other_database):
            monkeypatch.setenv("PGDATABASE", name)
            ledger = connect(server.build_url(""))
            assert declare_run(ledger).number == 1
            assert ledger.check()["flags"] == []


def test_unusable_database_is_rejected(server, connect, url):
    execute_on_server(url, "CREATE TABLE customers (name text)")
    with pytest.raises(StorageError, match="not a ledger"):
        declare_run(connect(url))
    with (
        server.create_database("ENCODING LATIN1 TEMPLATE template0") as latin1_database,
        pytest.raises(StorageError, match="UTF8"),
    ):
        declare_run(connect(server.build_url(latin1_database)))
    with pytest.raises(StorageError, match="does not exist"):
        declare_run(connect(server.build_url("absent")))


def format_exception_chain(error):
    """Return the text of `error` and of its causes and contexts, including suppressed ones."""
    return (
        ""
        if error is None
        else f"{error} {error!r} {format_exception_chain(error.__cause__)} {format_exception_chain(error.__context__)}"
    )


def test_password_appears_in_no_record_message_or_file(
    server, database_name, url, connect, working_directory, home_directory, caplog
):
    password = f"{SECRET}@:/?#%&= ğ'\\{SECRET}"
    user = create_login(server, password)
    execute_on_server(url, f"GRANT ALL ON SCHEMA public TO {user}; CREATE SCHEMA copied AUTHORIZATION {user}")
    address = server.build_url(database_name, user, password)
    ledger = connect(address)
    outputs = [
        repr(ledger),
        ledger.init().to_json(),
        ledger.train(write_gate_csv(working_directory, "and"), "truth").to_json(),
    ]
    with pytest.raises(OSError, match="lost"), ledger.track("own", params={"store": address}, note=f"on {address}"):
        raise OSError(f"lost {address}")
    outputs += [
        ledger.list_entries().to_json(),
        ledger.verify().to_json(),
        ledger.report("2027Q1", issue=True).to_json(),
    ]
    outputs += [ledger.checkpoint().to_json(), ledger.backup("backup.db").to_json()]
    outputs += [connect("backup.db").copy(f"{address}?options=-csearch_path%3Dcopied").to_json()]
    for action in (ledger.init, lambda: ledger.copy(address), lambda: ledger.backup(address), lambda: ledger.record(9)):
        with pytest.raises(LedgerError) as raised:
            action()
        outputs.append(format_exception_chain(raised.value))
    files = [path for path in (*home_directory.rglob("*"), *working_directory.rglob("*")) if path.is_file()]
    assert any("checkpoints" in path.parts for path in files)
    outputs += [caplog.text, *(f"{path} {path.read_bytes()}" for path in files)]
    assert SECRET not in " ".join(outputs)


def test_wrong_password_is_rejected_and_not_echoed(server, database_name, connect):
    passwordless_url = f"postgresql://admin@127.0.0.1:{server.port}/{database_name}"
    for address in (server.build_url(database_name, password=SECRET), f"{passwordless_url}?password={SECRET}"):
        with pytest.raises(StorageError, match="password authentication failed") as raised:
            connect(address).verify()
        assert SECRET not in format_exception_chain(raised.value)
    result = run_cli("--db", address, "runs", expect=2)
    assert SECRET not in result.stdout + result.stderr


@pytest.mark.parametrize(
    "malformed_url",
    [
        "postgresql://admin:a@SECRET@HOST/ledger",
        "postgresql://admin:a@SECRET?b@HOST/ledger",
        "postgresql://admin:a@SECRET/b@HOST/ledger",
        "postgresql://admin:12/SECRET@HOST/ledger",
        "postgresql://admin:SECRET%zz@HOST/ledger",
        "postgresql://admin:SECRET%ff@HOST/ledger",
        "postgresql://admin:SECRET\udcff@HOST/ledger",
        "postgresql://admin:SECRET/ledger",
        "postgresql://admin:SECRET@[HOST/ledger",
        "postgresql://HOST/ledger?password=a@SECRET",
        "postgresql://HOST/ledger?password=a&SECRET",
        "postgresql://HOST/ledger&password=SECRET",
        "postgresql://HOST/ledger?sslmode=require?password=SECRET",
        "postgresql:/admin:SECRET@HOST/ledger",
        "postgresql//admin:SECRET@HOST/ledger",
        "postgress://admin:SECRET@HOST/ledger",
        "admin:SECRET@HOST",
        "host=HOST password=SECRET",
    ],
)
def test_malformed_url_is_rejected_before_connecting_and_not_echoed(server, connect, malformed_url):
    with pytest.raises(InputError, match="postgresql://") as raised:
        connect(malformed_url.replace("HOST", f"127.0.0.1:{server.port}").replace("SECRET", SECRET))
    assert SECRET not in format_exception_chain(raised.value)


@pytest.mark.parametrize("has_own_table", [False, True])
def test_role_with_own_schema_uses_ledger_in_later_schema(create_role_url, owner_ledger, connect, url, has_own_table):
    address = create_role_url("ledger_writer")
    [(role,)] = execute_on_server(address, "SELECT current_user")
    execute_on_server(url, f"CREATE SCHEMA AUTHORIZATION {role}")
    if has_own_table:
        execute_on_server(address, "CREATE TABLE entries (note text)")
    ledger = connect(address)
    assert declare_run(ledger).run == 2
    assert ledger.verify().ok
    # The location includes the schema, from which the key of the write lock is derived too.
    assert ledger._session.store.database.location == owner_ledger._session.store.database.location


def test_named_schema_has_its_own_ledger(owner_ledger, connect, url):
    execute_on_server(url, "CREATE SCHEMA named")
    ledger = connect(f"{url}?options=-csearch_path%3Dnamed,public")
    assert declare_run(ledger).run == 1
    assert ledger.verify().ok
    execute_on_server(url, "DROP SCHEMA named CASCADE")


def test_entries_carry_authenticated_database_role(connect, url, create_role_url, owner_ledger):
    writer_url = create_role_url("ledger_writer")
    [(login,)] = execute_on_server(writer_url, "SELECT session_user")
    writer_ledger = connect(f"{writer_url}?options=-crole%3Dledger_writer")
    record = declare_run(writer_ledger)
    assert [entry.database_role for entry in owner_ledger.list_entries().entries] == ["admin"] * 3 + [login] * 2
    assert login in owner_ledger.record(record.number).to_text(1000)
    assert login in owner_ledger.list_entries().to_text(1000)

    for false_role in ("admin", "ledger_writer", None):
        with (
            patch.object(PostgresDatabase, "get_authenticated_role", return_value=false_role),
            pytest.raises(ReadOnlyError, match="is not session_user"),
        ):
            declare_run(writer_ledger)


def test_copy_keeps_database_roles(connect, server, create_role_url, owner_ledger):
    declare_run(connect(create_role_url("ledger_writer")))
    owner_ledger.copy("copy.db")
    declare_run(file_ledger := connect("copy.db"))
    roles = [entry.database_role for entry in file_ledger.list_entries().entries]
    assert len(set(roles)) == 3
    with server.create_database() as name:
        file_ledger.copy(server.build_url(name))
        assert [entry.database_role for entry in connect(server.build_url(name)).list_entries().entries] == roles


@pytest.mark.parametrize("role", ["ledger_writer", "ledger_auditor"])
def test_web_interface_follows_role_appends_and_edits(connect, url, owner_ledger, create_role_url, role):
    with serve(connect(create_role_url(role), "reviewer")) as site:
        owner_ledger.declare("appended", supplier="vendor", threshold=1)
        html = site.get("/models").text
        assert "appended" in html
        assert ("Read-only" in html) is (role == "ledger_auditor")
        execute_on_server(url, "SET session_replication_role = replica; DELETE FROM blobs")
        assert "This ledger fails verification" in site.get("/models").text
