from contextlib import suppress

import pytest

from ledger.backends.perceptron.history import decode_history
from ledger.errors import EvidenceError
from tests.backends.perceptron.factories import AND, XOR, run_trainer


@pytest.fixture
def history_blob():
    """The history of AND, which converges in three epochs."""
    return run_trainer(AND, 5).encode_history()


def test_history_without_epochs_contains_initial_weights():
    history = decode_history(run_trainer(XOR, 0).encode_history())
    assert (history.epoch_count, list(history.error_counts), history.weights[:]) == (0, [], [(0, XOR.initial_weights)])


def test_truncated_or_extended_history_is_rejected(history_blob):
    for corrupt_blob in [*(history_blob[:length] for length in range(len(history_blob))), history_blob + b"\0"]:
        with pytest.raises(EvidenceError):
            decode_history(corrupt_blob)


@pytest.mark.parametrize(
    ("original", "replacement"),
    [
        (b"history 1", b"history 2"),
        (b'"0.5"', b'"NaN"'),
        (b'"0.5"', b'"1e999999999"'),
        (b'"0.5"', b'"\xff"'),
        (b"[0,0,0]", b"[0,0]"),
        (b"[0,0,0]", b"[0,0,99999999999]"),
        (b'"stride":1', b'"stride":0'),
        (b'"epochs":3', b'"epochs":99999999999999'),
        (b'"words":1', b'"words":0'),
    ],
)
def test_invalid_header_is_rejected(history_blob, original, replacement):
    with pytest.raises(EvidenceError, match="history cannot be read"):
        decode_history(history_blob.replace(original, replacement))


def test_corrupt_byte_raises_only_evidence_error(history_blob):
    decoded_count = 0
    for offset in range(len(history_blob)):
        corrupt_blob = bytearray(history_blob)
        corrupt_blob[offset] ^= 0x81
        with suppress(EvidenceError):
            decoded_count += len(list(decode_history(bytes(corrupt_blob)).weights)) == 4
    # Only a change to the error count, checksum or totals of one of the three epochs still decodes.
    assert decoded_count == 3 * (4 + 4 + 3 * 8)
