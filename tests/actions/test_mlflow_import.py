"""`import mlflow`, on stores that MLflow's own client wrote."""

import hashlib
import json
import os
import shutil
import sqlite3
import sys
import threading
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from click.testing import CliRunner

from ledger import InputError, Ledger, RuleError, StorageError, verify_bundle
from ledger.actions.mlflow_import import importer
from ledger.cli.framework import cli
from ledger.state.fiscal_calendar import Quarter
from tests.support.mlflow_stores import START_TIME, log_run, open_client

SECRET = "synthetic-secret-value"
QUARTER = str(Quarter.from_date(datetime.now(UTC).date(), 1))


def populate_store(uri):
    with open_client(uri) as client:
        claims_id, numeric_id = client.create_experiment("claims"), client.create_experiment("2023")
        log_run(
            client,
            claims_id,
            params={"lr": "0.05", "seed": "7", "api_key": SECRET, "db": f"postgresql://user:{SECRET}@host/db"},
            tags={"mlflow.user": "modeller", "team": "fraud", "auth_token": SECRET},
            losses=[0.9, float("nan"), 0.25],
        )
        for index, status in enumerate(("FAILED", "KILLED", "RUNNING"), 1):
            log_run(client, claims_id, index, status)
        log_run(client, numeric_id, 4, params={"lr": "0.1", "learning_rate": "0.2"})
        client.delete_run(log_run(client, claims_id, 5))


@pytest.fixture(scope="module")
def store_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mlflow")
    populate_store(f"sqlite:///{directory}/mlflow.db")
    populate_store(str(directory / "mlruns"))
    return directory


@pytest.fixture
def store_path(store_directory, working_directory):
    """A copy of the file store, which is the faster one to open."""
    return Path(shutil.copytree(store_directory / "mlruns", working_directory / "mlruns"))


@pytest.fixture
def imported_ledger(analyst_ledger, store_path):
    analyst_ledger.import_mlflow(store_path)
    return analyst_ledger


def hash_files(directory):
    return {path: path.is_file() and hashlib.sha256(path.read_bytes()).digest() for path in directory.rglob("*")}


@pytest.mark.parametrize("uri", ["sqlite:///{}/mlflow.db", "file://{}/mlruns"])
def test_store_is_imported_once_across_pages_and_stays_unchanged(analyst_ledger, store_directory, monkeypatch, uri):
    monkeypatch.setattr(importer, "PAGE_SIZE", 2)
    uri, digests = uri.format(store_directory), hash_files(store_directory)
    result = analyst_ledger.import_mlflow(uri)
    assert (result.imported_count, result.skipped_count, result.deleted_count) == (5, 0, 1)
    entry_count = len(analyst_ledger.log())
    result = analyst_ledger.import_mlflow(uri)
    assert (result.imported_count, result.skipped_count, len(analyst_ledger.log())) == (0, 5, entry_count)
    assert hash_files(store_directory) == digests
    assert analyst_ledger.verify().ok
    record = analyst_ledger.record(1)
    assert (record.source, record.model, record.trained_by, record.seed) == ("declare", "claims", "analyst", 7)
    assert (record.learning_rate, record.learning_rate_basis) == (Decimal("0.05"), "declared")
    assert (record.imported.user, record.imported.status) == ("modeller", "FINISHED")
    assert (record.imported.started_at, record.imported.ended_at) == ("2023-11-14T12:00:00Z", "2023-11-14T12:00:01Z")
    assert record["curves"] == [{"name": "loss", "epochs": [0, 1, 2], "values": [0.9, None, 0.25]}]
    assert record.declared_metrics == {"loss": 0.25}
    assert record["tags"]["team"] == "fraud"
    assert SECRET.encode() not in Path("ledger.db").read_bytes()


def test_facts_that_mlflow_lacks_stay_unknown(imported_ledger):
    stops = [(run.stop.reason, run.stop.epoch, run.stop.has_model) for run in imported_ledger.list_runs().runs]
    assert stops[:4] == [("unknown", None, True), ("failed", None, False), *[("unknown", None, False)] * 2]
    record = imported_ledger.record(5)
    assert (record.model, record.threshold, record.imported.user) == ("experiment 2023", None, None)
    assert (record.learning_rate_basis, record.initial_weights_basis) == ("unknown", "unknown")


def test_interrupted_import_resumes(analyst_ledger, store_path, monkeypatch):
    def interrupt_import(count):
        raise KeyboardInterrupt

    monkeypatch.setattr(importer, "RUNS_PER_TRANSACTION", 2)
    with pytest.raises(KeyboardInterrupt):
        analyst_ledger.import_mlflow(store_path, on_progress=interrupt_import)
    result = analyst_ledger.import_mlflow(store_path)
    assert (result.imported_count, result.skipped_count, len(analyst_ledger.runs())) == (3, 2, 5)


def test_overlapping_imports_add_nothing_twice(analyst_ledger, store_path, monkeypatch):
    monkeypatch.setattr(importer, "RUNS_PER_TRANSACTION", 2)
    with Ledger("ledger.db", actor="colleague") as other_ledger:
        result = analyst_ledger.import_mlflow(store_path, on_progress=lambda _: other_ledger.import_mlflow(store_path))
    assert (result.imported_count, result.skipped_count, len(analyst_ledger.runs())) == (2, 3, 5)


