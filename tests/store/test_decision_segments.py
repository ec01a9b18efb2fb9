"""Single decisions across processes and crashes, and under edits of the database."""

import subprocess
import sys
from compression import zstd
from contextlib import ExitStack
from copy import replace
from pathlib import Path

import pytest

from ledger import EvidenceError, Ledger
from ledger.actions.decisions.stored_decisions import load_model_decisions
from ledger.actions.monitoring.outcome_index import get_case_keys
from ledger.schema.decision_segments import CASES_ROLE
from ledger.store.blobs import Blob
from ledger.tlog.line_chain import extend_chain
from tests.audit import independent_verifier
from tests.support.tampering import DATABASE_PATH, execute_without_triggers

SERVICE = """
import itertools, sys
from ledger import Ledger
ledger = Ledger(sys.argv[1], actor=sys.argv[2])
for index in itertools.count():
    print(ledger.decide(1, {"p": 0.7}, id=f"{sys.argv[2]}-{index}", scores="p").id, flush=True)
"""


def list_identifiers(ledger):
    sets = load_model_decisions(ledger._session.read_full_view(), "vendor").sets
    return [key for decision_set in sets for key in get_case_keys(decision_set.table).to_pylist()]


@pytest.fixture
def ledger(working_directory):
    """A ledger in which run 1 has decided the cases C-0 to C-4."""
    with Ledger(DATABASE_PATH, actor="analyst") as ledger:
        ledger.declare("vendor", supplier="vendor", threshold="0.5")
        for index in range(5):
            ledger.decide(1, {"p": index / 4}, id=f"C-{index}", scores="p")
        yield ledger


def test_acknowledged_decisions_of_two_processes_survive_sigkill(address, connect):
    ledger = connect(address, "analyst")
    ledger.declare("vendor", supplier="vendor", threshold="0.5")
    with ExitStack() as stack:
        services = []
        for name in "ab":
            command = [sys.executable, "-c", SERVICE, address, name]
            services.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True)))
            stack.callback(services[-1].kill)
        acknowledged = [service.stdout.readline().strip() for service in services for _ in range(10)]
        assert ledger.verify().ok
        for service in services:
            service.kill()
            acknowledged += (line.strip() for line in service.stdout if line.endswith("\n"))
    identifiers = list_identifiers(ledger)
    assert set(acknowledged) <= set(identifiers)
    assert len(set(identifiers)) == len(identifiers) == ledger.record(1).scored_batches[0].rows
    assert ledger.verify().ok


def test_reads_return_one_entry_for_each_segment_and_author(ledger):
    for index in range(50):
        ledger.decide(1, {"p": 1}, id=index, scores="p")
    assert ledger.declare("other", supplier="vendor", threshold="0.5").number == 2
    for view in (ledger._session.read_view(1), ledger._session.read_full_view(), ledger._session.read_audited_view()):
        assert [entry.body.total_rows for entry in view.state.entries if entry.kind == "decided"] == [1, 55]
    assert (ledger.log()["kind"] == "decided").sum() == 55


def test_independent_verifier_accepts_segments_and_their_erasure(ledger):
    ledger.erase_subject("C-1", model="vendor", reason="request 7")
    for identifier in ("D-1", "D-2"):
        ledger.decide(1, {"p": 1}, id=identifier, scores="p")
    ledger.checkpoint(output="kept.checkpoint")
    assert independent_verifier.verify_ledger(DATABASE_PATH, Path("kept.checkpoint").read_text("utf-8"))
    assert list_identifiers(ledger) == ["C-0", "C-2", "C-3", "C-4", "D-1", "D-2"]


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM blobs WHERE chunk = 2",
        "DELETE FROM blobs WHERE chunk = 4",
        f"UPDATE blobs SET data = x'{zstd.compress(b'{}\n').hex()}' WHERE chunk = 1",
    ],
)
def test_changed_line_is_detected_by_verify_and_explain(ledger, statement):
    execute_without_triggers(statement)
    assert [problem.code for problem in ledger.verify().problems] == ["blob_changed"]
    with pytest.raises(EvidenceError, match="was changed"):
        ledger.explain("C-0")


@pytest.mark.parametrize("later_identifiers", [["D-1"], ["D-1", "D-2"]])
def test_erasures_can_leave_only_first_line_of_segment(ledger, later_identifiers):
    ledger.declare("other", supplier="vendor", threshold="0.5")
    for identifier in ("D-0", *later_identifiers):
        ledger.decide(1, {"p": 1}, id=identifier, scores="p")
    for identifier in later_identifiers:
        ledger.erase_subject(identifier, model="vendor", reason="request 7")
    assert list_identifiers(ledger)[5:] == ["D-0"]
    assert ledger.verify().problems == []


def test_unrecorded_line_is_detected_by_verify(ledger):
    execute_without_triggers("INSERT INTO blobs SELECT sha256, 5, data FROM blobs WHERE chunk = 4")
    assert [problem.code for problem in ledger.verify().problems] == ["blob_changed"]


@pytest.mark.parametrize("changes", [{"total_rows": 2}, {"total_positives": 0}, {"authors": (1,)}, {"reason": "other"}])
def test_entry_that_misstates_its_segment_fails_every_read(ledger, working_directory, changes):
    with ledger._session.open_writer() as writer:
        previous = writer.log.find_latest_decision(1)
        body, ref = replace(previous.body, total_rows=6, total_positives=3), previous.blobs[CASES_ROLE]
        ref = replace(ref, size=ref.size + 1, line_count=6, chain=extend_chain(ref.chain, body.line_sha256))
        writer.append(replace(body, **changes), 1, {CASES_ROLE: Blob(ref, [zstd.compress(b"\n")])})
    with Ledger(DATABASE_PATH, home=working_directory / "auditor") as auditor:
        assert "rule_broken" in [problem.code for problem in auditor.verify().problems]
        with pytest.raises(EvidenceError):
            auditor.record(1)
