import numpy as np
import pytest

from ledger.metrics.drift import compute_drift
from tests.metrics.table_factories import make_number_column, make_table, make_text_column


def compute_psi(training_column, test_column):
    (result,) = compute_drift(make_table(training_column), make_table(test_column))
    assert type(result.psi) is float
    assert np.isfinite(result.psi)
    return result.psi


def draw_normal(row_count, mean=0, seed=0):
    return (np.random.default_rng(seed).normal(mean, 1, row_count) * 10**6).astype(np.int64)


def test_large_sample_matches_textbook_psi():
    training, test = draw_normal(20_000), draw_normal(20_000, 0.5, seed=1)
    edges = [-np.inf, *np.quantile(training, np.arange(1, 10) / 10), np.inf]
    expected, actual = (np.histogram(values, edges)[0] / 20_000 for values in (training, test))
    textbook = np.sum((actual - expected) * np.log(actual / expected))
    assert compute_psi(make_number_column(training, 6), make_number_column(test * 100, 8)) == pytest.approx(
        textbook, rel=0.002
    )


@pytest.mark.parametrize("training_row_count", [12, 100, 5000])
@pytest.mark.parametrize("row_count", [1, 10, 30, 100, 300])
def test_small_sample_of_same_population_is_not_drift(training_row_count, row_count):
    rng = np.random.default_rng(row_count)
    for seed in range(40):
        assert (
            compute_psi(
                make_number_column(draw_normal(training_row_count, seed=seed)),
                make_number_column(draw_normal(row_count, seed=seed + 99)),
            )
            < 0.2
        )
        training, test = (make_text_column(rng.zipf(1.5, size).astype(str)) for size in (training_row_count, row_count))
        assert compute_psi(training, test) < 0.2


def test_small_sample_of_shifted_population_is_drift():
    assert compute_psi(make_number_column(draw_normal(1000)), make_number_column(draw_normal(30, 2, seed=1))) > 0.2


@pytest.mark.parametrize("common_value", [0, 1])
def test_growth_of_rare_value_in_nearly_constant_column_is_drift(common_value):
    training, test = (
        np.where(np.arange(1000) < rare_count, 1 - common_value, common_value).astype(np.int8)
        for rare_count in (20, 400)
    )
    assert compute_psi(make_number_column(training), make_number_column(test)) > 1
    assert compute_psi(make_number_column(training), make_number_column(training)) == 0


def test_change_in_missing_cells_is_drift():
    zeros = np.zeros(500, int)
    all_missing = make_number_column(zeros, missing_mask=np.ones(500, bool))
    assert (
        min(compute_psi(make_number_column(zeros), all_missing), compute_psi(all_missing, make_number_column(zeros)))
        > 1
    )
    assert compute_psi(all_missing, all_missing) == 0


def test_categories_match_by_key_and_unseen_ones_are_drift():
    training = make_text_column(["a"] * 300 + ["b"] * 100)
    assert compute_psi(training, make_text_column(["B"] * 100 + ["A"] * 300)) == 0
    assert compute_psi(training, make_text_column(["a"] * 300 + ["new"] * 100)) > 1
