"""The test for linear separability. A linear program proposes a result, and only exact arithmetic accepts it."""

import time
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import linprog

from ledger.backends.perceptron.diagnostics.scaled_features import ScaledFeatures, find_smallest_indices
from ledger.backends.perceptron.scoring import predict_positive
from ledger.core.decimals import from_scaled_int
from ledger.core.vectors import Floats, RowIndices
from ledger.schema.metrics import LinearWeights

_ZERO_MARGIN_TOLERANCE = 1e-12
_SOLVER_OPTIONS = frozendict(presolve=False, primal_feasibility_tolerance=1e-10, dual_feasibility_tolerance=1e-10)
_SOLVER_LIMIT_STATUS = 1


@dataclass(frozen=True)
class Separability:
    """The result of `check_separability`. Exactly one attribute is set.

    Attributes:
        hyperplane: Weights that classify every row correctly.
        certificate: The indices of rows that no hyperplane separates.
        undecided: Why there is neither.
    """

    hyperplane: LinearWeights | None = None
    certificate: tuple[int, ...] = ()
    undecided: Literal["time_limit", "not_confirmed"] | None = None


def check_separability(scaled: ScaledFeatures, deadline: float) -> Separability:
    """Decide whether a hyperplane separates the rows in `scaled`, by `deadline`, a `time.monotonic` value.

    Each iteration solves for a working set of rows, then adds the rows that violate the solution's margin.
    """
    y_true, batch_size = scaled.y_true, 2 * len(scaled.features) + 20
    if y_true.all() or not y_true.any():
        bias = Decimal(1 if y_true.any() else -1)
        return Separability(hyperplane=LinearWeights((Decimal(0),) * len(scaled.features), bias))
    indices_by_class = np.flatnonzero(y_true), np.flatnonzero(~y_true)
    working_set = np.concatenate([indices[:: -(-2 * len(indices) // batch_size)] for indices in indices_by_class])
    try:
        while solution := _run_linear_program(scaled, working_set, deadline):
            margin, coefficients, weights, bias_estimate = solution
            if margin <= _ZERO_MARGIN_TOLERANCE:
                support_rows = working_set[find_smallest_indices(-coefficients, int((coefficients > 0).sum()))]
                if certificate := _find_exact_certificate(scaled, support_rows, deadline):
                    return Separability(certificate=certificate)
            row_margins = scaled.signs * (scaled.compute_dot_products(weights) + bias_estimate)
            row_margins[working_set] = np.inf
            violation_count = int((row_margins < margin / 2).sum())
            if not violation_count or margin <= 0:
                hyperplane = _find_exact_hyperplane(scaled, weights, bias_estimate)
                return Separability(hyperplane=hyperplane, undecided=None if hyperplane else "not_confirmed")
            violating_rows = find_smallest_indices(row_margins, min(violation_count, batch_size))
            working_set = np.concatenate([working_set, violating_rows])
    except TimeoutError:
        return Separability(undecided="time_limit")
    return Separability(undecided="not_confirmed")


def _check_deadline(deadline: float) -> float:
    """Return the seconds until `deadline`, or raise `TimeoutError` if it has passed."""
    if (remaining_seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return remaining_seconds


def _run_linear_program(
    scaled: ScaledFeatures, row_indices: RowIndices, deadline: float
) -> tuple[float, Floats, Floats, float] | None:
    """Minimize the L1 distance between convex combinations of the positive and the negative rows in `row_indices`.

    The dual solution is the hyperplane, with weights in [-1, 1], that has the maximum margin on these rows.

    Returns:
        The margin, each row's coefficient, the weights and the bias, or None if the solver fails.

    Raises:
        TimeoutError: `deadline` has passed.
    """
    signs, feature_count, row_count = scaled.signs[row_indices], len(scaled.features), len(row_indices)
    constraints = sparse.csc_array(np.vstack([scaled.get_float_rows(row_indices).T * signs, signs, np.ones(row_count)]))
    slack = sparse.eye_array(feature_count + 2, feature_count)
    result = linprog(
        np.repeat([0.0, 1.0], [row_count, 2 * feature_count]),
        A_eq=sparse.hstack([constraints, slack, -slack]),
        b_eq=np.repeat([0.0, 1.0], [feature_count + 1, 1]),
        method="highs-ds",
        options={"time_limit": _check_deadline(deadline), **_SOLVER_OPTIONS},
    )
    if result.status == _SOLVER_LIMIT_STATUS:
        raise TimeoutError
    if not result.success:
        return None
    duals = -result.eqlin.marginals
    return result.fun, result.x[:row_count], duals[:feature_count], duals[feature_count]


def _find_exact_hyperplane(scaled: ScaledFeatures, weights: Floats, bias: float) -> LinearWeights | None:
    """Return the shortest of several roundings of `weights` and `bias` that classifies every row correctly, if any."""
    for decimal_places in (1, 2, 4, 6, 9, 12, 17):
        *rounded_weights, rounded_bias = (
            from_scaled_int(round(value * 10**decimal_places), decimal_places) for value in [*weights.tolist(), bias]
        )
        hyperplane = scaled.to_original_weights(rounded_weights, rounded_bias)
        if np.array_equal(predict_positive(scaled.features, hyperplane, Decimal(0)), scaled.y_true):
            return hyperplane
    return None


def _find_exact_certificate(scaled: ScaledFeatures, row_indices: RowIndices, deadline: float) -> tuple[int, ...]:
    """Return a subset of `row_indices` that is provably inseparable, or () if none is confirmed.

    Rows are inseparable if one point is a convex combination both of the positive ones and of the negative ones.
    """
    signs = scaled.signs[row_indices].astype(np.int64).astype(object)
    equations = np.vstack([scaled.get_integer_rows(row_indices).T * signs, signs])
    coefficients = _find_null_vector(equations, deadline)
    if coefficients is None or (coefficients < 0).any() or not coefficients.any() or equations.dot(coefficients).any():
        return ()
    return tuple(row_indices[coefficients > 0].tolist())


def _find_null_vector(equations: NDArray[Any], deadline: float) -> NDArray[Any] | None:
    """Return an integer vector in the null space of `equations`, if any. Bareiss elimination divides exactly."""
    # Equations with small coefficients are the first pivots, which delays the growth of the integers.
    submatrix = equations[np.argsort(np.abs(equations).sum(axis=1), kind="stable")]
    pivot_rows, divisor = [], 1
    while submatrix.shape[1] and submatrix[:, 0].any():
        _check_deadline(deadline)
        index = int(np.flatnonzero(submatrix[:, 0])[0])
        pivot_row, submatrix = submatrix[index].copy(), np.delete(submatrix, index, axis=0)
        submatrix = (submatrix[:, 1:] * pivot_row[0] - np.outer(submatrix[:, 0], pivot_row[1:])) // divisor
        pivot_rows.append(pivot_row)
        divisor = pivot_row[0]
    if not submatrix.shape[1]:
        return None
    vector = np.zeros(equations.shape[1], object)
    vector[len(pivot_rows)] = abs(divisor)
    for index, pivot_row in reversed(list(enumerate(pivot_rows))):
        vector[index] = -pivot_row[1:].dot(vector[index + 1 :]) // pivot_row[0]
    return vector
