"""A reference perceptron on Fractions, which shares no arithmetic with the product."""

from dataclasses import dataclass
from fractions import Fraction

from ledger.schema.training_metadata import Cycle


@dataclass
class ReferenceRun:
    error_counts: list
    weights_by_epoch: list  # From epoch 0. The bias is the last weight.
    cycle: Cycle | None


def to_fractions(linear_weights):
    return [Fraction(value) for value in (*linear_weights.weights, linear_weights.bias)]


def to_fraction_rows(features):
    """Return the rows of `features`, each followed by the bias input 1."""
    columns = [
        [Fraction(value, 10**feature.decimal_places) for value in feature.scaled_values.tolist()]
        for feature in features
    ]
    return [[*row, 1] for row in zip(*columns, strict=True)]


def compute_dot_product(weights, row):
    return sum(weight * value for weight, value in zip(weights, row, strict=True))


def train_reference(problem, max_epochs):
    rows, learning_rate = to_fraction_rows(problem.features), Fraction(problem.learning_rate)
    run = ReferenceRun([], [to_fractions(problem.initial_weights)], None)
    while len(run.error_counts) < max_epochs and 0 not in run.error_counts:
        weights, error_count = run.weights_by_epoch[-1], 0
        for index in range(len(rows)) if problem.row_order is None else problem.row_order:
            row = rows[index]
            if error := int(problem.y_true[index]) - (compute_dot_product(weights, row) > 0):
                weights = [weight + learning_rate * error * value for weight, value in zip(weights, row, strict=True)]
                error_count += 1
        if error_count and run.cycle is None and weights in run.weights_by_epoch:
            entry_epoch = run.weights_by_epoch.index(weights)
            run.cycle = Cycle(first_epoch=entry_epoch + 1, period=len(run.weights_by_epoch) - entry_epoch)
        run.error_counts.append(error_count)
        run.weights_by_epoch.append(weights)
    return run
