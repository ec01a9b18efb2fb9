import copy
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from scipy.optimize import linprog
from sklearn.svm import SVC

from ledger.backends.perceptron.diagnostics.diagnosis import compute_diagnosis
from ledger.errors import RuleError
from ledger.schema.metrics import NearbyStop
from ledger.schema.training_metadata import TrainingResult
from tests.backends.perceptron.factories import (
    AND,
    OR,
    XOR,
    generate_problems,
    load_insurance_problem,
    load_sonar_problem,
    make_column,
    make_problem,
    make_random_problem,
    run_trainer,
)
from tests.backends.perceptron.reference import compute_dot_product, to_fraction_rows, to_fractions, train_reference


def train_and_diagnose(problem, max_epochs, **options):
    row_numbers = np.arange(1, len(problem.y_true) + 1)
    result = run_trainer(problem, max_epochs).build_result("manual_stop")
    return compute_diagnosis(problem, row_numbers, result, **options)


def predict_rows(problem, weights):
    return np.array([compute_dot_product(weights, row) > 0 for row in to_fraction_rows(problem.features)])


def is_separated_by(problem, linear_weights):
    return (predict_rows(problem, to_fractions(linear_weights)) == problem.y_true).all()


def is_separable(problem, row_numbers):
    """Solve the textbook feasibility program for `row_numbers`. The product solves a different program."""
    row_indices = np.array(row_numbers) - 1
    X = np.array(to_fraction_rows(problem.features), float)[row_indices]
    signed_rows = X / np.maximum(np.abs(X).max(axis=0), 1) * (2 * problem.y_true[row_indices, np.newaxis] - 1)
    return linprog(np.zeros(X.shape[1]), A_ub=-signed_rows, b_ub=-np.ones(len(X)), bounds=(None, None)).success


@pytest.mark.parametrize(("problem", "closest_rows"), [(AND, (3, 4)), (OR, (1, 3))])
def test_separable_gate_has_known_diagnosis(problem, closest_rows):
    diagnosis = train_and_diagnose(problem, 10)
    assert (diagnosis.separable, diagnosis.closest_rows, diagnosis.errors) == (True, closest_rows, 0)
    assert diagnosis.margin == pytest.approx(0.1 / 0.13**0.5)
    assert diagnosis.best_margin == pytest.approx(2**0.5 / 4)
    assert (diagnosis.best_epoch, diagnosis.best_epoch_errors, diagnosis.epochs_searched) == (2, 0, 3)
    assert [stop.epoch for stop in diagnosis.nearby_stops] == [1, 2]


def test_xor_certificate_contains_all_four_rows():
    diagnosis = compute_diagnosis(XOR, np.array([2, 5, 7, 9]), run_trainer(XOR, 11).build_result("manual_stop"))
    assert (diagnosis.separable, diagnosis.certificate_rows, diagnosis.best_margin) == (False, (2, 5, 7, 9), None)
    assert (diagnosis.margin, diagnosis.closest_rows) == (-1, (7, 9))
    assert NearbyStop(epoch=10, decisions_changed=2, errors=2) in diagnosis.nearby_stops


def test_xor_and_xnor_are_the_only_inseparable_gates():
    label_vectors = list(product((0, 1), repeat=4))
    results = [train_and_diagnose(copy.replace(XOR, y_true=np.array(labels)), 0).separable for labels in label_vectors]
    assert results == [labels not in ((0, 1, 1, 0), (1, 0, 0, 1)) for labels in label_vectors]


def test_sonar_is_diagnosed_separable_before_convergence():
    problem = load_sonar_problem()
    diagnosis = train_and_diagnose(problem, 1000)
    assert diagnosis.separable
    assert is_separated_by(problem, diagnosis.separating_hyperplane)
    assert diagnosis.margin < 0 < diagnosis.best_margin
    assert diagnosis.epochs_searched == 1000


def test_insurance_table_has_minimal_inseparability_certificate():
    problem = load_insurance_problem()
    diagnosis = train_and_diagnose(problem, 5)
    assert diagnosis.separable is False
    assert len(diagnosis.certificate_rows) <= len(problem.features) + 2
    assert not is_separable(problem, diagnosis.certificate_rows)
    assert is_separable(problem, diagnosis.certificate_rows[1:])


