"""`train`: the recorded start and stop, and option validation."""

import copy
import hashlib
import shutil
from decimal import Decimal

import pandas as pd
import pytest

from ledger import InputError, Ledger, StorageError
from ledger.backends.perceptron.trainer import Trainer
from tests.support.data import INITIAL_PARAMETERS, write_claims_csv, write_gate_csv
from tests.support.helpers import execute_sql
from tests.support.public_data import require_public_file


def test_and_gate_stops_at_error_free_third_epoch(analyst_ledger, working_directory):
    run = analyst_ledger.train(write_gate_csv(working_directory, "and"), "truth", **INITIAL_PARAMETERS)
    assert (run.number, run.stop.reason, run.stop.epoch, run.corrections) == (1, "error_free_epoch", 3, 3)
    assert run.errors_per_epoch == [2, 1, 0]
    assert (run["final_weights"], run["final_bias"]) == (["0.3", "0.2"], "-0.4")
    assert run.learning_rate == Decimal("0.1")
    assert run.data.file_sha256 == hashlib.sha256((working_directory / "and.csv").read_bytes()).hexdigest()
    assert [str(value) for value in analyst_ledger.trace(run, 3)["sum"]] == ["-0.4", "-0.2", "-0.1", "0.1"]


def test_or_gate_from_data_frame_gives_known_weights(analyst_ledger):
    frame = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "truth": [0, 1, 1, 1]})
    run = analyst_ledger.train(frame, label="truth", learning_rate=0.1, initial_weights=[0, 0.2], initial_bias=-0.4)
    assert (run["final_weights"], run["final_bias"], run.data.file_sha256) == (["0.2", "0.3"], "-0.1", None)


def test_planned_stop_records_actor_reason_and_cycle(analyst_ledger, working_directory):
    run = analyst_ledger.train(
        write_gate_csv(working_directory, "xor"), "truth", **INITIAL_PARAMETERS, stop_at_epoch=14, reason="no progress"
    )
    assert {key: run.stop[key] for key in ("reason", "epoch", "errors", "trigger", "by", "why")} == {
        "reason": "manual_stop",
        "epoch": 14,
        "errors": 4,
        "trigger": "planned",
        "by": "analyst",
        "why": "no progress",
    }
    assert (run.corrections, run.cycle) == (36, {"first_epoch": 12, "period": 1})
    assert (run["final_weights"], run["final_bias"]) == (["-0.1", "0"], "0.1")


def test_non_separability_is_reported_only_after_cycle(analyst_ledger, working_directory):
    before, after = (
        analyst_ledger.train(
            write_gate_csv(working_directory, "xor"), "truth", **INITIAL_PARAMETERS, stop_at_epoch=epoch
        )
        for epoch in (11, 12)
    )
    assert before.cycle is None
    assert "no linear boundary separates" not in before.to_markdown().lower()
    assert "no linear boundary separates this table" in after.to_markdown().lower()


def test_default_epoch_limit_is_not_manual_stop(analyst_ledger, working_directory):
    run = analyst_ledger.train(write_gate_csv(working_directory, "xor"), "truth")
    assert (run.stop.reason, run.stop.epoch, run.stop.by) == ("epoch_limit", 1000, None)


def test_error_free_epoch_takes_precedence_over_planned_stop(analyst_ledger, working_directory):
    assert (
        analyst_ledger.train(
            write_gate_csv(working_directory, "and"), "truth", **INITIAL_PARAMETERS, stop_at_epoch=3
        ).stop.reason
        == "error_free_epoch"
    )


def test_start_is_committed_before_first_epoch_and_failure_is_recorded(analyst_ledger, working_directory, monkeypatch):
    visible_rows = []

    def raise_error(self, last_epoch):
        visible_rows.extend(execute_sql("ledger.db", "SELECT run, learning_rate, stop_reason FROM runs"))
        raise RuntimeError("lost postgresql://analyst:hunter2@server/db")

    monkeypatch.setattr(Trainer, "run_epochs", raise_error)
    with pytest.raises(RuntimeError):
        analyst_ledger.train(write_gate_csv(working_directory, "and"), "truth")
    stop = analyst_ledger.record(1).stop
    assert visible_rows == [(1, "0.1", None)]
    assert stop.reason == "failed"
    assert stop.error.startswith("RuntimeError: lost")
    assert b"hunter2" not in (working_directory / "ledger.db").read_bytes()


def test_generated_seed_is_recorded_and_repeats_run(analyst_ledger, working_directory):
    random_options = {
        "shuffle": True,
        "holdout": 0.25,
        "initial_weights": "random",
        "standardize": True,
        "stop_at_epoch": 5,
    }
    first = analyst_ledger.train(write_claims_csv(working_directory), "fraud", **random_options)
    repeated = analyst_ledger.train(write_claims_csv(working_directory), "fraud", seed=first.seed, **random_options)
    other = analyst_ledger.train(
        write_claims_csv(working_directory), "fraud", seed=(first.seed + 1) % 2**32, **random_options
    )
    assert first.final_weights == repeated.final_weights != other.final_weights
    assert (first.data.rows, first.data.holdout_rows, first.evaluations[0].source) == (400, 100, "holdout")


def test_moved_ledger_replays_without_source_file(analyst_ledger, working_directory):
    analyst_ledger.train(
        write_claims_csv(working_directory),
        "fraud",
        shuffle=True,
        holdout="0.2",
        initial_weights="random",
        stop_at_epoch=30,
    )
    analyst_ledger.close()
    (working_directory / "claims.csv").unlink()
    with Ledger(shutil.move("ledger.db", "moved.db"), actor="auditor") as moved_ledger:
        result = moved_ledger.reproduce(1)
        assert (result.verdict, result.epochs_compared) == ("identical", 30)
        assert [(replay.verdict, replay.by) for replay in moved_ledger.record(1).replays] == [("identical", "auditor")]


