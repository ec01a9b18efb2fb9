import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from ledger import Ledger, reproduce_bundle, verify_bundle
from tests.support.data import write_claims_csv, write_gate_csv
from tests.support.helpers import run_cli_json


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_bundle_verifies_and_replays_without_ledger(analyst_ledger, working_directory, monkeypatch):
    analyst_ledger.train(write_claims_csv(working_directory), "fraud", holdout="0.2", shuffle=True, max_epochs=5)
    analyst_ledger.export(1, "run.zip")
    (working_directory / "away").mkdir()
    monkeypatch.chdir("away")
    assert run_cli_json("verify", "../run.zip", TRAINLEDGER_HOME="home")["ok"]
    assert run_cli_json("reproduce", "../run.zip", TRAINLEDGER_HOME="home")["results"][0]["verdict"] == "identical"
    assert list(Path().iterdir()) == []


def test_bundle_contains_nothing_from_other_runs(analyst_ledger, working_directory):
    table = write_claims_csv(working_directory)
    other = table.with_name("secret.csv")
    other.write_text(table.read_text().replace("amount", "secret_amount"))
    with Ledger(actor="secret colleague") as colleague, Ledger(actor="secret reviewer") as reviewer:
        analyst_ledger.train(table, "fraud", model="claims", max_epochs=2)
        analyst_ledger.deploy(1, without_approval=True, reason="urgent")
        colleague.train(other, "fraud", model="claims", note="secret note", max_epochs=2)
        colleague.shift(2, threshold="123.456", reason="secret reason")
        colleague.open_finding("secret finding", severity="high", owner="secret owner", due="2020-01-01", run=2)
        reviewer.review(2, approve=True, comment="secret comment")
        colleague.deploy(2, reason="secret cause")
        colleague.register("secret model", owner="secret unit", purpose="secret purpose")
    analyst_ledger.export(1, "run.zip")
    files = read_members("run.zip")
    assert [name for name, data in files.items() if b"secret" in data or b"123.456" in data] == []
    assert {json.loads(line)["run"] for line in files["entries.jsonl"].splitlines()} == {0, 1}
    assert {name[6:] for name in files if "/" in name} == {
        blob["sha256"] for blob in analyst_ledger.record(1)["stored"]
    }
    assert verify_bundle("run.zip")["ok"]


def test_bundle_without_data_replays_only_with_original_table(analyst_ledger, working_directory):
    table = write_claims_csv(working_directory)
    analyst_ledger.train(table, "fraud", id="claim_id", max_epochs=2)
    analyst_ledger.evaluate(1, write_claims_csv(working_directory, "later", first=5000), group="region")
    analyst_ledger.score(1, table)
    analyst_ledger.export(1, "with.zip")
    analyst_ledger.export(1, "without.zip", without_data=True)
    assert b"C-00123" in b"".join(read_members("with.zip").values())
    assert b"C-0" not in b"".join(read_members("without.zip").values())
    assert verify_bundle("without.zip")["ok"]
    assert run_cli_json("reproduce", "without.zip", expect=1)["verdict"] == "cannot_replay"
    assert reproduce_bundle("without.zip", table)["verdict"] == "identical"


@pytest.mark.parametrize("algorithm", ["svm", "k-means", "dbscan", "gaussian-mixture"])
def test_bundle_without_data_excludes_models_that_contain_rows(analyst_ledger, working_directory, algorithm):
    rows = np.random.default_rng(3).uniform(1000, 9000, (12, 2)).round(3)
    Path("points.csv").write_text("a,b,y\n" + "".join(f"{a},{b},{index % 2}\n" for index, (a, b) in enumerate(rows)))
    options = {
        "svm": {"label": "y"},
        "k-means": {"params": {"n_clusters": 12}},  # Each centre is a row.
        "dbscan": {"params": {"min_samples": 1}},
        "gaussian-mixture": {"params": {"n_components": 6}},
    }[algorithm]
    analyst_ledger.train("points.csv", features=["a", "b"], algorithm=algorithm, standardize=False, seed=1, **options)

    def find_cells_in_bundle():
        analyst_ledger.export(1, "run.zip", without_data=True)
        files = read_members("run.zip")
        assert verify_bundle("run.zip")["ok"]
        del files["record.html"]  # Its charts' coordinates could match a cell by chance.
        content = b"".join(files.values())
        return [cell for cell in rows.flat if cell.tobytes() in content or f"{cell:.3f}".encode() in content]

    assert find_cells_in_bundle() == []
    bundled_digests = {name[6:] for name in read_members("run.zip") if "/" in name}
    roles = {blob["role"] for blob in analyst_ledger.record(1)["stored"] if blob["sha256"] in bundled_digests}
    assert not roles & {"table", "model", "reference", "start_weights", "final_weights"}
    assert reproduce_bundle("run.zip", "points.csv")["verdict"] == "identical"


def test_bundle_excludes_erased_rows_that_later_run_stores(analyst_ledger, working_directory):
    erased = analyst_ledger.train(write_gate_csv(working_directory, "and"), "truth")["stored"]
    analyst_ledger.erase(1, reason="retention ended")
    analyst_ledger.train(write_gate_csv(working_directory, "and"), "truth")
    analyst_ledger.export(1, "run.zip")
    assert {name[6:] for name in read_members("run.zip") if "/" in name} == {
        blob["sha256"] for blob in erased if blob["holds"] != "rows"
    }
    assert reproduce_bundle("run.zip")["verdict"] == "cannot_replay"
