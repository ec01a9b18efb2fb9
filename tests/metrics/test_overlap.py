import numpy as np
import pandas as pd
import pytest

from ledger.core.vectors import FloatVector
from ledger.metrics.overlap import compute_overlap
from ledger.tables.table import NumberColumn
from tests.metrics.table_factories import make_number_column, make_table, make_text_column
from tests.support.public_data import require_public_file


def make_matrix_table(matrix):
    return make_table(*map(make_number_column, matrix.T))


def generate_matrix(row_count, column_count=5, seed=0):
    return np.random.default_rng(seed).integers(-(10**5), 10**5, (row_count, column_count))


def test_ids_decide_overlap_and_blank_ids_never_match():
    training = make_table(make_number_column([1, 2, 3]), ids=make_text_column(["007", "", "b"]))
    test = make_table(make_number_column([1, 2, 9, 9]), ids=make_text_column(["7", "", "b", "b"]))
    overlap = compute_overlap(training, test)
    assert (overlap.method, overlap.rows) == ("id", 2)
    assert compute_overlap(training.take(np.arange(2)), test).rows == 0
    assert compute_overlap(training, make_table(make_number_column([1]))).method == "values"


@pytest.mark.parametrize(("row_count", "column_count"), [(6, 2), (40, 1), (3000, 20)])
def test_reordered_training_table_is_all_overlap(row_count, column_count):
    matrix = generate_matrix(row_count, column_count)
    assert compute_overlap(make_matrix_table(matrix), make_matrix_table(matrix[::-1])).rows == row_count


@pytest.mark.parametrize("copy_count", [1, 3])
def test_single_leaked_row_is_detected_in_oversampled_training(copy_count):
    training = generate_matrix(1000)
    test = np.vstack([generate_matrix(300, seed=1), training[:1]])
    assert compute_overlap(make_matrix_table(np.tile(training, (copy_count, 1))), make_matrix_table(test)).rows == 1


@pytest.mark.parametrize(("column_count", "flip_rate"), [(2, 0.5), (10, 0.5), (18, 0.5), (40, 0.02)])
def test_coincidental_matches_of_binary_features_are_not_overlap(column_count, flip_rate):
    rng, match_count = np.random.default_rng(1), 0
    for _ in range(20):
        matrix = (rng.integers(0, 2, (1500, 1)) ^ (rng.random((1500, column_count)) < flip_rate)).astype(np.int8)
        overlap = compute_overlap(make_matrix_table(matrix[:1000]), make_matrix_table(matrix[1000:]))
        assert overlap.rows == 0
        match_count += overlap.matches
    assert match_count


def test_exhaustive_truth_table_has_matches_but_no_overlap():
    truth_table = make_matrix_table(np.array([[0, 0], [0, 1], [1, 0], [1, 1]]))
    assert (compute_overlap(truth_table, truth_table).rows, compute_overlap(truth_table, truth_table).matches) == (0, 4)


def test_categorical_rows_overlap_only_when_reused():
    frame = pd.read_csv(require_public_file("data/Telco-Customer-Churn.csv"), dtype=str)
    frame = frame.drop(axis="columns", labels=["customerID", "MonthlyCharges", "TotalCharges", "Churn"])
    full_table = make_table(*(make_text_column(frame[name].tolist()) for name in frame))
    training = full_table.take(np.arange(5000))
    disjoint_overlap = compute_overlap(training, full_table.take(np.arange(5000, 7000)))
    assert disjoint_overlap.rows == 0
    assert disjoint_overlap.matches == pytest.approx(disjoint_overlap.expected_by_chance, rel=0.25)
    assert compute_overlap(training, training).rows == 5000
    assert compute_overlap(training, full_table.take(np.arange(4000, 7000))).rows == pytest.approx(1000, rel=0.1)


@pytest.mark.parametrize(
    "equivalent_column",
    [
        make_number_column([-1500, 0, 2501], 3),
        make_number_column(np.array([-15 * 10**29, 0, 1], object), 30),
        NumberColumn("x", FloatVector(np.array([-1.5, -0.0, 2.51]))),
    ],
)
def test_values_match_across_representations(equivalent_column):
    training = make_table(make_number_column(np.array([25, 0, -15], np.int8), 1), make_text_column(["c", "B", "a"]))
    assert compute_overlap(training, make_table(equivalent_column, make_text_column(["A", "b", "c"]))).matches == 2


def test_missing_cell_does_not_match_zero():
    missing_cell = make_table(make_number_column([0], missing_mask=np.array([True])))
    assert (
        compute_overlap(missing_cell, make_table(make_number_column([0]))).matches,
        compute_overlap(missing_cell, missing_cell).matches,
    ) == (0, 1)


def test_sign_and_column_order_distinguish_rows():
    def make_float_table(matrix):
        return make_table(*(NumberColumn("x", FloatVector(column / 4)) for column in matrix.T))

    matrix = abs(generate_matrix(2000, 2)) + 1
    assert (
        compute_overlap(make_float_table(matrix), make_float_table(np.vstack([-matrix, matrix[:, ::-1]]))).matches == 0
    )