def test_replay_of_incorrect_training_names_first_different_epoch(analyst_ledger, working_directory, monkeypatch):
    original_init = Trainer.__init__
    with monkeypatch.context() as patch:
        patch.setattr(
            Trainer,
            "__init__",
            lambda self, problem: original_init(self, copy.replace(problem, y_true=1 - problem.y_true)),
        )
        analyst_ledger.train(write_gate_csv(working_directory, "and"), "truth", **INITIAL_PARAMETERS)
    result = analyst_ledger.reproduce(1)
    assert (result.verdict, result.first_different_epoch) == ("differs", 1)


def test_sql_views_expose_training_metadata(analyst_ledger, working_directory):
    analyst_ledger.train(write_gate_csv(working_directory, "xor"), "truth", **INITIAL_PARAMETERS, stop_at_epoch=14)
    analyst_ledger.shift(1, threshold="0.05", reason="capacity")
    query = "SELECT learning_rate, initial_weights, stop_reason, stop_epoch, trained_by FROM runs"
    assert execute_sql("ledger.db", query) == [("0.1", '["0.5","0.3"]', "manual_stop", 14, "analyst")]
    assert execute_sql("ledger.db", "SELECT run, threshold, reason FROM threshold_shifts") == [(1, "0.05", "capacity")]


@pytest.mark.parametrize(
    ("options", "parameter", "cause"),
    [
        ({"initial_weights": "1,2,3"}, "initial_weights", "got 3"),
        ({"initial_weights": "1,x"}, "initial_weights", "must be a number"),
        ({"initial_bias": ""}, "initial_bias", "must be a number"),
        ({"learning_rate": 0}, "learning_rate", "above zero"),
        ({"learning_rate": "-0.1"}, "learning_rate", "above zero"),
        ({"learning_rate": "nan"}, "learning_rate", "must be a number"),
        ({"learning_rate": "1e999999999"}, "learning_rate", "digits"),
        ({"stop_at_epoch": 0}, "stop_at_epoch", "got 0"),
        ({"max_epochs": 0}, "max_epochs", "got 0"),
        ({"stop_at_epoch": 1, "max_epochs": 2}, "stop_at_epoch", "not both"),
        ({"reason": "enough"}, "reason", "stop_at_epoch"),
        ({"params": {"C": 1}}, "params", "scikit-learn"),
        ({"holdout": 1}, "holdout", "fraction"),
        ({"seed": -1}, "seed", "got -1"),
        ({"model": "12"}, "model", "run number"),
        ({"algorithm": "magic"}, "algorithm", "magic"),
        ({"algorithm": "svm", "stop_at_epoch": 3}, "stop_at_epoch", "for the perceptron"),
        ({"algorithm": "svm", "params": {"c": 1}}, "params", "no parameter"),
        ({"algorithm": "svm", "seed": 1, "params": {"random_state": 2}}, "seed", "random_state"),
        ({"lerning_rate": 1}, "lerning_rate", "lerning_rate"),
    ],
)
def test_invalid_option_is_rejected_and_writes_nothing(analyst_ledger, working_directory, options, parameter, cause):
    with pytest.raises(InputError, match=cause) as raised:
        analyst_ledger.train(write_gate_csv(working_directory, "and"), **{"label": "truth", **options})
    assert raised.value.parameter == parameter
    assert "--" not in str(raised.value)
    assert [path.name for path in working_directory.iterdir()] == ["and.csv"]


@pytest.mark.parametrize(("label", "cause"), [("nope", "nope"), (None, "label")])
def test_unknown_or_missing_label_is_rejected_and_writes_nothing(analyst_ledger, working_directory, label, cause):
    with pytest.raises(InputError, match=cause):
        analyst_ledger.train(write_gate_csv(working_directory, "and"), label)
    assert [path.name for path in working_directory.iterdir()] == ["and.csv"]


def test_single_class_label_is_rejected(analyst_ledger):
    with pytest.raises(InputError):
        analyst_ledger.train(pd.DataFrame({"a": [1, 2, 3], "y": [1, 1, 1]}), "y")


def test_non_ledger_file_is_not_modified(working_directory):
    table = write_gate_csv(working_directory, "and")
    execute_sql("other.db", "CREATE TABLE claims (a)")
    for path in (table, working_directory / "other.db"):
        before = path.read_bytes()
        with pytest.raises(StorageError, match="not a ledger"), Ledger(path) as invalid_ledger:
            invalid_ledger.train(table, "truth")
        assert path.read_bytes() == before


def test_sonar_reaches_known_error_free_epoch_within_size_limit(analyst_ledger, working_directory):
    analyst_ledger.init()
    empty_size = (working_directory / "ledger.db").stat().st_size
    run = analyst_ledger.train(
        require_public_file("data/sonar.csv"), 61, positive="R", learning_rate=1, max_epochs=300_000
    )
    assert (run.stop.reason, run.stop.epoch, run.corrections) == ("error_free_epoch", 275_227, 2_729_231)
    assert (run["final_bias"], run["final_weights"][:3]) == ("219", ["-385.111", "-66.4744", "727.4985"])
    assert (working_directory / "ledger.db").stat().st_size - empty_size < 5_000_000
    assert analyst_ledger.reproduce(run).verdict == "identical"
