import json
from base64 import b64encode

import pytest

from ledger.errors import InputError
from ledger.tlog.signed_notes import Checkpoint, SignedNote, Signer, Verifier
from tests.support.public_data import require_public_file

SIGNER = Signer("auditor", bytes(range(32)))
CHECKPOINT = Checkpoint("trainledger/1", 7, bytes(32))


@pytest.fixture(scope="module")
def vectors():
    return json.loads(require_public_file("vectors/signed_note.json").read_text())


def test_published_notes_verify_and_edited_notes_do_not(vectors):
    for case in vectors["verifiable"]:
        verifier = Verifier.parse(case["vkey"])
        assert SignedNote.parse(case["note"]).is_signed_by(verifier)
        assert not SignedNote.parse("x" + case["note"]).is_signed_by(verifier)
        assert not SignedNote.parse(case["note"]).is_signed_by(SIGNER.verifier)


def test_signature_matches_published_vector(vectors):
    for case in vectors["signing"]:
        signer = Signer(case["key_name"], bytes.fromhex(case["ed25519_seed_hex"]))
        assert signer.sign_note(case["text"]) == f"{case['text']}\n{case['signature_line']}\n"


def test_published_notes_parse_without_a_key(vectors):
    poem, head = vectors["parse_only"]
    note = SignedNote.parse(poem["note"])
    assert (note.text.count("\n"), note.signatures[0][0]) == (poem["text_lines"], poem["key_name"])
    checkpoint = Checkpoint.parse(SignedNote.parse(head["note"]).text)
    assert (checkpoint.origin, checkpoint.size, b64encode(checkpoint.root).decode()) == (
        head["origin"],
        head["size"],
        head["root_b64"],
    )


def test_verifier_key_with_changed_name_is_rejected():
    assert Verifier.parse(str(SIGNER.verifier)) == SIGNER.verifier
    with pytest.raises(InputError):
        Verifier.parse(str(SIGNER.verifier).replace("auditor", "analyst"))


@pytest.mark.parametrize("note", ["", "text\n", "text\n\n", "text\n\n- name AAAA\n", "t\n\n" + "— name AAAA\n" * 101])
def test_malformed_note_is_rejected(note):
    with pytest.raises(InputError):
        SignedNote.parse(note)


@pytest.mark.parametrize("size", ["07", "-7", "7.0", "٧", "9" * 19])
def test_noncanonical_checkpoint_size_is_rejected(size):
    assert Checkpoint.parse(CHECKPOINT.to_text()) == CHECKPOINT
    with pytest.raises(InputError):
        Checkpoint.parse(CHECKPOINT.to_text().replace("\n7\n", f"\n{size}\n"))


def test_key_name_contains_no_control_character():
    signer = Signer("a\x1b[31m\x00b\x7f\x9b c+d", bytes(32))
    note = signer.sign_note("text\n")
    assert note.replace("\n", "").isprintable()
    assert SignedNote.parse(note).is_signed_by(Verifier.parse(str(signer.verifier)))