def test_first_200_insurance_rows_are_separable():
    problem = load_insurance_problem(200)
    diagnosis = train_and_diagnose(problem, 5)
    assert is_separated_by(problem, diagnosis.separating_hyperplane)
    assert diagnosis.best_margin > 0


def test_best_margin_matches_hard_margin_svm():
    problem = make_random_problem(150, 4, 1000, noise=0)
    X = np.array(to_fraction_rows(problem.features), float)[:, :-1]
    svm = SVC(kernel="linear", C=1e9, tol=1e-7).fit(X, problem.y_true)
    assert train_and_diagnose(problem, 1).best_margin == pytest.approx(1 / np.linalg.norm(svm.coef_), rel=1e-3)


def test_certificate_contains_single_mislabelled_row():
    problem = make_random_problem(50_000, 5, 1000, noise=0)
    assert train_and_diagnose(problem, 1).separable
    problem.y_true[31_234] ^= 1
    assert 31_235 in train_and_diagnose(problem, 1).certificate_rows


def test_margin_below_float_precision_is_undecided():
    diagnosis = train_and_diagnose(make_problem([make_column([0, 10**30, 10**30 + 1, 2 * 10**30])], [0, 0, 1, 1]), 1)
    assert (diagnosis.separable, diagnosis.undecided, diagnosis.certificate_rows) == (None, "not_confirmed", ())


def test_large_offset_does_not_affect_margin():
    diagnosis = train_and_diagnose(make_problem([make_column([10**30, 10**30 + 1, 10**30 + 3])], [0, 0, 1]), 1)
    assert (diagnosis.separable, diagnosis.best_margin) == (True, pytest.approx(1))


def test_zero_time_limit_leaves_separability_undecided():
    diagnosis = train_and_diagnose(XOR, 5, time_limit=0)
    assert (diagnosis.separable, diagnosis.undecided) == (None, "time_limit")
    assert diagnosis.epochs_searched >= diagnosis.best_epoch >= 1


def test_zero_weights_have_no_margin_or_closest_rows():
    diagnosis = train_and_diagnose(make_problem(XOR.features, XOR.y_true), 0)
    assert (diagnosis.margin, diagnosis.closest_rows, diagnosis.errors) == (None, (), 2)


def test_closest_rows_are_limited_to_twenty():
    problem = make_problem([make_column([1, -1] * 30)], [1, 0] * 30)
    assert train_and_diagnose(problem, 5).closest_rows == tuple(range(2, 41, 2))


def test_run_without_weights_is_rejected():
    with pytest.raises(RuleError, match="no final weights"):
        compute_diagnosis(XOR, np.arange(4), TrainingResult(reason="abandoned", basis="unknown"))


@settings(max_examples=60)
@given(generate_problems())
def test_diagnosis_matches_reference(problem):
    diagnosis, expected = train_and_diagnose(problem, 6), train_reference(problem, 8)
    stop_epoch = min(6, len(expected.error_counts))
    predictions = [predict_rows(problem, weights) for weights in expected.weights_by_epoch]
    error_counts = [int((epoch_predictions != problem.y_true).sum()) for epoch_predictions in predictions]
    assert diagnosis.errors == error_counts[stop_epoch]
    best_epoch = min(range(1, stop_epoch + 1), key=error_counts.__getitem__)
    assert (diagnosis.best_epoch, diagnosis.best_epoch_errors) == (best_epoch, error_counts[best_epoch])
    assert diagnosis.epochs_searched == stop_epoch
    for stop in diagnosis.nearby_stops:
        epoch = min(stop.epoch, len(expected.error_counts))
        assert stop.errors == error_counts[epoch]
        assert stop.decisions_changed == (predictions[epoch] != predictions[stop_epoch]).sum()
    final_weights = expected.weights_by_epoch[stop_epoch]
    distances = [abs(compute_dot_product(final_weights, row)) for row in to_fraction_rows(problem.features)]
    assert all(distances[row_number - 1] == min(distances) for row_number in diagnosis.closest_rows)
    if diagnosis.separable:
        assert is_separated_by(problem, diagnosis.separating_hyperplane)
    else:
        assert min(error_counts) > 0 or diagnosis.undecided
