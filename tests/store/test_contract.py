"""The contract that SQLite and PostgreSQL both satisfy."""

import json
import os
import sqlite3
from contextlib import ExitStack
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from ledger.migrations.versions.format_2_2 import build_view_queries
lazy import psycopg

from ledger import Ledger, reproduce_bundle, verify_bundle
from ledger.errors import EvidenceError, RuleError, StorageError
from tests.store.postgres_server import execute_on_server
from tests.support.data import INITIAL_PARAMETERS, write_claims_csv, write_gate_csv
from tests.support.forks import run_in_fork
from tests.support.helpers import execute_sql, run_cli_json, wait_until
from tests.support.subprocesses import start_endless_run, start_python_process

SPECIAL_TEXT = "100% %s %(x)s :name $$ '\"; -- \\ \\\\ \\u0000 \\n ğİ 模型 🙂"
TEXT_WITH_NUL = f"a\0b \\\0 {SPECIAL_TEXT}"

WRITER_SCRIPT = """
import sys
import ledger.actions.track, ledger.store.migrate  # Imported before the start signal, so that the writers race.
with ledger.Ledger(sys.argv[1], actor=sys.argv[2]) as writer_ledger:
    print("ready", flush=True)
    sys.stdin.readline()
    for _ in range(8):
        with writer_ledger.track("raced") as live_run:
            live_run.stop("converged")
"""


def is_postgres(address):
    return address.startswith("postgresql://")


def run_query(address, statement):
    return execute_on_server(address, statement) if is_postgres(address) else execute_sql(address, statement)


def drop_trigger(address, name):
    run_query(address, f"DROP TRIGGER {name}" + f" ON {name.partition('_')[0]}" * is_postgres(address))


def list_problems(ledger):
    return [(problem["code"], problem["entry"]) for problem in ledger.verify()["problems"]]


@pytest.fixture
def empty_ledger(connect, address):
    return connect(address)


@pytest.fixture
def trained_ledger(empty_ledger, working_directory):
    """Entry 2 starts run 1, entry 3 stops it, and entry 4 shifts it."""
    empty_ledger.train(write_gate_csv(working_directory, "and"), "truth", **INITIAL_PARAMETERS)
    empty_ledger.shift(1, threshold="0.05", reason="capacity")
    return empty_ledger


def test_reading_missing_ledger_creates_nothing(empty_ledger):
    for _ in range(2):
        with pytest.raises(StorageError, match="no ledger"):
            empty_ledger.verify()


def test_reference_run_is_recorded_shifted_and_replayed(empty_ledger, address, working_directory):
    empty_ledger.train(write_gate_csv(working_directory, "xor"), "truth", stop_at_epoch=14, **INITIAL_PARAMETERS)
    empty_ledger.shift(1, threshold="0.05", reason="capacity")
    record = run_cli_json("--db", address, "record", 1)
    assert (record["final_weights"], record["final_bias"], record["corrections"]) == (["-0.1", "0"], "0.1", 36)
    assert (record["threshold"], record["stop"]["reason"], record["stop"]["epoch"]) == ("0.05", "manual_stop", 14)
    assert empty_ledger.reproduce(1).verdict == "identical"
    assert list(empty_ledger.log()["kind"])[1:] == [
        "run_started",
        "run_stopped",
        "key_published",
        "threshold_shifted",
        "replayed",
    ]
    assert empty_ledger.upgrade()["from"] == "format_2_2"


def test_parallel_replays_are_recorded_in_the_same_ledger(trained_ledger, address, working_directory):
    trained_ledger.train(write_gate_csv(working_directory, "or"), "truth")
    results = run_cli_json("--db", address, "reproduce", "--all", "--jobs", 2)["results"]
    assert [(result["run"], result["verdict"]) for result in results] == [(1, "identical"), (2, "identical")]
    assert run_query(address, "SELECT run, verdict FROM replays ORDER BY run") == [(1, "identical"), (2, "identical")]


def test_model_lifecycle_from_training_to_erasure(empty_ledger, connect, address, working_directory):
    reviewer, test_table = connect(address, "reviewer"), write_claims_csv(working_directory, "later", 1001, 100)
    empty_ledger.train(
        write_claims_csv(working_directory), "fraud", id="claim_id", model="claims", standardize=True, stop_at_epoch=5
    )
    assert sum(empty_ledger.evaluate(1, test_table)["confusion"].values()) == 100
    reviewer.review(1, approve=True, comment="acceptable")
    effective_on = empty_ledger.deploy(1)["effective_on"]
    decisions = empty_ledger.score("claims", test_table, id="claim_id").set_index("id")
    assert float(empty_ledger.explain("C-01003").decisions[0].score) == decisions.loc["C-01003", "score"]

    quarter = f"{effective_on[:4]}Q{(int(effective_on[5:7]) + 2) // 3}"
    issued_report = reviewer.report(quarter, issue=True)
    assert issued_report["inventory"]["closing"] == 1
    empty_ledger.export(1, "run.zip")
    assert verify_bundle("run.zip").ok
    assert reproduce_bundle("run.zip").verdict == "identical"

    chunk_count = run_query(address, "SELECT count(*) FROM blobs")[0][0]
    erased_count = empty_ledger.erase(1, reason="retention")["blobs"]
    assert run_query(address, "SELECT count(*) FROM blobs") == [(chunk_count - erased_count,)] != [(chunk_count,)]
    assert empty_ledger.reproduce(1).verdict == "cannot_replay"
    assert reviewer.report(quarter, at=issued_report["checkpoint"]["size"]).to_json() == issued_report.to_json()
    assert empty_ledger.verify(against=[issued_report.save("report.json"), "run.zip"]).ok


