"""`verify --tsa-root`, reports and bundles, on tokens from `openssl ts -reply`."""

import json
import shutil
import zipfile
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import pytest
import time_machine
from asn1crypto import cms
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from ledger import InputError, verify_bundle
from ledger.schema.timestamp_entries import CheckpointTimestamped
from ledger.store.blobs import Blob
from ledger.tsp.tokens import TokenError, parse_token
from tests.support.tampering import (
    execute_without_triggers,
    get_problem_codes,
    list_problems,
    open_on_other_machine,
    recompute_hashes,
)
from tests.support.timestamp_authority import ACCURACY_SECONDS, TimestampAuthority, build_certificate, serve_authority

TOLERANCE = timedelta(minutes=5, seconds=ACCURACY_SECONDS)


@contextmanager
def set_ledger_clock(ledger, time):
    """Date entries at `time`, also on PostgreSQL, where the server's clock dates them."""
    with patch.object(type(ledger._session.store.database), "get_current_time", return_value=time):
        yield


def register_at(ledger, time):
    with set_ledger_clock(ledger, time):
        return ledger.register("claims", owner="Claims unit", purpose=f"Purpose of {time}").entry


def request_token_time(ledger, tsa):
    return datetime.fromisoformat(ledger.checkpoint(tsa=tsa.url).timestamp.time)


def get_checkpoint_message(ledger):
    return ledger.checkpoint().note.split("\n\n")[0].encode() + b"\n"


def append_token(ledger, data, time):
    """Append a correctly hashed and signed entry for the token `data`, as any writer could."""
    with ledger._session.open_writer() as writer:
        body = CheckpointTimestamped(size=writer.log.size, time=time, url="http://127.0.0.1")
        content = {"token": Blob.from_content(data, "figures")}
        return writer.append(body, content=content).number


def list_notes(result):
    return [(note.code, note.entry) for note in result.notes if note.code != "clock_stepped_back"]


def test_token_is_trusted_only_with_its_root(ledger, tsa, authority, other_authority):
    token = ledger.checkpoint(tsa=tsa.url).timestamp
    without_root, with_root = ledger.verify(), ledger.verify(tsa_root=authority.root_path)
    assert (without_root.ok, without_root.timestamps) == (True, [token])
    root = x509.load_pem_x509_certificate(authority.root_path.read_bytes())
    assert with_root.ok
    assert with_root["timestamps"] == [
        token.to_dict() | {"trusted": True, "root_sha256": root.fingerprint(hashes.SHA256()).hex()}
    ]
    with_wrong_root = ledger.verify(tsa_root=other_authority.root_path)
    assert (get_problem_codes(with_wrong_root), with_wrong_root.timestamps) == ({"timestamp_untrusted"}, [token])


def test_root_with_same_name_and_key_type_is_not_trusted(file_ledger, tsa, tmp_path):
    entry = file_ledger.checkpoint(tsa=tsa.url).timestamp.entry
    root_path = TimestampAuthority(tmp_path / "impostor").root_path
    assert list_problems(file_ledger, tsa_root=root_path) == [("timestamp_untrusted", entry)]


def test_tokens_of_two_authorities_need_both_roots(file_ledger, tsa, authority, other_authority):
    file_ledger.checkpoint(tsa=tsa.url)
    with serve_authority(other_authority) as other_tsa:
        file_ledger.checkpoint(tsa=other_tsa.url)
    paths = [authority.root_path, other_authority.root_path]
    Path("roots.pem").write_bytes(b"".join(path.read_bytes() for path in paths))
    for tsa_root, expected in ((paths[0], [True, False]), (paths, [True, True]), ("roots.pem", [True, True])):
        assert [token.trusted for token in file_ledger.verify(tsa_root=tsa_root).timestamps] == expected


def test_chain_is_validated_at_time_of_token(file_ledger, tsa, authority, tmp_path):
    file_ledger.checkpoint(tsa=tsa.url)
    with time_machine.travel(datetime(2095, 1, 1, tzinfo=UTC)):
        assert file_ledger.verify(tsa_root=authority.root_path).timestamps[0].trusted
    validity = (datetime(2001, 1, 1, tzinfo=UTC), datetime(2002, 1, 1, tzinfo=UTC))
    expired_authority = TimestampAuthority(tmp_path / "expired", validity=validity)
    with serve_authority(expired_authority) as expired_tsa:
        entry = file_ledger.checkpoint(tsa=expired_tsa.url).timestamp.entry
    paths = [authority.root_path, expired_authority.root_path]
    with time_machine.travel(datetime(2001, 6, 1, tzinfo=UTC)):
        assert list_problems(file_ledger, tsa_root=paths) == [("timestamp_untrusted", entry)]


