"""A bundle is untrusted input."""

import json
import random
import zipfile
from hashlib import sha256
from pathlib import Path

import pytest

from ledger import EvidenceError, InputError, Ledger, reproduce_bundle, verify_bundle
from ledger.actions.export import export_run
from ledger.audit import bundle
from ledger.store.keystore import load_signer
from ledger.tlog.signed_notes import SignedNote, Signer
from tests.support.data import write_claims_csv, write_gate_csv
from tests.support.helpers import run_cli
from tests.support.tampering import execute_without_triggers, get_problem_codes, open_on_other_machine, recompute_hashes


@pytest.fixture(scope="module")
def bundle_path(recorded_directory, tmp_path_factory):
    """Run 1, which has two shifts. The reviewer's key is already published, so the export appends no entry."""
    path = tmp_path_factory.mktemp("bundle") / "run.zip"
    with Ledger(recorded_directory / "ledger.db", actor="reviewer", home=recorded_directory / "home") as reviewer:
        reviewer.export(1, path)
    return path


@pytest.fixture
def files(bundle_path, working_directory):
    with zipfile.ZipFile(bundle_path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def exporter_key(recorded_directory):
    return load_signer(recorded_directory / "home", "reviewer")


def write_bundle(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile("edited.zip", "w", method, compresslevel=1) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return "edited.zip"


def remove_entries(files, substring):
    lines = files["entries.jsonl"].splitlines(keepends=True)
    return files | {"entries.jsonl": b"".join(line for line in lines if substring not in line)}


def rebuild_contents(files, key=None):
    """Return `files` with a matching list of contents, signed by `key` or else carrying the old signature."""
    files = dict(files)
    old_contents = files.pop("contents.txt").decode()
    if key:
        files["checkpoint.txt"] = key.sign_note(SignedNote.parse(files["checkpoint.txt"].decode()).text).encode()
    numbers = [json.loads(line)["number"] for line in files["entries.jsonl"].splitlines()]
    text = bundle.format_contents(1, numbers, {name: sha256(data).hexdigest() for name, data in files.items()})
    return files | {
        "contents.txt": (
            key.sign_note(text) if key else text + old_contents[old_contents.rindex("\n\n") + 1 :]
        ).encode()
    }


def test_repacked_bundle_verifies_and_reports_its_key(files, exporter_key):
    result = verify_bundle(write_bundle({"blobs/": b""} | dict(sorted(rebuild_contents(files, exporter_key).items()))))
    assert (result["problems"], result["key"]) == ([], str(exporter_key.verifier))
    assert result["key"] in result["notes"][0]["message"]


@pytest.mark.parametrize("shift", [b"first shift", b"second shift"])
def test_bundle_without_shift_fails_even_with_rebuilt_contents(files, shift):
    edited_files = remove_entries(files, shift)
    assert get_problem_codes(verify_bundle(write_bundle(edited_files))) == {"entry_missing", "file_changed"}
    assert "bad_signature" in get_problem_codes(verify_bundle(write_bundle(rebuild_contents(edited_files))))
    assert "bad_signature" in get_problem_codes(
        verify_bundle(write_bundle(rebuild_contents(edited_files, Signer("reviewer", bytes(32)))))
    )
    with pytest.raises(EvidenceError):
        reproduce_bundle("edited.zip")


def test_exporter_cannot_omit_earlier_shift_or_edit_shift(files, exporter_key):
    assert get_problem_codes(
        verify_bundle(write_bundle(rebuild_contents(remove_entries(files, b"first shift"), exporter_key)))
    ) == {"entry_missing"}
    files["entries.jsonl"] = files["entries.jsonl"].replace(b'"0.15"', b'"0.95"')
    assert get_problem_codes(verify_bundle(write_bundle(rebuild_contents(files, exporter_key)))) == {
        "entry_changed",
        "bad_signature",
    }


def test_ledger_detects_bundle_that_omits_last_shift(files, exporter_key, bundle_path, auditor):
    assert auditor.verify(against=bundle_path)["ok"]
    forged_path = write_bundle(rebuild_contents(remove_entries(files, b"second shift"), exporter_key))
    assert get_problem_codes(auditor.verify(against=forged_path)) == {"entry_missing"}


def test_edited_bundle_fails_despite_valid_checkpoint(files, auditor):
    assert get_problem_codes(auditor.verify(against=write_bundle(files | {"record.md": b"All is well."}))) == {
        "file_changed"
    }


def test_bundle_is_compared_with_same_size_checkpoint_from_any_signer(files, bundle_path):
    text = SignedNote.parse(files["checkpoint.txt"].decode()).text
    Path("saved.checkpoint").write_text(Signer("auditor", bytes(32)).sign_note(text), "utf-8")
    assert verify_bundle(bundle_path, against="saved.checkpoint")["ok"]
    Path("saved.checkpoint").write_text(Signer("auditor", bytes(32)).sign_note(text[:-45] + "A" * 43 + "=\n"), "utf-8")
    assert get_problem_codes(verify_bundle(bundle_path, against="saved.checkpoint")) == {"checkpoint_mismatch"}


def is_valid_bundle(path):
    try:
        return verify_bundle(path)["ok"]
    except InputError:
        return False


def test_changed_emptied_or_removed_member_fails(files):
    for name, data in files.items():
        for edited_data in (data + b" ", data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], b"", b"\xff", b"[" * 99_999):
            assert not is_valid_bundle(write_bundle(files | {name: edited_data})), (name, edited_data[-20:])
        assert not is_valid_bundle(write_bundle({other: data for other, data in files.items() if other != name}))


def test_truncated_or_bit_flipped_bundle_fails_unless_content_is_equal(files, exporter_key):
    files = rebuild_contents(
        {name: data for name, data in files.items() if not name.startswith("record")}, exporter_key
    )
    content, rng, path = Path(write_bundle(files)).read_bytes(), random.Random(1), Path("damaged.zip")
    for size in range(0, len(content), 41):
        path.write_bytes(content[:size])
        assert not is_valid_bundle(path)
    for offset in [*range(60), *rng.sample(range(len(content)), 200), *range(len(content) - 400, len(content))]:
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 1 << rng.randrange(8)]) + content[offset + 1 :])
        if is_valid_bundle(path):
            with zipfile.ZipFile(path) as archive:
                assert {name: archive.read(name) for name in archive.namelist()} == files


