"""Forged entries with valid hashes, and logs that span several pages and batches."""

import json
import subprocess
import sys
from compression import zstd
from copy import replace
from hashlib import sha256

import pytest

from ledger import EvidenceError
from ledger.audit import log_scanner, parallel_checks
from ledger.schema.correction_entries import ATTACHMENT_ROLE, FileAttached
from ledger.schema.decision_segments import CASES_ROLE
from ledger.schema.governance_entries import ModelRegistered
from ledger.schema.run_entries import DataErased
from ledger.store.blobs import Blob, delete_blob
from ledger.store.entry_rows import iter_entry_rows
from ledger.tlog.line_chain import extend_chain
from tests.support.tampering import (
    append_forged_entry,
    execute_without_triggers,
    list_problems,
    open_on_other_machine,
    read_entries,
    recompute_hashes,
)


def append_registrations(ledger, count):
    """Append `count` signed entries, and return the number of the last."""
    with ledger._session.open_writer() as writer:
        bodies = [ModelRegistered(model=f"model-{index}", owner="unit", purpose="test") for index in range(count)]
        return [writer.append(body) for body in bodies][-1].number


def test_problems_do_not_depend_on_page_and_batch_sizes(auditor, monkeypatch):
    execute_without_triggers("UPDATE entries SET subtree_hashes = x'', kind = 'x' WHERE number = 4")
    execute_without_triggers("UPDATE entries SET entry = entry || ' ' WHERE number = 12")
    execute_without_triggers("DELETE FROM entries WHERE number IN (15, 16)")
    expected = [("index_changed", 4), ("tree_changed", 4), ("entry_changed", 12), ("entry_missing", 15)]
    assert list_problems(auditor) == expected
    for page_size, batch_size in [(1, 1), (5, 2), (15, 4)]:
        monkeypatch.setattr("ledger.audit.verify.PAGE_ENTRIES", page_size)
        monkeypatch.setattr(log_scanner, "_BATCH_ENTRIES", batch_size)
        assert list_problems(auditor) == expected


def test_threads_accept_only_valid_signatures(analyst, monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 3)
    number = append_registrations(analyst, 24)
    execute_without_triggers("UPDATE entries SET entry = replace(entry, 'unit', 'other') WHERE number = ?", number)
    recompute_hashes()
    database = analyst._session.store.database
    with database.connect() as connection:
        verified_numbers = parallel_checks.preverify_signatures(iter_entry_rows(database, connection, 0, number))
    assert verified_numbers == {entry["number"] for entry in read_entries() if "signature" in entry} - {number}
    with open_on_other_machine() as auditor:
        assert list_problems(auditor) == [("bad_signature", number)]


def test_ledger_verifies_in_exit_handler(analyst):
    script = "import atexit, ledger; atexit.register(lambda: print(ledger.Ledger().verify().ok))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n"


def test_entry_above_size_limit_is_reported(auditor, monkeypatch):
    monkeypatch.setattr(log_scanner, "MAX_ENTRY_BYTES", 50_000)
    number = append_forged_entry(read_entries("replayed")[0], host="x" * 50_000)
    assert list_problems(auditor) == [("entry_unreadable", number)]


@pytest.mark.parametrize("timestamp", ["0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-12:00"])
def test_timestamp_without_local_date_is_reported(auditor, timestamp):
    number = append_forged_entry(read_entries("replayed")[0], at=timestamp)
    assert list_problems(auditor) == [("rule_broken", number)]
    assert auditor.report("2026Q1")["withheld"]


def test_signalling_nan_in_adopted_proposal_is_reported(analyst):
    shift = read_entries("threshold_shifted")[-1]
    proposal = append_forged_entry(shift, {"kind": "shift_proposed"})
    number = append_forged_entry(shift, {"proposal": proposal, "proposed_by": shift["actor"], "threshold": "sNaN"})
    assert list_problems(analyst) == [("rule_broken", number)]


