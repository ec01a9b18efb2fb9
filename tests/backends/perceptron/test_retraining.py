import copy
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings

from ledger.backends.perceptron import history_recorder
from ledger.backends.perceptron.retraining import (
    WorksheetRow,
    compute_weights_by_epoch,
    iter_worksheet_rows,
    replay_perceptron,
)
from ledger.errors import InputError
from ledger.schema.training_metadata import Cycle
from tests.backends.perceptron.factories import (
    AND,
    XOR,
    generate_problems,
    make_column,
    make_random_problem,
    make_weights,
    run_trainer,
)
from tests.backends.perceptron.reference import compute_dot_product, to_fraction_rows, to_fractions, train_reference


def record_run(problem, max_epochs, **overrides):
    """Return a run's result, with `overrides` applied, and its history blob."""
    trainer = run_trainer(problem, max_epochs)
    result = trainer.build_result("error_free_epoch" if trainer.is_error_free else "manual_stop")
    return copy.replace(result, **overrides), trainer.encode_history()


def compute_reference_weights(problem, last_epoch):
    """Return the weights after epochs 0 to `last_epoch`. They stay constant after an error-free epoch."""
    weights_by_epoch = train_reference(problem, last_epoch).weights_by_epoch
    return weights_by_epoch + weights_by_epoch[-1:] * (last_epoch + 1 - len(weights_by_epoch))


@pytest.mark.parametrize(("problem", "epoch_count"), [(AND, 3), (XOR, 14), (XOR, 0)])
def test_unmodified_record_replays_identically(forced_loop, problem, epoch_count):
    reported_epochs = []
    comparison = replay_perceptron(problem, *record_run(problem, epoch_count), on_progress=reported_epochs.append)
    assert (comparison.verdict, comparison.epochs_compared) == ("identical", epoch_count)
    assert max(reported_epochs, default=0) == epoch_count


@pytest.mark.parametrize(
    ("overrides", "expected_detail"),
    [
        ({"errors": 1}, "The number of errors in the last epoch is 1 in the record, but 4 in the replay."),
        ({"corrections": 35}, "The number of corrections is 35 in the record, but 36 in the replay."),
        ({"cycle": None}, "The cycle is absent in the record, but of period 1 from epoch 12 in the replay."),
        ({"cycle": Cycle(11, 1)}, "from epoch 11 in the record"),
        ({"bias": Decimal(1)}, "At the end, the bias is 1 in the record, but 0.1 in the replay."),
        ({"weights": (Decimal("-0.1"),)}, "At the end, weight 2 is absent in the record, but 0 in the replay."),
        ({"weights": None}, "no final weights"),
        ({"fingerprint": "00"}, "The fingerprint is 00 in the record"),
        ({"basis": "declared"}, "is declared in the record, but observed"),
        ({"epoch": 13}, "The record ends at epoch 13, but its history at epoch 14."),
        ({"reason": "error_free_epoch"}, "error_free_epoch, but the number of errors in epoch 14 is 4."),
        ({"reason": "converged"}, "stop reason is converged"),
    ],
)
def test_modified_result_is_reported_with_both_values(overrides, expected_detail):
    comparison = replay_perceptron(XOR, *record_run(XOR, 14, **overrides))
    assert comparison.verdict == "differs"
    assert expected_detail in comparison.detail


def test_convergence_recorded_as_manual_stop_differs():
    assert "errors in epoch 3 is 0" in replay_perceptron(AND, *record_run(AND, 3, reason="manual_stop")).detail


def test_record_that_continues_after_error_free_epoch_differs():
    trainer = run_trainer(AND, 3)
    trainer.recorder.append_batch(next(trainer._runner.iter_batches(trainer.recorder.totals, 1)))
    comparison = replay_perceptron(AND, trainer.build_result("error_free_epoch"), trainer.encode_history())
    assert (comparison.verdict, comparison.first_different_epoch) == ("differs", 4)