@pytest.mark.parametrize("name", ["../escaped.txt", "blobs/../../escaped", "..\\escaped", "run.py/", "{}/escaped"])
def test_path_traversal_name_fails_and_writes_nothing(files, exporter_key, working_directory, name, monkeypatch):
    (working_directory / "inner").mkdir()
    monkeypatch.chdir("inner")
    files[name.format(working_directory)] = b"print('hello')"
    assert get_problem_codes(verify_bundle(write_bundle(files))) == {"file_unexpected"}
    assert not is_valid_bundle(write_bundle(rebuild_contents(files, exporter_key)))
    assert sorted(path.name for path in working_directory.rglob("*")) == ["edited.zip", "inner"]


def test_oversized_bundle_is_rejected_before_decompression(files):
    for name, size in [("record.md", bundle.MAX_TEXT_BYTES), ("blobs/" + "0" * 64, bundle.MAX_UNPACKED_BYTES)]:
        with zipfile.ZipFile(write_bundle({key: files[key] for key in files.keys() - {name}}), "a") as archive:
            archive.writestr(name, b"small")
            archive.getinfo(name).file_size = size
        with pytest.raises(InputError, match="unpacks to over"):
            verify_bundle("edited.zip")
    with pytest.raises(InputError, match="over 16 MiB"):
        verify_bundle(write_bundle(files | {"contents.txt": b"\n" * (bundle.MAX_NOTE_BYTES + 1)}))
    with pytest.raises(InputError, match="other than deflate"):
        verify_bundle(write_bundle(files, zipfile.ZIP_BZIP2))


def test_duplicate_member_names_are_rejected(files):
    with zipfile.ZipFile(write_bundle({"record.md": b"All is well."}), "a") as archive, pytest.warns(match="Duplicate"):
        for name, data in files.items():
            archive.writestr(name, data)
    with pytest.raises(InputError, match="duplicate file names"):
        verify_bundle("edited.zip")


def test_cli_exits_1_for_edited_bundle_and_2_for_invalid_zip(files):
    run_cli("verify", write_bundle(remove_entries(files, b"second shift")), expect=1)
    Path("invalid.zip").write_bytes(b"PK\x03\x04 not really")
    assert "not a usable bundle" in run_cli("reproduce", "invalid.zip", expect=2).stderr


def test_ledger_passed_as_bundle_is_rejected_with_db_option(working_directory):
    run_cli("--db", "copy.db", "init")
    assert "--db" in run_cli("verify", "copy.db", expect=2).stderr


@pytest.mark.parametrize("rate", ["NaN", "1e9999999"])
def test_signed_bundle_with_unbounded_learning_rate_is_rejected(analyst_ledger, working_directory, rate):
    analyst_ledger.train(write_gate_csv(working_directory, "and"), "truth")
    execute_without_triggers('UPDATE entries SET entry = replace(entry, \'_rate":"0.1"\', ?)', f'_rate":"{rate}"')
    recompute_hashes()
    with open_on_other_machine() as forger:
        export_run(forger._session, 1, Path("run.zip"), with_data=True, render_record=lambda _: {})
    with pytest.raises(InputError, match="not a usable bundle: learning_rate"):
        reproduce_bundle("run.zip")


@pytest.mark.parametrize(
    ("original", "forged", "parameter"),
    [
        ('"seed":7', '"seed":-7', "seed"),
        ('"holdout":"0.5"', '"holdout":"1e-9999999"', "holdout"),
        ('"threshold":"0.5"', '"threshold":"NaN"', "threshold"),
    ],
)
def test_signed_estimator_bundle_with_invalid_number_is_rejected(
    analyst_ledger, working_directory, original, forged, parameter
):
    analyst_ledger.train(write_claims_csv(working_directory), "fraud", algorithm="decision-tree", seed=7, holdout="0.5")
    execute_without_triggers("UPDATE entries SET entry = replace(entry, ?, ?) WHERE number = 2", original, forged)
    recompute_hashes()
    with open_on_other_machine() as forger:
        export_run(forger._session, 1, Path("run.zip"), with_data=True, render_record=lambda _: {})
    with pytest.raises(InputError, match=f"not a usable bundle: {parameter}"):
        verify_bundle("run.zip")


def test_bundle_needs_only_authors_and_last_entry_of_segment(analyst_ledger, home_directory):
    analyst_ledger.declare("vendor", supplier="vendor", threshold="0.5")
    for index in range(3):
        analyst_ledger.decide(1, {"p": 1}, id=index, scores="p")
    analyst_ledger.export(1, "run.zip")
    assert analyst_ledger.verify(against="run.zip").problems == []
    with zipfile.ZipFile("run.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    key = load_signer(home_directory, "analyst")
    for line_count in (1, 3):
        edited_files = rebuild_contents(remove_entries(files, b'"lines":%d' % line_count), key)
        assert "entry_missing" in get_problem_codes(analyst_ledger.verify(against=write_bundle(edited_files)))