def test_backup_is_one_file_with_the_same_root(trained_ledger, connect):
    trained_ledger.backup("backup.db")
    backup = connect("backup.db")
    assert backup.verify()["checkpoint"] == trained_ledger.verify()["checkpoint"]
    assert backup.reproduce(1).verdict == "identical"


def test_multi_chunk_blob_verifies(empty_ledger, address):
    with empty_ledger.track("wide") as live_run:
        live_run.stop("converged", weights=np.zeros((1500, 1500)))
    assert run_query(address, "SELECT max(chunk) FROM blobs")[0][0] > 16
    assert empty_ledger.verify().ok


def test_special_characters_round_trip(connect, address):
    ledger = connect(address, TEXT_WITH_NUL)
    with ledger.track(TEXT_WITH_NUL, note=TEXT_WITH_NUL, params={SPECIAL_TEXT: TEXT_WITH_NUL}) as live_run:
        live_run.stop("converged")
    ledger.shift(1, threshold="0.6", reason=SPECIAL_TEXT)
    record = ledger.record(1)
    assert (record.model, record.trained_by, record.note) == (TEXT_WITH_NUL,) * 3
    assert list(record.params) == [SPECIAL_TEXT]
    assert run_query(address, "SELECT reason FROM threshold_shifts") == [(SPECIAL_TEXT,)]
    ((model, stop),) = run_query(address, "SELECT model, stop_reason FROM runs")
    assert stop == "converged"
    assert model == TEXT_WITH_NUL.replace("\0", "\ufffd") if is_postgres(address) else TEXT_WITH_NUL.startswith(model)
    assert ledger.verify().ok


def test_views_return_equal_rows_on_both_databases(analyst_ledger, connect, working_directory, url):
    test_table = write_claims_csv(working_directory, "later", 1001, 100)
    analyst_ledger.register("claims", owner=SPECIAL_TEXT, purpose="triage", tier=2)
    analyst_ledger.train(
        write_claims_csv(working_directory),
        "fraud",
        id="claim_id",
        model="claims",
        holdout="0.2",
        seed=2**32 - 1,
        stop_at_epoch=3,
    )
    analyst_ledger.train(write_gate_csv(working_directory, "and"), "truth", note=SPECIAL_TEXT, **INITIAL_PARAMETERS)
    analyst_ledger.evaluate(1, test_table)
    analyst_ledger.shift(1, threshold="-0.10", reason=SPECIAL_TEXT)
    analyst_ledger.reproduce(2)
    connect("ledger.db", "reviewer").review(1, approve=True, comment="fine", conditions=[SPECIAL_TEXT, "second"])
    connect("ledger.db", "reviewer").review(2, approve=False, comment="a toy")
    analyst_ledger.deploy(1)
    analyst_ledger.score(1, test_table, id="claim_id")
    cases = pd.read_csv(test_table)
    analyst_ledger.decide("claims", cases.iloc[0], id="single")
    analyst_ledger.outcomes("claims", test_table, id="claim_id")
    analyst_ledger.retire("claims", reason="withdrawn")
    analyst_ledger.attach("claims", test_table, title=SPECIAL_TEXT)
    analyst_ledger.void(analyst_ledger.attach(1, test_table).entry, reason=SPECIAL_TEXT)
    analyst_ledger.erase_subject("C-01007", model="claims", reason="request")
    analyst_ledger.erase(2, reason="retention")
    analyst_ledger.copy(url)
    for view in build_view_queries("sqlite"):
        sqlite_rows, postgres_rows = (
            run_query(address, f"SELECT * FROM {view} ORDER BY 1") for address in ("ledger.db", url)
        )
        assert sqlite_rows, view
        assert postgres_rows == sqlite_rows, view
    ((weights, bias),) = execute_on_server(url, "SELECT final_weights, final_bias FROM runs WHERE run = 2")
    assert (json.loads(weights), Decimal(bias)) == (
        analyst_ledger.record(2)["final_weights"],
        analyst_ledger.record(2).final_bias,
    )


def test_triggers_reject_every_change_except_the_next_append(trained_ledger, address):
    statements = [
        "UPDATE entries SET kind = 'x' WHERE number = 4",
        "DELETE FROM entries WHERE number = 5",
        "INSERT INTO entries SELECT 9, kind, run, test_set, leaf_hash, subtree_hashes, entry FROM entries LIMIT 1",
        "UPDATE blobs SET chunk = 7",
        "DELETE FROM blobs",
    ]
    if is_postgres(address):
        error_type = psycopg.Error
        statements += ["TRUNCATE entries", "TRUNCATE blobs"]
        statements += ["INSERT INTO entries SELECT * FROM entries ON CONFLICT (number) DO UPDATE SET kind = 'x'"]
    else:
        error_type = sqlite3.Error
        statements += ["INSERT OR REPLACE INTO entries SELECT * FROM entries"]
    for statement in statements:
        with pytest.raises(error_type, match="append-only"):
            run_query(address, statement)
    assert trained_ledger.verify().ok


