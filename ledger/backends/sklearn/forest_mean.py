"""A forest's output for a few rows, to the last bit, without the joblib task that it creates for each tree."""

from functools import cached_property
from typing import Any

import numpy as np

from ledger.backends.array_codec import Array
from ledger.backends.sklearn.introspection import get_class_name

MAX_FOREST_ROWS = 256  # For more rows, the cost of a forest's own dispatch is negligible.
# Up to these sizes, one pass over the levels of all trees is faster than one call for each tree.
_MAX_FLAT_ROWS = 16
_MAX_FLAT_NODES = 1_000_000
_MAX_FLOAT32 = float(np.finfo(np.float32).max)
_MEAN_METHODS = frozendict(
    {
        "sklearn.ensemble.RandomForestClassifier": "predict_proba",
        "sklearn.ensemble.ExtraTreesClassifier": "predict_proba",
        "sklearn.ensemble.RandomForestRegressor": "predict",
        "sklearn.ensemble.ExtraTreesRegressor": "predict",
    }
)


def get_mean_method(step: Any) -> str | None:
    """Return the name of the method of `step` that is the mean of the leaf values of its trees, if it has one."""
    return _MEAN_METHODS.get(get_class_name(step)) if getattr(step, "n_outputs_", None) == 1 else None


class ForestMean:
    """Computes the method that `get_mean_method` names for the fitted `forest`."""

    def __init__(self, forest: Any) -> None:
        self._forest, self._trees = forest, [member.tree_ for member in forest.estimators_]
        is_numeric = getattr(forest, "is_categorical_", None) is None
        self._can_flatten = is_numeric and sum(tree.node_count for tree in self._trees) <= _MAX_FLAT_NODES

    def compute_mean(self, X: Any) -> Array:
        forest = self._forest
        if self._can_flatten and _is_small_finite_array(X, forest.n_features_in_):
            leaf_values = self._find_leaf_values(X.astype(np.float32))
        else:
            X = forest._validate_X_predict(X)
            leaf_values = np.array([tree.predict(X) for tree in self._trees])
        mean: Array = leaf_values.cumsum(axis=0)[-1] / len(self._trees)  # `sum` may add in another order.
        return mean if hasattr(forest, "n_classes_") else mean[:, 0]

    @cached_property
    def _flat_nodes(self) -> tuple[Array, ...]:
        """The roots, and the feature, threshold, children and value of each node. A leaf is its own child."""
        sizes = [tree.node_count for tree in self._trees]
        roots = np.cumsum([0, *sizes[:-1]])
        features, thresholds, left, right, values = (
            np.concatenate([getattr(tree, name) for tree in self._trees])
            for name in ("feature", "threshold", "children_left", "children_right", "value")
        )
        children, leaf_indices = np.column_stack([left, right]), np.flatnonzero(left == -1)
        children += np.repeat(roots, sizes)[:, None]
        children[leaf_indices], features[leaf_indices] = leaf_indices[:, None], -1
        return roots, features, thresholds, children.ravel(), values[:, 0]

    def _find_leaf_values(self, X: Array) -> Array:
        """Return an array of (tree, row, class) values of the leaves that the rows of `X` reach."""
        roots, features, thresholds, children, values = self._flat_nodes
        cells, row_offsets = X.astype(np.float64).ravel(), np.tile(np.arange(0, X.size, X.shape[1]), len(roots))
        nodes = roots.repeat(len(X))
        while (node_features := features[nodes]).max() >= 0:
            nodes = children[2 * nodes + (cells[row_offsets + node_features] > thresholds[nodes])]
        return np.reshape(values[nodes], (len(roots), len(X), -1))


def _is_small_finite_array(X: Any, feature_count: int) -> bool:
    """Return whether `X` has few rows, and passes every check of a forest on `feature_count` numeric features."""
    is_small = type(X) is np.ndarray and X.shape[1:] == (feature_count,) and len(X) <= _MAX_FLAT_ROWS
    return bool(is_small and X.dtype.kind == "f" and float(np.abs(X).max()) <= _MAX_FLOAT32)
