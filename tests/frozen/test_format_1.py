"""Files that release 0.1.0 wrote from synthetic data. They are never regenerated, and must always be readable."""

import json
import shutil
from decimal import Decimal
from pathlib import Path

import pytest

from ledger import Ledger, reproduce_bundle, verify_bundle
from tests.support.data import write_claims_csv, write_gate_csv

FIXTURE_DIRECTORY = Path(__file__).with_name("format_1")
KINDS = {
    *("ledger_created", "key_published", "ledger_restored", "model_registered", "deployed", "retired"),
    *("finding_opened", "finding_closed", "waived", "policy_set", "report_issued", "run_started", "run_stopped"),
    *("threshold_shifted", "replayed", "evaluated", "diagnosed", "scored", "reviewed", "erased"),
}


@pytest.fixture
def frozen_ledger(working_directory):
    with Ledger(shutil.copyfile(FIXTURE_DIRECTORY / "ledger.db", "ledger.db"), actor="auditor") as ledger:
        ledger.upgrade()
        yield ledger


def test_ledger_contains_every_entry_kind_and_extends_saved_checkpoints(frozen_ledger):
    checkpoint_paths = [FIXTURE_DIRECTORY / name for name in ("2026Q4.json", "2026Q4.html", "run-2.zip")]
    result = frozen_ledger.verify(against=checkpoint_paths)
    assert set(frozen_ledger.log()["kind"]) == KINDS
    assert result.problems == []
    assert [anchor.signed_by for anchor in result.anchors][-3:] == ["auditor"] * 3


def test_records_are_unchanged(frozen_ledger):
    xor, deployed = frozen_ledger.record(1), frozen_ledger.record(2)
    assert (xor.stop.reason, xor.stop.epoch, xor["final_weights"], xor.corrections) == (
        "manual_stop",
        14,
        ["-0.1", "0"],
        36,
    )
    assert (deployed.threshold, deployed.approval.status, deployed.threshold_shifts[0].backdated) == (
        Decimal("0.2"),
        "approved",
        True,
    )
    assert (
        frozen_ledger.model("claims", as_of="2026-11-01").run == frozen_ledger.explain("C-00510").decisions[0].run == 2
    )
    assert frozen_ledger.record(5).params["big"] == 2**70
    assert all(frozen_ledger.record(run, lang="tr").to_markdown() for run in frozen_ledger.runs()["run"])


def test_runs_replay(frozen_ledger, working_directory):
    verdicts = [result.verdict for result in frozen_ledger.reproduce_all().results]
    assert verdicts[:2] == ["identical"] * 2
    assert set(verdicts[2:4]) <= {"identical", "within_tolerance"}  # Estimators, with the installed library versions.
    assert verdicts[4:] == ["cannot_replay"] * 4
    assert frozen_ledger.reproduce(8, write_gate_csv(working_directory, "and")).verdict == "identical"


def test_issued_report_is_byte_identical_and_renders_in_every_format(frozen_ledger):
    issued = (FIXTURE_DIRECTORY / "2026Q4.json").read_bytes()
    report = frozen_ledger.report("2026Q4", at=json.loads(issued)["checkpoint"]["size"])
    assert report.to_json().encode() == issued
    assert all(report.save(f"again.{suffix}").stat().st_size for suffix in ("md", "html", "pdf", "xlsx"))


def test_bundle_verifies_and_replays_without_ledger():
    assert verify_bundle(FIXTURE_DIRECTORY / "run-2.zip").problems == []
    assert reproduce_bundle(FIXTURE_DIRECTORY / "run-2.zip").verdict == "identical"


def test_stored_estimator_scores(frozen_ledger, working_directory):
    assert (
        frozen_ledger.evaluate(3, write_claims_csv(working_directory, rows=120)).confusion
        == frozen_ledger.record(3).training_figures.confusion
    )