def test_verify_reports_each_changed_view_trigger_and_index(trained_ledger, address):
    original_query = build_view_queries("postgresql" if is_postgres(address) else "sqlite")["threshold_shifts"]
    for statement in ("VIEW reviews", "VIEW threshold_shifts", "INDEX entries_by_kind"):
        run_query(address, f"DROP {statement}")
    run_query(address, f"CREATE VIEW threshold_shifts AS {original_query} AND e.run <> 1")
    drop_trigger(address, "entries_guard_update")
    assert {(problem["code"], problem["message"]) for problem in trained_ledger.verify()["problems"]} == {
        ("schema_changed", "The view reviews is missing."),
        ("schema_changed", "The view threshold_shifts was altered."),
        ("schema_changed", "The index entries_by_kind is missing."),
        ("schema_changed", "The trigger entries_guard_update is missing."),
    }


def test_edited_entry_is_reported_and_not_returned(trained_ledger, address):
    drop_trigger(address, "entries_guard_update")
    run_query(address, "UPDATE entries SET entry = replace(entry, '0.05', '0.95') WHERE number = 5")
    assert ("entry_changed", 5) in list_problems(trained_ledger)
    with pytest.raises(EvidenceError):
        trained_ledger.record(1)


def test_truncated_log_is_reported_and_rejects_writes(trained_ledger, address):
    drop_trigger(address, "entries_guard_delete")
    run_query(address, "DELETE FROM entries WHERE number = 4")
    assert ("checkpoint_mismatch", None) in list_problems(trained_ledger)
    with pytest.raises(RuleError, match="Nothing was written"):
        trained_ledger.declare("vendor", supplier="vendor", threshold="0.5")


def test_edited_blob_is_reported(trained_ledger, address):
    drop_trigger(address, "blobs_guard_update")
    run_query(address, "UPDATE blobs SET data = substr(data, 2)")
    assert ("blob_changed", 2) in list_problems(trained_ledger)


def test_racing_creators_and_writers_produce_one_contiguous_log(empty_ledger, address):
    with ExitStack() as stack:
        writers = [
            stack.enter_context(start_python_process(WRITER_SCRIPT, address, f"writer {index}")) for index in range(3)
        ]
        assert [writer.stdout.readline() for writer in writers] == ["ready\n"] * 3
        for writer in writers:
            writer.stdin.close()
        assert [writer.wait(120) for writer in writers] == [0] * 3
    assert run_query(address, "SELECT count(*), min(number), max(number) FROM entries") == [(49, 1, 49)]
    assert run_query(address, "SELECT run, stop_reason FROM runs ORDER BY run") == [
        (run, "converged") for run in range(1, 25)
    ]
    verification = empty_ledger.verify()
    assert (verification.ok, verification.notes) == (True, [])


def test_run_in_another_process_stops_on_request(connect, address):
    with start_endless_run(address) as (child, run):
        manager = connect(address, TEXT_WITH_NUL)
        assert manager.record(run).stop is None
        manager.stop(run, reason=TEXT_WITH_NUL)
        assert child.wait(60) == 0
    stop = manager.record(run).stop
    assert (stop.reason, stop.trigger, stop.by, stop.why) == ("manual_stop", "request", TEXT_WITH_NUL, TEXT_WITH_NUL)


def test_killed_run_is_abandoned_and_next_write_records_it(empty_ledger, address):
    with start_endless_run(address) as (_, run):
        wait_until(lambda: run_query(address, "SELECT epoch FROM live")[0][0])
    stop = wait_until(lambda: empty_ledger.record(run).stop)
    assert (stop.reason, stop.recorded_at) == ("abandoned", None)
    empty_ledger.declare("vendor", supplier="vendor", threshold="0.5")
    assert run_query(address, f"SELECT stop_reason, stop_epoch FROM runs WHERE run = {run}") == [
        ("abandoned", stop.epoch)
    ]
    assert run_query(address, "SELECT * FROM live") == []


def write_before_and_after_fork(address):
    with Ledger(address) as ledger:
        ledger.declare("before", supplier="vendor", threshold="0.5")
        if not (pid := os.fork()):
            try:
                ledger.declare("child", supplier="vendor", threshold="0.5")
                ledger.close()
            finally:
                os._exit(0)
        os.waitpid(pid, 0)
        ledger.declare("after", supplier="vendor", threshold="0.5")


def test_ledger_inherited_through_fork_works_in_both_processes(empty_ledger, address):
    run_in_fork(write_before_and_after_fork, address)
    assert run_query(address, "SELECT model FROM runs ORDER BY run") == [("before",), ("child",), ("after",)]
    assert empty_ledger.verify().ok
