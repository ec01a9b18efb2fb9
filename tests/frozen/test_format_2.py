"""Files that release 0.2.0 wrote from synthetic data. They are never regenerated, and must always be readable."""

import platform
import shutil
from pathlib import Path

import pandas as pd
import pytest
lazy import lightgbm
lazy import numpy as np
lazy import scipy
lazy import sklearn
lazy import xgboost

from ledger import Ledger, RuleError, UnavailableError, reproduce_bundle, verify_bundle
from ledger.schema.entry_specs import ENTRY_SPECS
from tests.audit import independent_verifier
from tests.support.scenario import set_clock

FIXTURE_DIRECTORY = Path(__file__).with_name("format_2")
KEPT_FILES = [FIXTURE_DIRECTORY / name for name in ("held.checkpoint", "2026Q4.json", "2026Q4.html", "run-2.zip")]
CHECKPOINT_PATH, JSON_PATH, HTML_PATH, BUNDLE_PATH = KEPT_FILES
TSA_ROOT_PATH = FIXTURE_DIRECTORY / "tsa-root.pem"
LOG_SIZE, ROOT = 112, "vqXkWvB6b3JCuSVSKJMsLPGTmjXJ0BkSkZXGdu8AlNg="

# By run number: the algorithm, the stop's reason and epoch, the learning rate and the threshold.
RUNS = {
    1: ("perceptron", "manual_stop", 14, "0.1", "0"),
    2: ("perceptron", "manual_stop", 20, "0.1", "0.1"),
    3: ("logistic-regression", "converged", 12, None, "0.5"),
    4: ("random-forest", "not_iterative", None, None, "0.5"),
    5: ("neural-network", "epoch_limit", 20, "0.001", "0.5"),
    6: ("decision-tree", "not_iterative", None, None, None),
    7: ("k-means", "converged", 9, None, None),
    8: ("poisson", "converged", 6, None, None),
    9: ("xgboost", "epoch_limit", 4, "0.3", "0.5"),
    10: ("lightgbm", "epoch_limit", 4, "0.1", "0.5"),
    11: ("GridSearchCV", "converged", 7, None, "0.5"),
    12: ("own-loop", "early_stopping", 3, "0.01", "0.5"),
    13: ("xgboost", "epoch_limit", 3, "0.3", "0.5"),  # Observed by a callback.
    14: ("unknown", "unknown", None, None, "0.7"),  # Declared.
    15: ("unknown", "unknown", None, "0.05", None),  # Imported from MLflow.
    16: ("logistic-regression", "converged", 13, None, "0.5"),  # Its rows are erased.
    17: ("own-loop", "failed", None, None, None),
    18: ("logistic-regression", "converged", 12, None, "0.5"),  # One person's row is erased.
    19: ("svm", "converged", 53, None, "0"),
    20: ("adaboost", "epoch_limit", 3, "1", "0.5"),
    21: ("linear-regression", "not_iterative", None, None, None),
    22: ("dbscan", "not_iterative", None, None, None),
    23: ("gaussian-mixture", "converged", 2, None, None),
    24: ("pca", "not_iterative", None, None, None),
    25: ("lightgbm", "epoch_limit", 3, "0.1", "0.5"),  # In a Pipeline.
}
CASES = pd.DataFrame(
    {
        "claim_id": ["C-02001", "C-02002"],
        "region": ["south", "coast"],
        "damage": ["major", "major"],
        "amount": [583.30, 12035.26],
        "policy_months": [78, 30],
        "witnesses": [3, 0],
        "fraud": ["no", "yes"],
        "age": [40, 40],
        "years": [1.5, 3.0],
    }
)
ESTIMATOR_OUTPUTS = {
    3: [0.004569542, 0.180331672],
    4: [0.044191919, 0.035714286],
    5: [0.324058234, 0.437080652],
    6: ["north", "north"],
    8: [1.114333778, 2.228667557],
    9: [0.071143419, 0.106706753],
    10: [0.133281164, 0.238873414],
    11: [0.027541007, 0.172834511],
    13: [0.093895040, 0.132608816],
    16: [0.021057819, 0.746213942],
    18: [0.018619143, 0.621668784],
    19: [-1.202420565, -0.307586692],
    20: [0.119202922, 0.359115364],
    21: [5564.609775, 20917.507575],
    25: [0.152438516, 0.152438516],
}

# A later library warns about the parameters and the model files of an earlier one.
ignore_library_warnings = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")


