import random
import zipfile
from hashlib import sha256
from pathlib import Path

import pytest

from ledger import EvidenceError, InputError, RuleError, UnavailableError, verify_bundle
from ledger.actions import attach
from tests.support.helpers import run_cli, run_cli_json
from tests.support.tampering import execute_without_triggers

CONTENT = random.Random(0).randbytes(3000)  # Incompressible, so it is stored verbatim.


def write_file(name="validation.pdf", content=CONTENT):
    (path := Path(name)).write_bytes(content)
    return path


def read_bundle(ledger, **options):
    ledger.export(1, "run.zip", **options)
    assert verify_bundle("run.zip").ok
    with zipfile.ZipFile("run.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_saved_file_equals_attached_file(analyst):
    contents = [b"", CONTENT, random.Random(1).randbytes((2 << 20) + 1)]
    for number, (target, content) in enumerate(zip((1, "CLAIMS", "1"), contents, strict=True), 1):
        attachment = analyst.attach(target, write_file(content=content))
        assert (attachment.attachment, attachment.sha256) == (number, sha256(content).hexdigest())
        analyst.save_attachment(number, "saved")
        assert Path("saved").read_bytes() == content
    table = analyst.list_attachments().to_frame()
    assert (list(table.model), list(table.run.isna())) == (["claims"] * 3, [False, True, False])
    assert Path("saved").stat().st_mode & 0o077 == 0
    assert analyst.verify().ok


def test_review_binds_attachments_that_it_saw(analyst, reviewer):
    analyst.declare("other", supplier="vendor", threshold="0.5")
    unrelated = [analyst.attach(target, write_file(content=b"unrelated")) for target in (2, "other")]
    run_attachment, model_attachment, voided = (analyst.attach(target, write_file()) for target in (1, "claims", 1))
    analyst.void(voided.entry, reason="wrong file")
    review = reviewer.review(1, approve=True, comment="errors are acceptable")
    later = analyst.attach(1, write_file())
    assert review.attachments == [run_attachment.entry, model_attachment.entry]
    record = analyst.record(1)
    assert [(item.entry, item.status, item.reviews, item.after_review) for item in record.attachments] == [
        (run_attachment.entry, "stored", [review.entry], False),
        (model_attachment.entry, "stored", [review.entry], False),
        (voided.entry, "voided", [], False),
        (later.entry, "stored", [], True),
    ]
    assert record.approval.status == "approved"
    assert f"blobs/{unrelated[0].sha256}" not in read_bundle(analyst)


@pytest.mark.parametrize("target", [1, "claims"])
def test_bundle_has_attachment_unless_data_is_withheld(analyst, target):
    attachment = analyst.attach(target, write_file(), title="Validation report")
    assert read_bundle(analyst)[f"blobs/{attachment.sha256}"] == CONTENT
    files = read_bundle(analyst, without_data=True)
    assert not any(CONTENT[:50] in content for content in files.values())
    assert b"Validation report" in files["record.md"]


def test_erasure_deletes_content_of_every_equal_attachment(analyst, address):
    for target in (1, "claims"):
        analyst.attach(target, write_file())
    analyst.attach(1, write_file("other.txt", b"other"))
    assert analyst.erase(1, reason="retention period ended").attachments == [1, 2, 3]
    for _ in range(2):  # A repeated erasure only purges again.
        erasure = analyst.erase_attachment(2, reason="personal data")
        assert [(item.attachment, item.status) for item in erasure.attachments] == [(1, "erased"), (2, "erased")]
    with pytest.raises(UnavailableError, match="erased"):
        analyst.save_attachment(1, "saved")
    assert not Path("saved").exists()
    assert CONTENT not in read_bundle(analyst).values()
    assert not address.endswith(".db") or CONTENT[:50] not in Path(address).read_bytes()
    assert ("data_erased", None) in [(flag.code, flag.run) for flag in analyst.check().flags]
    assert "personal data" in analyst.record(1, lang="tr").to_markdown()
    assert analyst.copy("copy.db").entries == analyst.verify().entries
    analyst.save_attachment(analyst.attach("claims", write_file()).attachment, "saved")
    assert analyst.verify().ok


def test_attachment_equal_to_stored_rows_is_erased_with_them(analyst):
    digest = next(blob.sha256 for blob in analyst.record(1).stored if blob.holds == "rows")
    analyst.attach("claims", write_file(content=read_bundle(analyst)[f"blobs/{digest}"]))
    with pytest.raises(RuleError, match="trainledger erase 1"):
        analyst.erase_attachment(1, reason="personal data")
    assert analyst.erase(1, reason="personal data").attachments == []
    assert analyst.list_attachments().attachments[0].status == "erased"
    assert analyst.verify().ok


def test_modified_attachment_is_not_saved(scenario):
    first, second = (scenario.analyst.attach(1, write_file(content=content)) for content in (b"first", b"other"))
    statement = "UPDATE blobs SET data = (SELECT data FROM blobs WHERE sha256 = ?) WHERE sha256 = ?"
    execute_without_triggers(statement, second.sha256, first.sha256)
    with pytest.raises(EvidenceError, match="was changed"):
        scenario.analyst.save_attachment(1, "saved")
    assert not Path("saved").exists()


def test_invalid_request_records_nothing(scenario, monkeypatch):
    ledger = scenario.analyst
    ledger.checkpoint()
    monkeypatch.setattr(attach, "MAX_ATTACHMENT_BYTES", len(CONTENT) - 1)
    small_file, key_file = write_file("small", b"x"), next(Path("home/keys").iterdir())
    for target, file, expected in [
        (9, small_file, "no run 9"),
        ("unknown", small_file, "a model in this ledger"),
        (1, "missing.pdf", "existing regular file"),
        (1, ".", "existing regular file"),
        (1, "ledger.db", "the ledger itself"),
        (1, key_file, "private key"),
        (1, write_file(), "the limit is 2,999"),
    ]:
        with pytest.raises(InputError, match=expected):
            ledger.attach(target, file)
    with pytest.raises(InputError, match="no attachment 1"):
        ledger.save_attachment(1, "saved")
    assert ledger.list_attachments().attachments == []


def test_file_name_stays_text(scenario):
    scenario.analyst.attach(1, write_file("<script>\x1b[31m\udcff.html"), title="<b>bold</b>")
    for result in (scenario.analyst.record(1), scenario.analyst.list_attachments(), scenario.analyst.list_entries()):
        assert "&lt;script&gt;" in result.to_html()
        assert "\x1b" not in result.to_text()


def test_attachment_commands(scenario):
    assert run_cli_json("attach", "claims", write_file(), "--title", "Terms")["title"] == "Terms"
    run_cli("attachment", "save", 1, "-o", "saved")
    assert Path("saved").read_bytes() == CONTENT
    assert "--yes" in run_cli("attachment", "erase", 1, "--reason", "personal data", expect=2).stderr
    run_cli("attachment", "erase", 1, "--reason", "personal data", "--yes")
    assert [item["status"] for item in run_cli_json("attachment", "list")["attachments"]] == ["erased"]


@pytest.mark.parametrize("is_erased", [False, True])
def test_first_line_of_segment_is_rejected(analyst, is_erased):
    """Its digest is the key of the segment's blob, which has other content."""
    case = {"values": {"risk": 1, "amount": 1}, "trial": True}
    analyst.decide(1, id="first", **case)
    [line] = [data for data in read_bundle(analyst).values() if data.startswith(b'{"entry":') and b'"salt"' in data]
    analyst.decide(1, id="second", **case)
    if is_erased:
        analyst.erase(1, reason="retention")
    with pytest.raises(RuleError, match="single decisions"):
        analyst.attach(1, write_file(content=line))
    analyst.attach(1, write_file(content=line + b" "))
    assert analyst.verify().problems == []
