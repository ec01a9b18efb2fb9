"""Estimates the memory that a fit allocates, so that one which cannot succeed is rejected before its run starts.

An estimate counts only the large arrays, and errs low: a fit that fails after all is recorded as failed.
"""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone, is_classifier
lazy from sklearn.metrics import pairwise_distances

from ledger.backends.sklearn.initial_state import FitInputs
from ledger.backends.sklearn.introspection import get_class_name, get_final_step
from ledger.backends.sklearn.predictor import take_rows
from ledger.core.memory import check_memory, has_memory

FLOAT_BYTES = 8
_NEIGHBOR_BYTES = 12  # An index in the row's neighborhood, and for half of the pairs one on the search stack.
_SAMPLED_NEIGHBORHOODS = 128
_NODE_BYTES = 64
_TRIAL_TREE_ROWS = 16_000
_LBFGS_VECTORS = 25
_MODEL_COPIES = 2  # The fitted model, and its serialized form.
_FEWER_FEATURES = "Use fewer rows, or leave out the columns with the most categories."


@dataclass(frozen=True)
class _Problem:
    """The final `step` of an estimator, and the `X` and `y` that it is fitted on."""

    step: Any
    X: Any
    y: Any
    row_count: int
    feature_count: int

    @property
    def data_bytes(self) -> int:
        """The size of one float64 copy of `X`."""
        return int(self.X.nnz * 12 if sparse.issparse(self.X) else self.row_count * self.feature_count * FLOAT_BYTES)

    @property
    def class_count(self) -> int:
        return len(pd.unique(np.ravel(self.y))) if is_classifier(self.step) else 1

    @property
    def output_count(self) -> int:
        return class_count if (class_count := self.class_count) > 2 else 1


def check_fit_memory(estimator: Any, X: Any, y: Any) -> None:
    """Raise InputError, with a remedy, if fitting `estimator` to `X` and `y` needs more than the available memory."""
    step = get_final_step(estimator)
    package, _, class_name = get_class_name(step).rpartition(".")
    if not package.startswith("sklearn.") or class_name not in _ESTIMATES:
        return
    estimate_bytes, remedy = _ESTIMATES[class_name]
    try:
        with warnings.catch_warnings(action="ignore"):
            if step is not estimator:
                # The transformers must be fitted to learn their output, which only a quadratic need justifies.
                if class_name not in _QUADRATIC_CLASSES or has_memory(np.shape(X)[0] ** 2 * _NEIGHBOR_BYTES):
                    return
                X = FitInputs(estimator, X, y, {}, 0).compute_final_step_inputs()
            row_count, feature_count = np.shape(X)
            required_bytes = float(estimate_bytes(_Problem(step, X, y, row_count, feature_count)))
    except Exception:  # Invalid parameters or data: the fit reports them itself.
        return
    check_memory(f"{class_name} on {row_count:,} rows and {feature_count:,} features", required_bytes, remedy)


def _estimate_logistic_regression(problem: _Problem) -> float:
    weight_count, solver = problem.feature_count * problem.output_count, problem.step.solver
    solver_floats = 2 * weight_count**2 if solver == "newton-cholesky" else _LBFGS_VECTORS * weight_count
    copy_bytes = 2 * problem.data_bytes if solver == "liblinear" else 0
    return copy_bytes + FLOAT_BYTES * (solver_floats + 2 * problem.row_count * problem.output_count)


def _estimate_linear_regression(problem: _Problem) -> float:
    return 2 * problem.data_bytes


def _estimate_svm(problem: _Problem) -> float:
    cache_bytes = min(problem.step.cache_size * 2**20, 4 * problem.row_count**2)
    return float(problem.data_bytes + cache_bytes + FLOAT_BYTES * problem.row_count * problem.class_count)


def _estimate_network(problem: _Problem) -> float:
    step = problem.step
    widths = [problem.feature_count, *np.ravel(step.hidden_layer_sizes).tolist(), problem.output_count]
    weight_count = sum(inputs * outputs for inputs, outputs in pairwise(widths))
    if step.solver == "lbfgs":
        return float(FLOAT_BYTES * (_LBFGS_VECTORS * weight_count + 2 * problem.row_count * sum(widths[1:])))
    # The weights, their gradients, the optimizer's state, and the initial and best weights.
    return float(FLOAT_BYTES * (6 * weight_count + min(problem.row_count, 1024) * sum(widths[1:])))


def _estimate_boosting(problem: _Problem) -> float:
    return problem.data_bytes / 2 + 3 * FLOAT_BYTES * problem.row_count * problem.class_count


def _estimate_trees(problem: _Problem) -> float:
    """If the largest possible trees would not fit, extrapolate their size from trees on two samples of the rows."""
    step, row_count = problem.step, problem.row_count
    bytes_per_node = (
        _MODEL_COPIES * getattr(step, "n_estimators", 1) * (_NODE_BYTES + FLOAT_BYTES * problem.class_count)
    )
    base_bytes = problem.data_bytes / 2 + FLOAT_BYTES * row_count * problem.class_count
    node_count = min(2 * (step.max_leaf_nodes or row_count), 2 ** min((step.max_depth or 62) + 1, 63))
    if not has_memory(base_bytes + node_count * bytes_per_node):
        trial = clone(step).set_params(random_state=0)
        if hasattr(step, "n_estimators"):
            trial.set_params(n_estimators=1, oob_score=False, warm_start=False, verbose=0, n_jobs=None)
        sample = np.random.default_rng(0).permutation(row_count)[:_TRIAL_TREE_ROWS]
        small_count, large_count = (_count_nodes(trial, problem, rows) for rows in (sample[::4], sample))
        exponent = min(max(math.log(large_count / small_count, 4), 0), 1)
        node_count = min(node_count, large_count * (row_count / len(sample)) ** exponent)
    return float(base_bytes + node_count * bytes_per_node)