def has_recorded_versions():
    """Return whether the installed versions are those that fitted the estimators, so that their results must recur."""
    versions = [library.__version__ for library in (sklearn, np, scipy, pd, xgboost, lightgbm)]
    recorded_versions = ["1.10.0", "2.5.5", "1.18.1", "3.1.2", "3.4.1", "4.7.0"]
    return versions == recorded_versions and platform.python_version().startswith("3.15.")


@pytest.fixture
def frozen_ledger(working_directory):
    """A copy of the ledger, on the day after its last entry."""
    path = shutil.copyfile(FIXTURE_DIRECTORY / "ledger.db", "ledger.db")
    with set_clock("2027-01-08"), Ledger(path, actor="examiner") as ledger:
        yield ledger


def test_ledger_contains_every_entry_kind(frozen_ledger):
    """A new kind needs a new format with its own frozen files. Then list the kinds of this one here."""
    assert set(frozen_ledger.log()["kind"]) == {body_type.__struct_config__.tag for body_type in ENTRY_SPECS}


def test_ledger_verifies_and_is_not_modified(frozen_ledger):
    result = frozen_ledger.verify(against=KEPT_FILES, tsa_root=TSA_ROOT_PATH)
    assert (result.problems, result.notes, result.blobs) == ([], [], 121)
    assert (result.checkpoint.size, result.checkpoint.root) == (LOG_SIZE, ROOT)
    assert [(anchor.size, anchor.signed_by) for anchor in result.anchors][-4:] == [
        (size, "auditor") for size in (106, 111, 111, 112)
    ]
    assert [(token.entry, token.size, token.trusted) for token in result.timestamps] == [
        (108, 106, True),
        (110, 109, True),
    ]
    assert Path("ledger.db").read_bytes() == (FIXTURE_DIRECTORY / "ledger.db").read_bytes()


def test_independent_verifier_accepts_every_file(frozen_ledger):
    ledger = independent_verifier.verify_ledger("ledger.db", CHECKPOINT_PATH.read_text("utf-8"), TSA_ROOT_PATH)
    assert (len(ledger.log), len(ledger.blobs)) == (LOG_SIZE, 121)
    assert [independent_verifier.verify_report(ledger, path) for path in (JSON_PATH, HTML_PATH)] == [112, 112]
    entries = independent_verifier.verify_bundle(BUNDLE_PATH, TSA_ROOT_PATH, ledger)
    assert [entry["number"] for entry in entries if entry["body"]["kind"] == "decided"] == [79, 80, 84, 88, 89]


def test_every_record_has_its_training_metadata_and_renders(frozen_ledger):
    records = {number: frozen_ledger.record(number, lang="tr") for number in frozen_ledger.runs()["run"]}
    assert {
        number: (record.algorithm, record.stop.reason, record.stop.epoch, record["learning_rate"], record["threshold"])
        for number, record in records.items()
    } == RUNS
    assert all(record.model in record.to_markdown() for record in records.values())
    assert records[15]["imported"]["user"] == "data-scientist"
    assert records[17].stop.error == "ValueError: the loss is not finite"
    assert [(void["target"], void["threshold"]) for void in records[3]["voids"]] == [(94, "0.3")]
    assert (records[18].parent_run, records[18]["erasures"][0]["training_row_count"]) == (3, 1)


def test_weights_and_thresholds_are_unchanged(frozen_ledger):
    xor, deployed, glm = map(frozen_ledger.record, (1, 2, 8))
    assert (xor["final_weights"], xor["final_bias"], xor.corrections) == (["-0.1", "0"], "0.1", 53)
    assert " ".join([*deployed["initial_weights"], deployed["initial_bias"]]) == (
        "-0.467 0.105 -0.238 0.272 -0.264 0.315 0.454 -0.489 0.279 -0.492"
    )
    assert " ".join([*deployed["final_weights"], deployed["final_bias"]]) == (
        "0.033 -0.095 -0.138 -0.028 0.236 0.515 0.322486813848 -0.117982308644 -0.340988417192 -0.092"
    )
    assert [(shift["threshold"], shift["effective_on"]) for shift in deployed["threshold_shifts"]] == [
        ("0.2", "2026-10-05"),
        ("0.1", "2026-11-02"),
    ]
    assert deployed.approval.status == "approved"
    assert "inceleme kapasitesi düştü" in deployed.to_html()
    assert (glm["final_weights"], glm["final_bias"]) == (["-0.39279493939033894"], "-0.4080600102202165")
    assert frozen_ledger.weights(12)["weights"].tolist() == [[1, 0], [0, 1]]


