"""Single values edited at random, in every table: each edit is detected, or changes no output."""

import random
import shutil
from collections import Counter
from datetime import UTC, datetime
from itertools import cycle, islice
from pathlib import Path

import pytest
import time_machine

from ledger import Ledger, LedgerError
from tests.support.forks import IS_THOROUGH
from tests.support.helpers import execute_sql
from tests.support.tampering import DATABASE_PATH, disable_triggers, read_entries

EDIT_COUNT = 1000 if IS_THOROUGH else 600
TABLE_WEIGHTS = {"entries": 12, "blobs": 5, "live": 2, "alembic_version": 1}
EDGE_VALUES = [None, 0, 1, -1, 2**63 - 1, -(2**63), 0.5, 1e308, "", "x", "{}", "\x00", b"", b"\xff", bytes(32)]
READS = {
    "record 1": lambda ledger: ledger.record(1),
    "record 2": lambda ledger: ledger.record(2),
    "runs": lambda ledger: ledger.list_runs(),
    "reproduce": lambda ledger: ledger.reproduce(1),
    "report": lambda ledger: ledger.report("2026Q1"),
}


def choose_replacement(rng, value, column_values):
    """Return an SQL expression that replaces `value`, and its parameter."""
    match rng.randrange(7), value:
        case 0, _:
            return "?", rng.choice(EDGE_VALUES)
        case 1, _:
            return "?", rng.choice(column_values)
        case 2, _:
            return rng.choice([("CAST(? AS BLOB)", value), ("CAST(? AS TEXT)", value), ("CAST(? AS TEXT)", b"\xff")])
        case _, int():
            return "?", value + rng.choice([-2, -1, 1, 2, 40])
        case 3, str() | bytes():
            return "?", rng.choice([value[:-1], value + value[:1]])
        case _, str() if digit_indexes := [index for index, character in enumerate(value) if character.isdigit()]:
            index = rng.choice(digit_indexes)  # A changed digit leaves the JSON valid.
            return "?", f"{value[:index]}{(int(value[index]) + 1) % 10}{value[index + 1 :]}"
        case _, bytes() if value:
            index = rng.randrange(len(value))
            return "?", value[:index] + bytes([value[index] ^ 1 << rng.randrange(8)]) + value[index + 1 :]
    return "?", rng.choice(EDGE_VALUES)


def apply_random_edit(rng):
    """Retry until the database accepts an edit that changes a value, and return that edit."""
    with disable_triggers() as connection:
        while True:
            [table] = rng.choices(list(TABLE_WEIGHTS), TABLE_WEIGHTS.values())
            column = rng.choice([row[1] for row in connection.execute(f"PRAGMA table_info({table})")])
            rows = connection.execute(f"SELECT rowid, {column} FROM {table}").fetchall()
            row, old_value = rng.choice(rows)
            expression, new_value = choose_replacement(rng, old_value, [value for _, value in rows])
            update = f"UPDATE {table} SET {column} = {expression} WHERE rowid = ? AND {column} IS NOT {expression}"
            try:
                if connection.execute(update, (new_value, row, new_value)).rowcount:
                    return table, column, row, expression, new_value
            except connection.IntegrityError:
                continue


def try_read(read, ledger):
    """Return the output of `read`, or None if it raises or is a report that withholds its content."""
    try:
        values = read(ledger).to_dict()
    except LedgerError:
        return None
    if values.get("withheld"):
        assert values["runs"] is values["threshold_shifts"] is None
        return None
    # A report on an intact log lists damage to blobs, indexes or the schema under these two keys, and as a matter.
    if matters := values.get("matters"):
        values["matters"] = [matter for matter in matters if matter["code"] != "integrity_failed"]
    excluded_keys = {"verification", "flags"} if values.get("document") == "report" else set()
    return {key: value for key, value in values.items() if key not in excluded_keys}


@pytest.mark.parametrize("has_cached_checkpoint", [True, False], ids=["on the same machine", "on a new machine"])
def test_single_value_edit_is_detected_or_changes_no_output(
    analyst, home_directory, has_cached_checkpoint, caplog, monkeypatch
):
    caplog.set_level("ERROR", "ledger")
    # Every edit is checked against the same cached checkpoint.
    monkeypatch.setattr("ledger.store.store.Store.cache_tree_head", lambda *_: None)
    execute_sql(DATABASE_PATH, "INSERT INTO live VALUES (1, 14, '2026-02-10T09:00:00+00:00', 'analyst', 'left over')")
    shutil.copy(DATABASE_PATH, "original.db")
    issued_size = read_entries("report_issued")[0]["body"]["size"]
    reads = READS | {"issued": lambda ledger: ledger.report("2026Q1", at=issued_size)}
    read_cycle = cycle(reads)
    rng, detection_counts = random.Random(has_cached_checkpoint), Counter()

    def open_read_only():
        Path(DATABASE_PATH).chmod(0o400)  # So that a replay adds no entry.
        return Ledger(DATABASE_PATH, actor="auditor", home=home_directory if has_cached_checkpoint else "new-machine")

    with time_machine.travel(datetime(2026, 3, 1, tzinfo=UTC), tick=False):
        with open_read_only() as ledger:
            expected = {name: try_read(read, ledger) for name, read in reads.items()}
        assert all(expected.values())
        assert expected["issued"]["issued"]
        for _ in range(EDIT_COUNT // 2):
            Path(DATABASE_PATH).chmod(0o600)
            shutil.copyfile("original.db", DATABASE_PATH)
            edit = apply_random_edit(rng)
            with open_read_only() as ledger:
                verified = try_read(Ledger.verify, ledger)
                is_detected = not (verified and verified["ok"])
                detection_counts[edit[0], is_detected] += 1
                # By default a detected edit is checked with two of the reads, round-robin.
                for name in reads if IS_THOROUGH or not is_detected else islice(read_cycle, 2):
                    actual = try_read(reads[name], ledger)
                    assert actual == expected[name] or (actual is None and is_detected), (name, edit)
    assert detection_counts["entries", False] == detection_counts["alembic_version", False] == 0
    assert min(detection_counts["entries", True], detection_counts["blobs", True], detection_counts["live", False]) > 20
