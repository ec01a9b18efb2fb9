"""Decides whether `train` passes an estimator a sparse matrix. The start entry stores the decision."""

from collections.abc import Collection
from typing import Any

from sklearn.utils import get_tags

from ledger.schema.table_metadata import Encoding

# Below either bound a dense matrix is small, and faster.
MIN_SPARSE_FEATURES = 256
MIN_FEATURES_PER_COLUMN = 8
# At its default of 1e-6, the sparse solver of LinearRegression stops far from the least-squares solution if the
# columns differ in scale.
SPARSE_LEAST_SQUARES_TOLERANCE = 1e-14
_SPARSE_METRICS = ("euclidean", "l2", "manhattan", "cityblock", "l1", "cosine")


def configure_sparse_input(
    estimator: Any, encoding: Encoding, row_count: int, explicit_params: Collection[str]
) -> bool:
    """Return whether `estimator` gets a sparse matrix. If so, adapt any of its defaults that is then unsuitable.

    Args:
        estimator: The unfitted estimator.
        encoding: The fitted encoding.
        row_count: The number of training rows.
        explicit_params: The names of the parameters that the user set.
    """
    feature_count = len(encoding.list_feature_names())
    is_wide = feature_count >= max(MIN_SPARSE_FEATURES, MIN_FEATURES_PER_COLUMN * len(encoding.columns))
    if not (is_wide and _supports_sparse(estimator, min(row_count, feature_count))):
        return False
    if type(estimator).__name__ == "LinearRegression" and "tol" not in explicit_params:
        estimator.set_params(tol=SPARSE_LEAST_SQUARES_TOLERANCE)
    return True


def _supports_sparse(estimator: Any, max_rank: int) -> bool:
    """Return whether `estimator` solves the same problem on a sparse matrix. Its tags overlook some parameters."""
    match type(estimator).__name__:
        case "PCA" if not (isinstance(estimator.n_components, int) and 0 < estimator.n_components < max_rank):
            return False
        case "DBSCAN" if estimator.metric not in _SPARSE_METRICS or estimator.algorithm not in ("auto", "brute"):
            return False
        case "SVC" if estimator.kernel == "precomputed":
            return False
    return bool(get_tags(estimator).input_tags.sparse)
