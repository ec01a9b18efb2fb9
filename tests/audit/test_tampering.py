"""One test for each kind of tampering. The auditor has no cached checkpoint, so detection uses the file alone."""

import sqlite3
import subprocess
import sys
from compression import zstd
from pathlib import Path

import pytest
lazy import numpy as np

from ledger import EvidenceError, RuleError
from tests.support.helpers import execute_sql, run_cli, run_cli_json
from tests.support.tampering import (
    DATABASE_PATH,
    append_forged_entry,
    disable_triggers,
    execute_without_triggers,
    get_problem_codes,
    list_problems,
    read_entries,
    recompute_hashes,
    serialize_entry,
)

EDIT_SHIFT = "UPDATE entries SET entry = replace(entry, '\"0.15\"', '\"0.95\"') WHERE entry LIKE '%second shift%'"


def read_second_shift():
    return next(entry for entry in read_entries("threshold_shifted") if entry["body"]["reason"] == "second shift")


def read_first_table_digest():
    return read_entries("run_started")[0]["blobs"]["table"]["sha256"]


def assert_reads_are_rejected(ledger, run=1):
    for read in (lambda: ledger.record(run), ledger.list_runs, ledger.list_entries, lambda: ledger.reproduce(run)):
        with pytest.raises(EvidenceError):
            read()
    report = ledger.report("2026Q1")
    assert report["withheld"]
    assert report["threshold_shifts"] is None


def test_valid_ledger_verifies_and_is_not_modified(auditor):
    before = Path(DATABASE_PATH).read_bytes()
    result = auditor.verify()
    assert (result["ok"], result["entries"], result["notes"]) == (True, len(read_entries()), [])
    assert Path(DATABASE_PATH).read_bytes() == before


def test_verify_imports_no_numeric_library(analyst):
    script = "import sys, ledger; assert ledger.Ledger().verify().ok; print({'numpy', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_changed_entry_is_reported_and_never_displayed(auditor):
    execute_without_triggers(EDIT_SHIFT)
    assert list_problems(auditor) == [("entry_changed", read_second_shift()["number"])]
    assert_reads_are_rejected(auditor)
    assert not run_cli_json("verify", expect=1)["ok"]
    assert "0.95" not in run_cli("record", 1, expect=1).stdout


def test_changed_start_causes_no_problem_at_later_entries(auditor):
    number = read_entries("run_started")[1]["number"]
    execute_without_triggers("UPDATE entries SET entry = entry || ' ' WHERE number = ?", number)
    assert list_problems(auditor) == [("entry_changed", number)]


def test_deleted_shift_is_detected(auditor):
    number = read_second_shift()["number"]
    execute_without_triggers("DELETE FROM entries WHERE number = ?", number)
    assert list_problems(auditor) == [("entry_missing", number)]
    assert_reads_are_rejected(auditor)


def test_shift_moved_to_other_run_is_detected(auditor):
    number = read_second_shift()["number"]
    execute_without_triggers(
        "UPDATE entries SET run = 2, entry = replace(entry, '\"run\":1', '\"run\":2') WHERE number = ?", number
    )
    assert list_problems(auditor) == [("entry_changed", number)]
    assert_reads_are_rejected(auditor)


def test_links_that_skip_shift_are_detected(auditor):
    first = read_entries("threshold_shifted")[0]
    number = append_forged_entry(first, links=[first["number"]])
    assert list_problems(auditor) == [("rule_broken", number)]
    assert_reads_are_rejected(auditor)


@pytest.mark.parametrize("number", [0, -5, -(2**63)])
def test_row_inserted_before_first_entry_is_detected(auditor, number):
    columns = "kind, run, test_set, leaf_hash, subtree_hashes, entry"
    execute_without_triggers(
        f"INSERT INTO entries SELECT ?, {columns} FROM entries WHERE number = ?", number, read_second_shift()["number"]
    )
    assert list_problems(auditor) == [("entry_inserted", number)]


def test_entry_inserted_in_middle_is_detected(auditor):
    with disable_triggers() as connection:
        connection.execute("UPDATE entries SET number = -number - 1 WHERE number > 4")
        connection.execute("UPDATE entries SET number = -number WHERE number < 0")
        connection.execute(
            "INSERT INTO entries SELECT 5, kind, run, NULL, x'', x'', entry FROM entries WHERE number = 4"
        )
    recompute_hashes()
    assert ("entry_moved", 5) in list_problems(auditor)
    assert_reads_are_rejected(auditor)


def test_reordered_entries_are_detected(auditor):
    first, second = read_entries("threshold_shifted")[0]["number"], read_second_shift()["number"]
    for old, new in [(first, 0), (second, first), (0, second)]:
        execute_without_triggers("UPDATE entries SET number = ? WHERE number = ?", new, old)
    assert {("entry_moved", first), ("entry_moved", second)} <= set(list_problems(auditor))
    assert_reads_are_rejected(auditor)


