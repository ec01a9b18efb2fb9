"""Governance entries are signed, and a machine verifies each signature once."""

from unittest.mock import patch

import pytest

from ledger import EvidenceError
from ledger.tlog.signed_notes import Verifier
from tests.audit import independent_verifier
from tests.support.tampering import append_forged_entry, list_problems, read_entries


@pytest.fixture
def governed_ledger(analyst_ledger):
    analyst_ledger.declare("claims", supplier="vendor", threshold="0.5")
    analyst_ledger.shift(1, threshold="0.6", reason="capacity")
    analyst_ledger.register("claims", owner="unit", purpose="triage")
    analyst_ledger.deploy(1, without_approval=True, reason="pilot")
    analyst_ledger.retire("claims", reason="pilot ended")
    analyst_ledger.policy(drift_psi="0.1", reason="committee")
    return analyst_ledger


@pytest.mark.parametrize("kind", ["threshold_shifted", "model_registered", "deployed", "retired", "policy_set"])
def test_unsigned_governance_entry_of_version_2_is_reported(governed_ledger, kind):
    checkpoint = governed_ledger.checkpoint().note
    number = append_forged_entry(read_entries(kind)[0], signature=None)
    assert list_problems(governed_ledger) == [("bad_signature", number)]
    with pytest.raises(EvidenceError, match="must be signed"):
        governed_ledger.record(1)
    with pytest.raises(AssertionError, match="unsigned"):
        independent_verifier.verify_ledger("ledger.db", checkpoint)


def test_signatures_under_cached_checkpoint_are_verified_only_by_verify(governed_ledger, connect):
    signed_count = sum("signature" in entry for entry in read_entries())
    other_machine = connect("ledger.db", home="other-machine")
    with patch.object(Verifier, "verify_signature", autospec=True, side_effect=Verifier.verify_signature) as verify:
        for read, total_count in [
            (lambda: governed_ledger.record(1), 0),
            (lambda: other_machine.record(1), signed_count),
            (lambda: other_machine.record(1), signed_count),
            (other_machine.verify, 2 * signed_count),
        ]:
            read()
            assert verify.call_count == total_count


def test_invalid_signature_is_not_cached_by_read_of_another_run(governed_ledger):
    governed_ledger.declare("other", supplier="vendor", threshold="0.5")
    template = read_entries("threshold_shifted")[0]
    with patch("ledger.tlog.signed_notes.Signer.sign", return_value=bytes(64)):
        append_forged_entry(template)
    for run in (2, 1, 1):
        with pytest.raises(EvidenceError, match="signature that does not match"):
            governed_ledger.record(run)