def _count_nodes(trial: Any, problem: _Problem, row_indices: Any) -> int:
    trial.fit(take_rows(problem.X, row_indices), np.asarray(problem.y)[row_indices])
    return int(getattr(trial, "estimators_", [trial])[0].tree_.node_count)


def _estimate_k_means(problem: _Problem) -> float:
    cluster_count = min(problem.step.n_clusters, problem.row_count)
    bound_count = problem.row_count * cluster_count if problem.step.algorithm == "elkan" else 0
    return float(2 * problem.data_bytes + FLOAT_BYTES * (4 * cluster_count * problem.feature_count + bound_count))


def _estimate_dbscan(problem: _Problem) -> float:
    """DBSCAN holds every row's neighborhood at once. Their mean size is measured on a sample of the rows."""
    step, row_count = problem.step, problem.row_count
    if step.metric == "precomputed" or callable(step.metric) or has_memory(_NEIGHBOR_BYTES * row_count**2):
        return problem.data_bytes
    X = problem.X.tocsr() if sparse.issparse(problem.X) else np.asarray(problem.X, dtype=np.float64)
    metric_params = ({"p": step.p or 2} if step.metric == "minkowski" else {}) | (step.metric_params or {})
    sample = np.random.default_rng(0).permutation(row_count)[:_SAMPLED_NEIGHBORHOODS]
    pair_count = sum(
        np.count_nonzero(pairwise_distances(X[rows], X, metric=step.metric, **metric_params) <= step.eps)
        for rows in np.array_split(sample, min(len(sample), 32))
    )
    return problem.data_bytes + _NEIGHBOR_BYTES * row_count * int(pair_count) / len(sample)


def _estimate_agglomeration(problem: _Problem) -> float:
    has_distance_matrix = problem.step.connectivity is None and problem.step.linkage != "single"
    return FLOAT_BYTES * problem.row_count**2 if has_distance_matrix else problem.data_bytes


def _estimate_mixture(problem: _Problem) -> float:
    component_count = min(problem.step.n_components, problem.row_count)
    matrix_count = {"full": component_count, "tied": 1}.get(problem.step.covariance_type, 0)
    # The covariances, the precisions and their Cholesky factors.
    covariance_floats = 3 * _MODEL_COPIES * matrix_count * problem.feature_count**2
    return float(2 * problem.data_bytes + FLOAT_BYTES * (covariance_floats + 4 * problem.row_count * component_count))


def _estimate_pca(problem: _Problem) -> float:
    step, row_count, feature_count = problem.step, problem.row_count, problem.feature_count
    rank, is_auto = min(row_count, feature_count), step.svd_solver == "auto"
    is_tall = not sparse.issparse(problem.X) and feature_count <= 1000 and row_count >= 10 * feature_count
    if step.svd_solver == "covariance_eigh" or (is_auto and is_tall):
        return 3 * FLOAT_BYTES * feature_count**2
    if isinstance(step.n_components, int) and step.svd_solver != "full":
        return problem.data_bytes + 2 * FLOAT_BYTES * min(step.n_components, rank) * (row_count + feature_count)
    return 3 * problem.data_bytes + 4 * FLOAT_BYTES * rank**2


_QUADRATIC_CLASSES = ("DBSCAN", "AgglomerativeClustering")
_TREE_REMEDY = "Set max_depth or min_samples_leaf, or use fewer rows."
_FOREST_REMEDY = "Lower n_estimators, set max_depth or min_samples_leaf, or use fewer rows."
_ROWS: tuple[tuple[str, Callable[[_Problem], float], str], ...] = (
    ("LogisticRegression", _estimate_logistic_regression, f"{_FEWER_FEATURES} The solver lbfgs needs the least."),
    ("LinearRegression", _estimate_linear_regression, _FEWER_FEATURES),
    ("SVC NuSVC SVR NuSVR", _estimate_svm, "Lower cache_size, or use fewer rows."),
    ("MLPClassifier MLPRegressor", _estimate_network, "Lower hidden_layer_sizes, or use fewer features."),
    ("AdaBoostClassifier AdaBoostRegressor", _estimate_boosting, _FEWER_FEATURES),
    ("DecisionTreeClassifier DecisionTreeRegressor", _estimate_trees, _TREE_REMEDY),
    ("RandomForestClassifier RandomForestRegressor", _estimate_trees, _FOREST_REMEDY),
    ("ExtraTreesClassifier ExtraTreesRegressor", _estimate_trees, _FOREST_REMEDY),
    ("KMeans", _estimate_k_means, "Lower n_clusters, or use fewer rows or features."),
    ("DBSCAN", _estimate_dbscan, "It holds all pairs of rows within eps. Lower eps, use fewer rows, or use k-means."),
    ("AgglomerativeClustering", _estimate_agglomeration, "Use fewer rows, single linkage or k-means."),
    ("GaussianMixture", _estimate_mixture, "Set covariance_type to diag, or use fewer components, rows or features."),
    ("PCA", _estimate_pca, "Set n_components to a small integer, or use fewer rows or features."),
)
_ESTIMATES: Mapping[str, tuple[Callable[[_Problem], float], str]] = frozendict(
    {name: (estimate, remedy) for names, estimate, remedy in _ROWS for name in names.split()}
)