def test_edited_subtree_hash_is_never_used_as_root(auditor):
    while len(read_entries()) % 8 != 7:
        append_forged_entry(read_entries()[-1])
    number = len(read_entries()) - 3  # Ends a subtree of the root, and is not an entry of run 1.
    execute_without_triggers("UPDATE entries SET subtree_hashes = zeroblob(64) WHERE number = ?", number)
    with pytest.raises(EvidenceError):
        auditor.record(1)
    assert list_problems(auditor) == [("tree_changed", number)]


@pytest.mark.parametrize("change", ["run = 2", "run = NULL", "kind = 'replayed'", "kind = CAST(kind AS BLOB)"])
def test_edited_index_column_is_detected_and_hides_no_shift(auditor, change):
    number = read_second_shift()["number"]
    execute_without_triggers(f"UPDATE entries SET {change} WHERE number = ?", number)
    assert execute_sql(DATABASE_PATH, "SELECT threshold FROM threshold_shifts WHERE run = 1") == [("0.05",)]
    assert list_problems(auditor) == [("index_changed", number)]
    assert auditor.record(1)["threshold"] == "0.15"


def test_index_with_missing_row_is_detected(auditor):
    [(definition,)] = execute_sql(DATABASE_PATH, "SELECT sql FROM sqlite_master WHERE name = 'entries_by_kind'")
    with disable_triggers() as connection:
        connection.execute("DROP INDEX entries_by_kind")
        connection.execute(f"{definition} WHERE number <> {read_second_shift()['number']}")
        connection.execute("PRAGMA writable_schema = ON")
        connection.execute("UPDATE sqlite_master SET sql = ? WHERE name = 'entries_by_kind'", (definition,))
    assert execute_sql(DATABASE_PATH, "SELECT threshold FROM threshold_shifts WHERE run = 1") == [("0.05",)]
    assert get_problem_codes(auditor.verify()) == {"schema_changed"}


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        (["DROP VIEW runs", "CREATE VIEW runs AS SELECT 1 AS run"], "The view runs was altered."),
        (["DROP VIEW reviews"], "The view reviews is missing."),
        (["DROP TRIGGER entries_guard_update"], "The trigger entries_guard_update is missing."),
        (
            [
                "DROP TRIGGER blobs_guard_update",
                "CREATE TRIGGER blobs_guard_update AFTER UPDATE ON blobs BEGIN SELECT 1; END",
            ],
            "The trigger blobs_guard_update was altered.",
        ),
        (
            ["CREATE TRIGGER mute BEFORE INSERT ON entries BEGIN SELECT RAISE(IGNORE); END"],
            "The trigger mute was added.",
        ),
    ],
)
def test_altered_view_or_trigger_is_named(auditor, statements, message):
    for statement in statements:
        execute_sql(DATABASE_PATH, statement)
    assert auditor.verify()["problems"] == [{"code": "schema_changed", "message": message, "entry": None}]


def test_write_ignored_by_trigger_is_not_acknowledged(analyst):
    execute_sql(DATABASE_PATH, "CREATE TRIGGER mute BEFORE INSERT ON entries BEGIN SELECT RAISE(IGNORE); END")
    with pytest.raises(RuleError, match="Nothing was written"):
        analyst.register("other", owner="unit", purpose="none")


@pytest.mark.parametrize("table", ["entries", "blobs", "live", "alembic_version"])
def test_dropped_table_is_reported_as_problem(auditor, table):
    execute_sql(DATABASE_PATH, f"DROP TABLE {table}")
    assert "schema_changed" in get_problem_codes(auditor.verify())


def test_duplicate_entry_number_is_detected(auditor):
    for statement in [
        "CREATE TABLE loose AS SELECT * FROM entries UNION ALL SELECT * FROM entries WHERE number = 4",
        "DROP TABLE entries",
        "CREATE TABLE entries AS SELECT * FROM loose",
    ]:
        execute_sql(DATABASE_PATH, statement)
    assert ("entry_inserted", 4) in list_problems(auditor)
    execute_sql(DATABASE_PATH, "UPDATE entries SET number = 'four' WHERE number = 4")
    assert "unreadable" in get_problem_codes(auditor.verify())
    assert_reads_are_rejected(auditor)


def test_truncated_file_is_reported_as_problem(auditor):
    Path(DATABASE_PATH).write_bytes(Path(DATABASE_PATH).read_bytes()[:40_000])
    assert "unreadable" in get_problem_codes(auditor.verify())
    assert_reads_are_rejected(auditor)


def test_triggers_reject_updates_and_deletes(analyst):
    for statement in [
        "DELETE FROM entries",
        "UPDATE blobs SET chunk = 1",
        "REPLACE INTO entries SELECT * FROM entries",
    ]:
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            execute_sql(DATABASE_PATH, statement)


