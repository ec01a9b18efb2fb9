"""The exact training loop, including packing and fingerprinting, compared with scikit-learn's floating-point loop."""

import copy
import warnings
from decimal import Decimal
from statistics import median

import numpy as np
from sklearn.linear_model import Perceptron

from ledger.backends.perceptron.jit.compiled_loop import CompiledLoop
from ledger.backends.perceptron.problem import IntegerProblem, TrainingProblem
from ledger.backends.perceptron.scoring import predict_positive
from ledger.backends.perceptron.trainer import Trainer, load_compiled_loop
from ledger.core.vectors import ExactVector
from ledger.schema.metrics import LinearWeights
from tests.benchmarks.timing import BenchmarkResult, measure_alternately, measure_seconds


def make_normal_features(rng, row_count, feature_count, decimal_places, spread=1.0):
    return [
        ExactVector(np.rint(rng.normal(0, spread * 10**decimal_places, row_count)).astype(np.int64), decimal_places)
        for _ in range(feature_count)
    ]


def make_one_hot_and_money_features(rng, row_count):
    codes = [rng.integers(0, 20, row_count) for _ in range(10)]
    indicators = [ExactVector((code == value).astype(np.int8), 0) for code in codes for value in range(20)]
    amounts = [
        (rng.lognormal(9, 1.5, row_count) * (rng.random(row_count) < 0.7), decimal_places)
        for decimal_places in (0, 2, 2, 2, 4)
    ]
    return indicators + [
        ExactVector(np.rint(amount * 10**decimal_places).astype(np.int64), decimal_places)
        for amount, decimal_places in amounts
    ]


def make_standardized_features(rng, row_count, feature_count):
    """Return features as standardization produces them: (value - centre) × a six-digit factor."""
    raw_features = make_normal_features(rng, row_count, feature_count, 3)
    return [
        ExactVector((feature.scaled_values - 17) * int(rng.integers(500_000, 999_999)), 9) for feature in raw_features
    ]


def make_binary_features(rng, row_count, feature_count):
    return [ExactVector(rng.integers(0, 2, row_count), 0) for _ in range(feature_count)]


# (name, epochs, target speedup, feature factory)
SHAPES = [
    ("1,000,000 × 20, 3 decimals", 50, 6, lambda rng: make_normal_features(rng, 1_000_000, 20, 3)),
    ("200,000 × 100, 2 decimals", 50, 6, lambda rng: make_normal_features(rng, 200_000, 100, 2, spread=200)),
    ("40,000 × 500, 3 decimals", 50, 6, lambda rng: make_normal_features(rng, 40_000, 500, 3)),
    ("100,000 × 205, one-hot and money", 50, 6, lambda rng: make_one_hot_and_money_features(rng, 100_000)),
    ("1,000,000 × 20, standardised to 9 places", 50, 6, lambda rng: make_standardized_features(rng, 1_000_000, 20)),
    ("1,000,000 × 20, 9 unrelated decimals", 50, 6, lambda rng: make_normal_features(rng, 1_000_000, 20, 9)),
    ("1,000,000 × 20, yes or no, full of ties", 50, 6, lambda rng: make_binary_features(rng, 1_000_000, 20)),
    ("400 × 60, 4 decimals", 50_000, 6, lambda rng: make_normal_features(rng, 400, 60, 4)),
    ("1,000,000 × 20, 15 digits", 50, 4, lambda rng: make_normal_features(rng, 1_000_000, 20, 14)),
]
LIMIT_SHAPES = {SHAPES[index][0] for index in (0, 2, -1)}


def measure_limit(name, problem, trainer):
    """Return one epoch beside one pass over its packed rows, and the cost of a correction from an error-free epoch."""
    noisy_loop, totals = CompiledLoop(IntegerProblem(problem)), trainer.recorder.totals
    predictions = predict_positive(problem.features, trainer.linear_weights, Decimal(0))
    error_free_loop = CompiledLoop(IntegerProblem(copy.replace(problem, y_true=predictions)))
    assert not error_free_loop.run_batch(totals, 1).error_counts[0]
    correction_count = noisy_loop.run_batch(totals, 1).error_counts[0]
    rows = noisy_loop._packed_rows.rows
    words = rows[-rows.ctypes.data % 8 :][: len(rows) // 8 * 8 - 8].view(np.uint64)
    functions = (lambda: noisy_loop.run_batch(totals, 1), lambda: error_free_loop.run_batch(totals, 1), words.max)
    noisy_seconds, error_free_seconds, stream_seconds = (
        median(measure_seconds(function) for _ in range(11)) for function in functions
    )
    correction_nanoseconds = (noisy_seconds - error_free_seconds) / correction_count * 1e9
    title = f"One epoch, {name}: {correction_count:,} corrections that add {correction_nanoseconds:.0f} ns each"
    return BenchmarkResult(title, noisy_seconds, f"reading its {len(rows) / 1e6:.0f} MB of rows once", stream_seconds)


def measure_shape(name, epochs, target, make_features):
    rng = np.random.default_rng(1)
    features = make_features(rng)
    X = np.column_stack([feature.to_floats() for feature in features])
    signal = X @ (rng.normal(size=len(features)) / X.std(axis=0))
    y_true = ((signal > np.median(signal)) ^ (rng.random(len(X)) < 0.1)).astype(np.int8)

    def make_problem():
        return TrainingProblem(
            features, y_true, LinearWeights((Decimal(0),) * len(features), Decimal(0)), Decimal("0.1")
        )

    def run_ledger():
        trainer = Trainer(make_problem())
        while trainer.epoch < epochs:
            trainer.run_epochs(epochs)
            assert not trainer.is_error_free, "the two sides must run the same epochs"
        return trainer

    def run_peer():
        with warnings.catch_warnings(action="ignore"):
            Perceptron(eta0=0.1, max_iter=epochs, tol=None, shuffle=False).fit(X, y_true)

    seconds, peer_seconds = measure_alternately(run_ledger, run_peer)
    yield BenchmarkResult(f"Training loop, {name}, {epochs:,} epochs", seconds, "Perceptron.fit", peer_seconds, target)
    if name in LIMIT_SHAPES:
        yield measure_limit(name, make_problem(), run_ledger())


def run_benchmarks():
    load_compiled_loop()
    for shape in SHAPES:
        yield from measure_shape(*shape)
