import json
import zipfile
from base64 import b64decode
from pathlib import Path

import pytest
from cryptography.exceptions import InvalidSignature

from ledger.schema.entry_specs import ENTRY_SPECS
from tests.audit import independent_verifier
from tests.support.helpers import execute_sql
from tests.support.tampering import (
    DATABASE_PATH,
    append_forged_entry,
    execute_without_triggers,
    list_problems,
    read_entries,
    recompute_hashes,
)

MANUAL = (Path(__file__).parents[2] / "docs" / "format.md").read_text("utf-8")


def run_independent_verifier():
    return independent_verifier.verify_ledger(DATABASE_PATH, Path("kept.checkpoint").read_text("utf-8"))


def test_independent_verifier_computes_same_root(analyst):
    analyst.erase(2, reason="retention ended: saklama süresi doldu")
    root = independent_verifier.compute_root(run_independent_verifier().leaves)
    assert root == b64decode(analyst.verify()["checkpoint"]["root"])


def test_independent_verifier_detects_rebuilt_log(analyst):
    execute_without_triggers("UPDATE entries SET entry = replace(entry, 'first shift', 'other words')")
    recompute_hashes()
    with pytest.raises(InvalidSignature):
        run_independent_verifier()


@pytest.mark.parametrize(
    ("kind", "body", "changes", "message"),
    [
        ("run_stopped", {}, {}, "stops twice"),
        ("reviewed", {}, {"actor": "analyst"}, "an author approves"),
        ("threshold_shifted", {"reason": " "}, {}, "no reason"),
        ("threshold_shifted", {"proposal": 2}, {}, "not pending"),
        ("deployed", {"run": 3}, {}, "latest review"),
        ("finding_opened", {}, {}, "exactly once"),
        ("replayed", {}, {"run": 9}, "its one start"),
    ],
)
def test_both_verifiers_reject_violated_invariant(analyst, kind, body, changes, message):
    number = append_forged_entry(read_entries(kind)[0], body, **changes)
    assert list_problems(analyst) == [("rule_broken", number)]
    with pytest.raises(AssertionError, match=message):
        run_independent_verifier()


def test_independent_verifier_detects_missing_blob(analyst):
    execute_without_triggers("DELETE FROM blobs WHERE sha256 = (SELECT min(sha256) FROM blobs)")
    with pytest.raises(AssertionError, match="not the retained ones"):
        run_independent_verifier()


@pytest.mark.parametrize(
    ("name", "old_text", "new_text"),
    [("report.json", '"finished": false', '"finished": true'), ("report.html", "<body", "<body hidden")],
)
def test_independent_verifier_detects_changed_report(analyst, name, old_text, new_text):
    ledger = run_independent_verifier()
    assert independent_verifier.verify_report(ledger, name) == read_entries("report_issued")[0]["number"]
    Path(name).write_text(Path(name).read_text("utf-8").replace(old_text, new_text), "utf-8")
    with pytest.raises(AssertionError, match="was changed"):
        independent_verifier.verify_report(ledger, name)


def test_independent_verifier_detects_changed_bundle(analyst):
    analyst.export(2, "run.zip", without_data=True)
    assert independent_verifier.verify_bundle("run.zip", ledger=run_independent_verifier())
    with zipfile.ZipFile("run.zip", "a") as archive:
        archive.writestr("extra.txt", "")
    with pytest.raises(AssertionError, match="a file differs"):
        independent_verifier.verify_bundle("run.zip")


def test_independent_verifier_accepts_frozen_format_1_files():
    directory = Path(__file__).parents[1] / "frozen" / "format_1"
    note = json.loads((directory / "2026Q4.json").read_bytes())["issued"]["note"]
    ledger = independent_verifier.verify_ledger(directory / "ledger.db", note)
    assert independent_verifier.verify_report(ledger, directory / "2026Q4.html") == 36
    assert len(independent_verifier.verify_bundle(directory / "run-2.zip", ledger=ledger)) == 17


@pytest.mark.parametrize("body_type", ENTRY_SPECS, ids=lambda body_type: body_type.__name__)
def test_manual_lists_every_stored_key_of_entry_kind(body_type):
    [row] = [line for line in MANUAL.splitlines() if line.startswith(f"| `{body_type.__struct_config__.tag}` |")]
    assert [name for name in body_type.__struct_encode_fields__ if f"`{name}`" not in row] == []


def test_manual_lists_every_table_and_view_and_its_queries_run(analyst):
    names = execute_sql(DATABASE_PATH, "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
    assert [name for (name,) in names if f"`{name}`" not in MANUAL] == []
    assert [len(execute_sql(DATABASE_PATH, line)) for line in MANUAL.splitlines() if line.startswith("SELECT")] == [
        3,
        4,
    ]