def test_certificate_without_time_stamping_usage_is_rejected(authority, tmp_path):
    """`openssl ts` refuses such a certificate, so `openssl cms` signs the content of a real token again."""
    key = ec.generate_private_key(ec.SECP256R1())
    pem = serialization.Encoding.PEM
    (tmp_path / "server.pem").write_bytes(
        build_certificate("Web server", key, usage=ExtendedKeyUsageOID.SERVER_AUTH).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    content = bytes(cms.ContentInfo.load(authority.build_token(b"x"))["content"]["encap_content_info"]["content"])
    options = ["-sign", "-binary", "-nodetach", "-outform", "der", "-econtent_type", "id-smime-ct-TSTInfo"]
    data = authority.run_openssl("cms", *options, "-signer", tmp_path / "server.pem", stdin=content)
    with pytest.raises(TokenError, match="timeStamping"):
        parse_token(data)


def test_no_corrupted_token_is_trusted_with_other_content(authority):
    data = authority.build_token(b"x")
    original = parse_token(data)
    roots = [x509.load_pem_x509_certificate(authority.root_path.read_bytes()).public_bytes(serialization.Encoding.DER)]
    rejected_count = 0
    for offset in range(0, len(data), 7):
        try:
            token = parse_token(data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :])
            token.verify_chain(roots)
        except TokenError:
            rejected_count += 1
        else:  # Unsigned parts, such as the redundant copy of the root, do not affect the result.
            assert (token.imprint, token.time, token.authority) == (original.imprint, original.time, original.authority)
    assert rejected_count > len(data) / 14


def test_forged_tokens_are_reported(ledger, authority):
    other_token = authority.build_token(b"another checkpoint\n")
    earlier_time = datetime(2020, 1, 1, tzinfo=UTC)
    token = authority.build_token(get_checkpoint_message(ledger))
    generalized_time = f"{parse_token(token).time:%Y%m%d%H%M%S}".encode()
    tampered_entry = append_token(ledger, token.replace(generalized_time, b"20200101000000"), earlier_time)
    misdated_entry = append_token(ledger, authority.build_token(get_checkpoint_message(ledger)), earlier_time)
    other_entry = append_token(ledger, other_token, parse_token(other_token).time)
    for tsa_root in ((), authority.root_path):
        assert list_problems(ledger, tsa_root=tsa_root) == [
            ("timestamp_invalid", tampered_entry),
            ("timestamp_invalid", misdated_entry),
            ("timestamp_mismatch", other_entry),
        ]
    assert [token.trusted for token in ledger.verify(tsa_root=authority.root_path).timestamps] == [False] * 3
    assert ledger.report("2027Q1").withheld


@pytest.mark.parametrize("is_rehashed", [False, True])
def test_changed_log_has_no_trusted_token(file_ledger, tsa, authority, is_rehashed):
    file_ledger.checkpoint(tsa=tsa.url)
    execute_without_triggers("UPDATE entries SET entry = replace(entry, 'vendor', 'rebuilt')")
    if is_rehashed:
        recompute_hashes()
    with open_on_other_machine() as auditor:
        result = auditor.verify(tsa_root=authority.root_path)
    assert ("timestamp_mismatch" if is_rehashed else "entry_changed") in get_problem_codes(result)
    assert [(token.valid, token.trusted) for token in result.timestamps] == [(False, False)]


def test_deleted_token_blob_is_reported(file_ledger, tsa):
    file_ledger.checkpoint(tsa=tsa.url)
    execute_without_triggers("DELETE FROM blobs")
    assert get_problem_codes(file_ledger.verify()) == {"blob_missing", "timestamp_invalid"}


def test_entry_dated_before_token_fails_beyond_tolerance(ledger, tsa, authority):
    time = request_token_time(ledger, tsa)
    register_at(ledger, time - TOLERANCE)
    assert ledger.verify(tsa_root=authority.root_path).ok
    entry = register_at(ledger, time - TOLERANCE - timedelta(seconds=1))
    ledger.checkpoint(tsa=tsa.url)
    assert list_problems(ledger, tsa_root=authority.root_path) == [("entry_backdated", entry)]
    without_root = ledger.verify()
    assert (without_root.ok, list_notes(without_root)) == (True, [("entry_backdated", entry)])


def test_backdated_run_entry_is_named_by_its_kind(file_ledger, tsa):
    with set_ledger_clock(file_ledger, request_token_time(file_ledger, tsa) - timedelta(days=1)):
        file_ledger.declare("other", supplier="vendor", threshold="0.5")
    messages = [note.message for note in file_ledger.verify().notes if note.code == "entry_backdated"]
    assert "(run_started)" in messages[0]


