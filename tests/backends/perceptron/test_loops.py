"""Both training loops and every fallback between them, against the reference and the documented byte format."""

import copy
import hashlib
import json
from decimal import Decimal
from fractions import Fraction
from itertools import count

import numpy as np
import pytest
from hypothesis import given, settings

from ledger.backends.perceptron.history import decode_history
from ledger.backends.perceptron.jit.compiled_loop import CompiledLoop
from ledger.backends.perceptron.problem import IntegerProblem
from ledger.backends.perceptron.python_loop import PythonLoop
from ledger.core.vectors import ExactVector
from tests.backends.perceptron.factories import (
    generate_problems,
    make_column,
    make_problem,
    make_random_problem,
    make_weights,
    run_trainer,
)
from tests.backends.perceptron.reference import to_fraction_rows, to_fractions, train_reference


def format_header_decimal(value):
    digits = f"{value:f}"
    return "0" if not value else digits.rstrip("0").rstrip(".") if "." in digits else digits


def compute_documented_digests(problem, reference_run):
    """Return the fingerprint and the checksums that docs/blobs.md defines, from `reference_run` alone."""
    scales = [
        next(scale for scale in count() if all(value * 10**scale % 1 == 0 for value in column))
        for column in zip(*to_fraction_rows(problem.features), strict=True)
    ]
    header = {
        "learning_rate": format_header_decimal(problem.learning_rate),
        "places": scales,
        "start": list(map(format_header_decimal, (*problem.initial_weights.weights, problem.initial_weights.bias))),
    }
    message = f"trainledger perceptron history 1\n{json.dumps(header, separators=(',', ':'))}\n".encode()
    initial_weights, *weights_by_epoch = reference_run.weights_by_epoch
    checksums = []
    for error_count, weights in zip(reference_run.error_counts, weights_by_epoch, strict=True):
        totals = [
            int((weight - initial_weight) / Fraction(problem.learning_rate) * 10**scale)
            for weight, initial_weight, scale in zip(weights, initial_weights, scales, strict=True)
        ]
        word_count = next(
            size
            for size in count(1)
            if all(-(2 ** (64 * size - 1)) <= total < 2 ** (64 * size - 1) for total in totals)
        )
        words = [total >> 64 * index & (2**64 - 1) for total in totals for index in range(word_count)]
        message += b"".join(word.to_bytes(8, "little") for word in [error_count, word_count, *words])
        polynomial = sum(word * pow(0x9E3779B97F4A7C15, exponent, 2**64) for exponent, word in enumerate(words, 1))
        checksums.append(polynomial % 2**64 >> 32)
    return hashlib.sha256(message).hexdigest(), checksums


def assert_matches_reference(problem, max_epochs):
    trainer, expected = run_trainer(problem, max_epochs), train_reference(problem, max_epochs)
    history, fingerprint = decode_history(trainer.encode_history()), trainer.build_result("manual_stop").fingerprint
    assert list(history.error_counts) == expected.error_counts
    assert [to_fractions(weights) for _, weights in history.weights] == expected.weights_by_epoch
    assert (trainer.cycle, trainer.correction_count) == (expected.cycle, sum(expected.error_counts))
    assert (fingerprint, list(history.checksums)) == compute_documented_digests(problem, expected)


def assert_loops_match(problem, max_epochs, totals=None):
    """Compare the loops on a table too large for Fractions, with no fallback, and return the final totals."""
    integer_problem = IntegerProblem(problem)
    compiled_loop, totals = CompiledLoop(integer_problem), totals or [0] * integer_problem.column_count
    expected = PythonLoop(integer_problem).run_batch(totals, max_epochs)
    for error_count, expected_totals in zip(expected.error_counts, expected.totals.tolist(), strict=True):
        batch = compiled_loop.run_batch(totals, 1)
        assert (batch.error_counts.tolist(), batch.totals.tolist()) == ([error_count], [expected_totals])
        totals = expected_totals
    return totals


@settings(max_examples=80)
@given(generate_problems())
def test_small_problem_matches_reference(forced_loop, problem):
    assert_matches_reference(problem, 12)


@pytest.mark.parametrize("magnitude", [1, 30_000, 2 * 10**9, 10**15, 2**63 - 1])
@pytest.mark.parametrize("feature_count", [20, 150])
def test_many_corrections_accumulate_no_rounding_error(magnitude, feature_count):
    problem = make_random_problem(1000, feature_count, magnitude, noise=0.3)
    assert_loops_match(copy.replace(problem, row_order=np.random.default_rng(0).permutation(1000)), 3)


@pytest.mark.parametrize("magnitude", [1, 1000, 10**11])
def test_pipelined_sweep_matches_python_loop_on_ties(magnitude):
    """Short noisy rows select the pipelined sweep. A tie among large values makes it fall back to branching."""
    problem = make_random_problem(6000, 5, magnitude, noise=0.3)
    for feature in problem.features:
        feature.scaled_values[2500:2520] = 0
    assert_loops_match(copy.replace(problem, initial_weights=make_weights(0.5, -0.3, 0, 0.1, -7, 0)), 3)


