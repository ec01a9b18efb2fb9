"""Direct edits of a test's own SQLite file, which simulate a user with write access to it."""

import json
import sqlite3
from base64 import b64encode
from contextlib import closing, contextmanager
from pathlib import Path

from ledger import Ledger
from ledger.store.home_directory import get_default_home
from ledger.store.keystore import load_signer
from ledger.tlog.merkle import Frontier, hash_leaf
from tests.support.helpers import execute_sql

DATABASE_PATH = "ledger.db"


@contextmanager
def disable_triggers(path=DATABASE_PATH):
    """Yield a connection in a transaction with the triggers dropped, and recreate them before the commit."""
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript("PRAGMA synchronous = OFF; BEGIN")
        triggers = connection.execute("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'").fetchall()
        for name, _ in triggers:
            connection.execute(f"DROP TRIGGER {name}")
        yield connection
        for _, definition in triggers:
            connection.execute(definition)
        connection.execute("COMMIT")


def execute_without_triggers(statement, *parameters):
    """Execute `statement`, which must change at least one row."""
    with disable_triggers() as connection:
        assert connection.execute(statement, parameters).rowcount


def recompute_hashes():
    """Rewrite the leaf and subtree hashes to match the stored entries."""
    frontier = Frontier()
    with disable_triggers() as connection:
        for number, data in connection.execute("SELECT number, CAST(entry AS BLOB) FROM entries").fetchall():
            parameters = (leaf_hash := hash_leaf(data), frontier.append(leaf_hash), number)
            connection.execute("UPDATE entries SET leaf_hash = ?, subtree_hashes = ? WHERE number = ?", parameters)


def read_entries(kind=None):
    """Return the stored entries as dictionaries, optionally only those of `kind`."""
    rows = execute_sql(DATABASE_PATH, "SELECT entry FROM entries ORDER BY number")
    entries = [json.loads(text) for (text,) in rows]
    return [entry for entry in entries if kind in (None, entry["body"]["kind"])]


def serialize_entry(entry):
    return json.dumps(entry, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def sign_stored_entry(entry, serialize=serialize_entry):
    """Return the dictionary `entry` signed by its actor's key, over the root of the stored entries before it."""
    frontier, signer = Frontier(), load_signer(get_default_home(), entry["actor"])
    query = "SELECT CAST(entry AS BLOB) FROM entries WHERE number < ? ORDER BY number"
    for (data,) in execute_sql(DATABASE_PATH, query, entry["number"]):
        frontier.append(hash_leaf(data))
    signature = {"key": str(signer.verifier), "root": frontier.compute_root().hex(), "value": ""}
    value = b64encode(signer.sign(serialize(entry | {"signature": signature}).encode())).decode()
    return entry | {"signature": signature | {"value": value}}


def append_forged_entry(template, body=None, serialize=serialize_entry, *, keep_signature=False, **changes):
    """Append a copy of the entry `template` with a valid number, links and hashes, and return its number.

    `body` overrides body fields. `changes` override envelope fields, and a value of None removes the field. A
    signed entry is signed again by its actor, unless `keep_signature` is set.
    """
    entries = read_entries()
    run = changes.get("run", template["run"])
    latest_by_distance = {(run ^ entry["run"]).bit_length(): entry["number"] for entry in entries}
    links = [latest_by_distance.get(distance, 0) for distance in range(max(latest_by_distance) + 1)]
    entry = template | {"number": len(entries) + 1, "links": links, "body": template["body"] | (body or {})} | changes
    entry = {key: value for key, value in entry.items() if value is not None}
    if "signature" in entry and not keep_signature:
        entry = sign_stored_entry(entry, serialize)
    row = entry["number"], entry["body"]["kind"], run or None, serialize(entry)
    execute_sql(DATABASE_PATH, "INSERT INTO entries VALUES (?, ?, ?, NULL, x'', x'', ?)", *row)
    recompute_hashes()
    return entry["number"]


def list_problems(ledger, **options):
    """Verify `ledger` and return the code and the entry number of each problem."""
    return [(problem["code"], problem["entry"]) for problem in ledger.verify(**options)["problems"]]


def get_problem_codes(result):
    return {problem["code"] for problem in result["problems"]}


def open_on_other_machine(actor="auditor", path=DATABASE_PATH):
    """Open the ledger at `path` with a separate home directory, which has no keys and no cached checkpoint."""
    return Ledger(path, actor=actor, home=Path("other-machine"))