def test_any_corrupt_history_byte_differs():
    result, history_blob = record_run(XOR, 4)
    for offset in range(len(history_blob)):
        corrupt_blob = bytearray(history_blob)
        corrupt_blob[offset] ^= 1
        assert replay_perceptron(XOR, result, bytes(corrupt_blob)).verdict == "differs"


@pytest.mark.parametrize(
    ("overrides", "expected_detail"),
    [
        ({"learning_rate": Decimal(1)}, "The learning rate is 0.1 in the history, but 1 in the replay."),
        (
            {"initial_weights": make_weights(0.5, 0, -0.1)},
            "At the start, weight 2 is 0.3 in the history, but 0 in the replay.",
        ),
        (
            {"features": [make_column([0, 0, 10, 11], 1), XOR.features[1]]},
            "After epoch 1, weight 1 is 0.4 in the history, but 0.39 in the replay.",
        ),
        ({"y_true": AND.y_true}, "The number of errors in epoch 1 is 1 in the record, but 2 in the replay."),
    ],
)
def test_modified_problem_is_reported_by_first_difference(overrides, expected_detail):
    assert replay_perceptron(copy.replace(XOR, **overrides), *record_run(XOR, 14)).detail == expected_detail


def test_first_different_epoch_is_located_between_snapshots(monkeypatch):
    monkeypatch.setattr(history_recorder, "_MAX_STORED_TOTALS", 0)
    problem = make_random_problem(20, 3, 1000, noise=0.4)
    record, original_weights = record_run(problem, 200), train_reference(problem, 200).weights_by_epoch
    tested_epochs = set()
    for row_index in range(8):
        values = problem.features[0].scaled_values + (np.arange(20) == row_index)
        modified_problem = copy.replace(problem, features=[make_column(values.tolist(), 3), *problem.features[1:]])
        modified_weights = train_reference(modified_problem, 20).weights_by_epoch
        expected = next((epoch for epoch in range(21) if original_weights[epoch] != modified_weights[epoch]), None)
        if expected:
            assert replay_perceptron(modified_problem, *record).first_different_epoch == expected
            tested_epochs.add(expected)
    assert len(tested_epochs) > 1


def test_zero_sum_predicts_negative():
    expected = WorksheetRow(2, 1, Decimal(0), 0, 1, 1, make_weights(0.4, 0.3, -0.1))
    assert list(iter_worksheet_rows(XOR, [2]))[1] == expected


def test_worksheet_supports_large_epoch_number():
    steps = [(step.epoch, step.error) for step in iter_worksheet_rows(XOR, [200_000])]
    assert steps == [(200_000, error) for error in (-1, 1, 1, -1)]


@settings(max_examples=50)
@given(generate_problems())
def test_weights_by_epoch_match_reference(problem):
    expected = compute_reference_weights(problem, 5)
    for epochs in (range(1, 6), [5, 0]):
        actual = [
            (epoch, to_fractions(weights)) for epoch, weights in compute_weights_by_epoch(problem, epochs).items()
        ]
        assert actual == [(epoch, expected[epoch]) for epoch in sorted(epochs)]


@settings(max_examples=50)
@given(generate_problems())
def test_worksheet_matches_reference(problem):
    expected, rows = compute_reference_weights(problem, 5), to_fraction_rows(problem.features)
    steps = list(iter_worksheet_rows(problem, [2, 5]))
    for epoch, epoch_steps in ((2, steps[: len(rows)]), (5, steps[len(rows) :])):
        weights = expected[epoch - 1]
        for step in epoch_steps:
            assert step.epoch == epoch
            assert Fraction(step.weighted_sum) == compute_dot_product(weights, rows[step.row_index])
            assert step.error == problem.y_true[step.row_index] - (step.weighted_sum > 0)
            assert step.error == step.y_true - step.prediction
            weights = to_fractions(step.linear_weights)
        assert weights == expected[epoch]


def test_worksheet_rejects_epoch_zero():
    with pytest.raises(InputError, match="1 or greater, got 0") as exc_info:
        list(iter_worksheet_rows(XOR, [0]))
    assert exc_info.value.parameter == "epochs"
