"""A valid log that replaced another is detectable only with a cached or an external checkpoint."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
import time_machine

from ledger import EvidenceError, InputError, Ledger, RuleError, StorageError
from ledger.tlog.signed_notes import SignedNote, Signer
from tests.support.helpers import run_cli, run_cli_json
from tests.support.tampering import (
    DATABASE_PATH,
    execute_without_triggers,
    get_problem_codes,
    open_on_other_machine,
    read_entries,
    recompute_hashes,
    serialize_entry,
    sign_stored_entry,
)


def truncate_log(ledger):
    execute_without_triggers("DELETE FROM entries WHERE number = ?", len(read_entries()))


def restore_older_copy(ledger):
    ledger.backup("older.db")
    ledger.shift(3, threshold="0.7", reason="unwelcome")
    shutil.copyfile("older.db", DATABASE_PATH)


def replace_with_symlink(ledger):
    restore_older_copy(ledger)
    Path(DATABASE_PATH).unlink()
    Path(DATABASE_PATH).symlink_to("older.db")


def rebuild_log(ledger):
    entry = read_entries()[-1]
    entry["body"]["reason"] = "new words"
    text = serialize_entry(sign_stored_entry(entry))
    execute_without_triggers("UPDATE entries SET entry = ? WHERE number = ?", text, entry["number"])
    recompute_hashes()


def rebuild_and_extend_log(ledger):
    rebuild_log(ledger)
    with Ledger(DATABASE_PATH, actor="analyst", home="third-machine") as other:
        other.shift(3, threshold="0.8", reason="more")


@pytest.mark.parametrize(
    "replace_log", [truncate_log, restore_older_copy, replace_with_symlink, rebuild_log, rebuild_and_extend_log]
)
def test_replaced_log_is_detected_and_rejects_writes_until_restore(analyst, replace_log):
    replace_log(analyst)
    with open_on_other_machine() as auditor:
        assert auditor.verify()["ok"]
    before = Path(DATABASE_PATH).read_bytes()
    with Ledger(DATABASE_PATH, actor="analyst") as ledger:
        assert get_problem_codes(ledger.verify()) == {"checkpoint_mismatch"}
        with pytest.raises(EvidenceError, match="does not extend"):
            ledger.record(1)
        with pytest.raises(RuleError, match="trainledger restore"):
            ledger.declare("another", supplier="someone", threshold=1)
        assert ledger.report("2026Q1")["withheld"]
        assert Path(DATABASE_PATH).read_bytes() == before

        ledger.restore(reason="the disk failed")
        assert ledger.verify()["ok"]
        ledger.shift(3, threshold="0.9", reason="work goes on")
        report = ledger.report("2026Q1")
        assert "ledger_restored" in [flag["code"] for flag in report["flags"]]
        assert "the disk failed" in report.to_markdown()


def test_cli_exits_1_on_reading_and_2_on_writing_truncated_log(analyst):
    truncate_log(analyst)
    assert "does not extend" in run_cli("runs", expect=1).stderr
    assert "restore" in run_cli("declare", "x", "--supplier", "y", "--threshold", 1, expect=2).stderr
    run_cli("restore", "--reason", "backup put back")
    assert run_cli_json("verify")["ok"]


def test_restore_rejects_consistent_or_damaged_ledger(analyst):
    with pytest.raises(RuleError, match="no restore to record"):
        analyst.restore(reason="for nothing")
    execute_without_triggers("DELETE FROM entries WHERE number = 4")
    with pytest.raises(RuleError, match="damaged"):
        analyst.restore(reason="to hide a gap")


def test_ledger_that_replaces_deleted_one_records_restore(analyst):
    size = len(read_entries())
    Path(DATABASE_PATH).unlink()
    with pytest.raises(StorageError, match=f"of {size} entries"):
        analyst.verify()
    analyst.declare("fresh", supplier="someone", threshold=1)
    assert [entry["body"]["size"] for entry in read_entries("ledger_restored")] == [size]
    assert analyst.verify()["ok"]


def test_saved_checkpoint_anchors_log_on_other_machine(analyst):
    result = run_cli_json("verify", "--against", "kept.checkpoint", TRAINLEDGER_HOME="other-machine")
    assert result["anchors"] == [
        {"source": "kept.checkpoint", "size": len(read_entries()) - 1, "signed_by": "reviewer"}
    ]
    assert result["anchored"] == len(read_entries()) - 1


@pytest.mark.parametrize("replace_log", [truncate_log, rebuild_log, rebuild_and_extend_log])
def test_saved_checkpoint_detects_replaced_log_on_other_machine(analyst, auditor, replace_log):
    analyst.shift(3, threshold="0.7", reason="after the key")
    with Ledger(DATABASE_PATH, actor="reviewer") as reviewer:
        reviewer.checkpoint("latest.checkpoint")
    replace_log(analyst)
    assert get_problem_codes(auditor.verify(against="latest.checkpoint")) == {"checkpoint_mismatch"}


@pytest.mark.parametrize("name", ["kept.checkpoint", "report.html", "report.json"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_saved_file_verifies_with_windows_encoding_and_newlines(auditor, name, encoding):
    Path("saved").write_text(Path(name).read_text("utf-8"), encoding, newline="\r\n")
    result = auditor.verify(against="saved")
    assert (result["problems"], result["notes"], result["anchors"][0]["signed_by"]) == ([], [], "reviewer")


def test_turkish_issued_report_anchors_log(auditor):
    size = read_entries("report_issued")[0]["body"]["size"]
    auditor.report("2026Q1", at=size, lang="tr").save("rapor.html")
    assert auditor.verify(against="rapor.html")["problems"] == []


def write_edited_copy(name, old, new, count=-1):
    text = Path(name).read_text("utf-8")
    assert old in text
    Path("edited").write_text(text.replace(old, new, count), "utf-8")
    return "edited"


@pytest.mark.parametrize("name", ["report.html", "report.json"])
def test_report_with_edited_data_fails(auditor, name):
    assert "report_changed" in get_problem_codes(
        auditor.verify(against=write_edited_copy(name, "capacity fell", "capacity rose"))
    )


@pytest.mark.parametrize(("old", "new"), [("capacity fell", "capacity rose"), ("</style>", "td{color:#fff}</style>")])
def test_report_with_edited_markup_fails(auditor, old, new):
    assert get_problem_codes(auditor.verify(against=write_edited_copy("report.html", old, new, 1))) == {"page_changed"}


def test_report_with_duplicate_key_is_rejected(auditor):
    with pytest.raises(InputError, match="contains no checkpoint"):
        auditor.verify(against=write_edited_copy("report.json", '"period":', '"period": "2025Q4", "period":', 1))


@pytest.mark.parametrize("name", ["unissued.json", "unissued.html"])
def test_unissued_report_anchors_log_with_note(auditor, name):
    auditor.report("2026Q1").save(name)
    result = auditor.verify(against=name)
    assert result["ok"]
    assert [note["code"] for note in result["notes"]] == ["unsigned_checkpoint"]
    assert "not its content" in result["notes"][0]["message"]


def test_changed_report_blob_is_reported_without_aborting_verification(auditor):
    execute_without_triggers(
        "UPDATE blobs SET data = x'00' WHERE sha256 = ?", read_entries("report_issued")[0]["blobs"]["report"]["sha256"]
    )
    assert get_problem_codes(auditor.verify(against="report.json")) == {"blob_changed", "report_changed"}


def test_checkpoint_with_unknown_key_or_other_origin_fails(auditor):
    text = SignedNote.parse(Path("kept.checkpoint").read_text("utf-8")).text
    Path("outside").write_text(Signer("reviewer", bytes(32)).sign_note(text), "utf-8")
    assert get_problem_codes(auditor.verify(against="outside")) == {"bad_signature"}
    assert get_problem_codes(
        auditor.verify(against=write_edited_copy("kept.checkpoint", "trainledger/", "other/"))
    ) == {"checkpoint_mismatch"}


@pytest.mark.parametrize("text", ["", "words", "<html></html>", "{}", '{"issued": 1}', '{"note": 5}', '{"a":' * 9999])
def test_file_without_checkpoint_is_rejected(auditor, text):
    Path("invalid").write_text(text)
    with pytest.raises(InputError, match="contains no checkpoint"):
        auditor.verify(against="invalid")


def test_actor_name_variants_share_one_key(analyst):
    with Ledger(DATABASE_PATH, actor="  REVIEWER ") as reviewer:
        assert reviewer.checkpoint()["key"] == read_entries("key_published")[1]["body"]["key"]
    assert [entry["actor"] for entry in read_entries("key_published")] == ["analyst", "reviewer"]


def test_key_change_is_flagged_and_old_signatures_verify(analyst):
    with open_on_other_machine("reviewer") as reviewer:
        reviewer.review(1, approve=False, comment="from a new laptop")
    assert len({entry["body"]["key"] for entry in read_entries("key_published") if entry["actor"] == "reviewer"}) == 2
    assert analyst.verify(against="kept.checkpoint")["ok"]
    assert "key_changed" in [flag["code"] for flag in analyst.check()["flags"]]


def test_ledger_contains_no_private_key(analyst, home_directory):
    first_seed, second_seed = [path.read_bytes() for path in (home_directory / "keys").iterdir()]
    for seed in (first_seed, second_seed):
        assert seed not in Path(DATABASE_PATH).read_bytes()
        assert seed.hex() not in json.dumps(read_entries())


def test_clock_step_back_is_note_and_not_problem(analyst):
    with time_machine.travel(datetime(2026, 2, 10, 8, tzinfo=UTC), tick=False):
        analyst.register("other", owner="unit", purpose="none")
    result = analyst.verify()
    assert read_entries()[-1]["at"] == "2026-02-10T08:00:00Z"
    assert result["ok"]
    assert [(note["code"], note["entry"]) for note in result["notes"]] == [("clock_stepped_back", len(read_entries()))]


def test_issued_page_verifies_after_layout_change(auditor, monkeypatch):
    monkeypatch.setattr("ledger.render.formats.html.to_html", lambda page: "<p>Another layout")
    assert auditor.verify(against="report.html").ok
