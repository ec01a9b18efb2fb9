from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ledger.backends.perceptron.scoring import compute_sums, predict_positive
from ledger.core.vectors import ExactVector
from ledger.errors import InputError
from tests.backends.perceptron.factories import (
    generate_decimals,
    generate_problems,
    make_column,
    make_random_problem,
    make_weights,
)
from tests.backends.perceptron.reference import compute_dot_product, to_fraction_rows, to_fractions


@settings(max_examples=100)
@given(generate_problems(), st.data())
def test_sums_and_predictions_match_reference_including_threshold_ties(problem, data):
    features, weights = problem.features, problem.initial_weights
    expected_sums = [compute_dot_product(to_fractions(weights), row) for row in to_fraction_rows(features)]
    sums = compute_sums(features, weights)
    assert [Fraction(sums.get_decimal(index)) for index in range(len(sums))] == expected_sums
    for threshold in (Decimal(0), sums.get_decimal(0), data.draw(generate_decimals())):
        expected_predictions = [row_sum > Fraction(threshold) for row_sum in expected_sums]
        assert predict_positive(features, weights, threshold).tolist() == expected_predictions


@pytest.mark.parametrize(("magnitude", "dtype"), [(1000, np.int64), (2**63 - 1, object)])
def test_multiple_chunks_match_python_ints(magnitude, dtype):
    features = make_random_problem(70_001, 3, magnitude, decimal_places=0).features
    weights, bias = [123_456_789_012_345, -7, -(10**14)], -5
    terms = (feature.scaled_values.astype(object) * weight for feature, weight in zip(features, weights, strict=True))
    expected, linear_weights = sum(terms) + bias, make_weights(*weights, bias)
    sums = compute_sums(features, linear_weights)
    assert (sums.scaled_values.dtype, sums.scaled_values.tolist()) == (dtype, expected.tolist())
    assert (predict_positive(features, linear_weights, Decimal(expected[-1])) == (expected > expected[-1])).all()


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize("weight", [-3, -(10**20)])
def test_integer_extremes_do_not_overflow(dtype, weight):
    extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    sums = compute_sums([ExactVector(np.array(extremes, dtype), 0)], make_weights(weight, 1))
    assert sums.scaled_values.tolist() == [weight * value + 1 for value in extremes]


def test_empty_table_gives_empty_results():
    features, weights = [make_column([])], make_weights(1, "1e30")
    assert len(compute_sums(features, weights)) == len(predict_positive(features, weights, Decimal(0))) == 0


def test_weight_count_mismatch_is_rejected():
    with pytest.raises(InputError, match="2 weights"):
        compute_sums([make_column([1])], make_weights(1, 2, 3))
