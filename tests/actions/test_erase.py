import os
import pty
import subprocess
from pathlib import Path

import pytest
lazy import pandas as pd
lazy from sklearn.linear_model import LogisticRegression
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.preprocessing import OneHotEncoder, StandardScaler

from ledger import InputError, Ledger, RuleError, UnavailableError
from tests.support.data import write_claims_csv
from tests.support.helpers import COMMAND, execute_sql, run_cli
from tests.support.tampering import (
    DATABASE_PATH,
    append_forged_entry,
    execute_without_triggers,
    list_problems,
    read_entries,
)

OPTIONS = {"label": "fraud", "id": "claim_id", "max_epochs": 2}


@pytest.fixture
def table(analyst_ledger, working_directory):
    path = write_claims_csv(working_directory, rows=2000)
    analyst_ledger.train(path, **OPTIONS)
    return path


def read_chunks(contents):
    names = {b["sha256"] for entry in read_entries() for b in entry.get("blobs", {}).values() if b["holds"] in contents}
    return [data for name, data in execute_sql(DATABASE_PATH, "SELECT sha256, data FROM blobs") if name in names]


def count_fragments_on_disk(chunks):
    """Return how many 32-byte fragments of `chunks` are in the ledger's file or in a file beside it."""
    files = b"".join(path.read_bytes() for path in Path().iterdir() if path.suffix != ".csv")
    others = b"".join(read_chunks(["model", "figures"]))
    fragments = {chunk[offset : offset + 32] for chunk in chunks for offset in range(0, len(chunk) - 32, 32)}
    return sum(fragment in files and fragment not in others for fragment in fragments)


@pytest.mark.parametrize("can_rewrite_storage", [True, False])
def test_erase_removes_training_test_and_scored_rows_from_disk(
    analyst_ledger, working_directory, table, can_rewrite_storage, monkeypatch
):
    if not can_rewrite_storage:
        monkeypatch.setattr("ledger.store.sqlite.SQLiteDatabase.rewrite_storage", lambda *_: None)
    analyst_ledger.evaluate(1, write_claims_csv(working_directory, "later", first=5000), group="region")
    analyst_ledger.score(1, write_claims_csv(working_directory, "new", first=9000, rows=30))
    chunks = read_chunks(["rows"])
    assert len(chunks) == 6  # Three tables, the groups, and the bins and the counts of monitoring.
    assert count_fragments_on_disk(chunks) > 500

    analyst_ledger.erase(1, reason="retention ended")
    assert count_fragments_on_disk(chunks) == 0
    assert analyst_ledger.verify()["problems"] == []
    record = analyst_ledger.record(1)
    [erasure] = record["erasures"]
    assert (erasure["by"], erasure["reason"]) == ("analyst", "retention ended")
    assert sorted(blob["role"] for blob in erasure["erased"]) == [
        "bin_counts",
        "drift_reference",
        "groups",
        *["table"] * 3,
    ]
    assert sorted(blob["role"] for blob in record["stored"]) == ["encoding", "history"]


def test_category_names_are_erased_only_with_model(analyst_ledger, table):
    analyst_ledger.erase(1, reason="rows first")
    assert "region=coast" in analyst_ledger.record(1)["features"]
    assert (analyst_ledger.erase(1, reason="again").blobs, len(read_entries("erased"))) == (0, 1)
    analyst_ledger.erase(1, reason="then the model", with_model=True)
    assert "coast" not in analyst_ledger.record(1).to_json()
    assert read_chunks(["model", "rows"]) == []
    assert analyst_ledger.verify()["ok"]


def test_erase_rejects_run_that_never_stored_rows(analyst_ledger):
    analyst_ledger.declare("vendor", supplier="vendor", threshold="0.5")
    with pytest.raises(RuleError, match="no stored rows"):
        analyst_ledger.erase(1, reason="retention ended")


def test_erased_run_replays_with_original_table(analyst_ledger, working_directory, table):
    analyst_ledger.erase(1, reason="retention ended")
    assert analyst_ledger.reproduce(1)["verdict"] == "cannot_replay"
    assert analyst_ledger.reproduce(1, table)["verdict"] == "identical"
    with pytest.raises(InputError, match="digest"):
        analyst_ledger.reproduce(1, write_claims_csv(working_directory, "other", first=2, rows=2000))
    assert read_chunks(["rows"]) == []


def test_erase_lists_and_records_runs_that_share_rows(analyst_ledger, table):
    analyst_ledger.train(table, **OPTIONS, learning_rate="0.5")
    analyst_ledger.train(table, **OPTIONS, ignore=["witnesses"])
    plans = []
    analyst_ledger.erase(
        1, reason="retention ended", confirm=lambda plan: plans.append((plan, len(read_chunks(["rows"]))))
    )
    [(plan, chunk_count_at_prompt)] = plans
    assert (plan["shared_with"], plan["same_file"], chunk_count_at_prompt) == ([2], [3], 2)
    assert [[erasure["shared"] for erasure in analyst_ledger.record(run)["erasures"]] for run in (1, 2, 3)] == [
        [False],
        [True],
        [],
    ]
    assert [replay["verdict"] for replay in analyst_ledger.reproduce_all()["results"]] == [
        *["cannot_replay"] * 2,
        "identical",
    ]
    assert analyst_ledger.verify()["ok"]