def test_run_that_ends_after_an_import_is_completed_by_the_next(imported_ledger, store_path):
    run_id = imported_ledger.record(4).imported.run_id
    with open_client(str(store_path)) as client:
        client.log_param(run_id, "rounds", "12")
        client.log_metric(run_id, "auc", 0.8)
        client.set_terminated(run_id, end_time=START_TIME + 9000)
    assert [imported_ledger.import_mlflow(store_path).updated_count for _ in range(2)] == [1, 0]
    record = imported_ledger.record(4)
    assert (record.imported.status, record.stop.has_model) == ("FINISHED", True)
    assert (record.params, record.declared_metrics) == ({"rounds": "12"}, {"auc": 0.8})
    imported_ledger.export(4, "run.zip")
    assert imported_ledger.verify().ok
    assert verify_bundle("run.zip").ok


def test_report_lists_imported_runs_apart_from_the_runs_of_the_quarter(imported_ledger):
    imported_ledger.declare("vendor", supplier="vendor", threshold=0)
    report = imported_ledger.report(QUARTER, issue=True)
    assert ([run.run for run in report.runs], [run.run for run in report.imported_runs]) == ([6], [1, 2, 3, 4, 5])
    assert (report.runs_by_stop_reason.failed, report.replay_coverage.quarter.runs) == (0, 1)
    assert imported_ledger.report("2023Q4").runs == []
    assert list(imported_ledger.runs(quarter="2023Q4")["run"]) == [1, 2, 3, 4, 5]
    report.save("report.xlsx")


@pytest.mark.parametrize("lang", ["en", "tr"])
def test_documents_show_both_dates_and_both_names(imported_ledger, lang):
    for document in (imported_ledger.record(1, lang=lang), imported_ledger.report(QUARTER, lang=lang)):
        assert all(word in document.to_text(200) for word in ("2023", QUARTER[:4], "modeller", "analyst", "FINISHED"))


def test_mlflow_user_cannot_approve_their_own_run(imported_ledger):
    with Ledger("ledger.db", actor="Modeller") as ledger, pytest.raises(RuleError, match="Modeller"):
        ledger.review(1, approve=True, comment="comment")


def test_command_selects_experiments(store_path):
    result = CliRunner().invoke(cli, ["--json", "import", "mlflow", "mlruns", "--experiment", "2023"])
    assert json.loads(result.stdout)["imported_count"] == 1
    result = CliRunner().invoke(cli, ["import", "mlflow", "mlruns", "--experiment", "claim"])
    assert (result.exit_code, '"claims"' in result.stderr) == (2, True)


def test_file_store_without_trash_directory_stays_unchanged(analyst_ledger, store_path):
    (store_path / ".trash").rmdir()
    digests = hash_files(store_path)
    assert analyst_ledger.import_mlflow(store_path).imported_count == 5
    assert hash_files(store_path) == digests


@pytest.mark.parametrize("uri", ["sqlite:///absent/mlflow.db", "absent", "other.db", "notes.txt", "s3://bucket", "."])
def test_source_that_is_no_store_is_rejected_and_nothing_is_created(analyst_ledger, working_directory, uri):
    with closing(sqlite3.connect("other.db")) as connection:
        connection.execute("CREATE TABLE other (id)")
    Path("notes.txt").write_text("text " * 100)
    digests = hash_files(working_directory)
    with pytest.raises((InputError, StorageError)) as raised:
        analyst_ledger.import_mlflow(uri)
    assert (raised.value.parameter, hash_files(working_directory)) == ("tracking_uri", digests)


def test_missing_extra_names_the_install_command(analyst_ledger, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(InputError, match=r"\.\[mlflow\]"):
        analyst_ledger.import_mlflow("mlruns")


def test_telemetry_is_disabled_only_during_the_import(analyst_ledger, store_path, monkeypatch):
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY", raising=False)
    values = []
    analyst_ledger.import_mlflow(store_path, on_progress=lambda _: values.append(os.getenv("MLFLOW_DISABLE_TELEMETRY")))
    assert (values, os.getenv("MLFLOW_DISABLE_TELEMETRY")) == (["true"], None)


@contextmanager
def serve_responses(responses):
    """Yield the address of a mock of MLflow's REST API that answers the paths in `responses`, and 403 to others."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            response = responses.get(self.path.removeprefix("/api/2.0/mlflow/"))
            self.send_response(200 if response else 403)
            self.end_headers()
            self.wfile.write(json.dumps(response).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_credentials_in_a_server_url_are_neither_recorded_nor_printed(analyst_ledger):
    responses = {"experiments/search": {"experiments": [{"experiment_id": "1", "name": "claims"}]}}
    with serve_responses(responses) as address:
        uri = f"http://user:{SECRET}@{address}"
        with pytest.raises(StorageError) as raised:
            analyst_ledger.import_mlflow(uri)
        assert SECRET not in str(raised.value)
        responses["runs/search"] = {"runs": [{"info": {"run_id": "a", "experiment_id": "1", "status": "FINISHED"}}]}
        assert analyst_ledger.import_mlflow(uri).store == f"http://{address}"
    assert analyst_ledger.record(1).imported.started_at is None
    assert "MLflow" in analyst_ledger.record(1).to_text()
    assert SECRET.encode() not in Path("ledger.db").read_bytes()


@pytest.mark.skipif(not os.environ.get("TRAINLEDGER_THOROUGH"), reason="needs TRAINLEDGER_THOROUGH=1")
def test_store_of_2500_runs_is_imported_whole(analyst_ledger):
    with open_client("sqlite:///mlflow.db") as client:
        run_ids = [log_run(client, "0", index, losses=[1, 0.5]) for index in range(2500)]
    assert [analyst_ledger.import_mlflow("mlflow.db").imported_count for _ in range(2)] == [2500, 0]
    assert [run.imported.run_id for run in analyst_ledger.list_runs().runs] == run_ids
