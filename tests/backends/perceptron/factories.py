"""Training problems for the perceptron tests: logic gates, random tables, public tables and Hypothesis strategies."""

import csv
from decimal import Decimal

import numpy as np
from hypothesis import strategies as st

from ledger.backends.perceptron.problem import TrainingProblem
from ledger.backends.perceptron.trainer import Trainer
from ledger.core.vectors import ExactVector
from ledger.schema.metrics import LinearWeights
from tests.support.public_data import require_public_file

# Magnitudes at or near the limits of the packed types, of float64 and of the compiled loop.
BOUNDARY_MAGNITUDES = (1, 3, 127, 128, 2**15, 2**31, 10**15 // 3, 2**53, 2**63, 10**22, 2**84, 10**40)


def run_trainer(problem, max_epochs):
    trainer = Trainer(problem)
    while trainer.epoch < max_epochs and not trainer.is_error_free:
        trainer.run_epochs(max_epochs)
    return trainer


def make_weights(*values):
    """Return `values` as LinearWeights. The last value is the bias."""
    *weights, bias = (Decimal(str(value)) for value in values)
    return LinearWeights(tuple(weights), bias)


def make_column(scaled_values, decimal_places=0):
    """Return a column in the narrowest dtype that holds `scaled_values`, as a loaded table can have."""
    magnitude = max((max(value, -value - 1) for value in scaled_values), default=0)
    dtypes = (np.int8, np.int16, np.int32, np.int64)
    dtype = next((dtype for dtype in dtypes if magnitude <= np.iinfo(dtype).max), object)
    return ExactVector(np.array(scaled_values, dtype=dtype), decimal_places)


def make_problem(features, y_true, learning_rate="0.1"):
    """Return a problem whose initial weights are zero."""
    initial_weights = make_weights(*[0] * (len(features) + 1))
    return TrainingProblem(features, np.asarray(y_true, np.int8), initial_weights, Decimal(learning_rate))


def _make_gate_problem(y_true, initial_weights):
    features = [make_column([0, 0, 1, 1]), make_column([0, 1, 0, 1])]
    return TrainingProblem(features, np.array(y_true), initial_weights, Decimal("0.1"))


AND = _make_gate_problem([0, 0, 0, 1], make_weights(0.5, 0.3, -0.1))
OR = _make_gate_problem([0, 1, 1, 1], make_weights(0, 0.2, -0.4))
XOR = _make_gate_problem([0, 1, 1, 0], make_weights(0.5, 0.3, -0.1))


def make_random_problem(row_count, feature_count, magnitude, decimal_places=3, seed=0, noise=0.1):
    """Return uniform features labelled by a random hyperplane, with each label flipped with probability `noise`."""
    rng = np.random.default_rng(seed)
    columns = rng.integers(-magnitude, magnitude, (feature_count, row_count), endpoint=True)
    y_true = (rng.normal(size=feature_count) @ columns > 0) ^ (rng.random(row_count) < noise)
    return make_problem([ExactVector(values, decimal_places) for values in columns], y_true)


def _read_public_columns(name):
    with require_public_file(name).open(newline="") as file:
        return list(zip(*csv.reader(file), strict=True))


def load_sonar_problem():
    *columns, labels = _read_public_columns("data/sonar.csv")
    features = [make_column([int(Decimal(cell) * 10_000) for cell in cells], 4) for cells in columns]
    return make_problem(features, [label == "R" for label in labels], learning_rate="1")


def load_insurance_problem(row_count=1000):
    """Return the first `row_count` rows of the public insurance claims table, with categories one-hot encoded."""
    columns = {name: cells[:row_count] for name, *cells in _read_public_columns("data/insurance_claims.csv")}
    y_true = [cell == "Y" for cell in columns.pop("fraud_reported")]
    features = []
    for name, cells in columns.items():
        if name in ("policy_number", "incident_location", "policy_bind_date", "incident_date"):
            continue
        if all(cell.lstrip("-").replace(".", "").isdigit() for cell in cells):
            features.append(make_column([int(Decimal(cell) * 100) for cell in cells], 2))
        else:
            features += [make_column([int(cell == category) for cell in cells]) for category in sorted(set(cells))]
    return make_problem(features, y_true)


@st.composite
def generate_columns(draw, row_count, magnitudes):
    """Draw values near small multiples of one of `magnitudes`, so that sums tie or nearly tie at every width."""
    magnitude = draw(st.sampled_from(magnitudes))
    offsets = st.sampled_from([0, 0, 0, -1, 1])
    near_multiples = st.builds(lambda factor, offset: factor * magnitude + offset, st.integers(-1, 1), offsets)
    values = draw(st.sampled_from([near_multiples, near_multiples, st.integers(-magnitude, magnitude)]))
    scaled_values = draw(st.lists(values, min_size=row_count, max_size=row_count))
    return make_column(scaled_values, draw(st.sampled_from([0, 0, 0, 1, 3, 15])))


@st.composite
def generate_decimals(draw, min_coefficient=None):
    ranges = [(9, 1), (9, 1), (999, 3), (10**18, 0), (10**30, 30), (9, 40), (10**250, 250)]
    max_coefficient, decimal_places = draw(st.sampled_from(ranges))
    coefficient = draw(st.integers(-max_coefficient if min_coefficient is None else min_coefficient, max_coefficient))
    return Decimal(f"{coefficient}e-{decimal_places}")


@st.composite
def generate_problems(draw, magnitudes=BOUNDARY_MAGNITUDES):
    row_count, feature_count = draw(st.integers(1, 10)), draw(st.integers(1, 6))
    magnitudes = draw(st.lists(st.sampled_from(magnitudes), min_size=1, max_size=3))
    features = [draw(generate_columns(row_count, magnitudes)) for _ in range(feature_count)]
    y_true = np.array(draw(st.lists(st.integers(0, 1), min_size=row_count, max_size=row_count)))
    tenths = st.integers(-5, 5).map(lambda numerator: numerator / 10)
    weights = draw(st.sampled_from([st.just(0), tenths, generate_decimals()]))
    initial_weights = make_weights(*[draw(weights) for _ in range(feature_count + 1)])
    learning_rate = draw(st.sampled_from([Decimal("0.1"), Decimal(1)]) | generate_decimals(min_coefficient=1))
    row_order = draw(st.none() | st.permutations(range(row_count)).map(np.array))
    return TrainingProblem(features, y_true, initial_weights, learning_rate, row_order)