def test_changed_blob_is_reported_and_never_replayed(auditor):
    execute_without_triggers(
        "UPDATE blobs SET data = ? WHERE sha256 = ?", zstd.compress(b"other rows"), read_first_table_digest()
    )
    assert list_problems(auditor) == [("blob_changed", 2)]
    with pytest.raises(EvidenceError, match="was changed"):
        auditor.reproduce(1)


def test_deleted_blob_is_not_treated_as_erased(auditor):
    execute_without_triggers("DELETE FROM blobs WHERE sha256 = ?", read_first_table_digest())
    assert list_problems(auditor) == [("blob_missing", 2)]
    with pytest.raises(EvidenceError, match="is missing"):
        auditor.reproduce(1)


def test_inserted_blob_is_detected(auditor):
    execute_sql(DATABASE_PATH, "INSERT INTO blobs VALUES (?, 0, ?)", "0" * 64, zstd.compress(b"rows"))
    assert list_problems(auditor) == [("blob_unexpected", None)]


def test_reordered_blob_chunks_are_detected(analyst):
    with analyst.track("large", initial_weights=np.arange(400_000.0)):
        pass
    [(name, last)] = execute_sql(DATABASE_PATH, "SELECT sha256, max(chunk) FROM blobs")
    assert last >= 2
    for old, new in [(1, -1), (2, 1), (-1, 2)]:
        execute_without_triggers("UPDATE blobs SET chunk = ? WHERE sha256 = ? AND chunk = ?", new, name, old)
    assert get_problem_codes(analyst.verify()) == {"blob_changed"}


def test_verify_returns_all_problems(auditor):
    execute_without_triggers(EDIT_SHIFT)
    execute_without_triggers("DELETE FROM blobs WHERE sha256 = ?", read_first_table_digest())
    execute_without_triggers("UPDATE entries SET kind = 'x' WHERE number = 1")
    append_forged_entry(read_entries("threshold_shifted")[0], run=9)
    execute_without_triggers("UPDATE entries SET entry = entry || ' ' WHERE number = ?", read_second_shift()["number"])
    execute_sql(DATABASE_PATH, "DROP VIEW runs")
    assert get_problem_codes(auditor.verify()) >= {
        "entry_changed",
        "blob_missing",
        "index_changed",
        "rule_broken",
        "schema_changed",
    }


@pytest.mark.parametrize(
    ("kind", "body", "changes", "expected_message"),
    [
        ("threshold_shifted", {}, {"run": 9}, "never started"),
        ("threshold_shifted", {}, {"run": 0}, "wrong run"),
        ("threshold_shifted", {"reason": " "}, {}, "without a reason"),
        ("threshold_shifted", {"threshold": "NaN"}, {}, "non-finite"),
        ("run_started", {}, {}, "a second time"),
        ("run_started", {}, {"run": 9}, "skips to run 9"),
        ("run_stopped", {}, {}, "a second time"),
        ("ledger_created", {}, {}, "out of order"),
        ("deployed", {"run": 1}, {}, "neither a valid approval"),
        ("deployed", {"run": 9}, {}, "never started"),
        ("finding_opened", {}, {}, "a second time"),
        ("finding_opened", {"kind": "finding_closed", "finding": 9, "reason": "done"}, {}, "never opened"),
        ("threshold_shifted", {"kind": "erased", "digests": ["0" * 64]}, {}, "not this run's rows"),
    ],
)
def test_invariant_violation_with_valid_hashes_is_detected(analyst, kind, body, changes, expected_message):
    number = append_forged_entry(read_entries(kind)[0], body, **changes)
    [problem] = analyst.verify()["problems"]
    assert (problem["code"], problem["entry"]) == ("rule_broken", number)
    assert expected_message in problem["message"]
    with pytest.raises(EvidenceError):
        analyst.list_runs()


def test_entry_with_duplicate_key_is_detected(auditor):
    def serialize_with_duplicate_key(entry):
        return serialize_entry(entry).replace('"threshold":', '"threshold":"9","threshold":')

    number = append_forged_entry(read_second_shift(), serialize=serialize_with_duplicate_key)
    assert list_problems(auditor) == [("entry_unreadable", number)]
    assert_reads_are_rejected(auditor)


@pytest.mark.parametrize("changes", [{}, {"signature": None}, {"actor": "another reviewer"}])
def test_forged_approval_is_detected_and_blocks_deployment(analyst, changes):
    number = append_forged_entry(read_entries("reviewed")[0], {"shifts": []}, run=1, keep_signature=True, **changes)
    assert list_problems(analyst) == [("bad_signature", number)]
    assert_reads_are_rejected(analyst)
    with pytest.raises(RuleError, match="Nothing was written"):
        analyst.deploy(1)


def test_signature_detects_rebuild_of_earlier_entries(auditor):
    execute_without_triggers(EDIT_SHIFT)
    recompute_hashes()
    later_entries = read_entries()[read_second_shift()["number"] - 1 :]
    assert list_problems(auditor) == [
        ("bad_signature", entry["number"]) for entry in later_entries if "signature" in entry
    ]
    assert_reads_are_rejected(auditor)