def test_issued_report_cannot_be_erased_as_attachment(analyst):
    session = analyst._session
    ref = session.read_view().state.find_entry(read_entries("report_issued")[0]["number"]).blobs["report"]
    blob = Blob.from_content(session.load_blob(ref), "attachment")
    with session.open_writer() as writer:
        writer.append(FileAttached(attachment=1, file_name="report", model="claims"), content={ATTACHMENT_ROLE: blob})
        erasure = writer.append(DataErased(reason="obsolete", digests=(ref.sha256,)))
        delete_blob(writer.connection, ref.sha256)
    assert list_problems(analyst) == [("rule_broken", erasure.number)]


@pytest.mark.parametrize("changes", [{"size": 1}, {"chain": "0" * 64, "line_count": 1}])
def test_reference_that_misdescribes_its_blob_is_reported(analyst, changes):
    blob = Blob.from_content(b"minutes", "attachment")
    with analyst._session.open_writer() as writer:
        content = {ATTACHMENT_ROLE: replace(blob, ref=replace(blob.ref, **changes))}
        entry = writer.append(FileAttached(attachment=1, file_name="minutes", model="claims"), content=content)
    assert list_problems(analyst) == [("blob_changed", entry.number)]


@pytest.fixture
def last_decision(analyst_ledger):
    """The last of the three entries of run 1's only segment."""
    analyst_ledger.declare("vendor", supplier="vendor", threshold="0.5")
    for index in range(3):
        analyst_ledger.decide(1, {"p": 1}, id=index, scores="p")
    return analyst_ledger._session.read_view(1).state.get_run(1).entries[-1]


def append_segment(ledger, previous, lines):
    """Append a segment of `lines` after the entry `previous`. It replaces the blob with the same key."""
    key, chain, size = sha256(lines[0]).hexdigest(), None, 0
    execute_without_triggers("DELETE FROM blobs WHERE sha256 = ?", key)
    with ledger._session.open_writer() as writer:
        body = replace(previous.body, previous_segment=previous.number, authors=(writer.log.size + 1,))
        for count, line in enumerate(lines, 1):
            digest = sha256(line).hexdigest()
            chain, size = extend_chain(chain, digest), size + len(line)
            ref = replace(previous.blobs[CASES_ROLE], sha256=key, size=size, chain=chain, line_count=count)
            body = replace(body, line_sha256=digest, total_rows=count, total_positives=count)
            writer.append(body, 1, {CASES_ROLE: Blob(ref, [zstd.compress(line)])})


def test_forged_segment_cannot_truncate_earlier_segment(analyst_ledger, last_decision):
    content = analyst_ledger._session.load_blob(last_decision.blobs[CASES_ROLE])
    append_segment(analyst_ledger, last_decision, content.splitlines(keepends=True)[:1])
    assert list_problems(analyst_ledger) == [("blob_changed", last_decision.body.authors[0])]


def test_forged_segment_cannot_extend_attachment(analyst_ledger, last_decision, working_directory):
    (working_directory / "memo.txt").write_bytes(b"approved\n")
    analyst_ledger.attach(1, "memo.txt")
    append_segment(analyst_ledger, last_decision, [b"approved\n", b"withdrawn\n"])
    assert list_problems(analyst_ledger) == [("blob_changed", read_entries("attached")[0]["number"])]


def test_signalling_nan_in_segment_is_reported(analyst_ledger, last_decision):
    execute_without_triggers(
        "UPDATE entries SET entry = replace(entry, ?, ?) WHERE number = ?",
        json.dumps("0.5"),
        json.dumps("sNaN"),
        last_decision.number - 1,
    )
    recompute_hashes()
    with open_on_other_machine() as auditor:
        assert list_problems(auditor) == [("rule_broken", last_decision.number + offset) for offset in (-1, 0)]
        with pytest.raises(EvidenceError):
            auditor.record(1)