def test_flags_are_unchanged(frozen_ledger):
    assert [(flag.code, flag.run, flag.waiver is not None) for flag in frozen_ledger.check().flags] == [
        ("in_use_not_converged", 2, True),
        ("finding_overdue", 2, False),
        ("policy_loosened", None, False),
        ("ledger_restored", None, False),
        ("scored_unapproved", 14, False),
        ("data_erased", 16, False),
        ("data_erased", 2, False),
        ("data_erased", None, False),
    ]


def test_decisions_outcomes_and_attachments_are_readable(frozen_ledger):
    [period] = frozen_ledger.monitor("claims", record=False)["periods"]
    assert [period[key] for key in ("period", "decision_count", "erased_count", "confusion")] == [
        *("2026-11", 68, 1),
        {"tp": 10, "fp": 16, "tn": 32, "fn": 2},
    ]
    notices = [frozen_ledger.explain(identifier, model="claims") for identifier in ("C-00903", "C-00906")]
    assert [notice["decisions"][0]["threshold"] for notice in notices] == ["0.2", "0.1"]
    assert [item.status for item in frozen_ledger.list_attachments().attachments] == ["stored", "stored", "erased"]
    frozen_ledger.save_attachment(1, "validation.txt")
    assert Path("validation.txt").read_text() == "A synthetic validation report.\n"


@ignore_library_warnings
def test_runs_replay(frozen_ledger):
    verdicts = {result.run: result.verdict for result in frozen_ledger.reproduce_all(jobs=1).results}
    assert [verdicts.pop(number) for number in (1, 2)] == ["identical"] * 2
    assert [verdicts.pop(number) for number in range(12, 19)] == ["cannot_replay"] * 7
    assert list(verdicts) == [*range(3, 12), *range(19, 26)]
    if has_recorded_versions():
        assert set(verdicts.values()) <= {"identical", "within_tolerance"}
    assert "replay_differs" not in {flag.code for flag in frozen_ledger.check().flags}


def test_perceptron_scores(frozen_ledger):
    scored = frozen_ledger.score("claims", CASES)
    assert scored["score"].tolist() == pytest.approx([-1.146957712387557, 0.5130649300187733], rel=1e-15)


@ignore_library_warnings
def test_estimators_give_recorded_outputs_or_are_rejected_under_other_versions(frozen_ledger):
    outputs, expected_outputs = {}, {}
    for number, expected in ESTIMATOR_OUTPUTS.items():
        try:
            outputs[number] = frozen_ledger.score(number, CASES, id="claim_id", trial=True).iloc[:, 1].tolist()
        except UnavailableError:
            assert not has_recorded_versions()
        else:
            expected_outputs[number] = expected if isinstance(expected[0], str) else pytest.approx(expected, rel=1e-6)
    assert outputs == expected_outputs


def test_issued_report_is_byte_identical_and_renders_in_every_format(frozen_ledger):
    report = frozen_ledger.report("2026Q4", at=111)
    assert report.to_json().encode() == JSON_PATH.read_bytes()
    assert all(report.save(f"again.{suffix}").stat().st_size for suffix in ("md", "html", "pdf", "xlsx"))
    assert frozen_ledger.verify(against="again.html").problems == []


def test_bundle_verifies_and_replays_without_ledger():
    result = verify_bundle(BUNDLE_PATH, tsa_root=TSA_ROOT_PATH)
    assert (result.problems, result.checkpoint.root) == ([], ROOT)
    assert [token.trusted for token in result.timestamps] == [True, True]
    assert reproduce_bundle(BUNDLE_PATH).verdict == "identical"


def test_new_writes_extend_log_under_its_roles(frozen_ledger):
    with pytest.raises(RuleError, match="validator"):
        frozen_ledger.review(3, approve=True, comment="acceptable")
    frozen_ledger.shift(3, threshold="0.4", reason="capacity")
    assert str(frozen_ledger.decide("claims", CASES.iloc[1], id="C-02002").threshold) == "0.1"
    frozen_ledger.close()
    result = frozen_ledger.verify(against=KEPT_FILES, tsa_root=TSA_ROOT_PATH)
    assert (result.problems, frozen_ledger.record(3)["threshold"]) == ([], "0.4")
    assert result.checkpoint.size > LOG_SIZE
