"""`verify` on correctly hashed and signed entries that no command would record."""

import zipfile

import pytest

from ledger import EvidenceError, verify_bundle
from ledger.actions import session
from tests.support.data import build_separable_claims
from tests.support.tampering import append_forged_entry, list_problems, read_entries

FUTURE_DATE = "2099-07-01"


@pytest.fixture
def ledger(analyst_ledger):
    """Run 1 has a voided and a valid evaluation, an attachment, a current and a future shift, and a deployment."""
    analyst_ledger.train(build_separable_claims(0, 60), "fraud", features=["risk", "amount"], model="claims")
    analyst_ledger.void(analyst_ledger.evaluate(1, build_separable_claims(1, 30)).entry, reason="wrong file")
    analyst_ledger.evaluate(1, build_separable_claims(2, 30))
    analyst_ledger.attach(1, __file__)
    analyst_ledger.shift(1, threshold="0.1", reason="capacity")
    analyst_ledger.shift(1, threshold="0.2", reason="capacity", effective=FUTURE_DATE)
    analyst_ledger.deploy(1, without_approval=True, reason="pilot", effective=FUTURE_DATE)
    return analyst_ledger


def append_forged_void(kind, index=0, body=None, **changes):
    target = read_entries(kind)[index]
    body = {"target": target["number"], "target_kind": kind} | (body or {})
    return append_forged_entry(read_entries("voided")[0], body, **{"run": target["run"]} | changes)


def test_void_that_command_would_record_verifies(ledger):
    append_forged_void("threshold_shifted", 1)
    assert list_problems(ledger) == []


@pytest.mark.parametrize(
    ("kind", "index", "changes"),
    [
        pytest.param("run_stopped", 0, {}, id="stop"),
        pytest.param("voided", 0, {}, id="void"),
        pytest.param("evaluated", 0, {}, id="voided twice"),
        pytest.param("evaluated", 1, {}, id="not independent"),
        pytest.param("threshold_shifted", 0, {}, id="in effect"),
        pytest.param("threshold_shifted", 1, {"run": 0}, id="outside the run of its target"),
        pytest.param("deployed", 0, {"run": 1}, id="in a run, unlike its target"),
        pytest.param("threshold_shifted", 1, {"body": {"target_actor": "other"}}, id="wrong actor"),
        pytest.param("threshold_shifted", 1, {"body": {"reason": " "}}, id="no reason"),
    ],
)
def test_invalid_void_fails_verification_and_reads(ledger, kind, index, changes):
    number = append_forged_void(kind, index, **changes)
    assert list_problems(ledger) == [("rule_broken", number)]
    with pytest.raises(EvidenceError):
        ledger.record(1)


def test_invalid_void_fails_bundle_verification(ledger, monkeypatch):
    number = append_forged_void("evaluated", 1)
    monkeypatch.setattr(session, "check_invariants", lambda *_: None)
    ledger.export(1, "run.zip")
    assert [(problem.code, problem.entry) for problem in verify_bundle("run.zip").problems] == [("rule_broken", number)]


def test_bundle_without_runs_void_fails_verification(ledger):
    ledger.export(1, "run.zip")
    with zipfile.ZipFile("run.zip") as source, zipfile.ZipFile("edited.zip", "w") as target:
        for name in source.namelist():
            lines = source.read(name).splitlines(keepends=True)
            target.writestr(name, b"".join(line for line in lines if b'"kind":"voided"' not in line))
    problems = [(problem.code, problem.entry) for problem in verify_bundle("edited.zip").problems]
    assert ("entry_missing", read_entries("voided")[0]["number"]) in problems


@pytest.mark.parametrize(
    ("body", "changes"),
    [
        ({}, {}),
        ({"attachment": 2}, {"blobs": None}),
        ({"attachment": 2}, {"run": 0}),
        ({"attachment": 2, "model": "m"}, {}),
    ],
    ids=["repeated number", "no blob", "no owner", "two owners"],
)
def test_invalid_attachment_fails_verification(ledger, body, changes):
    number = append_forged_entry(read_entries("attached")[0], body, **changes)
    assert list_problems(ledger) == [("rule_broken", number)]


def test_review_that_binds_another_kind_of_entry_fails_verification(ledger):
    ledger.review(1, approve=False, comment="not yet")
    number = append_forged_entry(read_entries("reviewed")[0], {"attachments": [2]})
    assert list_problems(ledger) == [("rule_broken", number)]