def test_entry_dated_after_its_token_is_noted(file_ledger, tsa, authority):
    file_ledger.checkpoint()  # Publishes the key, which would otherwise be the first postdated entry.
    entry = register_at(file_ledger, datetime.now(UTC) + timedelta(days=1))
    file_ledger.checkpoint(tsa=tsa.url)
    result = file_ledger.verify(tsa_root=authority.root_path)
    assert (result.ok, list_notes(result)) == (True, [("entry_postdated", entry)])


def test_slow_clock_is_warned_about_and_does_not_fail_verification(ledger, address, connect, tsa, authority, caplog):
    with set_ledger_clock(ledger, datetime.now(UTC) - timedelta(hours=2)):
        entry = connect(address, "scheduler").checkpoint(tsa=tsa.url).timestamp.entry
    assert "behind" in caplog.text
    result = ledger.verify(tsa_root=authority.root_path)
    assert (result.ok, list_notes(result)) == (True, [("entry_backdated", entry - 1), ("entry_backdated", entry)])


def test_root_without_any_token_is_noted(file_ledger, authority):
    result = file_ledger.verify(tsa_root=authority.root_path)
    assert (result.ok, result.timestamps, list_notes(result)) == (True, [], [("no_timestamp", None)])


@pytest.mark.parametrize("path", ["missing.pem", "ledger.db", "."])
def test_unusable_root_file_is_rejected(file_ledger, path):
    with pytest.raises(InputError) as error:
        file_ledger.verify(tsa_root=path)
    assert error.value.parameter == "tsa_root"


def test_report_attests_only_what_it_checked(ledger, tsa, authority):
    def get_report_text(**options):
        return " ".join(ledger.report("2020Q1", **options).to_text().split())

    size = ledger.checkpoint(tsa=tsa.url).size
    assert "does not attest that time" in get_report_text()
    assert "tasdik etmez" in get_report_text(lang="tr")
    assert "No time stamp is recorded" in get_report_text(at=size, tsa_root=authority.root_path)
    assert f"Zaman, {size} numaralı girdiye kadar" in get_report_text(lang="tr", tsa_root=authority.root_path)
    assert f"Time is attested up to entry {size}:" in get_report_text(issue=True, tsa_root=authority.root_path)


def test_bundle_holds_bounding_tokens_that_openssl_accepts(ledger, address, connect, tsa, authority, other_authority):
    ledger.checkpoint()
    scheduler = connect(address, "scheduler")
    tokens = [scheduler.checkpoint(tsa=tsa.url).timestamp for _ in range(3)]
    checkpoint = scheduler.checkpoint(tsa=tsa.url)
    entry = register_at(ledger, datetime(2020, 1, 1, tzinfo=UTC))
    ledger.export(1, "run.zip")
    result = verify_bundle("run.zip", tsa_root=authority.root_path)
    assert [(token.size, token.trusted) for token in result.timestamps] == [
        (tokens[0].size, True),
        (checkpoint.size, True),
    ]
    assert [(problem.code, problem.entry) for problem in result.problems] == [("entry_backdated", entry)]
    assert verify_bundle("run.zip").ok
    assert get_problem_codes(verify_bundle("run.zip", tsa_root=other_authority.root_path)) == {"timestamp_untrusted"}
    with zipfile.ZipFile("run.zip") as archive:
        entries = {entry["number"]: entry for entry in map(json.loads, archive.read("entries.jsonl").splitlines())}
        token_path = archive.extract("blobs/" + entries[checkpoint.timestamp.entry]["blobs"]["token"]["sha256"])
    Path("message.txt").write_text("".join(checkpoint.note.splitlines(keepends=True)[:3]))
    options = ["-data", Path("message.txt").absolute(), "-token_in", "-in", token_path, "-CAfile", "root.pem"]
    assert b"Verification: OK" in authority.run_openssl("ts", "-verify", *options)


def test_bundle_with_unproved_root_has_no_trusted_token(file_ledger, tsa, authority):
    file_ledger.checkpoint(tsa=tsa.url)
    method_path = "ledger.store.reader.LogReader.prove_prefix"
    with file_ledger._session.store.open_reader() as log:
        root, *proof = log.prove_prefix(file_ledger.verify().timestamps[0].size)
    with patch(method_path, return_value=[root, *[bytes(32)] * len(proof)]):
        file_ledger.export(1, "run.zip")
    result = verify_bundle("run.zip", tsa_root=authority.root_path)
    assert (get_problem_codes(result), result.timestamps[0].trusted) == ({"timestamp_mismatch"}, False)


def test_format_1_ledger_gets_token(analyst_ledger, tsa, authority):
    shutil.copyfile(Path(__file__).parents[1] / "frozen" / "format_1" / "ledger.db", "ledger.db")
    size = analyst_ledger.verify().entries
    analyst_ledger.checkpoint(tsa=tsa.url)
    result = analyst_ledger.verify(tsa_root=authority.root_path)
    assert result.ok
    assert [(token.size, token.trusted) for token in result.timestamps] == [(size, True)]
