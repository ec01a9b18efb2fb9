"""Validates the indices and shapes in a loaded model, because compiled code follows them without bounds checks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array
lazy from sklearn.neighbors import KDTree

from ledger.backends.array_codec import Array
from ledger.backends.sklearn.allowlist import reject_file_input
from ledger.backends.sklearn.introspection import (
    SUPPORT_VECTOR_MACHINES,
    TREE_CLASS,
    collect_reachable_objects,
    get_class_name,
)
from ledger.errors import UnavailableError

type _Predicate = Callable[[Any], bool]


def validate_model(model: Any) -> None:
    """Validate every component of the fitted `model`, without modifying it.

    Raises:
        UnavailableError: A component is inconsistent, or is configured to read files.
        ValueError: A sparse matrix is malformed.
    """
    objects = collect_reachable_objects(model)
    for matrix in filter(sparse.issparse, objects):
        matrix.check_format()
    if not all(_is_valid_tree(value) for value in objects if get_class_name(value) == TREE_CLASS):
        raise UnavailableError("the nodes of one of its trees are inconsistent")
    if not all(_is_valid_spline(value) for value in objects if get_class_name(value).endswith("BSpline")):
        raise UnavailableError("the knots of one of its splines are inconsistent")
    components = [
        value for value in objects if get_class_name(value).startswith("sklearn.") and hasattr(value, "__dict__")
    ]
    for is_applicable, is_valid in _CHECKS:
        for component in filter(is_applicable, components):
            if not is_valid(component):
                raise UnavailableError(f"the attributes of its {type(component).__name__} are inconsistent")
    for component in components:
        reject_file_input(component)


def rebuild_search_trees(model: Any) -> None:
    """Rebuild the neighbour search trees of the validated `model` in place, which is simpler than validating them."""
    for component in collect_reachable_objects(model):
        if get_class_name(component).startswith("sklearn.") and getattr(component, "_tree", None) is not None:
            component._tree = KDTree(component._fit_X, component.leaf_size, component.effective_metric_)


def _is_in_range(indices: Array, start: Array | int, stop: int) -> bool:
    return bool(np.all((indices >= start) & (indices < stop)))


def _has_valid_splits(left: Array, right: Array, feature: Array, split_mask: Array, feature_count: int) -> bool:
    """Return whether every split has a valid feature and children that follow it, which rules out cycles."""
    node_count, min_child_indices = len(left), np.flatnonzero(split_mask) + 1
    return (
        node_count > 0
        and _is_in_range(left[split_mask], min_child_indices, node_count)
        and _is_in_range(right[split_mask], min_child_indices, node_count)
        and _is_in_range(feature[split_mask], 0, feature_count)
    )


def _has_no_shadowed_methods(component: Any) -> bool:
    return not any(callable(getattr(type(component), name, None)) for name in vars(component))


def _is_valid_tree(tree: Any) -> bool:
    if not 0 < tree.node_count == tree.capacity:
        return False
    split_mask = tree.children_left != -1
    is_valid = _has_valid_splits(tree.children_left, tree.children_right, tree.feature, split_mask, tree.n_features)
    return is_valid and tree.value.size >= tree.node_count


def _is_valid_spline(spline: Any) -> bool:
    """The constructor's checks, which loading skips: each of at least `k` + 1 basis functions has a coefficient."""
    knots, degree = spline.t, spline.k
    return bool(
        knots.ndim == 1
        and 0 <= degree < len(knots) - degree - 1 <= len(spline.c)
        and np.isfinite(knots).all()
        and (np.diff(knots) >= 0).all()
    )


def _is_valid_isolation_forest(forest: Any) -> bool:
    """A tree gets every column of X, or else its own subset of them, with no check of their count."""
    uses_subsets = forest._max_features != forest.n_features_in_
    return len(forest.estimators_) == len(forest.estimators_features_) and all(
        get_class_name(member) == "sklearn.tree.ExtraTreeRegressor"
        and np.asarray(features).dtype.kind == "i"
        and (member.tree_.n_features,) == (np.shape(features) if uses_subsets else (forest.n_features_in_,))
        for member, features in zip(forest.estimators_, forest.estimators_features_, strict=True)
    )


def _is_valid_forest(forest: Any) -> bool:
    """Every tree must have the feature count of `forest`, which checks X once on behalf of all of them."""
    return all(member.tree_.n_features == forest.n_features_in_ for member in np.ravel(forest.estimators_))


def _is_valid_gradient_boosting(booster: Any) -> bool:
    """The trees of `booster` add to an array that `init_` allocates. Only a constant `init_` is safe to call."""
    if not (isinstance(booster.init_, str) or get_class_name(booster.init_).startswith("sklearn.dummy.")):
        return False
    initial_scores = booster._raw_predict_init(np.zeros((1, booster.n_features_in_), dtype=np.float32))
    return _is_valid_forest(booster) and initial_scores.shape == (1, booster.estimators_.shape[1])


def _is_valid_histogram_boosting(booster: Any) -> bool:
    feature_count, categorical_mask = booster.n_features_in_, booster._bin_mapper.is_categorical_
    return (
        categorical_mask.shape == (feature_count,)
        and (booster._preprocessor is None or _has_valid_category_encoder(booster._preprocessor, feature_count))
        and all(_is_valid_histogram_tree(tree, categorical_mask) for stage in booster._predictors for tree in stage)
    )


