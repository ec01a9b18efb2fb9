"""The maximum margin of any hyperplane: half the distance between the convex hulls of the two classes."""

import time

import numpy as np
from scipy.optimize import nnls

from ledger.backends.perceptron.diagnostics.scaled_features import ScaledFeatures, find_smallest_indices

_RELATIVE_TOLERANCE = 1e-6
_MAX_EXPONENT = 100
_MAX_STALLED_ITERATIONS = 5


def compute_max_margin(scaled: ScaledFeatures, deadline: float) -> float | None:
    """Return the maximum margin of the linearly separable rows in `scaled`.

    The distance between the hulls is the norm of the shortest convex combination of (positive row - negative row)
    differences. Each iteration solves for a working set of differences, then adds those of the rows that are least
    separated along the solution's direction.

    Returns:
        A margin that some hyperplane attains, once an upper bound agrees with it to `_RELATIVE_TOLERANCE`. None if
        that does not happen by `deadline`, a `time.monotonic` value, or if the solver stalls or cannot be used.
    """
    positives, negatives = np.flatnonzero(scaled.y_true), np.flatnonzero(~scaled.y_true)
    exponents = np.array(scaled.exponents) - [feature.decimal_places for feature in scaled.features]
    batch_size = min(len(positives), len(negatives), len(exponents) + 10)
    if not batch_size or np.abs(exponents).max() > _MAX_EXPONENT:
        return None
    scales = 10.0**exponents
    differences = scaled.get_float_rows(positives[:batch_size]) - scaled.get_float_rows(negatives[:batch_size])
    differences *= scales
    lower_bound, upper_bound, stalled_count = 0.0, float(np.linalg.norm(differences, axis=1).min()), 0
    while time.monotonic() < deadline and stalled_count < _MAX_STALLED_ITERATIONS:
        matrix = np.vstack([differences.T / upper_bound, np.ones(len(differences))])
        try:
            coefficients = nnls(matrix, np.repeat([0.0, 1.0], [len(scales), 1]), maxiter=30 * len(differences))[0]
        except RuntimeError:
            return None
        distance = float(np.linalg.norm(coefficients @ differences) / coefficients.sum())
        upper_bound, stalled_count = (distance, 0) if distance < upper_bound else (upper_bound, stalled_count + 1)
        differences = differences[coefficients > 0]
        # The convex combination loses a large column's component to cancellation. A least-squares direction does not.
        direction = np.linalg.lstsq(differences, np.ones(len(differences)), rcond=1e-15)[0]
        projections = scaled.compute_dot_products(direction * scales)
        nearest_positives = positives[find_smallest_indices(projections[positives], batch_size)]
        nearest_negatives = negatives[find_smallest_indices(-projections[negatives], batch_size)]
        separation = projections[nearest_positives[0]] - projections[nearest_negatives[0]]
        lower_bound = max(lower_bound, float(separation / np.linalg.norm(direction)))
        if lower_bound >= upper_bound * (1 - _RELATIVE_TOLERANCE):
            return lower_bound / 2
        positive_rows = scaled.get_float_rows(nearest_positives) * scales
        negative_rows = scaled.get_float_rows(nearest_negatives) * scales
        differences = np.vstack([differences, positive_rows - negative_rows[0], positive_rows[0] - negative_rows[1:]])
    return None
