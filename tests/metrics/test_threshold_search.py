from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ledger.core.vectors import ExactVector, FloatVector
from ledger.errors import InputError
from ledger.metrics.threshold_search import build_threshold_table

SCORE_VECTORS = st.one_of(
    st.lists(st.integers(-9, 9), max_size=12).map(lambda values: ExactVector(np.array(values, np.int8), 1)),
    st.lists(st.integers(-3, 3), max_size=12).map(lambda values: ExactVector(np.array(values, object) + 10**30, 28)),
    st.lists(st.floats(-1e30, 1e30), max_size=12).map(lambda values: FloatVector(np.array(values, float))),
)
COSTS = st.sampled_from(["0", "0.1", "0.3", "7", "1e-30", "1e30"])


def search_thresholds(y_true, scores, current="0", costs=(None, None), capacity=None):
    cost_fp, cost_fn = (None if cost is None else Decimal(cost) for cost in costs)
    return build_threshold_table(
        np.array(y_true, np.int8), scores, current=Decimal(current), cost_fp=cost_fp, cost_fn=cost_fn, capacity=capacity
    )


@given(SCORE_VECTORS, st.tuples(COSTS, COSTS), st.none() | st.integers(0, 13), st.data())
def test_table_matches_exhaustive_search(scores, costs, capacity, data):
    y_true = data.draw(st.lists(st.booleans(), min_size=len(scores), max_size=len(scores)))
    table = search_thresholds(y_true, scores, "0.25", costs, capacity)
    values = [scores.get_decimal(index) for index in range(len(scores))]
    assert len(table.candidates) == table.split_count == len(set(values)) + 1
    assert len({candidate.predicted_positives for candidate in table.candidates}) == table.split_count
    for candidate in table.candidates:
        outcomes = [(value > candidate.threshold, label) for value, label in zip(values, y_true, strict=True)]
        assert (candidate.fp, candidate.fn) == (outcomes.count((True, False)), outcomes.count((False, True)))
        assert candidate.predicted_positives == scores.is_above(candidate.threshold).sum()
        assert candidate.cost == Fraction(costs[0]) * candidate.fp + Fraction(costs[1]) * candidate.fn
    feasible = [
        candidate for candidate in table.candidates if capacity is None or candidate.predicted_positives <= capacity
    ]
    assert table.best in feasible
    assert table.best.cost == min(candidate.cost for candidate in feasible)
    if table.current in feasible and table.current.cost == table.best.cost:
        assert table.best.threshold == Decimal("0.25")


def test_thresholds_have_fewest_decimal_places():
    table = search_thresholds([0, 1, 1], FloatVector(np.array([0.123456789, 0.4871, 0.4912])), "0.3")
    assert [str(candidate.threshold) for candidate in table.candidates] == ["0", "0.3", "0.49", "1"]
    assert table.best is None


def test_unused_capacity_is_not_filled_with_false_positives():
    best = search_thresholds([0, 0, 0, 1, 1], ExactVector(np.arange(5), 0), capacity=4).best
    assert (best.predicted_positives, best.fp, best.fn, best.cost) == (2, 0, 0, None)


def test_best_threshold_is_searched_outside_listed_sample():
    table = search_thresholds(np.arange(10_000) > 1234, ExactVector(np.arange(10_000), 2), "77.77", ("1", "1"))
    assert (table.best.threshold, table.best.cost, table.split_count) == (Decimal("12.34"), 0, 10_001)
    assert len(table.candidates) == 22
    assert {table.best, table.current} < set(table.candidates)


@pytest.mark.parametrize(
    ("options", "expected_parameter"),
    [
        ({"costs": ("1", None)}, "cost_fn"),
        ({"costs": (None, "1")}, "cost_fp"),
        ({"costs": ("1", "-1")}, "cost_fn"),
        ({"costs": ("-1", "1")}, "cost_fp"),
        ({"capacity": -1}, "capacity"),
    ],
)
def test_invalid_cost_or_capacity_is_rejected(options, expected_parameter):
    with pytest.raises(InputError) as exc_info:
        search_thresholds([1], ExactVector(np.arange(1), 0), **options)
    assert exc_info.value.parameter == expected_parameter