def test_erasure_of_one_run_does_not_cover_missing_blob_of_another(analyst_ledger, table):
    analyst_ledger.train(table, **OPTIONS)
    first, second = read_entries("run_started")
    name = first["blobs"]["table"]["sha256"]
    analyst_ledger.checkpoint()  # Publishes the key that signs the erasure.
    append_forged_entry(first, {"kind": "erased", "reason": "quietly", "digests": [name]}, blobs=None, signature={})
    execute_without_triggers("DELETE FROM blobs WHERE sha256 = ?", name)
    assert list_problems(analyst_ledger) == [("blob_missing", second["number"])]


def test_erase_aborts_if_rows_are_stored_during_confirmation(analyst_ledger, table):
    with pytest.raises(RuleError, match="Nothing was erased"):
        analyst_ledger.erase(1, reason="retention ended", confirm=lambda _: analyst_ledger.train(table, **OPTIONS))
    assert analyst_ledger.reproduce(2)["verdict"] == "identical"


def test_erase_rejects_rows_of_live_run(analyst_ledger, table):
    def erase_during_training(*_):
        with Ledger() as other, pytest.raises(RuleError, match="Run 2 is still training"):
            other.erase(1, reason="retention ended")

    analyst_ledger.train(table, **OPTIONS, on_progress=erase_during_training)
    assert read_entries("erased") == []


def test_retraining_on_same_table_does_not_restore_erased_run(analyst_ledger, table):
    analyst_ledger.erase(1, reason="retention ended")
    analyst_ledger.train(table, **OPTIONS)
    assert [analyst_ledger.reproduce(run)["verdict"] for run in (1, 2)] == ["cannot_replay", "identical"]
    with pytest.raises(UnavailableError):
        analyst_ledger.trace(1)
    assert analyst_ledger.verify()["ok"]
    assert analyst_ledger.erase(2, reason="again")["shared_with"] == []
    assert (analyst_ledger.verify()["problems"], read_chunks(["rows"])) == ([], [])


@pytest.mark.parametrize(("reply", "code", "erasures"), [(b"\n", 2, 0), (b"y\n", 0, 1)])
def test_erase_prompts_on_terminal_with_default_no(table, reply, code, erasures):
    controller_fd, terminal = pty.openpty()
    os.write(controller_fd, reply)
    process = subprocess.run(
        [*COMMAND, "erase", "1", "--reason", "old"], stdin=terminal, capture_output=True, timeout=60
    )
    os.close(controller_fd)
    os.close(terminal)
    assert b"Erase?" in process.stderr
    assert (process.returncode, len(read_entries("erased"))) == (code, erasures)


def test_erase_without_terminal_requires_yes(table):
    assert "--yes" in run_cli("erase", 1, "--reason", "old", expect=2).stderr
    assert read_entries("erased") == []
    run_cli("erase", 1, "--reason", "old", "--yes")
    assert read_chunks(["rows"]) == []


def test_erase_removes_cell_quoted_in_failure_message(analyst_ledger, working_directory):
    with pytest.raises(ValueError, match="POLICY-7731"), analyst_ledger.track("net"):
        float("POLICY-7731")
    assert "POLICY-7731" in analyst_ledger.record(1).stop.error
    analyst_ledger.erase(1, reason="personal data")
    assert analyst_ledger.record(1).stop.error == "ValueError"
    assert "message of its failure" in analyst_ledger.record(1).to_markdown()
    assert b"POLICY-7731" not in (working_directory / "ledger.db").read_bytes()


@pytest.mark.parametrize("is_attached", [False, True])
def test_erasure_keeps_blob_that_another_run_holds_as_figures(analyst_ledger, is_attached):
    """The encoded names of run 1 have cell values, and equal the column names of run 2."""
    X, y = pd.DataFrame({"region": ["north", "south"] * 20}), [0, 1, 1, 0, 0] * 8
    analyst_ledger.fit(make_pipeline(OneHotEncoder(), LogisticRegression()), X, y)
    analyst_ledger.fit(make_pipeline(StandardScaler(), LogisticRegression()), pd.get_dummies(X).astype(float), y)
    if is_attached:
        Path("names.json").write_text('["region_north","region_south"]')
        analyst_ledger.attach(2, "names.json")
    analyst_ledger.erase(1, reason="request")
    assert analyst_ledger.verify().problems == []
    view = analyst_ledger._session.read_view(1, 2)
    ref = view.state.get_run(2).get_blob_ref("feature_names")
    assert view.load_blob(ref) == b'["region_north","region_south"]'
    assert view.state.get_run(1).find_erasure(ref)