@pytest.mark.parametrize("item_bits", [7, 15, 23, 31, 38, 53])
@pytest.mark.parametrize("feature_count", [8, 45])
def test_pipelined_sweep_matches_python_loop_at_limits_of_each_item_size(item_bits, feature_count):
    """One vector of lanes holds the extremes of its item size, and the padded last vector has the next size."""
    problem = make_random_problem(2500, feature_count, max(1, 2 ** (item_bits - 8) - 1), noise=0.3)
    rng = np.random.default_rng(item_bits)
    for feature in problem.features[:8]:
        feature.scaled_values[:] = rng.integers(1 - 2**item_bits, 2**item_bits, 2500)
        feature.scaled_values[::7] = rng.choice([1 - 2**item_bits, 2**item_bits - 1], 358)
    for feature in problem.features:
        feature.scaled_values[1700:1703] = 0
    assert_loops_match(copy.replace(problem, row_order=np.roll(np.arange(2500), 9)), 2)


def test_loops_match_on_strided_and_byte_swapped_columns():
    problem = make_random_problem(500, 2, 1000, noise=0.3)
    first, second = (feature.scaled_values for feature in problem.features)
    columns = [np.repeat(first * 12, 2).astype(np.int16)[::2], (second * 6).astype(">i4")]
    assert_loops_match(copy.replace(problem, features=[ExactVector(values, 0) for values in columns]), 2)


def test_loops_match_on_columns_with_common_factors():
    problem = make_random_problem(2000, 4, 300, noise=0.3)
    columns = [
        [value * factor for value in feature.scaled_values.tolist()]
        for feature, factor in zip(problem.features, [734_121, 10**18 + 9, 6, 1], strict=True)
    ]
    columns[2][-1] += 3
    assert_loops_match(copy.replace(problem, features=[make_column(values, 9) for values in columns]), 3)


@pytest.mark.parametrize("decimal_places", [0, 30])
def test_ties_among_large_values_are_resolved_exactly(decimal_places):
    """The last row removes the columns' common factor. With 30 decimal places, a near tie exceeds 64 bits."""
    rng = np.random.default_rng(0)
    amounts = rng.integers(-3, 4, (4, 6000)) * (9 * 10**10 + 7)
    amounts[:, -1] = 1
    features = [*map(make_column, amounts.tolist()), make_column([0] * 5999 + [1], decimal_places)]
    assert_loops_match(make_problem(features, rng.integers(0, 2, 6000)), 2)


def test_loops_match_on_indicators_and_large_amounts_of_mixed_scale():
    rng = np.random.default_rng(0)
    features = [make_column(rng.integers(0, 2, 1500).tolist()) for _ in range(90)]
    for magnitude, decimal_places in [(10**12, 2), (10**9, 0), (10**6, 4), (20_000, 1)] * 5:
        amounts = rng.integers(0, magnitude, 1500) * (rng.random(1500) < 0.05)
        features.append(make_column(amounts.tolist(), decimal_places))
    assert_loops_match(make_problem(features, rng.integers(0, 2, 1500)), 3)


@pytest.mark.parametrize("decimal_places", [9, 15, 18, 24])
def test_near_ties_among_rounded_thirds_are_resolved_by_last_digit(decimal_places):
    rng = np.random.default_rng(decimal_places)
    thirds = [round(Fraction(numerator * 10**decimal_places, 3)) for numerator in range(-3, 4)]
    features = [make_column([thirds[index] for index in rng.integers(0, 7, 500)], decimal_places) for _ in range(3)]
    assert_loops_match(make_problem(features, rng.integers(0, 2, 500)), 4)


@pytest.mark.parametrize(("magnitude", "boundary"), [(2**31 - 1, 2**53), (10**15, 2**63), (2**80, 2**90)])
def test_totals_stay_exact_across_word_size_boundary(magnitude, boundary):
    problem = make_problem([make_column([magnitude - index for index in range(700)])], [1] * 700)
    problem = copy.replace(problem, initial_weights=make_weights("-1e40", 0))
    assert assert_loops_match(problem, 3, totals=[boundary - 1500 * magnitude + 1, 0])[0] > boundary


def test_overflow_in_compiled_loop_falls_back_to_python_loop(forced_loop):
    problem = make_problem([make_column([2**83 + index for index in range(300)])], [1] * 300, learning_rate="1")
    problem = copy.replace(problem, initial_weights=make_weights(Decimal(-(2**95)), 0))
    assert_matches_reference(problem, 20)
    assert CompiledLoop(IntegerProblem(problem)).run_batch([2**96, 0], 1) is None