def _is_valid_histogram_tree(tree: Any, categorical_mask: Array) -> bool:
    """A categorical split must be on a feature in `categorical_mask`, and must have a bitset of 256 bits."""
    nodes, bitsets = tree.nodes, tree.raw_left_cat_bitsets
    split_mask = nodes["is_leaf"] == 0
    if not _has_valid_splits(nodes["left"], nodes["right"], nodes["feature_idx"], split_mask, len(categorical_mask)):
        return False
    category_splits = nodes[split_mask & (nodes["is_categorical"] != 0)]
    return not len(category_splits) or bool(
        bitsets.shape[1:] == (8,)
        and _is_in_range(category_splits["bitset_idx"], 0, len(bitsets))
        and categorical_mask[category_splits["feature_idx"]].all()
    )


def _has_valid_category_encoder(preprocessor: Any, feature_count: int) -> bool:
    """`preprocessor` must be the one that histogram boosting builds, whose output has `feature_count` columns."""
    if get_class_name(preprocessor) != "sklearn.compose.ColumnTransformer":
        return False
    (_, encoder, categorical_mask), (_, validator, numeric_mask) = preprocessor.transformers_[:2]
    return bool(
        get_class_name(encoder) == "sklearn.preprocessing.OrdinalEncoder"
        and get_class_name(validator) == "sklearn.preprocessing.FunctionTransformer"
        and isinstance(validator.func, partial)
        and validator.func.func is check_array
        and not validator.func.args
        and categorical_mask.dtype == numeric_mask.dtype == np.bool_
        and categorical_mask.shape == numeric_mask.shape == (feature_count,)
        and (categorical_mask != numeric_mask).all()
    )


def _is_valid_svm(svm: Any) -> bool:
    vector_count, class_count = len(svm.support_), len(svm._n_support)
    pair_count = class_count * (class_count - 1) // 2
    is_classifier = get_class_name(svm).endswith("C")
    if svm.kernel == "precomputed":
        has_valid_vectors = _is_in_range(svm.support_, 0, svm.shape_fit_[0]) and not svm._sparse
    else:
        has_valid_vectors = svm.support_vectors_.shape == (vector_count, svm.n_features_in_)
    coefficients = svm._dual_coef_.data if svm._sparse else svm._dual_coef_
    return bool(
        has_valid_vectors
        and "_impl" not in vars(svm)
        and (class_count == len(svm.classes_) >= 2 if is_classifier else class_count == 2)
        and (
            not is_classifier
            or (_is_in_range(svm._n_support, 0, vector_count + 1) and svm._n_support.sum() == vector_count)
        )
        and svm._dual_coef_.shape == (class_count - 1, vector_count)
        and coefficients.size == (class_count - 1) * vector_count
        and svm._intercept_.shape == (pair_count,)
        and svm._probA.shape == svm._probB.shape
        and svm._probA.shape in ((pair_count,), (0,))
    )


def _has_valid_centroids(clusterer: Any) -> bool:
    centroids = clusterer.cluster_centers_
    return bool(len(centroids) and centroids.shape[1:] == (clusterer.n_features_in_,))


def _is_valid_neighbors(estimator: Any) -> bool:
    row_count = estimator.n_samples_fit_
    has_valid_shapes = (
        estimator._fit_X.shape == (row_count, estimator.n_features_in_)
        and len(getattr(estimator, "_y", estimator._fit_X)) == row_count
    )
    has_class_indices = hasattr(estimator, "classes_") and estimator._y.ndim == 1
    return bool(has_valid_shapes and (not has_class_indices or _is_in_range(estimator._y, 0, len(estimator.classes_))))


def _make_selector(attribute: str, *class_name_parts: str) -> _Predicate:
    """Return a predicate for components with `attribute` and, if any are passed, one of `class_name_parts`."""
    return lambda component: (
        attribute in vars(component)
        and (not class_name_parts or any(part in get_class_name(component) for part in class_name_parts))
    )


# (selector, validator) pairs. The order matters: the last validator calls into the model.
_CHECKS: tuple[tuple[_Predicate, _Predicate], ...] = (
    (lambda component: True, _has_no_shadowed_methods),
    # Any other attribute would hide that of the wrapped estimator from the checks below.
    (_make_selector("estimator", ".FrozenEstimator"), lambda frozen: vars(frozen).keys() == {"estimator"}),
    (_make_selector("tree_"), lambda estimator: estimator.tree_.n_features == estimator.n_features_in_),
    (_make_selector("estimators_", ".RandomForest", ".ExtraTrees", ".RandomTrees"), _is_valid_forest),
    (_make_selector("estimators_", ".IsolationForest"), _is_valid_isolation_forest),
    (_make_selector("_predictors"), _is_valid_histogram_boosting),
    (_make_selector("support_", *SUPPORT_VECTOR_MACHINES, ".OneClassSVM"), _is_valid_svm),
    (_make_selector("cluster_centers_"), _has_valid_centroids),
    (_make_selector("_fit_X", ".KNeighbors", ".RadiusNeighbors", ".LocalOutlierFactor"), _is_valid_neighbors),
    (_make_selector("estimators_", ".GradientBoosting"), _is_valid_gradient_boosting),
)
