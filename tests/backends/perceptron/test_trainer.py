import copy
from compression import zstd
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings

from ledger.backends.perceptron import history_recorder
from ledger.backends.perceptron.history import decode_history
from ledger.backends.perceptron.retraining import replay_perceptron
from ledger.backends.perceptron.scoring import compute_sums
from ledger.backends.perceptron.trainer import Trainer, draw_initial_weights
from ledger.errors import InputError
from ledger.schema.training_metadata import Cycle
from tests.backends.perceptron.factories import (
    AND,
    OR,
    XOR,
    generate_problems,
    load_sonar_problem,
    make_column,
    make_problem,
    make_random_problem,
    make_weights,
    run_trainer,
)
from tests.backends.perceptron.reference import train_reference


@pytest.mark.parametrize(
    ("problem", "expected_weights", "expected_sums"),
    [
        (AND, [make_weights(0.4, 0.2, -0.3), make_weights(0.3, 0.2, -0.4)], ["-0.4", "-0.2", "-0.1", "0.1"]),
        (OR, [make_weights(0.1, 0.3, -0.2), make_weights(0.2, 0.3, -0.1)], ["-0.1", "0.2", "0.1", "0.4"]),
    ],
)
def test_separable_gate_converges_in_third_epoch(problem, expected_weights, expected_sums):
    trainer = run_trainer(problem, 1000)
    history, sums = decode_history(trainer.encode_history()), compute_sums(problem.features, trainer.linear_weights)
    assert (trainer.epoch, trainer.is_error_free, trainer.correction_count, trainer.cycle) == (3, True, 3, None)
    assert list(history.error_counts) == [2, 1, 0]
    assert list(history.weights) == list(enumerate([problem.initial_weights, *expected_weights, expected_weights[-1]]))
    assert [str(sums.get_decimal(index)) for index in range(4)] == expected_sums


def test_xor_enters_cycle_in_epoch_twelve():
    assert run_trainer(XOR, 11).cycle is None
    assert run_trainer(XOR, 12).cycle == Cycle(first_epoch=12, period=1)


def test_xor_history_has_known_error_counts_and_weights():
    trainer = run_trainer(XOR, 14)
    history = decode_history(trainer.encode_history())
    assert (list(history.error_counts[:3]), list(history.error_counts[11:])) == ([1, 2, 2], [4, 4, 4])
    assert trainer.correction_count == 36
    assert [history.weights[epoch][1] for epoch in (1, 10, 11, 14)] == [
        make_weights(0.4, 0.2, -0.2),
        make_weights(-0.1, 0, 0),
        make_weights(-0.1, 0, 0.1),
        make_weights(-0.1, 0, 0.1),
    ]


def test_sonar_converges_in_known_epoch_with_compact_replayable_history():
    problem = load_sonar_problem()
    trainer = run_trainer(problem, 1_000_000)
    history_blob = trainer.encode_history()
    assert (trainer.epoch, trainer.correction_count, trainer.linear_weights.bias) == (275_227, 2_729_231, 219)
    assert [str(weight) for weight in trainer.linear_weights.weights[:3]] == ["-385.111", "-66.4744", "727.4985"]
    assert len(zstd.compress(history_blob)) < 2_500_000
    assert replay_perceptron(problem, trainer.build_result("error_free_epoch"), history_blob).verdict == "identical"


@settings(max_examples=40)
@given(generate_problems(magnitudes=[1, 3]))
def test_cycle_is_reported_once_first_period_completes(problem):
    trainer, cycle = Trainer(problem), train_reference(problem, 30).cycle
    for epoch in range(1, 31):
        trainer.run_epochs(epoch)
        assert trainer.cycle == (cycle if cycle and epoch >= cycle.first_epoch + cycle.period - 1 else None)


def test_checksum_collision_is_not_reported_as_cycle(monkeypatch):
    monkeypatch.setattr(history_recorder, "_CHECKSUM_BASE", 0)
    monkeypatch.setattr(history_recorder, "_MAX_STORED_TOTALS", 0)
    problems = [make_random_problem(8, 2, 4, seed=seed, noise=0.4) for seed in range(12)]
    cycles = [train_reference(problem, 70).cycle for problem in problems]
    assert [run_trainer(problem, 70).cycle for problem in problems] == cycles
    assert None in cycles
    assert max(cycle.period for cycle in cycles if cycle) > 2


def test_record_is_independent_of_batch_boundaries(monkeypatch):
    monkeypatch.setattr(history_recorder, "_MAX_STORED_TOTALS", 0)
    problem = make_random_problem(20, 3, 1000, noise=0.4)
    continuous, incremental = run_trainer(problem, 301), Trainer(problem)
    for epoch in [*range(1, 40), 64, 65, 200, 301]:
        while incremental.epoch < epoch:
            incremental.run_epochs(epoch)
    assert continuous.build_result("manual_stop") == incremental.build_result("manual_stop")
    assert continuous.encode_history() == incremental.encode_history()
    assert [epoch for epoch, _ in decode_history(continuous.encode_history()).weights] == [*range(0, 301, 32), 301]


def test_trailing_zeros_do_not_change_fingerprint():
    padded = copy.replace(XOR, features=[make_column([0, 0, 1000, 1000], 3), XOR.features[1]])
    assert run_trainer(padded, 20).build_result("manual_stop") == run_trainer(XOR, 20).build_result("manual_stop")


@pytest.mark.parametrize(("problem", "last_epoch", "expected_epoch"), [(AND, 10, 3), (XOR, 5, 5)])
def test_no_epoch_runs_after_convergence_or_last_epoch(problem, last_epoch, expected_epoch):
    trainer = run_trainer(problem, last_epoch)
    trainer.run_epochs(last_epoch)
    assert trainer.epoch == expected_epoch


def test_empty_table_converges_in_first_epoch(forced_loop):
    trainer = run_trainer(make_problem([make_column([])], []), 5)
    assert (trainer.epoch, trainer.is_error_free) == (1, True)


def test_random_initial_weights_follow_documented_stream():
    draws = np.random.PCG64([7, 3]).random_raw(3).tolist()
    assert draw_initial_weights(7, 2) == make_weights(*[(draw % 1001 - 500) / 1000 for draw in draws])


@pytest.mark.parametrize(
    ("overrides", "expected_message", "expected_parameter"),
    [
        ({"initial_weights": make_weights(1, 0)}, "got 1 for 2 features", "initial_weights"),
        ({"learning_rate": Decimal(0)}, "above zero", "learning_rate"),
        ({"y_true": np.array([0, 1, 2, 0])}, "0 or 1, got 2", None),
        ({"y_true": np.array([0, 1])}, "4 values for 2 labels", None),
        ({"row_order": np.array([0, 1, 1, 2])}, "permutation", None),
        ({"row_order": np.array([0, 1, 2, 4])}, "permutation", None),
    ],
)
def test_invalid_problem_is_rejected(overrides, expected_message, expected_parameter):
    with pytest.raises(InputError, match=expected_message) as exc_info:
        copy.replace(XOR, **overrides)
    assert exc_info.value.parameter == expected_parameter
